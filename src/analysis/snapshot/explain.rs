//! Explains one request: what the manifests say should happen to it, and what Envoy did.

use std::collections::BTreeMap;

use super::Answer;
use super::cite::{self, cite};
use crate::analysis::case::{Case, VARIES};
use crate::analysis::envoy_gateway::access_log::LogEntry;
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::envoy_gateway::resource_name::{ResourceName, RuleId};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::defaults::{SURPRISES, Surprise};
use crate::analysis::probes::{Probe, Probes};
use crate::analysis::routing::Router;
use crate::analysis::routing::losers::{Loser, shown};
use crate::analysis::routing::matches::Match;
use crate::analysis::routing::topology::{ANY_HOST, Listener, patterns_of};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, ObjectKey};
use crate::model::message::{Exchange, Request};
use crate::model::outcome::{Cited, Exchanged, Explanation};

/// The user's request on one Gateway.
pub struct Question<'r, 'a> {
    pub case: Case,
    router: &'r Router<'a>,
    listener: &'r Listener<'a>,
    /// The name that routes are chosen by, which a `Host` header overrides.
    host: String,
    /// The match that takes the request according to the manifests.
    predicted: Option<&'r Match<'a>>,
}

impl<'r, 'a> Question<'r, 'a> {
    /// One question for each Gateway that has a listener for the request. If some of those Gateways have routes for
    /// its host name, the others are left out.
    pub fn all(router: &'r Router<'a>, request: &Request) -> Vec<Self> {
        let host = request.authority().split(':').next().unwrap_or_default().to_lowercase();
        let listeners = listeners_for(router, request, &host);
        let best = listeners.iter().map(|listener| HostRoutes::on(router, listener, &host)).max();
        let mut questions = Vec::new();
        for listener in listeners {
            if Some(HostRoutes::on(router, listener, &host)) == best {
                let case = Case::new(key_of(listener.gateway), request.clone());
                let predicted = router.winner(listener, &host, &case.sample()).map(|index| &router.matches[index]);
                questions.push(Self { case, router, listener, host: host.clone(), predicted });
            }
        }
        questions
    }

    /// Whether the request may need another protocol than plain HTTP, or a PROXY header. `adapt` takes those from the
    /// probes.
    pub fn needs_probes(&self) -> bool {
        let Some(matched) = self.predicted.or(self.router.matches.first()) else { return false };
        if matched.route.kind() != "HTTPRoute" {
            return true;
        }
        let in_force = InForce::new(&self.router.topology, matched.rule, self.listener);
        // The key is `proxyProtocol` or `enableProxyProtocol`.
        in_force.settings.iter().any(|setting| setting.key.ends_with("roxyProtocol"))
    }

