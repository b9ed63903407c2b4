//! Probes: for every match on every listener and host name, a request that no other match should take, with what the
//! manifests ask for in answer.

pub mod changed;
pub mod defaults;
mod description;
mod hidden_routes;
mod order;
mod overrides;
mod redirects;
mod replay;
mod request;
mod rule;
mod shared;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::analysis::case::{Case, CaseId, Check, Expected, Sending};
use crate::analysis::prepare::Desired;
use crate::analysis::routing::matches::{RequestPart, Sample, matches};
use crate::analysis::routing::topology::{Listener, Topology};
use crate::analysis::routing::{Route, Router, Shadowed};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{self, Role, key_of};
use crate::model::k8s::view::MAX_WEIGHT;
use crate::model::k8s::{Object, ObjectKey, field};
pub use changed::{Affected, ChangedClasses};
pub use redirects::Entrances;
pub use replay::{Line, Replay};
use rule::{Derived, TrialProbe};
pub use rule::{Responder, Rule, own_case};
pub use shared::{SharedCase, shared_cases};

const STATUS_ONLY: &str = "test it by other means; only the route's status was checked";

/// The remedies for a match whose requests go to another listener, and to another match.
const ATTACH_IT: &str = "attach the route to that listener, if it is not already";
const MAKE_IT_DIFFER: &str = "remove this match, or make it differ from that one";

/// How many more requests may be spent on sending a policy's refusals to each of its routes.
const MOST_REPEATED_REFUSALS: usize = 20_000;

/// A backend with a share of 1 in n is missed by this many times n requests less than once in a billion tries.
const SAMPLES_PER_SHARE: u64 = 21;

/// One case, and what the manifests ask for in answer to it.
pub struct Probe {
    pub rule: Arc<Rule>,
    pub case: Case,
    pub id: CaseId,
    pub expected: Expected,
    pub checks: Vec<Check>,
    /// What it tries. The match's own request, with all that its policies ask for, has none.
    pub purpose: Option<String>,
    /// The settings that it tries.
    pub subjects: Vec<Subject>,
    /// The fields that it shows at work if it is answered as it should be, each as a pattern below its setting.
    pub shows: Vec<(Subject, &'static str)>,
}

impl Probe {
    /// Whether another revision's answer can be held against it. What happens under load or among replicas is judged
    /// by its own revision only.
    pub fn is_comparable(&self) -> bool {
        !matches!(self.case.sending, Sending::Together(_))
            && (!self.case.sending.is_as_written()
                || self.checks.iter().any(|check| matches!(check, Check::Shares | Check::Limit { .. })))
    }
}

/// A key of a policy's spec, or a field of a route's rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Subject {
    pub object: ObjectKey,
    pub field: String,
}

impl Subject {
    /// Such as `cors`, or `filters`.
    pub fn key(&self) -> &str {
        self.field.rsplit('.').next().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Probes {
    pub probes: Vec<Probe>,
    /// Where a match has no request, and which policies override others.
    pub findings: Vec<Finding>,
    /// The trials that could be made on no match, by subject and purpose, with the reason.
    pub skipped: BTreeMap<(Subject, String), String>,
    tried: HashSet<(Subject, String)>,
    /// The refusals that have been tried, each with the route and the port.
    refused: HashSet<(Subject, String, ObjectKey, u16)>,
    /// How many matches the routes have.
    pub matches: usize,
    /// By the Service of each backend that shares a rule with others.
    pub spreads: HashMap<ObjectKey, Spread>,
    /// By the prefix of the names that Envoy has for their routes.
    pub rules: HashMap<String, Arc<Rule>>,
    pub entrances: Entrances,
}

/// How to sample a request that several backends can answer.
#[derive(Clone, Copy, Default)]
pub struct Spread {
    pub backends: usize,
    /// How many requests are sure to reach them all.
    pub samples: usize,
}

impl Spread {
    /// `None` if the rule sends equal requests to one backend.
    pub fn of(rule: &Rule) -> Option<Self> {
        let services: BTreeSet<&ObjectKey> = rule.targets.iter().map(|target| &target.service).collect();
        let weights = || rule.targets.iter().map(|target| target.weight.min(MAX_WEIGHT));
        let smallest_share = weights().sum::<u64>().div_ceil(weights().min().unwrap_or(1));
        let samples = SAMPLES_PER_SHARE * smallest_share.min(40);
        (services.len() > 1 && !rule.is_pinned).then_some(Self { backends: services.len(), samples: samples as usize })
    }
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
            derived.add_route(desired, &router, route);
        }
        derived.findings.extend(hidden_routes::findings(desired, &router));
        derived.findings.extend(defaults::findings(desired, &router));
        derived.findings.extend(order::findings(desired, &router));
        derived.skipped.retain(|trial, _| !derived.tried.contains(trial));
        derived.findings.extend(overrides::findings(desired, &router));
        derived
    }

