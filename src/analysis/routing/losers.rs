//! The matches that nearly took a request, and why each did not.

use itertools::Itertools;

use super::matches::{Match, Path, PathType, Rank, RequestPart, Sample};
use super::pattern::Pattern;
use super::topology::{ANY_HOST, Attachment, Listener, covers};
use super::{Route, Router};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view;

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

/// How far a match is from taking a request. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Remoteness {
    is_far: bool,
    is_other_host: bool,
    distance: usize,
    misses: usize,
    rank: std::cmp::Reverse<Rank>,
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
        for route in self.routes.iter().filter(|route| view::Route(route.value).is_http()) {
            let host_miss = self.host_miss(route, listener, host);
            for matched in &self.matches[route.matches.clone()] {
                if winner.is_some_and(|winner| std::ptr::eq(winner, matched)) {
                    continue;
                }
                let own: Vec<Miss> =
                    path_miss(matched, &sample.path).into_iter().chain(unmet(matched, sample)).collect();
                let misses: Vec<&Miss> = host_miss.iter().chain(&own).collect();
                let distance: usize = misses.iter().map(|miss| miss.distance).sum();
                let mut reasons: Vec<String> = misses.iter().map(|miss| miss.reason.clone()).collect();
                if reasons.is_empty() {
                    reasons.push(outranked(matched, winner, self.topology.preserves_order(listener.gateway)));
                }
                let is_other_host = host_miss.as_ref().is_some_and(|miss| miss.distance > 0);
                let misses_twice = host_miss.is_some() && !own.is_empty();
                // A sibling's host name, such as app2 for app1, is a near miss only for a request that found no rule.
                let is_far = distance > NEAR || misses_twice || (is_other_host && winner.is_some());
                let rank = std::cmp::Reverse(matched.rank());
                let remoteness = Remoteness { is_far, is_other_host, distance, misses: misses.len(), rank };
                all.push((remoteness, Loser { matched, reasons }));
            }
        }
        all.sort_by_key(|(remoteness, _)| *remoteness);
        let near = all.iter().filter(|(remoteness, _)| !remoteness.is_far).count();
        let shown = if winner.is_none() { near.max(1) } else { near };
        all.into_iter().take(shown).map(|(_, loser)| loser).collect()
    }

    /// Why a route is not in the virtual host that takes the request.
    fn host_miss(&self, route: &Route<'_>, listener: &Listener<'_>, host: &str) -> Option<Miss> {
        let named = view::Route(route.value).hostnames();
        if !named.is_empty() && !named.iter().any(|pattern| covers(pattern, host)) {
            let distance = named.iter().map(|name| strsim::osa_distance(name, host)).min().unwrap_or_default();
            return miss(format!("its route is for {}, not {host}", named.join(", ")), distance);
        }
        if route.attachments.is_empty() {
            return miss("no listener takes its route".into(), 0);
        }
        let listener_of = |attachment: &Attachment| &self.topology.listeners[attachment.listener];
        let is_here = |attachment: &&Attachment| std::ptr::eq(listener_of(attachment).spec.value, listener.spec.value);
        let Some(Attachment { hosts, .. }) = route.attachments.iter().find(is_here) else {
            let others = route.attachments.iter().map(listener_of);
            let names = others.map(|other| format!("{} of {}", other.spec.name(), key_of(other.owner))).join(", ");
            // A route for any host on another listener has nothing to do with this one.
            return miss(format!("its route attaches only to the listener {names}"), usize::from(named.is_empty()));
        };
        let (_, chosen) = self.virtual_host(&listener.socket, host)?;
        if hosts.contains(&chosen) {
            return None;
        }
        let own = hosts.iter().find(|pattern| covers(pattern, host))?;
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
            let start = path.split('/').take(prefix.split('/').count()).join("/");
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
        return "it matches, and according to the manifests it should have won".into();
    };
    let why = if in_order {
        "preserveRouteOrder is set, and the winner comes earlier in the route"
    } else if let Some(why) = deciding_rule(winner.rank(), matched.rank()) {
        why
    } else if std::ptr::eq(matched.route, winner.route) {
        "between equal matches, the earlier rule wins"
    } else {
        "between equal matches, the older route wins"
    };
    format!("it fits too, but {why}")
}

/// The rule of precedence that decides between two ranks, unless they are equal.
fn deciding_rule(won: Rank, lost: Rank) -> Option<&'static str> {
    if won.path_type != lost.path_type {
        return Some(match won.path_type {
            PathType::Exact => "an exact path comes first",
            _ => "a regular expression comes before a prefix",
        });
    }
    if won.path_length != lost.path_length {
        return Some("the longer path comes first");
    }
    let counts = [
        (won.headers, lost.headers, "more matches on the method and headers come first"),
        (won.cookies, lost.cookies, "more matches on cookies come first"),
        (won.query, lost.query, "more matches on query parameters come first"),
    ];
    let (won, lost, rule) = counts.into_iter().find(|(won, lost, _)| won != lost)?;
    Some(if won.all == lost.all { "more exact values come first" } else { rule })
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

pub fn condition(part: &RequestPart, pattern: &Pattern) -> String {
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
            _ if !view::Route(self.route).is_http() => f.write_str("all traffic")?,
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
    use crate::model::k8s::Object;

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
            "b: it fits too, but between equal matches, the older route wins",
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
