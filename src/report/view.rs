//! Turns the result tree into a document.

use itertools::Itertools;

use super::document::{Block, Cell, Detail, Document, Section, Table};
use super::tables::{self, rounds, tally};
use super::text::{self, Text, count};
use super::{cards, changes, explanation, grid};
use crate::model::finding::{Code, Finding, Severity};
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
    let total = Run { coverage: total_coverage(&report.runs), ..Run::default() };
    let (verdict, counts) = match (report.command.as_str(), report.outcome, unread(&total)) {
        ("up", Outcome::Pass, _) => (Cell::neutral("ready"), "the sandbox is running; nothing was checked".into()),
        ("explain", Outcome::Pass, _) => (Cell::neutral("explained"), counts),
        (_, outcome, Some(unread)) => (Cell::label(outcome), format!("{unread}; {counts}")),
        (_, outcome, None) => (Cell::label(outcome), counts),
    };
    let sections = grid::by_cluster(&report.runs)
        .flat_map(|runs| runs.iter().enumerate())
        .map(|(index, run)| section(run, index, layout, detail, with_phases))
        .filter(|section| layout == Layout::Single || !section.blocks.is_empty());
    Document {
        verdict,
        coverage: coverage(&total).map(Text::line),
        summary: Text::line(format!("{counts} ({})", text::seconds(report.seconds)).trim_start()),
        overview,
        sections: sections.collect(),
    }
}

/// Adds up the clusters' coverage. Each cluster counts once, with the last of its runs that measured any.
pub fn total_coverage(runs: &[Run]) -> Option<Coverage> {
    grid::by_cluster(runs)
        .filter_map(|runs| runs.iter().rev().find_map(|run| run.coverage.clone()))
        .reduce(Coverage::plus)
}

/// `index` is the run's position among the runs of its cluster.
fn section(run: &Run, index: usize, layout: Layout, detail: Detail, with_phases: bool) -> Section {
    let (verdict, title) = match layout {
        Layout::Single => (None, stack(run)),
        Layout::Grid => (Some(Cell::label(run.outcome)), stack(run)),
        Layout::Stops => (Some(Cell::label(run.outcome)), format!("Stop {}: {}", index + 1, stack(run))),
    };
    let blocks = if detail == Detail::Brief && layout == Layout::Grid && !run.requested.contains_key("cluster") {
        // The grid already marks version skew, with an asterisk.
        problems(run, detail, Some(Code::VersionSkew))
    } else {
        blocks(run, detail, layout == Layout::Stops && index > 0, with_phases)
    };
    Section { verdict, title: Text::line(title), blocks }
}

