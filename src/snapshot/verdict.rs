//! Whether an answer is the one that its probe's rule asks for, and who gave it if not.

use super::answer::Observed;
use super::{Answer, Status};
use crate::case::Expected;
use crate::envoy_gateway::policies::Responses;
use crate::k8s::ObjectKey;
use crate::probes::Probe;

/// How the response code details begin where Envoy itself could not serve a request.
const ENVOYS_ERRORS: [&str; 8] = [
    "route_not_found",
    "cluster_not_found",
    "no_healthy_upstream",
    "upstream_",
    "response_timeout",
    "http1.",
    "http2.",
    "filter_chain",
];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    AsAsked,
    /// A policy answered, so the backend was not reached.
    Intercepted(ObjectKey),
    /// Something answered, and nothing says which backend.
    Anonymous,
    /// These weighted backends got no request.
    Unreached(Vec<String>),
    /// Another rule answered.
    Elsewhere,
    Unexpected,
}

pub fn judge(probe: &Probe, answer: &Answer) -> Verdict {
    // What Envoy logged outranks the backend's name, which two rules may share.
    if answer.log.as_ref().is_some_and(|log| log.rule().is_some() && !log.route.starts_with(&probe.rule.envoy_route)) {
        return Verdict::Elsewhere;
    }
    let mut verdicts = answer.replies.iter().map(|reply| judge_reply(probe, answer, reply));
    if let Some(verdict) = verdicts.find(|verdict| *verdict != Verdict::AsAsked) {
        return verdict;
    }
    let Expected::Backends { targets, pinned: false, .. } = &probe.expected else { return Verdict::AsAsked };
    let missed = targets
        .iter()
        .filter(|target| answer.replies.iter().all(|reply| reply.backend.as_ref() != Some(&target.service)));
    match missed.map(|target| probe.rule.name_of(&target.key)).collect::<Vec<String>>() {
        names if names.is_empty() => Verdict::AsAsked,
        names => Verdict::Unreached(names),
    }
}

fn judge_reply(probe: &Probe, answer: &Answer, reply: &Observed) -> Verdict {
    let details = answer.log.as_ref().map_or("", |log| &log.details);
    let is_own = |responses: &Responses| {
        responses.details.iter().any(|part| details.contains(part))
            || matches!(reply.status, Status::Http(code) if responses.statuses.contains(&code))
    };
    let policy = |test: &dyn Fn(&Responses) -> bool| {
        probe
            .rule
            .responses
            .iter()
            .find(|(_, responses)| test(responses))
            .map(|(policy, _)| Verdict::Intercepted(policy.clone()))
    };
    let by_patch = || {
        let is_error = details.is_empty() || ENVOYS_ERRORS.iter().any(|start| details.starts_with(start));
        policy(&|responses| responses.any && !is_error)
    };
    match (&probe.expected, &reply.backend, &reply.status) {
        (expected, Some(backend), _) if expected.targets().iter().any(|target| target.service == *backend) => {
            Verdict::AsAsked
        }
        (_, Some(_), _) => Verdict::Elsewhere,
        (_, _, Status::Http(_) | Status::Grpc(_)) if let Some(intercepted) = policy(&is_own) => intercepted,
        (Expected::Status(wanted), _, Status::Http(code)) if wanted == code => Verdict::AsAsked,
        (Expected::Redirect, _, Status::Http(300..400)) => Verdict::AsAsked,
        (Expected::Nothing, _, Status::Http(400..) | Status::Grpc(_) | Status::Refused) => Verdict::AsAsked,
        (Expected::Backends { anonymous: true, .. }, _, Status::Http(..404)) => Verdict::Anonymous,
        _ => by_patch().unwrap_or(Verdict::Unexpected),
    }
}
