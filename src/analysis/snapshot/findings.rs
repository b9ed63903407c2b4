//! The findings that follow from probes' answers.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::{Answer, Flaw, Judged, MaskedAnswer, Verdict};
use crate::analysis::case::Expected;
use crate::analysis::envoy_gateway::resource_name::RuleId;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probe;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::ObjectKey;
use crate::model::secrets;

const READ_THE_LOG: &str = "run again with --keep, and read the proxy's log with `gatelab logs`";

/// `faulty` has the objects with an error, which explains any wrong answer that depends on them.
pub fn of_answers(desired: &Desired, judged: &[Judged<'_>], faulty: &HashSet<&ObjectKey>) -> Vec<Finding> {
    let is_sound =
        |verdict: &Verdict| matches!(verdict, Verdict::AsAsked | Verdict::Unreached(_) | Verdict::Intercepted(_));
    let own = judged.iter().filter(|(probe, _, verdict)| probe.purpose.is_none() && !is_sound(verdict));
    let broken: HashSet<_> = own.map(|(probe, ..)| Arc::as_ptr(&probe.rule)).collect();
    let mut findings = Vec::new();
    let mut reported = HashSet::new();
    for (probe, answer, verdict) in judged {
        let rule = &probe.rule;
        let is_explained = rule.depends_on.iter().any(|key| faulty.contains(key));
        let (finding, object, field) = match (&probe.purpose, probe.subjects.first()) {
            (Some(_), Some(subject)) => {
                // If the match's own request fails, a trial adds something only by getting through.
                let got_through = matches!(verdict, Verdict::NotEnforced(_))
                    && answer.replies.iter().any(|reply| reply.backend.is_some());
                let adds_nothing = if got_through {
                    faulty.contains(&subject.object)
                } else {
                    is_explained || broken.contains(&Arc::as_ptr(rule))
                };
                if adds_nothing {
                    continue;
                }
                (of_trial(probe, answer, verdict), &subject.object, &subject.field)
            }
            _ => (of_match(probe, answer, verdict, is_explained), &rule.route, &rule.field),
        };
        if let Some(finding) = finding
            && reported.insert((object, field, finding.code, finding.severity))
        {
            findings.push(desired.located(finding, object, field));
        }
    }
    findings
}

/// Envoy's response code details, to go at the end of a message.
fn logged(answer: &Answer) -> String {
    match &answer.log {
        Some(log) => format!(" (Envoy logged {})", secrets::cut(&log.details, 120)),
        None => String::new(),
    }
}

/// The finding on a probe that tests one setting of a policy or a filter.
fn of_trial(probe: &Probe, answer: &Answer, verdict: &Verdict) -> Option<Finding> {
    let tried = probe.to_string();
    let got = MaskedAnswer::new(probe, answer);
    let unexpected = |message: String| {
        Some(Finding::new(
            Code::UnexpectedAnswer,
            message,
            "change the setting, or find what overrides it: a patch, a script or a fault of this release",
        ))
    };
    match verdict {
        Verdict::NotEnforced(how) => {
            let message = format!("{tried} should be stopped, but {how}");
            Some(Finding::new(
                Code::PolicyNotEnforced,
                message,
                "look for a patch or a nearer policy that undoes it; else it is a fault of this release",
            ))
        }
        Verdict::Wrong(_, how) => unexpected(format!("{tried} got \"{got}\": {how}")),
        Verdict::Refused(policy) => {
            unexpected(format!("{tried} should be served, but {policy} answered {}{}", got.status(), logged(answer)))
        }
        Verdict::Unexpected => unexpected(format!("{tried} got \"{got}\"{}", logged(answer))),
        _ => None,
    }
}

/// The finding on a match's own probe. `explained` says that an object that the rule depends on has an error.
fn of_match(probe: &Probe, answer: &Answer, verdict: &Verdict, explained: bool) -> Option<Finding> {
    let case = &probe.case;
    let got = MaskedAnswer::new(probe, answer);
    let backends = probe.rule.target_names().iter().join(", ");
    let due = if backends.is_empty() { "the rule's own answer".into() } else { format!("the backend {backends}") };
    let unprobed = |message: String, remedy: &str| Some(Finding::new(Code::NotProbed, message, remedy));
    let unexpected =
        |message: String, remedy: &str| (!explained).then(|| Finding::new(Code::UnexpectedAnswer, message, remedy));
    if answer.loops {
        return Some(redirect_loop(probe, answer));
    }
    match verdict {
        Verdict::AsAsked | Verdict::Intercepted(_)
            if matches!(probe.expected, Expected::Nothing) && !answer.is_served() && !probe.rule.is_recomputed =>
        {
            let message = format!(
                "the rule has no backend with a weight, no redirect and no direct response, so {} can only fail",
                case.request
            );
            (!explained).then(|| {
                Finding::new(Code::NoBackend, message, "add backendRefs, or a directResponse if an error is meant")
            })
        }
        Verdict::AsAsked | Verdict::NotEnforced(_) => None,
        Verdict::Intercepted(policy) => unprobed(
            format!("{policy} answered {} with {}, so {due} was not probed", case.request, got.status()),
            "make sure that the policy is meant to stop such a request",
        ),
        Verdict::Inconclusive(why) => {
            unprobed(format!("{due} was not probed: {why}"), "send a request of your own from a scenario")
        }
        Verdict::Anonymous => unprobed(
            format!(
                "{} was answered {got}, but an echo server does not say its name in answer to that request, so {due} is unconfirmed",
                case.request
            ),
            "",
        ),
        Verdict::Unreached(names) => unprobed(
            format!("no request for {} reached the backend {}", case.request, names.join(", ")),
            "check its weight and the load balancer's settings",
        ),
        Verdict::Elsewhere => Some(taken_by_another_rule(probe, answer, explained)),
        Verdict::Wrong(Flaw::Alpn, how) => unexpected(
            format!("{case}: {how}, so gRPC clients will not connect"),
            "give the listener a certificate and host name that no other on its port shares, or set tls.alpnProtocols in a ClientTrafficPolicy",
        ),
        Verdict::Wrong(Flaw::Login, how) => unexpected(
            format!("{}: {how}", case.request),
            "make redirectURL (by default /oauth2/callback) a path of a route that has this policy",
        ),
        Verdict::Wrong(Flaw::Other, how) => unexpected(
            format!("{case} got \"{got}\": {how}"),
            "look for a patch that changes it; else it is a fault of this release",
        ),
        Verdict::Refused(policy) => unexpected(
            format!("{case} has what {policy} asks for, and got {}{}", got.status(), logged(answer)),
            READ_THE_LOG,
        ),
        Verdict::Unexpected => unexpected(
            format!(
                "{case} got \"{got}\" where {due} should have answered, and no status condition says why{}",
                logged(answer)
            ),
            READ_THE_LOG,
        ),
    }
}

fn redirect_loop(probe: &Probe, answer: &Answer) -> Finding {
    let locations = answer.location().into_iter().chain(answer.redirects.iter().map(String::as_str));
    let message = format!("{} is redirected without end: to {}", probe.case.request, locations.take(3).join(", then "));
    let remedy = "attach the rule only to the listener or path that it redirects from, or change where it leads";
    Finding::new(Code::RedirectLoop, message, remedy)
}

fn taken_by_another_rule(probe: &Probe, answer: &Answer, explained: bool) -> Finding {
    let rule = match answer.log.as_ref().and_then(|log| log.rule()) {
        Some(RuleId { route, index: Some(index) }) => format!("rules[{index}] of {}/{}", route.namespace, route.name),
        _ => "another rule".into(),
    };
    let got = MaskedAnswer::new(probe, answer);
    let from = got.backend().map(|backend| format!(" from {backend}")).unwrap_or_default();
    let message = format!("{} should be this rule's, but {rule} took it and answered {got}{from}", probe.case);
    let remedy = "look for a policy that changes the request before it is routed, or a match that takes precedence";
    let code = if explained || probe.rule.is_recomputed { Code::NotProbed } else { Code::UnexpectedAnswer };
    Finding::new(code, message, remedy)
}
