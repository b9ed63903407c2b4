//! A run's tables: its timings, and its requests with their answers.

use indexmap::IndexMap;

use super::cards;
use super::document::{Cell, Row, Span, Table};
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
    let parts: Vec<String> = numbers.iter().filter(|(n, _)| *n > 0).map(|(n, word)| format!("{n} {word}")).collect();
    format!("{}: {}", count(outcomes.count(), noun), parts.join(", "))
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
    let ends =
        run.phases.iter().map(|it| it.start + it.seconds).chain(run.scenarios.iter().map(|it| it.start + it.seconds));
    let percent = 100.0 / ends.fold(run.seconds.max(0.001), f64::max);
    let span = |start: f64, seconds: f64, tone| Span { start: start * percent, length: seconds * percent, tone };
    let row = |label, seconds, group: &str, name: &str, note: &str, spans| {
        let words = [&format!("{:>5}", text::seconds(seconds)), group, name, &Text::gist(note, 100)].map(Cell::plain);
        Row { cells: [label].into_iter().chain(words).collect(), spans, is_folded: false }
    };
    let phase = |phase: &&Phase| {
        let label = cards::phase_label(phase);
        let spans = vec![span(phase.start, phase.seconds, label.tone)];
        row(label, phase.seconds, "(phase)", &phase.name, "", spans)
    };
    let scenarios = rounds(run);
    let is_long = scenarios.len() > LONG;
    let caption = if is_long { count(scenarios.len(), "scenario") } else { "Timings".into() };
    let scenario = |rounds: Vec<&ScenarioResult>| {
        let worst = rounds.iter().max_by_key(|round| round.outcome)?;
        let note = match worst.outcome {
            Outcome::Skip => cards::scenario_reason(worst),
            _ if rounds.len() > 1 => tally(rounds.iter().map(|round| round.outcome), "round"),
            _ => String::new(),
        };
        let mean = rounds.iter().map(|round| round.seconds).sum::<f64>() / rounds.len() as f64;
        let spans = rounds.iter().map(|round| span(round.start, round.seconds, round.outcome.into())).collect();
        let row = row(Cell::label(worst.outcome), mean, &worst.suite, &worst.name, &note, spans);
        Some(Row { is_folded: is_long && worst.outcome == Outcome::Pass, ..row })
    };
    let mut phases: Vec<&Phase> = run.phases.iter().filter(|_| with_phases).collect();
    phases.sort_by(|a, b| a.start.total_cmp(&b.start));
    let first = run.scenarios.iter().map(|scenario| scenario.start).fold(f64::INFINITY, f64::min);
    let (before, after) = phases.split_at(phases.partition_point(|phase| phase.start <= first));
    let rows = before.iter().map(phase).chain(scenarios.filter_map(scenario)).chain(after.iter().map(phase));
    Table::new(["Outcome", " Time", "Suite", "Name", "Note"], rows.collect()).caption(caption)
}

/// The requests, each of which is a `noun`. A long table is folded, and keeps in sight those that were not served.
pub fn requests(probes: &[&ProbeResult], noun: &str) -> Table {
    let has_many_gateways = probes.iter().any(|probe| probe.gateway != probes[0].gateway);
    let rows = probes.iter().map(|probe| {
        let gateway = if has_many_gateways { probe.gateway.trim_start_matches("Gateway/") } else { "" };
        let [before, backend, host, path] = [&probe.before, &probe.backend, &probe.received_host, &probe.received_path]
            .map(|text| text.as_deref().unwrap_or_default());
        let request = probe.purpose.iter().fold(probe.request.clone(), |request, why| format!("{request} ({why})"));
        let route = format!("{} {}", probe.object, probe.field.trim_start_matches("spec."));
        Row::from(
            [&request, before, &probe.answer, backend, &format!("{host}{path}"), &route, gateway].map(Cell::plain),
        )
    });
    let mut rows: Vec<Row> = rows.collect();
    if rows.len() > LONG {
        let is_served = |probe: &ProbeResult| {
            probe.purpose.is_some() || probe.backend.is_some() || probe.answer.starts_with(['2', '3'])
        };
        let mut order: Vec<usize> = (0..rows.len()).collect();
        order.sort_by_key(|&index| is_served(probes[index]));
        order[SHOWN..].iter().for_each(|&index| rows[index].is_folded = true);
    }
    let header = ["Request", "Before", "Answer", "Backend", "Received", "Route", "Gateway"];
    Table::new(header, rows).caption(count(probes.len(), noun))
}
