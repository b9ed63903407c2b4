//! What `serve` leaves in a sandbox's folder while it runs, for `token`, `exec` and `explain`.

use std::fs::{self, File, TryLockError};

use serde::{Deserialize, Serialize};

use super::store::SandboxDir;
use super::{Plan, SandboxTarget};
use crate::analysis::serving::{Issuers, Users};
use crate::model::error::{Context, Result};
use crate::model::private;
use crate::model::signing::SigningKey;
use crate::model::stack::Stack;

const LOCK: &str = "serve.lock";
const FILE: &str = "served.json";
const KEY: &str = "signing.key";

#[derive(Serialize, Deserialize)]
pub struct Served {
    /// Of the proxy and the page, on the loopback.
    pub port: u16,
    /// With the controller's settings as they are now.
    pub stack: Stack,
    pub issuers: Issuers,
    pub users: Users,
}

impl Served {
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Plan {
    /// What `serve` has on the plan's sandbox, if it runs there.
    pub fn served(&self) -> Option<Served> {
        let SandboxTarget::Kept(name) = &self.place else { return None };
        SandboxDir::named(name).ok()?.served()
    }
}

impl SandboxDir {
    /// The sandbox counts as served for as long as the lock is held.
    pub fn begin_serving(&self) -> Result<File> {
        let doing = "cannot lock the sandbox";
        private::write(&self.folder.join(FILE), "")?;
        let lock = File::create(self.folder.join(LOCK)).or_environment(doing)?;
        lock.lock().or_environment(doing)?;
        Ok(lock)
    }

    pub fn is_served(&self) -> bool {
        File::open(self.folder.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn save_served(&self, served: &Served) -> Result<()> {
        private::write(&self.folder.join(FILE), serde_json::json!(served).to_string())
    }

    /// `None` unless `serve` runs, and has its first revision live.
    pub fn served(&self) -> Option<Served> {
        if self.is_served() { serde_json::from_slice(&fs::read(self.folder.join(FILE)).ok()?).ok() } else { None }
    }

    /// It is made at its first use, and lasts as long as the sandbox.
    pub fn signing_key(&self) -> Result<SigningKey> {
        let path = self.folder.join(KEY);
        if !path.exists() {
            private::write(&path, SigningKey::generate()?)?;
        }
        SigningKey::load(&fs::read_to_string(&path).or_environment(format!("cannot read {}", path.display()))?)
    }
}
