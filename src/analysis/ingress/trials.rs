//! Derives the requests that compare two handlers of a host: one of each class, what its guards should refuse, and
//! the defaults.

use std::collections::HashSet;
use std::net::IpAddr;

use indexmap::IndexMap;
use itertools::Itertools;

use super::classes::{Class, Comparison};
use super::defaults::Default;
use super::handler::{Rule, Source, Taker};
use super::outcome::{Fate, Outcome, Part};
use super::server::Location;
use super::visit::Visit;
use crate::analysis::case::ClientCertificate;
use crate::analysis::envoy_gateway::caller::{SOME_ADDRESS, addresses_at_edges, addresses_outside};
use crate::analysis::envoy_gateway::policies::cors::cors_origin;
use crate::analysis::routing::matches::RequestPart;
use crate::model::k8s::{Manifest, Object};
use crate::model::pair::{Pair, Side};

/// The largest body that is sent. A larger limit is compared by the manifests.
const LARGEST_BODY: usize = 8 << 20;

pub struct Trial<'a> {
    pub visit: Visit,
    pub purpose: Option<String>,
    pub sources: Pair<Source>,
    /// The default that it tries, under which any difference is then reported.
    pub default: Option<Default>,
    /// Only whether it gets through counts.
    pub is_of_a_guard: bool,
    pub class: Class<'a>,
}

#[derive(Default)]
pub struct Trials<'a> {
    pub list: Vec<Trial<'a>>,
    /// Each Ingress that some requests could not be tried for, with the reason.
    pub shortfalls: Vec<(&'a Manifest, &'static str)>,
    /// The defaults that have been tried, each with all that its answer depends on.
    tried: HashSet<(Default, String)>,
    /// The paths and rules whose CORS has been tried.
    with_cors: HashSet<String>,
}

impl<'a> Trials<'a> {
    pub fn add(&mut self, comparison: &Comparison<'_, 'a>) {
        let (samples, shortfall) = comparison.samples();
        self.shortfalls.extend(comparison.servers().next().map(|it| it.ingresses[0].manifest).zip(shortfall));
        let mut seen = HashSet::new();
        for sample in samples {
            let takers = comparison.handlers.map(|handler| handler.taker(comparison.host, &sample));
            let is_doubtful =
                |taker: &Taker<'_, '_>| matches!(taker, Taker::Location(server, it) if server.doubt(it).is_some());
            if takers.iter().any(is_doubtful) || !(comparison.includes)(&sample, takers.as_ref()) {
                continue;
            }
            let (host, tls) = (comparison.host.into(), comparison.tls);
            let certificate = ClientCertificate::Trusted;
            let visit = Visit { host, tls, sample, has_login: true, address: None, certificate, body_bytes: 0 };
            let class = comparison.class(&visit.sample, takers.as_ref());
            // A rewrite can treat the paths of one class in different ways, so it gets each of them.
            let is_rewritten = takers.iter().any(|taker| {
                taker.location().is_some_and(|it| it.rewrite_target().is_some())
                    || taker.rule().is_some_and(|it| it.matched.rule.has_filter("urlRewrite.path"))
            });
            let path = (is_rewritten && class.widening.is_none()).then(|| visit.sample.path.clone());
            let predicted = takers.as_ref().map(|taker| match taker {
                Taker::Location(server, location) => {
                    Some((location.ingress.manifest.id.to_string(), location.field.clone(), server.answer(&visit).by))
                }
                _ => None,
            });
            if seen.insert((predicted, class.route.clone(), class.widening.clone(), path, visit.sample.values.clone()))
            {
                ClassTrials { trials: self, takers: takers.as_ref(), class, default: comparison.default }
                    .add_all(visit);
            }
        }
    }
}

struct ClassTrials<'t, 'r, 'a> {
    trials: &'t mut Trials<'a>,
    takers: Pair<&'t Taker<'r, 'a>>,
    class: Class<'a>,
    default: Option<Default>,
}

impl<'t, 'r, 'a> ClassTrials<'t, 'r, 'a> {
    fn location(&self) -> Option<&'r Location<'a>> {
        self.takers.into_iter().find_map(Taker::location)
    }

    fn rule(&self) -> Option<&'t Rule<'r>> {
        self.takers.into_iter().find_map(Taker::rule)
    }

    fn predicted(&self, visit: &Visit) -> Outcome {
        let answer = |taker: &Taker<'_, '_>| {
            if let Taker::Location(server, _) = taker { Some(server.answer(visit)) } else { None }
        };
        self.takers.into_iter().find_map(answer).unwrap_or_default()
    }

