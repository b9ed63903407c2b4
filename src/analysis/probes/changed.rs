//! The requests that show what a change does: one for each class of requests whose rule or policies differ.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::{Probe, rule};
use crate::analysis::case::{Case, Expected, Sending};
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::classes::{Class, Table, split};
use crate::analysis::routing::matches::{Match, RequestPart};
use crate::analysis::routing::topology::{Listener, patterns_of};
use crate::analysis::routing::{Router, names_under};
use crate::model::finding::Finding;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::Route;
use crate::model::k8s::{ObjectKey, field};
use crate::model::pair::{Pair, Side};

/// Past this many requests, a class gets only its own request and those that should be refused.
const MOST_TRIALS: usize = 20_000;

/// What the edits of a change can bear on, in one revision.
#[derive(Default)]
pub struct Affected {
    pub routes: HashSet<ObjectKey>,
    /// Each by its owner and its name.
    pub listeners: HashSet<(ObjectKey, String)>,
}

pub struct Revision<'r, 'a> {
    pub desired: &'r Desired,
    pub router: &'r Router<'a>,
    pub affected: Affected,
}

/// A Gateway, by its later name, and one of its ports.
type Port = (ObjectKey, u16);

/// A route, and the field of one of its matches.
type MatchId = (ObjectKey, String);

fn id_of(matched: &Match<'_>) -> MatchId {
    (key_of(matched.route), matched.field.clone())
}

#[derive(Default)]
pub struct ChangedClasses {
    pub probes: Vec<Probe>,
    /// Where the split is not exact.
    pub findings: Vec<Finding>,
    /// The host names that either revision has on each port. Each of them stands for all the names that no other takes.
    hosts: BTreeMap<Port, BTreeSet<String>>,
    /// For each host that has changed, what its changed classes stand for, by their matches.
    changed: HashMap<(Port, String), Descriptions>,
}

type Descriptions = HashMap<Pair<Option<MatchId>>, Description>;

struct Description {
    text: String,
    /// The method and the path of the class's own request.
    method: String,
    path: String,
}

impl ChangedClasses {
    /// `renamed` has the later key of each object that has another name now.
    pub fn find(revisions: Pair<Revision<'_, '_>>, renamed: &HashMap<ObjectKey, ObjectKey>) -> Self {
        let earlier: HashMap<&ObjectKey, &ObjectKey> = renamed.iter().map(|(old, new)| (new, old)).collect();
        let mut found = Self::default();
        let mut hosts = BTreeMap::<Port, BTreeSet<String>>::new();
        for Revision { router, .. } in revisions.iter() {
            let listeners = &router.topology.listeners;
            let of_listeners = listeners.iter().map(|listener| (listener, listener.hostname()));
            let attachments = router.routes.iter().flat_map(|route| &route.attachments);
            let of_routes =
                attachments.flat_map(|it| it.hosts.iter().map(|host| (&listeners[it.listener], host.as_str())));
            for (listener, host) in of_listeners.chain(of_routes) {
                let gateway = key_of(listener.gateway);
                let later = renamed.get(&gateway).cloned().unwrap_or(gateway);
                hosts.entry((later, listener.port())).or_default().insert(host.into());
            }
        }
        for (port, patterns) in &hosts {
            let gateways = Pair::new(earlier.get(&port.0).copied().unwrap_or(&port.0), &port.0);
            for pattern in patterns {
                let is_its_own =
                    |name: &String| patterns_of(name).find(|it| patterns.contains(it)).as_ref() == Some(pattern);
                let Some(name) = names_under(pattern).into_iter().find(is_its_own) else { continue };
                let listeners = Pair::from_fn(|side| revisions[side].router.listener(gateways[side], port.1, &name));
                let host = Host { revisions: revisions.as_ref(), listeners, pattern, name: &name };
                if let Some(descriptions) = found.add_host(&host) {
                    found.changed.insert((port.clone(), pattern.clone()), descriptions);
                }
            }
        }
        Self { hosts, ..found }
    }

    /// Returns `None` if nothing has changed for the host.
    fn add_host(&mut self, host: &Host<'_, '_, '_>) -> Option<HashMap<Pair<Option<MatchId>>, Description>> {
        let tables = Pair::from_fn(|side| host.table(side));
        let ids = tables.as_ref().map(|table| table.iter().map(|it| id_of(it)).collect_vec());
        let is_affected = |side: Side| tables[side].iter().any(|matched| host.is_affected(side, matched));
        let is_new_listener = host.listeners.both().is_none();
        if !ids.differs() && !is_new_listener && !Side::BOTH.into_iter().any(is_affected) {
            return None;
        }
        let split = split(tables.as_ref());
        let has_other_matches =
            tables.as_ref().map(|table| table.iter().map(ToString::to_string).collect_vec()).differs();
        if let Some(shortfall) = split.shortfall
            && has_other_matches
        {
            self.findings.push(host.inexact(shortfall, tables.as_ref()));
        }
        let mut descriptions = HashMap::new();
        for class in &split.classes {
            let ids = class.winners.map(|winner| winner.map(id_of));
            let is_affected = |side: Side| class.winners[side].is_some_and(|it| host.is_affected(side, it));
            if ids.differs() || Side::BOTH.into_iter().any(is_affected) {
                self.add_probes(host, class);
                descriptions.extend(host.describe(class, tables.as_ref()).map(|description| (ids, description)));
            }
        }
        Some(descriptions)
    }

