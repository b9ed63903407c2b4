//! Turns the paths that the user named into the files to read, the kustomizations to build and the charts to render.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;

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
    /// A file beside a kustomization that leaves it out, or a component that no kustomization lists.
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
    /// For a chart, a values file that was found beside it.
    pub values: Option<Arc<File>>,
}

impl Input {
    pub fn stream(file: Arc<File>) -> Self {
        Self {
            kind: Kind::File,
            path: file.path.clone(),
            files: vec![file],
            is_named: true,
            argument: None,
            values: None,
        }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A chart's files in its `templates` folder.
    pub fn templates(&self) -> impl Iterator<Item = &Arc<File>> {
        let folder = self.folder().join("templates");
        self.files.iter().filter(move |file| file.path.starts_with(&folder))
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
                Ok(real) if is_kustomization(&found.path) && !is_kustomization(&real) => {
                    paths.insert(found.path);
                }
                Ok(real) => {
                    paths.insert(real);
                }
                Err(error) => files::unreadable(&self.tree.name(&found.path), error, out),
            }
        }
        Ok(paths)
    }

    /// The inputs in the named paths that no other input includes. Files that cannot be read are reported in `out`.
    pub fn inputs(&self, named: &[Named], out: &mut Rendered) -> Result<Vec<Input>> {
        let options = self.options;
        // The files of `--values` are not inputs.
        let mut seen: HashSet<PathBuf> =
            options.values.iter().filter_map(|path| options.directory.join(path).canonicalize().ok()).collect();
        let mut inputs = Vec::new();
        // Named files go first, because a mistake in one is an error, even if a named folder holds it too.
        let arguments = named.iter().enumerate().sorted_by_key(|(_, named)| named.is_folder);
        for (argument, Named { real, is_folder, shown, may_leave }) in arguments {
            let paths = if *is_folder { self.scan(real, out)? } else { IndexSet::from([real.clone()]) };
            // A change may add the first manifest, or remove the last.
            let may_be_empty = options.is_for_diff || !options.commands.is_empty() || !options.excluded.is_empty();
            if paths.is_empty() && out.gaps.is_empty() && !may_be_empty {
                return Err(Error::input(format!("{} holds no .yaml, .yml or .json file", shown.display())));
            }
            let folders = |is_it: fn(&Path) -> bool| {
                paths.iter().filter(|path| is_it(path)).filter_map(|path| path.parent()).collect::<HashSet<&Path>>()
            };
            let kustomized = folders(is_kustomization);
            let charts = folders(is_chart);
            for path in paths.iter().filter(|path| seen.insert((*path).clone())) {
                let folder = path.parent().unwrap_or(path);
                let is_archive = !is_folder && path.extension().is_some_and(|ending| ending == "tgz");
                let kind = if is_chart(path) || is_archive {
                    Kind::Chart
                } else if is_kustomization(path) {
                    Kind::Kustomization
                } else if kustomized.contains(folder) {
                    Kind::Unused
                } else {
                    Kind::File
                };
                if path.ancestors().any(|above| charts.contains(above) && belongs_to_chart(path, kind, above)) {
                    continue;
                }
                let files = match self.files_of(path, kind, *may_leave) {
                    Ok(files) => files,
                    Err(error) if !is_folder => return Err(error),
                    Err(error) => {
                        match self.tree.glimpse(path) {
                            Some(glimpse) => files::not_text(&glimpse, error, out),
                            None => files::unreadable(&self.tree.name(path), error, out),
                        }
                        continue;
                    }
                };
                let is_named = !is_folder || (folder == real && matches!(kind, Kind::Kustomization | Kind::Chart));
                inputs.push(Input {
                    kind,
                    path: path.clone(),
                    files,
                    is_named,
                    argument: Some(argument),
                    values: None,
                });
            }
        }
        drop_included(&mut inputs);
        Ok(inputs)
    }

    /// The files that an input is made of. Only a plain file fails if it cannot be read.
    fn files_of(&self, path: &Path, kind: Kind, may_leave: bool) -> Result<Vec<Arc<File>>> {
        let paths = match kind {
            Kind::File | Kind::Unused => return Ok(vec![self.tree.read_named(path)?]),
            Kind::Kustomization => kustomize::uses(&self.tree, path, may_leave),
            Kind::Chart if is_chart(path) => {
                let paths = self.scan(path.parent().unwrap_or(path), &mut Rendered::default()).unwrap_or_default();
                return Ok(paths.iter().filter_map(|path| self.tree.glimpse(path)).collect());
            }
            // A packed chart has no text files.
            Kind::Chart => IndexSet::new(),
        };
        Ok(paths.iter().filter_map(|path| self.tree.read(path).ok()).collect())
    }
}

/// Whether a file below a chart's folder is part of the chart. Any other file there is most often values for it.
pub fn belongs_to_chart(path: &Path, kind: Kind, chart: &Path) -> bool {
    let rest = path.strip_prefix(chart).unwrap_or(path);
    let folders = ["templates", "charts", "crds", "ci", "tests", "files"];
    let files = ["values.yaml", "values.schema.json", "requirements.yaml"];
    folders.iter().any(|folder| rest.starts_with(folder))
        || (kind == Kind::File && files.iter().any(|file| rest == Path::new(file)))
}

/// Drops the inputs that are only ever built as part of another.
fn drop_included(inputs: &mut Vec<Input>) {
    // A shell's `*.yaml` names a kustomization together with its parts.
    let kustomizations = inputs.iter().filter(|input| input.kind == Kind::Kustomization);
    let used: HashSet<PathBuf> =
        kustomizations.flat_map(|input| input.files.iter().skip(1)).map(|file| file.path.clone()).collect();
    let is_library =
        |input: &Input| input.kind == Kind::Chart && first(input).is_some_and(|it| it["type"] == "library");
    inputs.retain(|input| !is_library(input) && !used.contains(&input.path));
    for input in inputs.iter_mut().filter(|input| input.kind == Kind::Kustomization && !input.is_named) {
        if first(input).is_some_and(|it| it.kind() == "Component") {
            input.kind = Kind::Unused;
        }
    }
}

/// The first document of a kustomization's file or of a `Chart.yaml`.
pub fn first(input: &Input) -> Option<&serde_json::Value> {
    if !matches!(input.kind, Kind::Kustomization | Kind::Chart) {
        return None;
    }
    let file = input.files.iter().find(|file| file.path == input.path)?;
    Some(&file.documents().ok()?.first()?.value)
}
