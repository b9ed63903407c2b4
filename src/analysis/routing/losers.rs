//! The matches that nearly took a request, and why each did not.

use super::matches::{Match, Path, RequestPart, Sample};
use super::pattern::Pattern;
use super::topology::{ANY_HOST, Listener, covers};
use super::{Route, Router};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, field};
use crate::model::secrets::is_credential;

/// By how many characters a path or host name may differ and still be a near miss.
const NEAR: usize = 2;

pub struct Loser<'r, 'a> {
    pub matched: &'r Match<'a>,
    pub reasons: Vec<String>,
}

/// One thing that keeps a request from a match.
struct Miss {
    reason: String,
    /// In characters, where the request differs from a path or host name.
    distance: usize,
}

fn miss(reason: String, distance: usize) -> Option<Miss> {
    Some(Miss { reason, distance })
}

/// A header's value as a report may show it.
pub fn shown<'v>(name: &str, value: &'v str) -> &'v str {
    if is_credential(name) { "***" } else { value }
}

impl<'a> Router<'a> {
    /// The nearest first. Where nothing won and nothing is near, it gives the one match that is least far.
    pub fn losers(
        &self,
        listener: &Listener<'_>,
        host: &str,
        sample: &Sample,
        winner: Option<&Match<'_>>,
    ) -> Vec<Loser<'_, 'a>> {
        let mut all = Vec::new();
        for route in self.routes.iter().filter(|route| matches!(route.value.kind(), "HTTPRoute" | "GRPCRoute")) {
            let elsewhere = self.host_miss(route, listener, host);
            let others = self.matches[route.matches.clone()].iter();
            for matched in others.filter(|it| winner.is_none_or(|winner| !std::ptr::eq(winner, *it))) {
                let own = Vec::from_iter(path_miss(matched, &sample.path).into_iter().chain(unmet(matched, sample)));
                let misses: Vec<&Miss> = elsewhere.iter().chain(&own).collect();
                let distance: usize = misses.iter().map(|miss| miss.distance).sum();
                let mut reasons: Vec<String> = misses.iter().map(|miss| miss.reason.clone()).collect();
                if reasons.is_empty() {
                    reasons.push(outranked(matched, winner, self.topology.preserves_order(listener.gateway)));
                }
                let is_near = distance <= NEAR && (elsewhere.is_none() || own.is_empty());
                let is_far_host = elsewhere.as_ref().is_some_and(|miss| miss.distance > 0);
                // A sibling's host name, such as app2 for app1, is a near miss only for a request that found no rule.
                let is_near = is_near && !(is_far_host && winner.is_some());
                let order = (!is_near, is_far_host, distance, misses.len(), std::cmp::Reverse(matched.rank()));
                all.push((order, Loser { matched, reasons }));
            }
        }
        all.sort_by_key(|(order, _)| *order);
        let near = all.iter().filter(|((is_far, ..), _)| !is_far).count();
        all.into_iter().take(near.max(usize::from(winner.is_none()))).map(|(_, loser)| loser).collect()
    }

    /// Why a route is not in the virtual host that takes the request.
    fn host_miss(&self, route: &Route<'_>, listener: &Listener<'_>, host: &str) -> Option<Miss> {
        let named: Vec<&str> = field::texts(route.value, "spec.hostnames[]").collect();
        if !named.is_empty() && !named.iter().any(|pattern| covers(pattern, host)) {
            let distance = named.iter().map(|name| strsim::osa_distance(name, host)).min().unwrap_or_default();
            return miss(format!("its route is for {}, not {host}", named.join(", ")), distance);
        }
        let attached = || route.attachments.iter().map(|it| (&self.topology.listeners[it.listener], &it.hosts));
        let Some((_, hosts)) = attached().find(|(it, _)| std::ptr::eq(it.spec, listener.spec)) else {
            let names = attached().map(|(it, _)| format!("{} of {}", it.spec.text("/name"), key_of(it.owner)));
            return match names.collect::<Vec<String>>().join(", ") {
                names if names.is_empty() => miss("no listener takes its route".into(), 0),
                // A route for any host on another listener has nothing to do with this one.
                names => {
                    miss(format!("its route attaches only to the listener {names}"), usize::from(named.is_empty()))
                }
            };
        };
        let (_, chosen) = self.virtual_host(&listener.socket, host)?;
        let own = hosts.iter().find(|pattern| covers(pattern, host)).filter(|_| !hosts.contains(&chosen))?;
        let own = if own == ANY_HOST { "any host" } else { own };
        miss(format!("its route is for {own}, and Envoy tries only the routes for the more specific {chosen}"), 0)
    }
}

