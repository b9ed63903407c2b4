//! Keeps a repository's paths and symbolic links from leading outside it. The repository may be a stranger's pull
//! request, and what lies outside it may be a credential.

use std::path::{Path, PathBuf};

use crate::model::error::{Context, Error, Result};

/// Takes `.` and `..` out of a path without looking at the disk. The current folder becomes the empty path.
pub fn tidy(path: &Path) -> PathBuf {
    // path-clean would drop a `..` that climbs above the root, so it is given only what follows the root.
    let root = Path::new(if path.has_root() { "/" } else { "" });
    let rest = path_clean::clean(path.strip_prefix(root).unwrap_or(path));
    if rest == Path::new(".") { root.into() } else { root.join(rest) }
}

/// An absolute path with no `.` or `..`. Links stay as they are. The empty path is the current folder.
pub fn absolute(path: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(Path::new(".").join(path));
    Ok(tidy(&absolute.or_input(format_args!("cannot find {}", path.display()))?))
}

/// The top of the git working tree that holds a path.
pub fn git_root(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// Whether a resolved path lies in `root`. `.git` counts as outside, because it may hold a token.
pub fn is_inside(real: &Path, root: &Path) -> bool {
    real.strip_prefix(root).is_ok_and(|rest| !rest.iter().any(|part| part.eq_ignore_ascii_case(".git")))
}

/// The repository that a folder belongs to: its git working tree, or without git the folder itself.
pub fn repository_of(folder: &Path) -> Result<PathBuf> {
    let real = Path::new(".").join(folder).canonicalize().or_input(format_args!("cannot read {}", folder.display()))?;
    Ok(git_root(&real).unwrap_or(&real).into())
}

/// Whether a path leads out of a repository once its links are followed. A path that does not exist leads nowhere.
pub fn leaves(path: &Path, repository: &Path) -> bool {
    Path::new(".").join(path).canonicalize().is_ok_and(|real| !is_inside(&real, repository))
}

/// Refuses a path that goes through a link in a git working tree to somewhere outside that tree. The user named the
/// path, but whoever changed the repository last chose where the link leads.
pub fn refuse_outward_links(path: &Path) -> Result<()> {
    refuse_outward_links_except(path, None)
}

/// As `refuse_outward_links`, where the user also trusts all that lies in the resolved folder `trusted`.
pub fn refuse_outward_links_except(path: &Path, trusted: Option<&Path>) -> Result<()> {
    // A link on the way to a working tree is the user's own, even if it lies in another, such as a home folder's.
    let is_named_top = |folder: &&Path| !folder.is_symlink() && folder.join(".git").exists();
    let mut prefix = path.ancestors().find(is_named_top).map(Path::to_owned).unwrap_or_default();
    for part in path.components().skip(prefix.components().count()) {
        let folder = Path::new(".").join(&prefix);
        prefix.push(part);
        if !prefix.is_symlink() {
            continue;
        }
        let folder = folder.canonicalize().or_input(format_args!("cannot read {}", prefix.display()))?;
        let Some(repository) = git_root(&folder) else { continue };
        // A link to a missing file is refused too, since writing a report through it would create that file.
        let is_allowed = |real: PathBuf| trusted.into_iter().chain([repository]).any(|root| is_inside(&real, root));
        if !prefix.canonicalize().is_ok_and(is_allowed) {
            let link = tidy(&prefix);
            let error = Error::input(format!("{} is a link that leads outside the repository", link.display()));
            return Err(error.help("if you trust what it leads to, name that path in place of the link"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn tidying_keeps_each_step_up_that_it_cannot_resolve() {
        for (path, expected) in [
            ("", ""),
            ("./a/..", ""),
            ("./a//b/../c/", "a/c"),
            ("a/../../b", "../b"),
            ("/a/..", "/"),
            ("//a/./b", "/a/b"),
            ("/a/../../b", "/../b"),
        ] {
            assert_eq!(tidy(Path::new(path)).as_os_str(), expected, "{path}");
        }
    }

    #[test]
    fn a_link_in_a_working_tree_may_lead_only_into_that_tree() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for name in ["repo/.git", "repo/own", "outside/project/.git"] {
            fs::create_dir_all(top.join(name)).unwrap();
        }
        for (link, target) in [
            ("repo/in", "own"),
            ("repo/out", "../outside"),
            ("repo/chain", "out"),
            ("repo/git", ".git"),
            ("repo/dangling", "../outside/new"),
            ("repo/other", "../outside/project"),
            ("shortcut", "repo"),
        ] {
            symlink(target, top.join(link)).unwrap();
        }
        for allowed in ["repo/in", "repo/in/new.md", "shortcut/own", "outside", "repo/../outside", "repo/out/project"] {
            assert!(refuse_outward_links(&top.join(allowed)).is_ok(), "{allowed}");
        }
        for refused in [
            "repo/out",
            "repo/out/",
            "repo/out/a",
            "repo/chain",
            "repo/git",
            "repo/dangling",
            "repo/other",
            "shortcut/out",
        ] {
            assert!(refuse_outward_links(&top.join(refused)).is_err(), "{refused}");
        }
        assert!(refuse_outward_links_except(&top.join("repo/out"), Some(&top)).is_ok());
    }
}
