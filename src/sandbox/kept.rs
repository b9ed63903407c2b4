//! Remembers which manifests a command left on a sandbox, so that the next can use them without deploying again.

use std::collections::HashSet;
use std::path::PathBuf;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Sandbox;
use super::cleanup::LABEL;
use super::proxies::SYNC_LABEL;
use super::reconcile::digest;
use crate::analysis::prepare::Desired;
use crate::analysis::snapshot::Snapshot;
use crate::model::error::Result;
use crate::model::k8s::{CHECKED_GROUPS, Object};
use crate::model::private;

#[derive(Deserialize, Serialize)]
struct Kept<S> {
    /// Digests of what was asked for, and of what the cluster then held.
    desired: u64,
    cluster: u64,
    snapshot: S,
}

impl Sandbox {
    fn kept_file(&self) -> Option<PathBuf> {
        self.dir.as_ref().map(|dir| dir.folder.join("manifests.json"))
    }

    /// Notes that the sandbox holds `desired`, as `observe` has just left it.
    pub async fn remember(&self, desired: &Desired, snapshot: &Snapshot) -> Result<()> {
        let is_usable = snapshot.controller && snapshot.is_configured();
        if !is_usable {
            return Ok(());
        }
        let Some(file) = self.kept_file() else { return Ok(()) };
        let mut kept = json!(Kept { desired: self.digest_of(desired), cluster: self.state().await?, snapshot });
        kept["snapshot"]["answers"] = json!({});
        private::write(&file, kept.to_string())
    }

    /// The snapshot of `remember`, without answers, if neither the manifests nor the cluster have changed since.
    pub async fn recall(&self, desired: &Desired) -> Result<Option<Snapshot>> {
        let read = |file| serde_json::from_slice::<Kept<Snapshot>>(&std::fs::read(file).ok()?).ok();
        let Some(kept) = self.kept_file().and_then(read) else { return Ok(None) };
        Ok((kept.desired == self.digest_of(desired) && kept.cluster == self.state().await?).then_some(kept.snapshot))
    }

    fn digest_of(&self, desired: &Desired) -> u64 {
        // The controller's settings count as the stack has them.
        let documents = desired.manifests.documents().map(|(value, _)| value);
        let written: Vec<Value> = documents.filter(|value| value.kind() != "EnvoyGateway").collect();
        let stack = self.stack();
        let services: Vec<_> = desired.services.keys().collect();
        digest(&(env!("CARGO_PKG_VERSION"), stack.id(), stack.controller_config, written, services))
    }

    /// A digest that changes when anyone adds, edits or deletes an object that could bear on the manifests.
    async fn state(&self) -> Result<u64> {
        let mut kinds =
            Vec::from(["Namespace", "Service", "Secret", "ConfigMap"].map(|it| ("v1", it.to_owned(), LABEL)));
        for group in CHECKED_GROUPS {
            let served = self.cluster.served(group).await?;
            let served: HashSet<String> = served.iter().map(|resource| resource.kind.clone()).collect();
            kinds.extend(served.into_iter().map(|kind| (group, kind, "")));
        }
        let lists = try_join_all(kinds.iter().map(|(group, kind, label)| self.cluster.list(group, kind, "", label)));
        let version = |object: &Value| {
            let own = &object["metadata"];
            // A status moves `resourceVersion` but not `generation`, which core kinds lack.
            let version = own.get("generation").unwrap_or(&own["resourceVersion"]);
            format!("{} {version} {}", own.text("/uid"), own["labels"])
        };
        let lists = lists.await?;
        let objects = lists.iter().flatten().filter(|object| object["metadata"]["labels"][SYNC_LABEL].is_null());
        let mut versions: Vec<String> = objects.map(version).collect();
        versions.sort();
        Ok(digest(&versions))
    }
}
