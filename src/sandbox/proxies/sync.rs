//! Knowing what Envoy has. Every verdict on traffic rests on this.
//!
//! Status says nothing of Envoy, and "404" or "refused" is as true of a proxy that has no configuration yet. So gatelab
//! stamps the Gateway with an annotation that reaches its virtual hosts, and waits until Envoy shows that stamp with
//! nothing warming. A Gateway with no HTTP or gRPC route has no virtual host. There it waits for the controller to
//! catch up, for the listeners that the status promises, and for Envoy to fall quiet.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use uuid::Uuid;

use super::admin::{Admin, Counters, STAMP, Stamped};
use super::{Proxy, ProxySync};
use crate::model::error::Result;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::condition::{Scope, conditions};
use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Object, ObjectRef};
use crate::model::message::Failure;
use crate::runtime::cluster::ApiError;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::Log;
use crate::sandbox::Sender;

/// How long Envoy must have taken no update, after the controller caught up, to count as having them all.
const QUIET: Duration = Duration::from_millis(250);

/// The same, before concluding that something will never come: a proxy, or the stamp after an earlier refusal.
const LONG_QUIET: Duration = Duration::from_secs(2);

/// The same, before concluding that a certificate which a listener waits for will never be sent.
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

/// How far all of a Gateway's proxies have come.
#[derive(PartialEq)]
struct Progress {
    stamped: Vec<Stamped>,
    counters: Vec<Counters>,
}

impl Progress {
    async fn take(proxies: &[Admin], gateway: &ObjectRef, stamp: &str) -> Result<Self, Failure> {
        let mut progress = Self { stamped: Vec::new(), counters: Vec::new() };
        for proxy in proxies {
            // Routes arrive last, so counters read after them include all that came before.
            progress.stamped.push(proxy.stamped(gateway, stamp).await?);
            progress.counters.push(proxy.counters().await?);
        }
        Ok(progress)
    }

    fn all(&self, state: Stamped) -> bool {
        self.stamped.iter().all(|seen| *seen == state) && self.counters.iter().all(|counters| counters.warming == 0)
    }
}

/// What the controller says that a Gateway's proxy should have.
struct Programmed {
    ports: Vec<u16>,
    virtual_hosts: bool,
    any_listener: bool,
}

impl ProxySync {
    /// Waits until the Gateway's proxies have everything that was written before this call.
    pub async fn wait_for_gateway(&self, id: &ObjectRef, limit: Duration) -> Result<Synced> {
        let stamp = Uuid::new_v4().simple().to_string();
        let patch = json!({"metadata": {"annotations": {format!("{ENVOY_GROUP}/{STAMP}"): stamp}}});
        let gateway = match self
            .cluster
            .patch(&ObjectRef { api_version: GATEWAY_GROUP.into(), ..id.clone() }, "", &patch)
            .await
        {
            Err(ApiError::Refused { code: 404, .. }) => return Ok(Synced::default()),
            other => other?,
        };
        self.wait_for_stamp(id, gateway, limit).await
    }

    /// As `wait_for_gateway`, where nothing has been written since the last call for this Gateway.
    pub async fn find_gateway(&self, id: &ObjectRef, limit: Duration) -> Result<Synced> {
        match self.cluster.get(&ObjectRef { api_version: GATEWAY_GROUP.into(), ..id.clone() }).await? {
            Some(gateway) => self.wait_for_stamp(id, gateway, limit).await,
            None => Ok(Synced::default()),
        }
    }

