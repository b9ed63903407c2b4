//! Whether an answer is the one that its probe asks for, and who gave it if not.

use super::checks::{self, Unmet};
use super::{ALPN, Answer, LOGIN, Observed, Status};
use crate::analysis::case::{Check, Expected};
use crate::analysis::probes::{Probe, Responder};
use crate::model::k8s::ObjectKey;

/// How the response code details begin where a request had passed every policy, and Envoy could not deliver it.
const UNDELIVERED: [&str; 4] = ["route_not_found", "cluster_not_found", "no_healthy_upstream", "upstream_reset"];

/// How the response code details of Envoy's other errors begin.
const OTHER_ERRORS: [&str; 5] = ["upstream_", "response_timeout", "http1.", "http2.", "filter_chain"];

#[derive(Debug, PartialEq)]
pub enum Verdict {
    AsAsked,
    /// A policy answered in the rule's place, as it may.
    Intercepted(ObjectKey),
    /// A policy refused a request that has what it asks for.
    Refused(ObjectKey),
    /// A request that should be stopped got through.
    NotEnforced(String),
    /// The right server answered, but not with what the manifests say.
    Wrong(Flaw, String),
    Inconclusive(String),
    /// Something answered, and nothing says which backend.
    Anonymous,
    /// These weighted backends got no request.
    Unreached(Vec<String>),
    /// Another rule answered.
    Elsewhere,
    Unexpected,
}

/// What is wrong with an answer, where that decides the remedy.
#[derive(Debug, PartialEq)]
pub enum Flaw {
    Login,
    /// TLS did not agree on HTTP/2.
    Alpn,
    Other,
}

pub fn judge(probe: &Probe, answer: &Answer) -> Verdict {
    if let Some(step) = answer.facts.get(LOGIN) {
        return if probe.rule.is_admitted {
            Verdict::Wrong(Flaw::Login, format!("the login fails: {step}"))
        } else {
            Verdict::Inconclusive(step.clone())
        };
    }
    if log_names_another_rule(probe, answer) && !matches!(probe.expected, Expected::Checked) {
        return Verdict::Elsewhere;
    }
    let mut verdicts = answer.replies.iter().map(|reply| judge_reply(probe, answer, reply));
    if let Some(verdict) = verdicts.find(|verdict| *verdict != Verdict::AsAsked) {
        return verdict;
    }
    for check in &probe.checks {
        let flaw = if matches!(check, Check::Fact(ALPN, _)) { Flaw::Alpn } else { Flaw::Other };
        match checks::unmet(check, &probe.rule, answer) {
            Some(Unmet::Wrong(how)) => return Verdict::Wrong(flaw, how),
            Some(Unmet::Open(how)) => return Verdict::NotEnforced(how),
            Some(Unmet::Inconclusive(why)) => return Verdict::Inconclusive(why),
            None => {}
        }
    }
    let unreached = unreached_backends(probe, answer);
    if unreached.is_empty() { Verdict::AsAsked } else { Verdict::Unreached(unreached) }
}

/// The access log is better evidence than the name of the backend, which two rules may share.
fn log_names_another_rule(probe: &Probe, answer: &Answer) -> bool {
    let logged = answer.log.as_ref().and_then(|log| log.rule());
    logged.is_some_and(|rule| rule.index.is_some() && rule.prefix() != probe.rule.envoy_route)
}

/// The names of the backends that a match's own probe should have reached, and did not.
fn unreached_backends(probe: &Probe, answer: &Answer) -> Vec<String> {
    let Expected::Backends { targets, pinned: false, .. } = &probe.expected else { return Vec::new() };
    if probe.purpose.is_some() {
        return Vec::new();
    }
    let mut names = Vec::new();
    for target in targets.iter() {
        if answer.replies.iter().all(|reply| reply.backend.as_ref() != Some(&target.service)) {
            names.push(probe.rule.name_of(&target.key));
        }
    }
    names
}

/// The verdict on a request that a policy answered in the rule's place.
fn answered_by_policy(probe: &Probe, responder: &Responder) -> Verdict {
    let policy = responder.subject.object.clone();
    let should_pass = probe.rule.is_admitted && !matches!(probe.expected, Expected::Denied);
    if responder.is_access_control && should_pass { Verdict::Refused(policy) } else { Verdict::Intercepted(policy) }
}

fn judge_reply(probe: &Probe, answer: &Answer, reply: &Observed) -> Verdict {
    let rule = &probe.rule;
    let details = answer.log.as_ref().map_or("", |log| &log.details);
    let begins = |starts: &[&str]| starts.iter().any(|start| details.starts_with(start));
    let is_from_envoy_itself = begins(&UNDELIVERED) || begins(&OTHER_ERRORS);

    // The policies that may have given this reply, each found by another kind of evidence.
    let responders = || rule.responders.iter();
    let by_details = responders().find(|it| it.responses.details.iter().any(|part| details.contains(part)));
    let by_status =
        responders().find(|it| matches!(reply.status, Status::Http(code) if it.responses.statuses.contains(&code)));
    let by_refusal = responders().find(|it| it.is_access_control && !rule.is_admitted);
    let by_elimination = responders().find(|it| it.responses.any && !details.is_empty() && !is_from_envoy_itself);

    match (&probe.expected, &reply.backend, &reply.status) {
        (Expected::Checked, ..) => Verdict::AsAsked,
        (Expected::Denied, Some(backend), _) => {
            Verdict::NotEnforced(format!("it reached the backend {}", rule.name_of(backend)))
        }
        (Expected::Denied, _, status) if begins(&["direct_response", "via_upstream"]) => {
            Verdict::NotEnforced(format!("the rule answered it with {status}"))
        }
        (Expected::Denied, _, Status::TimedOut | Status::NoProxy) => Verdict::Unexpected,
        (Expected::Denied, ..) if begins(&UNDELIVERED) && by_details.is_none() => Verdict::Unexpected,
        (Expected::Denied, ..) => match by_details {
            // Another policy stopped the request, so the one under test never saw it.
            Some(responder) if responder.subject != probe.subjects[0] => answered_by_policy(probe, responder),
            _ => Verdict::AsAsked,
        },
        (_, Some(backend), _) if rule.targets.iter().any(|target| target.service == *backend) => Verdict::AsAsked,
        (_, Some(_), _) => Verdict::Elsewhere,
        (_, _, Status::Http(_) | Status::Grpc(_)) if let Some(responder) = by_details.or(by_status) => {
            answered_by_policy(probe, responder)
        }
        // A connection that an authorization rule refuses has no entry in the access log that gatelab can find.
        (_, _, Status::Refused | Status::Broken) if let Some(responder) = by_refusal => {
            answered_by_policy(probe, responder)
        }
        (Expected::Status(wanted), _, Status::Http(code)) if wanted == code => Verdict::AsAsked,
        (Expected::Redirect, _, Status::Http(300..400)) => Verdict::AsAsked,
        (Expected::Nothing, _, Status::Http(400..) | Status::Grpc(_) | Status::Refused) => Verdict::AsAsked,
        (Expected::Backends { anonymous: true, .. }, _, Status::Http(..404)) => Verdict::Anonymous,
        _ => by_elimination.map_or(Verdict::Unexpected, |responder| answered_by_policy(probe, responder)),
    }
}
