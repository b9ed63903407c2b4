//! What kustomize-controller applies for one Kustomization.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::json;

use super::add_common_metadata;
use crate::model::error::Result;
use crate::model::k8s::{Object, field};
use crate::model::paths::tidy;
use crate::source::deployment::{Index, Task};
use crate::source::kustomize::{self, Build, Root};
use crate::source::rendered::Rendered;
use crate::source::tree::{Tree, is_hidden};
use crate::source::{Renderer, origin};

impl Renderer<'_> {
    pub async fn kustomization(&self, task: &Task, index: &Index<'_>, out: &mut Rendered) -> Result<()> {
        let holder = &task.resource;
        let spec = &holder.value["spec"];
        let path = spec.text("/path");
        let source = self.referent(holder, &spec["sourceRef"], index);
        if self.exclusions.has(&tidy(&self.tree.join(path))) {
            return Ok(());
        }
        // A folder in upstream's own repositories only pins a release, and is not fetched.
        if let Some(source) = &source {
            let revision = super::revision(&source.value);
            let address = format!("{}/{path}?ref={}", source.value.text("/spec/url"), revision.text());
            if out.pins.address(&address, &source.locate("spec.ref")) {
                return Ok(());
            }
        }
        let tree = self.source(holder, &spec["sourceRef"], path, index).await?;
        let folder = tree.resolve(&tree.join(path))?;
        out.folders.push(folder.clone());

        // Flux writes these into the folder's own kustomization, so `targetNamespace` replaces its `namespace`.
        let mut overlay = json!({"namespace": spec["targetNamespace"].as_str().filter(|name| !name.is_empty())});
        for key in ["patches", "components", "images", "namePrefix", "nameSuffix"] {
            overlay[key] = spec[key].clone();
        }
        if spec["ignoreMissingComponents"] == true
            && let Some(components) = overlay["components"].as_array_mut()
        {
            components.retain(|component| folder.join(component.text("")).exists());
        }
        let root = match kustomize::file_in(&folder) {
            Some(_) => Root::Folder(folder.clone()),
            None if folder.is_file() => Root::Listed(folder.with_file_name(""), vec![folder.clone()]),
            None => {
                let ignore = source.as_ref().and_then(|source| field::texts(&source.value, "spec.ignore").next());
                Root::Listed(folder.clone(), manifests(&tree, &folder, ignore.unwrap_or_default())?)
            }
        };
        let subject = format!("the Kustomization {}", holder.value.name());
        let at = holder.locate("spec.path");
        let build = Build { tree, root, overlay: Some(origin::part(holder, "spec", overlay)), subject, at };
        let Some(mut resources) = self.kustomize(build, out).await else { return Ok(()) };
        if self.substitute(task, &mut resources, index, out) {
            add_common_metadata(&holder.value, &mut resources);
            out.resources.extend(resources);
        }
        Ok(())
    }
}

/// The rules of a `.sourceignore` in `folder`, or of a source's `spec.ignore`.
fn ignore_rules(folder: &Path, text: &str) -> Option<Gitignore> {
    let mut rules = GitignoreBuilder::new(folder);
    for line in text.lines() {
        // git skips a line that is not a valid pattern.
        let _ = rules.add_line(None, line);
    }
    rules.build().ok()
}

/// What Flux lists for a folder without a kustomization: each YAML file, and each folder that has a kustomization.
fn manifests(tree: &Tree, folder: &Path, ignore: &str) -> Result<Vec<PathBuf>> {
    let own_rules = |folder: &Path| ignore_rules(folder, &tree.read(&folder.join(".sourceignore")).ok()?.text);
    let mut ignored: Vec<Gitignore> =
        folder.ancestors().take_while(|above| above.starts_with(&tree.base)).filter_map(own_rules).collect();
    ignored.reverse();
    let last = ignore_rules(&tree.base, ignore);
    let mut entries = Vec::new();
    tree.walk(folder, |path, is_folder| {
        let rules = ignored.iter().chain(&last).filter(|rules| path.starts_with(rules.path())).rev();
        let mut verdicts = rules.map(|rules| rules.matched_path_or_any_parents(path, is_folder));
        if is_hidden(path) || verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()) {
            return false;
        }
        let is_entry = if is_folder {
            kustomize::file_in(path).is_some()
        } else {
            path.extension().is_some_and(|it| it == "yaml" || it == "yml")
        };
        if is_entry {
            entries.push(path.into());
        } else if is_folder {
            ignored.extend(own_rules(path));
        }
        is_folder && !is_entry
    })?;
    Ok(entries)
}
