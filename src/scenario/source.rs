//! A scenario's text and the files that it names, from the disk or from inside the binary. Each is read once, so
//! that what runs is what was checked.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use include_dir::{Dir, include_dir};
use indexmap::IndexMap;
use walkdir::{DirEntry, WalkDir};

use crate::model::error::{Context, Error, Result};
use crate::model::{paths, yaml};

pub static SCENARIOS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/scenarios");
static FIXTURES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/fixtures");

#[derive(Clone)]
pub struct File {
    pub path: PathBuf,
    pub text: Arc<str>,
}

impl File {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), text: yaml::read(path)?.into() })
    }

    pub fn built_in(folder: &str, file: &include_dir::File<'_>) -> Self {
        Self { path: Path::new(folder).join(file.path()), text: String::from_utf8_lossy(file.contents()).into() }
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }
}

#[derive(Clone)]
pub struct Source {
    pub file: File,
    built_in: bool,
    /// For a scenario that was found in a folder: the git working tree outside which it may name no path.
    repository: Option<PathBuf>,
    /// By the path as the scenario gives it.
    named: IndexMap<String, Vec<File>>,
}

impl Source {
    pub fn new(file: File, built_in: bool) -> Self {
        Self { file, built_in, repository: None, named: IndexMap::new() }
    }

    /// A scenario that was found in a folder. An untrusted pull request may have added it, so it may only name paths
    /// inside its repository.
    pub fn found(file: File) -> Self {
        let real = file.path.canonicalize().unwrap_or_default();
        Self { repository: paths::git_root(&real).map(Into::into), ..Self::new(file, false) }
    }

    /// Refuses a path that this scenario may not name.
    pub fn check_path(&self, path: &Path) -> Result<()> {
        if !self.repository.as_ref().is_some_and(|repository| paths::leaves(path, repository)) {
            return Ok(());
        }
        let error = Error::input(format!("{} leads outside the repository", path.display()));
        Err(error.help("a scenario that was found in a folder may not do that; if you trust it, name its file"))
    }

    /// The file at a path relative to the scenario, or the manifests in that folder.
    pub fn files(&mut self, relative: &str) -> Result<Vec<File>> {
        if !self.named.contains_key(relative) {
            let path = self.file.path.with_file_name("").join(relative);
            self.check_path(&path)?;
            let files = if self.built_in { vec![fixture(&path)?] } else { on_disk(&path)? };
            self.named.insert(relative.into(), files);
        }
        Ok(self.named[relative].clone())
    }

    pub fn inputs(&self) -> Vec<PathBuf> {
        if self.built_in {
            return Vec::new();
        }
        let files = std::iter::once(&self.file).chain(self.named.values().flatten());
        files.map(|file| file.path.clone()).collect()
    }
}

fn fixture(path: &Path) -> Result<File> {
    let inside: PathBuf =
        path.components().skip_while(|part| *part != Component::Normal("fixtures".as_ref())).skip(1).collect();
    let file = FIXTURES.get_file(inside).ok_or_else(|| Error::input(format!("{} is not built in", path.display())))?;
    Ok(File::built_in("fixtures", file))
}

fn on_disk(path: &Path) -> Result<Vec<File>> {
    if path.is_dir() { read_folder(path, 1) } else { Ok(vec![File::read(path)?]) }
}

/// The YAML and JSON files down to `depth`, by name, without hidden ones.
pub fn read_folder(folder: &Path, depth: usize) -> Result<Vec<File>> {
    let entries = WalkDir::new(folder).max_depth(depth).follow_links(true).sort_by_file_name().into_iter();
    let is_hidden = |entry: &DirEntry| entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in entries.filter_entry(|entry| !is_hidden(entry)) {
        let entry = entry.or_input(format_args!("cannot read {}", folder.display()))?;
        if entry.file_type().is_file() && yaml::is_file_name(entry.path()) {
            files.push(File::read(entry.path())?);
        }
    }
    Ok(files)
}
