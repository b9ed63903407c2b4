//! The steps that send traffic. No answer counts until the last change has reached Envoy, and after that every
//! answer does.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::attempt::Attempt;
use super::objects::SETUP;
use super::sample;
use super::state::ScenarioRun;
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::message::{Exchange, Failure, Reply};
use crate::model::outcome::Mismatch;
use crate::runtime::cluster::wait::Deadline;
use crate::sandbox::login::{Session, log_in};
use crate::sandbox::mirror::Copies;
use crate::sandbox::{Repeat, Sender};
use crate::scenario::{MirrorCheck, RequestStep, new_id};

/// How many requests a step sends where all should get the same answer.
const FEW: usize = 3;
/// A sample of this size misses a share of 5% less than once in 1,000 runs.
const MANY: usize = 135;
/// A sample of answers that are meant to be slow is cut short after this long.
const SLOW_SAMPLE: Duration = Duration::from_secs(10);

const MIRROR_ARRIVAL: Duration = Duration::from_secs(1);
const MIRROR_ABSENCE: Duration = Duration::from_millis(300);
const MOST_ATTEMPTS: u32 = 100;

type Answer = Result<Reply, Failure>;

/// The requests that a step sent in one go.
struct Series {
    attempt: Attempt,
    /// Why the gateway will remember them, so that they cannot be sent again.
    spent: Option<&'static str>,
    /// The first answer was wrong, and none has been right.
    never_right: bool,
    first: Answer,
}

/// An answer for the report. An echo's body is left out, as `echo` says the same.
fn actual(answer: &Answer) -> Value {
    match answer {
        Err(failure) => json!({"refused": matches!(failure, Failure::Refused(_)), "failure": failure.to_string()}),
        Ok(reply) => {
            let body = if reply.echo.is_some() { String::new() } else { reply.body.clone() };
            json!(Reply { body, ..reply.clone() })
        }
    }
}

/// Whether the answer is the one that comes while a backend has no endpoints yet, or a proxy is being replaced.
fn is_unavailable(answer: &Answer) -> bool {
    match answer {
        Ok(reply) => {
            reply.echo.is_none() && (reply.status == Some(503) || reply.grpc_code.as_deref() == Some("UNAVAILABLE"))
        }
        Err(failure) => matches!(failure, Failure::Broken(_)),
    }
}

