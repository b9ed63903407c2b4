//! JUnit XML. CI systems judge by its test cases alone, so everything that fails a run must become a test case.

use std::time::Duration;

use indexmap::IndexMap;
use quick_junit::{NonSuccessKind, SerializeError, TestCase, TestCaseStatus, TestSuite};

use super::document::Card;
use super::text::Text;
use super::{Screen, cards, grid, view};
use crate::model::outcome::{Outcome, Report, Run};

pub fn render(report: &Report) -> Result<String, SerializeError> {
    let mut junit = quick_junit::Report::new("gatelab");
    junit.set_time(duration(report.seconds));
    for run in &report.runs {
        let prefix = if report.runs.len() > 1 { format!("{} / ", run.id) } else { String::new() };
        let mut suites = IndexMap::<&str, TestSuite>::new();
        for (name, mut case) in cases(run) {
            let suite = suites.entry(name).or_insert_with(|| {
                let mut suite = TestSuite::new(&*Text::line(format!("{prefix}{name}")));
                suite.add_property(("stack", &*Text::line(view::stack(run))));
                suite.add_properties(view::coverage(run).map(|line| ("coverage".to_owned(), line)));
                suite
            });
            case.set_classname(suite.name.clone());
            suite.set_time(suite.time.unwrap_or_default().saturating_add(case.time.unwrap_or_default()));
            suite.add_test_case(case);
        }
        junit.add_test_suites(suites.into_values());
    }
    junit.to_string()
}

/// Each case with the name of its suite.
fn cases(run: &Run) -> Vec<(&str, TestCase)> {
    let mut cases = Vec::new();
    for scenario in &run.scenarios {
        let name = match scenario.round {
            Some(round) => format!("{} (round {round})", scenario.name),
            None => scenario.name.clone(),
        };
        let card = (scenario.outcome >= Outcome::Fail).then(|| cards::scenario(scenario));
        let mut case = case(&name, scenario.outcome, &cards::scenario_reason(scenario), card);
        case.set_time(duration(scenario.seconds));
        cases.push((scenario.suite.as_str(), case));
    }
    for finding in run.findings.iter().filter(|finding| finding.is_error()) {
        let mut name = cards::finding_title(finding);
        if let Some(field) = &finding.field {
            name += &format!(" {field}");
        }
        cases.push(("findings", case(&name, Outcome::Fail, &finding.message, Some(cards::finding(finding)))));
    }
    let abort = cards::abort(run);
    if abort.is_some() || cases.is_empty() {
        let name = if view::checked(run).is_some() { "manifests" } else { "run" };
        let mut case = case(name, run.outcome, &grid::reason(run), abort);
        case.set_time(duration(run.seconds));
        let lines = [view::checked(run), view::coverage(run), view::unread(run)].into_iter().flatten();
        case.system_out = lines.reduce(|first, second| format!("{first}\n{second}")).map(Into::into);
        cases.push(("gatelab", case));
    }
    cases
}

fn case(name: &str, outcome: Outcome, message: &str, card: Option<Card>) -> TestCase {
    let mut status = match outcome {
        Outcome::Pass => TestCaseStatus::success(),
        Outcome::Skip => TestCaseStatus::skipped(),
        Outcome::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Outcome::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    status.set_message(&*Text::gist(message, 300));
    if let Some(card) = card {
        let parts = [card.fields, card.evidence].map(|fields| Screen::default().fields(&fields));
        status.set_description(parts.join("\n").trim_end());
    }
    TestCase::new(&*Text::line(name), status)
}

/// A saved report may hold any number.
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}
