//! Derives, for every match on every listener and host name, a request that no other match should take.

mod answer;
mod due;
mod request;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::HashMap;
use std::fmt::{self, Display};

use serde_json::Value;

use crate::finding::{Code, Finding};
use crate::k8s::reference::{self, Role, key_of};
use crate::k8s::{Object, ObjectRef, field};
use crate::message::Request;
use crate::prepare::Setup;
use crate::routing::matches::{self, Match, RequestPart, Sample, VirtualHost, matches};
use crate::routing::topology::{ANY_HOST, Attachment, Listener, Topology, patterns_of};
pub use answer::{Answer, Seen, Status, Verdict};
pub use due::{Due, Excuse, Target};
pub use watch::{Source, VARIES, Watch};

const STATUS_ONLY: &str = "nothing to change; the route's status was checked";

#[derive(Clone)]
pub struct Probe {
    pub route: ObjectRef,
    /// The match, such as `spec.rules[0].matches[1]`.
    pub field: String,
    pub gateway: ObjectRef,
    /// Its `tls` is still empty, since the sandbox's authority is not known here.
    pub request: Request,
    pub client_certificate: bool,
    /// The same request follows with the stand-in credentials, to reach the backend.
    pub followed: bool,
    pub due: Due,
    pub excuses: Vec<Excuse>,
    pub watch: Watch,
    /// The objects whose faults would explain a wrong answer, named as findings name them.
    pub depends_on: Vec<String>,
}

impl Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.request)?;
        let headers: Vec<String> =
            self.request.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        if headers.is_empty() { Ok(()) } else { write!(f, " ({})", headers.join(", ")) }
    }
}

#[derive(Default)]
pub struct Probes {
    pub probes: Vec<Probe>,
    /// Where a match has no request, and why.
    pub unprobed: Vec<Finding>,
    /// How many matches the routes have.
    pub matches: usize,
}

/// One port of one proxy: its virtual hosts by the listener's host name, and then by the route's.
type Socket = HashMap<String, HashMap<String, VirtualHost>>;

struct Deriver<'a> {
    setup: &'a Setup<'a>,
    topology: Topology<'a>,
    matches: Vec<Match<'a>>,
    sockets: HashMap<(ObjectRef, u16), Socket>,
}

