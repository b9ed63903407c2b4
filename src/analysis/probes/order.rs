//! Finds the requests that Envoy Gateway gives to another rule than Gateway API's order of precedence would.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::description;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::classes::{Table, split};
use crate::analysis::routing::matches::{Match, PathType, RequestPart};
use crate::analysis::routing::{Route, Router, names_under};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::Object;
use crate::model::k8s::reference::key_of;
use crate::model::pair::Pair;

/// Gateway API's order: the path, then a method, then the number of headers and of parameters, and then age. It leaves
/// regular expressions on paths to the implementation, and knows nothing of cookies.
fn in_the_order_of_the_specification<'r, 'a>(table: &Table<'r, 'a>) -> Table<'r, 'a> {
    let mut sorted = table.clone();
    sorted.sort_by_key(|matched| {
        let rank = matched.rank();
        let has_method = matched.tests(&RequestPart::Method);
        let headers = rank.headers.all - usize::from(has_method);
        let conditions = (has_method, headers, rank.cookies.all, rank.query.all);
        let is_specified = rank.path_type != PathType::Regex && matched.route.kind() == "HTTPRoute";
        // The matches of a router are in one list, oldest first.
        let within_a_path = is_specified.then_some((Reverse(conditions), matched.address()));
        (Reverse((rank.path_type, rank.path_length)), within_a_path)
    });
    sorted
}

pub fn findings(desired: &Desired, router: &Router<'_>) -> Vec<Finding> {
    let mut seen_hosts = HashSet::new();
    let mut reported = HashSet::new();
    let mut findings = Vec::new();
    let has_conditions =
        |route: &&Route<'_>| router.matches[route.matches.clone()].iter().any(|matched| !matched.conditions.is_empty());
    for attachment in router.routes.iter().filter(has_conditions).flat_map(|route| &route.attachments) {
        let listener = &router.topology.listeners[attachment.listener];
        for host in attachment.hosts.iter().filter(|host| seen_hosts.insert((attachment.listener, *host))) {
            let actual = router.table(listener, &names_under(host)[0]);
            let specified = in_the_order_of_the_specification(&actual);
            let is_same_order = actual.iter().zip(&specified).all(|(one, other)| std::ptr::eq(*one, *other));
            if is_same_order || router.topology.preserves_order(listener.gateway) {
                continue;
            }
            let tables = Pair::new(&specified, &actual);
            for class in split(tables).classes {
                let Some(Pair { before: due, after: winner }) = class.winners.both() else { continue };
                if !due.is_in_the_rule_of(winner) && reported.insert(due.address()) {
                    let finding = finding(&description::of_class(listener, host, &class, tables), winner);
                    findings.push(desired.located(finding, &key_of(due.route), &due.field));
                }
            }
        }
    }
    findings
}

fn finding(requests: &str, winner: &Match<'_>) -> Finding {
    let message = format!(
        "by Gateway API's order this match takes the requests for {requests}, but Envoy Gateway gives them to {} {}. It \
         counts a method as one more header, and puts exact values before regular expressions",
        key_of(winner.route),
        winner.field
    );
    Finding::new(Code::RouteOrder, message, "add a match that has the conditions of both, to the rule that should win")
}
