//! What `--watch` shows after a save: how its result differs from the last one.

use std::fmt::Display;

use indexmap::IndexMap;
use itertools::Itertools;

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

/// The value after some words, or nothing if there is no value.
fn phrase(words: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!("{words}{value}")).unwrap_or_default()
}

fn answers(run: &Run) -> IndexMap<String, String> {
    let has_several_gateways = !run.probes.iter().map(|row| &row.gateway).all_equal();
    by_subject(run.probes.iter().map(|row| {
        let via = if has_several_gateways { format!(" via {}", row.gateway) } else { String::new() };
        let purpose = phrase(", ", row.purpose.as_ref());
        let backend = phrase(" from ", row.backend.as_ref());
        let path = phrase(" as ", row.received_path.as_ref());
        let host = phrase(" for ", row.received_host.as_ref());
        (format!("{}{via}{purpose}", row.request), format!("{}{backend}{path}{host}", row.answer))
    }))
}

/// The requests that `diff` found to be answered differently.
fn differences(run: &Run) -> IndexMap<String, String> {
    let mut results = Vec::new();
    for response in run.findings.iter().filter_map(|finding| finding.response.as_deref()) {
        for changed in &response.requests {
            let via = phrase(" via ", changed.gateway.as_ref());
            let details = changed.answers().iter().chain(&changed.details).join(", ");
            results.push((format!("{}{via}", changed.request), format!("{} ({details})", response.change)));
        }
    }
    by_subject(results.into_iter())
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
        let object = phrase(" on ", finding.object.as_ref());
        (format!("{} {}{object}", finding.severity, finding.code), finding.message.lines().take(1).collect())
    };
    by_subject(own.iter().map(result))
}