/// Why a match has no request, and what to do about it.
type Obstacle = (String, &'static str);

impl Probes {
    /// `stored` says, by place in `setup.objects`, which objects the API server took.
    pub fn derive(setup: &Setup<'_>, stored: impl Fn(usize) -> bool) -> Self {
        let topology = setup.topology(&stored);
        let (mut all, mut attached) = (Vec::new(), Vec::new());
        let mut sockets: HashMap<_, Socket> = HashMap::new();
        for listener in topology.listeners.iter().filter(|listener| listener.protocol() != "UDP") {
            sockets.entry(listener.socket.clone()).or_default().entry(listener.hostname().into()).or_default();
        }
        for route in &topology.routes {
            let first = all.len();
            all.extend(matches(route, &topology));
            let attachments = if route.kind() == "UDPRoute" { Vec::new() } else { topology.attachments(route) };
            for attachment in &attachments {
                let listener = &topology.listeners[attachment.listener];
                let hosts =
                    sockets.entry(listener.socket.clone()).or_default().entry(listener.hostname().into()).or_default();
                for host in &attachment.hosts {
                    let host = hosts.entry(host.clone()).or_default();
                    (first..all.len()).for_each(|index| host.add(index, &all[index].path));
                }
            }
            attached.push((first..all.len(), attachments));
        }

        let refused =
            setup.objects.iter().enumerate().filter(|(index, _)| !stored(*index)).map(|(_, object)| &object.value);
        let refused =
            refused.filter(|object| reference::is_route(object.kind())).map(|route| matches(route, &topology).len());
        let mut derived = Self { matches: all.len() + refused.sum::<usize>(), ..Self::default() };
        let deriver = Deriver { setup, topology, matches: all, sockets };
        for (indices, attachments) in attached {
            indices.for_each(|index| deriver.derive(index, &attachments, &mut derived));
        }
        derived
    }
}

impl Deriver<'_> {
    fn derive(&self, index: usize, attachments: &[Attachment], derived: &mut Probes) {
        let Match { route, field, .. } = &self.matches[index];
        let mut obstacles: Vec<Obstacle> = Vec::new();
        if route.kind() == "UDPRoute" {
            obstacles.push(("gatelab sends no UDP".into(), STATUS_ONLY));
        } else if !field::has(route, "spec.parentRefs[]") {
            obstacles.push(("the route names no parent".into(), "add parentRefs"));
        } else {
            let parents = reference::with_role(route, Role::Parent);
            let unattached =
                parents.filter(|parent| attachments.iter().all(|attachment| attachment.parent != parent.field));
            obstacles.extend(unattached.map(|parent| match self.topology.get(&parent.to) {
                Some(_) => (format!("no listener of {} takes the route", parent.to), "see the route's other findings"),
                None => (
                    format!("{} was refused, or is another controller's", parent.to),
                    "see any findings on that parent",
                ),
            }));
        }
        for attachment in attachments {
            let listener = &self.topology.listeners[attachment.listener];
            for host in &attachment.hosts {
                match self.choose(index, listener, host) {
                    Ok((host, sample)) => {
                        derived.probes.extend(self.probes(&self.matches[index], listener, &host, &sample))
                    }
                    Err(obstacle) if !obstacles.contains(&obstacle) => obstacles.push(obstacle),
                    Err(_) => {}
                }
            }
        }
        let findings = obstacles.into_iter().map(|(why, remedy)| Finding::new(Code::NotProbed, why, remedy));
        derived.unprobed.extend(findings.map(|finding| self.setup.manifests.blame(finding, &key_of(route), field)));
    }

    /// Picks a host name that leads to the match's virtual host, and a request that the match wins there.
    fn choose(&self, index: usize, listener: &Listener<'_>, pattern: &str) -> Result<(String, Sample), Obstacle> {
        let listeners = &self.sockets[&listener.socket];
        let hosts = &listeners[listener.hostname()];
        let leads_here = |host: &String| {
            patterns_of(host)
                .find(|other| listeners.contains_key(other))
                .is_some_and(|other| other == listener.hostname())
                && patterns_of(host).find(|other| hosts.contains_key(other)).is_some_and(|other| other == pattern)
        };
        let names = match pattern.strip_prefix('*') {
            _ if pattern == ANY_HOST => vec!["any.gatelab.test".into(), "gatelab.invalid".into()],
            Some(domain) => vec![format!("gatelab{domain}"), format!("gatelab-probe{domain}")],
            None => vec![pattern.into()],
        };
        let host = names.into_iter().find(leads_here).ok_or_else(|| {
            let why =
                format!("requests for {pattern} go to a more specific listener than {}", listener.spec.text("/name"));
            (why, "nothing to change if the route attaches to that listener too")
        })?;

        let own = &self.matches[index];
        let in_order = self.topology.preserves_order(listener.gateway);
        let mut rival = None;
        let mut best: Option<(u8, Sample)> = None;
        for sample in own.samples() {
            match hosts[pattern].winner(&self.matches, &sample, in_order) {
                Some((winner, tied)) if winner == index => {
                    let flaws = u8::from(tied) + 2 * u8::from(due::hides_backend(own, &sample.path));
                    if best.as_ref().is_none_or(|(least, _)| flaws < *least) {
                        best = Some((flaws, sample));
                    }
                    if flaws == 0 {
                        break;
                    }
                }
                other => rival = rival.or(other.map(|(winner, _)| &self.matches[winner])),
            }
        }
        match (best, rival) {
            (Some((_, sample)), _) if sample.get(&RequestPart::Method) == Some("CONNECT") => {
                Err(("gatelab sends no CONNECT".into(), STATUS_ONLY))
            }
            (Some((_, sample)), _) => Ok((host, sample)),
            (None, Some(rival)) => {
                let why = format!(
                    "on {host}, {} {} takes precedence and gets its requests",
                    ObjectRef::of(rival.route),
                    rival.field
                );
                Err((why, "remove this match, or make it differ from that one"))
            }
            (None, None) => {
                Err(("no request was found that fits the match".into(), "send one of your own from a scenario"))
            }
        }
    }

    fn probes(&self, matched: &Match<'_>, listener: &Listener<'_>, host: &str, sample: &Sample) -> Vec<Probe> {
        let Match { route, rule, .. } = *matched;
        let mut policies = self.topology.policies(route, rule.text("/name"));
        policies.extend(self.topology.listener_policies(listener));
        let filters: Vec<&Value> = matches::filters(route, rule, &self.topology).collect();
        let due = Due::new(matched, sample, &filters, &policies, self.setup);

        let mut request = request::new(route.kind(), listener, host, sample, &due);
        let mut signed_in = None;
        if matches!(route.kind(), "HTTPRoute" | "GRPCRoute") {
            request::add_origin(&mut request, rule, &policies);
            let security = policies.iter().find(|policy| policy.kind() == "SecurityPolicy");
            signed_in = security.and_then(|policy| request::signed_in(&request, policy));
        }
        let validates = |holder: &Value| reference::with_role(holder, Role::Authority).next().is_some();
        let involved = policies.iter().chain(&filters).copied().chain([route, listener.owner, listener.gateway]);
        let involved = involved.map(key_of).chain(due.targets().iter().map(|target| target.key.clone()));
        let probe = Probe {
            route: ObjectRef::of(route),
            field: matched.field.clone(),
            gateway: ObjectRef::of(listener.gateway),
            client_certificate: request.tls.is_some()
                && policies.iter().copied().chain([listener.gateway]).any(validates),
            request,
            followed: signed_in.is_some(),
            excuses: policies.iter().filter_map(|policy| Excuse::of(policy, self.setup)).collect(),
            watch: Watch::new(route, rule, &filters, &policies, self.setup),
            depends_on: involved.map(|key| key.to_string()).collect(),
            due,
        };
        let second = signed_in.map(|request| Probe { request, followed: false, ..probe.clone() });
        [probe].into_iter().chain(second).collect()
    }
}
