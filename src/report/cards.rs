//! What is said about each failure and finding.

use std::cmp::Reverse;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::document::{Block, Card, Cell, Detail, Field};
use super::source::{snippet, tidy};
use super::text::{self, Text};
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::outcome::{Outcome, Phase, Run, ScenarioResult, StepResult};

/// How many notes or warnings of one code a brief report shows.
const SHOWN_OF_A_CODE: usize = 10;
/// About how long a brief list of counts may be.
const COUNTS_LENGTH: usize = 50;

/// A phase that ran to its end is no verdict: scenarios may have failed within it.
pub fn phase_label(phase: &Phase) -> Cell {
    match phase.outcome {
        Outcome::Pass => Cell::neutral("done"),
        outcome => Cell::label(outcome),
    }
}

pub fn scenario_title(scenario: &ScenarioResult) -> String {
    let round = scenario.round.map(|round| format!(" (round {round})")).unwrap_or_default();
    format!("{}{round}", qualified(&scenario.suite, &scenario.name))
}

pub fn qualified(suite: &str, name: &str) -> String {
    if suite.is_empty() { name.into() } else { format!("{suite}: {name}") }
}

fn failed_step(scenario: &ScenarioResult) -> Option<&StepResult> {
    scenario.steps.iter().find(|step| step.outcome >= Outcome::Fail)
}

/// Why a scenario did not pass, in a line.
pub fn scenario_reason(scenario: &ScenarioResult) -> String {
    let mismatch = failed_step(scenario).and_then(|step| step.mismatches.first());
    scenario.reason.clone().or(mismatch.map(ToString::to_string)).unwrap_or_default()
}

pub fn scenario(scenario: &ScenarioResult) -> Card {
    let step = failed_step(scenario);
    let mut fields = match step {
        // The command of a matrix is in no file.
        Some(step) if scenario.file.is_empty() => {
            vec![Field::code("output", step.actual["output"].as_str().unwrap_or_default())]
        }
        Some(step) => {
            vec![
                Field::code("at", format!("{}:{}", tidy(&scenario.file), step.line)),
                Field::code("step", snippet(step.line, &step.text, None)),
            ]
        }
        None => vec![Field::code("at", tidy(&scenario.file))],
    };
    if step.is_none_or(|step| step.mismatches.is_empty()) {
        fields.extend(scenario.reason.iter().map(|reason| Field::prose("reason", reason)));
    }
    let mut evidence = vec![Field::code("steps", scenario.steps.iter().map(step_line).join("\n"))];
    if let Some(step) = step {
        for mismatch in &step.mismatches {
            let keyed =
                |value: &str| if mismatch.key.is_empty() { value.into() } else { format!("{}: {value}", mismatch.key) };
            fields.push(Field::prose("expected", keyed(&mismatch.expected)));
            fields.push(Field::prose("actual", keyed(&mismatch.actual)));
        }
        fields.extend(step.causes.iter().map(|cause| Field::prose("likely cause", cause)));
        fields.push(Field { name: "repeat", value: Text::commands(&step.repeat), code: true });
        let json = |value: &Value| if value.is_null() { String::new() } else { format!("{value:#}") };
        evidence.extend([Field::code("expected", json(&step.expected)), Field::code("actual", json(&step.actual))]);
    }
    card(Cell::label(scenario.outcome).with(scenario_title(scenario)), fields, evidence)
}

fn step_line(step: &StepResult) -> String {
    let outcome = step.outcome.to_string();
    format!("{outcome:<5} {:>6}  line {:<4} {}", text::seconds(step.seconds), step.line, step.text.trim())
}

/// The card that says why a run was aborted, unless its scenarios or findings already say that.
pub fn abort(run: &Run) -> Option<Card> {
    let is_failed =
        run.findings.iter().any(Finding::is_error) || run.scenarios.iter().any(|it| it.outcome >= Outcome::Fail);
    let reason = match (run.outcome, &run.reason) {
        (Outcome::Error, Some(reason)) => reason,
        (Outcome::Error, None) if run.scenarios.iter().any(|it| it.outcome == Outcome::Error) => return None,
        (Outcome::Fail, _) if is_failed => return None,
        (Outcome::Pass | Outcome::Skip, _) => return None,
        (_, reason) => reason.as_deref().unwrap_or("no reason was recorded"),
    };
    let (reason, help) = reason.split_once("\nhelp: ").unwrap_or((reason, ""));
    let fields = vec![Field::prose("reason", reason), Field::prose("help", help)];
    Some(card(Cell::label(run.outcome).with("the run did not finish"), fields, Vec::new()))
}

pub fn finding_title(finding: &Finding) -> String {
    match &finding.object {
        Some(object) => format!("{}: {object}", finding.code),
        None => finding.code.to_string(),
    }
}

pub fn finding(finding: &Finding) -> Card {
    let source = source(finding);
    let fields = vec![
        Field::code("field", finding.field.as_deref().unwrap_or_default()),
        Field::code("at", place(finding).unwrap_or_default()),
        Field::code("line", source.unwrap_or_default()),
        Field::prose("when", when(finding).unwrap_or_default()),
        Field::prose("cause", &finding.message),
        Field::prose("remedy", &finding.remedy),
    ];
    card(Cell::label(finding.severity).with(finding_title(finding)), fields, Vec::new())
}

