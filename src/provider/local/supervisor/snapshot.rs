//! Saves what etcd holds once the CRDs are served, so that the next sandbox of that stack need not install them.
//!
//! The file is a SHA-256 and etcd's own answer to a range request. Keys rather than etcd's files are saved because
//! they are a twentieth of the size and hold no member identity. No credential is in etcd at that point.

use std::path::Path;
use std::time::Duration;

use futures::future::try_join_all;
use prost::Message;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::etcd::{Etcd, Range};
use crate::cluster::Cluster;
use crate::cluster::wait::Patience;
use crate::error::Result;
use crate::object::Object;
use crate::private;
use crate::provider::local::folder::Folder;

const RESTORED: &str = "restored.json";
const CRD_PREFIX: &str = "/registry/apiextensions.k8s.io/";

pub async fn save(path: &Path) -> Result<()> {
    let range = Etcd::connect().await?.everything(false).await?.encode_to_vec();
    private::folder(path.parent().unwrap_or(path))?;
    private::write(path, [&Sha256::digest(&range)[..], &range].concat())
}

/// Starts etcd from saved data. Data that is absent or damaged is passed over, and the CRDs are installed anew.
pub async fn restore(path: &Path, folder: &Folder) -> Result<()> {
    let saved = std::fs::read(path).unwrap_or_default();
    let whole = saved.split_at_checked(32).filter(|(digest, range)| Sha256::digest(range)[..] == **digest);
    let Some(range) = whole.and_then(|(_, range)| Range::decode(range).ok()) else {
        return Ok(());
    };
    let etcd = Etcd::connect().await?;
    try_join_all(range.entries.iter().filter(|entry| entry.lease == 0).map(|entry| etcd.put(entry))).await?;
    let crds = range.entries.iter().filter(|entry| entry.key.starts_with(CRD_PREFIX));
    let kinds: Vec<(String, String)> = crds.flat_map(|entry| served_kinds(&entry.value)).collect();
    folder.write_json(RESTORED, &kinds)
}

/// The API version and kind of each served version of a stored CRD.
fn served_kinds(stored: &[u8]) -> Vec<(String, String)> {
    let crd: Value = serde_json::from_slice(stored).unwrap_or_default();
    let served = crd.items("/spec/versions").iter().filter(|version| version["served"] == true);
    let api_version = |version: &Value| format!("{}/{}", crd.text("/spec/group"), version.text("/name"));
    served.map(|version| (api_version(version), crd.text("/spec/names/kind").into())).collect()
}

/// Says whether the cluster came from saved data, and if so waits until its CRDs are served: the controller looks for
/// them only once.
pub async fn wait_for_restored_crds(folder: &Folder, cluster: &Cluster) -> Result<bool> {
    if !folder.join(RESTORED).exists() {
        return Ok(false);
    }
    let kinds: Vec<(String, String)> = folder.read_json(RESTORED)?;
    let patience = Patience::new(Duration::from_secs(60));
    for (api_version, kind) in &kinds {
        while cluster.resource(api_version, kind).await.is_err() {
            patience.wait_for(format!("{kind} to be served")).await?;
            cluster.forget_discovery().await;
        }
    }
    Ok(!kinds.is_empty())
}
