//! Turns the result tree into a document.

use indexmap::IndexMap;

use super::document::{Block, Cell, Detail, Document, Row, Section, Span, Table};
use super::text::{self, Text, count};
use super::{cards, grid};
use crate::finding::{Code, Severity};
use crate::outcome::{Outcome, Phase, ProbeResult, Report, Run, ScenarioResult};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Single,
    Grid,
    Stops,
}

pub fn document(report: &Report, detail: Detail) -> Document {
    let layout = match (report.command.as_str(), report.runs.len()) {
        ("upgrade", _) => Layout::Stops,
        ("matrix", _) | (_, 2..) => Layout::Grid,
        _ => Layout::Single,
    };
    let (counts, overview) = match layout {
        Layout::Single => (report.runs.first().map(counts).unwrap_or_default(), Vec::new()),
        Layout::Grid => (tally(report.runs.iter().map(|run| run.outcome), "run"), grid::grid(&report.runs)),
        Layout::Stops => (tally(report.runs.iter().map(|run| run.outcome), "stop"), grid::stops(&report.runs)),
    };
    let counts = report.runs.iter().find_map(|run| run.conclusion.clone()).unwrap_or(counts);
    let sections = report.runs.iter().enumerate().map(|(index, run)| {
        let (verdict, title) = match layout {
            Layout::Single => (None, stack(run)),
            Layout::Grid => (Some(Cell::label(run.outcome)), stack(run)),
            Layout::Stops => (Some(Cell::label(run.outcome)), format!("Stop {}: {}", index + 1, stack(run))),
        };
        let blocks = match (detail, layout) {
            (Detail::Brief, Layout::Grid) => trouble(run, detail, Some(Code::VersionSkew)),
            _ => blocks(run, detail, layout == Layout::Stops && index > 0),
        };
        Section { verdict, title: Text::line(title), blocks }
    });
    Document {
        verdict: Cell::label(report.outcome),
        summary: Text::line(format!("{counts} ({})", text::seconds(report.seconds)).trim_start()),
        overview,
        sections: sections.filter(|section| !section.blocks.is_empty()).collect(),
    }
}

