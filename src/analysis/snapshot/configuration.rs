//! How the configuration of a Gateway's proxy differs between two snapshots.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexMap;
use serde_json::Value;

use super::Snapshot;
use crate::analysis::envoy_gateway::access_log::rule_of;
use crate::analysis::envoy_gateway::xds::{Names, ProxyConfig, Route, Settings, terms};
use crate::analysis::prepare::Desired;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{self, is_backend, is_listener_set};
use crate::model::k8s::{GATEWAY_GROUP, ObjectKey, view};
use crate::model::secrets;

/// How many characters of a value are shown.
const SHOWN: usize = 80;

/// How many settings a finding lists.
const LISTED: usize = 4;

/// One setting with two values. `None` leaves it to Envoy.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SettingChange {
    pub path: String,
    pub values: [Option<String>; 2],
}

/// The settings that differ in one place.
pub struct Changed<'a> {
    /// Envoy's names for a route, on the sides that have it. Neither has one for a listener.
    pub routes: [Option<&'a str>; 2],
    /// The container's port.
    pub port: Option<u16>,
    pub settings: Vec<SettingChange>,
}

/// Reads a proxy's `/config_dump`.
pub fn read(dump: &Value, desired: &Desired) -> ProxyConfig {
    let keys = desired.objects.keys().chain(desired.data.iter().map(|data| &data.key));
    let mut objects = HashMap::new();
    for key in keys {
        *objects.entry((key.namespace.as_str(), key.name.as_str())).or_default() |=
            key.kind == "Gateway" || is_listener_set(&key.kind);
    }
    ProxyConfig::new(dump, &Names { objects, backends: &|cluster| backends(desired, cluster) })
}

/// The key of the route, and the place of the rule, that one of Envoy's routes or clusters is named after.
pub fn source_of(name: &str) -> Option<(ObjectKey, Option<usize>)> {
    let (kind, namespace, name, rule) = rule_of(name)?;
    let kind = format!("{}Route", kind.strip_suffix("route")?.to_uppercase());
    Some((reference::key(GATEWAY_GROUP, &kind, namespace, name), rule))
}

/// The backends of the rule that a cluster is named after, each with its share. Envoy only knows their addresses.
fn backends(desired: &Desired, cluster: &str) -> Option<String> {
    let (key, rule) = source_of(cluster)?;
    let route = &desired.objects.get(&key)?.value;
    let rules = view::Route(route).rules().filter(|it| rule.is_none_or(|index| index == it.index));
    let backends: Vec<view::BackendRef<'_>> = if cluster.contains("-mirror-") {
        rules.flat_map(view::Rule::mirror_backends).collect()
    } else {
        rules.flat_map(view::Rule::backends).collect()
    };
    let mut weights = BTreeMap::<String, u64>::new();
    for backend in backends {
        let to = backend.key();
        let name = match desired.manifests.get(&to).filter(|_| is_backend(&to)) {
            Some(manifest) => manifest.value["spec"]["endpoints"].to_string(),
            None => format!("{}/{}:{}", to.namespace, to.name, backend.value["port"]),
        };
        *weights.entry(name).or_default() += backend.weight().min(view::MAX_WEIGHT);
    }
    weights.retain(|_, weight| *weight > 0);
    let total: u64 = weights.values().sum();
    let share = |(name, weight): (&String, &u64)| match weights.len() {
        1 => name.clone(),
        _ => format!("{name} {}%", (*weight * 1_000_000 / total) as f64 / 10_000.0),
    };
    Some(Vec::from_iter(weights.iter().map(share)).join(", "))
}

fn differences(before: &Settings, after: &Settings) -> Vec<SettingChange> {
    let paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let differing = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
    differing
        .map(|path| SettingChange { path: path.clone(), values: [before, after].map(|it| it.get(path).cloned()) })
        .collect()
}

fn only_on(side: usize, path: &str, value: String) -> Vec<SettingChange> {
    vec![SettingChange { path: path.into(), values: [0, 1].map(|own| (own == side).then(|| value.clone())) }]
}

