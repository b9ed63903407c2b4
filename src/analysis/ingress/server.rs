//! The servers and locations that ingress-nginx writes into nginx.conf, and how nginx picks one for a path.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use regex::{Regex, RegexBuilder};
use serde_json::Value;

use super::annotations::Ingress;
use super::controller::ANY_HOST;
use crate::model::k8s::{Object, ObjectKey, field, reference};

pub type Services<'a> = HashMap<ObjectKey, &'a Value>;

#[derive(Clone, PartialEq)]
pub struct Backend {
    pub service: ObjectKey,
    /// Its number, unless it has a name and the input lacks the Service.
    pub port: Option<u16>,
    /// As the access log has it: `namespace-service-port`.
    pub upstream: String,
}

#[derive(Clone)]
pub struct Location<'a> {
    pub ingress: Ingress<'a>,
    /// Such as `spec.rules[0].http.paths[1]`.
    pub field: String,
    /// The path as the Ingress has it.
    pub written: &'a str,
    pub is_written_exact: bool,
    /// The path as nginx has it, which is a whole path, a prefix of any length, or a regular expression.
    pub path: String,
    pub is_exact: bool,
    /// `None` for the controller's own 404.
    pub backend: Option<Backend>,
    pub canary: Option<(Ingress<'a>, Backend)>,
    regex: OnceCell<Option<Regex>>,
}

#[derive(Clone)]
pub struct Server<'a> {
    /// In the order of nginx.conf.
    pub locations: Vec<Location<'a>>,
    /// All that have a rule for the host, oldest first.
    pub ingresses: Vec<Ingress<'a>>,
    pub has_certificate: bool,
    /// The Ingress, and its annotation, that make every location a regular expression.
    pub regex_by: Option<(Ingress<'a>, &'static str)>,
    /// For the other name of a host with `from-to-www-redirect`, that host.
    pub redirects_to: Option<String>,
    /// The locations that are not served, because an older Ingress has the same path.
    pub overruled: Vec<Location<'a>>,
}

pub enum Found<'s, 'a> {
    Location(&'s Location<'a>),
    /// The location is the same path with a slash at its end, to which nginx redirects.
    WithSlash(&'s Location<'a>),
}

fn backend(ingress: Ingress<'_>, written: &Value, services: &Services<'_>) -> Option<Backend> {
    let (name, port) = match written.get("service") {
        Some(service) => (service["name"].as_str()?, service["port"].get("number").unwrap_or(&service["port"]["name"])),
        None => (written["serviceName"].as_str()?, &written["servicePort"]),
    };
    let service = reference::key("", "Service", &ingress.manifest.id.namespace, name);
    let by_name = || {
        let mut ports = services.get(&service)?.items("/spec/ports").iter();
        field::port(&ports.find(|it| it["name"] == *port)?["port"])
    };
    let upstream = format!("{}-{name}-{}", service.namespace, super::annotations::text(port).unwrap_or_default());
    Some(Backend { port: field::port(port).or_else(by_name), upstream, service })
}

fn default_backend(ingress: Ingress<'_>, services: &Services<'_>) -> Option<Backend> {
    let spec = &ingress.manifest.value["spec"];
    backend(ingress, spec.get("defaultBackend").unwrap_or(&spec["backend"]), services)
}

fn host_of(rule: &Value) -> &str {
    rule["host"].as_str().filter(|host| !host.is_empty()).unwrap_or(ANY_HOST)
}

impl<'a> Location<'a> {
    fn new(ingress: Ingress<'a>, field: String, written: &'a str, is_exact: bool, backend: Option<Backend>) -> Self {
        let (path, regex) = (written.to_owned(), OnceCell::new());
        Self { ingress, field, written, is_written_exact: is_exact, path, is_exact, backend, canary: None, regex }
    }

    /// The controller takes `ImplementationSpecific` for `Prefix`. `None` for a backend that is no Service.
    fn of_path(ingress: Ingress<'a>, field: String, path: &'a Value, services: &Services<'_>) -> Option<Self> {
        let written = path["path"].as_str().filter(|text| !text.is_empty()).unwrap_or("/");
        let backend = backend(ingress, &path["backend"], services)?;
        Some(Self::new(ingress, field, written, path["pathType"] == "Exact", Some(backend)))
    }

    /// Whether it is the `/` that a host has until some path takes that.
    fn is_fallback(&self) -> bool {
        !self.field.contains(".paths[") && !self.field.ends_with("Backend")
    }

    pub fn rewrite_target(&self) -> Option<String> {
        self.ingress.get("rewrite-target").filter(|target| *target != self.path)
    }

