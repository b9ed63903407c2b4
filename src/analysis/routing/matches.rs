//! The matches of a route, the requests that fit them, and which of several matches takes a request.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde_json::Value;

use super::pattern::Pattern;
use crate::analysis::routing::topology::Topology;
use crate::model::k8s::Object;
use crate::model::k8s::reference::{self, Role};
use crate::model::k8s::view::{Route, Rule};

const GRPC_SERVICE: &str = "gatelab.Probe";
const GRPC_METHOD: &str = "Call";

/// A part of a request that a match or a policy looks at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RequestPart {
    Method,
    /// In lower case.
    Header(String),
    Cookie(String),
    Query(String),
    /// In a match, how Envoy Gateway tests for a gRPC method of any service.
    Path,
}

pub enum Path {
    /// Without a trailing slash.
    Prefix(String),
    Whole(Pattern),
}

impl Path {
    pub fn text(&self) -> &str {
        match self {
            Self::Prefix(prefix) => prefix,
            Self::Whole(pattern) => pattern.text(),
        }
    }

    pub fn fits(&self, path: &str) -> bool {
        match self {
            Self::Prefix(prefix) => {
                path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            }
            Self::Whole(pattern) => pattern.fits(path),
        }
    }
}

/// One match of one rule of a route.
pub struct Match<'a> {
    pub route: &'a Value,
    pub rule: Rule<'a>,
    /// Such as `spec.rules[0].matches[1]`, or the rule itself if it has no matches.
    pub field: String,
    /// Its index among the rule's `matches`, or `None` if the rule has none.
    pub index: Option<usize>,
    pub path: Path,
    pub conditions: Vec<(RequestPart, Pattern)>,
    /// Paths that fit, the plainest first.
    pub(super) paths: Vec<String>,
    /// Envoy Gateway counts the slashes that end a prefix when it ranks it, although they change nothing that it takes.
    trailing_slashes: usize,
}

/// A request, as far as routing looks at it.
#[derive(Clone)]
pub struct Sample {
    pub path: String,
    pub values: Vec<(RequestPart, String)>,
}

impl Sample {
    pub fn get(&self, part: &RequestPart) -> Option<&str> {
        if *part == RequestPart::Path {
            return Some(&self.path);
        }
        self.values.iter().find(|(other, _)| other == part).map(|(_, value)| value.as_str())
    }
}

/// Every match of a route, in the order in which they are written.
pub fn matches<'a>(route: &'a Value, topology: &Topology<'a>) -> Vec<Match<'a>> {
    let mut rules = Route(route).rules_or_default();
    if !Route(route).is_http() {
        // All the rules of such a route share its connections.
        rules.truncate(1);
    }
    let mut all = Vec::new();
    for rule in rules {
        let cookies = filters(rule, topology).flat_map(|filter| filter.items("/spec/matches/0/cookies"));
        let cookies: Vec<_> = cookies.map(|cookie| condition(cookie, RequestPart::Cookie)).collect();
        let has_matches = !rule.value.items("/matches").is_empty();
        for (index, (field, value)) in rule.matches().into_iter().enumerate() {
            let index = has_matches.then_some(index);
            let mut conditions = conditions(value, cookies.clone());
            let (path, paths) = match route.kind() {
                "GRPCRoute" => grpc_path(&value["method"], &mut conditions),
                _ => http_path(&value["path"]),
            };
            let trailing_slashes = match (&path, value.text("/path/value")) {
                (Path::Prefix(prefix), written) if !prefix.is_empty() => written.len().saturating_sub(prefix.len()),
                _ => 0,
            };
            all.push(Match { route, rule, field, index, path, conditions, paths, trailing_slashes });
        }
    }
    all
}

/// The HTTPRouteFilters that a rule names.
pub fn filters<'a>(rule: Rule<'a>, topology: &Topology<'a>) -> impl Iterator<Item = &'a Value> {
    let named = rule.filters("extensionRef");
    named.filter_map(move |filter| topology.get(&reference::resolve(rule.route, filter, Role::Filter)))
}

/// What a match asks of a request beside its path. Of several conditions on one part, only the first counts.
fn conditions(written: &Value, cookies: Vec<(RequestPart, Pattern)>) -> Vec<(RequestPart, Pattern)> {
    let mut conditions = cookies;
    for header in written.items("/headers") {
        conditions.push(condition(header, |name| RequestPart::Header(name.to_lowercase())));
    }
    for parameter in written.items("/queryParams") {
        conditions.push(condition(parameter, RequestPart::Query));
    }
    if let Some(method) = written["method"].as_str() {
        conditions.push((RequestPart::Method, Pattern::Exact(method.into())));
    }
    conditions.sort_by(|a, b| a.0.cmp(&b.0));
    conditions.dedup_by(|a, b| a.0 == b.0);
    conditions
}

