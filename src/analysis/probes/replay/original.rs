//! Works out what a client sent. Envoy logs the path and the host as the backend got them, and no header, but it also
//! logs the route that took the request.

use std::collections::HashMap;

use super::line::Line;
use crate::analysis::envoy_gateway::resource_name::{ResourceName, RuleId};
use crate::analysis::routing::matches::{Match, Path, RequestPart, filters};
use crate::analysis::routing::topology::covers;
use crate::analysis::routing::{Router, names_under};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, field};

pub struct Originals<'r, 'a> {
    router: &'r Router<'a>,
    /// The matches whose requests are not logged as they were sent, by their rule and their place in it.
    matches: HashMap<(RuleId, Option<usize>), &'r Match<'a>>,
}

impl<'r, 'a> Originals<'r, 'a> {
    /// `router` is the earlier revision's, which wrote the log.
    pub fn new(router: &'r Router<'a>) -> Self {
        let mut originals = Self { router, matches: HashMap::new() };
        for matched in &router.matches {
            if !matched.conditions.is_empty()
                || originals.rewrites(matched, "path")
                || originals.rewrites(matched, "hostname")
            {
                let rule = RuleId { route: key_of(matched.route), index: Some(matched.rule.index) };
                originals.matches.insert((rule, matched.index), matched);
            }
        }
        originals
    }

    fn rewrites(&self, matched: &Match<'a>, part: &str) -> bool {
        let pattern = format!("urlRewrite.{part}");
        matched.rule.has_filter(&pattern)
            || filters(matched.rule, &self.router.topology).any(|it| field::has(&it["spec"], &pattern))
    }

    /// Puts back the path and the host, and returns the headers and cookies that the match asks for.
    pub fn restore(&self, line: &mut Line) -> Vec<(RequestPart, String)> {
        let Some(route) = line.route.as_deref() else { return Vec::new() };
        let Some(&matched) =
            ResourceName::parse(route).and_then(|name| self.matches.get(&(name.rule, name.match_index)))
        else {
            return Vec::new();
        };
        let Some(sample) = matched.samples().into_iter().next() else { return Vec::new() };
        if self.rewrites(matched, "hostname") {
            // The name of the route ends with its host name, which has no underscores of its own.
            let pattern = route.rsplit('/').next().unwrap_or_default().replace('_', ".");
            if !covers(&pattern, &line.host) {
                line.host = names_under(&pattern).remove(0);
            }
        }
        let (path, query) = line.target.split_at(line.target.find('?').unwrap_or(line.target.len()));
        if !matched.fits_path(path) && self.rewrites(matched, "path") {
            line.target = format!("{}{query}", before_the_rewrite(matched, path).unwrap_or(sample.path));
        }
        let is_unlogged = |part: &RequestPart| matches!(part, RequestPart::Header(_) | RequestPart::Cookie(_));
        sample.values.into_iter().filter(|(part, _)| is_unlogged(part)).collect()
    }
}

/// Only the replacement of a prefix can be undone.
fn before_the_rewrite(matched: &Match<'_>, path: &str) -> Option<String> {
    let replacement = matched.rule.filter("urlRewrite.path").get("replacePrefixMatch")?.text("");
    let Path::Prefix(prefix) = &matched.path else { return None };
    let original = format!("{prefix}{}", path.strip_prefix(replacement.trim_end_matches('/'))?);
    (original.starts_with('/') && matched.fits_path(&original)).then_some(original)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::probes::tests::{GATEWAY, manifests, prepare, route};

    #[test]
    fn a_rewritten_path_counts_towards_its_own_rule() {
        let rewrite = "{urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /internal}}}";
        let rules = format!("rules: [{{matches: [{{path: {{value: /api}}}}], filters: [{rewrite}]}}]");
        let desired = prepare(manifests(&[GATEWAY, &route("name: a", &rules)].concat()));
        let router = Router::new(desired.topology());
        let logged = r#"{"host": "a.test", "method": "GET", "path": "/internal/items?page=2",
                         "route_name": "httproute/default/a/rule/0/match/0/*"}"#;
        let mut line = Line::parse(logged).unwrap();
        Originals::new(&router).restore(&mut line);
        assert_eq!(line.target, "/api/items?page=2");
    }
}
