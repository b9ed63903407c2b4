//! Splits the requests for one host into the classes that two handlers treat alike.

use itertools::Itertools;

use super::defaults::Default;
use super::handler::{Handler, Taker};
use super::log::{ClassKey, class_key};
use super::server::{Location, Server};
use super::visit::normalised;
use crate::analysis::routing::classes::{Table, split};
use crate::analysis::routing::matches::{RequestPart, Sample, matches};
use crate::analysis::routing::pattern::Pattern;
use crate::analysis::routing::topology::Topology;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifest, Object, ObjectKey};
use crate::model::pair::Pair;

/// What a finding needs to know of a request's class.
#[derive(Clone)]
pub struct Class<'a> {
    pub key: Option<ClassKey>,
    /// The Ingress that takes it in each revision, with the field of its path.
    pub ingresses: Pair<Option<(&'a Manifest, String)>>,
    /// What follows a predicted answer.
    pub marks: Pair<Option<&'static str>>,
    /// One side is a Gateway's, which is named unless it has no listener for the request.
    pub is_a_move: bool,
    pub gateway: Option<ObjectKey>,
    pub is_on_a_stand_in: bool,
    /// The route that takes it, with the field of its match.
    pub route: Option<(ObjectKey, String)>,
    /// Why an Ingress takes a path that it does not seem to name.
    pub widening: Option<String>,
    /// The route has an external authorizer, and no login of its own.
    pub has_authorizer: bool,
    /// A snippet bears on it, which the prediction leaves out.
    pub has_snippet: bool,
}

/// One host and scheme.
pub struct Comparison<'r, 'a> {
    pub host: &'r str,
    pub tls: bool,
    pub handlers: Pair<Handler<'r, 'a>>,
    pub is_a_move: bool,
    /// The default that explains every difference on this host.
    pub default: Option<Default>,
    /// Whether a class is compared here.
    pub includes: &'r dyn Fn(&Sample, Pair<&Taker<'r, 'a>>) -> bool,
}

/// Why a server gives a location a path that the Ingress specification would not.
pub fn widening(server: &Server<'_>, location: &Location<'_>, path: &str) -> Option<String> {
    let (ingress, annotation) = server.regex_by?;
    let as_written = Pattern::new("RegularExpression", &format!("(?:{}).*", location.path));
    let effect = if !as_written.fits(path) {
        "case-blind"
    } else if location.literal_start() == location.path && !location.fits_as_written(path) {
        "match all that begins with it"
    } else {
        return None;
    };
    Some(format!("{annotation} on {} makes every path of this host {effect}", ingress.manifest.id))
}

/// Paths that are easy to read, for the classes that a location is likely to have.
fn plain_paths(server: &Server<'_>) -> Vec<String> {
    let mut paths = Vec::new();
    for location in &server.locations {
        let start = location.literal_start().trim_end_matches('.');
        let stem = start.trim_end_matches('/');
        paths.extend([start.to_owned(), format!("{stem}/gatelab")]);
        if server.regex_by.is_some() && !stem.is_empty() {
            paths.extend([format!("{stem}/"), format!("{stem}-gatelab"), start.to_uppercase()]);
        }
    }
    paths.retain(|path| {
        path.starts_with('/') && *path == normalised(path) && path.parse::<http::uri::PathAndQuery>().is_ok()
    });
    paths.sort_by_key(|path| (path.contains("gatelab"), path.len()));
    paths
}

/// The headers and cookies with which a request chooses or avoids a location's canary.
fn canary_choices(location: &Location<'_>) -> Vec<(RequestPart, String)> {
    let Some((canary, _)) = &location.canary else { return Vec::new() };
    let words = || vec!["always".to_owned(), "never".to_owned()];
    let mut choices = Vec::new();
    if let Some(name) = canary.get("canary-by-header") {
        let by_pattern = || Some(Pattern::new("RegularExpression", &canary.get("canary-by-header-pattern")?).values());
        let values = canary.get("canary-by-header-value").map(|it| vec![it]).or_else(by_pattern).unwrap_or_else(words);
        choices.extend(values.into_iter().map(|value| (RequestPart::Header(name.to_lowercase()), value)));
    }
    if let Some(name) = canary.get("canary-by-cookie") {
        choices.extend(words().into_iter().map(|value| (RequestPart::Cookie(name.clone()), value)));
    }
    choices
}

impl<'r, 'a> Comparison<'r, 'a> {
    pub fn servers(&self) -> impl Iterator<Item = &'r Server<'a>> {
        self.handlers
            .into_iter()
            .filter_map(|it| if let Handler::Ingress(_, server) = it { Some(server) } else { None })
    }

    /// At least one request of each class, the plainest first, and why some may be missing.
    pub fn samples(&self) -> (Vec<Sample>, Option<&'static str>) {
        let namespaces = std::collections::BTreeMap::new();
        let topology = Topology::new([].into_iter(), &namespaces);
        let routes = self.handlers.map(|it| it.as_route());
        let own = routes.as_ref().map(|route| matches(route, &topology));
        let tables: Pair<Table<'_, '_>> =
            Pair::from_fn(|side| self.handlers[side].table(self.host).unwrap_or_else(|| own[side].iter().collect()));
        let split = split(tables.as_ref());
        let get = |path: String| Sample { path, values: vec![(RequestPart::Method, "GET".into())] };
        // A path that is no gRPC method cannot be sent to a GRPCRoute.
        let has_grpc = tables.iter().flatten().any(|it| it.route.kind() == "GRPCRoute");
        let plain = self.servers().filter(|_| !has_grpc).flat_map(plain_paths).map(get);
        let mut samples = plain.chain(split.classes.into_iter().map(|class| class.sample)).collect_vec();
        for sample in samples.clone() {
            for location in self.servers().filter_map(|server| server.find(&sample.path)).map(|it| it.location()) {
                let with = |choice| Sample {
                    values: sample.values.iter().cloned().chain([choice]).collect(),
                    ..sample.clone()
                };
                samples.extend(canary_choices(location).into_iter().map(with));
            }
        }
        (samples, split.shortfall)
    }

    pub fn class(&self, sample: &Sample, takers: Pair<&Taker<'r, 'a>>) -> Class<'a> {
        let gateway =
            self.handlers.into_iter().find_map(|it| if let Handler::Gateway(it) = it { Some(it) } else { None });
        let rule = takers.into_iter().find_map(Taker::rule);
        let widening = takers.into_iter().find_map(|taker| match taker {
            Taker::Location(server, location) => widening(server, location, &sample.path),
            _ => None,
        });
        let route = rule.map(|it| (key_of(it.matched.route), it.matched.field.clone()));
        Class {
            key: takers.before.location().map(|it| class_key(self.host, it, &widening, route.clone())),
            ingresses: takers.map(|taker| taker.location().map(|it| (it.ingress.manifest, it.field.clone()))),
            marks: self
                .handlers
                .map(|it| if let Handler::Ingress(controller, _) = it { Some(controller.mark()) } else { None }),
            gateway: gateway.map(|it| key_of(it.listener.gateway)),
            is_a_move: self.is_a_move,
            has_snippet: self.servers().any(|it| it.first_with("server-snippet").is_some())
                || takers
                    .into_iter()
                    .filter_map(Taker::location)
                    .any(|it| it.ingress.get("configuration-snippet").is_some()),
            is_on_a_stand_in: gateway.is_some_and(|it| it.is_stand_in()),
            has_authorizer: rule.is_some_and(|it| !it.security("extAuth").is_null() && it.security("oidc").is_null()),
            route,
            widening,
        }
    }
}
