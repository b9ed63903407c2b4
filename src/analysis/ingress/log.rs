//! Finds the hosts of the lines of ingress-nginx's access log, and counts a log's lines towards the classes that are
//! compared.

use std::collections::{BTreeMap, HashMap};

use super::classes::widening;
use super::controller::{Controllers, controllers};
use super::server::{Found, Location, Server};
use super::visit::normalised;
use crate::analysis::probes::Line;
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::analysis::routing::{Router, names_under};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::pair::Pair;

/// What the log has for a request that nginx redirected before it had a location.
const NO_UPSTREAM: &str = "-";

/// For how many different requests the classes are remembered.
const MOST_REMEMBERED: usize = 10_000;

/// A host, an Ingress and the field of its path, why that path is widened, and a route and the field of its match.
pub type ClassKey = (String, ObjectKey, String, Option<String>, Option<(ObjectKey, String)>);

pub fn class_key(
    host: &str,
    location: &Location<'_>,
    widening: &Option<String>,
    route: Option<(ObjectKey, String)>,
) -> ClassKey {
    (host.into(), key_of(&location.ingress.manifest.value), location.field.clone(), widening.clone(), route)
}

/// How many lines of a log each class has.
#[derive(Default)]
pub struct Tally {
    pub(super) classes: HashMap<ClassKey, usize>,
    /// Those of the lines whose paths have `%2F`.
    pub(super) with_escaped_slash: usize,
}

struct Reader<'a> {
    controllers: Pair<&'a Controllers<'a>>,
    /// The later revision's.
    router: &'a Router<'a>,
    /// The servers that send requests to each upstream, with their host names.
    by_upstream: BTreeMap<&'a str, Vec<(&'a str, &'a Server<'a>)>>,
    known: HashMap<(String, &'static str, String), Vec<ClassKey>>,
}

impl Tally {
    /// Calls `read` with a function that is to hear each line of a log, and that fills in a line's host.
    pub fn count<T>(
        manifests: Pair<&Manifests>,
        later: &Router<'_>,
        read: impl FnOnce(&mut dyn FnMut(&mut Line)) -> T,
    ) -> (Self, T) {
        let controllers = manifests.map(controllers);
        let mut by_upstream = BTreeMap::<&str, Vec<_>>::new();
        for (host, server) in controllers.iter().flat_map(|it| it.values()).flat_map(|it| &it.servers) {
            if server.locations.iter().any(|it| it.written.len() > 1 && it.written.ends_with('/')) {
                by_upstream.entry(NO_UPSTREAM).or_default().push((host.as_str(), server));
            }
            for backend in server.locations.iter().filter_map(|it| it.backend.as_ref()) {
                by_upstream.entry(&backend.upstream).or_default().push((host.as_str(), server));
            }
        }
        let mut reader =
            Reader { controllers: controllers.as_ref(), router: later, by_upstream, known: HashMap::new() };
        let mut tally = Self::default();
        let result = read(&mut |line| reader.hear(line, &mut tally));
        (tally, result)
    }
}

impl Reader<'_> {
    fn hear(&mut self, line: &mut Line, tally: &mut Tally) {
        if self.by_upstream.is_empty() {
            return;
        }
        let written = line.target.split('?').next().unwrap_or_default();
        let path = normalised(written);
        if let Some(upstream) = &line.upstream {
            let sends_it_there = |server: &Server<'_>| match server.find(&path) {
                Some(Found::Location(it)) => it.backend.as_ref().is_some_and(|it| it.upstream == *upstream),
                Some(Found::WithSlash(_)) => upstream == NO_UPSTREAM,
                None => false,
            };
            let mut servers = self.by_upstream.get(upstream.as_str()).into_iter().flatten();
            let Some((host, _)) = servers.find(|(_, server)| sends_it_there(server)) else { return };
            line.host = names_under(host).swap_remove(0);
        }
        if self.known.len() > MOST_REMEMBERED {
            self.known.clear();
        }
        let request = (line.host.clone(), line.method, path);
        if !self.known.contains_key(&request) {
            self.known.insert(request.clone(), self.classes(&line.host, line.method, &request.2));
        }
        for key in &self.known[&request] {
            *tally.classes.entry(key.clone()).or_default() += 1;
        }
        tally.with_escaped_slash +=
            usize::from(!self.known[&request].is_empty() && written.to_lowercase().contains("%2f"));
    }

    /// The class of a request, with the route that would send it to a backend.
    fn classes(&self, host: &str, method: &str, path: &str) -> Vec<ClassKey> {
        let sample = Sample { path: path.into(), values: vec![(RequestPart::Method, method.into())] };
        let winners = self.router.topology.listeners.iter().filter_map(|it| self.router.winner(it, host, &sample));
        let matched =
            winners.map(|index| &self.router.matches[index]).find(|it| !it.rule.has_filter("requestRedirect"));
        let route = matched.map(|it| (key_of(it.route), it.field.clone()));
        let class = |servers: &BTreeMap<String, Server<'_>>, server: &Server<'_>| {
            let (pattern, _) = servers
                .iter()
                .find(|(_, it)| std::ptr::eq(*it, server))
                .filter(|_| !servers.contains_key(host))
                .unzip();
            let name = pattern.map_or(host.into(), |it| names_under(it).swap_remove(0));
            let location = server.find(path)?.location();
            Some(class_key(&name, location, &widening(server, location, path), route.clone()))
        };
        self.controllers.before.values().filter_map(|it| class(&it.servers, it.server(host)?)).collect()
    }
}
