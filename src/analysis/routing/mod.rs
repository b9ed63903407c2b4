//! Gateway API's rules for which route takes a request, as Envoy Gateway applies them.

pub mod classes;
pub mod losers;
pub mod matches;
pub mod pattern;
#[cfg(test)]
mod tests;
pub mod topology;
mod witnesses;

use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;

use crate::model::k8s::{Object, ObjectKey};
use crate::model::pair::Pair;
use classes::Table;
use matches::{Match, Sample, VirtualHost, matches};
use topology::{ANY_HOST, Attachment, Listener, Topology, patterns_of};

/// One port of one proxy.
#[derive(Default)]
struct Socket {
    /// The virtual hosts, by the listener's host name and then by the route's.
    listeners: HashMap<String, HashMap<String, VirtualHost>>,
    /// Without TLS, nothing picks a listener first. All of them share one table of virtual hosts.
    is_plain_http: bool,
}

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
            let socket = sockets.entry(listener.socket.clone()).or_default();
            socket.listeners.entry(listener.hostname().into()).or_default();
            socket.is_plain_http = listener.protocol() == "HTTP";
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
                let hosts = socket.listeners.entry(listener.hostname().into()).or_default();
                for host in attachment.hosts.iter().filter(|host| !topology.is_of_another_listener(host, listener)) {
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
        let Socket { listeners, is_plain_http } = self.sockets.get(socket)?;
        let mut covering = patterns_of(host).filter(|pattern| listeners.contains_key(pattern));
        let candidates: Vec<String> = if *is_plain_http { covering.collect() } else { vec![covering.next()?] };
        patterns_of(host).find_map(|own| {
            let listener = candidates.iter().find(|listener| listeners[*listener].contains_key(&own))?;
            Some((listener.clone(), own))
        })
    }

    /// The matches that compete for a host name on a listener's proxy and port.
    pub fn table(&self, listener: &Listener<'_>, host: &str) -> Table<'_, 'a> {
        let Some((hostname, own)) = self.virtual_host(&listener.socket, host) else { return Vec::new() };
        let in_order = self.topology.preserves_order(listener.gateway);
        self.sockets[&listener.socket].listeners[&hostname][&own].table(&self.matches, in_order)
    }

    /// The listener of a Gateway that takes a port and a host name.
    pub fn listener(&self, gateway: &ObjectKey, port: u16, host: &str) -> Option<&Listener<'a>> {
        let own = || self.topology.listeners_of(gateway).filter(|it| it.port() == port && it.protocol() != "UDP");
        let serving = self.virtual_host(&own().next()?.socket, host).map(|(hostname, _)| hostname);
        serving.into_iter().chain(patterns_of(host)).find_map(|pattern| own().find(|it| it.hostname() == pattern))
    }

    /// The index in `matches` of the match that takes a request to a listener's proxy and port.
    pub fn winner(&self, listener: &Listener<'_>, host: &str, sample: &Sample) -> Option<usize> {
        let (hostname, own) = self.virtual_host(&listener.socket, host)?;
        let in_order = self.topology.preserves_order(listener.gateway);
        Some(self.sockets[&listener.socket].listeners[&hostname][&own].winner(&self.matches, sample, in_order)?.0)
    }

    /// `None` if no listener of the Gateway takes the port and the host name.
    pub fn route(&self, gateway: &ObjectKey, port: u16, host: &str, sample: &Sample) -> Option<Decision<'_, 'a>> {
        let listener = self.listener(gateway, port, host)?;
        Some(Decision { listener, matched: self.winner(listener, host, sample).map(|index| &self.matches[index]) })
    }

    /// Picks a host name that leads to the virtual host `pattern`, and a request that the match wins there.
    pub fn sample(
        &self,
        index: usize,
        listener: &Listener<'_>,
        pattern: &str,
    ) -> Result<(String, Sample), Shadowed<'_, 'a>> {
        let wanted = Some((listener.hostname().to_owned(), pattern.to_owned()));
        let leads_here = |host: &String| self.virtual_host(&listener.socket, host) == wanted;
        let host = names_under(pattern).into_iter().find(leads_here).ok_or(Shadowed::ByListener)?;

        let own = &self.matches[index];
        let rivals = &self.sockets[&listener.socket].listeners[listener.hostname()][pattern];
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
        if let Some((_, sample)) = best {
            return Ok((host, sample));
        }
        // Rivals take the plain requests. Whether they take every one is worth the exact answer.
        let alone = vec![own];
        let classes = classes::split(Pair::new(&alone, &self.table(listener, &host))).classes;
        let is_won = |winner: &Option<&Match<'_>>| winner.is_some_and(|it| std::ptr::eq(it, own));
        match (classes.into_iter().find(|class| class.winners.iter().all(is_won)), rival) {
            (Some(class), _) => Ok((host, class.sample)),
            (None, Some(rival)) => Err(Shadowed::ByMatch(host, rival)),
            (None, None) => Err(Shadowed::NoSample),
        }
    }
}

/// The host names that are tried for a pattern. The second is for manifests that name the first.
pub fn names_under(pattern: &str) -> Vec<String> {
    match pattern.strip_prefix('*') {
        _ if pattern == ANY_HOST => vec!["any.gatelab.test".into(), "gatelab.invalid".into()],
        Some(domain) => vec![format!("gatelab{domain}"), format!("gatelab-probe{domain}")],
        None => vec![pattern.into()],
    }
}