    async fn wait_for_stamp(&self, id: &ObjectRef, gateway: Value, limit: Duration) -> Result<Synced> {
        let stamp = gateway["metadata"]["annotations"][format!("{ENVOY_GROUP}/{STAMP}")].text("");
        let (deadline, mut unchanged_since) = (Deadline::new(limit), Instant::now());
        let (mut last, mut programmed): (Option<Progress>, Option<Programmed>) = (None, None);
        let mut proxies: Vec<Admin> = Vec::new();
        loop {
            let running = self.proxies.of(&gateway);
            if !running.iter().map(|proxy| &proxy.pod).eq(proxies.iter().map(|admin| &admin.proxy.pod)) {
                proxies = running.into_iter().map(Admin::new).collect();
            }
            let progress = if proxies.is_empty() { None } else { Progress::take(&proxies, id, stamp).await.ok() };
            if progress != last {
                (last, unchanged_since) = (progress, Instant::now());
            }
            let quiet = unchanged_since.elapsed();
            if let Some(progress) = last.as_ref().filter(|progress| progress.all(Stamped::Current)) {
                return Ok(self.conclude(id, proxies, progress, true).await);
            }
            // Asking the controller costs it two translations, so it is asked only once waiting has stopped helping.
            let idle = match &last {
                Some(progress) => progress.all(Stamped::Nothing) || quiet >= QUIET,
                None => quiet >= LONG_QUIET && !self.proxies.is_deployed(&gateway),
            };
            match (&last, &programmed) {
                (_, None) if idle => {
                    programmed = Some(self.programmed(&gateway, limit).await?);
                    unchanged_since = Instant::now();
                }
                (None, Some(programmed)) if idle && !programmed.any_listener => return Ok(Synced::default()),
                (Some(progress), Some(programmed)) if quiet >= QUIET => {
                    let complete = progress.all(Stamped::Nothing) && programmed.is_active(&proxies).await;
                    if complete || self.has_new_rejection(&proxies, progress).await {
                        return Ok(self.conclude(id, proxies, progress, false).await);
                    }
                    if let Some(index) = progress.counters.iter().position(|counters| counters.rejected > 0)
                        && quiet >= LONG_QUIET
                        && progress.counters[index].warming == 0
                    {
                        let findings = vec![self.rejected(id, &proxies[index].proxy).await];
                        return Ok(Synced::new(proxies, findings, false));
                    }
                }
                _ => {}
            }
            let is_warming =
                last.as_ref().is_some_and(|progress| progress.counters.iter().any(|counters| counters.warming > 0));
            if is_warming
                && programmed.is_some()
                && quiet >= SECRET_QUIET
                && let Some(finding) = missing_secret(&proxies).await
            {
                return Ok(Synced::new(proxies, vec![finding.object(id)], false));
            }
            if !deadline.again().await {
                let why = match &last {
                    None => self.proxies.why_unready(&gateway).await,
                    Some(progress) if progress.counters.iter().any(|counters| counters.warming > 0) => {
                        "Envoy is still warming a cluster or a listener".into()
                    }
                    Some(_) => "the last change has not reached Envoy".into(),
                };
                let finding = self.stalled(format!("after {} s, {why}", limit.as_secs())).await.object(id);
                return Ok(Synced::new(proxies, vec![finding], false));
            }
        }
    }

    async fn programmed(&self, gateway: &Value, limit: Duration) -> Result<Programmed> {
        self.wait_for_controller(limit).await?;
        let gateway = self.cluster.get(&ObjectRef::of(gateway)).await?.unwrap_or_default();
        let said = conditions(&gateway);
        let is_programmed = |listener: &&Value| {
            let scope = Scope::Listener(listener.text("/name").into());
            said.iter().any(|condition| condition.scope == scope && condition.holds("Programmed"))
        };
        let has_routes = |listener: &&Value| {
            let mut statuses = gateway.items("/status/listeners").iter();
            statuses.any(|status| status["name"] == listener["name"] && status["attachedRoutes"].as_u64() > Some(0))
        };
        let listeners: Vec<&Value> = gateway.items("/spec/listeners").iter().filter(is_programmed).collect();
        let used: Vec<&Value> = listeners.iter().copied().filter(has_routes).collect();
        let is_http = |listener: &&Value| listener.text("/protocol").starts_with("HTTP");
        let ports = used.iter().filter(|listener| listener["protocol"] != "UDP");
        Ok(Programmed {
            ports: ports.filter_map(|listener| u16::try_from(listener["port"].as_u64()?).ok()).collect(),
            virtual_hosts: used.iter().any(is_http) && self.has_accepted_route(&gateway).await?,
            any_listener: !listeners.is_empty(),
        })
    }

