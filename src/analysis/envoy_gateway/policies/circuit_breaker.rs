//! BackendTrafficPolicy `circuitBreaker`.

use std::time::Duration;

use serde_json::Value;

use crate::analysis::case::{Check, Sending};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trial, Trials};
use crate::model::backend::Protocol;
use crate::model::k8s::field;

pub const TERM: Term = Term::untried(
    "the circuit breaker",
    &["circuit_breakers", "max_requests_per_conn"],
    &["circuitBreaker", "connection"],
);

const LIMITS: [&str; 5] =
    ["maxConnections", "maxPendingRequests", "maxParallelRequests", "maxParallelRetries", "perEndpoint.maxConnections"];

/// Envoy's limit where the policy sets none.
const DEFAULT_LIMIT: u64 = 1024;

/// The highest limit that gatelab fills.
pub const MOST_AT_ONCE: u64 = 64;

/// Envoy lets each replica have one connection beyond a limit.
const BEYOND: u64 = 12;

/// How long the backend holds each of the requests that fill a limit.
const HELD: Duration = Duration::from_secs(2);

fn limit(breaker: &Value, key: &str) -> u64 {
    breaker[key].as_u64().unwrap_or(DEFAULT_LIMIT)
}

/// Whether the connections of gatelab's own requests could fill the listener's limit.
pub fn has_few_connections(context: &Context<'_>) -> bool {
    context.client_traffic("connection")["connectionLimit"]["value"].as_u64().is_some_and(|most| most < DEFAULT_LIMIT)
}

/// Whether a limit, a delay or an abort would spoil a sample that is sent while the manifests are as they are written.
pub fn spoils_samples(context: &Context<'_>) -> bool {
    let is_low = |key: &&str| limit(context.traffic("circuitBreaker"), key) < BEYOND;
    !context.traffic("rateLimit")["local"].is_null()
        || !context.traffic("faultInjection").is_null()
        || has_few_connections(context)
        || ["maxParallelRequests", "maxPendingRequests"].iter().any(is_low)
}

/// Adds a trial with more requests at once than a limit allows.
pub fn overflow<'t>(purpose: &str, allowed: u64, context: &Context<'_>, trials: &'t mut Trials) -> &'t mut Trial {
    let mut case = context.held_for(HELD).sent(Sending::Together((allowed + BEYOND) as usize));
    // Those that wait in the queue are not waited for.
    case.request.deadline = 2 * HELD;
    trials.checked(purpose, case).check([Check::TurnsAway(HELD)])
}

/// Whether the circuit breaker on a rule may keep Envoy from retrying a request.
pub fn may_stop_retries(context: &Context<'_>) -> bool {
    let breaker = context.traffic("circuitBreaker");
    field::has(breaker, "retryBudget") || breaker["maxParallelRetries"] == 0
}

pub struct CircuitBreaker;

impl Feature for CircuitBreaker {
    /// Probes are sent in parallel, and would trip a low limit.
    fn relax(&self, policy: &mut Edit) {
        for limit in LIMITS {
            policy.raise(&format!("spec.circuitBreaker.{limit}"), 256);
        }
    }

    fn relaxes_clusters(&self) -> bool {
        true
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let [connections, pending, parallel] =
            ["maxConnections", "maxPendingRequests", "maxParallelRequests"].map(|key| limit(&setting.value, key));
        let [backend] = context.expected.targets() else { return };
        let is_disturbed = !context.traffic("rateLimit")["local"].is_null()
            || !context.traffic("responseOverride").is_null()
            || has_few_connections(context);
        if !context.is_proxied() || is_disturbed {
            return;
        }
        // Over HTTP/2, one connection takes any number of requests.
        let queued = if backend.protocol == Some(Protocol::Http) { connections + pending } else { u64::MAX };
        let purpose = "more requests than the circuit breaker allows";
        let trial = match parallel.min(queued) {
            // Zero does not mean "no limit": every request gets 503, and the match's own request reports that.
            _ if parallel == 0 || pending == 0 => return,
            allowed @ ..=MOST_AT_ONCE => overflow(purpose, allowed, context, trials),
            _ => return,
        };
        if parallel <= queued {
            trial.shows(&["maxParallelRequests"]);
        }
        if queued <= parallel {
            trial.shows(&["maxConnections", "maxPendingRequests"]);
        }
    }
}
