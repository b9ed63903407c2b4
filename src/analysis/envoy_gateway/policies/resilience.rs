//! Timeouts and retries, which a BackendTrafficPolicy or a route's own rule can set.

use std::time::Duration;

use serde_json::Value;

use super::{circuit_breaker, request_buffer};
use crate::analysis::case::{Check, Sending};
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Fields, LONGEST_WAIT, MARGIN, Trials, duration, would_take};
use crate::model::backend::{ATTEMPT_HEADER, Steering};
use crate::model::k8s::field;

pub const RETRY_TERM: Term = Term::untried("retries", &["retry_policy"], &["retry"]);

pub const TIMEOUT_TERM: Term =
    Term::untried("a timeout", &["timeout", "duration"], &["timeout", "timeouts", "connection"]);

/// How often Envoy Gateway has a request retried if the manifests give no number.
pub const DEFAULT_RETRIES: u64 = 2;

/// Envoy's timeout for a whole request.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

/// In place of a status, this has a stand-in backend reset the connection.
const RESET: u16 = 0;

/// Below this, a busy machine cannot be sure to stay within a timeout.
const SHORTEST_MET: Duration = Duration::from_secs(1);

/// The time after which the first of a rule's timeouts cuts off a backend that says nothing.
fn first_timeout(context: &Context<'_>) -> Option<Duration> {
    let own = &context.matched.rule.value["timeouts"];
    let http = &context.traffic("timeout")["http"];
    let of_request = if own.is_null() { &http["requestTimeout"] } else { &own["request"] };
    let timeouts = [
        of_request,
        &own["backendRequest"],
        &http["maxStreamDuration"],
        &http["streamIdleTimeout"],
        &context.traffic("retry")["perRetry"]["timeout"],
        &context.client_traffic("timeout")["http"]["streamIdleTimeout"],
    ];
    timeouts.into_iter().filter_map(duration).min()
}

/// Tries a timeout from both sides. `status` is Envoy's answer when it runs out, where that is sure.
pub fn timeout_trials(
    timeout: Duration,
    status: Option<u16>,
    fields: Fields,
    context: &Context<'_>,
    trials: &mut Trials,
) {
    let name = fields[0].rsplit('.').next().unwrap_or_default();
    let purpose = format!("a backend slower than `{name}`");
    if timeout > LONGEST_WAIT {
        return trials.skip(purpose, would_take(timeout));
    }
    if !context.is_proxied() {
        return;
    }
    let is_first = first_timeout(context).is_none_or(|first| first >= timeout);
    let is_retried = !context.traffic("retry").is_null() || field::has(context.matched.rule.value, "retry");
    if !is_first && !is_retried {
        return trials.skip(purpose, "a shorter timeout ends the request first");
    }
    let mut case = context.held_for(timeout + MARGIN);
    // Each attempt may run into it.
    case.request.deadline += if is_retried { DEFAULT_TIMEOUT } else { Duration::ZERO };
    let too_slow = trials.denied(purpose, case).shows(fields);
    if context.traffic("responseOverride").is_null() && is_first {
        too_slow.check(status.map(Check::Status));
    }
    if timeout >= SHORTEST_MET && is_first {
        trials.served(format!("a backend within `{name}`"), context.held_for(timeout / 4));
    }
}

/// Tries the timeout of each attempt, if all attempts together are quick enough.
pub fn attempt_timeout_trials(
    timeout: Duration,
    retries: u64,
    fields: Fields,
    context: &Context<'_>,
    trials: &mut Trials,
) {
    let all_attempts = timeout.saturating_mul(retries.min(100) as u32 + 1);
    if all_attempts > LONGEST_WAIT {
        trials.skip("a backend slower than each attempt's timeout", would_take(all_attempts));
    } else {
        timeout_trials(timeout, None, fields, context, trials);
    }
}

/// Tries the timeout of an authorizer or a processor from both sides.
pub fn slow_server_trials(
    server: &str,
    timeout: Duration,
    fails_open: bool,
    fields: Fields,
    context: &Context<'_>,
    trials: &mut Trials,
) {
    let purpose = format!("{server} slower than its timeout");
    if timeout > LONGEST_WAIT {
        return trials.skip(purpose, would_take(timeout));
    }
    // Where it fails open, the request is served either way.
    if fails_open || context.method().is_none() || circuit_breaker::spoils_samples(context) {
        return;
    }
    trials.denied(purpose, context.checked_slowly(timeout + MARGIN)).shows(fields);
    if timeout >= SHORTEST_MET {
        trials.served(format!("{server} within its timeout"), context.checked_slowly(timeout / 4));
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
    fields: Fields,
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
            .check([Check::Status(200), attempts(retries + 1)])
            .shows(fields);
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
        let http = &setting.value["http"];
        // A rule's own timeouts take the policy's place.
        if !field::has(context.matched.rule.value, "timeouts")
            && let Some(timeout) = duration(&http["requestTimeout"])
        {
            timeout_trials(timeout, Some(504), &["http.requestTimeout"], context, trials);
        }
        if let Some(timeout) = duration(&http["maxStreamDuration"]) {
            timeout_trials(timeout, None, &["http.maxStreamDuration"], context, trials);
        }
        if let Some(timeout) = duration(&http["streamIdleTimeout"]) {
            timeout_trials(timeout, None, &["http.streamIdleTimeout"], context, trials);
        }
    }
}

pub struct ClientTimeout;

impl Feature for ClientTimeout {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let http = &setting.value["http"];
        if !field::has(context.traffic("timeout"), "http.streamIdleTimeout")
            && let Some(timeout) = duration(&http["streamIdleTimeout"])
            // With a timeout on the route, Envoy Gateway gives it an idle timeout of its own.
            && !field::has(context.matched.rule.value, "timeouts")
            && !field::has(context.traffic("timeout"), "http.requestTimeout")
        {
            timeout_trials(timeout, None, &["http.streamIdleTimeout"], context, trials);
        }
        let Some(timeout) = duration(&http["requestReceivedTimeout"]) else { return };
        let purpose = "a body that never comes";
        if timeout > LONGEST_WAIT {
            return trials.skip(purpose, would_take(timeout));
        }
        let Some(case) = request_buffer::with_a_method_for_a_body(context) else { return };
        if !context.is_proxied() || case.login.is_some() {
            return;
        }
        // Only HTTP/1.1 lets a client promise a body and not send it.
        let mut case = case.with_header("content-length", "1").sent(Sending::Together(1));
        case.request.deadline += timeout;
        if let Some(tls) = &mut case.request.tls {
            tls.alpn = Some(vec!["http/1.1".into()]);
        }
        trials.checked(purpose, case).check([Check::Status(408).hoped()]).shows(&["http.requestReceivedTimeout"]);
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
        let retries = retry["numRetries"].as_u64().unwrap_or(DEFAULT_RETRIES);
        retry_trials(retries, &statuses, backoff, &["numRetries", "retryOn"], context, trials);
        if let Some(timeout) = duration(&retry["perRetry"]["timeout"]) {
            attempt_timeout_trials(timeout, retries, &["perRetry.timeout"], context, trials);
        }
    }
}
