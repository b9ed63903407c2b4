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
use crate::model::message::{Exchange, Failure, Reply, Request};
use crate::model::outcome::Mismatch;
use crate::runtime::cluster::wait::Deadline;
use crate::sandbox::login::{Session, log_in};
use crate::sandbox::mirror::Copies;
use crate::sandbox::{Repeat, SendResult, Sender};
use crate::scenario::{Materials, MirrorCheck, RequestStep, new_id};

/// How many requests a step sends where all should get the same answer.
const FEW: usize = 3;
/// A sample of this size misses a share of 5% less than once in 1,000 runs.
const MANY: usize = 135;
/// A sample of answers that are meant to be slow is cut short after this long.
const SLOW_SAMPLE: Duration = Duration::from_secs(10);

/// How long a mirror may take to get the copies that a step expects.
const MIRROR_ARRIVAL: Duration = Duration::from_secs(1);
/// How long a mirror that should get no copies is watched.
const MIRROR_ABSENCE: Duration = Duration::from_millis(300);
const MOST_ATTEMPTS: u32 = 100;

/// The requests that a step sent in one go.
struct Series {
    attempt: Attempt,
    /// Why the gateway will remember them, so that they cannot be sent again.
    spent: Option<&'static str>,
    /// The first answer was wrong, and none has been right.
    never_right: bool,
    first: SendResult,
}

/// Makes, sends and judges the requests of one series.
struct Requests<'a> {
    step: &'a RequestStep,
    sender: &'a Sender,
    materials: &'a Materials,
    session: Session,
    /// What the ids of all these requests start with.
    prefix: String,
    began: Instant,
}

impl Requests<'_> {
    /// Each request has an id of its own, under which a backend counts its tries.
    fn id(&self, index: usize) -> String {
        format!("{}-{index}", self.prefix)
    }

    fn request(&self, index: usize) -> Request {
        self.session.sign(&self.step.request(self.materials, &self.id(index)))
    }

    /// The text that identifies a copy of these requests in a mirror's log.
    fn mirror_mark(&self) -> &str {
        // A backend logs a gRPC call with nothing to know it by, so there any new line is a copy.
        if matches!(self.request(0).exchange, Exchange::Grpc { .. }) { "Received over" } else { &self.prefix }
    }

    /// Sends the first request. Returns its answer, and what in the gateway has counted it, if anything has.
    async fn send_first(&self) -> (SendResult, Option<&'static str>) {
        let effects = &self.step.effects;
        let read_counter = async || self.sender.proxy.rate_limited().await.ok();
        let counted_before = if effects.rate_limit { read_counter().await } else { None };
        let first = self.sender.send(&self.request(0), Repeat::Times(1)).await.remove(0);
        let is_limited = effects.rate_limit && (counted_before.is_none() || read_counter().await != counted_before);
        let spent = if is_limited {
            Some("a rate limit")
        } else if effects.ejection {
            Some("a passive health check")
        } else {
            None
        };
        (first, spent)
    }

    /// Goes on after the first request until `size` are sent or an answer is wrong. Returns how many were sent in all.
    async fn send_rest(&self, first: &SendResult, size: usize, attempt: &mut Attempt) -> usize {
        let may_cut = self.step.is_slow() && self.step.requests.is_none();
        let mut sent = 1;
        let judge = |answer: SendResult| {
            sent += 1;
            attempt.mismatches = self.step.judge(&answer, self.materials);
            if !attempt.passed() {
                attempt.actual = actual(&answer);
                return false;
            }
            let is_cut_short = may_cut && sent >= FEW && self.began.elapsed() > SLOW_SAMPLE;
            !is_cut_short
        };
        let requests = (1..size).map(|index| self.request(index));
        if matches!(first, Err(Failure::Refused(_))) && self.step.requests.is_none() {
            self.sender.send_side_by_side(requests, judge).await;
        } else {
            self.sender.send_while(requests, judge).await;
        }
        sent
    }

    /// Judges how often Envoy tried the first request, if the step expects a number of `attempts`.
    async fn judge_attempts(&self, first: &Reply, attempt: &mut Attempt) {
        let Some(wanted) = &self.step.expect.attempts else { return };
        let attempts = self.failed_tries().await.map(|failed| failed + u32::from(first.echo.is_some()));
        attempt.actual["attempts"] = attempts.into();
        let counted = match attempts {
            Some(count) => count.to_string(),
            None => "no count, as the backend could not be asked".into(),
        };
        attempt.mismatches.extend(wanted.judge("attempts", Some(&counted)));
    }

    /// Asks the backend how many tries of the first request it failed.
    async fn failed_tries(&self) -> Option<u32> {
        let id = self.id(0);
        let requests =
            (1..=MOST_ATTEMPTS).map(|tries| self.session.sign(&self.step.count_request(self.materials, &id, tries)));
        let mut echoes = 0;
        let mut last_status = None;
        let count = |answer: SendResult| {
            let Ok(reply) = answer else { return false };
            echoes += u32::from(reply.echo.is_some());
            last_status = reply.status;
            reply.echo.is_some()
        };
        self.sender.send_while(requests, count).await;
        (last_status == Some(418)).then_some(echoes)
    }
}

