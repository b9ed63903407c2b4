//! An Application's source that is a folder of plain manifests.

use std::path::Path;

use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, Resource};
use crate::model::{shell, yaml};
use crate::source::rendered::{Gap, RENDER_IT, Rendered};
use crate::source::tree::{File, Tree};
use crate::source::{Renderer, files, glob};

impl Renderer<'_> {
    /// The objects in a folder that is neither a chart nor a kustomization.
    pub(super) fn directory(
        &self,
        application: &Resource,
        source: &Resource,
        tree: &Tree,
        folder: &Path,
        out: &mut Rendered,
    ) -> Result<Vec<Resource>> {
        let options = &source.value["directory"];
        let pattern =
            |key: &str| options[key].as_str().filter(|pattern| !pattern.is_empty()).map(glob::text).transpose();
        let include = pattern("include")?;
        let exclude = pattern("exclude")?;
        let at = source.locate("path");
        let is_wanted = |path: &Path, is_folder: bool| {
            let rest = path.strip_prefix(folder).unwrap_or(path);
            let is_chosen = include.as_ref().is_none_or(|it| it.is_match(rest))
                && !exclude.as_ref().is_some_and(|it| it.is_match(rest));
            !self.exclusions.has(path) && if is_folder { options["recurse"] == true } else { is_chosen }
        };
        let is_skipped = |file: &File| file.text.contains("+argocd:skip-file-rendering");
        let mut resources = Vec::new();
        let mut programs = Vec::new();
        for found in tree.walk(folder, is_wanted)? {
            if found.path.extension().is_some_and(|ending| ending == "jsonnet") {
                programs.push(("jsonnet", shell::line(["jsonnet", &tree.name(&found.path)])));
            } else if found.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("helmfile.yaml")) {
                programs.push(("helmfile", shell::line(["helmfile", "template", "-f", &tree.name(&found.path)])));
            } else if found.real.is_err() || (!found.is_folder && yaml::is_file_name(&found.path)) {
                match found.real.and_then(|real| tree.read(&real)) {
                    Ok(file) if is_skipped(&file) => {
                        out.files.insert(file.path.clone());
                    }
                    Ok(file) => resources.extend(files::objects(&file, false, &at, out)),
                    Err(error) => out.gaps.push(Gap::new(tree.name(&found.path), at.clone(), error)),
                }
            }
        }
        let needs_plugin = !source.value["plugin"].is_null() && resources.iter().all(|it| it.value.kind().is_empty());
        let error = match programs.first() {
            Some((program, _)) => {
                let flags = shell::line(programs.iter().flat_map(|(_, command)| ["--render", command]));
                Error::input(format!("it is written in {program}, and gatelab runs no program of a repository's"))
                    .help(format!("{RENDER_IT}, such as {flags}"))
            }
            None if needs_plugin => Error::input("a plugin renders it, and gatelab runs no program of a repository's"),
            None => return Ok(resources),
        };
        // With --render, the user's own command is taken to render this folder.
        if self.options.commands.is_empty() {
            out.gaps.push(Gap::new(format!("the Application {}", application.value.name()), at, error));
        }
        Ok(resources)
    }
}
