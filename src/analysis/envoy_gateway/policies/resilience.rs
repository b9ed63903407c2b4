//! Timeouts and retries, which a BackendTrafficPolicy or a route's own rule can set.

use std::time::Duration;

use serde_json::Value;

use super::circuit_breaker;
use crate::analysis::case::{Check, Sending};
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, LONGEST_WAIT, Trials, duration};
use crate::model::backend::{ATTEMPT_HEADER, Steering};
use crate::model::k8s::field;

pub const RETRY_TERM: Term = Term::untried("retries", &["retry_policy"], &["retry"]);

pub const TIMEOUT_TERM: Term =
    Term::untried("a timeout", &["timeout", "duration"], &["timeout", "timeouts", "connection"]);

/// How often Envoy Gateway has a request retried if the manifests give no number.
pub const DEFAULT_RETRIES: u64 = 2;

/// In place of a status, this has a stand-in backend reset the connection.
const RESET: u16 = 0;

/// How much longer than a timeout the slow backend takes, so that a busy machine cannot blur the two.
const MARGIN: Duration = Duration::from_secs(2);

pub fn timeout_trials(timeout: Duration, context: &Context<'_>, trials: &mut Trials) {
    let purpose = "a backend slower than the timeout";
    if timeout > LONGEST_WAIT {
        return trials.skip(purpose, format!("it would take {}", humantime::format_duration(timeout)));
    }
    let delayed = |delay: Duration| {
        let mut case =
            context.case().steered(Steering { delay_ms: Some(delay.as_millis() as u64), ..Steering::default() });
        case.request.deadline += delay;
        case.sent(Sending::Once)
    };
    if !context.is_proxied() {
        return;
    }
    let too_slow = trials.denied(purpose, delayed(timeout + MARGIN));
    if context.traffic("responseOverride").is_null() {
        too_slow.check([Check::Status(504)]);
    }
    let limits_each_attempt = field::has(context.traffic("retry"), "perRetry.timeout");
    if timeout >= Duration::from_secs(1) && !limits_each_attempt {
        trials.served("a backend within the timeout", delayed(timeout / 4));
    }
}

/// The longest that Envoy waits between all of its attempts together. Each wait is at most ten times the base interval.
fn longest_backoff(retries: u64, base: Duration) -> Duration {
    (0..retries.min(100) as u32).map(|retry| base * (2_u32.saturating_pow(retry + 1) - 1).min(10)).sum()
}

/// `statuses` are those that are retried, and may include `RESET`.
pub fn retry_trials(
    retries: u64,
    statuses: &[u16],
    backoff: Option<Duration>,
    context: &Context<'_>,
    trials: &mut Trials,
) {
    if circuit_breaker::may_stop_retries(context) {
        return trials.skip("retries", "the circuit breaker may not allow them");
    }

    let waits = longest_backoff(retries, backoff.unwrap_or(Duration::from_millis(25)));

    let timeouts =
        [&context.matched.rule.value["timeouts"]["request"], &context.traffic("timeout")["http"]["requestTimeout"]];
    let limit = timeouts.into_iter().find_map(duration).map_or(LONGEST_WAIT, |timeout| LONGEST_WAIT.min(timeout / 2));
    // A mirror's copies would count as attempts.
    if !context.is_proxied() || context.matched.rule.has_filter("requestMirror") {
        return;
    }
    if statuses.is_empty() || waits > limit {
        return trials.skip("retries", "the retries take too long, or are for failures that a stand-in cannot cause");
    }

    let failing = |times: u64, status: u16| {
        let steering = Steering {
            fail_first: Some(times as u32),
            fail_with: Some(status),
            id: Some("retry".into()),
            ..Steering::default()
        };
        let mut case = context.case().steered(steering).sent(Sending::Once);
        case.request.deadline += waits;
        case
    };
    let attempts = |count: u64| Check::received(ATTEMPT_HEADER, &count.to_string());
    for &status in statuses {
        let failure = if status == RESET { "resets".into() } else { format!("answers of {status}") };
        trials
            .served(format!("{retries} {failure}"), failing(retries, status))
            .check([Check::Status(200), attempts(retries + 1)]);
    }
    let first = statuses[0];
    if first != RESET && context.traffic("responseOverride").is_null() {
        trials
            .served("one failure too many", failing(retries + 1, first))
            .check([Check::Status(first), attempts(retries + 1)]);
        if !statuses.contains(&418) {
            trials.served("a status that is not retried", failing(1, 418)).check([Check::Status(418), attempts(1)]);
        }
    }
}

pub struct Timeout;

impl Feature for Timeout {
    fn unsteady_headers(&self) -> &'static [&'static str] {
        &["x-envoy-expected-rq-timeout", "grpc-timeout"]
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        // A rule's own timeouts take the policy's place.
        if !field::has(context.matched.rule.value, "timeouts")
            && let Some(timeout) = duration(&setting.value["http"]["requestTimeout"])
        {
            timeout_trials(timeout, context, trials);
        }
    }
}

/// One failure that a stand-in can cause for each status and trigger in `retryOn`.
fn retried_statuses(retry: &Value) -> Vec<u16> {
    if retry["retryOn"].is_null() {
        return vec![503];
    }
    let triggers: Vec<&str> = field::texts(retry, "retryOn.triggers[]").collect();
    let mut statuses = Vec::new();
    if triggers.is_empty() || triggers.contains(&"retriable-status-codes") {
        let listed = field::values(retry, "retryOn.httpStatusCodes[]").filter_map(field::port);
        statuses.extend(listed.filter(|status| *status >= 400));
    }
    for (trigger, status) in [("5xx", 500), ("gateway-error", 502), ("retriable-4xx", 409), ("reset", RESET)] {
        if triggers.contains(&trigger) && !statuses.contains(&status) {
            statuses.push(status);
        }
    }
    statuses
}

pub struct Retry;

impl Feature for Retry {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let retry = &*setting.value;
        if field::has(context.matched.rule.value, "retry") {
            return;
        }
        let statuses = retried_statuses(retry);

        let backoff = duration(&retry["perRetry"]["backOff"]["baseInterval"]);
        retry_trials(retry["numRetries"].as_u64().unwrap_or(DEFAULT_RETRIES), &statuses, backoff, context, trials);
    }
}
