//! How the configuration of a Gateway's proxy differs between two snapshots.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde_json::Value;

use super::Snapshot;
use crate::analysis::envoy_gateway::resource_name::{ResourceName, RuleId};
use crate::analysis::envoy_gateway::xds::{Names, ProxyConfig, Route, Settings, terms};
use crate::analysis::prepare::Desired;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{is_backend, is_listener_set};
use crate::model::k8s::{ObjectKey, field, view};
use crate::model::pair::{Pair, Side};
use crate::model::secrets;

/// How many characters of a value are shown.
const SHOWN: usize = 80;

/// How many settings a finding lists.
const LISTED: usize = 4;

/// The paths under which a whole filter chain, and a match with a regular expression, is said to come or go.
pub const FILTER_CHAIN: &str = "filter_chain";
pub const MATCH: &str = "match";

/// A container's port, and Envoy's names for the routes that took one request on it before and after.
pub type RoutePair<'a> = (u16, Pair<&'a str>);

/// One setting with two values. `None` leaves it to Envoy.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SettingChange {
    pub path: String,
    pub values: Pair<Option<String>>,
}

/// The settings that differ in one place.
pub struct Changed<'a> {
    /// Envoy's names for a route, on the sides that have it. Neither has one for a listener.
    pub routes: Pair<Option<&'a str>>,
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
    // A patch names Envoy's resources, which does not make those names the user's.
    let specs = desired.manifests.objects.iter().filter(|manifest| manifest.id.kind != "EnvoyPatchPolicy");
    let written: HashSet<&str> =
        specs.flat_map(|manifest| field::strings(&manifest.value["spec"], "")).map(|(_, text)| text).collect();
    ProxyConfig::new(dump, &Names { objects, written, backends: &|cluster| backends(desired, cluster) })
}

/// The backends of the rule that a cluster is named after, each with its share. Envoy only knows their addresses.
fn backends(desired: &Desired, cluster: &str) -> Option<String> {
    let ResourceName { rule: RuleId { route, index }, is_mirror, .. } = ResourceName::parse(cluster)?;
    let route = view::Route(&desired.objects.get(&route)?.value);
    let rules = route.rules().filter(|rule| index.is_none_or(|index| index == rule.index));
    let backends: Vec<view::BackendRef<'_>> = if is_mirror {
        rules.flat_map(view::Rule::mirror_backends).collect()
    } else {
        rules.flat_map(view::Rule::backends).collect()
    };
    let mut weights = BTreeMap::<String, u64>::new();
    for backend in backends {
        let to = backend.key();
        let name = match desired.manifests.get(&to) {
            Some(manifest) if is_backend(&to) => manifest.value["spec"]["endpoints"].to_string(),
            _ => format!("{}/{}:{}", to.namespace, to.name, backend.value["port"]),
        };
        *weights.entry(name).or_default() += backend.weight().min(view::MAX_WEIGHT);
    }
    weights.retain(|_, weight| *weight > 0);
    let total: u64 = weights.values().sum();
    let share = |(name, weight): (&String, &u64)| match weights.len() {
        1 => name.clone(),
        _ => format!("{name} {}%", (*weight * 1_000_000 / total) as f64 / 10_000.0),
    };
    Some(weights.iter().map(share).join(", "))
}

fn differences(settings: Pair<&Settings>) -> Vec<SettingChange> {
    let paths: BTreeSet<&String> = settings.into_iter().flat_map(Settings::keys).collect();
    let change = |path: &String| SettingChange { path: path.clone(), values: settings.map(|it| it.get(path).cloned()) };
    paths.into_iter().filter(|path| settings.map(|it| it.get(*path)).differs()).map(change).collect()
}

fn only_on(side: Side, path: &str, value: String) -> Vec<SettingChange> {
    vec![SettingChange { path: path.into(), values: Pair::only(side, value) }]
}

