//! The changes between two revisions that are not in their objects, and that no request can show.

use std::collections::HashSet;
use std::path::Path;

use crate::model::finding::{Code, Finding};
use crate::model::pair::{Pair, Side};
use crate::source::Cluster;

/// A pin that moves while a flag or a running sandbox decides the release.
pub fn overridden_pins(clusters: Pair<&Cluster>) -> Vec<Finding> {
    let projects = [
        ("Envoy Gateway", clusters.map(|cluster| cluster.pins.envoy_gateway.as_ref())),
        ("Gateway API", clusters.map(|cluster| cluster.pins.gateway_api.as_ref())),
    ];
    let mut findings = Vec::new();
    for (name, pins) in projects {
        if let Some(Pair { before, after }) = pins.both()
            && before.version != after.version
        {
            let message = format!(
                "{name} moves from {} to {}. Changed, not tested: both revisions ran on one release",
                before.version, after.version
            );
            let remedy = "leave out --sandbox and the flags or settings that name a release";
            findings.push(Finding::new(Code::ConfigChanged, message, remedy).at(&after.at));
        }
    }
    findings
}

/// The files that changed and could not be rendered. `directories` are where each revision's file names start.
pub fn unrendered(
    clusters: Pair<&Cluster>,
    directories: Pair<&Path>,
    earlier_file: &dyn Fn(&str) -> String,
) -> Vec<Finding> {
    let gaps = Pair::from_fn(|side| gaps_with_texts(clusters[side], directories[side]));
    let changed = Pair::from_fn(|side: Side| {
        let others: HashSet<&Vec<u8>> = gaps[side.other()].iter().map(|(_, text)| text).collect();
        Vec::from_iter(gaps[side].iter().filter(|(_, text)| !others.contains(text)).map(|(gap, _)| *gap))
    });
    let finding = |gap: &Finding, file: Option<String>| {
        let finding = Finding::new(Code::ConfigChanged, format!("Changed, not tested: {}", gap.message), &gap.remedy);
        Finding { file, line: gap.line, object: gap.object.clone(), ..finding }
    };
    let removed = changed.before.iter().filter(|gap| changed.after.iter().all(|later| later.message != gap.message));
    let removed = removed.map(|gap| finding(gap, gap.file.as_deref().map(earlier_file)));
    changed.after.iter().map(|gap| finding(gap, gap.file.clone())).chain(removed).collect()
}

/// Each `not-rendered` finding with the content of its file, without carriage returns, which depend on git's settings.
fn gaps_with_texts<'c>(cluster: &'c Cluster, directory: &Path) -> Vec<(&'c Finding, Vec<u8>)> {
    let text = |gap: &Finding| {
        let file = Some(directory.join(gap.file.as_ref()?)).filter(|file| file.is_file())?;
        Some(Vec::from_iter(std::fs::read(file).ok()?.into_iter().filter(|byte| *byte != b'\r')))
    };
    let gaps = cluster.manifests.findings.iter().filter(|finding| finding.code == Code::NotRendered);
    gaps.filter_map(|gap| Some((gap, text(gap)?))).collect()
}
