//! Turns the paths that the user named into the files to read and the kustomizations to build.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::kustomize::{Kustomization, is_kustomization};
use crate::error::{Context, Error, Result};
use crate::yaml;

pub enum Input {
    Stdin,
    /// A file that the user named, which must be YAML.
    Named(PathBuf),
    /// A file in a folder, which may be anything.
    Found(PathBuf),
    /// A file beside a kustomization that leaves it out.
    Unused(PathBuf),
    Kustomization(Kustomization),
}

/// Each file comes once, however many paths and links lead to it.
pub fn inputs(paths: &[PathBuf]) -> Result<Vec<Input>> {
    let mut seen = HashSet::new();
    let mut inputs = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            inputs.extend(seen.insert(path.clone()).then_some(Input::Stdin));
        } else if path.metadata().or_input(format_args!("cannot read {}", path.display()))?.is_dir() {
            let mut files = walk(path)?;
            if files.is_empty() {
                return Err(Error::input(format!("{} holds no .yaml, .yml or .json file", path.display())));
            }
            files.retain(|file| seen.insert(real(file)));
            inputs.extend(sort_out(files)?);
        } else if seen.insert(real(path)) {
            let built = is_kustomization(path).then(|| Kustomization::open(path)).transpose()?;
            inputs.push(built.map_or_else(|| Input::Named(path.clone()), Input::Kustomization));
        }
    }
    // A shell's `*.yaml` names a kustomization together with its parts.
    let used = used(inputs.iter().filter_map(|input| match input {
        Input::Kustomization(kustomization) => Some(kustomization),
        _ => None,
    }));
    inputs.retain(|input| match input {
        Input::Stdin => true,
        Input::Named(file) | Input::Found(file) | Input::Unused(file) => !used.contains(&real(file)),
        Input::Kustomization(kustomization) => !used.contains(&real(&kustomization.file)),
    });
    Ok(inputs)
}

fn used<'a>(kustomizations: impl Iterator<Item = &'a Kustomization>) -> HashSet<PathBuf> {
    let parts = |kustomization: &'a Kustomization| {
        let own = real(&kustomization.file);
        kustomization.uses.iter().map(|file| real(file)).filter(move |file| *file != own)
    };
    kustomizations.flat_map(parts).collect()
}

/// A pipe, as from `<(helm template)`, has no path but the one given.
fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

fn walk(folder: &Path) -> Result<Vec<PathBuf>> {
    let wanted = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules")
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(wanted) {
        match entry {
            Ok(entry) if entry.file_type().is_file() && is_manifest(entry.path()) => files.push(entry.into_path()),
            Ok(_) => {}
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) if error.path().is_some_and(|path| !path.exists() && !is_manifest(path)) => {}
            Err(error) => return Err(error).or_input(format_args!("cannot read {}", folder.display())),
        }
    }
    Ok(files)
}

fn is_manifest(file: &Path) -> bool {
    is_kustomization(file) || yaml::is_file_name(file)
}

fn sort_out(files: Vec<PathBuf>) -> Result<Vec<Input>> {
    let (kustomizations, plain): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| is_kustomization(file));
    let folders: HashSet<&Path> = kustomizations.iter().filter_map(|file| file.parent()).collect();
    let opened = kustomizations.iter().map(|file| Kustomization::open(file)).collect::<Result<Vec<_>>>()?;
    let plain = plain.into_iter().map(|file| match file.parent().is_some_and(|folder| folders.contains(folder)) {
        true => Input::Unused(file),
        false => Input::Found(file),
    });
    let roots = opened.into_iter().filter(|kustomization| !kustomization.component).map(Input::Kustomization);
    Ok(plain.chain(roots).collect())
}
