//! How two revisions' answers to one case differ. Every header counts, whether or not a manifest names it.

use std::collections::{BTreeMap, BTreeSet};

use super::edits::Edits;
use crate::analysis::case::{Case, Check, Sending, Source, VARIES};
use crate::analysis::envoy_gateway::is_unsteady_header;
use crate::analysis::envoy_gateway::policies::oidc;
use crate::analysis::probes::{Probe, Rule};
use crate::analysis::snapshot::checks::{self, Unmet};
use crate::analysis::snapshot::configuration::where_different;
use crate::analysis::snapshot::{Answer, Observed, Status};
use crate::model::backend::STEERING_HEADER;
use crate::model::finding::Change;
use crate::model::k8s::ObjectKey;
use crate::model::secrets;

/// Headers that follow from the length of an echo.
const FRAMING: [&str; 2] = ["content-length", "transfer-encoding"];

/// One revision's answer, with the rule that Envoy says gave it.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub answer: &'a Answer,
    pub rule: Option<&'a Rule>,
    /// The name of each stand-in Service that stands behind a Backend.
    pub backends: &'a BTreeMap<ObjectKey, ObjectKey>,
}

pub struct Difference {
    pub change: Change,
    pub answers: [String; 2],
    /// The other parts that differ, such as `header x-frame-options: DENY -> absent`.
    pub details: Vec<String>,
    /// Neither revision serves the request.
    pub is_refused: bool,
}

impl Difference {
    /// The answers and the details, without anything that can repeat the request's path, query or `host`. A rewrite can
    /// rearrange those in any way, so a detail only names its part, and a redirect keeps only a host of its own.
    pub fn without_request(&self, host: &str) -> ([String; 2], Vec<String>) {
        let answers = self.answers.each_ref().map(|answer| {
            let Some((status, location)) = answer.split_once(" to ") else { return answer.clone() };
            match url::Url::parse(location) {
                Ok(url) if url.host_str() == Some(host) => {
                    format!("{status} to {}://(the same host)/...", url.scheme())
                }
                Ok(url) => format!("{status} to {}/...", url.origin().ascii_serialization()),
                Err(_) => format!("{status} to ..."),
            }
        });
        let parts = self.details.iter().filter_map(|detail| Some(detail.split_once(": ")?.0));
        let is_location_hidden = answers[0] == answers[1] && self.answers[0] != self.answers[1];
        let parts = parts.chain(is_location_hidden.then_some("header location"));
        (answers, BTreeSet::from_iter(parts).iter().map(|part| format!("{part} differs")).collect())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Served,
    Refused,
    Unrouted,
}

impl<'a> Side<'a> {
    fn details(&self) -> &str {
        self.answer.log.as_ref().map_or("", |log| &log.details)
    }

    fn fate(&self, case: &Case, reply: &Observed) -> Fate {
        let is_steered = case.request.headers.iter().any(|(name, _)| name == STEERING_HEADER);
        let is_login = ["denied", oidc::RESPONSE_DETAIL].iter().any(|word| self.details().contains(word))
            || reply.headers.get("location").is_some_and(|location| location.contains(VARIES));
        match reply.status {
            _ if reply.backend.is_some() => Fate::Served,
            Status::Http(300..400) if is_login => Fate::Refused,
            Status::Http(..400) => Fate::Served,
            // The backend was reached, and was told to fail or to be slow.
            Status::Http(500..) if is_steered && !self.details().contains("direct_response") => Fate::Served,
            Status::Http(_) if self.details() == "via_upstream" => Fate::Served,
            Status::Http(_) | Status::Grpc(_) if self.details() != "route_not_found" => Fate::Refused,
            _ => Fate::Unrouted,
        }
    }

    /// Whether chance, or a hash of addresses, decides which of the rule's backends answers.
    fn is_by_chance(&self, case: &Case) -> bool {
        self.rule.is_some_and(|rule| rule.targets.len() > 1 && (rule.is_pinned || case.sending != Sending::Stable))
    }

    fn backends(&self, case: &Case) -> BTreeSet<&'a ObjectKey> {
        let answered = self.answer.replies.iter().filter_map(|reply| reply.backend.as_ref());
        let answered: BTreeSet<&ObjectKey> = answered.map(|key| self.backends.get(key).unwrap_or(key)).collect();
        match self.rule.filter(|_| self.is_by_chance(case) && !answered.is_empty()) {
            Some(rule) => rule.targets.iter().map(|target| &target.key).collect(),
            None => answered,
        }
    }

