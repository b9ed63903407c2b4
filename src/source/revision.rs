//! Another revision of the user's git repository, written to a temporary folder. git works on an index of its own
//! there, so the working tree, the index and the refs stay as they are.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::git::Revision;
use super::{Options, git, range};
use crate::model::error::{Context, Error, Result};
use crate::model::paths;
use crate::runtime::child::{self, Finished, Scratch};

const SHORT_COMMIT: usize = 10;

pub struct Export {
    scratch: Scratch,
    revision: String,
    /// The top of the working tree, and its counterpart here.
    top: PathBuf,
    root: PathBuf,
    /// Which commit this is, where the revision's name does not say so.
    pub origin: Option<String>,
}

/// A revision as reports show it. CI systems give a commit by its whole hash.
fn shortened(revision: &str) -> Cow<'_, str> {
    static HASH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("^([0-9a-f]{10})[0-9a-f]{30,}").expect("a valid pattern"));
    HASH.replace(revision, "$1")
}

/// What git prints, or else its complaint.
async fn run(folder: &Path, index: Option<&Path>, arguments: &[&str]) -> Result<Result<String, String>> {
    let mut git = child::command("git");
    for setting in ["hooksPath=/dev/null", "fsmonitor=false", "splitIndex=false", "sparseCheckout=false"] {
        git.arg("-c").arg(format!("core.{setting}"));
    }
    // A hook that runs gatelab has these set for its own repository.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    git.envs(index.map(|index| ("GIT_INDEX_FILE", index))).env("GIT_LFS_SKIP_SMUDGE", "1");
    let Finished { status, stdout, stderr } = child::run(git.args(arguments).current_dir(folder), "git").await?;
    match status.code() {
        Some(0) => Ok(Ok(String::from_utf8_lossy(&stdout).trim_end().into())),
        Some(126 | 127) => Err(Error::environment(format!("cannot run git: {}", stderr.trim_end()))),
        _ => Ok(Err(stderr.trim_end().into())),
    }
}

/// The commit that a revision names in the repository at `top`.
async fn commit_of(revision: &str, top: &Path) -> Result<String> {
    let wanted = format!("{revision}^{{commit}}");
    if let Ok(commit) = run(top, None, &["rev-parse", "--verify", "--quiet", "--end-of-options", &wanted]).await? {
        return Ok(commit);
    }
    Err(match run(top, None, &["rev-parse", "--is-shallow-repository"]).await?.as_deref() {
        Ok("true") => Error::input(format!("this clone is shallow, and lacks the revision {revision}"))
            .help("fetch it first; in GitHub Actions, give actions/checkout `fetch-depth: 0`"),
        _ => Error::input(format!("the repository at {} has no revision {revision}", top.display()))
            .help("name a branch, tag or commit; `git fetch` brings a remote's"),
    })
}

/// The name of the tag or commit that a deployer's revision means, if the repository that holds `inside` has it.
pub async fn tag_or_commit(revision: &Revision, inside: &Path) -> Option<String> {
    let git = async |arguments: &[&str]| run(inside, None, arguments).await.ok()?.ok();
    let name = match revision {
        Revision::Named(name) if name == "HEAD" => return None,
        Revision::Named(name) if name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit()) => name.clone(),
        Revision::Named(name) => format!("refs/tags/{}", name.trim_start_matches("refs/tags/")),
        Revision::Range(range) => {
            format!("refs/tags/{}", range::highest(range, git(&["tag", "--list", "--no-column"]).await?.lines())?)
        }
    };
    git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]).await.map(|_| name)
}

/// The top of the working tree that holds `inside`.
async fn top_of(inside: &Path) -> Result<PathBuf> {
    let real = inside.canonicalize().or_input(format_args!("cannot read {}", inside.display()))?;
    let folder = if real.is_dir() { &real } else { real.parent().unwrap_or(&real) };
    let found = run(folder, None, &["rev-parse", "--show-toplevel"]).await?;
    found.map(PathBuf::from).map_err(|said| {
        Error::input(format!("--base needs {} to be in a git repository; git says: {said}", inside.display()))
    })
}

impl Export {
    /// Exports a revision of the repository that holds `inside`.
    pub async fn new(revision: &str, inside: &Path) -> Result<Self> {
        let top = top_of(inside).await?;
        let commit = commit_of(revision, &top).await?;
        Self::of_commit(revision, &commit, top).await
    }

