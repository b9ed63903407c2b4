//! What `--watch` shows after a save: how its result differs from the last one.

use indexmap::IndexMap;

use super::cards;
use crate::analysis::snapshot::faults::{self, Changes};
use crate::model::finding::{Finding, Severity};
use crate::model::outcome::Run;
use crate::model::pair::Pair;

const MOST_LINES: usize = 30;

/// A line for each answer, finding and scenario that is new, gone or different.
pub fn changes_since(last: &Run, now: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    let requests = if now.compared.is_some() { differences } else { answers };
    let parts = [
        Pair::new(requests(last), requests(now)),
        Pair::new(scenarios(last), scenarios(now)),
        Pair::new(faults_only_in(last, now), faults_only_in(now, last)),
    ];
    for Pair { before, after } in parts {
        for (subject, result) in &after {
            match before.get(subject) {
                None => lines.push(format!("+ {subject}: {result}")),
                Some(earlier) if earlier != result => lines.push(format!("~ {subject}: {earlier} -> {result}")),
                Some(_) => {}
            }
        }
        let gone = before.iter().filter(|(subject, _)| !after.contains_key(*subject));
        lines.extend(gone.map(|(subject, result)| format!("- {subject}: {result}")));
    }
    if lines.len() > MOST_LINES {
        let rest = lines.split_off(MOST_LINES).len();
        lines.push(format!("and {rest} more"));
    }
    lines
}

/// Results by their subject. Several of one subject are joined.
fn by_subject(results: impl Iterator<Item = (String, String)>) -> IndexMap<String, String> {
    let mut all = IndexMap::<String, Vec<String>>::new();
    for (subject, result) in results {
        let known = all.entry(subject).or_default();
        if !known.contains(&result) {
            known.push(result);
        }
    }
    all.into_iter().map(|(subject, results)| (subject, results.join("; "))).collect()
}

fn answers(run: &Run) -> IndexMap<String, String> {
    let has_several = run.probes.iter().any(|row| row.gateway != run.probes[0].gateway);
    by_subject(run.probes.iter().map(|row| {
        let part =
            |words: &str, value: &Option<String>| value.iter().map(|it| format!("{words}{it}")).collect::<String>();
        let via = part(" via ", &has_several.then(|| row.gateway.clone()));
        let received = part(" as ", &row.received_path) + &part(" for ", &row.received_host);
        let answer = format!("{}{}{received}", row.answer, part(" from ", &row.backend));
        (format!("{}{via}{}", row.request, part(", ", &row.purpose)), answer)
    }))
}

/// The requests that `diff` found to be answered differently.
fn differences(run: &Run) -> IndexMap<String, String> {
    let changes = run.findings.iter().filter_map(|finding| finding.response.as_deref());
    by_subject(changes.flat_map(|change| {
        change.requests.iter().map(|it| {
            let via = it.gateway.iter().map(|gateway| format!(" via {gateway}")).collect::<String>();
            let parts = it.answers().into_iter().chain(it.details.iter().cloned()).collect::<Vec<_>>();
            (format!("{}{via}", it.request), format!("{} ({})", change.change, parts.join(", ")))
        })
    }))
}

fn scenarios(run: &Run) -> IndexMap<String, String> {
    by_subject(run.scenarios.iter().map(|it| (cards::qualified(&it.suite, &it.name), it.outcome.to_string())))
}

/// The errors and warnings that one run has and the other does not.
fn faults_only_in(run: &Run, other: &Run) -> IndexMap<String, String> {
    let is_fault = |finding: &&Finding| finding.severity > Severity::Note && finding.response.is_none();
    let mut own: Vec<Finding> = run.findings.iter().filter(is_fault).cloned().collect();
    faults::take_known(&Vec::from_iter(other.findings.iter().filter(is_fault)), &mut own, &Changes::default());
    let result = |finding: &Finding| {
        let object = finding.object.iter().map(|object| format!(" on {object}")).collect::<String>();
        (format!("{} {}{object}", finding.severity, finding.code), finding.message.lines().take(1).collect())
    };
    by_subject(own.iter().map(result))
}