    fn push(&mut self, visit: Visit, purpose: Option<String>, default: Option<Default>) -> &mut Trial<'a> {
        let sources = self.takers.map(|taker| taker.source(&visit));
        let (class, default) = (self.class.clone(), self.default.or(default));
        self.trials.list.push_mut(Trial { visit, purpose, sources, default, is_of_a_guard: false, class })
    }

    /// Tries a default, unless it has been tried where `depends_on` is the same.
    fn push_once(&mut self, default: Default, depends_on: String, visit: Visit, purpose: Option<&str>) {
        let is_hidden = self.class.is_on_a_stand_in && default.is_of_the_gateway();
        if !is_hidden && self.trials.tried.insert((default, depends_on)) {
            self.push(visit, purpose.map(String::from), Some(default));
        }
    }

    fn add_all(mut self, mut visit: Visit) {
        let addresses = self.addresses();
        let is_allowed = |address: &&IpAddr| self.takers.iter().all(|taker| taker.allows(**address));
        let is_predicted_to_be =
            |address: &&IpAddr| self.location().is_none_or(|it| it.address_refusal(**address).is_none());
        visit.address = addresses.iter().find(is_allowed).or(addresses.iter().find(is_predicted_to_be)).copied();
        let predicted = self.predicted(&visit);
        if self.class.is_a_move && self.rule().is_none() && !predicted.is_answered() {
            return;
        }
        let redirect = self.rule().filter(|rule| !visit.tls && rule.redirects_to_https());
        if predicted.by == Some("ssl-redirect") && self.class.marks.both().is_none() {
            // A host that comes or goes is reported by its requests over HTTPS.
            if self.class.is_a_move {
                self.add_redirect(visit, &addresses);
            }
            return;
        }
        if let Some(rule) = redirect {
            // What becomes of the request over HTTPS says all, unless it was served as it is.
            if predicted.fate == Fate::Served || self.default.is_some() {
                self.push_once(
                    Default::PlainHttp,
                    format!("{} {:?}", rule.matched.address(), self.default),
                    visit,
                    None,
                );
            }
            return;
        }

        let has_login = self.takers.iter().any(|it| it.has_login());
        let purpose = has_login.then(|| "with credentials".to_owned()).or(visit.address.map(|it| format!("from {it}")));
        let first = self.trials.list.len();
        self.push(visit.clone(), purpose, None);
        self.drop_harmless_limits(first);
        self.add_guards(&visit, &addresses);
        if self.class.widening.is_none() {
            self.add_cors(&visit);
            if predicted.fate == Fate::Served && self.class.marks.before.is_some() {
                self.add_defaults(&visit);
            }
        }
    }

    /// An Ingress redirects to HTTPS. A route that serves the request instead must still refuse what the Ingress would.
    fn add_redirect(mut self, mut visit: Visit, addresses: &[IpAddr]) {
        if self.rule().is_some_and(Rule::has_backends) {
            let first = self.trials.list.len();
            self.add_guards(&Visit { tls: true, ..visit.clone() }, addresses);
            self.trials.list[first..].iter_mut().for_each(|trial| trial.visit.tls = false);
        }
        let taker =
            self.rule().map(|rule| (rule.has_backends(), rule.matched.rule.filter("requestRedirect").to_string()));
        let is_served = taker.as_ref().is_some_and(|(has_backends, _)| *has_backends);
        let depends_on =
            if is_served { visit.host.clone() } else { format!("{taker:?} {}", self.predicted(&visit).status) };
        if !is_served && self.rule().is_some_and(|rule| rule.matched.fits_path("/gatelab/")) {
            visit.sample.path = "/gatelab/".into();
            if self.predicted(&visit).by == Some("ssl-redirect") {
                self.push_once(Default::TrailingSlash, String::new(), visit.clone(), None);
            }
            visit.sample.path = "/".into();
        }
        if self.predicted(&visit).by == Some("ssl-redirect") {
            self.push_once(Default::Redirect, depends_on, visit, None);
        }
    }

    /// One address of each set that the two sides' lists tell apart.
    fn addresses(&mut self) -> Vec<IpAddr> {
        if self.takers.iter().any(|it| it.hides_addresses()) {
            let reason = "a probe cannot choose its address on this Gateway, so the address lists were not compared";
            self.trials.shortfalls.extend(self.location().map(|it| (it.ingress.manifest, reason)));
            return Vec::new();
        }
        let ranges = self.takers.iter().flat_map(|taker| taker.ranges()).collect_vec();
        let near = ranges.iter().flat_map(|&range| [addresses_at_edges(range), addresses_outside(range)].concat());
        let all = near.chain([SOME_ADDRESS]).filter(|_| !ranges.is_empty());
        let by_verdict: IndexMap<_, IpAddr> =
            all.map(|it| (self.takers.map(|taker| taker.allows(it)), it)).rev().collect();
        by_verdict.into_values().collect()
    }

    /// Requests that each lack one thing which a guard of either side asks for.
    fn add_guards(&mut self, visit: &Visit, addresses: &[IpAddr]) {
        let mut visits = Vec::new();
        let has_login = self.takers.iter().any(|it| it.has_login());
        if has_login {
            visits.push((Visit { has_login: false, ..visit.clone() }, "no credentials".to_owned()));
        }
        for &address in addresses.iter().filter(|it| Some(**it) != visit.address) {
            let visit = Visit { address: Some(address), ..visit.clone() };
            if has_login {
                visits.push((Visit { has_login: false, ..visit.clone() }, format!("from {address}, no credentials")));
            }
            visits.push((visit, format!("from {address}")));
        }
        if visit.tls && self.takers.iter().any(|it| it.asks_for_certificates()) {
            let kinds = [
                (ClientCertificate::None, "no client certificate"),
                (ClientCertificate::Untrusted, "client certificate of another authority"),
            ];
            visits.extend(kinds.map(|(certificate, purpose)| (Visit { certificate, ..visit.clone() }, purpose.into())));
        }
        for (visit, purpose) in visits {
            self.push(visit, Some(purpose), None).is_of_a_guard = true;
        }
    }

    fn add_cors(&mut self, visit: &Visit) {
        let allowed = self.takers.iter().filter_map(|it| it.location()).flat_map(Location::origins).collect_vec();
        let place = (
            self.location().map(|it| (it.ingress.manifest.id.to_string(), it.field.clone())),
            self.class.route.clone(),
        );
        if allowed.is_empty() || !self.trials.with_cors.insert(format!("{} {} {place:?}", visit.host, visit.tls)) {
            return;
        }
        for origin in allowed.iter().map(|it| cors_origin(it)).chain(["https://elsewhere.gatelab.test".into()]).unique()
        {
            let from_there = visit.clone().with_header("origin", &origin);
            self.push(from_there.clone(), Some(format!("from the origin {origin}")), None);
            let preflight =
                from_there.with(RequestPart::Method, "OPTIONS").with_header("access-control-request-method", "GET");
            if self.predicted(&preflight).by == Some("enable-cors") && self.stays_in_class(&preflight) {
                self.push(Visit { has_login: false, ..preflight }, Some(format!("a preflight from {origin}")), None);
            }
        }
    }

    /// Whether the class's match still fits a request that was changed.
    fn stays_in_class(&self, visit: &Visit) -> bool {
        self.rule().is_none_or(|rule| rule.matched.fits(&visit.sample) && rule.matched.route.kind() == "HTTPRoute")
    }

    /// A route that waits longer than the Ingress refuses nothing, and a small body limit is tried with a request.
    fn drop_harmless_limits(&mut self, trial: usize) {
        let Some((location, rule)) = self.location().zip(self.rule()) else { return };
        let waits_longer = rule.timeout().is_none_or(|timeout| timeout >= location.ingress.read_timeout());
        let is_tried =
            location.ingress.body_limit().is_some_and(|limit| limit <= LARGEST_BODY) && rule.body_limit().is_none();
        for side in Side::BOTH {
            if let Source::Sent(_, Outcome { parts, .. }) = &mut self.trials.list[trial].sources[side] {
                parts.retain(|part, _| match part {
                    Part::Timeout => !waits_longer,
                    Part::BodyLimit => !is_tried,
                    _ => true,
                });
            }
        }
    }

    fn add_defaults(&mut self, visit: &Visit) {
        let Some((location, rule)) = self.location().zip(self.rule()) else { return };
        if !location.ingress.is_nginx || !rule.has_backends() {
            return;
        }
        let of_listener = |key: &str| rule.in_force.get("ClientTrafficPolicy", key);
        let headers = format!("{} {}", of_listener("headers"), location.ingress.config);
        let mut tries = vec![
            (
                Default::Underscore,
                headers.clone(),
                visit.clone().with_header("x_gatelab", "1"),
                Some("with the header x_gatelab"),
            ),
            (
                Default::LongHeader,
                headers.clone(),
                visit.clone().with_header("x-gatelab-long", &"a".repeat(9000)),
                Some("with a header of 9,000 bytes"),
            ),
        ];
        let trusts_proxies = location.ingress.entry("use-forwarded-headers").as_deref() == Some("true");
        if !trusts_proxies && of_listener("clientIPDetection").is_null() {
            tries.push((
                Default::ForwardedFor,
                headers,
                visit.clone().with_header("x-forwarded-for", "gatelab"),
                Some("with an X-Forwarded-For"),
            ));
        }
        let mut escaped = visit.clone();
        escaped.sample.path = format!("{}/a%2Fb", visit.sample.path.trim_end_matches('/'));
        if self.predicted(&escaped).backends == self.predicted(visit).backends {
            tries.push((Default::EscapedSlash, of_listener("path").to_string(), escaped, None));
        }
        let purpose;
        if let Some(limit) =
            location.ingress.body_limit().filter(|it| *it <= LARGEST_BODY && rule.body_limit().is_none())
        {
            purpose = format!("a body of {} bytes", limit + 1);
            let large = Visit { body_bytes: limit + 1, ..visit.clone().with(RequestPart::Method, "POST") };
            tries.push((Default::BodyLimit, limit.to_string(), large, Some(&purpose)));
        }
        for (default, depends_on, visit, purpose) in tries {
            if self.stays_in_class(&visit) {
                self.push_once(default, depends_on, visit, purpose);
            }
        }
    }
}
