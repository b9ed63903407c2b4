//! Gateway API's rules for which route takes a request, as Envoy Gateway applies them.

pub mod losers;
pub mod matches;
pub mod pattern;
pub mod topology;

use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;

use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, ObjectKey};
use matches::{Match, Sample, VirtualHost, matches};
use topology::{ANY_HOST, Attachment, Listener, Topology, patterns_of};

/// One port of one proxy: its virtual hosts by the listener's host name, and then by the route's.
type Socket = HashMap<String, HashMap<String, VirtualHost>>;

/// A prediction of every proxy's route table.
pub struct Router<'a> {
    pub topology: Topology<'a>,
    /// Oldest first.
    pub matches: Vec<Match<'a>>,
    pub routes: Vec<Route<'a>>,
    sockets: HashMap<(ObjectKey, u16), Socket>,
}

pub struct Route<'a> {
    pub value: &'a Value,
    /// Indices in `Router::matches`.
    pub matches: Range<usize>,
    pub attachments: Vec<Attachment>,
}

/// Where a request should go.
pub struct Decision<'r, 'a> {
    pub listener: &'r Listener<'a>,
    pub matched: Option<&'r Match<'a>>,
}

/// Why no request can be sent for a match.
pub enum Shadowed<'r, 'a> {
    /// A more specific listener takes its host name.
    ByListener,
    /// On this host name, that match takes all of its requests.
    ByMatch(String, &'r Match<'a>),
    NoSample,
}

impl<'a> Router<'a> {
    pub fn new(topology: Topology<'a>) -> Self {
        let mut all = Vec::new();
        let mut routes = Vec::new();
        let mut sockets: HashMap<_, Socket> = HashMap::new();
        for listener in topology.listeners.iter().filter(|listener| listener.protocol() != "UDP") {
            sockets.entry(listener.socket.clone()).or_default().entry(listener.hostname().into()).or_default();
        }
        for &value in &topology.routes {
            let first = all.len();
            all.extend(matches(value, &topology));
            let attachments = topology.attachments(value);
            for attachment in &attachments {
                if value.kind() == "UDPRoute" {
                    continue;
                }
                let listener = &topology.listeners[attachment.listener];
                let socket = sockets.entry(listener.socket.clone()).or_default();
                let hosts = socket.entry(listener.hostname().into()).or_default();
                for host in &attachment.hosts {
                    let host = hosts.entry(host.clone()).or_default();
                    for (index, matched) in all.iter().enumerate().skip(first) {
                        host.add(index, &matched.path);
                    }
                }
            }
            routes.push(Route { value, matches: first..all.len(), attachments });
        }
        Self { topology, matches: all, routes, sockets }
    }

    /// The host names of the listener and of the virtual host that take requests for `host` on a socket.
    pub fn virtual_host(&self, socket: &(ObjectKey, u16), host: &str) -> Option<(String, String)> {
        let listeners = self.sockets.get(socket)?;
        let listener = patterns_of(host).find(|pattern| listeners.contains_key(pattern))?;
        let own = patterns_of(host).find(|pattern| listeners[&listener].contains_key(pattern))?;
        Some((listener, own))
    }

    /// The index in `matches` of the match that takes a request to a listener's proxy and port.
    pub fn winner(&self, listener: &Listener<'_>, host: &str, sample: &Sample) -> Option<usize> {
        let (hostname, own) = self.virtual_host(&listener.socket, host)?;
        let in_order = self.topology.preserves_order(listener.gateway);
        Some(self.sockets[&listener.socket][&hostname][&own].winner(&self.matches, sample, in_order)?.0)
    }

    /// `None` if no listener of the Gateway takes the port and the host name.
    pub fn route(&self, gateway: &ObjectKey, port: u16, host: &str, sample: &Sample) -> Option<Decision<'_, 'a>> {
        let own = || self.topology.listeners.iter().filter(|it| it.port() == port && key_of(it.gateway) == *gateway);
        let listener = patterns_of(host).find_map(|pattern| own().find(|listener| listener.hostname() == pattern))?;
        Some(Decision { listener, matched: self.winner(listener, host, sample).map(|index| &self.matches[index]) })
    }

    /// Picks a host name that leads to the virtual host `pattern`, and a request that the match wins there.
    pub fn sample(
        &self,
        index: usize,
        listener: &Listener<'_>,
        pattern: &str,
    ) -> Result<(String, Sample), Shadowed<'_, 'a>> {
        let names = match pattern.strip_prefix('*') {
            _ if pattern == ANY_HOST => vec!["any.gatelab.test".into(), "gatelab.invalid".into()],
            Some(domain) => vec![format!("gatelab{domain}"), format!("gatelab-probe{domain}")],
            None => vec![pattern.into()],
        };
        let wanted = Some((listener.hostname().to_owned(), pattern.to_owned()));
        let leads_here = |host: &String| self.virtual_host(&listener.socket, host) == wanted;
        let host = names.into_iter().find(leads_here).ok_or(Shadowed::ByListener)?;

        let own = &self.matches[index];
        let rivals = &self.sockets[&listener.socket][listener.hostname()][pattern];
        let in_order = self.topology.preserves_order(listener.gateway);
        let mut rival = None;
        let mut best: Option<(u8, Sample)> = None;
        for sample in own.samples() {
            match rivals.winner(&self.matches, &sample, in_order) {
                Some((winner, tied)) if winner == index => {
                    // A win by age alone is fragile, and an echo that does not name its backend is worse.
                    let flaws = u8::from(tied) + 2 * u8::from(own.hides_backend(&sample.path));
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
            (Some((_, sample)), _) => Ok((host, sample)),
            (None, Some(rival)) => Err(Shadowed::ByMatch(host, rival)),
            (None, None) => Err(Shadowed::NoSample),
        }
    }
}
