//! What is said about each failure and finding.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde_json::Value;

use super::document::{Block, Card, Cell, Detail, Field};
use super::text::{self, Text};
use crate::finding::{Code, Finding, Severity};
use crate::outcome::{Outcome, Phase, Run, ScenarioResult, StepResult};

/// How many notes or warnings of one code a brief report shows.
const SHOWN_OF_A_CODE: usize = 10;

/// A phase that ran to its end is no verdict: scenarios may have failed within it.
pub fn phase_label(phase: &Phase) -> Cell {
    match phase.outcome {
        Outcome::Pass => Cell { label: Text::line("done"), ..Cell::default() },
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
    let mismatch = mismatch.map(|it| format!("{}: expected {}, got {}", it.key, it.expected, it.actual));
    scenario.reason.clone().or(mismatch).unwrap_or_default()
}

pub fn scenario(scenario: &ScenarioResult) -> Card {
    let step = failed_step(scenario);
    let mut fields = match step {
        Some(step) => {
            vec![Field::code("at", format!("{}:{}", scenario.file, step.line)), Field::code("step", step.text.trim())]
        }
        None => vec![Field::code("at", &scenario.file)],
    };
    if step.is_none_or(|step| step.mismatches.is_empty()) {
        fields.extend(scenario.reason.iter().map(|reason| Field::prose("reason", reason)));
    }
    let steps = scenario.steps.iter().map(|step| {
        format!(
            "{:<5} {:>6}  line {:<4} {}",
            step.outcome.to_string(),
            text::seconds(step.seconds),
            step.line,
            step.text.trim()
        )
    });
    let mut evidence = vec![Field::code("steps", steps.collect::<Vec<_>>().join("\n"))];
    if let Some(step) = step {
        for mismatch in &step.mismatches {
            let keyed =
                |value: &str| if mismatch.key.is_empty() { value.into() } else { format!("{}: {value}", mismatch.key) };
            fields.push(Field::prose("expected", keyed(&mismatch.expected)));
            fields.push(Field::prose("actual", keyed(&mismatch.actual)));
        }
        fields.extend(step.causes.iter().map(|cause| Field::prose("likely cause", cause)));
        fields.push(Field::code("repeat", step.repeat.join("\n")));
        let json = |value: &Value| if value.is_null() { String::new() } else { format!("{value:#}") };
        evidence.extend([Field::code("expected", json(&step.expected)), Field::code("actual", json(&step.actual))]);
    }
    card(Cell::label(scenario.outcome).with(scenario_title(scenario)), fields, evidence)
}

/// What cut a run short, unless its scenarios or findings say that already.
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
    finding.object.iter().fold(finding.code.to_string(), |code, object| format!("{code}: {object}"))
}

pub fn finding(finding: &Finding) -> Card {
    let fields = vec![
        Field::code("field", finding.field.as_deref().unwrap_or_default()),
        Field::code("at", place(finding).unwrap_or_default()),
        Field::prose("when", when(finding).unwrap_or_default()),
        Field::prose("cause", &finding.message),
        Field::prose("remedy", &finding.remedy),
    ];
    card(Cell::label(finding.severity).with(finding_title(finding)), fields, Vec::new())
}

fn place(finding: &Finding) -> Option<String> {
    Some(finding.line.iter().fold(finding.file.clone()?, |file, line| format!("{file}:{line}")))
}

fn when(finding: &Finding) -> Option<String> {
    match finding.preexisting {
        true => Some("already so at the first stop".into()),
        false => finding.phase.as_ref().map(|phase| format!("after the {phase} phase")),
    }
}

/// The gravest come first, and among them what an upgrade caused.
pub fn findings<'a>(findings: impl Iterator<Item = &'a Finding>, detail: Detail) -> Vec<Block> {
    let mut groups = IndexMap::<(Reverse<Severity>, bool, Code), Vec<&Finding>>::new();
    for finding in findings {
        groups.entry((Reverse(finding.severity), finding.preexisting, finding.code)).or_default().push(finding);
    }
    groups.sort_by_key(|&(severity, preexisting, _), _| (severity, preexisting));
    let mut blocks = Vec::new();
    for ((Reverse(severity), _, code), group) in groups {
        let is_folded = detail == Detail::Brief && severity != Severity::Error;
        let (shown, rest) = group.split_at(group.len().min(if is_folded { SHOWN_OF_A_CODE } else { usize::MAX }));
        match severity {
            Severity::Note => blocks.push(Block::Card(notes(code, shown))),
            _ => blocks.extend(shown.iter().map(|it| Block::Card(finding(it)))),
        }
        if !rest.is_empty() {
            let more = text::count(rest.len(), &format!("more {code} {severity}"));
            blocks.push(Block::line(format!("... and {more}; the JSON and HTML reports list them all")));
        }
    }
    blocks
}

/// Notes of one code share a card, and each remedy stands once.
fn notes(code: Code, notes: &[&Finding]) -> Card {
    let mut by_remedy = IndexMap::<&str, Vec<Field>>::new();
    for note in notes {
        let facts: Vec<String> = [note.field.clone(), place(note), when(note)].into_iter().flatten().collect();
        let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };
        let object = note.object.as_ref().map(|object| format!("{object}: ")).unwrap_or_default();
        by_remedy.entry(&note.remedy).or_default().push(Field::prose("", format!("{object}{}{facts}", note.message)));
    }
    let fields =
        by_remedy.into_iter().flat_map(|(remedy, notes)| notes.into_iter().chain([Field::prose("remedy", remedy)]));
    card(Cell::label(Severity::Note).with(code), fields.collect(), Vec::new())
}

fn card(heading: Cell, mut fields: Vec<Field>, mut evidence: Vec<Field>) -> Card {
    for fields in [&mut fields, &mut evidence] {
        fields.retain(|field| field.value != Text::default());
    }
    Card { heading, fields, evidence }
}
