//! Several runs at a glance: the grid of a matrix, and the stops of an upgrade.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::cards::scenario_reason;
use super::document::{Block, Cell, Row, Table};
use super::text::{self, Text};
use crate::model::finding::{Code, Severity};
use crate::model::outcome::{Outcome, Run};

/// With more releases of the controller than this, each gets a row instead of a column.
const MOST_COLUMNS: usize = 4;
const REASON_LENGTH: usize = 48;
const KEYS: [(&str, &str); 4] = [
    ("envoyGateway", "Envoy Gateway"),
    ("gatewayApi", "Gateway API"),
    ("channel", "Channel"),
    ("kubernetes", "Kubernetes"),
];

pub fn observed<'a>(run: &'a Run, key: &str) -> Option<&'a str> {
    let stack = run.stack.as_ref()?;
    match key {
        "envoyGateway" => stack.envoy_gateway.as_deref(),
        "envoy" => stack.envoy.as_deref(),
        "gatewayApi" => stack.gateway_api.as_deref(),
        "channel" => stack.channel.as_deref(),
        "kubernetes" => Some(&stack.kubernetes),
        "provider" => Some(&stack.provider),
        _ => None,
    }
}

/// Groups consecutive runs that are about the same cluster of the user's repository.
pub fn by_cluster(runs: &[Run]) -> impl Iterator<Item = &[Run]> {
    runs.chunk_by(|a, b| a.requested.get("cluster") == b.requested.get("cluster"))
}

/// Prefers the requested version to the observed one, so that a cell that never started lines up with its neighbours.
fn value<'a>(run: &'a Run, key: &str) -> &'a str {
    run.requested.get(key).map(String::as_str).or_else(|| observed(run, key)).unwrap_or_default()
}

/// The keys that label a run, each with its heading: the four of `KEYS`, and any other in which the runs differ.
fn keys(runs: &[Run]) -> Vec<(&str, &str)> {
    let others: BTreeSet<&str> = runs.iter().flat_map(|run| run.requested.keys().map(String::as_str)).collect();
    let others = others
        .into_iter()
        .filter(|key| KEYS.iter().all(|(known, _)| known != key))
        .map(|key| (key, if key == "cluster" { "Cluster" } else { key }));
    let varies =
        |(key, _): &(&str, &str)| !runs.iter().map(|run| value(run, key)).filter(|value| !value.is_empty()).all_equal();
    KEYS.into_iter().chain(others.chain([("provider", "Provider")]).filter(varies)).collect()
}

pub fn grid(runs: &[Run]) -> Vec<Block> {
    let mut keys = keys(runs);
    let controllers: IndexSet<&str> = runs.iter().map(|run| value(run, KEYS[0].0)).collect();
    let has_controller_columns = (2..=MOST_COLUMNS).contains(&controllers.len()) && !controllers.contains("");
    let columns: Vec<String> = if has_controller_columns {
        let (_, name) = keys.remove(0);
        controllers.iter().map(|version| format!("{name} {version}")).collect()
    } else {
        vec!["Outcome".into()]
    };
    // Merged reports may hold one stack twice, so a place in the grid is a list.
    let mut places = IndexMap::<Vec<&str>, Vec<Vec<Cell>>>::new();
    for run in runs {
        let controller = controllers.get_index_of(value(run, KEYS[0].0)).unwrap_or_default();
        let column = if has_controller_columns { controller } else { 0 };
        let labels = keys.iter().map(|(key, _)| value(run, key)).collect();
        places.entry(labels).or_insert_with(|| vec![Vec::new(); columns.len()])[column].push(cell(run));
    }
    let mut rows = Vec::new();
    for (labels, columns) in &places {
        let height = columns.iter().map(Vec::len).max().unwrap_or_default();
        for index in 0..height {
            let cells = columns.iter().map(|cells| cells.get(index).cloned().unwrap_or_else(|| Cell::plain("-")));
            rows.push(Row::from(labels.iter().map(Cell::plain).chain(cells).collect_vec()));
        }
    }
    let header = keys.iter().map(|(_, name)| name.to_string()).chain(columns);
    let mut blocks = vec![Block::Table(Table::new(header, rows))];
    if runs.iter().any(is_skewed) {
        blocks.push(Block::line("* outside upstream's compatibility table (version-skew)"));
    }
    blocks
}

fn is_skewed(run: &Run) -> bool {
    run.findings.iter().any(|finding| finding.code == Code::VersionSkew)
}

fn cell(run: &Run) -> Cell {
    let mark = if is_skewed(run) { " *" } else { "" };
    let words = format!("{}{mark} {}", text::seconds(run.seconds), Text::gist(&reason(run), REASON_LENGTH));
    Cell::label(run.outcome).with(words.trim_end())
}

/// Why a run did not pass, or what a pass left out.
pub fn reason(run: &Run) -> String {
    if run.outcome == Outcome::Skip
        && let Some(scenario) = run.scenarios.first()
    {
        return scenario_reason(scenario);
    }
    if let Some(reason) = &run.reason {
        return reason.clone();
    }
    for (outcome, word) in [(Outcome::Error, "had an error"), (Outcome::Fail, "failed"), (Outcome::Skip, "skipped")] {
        let number = run.scenarios.iter().filter(|scenario| scenario.outcome == outcome).count();
        if number > 0 {
            return format!("{number} of {} {word}", run.scenarios.len());
        }
    }
    String::new()
}

pub fn stops(runs: &[Run]) -> Vec<Block> {
    let keys = keys(runs);
    let rows = by_cluster(runs).flat_map(|runs| runs.iter().enumerate()).map(|(index, run)| {
        let mut cells = vec![Cell::plain(index + 1)];
        cells.extend(keys.iter().map(|(key, _)| Cell::plain(observed(run, key).unwrap_or_else(|| value(run, key)))));
        cells.push(Cell::label(run.outcome).with(text::seconds(run.seconds)));
        cells.push(Cell::plain(differences(run, index == 0)));
        Row::from(cells)
    });
    let header = ["Stop"].into_iter().chain(keys.iter().map(|(_, name)| *name)).chain(["Outcome", "Differences"]);
    vec![Block::Table(Table::new(header, rows.collect()))]
}

fn differences(run: &Run, is_first: bool) -> String {
    let mut parts = if is_first { vec!["(first stop)".into()] } else { new_finding_counts(run) };
    let failed = run.scenarios.iter().filter(|scenario| scenario.outcome == Outcome::Fail).count();
    if failed > 0 {
        parts.push(format!("{} failed", text::count(failed, "scenario")));
    }
    // A stop that was cut short, or that compared nothing, must not claim that nothing changed.
    if matches!(run.outcome, Outcome::Error | Outcome::Skip) {
        parts.push(Text::gist(&reason(run), REASON_LENGTH).to_string());
    }
    if parts.is_empty() { "no change".into() } else { parts.join(", ") }
}

/// Counts, by code, the findings that appeared at this stop.
fn new_finding_counts(run: &Run) -> Vec<String> {
    let mut codes = IndexMap::<Code, usize>::new();
    for finding in &run.findings {
        if !finding.preexisting && (finding.severity > Severity::Note || finding.code == Code::StatusChanged) {
            *codes.entry(finding.code).or_default() += 1;
        }
    }
    codes.iter().map(|(code, number)| format!("{number} {code}")).collect()
}
