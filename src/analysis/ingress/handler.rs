//! The two things that can take a host's requests, a server of an Ingress controller and a Gateway's listener, behind one
//! interface.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::controller::Controller;
use super::outcome::{NONE, Outcome, Part};
use super::predict::{backend_parts, in_words, rate_in_words, size_in_words};
use super::server::{Location, Server};
use super::visit::{Visit, normalised};
use crate::analysis::case::{self, Case, ClientCertificate, Sending};
use crate::analysis::envoy_gateway::caller::{AddressSource, range};
use crate::analysis::envoy_gateway::policies::request_buffer;
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::envoy_gateway::trial::duration;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::own_case;
use crate::analysis::routing::Router;
use crate::analysis::routing::classes::Table;
use crate::analysis::routing::matches::{Match, RequestPart, Sample};
use crate::analysis::routing::topology::Listener;
use crate::model::backend::Authorizer;
use crate::model::k8s::reference::{self, Role, key_of};
use crate::model::k8s::{Object, field};
use crate::model::message::{Exchange, Request, Tls};

/// Envoy's limit for a whole answer, unless a rule or a policy sets another.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Gateway<'r> {
    pub desired: &'r Desired,
    pub router: &'r Router<'r>,
    pub listener: &'r Listener<'r>,
}

/// What takes the requests for one host and scheme, in one revision.
#[derive(Clone, Copy)]
pub enum Handler<'r, 'a> {
    Nothing,
    Ingress(&'r Controller<'a>, &'r Server<'a>),
    Gateway(Gateway<'r>),
}

/// What takes one class of those requests.
pub enum Taker<'r, 'a> {
    Nothing,
    Location(&'r Server<'a>, &'r Location<'a>),
    /// It has no rule for them.
    Listener(Gateway<'r>),
    Rule(Box<Rule<'r>>),
}

pub struct Rule<'r> {
    pub gateway: Gateway<'r>,
    pub matched: &'r Match<'r>,
    pub in_force: InForce<'r>,
}

/// How one revision's outcome is had.
pub enum Source {
    Known(Outcome),
    /// From Envoy, with the backends and the parts that the manifests give.
    Sent(Box<Case>, Outcome),
}

impl Gateway<'_> {
    pub fn is_stand_in(&self) -> bool {
        self.desired.manifests.get(&key_of(self.listener.gateway)).is_none()
    }

    pub fn has_routes_for(&self, host: &str) -> bool {
        self.router.virtual_host(&self.listener.socket, host).is_some()
    }

    /// A request with no credentials.
    fn plain_case(&self, host: &str, sample: &Sample) -> Case {
        let exchange = Exchange::Http { method: "GET".into(), path: sample.path.clone(), body: String::new() };
        let mut request = Request::new(exchange, host, self.listener.port());
        request.tls = (self.listener.protocol() == "HTTPS").then(Tls::default);
        for (part, value) in &sample.values {
            case::add(&mut request, part, value);
        }
        Case::new(key_of(self.listener.gateway), request)
    }
}

impl<'r, 'a> Handler<'r, 'a> {
    /// A server's locations as the rules of an HTTPRoute, so that its requests are split as a route's are. The split
    /// needs only the sets of paths, and `Server::find` decides which location wins.
    pub fn as_route(&self) -> Value {
        let Self::Ingress(_, server) = self else { return json!({"kind": "HTTPRoute", "spec": {"rules": []}}) };
        let mut paths = Vec::new();
        if server.regex_by.is_some() {
            for location in &server.locations {
                let text = if location.regex().is_some() {
                    location.path.clone()
                } else {
                    regex::escape(location.literal_start())
                };
                paths.extend(["", "i"].map(|flags| ("RegularExpression", format!("(?{flags}:{text}).*"))));
            }
        } else {
            let whole =
                server.locations.iter().map(|it| if it.is_exact { &it.path } else { it.path.trim_end_matches('/') });
            let before_a_slash = server.locations.iter().filter_map(|it| it.path.strip_suffix('/'));
            paths.extend(whole.chain(before_a_slash).filter(|it| !it.is_empty()).map(|it| ("Exact", it.to_owned())));
            paths.extend(server.locations.iter().filter(|it| !it.is_exact).map(|it| ("PathPrefix", it.path.clone())));
        }
        let rule = |(kind, value): (&str, String)| json!({"matches": [{"path": {"type": kind, "value": value}}]});
        json!({"kind": "HTTPRoute", "spec": {"rules": Vec::from_iter(paths.into_iter().map(rule))}})
    }