    /// The annotation by which it is a regular expression.
    fn regex_annotation(&self) -> Option<&'static str> {
        let by_rewrite = self.rewrite_target().map(|_| "rewrite-target");
        by_rewrite.or(self.ingress.is_on("use-regex").then_some("use-regex"))
    }

    /// Its path as a case-blind regular expression, anchored at the start. `None` if it needs more of PCRE than Rust has.
    pub fn regex(&self) -> Option<&Regex> {
        self.regex
            .get_or_init(|| RegexBuilder::new(&format!("^{}", self.path)).case_insensitive(true).build().ok())
            .as_ref()
    }

    /// How its path begins, before anything that is special in a regular expression.
    pub fn literal_start(&self) -> &str {
        &self.path[..self.path.find(|it: char| r"\^$|?*+()[]{}".contains(it)).unwrap_or(self.path.len())]
    }

    /// Whether the Ingress specification would give it a path.
    pub fn fits_as_written(&self, path: &str) -> bool {
        let rest = path.strip_prefix(self.written.trim_end_matches('/'));
        if self.is_written_exact {
            path == self.written
        } else {
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        }
    }
}

/// One server for each host name. `ingresses` are oldest first.
pub fn servers<'a>(ingresses: &[Ingress<'a>], services: &Services<'_>) -> BTreeMap<String, Server<'a>> {
    let mut servers = BTreeMap::<String, Server<'a>>::new();
    let (canaries, mains): (Vec<Ingress<'a>>, Vec<_>) = ingresses.iter().partition(|it| it.is_on("canary"));
    for &ingress in &mains {
        let rules = field::each(&ingress.manifest.value, "spec.rules[]");
        if let Some(backend) = default_backend(ingress, services).filter(|_| rules.is_empty()) {
            let server = servers.entry(ANY_HOST.into()).or_insert_with(|| Server::new(ingress, "spec", None));
            server.ingresses.push(ingress);
            server.add(Location::new(ingress, "spec.defaultBackend".into(), "/", false, Some(backend)));
        }
        for (at, rule) in rules {
            let fallback = default_backend(ingress, services).filter(|_| host_of(rule) != ANY_HOST);
            let server =
                servers.entry(host_of(rule).into()).or_insert_with(|| Server::new(ingress, &at, fallback.clone()));
            if server.locations[0].is_fallback() && server.locations[0].backend != fallback {
                server.overruled.push(Location::new(ingress, at.clone(), "/", false, fallback));
            }
            server.ingresses.push(ingress);
            server.has_certificate |= field::has(&ingress.manifest.value, "spec.tls[]");
            for (field, path) in field::each(rule, "http.paths[]") {
                if let Some(location) = Location::of_path(ingress, format!("{at}.{field}"), path, services) {
                    server.add(location);
                }
            }
        }
    }
    for ingress in canaries {
        for rule in field::values(&ingress.manifest.value, "spec.rules[]") {
            let canaries = field::values(rule, "http.paths[]")
                .filter_map(|it| Location::of_path(ingress, String::new(), it, services));
            if let Some(server) = servers.get_mut(host_of(rule)) {
                canaries.for_each(|canary| server.add_canary(canary));
            }
        }
    }
    servers.values_mut().for_each(Server::finish);
    add_other_names(&mut servers);
    servers
}

/// Adds the aliases of servers, and the names that redirect to them. A name that has a server of its own keeps that.
fn add_other_names(servers: &mut BTreeMap<String, Server<'_>>) {
    let mut others = Vec::new();
    for (host, server) in &*servers {
        let aliases = server.ingresses.iter().map(|it| it.list("server-alias")).find(|list| !list.is_empty());
        others.extend(aliases.into_iter().flatten().map(|alias| (alias, server.clone())));
        if let Some(&ingress) = server.ingresses.iter().find(|it| it.is_on("from-to-www-redirect")) {
            let other = host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), String::from);
            let (ingresses, redirects_to) = (vec![ingress], Some(host.clone()));
            let has_certificate = server.has_certificate;
            others.push((
                other,
                Server { ingresses, redirects_to, has_certificate, ..Server::new(ingress, "spec", None) },
            ));
        }
    }
    for (name, server) in others {
        servers.entry(name).or_insert(server);
    }
    let certified: Vec<String> =
        servers.iter().filter(|(_, it)| it.has_certificate).map(|(name, _)| name.clone()).collect();
    for (host, server) in servers.iter_mut().filter(|(_, it)| !it.has_certificate) {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        server.has_certificate = wildcard.is_some_and(|name| certified.binary_search(&name).is_ok());
    }
}

impl<'a> Server<'a> {
    /// Until some path takes `/`, that has the annotations and the default backend of the host's first Ingress.
    fn new(first: Ingress<'a>, field: &str, fallback: Option<Backend>) -> Self {
        let locations = vec![Location::new(first, field.into(), "/", false, fallback)];
        let (ingresses, overruled) = (Vec::new(), Vec::new());
        Self { locations, ingresses, has_certificate: false, regex_by: None, redirects_to: None, overruled }
    }

