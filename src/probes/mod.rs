//! Probes: for every match on every listener and host name, a request that no other match should take, with what the
//! manifests ask for in answer.

mod redirects;
mod request;
mod rule;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::case::{Case, CaseId, Expected};
use crate::finding::{Code, Finding};
use crate::k8s::reference::{self, Role, key_of};
use crate::k8s::{Object, ObjectKey, field};
use crate::prepare::Desired;
use crate::routing::matches::{RequestPart, matches};
use crate::routing::topology::Topology;
use crate::routing::{Route, Router, Shadowed};
pub use redirects::Entrances;
pub use rule::Rule;

const STATUS_ONLY: &str = "nothing to change; the route's status was checked";

/// A backend with a share of 1 in n is missed by this many times n requests less than once in a billion tries.
const SAMPLES_PER_SHARE: u64 = 21;

pub struct Probe {
    pub rule: Arc<Rule>,
    pub case: Case,
    pub id: CaseId,
    pub expected: Expected,
    /// The same request follows with the stand-in credentials, to reach the backend.
    pub followed: bool,
}

#[derive(Default)]
pub struct Probes {
    pub probes: Vec<Probe>,
    /// Where a match has no request, and why.
    pub unprobed: Vec<Finding>,
    /// How many matches the routes have.
    pub matches: usize,
    /// By the Service of each backend that shares a rule with others.
    pub spreads: HashMap<ObjectKey, Spread>,
    pub entrances: Entrances,
}

/// How to sample a request that several backends can answer.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub backends: usize,
    /// How many requests are sure to reach them all.
    pub samples: usize,
}

/// Why a match has no request, and what to do about it.
type Obstacle = (String, &'static str);

impl Probes {
    /// `is_stored` says which objects the API server took.
    pub fn derive(desired: &Desired, is_stored: impl Fn(&ObjectKey) -> bool) -> Self {
        let (stored, refused): (Vec<_>, Vec<_>) = desired.values().partition(|object| is_stored(&key_of(object)));
        let router = Router::new(Topology::new(stored.into_iter(), &desired.namespaces));
        let refused = refused.into_iter().filter(|object| reference::is_route(object.kind()));
        let mut derived = Self {
            matches: router.matches.len() + refused.map(|route| matches(route, &router.topology).len()).sum::<usize>(),
            entrances: Entrances::new(&router),
            ..Self::default()
        };
        for route in &router.routes {
            route.matches.clone().for_each(|index| derived.add_match(desired, &router, route, index));
        }
        derived
    }

    fn add_match(&mut self, desired: &Desired, router: &Router<'_>, route: &Route<'_>, index: usize) {
        let matched = &router.matches[index];
        let mut obstacles = unattached(route, &router.topology);
        for attachment in &route.attachments {
            let listener = &router.topology.listeners[attachment.listener];
            for pattern in &attachment.hosts {
                let obstacle = match (route.value.kind() != "UDPRoute").then(|| router.sample(index, listener, pattern))
                {
                    None => ("gatelab sends no UDP".into(), STATUS_ONLY),
                    Some(Ok((_, sample))) if sample.get(&RequestPart::Method) == Some("CONNECT") => {
                        ("gatelab sends no CONNECT".into(), STATUS_ONLY)
                    }
                    Some(Ok((host, sample))) => {
                        let probes = rule::probes(desired, &router.topology, matched, listener, &host, &sample);
                        probes.into_iter().for_each(|probe| self.add(probe));
                        continue;
                    }
                    Some(Err(Shadowed::ByListener)) => (
                        format!(
                            "requests for {pattern} go to a more specific listener than {}",
                            listener.spec.text("/name")
                        ),
                        "nothing to change if the route attaches to that listener too",
                    ),
                    Some(Err(Shadowed::ByMatch(host, rival))) => (
                        format!(
                            "on {host}, {} {} takes precedence and gets its requests",
                            key_of(rival.route),
                            rival.field
                        ),
                        "remove this match, or make it differ from that one",
                    ),
                    Some(Err(Shadowed::NoSample)) => {
                        ("no request was found that fits the match".into(), "send one of your own from a scenario")
                    }
                };
                if !obstacles.contains(&obstacle) {
                    obstacles.push(obstacle);
                }
            }
        }
        let findings = obstacles.into_iter().map(|(why, remedy)| Finding::new(Code::NotProbed, why, remedy));
        self.unprobed.extend(findings.map(|finding| desired.blame(finding, &key_of(route.value), &matched.field)));
    }

    fn add(&mut self, probe: Probe) {
        let targets = probe.expected.targets();
        let services: BTreeSet<&ObjectKey> = targets.iter().map(|target| &target.service).collect();
        let weights = || targets.iter().map(|target| target.weight.min(1_000_000));
        let samples = SAMPLES_PER_SHARE * weights().sum::<u64>().div_ceil(weights().min().unwrap_or(1)).min(40);
        for service in services.iter().filter(|_| services.len() > 1) {
            let spread = self.spreads.entry((*service).clone()).or_default();
            *spread =
                Spread { backends: spread.backends.max(services.len()), samples: spread.samples.max(samples as usize) };
        }
        self.probes.push(probe);
    }

    pub fn cases(&self) -> Vec<&Case> {
        self.probes.iter().map(|probe| &probe.case).collect()
    }
}

/// The parents of a route that do not take it.
fn unattached(route: &Route<'_>, topology: &Topology<'_>) -> Vec<Obstacle> {
    if !field::has(route.value, "spec.parentRefs[]") {
        return vec![("the route names no parent".into(), "add parentRefs")];
    }
    let parents = reference::with_role(route.value, Role::Parent);
    let parents = parents.filter(|parent| route.attachments.iter().all(|attachment| attachment.parent != parent.field));
    let obstacle = |parent: reference::Reference<'_>| match topology.get(&parent.to) {
        Some(_) => (format!("no listener of {} takes the route", parent.to), "see the route's other findings"),
        None => (
            format!("{} is missing, was refused, or is another controller's", parent.to),
            "see any findings on that parent",
        ),
    };
    parents.map(obstacle).collect()
}
