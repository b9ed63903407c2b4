//! The files through which gatelab and a sandbox's supervisor know of each other.

use std::fs::{self, File, TryLockError};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use crate::model::error::{Context, Result};
use crate::model::private;
use crate::runtime::provider::PodRef;
use crate::runtime::provider::etcd::Etcd;

pub const ETCD: &str = "etcd";
pub const API_SERVER: &str = "kube-apiserver";
pub const CONTROLLER: &str = "envoy-gateway";

/// etcd asks for no credentials, so it listens on a socket in the sandbox's private folder and on no port. etcd wants
/// the name to look like a host and port.
pub const ETCD_SOCKET: &str = "etcd.sock:0";

/// The CRDs that came from saved data, if any did.
pub const RESTORED: &str = "restored.json";

/// What the supervisor is to run.
#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub etcd: PathBuf,
    pub api_server: PathBuf,
    /// Run in private namespaces, as the controller and proxies need.
    pub isolated: bool,
    /// Saved etcd data to start from, if it is there and whole.
    pub snapshot: PathBuf,
    /// The bearer token of both the API server and the supervisor.
    pub token: String,
    /// The certificate that signed the API server's.
    pub ca: String,
}

/// The ports on which the supervisor listens, on the host's loopback.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ports {
    pub api: u16,
    pub control: u16,
}

#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        private::write(&self.join(name), content)
    }

    pub fn write_json(&self, name: &str, content: &impl Serialize) -> Result<()> {
        self.write(name, serde_json::to_vec(content).or_environment(name)?)
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let doing = format!("cannot read {}", self.join(name).display());
        serde_json::from_slice(&fs::read(self.join(name)).or_environment(&doing)?).or_environment(&doing)
    }

    pub async fn etcd(&self) -> Result<Etcd> {
        let doing = "cannot reach etcd";
        // A socket's path is limited to about a hundred bytes. On Linux, the folder's descriptor gives a short one.
        let open = File::open(&self.0).or_environment(doing)?;
        let short = PathBuf::from(format!("/proc/self/fd/{}", open.as_raw_fd()));
        let folder = if cfg!(target_os = "linux") { &short } else { &self.0 };
        Etcd::over(Box::new(UnixStream::connect(folder.join(ETCD_SOCKET)).await.or_environment(doing)?)).await
    }

    pub fn log_path(&self, process: &str) -> PathBuf {
        self.join(format!("{process}.log"))
    }

    /// Empty for a process that never started.
    pub fn log(&self, process: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path(process)).unwrap_or_default()).into_owned()
    }

    fn exit_path(&self, process: &str) -> PathBuf {
        self.join(format!("{process}.exit"))
    }

    /// Notes that a process ended without being asked to.
    pub fn record_exit(&self, process: &str, how: &str) -> Result<()> {
        private::write(&self.exit_path(process), how)
    }

    pub fn exit(&self, process: &str) -> Option<String> {
        fs::read_to_string(self.exit_path(process)).ok()
    }

    pub fn forget_exit(&self, process: &str) {
        // There is none unless the process crashed.
        let _ = fs::remove_file(self.exit_path(process));
    }

    /// The supervisor holds this lock while it runs. Unlike a PID file, it cannot outlast a `kill -9` or a reboot.
    pub fn hold_life_lock(&self) -> Result<File> {
        let lock = File::create(self.join("supervisor.lock")).or_environment("cannot make the sandbox's lock")?;
        lock.lock().or_environment("cannot take the sandbox's lock")?;
        Ok(lock)
    }

    pub fn is_alive(&self) -> bool {
        File::open(self.join("supervisor.lock"))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

/// The name under which a proxy's log is kept.
pub fn proxy_process(pod: &PodRef) -> String {
    format!("{}_{}", pod.namespace, pod.name)
}