    /// A server that has only the controller's 404, as for a host that no Ingress names.
    pub fn without_paths(&self) -> Self {
        let ingress = Ingress { is_nginx: false, ..self.ingresses[0] };
        Self { ingresses: vec![ingress], ..Self::new(ingress, "spec", None) }
    }

    /// Of two equal paths, the first is served.
    fn add(&mut self, new: Location<'a>) {
        match self.locations.iter_mut().find(|old| (old.written, old.is_exact) == (new.written, new.is_exact)) {
            Some(old) if old.is_fallback() => {
                self.overruled.retain(|it| !it.is_fallback());
                *old = new;
            }
            Some(_) => self.overruled.push(new),
            None => self.locations.push(new),
        }
    }

    fn add_canary(&mut self, canary: Location<'a>) {
        self.ingresses.push(canary.ingress);
        let is_same = |it: &&mut Location<'a>| (it.written, it.is_exact) == (canary.written, canary.is_exact);
        if let Some(main) =
            self.locations.iter_mut().find(is_same).filter(|it| it.backend.is_some() && it.canary.is_none())
        {
            main.canary = canary.backend.map(|backend| (canary.ingress, backend));
        }
    }

    /// Sorts the locations, and makes two of each `Prefix`: `/path/`, and exactly `/path`.
    fn finish(&mut self) {
        self.locations.sort_by_key(|it| Reverse((it.written.len(), it.written)));
        self.regex_by = self.locations.iter().find_map(|it| Some((it.ingress, it.regex_annotation()?)));
        let exact: Vec<&str> = self.locations.iter().filter(|it| it.is_exact).map(|it| it.written).collect();
        for location in std::mem::take(&mut self.locations) {
            if location.written == "/" || location.is_exact || location.regex_annotation().is_some() {
                self.locations.push(location);
                continue;
            }
            let whole =
                if location.ingress.is_nginx { location.written } else { location.written.trim_end_matches('/') };
            let slash = if location.written.ends_with('/') { "" } else { "/" };
            self.locations.push(Location { path: format!("{}{slash}", location.written), ..location.clone() });
            if !exact.contains(&whole) {
                self.locations.push(Location { path: whole.into(), is_exact: true, ..location });
            }
        }
    }

    /// `path` is as nginx has it after decoding it.
    pub fn find(&self, path: &str) -> Option<Found<'_, 'a>> {
        let all = || self.locations.iter();
        if self.regex_by.is_some() {
            let takes = |it: &&Location<'a>| match it.regex() {
                Some(regex) => regex.is_match(path),
                None => path.to_lowercase().starts_with(&it.literal_start().to_lowercase()),
            };
            return all().find(takes).map(Found::Location);
        }
        if let Some(equal) = all().filter(|it| it.path == path).min_by_key(|it| !it.is_exact) {
            return Some(Found::Location(equal));
        }
        if let Some(longer) = all().find(|it| it.ingress.is_nginx && it.path.strip_suffix('/') == Some(path)) {
            return Some(Found::WithSlash(longer));
        }
        let prefixes = all().filter(|it| !it.is_exact && path.starts_with(&it.path));
        prefixes.min_by_key(|it| Reverse(it.path.len())).map(Found::Location)
    }

    /// A path that two Ingresses would answer, where their ages do not say which one does: the served location first.
    pub fn tie(&self) -> Option<(&Location<'a>, &Location<'a>)> {
        self.overruled.iter().find_map(|lost| {
            let is_same = |it: &&Location<'a>| (it.written, it.is_written_exact) == (lost.written, lost.is_exact);
            let served = self.locations.iter().find(is_same)?;
            let (one, other) = (served.ingress.manifest, lost.ingress.manifest);
            (one.id != other.id && one.created.is_none()).then_some((served, lost))
        })
    }

    /// The first Ingress that has an annotation which holds for the whole host.
    pub fn first_with(&self, annotation: &str) -> Option<Ingress<'a>> {
        self.ingresses.iter().copied().find(|it| it.get(annotation).is_some())
    }

    /// Why the answers of one of its locations cannot be predicted, with the field to point at.
    pub fn doubt(&self, location: &Location<'a>) -> Option<(String, &'static str)> {
        let at = |name: &str| format!("metadata.annotations.{}{name}", super::annotations::PREFIX);
        if self.ingresses.iter().any(|it| it.is_on("ssl-passthrough")) {
            return Some((at("ssl-passthrough"), "its host's TLS is passed through to the backend"));
        }
        if self.regex_by.is_some() && location.regex().is_none() {
            return Some((location.field.clone(), "its path is a regular expression that gatelab cannot read"));
        }
        location.ingress.doubt().map(|(name, why)| (at(name), why))
    }
}

impl<'s, 'a> Found<'s, 'a> {
    pub fn location(&self) -> &'s Location<'a> {
        let (Self::Location(location) | Self::WithSlash(location)) = self;
        location
    }
}