    /// Exports the commit at which the current branch left `base`, as a pull request compares with. Otherwise whatever
    /// has been merged into `base` since would look as if this change undid it.
    pub async fn of_merge_base(base: &str, inside: &Path) -> Result<Self> {
        let top = top_of(inside).await?;
        let tip = commit_of(base, &top).await?;
        let shown = shortened(base);
        // During a merge, the working tree already has what the other side brings.
        let mut heads = vec!["HEAD"];
        heads.extend(commit_of("MERGE_HEAD", &top).await.is_ok().then_some("MERGE_HEAD"));
        let (commit, origin) = match run(&top, None, &[&["merge-base", &tip], &heads[..]].concat()).await? {
            Ok(commit) if commit == tip && tip.starts_with(base) => (commit, "the base".into()),
            Ok(commit) if commit == tip => (commit, format!("which is {shown}")),
            Ok(commit) => (commit, format!("where this branch left {shown}")),
            Err(_) => {
                (tip.clone(), format!("which is {shown}; this clone has no commit that the branch shares with it"))
            }
        };
        let name = if commit == tip { base } else { &commit[..SHORT_COMMIT] };
        let origin = Some(format!("compared with commit {}, {origin}", &commit[..SHORT_COMMIT]));
        Ok(Self { origin, ..Self::of_commit(name, &commit, top).await? })
    }

