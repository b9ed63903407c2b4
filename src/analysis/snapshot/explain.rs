//! Explains one request: what the manifests say of it, held against what Envoy did.

use std::collections::BTreeMap;

use super::Answer;
use super::cite::{self, cite};
use crate::analysis::case::{Case, VARIES};
use crate::analysis::envoy_gateway::access_log::LogEntry;
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::envoy_gateway::resource_name::{ResourceName, RuleId};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probe, Probes};
use crate::analysis::routing::Router;
use crate::analysis::routing::losers::shown;
use crate::analysis::routing::matches::Match;
use crate::analysis::routing::topology::{ANY_HOST, Listener, patterns_of};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, ObjectKey};
use crate::model::message::{Exchange, Request};
use crate::model::outcome::{Exchanged, Explanation};

/// The user's request on one Gateway.
pub struct Question<'r, 'a> {
    pub case: Case,
    router: &'r Router<'a>,
    listener: &'r Listener<'a>,
    /// The name that routes are chosen by, which a `Host` header overrides.
    host: String,
    predicted: Option<&'r Match<'a>>,
}

impl<'r, 'a> Question<'r, 'a> {
    /// One for each Gateway that has a listener for the request. Those with routes for its host name come alone.
    pub fn all(router: &'r Router<'a>, request: &Request) -> Vec<Self> {
        let host = request.authority().split(':').next().unwrap_or_default().to_lowercase();
        let protocols = if request.uses_tls() { ["HTTPS", "TLS", "TCP"].as_slice() } else { &["HTTP", "TCP"] };
        let mut listeners = BTreeMap::new();
        for pattern in patterns_of(if request.uses_tls() { &request.host } else { &host }) {
            for listener in &router.topology.listeners {
                if (listener.socket.1, listener.hostname()) == (request.port, &pattern)
                    && protocols.contains(&listener.protocol())
                {
                    listeners.entry(listener.socket.clone()).or_insert(listener);
                }
            }
        }
        // A route that names the host counts for more than one for any host, and that for more than none.
        let claim = |it: &Listener<'_>| router.virtual_host(&it.socket, &host).map(|(_, own)| own != ANY_HOST);
        let best = listeners.values().map(|listener| claim(listener)).max();
        let question = |listener: &'r Listener<'a>| {
            let case = Case::new(key_of(listener.gateway), request.clone());
            let predicted = router.winner(listener, &host, &case.sample()).map(|index| &router.matches[index]);
            Self { case, router, listener, host: host.clone(), predicted }
        };
        listeners.into_values().filter(|listener| Some(claim(listener)) == best).map(question).collect()
    }

