//! The folder that each sandbox has under gatelab's state folder, and what it records there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use etcetera::BaseStrategy;
use itertools::Itertools;
use nix::sys::statvfs::statvfs;
use serde::{Deserialize, Serialize};

use crate::fetch::Fetcher;
use crate::model::backend::KeyPair;
use crate::model::error::{Context, Error, Result};
use crate::model::pki::Authority;
use crate::model::stack::Stack;
use crate::model::{private, secrets};
use crate::runtime::provider::Provider;
use crate::runtime::provider::kind::{Kind, KindOptions};
use crate::runtime::provider::local::Local;

const SCHEMA: u32 = 1;
/// etcd reserves its write-ahead log in files of this many bytes.
const LEAST_ROOM: u128 = 64_000_000;
const NAME_LIMIT: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderName {
    Kind,
    Local,
}

impl std::fmt::Display for ProviderName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    schema: u32,
    pub provider: ProviderName,
    pub stack: Stack,
    pub requested: BTreeMap<String, String>,
    /// The sandbox finished starting, and is meant to outlive the command that started it.
    pub kept: bool,
    /// The controller runs with one command's settings in place of `stack`'s. It stays so if that command is killed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lent: bool,
}

impl Record {
    pub fn new(provider: ProviderName, stack: Stack, requested: BTreeMap<String, String>) -> Self {
        Self { schema: SCHEMA, provider, stack, requested, kept: false, is_lent: false }
    }
}

#[derive(Clone)]
pub struct SandboxDir {
    pub name: String,
    pub folder: PathBuf,
}

fn root() -> Result<PathBuf> {
    let state = match std::env::var_os("GATELAB_STATE").filter(|folder| !folder.is_empty()) {
        Some(folder) => PathBuf::from(folder),
        None => {
            let base = etcetera::choose_base_strategy().or_environment("set GATELAB_STATE or HOME")?;
            base.state_dir().unwrap_or_else(|| base.data_dir()).join("gatelab")
        }
    };
    std::path::absolute(state.join("sandboxes")).or_environment("cannot find the state folder")
}

impl SandboxDir {
    pub fn named(name: &str) -> Result<Self> {
        let allowed = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
        if !allowed || name.is_empty() || name.len() > NAME_LIMIT || name.starts_with('-') || name.ends_with('-') {
            return Err(Error::input(format!("{name:?} cannot name a sandbox"))
                .help(format!("use up to {NAME_LIMIT} lower-case letters and digits, with hyphens between them")));
        }
        Ok(Self { name: name.into(), folder: root()?.join(name) })
    }

    pub fn all() -> Result<Vec<Self>> {
        let entries = fs::read_dir(root()?).into_iter().flatten().flatten();
        let sandboxes = entries.filter_map(|entry| Self::named(entry.file_name().to_str()?).ok());
        Ok(sandboxes.sorted_by(|a, b| a.name.cmp(&b.name)).collect())
    }

    pub fn exists(&self) -> bool {
        self.folder.exists()
    }

    pub fn in_use(&self) -> Error {
        let name = &self.name;
        Error::input(format!("the sandbox name {name} is in use")).help(format!(
            "use that sandbox with --sandbox {name}, remove it with `gatelab down {name}`, or pick another name"
        ))
    }

    /// Creates the sandbox's folder, and returns the lock that marks it as in use. The folder is renamed into place
    /// only once it is locked and has its record, so that no other command sees it half made.
    pub fn claim(&self, record: &Record) -> Result<File> {
        let doing = format!("cannot make {}", self.folder.display());
        private::folder(&root()?)?;
        let draft = tempfile::Builder::new().prefix(".").permissions(private::folder_mode()).tempdir_in(root()?);
        let draft = draft.or_environment(&doing)?;
        let dir = Self { name: self.name.clone(), folder: draft.path().into() };
        dir.save(record)?;
        let authority = Authority::new(&format!("gatelab sandbox {}", self.name))?;
        private::write(&dir.ca_file(), &authority.pair().certificate)?;
        private::write(&dir.folder.join("ca.key"), &authority.pair().key)?;
        let lock = dir.try_lock()?.ok_or_else(|| self.in_use())?;
        match fs::rename(draft.path(), &self.folder) {
            Err(_) if self.exists() => Err(self.in_use()),
            renamed => renamed.map(|()| lock).or_environment(doing),
        }
    }

    /// `None` while another command is at work on this sandbox.
    pub fn try_lock(&self) -> Result<Option<File>> {
        let lock = File::create(self.folder.join("work.lock")).or_environment("cannot lock the sandbox")?;
        Ok(lock.try_lock().is_ok().then_some(lock))
    }

    fn is_temporary(&self) -> bool {
        self.record().is_ok_and(|record| !record.kept)
    }

    /// Whether the command that started the sandbox was killed before it could remove or keep it.
    pub fn is_abandoned(&self) -> bool {
        matches!(self.try_lock(), Ok(Some(_))) && self.is_temporary()
    }