    /// `attachedRoutes` also counts routes that the controller turned down.
    async fn has_accepted_route(&self, gateway: &Value) -> Result<bool> {
        let here = |scope: &Scope| matches!(scope, Scope::Parent { namespace, name, .. } if namespace == gateway.namespace() && name == gateway.name());
        for kind in ["HTTPRoute", "GRPCRoute"] {
            let routes = match self.cluster.list(GATEWAY_GROUP, kind, "", "").await {
                Err(ApiError::NotServed { .. }) => continue,
                other => other?,
            };
            if routes.iter().flat_map(conditions).any(|condition| condition.holds("Accepted") && here(&condition.scope))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn has_new_rejection(&self, proxies: &[Admin], progress: &Progress) -> bool {
        let known = self.rejections.lock().await;
        let mut pairs = proxies.iter().zip(&progress.counters);
        pairs.any(|(admin, counters)| counters.rejected > known.get(&admin.proxy.pod).copied().unwrap_or_default())
    }

    async fn conclude(&self, id: &ObjectRef, proxies: Vec<Admin>, progress: &Progress, stamped: bool) -> Synced {
        let mut findings = Vec::new();
        for (admin, counters) in proxies.iter().zip(&progress.counters) {
            let known = self.rejections.lock().await.insert(admin.proxy.pod.clone(), counters.rejected);
            if counters.rejected > known.unwrap_or_default() && findings.is_empty() {
                findings.push(self.rejected(id, &admin.proxy).await);
            }
            let unknown = self.recorder.update(|run| run.stack.as_ref().is_some_and(|stack| stack.envoy.is_none()));
            if unknown && let Ok(version) = admin.version().await {
                self.recorder.update(|run| run.stack.iter_mut().for_each(|stack| stack.envoy = Some(version.clone())));
            }
        }
        Synced::new(proxies, findings, stamped)
    }

    async fn rejected(&self, id: &ObjectRef, proxy: &Proxy) -> Finding {
        let log = self.provider.log(&Log::Proxy(proxy.pod.clone())).await.unwrap_or_default();
        let reason =
            log.rsplit_once(" rejected: ").map_or("its log gives no reason".into(), |(_, rest)| rejection(rest));
        let reason = crate::model::secrets::cut(&reason, 600);
        let message = format!("Envoy refused its configuration, whatever the status says: {reason}");
        let remedy =
            "change what Envoy names; a running proxy keeps its last good configuration, and a new one has none";
        Finding::new(Code::ConfigRejected, message, remedy).object(id)
    }
}

/// A listener that waits for a certificate which the controller does not send.
async fn missing_secret(proxies: &[Admin]) -> Option<Finding> {
    for admin in proxies {
        for (listener, target) in admin.unready().await {
            if let Some((_, secret)) = target.split_once("SdsApi ") {
                let message = format!(
                    "Envoy's listener {listener} stays warming: it waits for the certificate {secret} over SDS"
                );
                return Some(Finding::new(
                    Code::ConfigStalled,
                    message,
                    "replace the proxies, and see whether new ones get it",
                ));
            }
        }
    }
    None
}

impl Programmed {
    /// Whether proxies that have no virtual host have all that they should.
    async fn is_active(&self, proxies: &[Admin]) -> bool {
        for admin in proxies {
            let Ok(listening) = admin.listening().await else { return false };
            if !self.ports.iter().all(|port| listening.contains(&admin.proxy.container_port(*port).into())) {
                return false;
            }
        }
        !self.virtual_hosts
    }
}

/// Envoy's reason, from the rest of its log. It may quote the whole resource on many lines, and then give the cause.
fn rejection(rest: &str) -> String {
    let end = rest.find("\n[").unwrap_or(rest.len());
    let own =
        rest[..end].lines().filter(|line| !line.starts_with(['{', ' ', '\t']) && !line.starts_with("gatelab-case "));
    let is_quoted = |line: &&str| line.ends_with('{') || line.trim_end() == "}" || line.is_empty();
    let lines: Vec<&str> = own
        .filter(|line| !is_quoted(line))
        .map(|line| line.split("goo.gle/debug").next().unwrap_or(line).trim())
        .collect();
    let cause = lines.iter().skip(1).find(|line| line.starts_with(':')).copied().unwrap_or_default();
    format!("{}{cause}", lines.first().map_or("", |line| line.trim_end_matches(':')))
}