/// Compares the routes that have the same match, and those that are `observed` to take the same request. With
/// `every_match`, any match that only one side has is a change. Otherwise requests are trusted to show that.
pub fn compare<'a>(
    configs: Pair<&'a ProxyConfig>,
    observed: &BTreeSet<RoutePair<'_>>,
    every_match: bool,
) -> Vec<Changed<'a>> {
    let bootstrap = differences(configs.map(|config| &config.bootstrap));
    let mut changed = vec![Changed { routes: Pair::default(), port: None, settings: bootstrap }];
    changed.extend(compare_chains(configs));
    changed.extend(compare_routes(configs, observed, every_match));
    changed.retain(|place| !place.settings.is_empty());
    changed
}

fn compare_chains(configs: Pair<&ProxyConfig>) -> Vec<Changed<'_>> {
    let chains = configs
        .map(|config| BTreeMap::from_iter(config.chains.iter().map(|chain| ((chain.port, &chain.takes), chain))));
    let mut changed = Vec::new();
    for side in Side::BOTH {
        for (key, chain) in &chains[side] {
            let settings = match (side, chains[side.other()].get(key)) {
                (Side::Before, Some(after)) => differences(Pair::new(&chain.settings, &after.settings)),
                (Side::After, Some(_)) => continue,
                (_, None) => only_on(side, FILTER_CHAIN, format!("port {} {}", chain.listener_port(), chain.takes)),
            };
            changed.push(Changed { routes: Pair::default(), port: Some(chain.port), settings });
        }
    }
    changed
}

fn compare_routes<'a>(
    configs: Pair<&'a ProxyConfig>,
    observed: &BTreeSet<RoutePair<'_>>,
    every_match: bool,
) -> Vec<Changed<'a>> {
    // Of routes with equal matches, only the first ever takes a request.
    let index = |key: fn(&Route) -> &str| {
        configs.map(|config| BTreeMap::from_iter(config.routes.iter().rev().map(|it| ((it.port, key(it)), it))))
    };
    let by_match = index(|route| &route.takes);
    let by_name = index(|route| &route.name);
    let with_same_match =
        by_match.before.keys().filter_map(|key| by_match.as_ref().map(|routes| routes.get(key).copied()).both());
    let with_same_request = observed
        .iter()
        .filter_map(|&(port, names)| Pair::from_fn(|side| by_name[side].get(&(port, names[side])).copied()).both())
        .filter(|routes| routes.before.takes != routes.after.takes);

    let mut changed = Vec::new();
    for routes in with_same_match.chain(with_same_request) {
        changed.push(Changed {
            routes: routes.map(|route| Some(route.name.as_str())),
            port: Some(routes.after.port),
            settings: differences(routes.map(|route| &route.settings)),
        });
    }
    // Envoy's regular expressions are not quite gatelab's, so two are never taken to be equal.
    for side in Side::BOTH {
        for (key, route) in &by_match[side] {
            if (every_match || route.takes.contains("regex")) && !by_match[side.other()].contains_key(key) {
                let settings = only_on(side, MATCH, route.takes.clone());
                changed.push(Changed { routes: Pair::only(side, &route.name), port: Some(route.port), settings });
            }
        }
    }
    changed
}

/// The container ports and host names whose routes differ in any way, or `None` if more than routes differs.
pub fn changed_hosts(configs: Pair<&ProxyConfig>) -> Option<HashSet<(u16, &str)>> {
    let chains = configs.map(|config| Vec::from_iter(config.chains.iter().sorted_by_key(|it| (it.port, &it.takes))));
    if configs.before.bootstrap != configs.after.bootstrap || chains.differs() {
        return None;
    }
    let tables =
        configs.map(|config| config.routes.iter().into_group_map_by(|route| (route.port, route.host.as_str())));
    let hosts = tables.iter().flat_map(HashMap::keys);
    Some(hosts.filter(|host| tables.before.get(host) != tables.after.get(host)).copied().collect())
}