fn condition(value: &Value, part: impl Fn(String) -> RequestPart) -> (RequestPart, Pattern) {
    (part(value.text("/name").into()), Pattern::new(value.text("/type"), value.text("/value")))
}

fn http_path(path: &Value) -> (Path, Vec<String>) {
    let value = path["value"].as_str().unwrap_or("/");
    if ["", "PathPrefix"].contains(&path.text("/type")) {
        let prefix = value.trim_end_matches('/');
        let paths = [value.into(), format!("{prefix}/gatelab"), format!("{prefix}/0/gatelab-probe.txt")];
        return (Path::Prefix(prefix.into()), paths.into());
    }
    whole(Pattern::new(path.text("/type"), value))
}

fn whole(pattern: Pattern) -> (Path, Vec<String>) {
    let mut paths =
        pattern.samples(|sample| vec![format!("/{sample}"), format!("/{}", sample.get(1..).unwrap_or_default())]);
    // Envoy would tidy these before it matched them.
    paths.retain(|path| !["//", "/./", "/../", "?", "#"].iter().any(|part| path.contains(part)));
    paths.retain(|path| path.parse::<http::uri::PathAndQuery>().is_ok());
    (Path::Whole(pattern), paths)
}

fn grpc_path(method: &Value, conditions: &mut Vec<(RequestPart, Pattern)>) -> (Path, Vec<String>) {
    let service = method["service"].as_str();
    let name = method["method"].as_str();
    if method["type"] == "RegularExpression" {
        let text = format!("/{}/{}", service.unwrap_or("[a-z][a-z_0-9.]*"), name.unwrap_or("[A-Za-z_][A-Za-z_0-9]*"));
        return whole(Pattern::new("RegularExpression", &text));
    }
    let path = format!("/{}/{}", service.unwrap_or(GRPC_SERVICE), name.unwrap_or(GRPC_METHOD));
    match (service, name) {
        (Some(_), Some(_)) => (Path::Whole(Pattern::Exact(path.clone())), vec![path]),
        (Some(service), None) => (Path::Prefix(format!("/{service}")), vec![path, format!("/{service}/GatelabProbe")]),
        (None, name) => {
            if let Some(name) = name {
                let suffix = Pattern::new("RegularExpression", &format!(".*/{}", regex::escape(name)));
                conditions.push((RequestPart::Path, suffix));
            }
            (Path::Prefix(String::new()), vec![path])
        }
    }
}

