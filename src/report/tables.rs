//! A run's tables: its timings, and its requests with their answers.

use indexmap::IndexMap;
use itertools::Itertools;

use super::cards;
use super::document::{Cell, Row, Span, Table, Tone};
use super::text::{self, Text, count};
use crate::model::outcome::{Outcome, Phase, ProbeResult, Run, ScenarioResult};

/// A terminal folds a table with more rows than this.
const LONG: usize = 20;
/// How many requests of a folded table it shows.
const SHOWN: usize = 10;

/// Such as `12 scenarios: 11 passed, 1 failed`.
pub fn tally(outcomes: impl Iterator<Item = Outcome> + Clone, noun: &str) -> String {
    let words = [
        (Outcome::Pass, "passed"),
        (Outcome::Fail, "failed"),
        (Outcome::Error, "had an error"),
        (Outcome::Skip, "skipped"),
    ];
    let numbers = words.map(|(outcome, word)| (outcomes.clone().filter(|&it| it == outcome).count(), word));
    let parts =
        numbers.iter().filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}")).join(", ");
    format!("{}: {parts}", count(outcomes.count(), noun))
}

/// Each scenario's rounds of `--repeat`, in an order that does not depend on which finished first.
pub fn rounds(run: &Run) -> impl ExactSizeIterator<Item = Vec<&ScenarioResult>> {
    let mut scenarios = IndexMap::<_, Vec<&ScenarioResult>>::new();
    for scenario in &run.scenarios {
        scenarios.entry((&scenario.suite, &scenario.file, &scenario.name)).or_default().push(scenario);
    }
    scenarios.sort_keys();
    scenarios.into_values()
}

/// The phases and scenarios. Of many scenarios, those that passed are folded.
pub fn timings(run: &Run, with_phases: bool) -> Table {
    let timeline = Timeline::of(run);
    let mut phases: Vec<&Phase> = if with_phases { run.phases.iter().collect() } else { Vec::new() };
    phases.sort_by(|a, b| a.start.total_cmp(&b.start));
    let first_start = run.scenarios.iter().map(|scenario| scenario.start).fold(f64::INFINITY, f64::min);
    let (before, after) = phases.split_at(phases.partition_point(|phase| phase.start <= first_start));

    let scenarios = rounds(run);
    let is_long = scenarios.len() > LONG;
    let caption = if is_long { count(scenarios.len(), "scenario") } else { "Timings".into() };
    let mut rows: Vec<Row> = before.iter().map(|phase| phase_row(phase, timeline)).collect();
    rows.extend(scenarios.filter_map(|rounds| scenario_row(&rounds, timeline, is_long)));
    rows.extend(after.iter().map(|phase| phase_row(phase, timeline)));
    Table::new(["Outcome", " Time", "Suite", "Name", "Note"], rows).caption(caption)
}

/// Converts a run's seconds to percent of its length.
#[derive(Clone, Copy)]
struct Timeline {
    percent_per_second: f64,
}

impl Timeline {
    fn of(run: &Run) -> Self {
        let phase_ends = run.phases.iter().map(|phase| phase.start + phase.seconds);
        let scenario_ends = run.scenarios.iter().map(|scenario| scenario.start + scenario.seconds);
        let length = phase_ends.chain(scenario_ends).fold(run.seconds.max(0.001), f64::max);
        Self { percent_per_second: 100.0 / length }
    }

    fn span(self, start: f64, seconds: f64, tone: Tone) -> Span {
        Span { start: start * self.percent_per_second, length: seconds * self.percent_per_second, tone }
    }
}

fn phase_row(phase: &Phase, timeline: Timeline) -> Row {
    let label = cards::phase_label(phase);
    let spans = vec![timeline.span(phase.start, phase.seconds, label.tone)];
    Row { cells: timing_cells(label, phase.seconds, "(phase)", &phase.name, ""), spans, is_folded: false }
}

/// One row for all rounds of a scenario, with their worst outcome and their mean time.
fn scenario_row(rounds: &[&ScenarioResult], timeline: Timeline, folds_passes: bool) -> Option<Row> {
    let worst = rounds.iter().max_by_key(|round| round.outcome)?;
    let note = match worst.outcome {
        Outcome::Skip => cards::scenario_reason(worst),
        _ if rounds.len() > 1 => tally(rounds.iter().map(|round| round.outcome), "round"),
        _ => String::new(),
    };
    let mean = rounds.iter().map(|round| round.seconds).sum::<f64>() / rounds.len() as f64;
    Some(Row {
        cells: timing_cells(Cell::label(worst.outcome), mean, &worst.suite, &worst.name, &note),
        spans: rounds.iter().map(|round| timeline.span(round.start, round.seconds, round.outcome.into())).collect(),
        is_folded: folds_passes && worst.outcome == Outcome::Pass,
    })
}

fn timing_cells(label: Cell, seconds: f64, suite: &str, name: &str, note: &str) -> Vec<Cell> {
    let time = format!("{:>5}", text::seconds(seconds));
    vec![label, Cell::plain(time), Cell::plain(suite), Cell::plain(name), Cell::plain(Text::gist(note, 100))]
}

/// The table of requests, whose caption calls each a `noun`. A long table is folded, and the rows that stay visible
/// are chosen first from the requests that were not served.
pub fn requests(probes: &[&ProbeResult], noun: &str) -> Table {
    let has_many_gateways = probes.iter().any(|probe| probe.gateway != probes[0].gateway);
    let mut rows: Vec<Row> = probes.iter().map(|probe| request_row(probe, has_many_gateways)).collect();
    if rows.len() > LONG {
        let is_served = |probe: &ProbeResult| {
            probe.purpose.is_some() || probe.backend.is_some() || probe.answer.starts_with(['2', '3'])
        };
        for index in (0..rows.len()).sorted_by_key(|&index| is_served(probes[index])).skip(SHOWN) {
            rows[index].is_folded = true;
        }
    }
    let header = ["Request", "Before", "Answer", "Backend", "Received", "Route", "Gateway"];
    Table::new(header, rows).caption(count(probes.len(), noun))
}

fn request_row(probe: &ProbeResult, with_gateway: bool) -> Row {
    let request = match &probe.purpose {
        Some(purpose) => format!("{} ({purpose})", probe.request),
        None => probe.request.clone(),
    };
    let before = probe.before.as_deref().unwrap_or_default();
    let backend = probe.backend.as_deref().unwrap_or_default();
    let host = probe.received_host.as_deref().unwrap_or_default();
    let path = probe.received_path.as_deref().unwrap_or_default();
    let received = format!("{host}{path}");
    let route = format!("{} {}", probe.object, probe.field.trim_start_matches("spec."));
    let gateway = if with_gateway { probe.gateway.trim_start_matches("Gateway/") } else { "" };
    Row::from([&request, before, &probe.answer, backend, &received, &route, gateway].map(Cell::plain))
}
