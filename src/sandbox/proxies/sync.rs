//! Knowing what Envoy has. Every verdict on traffic rests on this.
//!
//! Status says nothing of Envoy, and "404" or "refused" is as true of a proxy that has no configuration yet. So gatelab
//! stamps the Gateway with an annotation that reaches its virtual hosts, and waits until Envoy shows that stamp with
//! nothing warming. A Gateway with no HTTP or gRPC route has no virtual host. There it waits for the controller to
//! catch up, for the listeners that the status promises, and for Envoy to fall quiet.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use uuid::Uuid;

use super::ProxySync;
use super::admin::{Admin, Counters, STAMP, Stamped};
use super::diagnose::missing_secret;
use super::programmed::Programmed;
use crate::model::error::Result;
use crate::model::finding::Finding;
use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Object, ObjectRef};
use crate::model::message::Failure;
use crate::runtime::cluster::ApiError;
use crate::runtime::cluster::wait::Deadline;
use crate::sandbox::Sender;

/// How long Envoy must have taken no update, after the controller caught up, to count as having them all.
const QUIET: Duration = Duration::from_millis(250);

/// How long nothing must change before gatelab stops expecting a proxy, or the stamp after an earlier rejection.
const LONG_QUIET: Duration = Duration::from_secs(2);

/// How long nothing must change before gatelab concludes that a listener's certificate will never be sent.
const SECRET_QUIET: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Synced {
    /// `None` if no proxy became ready.
    pub sender: Option<Sender>,
    /// `config-rejected` or `config-stalled`: the proxy does not have what the cluster says.
    pub findings: Vec<Finding>,
}

impl Synced {
    /// `stamped` says that Envoy showed the stamp, which is proof. Otherwise its being up to date was inferred.
    fn new(proxies: Vec<Admin>, findings: Vec<Finding>, stamped: bool) -> Self {
        Self { sender: proxies.into_iter().next().map(|admin| Sender::new(admin.proxy, stamped)), findings }
    }
}

/// Who says that a new proxy is ready.
#[derive(Clone, Copy)]
enum Readiness {
    /// The kubelet.
    Reported,
    /// The kubelet, or gatelab itself by the same probe.
    Probed,
}

/// The state of each of a Gateway's proxies at one moment, in the order of the proxies.
#[derive(PartialEq)]
struct Progress {
    stamped: Vec<Stamped>,
    counters: Vec<Counters>,
}

impl Progress {
    async fn read(proxies: &[Admin], gateway: &ObjectRef, stamp: &str) -> Result<Self, Failure> {
        let mut progress = Self { stamped: Vec::new(), counters: Vec::new() };
        for proxy in proxies {
            // Routes arrive last, so counters read after them include all that came before.
            progress.stamped.push(proxy.stamped(gateway, stamp).await?);
            progress.counters.push(proxy.counters().await?);
        }
        Ok(progress)
    }

    fn is_warming(&self) -> bool {
        self.counters.iter().any(|counters| counters.warming > 0)
    }

    /// Whether every proxy is in this state, with nothing warming.
    fn has_settled_at(&self, state: Stamped) -> bool {
        self.stamped.iter().all(|seen| *seen == state) && !self.is_warming()
    }
}

fn stamp_annotation() -> String {
    format!("{ENVOY_GROUP}/{STAMP}")
}

fn at_preferred_version(gateway: &ObjectRef) -> ObjectRef {
    ObjectRef { api_version: GATEWAY_GROUP.into(), ..gateway.clone() }
}

impl ProxySync {
    /// Waits until the Gateway's proxies have everything that was written before this call.
    pub async fn wait_for_gateway(&self, id: &ObjectRef, limit: Duration) -> Result<Synced> {
        self.stamp_and_wait(id, limit, Readiness::Reported).await
    }

    /// Like `wait_for_gateway`, but it may return while the proxy is `Proxies::ahead_of_status`.
    pub async fn wait_to_send(&self, id: &ObjectRef, limit: Duration) -> Result<Synced> {
        self.stamp_and_wait(id, limit, Readiness::Probed).await
    }

    async fn stamp_and_wait(&self, id: &ObjectRef, limit: Duration, readiness: Readiness) -> Result<Synced> {
        let stamp = Uuid::new_v4().simple().to_string();
        let patch = json!({"metadata": {"annotations": {stamp_annotation(): stamp}}});
        let gateway = match self.cluster.patch(&at_preferred_version(id), "", &patch).await {
            Err(ApiError::Refused { code: 404, .. }) => return Ok(Synced::default()),
            other => other?,
        };
        self.wait_for_stamp(id, gateway, limit, readiness).await
    }

    /// Like `wait_for_gateway`, but with no new stamp. Use it only if nothing has been written since the last wait.
    pub async fn find_gateway(&self, id: &ObjectRef, limit: Duration) -> Result<Synced> {
        match self.cluster.get(&at_preferred_version(id)).await? {
            Some(gateway) => self.wait_for_stamp(id, gateway, limit, Readiness::Reported).await,
            None => Ok(Synced::default()),
        }
    }