impl Match<'_> {
    /// Tells it from the other matches of its router.
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn is_in_the_rule_of(&self, other: &Match<'_>) -> bool {
        std::ptr::eq(self.route, other.route) && self.rule.index == other.rule.index
    }

    pub fn fits_path(&self, path: &str) -> bool {
        let mut on_grpc_method = self.conditions.iter().filter(|(part, _)| *part == RequestPart::Path);
        self.path.fits(path) && on_grpc_method.all(|(_, pattern)| pattern.fits(path))
    }

    pub fn fits(&self, sample: &Sample) -> bool {
        let holds = |(part, pattern): &(RequestPart, Pattern)| sample.get(part).is_some_and(|it| pattern.fits(it));
        self.conditions.iter().all(holds) && self.path.fits(&sample.path)
    }

    /// Requests that fit, the plainest first. The others are for when a sibling would take that one.
    pub fn samples(&self) -> Vec<Sample> {
        let conditions = self.conditions.iter().filter(|(part, _)| *part != RequestPart::Path);
        let choices: Vec<(&RequestPart, Vec<String>)> =
            conditions.map(|(part, pattern)| (part, pattern.values())).collect();
        if choices.iter().any(|(_, values)| values.is_empty()) {
            return Vec::new();
        }
        let methods: &[&str] = match self.route.kind() {
            "HTTPRoute" if choices.iter().all(|(part, _)| **part != RequestPart::Method) => {
                &["GET", "POST", "PUT", "PATCH", "DELETE"]
            }
            _ => &["POST"],
        };
        let mut samples = Vec::new();
        for method in methods {
            for variant in 0..choices.iter().map(|(_, values)| values.len()).max().unwrap_or(1) {
                let values =
                    choices.iter().map(|(part, values)| ((*part).clone(), values[variant % values.len()].clone()));
                // The first entry for a part counts, so a method that the match names wins over this one.
                let values: Vec<_> = values.chain([(RequestPart::Method, (*method).into())]).collect();
                samples.extend(self.paths.iter().map(|path| Sample { path: path.clone(), values: values.clone() }));
            }
        }
        samples
    }

    /// The path that a request of this match has after a rewrite's or a redirect's `path` modifier.
    pub fn modified_path(&self, modifier: &Value, path: &str) -> String {
        match (modifier["replaceFullPath"].as_str(), modifier["replacePrefixMatch"].as_str(), &self.path) {
            (Some(full), ..) => full.into(),
            (_, Some(new), Path::Prefix(old)) => {
                let modified = format!("{}{}", new.trim_end_matches('/'), path.strip_prefix(old).unwrap_or(path));
                if modified.is_empty() { "/".into() } else { modified }
            }
            _ => path.into(),
        }
    }

    /// Whether the request arrives at one of the paths that upstream's echo server keeps for its own ends.
    pub fn hides_backend(&self, path: &str) -> bool {
        let rewrite = self.rule.filter("urlRewrite.path");
        let arrives = self.modified_path(rewrite, path);
        ["/health", "/ws"].contains(&arrives.as_str())
            || ["/status/", "/retry/"].iter().any(|own| format!("{arrives}/").starts_with(own))
    }

    /// Whether it has a condition on a part of the request.
    pub fn tests(&self, part: &RequestPart) -> bool {
        self.conditions.iter().any(|(own, _)| own == part)
    }

    pub fn rank(&self) -> Rank {
        let (path_type, path_length) = match &self.path {
            Path::Whole(Pattern::Exact(path)) => (PathType::Exact, path.len()),
            Path::Whole(pattern) => (PathType::Regex, pattern.text().len()),
            Path::Prefix(prefix) => (PathType::Prefix, prefix.len() + self.trailing_slashes),
        };
        let mut rank = Rank { path_type, path_length, ..Rank::default() };
        for (part, pattern) in &self.conditions {
            let count = match part {
                RequestPart::Method | RequestPart::Header(_) | RequestPart::Path => &mut rank.headers,
                RequestPart::Cookie(_) => &mut rank.cookies,
                RequestPart::Query(_) => &mut rank.query,
            };
            count.all += 1;
            count.exact += usize::from(pattern.is_exact());
        }
        rank
    }
}

/// Envoy Gateway's order of precedence. The greater rank is tried first, and the fields are compared in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank {
    pub path_type: PathType,
    pub path_length: usize,
    /// The method counts as a header.
    pub headers: ConditionCount,
    pub cookies: ConditionCount,
    pub query: ConditionCount,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PathType {
    #[default]
    Prefix,
    Regex,
    Exact,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConditionCount {
    pub all: usize,
    pub exact: usize,
}

/// The matches that compete on one host name, by their indices in a list of all matches, which is oldest first.
#[derive(Default)]
pub struct VirtualHost {
    exact: HashMap<String, Vec<usize>>,
    prefixes: HashMap<String, Vec<usize>>,
    expressions: Vec<usize>,
}

impl VirtualHost {
    pub fn add(&mut self, index: usize, path: &Path) {
        match path {
            Path::Prefix(prefix) => self.prefixes.entry(prefix.clone()).or_default().push(index),
            Path::Whole(Pattern::Exact(path)) => self.exact.entry(path.clone()).or_default().push(index),
            Path::Whole(_) => self.expressions.push(index),
        }
    }

    /// Its matches in the order in which Envoy tries them.
    pub fn table<'r, 'a>(&self, all: &'r [Match<'a>], in_order: bool) -> Vec<&'r Match<'a>> {
        let indices = self.exact.values().chain(self.prefixes.values()).flatten().chain(&self.expressions);
        let mut indices: Vec<usize> = indices.copied().collect();
        indices.sort_by_cached_key(|&index| (Reverse((!in_order).then(|| all[index].rank())), index));
        indices.into_iter().map(|index| &all[index]).collect()
    }

    /// The match that takes a request, and whether it does so only by being older than another.
    pub fn winner(&self, all: &[Match<'_>], sample: &Sample, in_order: bool) -> Option<(usize, bool)> {
        let path = sample.path.as_str();
        let prefixes = path.match_indices('/').map(|(slash, _)| &path[..slash]).chain([path]);
        let indexed = prefixes.filter_map(|prefix| self.prefixes.get(prefix)).chain(self.exact.get(path)).flatten();
        let rivals = indexed.chain(&self.expressions).filter(|&&index| all[index].fits(sample));
        let mut ranked: Vec<_> =
            rivals.map(|&index| (Reverse((!in_order).then(|| all[index].rank())), index)).collect();
        ranked.sort_unstable();
        let &(rank, first) = ranked.first()?;
        Some((first, ranked.get(1).is_some_and(|&(other, _)| other == rank)))
    }
}
