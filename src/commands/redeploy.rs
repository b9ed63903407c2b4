//! Puts one revision of the manifests after another on a sandbox, each so that it is judged as on a new one.
//!
//! A change in place is quickest, but leaves traces. The controller does not clear the status of an object that has
//! lost its target, and age decides conflicts. A running Envoy keeps its last good configuration, is not sent again what
//! it refused, and can keep a changed cluster warming for 15 s. So the more has changed, the more is replaced.

use std::sync::Arc;

use serde_json::Value;

use super::check::{self, Checked, Deployed};
use crate::analysis::prepare::{Desired, waves};
use crate::analysis::snapshot::Snapshot;
use crate::model::error::Result;
use crate::model::k8s::reference::{is_policy, is_route};
use crate::model::k8s::{Manifests, ObjectKey, field};
use crate::sandbox::{self, Sandbox};

/// The fields that decide which controller, Gateway or route an object belongs to.
const ATTACHMENT: [&str; 7] = [
    "/metadata/labels",
    "/spec/parentRefs",
    "/spec/parentRef",
    "/spec/targetRefs",
    "/spec/targetRef",
    "/spec/targetSelectors",
    "/spec/gatewayClassName",
];

/// The revision that is on a sandbox, if any.
#[derive(Default)]
pub struct Current {
    /// `None` also after a revision that the next cannot build on.
    deployed: Option<Deployed>,
    /// Something may be left to remove.
    is_used: bool,
}

/// What has to be replaced for the next revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Replace {
    ChangedObjects,
    Proxies,
    Everything,
}

impl Current {
    /// Deploys and checks the manifests, and adds the findings to the current run. `seen` is shown the result.
    pub async fn check(
        &mut self,
        sandbox: &Sandbox,
        manifests: Arc<Manifests>,
        seen: impl FnOnce(&Deployed, &Checked),
    ) -> Result<()> {
        let mut deployed = self.deploy(sandbox, check::prepare(sandbox, manifests)).await?;
        let checked = sandbox.recorder.phase("probes", deployed.check(sandbox)).await?;
        sandbox.recorder.findings(checked.assessment.findings.iter().cloned());
        seen(&deployed, &checked);
        self.keep(deployed, &checked.snapshot);
        Ok(())
    }

    /// Takes the manifests off the sandbox.
    pub async fn clear(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.deployed = None;
        if std::mem::take(&mut self.is_used) {
            sandbox.recorder.phase("removal", sandbox::remove_manifests(sandbox)).await?;
        }
        Ok(())
    }

    /// Whether `deploy` would build on what is there.
    pub fn can_become(&self, desired: &Desired) -> bool {
        self.deployed.as_ref().is_some_and(|deployed| to_replace(&deployed.desired, desired) < Replace::Everything)
    }

    /// The next revision builds on this one only if it is handed back to `keep`.
    pub async fn deploy(&mut self, sandbox: &Sandbox, desired: Desired) -> Result<Deployed> {
        if let Some(mut deployed) = self.deployed.take() {
            let replace = to_replace(&deployed.desired, &desired);
            if replace < Replace::Everything {
                deployed.desired = desired;
                deployed.update(sandbox).await?;
                if replace == Replace::Proxies && sandbox.stack().controller {
                    sandbox.recorder.phase("restart", sandbox::restart_proxies(sandbox, &deployed.desired)).await?;
                }
                return Ok(deployed);
            }
        }
        self.clear(sandbox).await?;
        self.is_used = true;
        Deployed::with(sandbox, desired).await
    }

    pub fn keep(&mut self, deployed: Deployed, snapshot: &Snapshot) {
        // An object whose change was refused is still there as it was before.
        let is_refused = snapshot.admission.iter().any(|(_, finding)| finding.is_error());
        self.deployed = (snapshot.is_configured() && !is_refused).then_some(deployed);
    }
}

fn to_replace(old: &Desired, new: &Desired) -> Replace {
    let has_data = |key: &ObjectKey| new.data.iter().any(|data| data.key == *key);
    if contending(old) != contending(new)
        || old.objects.keys().any(|key| !new.objects.contains_key(key))
        || old.data.iter().any(|data| !has_data(&data.key))
        || old.namespaces.iter().any(|(name, labels)| new.namespaces.get(name) != Some(labels))
    {
        return Replace::Everything;
    }
    let of_object = |(key, value): (&ObjectKey, &Value)| match old.objects.get(key).map(|object| &object.value) {
        Some(old) if old == value => Replace::ChangedObjects,
        Some(old) if ATTACHMENT.iter().any(|path| old.pointer(path) != value.pointer(path)) => Replace::Everything,
        Some(old) if is_route(&key.kind) && !rule_names(old).eq(rule_names(value)) => Replace::Everything,
        _ if is_route(&key.kind) => Replace::ChangedObjects,
        Some(_) if !is_policy(&key.kind) => Replace::Everything,
        _ => Replace::Proxies,
    };
    let objects = new.objects.iter().map(|(key, object)| of_object((key, &object.value)));
    let data = (format!("{:?}", old.data) != format!("{:?}", new.data)).then_some(Replace::Proxies);
    objects.chain(data).max().unwrap_or(Replace::ChangedObjects)
}

/// A policy can name a rule as its target.
fn rule_names(route: &Value) -> impl Iterator<Item = &str> {
    field::texts(route, "spec.rules[].name")
}

/// The objects whose age matters, in the order and the waves in which they are made.
fn contending(desired: &Desired) -> Vec<Vec<&ObjectKey>> {
    let key = |index: &usize| Some(desired.objects.get_index(*index)?.0);
    waves(desired, |_| true).iter().map(|wave| wave.in_order.iter().filter_map(key).collect()).collect()
}
