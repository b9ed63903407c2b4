//! Turns the result tree into a document.

use super::document::{Block, Cell, Detail, Document, Section, Table};
use super::tables::{self, rounds, tally};
use super::text::{self, Text, count};
use super::{cards, changes, explanation, grid};
use crate::model::finding::{Code, Severity};
use crate::model::outcome::{Coverage, Outcome, Report, Run, Share};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Single,
    Grid,
    Stops,
}

pub fn document(report: &Report, detail: Detail, with_phases: bool) -> Document {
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
    let clusters = report.runs.chunk_by(|a, b| a.requested.get("cluster") == b.requested.get("cluster"));
    let last = clusters.filter_map(|runs| runs.iter().rev().find_map(|run| run.coverage.clone()));
    let total = Run { coverage: last.reduce(Coverage::plus), ..Run::default() };
    let (verdict, counts) = match (report.command.as_str(), report.outcome, unread(&total)) {
        ("up", Outcome::Pass, _) => (Cell::neutral("ready"), "the sandbox is running; nothing was checked".into()),
        ("explain", Outcome::Pass, _) => (Cell::neutral("explained"), counts),
        (_, outcome, Some(unread)) => (Cell::label(outcome), format!("{unread}; {counts}")),
        (_, outcome, None) => (Cell::label(outcome), counts),
    };
    let clusters = report.runs.chunk_by(|a, b| a.requested.get("cluster") == b.requested.get("cluster"));
    let sections = clusters.flat_map(|runs| runs.iter().enumerate()).map(|(index, run)| {
        let (verdict, title) = match layout {
            Layout::Single => (None, stack(run)),
            Layout::Grid => (Some(Cell::label(run.outcome)), stack(run)),
            Layout::Stops => (Some(Cell::label(run.outcome)), format!("Stop {}: {}", index + 1, stack(run))),
        };
        let blocks = match (detail, layout) {
            (Detail::Brief, Layout::Grid) if !run.requested.contains_key("cluster") => {
                trouble(run, detail, Some(Code::VersionSkew))
            }
            _ => blocks(run, detail, layout == Layout::Stops && index > 0, with_phases),
        };
        Section { verdict, title: Text::line(title), blocks }
    });
    Document {
        verdict,
        coverage: coverage(&total).map(Text::line),
        summary: Text::line(format!("{counts} ({})", text::seconds(report.seconds)).trim_start()),
        overview,
        sections: sections.filter(|section| layout == Layout::Single || !section.blocks.is_empty()).collect(),
    }
}

