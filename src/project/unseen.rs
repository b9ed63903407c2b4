//! The changes between two revisions that are not in their objects, and that no request can show.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::reference::key_of;
use crate::model::pair::{Pair, Side};
use crate::model::paths::tidy;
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
            let edit = format!("{name} moves from {} to {}", before.version, after.version);
            let remedy = "leave out --sandbox and the flags or settings that name a release, and have both releases in \
                          the cache or be online";
            findings.push(Finding::untested(edit, "both revisions ran on one release", remedy).at(&after.at));
        }
    }
    findings
}

/// The doubtful guesses that only one revision needs, such as for a moved tag that the clone lacks.
pub fn changed_assumptions(clusters: Pair<&Cluster>) -> Vec<Finding> {
    let is_doubt = |it: &&Finding| it.code == Code::Assumed && it.severity > Severity::Note && it.object.is_none();
    let doubts = clusters.map(|cluster| Vec::from_iter(cluster.manifests.findings.iter().filter(is_doubt)));
    let only_in = |side: Side| {
        let others = &doubts[side.other()];
        doubts[side].iter().filter(|own| others.iter().all(|other| other.message != own.message))
    };
    let untested = |when: &str, it: &Finding| {
        Finding::untested("the revisions need different guesses", format!("{when}{}", it.message), &it.remedy)
    };
    let new = Vec::from_iter(only_in(Side::After).map(|it| Finding {
        file: it.file.clone(),
        line: it.line,
        ..untested("", it)
    }));
    if new.is_empty() { only_in(Side::Before).map(|it| untested("before the change, ", it)).collect() } else { new }
}

/// A source that moves from one branch of this repository to another. Both were read from the working tree.
pub fn moved_branch(clusters: Pair<&Cluster>) -> Option<Finding> {
    let only_in = |side: Side| clusters[side].branches.difference(&clusters[side.other()].branches).next();
    let edit = format!("a source moves from {} to {}", only_in(Side::Before)?, only_in(Side::After)?);
    let remedy = "compare the two with `git diff`; if one is a tag, run `git fetch --tags`";
    Some(Finding::untested(edit, "gatelab reads any branch from the working tree", remedy))
}

/// The files that the earlier revision was checked with, that the change edits, and that are now left out on a guess.
pub fn no_longer_read(clusters: Pair<&Cluster>, directories: Pair<&Path>) -> Vec<Finding> {
    if clusters.after.manifests.findings.iter().all(|finding| finding.code != Code::LeftOut) {
        return Vec::new();
    }
    let files = Pair::from_fn(|side: Side| {
        let names = clusters[side].manifests.objects.iter().map(|object| PathBuf::from(object.locate("").file));
        BTreeSet::from_iter(
            names.map(|it| tidy(it.strip_prefix(directories[side]).unwrap_or(&it)).display().to_string()),
        )
    });
    let is_edited = |file: &&String| {
        let texts = directories.map(|directory| text_of(&directory.join(file)));
        texts.differs() && texts.after.is_some_and(|text| String::from_utf8_lossy(&text).contains("kind:"))
    };
    let finding = |file: &String| {
        let reason = "it is no longer among the files that are checked";
        let at = Location::new(file.clone(), 1);
        Finding::untested(format!("{file} is edited"), reason, "name it to check it").at(&at)
    };
    files.before.difference(&files.after).filter(is_edited).map(finding).collect()
}

/// A file's content without carriage returns, which depend on git's settings.
fn text_of(file: &Path) -> Option<Vec<u8>> {
    let bytes = file.is_file().then(|| std::fs::read(file).ok())??;
    Some(bytes.into_iter().filter(|byte| *byte != b'\r').collect())
}

/// The objects that the change removes or edits, and that Flux, Argo CD or Helm will leave as they are.
pub fn held_objects(clusters: Pair<&Cluster>, earlier_file: &dyn Fn(&str) -> String) -> Vec<Finding> {
    let Pair { before, after } = clusters.map(|cluster| &cluster.manifests);
    let mut findings = Vec::new();
    for object in &before.objects {
        let key = key_of(&object.value);
        let (hold, at, effect) = match (after.get(&key), before.holds.get(&key), after.holds.get(&key)) {
            (None, Some(hold), _) => {
                let at = Location { file: earlier_file(&hold.at.file), ..hold.at.clone() };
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
