//! An ArtifactGenerator's artifacts, which are new arrangements of other sources' files.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{Object, Resource, field};
use crate::model::paths::tidy;
use crate::model::yaml;
use crate::source::deployment::Index;
use crate::source::tree::Tree;
use crate::source::{Renderer, glob};

impl Renderer<'_> {
    /// The artifact as a tree of links, so that its files keep their names and findings their lines.
    pub(super) async fn artifact(&self, generator: &Resource, name: &str, index: &Index<'_>) -> Result<Tree> {
        let artifact = self.tree.scratch()?;
        let artifacts = generator.value.items("/spec/artifacts").iter();
        for copy in artifacts.filter(|artifact| artifact["name"] == name).flat_map(|artifact| artifact.items("/copy")) {
            let (alias, from) = copy.text("/from").trim_start_matches('@').split_once('/').unwrap_or_default();
            let mut sources = generator.value.items("/spec/sources").iter();
            let source = sources.find(|source| source["alias"] == alias && source.kind() != "ExternalArtifact");
            let source = source.ok_or_else(|| {
                Error::input(format!("its artifact copies from @{alias}, which gatelab cannot fetch"))
            })?;
            let tree = self.source(generator, source, glob::fixed_part(from), index).await?;
            if !self.tree.is_same(&tree) {
                artifact.allow(&tree.base);
            }
            let to = copy.text("/to").trim_start_matches("@artifact").trim_start_matches('/');
            for (file, path) in copied(&tree, from, to, copy)? {
                if path.is_absolute() || path.starts_with("..") {
                    return Err(Error::input(format!("{to} leads outside the artifact")));
                }
                place(&tree, &file, &artifact.base.join(path), copy["strategy"] == "Merge")?;
            }
        }
        Ok(artifact)
    }
}

/// The files that one `copy` takes, each with its path in the artifact. The rules are those of `cp`.
fn copied(tree: &Tree, from: &str, to: &str, copy: &Value) -> Result<Vec<(PathBuf, PathBuf)>> {
    let fixed = glob::fixed_part(from);
    let start = tree.resolve(&tree.join(fixed))?;
    let is_pattern = fixed != from;
    let own_name = Path::new(fixed).file_name().unwrap_or_default();
    if start.is_file() {
        let is_folder = to.is_empty() || to.ends_with('/');
        return Ok(vec![(start, tidy(&if is_folder { Path::new(to).join(own_name) } else { to.into() }))]);
    }
    let wanted = glob::paths(if is_pattern { from[fixed.len()..].trim_start_matches('/') } else { "**" })?;
    let excluded = field::texts(copy, "exclude[]").map(glob::paths).collect::<Result<Vec<_>>>()?;
    let target = if is_pattern { to.into() } else { Path::new(to).join(own_name) };
    let mut files = Vec::new();
    for found in tree.walk(&start, |_, _| true)?.into_iter().filter(|found| !found.is_folder) {
        let rest = found.path.strip_prefix(&start).unwrap_or(&found.path);
        let forms = [rest.to_owned(), Path::new(fixed).join(rest), rest.file_name().unwrap_or_default().into()];
        if wanted.is_match(rest) && !excluded.iter().any(|pattern| forms.iter().any(|form| pattern.is_match(form))) {
            files.push((found.real?, tidy(&target.join(rest))));
        }
    }
    Ok(files)
}

/// Links a file into the artifact. With `is_merged`, its values are merged into those that are already there.
fn place(tree: &Tree, file: &Path, path: &Path, is_merged: bool) -> Result<()> {
    let writing = "cannot write a temporary file";
    std::fs::create_dir_all(path.parent().unwrap_or(path)).or_environment(writing)?;
    let earlier = if is_merged && path.is_file() { Some(yaml::read_trusted(path)?) } else { None };
    // What is there may be a link to a file of the user's, which must not be written through.
    let _ = std::fs::remove_file(path);
    let Some(earlier) = earlier else { return std::os::unix::fs::symlink(file, path).or_environment(writing) };
    let mut merged = yaml::values(&tree.name(path), &earlier)?.pop().unwrap_or_default();
    for values in tree.read(file)?.documents()? {
        json_patch::merge(&mut merged, &values.value);
    }
    std::fs::write(path, merged.to_string()).or_environment(writing)
}
