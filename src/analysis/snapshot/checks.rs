//! Whether what a probe checks is true of its answer.

use std::time::Duration;

use itertools::Itertools;

use super::{Answer, Observed, Status, split};
use crate::analysis::case::{Check, Mask, Replicas, VARIES, Want};
use crate::analysis::probes::Rule;
use crate::model::secrets;

/// The chance that a correct split is reported as wrong. It is tiny because one run can judge thousands of splits.
const FALSE_ALARMS: f64 = 1e-8;

/// How a check failed.
#[derive(Debug, PartialEq)]
pub enum Unmet {
    Wrong(String),
    /// Requests got through that should have been stopped.
    Open(String),
    /// The answer does not tell.
    Inconclusive(String),
}

pub fn unmet(check: &Check, rule: &Rule, answer: &Answer) -> Option<Unmet> {
    match check {
        Check::Fact(name, want) => differs(name, want, answer.facts.get(*name).map(String::as_str)).map(Unmet::Wrong),
        Check::Shares => shares(rule, answer).map(Unmet::Wrong),
        Check::Limit { allowed, per_second } => limit(*allowed, *per_second, answer),
        Check::Of(service, check) => {
            let mut own = answer.replies.iter().filter(|reply| reply.backend.as_ref() == Some(service));
            own.find_map(|reply| wrong_reply(check, reply)).map(Unmet::Wrong)
        }
        Check::Client(address) => match &answer.log {
            Some(log) => {
                differs("the client's address", &Want::Is(address.to_string()), Some(&log.client)).map(Unmet::Wrong)
            }
            None => Some(Unmet::Inconclusive("Envoy did not log the request".into())),
        },
        Check::Replicas(wanted) => replicas(wanted, answer).map(Unmet::Wrong),
        Check::AllServed => {
            let refused = answer.samples() - answer.delivered();
            (refused > 0).then(|| Unmet::Wrong(format!("{refused} of {} requests were refused", answer.samples())))
        }
        Check::TurnsAway(held) => turned_away(*held, answer),
        Check::TakesAtLeast(least) => (answer.seconds < least.as_secs_f64())
            .then(|| Unmet::Wrong(format!("it took less than {}", humantime::format_duration(*least)))),
        Check::Scripted(script) => (!shows_script(script, answer))
            .then(|| Unmet::Inconclusive("it runs, but no header that it sets was seen".into())),
        Check::Hoped(check) => match unmet(check, rule, answer)? {
            Unmet::Wrong(how) | Unmet::Open(how) | Unmet::Inconclusive(how) => Some(Unmet::Inconclusive(how)),
        },
        check => answer.replies.iter().find_map(|reply| wrong_reply(check, reply)).map(Unmet::Wrong),
    }
}

fn replicas(wanted: &Replicas, answer: &Answer) -> Option<String> {
    let used = &answer.replicas;
    let size: usize = used.values().sum();
    match wanted {
        Replicas::One => (used.len() != 1).then(|| "equal requests went to several replicas".into()),
        Replicas::Several => (used.len() < 2).then(|| "all requests went to one replica".into()),
        Replicas::AtMost { replica, requests } => (used.get(replica).is_some_and(|got| got > requests))
            .then(|| "the failing replica kept getting requests".into()),
        Replicas::ByZone { zones, weights } => {
            let total: u64 = weights.iter().map(|(_, weight)| weight).sum();
            let is_off = |(zone, weight): &&(String, u64)| {
                let own = used.iter().filter(|(replica, _)| zones.get(**replica as usize) == Some(zone));
                let share = *weight as f64 / total as f64;
                !split::expected_counts(size, share, FALSE_ALARMS).contains(&own.map(|(_, count)| count).sum())
            };
            weights.iter().find(is_off).map(|(zone, _)| format!("the zone {zone} did not get the share of its weight"))
        }
    }
}

/// On a busy machine, the first requests may be over before the last have started.
fn turned_away(held: Duration, answer: &Answer) -> Option<Unmet> {
    let is_refusal = |reply: &Observed| {
        reply.backend.is_none() && matches!(reply.status, Status::Http(503) | Status::Refused | Status::Broken)
    };
    if answer.replies.iter().any(is_refusal) {
        None
    } else if answer.delivered() == answer.samples() && answer.seconds < 2.0 * held.as_secs_f64() {
        Some(Unmet::Open(format!("all {} requests were served at once", answer.samples())))
    } else {
        Some(Unmet::Inconclusive("the requests did not overlap".into()))
    }
}

fn shows_script(script: &str, answer: &Answer) -> bool {
    let mut mask = Mask::default();
    mask.script(script);
    let mut headers = answer.replies.iter().flat_map(|reply| reply.headers.iter().chain(&reply.received));
    answer.log.as_ref().is_some_and(|log| log.details.contains("lua_response"))
        || headers.any(|(name, value)| mask.response.get(name).is_some_and(|source| source.stable(value) != VARIES))
}