    /// Adds the PROXY header that a load balancer would, and switches to the protocol of a route that is not HTTP.
    pub fn adapt(&mut self, probes: &Probes) {
        let neighbour = self.neighbours(probes).next();
        self.case.request.proxy_protocol = neighbour.and_then(|probe| probe.case.request.proxy_protocol);
        let Some(probe) = self.predicted.and_then(|matched| self.probe(matched, probes)) else { return };
        match probe.case.request.exchange {
            Exchange::Grpc { .. } => {
                let method = self.case.sample().path.trim_start_matches('/').into();
                self.case.request.exchange = Exchange::Grpc { method };
            }
            Exchange::Tcp => {
                self.case.request.exchange = Exchange::Tcp;
                self.case.request.tls = None;
            }
            Exchange::Tls => self.case.request.exchange = Exchange::Tls,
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

    /// A match's own probe on the same port, for the same host name if there is one.
    fn probe<'p>(&self, matched: &Match<'_>, probes: &'p Probes) -> Option<&'p Probe> {
        let route = key_of(matched.route);
        let own = || self.neighbours(probes).filter(|it| it.rule.route == route && it.rule.field == matched.field);
        own().find(|probe| probe.case.request.host == self.host).or_else(|| own().next())
    }

    /// The request with the credentials that its rule's policies ask for, or `None` if that adds nothing.
    pub fn with_credentials(&self, answer: &Answer, probes: &Probes) -> Option<Case> {
        let admitted = &self.probe(self.winner(answer)?, probes)?.case;
        let case = Case {
            credentials: admitted.credentials.clone(),
            login: admitted.login.clone(),
            certificate: admitted.certificate,
            ..self.case.clone()
        };
        (case.id() != self.case.id()).then_some(case)
    }

    /// The match that Envoy's access log names, or the predicted one if Envoy did not get as far as routing.
    fn winner(&self, answer: &Answer) -> Option<&'r Match<'a>> {
        match routed(answer) {
            Some(log) => self.router.matches.iter().find(|matched| names(log, matched)),
            None => self.predicted,
        }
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
        let losers = if listener.protocol().starts_with("HTTP") {
            router.losers(listener, &self.host, &self.case.sample(), winner)
        } else {
            Vec::new()
        };
        let in_force = winner.map(|it| InForce::new(&router.topology, it.rule, listener)).unwrap_or_default();
        let explanation = Explanation {
            request: self.case.to_string(),
            listener: cite_listener(desired, listener),
            rule: winner.map(|matched| cite(desired, matched.route, &matched.field, matched)),
            confirmed: routed(answer).is_some(),
            details: answer.log.as_ref().map(|log| log.details.clone()),
            backends: winner.map(|matched| cite::backends(matched, &router.topology)).unwrap_or_default(),
            losers: losers.iter().map(|loser| cite_loser(desired, loser)).collect(),
            policies: cite::policies(desired, &in_force),
            overridden: cite_overridden(desired, &in_force),
            defaults: winner.map(|matched| self.defaults(matched, &in_force)).unwrap_or_default(),
            answer: exchanged(answer),
            with_credentials: with_credentials.map(exchanged),
        };
        let matches = winner.into_iter().chain(self.predicted).chain(losers.iter().map(|it| it.matched));
        let involved = matches.map(|it| it.route).chain(in_force.attached).chain([listener.owner, listener.gateway]);
        (explanation, involved.map(key_of).collect(), self.disagreement(desired, answer))
    }

    /// The surprising defaults that this request runs into.
    fn defaults(&self, matched: &Match<'_>, in_force: &InForce<'_>) -> Vec<String> {
        let sample = self.case.sample();
        let applies =
            |it: &&Surprise| self.listener.is_http() && (it.holds)(matched, in_force) && (it.bears_on)(&sample);
        SURPRISES.iter().filter(applies).map(|it| format!("{}; to change that, {}", it.effect, it.remedy)).collect()
    }

    /// A finding if Envoy chose another route than the manifests predict.
    fn disagreement(&self, desired: &Desired, answer: &Answer) -> Option<Finding> {
        let log = routed(answer)?;
        let agrees = match self.predicted {
            Some(predicted) => names(log, predicted),
            None => log.route.is_empty(),
        };
        if agrees {
            return None;
        }
        let name = |matched: &Match<'_>| format!("{} {}", key_of(matched.route), matched.field);
        let winner = self.winner(answer);
        let predicted = self.predicted.map_or("no rule".into(), name);
        let chosen = match winner {
            Some(winner) => name(winner),
            None if log.route.is_empty() => "no route".into(),
            None => format!("its route {}", log.route),
        };
        let message = format!("according to the manifests {predicted} takes this request, but Envoy chose {chosen}");
        let remedy = "see the other findings; Envoy also normalizes a path before it matches it, and a patch or a \
                      policy can change the route";
        let finding = Finding::new(Code::UnexpectedAnswer, message, remedy);
        match self.predicted.or(winner) {
            Some(matched) => Some(desired.located(finding, &key_of(matched.route), &matched.field)),
            None => Some(finding),
        }
    }
}

/// For each Gateway, the listener with the most specific host name that takes the request.
fn listeners_for<'r, 'a>(router: &'r Router<'a>, request: &Request, host: &str) -> Vec<&'r Listener<'a>> {
    let protocols = if request.uses_tls() { ["HTTPS", "TLS", "TCP"].as_slice() } else { &["HTTP", "TCP"] };
    // With TLS, the server name chooses the listener, whatever the `Host` header says.
    let server_name = if request.uses_tls() { &request.host } else { host };
    let mut listeners = BTreeMap::new();
    for pattern in patterns_of(server_name) {
        for listener in &router.topology.listeners {
            if listener.socket.1 == request.port
                && listener.hostname() == pattern
                && protocols.contains(&listener.protocol())
            {
                let serving = router.listener(&key_of(listener.gateway), request.port, server_name);
                listeners.entry(listener.socket.clone()).or_insert(serving.unwrap_or(listener));
            }
        }
    }
    listeners.into_values().collect()
}

/// The routes that a listener's port has for a host name, from the worst fit to the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum HostRoutes {
    None,
    ForAnyHost,
    ForThisHost,
}

impl HostRoutes {
    fn on(router: &Router<'_>, listener: &Listener<'_>, host: &str) -> Self {
        match router.virtual_host(&listener.socket, host) {
            None => Self::None,
            Some((_, pattern)) if pattern == ANY_HOST => Self::ForAnyHost,
            Some(_) => Self::ForThisHost,
        }
    }
}

fn cite_listener(desired: &Desired, listener: &Listener<'_>) -> Cited {
    let hosts = if listener.hostname() == ANY_HOST { "any host" } else { listener.hostname() };
    let text = format!("{}: {} on port {} for {hosts}", listener.spec.name(), listener.protocol(), listener.socket.1);
    cite(desired, listener.owner, &listener.spec.field(), text)
}

fn cite_loser(desired: &Desired, loser: &Loser<'_, '_>) -> Cited {
    let text = format!("{}: {}", loser.matched, loser.reasons.join("; "));
    cite(desired, loser.matched.route, &loser.matched.field, text)
}

/// The settings of the user's policies that another policy overrides.
fn cite_overridden(desired: &Desired, in_force: &InForce<'_>) -> Vec<Cited> {
    let mut cited = Vec::new();
    for overridden in &in_force.overrides {
        if desired.manifests.get(&key_of(overridden.of)).is_some() {
            let lost = overridden.lost();
            let text = format!("{}, by {}", lost.join(", "), key_of(overridden.by));
            cited.push(cite(desired, overridden.of, &format!("spec.{}", lost[0]), text));
        }
    }
    cited
}

/// The log's entry, if Envoy got as far as choosing a route.
fn routed(answer: &Answer) -> Option<&LogEntry> {
    answer.log.as_ref().filter(|log| !log.route.is_empty() || log.details == "route_not_found")
}

/// Whether the route in a log is this match's.
fn names(log: &LogEntry, matched: &Match<'_>) -> bool {
    let Some(name) = ResourceName::parse(&log.route) else { return false };
    name.rule == RuleId { route: key_of(matched.route), index: Some(matched.rule.index) }
        && (matched.index.is_none() || matched.index == name.match_index)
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