    /// Removes an abandoned sandbox, and returns whether it did. A failure is left for `gatelab down` to explain.
    pub async fn remove_if_abandoned(&self, fetcher: &Fetcher) -> bool {
        if !self.is_temporary() {
            return false;
        }
        let Ok(Some(_lock)) = self.try_lock() else { return false };
        // The record is read again under the lock, since its run may have kept the sandbox in between.
        if !self.is_temporary() {
            return false;
        }
        let Ok(provider) = self.reopen(fetcher) else { return false };
        self.remove(provider.as_ref()).await.is_ok()
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        let text = serde_json::to_vec_pretty(record).or_environment("cannot record the sandbox")?;
        private::write(&self.folder.join("sandbox.json"), text)
    }

    pub fn record(&self) -> Result<Record> {
        if !self.exists() {
            let name = &self.name;
            return Err(Error::input(format!("there is no sandbox named {name}"))
                .help(format!("`gatelab status` lists the sandboxes, and `gatelab up {name}` starts one")));
        }
        let path = self.folder.join("sandbox.json");
        let doing = format!("cannot read {}", path.display());
        let record: Record = serde_json::from_slice(&fs::read(&path).or_environment(&doing)?).or_environment(&doing)?;
        if record.schema > SCHEMA {
            return Err(Error::environment(format!("{doing}: a newer gatelab wrote it")));
        }
        Ok(record)
    }

    fn secrets_file(&self) -> PathBuf {
        self.folder.join("masked.json")
    }

    fn saved_secrets(&self) -> Result<BTreeMap<String, String>> {
        let doing = format!("cannot read {}", self.secrets_file().display());
        match fs::read(self.secrets_file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            bytes => serde_json::from_slice(&bytes.or_environment(&doing)?).or_environment(&doing),
        }
    }

    /// Saves the secret values of the manifests that go into the sandbox. Its logs can quote them after this command
    /// has ended, so later commands have to mask them too.
    pub fn save_secrets(&self) -> Result<()> {
        let mut values = self.saved_secrets()?;
        values.extend(secrets::saved_values());
        private::write(&self.secrets_file(), serde_json::json!(values).to_string())
    }

    /// Masks, in this command's output, the secret values that earlier commands saved.
    pub fn hide_secrets(&self) -> Result<()> {
        self.saved_secrets().map(|values| secrets::hide_saved(&values))
    }

    /// A file system that does not report its size counts as having room.
    pub fn has_room(&self, bytes: u128) -> bool {
        let disk = statvfs(&self.folder).ok().filter(|disk| disk.blocks() > 0);
        disk.is_none_or(|disk| u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()) >= bytes)
    }

    /// Names a full disk as the cause of an error. A program that runs out of space fails in any number of ways, and
    /// cannot write the log that would say why.
    pub fn blame_disk(&self, error: Error) -> Error {
        if error.kind != crate::model::error::ErrorKind::Environment || self.has_room(LEAST_ROOM) {
            return error;
        }
        Error::environment(format!("too little space left on device for {}: {}", self.folder.display(), error.message))
            .help("free some space, or name a folder on another disk in GATELAB_STATE")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    pub fn authority(&self) -> Result<Authority> {
        let read = |path: PathBuf| fs::read_to_string(&path).or_environment(format!("cannot read {}", path.display()));
        Authority::load(&KeyPair { certificate: read(self.ca_file())?, key: read(self.folder.join("ca.key"))? })
    }

    pub fn provider(&self, name: ProviderName, options: KindOptions, fetcher: &Fetcher) -> Result<Arc<dyn Provider>> {
        Ok(match name {
            ProviderName::Local => Arc::new(Local::new(&self.folder, fetcher.clone())),
            ProviderName::Kind => {
                Arc::new(Kind::new(&format!("gatelab-{}", self.name), &self.folder, options, fetcher.clone())?)
            }
        })
    }

    /// The provider of a sandbox that exists.
    pub fn reopen(&self, fetcher: &Fetcher) -> Result<Arc<dyn Provider>> {
        self.provider(self.record()?.provider, KindOptions::default(), fetcher)
    }

    /// Like `reopen`, but fails unless the sandbox is running.
    pub async fn running(&self, fetcher: &Fetcher) -> Result<Arc<dyn Provider>> {
        let provider = self.reopen(fetcher)?;
        if provider.is_running().await? {
            return Ok(provider);
        }
        let name = &self.name;
        Err(Error::environment(format!("the sandbox {name} is dead")).help(format!("`gatelab down {name}` clears it")))
    }

    /// The folder goes last, so that a removal that failed can be tried again.
    pub async fn remove(&self, provider: &dyn Provider) -> Result<()> {
        provider.stop().await?;
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.or_environment(format!("cannot remove {}", self.folder.display())),
        }
    }
}
