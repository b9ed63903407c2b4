//! Two revisions of a repository: which of their clusters go together, and what differs beside the objects.

use std::collections::HashSet;
use std::path::PathBuf;

use indexmap::IndexMap;

use super::config::Config;
use crate::analysis::snapshot::diff::StackMove;
use crate::model::finding::{Code, Finding, Location};
use crate::model::stack::Stack;
use crate::source::{Cluster, Pin};

/// Clusters are paired by name. Two that are alone are a pair whatever they are called.
pub fn pairs(clusters: [Vec<Cluster>; 2]) -> Vec<[Cluster; 2]> {
    let is_alone = clusters.iter().all(|side| side.len() <= 1);
    let mut pairs = IndexMap::<String, [Option<Cluster>; 2]>::new();
    for (side, cluster) in
        clusters.into_iter().enumerate().rev().flat_map(|(side, all)| all.into_iter().map(move |it| (side, it)))
    {
        let name = if is_alone { String::new() } else { cluster.name.clone() };
        pairs.entry(name).or_default()[side] = Some(cluster);
    }
    let complete = |pair: [Option<Cluster>; 2]| {
        let (name, pins) =
            pair.iter().flatten().map(|it| (it.name.clone(), it.pins.clone())).next().unwrap_or_default();
        pair.map(|it| it.unwrap_or_else(|| Cluster::empty(&name, &pins)))
    };
    pairs.into_values().map(complete).collect()
}

/// How the stack differs between the revisions, and the line that says so.
pub fn stack_move(stacks: [&Stack; 2], [before, after]: &[Cluster; 2], config: &Config) -> Option<StackMove> {
    let named = |key: &str| Some(config.locate(key)).filter(|_| config.source.1.contains(key));
    let pinned = |pin: &Option<Pin>| pin.as_ref().map(|pin| pin.at.clone());
    let parts: [(&str, [String; 2], Option<Location>); 3] = [
        (
            "Envoy Gateway",
            stacks.map(|it| it.envoy_gateway.version.to_string()),
            named("envoy-gateway").or(pinned(&after.pins.envoy_gateway)),
        ),
        (
            "Gateway API",
            stacks.map(|it| it.gateway_api.to_string()),
            named("gateway-api").or(pinned(&after.pins.gateway_api)),
        ),
        (
            "the channel",
            stacks.map(|it| it.channel.to_string()),
            named("channel").or(after.pins.channel.clone().map(|it| it.1)),
        ),
    ];
    let moved: Vec<_> = parts.into_iter().filter(|(_, [from, to], _)| from != to).collect();
    if moved.is_empty() {
        let settings = after.manifests.settings.as_ref().or(before.manifests.settings.as_ref());
        let at = settings.map(|settings| settings.origin.locate(&settings.field));
        let is_changed = stacks[0].controller_config != stacks[1].controller_config;
        return is_changed.then(|| StackMove { description: "the controller's settings change".into(), at });
    }
    let words: Vec<String> =
        moved.iter().map(|(name, [from, to], _)| format!("{name} moves from {from} to {to}")).collect();
    Some(StackMove { description: words.join(", and "), at: moved.into_iter().find_map(|(.., at)| at) })
}

/// A pin that moves while a flag or a running sandbox decides the release.
pub fn overridden_pins([before, after]: &[Cluster; 2]) -> Vec<Finding> {
    let pins = [
        ("Envoy Gateway", &before.pins.envoy_gateway, &after.pins.envoy_gateway),
        ("Gateway API", &before.pins.gateway_api, &after.pins.gateway_api),
    ];
    let moved = pins.into_iter().filter_map(|(name, old, new)| Some((name, old.as_ref()?, new.as_ref()?)));
    let finding = |(name, old, new): (&str, &Pin, &Pin)| {
        let message = format!(
            "{name} moves from {} to {}. Changed, not tested: both revisions ran on one release",
            old.version, new.version
        );
        Finding::new(Code::ConfigChanged, message, "leave out --sandbox and the flags or settings that name a release")
            .at(&new.at)
    };
    moved.filter(|(_, old, new)| old.version != new.version).map(finding).collect()
}

/// The files that changed and could not be rendered, so that what they do is not in the objects. `directories` are
/// where each revision's names of files start.
pub fn unrendered(
    pair: &[Cluster; 2],
    directories: [&PathBuf; 2],
    earlier_file: &dyn Fn(&str) -> String,
) -> Vec<Finding> {
    let files = [0, 1].map(|side| {
        let gaps = pair[side].manifests.findings.iter().filter(|finding| finding.code == Code::NotRendered);
        let text = |gap: &Finding| {
            let file = Some(directories[side].join(gap.file.as_ref()?)).filter(|file| file.is_file())?;
            // Line ends depend on git's settings.
            Some(Vec::from_iter(std::fs::read(file).ok()?.into_iter().filter(|byte| *byte != b'\r')))
        };
        Vec::from_iter(gaps.filter_map(|gap| Some((gap, text(gap)?))))
    });
    let changed = [0, 1].map(|side| {
        let others: HashSet<&Vec<u8>> = files[1 - side].iter().map(|(_, text)| text).collect();
        Vec::from_iter(files[side].iter().filter(|(_, text)| !others.contains(text)).map(|(gap, _)| *gap))
    });
    let finding = |gap: &Finding, file: Option<String>| {
        let message = format!("Changed, not tested: {}", gap.message);
        Finding {
            file,
            line: gap.line,
            object: gap.object.clone(),
            ..Finding::new(Code::ConfigChanged, message, &gap.remedy)
        }
    };
    let removed = changed[0].iter().filter(|gap| changed[1].iter().all(|later| later.message != gap.message));
    let removed = removed.map(|gap| finding(gap, gap.file.as_deref().map(earlier_file)));
    changed[1].iter().map(|gap| finding(gap, gap.file.clone())).chain(removed).collect()
}
