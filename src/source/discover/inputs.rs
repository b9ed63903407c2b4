//! Turns the paths that the user named into the files to read, the kustomizations to build and the charts to render.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use crate::model::error::{Error, Result};
use crate::model::k8s::Object;
use crate::model::yaml;
use crate::source::kustomize::{self, is_kustomization};
use crate::source::rendered::Rendered;
use crate::source::tree::{File, is_hidden};
use crate::source::workspace::Named;
use crate::source::{Renderer, files};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    /// A file beside a kustomization that leaves it out.
    Unused,
    Kustomization,
    Chart,
}

#[derive(Clone)]
pub struct Input {
    pub kind: Kind,
    /// The file, the kustomization's file, or the chart's `Chart.yaml` or archive.
    pub path: PathBuf,
    /// The text files that it is made of.
    pub files: Vec<Arc<File>>,
    /// The user named it itself, and not a folder above it.
    pub is_named: bool,
    /// Which of the named paths it is in.
    pub argument: Option<usize>,
}

impl Input {
    pub fn stream(file: Arc<File>) -> Self {
        Self { kind: Kind::File, path: file.path.clone(), files: vec![file], is_named: true, argument: None }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

fn is_chart(file: &Path) -> bool {
    file.ends_with("Chart.yaml")
}

impl Renderer<'_> {
    /// The YAML and JSON files below a folder, each once, however many links lead to it.
    pub fn scan(&self, folder: &Path, out: &mut Rendered) -> Result<IndexSet<PathBuf>> {
        let is_manifest = |path: &Path| is_kustomization(path) || yaml::is_file_name(path);
        let is_wanted = |path: &Path, is_folder: bool| {
            !is_hidden(path)
                && !path.ends_with("node_modules")
                && (is_folder || is_manifest(path))
                && !self.exclusions.has(path)
        };
        let mut paths = IndexSet::new();
        for found in self.tree.walk(folder, is_wanted)? {
            match found.real {
                Ok(_) if found.is_folder => {}
                // A link that is called kustomization.yaml makes its own folder a kustomization.
                Ok(real) => drop(paths.insert(if is_kustomization(&found.path) && !is_kustomization(&real) {
                    found.path
                } else {
                    real
                })),
                Err(error) => files::unreadable(&self.tree.name(&found.path), error, out),
            }
        }
        Ok(paths)
    }

    /// What no other input includes. Files that cannot be read are named in `out`.
    pub fn inputs(&self, named: &[Named], out: &mut Rendered) -> Result<Vec<Input>> {
        let values =
            self.options.values.iter().filter_map(|path| self.options.directory.join(path).canonicalize().ok());
        let (mut inputs, mut seen) = (Vec::new(), HashSet::<PathBuf>::from_iter(values));
        // Named files go first, as they are held to more than those that are found.
        let mut arguments: Vec<(usize, &Named)> = named.iter().enumerate().collect();
        arguments.sort_by_key(|(_, named)| named.is_folder);
        for (argument, Named { real, is_folder, shown, may_leave }) in arguments {
            let paths = if *is_folder { self.scan(real, out)? } else { IndexSet::from([real.clone()]) };
            if paths.is_empty()
                && out.gaps.is_empty()
                && self.options.commands.is_empty()
                && self.options.excluded.is_empty()
            {
                return Err(Error::input(format!("{} holds no .yaml, .yml or .json file", shown.display())));
            }
            let folders = |is_it: fn(&Path) -> bool| {
                paths.iter().filter(|path| is_it(path)).filter_map(|path| path.parent()).collect::<HashSet<&Path>>()
            };
            let (kustomized, charts) = (folders(is_kustomization), folders(is_chart));
            for path in paths.iter().filter(|path| seen.insert((*path).clone())) {
                let folder = path.parent().unwrap_or(path);
                let kind = match () {
                    () if is_chart(path) || (!is_folder && path.extension().is_some_and(|ending| ending == "tgz")) => {
                        Kind::Chart
                    }
                    () if is_kustomization(path) => Kind::Kustomization,
                    () if kustomized.contains(folder) => Kind::Unused,
                    () => Kind::File,
                };
                // Of a chart, Helm reads these, and what else lies in its folder is most often values for it.
                let is_helms = |above: &Path| {
                    let rest = path.strip_prefix(above).unwrap_or(path);
                    charts.contains(above)
                        && (["templates", "charts", "crds", "ci", "tests", "files"]
                            .iter()
                            .any(|part| rest.starts_with(part))
                            || (above == folder && kind == Kind::File && is_charts_own(rest)))
                };
                if path.ancestors().any(is_helms) {
                    continue;
                }
                let paths = match kind {
                    Kind::Kustomization => kustomize::uses(&self.tree, path, *may_leave),
                    Kind::Chart => {
                        self.scan(folder, &mut Rendered::default()).ok().filter(|_| is_chart(path)).unwrap_or_default()
                    }
                    _ => IndexSet::new(),
                };
                let mut files: Vec<Arc<File>> = paths.iter().filter_map(|path| self.tree.read(path).ok()).collect();
                if matches!(kind, Kind::File | Kind::Unused) {
                    match self.tree.read_named(path) {
                        Ok(file) => files.push(file),
                        Err(error) if !is_folder => return Err(error),
                        Err(error) => {
                            files::unreadable(&self.tree.name(path), error, out);
                            continue;
                        }
                    }
                }
                let is_named = !is_folder || (folder == real && matches!(kind, Kind::Kustomization | Kind::Chart));
                inputs.push(Input { kind, path: path.clone(), files, is_named, argument: Some(argument) });
            }
        }
        // A shell's `*.yaml` names a kustomization together with its parts.
        let kustomizations = inputs.iter().filter(|input| input.kind == Kind::Kustomization);
        let used: HashSet<PathBuf> =
            kustomizations.flat_map(|input| input.files.iter().skip(1)).map(|file| file.path.clone()).collect();
        inputs.retain(|input| {
            // A component is only ever built as part of another, and a library is no release.
            let is_part = first(input).is_some_and(|it| match input.kind {
                Kind::Kustomization => it.kind() == "Component" && !input.is_named,
                _ => it["type"] == "library",
            });
            !is_part && !used.contains(&input.path)
        });
        Ok(inputs)
    }
}

fn is_charts_own(file: &Path) -> bool {
    ["values.yaml", "values.schema.json", "requirements.yaml"].iter().any(|name| file == Path::new(name))
}

/// What a kustomization's file or a `Chart.yaml` says.
pub fn first(input: &Input) -> Option<&serde_json::Value> {
    let file = input
        .files
        .iter()
        .find(|file| file.path == input.path)
        .filter(|_| matches!(input.kind, Kind::Kustomization | Kind::Chart))?;
    Some(&file.documents().ok()?.first()?.value)
}
