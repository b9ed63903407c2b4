//! Takes a snapshot of deployed manifests: what is stored, what the controller says, and what the proxies answer.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::proxies::serves;
use super::reconcile::Applied;
use super::sender::Sender;
use super::{AT_ONCE, Sandbox, recording, send};
use crate::analysis::case::{Case, Sending};
use crate::analysis::prepare::{Desired, Prepared};
use crate::analysis::probes::Probes;
use crate::analysis::snapshot::{ProxyState, Snapshot, Stored, configuration};
use crate::model::error::{Context, ErrorKind, Result};
use crate::model::k8s::condition::{Condition, conditions};
use crate::model::k8s::reference::{Role, key_of, with_role};
use crate::model::k8s::{Object, ObjectKey, reference};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{ApiError, Cluster, preflight};

/// How long a proxy may take to start and get its configuration. Every object adds `PER_OBJECT` to it.
const LIMIT: Duration = Duration::from_secs(60);
const PER_OBJECT: Duration = Duration::from_millis(200);

/// How long to wait for status that comes after the controller has caught up, such as a Gateway's `Programmed`.
const STATUS_LAG: Duration = Duration::from_secs(10);

/// A sender for each Gateway that has a proxy.
pub type Senders = BTreeMap<ObjectKey, Sender>;

/// Sends the cases of `sent`, which need not be this revision's own. `probes` says how its backends share requests.
pub async fn observe(
    sandbox: &Sandbox,
    desired: &Desired,
    applied: &mut Applied,
    probes: &Probes,
    sent: Vec<&Case>,
) -> Result<(Snapshot, Senders)> {
    let mut snapshot = Snapshot { controller: sandbox.stack().controller, ..Snapshot::default() };
    let mut senders = Senders::new();
    if snapshot.controller {
        senders = send_all(sandbox, desired, applied, probes, sent, &mut snapshot).await?;
        let kinds: BTreeSet<_> = desired.objects.keys().map(|key| (&key.group, &key.kind)).collect();
        for (group, kind) in kinds.into_iter().filter(|(group, _)| !group.is_empty()) {
            if let Some(finding) = preflight::ignored(&sandbox.cluster, &sandbox.stack(), group, kind).await? {
                snapshot.ignored_kinds.insert(kind.clone(), finding);
            }
        }
    }
    snapshot.admission = applied.admission(sandbox, desired).await?;
    snapshot.stored = desired.objects.keys().filter(|key| applied.is_stored(key)).cloned().collect();
    let deadline = Deadline::new(STATUS_LAG);
    loop {
        snapshot.objects = read(&sandbox.cluster, desired, applied).await?;
        let gateways = senders.keys().filter_map(|gateway| snapshot.objects.get(gateway));
        let is_pending = gateways.flat_map(|gateway| &gateway.conditions).any(is_provisional)
            || misses_a_stored_proxy(desired, &snapshot);
        if !snapshot.is_configured() || !is_pending || !deadline.again().await {
            return Ok((snapshot, senders));
        }
    }
}

/// The controller can see a class before it sees the EnvoyProxy that was written first.
fn misses_a_stored_proxy(desired: &Desired, snapshot: &Snapshot) -> bool {
    desired.values().filter(|object| object.kind() == "GatewayClass").any(|class| {
        let mut conditions = snapshot.objects.get(&key_of(class)).into_iter().flat_map(|stored| &stored.conditions);
        conditions.any(|it| it.is_bad() && it.message.contains("failed to find envoyproxy"))
            && with_role(class, Role::Proxy).any(|proxy| snapshot.stored.contains(&proxy.to))
    })
}

fn is_provisional(condition: &Condition) -> bool {
    !condition.current || ["NoResources", "AddressNotAssigned", "Pending"].contains(&condition.reason.as_str())
}

/// Sends the ordinary cases while weights and limits are relaxed, and then the others with both as they are written.
async fn send_all(
    sandbox: &Sandbox,
    desired: &Desired,
    applied: &mut Applied,
    probes: &Probes,
    cases: Vec<&Case>,
    snapshot: &mut Snapshot,
) -> Result<Senders> {
    applied.set_form(sandbox, desired, false).await?;
    let mut senders = synchronize(sandbox, desired, applied, snapshot).await?;
    let (counted, ordinary): (Vec<&Case>, Vec<&Case>) =
        cases.into_iter().partition(|case| case.sending.is_as_written());
    // One request of each burst is sent now, to learn which route's limit the burst will use up.
    let bursts = counted.iter().filter(|case| matches!(case.sending, Sending::Burst { .. }));
    let singles: Vec<Case> = bursts.map(|&case| case.clone().sent(Sending::Once)).collect();
    let cases = ordinary.into_iter().chain(&singles).collect();
    snapshot.answers = send::under_each_verdict(sandbox, desired, &senders, probes, cases).await?;

    sandbox.in_trial.store(true, Ordering::Relaxed);
    if applied.set_form(sandbox, desired, true).await? && snapshot.is_configured() {
        // Envoy warms a changed cluster for 15 s, and a new proxy is ready sooner. An upgrade has to keep its proxies.
        if sandbox.has_one_release && desired.objects.values().any(Prepared::relaxes_clusters) {
            restart_proxies(sandbox, desired).await?;
        }
        senders = synchronize(sandbox, desired, applied, snapshot).await?;
    }
    if snapshot.is_configured() {
        send::as_written(sandbox, desired, &senders, probes, counted, &mut snapshot.answers).await?;
    }
    Ok(senders)
}

