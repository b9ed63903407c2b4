//! The cases that two revisions both get: the probes of each, their near misses, and the requests of a log.

use std::collections::HashMap;
use std::fmt::{self, Display};

use indexmap::IndexMap;

use super::{Probe, Probes, Replay, near_misses};
use crate::case::{Case, CaseId};
use crate::k8s::ObjectKey;
use crate::routing::Router;

pub struct SharedCase<'a> {
    /// As the earlier and the later revision get it. They differ only where the Gateway was renamed.
    pub cases: [Case; 2],
    /// The probes that ask for it. A near miss has none.
    pub probes: Vec<&'a Probe>,
    /// Places among the requests of the log.
    pub logged: Vec<usize>,
    purpose: Option<&'a str>,
}

/// `renamed` has the later key of each object that has another name now.
pub fn shared_cases<'a>(
    revisions: [(&Router<'_>, &'a Probes); 2],
    renamed: &HashMap<ObjectKey, ObjectKey>,
    replay: Option<&Replay>,
) -> Vec<SharedCase<'a>> {
    let earlier: HashMap<&ObjectKey, &ObjectKey> = renamed.iter().map(|(old, new)| (new, old)).collect();
    let mut all = IndexMap::<CaseId, SharedCase<'a>>::new();
    let mut add = |case: &Case, purpose: Option<&'a str>, probe: Option<&'a Probe>, logged: Option<usize>| {
        let later = renamed.get(&case.gateway).unwrap_or(&case.gateway);
        let cases =
            [earlier.get(later).unwrap_or(&later), later].map(|it| Case { gateway: it.clone(), ..case.clone() });
        let shared =
            all.entry(cases[1].id()).or_insert(SharedCase { cases, purpose, probes: Vec::new(), logged: Vec::new() });
        shared.probes.extend(probe);
        shared.logged.extend(logged);
    };
    for probe in revisions.iter().flat_map(|(_, probes)| &probes.probes) {
        add(&probe.case, probe.purpose.as_deref(), Some(probe), None);
    }
    for (index, case) in replay.iter().flat_map(|replay| replay.cases(revisions.map(|(_, probes)| probes))) {
        add(&case, None, None, Some(index));
    }
    for case in revisions.iter().flat_map(|(router, probes)| near_misses::derive(router, probes)) {
        add(&case, None, None, None);
    }
    all.into_values().collect()
}

/// The request, and what it tries.
impl Display for SharedCase<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.purpose {
            Some(purpose) => write!(f, "{} ({purpose})", self.cases[1].request),
            None => self.cases[1].fmt(f),
        }
    }
}
