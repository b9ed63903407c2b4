//! An answer seen through a mask, in which form two of them can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use super::answer::Observed;
use super::{Answer, Status};
use crate::case::{Expected, Source, VARIES};
use crate::probes::Probe;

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

impl MaskedReply {
    fn new(probe: &Probe, reply: &Observed) -> Self {
        let pick = |masked: &BTreeMap<String, Source>, headers: &BTreeMap<String, String>| {
            let stable = |(name, source): (&String, &Source)| {
                let value = headers.get(name)?;
                Some((name.clone(), if name == "set-cookie" { value.clone() } else { source.stable(value) }))
            };
            masked.iter().filter_map(stable).collect()
        };
        let mask = &probe.rule.mask;
        let backend = reply.backend.as_ref().map(|service| {
            match (probe.expected.targets().iter().find(|target| target.service == *service), &probe.expected) {
                (Some(_), Expected::Backends { pinned: true, .. }) => Vec::from_iter(probe.target_names()).join(" or "),
                (target, _) => probe.rule.name_of(target.map_or(service, |target| &target.key)),
            }
        });
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Self {
            status: reply.status.clone(),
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
        Self { replies: answer.replies.iter().map(|reply| MaskedReply::new(probe, reply)).collect() }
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
        let mut differences = Vec::new();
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
