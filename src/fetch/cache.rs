//! The cache on disk. An entry is a file that is put in place by a rename. Beside it is its seal, a small file with
//! its checksum and its origin, by which later damage is found.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::model::error::{Context, Error, Result};
use crate::model::paths;

const SEAL: &str = ".seal";
const PARTIAL: &str = "partial";

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Entry {
    cache: Cache,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// From a place that was not recorded. No program or release manifest of this origin is used.
    Downloaded,
    /// From where its makers publish it.
    Upstream,
    /// From this folder or server, without any password.
    Mirror(String),
    /// A file of the user's, with what identified it when it was copied.
    Added(String),
}

#[derive(Debug, PartialEq)]
pub enum State {
    Absent,
    Intact,
    Damaged,
    /// It is intact, and came from a place that this run does not trust.
    Untrusted,
}

#[derive(Serialize, Deserialize)]
struct Seal {
    schema: u32,
    sha256: String,
    size: u64,
    modified: (i64, i64),
    origin: Origin,
}

impl Cache {
    /// `$GATELAB_CACHE`, else the user's cache folder. Nothing is created until something is stored.
    pub fn locate() -> Result<Self> {
        let root = match std::env::var_os("GATELAB_CACHE").filter(|root| !root.is_empty()) {
            Some(root) => std::path::absolute(root).or_input("cannot use GATELAB_CACHE")?,
            None => etcetera::choose_base_strategy().or_environment("set GATELAB_CACHE")?.cache_dir().join("gatelab"),
        };
        refuse_committed(&root)?;
        Ok(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A folder of the cache, made if need be. It fails on a read-only cache only if the folder is not there.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        self.writing(fs::create_dir_all(&folder))?;
        Ok(folder)
    }

    pub fn is_read_only(&self) -> bool {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        let tried = fs::create_dir_all(&self.root).and_then(|()| tempfile::tempfile_in(&self.root));
        tried.is_err_and(|error| matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem))
    }

    pub(super) fn writing<T>(&self, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| self.write_error(&error))
    }

    pub(super) fn write_error(&self, error: &io::Error) -> Error {
        Error::environment(format!("cannot write to the cache in {}: {error}", self.root.display()))
            .help("`gatelab cache prune` frees space, and GATELAB_CACHE names another folder")
    }

    /// A file on the cache's disk that vanishes unless an entry takes it.
    pub(super) fn scratch(&self) -> Result<NamedTempFile> {
        self.writing(NamedTempFile::new_in(self.folder(PARTIAL)?))
    }

    pub(super) fn entry(&self, name: impl AsRef<Path>) -> Entry {
        Entry { cache: self.clone(), path: self.root.join(name) }
    }

    /// Waits until no other task or process holds `name`. The system frees the lock of a process that is killed.
    pub(super) async fn lock(&self, name: &str) -> Result<File> {
        let file = self.writing(File::create(self.folder("locks")?.join(name.replace('/', "_"))))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(TryLockError::Error(error)) => return self.writing(Err(error)),
            }
        }
    }

    /// The entries under a folder such as `programs`, in order of their names.
    pub fn entries(&self, folder: &str) -> Vec<Entry> {
        let files = walkdir::WalkDir::new(self.root.join(folder)).sort_by_file_name().into_iter().flatten();
        files
            .filter(|file| !file.file_type().is_dir() && !file.file_name().to_string_lossy().ends_with(SEAL))
            .map(|file| self.entry(file.path()))
            .collect()
    }

    /// What killed downloads left behind. A file that was written to lately may belong to a running one.
    pub fn abandoned(&self) -> Vec<Entry> {
        let mut files = self.entries(PARTIAL);
        files.retain(|file| file.age() > Duration::from_secs(600));
        files
    }

    /// The files and folders directly in a folder such as `snapshots`, each as one entry.
    pub fn items(&self, folder: &str) -> Vec<Entry> {
        let items = walkdir::WalkDir::new(self.root.join(folder)).min_depth(1).max_depth(1).sort_by_file_name();
        items.into_iter().flatten().map(|item| self.entry(item.path())).collect()
    }
}

impl Entry {
    /// Its path within the cache.
    pub fn name(&self) -> String {
        self.path.strip_prefix(&self.cache.root).unwrap_or(&self.path).display().to_string()
    }

