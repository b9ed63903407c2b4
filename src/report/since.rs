//! What `--watch` shows after a save: how its result differs from the last one.

use indexmap::IndexMap;

use super::cards;
use crate::finding::{Finding, Severity};
use crate::outcome::Run;

const MOST_LINES: usize = 30;

/// A line for each answer, finding and scenario that is new, gone or different.
pub fn changes_since(last: &Run, now: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    // The findings of `diff` are the answers that matter there.
    for results in [answers, scenarios, findings].into_iter().skip(usize::from(now.compared.is_some())) {
        let (before, after) = (results(last), results(now));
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

fn scenarios(run: &Run) -> IndexMap<String, String> {
    by_subject(run.scenarios.iter().map(|it| (cards::qualified(&it.suite, &it.name), it.outcome.to_string())))
}

/// A finding that has only moved to another line is the same.
fn findings(run: &Run) -> IndexMap<String, String> {
    let result = |finding: &Finding| {
        let object = finding.object.iter().map(|object| format!(" on {object}")).collect::<String>();
        (format!("{} {}{object}", finding.severity, finding.code), finding.message.lines().take(1).collect())
    };
    by_subject(run.findings.iter().filter(|finding| finding.severity > Severity::Note).map(result))
}
