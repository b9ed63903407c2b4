//! BackendTrafficPolicy `circuitBreaker`.

use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::Context;
use crate::model::k8s::field;

pub const TERM: Term = Term::untried(
    "the circuit breaker",
    &["circuit_breakers", "max_requests_per_conn"],
    &["circuitBreaker", "connection"],
);

const LIMITS: [&str; 5] =
    ["maxConnections", "maxPendingRequests", "maxParallelRequests", "maxParallelRetries", "perEndpoint.maxConnections"];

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
}
