//! Patterns for paths, as Flux, Argo CD and `--exclude` take them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use itertools::Itertools;

use crate::model::error::{Context, Result};

/// A pattern whose `*` stops at a slash.
pub fn paths(pattern: &str) -> Result<GlobMatcher> {
    build(pattern, true)
}

/// A pattern as Go's `path.Match` takes it: `**` stops at a slash too, and braces mean nothing special.
pub fn one_level(pattern: &str) -> Result<GlobMatcher> {
    let single: String = pattern.chars().dedup_by(|a, b| (*a, *b) == ('*', '*')).collect();
    paths(&single.replace('{', "[{]").replace('}', "[}]"))
}

/// A pattern whose `*` takes slashes too, as git's does.
pub fn text(pattern: &str) -> Result<GlobMatcher> {
    build(pattern, false)
}

fn build(pattern: &str, stops_at_slash: bool) -> Result<GlobMatcher> {
    let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(stops_at_slash).build();
    Ok(glob.or_input("bad pattern")?.compile_matcher())
}

/// The folders at the start of a pattern that hold no wildcard, or all of it if it has none.
pub fn fixed_part(pattern: &str) -> &str {
    let Some(wildcard) = pattern.find(['*', '?', '[', '{']) else { return pattern };
    pattern[..wildcard].rsplit_once('/').map_or("", |(fixed, _)| fixed)
}

/// What `--exclude` leaves out, and what git ignores.
#[derive(Default)]
pub struct Exclusions {
    patterns: Vec<GlobMatcher>,
    /// The folders that a pattern may start in.
    folders: Vec<PathBuf>,
    ignored: HashSet<PathBuf>,
}

impl Exclusions {
    /// A pattern without a slash matches at any depth. These are not `.gitignore` rules: `!` and `#` mean nothing
    /// special, and a leading slash starts an absolute path.
    pub fn new(
        patterns: &[String],
        directory: &Path,
        folders: Vec<PathBuf>,
        ignored: HashSet<PathBuf>,
    ) -> Result<Self> {
        let mut matchers = Vec::new();
        for pattern in patterns.iter().map(|pattern| pattern.trim_end_matches('/')) {
            matchers.push(paths(&if pattern.contains('/') { pattern.into() } else { format!("**/{pattern}") })?);
            if let Ok(real) = directory.join(pattern).canonicalize() {
                matchers.push(paths(&globset::escape(&real.to_string_lossy()))?);
            }
        }
        Ok(Self { patterns: matchers, folders, ignored })
    }

    pub fn has(&self, real: &Path) -> bool {
        self.has_pattern_for(real) || (!self.ignored.is_empty() && real.ancestors().any(|it| self.ignored.contains(it)))
    }

    pub fn has_pattern_for(&self, real: &Path) -> bool {
        self.patterns.iter().any(|pattern| {
            let matches = |path: &Path| path.ancestors().any(|path| pattern.is_match(path));
            let is_absolute = pattern.glob().glob().starts_with('/');
            self.folders.iter().filter_map(|folder| real.strip_prefix(folder).ok()).any(matches)
                || (is_absolute && matches(real))
        })
    }
}
