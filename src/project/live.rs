//! What a `diff` can say when one of its revisions is a running cluster.

use itertools::Itertools;

use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::unchecked::{Unchecked, Why};
use crate::model::listing::first_few;
use crate::model::pair::Pair;
use crate::source::Cluster;

/// The kinds that no sandbox runs and that are read from a cluster too, so that an edit to one shows.
const READ_ON_BOTH_SIDES: [&str; 3] = ["Ingress", "IngressClass", "NetworkPolicy"];

/// How many subjects the warning names.
const NAMED: usize = 5;

/// A part of the files that gatelab does not read from a cluster would look newly added. This takes those parts out, and
/// returns the findings that say what was not compared.
pub fn take_incomparable(clusters: &mut Pair<Cluster>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut subjects = Vec::new();
    let has_files = clusters.iter().any(|cluster| cluster.manifests.live_conditions.is_none());
    for cluster in [&mut clusters.before, &mut clusters.after] {
        findings.append(&mut cluster.may_be_pruned);
        let manifests = &mut cluster.manifests;
        findings.extend(manifests.findings.extract_if(.., |finding| finding.code == Code::NotRendered));
        let is_comparable = |part: &Unchecked| {
            let is_read = |kind: &str| READ_ON_BOTH_SIDES.contains(&kind);
            !has_files || part.why == Why::Broken || part.object.as_ref().is_some_and(|it| is_read(&it.kind))
        };
        let taken = manifests.unchecked.extract_if(.., |part| !is_comparable(part)).collect_vec();
        let of_files = taken.into_iter().filter(|part| part.why == Why::Skipped && part.at.line > 0);
        subjects.extend(of_files.map(|part| (part.subject, part.at)));
    }
    if let Some((_, at)) = subjects.first() {
        let names = first_few(subjects.iter().map(|(subject, _)| subject), NAMED);
        let message = format!("{names} could not be compared with the cluster, and can stop traffic");
        findings.push(
            Finding::new(Code::NotRendered, message, "compare them with `kubectl diff`")
                .severity(Severity::Warning)
                .at(at),
        );
    }
    findings.into_iter().unique_by(|finding| finding.message.clone()).collect()
}