fn path_miss(matched: &Match<'_>, path: &str) -> Option<Miss> {
    if matched.path.fits(path) {
        return None;
    }
    let apart = |wanted: &str, got: &str| strsim::osa_distance(&wanted.to_lowercase(), &got.to_lowercase()).max(1);
    match &matched.path {
        Path::Prefix(prefix) if path.starts_with(prefix) => {
            miss(format!("a prefix matches whole segments, so {prefix} does not match {path}"), 1)
        }
        Path::Prefix(prefix) => {
            let start = Vec::from_iter(path.split('/').take(prefix.split('/').count())).join("/");
            let case = if start.eq_ignore_ascii_case(prefix) { " (case matters)" } else { "" };
            miss(format!("the path does not start with {prefix}{case}"), apart(prefix, &start))
        }
        Path::Whole(Pattern::Exact(exact)) => {
            let is_below = path.strip_prefix(exact).is_some_and(|rest| rest.starts_with('/'));
            miss(format!("the path is not exactly {exact}"), if is_below { 1 } else { apart(exact, path) })
        }
        Path::Whole(pattern) => {
            // People expect an expression to match a part of the path.
            let fits_a_part = regex::Regex::new(pattern.text()).is_ok_and(|regex| regex.is_match(path));
            let distance = if fits_a_part { 1 } else { apart(pattern.text(), path) };
            miss(format!("the expression {} does not match the whole path", pattern.text()), distance)
        }
    }
}

fn unmet(matched: &Match<'_>, sample: &Sample) -> Vec<Miss> {
    let unmet = |(part, pattern): &(RequestPart, Pattern)| {
        let got = match sample.get(part) {
            Some(value) if pattern.fits(value) => return None,
            Some(value) => shown(&name_of(part), value),
            None => "none",
        };
        miss(format!("it needs {}, and the request has {got}", condition(part, pattern)), 0)
    };
    matched.conditions.iter().filter_map(unmet).collect()
}

/// Why a match that fits the request did not get it.
fn outranked(matched: &Match<'_>, winner: Option<&Match<'_>>, in_order: bool) -> String {
    let Some(winner) = winner.filter(|winner| in_order || winner.rank() >= matched.rank()) else {
        return "it fits, and by the manifests should have won".into();
    };
    let first_difference = winner.rank().into_iter().zip(matched.rank()).position(|(won, lost)| won != lost);
    let why = match first_difference.filter(|_| !in_order) {
        Some(0) if winner.rank()[0] == 2 => "an exact path comes first",
        Some(0) => "a regular expression comes before a prefix",
        Some(1) => "the longer path comes first",
        Some(2) => "more matches on the method and headers come first",
        Some(4) => "more matches on cookies come first",
        Some(6) => "more matches on query parameters come first",
        Some(_) => "more exact values come first",
        None if in_order => "preserveRouteOrder is set, and the winner stands earlier",
        None if std::ptr::eq(matched.route, winner.route) => "of equal matches the earlier in the route comes first",
        None => "of equal matches the older route's comes first",
    };
    format!("it fits too, but {why}")
}

fn name_of(part: &RequestPart) -> String {
    match part {
        RequestPart::Method => "method".into(),
        RequestPart::Path => "path".into(),
        RequestPart::Header(name) => format!("header {name}"),
        RequestPart::Cookie(name) => format!("cookie {name}"),
        RequestPart::Query(name) => format!("query parameter {name}"),
    }
}

