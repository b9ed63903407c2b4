//! An answer with only the parts that the manifests decide, as a report shows it and a recorded scenario expects it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use super::answer::Observed;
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
}

/// The rule's mask, with the headers that the probe checks.
pub(super) fn mask(probe: &Probe) -> Mask {
    let mut mask = probe.rule.mask.clone();
    for check in &probe.checks {
        match check {
            Check::Header(name, _) => {
                mask.response.entry(name.clone()).or_insert(Source::Fixed);
            }
            Check::Received(name, want) => {
                let source = if matches!(want, Want::Is(_)) { Source::Fixed } else { Source::Issued };
                mask.received.entry(name.clone()).or_insert(source);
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
        let rule = &probe.rule;
        let mask = mask(probe);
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
        Self { replies }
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
}

impl Display for MaskedAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |reply: &MaskedReply| match &reply.location {
            Some(location) => Some(format!("{} to {}", reply.status, without_login_state(location))),
            None => Some(reply.status.to_string()),
        };
        f.write_str(&self.list(describe).unwrap_or_default())
    }
}

/// A redirect's target without the query of an OIDC login, which differs each time.
pub(super) fn without_login_state(location: &str) -> &str {
    location.split_once(&format!("?{VARIES}")).map_or(location, |(target, _)| target)
}