    /// The class's request as each revision's rule wants it, and the quick trials of that rule's policies and filters.
    fn add_probes(&mut self, host: &Host<'_, '_, '_>, class: &Class<'_, '_>) {
        for side in Side::BOTH {
            let Some((matched, listener)) = class.winners[side].zip(host.listeners[side]) else { continue };
            let Revision { desired, router, .. } = host.revisions[side];
            let derived = rule::derive(desired, router, matched, listener, host.name, &class.sample);
            self.probes.push(derived.own);
            let has_room = self.probes.len() < MOST_TRIALS;
            let trials = derived.trials.into_iter().map(|trial| trial.probe);
            let quick = trials.filter(|probe| probe.case.sending == Sending::Stable);
            self.probes.extend(quick.filter(|probe| has_room || matches!(probe.expected, Expected::Denied)));
        }
    }

    fn host_of(&self, case: &Case) -> Option<(Port, String)> {
        let port = (case.gateway.clone(), case.request.port);
        let patterns = self.hosts.get(&port)?;
        Some((port, patterns_of(&case.request.host).find(|pattern| patterns.contains(pattern))?))
    }

    /// Whether no edit bears on the host of a case of the later revision.
    pub fn is_for_an_unchanged_host(&self, case: &Case) -> bool {
        self.host_of(case).is_some_and(|host| !self.changed.contains_key(&host))
    }

    /// The ports and host names that an edit bears on, on any Gateway.
    pub fn changed_hosts(&self) -> impl Iterator<Item = (u16, &str)> {
        self.changed.keys().map(|((_, port), host)| (*port, host.as_str()))
    }

    /// What a case stands for. A trial that has a method or a path of its own stands only for itself.
    pub(super) fn describe(&self, routers: Pair<&Router<'_>>, cases: &Pair<Case>, is_trial: bool) -> Option<String> {
        let descriptions = self.changed.get(&self.host_of(&cases.after)?)?;
        let ids = Pair::from_fn(|side| cases[side].decision(routers[side])?.matched.map(id_of));
        let Description { text, method, path } = descriptions.get(&ids)?;
        let sample = cases.after.sample();
        let is_like_the_class = sample.path == *path && sample.get(&RequestPart::Method) == Some(method);
        (cases.after.sending == Sending::Stable && (is_like_the_class || !is_trial)).then(|| text.clone())
    }
}

/// One host name on one port of a Gateway, in both revisions.
struct Host<'h, 'r, 'a> {
    revisions: Pair<&'h Revision<'r, 'a>>,
    listeners: Pair<Option<&'r Listener<'a>>>,
    pattern: &'h str,
    /// A name that no other pattern takes.
    name: &'h str,
}

impl<'r, 'a> Host<'_, 'r, 'a> {
    fn table(&self, side: Side) -> Table<'r, 'a> {
        self.listeners[side].map(|listener| self.revisions[side].router.table(listener, self.name)).unwrap_or_default()
    }

    fn is_affected(&self, side: Side, matched: &Match<'_>) -> bool {
        let Affected { routes, listeners } = &self.revisions[side].affected;
        let has_listener = |it: &Listener<'_>| listeners.contains(&(key_of(it.owner), it.spec.name().into()));
        routes.contains(&key_of(matched.route)) || self.listeners[side].is_some_and(has_listener)
    }

    fn inexact(&self, shortfall: &str, tables: Pair<&Table<'_, '_>>) -> Finding {
        let reason = format!("{shortfall}, so some of the requests that it changes may not have been sent");
        let finding = Finding::untested(format!("the matches for {} change", self.pattern), reason, "");
        let edited = tables.after.iter().find(|matched| self.is_affected(Side::After, matched));
        match edited.or(tables.after.first()) {
            Some(matched) => self.revisions.after.desired.located(finding, &key_of(matched.route), &matched.field),
            None => finding,
        }
    }

    /// `None` where one request cannot stand for the others, because a policy looks at the method or the path too.
    fn describe(&self, class: &Class<'_, '_>, tables: Pair<&Table<'_, '_>>) -> Option<Description> {
        for side in Side::BOTH {
            let Some((matched, listener)) = class.winners[side].zip(self.listeners[side]) else { continue };
            let in_force = InForce::new(&self.revisions[side].router.topology, matched.rule, listener);
            let authorization = in_force.get("SecurityPolicy", "authorization");
            if field::has(authorization, "rules[].operation") || !Route(matched.route).is_http() {
                return None;
            }
        }
        let listener = self.listeners.after.or(self.listeners.before)?;
        Some(Description {
            text: super::description::of_class(listener, self.pattern, class, tables),
            method: class.sample.get(&RequestPart::Method)?.into(),
            path: class.sample.path.clone(),
        })
    }
}
