//! An answer seen through a mask, in which form two of them can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use super::answer::Observed;
use super::checks::{self, Unmet};
use super::{Answer, Status};
use crate::analysis::case::{Check, Expected, Mask, Sending, Source, VARIES, Want};
use crate::analysis::probes::Probe;

/// One reply, with only the parts that the manifests decide.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MaskedReply {
    pub status: Status,
    /// The name that the route knows it by, with its namespace if that is not the route's.
    pub backend: Option<String>,
    /// As the backend received them.
    pub path: Option<String>,
    pub host: Option<String>,
    pub received: BTreeMap<String, String>,
    pub location: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

/// The different replies that a probe got: one, or one for each weighted backend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MaskedAnswer {
    pub replies: BTreeSet<MaskedReply>,
    /// What the probe's checks of more than one reply came to.
    facts: BTreeMap<String, String>,
    /// The replies depend on chance or on the clock, so only the facts are compared.
    is_sampled: bool,
}

/// The rule's mask, with the headers that the probe checks.
fn mask(probe: &Probe) -> Mask {
    let mut mask = probe.rule.mask.clone();
    for check in &probe.checks {
        match check {
            Check::Header(name, _) => _ = mask.response.entry(name.clone()).or_insert(Source::Fixed),
            Check::Received(name, want) => {
                _ = mask.received.entry(name.clone()).or_insert(if matches!(want, Want::Is(_)) {
                    Source::Fixed
                } else {
                    Source::Issued
                })
            }
            _ => {}
        }
    }
    mask
}

impl MaskedReply {
    fn new(probe: &Probe, reply: &Observed) -> Self {
        let pick = |masked: &BTreeMap<String, Source>, headers: &BTreeMap<String, String>| {
            let stable = |(name, source): (&String, &Source)| {
                let value = headers.get(name)?;
                Some((name.clone(), if name == "set-cookie" { value.clone() } else { source.stable(value) }))
            };
            masked.iter().filter_map(stable).collect()
        };
        let (rule, mask) = (&probe.rule, &mask(probe));
        let backend =
            reply.backend.as_ref().map(|service| match rule.targets.iter().find(|target| target.service == *service) {
                Some(_) if rule.is_pinned => Vec::from_iter(rule.target_names()).join(" or "),
                target => rule.name_of(target.map_or(service, |target| &target.key)),
            });
        // Whether a refused connection ends with an alert or a reset is a race.
        let is_refusal = reply.status == Status::Broken && matches!(probe.expected, Expected::Denied);
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Self {
            status: if is_refusal { Status::Refused } else { reply.status.clone() },
            path: given(&reply.path),
            host: given(&reply.host),
            received: pick(&mask.received, &reply.received),
            location: reply.headers.get("location").cloned(),
            headers: pick(&mask.response, &reply.headers),
            body: mask
                .body
                .as_ref()
                .filter(|_| backend.is_none() && matches!(reply.status, Status::Http(_)))
                .map(|source| source.stable(&reply.body)),
            backend,
        }
    }
}

impl MaskedAnswer {
    pub fn new(probe: &Probe, answer: &Answer) -> Self {
        let mut replies: BTreeSet<MaskedReply> =
            answer.replies.iter().map(|reply| MaskedReply::new(probe, reply)).collect();
        // A request that is sent once goes to whichever weighted backend has its turn.
        if probe.case.sending != Sending::Stable && probe.rule.targets.len() > 1 {
            let any = Vec::from_iter(probe.rule.target_names()).join(" or ");
            let anonymous = |reply: MaskedReply| MaskedReply {
                status: reply.status,
                backend: reply.backend.map(|_| any.clone()),
                ..MaskedReply::default()
            };
            replies = replies.into_iter().map(anonymous).collect();
        }
        let holds = |check| match checks::unmet(check, &probe.rule, answer) {
            Some(Unmet::Wrong(_) | Unmet::Open(_)) => "does not hold".to_owned(),
            _ => "holds".to_owned(),
        };
        let fact = |check| match check {
            &Check::Fact(name, _) => Some((name.to_owned(), answer.facts.get(name)?.clone())),
            Check::Shares => Some((
                format!(
                    "the split {}",
                    Vec::from_iter(probe.rule.targets.iter().map(|it| it.weight.to_string())).join(":")
                ),
                holds(check),
            )),
            Check::Limit { allowed, .. } => Some((format!("the limit of {allowed}"), holds(check))),
            _ => None,
        };
        let login = answer.facts.contains_key("login").then(|| ("login".into(), "fails".into()));
        let is_sampled =
            matches!(probe.case.sending, Sending::Sample { .. } | Sending::Burst { .. } | Sending::Session(_));
        Self { replies, facts: probe.checks.iter().filter_map(fact).chain(login).collect(), is_sampled }
    }

    /// The different values of one part, if any reply has it.
    pub fn list(&self, part: impl Fn(&MaskedReply) -> Option<String>) -> Option<String> {
        let values: BTreeSet<String> = self.replies.iter().filter_map(part).collect();
        (!values.is_empty()).then(|| Vec::from_iter(values).join(", "))
    }

    pub fn backend(&self) -> Option<String> {
        self.list(|reply| reply.backend.clone())
    }

    pub fn status(&self) -> String {
        self.list(|reply| Some(reply.status.to_string())).unwrap_or_default()
    }

    /// Each part that differs, such as `status 200 -> 404`. Empty only if the answers are equal.
    pub fn differences(&self, before: &Self) -> Vec<String> {
        let names: BTreeSet<&String> = before.facts.keys().chain(self.facts.keys()).collect();
        let fact = |name: &String| {
            let [old, new] = [before, self].map(|answer| answer.facts.get(name).map_or("absent", String::as_str));
            (old != new).then(|| format!("{name}: {old} -> {new}"))
        };
        let mut differences: Vec<String> = names.into_iter().filter_map(fact).collect();
        if self.is_sampled {
            return differences;
        }
        let mut compare = |name: &str, part: &dyn Fn(&MaskedReply) -> Option<String>| {
            let [old, new] = [before, self].map(|answer| answer.list(part).unwrap_or_else(|| "absent".into()));
            if old != new {
                differences.push(format!("{name} {old} -> {new}"));
            }
        };
        compare("status", &|reply| Some(reply.status.to_string()));
        compare("backend", &|reply| reply.backend.clone());
        compare("Location", &|reply| reply.location.clone());
        // Under another status everything else differs too, and listing it would bury the point.
        if self.status() == before.status() {
            compare("received path", &|reply| reply.path.clone());
            compare("received host", &|reply| reply.host.clone());
            compare("body", &|reply| reply.body.as_ref().map(|body| format!("{body:?}")));
            let both = || before.replies.iter().chain(&self.replies);
            for name in both().flat_map(|reply| reply.headers.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("header {name}:"), &|reply| reply.headers.get(name).cloned());
            }
            for name in both().flat_map(|reply| reply.received.keys()).collect::<BTreeSet<_>>() {
                compare(&format!("received header {name}:"), &|reply| reply.received.get(name).cloned());
            }
        }
        if differences.is_empty() && self != before {
            differences.push("the weighted backends differ in which gets which path, host or header".into());
        }
        differences
    }
}

impl Display for MaskedAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |reply: &MaskedReply| match reply
            .location
            .as_ref()
            .map(|location| location.split(&format!("?{VARIES}")).next())
        {
            Some(Some(location)) => Some(format!("{} to {location}", reply.status)),
            _ => Some(reply.status.to_string()),
        };
        f.write_str(&self.list(describe).unwrap_or_default())
    }
}
