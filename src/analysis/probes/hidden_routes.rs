//! Finds the matches that are meant for every host, and that a host with routes of its own does not have. Envoy picks
//! one virtual host for a request, and never falls back to a wildcard's.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use crate::analysis::prepare::Desired;
use crate::analysis::routing::topology::{ANY_HOST, covers};
use crate::analysis::routing::{Route, Router, names_under};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view;
use crate::model::listing::first_few;

pub fn findings(desired: &Desired, router: &Router<'_>) -> Vec<Finding> {
    let mut hosts = IndexMap::<usize, BTreeSet<&str>>::new();
    for attachment in router.routes.iter().flat_map(|route| &route.attachments) {
        hosts.entry(attachment.listener).or_default().extend(attachment.hosts.iter().map(String::as_str));
    }
    let mut findings = Vec::new();
    for route in router.routes.iter().filter(|route| view::Route(route.value).is_http()) {
        // A match for every path is a fallback for unknown hosts, and is meant to give way.
        let specific = route.matches.clone().filter(|index| !router.matches[*index].path.text().is_empty());
        let hidden = specific.map(|index| (index, hosts_without(router, route, index, &hosts)));
        let Some((index, lacking)) = hidden.into_iter().find(|(_, lacking)| !lacking.is_empty()) else { continue };
        let matched = &router.matches[index];
        let message = format!(
            "{matched} is for every host under a wildcard, but gets 404 on {}. A host that has routes of its own \
             is served only by those",
            first_few(&lacking, 3)
        );
        let remedy = "name those hosts in this route's hostnames too, if they need it";
        findings.push(desired.located(
            Finding::new(Code::RouteHidden, message, remedy),
            &key_of(route.value),
            &matched.field,
        ));
    }
    findings
}

/// The hosts under a route's wildcards on which no match takes the request of one of its matches.
fn hosts_without<'h>(
    router: &Router<'_>,
    route: &Route<'_>,
    index: usize,
    hosts: &IndexMap<usize, BTreeSet<&'h str>>,
) -> BTreeSet<&'h str> {
    let mut lacking = BTreeSet::new();
    for attachment in &route.attachments {
        let listener = &router.topology.listeners[attachment.listener];
        for wildcard in attachment.hosts.iter().filter(|host| host.starts_with(ANY_HOST)) {
            let Some(sample) = router.matches[index].samples().into_iter().next() else { continue };
            let is_lacking = |host: &&str| router.winner(listener, &names_under(host)[0], &sample).is_none();
            let covered = hosts[&attachment.listener].iter().filter(|host| *host != wildcard && covers(wildcard, host));
            lacking.extend(covered.copied().filter(is_lacking));
        }
    }
    lacking
}
