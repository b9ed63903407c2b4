//! Whether what a probe checks is true of its answer.

use super::{Answer, Observed, Status, split};
use crate::analysis::case::{Check, VARIES, Want};
use crate::analysis::probes::Rule;
use crate::model::secrets;

/// How often a correct split may be called wrong. One run can judge thousands of splits.
const FALSE_ALARMS: f64 = 1e-8;

/// How a check failed.
#[derive(Debug, PartialEq)]
pub enum Unmet {
    Wrong(String),
    /// Requests got through that should have been stopped.
    Open(String),
    /// The requests could not be sent fast enough to tell.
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
        check => answer.replies.iter().find_map(|reply| wrong_reply(check, reply)).map(Unmet::Wrong),
    }
}

fn wrong_reply(check: &Check, reply: &Observed) -> Option<String> {
    let without_query = |text: &str| text.split('?').next().unwrap_or_default().to_owned();
    let is = |value: &String| Want::Is(value.clone());
    match check {
        Check::Status(code) => {
            (reply.status != Status::Http(*code)).then(|| format!("the status is {}, not {code}", reply.status))
        }
        Check::Header(name, want) => {
            differs(&format!("the header {name}"), want, reply.headers.get(name).map(String::as_str))
        }
        Check::Body(body) => (reply.body != *body).then(|| format!("the body is {:?}", secrets::cut(&reply.body, 80))),
        Check::Location(wanted) => {
            let location = reply.headers.get("location").map(|location| without_query(location));
            differs("Location", &is(&wanted[0]), location.as_deref())
                .filter(|_| location.is_none_or(|it| !wanted.contains(&it)))
        }
        // A redirect or a direct response is sent on to nobody.
        _ if reply.path.is_empty() => None,
        Check::Received(name, want) => {
            differs(&format!("the received header {name}"), want, reply.received.get(name).map(String::as_str))
        }
        Check::Path(want) => differs("the received path", want, Some(&without_query(&reply.path))),
        Check::Host(host) => differs("the received host", &is(host), Some(&reply.host)),
        _ => None,
    }
}

fn differs(what: &str, want: &Want, value: Option<&str>) -> Option<String> {
    // A list may be sent as one header or as several, with or without spaces.
    let list = |text: &str| Vec::from_iter(text.split(',').map(str::trim)).join(",");
    let (holds, wanted) = match want {
        _ if value == Some(VARIES) && !matches!(want, Want::Absent) => return None,
        Want::Is(wanted) => {
            (value.map(list) == Some(list(wanted)), format!("should be {:?}", secrets::mask_traffic(wanted)))
        }
        Want::Contains(part) => (
            value.is_some_and(|value| list(value).contains(&list(part))),
            format!("should contain {:?}", secrets::mask_traffic(part)),
        ),
        Want::IsNot(other) if other.is_empty() => (value.is_some(), "should be there".into()),
        Want::IsNot(other) => (value != Some(other), "should not be".into()),
        Want::Absent => (value.is_none(), "should be absent".into()),
    };
    (!holds).then(|| {
        format!(
            "{what} is {} and {wanted}",
            value.map_or("absent".into(), |value| format!("{:?}", secrets::cut(&secrets::mask_traffic(value), 120)))
        )
    })
}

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

fn limit(allowed: usize, per_second: f64, answer: &Answer) -> Option<Unmet> {
    let passed = answer.delivered();
    let most = allowed + (per_second * answer.seconds) as usize;
    let was_refused = passed < answer.samples();
    match passed {
        _ if passed < allowed => {
            Some(Unmet::Wrong(format!("request {} was refused, and the limit allows {allowed}", passed + 1)))
        }
        _ if passed > most => {
            Some(Unmet::Open(format!("{passed} requests were served, and the limit allows {allowed}")))
        }
        _ if !was_refused => Some(Unmet::Inconclusive("the limit fills up faster than gatelab can send".into())),
        _ => None,
    }
}