/// Says what is wrong with one reply, if anything is.
fn wrong_reply(check: &Check, reply: &Observed) -> Option<String> {
    match check {
        Check::Status(code) => {
            (reply.status != Status::Http(*code)).then(|| format!("the status is {}, not {code}", reply.status))
        }
        Check::Header(name, want) => {
            differs(&format!("the header {name}"), want, reply.headers.get(name).map(String::as_str))
        }
        Check::Body(body) => (reply.body != *body).then(|| format!("the body is {:?}", secrets::cut(&reply.body, 80))),
        Check::Location(accepted) => wrong_location(accepted, reply),
        // The other checks are about what a backend received. A redirect or a direct response reaches no backend.
        _ if reply.path.is_empty() => None,
        Check::Received(name, want) => {
            differs(&format!("the received header {name}"), want, reply.received.get(name).map(String::as_str))
        }
        Check::Path(want) => differs("the received path", want, Some(without_query(&reply.path))),
        Check::Host(host) => differs("the received host", &Want::Is(host.clone()), Some(&reply.host)),
        Check::Protocol(version) => {
            differs("the protocol to the backend", &Want::Is((*version).into()), Some(&reply.protocol))
        }
        _ => None,
    }
}

/// Any of the accepted locations is right. The message names the first.
fn wrong_location(accepted: &[String], reply: &Observed) -> Option<String> {
    let location = reply.headers.get("location").map(|location| without_query(location));
    if accepted.iter().any(|accepted| location == Some(accepted.as_str())) {
        return None;
    }
    differs("Location", &Want::Is(accepted[0].clone()), location)
}

fn without_query(url: &str) -> &str {
    url.split('?').next().unwrap_or_default()
}

/// Says how a value differs from what is wanted, if it does. `what` names the value in that message.
fn differs(what: &str, want: &Want, value: Option<&str>) -> Option<String> {
    if satisfies(want, value) {
        return None;
    }
    let actual = match value {
        Some(value) => format!("{:?}", secrets::cut(&secrets::mask_traffic(value), 120)),
        None => "absent".into(),
    };
    let expectation = match want {
        Want::Is(wanted) => format!("should be {:?}", secrets::mask_traffic(wanted)),
        Want::Contains(part) => format!("should contain {:?}", secrets::mask_traffic(part)),
        Want::IsNot(other) if other.is_empty() => "should be there".into(),
        Want::IsNot(_) => "should not be".into(),
        Want::Absent => "should be absent".into(),
    };
    Some(format!("{what} is {actual} and {expectation}"))
}

fn satisfies(want: &Want, value: Option<&str>) -> bool {
    match want {
        Want::Absent => value.is_none(),
        // All that is known of a value that differs between replies is that it is present, and not always the same.
        Want::Contains(_) | Want::IsNot(_) if value == Some(VARIES) => true,
        Want::Is(wanted) => value.is_some_and(|value| as_list(value) == as_list(wanted)),
        Want::Contains(part) => value.is_some_and(|value| as_list(value).contains(&as_list(part))),
        Want::IsNot(other) if other.is_empty() => value.is_some(),
        Want::IsNot(other) => value != Some(other),
    }
}

/// A list may be sent as one header or as several, with or without spaces.
fn as_list(text: &str) -> String {
    text.split(',').map(str::trim).join(",")
}

/// Names the first backend whose share of the requests does not fit its weight.
fn shares(rule: &Rule, answer: &Answer) -> Option<String> {
    let size = answer.samples();
    let total: f64 = rule.targets.iter().map(|target| target.weight as f64).sum();
    for target in &rule.targets {
        let same_service = rule.targets.iter().filter(|other| other.service == target.service);
        let share = same_service.map(|other| other.weight as f64).sum::<f64>() / total;
        let replies = answer.replies.iter().filter(|reply| reply.backend.as_ref() == Some(&target.service));
        let count: usize = replies.map(|reply| reply.count).sum();
        if !split::expected_counts(size, share, FALSE_ALARMS).contains(&count) {
            let name = rule.name_of(&target.key);
            let percent = share * 100.0;
            return Some(format!("{name} got {count} of {size} requests, where its weight gives it {percent:.0}%"));
        }
    }
    None
}

/// Checks a rate limit that allows a burst of `allowed` requests, and refills by `per_second` while they are sent.
fn limit(allowed: usize, per_second: f64, answer: &Answer) -> Option<Unmet> {
    let served = answer.delivered();
    let refilled = (per_second * answer.seconds) as usize;
    if served < allowed {
        return Some(Unmet::Wrong(format!("request {} was refused, and the limit allows {allowed}", served + 1)));
    }
    if served > allowed + refilled {
        return Some(Unmet::Open(format!("{served} requests were served, and the limit allows {allowed}")));
    }
    if served >= answer.samples() {
        return Some(Unmet::Inconclusive("the limit refills faster than gatelab can send requests".into()));
    }
    None
}
