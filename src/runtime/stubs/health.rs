//! The answers to Envoy's active health checks.

use std::io;

use http::header::USER_AGENT;
use http::request::Parts;

use super::grpc;
use super::replica::Visit;
use super::web::{StubResponse, host, target, text};
use crate::model::backend::{Behavior, HealthCheck, UNHEALTHY_REPLICA};

/// `None` leaves the request to the echo, which also passes a gRPC health check. An error resets it.
pub fn answer(visit: &Visit, behavior: &Behavior, request: &Parts) -> io::Result<Option<StubResponse>> {
    if behavior.health_checks.is_empty() || request.headers.get(USER_AGENT).is_none_or(|agent| agent != "Envoy/HC") {
        return Ok(None);
    }
    let is_this = |check: &&HealthCheck| {
        check.method == request.method.as_str()
            && check.path == target(request)
            && check.host.as_ref().is_none_or(|wanted| *wanted == host(request))
    };
    match behavior.health_checks.iter().find(is_this) {
        Some(_) if visit.replica.number == UNHEALTHY_REPLICA => Err(io::ErrorKind::ConnectionReset.into()),
        Some(_) if grpc::is_grpc(request) => Ok(None),
        Some(check) => Ok(Some(text(check.status, &check.body))),
        None => Err(io::ErrorKind::ConnectionReset.into()),
    }
}