    fn statuses(&self) -> BTreeSet<String> {
        let status = |reply: &Observed| match reply.status {
            // Whether a refused connection ends with an alert or a reset is a race.
            Status::Broken | Status::NoProxy => Status::Refused.to_string(),
            _ => reply.status.to_string(),
        };
        self.answer.replies.iter().map(status).collect()
    }

    fn served(&self) -> usize {
        self.answer.replies.iter().filter(|reply| reply.backend.is_some()).map(|reply| reply.count).sum()
    }
}

/// Every part of a reply but its status and backend, by the name under which it is reported.
fn parts(case: &Case, own: Side<'_>, other: Side<'_>, reply: &Observed) -> BTreeMap<String, String> {
    let masks = || [own, other].into_iter().filter_map(|side| side.rule).map(|rule| &rule.mask);
    let mut parts = BTreeMap::new();
    for (label, headers, is_received) in [("header", &reply.headers, false), ("received header", &reply.received, true)]
    {
        for (name, value) in headers.iter().filter(|(name, _)| !FRAMING.contains(&name.as_str())) {
            let source = masks().find_map(|mask| if is_received { &mask.received } else { &mask.response }.get(name));
            let is_session =
                case.login.is_some() && (value.len() > 100 || ["cookie", "authorization"].contains(&&**name));
            let value = match source {
                _ if is_session || is_unsteady_header(name) => VARIES.into(),
                _ if name == "set-cookie" => oidc::without_cookie_details(value),
                None | Some(Source::Removed) => value.clone(),
                Some(source) => source.stable(value),
            };
            if !value.is_empty() || name != "set-cookie" {
                parts.insert(format!("{label} {name}"), value);
            }
        }
    }
    // The address of a stand-in is another for each revision.
    let is_address = reply.host.split(':').next().is_some_and(|host| host.parse::<std::net::Ipv4Addr>().is_ok());
    parts.insert("received host".into(), if is_address { VARIES.into() } else { reply.host.clone() });
    parts.insert("received path".into(), reply.path.clone());
    parts.insert("TLS to the backend".into(), if reply.encrypted { "on" } else { "off" }.into());
    let body = masks().find_map(|mask| mask.body.as_ref());
    let is_steady = matches!(reply.status, Status::Http(..500)) && !reply.headers.contains_key("content-encoding");
    if body.is_some() || is_steady {
        parts.insert("body".into(), format!("{:?}", body.map_or(reply.body.clone(), |it| it.stable(&reply.body))));
    }
    parts
}

fn differing(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let line = |name: &String| {
        let values = [before, after].map(|parts| parts.get(name).map_or("absent", String::as_str));
        let [old, new] = where_different(values);
        (values[0] != values[1]).then(|| format!("{name}: {old} -> {new}"))
    };
    names.into_iter().filter_map(line).collect()
}

/// A split or a limit that holds in one revision and not in the other.
fn counted(probe: &Probe, sides: [Side<'_>; 2], name: &dyn Fn(&ObjectKey) -> String) -> Option<Difference> {
    let check = probe.checks.iter().find(|check| matches!(check, Check::Shares | Check::Limit { .. }))?;
    let unmet = sides.map(|side| checks::unmet(check, &probe.rule, side.answer));
    let is_inconclusive = unmet.iter().any(|it| matches!(it, Some(Unmet::Inconclusive(_))));
    let (change, answers) = match check {
        _ if is_inconclusive || unmet[0].is_some() == unmet[1].is_some() || sides.iter().all(|it| it.served() == 0) => {
            return None;
        }
        Check::Limit { .. } => (
            if sides[1].served() > sides[0].served() { Change::Opened } else { Change::Closed },
            sides.map(|side| format!("{} of {} served", side.served(), side.answer.samples())),
        ),
        _ => {
            let shares = |side: Side<'_>| {
                let share = |reply: &Observed| {
                    let who = reply.backend.as_ref().map(|key| name(side.backends.get(key).unwrap_or(key)));
                    format!(
                        "{} {}%",
                        who.unwrap_or(reply.status.to_string()),
                        reply.count * 100 / side.answer.samples()
                    )
                };
                Vec::from_iter(side.answer.replies.iter().map(share)).join(", ")
            };
            (Change::Rerouted, sides.map(shares))
        }
    };
    Some(Difference { change, answers, details: Vec::new(), is_refused: false })
}