    /// Whether the request may have to be sent otherwise than curl would, which `Probes` knows.
    pub fn needs_probes(&self) -> bool {
        let is_proxied = |it: &Match<'_>| {
            let in_force = InForce::new(&self.router.topology, it.rule, self.listener);
            in_force.settings.iter().any(|setting| setting.key.ends_with("roxyProtocol"))
        };
        self.predicted
            .or(self.router.matches.first())
            .is_some_and(|it| it.route.kind() != "HTTPRoute" || is_proxied(it))
    }

    /// Adds what a load balancer in front would, and speaks the protocol of a route that is not HTTP.
    pub fn adapt(&mut self, probes: &Probes) {
        let neighbour = self.neighbours(probes).next().map(|probe| probe.case.request.proxy_protocol);
        self.case.request.proxy_protocol = neighbour.flatten();
        match self.predicted.and_then(|matched| self.probe(matched, probes)).map(|it| &it.case.request.exchange) {
            Some(Exchange::Grpc { .. }) => {
                let method = self.case.sample().path.trim_start_matches('/').into();
                self.case.request.exchange = Exchange::Grpc { method };
            }
            Some(exchange @ (Exchange::Tcp | Exchange::Tls)) => {
                self.case.request.exchange = exchange.clone();
                self.case.request.tls.take_if(|_| *exchange == Exchange::Tcp);
            }
            _ => {}
        }
    }

    /// The matches' own probes on the same port.
    fn neighbours<'p>(&self, probes: &'p Probes) -> impl Iterator<Item = &'p Probe> {
        probes.probes.iter().filter(|it| {
            it.purpose.is_none()
                && it.case.gateway == self.case.gateway
                && it.case.request.port == self.case.request.port
        })
    }

    fn probe<'p>(&self, matched: &Match<'_>, probes: &'p Probes) -> Option<&'p Probe> {
        let route = key_of(matched.route);
        let own = || self.neighbours(probes).filter(|it| it.rule.route == route && it.rule.field == matched.field);
        own().find(|probe| probe.case.request.host == self.host).or_else(|| own().next())
    }

    /// The request with what its rule's policies ask for, if it lacks any of that.
    pub fn with_credentials(&self, answer: &Answer, probes: &Probes) -> Option<Case> {
        let own = &self.probe(self.winner(answer)?, probes)?.case;
        let (credentials, login) = (own.credentials.clone(), own.login.clone());
        let case = Case { credentials, login, certificate: own.certificate, ..self.case.clone() };
        (case.id() != self.case.id()).then_some(case)
    }

    fn winner(&self, answer: &Answer) -> Option<&'r Match<'a>> {
        routed(answer).map_or(self.predicted, |log| self.router.matches.iter().find(|matched| names(log, matched)))
    }

    /// The explanation, the objects that it rests on, and a finding if Envoy and the manifests disagree.
    pub fn explain(
        &self,
        desired: &Desired,
        answer: &Answer,
        with_credentials: Option<&Answer>,
    ) -> (Explanation, Vec<ObjectKey>, Option<Finding>) {
        let Self { router, listener, .. } = *self;
        let winner = self.winner(answer);
        let losers = match listener.protocol().starts_with("HTTP") {
            true => router.losers(listener, &self.host, &self.case.sample(), winner),
            false => Vec::new(),
        };
        let in_force = winner.map(|it| InForce::new(&router.topology, it.rule, listener)).unwrap_or_default();
        let overridden = in_force.overrides.iter().filter(|it| desired.manifests.get(&key_of(it.of)).is_some());
        let hosts = if listener.hostname() == ANY_HOST { "any host" } else { listener.hostname() };
        let name = listener.spec.name();
        let protocol = listener.protocol();
        let explanation = Explanation {
            request: self.case.to_string(),
            listener: cite(
                desired,
                listener.owner,
                &listener.spec.field(),
                format!("{name}: {protocol} on port {} for {hosts}", listener.socket.1),
            ),
            rule: winner.map(|matched| cite(desired, matched.route, &matched.field, matched)),
            confirmed: routed(answer).is_some(),
            details: answer.log.as_ref().map(|log| log.details.clone()),
            backends: winner.map(|matched| cite::backends(matched, &router.topology)).unwrap_or_default(),
            losers: Vec::from_iter(losers.iter().map(|it| {
                cite(desired, it.matched.route, &it.matched.field, format!("{}: {}", it.matched, it.reasons.join("; ")))
            })),
            policies: cite::policies(desired, &in_force),
            overridden: Vec::from_iter(overridden.map(|it| {
                let text = format!("{}, by {}", it.lost().join(", "), key_of(it.by));
                cite(desired, it.of, &format!("spec.{}", it.lost()[0]), text)
            })),
            answer: exchanged(answer),
            with_credentials: with_credentials.map(exchanged),
        };
        let matches = winner.into_iter().chain(self.predicted).chain(losers.iter().map(|it| it.matched));
        let involved = matches.map(|it| it.route).chain(in_force.attached).chain([listener.owner, listener.gateway]);
        (explanation, involved.map(key_of).collect(), self.disagreement(desired, answer))
    }

    fn disagreement(&self, desired: &Desired, answer: &Answer) -> Option<Finding> {
        let log = routed(answer).filter(|log| self.predicted.map_or(!log.route.is_empty(), |it| !names(log, it)))?;
        let name = |matched: &Match<'_>| format!("{} {}", key_of(matched.route), matched.field);
        let took = if log.route.is_empty() { "no route".into() } else { format!("its route {}", log.route) };
        let message = format!(
            "by the manifests {} takes this request, but Envoy chose {}",
            self.predicted.map_or("no rule".into(), name),
            self.winner(answer).map_or(took, name)
        );
        let remedy = "see the other findings; Envoy also normalizes a path before it matches it, and a patch or a \
                      policy can change the route";
        let finding = Finding::new(Code::UnexpectedAnswer, message, remedy);
        let blamed = self.predicted.or(self.winner(answer));
        Some(blamed.iter().fold(finding, |finding, it| desired.located(finding, &key_of(it.route), &it.field)))
    }
}

/// The log's entry, if Envoy got as far as choosing a route.
fn routed(answer: &Answer) -> Option<&LogEntry> {
    answer.log.as_ref().filter(|log| !log.route.is_empty() || log.details == "route_not_found")
}

/// Whether the route in a log is this match's.
fn names(log: &LogEntry, matched: &Match<'_>) -> bool {
    let Some(name) = ResourceName::parse(&log.route) else { return false };
    let index = matched.field.split_once(".matches[").and_then(|(_, index)| index.trim_end_matches(']').parse().ok());
    name.rule == RuleId { route: key_of(matched.route), index: Some(matched.rule.index) }
        && (index.is_none() || index == name.match_index)
}

fn exchanged(answer: &Answer) -> Exchanged {
    let reply = answer.replies.first().cloned().unwrap_or_default();
    let lines = |headers: &BTreeMap<String, String>| {
        let stable = headers.iter().filter(|(_, value)| *value != VARIES);
        stable.map(|(name, value)| format!("{name}: {}", shown(name, value))).collect()
    };
    Exchanged {
        status: reply.status.to_string(),
        headers: lines(&reply.headers),
        body: reply.body,
        backend: reply.backend.as_ref().map(|key| format!("{}/{}", key.namespace, key.name)),
        received_headers: lines(&reply.received),
        received_host: reply.host,
        received_path: reply.path,
    }
}