/// Records how many requests were sent, and at which of them the answers went wrong.
fn note_count(attempt: &mut Attempt, sent: usize) {
    attempt.actual["requests"] = sent.into();
    if sent > 1 {
        for mismatch in &mut attempt.mismatches {
            mismatch.actual += &format!(" (at request {sent}, after {} as expected)", sent - 1);
        }
    }
}

/// An answer for the report. An echo's body is left out, as `echo` says the same.
fn actual(answer: &SendResult) -> Value {
    match answer {
        Err(failure) => json!({"refused": matches!(failure, Failure::Refused(_)), "failure": failure.to_string()}),
        Ok(reply) => {
            let body = if reply.echo.is_some() { String::new() } else { reply.body.clone() };
            json!(Reply { body, ..reply.clone() })
        }
    }
}

/// Whether the answer is the one that comes while a backend has no endpoints yet, or a proxy is being replaced.
fn is_unavailable(answer: &SendResult) -> bool {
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
            if attempt.passed()
                && let Ok(first) = &first
            {
                sample::judge(step, &sender, &self.materials, first, &mut attempt).await;
            }
            if let Some(why) = spent
                && attempt.passed()
                && size == MANY
                && step.requests.is_none()
            {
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
        if let Some(share) = &self.share
            && self.senders.is_empty()
        {
            self.senders.insert(step.gateway.clone(), share.sender().await?);
        }
        if !self.senders.contains_key(&step.gateway) {
            let synced = self.sandbox.sync.wait_to_send(&step.gateway, limit.max(SETUP)).await?;
            if !synced.findings.is_empty() {
                return Err(Error::findings(synced.findings));
            }
            if self.senders.is_empty() && self.scenario.uses_stand_in_rate_limits() {
                self.sandbox.provider.set_rate_limits(true).await?;
            }
            if let Some(sender) = synced.sender {
                self.senders.insert(step.gateway.clone(), sender);
            }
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
        let requests =
            Requests { step, sender, materials: &self.materials, session, prefix: new_id(), began: Instant::now() };
        let mark = requests.mirror_mark();
        let copies_before = self.count_copies(step, mark).await?;

        let (first, spent) = requests.send_first().await;
        let mut attempt = Attempt::new(actual(&first), step.judge(&first, &self.materials));
        let mut never_right = !attempt.passed();
        let mut sent = 1;
        if attempt.passed() {
            attempt.first_pass = Some(Instant::now());
            let size = step.requests.unwrap_or(if spent.is_some() { 1 } else { size });
            sent = requests.send_rest(&first, size, &mut attempt).await;
        }
        note_count(&mut attempt, sent);

        if let Ok(reply) = &first {
            requests.judge_attempts(reply, &mut attempt).await;
            if sample::is_wanted(step) && reply.echo.is_none() && attempt.passed() {
                let summary = step.expect.summary(reply);
                attempt.mismatches.push(Mismatch::new("backend", "an answer from a backend", summary));
                never_right = true;
            } else {
                let has_idle_mirror = self.judge_mirrors(step, mark, copies_before, sent, &mut attempt).await?;
                never_right |= has_idle_mirror;
            }
        }
        Ok(Series { attempt, spent, never_right, first })
    }

    /// How many copies each of the step's mirrors has logged so far.
    async fn count_copies(&self, step: &RequestStep, mark: &str) -> Result<Vec<usize>> {
        let mut counts = Vec::new();
        for mirror in &step.expect.mirrors {
            counts.push(self.copies(mirror, mark).count().await?);
        }
        Ok(counts)
    }

    /// Judges how many of the `sent` requests each mirror got. Stops, and returns true, at the first mirror that should
    /// have got copies and got none.
    async fn judge_mirrors(
        &self,
        step: &RequestStep,
        mark: &str,
        copies_before: Vec<usize>,
        sent: usize,
        attempt: &mut Attempt,
    ) -> Result<bool> {
        for (mirror, before) in step.expect.mirrors.iter().zip(copies_before) {
            let deadline = Deadline::new(if mirror.wanted { MIRROR_ARRIVAL } else { MIRROR_ABSENCE });
            let copies = self.copies(mirror, mark).wait_for(before + sent, &deadline).await?.saturating_sub(before);
            attempt.mismatches.extend(mirror.judge(copies, sent));
            if mirror.wanted && copies == 0 {
                return Ok(true);
            }
        }
        Ok(false)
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
        let location = Location::new(self.scenario.file.clone(), line);
        self.record(&[Finding { severity: Severity::Warning, ..finding.at(&location) }]);
    }

    fn copies<'c>(&'c self, mirror: &MirrorCheck, mark: &'c str) -> Copies<'c> {
        Copies::new(self.sandbox, &mirror.backend.namespace, &mirror.backend.service, mark)
    }
}
