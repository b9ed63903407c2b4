//! Timeouts and retries, which a BackendTrafficPolicy or a route's own rule can set.

use std::time::Duration;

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
    let has_own_tries = field::has(context.traffic("retry"), "perRetry.timeout");
    if context.is_proxied() {
        trials
            .denied(purpose, delayed(timeout + MARGIN))
            .check(context.traffic("responseOverride").is_null().then_some(Check::Status(504)));
    }
    if context.is_proxied() && timeout >= Duration::from_secs(1) && !has_own_tries {
        trials.served("a backend within the timeout", delayed(timeout / 4));
    }
}

/// `statuses` are those that are retried, where 0 is a reset.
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
    let base = backoff.unwrap_or(Duration::from_millis(25));
    let waits: Duration =
        (0..retries.min(100) as u32).map(|retry| base * (2_u32.saturating_pow(retry + 1) - 1).min(10)).sum();
    let timeouts =
        [&context.matched.rule.value["timeouts"]["request"], &context.traffic("timeout")["http"]["requestTimeout"]];
    let limit = timeouts.into_iter().find_map(duration).map_or(LONGEST_WAIT, |timeout| LONGEST_WAIT.min(timeout / 2));
    // A mirror's copies would count as attempts.
    if !context.is_proxied() || context.matched.rule.has_filter("requestMirror") {
        return;
    }
    let (Some(&first), true) = (statuses.first(), waits <= limit) else {
        return trials.skip("retries", "they take too long, or follow no failure that a stand-in can cause");
    };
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
        let failure = if status == 0 { "resets".into() } else { format!("answers of {status}") };
        trials
            .served(format!("{retries} {failure}"), failing(retries, status))
            .check([Check::Status(200), attempts(retries + 1)]);
    }
    if first != 0 && context.traffic("responseOverride").is_null() {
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
        if let Some(timeout) = duration(&setting.value["http"]["requestTimeout"])
            .filter(|_| !field::has(context.matched.rule.value, "timeouts"))
        {
            timeout_trials(timeout, context, trials);
        }
    }
}

pub struct Retry;

impl Feature for Retry {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let retry = &*setting.value;
        if field::has(context.matched.rule.value, "retry") {
            return;
        }
        let triggers: Vec<&str> = field::texts(retry, "retryOn.triggers[]").collect();
        let mut statuses: Vec<u16> = Vec::from_iter(retry["retryOn"].is_null().then_some(503));
        if triggers.is_empty() || triggers.contains(&"retriable-status-codes") {
            statuses.extend(
                field::values(retry, "retryOn.httpStatusCodes[]")
                    .filter_map(field::port)
                    .filter(|status| *status >= 400),
            );
        }
        for (trigger, status) in [("5xx", 500), ("gateway-error", 502), ("retriable-4xx", 409), ("reset", 0)] {
            statuses.extend((triggers.contains(&trigger) && !statuses.contains(&status)).then_some(status));
        }
        let backoff = duration(&retry["perRetry"]["backOff"]["baseInterval"]);
        retry_trials(retry["numRetries"].as_u64().unwrap_or(DEFAULT_RETRIES), &statuses, backoff, context, trials);
    }
}