    fn seal_path(&self) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        path.push(SEAL);
        path.into()
    }

    fn seal(&self) -> Option<Seal> {
        serde_json::from_slice(&fs::read(self.seal_path()).ok()?).ok()
    }

    /// `None` for a file that gatelab did not put there.
    pub fn origin(&self) -> Option<Origin> {
        self.seal().map(|seal| seal.origin)
    }

    /// Reads the file only if its modification time differs from the seal's, so a warm start hashes no program.
    pub(super) fn state(&self) -> State {
        self.examine(false)
    }

    pub fn looks_damaged(&self) -> bool {
        self.state() == State::Damaged
    }

    /// Reads the whole file, and so also finds damage that left its size and time alone.
    pub fn is_damaged(&self) -> bool {
        self.examine(true) == State::Damaged
    }

    fn examine(&self, thorough: bool) -> State {
        let Ok(metadata) = fs::metadata(&self.path) else { return State::Absent };
        let intact = match self.seal() {
            // A file with no seal at all was put there by hand.
            None => !self.seal_path().exists() && metadata.is_file() && metadata.len() > 0,
            Some(seal) if seal.size != metadata.len() => false,
            Some(seal) if seal.modified == modified(&metadata) && !thorough => true,
            Some(seal) => {
                let same = digest::<Sha256>(&self.path).is_ok_and(|sha256| sha256 == seal.sha256);
                if same && seal.modified != modified(&metadata) {
                    // A copied cache has new times. Where it is read-only too, the price is a hash at each start.
                    let _ = self.write_seal(&Seal { modified: modified(&metadata), ..seal });
                }
                same
            }
        };
        if intact { State::Intact } else { State::Damaged }
    }

    /// The error for a damaged entry that could not be replaced.
    pub(super) fn damaged(&self, cause: &Error) -> Error {
        let path = self.path.display();
        Error::environment(format!("the cache entry {path} is damaged, and cannot be fetched again: {}", cause.message))
    }

    /// The error for an entry from another source that could not be replaced.
    pub(super) fn untrusted(&self, cause: &Error) -> Error {
        let (source, remedy) = match self.origin() {
            Some(Origin::Mirror(mirror)) => (format!("the mirror {mirror}"), "name that mirror with --mirror"),
            _ => ("a source that was not recorded".into(), "take it with `gatelab cache add`"),
        };
        let message = format!(
            "the cache's {} came from {source}, which this run does not trust, and it cannot be fetched again: {}",
            self.name(),
            cause.message
        );
        Error::environment(message)
            .help(format!("run `gatelab cache fetch` while online or, if you trust it, {remedy}"))
    }

    /// The contents of a small entry and their SHA-256, if they are as they were stored.
    pub(super) fn read(&self) -> Result<(Vec<u8>, String), State> {
        let bytes = fs::read(&self.path).map_err(|_| State::Absent)?;
        let sha256 = hex::encode(Sha256::digest(&bytes));
        if self.seal().is_some_and(|seal| seal.sha256 == sha256) { Ok((bytes, sha256)) } else { Err(State::Damaged) }
    }

    /// Makes `file` this entry. The caller holds its lock. Every user may read it, since caches get shared.
    pub(super) fn store(&self, file: NamedTempFile, mode: u32, origin: Origin) -> Result<()> {
        let cache = &self.cache;
        let sha256 = cache.writing(digest::<Sha256>(file.path()))?;
        cache.writing(file.as_file().set_permissions(Permissions::from_mode(mode)))?;
        let metadata = cache.writing(file.as_file().metadata())?;
        cache.writing(self.path.parent().map_or(Ok(()), fs::create_dir_all))?;
        // The seal goes first: if the machine stops in between, the entry shows as damaged and never as intact.
        self.write_seal(&Seal { schema: 1, sha256, size: metadata.len(), modified: modified(&metadata), origin })?;
        // A program that is still open for writing cannot be run.
        cache.writing(file.into_temp_path().persist(&self.path).map_err(|error| error.error))
    }

    fn write_seal(&self, seal: &Seal) -> Result<()> {
        let file = self.cache.scratch()?;
        self.cache.writing(serde_json::to_writer(&file, seal).map_err(io::Error::from))?;
        self.cache.writing(file.as_file().set_permissions(Permissions::from_mode(0o644)))?;
        self.cache.writing(file.into_temp_path().persist(self.seal_path()).map_err(|error| error.error))
    }

    pub fn size(&self) -> u64 {
        let files = walkdir::WalkDir::new(&self.path).into_iter().flatten().filter_map(|file| file.metadata().ok());
        files.filter(Metadata::is_file).map(|metadata| metadata.len()).sum()
    }

    /// The time since it was stored.
    pub fn age(&self) -> Duration {
        let stored = fs::symlink_metadata(&self.path).and_then(|metadata| metadata.modified());
        stored.ok().and_then(|stored| SystemTime::now().duration_since(stored).ok()).unwrap_or_default()
    }

    pub fn remove(&self) -> Result<()> {
        let removed = if self.path.is_dir() { fs::remove_dir_all(&self.path) } else { fs::remove_file(&self.path) };
        removed.or_environment(format!("cannot remove {}", self.path.display()))?;
        // Not every entry has a seal. Emptied folders stay, since another run may be about to store into one.
        let _ = fs::remove_file(self.seal_path());
        Ok(())
    }
}

/// Some CI systems keep caches only inside the checkout, where a pull request can commit a program under any name.
fn refuse_committed(root: &Path) -> Result<()> {
    let existing = root.ancestors().find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(root);
    // A link is judged where it stands, so the search for a working tree starts above it.
    let Some(repository) = existing.parent().and_then(paths::git_root) else { return Ok(()) };
    let relative = root.strip_prefix(repository).unwrap_or(root);
    let link = relative.ancestors().find(|part| repository.join(part).is_symlink());
    let mut git = Command::new("git");
    git.args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*", "--literal-pathspecs", "ls-files", "--"]);
    git.arg(link.unwrap_or(relative)).current_dir(repository).stdin(Stdio::null());
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    let listed = git.output().map(|output| output.stdout).unwrap_or_default();
    let Some(file) = String::from_utf8_lossy(&listed).lines().next().map(str::to_owned) else { return Ok(()) };
    let message = format!("git tracks {file}, so the repository could choose the programs in gatelab's cache");
    Err(Error::input(message).help("remove it from the repository, or set GATELAB_CACHE to a folder outside it"))
}

fn modified(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

/// A file's hash, in hexadecimal.
pub(super) fn digest<D: Digest>(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hash = D::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finalize())),
            length => hash.update(&buffer[..length]),
        }
    }
}
