//! The addresses and revisions of git repositories, and fetching one into the cache.

use std::path::{Path, PathBuf};

use super::run::{self, digest};
use super::tree::Tree;
use super::{Renderer, range};
use crate::model::error::{Context, Error, Result};
use crate::runtime::child::{self, Scratch};

pub const OFFLINE: &str = "not in the cache, and gatelab is offline";

/// A branch, tag or commit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Revision {
    Named(String),
    /// The highest tag in a range of versions.
    Range(String),
}

impl Revision {
    /// Whether it looks like a commit or a release, and so will always mean the same files.
    pub fn is_fixed(&self) -> bool {
        let Self::Named(name) = self else { return false };
        let is_commit = name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_commit
            || name.starts_with("refs/tags/")
            || range::version(name.rsplit(['/', '@']).next().unwrap_or(name)).is_some()
    }

    pub fn text(&self) -> &str {
        let (Self::Named(text) | Self::Range(text)) = self;
        text
    }
}

/// `host/owner/name`, however a repository's address is spelt, and without any password in it.
pub fn identity(url: &str) -> String {
    let url = url.trim().split(['?', '#']).next().unwrap_or_default().to_lowercase();
    let rest = url.split_once("://").map_or(url.as_str(), |(_, rest)| rest);
    let rest = rest.split_once('@').filter(|(user, _)| !user.contains('/')).map_or(rest, |(_, rest)| rest);
    let (host, path) = rest.split_once([':', '/']).unwrap_or((rest, ""));
    let has_port = url.contains("://") && rest[host.len()..].starts_with(':');
    let path = match path.split_once('/') {
        Some((_port, path)) if has_port => path,
        _ => path,
    };
    format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git"))
}

/// A working tree's own git folder, and the one that it shares with the repository's other working trees.
pub fn git_folders(root: &Path) -> [PathBuf; 2] {
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    let own = root.join(read(root.join(".git")).trim().strip_prefix("gitdir: ").unwrap_or(".git"));
    let common = own.join(read(own.join("commondir")).trim());
    [own, common]
}

/// The addresses of a working tree's remotes. Its settings are read as text, so that none of them takes effect.
pub fn remotes(root: &Path) -> Vec<String> {
    let [_, common] = git_folders(root);
    let config = std::fs::read_to_string(common.join("config")).unwrap_or_default();
    let sections = config.split("\n[").filter(|section| section.starts_with("remote "));
    let settings = sections.flat_map(str::lines).filter_map(|line| line.split_once('='));
    settings.filter(|(key, _)| key.trim() == "url").map(|(_, url)| url.trim().into()).collect()
}

impl Renderer<'_> {
    pub async fn checkout(&self, url: &str, revision: &Revision) -> Result<Tree> {
        let key = format!("{url} {revision:?}");
        self.checkouts.once(&key, async || self.fetch_repository(url, revision, &key).await.map(Tree::foreign)).await
    }

    async fn fetch_repository(&self, url: &str, revision: &Revision, key: &str) -> Result<PathBuf> {
        vet(url, revision)?;
        let cache = self.fetcher.cache();
        let pointer = format!("sources/{}", &digest([key])[..32]);
        let folder_of = |commit: &str| cache.root().join("git").join(&digest([url, commit])[..32]);
        let known =
            cache.get(&pointer).and_then(|commit| folder_of(&String::from_utf8_lossy(&commit)).canonicalize().ok());
        match known {
            Some(folder) if revision.is_fixed() || self.fetcher.offline() => return Ok(folder),
            None if self.fetcher.offline() => return Err(offline()),
            _ => {}
        }
        let _turn = self.downloads.acquire().await;
        let writing = "cannot write to the cache";
        let scratch = Scratch::new_in(&cache.folder("git")?)?;
        let checkout = scratch.path().join("checkout");
        std::fs::create_dir(&checkout).or_environment(writing)?;
        let git = async |arguments: &[&str]| run_git(&checkout, url, arguments).await;
        git(&["init", "--quiet", "--template="]).await?;
        let name = match revision {
            Revision::Named(name) => name.clone(),
            Revision::Range(range) => {
                let listed = git(&["ls-remote", "--tags", "--refs", "--", url]).await?;
                let tags = listed.lines().filter_map(|line| Some(line.split_once("refs/tags/")?.1));
                let tag = range::highest(range, tags).ok_or_else(|| Error::input(format!("no tag fits {range}")))?;
                format!("refs/tags/{tag}")
            }
        };
        git(&["fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", url, &name]).await?;
        let commit = git(&["rev-parse", "FETCH_HEAD"]).await?;
        let folder = folder_of(&commit);
        if !folder.exists() {
            git(&["checkout", "--quiet", "--detach", "FETCH_HEAD"]).await?;
            std::fs::remove_dir_all(checkout.join(".git")).or_environment(writing)?;
            // This fails if another run has just put the same files there.
            let _ = std::fs::rename(&checkout, &folder);
        }
        cache.put(&pointer, commit.as_bytes())?;
        folder.canonicalize().or_environment(writing)
    }
}

