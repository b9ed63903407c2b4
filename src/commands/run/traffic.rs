//! The steps that send traffic. No answer counts until the last change has reached Envoy.

use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;

use super::objects::SETUP;
use super::sample;
use super::steps::ScenarioRun;
use super::streak::{Attempt, Streak};
use crate::cluster::wait::Deadline;
use crate::error::{Error, Result};
use crate::message::{Exchange, Failure, Reply};
use crate::outcome::Mismatch;
use crate::provider::Log;
use crate::sandbox::proxies::Proxy;
use crate::scenario::{Mirror, Probe};

/// How long an answer that no backend gave must last where nothing has proved that Envoy is up to date.
const UNPROVEN_HOLD: Duration = Duration::from_secs(1);
const MIRROR_ARRIVAL: Duration = Duration::from_secs(1);
const MIRROR_ABSENCE: Duration = Duration::from_millis(300);
const MOST_ATTEMPTS: u32 = 100;
const BODY_SHOWN: usize = 500;

pub struct Link {
    proxy: Proxy,
    /// Envoy showed the stamp, or a backend has answered through it since the last change.
    proven: bool,
}

pub fn new_id() -> String {
    Uuid::new_v4().simple().to_string()
}

/// An answer for the report. An echo's body is left out, as `received` says the same.
fn actual(answer: &Result<Reply, Failure>) -> Value {
    match answer {
        Err(failure) => json!({"refused": matches!(failure, Failure::Refused(_)), "failure": failure.to_string()}),
        Ok(reply) => {
            let body = if reply.echo.is_some() { String::new() } else { reply.body.chars().take(BODY_SHOWN).collect() };
            json!(Reply { body, ..reply.clone() })
        }
    }
}

impl ScenarioRun<'_> {
    pub async fn probe(&mut self, probe: &Probe, limit: Duration) -> Result<Attempt> {
        let Some(mut link) = self.link(probe, limit).await? else {
            return Ok(Attempt::wrong(&probe.gateway.to_string(), "a running proxy", "it has none"));
        };
        let mut hold = Streak::new(limit);
        let (mut seen, last) = loop {
            let (seen, answer) = self.look(probe, &link.proxy).await?;
            let from_backend = answer.as_ref().is_ok_and(|reply| reply.echo.is_some());
            let at_least = if link.proven || from_backend { Duration::ZERO } else { UNPROVEN_HOLD };
            if let Some(seen) = hold.after(seen, at_least).await {
                link.proven |= seen.held() && from_backend;
                break (seen, answer);
            }
            // The pod may have been replaced, as it is after a change to its EnvoyProxy.
            if let Err(Failure::Broken(_)) = answer {
                link = self.link(probe, limit).await?.unwrap_or(link);
            }
        };
        if let (true, Ok(first)) = (seen.held(), last) {
            sample::judge(probe, &link.proxy, &self.materials, first, &mut seen).await;
        }
        self.links.insert(probe.gateway.clone(), link);
        Ok(seen)
    }

    async fn link(&mut self, probe: &Probe, limit: Duration) -> Result<Option<Link>> {
        if let Some(link) = self.links.remove(&probe.gateway) {
            return Ok(Some(link));
        }
        let synced = self.sandbox.sync.wait_for_gateway(&probe.gateway, limit.max(SETUP)).await?;
        if !synced.findings.is_empty() {
            return Err(Error::findings(synced.findings));
        }
        Ok(synced.proxy.map(|proxy| Link { proxy, proven: synced.stamped }))
    }

    /// Sends the request once, under an id of its own, so that no earlier look's tries or copies count for it.
    async fn look(&self, probe: &Probe, proxy: &Proxy) -> Result<(Attempt, Result<Reply, Failure>)> {
        let id = new_id();
        let request = probe.request(&self.materials, &id);
        // A backend logs a gRPC call with nothing to know it by, so there any new line is the copy.
        let mark = if matches!(request.exchange, Exchange::Grpc { .. }) { "Received over" } else { &id };
        let mut before = Vec::new();
        for mirror in &probe.expect.mirrors {
            before.push(self.copies(mirror, mark).await?);
        }
        let answer = proxy.send(&request).await;
        let mut seen = Attempt::new(actual(&answer), probe.judge(&answer, &self.materials));
        let Ok(reply) = &answer else { return Ok((seen, answer)) };
        if let Some(wanted) = &probe.expect.attempts {
            let attempts =
                self.failed_tries(probe, proxy, &id).await.map(|failed| failed + u32::from(reply.echo.is_some()));
            seen.actual["attempts"] = attempts.into();
            let counted =
                attempts.map_or("no count, as the backend could not be asked".into(), |count| count.to_string());
            seen.mismatches.extend(wanted.judge("attempts", Some(&counted)));
        }
        for (mirror, before) in probe.expect.mirrors.iter().zip(before) {
            let deadline = Deadline::new(if mirror.wanted { MIRROR_ARRIVAL } else { MIRROR_ABSENCE });
            let mut came = self.copies(mirror, mark).await? > before;
            while !came && deadline.again().await {
                came = self.copies(mirror, mark).await? > before;
            }
            seen.mismatches.extend(mirror.judge(came));
        }
        if sample::is_wanted(probe) && reply.echo.is_none() && seen.held() {
            let (key, expected) = ("backend".into(), "an answer from a backend".into());
            seen.mismatches.push(Mismatch { key, expected, actual: probe.expect.summary(reply) });
        }
        Ok((seen, answer))
    }

    async fn copies(&self, mirror: &Mirror, mark: &str) -> Result<usize> {
        let log = Log::Backend { namespace: mirror.backend.namespace.clone(), name: mirror.backend.service.clone() };
        Ok(self.sandbox.provider.log(&log).await?.matches(mark).count())
    }

    async fn failed_tries(&self, probe: &Probe, proxy: &Proxy, id: &str) -> Option<u32> {
        for tries in 1..=MOST_ATTEMPTS {
            let reply = proxy.send(&probe.count_request(&self.materials, id, tries)).await.ok()?;
            if reply.echo.is_none() {
                return (reply.status == Some(418)).then_some(tries - 1);
            }
        }
        None
    }
}
