//! Works out, from the paths that the user named, where the repository is and what may be read.

use std::path::{Path, PathBuf};

use super::Options;
use super::discover::{may_deploy, paths_in};
use super::tree::{Tree, is_hidden};
use crate::model::error::{Context, Result};
use crate::model::paths::git_root;
use crate::model::yaml;

/// A path that the user named.
pub struct Named {
    pub shown: PathBuf,
    pub real: PathBuf,
    pub is_folder: bool,
    /// It is an overlay outside any git repository, so nothing else says where its bases may be.
    pub may_leave: bool,
}

pub struct Workspace {
    pub tree: Tree,
    pub directory: PathBuf,
    pub named: Vec<Named>,
    /// The addresses by which manifests may mean this repository.
    pub remotes: Vec<String>,
}

impl Workspace {
    pub fn open(options: &Options) -> Result<Self> {
        let real = |path: &Path| -> Result<PathBuf> {
            let joined = options.directory.join(path);
            joined.metadata().or_input(format_args!("cannot read {}", path.display()))?;
            // A pipe, as from `<(helm template)`, has no path but the one given.
            Ok(joined.canonicalize().ok().filter(|real| real.exists()).unwrap_or(joined))
        };
        options.refuse_outward_links()?;
        let directory = real(Path::new("."))?;
        let own_root = options.root.as_deref().map(real).transpose()?;
        let mut named = Vec::new();
        let mut roots = Vec::from_iter(own_root.clone());
        for shown in options.paths.iter().filter(|path| *path != Path::new("-")) {
            let real: PathBuf = real(shown)?;
            let is_folder = real.is_dir();
            let folder = if is_folder { &real } else { real.parent().unwrap_or(&real) };
            let root = if own_root.is_none() { git_root(folder) } else { None };
            let may_leave = root.is_none()
                && own_root.is_none()
                && folder != directory
                && super::kustomize::file_in(folder).is_some();
            roots.push(root.unwrap_or(if real.is_file() || is_folder { folder } else { &directory }).into());
            named.push(Named { shown: shown.clone(), real, is_folder, may_leave });
        }
        if roots.is_empty() {
            roots.push(git_root(&directory).unwrap_or(&directory).into());
        }
        let mut names: Vec<(PathBuf, PathBuf)> =
            named.iter().map(|named| (named.real.clone(), named.shown.clone())).collect();
        for shown in &options.values {
            names.push((real(shown)?, shown.clone()));
        }
        names.push((directory.clone(), PathBuf::new()));
        let remotes = roots.iter().flat_map(|root| super::git::remotes(root)).chain(options.remotes.clone()).collect();
        let tree = Tree::new(roots[0].clone(), roots, names);
        let tree = if own_root.is_some() { tree } else { with_best_base(tree, &named, &directory) };
        Ok(Self { tree, directory, named, remotes })
    }
}

/// A repository may be a folder in another, or an export with no `.git`. Its top is then the folder in which most of
/// the paths that its Kustomizations and Applications give are found.
fn with_best_base(tree: Tree, named: &[Named], directory: &Path) -> Tree {
    let Some(first) = named.first() else { return tree };
    let start = if first.is_folder { &first.real } else { first.real.parent().unwrap_or(directory) };
    let is_in_git = git_root(start).is_some();
    let top = if is_in_git || !start.starts_with(directory) { &tree.base } else { directory };
    let candidates: Vec<&Path> = start.ancestors().take_while(|folder| folder.starts_with(top)).collect();
    if candidates.len() < 2 {
        return tree;
    }
    let found = tree.walk(&first.real, |path, is_folder| !is_hidden(path) && (is_folder || yaml::is_file_name(path)));
    let paths = found.into_iter().flatten().filter_map(|found| found.real.ok()).chain([first.real.clone()]);
    let files: Vec<_> = paths.filter_map(|path| tree.read(&path).ok()).filter(|file| may_deploy(file)).collect();
    let votes = |folder: &Path| {
        files
            .iter()
            .flat_map(|file| paths_in(file))
            .filter(|path| folder.join(path.trim_start_matches('/')).exists())
            .count()
    };
    let Some(base) = candidates.into_iter().max_by_key(|folder| (votes(folder), *folder == tree.base)) else {
        return tree;
    };
    // Outside git, only a cluster's own folder is reason enough to read what lies above the named one.
    if !is_in_git && base != tree.base {
        if !start.strip_prefix(base).is_ok_and(|rest| rest.components().count() > 1) {
            return tree;
        }
        tree.allow(base);
    }
    tree.with_base(base.into())
}
