//! The changes between two revisions that are not in their objects, and that no request can show.

use std::collections::HashSet;
use std::path::Path;

use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::reference::key_of;
use crate::model::pair::{Pair, Side};
use crate::source::Cluster;

/// A pin that moves while a flag, a running sandbox or the cache decides the release.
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
            let remedy = "leave out --sandbox and the flags or settings that name a release, and have both releases in \
                          the cache or be online";
            findings.push(Finding::new(Code::ConfigChanged, message, remedy).at(&after.at));
        }
    }
    findings
}

/// The doubtful guesses that only the later revision needs, such as for a moved tag that the clone lacks.
pub fn new_assumptions(clusters: Pair<&Cluster>) -> Vec<Finding> {
    let doubts = clusters.map(|cluster| {
        let findings = cluster.manifests.findings.iter();
        Vec::from_iter(
            findings.filter(|it| it.code == Code::Assumed && it.severity > Severity::Note && it.object.is_none()),
        )
    });
    let new = doubts.after.iter().filter(|later| doubts.before.iter().all(|earlier| earlier.message != later.message));
    let untested = |it: &&Finding| Finding {
        code: Code::ConfigChanged,
        message: format!("Changed, not tested: {}", it.message),
        ..(*it).clone()
    };
    new.map(untested).collect()
}

/// The objects that the change removes or edits, and that Flux, Argo CD or Helm will leave as they are.
pub fn held_objects(clusters: Pair<&Cluster>, earlier_file: &dyn Fn(&str) -> String) -> Vec<Finding> {
    let Pair { before, after } = clusters.map(|cluster| &cluster.manifests);
    let mut findings = Vec::new();
    for object in &before.objects {
        let key = key_of(&object.value);
        let (hold, at, effect) = match (after.get(&key), before.holds.get(&key), after.holds.get(&key)) {
            (None, Some(hold), _) => {
                let at = Location { file: earlier_file(&hold.at.file), line: hold.at.line };
                (hold, at, "is removed from the manifests, but stays in the cluster")
            }
            (Some(later), _, Some(hold)) if hold.is_suspended && later.value != object.value => {
                (hold, hold.at.clone(), "is edited, but stays as it is in the cluster")
            }
            _ => continue,
        };
        let message = format!(
            "{} {effect}, because {}. The comparison shows the cluster as if the change had reached it",
            object.id, hold.why
        );
        let remedy =
            if hold.is_suspended { "resume it after merging" } else { "delete it by hand, or switch pruning on first" };
        findings.push(Finding::new(Code::LeftBehind, message, remedy).object(&object.id).at(&at));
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

/// Each finding on something that was not read, with the content of its file, without carriage returns, which depend on git's settings.
fn gaps_with_texts<'c>(cluster: &'c Cluster, directory: &Path) -> Vec<(&'c Finding, Vec<u8>)> {
    let text = |gap: &Finding| {
        let file = Some(directory.join(gap.file.as_ref()?)).filter(|file| file.is_file())?;
        Some(Vec::from_iter(std::fs::read(file).ok()?.into_iter().filter(|byte| *byte != b'\r')))
    };
    let is_unread = |finding: &&Finding| match finding.code {
        Code::NotRendered | Code::DefinedTwice => true,
        Code::ObjectRejected => finding.field.is_some(),
        _ => false,
    };
    let gaps = cluster.manifests.findings.iter().filter(is_unread);
    gaps.filter_map(|gap| Some((gap, text(gap)?))).collect()
}