/// `probes` are those that asked for the case, in either revision.
pub fn compare(case: &Case, probes: &[&Probe], sides: [Side<'_>; 2], edits: &Edits<'_>) -> Option<Difference> {
    let backends = sides.map(|side| side.backends(case));
    let namespaces: BTreeSet<&String> = backends.iter().flatten().map(|key| &key.namespace).collect();
    let name = |key: &ObjectKey| {
        if namespaces.len() > 1 { format!("{}/{}", key.namespace, key.name) } else { key.name.clone() }
    };
    let is_moved = !backends[0].iter().map(|key| edits.later(key)).collect::<BTreeSet<_>>().eq(&backends[1]);
    let mut facts = sides.map(|side| side.answer.facts.clone());
    for facts in &mut facts {
        facts.remove("answered by");
        facts.entry("login".into()).and_modify(|step| *step = "fails".into());
    }
    if matches!(case.sending, Sending::Sample { .. } | Sending::Burst { .. } | Sending::Session(_)) {
        let details = differing(&facts[0], &facts[1]);
        // Where a single request is answered differently, that says it better.
        if sides.iter().any(|side| side.served() == 0) || (is_moved && !matches!(case.sending, Sending::Burst { .. })) {
            return None;
        }
        let answers = ["served".to_owned(), "served".to_owned()];
        let by_facts = (!details.is_empty()).then_some(Difference {
            change: Change::Altered,
            answers,
            details,
            is_refused: false,
        });
        return probes.iter().find_map(|probe| counted(probe, sides, &name)).or(by_facts);
    }

    let fates = sides.map(|side| Vec::from_iter(side.answer.replies.iter().map(|reply| side.fate(case, reply))));
    let is_served = fates.each_ref().map(|fates| fates.contains(&Fate::Served));
    let is_unrouted = fates.iter().flatten().all(|fate| *fate == Fate::Unrouted);
    let statuses = sides.map(|side| side.statuses());
    let is_alike = statuses[0] == statuses[1] && is_served[0] == is_served[1];
    if is_unrouted && !is_alike {
        return None;
    }
    let mut details = Vec::new();
    if is_alike && backends[0].is_empty() == backends[1].is_empty() {
        let all = |side: usize| {
            let mut all = BTreeMap::<String, BTreeSet<String>>::new();
            let replies = &sides[side].answer.replies;
            for reply in replies {
                // What one weighted backend gets and another does not is told apart by the backend.
                let whose = reply
                    .backend
                    .as_ref()
                    .filter(|_| replies.len() > 1 && !is_moved)
                    .map(|key| format!(" ({})", key.name));
                for (part, value) in parts(case, sides[side], sides[1 - side], reply) {
                    all.entry(part + whose.as_deref().unwrap_or_default()).or_default().insert(value);
                }
            }
            all.into_iter().map(|(part, values)| (part, Vec::from_iter(values).join(", "))).collect()
        };
        if !sides.iter().any(|side| side.is_by_chance(case)) {
            details = differing(&all(0), &all(1));
        }
        details.extend(differing(&facts[0], &facts[1]));
        if details.is_empty() && !is_moved {
            return None;
        }
    }
    let change = match is_served {
        [false, true] => Change::Opened,
        [true, false] => Change::Closed,
        _ if is_moved && backends.iter().all(|side| !side.is_empty()) => Change::Rerouted,
        _ => Change::Altered,
    };
    let answers = [0, 1].map(|side| {
        let location = sides[side]
            .answer
            .location()
            .map(|location| location.split(&format!("?{VARIES}")).next().unwrap_or(location));
        let status = Vec::from_iter(statuses[side].iter().map(String::as_str)).join(", ");
        match (Vec::from_iter(backends[side].iter().map(|key| name(key))).join(", "), location) {
            (names, _) if !names.is_empty() => format!("{status} from {names}"),
            (_, Some(location)) => format!("{status} to {location}"),
            _ => status,
        }
    });
    // Two locations that differ only in a Secret's value are shown alike, and then the detail has to say so.
    let is_shown_alike = secrets::mask(&answers[0]) == secrets::mask(&answers[1]);
    details.retain(|detail| is_shown_alike || !detail.starts_with("header location"));
    Some(Difference { change, answers, details, is_refused: is_served == [false; 2] })
}