    pub fn table(&self, host: &str) -> Option<Table<'r, 'r>> {
        let Self::Gateway(gateway) = self else { return None };
        Some(gateway.router.table(gateway.listener, host))
    }

    pub fn taker(&self, host: &str, sample: &Sample) -> Taker<'r, 'a> {
        match *self {
            Self::Nothing => Taker::Nothing,
            Self::Ingress(_, server) => server
                .find(&normalised(&sample.path))
                .map_or(Taker::Nothing, |it| Taker::Location(server, it.location())),
            Self::Gateway(gateway @ Gateway { router, listener, .. }) => {
                let Some(index) = router.winner(listener, host, &gateway.plain_case(host, sample).sample()) else {
                    return Taker::Listener(gateway);
                };
                let matched = &router.matches[index];
                Taker::Rule(
                    Rule { gateway, matched, in_force: InForce::new(&router.topology, matched.rule, listener) }.into(),
                )
            }
        }
    }
}

impl<'r, 'a> Taker<'r, 'a> {
    pub fn location(&self) -> Option<&'r Location<'a>> {
        if let Self::Location(_, location) = self { Some(location) } else { None }
    }

    pub fn rule(&self) -> Option<&Rule<'r>> {
        if let Self::Rule(rule) = self { Some(rule) } else { None }
    }

    pub fn has_login(&self) -> bool {
        let keys = ["basicAuth", "extAuth", "oidc", "jwt", "apiKeyAuth"];
        self.location().is_some_and(|it| it.login().is_some())
            || self.rule().is_some_and(|rule| keys.iter().any(|key| !rule.security(key).is_null()))
    }

    pub fn asks_for_certificates(&self) -> bool {
        match self {
            Self::Location(server, _) => server.client_validation().is_some(),
            Self::Rule(rule) => {
                field::has(rule.in_force.get("ClientTrafficPolicy", "tls"), "clientValidation")
                    || reference::with_role(rule.gateway.listener.gateway, Role::Authority).next().is_some()
            }
            _ => false,
        }
    }

