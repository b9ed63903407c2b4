//! What kustomize-controller applies for one Kustomization.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde_json::json;

use super::add_common_metadata;
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::is_cluster_wide;
use crate::model::k8s::{CHECKED_GROUPS, Object, ObjectRef, Resource, field};
use crate::model::paths::tidy;
use crate::source::deployment::{Index, Task};
use crate::source::kustomize::{self, Build, Root};
use crate::source::rendered::{Gap, Rendered};
use crate::source::tree::Tree;
use crate::source::{Renderer, hidden, origin};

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
        let folder = self.deployed_folder(&tree, path, out)?;

        // Flux writes these into the folder's own kustomization, so `targetNamespace` replaces its `namespace`.
        let mut overlay = json!({"namespace": spec["targetNamespace"].as_str().filter(|name| !name.is_empty())});
        for key in ["patches", "components", "images", "namePrefix", "nameSuffix"] {
            overlay[key] = spec[key].clone();
        }
        if spec["ignoreMissingComponents"] == true {
            kustomize::drop_missing_components(&mut overlay, &folder);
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
            leave_out_ignored(&mut resources, out);
            // Something that was not read may give it a `targetNamespace`, and `--namespace` says that something does.
            if !(task.is_entry && self.is_part_of_repository) && self.options.namespace.is_none() {
                let faults = resources.iter().filter_map(|it| without_namespace(it, holder.value.name()));
                // Flux stops at the first, and one setting usually mends them all.
                out.findings.extend(faults.min_by_key(|finding| !finding.is_error()));
            }
            out.resources.extend(resources);
        }
        Ok(())
    }
}

/// Takes out the objects that ask Flux never to apply them.
fn leave_out_ignored(resources: &mut Vec<Resource>, out: &mut Rendered) {
    const KEY: &str = "kustomize.toolkit.fluxcd.io/ssa";
    let is_ignored = |resource: &mut Resource| {
        resource.value["metadata"]["annotations"][KEY].as_str().is_some_and(|it| it.eq_ignore_ascii_case("ignore"))
    };
    for resource in resources.extract_if(.., is_ignored) {
        let contents = hidden::in_object(&resource.value, "");
        if contents.is_empty() {
            out.skip("ignored by Flux");
            continue;
        }
        let error = Error::input(format!("Flux does not apply an object with the annotation {KEY}: Ignore"));
        let at = resource.locate(&format!("metadata.annotations.{KEY}"));
        let gap = Gap::new(ObjectRef::of(&resource.value), at, error.help("remove the annotation to have it applied"));
        out.gaps.push(Gap { is_note: true, ..gap.holding(contents) });
    }
}

/// Unlike kubectl, Flux has no default namespace. It is an error only for the kinds that gatelab checks.
fn without_namespace(resource: &Resource, kustomization: &str) -> Option<Finding> {
    let object = &resource.value;
    let is_checked = CHECKED_GROUPS.contains(&object.group());
    let is_namespaced = (is_checked && !is_cluster_wide(object.kind()))
        || ["Service", "Deployment", "ConfigMap", "Secret", "HelmRelease"].contains(&object.kind());
    if !is_namespaced || !object.namespace().is_empty() {
        return None;
    }
    let name = format!("{}/{}", object.kind(), object.name());
    let message = format!(
        "Flux fails with \"{name} namespace not specified\", and applies nothing of the Kustomization {kustomization}"
    );
    let remedy = "set metadata.namespace, the kustomization's `namespace`, or the Kustomization's `targetNamespace`";
    let severity = if is_checked { Severity::Error } else { Severity::Warning };
    Some(
        Finding::new(Code::ObjectRejected, message, remedy)
            .severity(severity)
            .object(name)
            .at(&resource.locate("metadata")),
    )
}

/// What Flux leaves out of every source, as far as it can hold YAML.
const ALWAYS_IGNORED: &str = ".github/\n.circleci/\n.travis.yml\n.gitlab-ci.yml\nappveyor.yml\n.drone.yml\ncloudbuild.yaml\n\
                              codeship-services.yml\ncodeship-steps.yml\n.goreleaser.yml\n.sops.yaml\n.flux.yaml";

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
    ignored.extend(ignore_rules(&tree.base, ALWAYS_IGNORED));
    ignored.reverse();
    let last = ignore_rules(&tree.base, ignore);
    let mut entries = Vec::new();
    tree.walk(folder, |path, is_folder| {
        let rules = ignored.iter().chain(&last).filter(|rules| path.starts_with(rules.path())).rev();
        let mut verdicts = rules.map(|rules| rules.matched_path_or_any_parents(path, is_folder));
        if verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()) {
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