/// The versions as they were observed, or else as they were asked for.
pub fn stack(run: &Run) -> String {
    let observed = |key| grid::observed(run, key).or_else(|| run.requested.get(key).map(String::as_str));
    let named = |name: &str, key| observed(key).map(|version| format!("{name} {version}"));
    let and = |first: Option<String>, second: Option<String>| match second {
        Some(second) => Some(format!("{} {second}", first?)),
        None => first,
    };
    let parts = [
        named("Cluster", "cluster"),
        and(named("Envoy Gateway", "envoyGateway"), observed("envoy").map(|envoy| format!("(Envoy {envoy})"))),
        and(named("Gateway API", "gatewayApi"), observed("channel").map(String::from)),
        and(named("Kubernetes", "kubernetes"), named("on", "provider")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { run.id.clone() } else { parts.join(", ") }
}

pub fn counts(run: &Run) -> String {
    let mut parts = Vec::new();
    if !run.scenarios.is_empty() {
        parts.push(tally(run.scenarios.iter().map(|scenario| scenario.outcome), "scenario"));
    }
    if run.coverage.is_none() {
        parts.extend(checked(run));
    }
    parts.extend(changes::counts(run));
    parts.extend(finding_counts(run));
    match run.outcome {
        Outcome::Skip => parts.push("nothing was checked".into()),
        Outcome::Error => parts.push("no verdict".into()),
        Outcome::Pass if parts.is_empty() && run.coverage.is_some() => parts.push("no errors".into()),
        Outcome::Pass | Outcome::Fail => {}
    }
    parts.join("; ")
}

/// Such as `2 errors, 1 warning`. The differences that `diff` found are left out, since they are counted separately.
fn finding_counts(run: &Run) -> Option<String> {
    let mut parts = Vec::new();
    for severity in [Severity::Error, Severity::Warning] {
        let faults = run.findings.iter().filter(|finding| run.compared.is_none() || !changes::is_difference(finding));
        let number = faults.filter(|finding| finding.severity == severity && !is_old(run, finding)).count();
        if number > 0 {
            parts.push(count(number, &severity.to_string()));
        }
    }
    if parts.is_empty() { None } else { Some(parts.join(", ")) }
}

/// Such as `coverage: 12 of 71 routes, 12 of 12 matches, 3 of 4 backends`.
pub fn coverage(run: &Run) -> Option<String> {
    let coverage = run.coverage.as_ref()?;
    let others = [(coverage.matches, "matches"), (coverage.backends, "backends"), (coverage.policies, "policies")];
    let mut shares = vec![(coverage.routes, "routes")];
    shares.extend(others.into_iter().filter(|(share, _)| share.of > 0));
    let text = shares.into_iter().map(|(Share { covered, of }, noun)| format!("{covered} of {of} {noun}")).join(", ");
    Some(format!("coverage: {text}"))
}

/// A warning for the verdict line, if there are or may be routes that the verdict does not cover.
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

/// A run's section: first the problems that need action, then the tables, and last the one-line facts.
fn blocks(run: &Run, detail: Detail, is_later_stop: bool, with_phases: bool) -> Vec<Block> {
    let mut blocks = problems(run, detail, None);
    blocks.extend(run.explanations.iter().map(explanation::card));
    let crds = run.crds.iter().map(|crd| [&crd.name, &crd.state, &crd.detail].map(Cell::plain).into());
    // For `diff`, a brief report leaves out the requests and the phases.
    let is_brief_diff = run.compared.is_some() && detail == Detail::Brief;
    let probes = if is_brief_diff { &[] } else { run.probes.as_slice() };
    let (changed, same): (Vec<_>, Vec<_>) = probes.iter().partition(|probe| probe.before.is_some());
    let noun = if is_later_stop { "unchanged answer" } else { "request" };
    let only_counts_same = is_later_stop && detail == Detail::Brief;
    let tables = [
        tables::requests(&changed, "changed answer"),
        tables::requests(if only_counts_same { &[] } else { &same }, noun),
        Table::new(["Name", "State", "Detail"], crds.collect()).caption("CRDs"),
        tables::timings(run, with_phases && !is_brief_diff),
    ];
    blocks.extend(tables.into_iter().filter(|table| !table.rows.is_empty()).map(Block::Table));

    let mut lines = Vec::new();
    if let Some(coverage) = &run.coverage
        && !coverage.unread_policies.is_empty()
    {
        let names = coverage.unread_policies.join(", ");
        lines.push(format!("policies not read, so that what they guard looks open: {names}"));
    }
    if only_counts_same && !same.is_empty() {
        lines.push(count(same.len(), noun));
    }
    lines.extend(checked(run));
    let skipped = run.skipped.iter().map(|(kind, number)| (kind.as_str(), *number));
    if let Some(counts) = cards::counts(skipped, detail) {
        lines.push(format!("skipped {counts}"));
    }
    if detail == Detail::Brief {
        lines.extend(cards::counted(&run.findings));
    }
    blocks.extend(lines.iter().chain(&run.facts).map(Block::line));
    blocks
}

/// The cards for an aborted run, for failed scenarios, and for all findings except those with the code `left_out`.
fn problems(run: &Run, detail: Detail, left_out: Option<Code>) -> Vec<Block> {
    let shown = if detail == Detail::Brief { 1 } else { usize::MAX };
    let failed = rounds(run).flat_map(|rounds| rounds.into_iter().filter(|it| it.outcome >= Outcome::Fail).take(shown));
    let mut blocks: Vec<Block> =
        cards::abort(run).into_iter().chain(failed.map(cards::scenario)).map(Block::Card).collect();
    let is_shown =
        |finding: &&Finding| Some(finding.code) != left_out && (detail == Detail::Full || !is_old(run, finding));
    blocks.extend(cards::findings(run.findings.iter().filter(is_shown), detail));
    blocks
}

/// Whether both revisions of a `diff` have a finding, and it fails nothing. One line counts those.
pub fn is_old(run: &Run, finding: &Finding) -> bool {
    run.compared.is_some() && finding.preexisting && !finding.is_error()
}
