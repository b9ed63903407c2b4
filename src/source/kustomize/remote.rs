//! A kustomization's remote entries: a file's URL, or a folder in a git repository.

use crate::source::git::{self, Revision};

#[derive(Debug, PartialEq)]
pub enum Remote {
    File,
    Folder { repository: String, revision: Revision, path: String },
}

/// `None` for what can only be a local path.
pub fn parse(entry: &str) -> Option<Remote> {
    let entry = entry.trim_start_matches("git::");
    let (address, query) = entry.split_once('?').unwrap_or((entry, ""));
    let address = match address.split_once(['/', ':']) {
        _ if address.contains("://") => address.to_owned(),
        Some((user, _)) if user.contains('@') && address.contains(':') => address.to_owned(),
        Some(("github.com", path)) => format!("https://github.com/{path}"),
        _ => return None,
    };
    let start = address.find("://").map_or(0, |at| at + 3);
    let marked =
        ["//", ".git/"].into_iter().find_map(|mark| Some(start + address[start..].find(mark)? + mark.len() - 1));
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let revision = pairs.find(|(key, _)| ["ref", "version"].contains(key)).map(|(_, name)| name);
    let is_git = marked.is_some() || revision.is_some() || address.ends_with(".git");
    let is_forge = ["github.com/", "gitlab.com/", "codeberg.org/", "bitbucket.org/"]
        .iter()
        .any(|host| address[start..].starts_with(host));
    if address.starts_with("http") && (crate::model::yaml::is_file_name(address.as_ref()) || !(is_git || is_forge)) {
        return Some(Remote::File);
    }
    // Unless it is marked, a repository is the first two parts of the path.
    let slashes = if start == 0 { 1 } else { 2 };
    let end = if address.ends_with(".git") {
        None
    } else {
        marked.or_else(|| Some(start + address[start..].match_indices('/').nth(slashes)?.0))
    };
    let (repository, path) = address.split_at(end.unwrap_or(address.len()));
    Some(Remote::Folder {
        repository: repository.trim_end_matches('/').into(),
        revision: Revision::Named(revision.unwrap_or("HEAD").into()),
        path: path.trim_matches('/').into(),
    })
}

/// A file's URL without its middle, and without any password.
pub fn short_name(url: &str) -> String {
    let address = git::identity(url);
    match address.split('/').collect::<Vec<_>>().as_slice() {
        [host, owner, name, _, .., file] => format!("{host}/{owner}/{name}/.../{file}"),
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_splits_into_repository_revision_and_path() {
        for (entry, repository, revision, path) in [
            ("https://git.test/a/b/c//deploy/base?ref=v1", "https://git.test/a/b/c", "v1", "deploy/base"),
            ("github.com/a/b/deploy?timeout=9&ref=main", "https://github.com/a/b", "main", "deploy"),
            ("git@git.test:a/b.git/deploy", "git@git.test:a/b.git", "HEAD", "deploy"),
            ("https://github.com/a/b", "https://github.com/a/b", "HEAD", ""),
        ] {
            let revision = Revision::Named(revision.into());
            assert_eq!(
                parse(entry),
                Some(Remote::Folder { repository: repository.into(), revision, path: path.into() })
            );
        }
        assert_eq!(parse("https://github.com/a/b/releases/download/v1/all.yaml"), Some(Remote::File));
        assert_eq!(parse("../base"), None);
        assert_eq!(parse("shop.test/route.yaml"), None);
    }
}