    async fn wait_for_stamp(
        &self,
        id: &ObjectRef,
        gateway: Value,
        limit: Duration,
        readiness: Readiness,
    ) -> Result<Synced> {
        let stamp = gateway["metadata"]["annotations"][stamp_annotation()].text("");
        let deadline = Deadline::new(limit);
        let mut unchanged_since = Instant::now();
        // This is `None` while no proxy is ready, or one of them does not answer.
        let mut last: Option<Progress> = None;
        // This is `None` until the controller has been asked.
        let mut programmed: Option<Programmed> = None;
        let mut proxies: Vec<Admin> = Vec::new();
        loop {
            self.refresh_proxies(&gateway, readiness, &mut proxies).await;
            let progress = if proxies.is_empty() { None } else { Progress::read(&proxies, id, stamp).await.ok() };
            if progress != last {
                last = progress;
                unchanged_since = Instant::now();
            }
            let quiet = unchanged_since.elapsed();
            if let Some(progress) = &last
                && progress.has_settled_at(Stamped::Current)
            {
                let findings = self.record_progress(id, &proxies, progress).await;
                return Ok(Synced::new(proxies, findings, true));
            }

            // Asking the controller costs it two translations, so it is asked only once waiting has stopped helping.
            let is_idle = match &last {
                Some(progress) => progress.has_settled_at(Stamped::Nothing) || quiet >= QUIET,
                None => quiet >= LONG_QUIET && !self.proxies.is_deployed(&gateway),
            };
            match (&last, &programmed) {
                (_, None) if is_idle => {
                    programmed = Some(self.read_programmed(&gateway, limit).await?);
                    unchanged_since = Instant::now();
                }
                (None, Some(programmed)) if is_idle && !programmed.has_listeners => return Ok(Synced::default()),
                (Some(progress), Some(programmed)) if quiet >= QUIET => {
                    if let Some(findings) = self.conclude_unstamped(id, &proxies, progress, programmed, quiet).await {
                        return Ok(Synced::new(proxies, findings, false));
                    }
                }
                _ => {}
            }

            if last.as_ref().is_some_and(Progress::is_warming)
                && programmed.is_some()
                && quiet >= SECRET_QUIET
                && let Some(finding) = missing_secret(&proxies).await
            {
                return Ok(Synced::new(proxies, vec![finding.object(id)], false));
            }
            if !deadline.again().await {
                let finding = self.timed_out(&gateway, last.as_ref(), limit).await;
                return Ok(Synced::new(proxies, vec![finding.object(id)], false));
            }
        }
    }

    /// Replaces the admin clients only if the pods have changed, so that their connections are reused.
    async fn refresh_proxies(&self, gateway: &Value, readiness: Readiness, proxies: &mut Vec<Admin>) {
        let probed = match readiness {
            Readiness::Probed => self.proxies.ahead_of_status(gateway).await,
            Readiness::Reported => None,
        };
        let running = probed.map_or_else(|| self.proxies.of(gateway), |proxy| vec![proxy]);
        if running.iter().map(|proxy| &proxy.pod).ne(proxies.iter().map(|admin| &admin.proxy.pod)) {
            *proxies = running.into_iter().map(Admin::new).collect();
        }
    }

    /// Decides on proxies that do not show the stamp, although the controller has caught up and they have been quiet
    /// since. Returns the findings if the wait is over, or `None` if it should go on.
    async fn conclude_unstamped(
        &self,
        id: &ObjectRef,
        proxies: &[Admin],
        progress: &Progress,
        programmed: &Programmed,
        quiet: Duration,
    ) -> Option<Vec<Finding>> {
        let is_complete = progress.has_settled_at(Stamped::Nothing) && programmed.is_met_by(proxies).await;
        if is_complete || self.has_new_rejection(proxies, progress).await {
            return Some(self.record_progress(id, proxies, progress).await);
        }
        // An update that Envoy rejected before this wait can also keep the stamp from it.
        let index = progress.counters.iter().position(|counters| counters.rejected > 0)?;
        if quiet >= LONG_QUIET && progress.counters[index].warming == 0 {
            return Some(vec![self.rejected(id, &proxies[index].proxy).await]);
        }
        None
    }

    async fn has_new_rejection(&self, proxies: &[Admin], progress: &Progress) -> bool {
        let known = self.rejections.lock().await;
        let mut pairs = proxies.iter().zip(&progress.counters);
        pairs.any(|(admin, counters)| counters.rejected > known.get(&admin.proxy.pod).copied().unwrap_or_default())
    }

    /// Remembers each proxy's count of rejected updates, and returns a finding for the first whose count has risen.
    async fn record_progress(&self, id: &ObjectRef, proxies: &[Admin], progress: &Progress) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (admin, counters) in proxies.iter().zip(&progress.counters) {
            let known = self.rejections.lock().await.insert(admin.proxy.pod.clone(), counters.rejected);
            if counters.rejected > known.unwrap_or_default() && findings.is_empty() {
                findings.push(self.rejected(id, &admin.proxy).await);
            }
            self.record_envoy_version(admin).await;
        }
        findings
    }

    async fn record_envoy_version(&self, admin: &Admin) {
        let is_unknown = self.recorder.update(|run| run.stack.as_ref().is_some_and(|stack| stack.envoy.is_none()));
        if is_unknown && let Ok(version) = admin.version().await {
            self.recorder.update(|run| {
                if let Some(stack) = &mut run.stack {
                    stack.envoy = Some(version);
                }
            });
        }
    }

    async fn timed_out(&self, gateway: &Value, progress: Option<&Progress>, limit: Duration) -> Finding {
        let why = match progress {
            None => self.proxies.why_unready(gateway).await,
            Some(progress) if progress.is_warming() => "Envoy is still warming a cluster or a listener".into(),
            Some(_) => "the last change has not reached Envoy".into(),
        };
        self.stalled(format!("after {} s, {why}", limit.as_secs())).await
    }
}