/// The versions as they were observed, or else as they were asked for.
pub fn stack(run: &Run) -> String {
    let observed = |key| grid::observed(run, key).or_else(|| run.requested.get(key).map(String::as_str));
    let named = |name: &str, key| observed(key).map(|version| format!("{name} {version}"));
    let and =
        |first: Option<String>, second: Option<String>| Some(second.iter().fold(first?, |a, b| format!("{a} {b}")));
    let parts = [
        named("Cluster", "cluster"),
        and(named("Envoy Gateway", "envoyGateway"), observed("envoy").map(|envoy| format!("(Envoy {envoy})"))),
        and(named("Gateway API", "gatewayApi"), observed("channel").map(String::from)),
        and(named("Kubernetes", "kubernetes"), named("on", "provider")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { run.id.clone() } else { parts.join(", ") }
}

fn counts(run: &Run) -> String {
    let mut parts = Vec::new();
    if !run.scenarios.is_empty() {
        parts.push(tally(run.scenarios.iter().map(|scenario| scenario.outcome), "scenario"));
    }
    parts.extend(checked(run).filter(|_| run.coverage.is_none()));
    parts.extend(changes::counts(run));
    let findings = [Severity::Error, Severity::Warning].into_iter().filter_map(|severity| {
        let faults = run.findings.iter().filter(|finding| run.compared.is_none() || !changes::is_difference(finding));
        let number = faults.filter(|finding| finding.severity == severity).count();
        (number > 0).then(|| count(number, &severity.to_string()))
    });
    parts.extend(findings.reduce(|errors, warnings| format!("{errors}, {warnings}")));
    match run.outcome {
        Outcome::Skip => parts.push("nothing was checked".into()),
        Outcome::Error => parts.push("no verdict".into()),
        Outcome::Pass if parts.is_empty() && run.coverage.is_some() => parts.push("no errors".into()),
        Outcome::Pass | Outcome::Fail => {}
    }
    parts.join("; ")
}

/// Such as `coverage: 12 of 71 routes, 12 of 12 matches, 3 of 4 backends`.
pub fn coverage(run: &Run) -> Option<String> {
    let it = run.coverage.as_ref()?;
    let shares = [(it.matches, "matches"), (it.backends, "backends"), (it.policies, "policies")];
    let shares = [(it.routes, "routes")].into_iter().chain(shares.into_iter().filter(|(share, _)| share.of > 0));
    let parts: Vec<String> = shares.map(|(Share { covered, of }, noun)| format!("{covered} of {of} {noun}")).collect();
    Some(format!("coverage: {}", parts.join(", ")))
}

/// What the verdict has to admit: that there are routes, or may be, of which it says nothing.
pub fn unread(run: &Run) -> Option<String> {
    let coverage = run.coverage.as_ref()?;
    match (coverage.routes.of.saturating_sub(coverage.routes.covered), coverage.unread_sources) {
        (0, 0) => None,
        (0, sources) => Some(format!("any routes in {} were not read", count(sources, "unrendered source"))),
        (1, _) => Some(format!("1 of {} was not read", count(coverage.routes.of, "route"))),
        (routes, _) => Some(format!("{routes} of {} routes were not read", coverage.routes.of)),
    }
}

/// Such as `validated 9 objects, probed 2 of 3 matches`.
pub fn checked(run: &Run) -> Option<String> {
    let validated = run.validated.map(|objects| format!("validated {}", count(objects, "object")));
    let probed = run.probed.map(|probed| format!("probed {} of {} matches", probed.matches, probed.of));
    [validated, probed].into_iter().flatten().reduce(|first, second| format!("{first}, {second}"))
}

/// What needs action, then the tables, then a line for each other thing.
fn blocks(run: &Run, detail: Detail, is_later_stop: bool, with_phases: bool) -> Vec<Block> {
    let mut blocks = trouble(run, detail, None);
    blocks.extend(run.explanations.iter().map(explanation::card));
    let crds = run.crds.iter().map(|crd| [&crd.name, &crd.state, &crd.detail].map(Cell::plain).into());
    let (changed, same): (Vec<_>, Vec<_>) = run
        .probes
        .iter()
        .filter(|_| run.compared.is_none() || detail == Detail::Full)
        .partition(|probe| probe.before.is_some());
    let (noun, is_counted) =
        if is_later_stop { ("unchanged answer", detail == Detail::Brief) } else { ("request", false) };
    let tables = [
        tables::requests(&changed, "changed answer"),
        tables::requests(if is_counted { &[] } else { &same }, noun),
        Table::new(["Name", "State", "Detail"], crds.collect()).caption("CRDs"),
        tables::timings(run, with_phases && (run.compared.is_none() || detail == Detail::Full)),
    ];
    blocks.extend(tables.into_iter().filter(|table| !table.rows.is_empty()).map(Block::Table));

    let unread = run.coverage.iter().map(|coverage| &coverage.unread_policies).find(|names| !names.is_empty());
    let skipped = run.skipped.iter().map(|(kind, number)| (kind.as_str(), *number));
    let lines = [
        unread.map(|names| format!("policies not read, so that what they guard looks open: {}", names.join(", "))),
        (is_counted && !same.is_empty()).then(|| count(same.len(), noun)),
        checked(run),
        cards::counts(skipped, detail).map(|counts| format!("skipped {counts}")),
    ];
    let counted = if detail == Detail::Brief { cards::counted(&run.findings) } else { Vec::new() };
    blocks.extend(lines.into_iter().flatten().chain(counted).chain(run.facts.iter().cloned()).map(Block::line));
    blocks
}

/// What cut the run short, failed scenarios, and findings other than those `marked` elsewhere.
fn trouble(run: &Run, detail: Detail, marked: Option<Code>) -> Vec<Block> {
    let shown = if detail == Detail::Brief { 1 } else { usize::MAX };
    let failed = rounds(run).flat_map(|rounds| rounds.into_iter().filter(|it| it.outcome >= Outcome::Fail).take(shown));
    let mut blocks: Vec<Block> =
        cards::abort(run).into_iter().chain(failed.map(cards::scenario)).map(Block::Card).collect();
    blocks.extend(cards::findings(run.findings.iter().filter(|finding| Some(finding.code) != marked), detail));
    blocks
}
