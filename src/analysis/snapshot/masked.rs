//! An answer with only the parts that the manifests decide, as a report shows it and a recorded scenario expects it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use itertools::Itertools;

use super::answer::Observed;
use super::{Answer, Status};
use crate::analysis::case::{Check, Expected, Mask, Sending, Source, VARIES, Want};
use crate::analysis::probes::{Probe, Rule};
use crate::model::k8s::ObjectKey;

/// One reply, with only the parts that the manifests decide.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MaskedReply {
    pub status: Status,
    /// The name that the route knows it by, with its namespace if that is not the route's.
    pub backend: Option<String>,
    /// The path, the host and the `received` headers are those that the backend received.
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
        let mask = mask(probe);
        // It is a matter of timing whether a refused connection ends with a TLS alert or with a reset.
        let is_refusal = reply.status == Status::Broken && matches!(probe.expected, Expected::Denied);
        let is_from_envoy = reply.backend.is_none() && matches!(reply.status, Status::Http(_));
        let body = match &mask.body {
            Some(source) if is_from_envoy => Some(source.stable(&reply.body)),
            _ => None,
        };
        Self {
            status: if is_refusal { Status::Refused } else { reply.status.clone() },
            backend: reply.backend.as_ref().map(|service| backend_name(&probe.rule, service)),
            path: non_empty(&reply.path),
            host: non_empty(&reply.host),
            received: masked_headers(&mask.received, &reply.received),
            location: reply.headers.get("location").cloned(),
            headers: masked_headers(&mask.response, &reply.headers),
            body,
        }
    }

    /// Keeps only the status, and that one of the rule's backends answered.
    fn with_any_backend(self, rule: &Rule) -> Self {
        Self { status: self.status, backend: self.backend.map(|_| any_backend(rule)), ..Self::default() }
    }
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// The headers that a mask names, without the parts of their values that differ from run to run.
fn masked_headers(mask: &BTreeMap<String, Source>, headers: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut kept = BTreeMap::new();
    for (name, source) in mask {
        let Some(value) = headers.get(name) else { continue };
        let stable = if name == "set-cookie" { value.clone() } else { source.stable(value) };
        kept.insert(name.clone(), stable);
    }
    kept
}

/// The name by which a rule refers to the Service that answered.
fn backend_name(rule: &Rule, service: &ObjectKey) -> String {
    match rule.targets.iter().find(|target| target.service == *service) {
        Some(_) if rule.is_pinned => any_backend(rule),
        Some(target) => rule.name_of(&target.key),
        None => rule.name_of(service),
    }
}

/// Such as `v1 or v2`, for when chance decides which backend answers.
fn any_backend(rule: &Rule) -> String {
    rule.target_names().iter().join(" or ")
}

impl MaskedAnswer {
    pub fn new(probe: &Probe, answer: &Answer) -> Self {
        let replies = answer.replies.iter().map(|reply| MaskedReply::new(probe, reply));
        // A request that is sent once goes to whichever weighted backend has its turn.
        if probe.case.sending != Sending::Stable && probe.rule.targets.len() > 1 {
            return Self { replies: replies.map(|reply| reply.with_any_backend(&probe.rule)).collect() };
        }
        Self { replies: replies.collect() }
    }

    /// The different values of one part, if any reply has it.
    pub fn list(&self, part: impl Fn(&MaskedReply) -> Option<String>) -> Option<String> {
        let values: BTreeSet<String> = self.replies.iter().filter_map(part).collect();
        (!values.is_empty()).then(|| values.iter().join(", "))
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