fn condition(part: &RequestPart, pattern: &Pattern) -> String {
    let name = name_of(part);
    let sign = match part {
        RequestPart::Method => " ",
        _ if pattern.is_exact() => " = ",
        _ => " ~ ",
    };
    format!("{name}{sign}{}", shown(&name, pattern.text()))
}

/// Such as `prefix /cart, method POST`.
impl std::fmt::Display for Match<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.path {
            _ if !matches!(self.route.kind(), "HTTPRoute" | "GRPCRoute") => f.write_str("all traffic")?,
            Path::Prefix(prefix) => write!(f, "prefix {}", if prefix.is_empty() { "/" } else { prefix })?,
            Path::Whole(Pattern::Exact(path)) => write!(f, "exactly {path}")?,
            Path::Whole(pattern) => write!(f, "regex {}", pattern.text())?,
        }
        self.conditions.iter().try_for_each(|(part, pattern)| write!(f, ", {}", condition(part, pattern)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::probes::tests::{GATEWAY, manifests, prepare, route};

    /// Each loser as `route: reasons`, of routes given as name, host name and match.
    fn losers(routes: &[(&str, &str, &str)], path: &str) -> Vec<String> {
        let text = routes.iter().map(|(name, host, matched)| {
            route(&format!("name: {name}"), &format!("hostnames: ['{host}'], rules: [{{matches: [{{{matched}}}]}}]"))
        });
        let desired = prepare(manifests(&(GATEWAY.to_owned() + &text.collect::<String>())));
        let router = Router::new(desired.topology());
        let listener = &router.topology.listeners[0];
        let sample = Sample { path: path.into(), values: vec![(RequestPart::Method, "GET".into())] };
        let winner = router.winner(listener, "shop.test", &sample).map(|index| &router.matches[index]);
        let losers = router.losers(listener, "shop.test", &sample, winner);
        losers.iter().map(|it| format!("{}: {}", it.matched.route.name(), it.reasons.join("; "))).collect()
    }

    #[test]
    fn each_near_match_says_why_it_lost_and_far_ones_are_left_out() {
        let routes = [
            ("a", "shop.test", "path: {value: /cart}"),
            ("b", "shop.test", "path: {value: /cart}"),
            ("root", "shop.test", "path: {value: /}"),
            ("post", "shop.test", "path: {value: /cart}, method: POST"),
            ("keyed", "shop.test", "path: {value: /}, headers: [{name: X-Token, value: hunter2}]"),
            ("wild", "*.test", "path: {value: /cart/items}"),
            ("exact", "shop.test", "path: {type: Exact, value: /cart}"),
            ("far", "shop.test", "path: {value: /checkout}"),
            ("sibling", "shop2.test", "path: {value: /cart}"),
        ];
        let expected = [
            "b: it fits too, but of equal matches the older route's comes first",
            "root: it fits too, but the longer path comes first",
            "wild: its route is for *.test, and Envoy tries only the routes for the more specific shop.test",
            "post: it needs method POST, and the request has GET",
            "keyed: it needs header x-token = ***, and the request has none",
            "exact: the path is not exactly /cart",
        ];
        assert_eq!(losers(&routes, "/cart/items"), expected);
    }

    #[test]
    fn a_request_that_finds_no_rule_gets_the_nearest_miss() {
        let routes = [
            ("cart", "shop.test", "path: {value: /cart}"),
            ("users", "shop.test", "path: {type: RegularExpression, value: '/users/[0-9]+'}"),
            ("blog", "shpo.test", "path: {value: /blog}"),
        ];
        for (path, expected) in [
            ("/carts", "cart: a prefix matches whole segments, so /cart does not match /carts"),
            ("/Cart/1", "cart: the path does not start with /cart (case matters)"),
            ("/users/1/edit", "users: the expression /users/[0-9]+ does not match the whole path"),
            ("/blog", "blog: its route is for shpo.test, not shop.test"),
            ("/cartography/x", "cart: a prefix matches whole segments, so /cart does not match /cartography/x"),
            ("/zzzzz", "cart: the path does not start with /cart"),
        ] {
            assert_eq!(losers(&routes, path), [expected]);
        }
    }
}