pub(super) fn source(finding: &Finding) -> Option<String> {
    let source = finding.line.zip(finding.source.as_ref());
    source.map(|(number, line)| snippet(number, line, finding.field.as_deref()))
}

pub(super) fn place(finding: &Finding) -> Option<String> {
    let at = finding.location()?;
    Some(Location { file: tidy(&at.file), ..at }.to_string())
}

fn when(finding: &Finding) -> Option<String> {
    if finding.preexisting {
        return Some("already present".into());
    }
    finding.phase.as_ref().map(|phase| format!("after the {phase} phase"))
}

/// A brief report only counts some notes. For those, this gives the start of the line and the name to count under.
fn counted_as(finding: &Finding) -> Option<(&'static str, String)> {
    let kind = || finding.object.as_ref().map_or("other", |object| &object.kind).into();
    match finding.code {
        _ if finding.severity > Severity::Note => None,
        Code::ResponseChanged | Code::ConfigChanged => None,
        code if finding.allowed.is_some() => Some(("allowed", code.to_string())),
        Code::StandIn => Some(("stand-ins for", kind())),
        Code::Adapted => Some(("adapted", kind())),
        Code::NoEffect => Some(("edits that change nothing:", kind())),
        Code::NetworkPolicy => Some(("not enforced in the sandbox:", kind())),
        _ => None,
    }
}

/// A line of counts for each kind of note that a brief report does not list.
pub fn counted(findings: &[Finding]) -> Vec<String> {
    let mut lines = IndexMap::<&str, IndexMap<String, usize>>::new();
    for (line, name) in findings.iter().filter_map(counted_as) {
        *lines.entry(line).or_default().entry(name).or_default() += 1;
    }
    let mut drawn = Vec::new();
    for (line, numbers) in &lines {
        if let Some(counts) = counts(numbers.iter().map(|(name, number)| (name.as_str(), *number)), Detail::Brief) {
            drawn.push(format!("{line} {counts} (-v lists them)"));
        }
    }
    drawn
}

/// Such as `5 Service, 2 Secret and 3 more`, the most frequent first.
pub fn counts<'a>(numbers: impl Iterator<Item = (&'a str, usize)>, detail: Detail) -> Option<String> {
    let mut text = String::new();
    let mut rest = 0;
    for (name, number) in numbers.sorted_by_key(|(_, number)| Reverse(*number)) {
        if text.is_empty() {
            text = format!("{number} {name}");
        } else if detail == Detail::Full || (rest == 0 && text.len() + name.len() < COUNTS_LENGTH) {
            text += &format!(", {number} {name}");
        } else {
            rest += number;
        }
    }
    if rest > 0 {
        text += &format!(" and {rest} more");
    }
    if text.is_empty() { None } else { Some(text) }
}

/// The findings' cards. The most severe come first, and within a severity those that an upgrade caused.
pub fn findings<'a>(findings: impl Iterator<Item = &'a Finding>, detail: Detail) -> Vec<Block> {
    let (changes, findings) = super::changes::entries(findings);
    let mut groups = IndexMap::<(Reverse<Severity>, bool, Code), Vec<&Finding>>::new();
    let is_brief = |finding: &Finding| {
        counted_as(finding).is_none() && (finding.code != Code::DefaultApplies || finding.is_error())
    };
    for finding in findings.into_iter().filter(|finding| detail == Detail::Full || is_brief(finding)) {
        groups.entry((Reverse(finding.severity), finding.preexisting, finding.code)).or_default().push(finding);
    }
    groups.sort_by_key(|&(severity, preexisting, _), _| (severity, preexisting));
    let mut blocks = super::changes::blocks(&changes, detail);
    for ((Reverse(severity), _, code), group) in groups {
        let is_folded = detail == Detail::Brief && severity != Severity::Error;
        let (shown, rest) = group.split_at(group.len().min(if is_folded { SHOWN_OF_A_CODE } else { usize::MAX }));
        match severity {
            Severity::Note => blocks.push(Block::Card(notes(code, shown))),
            _ => blocks.extend(shown.iter().map(|it| Block::Card(finding(it)))),
        }
        if !rest.is_empty() {
            let more = text::count(rest.len(), &format!("more {code} {severity}"));
            blocks.push(Block::line(format!("... and {more}; -v and the HTML report list them all")));
        }
    }
    blocks
}

/// Notes of one code share a card, which gives each remedy only once.
fn notes(code: Code, notes: &[&Finding]) -> Card {
    let mut by_remedy = IndexMap::<&str, Vec<Field>>::new();
    for note in notes {
        let allowed = note.allowed.as_ref().map(|reason| format!("allowed: {reason}"));
        let facts: Vec<String> = [note.field.clone(), place(note), when(note), allowed].into_iter().flatten().collect();
        let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
        let object = note.object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default();
        by_remedy.entry(&note.remedy).or_default().push(Field::prose("", format!("{object}{}{facts}", note.message)));
    }
    let fields =
        by_remedy.into_iter().flat_map(|(remedy, notes)| notes.into_iter().chain([Field::prose("remedy", remedy)]));
    card(Cell::label(Severity::Note).with(code), fields.collect(), Vec::new())
}

pub(super) fn card(heading: Cell, mut fields: Vec<Field>, mut evidence: Vec<Field>) -> Card {
    for fields in [&mut fields, &mut evidence] {
        fields.retain(|field| field.value != Text::default());
    }
    Card { heading, fields, evidence }
}