    async fn of_commit(revision: &str, commit: &str, top: PathBuf) -> Result<Self> {
        let scratch = Scratch::new()?;
        // Flux's and Argo CD's sources are recognised by the folder's name too.
        let root = scratch.path().join("tree").join(top.file_name().unwrap_or_default());
        let export = Self { scratch, revision: revision.into(), top, root, origin: None };
        export.write(&export.top, commit, &export.root).await?;
        std::fs::create_dir(export.root.join(".git")).or_environment("cannot make a folder")?;
        Ok(export)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn working_tree(&self) -> &Path {
        &self.top
    }

    pub fn revision(&self) -> &str {
        &self.revision
    }

    /// The files and folders of the working tree that git ignores. No revision has them, so they are no part of a change.
    pub async fn ignored(&self) -> Result<HashSet<PathBuf>> {
        let arguments = ["ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z"];
        let listed = run(&self.top, None, &arguments).await?.unwrap_or_default();
        Ok(listed.split('\0').filter(|path| !path.is_empty()).map(|path| self.top.join(path)).collect())
    }

    /// Writes a commit's files, those of its submodules, and the packed charts that git ignores.
    async fn write(&self, repository: &Path, commit: &str, target: &Path) -> Result<()> {
        let index = self.scratch.path().join(format!("index-{commit}"));
        let git = async |index: Option<&Path>, arguments: &[&str]| {
            let failed =
                |said| Error::input(format!("cannot read {} at {}: {said}", repository.display(), self.revision));
            run(repository, index, arguments).await?.map_err(failed)
        };
        std::fs::create_dir_all(target).or_environment("cannot make a folder")?;
        git(Some(&index), &["read-tree", commit]).await?;
        // With the target as its working tree, git does not read the change's `.gitattributes`.
        git(Some(&index), &[&format!("--work-tree={}", target.display()), "checkout-index", "--all"]).await?;
        for entry in git(Some(&index), &["ls-files", "--stage", "-z"]).await?.split('\0') {
            let Some((commit, path)) = entry.strip_prefix("160000 ").and_then(|rest| rest.split_once(" 0\t")) else {
                continue;
            };
            if repository.join(path).join(".git").exists() {
                Box::pin(self.write(&repository.join(path), commit, &target.join(path))).await?;
            }
        }
        let ignored = ["ls-files", "--others", "--ignored", "--exclude-standard", "-z", ":(glob)**/charts/*.tgz"];
        for path in git(None, &ignored).await?.split('\0').filter(|path| !path.is_empty()) {
            let copy = target.join(path);
            let folder = copy.parent().unwrap_or(target);
            // The revision may be a stranger's, with links that lead anywhere.
            let is_plain = copy.ancestors().take_while(|it| *it != target).all(|it| !it.is_symlink());
            if is_plain && folder.with_file_name("Chart.yaml").exists() {
                std::fs::create_dir_all(folder)
                    .and_then(|()| std::fs::copy(repository.join(path), &copy))
                    .or_environment("cannot copy a chart")?;
            }
        }
        Ok(())
    }

    /// The counterpart of a path in the working tree. Links within the tree are not followed, because the change may
    /// have made them.
    pub fn counterpart(&self, path: &Path) -> Option<PathBuf> {
        let path = paths::absolute(path).ok()?;
        let mut folders: Vec<&Path> = path.ancestors().collect();
        folders.reverse();
        folders.into_iter().find_map(|folder| {
            let entered = folder.canonicalize().ok()?.strip_prefix(&self.top).ok()?.to_owned();
            Some(paths::tidy(&self.root.join(entered).join(path.strip_prefix(folder).ok()?)))
        })
    }

    /// The options that read the same input at this revision. A path that it did not have yet is left out.
    pub async fn options(&self, own: &Options) -> Result<Options> {
        let mut paths = Vec::new();
        for path in &own.paths {
            let outside = || {
                Error::input(format!("--base cannot give {}, which is not in {}", path.display(), self.top.display()))
            };
            let real = path.canonicalize().unwrap_or_default();
            let mut counterpart = self.counterpart(path).ok_or_else(outside)?;
            // If the revision has nothing at the path, a link there cannot hide any of its files, so it is followed.
            if counterpart.symlink_metadata().is_err() && path.exists() {
                counterpart = self.counterpart(&real).ok_or_else(outside)?;
            }
            let exists = counterpart.symlink_metadata().is_ok();
            if !exists && run(&self.top, None, &["check-ignore", "--quiet", &real.to_string_lossy()]).await?.is_ok() {
                let error = Error::input(format!("git ignores {}, so no revision has it", path.display()));
                return Err(
                    error.help("name the files that it is made from, or pass the command that makes it as --render")
                );
            }
            if exists {
                paths.push(counterpart);
            }
        }
        let mut described = Vec::new();
        for (name, options) in &own.described {
            described.push((
                name.clone(),
                Box::pin(self.options(&Options { ignored: own.ignored.clone(), ..options.clone() })).await?,
            ));
        }
        let moved =
            |path: &PathBuf| self.counterpart(path).or_else(|| path.canonicalize().ok()).filter(|it| it.exists());
        Ok(Options {
            directory: self.counterpart(&own.directory).filter(|it| it.is_dir()).unwrap_or(self.root.clone()),
            root: own.root.as_ref().and_then(moved),
            values: own.values.iter().filter_map(moved).collect(),
            charts: own.charts.iter().filter_map(|(name, path)| Some((name.clone(), moved(path)?))).collect(),
            remotes: git::remotes(&self.top),
            repository: Some(self.top.clone()),
            // A file that the revision has still counts, or ignoring a file would hide that it was removed.
            ignored: own.ignored.iter().filter_map(|path| self.counterpart(path)).filter(|it| !it.exists()).collect(),
            paths,
            described,
            ..own.clone()
        })
    }

    /// Rewords an error in this export's files, so that it names the revision.
    pub fn blame(&self, error: Error) -> Error {
        let help = error.help.as_deref().map(|help| self.with_git_names(help));
        Error {
            message: format!("at {}: {}", shortened(&self.revision), self.with_git_names(&error.message)),
            help,
            ..error
        }
    }

    /// A text in which this export's files are named as git names them, such as `main:apps/shop.yaml`.
    fn with_git_names(&self, text: &str) -> String {
        text.replace(&format!("{}/", self.root.display()), &format!("{}:", shortened(&self.revision)))
    }

    /// A text in which this export's files have the names that they have in the working tree, which is read as `own`.
    pub fn with_working_names(&self, text: &str, own: &Options) -> String {
        let mut text = text.to_owned();
        for path in &own.paths {
            if let Some(counterpart) = self.counterpart(path) {
                text = text.replace(&*counterpart.to_string_lossy(), path.to_string_lossy().trim_end_matches('/'));
            }
        }
        let top = pathdiff::diff_paths(&self.top, &own.directory).unwrap_or_else(|| self.top.clone());
        let top = if top.as_os_str().is_empty() { String::new() } else { format!("{}/", top.display()) };
        text.replace(&format!("{}/", self.root.display()), &top)
    }

    /// A file that was read from this export, as git names it.
    pub fn file(&self, name: &str) -> String {
        if Path::new(name).is_absolute() || name.starts_with('<') {
            self.with_git_names(name)
        } else {
            format!("{}:./{name}", shortened(&self.revision))
        }
    }
}