/// Adds each proxy's configuration to a snapshot that `observe` has just taken.
pub async fn read_configuration(desired: &Desired, senders: &Senders, snapshot: &mut Snapshot) -> Result<()> {
    // Merged Gateways share a proxy.
    let mut configs = HashMap::new();
    for (gateway, Sender { proxy, .. }) in senders {
        let state = snapshot.proxies.entry(gateway.clone()).or_default();
        if !configs.contains_key(&proxy.pod) || recording::is_on() {
            let dump = proxy.configuration().await.or_environment("cannot read Envoy's configuration")?;
            configs.insert(&proxy.pod, Arc::new(configuration::read(&dump, desired)));
            state.dump = recording::is_on().then_some(dump);
        }
        state.config = configs.get(&proxy.pod).cloned();
    }
    Ok(())
}

/// Replaces the manifests' proxies with ones that start from what the cluster says now.
pub async fn restart_proxies(sandbox: &Sandbox, desired: &Desired) -> Result<()> {
    // A controller that does not catch up is a finding of the snapshot that follows.
    sandbox.sync.wait_for_controller(LIMIT).await.ok();
    let gateways: Vec<_> = desired.values().filter(|object| object.kind() == "Gateway").collect();
    sandbox.sync.proxies.restart_some(LIMIT, |proxy| gateways.iter().any(|gateway| serves(proxy, gateway))).await
}

/// Relaxes weights and limits again after `observe`, so that they do not affect later traffic.
pub async fn relax(sandbox: &Sandbox, desired: &Desired, applied: &mut Applied, snapshot: &Snapshot) -> Result<()> {
    if applied.set_form(sandbox, desired, false).await? && snapshot.is_configured() {
        synchronize(sandbox, desired, applied, &mut Snapshot::default()).await?;
    }
    sandbox.in_trial.store(false, Ordering::Relaxed);
    Ok(())
}

/// Waits until the proxies have the last change, and the controller has written every status.
async fn synchronize(
    sandbox: &Sandbox,
    desired: &Desired,
    applied: &Applied,
    snapshot: &mut Snapshot,
) -> Result<Senders> {
    let limit = LIMIT + PER_OBJECT * desired.objects.len() as u32;
    let gateways: Vec<&ObjectKey> =
        desired.objects.keys().filter(|key| key.kind == "Gateway" && applied.is_stored(key)).collect();
    snapshot.proxies = gateways.iter().map(|&gateway| (gateway.clone(), ProxyState::default())).collect();
    let mut senders = Senders::new();
    let waiting = async {
        let waits = gateways.iter().map(async |gateway| sandbox.sync.wait_for_gateway(&gateway.address(), limit).await);
        let synced: Vec<_> = stream::iter(waits.collect::<Vec<_>>()).buffered(AT_ONCE).try_collect().await?;
        for (&gateway, synced) in gateways.iter().zip(synced) {
            let running = synced.sender.is_some();
            let state = ProxyState { running, findings: synced.findings, ..ProxyState::default() };
            snapshot.proxies.insert(gateway.clone(), state);
            if let Some(sender) = synced.sender {
                senders.insert(gateway.clone(), sender);
            }
        }
        sandbox.sync.wait_for_controller(limit).await
    };
    match waiting.await {
        Err(error) if error.kind == ErrorKind::Stack => snapshot.stalled = error.findings,
        other => other?,
    }
    Ok(senders)
}

/// Lists each kind a page at a time, so that neither the requests nor the memory grow faster than they must.
async fn read(cluster: &Cluster, desired: &Desired, applied: &Applied) -> Result<BTreeMap<ObjectKey, Stored>> {
    let stored = desired.objects.iter().filter(|(key, _)| applied.is_stored(key));
    let kinds: BTreeSet<_> =
        stored.map(|(key, object)| (object.value.text("/apiVersion"), &key.group, &key.kind)).collect();
    let mut objects = BTreeMap::new();
    for (api_version, group, kind) in kinds {
        let resource = match cluster.resource(api_version, kind).await {
            Err(ApiError::NotServed { served, .. }) if served.is_empty() => continue,
            Err(ApiError::NotServed { .. }) => cluster.resource(group, kind).await?,
            other => other?,
        };
        let keep = |mut item: Value| {
            let key = reference::key(group, kind, item.namespace(), item.name());
            if desired.objects.get(&key).is_some_and(|object| object.value["apiVersion"] == api_version)
                && applied.is_stored(&key)
            {
                objects.insert(key, Stored { conditions: conditions(&item), spec: item["spec"].take() });
            }
        };
        cluster.list_in_pages(&resource, keep).await?;
    }
    Ok(objects)
}