/// Runs git in `checkout`, with hooks and unsafe protocols switched off. Errors show `url` without its password.
async fn run_git(checkout: &Path, url: &str, arguments: &[&str]) -> Result<String> {
    let mut command = child::command("git");
    command.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "--git-dir=.git", "--work-tree=."]);
    // `ext::` runs a program, and `file://` reads any repository on this machine.
    command.env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git").env("GIT_TERMINAL_PROMPT", "0");
    command.env("GIT_LFS_SKIP_SMUDGE", "1").env_remove("GIT_INDEX_FILE").args(arguments).current_dir(checkout);
    let output = run::output(&mut command, "git").await?;
    output
        .map_err(|complaint| Error::environment(format!("git failed: {:.300}", complaint.replace(url, &identity(url)))))
}

pub fn offline() -> Error {
    Error::environment(OFFLINE).help("run `gatelab cache fetch` on the same input while online")
}

/// Refuses what git or ssh could take for an option, a program or a local path.
fn vet(url: &str, revision: &Revision) -> Result<()> {
    let pattern = r"^((https?|ssh|git)://([\w.~%:+-]+@)?[\w\[][\w.:\[\]-]*/|\w[\w.-]*@\w[\w.-]*:)[\w~/][\w.~%+@/-]*$";
    let is_plain =
        regex::bytes::RegexBuilder::new(pattern).unicode(false).build().expect("it is valid").is_match(url.as_bytes())
            && !url.contains("://-");
    if !is_plain {
        return Err(Error::input("its address is not that of a git server, so it was not fetched"));
    }
    let is_name = |name: &str| {
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "._-/+@".contains(c))
    };
    match revision {
        Revision::Named(name) if !is_name(name) => Err(Error::input("its revision is not a branch, a tag or a commit")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_address_has_one_identity() {
        for url in
            ["https://u:token@Git.test/a/b.git", "ssh://git@git.test:2222/a/b", "git@git.test:a/b.git", "git.test/a/b/"]
        {
            assert_eq!(identity(url), "git.test/a/b");
        }
    }

    #[test]
    fn only_a_server_and_a_plain_revision_reach_git() {
        let main = Revision::Named("main".into());
        for url in ["https://git.test/a/b.git", "git@git.test:a/b", "ssh://git@git.test:22/a", "git://127.0.0.1:1/a"] {
            assert!(vet(url, &main).is_ok(), "{url}");
        }
        for url in [
            "--upload-pack=x",
            "ext::sh -c x",
            "file:///srv/a",
            "/srv/a",
            "ssh://-oProxyCommand=x/a",
            "ssh://-o@h/a",
            "a@h:-x",
        ] {
            assert!(vet(url, &main).is_err(), "{url}");
        }
        for name in ["--upload-pack=x", "main:refs/heads/x", "+main", ""] {
            assert!(vet("https://git.test/a", &Revision::Named(name.into())).is_err(), "{name}");
        }
    }
}
