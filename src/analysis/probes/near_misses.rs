//! Near misses: requests that just fail to fit a match, or that fit two. They show a match that has become wider, or
//! two that have changed places.

use std::collections::{HashMap, HashSet};

use super::Probes;
use crate::analysis::case::Case;
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::{Match, Path, RequestPart};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::Route;
use crate::model::message::Exchange;

/// With how many of its rivals a match is combined.
const RIVALS: usize = 16;

/// The near misses of every match. They carry the credentials of the match's own request.
pub fn derive(router: &Router<'_>, probes: &Probes) -> Vec<Case> {
    let matches: HashMap<_, &Match<'_>> = router.matches.iter().map(|it| ((key_of(it.route), &it.field), it)).collect();
    let mut found = Vec::new();
    let mut seen_hosts = HashSet::new();
    let mut rivals = HashMap::<_, Vec<&Match<'_>>>::new();
    for probe in probes.probes.iter().filter(|probe| probe.purpose.is_none()) {
        let case = &probe.case;
        let host = (&case.gateway, case.request.port, &case.request.host);
        if seen_hosts.insert(host) && !matches!(case.request.exchange, Exchange::Tcp | Exchange::Udp) {
            found.extend(with_other_hosts(case));
        }
        let Some(&matched) = matches.get(&(probe.rule.route.clone(), &probe.rule.field)) else { continue };
        if !Route(matched.route).is_http() {
            continue;
        }
        found.extend(paths(matched, case).into_iter().map(|path| with_path(case, &path)));
        found.extend(with_unmet_conditions(matched, case));

        // Only matches whose paths rank equally can change places through their other conditions.
        let rank = matched.rank();
        let earlier = rivals.entry((host, rank.path_type, rank.path_length)).or_default();
        found.extend(earlier.iter().rev().take(RIVALS).filter_map(|rival| fitting_both(matched, rival, case)));
        earlier.push(matched);
    }
    found
}

/// The request for a sibling of its host name, for a name below it, and for its parent domain.
fn with_other_hosts(case: &Case) -> Vec<Case> {
    let host = &case.request.host;
    let domain = host.split_once('.').map_or("", |(_, domain)| domain);
    if !domain.contains(char::is_alphabetic) {
        return Vec::new();
    }
    let with_host = |host: String| {
        let mut other = case.clone();
        other.request.host = host;
        other
    };
    [format!("gatelab-other.{domain}"), format!("gatelab.{host}"), domain.into()].map(with_host).into()
}

/// The request with one method, header, cookie or parameter that the match tests left out or changed.
fn with_unmet_conditions(matched: &Match<'_>, case: &Case) -> Vec<Case> {
    let sample = case.sample();
    let mut cases = Vec::new();
    for (part, _) in &matched.conditions {
        let value = sample.get(part).unwrap_or_default();
        match part {
            RequestPart::Path => {}
            RequestPart::Method => {
                let methods = ["GET", "POST", "DELETE"].into_iter().filter(|method| *method != value);
                cases.extend(methods.map(|method| case.clone().with(RequestPart::Method, method)));
            }
            _ => {
                cases.push(case.clone().without(part));
                let values = [format!("{value}x"), format!("x{value}"), value.to_uppercase()];
                cases.extend(values.map(|value| case.clone().without(part).with(part.clone(), &value)));
            }
        }
    }
    cases
}

/// The match's request, with what a rival's conditions ask for as well.
fn fitting_both(matched: &Match<'_>, rival: &Match<'_>, case: &Case) -> Option<Case> {
    if rival.conditions.is_empty() {
        return None;
    }
    let sample = rival.samples().into_iter().find(|sample| matched.path.fits(&sample.path))?;
    let mut case = case.clone();
    for (part, value) in sample.values {
        if rival.tests(&part) && !matched.tests(&part) {
            case = case.with(part, &value);
        }
    }
    Some(case)
}

/// Longer, shorter and sibling paths and, for an expression, all the samples that it has.
fn paths(matched: &Match<'_>, case: &Case) -> Vec<String> {
    let path = case.sample().path;
    let bare = path.trim_end_matches('/');
    if matches!(case.request.exchange, Exchange::Grpc { .. }) {
        let (service, method) = bare.rsplit_once('/').unwrap_or_default();
        return vec![format!("{service}/GatelabOther"), format!("/gatelab.Other/{method}"), format!("{bare}X")];
    }
    let mut paths = vec![format!("{bare}/gatelab/other"), format!("{bare}-gatelab")];
    paths.push(if path.ends_with('/') { bare.into() } else { format!("{bare}/") });
    paths.extend(bare.rsplit_once('/').map(|(parent, _)| format!("{parent}/")));
    if matches!(&matched.path, Path::Whole(pattern) if !pattern.is_exact()) {
        paths.extend(matched.samples().into_iter().map(|sample| sample.path));
        let shorter = &path[..path.floor_char_boundary(path.len() - 1)];
        paths.extend([
            format!("{path}0"),
            format!("{path}a"),
            shorter.into(),
            format!("{shorter}0"),
            format!("{shorter}a"),
        ]);
        paths.push(path.to_uppercase());
    }
    paths.retain(|other| other.starts_with('/') && *other != path);
    paths
}

fn with_path(case: &Case, path: &str) -> Case {
    let mut case = case.clone().with(RequestPart::Path, path);
    if let Exchange::Grpc { method } = &mut case.request.exchange {
        *method = path[1..].into();
    }
    case
}