    /// The ranges of addresses that it tells apart.
    pub fn ranges(&self) -> Vec<IpNet> {
        match self {
            Self::Location(_, Location { ingress, .. }) => {
                [ingress.allow_list(), "denylist-source-range"].iter().flat_map(|name| ingress.ranges(name)).collect()
            }
            Self::Rule(rule) => field::texts(rule.security("authorization"), "rules[].principal.clientCIDRs[]")
                .filter_map(range)
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Whether its lists let an address through, as far as that alone decides it.
    pub fn allows(&self, address: IpAddr) -> bool {
        match self {
            Self::Location(_, location) => location.address_refusal(address).is_none(),
            Self::Rule(rule) if !self.ranges().is_empty() => {
                let authorization = rule.security("authorization");
                let has = |it: &&Value| {
                    field::texts(it, "principal.clientCIDRs[]").filter_map(range).any(|it| it.contains(&address))
                };
                let first = authorization.items("/rules").iter().find(has);
                *first.map_or(&authorization["defaultAction"], |it| &it["action"]) == "Allow"
            }
            _ => true,
        }
    }

    /// Whether it goes by addresses, and a probe cannot choose its own.
    pub fn hides_addresses(&self) -> bool {
        let is_fixed = |rule: &Rule<'_>| matches!(AddressSource::of(&rule.in_force), AddressSource::Connection);
        self.rule().is_some_and(is_fixed) && !self.ranges().is_empty()
    }

    pub fn source(&self, visit: &Visit) -> Source {
        match self {
            Self::Nothing => Source::Known(Outcome { status: "no route".into(), ..Outcome::default() }),
            Self::Location(server, _) => Source::Known(server.answer(visit)),
            Self::Listener(gateway) => {
                Source::Sent(gateway.plain_case(&visit.host, &visit.sample).into(), Outcome::default())
            }
            Self::Rule(rule) => Source::Sent(rule.case(visit, !self.ranges().is_empty()).into(), rule.stated()),
        }
    }
}

impl Rule<'_> {
    pub fn security(&self, key: &str) -> &Value {
        self.in_force.get("SecurityPolicy", key)
    }

    fn traffic(&self, key: &str) -> &Value {
        self.in_force.get("BackendTrafficPolicy", key)
    }

    pub fn has_backends(&self) -> bool {
        self.matched.rule.backends().next().is_some()
    }

    pub fn redirects_to_https(&self) -> bool {
        self.matched.rule.filter("requestRedirect")["scheme"] == "https"
    }

    /// The request with all that the rule's policies ask for, less what the visit's client lacks.
    fn case(&self, visit: &Visit, goes_by_address: bool) -> Case {
        let Gateway { desired, router, listener } = self.gateway;
        let mut case = own_case(desired, router, self.matched, listener, &visit.host, &visit.sample);
        if let Some(method) = visit.sample.get(&RequestPart::Method) {
            case = case.with(RequestPart::Method, method);
        }
        if !visit.has_login {
            let authorizer = if self.security("extAuth").is_null() { Authorizer::Allow } else { Authorizer::Deny };
            case = Case { credentials: Vec::new(), login: None, authorizer, ..case };
        }
        if let Some(address) = visit.address.filter(|_| goes_by_address) {
            case = AddressSource::of(&self.in_force).apply(case, address);
        }
        if visit.certificate != ClientCertificate::Trusted {
            case.certificate = visit.certificate;
        }
        if visit.body_bytes > 0 {
            case = Case { body_bytes: visit.body_bytes, ..case }.sent(Sending::Once);
        }
        case
    }

    /// `None` is no limit.
    pub fn timeout(&self) -> Option<Duration> {
        let own = &self.matched.rule.value["timeouts"];
        let written = [&own["backendRequest"], &own["request"], &self.traffic("timeout")["http"]["requestTimeout"]];
        match written.into_iter().find(|it| !it.is_null()) {
            Some(written) => duration(written),
            // Envoy Gateway gives a gRPC call no limit of its own.
            None => (self.matched.route.kind() != "GRPCRoute").then_some(DEFAULT_TIMEOUT),
        }
    }

    pub fn body_limit(&self) -> Option<usize> {
        request_buffer::bytes(&self.traffic("requestBuffer")["limit"])
    }

    fn stated(&self) -> Outcome {
        let backends: Vec<_> = self.matched.rule.backends().filter(|it| it.weight() > 0).collect();
        let port = |value: &Value| field::port(&value["port"]).filter(|_| ["", "Service"].contains(&value.kind()));
        let mut parts =
            backend_parts(backends.iter().map(|it| (it.value.text("/name"), port(it.value), it.weight() as f64)));
        let limits = ["local", "global"].map(|kind| format!("{kind}.rules[].limit"));
        let rate = |limit: &Value| {
            let units = [("Second", 1.0), ("Minute", 60.0), ("Hour", 3600.0), ("Day", 86_400.0)];
            Some(limit["requests"].as_f64()? / units.into_iter().find(|(unit, _)| limit["unit"] == *unit)?.1)
        };
        let least =
            limits.iter().flat_map(|it| field::values(self.traffic("rateLimit"), it)).filter_map(rate).reduce(f64::min);
        parts.extend([
            (Part::Timeout, self.timeout().map_or(NONE.into(), in_words)),
            (Part::BodyLimit, size_in_words(self.body_limit())),
            (Part::RateLimit, least.map_or(NONE.into(), rate_in_words)),
        ]);
        let backends = backends.iter().map(|it| it.key()).map(|key| (key.namespace, key.name)).collect();
        Outcome { backends, parts, ..Outcome::default() }
    }
}
