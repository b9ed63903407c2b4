//! Temporary folders. They hold Helm values and whole revisions, so only the user can read them.
//!
//! Each is locked while it is in use. The kernel frees the lock of a process that is killed, and that is how a later
//! run knows that it may remove the folder.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::model::error::{Context, Result};
use crate::model::private;

const PREFIX: &str = "gatelab-scratch-";

/// A temporary folder, which is removed when this is dropped.
pub struct Scratch {
    folder: TempDir,
    _lock: File,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        Self::make(&std::env::temp_dir()).or_environment("cannot make a temporary folder")
    }

    /// For files that will be renamed into `parent`, and so have to be on its disk.
    pub fn new_in(parent: &Path) -> Result<Self> {
        remove_abandoned_in(parent);
        Self::make(parent).or_environment(format_args!("cannot make a folder in {}", parent.display()))
    }

    fn make(parent: &Path) -> io::Result<Self> {
        let parent: PathBuf = parent.canonicalize()?;
        loop {
            let folder =
                tempfile::Builder::new().prefix(PREFIX).permissions(private::folder_mode()).tempdir_in(&parent)?;
            let lock = File::open(folder.path()).and_then(|lock| lock.lock().map(|()| lock));
            // Another run may have taken it for abandoned before it was locked.
            if folder.path().exists() {
                return Ok(Self { folder, _lock: lock? });
            }
        }
    }

    /// With links resolved.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes the temporary folders that killed runs have left.
pub fn remove_abandoned_scratch() {
    remove_abandoned_in(&std::env::temp_dir());
}

fn remove_abandoned_in(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())) {
        let is_own = entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == nix::unistd::geteuid().as_raw());
        if is_own
            && let Ok(lock) = File::open(entry.path())
            && lock.try_lock().is_ok()
        {
            // What cannot be removed now is tried again by the next run.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_of_gatelabs_that_nobody_holds_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let held = Scratch::new_in(parent.path()).unwrap();
        let [abandoned, other] = ["gatelab-scratch-old", "notes"].map(|name| parent.path().join(name));
        for folder in [&abandoned, &other] {
            fs::create_dir_all(folder.join("inner")).unwrap();
        }
        std::os::unix::fs::symlink(&other, parent.path().join("gatelab-scratch-link")).unwrap();
        remove_abandoned_in(parent.path());
        assert!(held.path().exists() && other.join("inner").exists() && !abandoned.exists());
        assert_eq!(held.path().metadata().unwrap().mode() & 0o777, 0o700);
    }
}