    fn add_route(&mut self, desired: &Desired, router: &Router<'_>, route: &Route<'_>) {
        let first_finding = self.findings.len();
        let mut is_unreachable = !route.attachments.is_empty();
        for index in route.matches.clone() {
            is_unreachable &= self.add_match(desired, router, route, index);
        }
        // The controller calls such a route accepted, so nothing else tells its owner that it is dead.
        if is_unreachable && let Some(finding) = self.findings.get_mut(first_finding) {
            finding.severity = Severity::Warning;
            finding.message = format!("no request can reach this route: {}", finding.message);
        }
    }

    /// Returns whether other matches or listeners take all of its requests.
    fn add_match(&mut self, desired: &Desired, router: &Router<'_>, route: &Route<'_>, index: usize) -> bool {
        let mut is_shadowed = true;
        let matched = &router.matches[index];
        let mut obstacles = unattached(route, &router.topology);
        for attachment in &route.attachments {
            let listener = &router.topology.listeners[attachment.listener];
            for pattern in &attachment.hosts {
                let request = sendable_request(desired, router, index, listener, pattern);
                is_shadowed &= request.as_ref().is_err_and(|(_, remedy)| [ATTACH_IT, MAKE_IT_DIFFER].contains(remedy));
                match request {
                    Ok((host, sample)) => self.add(rule::derive(desired, router, matched, listener, &host, &sample)),
                    Err(obstacle) if obstacles.contains(&obstacle) => {}
                    Err(obstacle) => obstacles.push(obstacle),
                }
            }
        }

        let findings = obstacles.into_iter().map(|(why, remedy)| Finding::new(Code::NotProbed, why, remedy));
        self.findings.extend(findings.map(|finding| desired.located(finding, &key_of(route.value), &matched.field)));
        is_shadowed
    }

    fn add(&mut self, Derived { own, trials, skipped }: Derived) {
        self.add_spread(&own);
        self.skipped.extend(skipped);
        let mut once = Vec::new();
        for TrialProbe { probe, on_every_match, is_refusal } in trials {
            let subject = probe.subjects[0].clone();
            let purpose = probe.purpose.clone().unwrap_or_default();
            let mut is_new = self.tried.insert((subject.clone(), purpose.clone()));
            if is_refusal && self.refused.len() < MOST_REPEATED_REFUSALS {
                is_new |= self.refused.insert((subject, purpose, probe.rule.route.clone(), probe.case.request.port));
            } else if is_refusal && !is_new && !on_every_match {
                let reason = format!("it would take more than {MOST_REPEATED_REFUSALS} requests");
                self.skipped.insert((subject, "refusals on every route".into()), reason);
            }
            if on_every_match {
                // These are the requests that lack credentials. A reader of the table expects them first.
                self.probes.push(probe);
            } else if is_new {
                once.push(probe);
            }
        }
        self.probes.push(own);
        self.probes.extend(once);
    }

    fn add_spread(&mut self, probe: &Probe) {
        self.rules.insert(probe.rule.envoy_route.clone(), probe.rule.clone());
        let Some(own) = Spread::of(&probe.rule) else { return };
        for target in &probe.rule.targets {
            let spread = self.spreads.entry(target.service.clone()).or_default();
            *spread = Spread { backends: spread.backends.max(own.backends), samples: spread.samples.max(own.samples) };
        }
    }
}

/// A host name under `pattern`, and a request that the match at `index` takes there and that gatelab can send.
fn sendable_request(
    desired: &Desired,
    router: &Router<'_>,
    index: usize,
    listener: &Listener<'_>,
    pattern: &str,
) -> Result<(String, Sample), Obstacle> {
    if router.matches[index].route.kind() == "UDPRoute" {
        if !desired.stubs {
            return Err(("UDP needs gatelab's stand-in servers".into(), STATUS_ONLY));
        }
        return Ok(("any.gatelab.test".into(), Sample { path: String::new(), values: Vec::new() }));
    }
    match router.sample(index, listener, pattern) {
        Ok((_, sample)) if sample.get(&RequestPart::Method) == Some("CONNECT") => {
            Err(("gatelab sends no CONNECT".into(), STATUS_ONLY))
        }
        Ok(request) => Ok(request),
        Err(Shadowed::ByListener) => Err((
            format!("requests for {pattern} go to a more specific listener than {}", listener.spec.name()),
            ATTACH_IT,
        )),
        Err(Shadowed::ByMatch(host, rival)) => Err((
            format!("on {host}, {} {} takes precedence and gets its requests", key_of(rival.route), rival.field),
            MAKE_IT_DIFFER,
        )),
        Err(Shadowed::NoSample) => {
            Err(("no request was found that fits the match".into(), "send one of your own from a scenario"))
        }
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

/// The request, and what it tries.
impl std::fmt::Display for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.purpose {
            Some(purpose) => write!(f, "{} ({purpose})", self.case.request),
            None => self.case.fmt(f),
        }
    }
}