/// Two values as a report shows them: masked, and without their common start if they are too long.
pub fn where_different(texts: Pair<&str>) -> Pair<String> {
    let masked = texts.map(secrets::mask_traffic);
    if texts.differs() && !masked.differs() {
        let shown = where_different(masked.as_ref().map(String::as_str));
        return Pair { after: "another secret value".into(), ..shown };
    }
    let lines = masked.map(|text| text.split_whitespace().join(" "));
    let common = lines.before.chars().zip(lines.after.chars()).take_while(|(before, after)| before == after).count();
    let is_long = lines.iter().any(|text| text.chars().count() > SHOWN);
    let skipped = if is_long { common.saturating_sub(SHOWN / 3) } else { 0 };
    lines.map(|text| {
        let rest: String = text.chars().skip(skipped).collect();
        let start = if skipped > 0 { "..." } else { "" };
        let end = if rest.chars().count() > SHOWN { "..." } else { "" };
        format!("{start}{rest:.SHOWN$}{end}")
    })
}

/// Such as `thresholds.max_connections: 10 -> 20`, for the first few.
pub fn in_words<'a>(settings: impl IntoIterator<Item = &'a SettingChange>) -> String {
    let line = |SettingChange { path, values }: &SettingChange| {
        let Pair { before, after } =
            where_different(values.as_ref().map(|value| value.as_deref().unwrap_or("not set")));
        format!("{}: {before} -> {after}", path.split('.').tail(2).join("."))
    };
    let lines: IndexSet<String> = settings.into_iter().map(line).collect();
    let more = (lines.len() > LISTED).then(|| format!("and {} more", lines.len() - LISTED));
    lines.into_iter().take(LISTED).chain(more).join("; ")
}

/// The settings of one kind that a release has changed, and the routes and Gateways that have them.
#[derive(Default)]
struct Group {
    objects: BTreeSet<ObjectKey>,
    settings: BTreeSet<SettingChange>,
}

/// What a new release sets differently for the same manifests: one finding for each group of settings.
pub fn between_releases(desired: &Desired, snapshots: Pair<&Snapshot>) -> Vec<Finding> {
    let mut groups = IndexMap::<&str, Group>::new();
    for gateway in snapshots.after.proxies.keys() {
        let Some(configs) = snapshots.map(|snapshot| snapshot.config_of(gateway)).both() else { continue };
        let same_names = configs.after.routes.iter().map(|route| (route.port, Pair::from_fn(|_| route.name.as_str())));
        for Changed { routes, settings, .. } in compare(configs, &same_names.collect(), false) {
            let name = routes.into_iter().flatten().find_map(ResourceName::parse);
            let object = name.map_or(gateway.clone(), |name| name.rule.route);
            for setting in settings {
                let group = groups.entry(terms::of(&setting.path).words).or_default();
                group.objects.insert(object.clone());
                group.settings.insert(setting);
            }
        }
    }
    let finding = |(words, Group { objects, settings }): (&str, Group)| {
        let others =
            if objects.len() > 1 { format!(", here and in {} more", objects.len() - 1) } else { String::new() };
        let message = format!("this release sets {words} differently{others}: {}", in_words(&settings));
        let remedy = "read the release notes, and set the value in a policy if the old one matters";
        let finding = Finding::new(Code::ConfigChanged, message, remedy).severity(severity_of_default(&settings));
        Some(desired.located(finding, objects.first()?, "spec"))
    };
    groups.into_iter().filter_map(finding).collect()
}

/// A release's new defaults are notes. The sampling of traces is not, as backends see it in every request.
pub fn severity_of_default(settings: &BTreeSet<SettingChange>) -> Severity {
    let changes_sampling = settings.iter().any(|setting| terms::of(&setting.path).words == terms::SAMPLING);
    if changes_sampling { Severity::Warning } else { Severity::Note }
}