/// Routes are compared where they have the same match, and where `observed` has a port and their two names.
pub fn compare<'a>(configs: [&'a ProxyConfig; 2], observed: &BTreeSet<(u16, [&str; 2])>) -> Vec<Changed<'a>> {
    let bootstrap = differences(&configs[0].bootstrap, &configs[1].bootstrap);
    let mut changed = vec![Changed { routes: [None; 2], port: None, settings: bootstrap }];
    let chains =
        configs.map(|it| BTreeMap::from_iter(it.chains.iter().map(|chain| ((chain.port, &chain.takes), chain))));
    for (side, own) in chains.iter().enumerate() {
        for (key, chain) in own {
            let settings = match chains[1 - side].get(key) {
                Some(_) if side == 1 => continue,
                Some(after) => differences(&chain.settings, &after.settings),
                None => only_on(side, "filter_chain", format!("port {} {}", chain.listener_port(), chain.takes)),
            };
            changed.push(Changed { routes: [None; 2], port: Some(chain.port), settings });
        }
    }

    // Of routes with equal matches, only the first ever takes a request.
    let index = |key: fn(&Route) -> &str| {
        configs.map(|config| BTreeMap::from_iter(config.routes.iter().rev().map(|it| ((it.port, key(it)), it))))
    };
    let (by_match, by_name) = (index(|route| &route.takes), index(|route| &route.name));
    let same = by_match[0].iter().filter_map(|(key, before)| Some([*before, *by_match[1].get(key)?]));
    let seen = observed.iter().filter_map(|&(port, [before, after])| {
        let named = |side: usize, name| by_name[side].get(&(port, name)).copied();
        Some([named(0, before)?, named(1, after)?]).filter(|[before, after]| before.takes != after.takes)
    });
    for [before, after] in same.chain(seen) {
        let settings = differences(&before.settings, &after.settings);
        changed.push(Changed { routes: [Some(&before.name), Some(&after.name)], port: Some(after.port), settings });
    }
    // Near misses show any change to a plain match, but no set of requests shows that two expressions are equal.
    for (side, own) in by_match.iter().enumerate() {
        for (_, route) in own.iter().filter(|(key, _)| key.1.contains("regex") && !by_match[1 - side].contains_key(key))
        {
            let routes = [0, 1].map(|own| (own == side).then_some(route.name.as_str()));
            changed.push(Changed {
                routes,
                port: Some(route.port),
                settings: only_on(side, "match", route.takes.clone()),
            });
        }
    }
    changed.retain(|place| !place.settings.is_empty());
    changed
}

/// Two values as a report shows them: masked, and without what they begin with alike if they are too long.
pub fn where_different(texts: [&str; 2]) -> [String; 2] {
    let masked = texts.map(secrets::mask_traffic);
    if masked[0] == masked[1] && texts[0] != texts[1] {
        return [where_different([&masked[0]; 2])[0].clone(), "another secret value".into()];
    }
    let [first, second] = masked.map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
    let shared = first.chars().zip(second.chars()).take_while(|(a, b)| a == b).count();
    let is_long = [&first, &second].iter().any(|text| text.chars().count() > SHOWN);
    let skipped = if is_long { shared.saturating_sub(SHOWN / 3) } else { 0 };
    [first, second].map(|text| {
        let (start, rest) = (if skipped > 0 { "..." } else { "" }, String::from_iter(text.chars().skip(skipped)));
        format!("{start}{rest:.SHOWN$}{}", if rest.chars().count() > SHOWN { "..." } else { "" })
    })
}

/// Such as `thresholds.max_connections: 10 -> 20`, for the first few.
pub fn in_words<'a>(settings: impl IntoIterator<Item = &'a SettingChange>) -> String {
    let line = |SettingChange { path, values }: &SettingChange| {
        let [before, after] = where_different(values.each_ref().map(|value| value.as_deref().unwrap_or("not set")));
        let parts: Vec<&str> = path.split('.').collect();
        format!("{}: {before} -> {after}", parts[parts.len().saturating_sub(2)..].join("."))
    };
    let lines: indexmap::IndexSet<String> = settings.into_iter().map(line).collect();
    let more = (lines.len() > LISTED).then(|| format!("and {} more", lines.len() - LISTED));
    Vec::from_iter(lines.into_iter().take(LISTED).chain(more)).join("; ")
}

/// What a new release sets differently for the same manifests: one finding for each group of settings.
pub fn between_releases(desired: &Desired, before: &Snapshot, after: &Snapshot) -> Vec<Finding> {
    let mut groups = IndexMap::<&str, (BTreeSet<ObjectKey>, BTreeSet<SettingChange>)>::new();
    for (gateway, proxy) in &after.proxies {
        let earlier = before.proxies.get(gateway).and_then(|proxy| proxy.config.as_deref());
        let Some((earlier, later)) = earlier.zip(proxy.config.as_deref()) else { continue };
        let names = later.routes.iter().map(|route| (route.port, [route.name.as_str(); 2])).collect();
        for Changed { routes, settings, .. } in compare([earlier, later], &names) {
            let object = routes.into_iter().flatten().find_map(source_of).map_or(gateway.clone(), |(route, _)| route);
            for setting in settings {
                let (objects, settings) = groups.entry(terms::of(&setting.path).words).or_default();
                objects.insert(object.clone());
                settings.insert(setting);
            }
        }
    }
    let finding = |(words, (objects, settings)): (&str, (BTreeSet<ObjectKey>, BTreeSet<SettingChange>))| {
        let others =
            if objects.len() > 1 { format!(", here and in {} more", objects.len() - 1) } else { String::new() };
        let message = format!("this release sets {words} differently{others}: {}", in_words(&settings));
        let remedy = "read the release notes, and set the value in a policy if the old one matters";
        // Backends see the decision to sample in every request's trace context.
        let severity = if words == terms::SAMPLING { Severity::Warning } else { Severity::Note };
        Some(desired.located(
            Finding::new(Code::ConfigChanged, message, remedy).severity(severity),
            objects.first()?,
            "spec",
        ))
    };
    groups.into_iter().filter_map(finding).collect()
}
