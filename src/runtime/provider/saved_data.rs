//! Saves what etcd holds once the CRDs are served, so that the next sandbox of that stack need not install them.
//!
//! The file is a SHA-256 and etcd's own answer to a range request. Keys rather than etcd's files are saved because
//! they are a twentieth of the size and hold no member identity.

use std::path::{Path, PathBuf};

use futures::future::try_join_all;
use prost::Message;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::etcd::{Etcd, Range};
use crate::fetch::Cache;
use crate::model::error::Result;
use crate::model::private;

pub const CRDS: &str = "/registry/apiextensions.k8s.io/";

/// The file for one stack's data. `server` names what stored it, and `crds` is the digest of what was installed.
pub fn path(cache: &Cache, server: &str, crds: &str) -> PathBuf {
    cache.root().join(format!("snapshots/{server}-{}", hex::encode(&Sha256::digest(crds)[..12])))
}

/// Saves the keys under `prefixes`, which must hold no credential.
pub async fn save(etcd: &Etcd, prefixes: &[&str], path: &Path) -> Result<()> {
    let entries = try_join_all(prefixes.iter().map(|prefix| etcd.entries(prefix))).await?.into_iter().flatten();
    let range = Range { entries: entries.collect() }.encode_to_vec();
    private::folder(path.parent().unwrap_or(path))?;
    private::write(path, [&Sha256::digest(&range)[..], &range].concat())
}

/// etcd's keys and values, read back from the cache.
pub struct SavedData(Range);

impl SavedData {
    /// Reads saved data. `None` if it is absent or damaged, and the CRDs are then installed anew.
    pub fn read(path: &Path) -> Option<Self> {
        let saved = std::fs::read(path).ok()?;
        let (digest, range) = saved.split_at_checked(32)?;
        if Sha256::digest(range)[..] != *digest {
            return None;
        }
        Range::decode(range).ok().map(Self)
    }

    /// Writes the keys to etcd, and returns the CRDs without their schemas. The caller must wait until those are
    /// served, because the controller looks for them only once.
    pub async fn restore(&self, etcd: &Etcd) -> Result<Vec<Value>> {
        let entries = self.0.entries.iter().filter(|entry| entry.lease == 0);
        try_join_all(entries.clone().map(|entry| etcd.put(entry))).await?;
        Ok(entries.filter(|entry| entry.key.starts_with(CRDS)).map(|entry| without_schemas(&entry.value)).collect())
    }
}

fn without_schemas(stored: &[u8]) -> Value {
    let mut crd: Value = serde_json::from_slice(stored).unwrap_or_default();
    crd["metadata"]["managedFields"].take();
    // etcd holds a CRD as v1beta1, which has the schema here if every version has the same.
    crd["spec"]["validation"].take();
    for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
        version["schema"].take();
    }
    crd
}
