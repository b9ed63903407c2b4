//! Notices that files were saved. It polls, which also works on the network and container mounts that send no events.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ignore::WalkBuilder;

use crate::model::error::{Error, Result};
use crate::source::git_folders;

/// The least time between two looks. An editor that saves in several writes is done after as long.
const PERIOD: Duration = Duration::from_millis(25);

/// The folders that hold no manifests, and that are large or change all the time.
const PASSED_OVER: [&str; 4] = [".git", ".terraform", ".venv", "node_modules"];

/// The files that may bear on a result.
#[derive(Default)]
pub struct Files {
    /// Each folder, with whether git's ignore files count in it.
    folders: BTreeSet<(PathBuf, bool)>,
    files: BTreeSet<PathBuf>,
}

impl Files {
    /// For the paths that the user named to `watcher`, which is a flag or a command.
    pub fn named(watcher: &str, paths: &[PathBuf]) -> Result<Self> {
        let mut files = Self::default();
        for path in paths {
            if !path.is_file() && !path.is_dir() {
                return Err(Error::input(format!(
                    "{watcher} needs files or folders, and {} is neither",
                    path.display()
                )));
            }
            files.add(path);
        }
        Ok(files)
    }

    /// Adds a file, or a folder and the git working tree around it, where its bases and charts may be.
    pub fn add(&mut self, path: &Path) {
        let Some(folder) = path.canonicalize().ok().filter(|path| path.is_dir()) else {
            self.files.insert(path.into());
            return;
        };
        let top = folder.ancestors().find(|it| it.join(".git").exists()).map(Path::to_owned);
        if let Some(top) = top {
            // A commit, a reset or a fetch can move the revision that `diff` compares with.
            let [own, common] = git_folders(&top);
            self.files.extend([own.join("HEAD"), own.join("MERGE_HEAD"), common.join("packed-refs")]);
            self.folders.extend(["refs", "reftable"].map(|name| (common.join(name), false)));
            if top != folder {
                self.folders.insert((top, true));
            }
        }
        self.folders.insert((folder, false));
    }

    /// A value that changes whenever one of the files does.
    pub fn state(&self) -> u64 {
        let hash = |path: &Path, metadata: Option<Metadata>| {
            let mut hasher = DefaultHasher::new();
            (path, metadata.map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()))).hash(&mut hasher);
            hasher.finish()
        };
        let walked = self.folders.iter().flat_map(|(folder, ignores)| {
            let mut walk = WalkBuilder::new(folder);
            walk.standard_filters(*ignores).hidden(false);
            walk.filter_entry(|entry| !PASSED_OVER.iter().any(|name| entry.file_name() == *name)).build().flatten()
        });
        let walked = walked.map(ignore::DirEntry::into_path).filter(|path| !path.is_dir());
        walked
            .chain(self.files.iter().cloned())
            .fold(0, |sum, path| sum.wrapping_add(hash(&path, path.metadata().ok())))
    }

    /// Waits until the state differs from `last` and has stopped changing.
    pub async fn changed(&self, last: u64) {
        let mut previous = last;
        loop {
            let began = Instant::now();
            let now = self.state();
            if now != last && now == previous {
                return;
            }
            previous = now;
            // In a large repository, looking takes a tenth of the time at most.
            tokio::time::sleep(if now == last { PERIOD.max(began.elapsed() * 10) } else { PERIOD }).await;
        }
    }
}
