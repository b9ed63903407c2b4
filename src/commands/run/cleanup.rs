//! What scenarios have made or changed on a sandbox, so that it can be undone however they end.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::try_join_all;
use serde_json::Value;
use uuid::Uuid;

use crate::analysis::envoy_gateway::class;
use crate::model::error::Result;
use crate::model::k8s::{Object, ObjectRef};
use crate::runtime::cluster::{ApiError, Cluster};
use crate::runtime::provider::Provider;
use crate::sandbox::Sandbox;

const SCENARIO_LABEL: &str = "gatelab/scenario";

#[derive(Clone)]
pub struct CleanupList {
    cluster: Cluster,
    provider: Arc<dyn Provider>,
    owner: String,
    /// The changes that are still to be undone, keyed by the scenario's first namespace.
    open: Arc<Mutex<HashMap<String, Changes>>>,
}

#[derive(Clone, Default)]
struct Changes {
    namespaces: Vec<String>,
    gateways: Vec<ObjectRef>,
    /// Objects outside those namespaces, each as it was before, if it was there.
    outside: Vec<(ObjectRef, Option<Value>)>,
}

/// A unique name. Names are not reused, since a deleted namespace can stay in Terminating for a while.
pub fn new_namespace() -> String {
    format!("lab-{:.10}", Uuid::new_v4().simple().to_string())
}

impl CleanupList {
    /// Also clears what earlier runs left on a sandbox that stays.
    pub async fn begin(sandbox: &Sandbox) -> Result<Self> {
        let cluster = sandbox.cluster.clone();
        let provider = sandbox.provider.clone();
        if sandbox.stays && provider.abilities().disposable {
            let left = cluster.list("v1", "Namespace", "", SCENARIO_LABEL).await?;
            let names: Vec<String> = left.iter().map(|namespace| namespace.name().into()).collect();
            provider.remove_namespaces(&names).await?;
        }
        let cleanup = Self { cluster, provider, owner: sandbox.owner.clone(), open: Arc::default() };
        let unfinished = cleanup.clone();
        sandbox.defer(async move {
            let mut all = Changes::default();
            for (_, changes) in unfinished.open().drain() {
                all.namespaces.extend(changes.namespaces);
                all.gateways.extend(changes.gateways);
                all.outside.extend(changes.outside);
            }
            unfinished.undo(all).await
        });
        Ok(cleanup)
    }

    fn open(&self) -> MutexGuard<'_, HashMap<String, Changes>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update<T>(&self, namespaces: &[String], change: impl FnOnce(&mut Changes) -> T) -> T {
        change(self.open().entry(namespaces[0].clone()).or_default())
    }

    pub async fn make_namespaces(&self, namespaces: &[String]) -> Result<()> {
        self.update(namespaces, |changes| changes.namespaces = namespaces.into());
        let namespaces: Vec<Value> =
            namespaces.iter().map(|name| self.labelled(class::namespace(name, &self.owner))).collect();
        Ok(self.cluster.apply_all(&namespaces).await?)
    }

    /// A scenario may apply one of its namespaces again, to label it, and that must not take gatelab's labels off.
    pub fn labelled(&self, mut namespace: Value) -> Value {
        namespace["metadata"]["labels"][class::OWNER_LABEL] = self.owner.as_str().into();
        namespace["metadata"]["labels"][SCENARIO_LABEL] = "true".into();
        namespace
    }

    /// Records what is needed to undo a change to `object`. Call this before making the change.
    pub async fn note(&self, namespaces: &[String], object: &ObjectRef) -> Result<()> {
        let home = if object.kind == "Namespace" { &object.name } else { &object.namespace };
        if namespaces.contains(home) {
            if object.kind == "Gateway" {
                self.update(namespaces, |changes| changes.gateways.push(object.clone()));
            }
        } else if self.update(namespaces, |changes| changes.outside.iter().all(|(known, _)| known != object)) {
            let before = match self.cluster.get(object).await {
                Err(ApiError::NotServed { .. }) => return Ok(()),
                other => other?,
            };
            self.update(namespaces, |changes| changes.outside.push((object.clone(), before)));
        }
        Ok(())
    }

    /// Leaves a scenario's objects for the user to look at, until the next run.
    pub fn leave(&self, namespaces: &[String]) {
        self.open().remove(&namespaces[0]);
    }

    pub async fn remove(&self, namespaces: &[String]) -> Result<()> {
        self.undo(self.update(namespaces, |changes| changes.clone())).await?;
        self.leave(namespaces);
        Ok(())
    }

    async fn undo(&self, changes: Changes) -> Result<()> {
        // Gateways go first: each holds an Envoy, and a controller-manager waits five seconds before it empties a
        // namespace.
        if self.provider.abilities().pods {
            let delete = async |gateway: &ObjectRef| match self.cluster.delete(gateway).await {
                Err(ApiError::NotServed { .. }) => Ok(false),
                other => other,
            };
            try_join_all(changes.gateways.iter().map(delete).collect::<Vec<_>>()).await?;
        }
        self.provider.remove_namespaces(&changes.namespaces).await?;
        for (object, before) in changes.outside.into_iter().rev() {
            match before {
                Some(mut before) => {
                    if let Some(metadata) = before["metadata"].as_object_mut() {
                        metadata
                            .retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
                    }
                    self.cluster.apply(&before).await?;
                }
                None if object.kind == "Namespace" => self.provider.remove_namespaces(&[object.name]).await?,
                None => drop(self.cluster.delete(&object).await?),
            }
        }
        Ok(())
    }
}
