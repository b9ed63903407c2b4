//! Near misses: requests that just fail to fit a match, or that fit two. They show a match that has become wider, or
//! two that have changed places.

use std::collections::{HashMap, HashSet};

use super::Probes;
use crate::analysis::case::Case;
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::{Match, Path, RequestPart};
use crate::model::k8s::reference::key_of;
use crate::model::message::Exchange;

/// With how many of its rivals a match is combined.
const RIVALS: usize = 16;

/// They carry the credentials of the match's own request.
pub fn derive(router: &Router<'_>, probes: &Probes) -> Vec<Case> {
    let matches: HashMap<_, &Match<'_>> = router.matches.iter().map(|it| ((key_of(it.route), &it.field), it)).collect();
    let (mut found, mut hosts) = (Vec::new(), HashSet::new());
    let mut rivals = HashMap::<_, Vec<&Match<'_>>>::new();
    for probe in probes.probes.iter().filter(|probe| probe.purpose.is_none()) {
        let (case, request) = (&probe.case, &probe.case.request);
        let place = (&case.gateway, request.port, &request.host);
        if hosts.insert(place) && !matches!(request.exchange, Exchange::Tcp | Exchange::Udp) {
            let domain = request.host.split_once('.').map_or("", |(_, domain)| domain);
            for host in [format!("gatelab-other.{domain}"), format!("gatelab.{}", request.host), domain.into()] {
                let mut other = case.clone();
                other.request.host = host;
                found.extend(domain.contains(char::is_alphabetic).then_some(other));
            }
        }
        let Some(&matched) = matches.get(&(probe.rule.route.clone(), &probe.rule.field)) else { continue };
        if !["HTTPRoute", "GRPCRoute"].contains(&probe.rule.route.kind.as_str()) {
            continue;
        }
        found.extend(paths(matched, case).into_iter().map(|path| with_path(case, &path)));
        for (part, _) in matched.conditions.iter().filter(|(part, _)| *part != RequestPart::Path) {
            let value = case.sample().get(part).unwrap_or_default().to_owned();
            if *part == RequestPart::Method {
                let methods = ["GET", "POST", "DELETE"].into_iter().filter(|method| *method != value);
                found.extend(methods.map(|method| case.clone().with(RequestPart::Method, method)));
            } else {
                found.push(case.clone().without(part));
                let values = [format!("{value}x"), format!("x{value}"), value.to_uppercase()];
                found.extend(values.map(|value| case.clone().without(part).with(part.clone(), &value)));
            }
        }
        let earlier = rivals.entry((place, matched.rank()[..2].to_vec())).or_default();
        for rival in earlier.iter().rev().take(RIVALS).filter(|rival| !rival.conditions.is_empty()) {
            let Some(sample) = rival.samples().into_iter().find(|sample| matched.path.fits(&sample.path)) else {
                continue;
            };
            let missing = sample.values.iter().filter(|(part, _)| {
                rival.conditions.iter().any(|(own, _)| own == part)
                    && matched.conditions.iter().all(|(own, _)| own != part)
            });
            found.push(missing.fold(case.clone(), |case, (part, value)| case.with(part.clone(), value)));
        }
        earlier.push(matched);
    }
    found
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