/// The versions as they were observed, or else as they were asked for.
pub fn stack(run: &Run) -> String {
    let observed = |key| grid::observed(run, key).or_else(|| run.requested.get(key).map(String::as_str));
    let named = |name: &str, key| observed(key).map(|version| format!("{name} {version}"));
    let and =
        |first: Option<String>, second: Option<String>| Some(second.iter().fold(first?, |a, b| format!("{a} {b}")));
    let parts = [
        and(named("Envoy Gateway", "envoyGateway"), observed("envoy").map(|envoy| format!("(Envoy {envoy})"))),
        and(named("Gateway API", "gatewayApi"), observed("channel").map(String::from)),
        and(named("Kubernetes", "kubernetes"), named("on", "provider")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { run.id.clone() } else { parts.join(", ") }
}

/// Such as `12 scenarios: 11 passed, 1 failed`.
fn tally(outcomes: impl Iterator<Item = Outcome> + Clone, noun: &str) -> String {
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

fn counts(run: &Run) -> String {
    let mut parts = Vec::new();
    if !run.scenarios.is_empty() {
        parts.push(tally(run.scenarios.iter().map(|scenario| scenario.outcome), "scenario"));
    }
    parts.extend(coverage(run));
    let findings = [Severity::Error, Severity::Warning].into_iter().filter_map(|severity| {
        let number = run.findings.iter().filter(|finding| finding.severity == severity).count();
        (number > 0).then(|| count(number, &severity.to_string()))
    });
    parts.extend(findings.reduce(|errors, warnings| format!("{errors}, {warnings}")));
    match run.outcome {
        Outcome::Skip => parts.push("nothing was checked".into()),
        Outcome::Error => parts.push("no verdict".into()),
        Outcome::Pass | Outcome::Fail => {}
    }
    parts.join("; ")
}

pub fn coverage(run: &Run) -> Option<String> {
    let validated = run.validated.map(|objects| format!("validated {}", count(objects, "object")));
    let probed = run.probed.map(|probed| format!("probed {} of {} matches", probed.matches, probed.of));
    [validated, probed].into_iter().flatten().reduce(|first, second| format!("{first}, {second}"))
}

fn blocks(run: &Run, detail: Detail, is_later_stop: bool) -> Vec<Block> {
    let mut blocks = Vec::new();
    if !run.phases.is_empty() || !run.scenarios.is_empty() {
        blocks.push(Block::Table(timings(run)));
    }
    if !run.crds.is_empty() {
        let rows = run.crds.iter().map(|crd| [&crd.name, &crd.state, &crd.detail].map(Cell::plain).into());
        blocks.push(Block::Table(Table::new(["Name", "State", "Detail"], rows.collect()).caption("CRDs")));
    }
    let (changed, same): (Vec<_>, Vec<_>) = run.probes.iter().partition(|probe| probe.before.is_some());
    if !changed.is_empty() {
        blocks.push(Block::Table(probes(&changed).caption(count(changed.len(), "changed answer"))));
    }
    if !same.is_empty() {
        let caption = if is_later_stop { "unchanged answer" } else { "request" };
        blocks.push(match (detail, is_later_stop) {
            (Detail::Brief, true) => Block::line(count(same.len(), caption)),
            _ => Block::Table(probes(&same).caption(count(same.len(), caption))),
        });
    }
    let skipped: Vec<String> = run.skipped.iter().map(|(what, number)| format!("{number} {what}")).collect();
    let skipped = (!skipped.is_empty()).then(|| format!("skipped {}", skipped.join(", ")));
    let facts = [coverage(run), skipped].into_iter().flatten().reduce(|first, second| format!("{first}; {second}"));
    blocks.extend(facts.iter().chain(&run.facts).map(Block::line));
    blocks.extend(trouble(run, detail, None));
    blocks
}

/// Failed scenarios, findings other than those `marked` elsewhere, and what cut the run short.
fn trouble(run: &Run, detail: Detail, marked: Option<Code>) -> Vec<Block> {
    let shown = if detail == Detail::Brief { 1 } else { usize::MAX };
    let failed = rounds(run).flat_map(|rounds| rounds.into_iter().filter(|it| it.outcome >= Outcome::Fail).take(shown));
    let mut blocks: Vec<Block> = failed.map(|scenario| Block::Card(cards::scenario(scenario))).collect();
    let findings = run.findings.iter().filter(|finding| Some(finding.code) != marked);
    blocks.extend(cards::findings(findings, detail));
    blocks.extend(cards::abort(run).map(Block::Card));
    blocks
}

/// Each scenario's rounds of `--repeat`, in an order that does not depend on which finished first.
fn rounds(run: &Run) -> impl Iterator<Item = Vec<&ScenarioResult>> {
    let mut scenarios = IndexMap::<_, Vec<&ScenarioResult>>::new();
    for scenario in &run.scenarios {
        scenarios.entry((&scenario.suite, &scenario.file, &scenario.name)).or_default().push(scenario);
    }
    scenarios.sort_keys();
    scenarios.into_values()
}

fn timings(run: &Run) -> Table {
    let ends =
        run.phases.iter().map(|it| it.start + it.seconds).chain(run.scenarios.iter().map(|it| it.start + it.seconds));
    let percent = 100.0 / ends.fold(run.seconds.max(0.001), f64::max);
    let span = |start: f64, seconds: f64, tone| Span { start: start * percent, length: seconds * percent, tone };
    let row = |label, seconds, group: &str, name: &str, note: &str, spans| {
        let words = [&format!("{:>5}", text::seconds(seconds)), group, name, &Text::gist(note, 100)].map(Cell::plain);
        Row { cells: [label].into_iter().chain(words).collect(), spans }
    };
    let phase = |phase: &&Phase| {
        let label = cards::phase_label(phase);
        let spans = vec![span(phase.start, phase.seconds, label.tone)];
        row(label, phase.seconds, "(phase)", &phase.name, "", spans)
    };
    let scenario = |rounds: Vec<&ScenarioResult>| {
        let worst = rounds.iter().max_by_key(|round| round.outcome)?;
        let note = match worst.outcome {
            Outcome::Skip => cards::scenario_reason(worst),
            _ if rounds.len() > 1 => tally(rounds.iter().map(|round| round.outcome), "round"),
            _ => String::new(),
        };
        let mean = rounds.iter().map(|round| round.seconds).sum::<f64>() / rounds.len() as f64;
        let spans = rounds.iter().map(|round| span(round.start, round.seconds, round.outcome.into())).collect();
        Some(row(Cell::label(worst.outcome), mean, &worst.suite, &worst.name, &note, spans))
    };
    let mut phases: Vec<&Phase> = run.phases.iter().collect();
    phases.sort_by(|a, b| a.start.total_cmp(&b.start));
    let first = run.scenarios.iter().map(|scenario| scenario.start).fold(f64::INFINITY, f64::min);
    let (before, after) = phases.split_at(phases.partition_point(|phase| phase.start <= first));
    let rows = before.iter().map(phase).chain(rounds(run).filter_map(scenario)).chain(after.iter().map(phase));
    Table::new(["Outcome", " Time", "Suite", "Name", "Note"], rows.collect()).caption("Timings")
}

fn probes(probes: &[&ProbeResult]) -> Table {
    let has_many_gateways = probes.iter().any(|probe| probe.gateway != probes[0].gateway);
    let rows = probes.iter().map(|probe| {
        let gateway = if has_many_gateways { probe.gateway.trim_start_matches("Gateway/") } else { "" };
        let [before, backend] = [&probe.before, &probe.backend].map(|text| text.as_deref().unwrap_or_default());
        let route = format!("{} {}", probe.object, probe.field.trim_start_matches("spec."));
        [&probe.request, before, &probe.answer, backend, &route, gateway].map(Cell::plain).into()
    });
    Table::new(["Request", "Before", "Answer", "Backend", "Route", "Gateway"], rows.collect())
}