impl ScenarioRun<'_> {
    /// A wrong first answer may come from a change that overtook the stamp, so it is asked for again behind a second
    /// proof, and then has to be right `MANY` times. A wrong answer after a right one is final.
    pub async fn send(&mut self, step: &RequestStep, line: u32, limit: Duration) -> Result<Attempt> {
        let mut size = if step.effects.varies && step.expect.split.is_none() { MANY } else { FEW };
        if step.requests.is_some() || step.effects.rate_limit || step.effects.ejection {
            self.wait_for_controller(limit).await?;
        }
        let mut deadline = None;
        loop {
            let Some(sender) = self.sender(step, limit).await? else {
                return Ok(Attempt::wrong(&step.gateway.to_string(), "a running proxy", "it has none"));
            };
            let Series { mut attempt, spent, never_right, first } = self.series(step, &sender, size).await?;
            if let (true, Ok(first)) = (attempt.passed(), &first) {
                sample::judge(step, &sender, &self.materials, first, &mut attempt).await;
            }
            if let Some(why) = spent.filter(|_| attempt.passed() && size == MANY && step.requests.is_none()) {
                self.warn_of_one_request(line, why);
            }
            if !never_right || spent.is_some() || step.requests.is_some() {
                return Ok(attempt);
            }
            let is_second = deadline.is_some();
            let may_change = step.effects.starts_late || is_unavailable(&first);
            let deadline = deadline.get_or_insert_with(|| Deadline::new(limit));
            if is_second && !(may_change && deadline.again().await) {
                return Ok(attempt);
            }
            if !is_second || first.is_err() {
                self.wait_for_controller(limit).await?;
                self.senders.remove(&step.gateway);
            }
            size = MANY;
        }
    }

    async fn sender(&mut self, step: &RequestStep, limit: Duration) -> Result<Option<Sender>> {
        if let Some(share) = self.share.as_ref().filter(|_| self.senders.is_empty()) {
            self.senders.insert(step.gateway.clone(), share.sender().await?);
        }
        if !self.senders.contains_key(&step.gateway) {
            let synced = self.sandbox.sync.wait_for_gateway(&step.gateway, limit.max(SETUP)).await?;
            if !synced.findings.is_empty() {
                return Err(Error::findings(synced.findings));
            }
            if self.senders.is_empty() && self.scenario.uses_stand_in_rate_limits() {
                self.sandbox.provider.set_rate_limits(true).await?;
            }
            self.senders.extend(synced.sender.map(|sender| (step.gateway.clone(), sender)));
        }
        Ok(self.senders.get(&step.gateway).cloned())
    }

    /// Sends the step's request `size` times, or as often as the step says, or once if that spends something.
    async fn series(&self, step: &RequestStep, sender: &Sender, size: usize) -> Result<Series> {
        let session = match self.log_in(step, sender).await {
            Ok(session) => session,
            Err(why) => {
                let attempt = Attempt::wrong("login", "a session", &why);
                return Ok(Series { attempt, spent: None, never_right: true, first: Err(Failure::Refused(why)) });
            }
        };
        // Each request has an id of its own, under which a backend counts its tries.
        let (prefix, began) = (new_id(), Instant::now());
        let request = |index: usize| session.sign(&step.request(&self.materials, &format!("{prefix}-{index}")));
        // A backend logs a gRPC call with nothing to know it by, so there any new line is a copy.
        let mark = if matches!(request(0).exchange, Exchange::Grpc { .. }) { "Received over" } else { &prefix };
        let mut copies_before = Vec::new();
        for mirror in &step.expect.mirrors {
            copies_before.push(self.copies(mirror, mark).count().await?);
        }
        let counted = async || if step.effects.rate_limit { sender.proxy.rate_limited().await.ok() } else { None };
        let counted_before = counted().await;

        let first = sender.send(&request(0), Repeat::Times(1)).await.remove(0);
        let is_limited = step.effects.rate_limit && (counted_before.is_none() || counted().await != counted_before);
        let spent = is_limited.then_some("a rate limit").or(step.effects.ejection.then_some("a passive health check"));
        let mut attempt = Attempt::new(actual(&first), step.judge(&first, &self.materials));
        let never_right = !attempt.passed();
        attempt.first_pass = attempt.passed().then(Instant::now);
        let (size, mut sent) = (step.requests.unwrap_or(if spent.is_some() { 1 } else { size }), 1);
        if attempt.passed() {
            let may_cut = step.is_slow() && step.requests.is_none();
            let judge = |answer: Answer| {
                sent += 1;
                attempt.mismatches = step.judge(&answer, &self.materials);
                if !attempt.passed() {
                    attempt.actual = actual(&answer);
                }
                attempt.passed() && !(may_cut && sent >= FEW && began.elapsed() > SLOW_SAMPLE)
            };
            sender.send_while((1..size).map(request), judge).await;
        }
        attempt.actual["requests"] = sent.into();
        for mismatch in attempt.mismatches.iter_mut().filter(|_| sent > 1) {
            mismatch.actual += &format!(" (at request {sent}, after {} as expected)", sent - 1);
        }

        if let Ok(reply) = &first {
            if let Some(wanted) = &step.expect.attempts {
                let failed = self.failed_tries(step, sender, &session, &format!("{prefix}-0")).await;
                let attempts = failed.map(|failed| failed + u32::from(reply.echo.is_some()));
                attempt.actual["attempts"] = attempts.into();
                let counted =
                    attempts.map_or("no count, as the backend could not be asked".into(), |count| count.to_string());
                attempt.mismatches.extend(wanted.judge("attempts", Some(&counted)));
            }
            if sample::is_wanted(step) && reply.echo.is_none() && attempt.passed() {
                attempt.mismatches.push(Mismatch::new(
                    "backend",
                    "an answer from a backend",
                    step.expect.summary(reply),
                ));
                return Ok(Series { attempt, spent, never_right: true, first });
            }
            for (mirror, before) in step.expect.mirrors.iter().zip(copies_before) {
                let deadline = Deadline::new(if mirror.wanted { MIRROR_ARRIVAL } else { MIRROR_ABSENCE });
                let copies = self.copies(mirror, mark).wait_for(before + sent, &deadline).await?.saturating_sub(before);
                attempt.mismatches.extend(mirror.judge(copies, sent));
                if mirror.wanted && copies == 0 {
                    return Ok(Series { attempt, spent, never_right: true, first });
                }
            }
        }
        Ok(Series { attempt, spent, never_right, first })
    }

    /// The step's session, which has no cookies unless it asks for a login.
    async fn log_in(&self, step: &RequestStep, sender: &Sender) -> Result<Session, String> {
        let Some(login) = &step.login else { return Ok(Session::default()) };
        log_in(sender, &step.login_request(&self.materials), &login.claims.clone().into())
            .await
            .map_err(|error| error.to_string())
    }

    fn warn_of_one_request(&self, line: u32, why: &str) {
        let message = format!("this request can get several answers, but was sent once, because {why} counts it");
        let finding = Finding::new(Code::NotProbed, message, "say with `requests` how many the step may send");
        let location = Location { file: self.scenario.file.clone(), line };
        self.record(&[Finding { severity: Severity::Warning, ..finding.at(&location) }]);
    }

    fn copies<'c>(&'c self, mirror: &MirrorCheck, mark: &'c str) -> Copies<'c> {
        Copies::new(self.sandbox, &mirror.backend.namespace, &mirror.backend.service, mark)
    }

    async fn failed_tries(&self, step: &RequestStep, sender: &Sender, session: &Session, id: &str) -> Option<u32> {
        let (mut echoes, mut status) = (0, None);
        let requests = (1..=MOST_ATTEMPTS).map(|tries| session.sign(&step.count_request(&self.materials, id, tries)));
        let count = |answer: Answer| {
            let Ok(reply) = answer else { return false };
            (echoes, status) = (echoes + u32::from(reply.echo.is_some()), reply.status);
            reply.echo.is_some()
        };
        sender.send_while(requests, count).await;
        (status == Some(418)).then_some(echoes)
    }
}
