//! The few lines at the top of the comment on a change: what it opens, what it breaks, and what was not tested.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;

use super::document::{Cell, Detail, Tone};
use super::text::{Text, count};
use super::{cards, changes, view};
use crate::model::finding::{Change, Code, Finding, Severity};
use crate::model::outcome::{OLD_FAULTS, Outcome, Report, Run};

const MOST_LINES: usize = 5;

/// How many characters of a message a line has.
const GIST: usize = 160;

pub struct Digest {
    pub verdict: Cell,
    /// The counts, and what the verdict does not cover.
    pub summary: Text,
    pub lines: Vec<Line>,
}

/// One edit or one fault.
pub struct Line {
    pub label: Cell,
    /// The requests that it is about, if it changes answers.
    pub requests: Option<Text>,
    pub text: Text,
    pub place: Option<Text>,
    /// The clusters that have it, if not all do, and how many more lines of its kind are left out.
    pub remark: Text,
}

/// In the order in which a reviewer wants to know of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Opens,
    Breaks,
    Untested,
    Changes,
    Warns,
    Fixes,
}

impl Kind {
    fn of(finding: &Finding) -> Option<Self> {
        Some(match finding.response.as_ref().map(|response| response.change) {
            Some(Change::Opened) => Self::Opens,
            Some(Change::Closed) => Self::Breaks,
            Some(_) => Self::Changes,
            None if finding.untested => Self::Untested,
            None if changes::is_difference(finding) => Self::Changes,
            None if finding.code == Code::Fixed => Self::Fixes,
            None if finding.code == Code::PolicyNotEnforced && finding.is_error() => Self::Opens,
            None if finding.is_error() => Self::Breaks,
            None if finding.severity == Severity::Warning => Self::Warns,
            None => return None,
        })
    }

    fn label(self) -> &'static str {
        match self {
            Self::Opens => "Opens",
            Self::Breaks => "Breaks",
            Self::Untested => "Not tested",
            Self::Changes => "Changes",
            Self::Warns => "Warning",
            Self::Fixes => "Fixes",
        }
    }
}

/// The findings of one edit or one fault, with the clusters that have them.
struct Item<'r> {
    kind: Kind,
    findings: Vec<&'r Finding>,
    clusters: Vec<&'r str>,
}

/// `None` for a report that is not about a change.
pub fn digest(report: &Report) -> Option<Digest> {
    if report.command != "diff" && report.runs.iter().all(|run| run.compared.is_none()) {
        return None;
    }
    let items = items(&report.runs);
    let mut lines: Vec<Line> = report.runs.iter().filter_map(without_a_verdict).take(1).collect();
    if lines.len() + items.len() <= MOST_LINES {
        lines.extend(items.iter().map(|item| item.line(0, report.runs.len())));
    } else {
        let kinds = items.chunk_by(|one, next| one.kind == next.kind);
        lines.extend(kinds.map(|alike| alike[0].line(alike.len() - 1, report.runs.len())));
        lines.truncate(MOST_LINES);
    }
    let mut verdict = Cell::label(report.outcome);
    if report.outcome == Outcome::Pass && items.iter().any(|item| item.kind < Kind::Changes) {
        verdict.tone = Tone::Caution;
    }
    Some(Digest { verdict, summary: summary(report), lines })
}

fn items(runs: &[Run]) -> Vec<Item<'_>> {
    let mut items: Vec<Item<'_>> = Vec::new();
    let mut known = HashMap::new();
    for run in runs {
        let cluster = run.requested.get("cluster").map_or("", String::as_str);
        let (entries, others) = changes::entries(run.findings.iter().filter(|finding| !view::is_old(run, finding)));
        for mut findings in entries.into_iter().chain(others.into_iter().map(|finding| vec![finding])) {
            findings.retain(|finding| Kind::of(finding).is_some());
            findings.sort_by_key(|finding| Kind::of(finding));
            let Some((first, kind)) = findings.first().and_then(|first| Some((*first, Kind::of(first)?))) else {
                continue;
            };
            let what = first.edit_and_effect().map_or(first.message.as_str(), |(edit, _)| edit);
            // One line of a template can make an object of another name in each cluster.
            let what = first.object.as_ref().map_or(what.into(), |object| what.replace(&object.to_string(), ""));
            let subject = if runs.len() > 1 && first.line.is_some() { None } else { first.object.as_ref() };
            let index = *known.entry((kind.label(), subject, &first.file, first.line, what)).or_insert(items.len());
            match items.get_mut(index) {
                Some(item) => item.clusters.push(cluster),
                None => items.push(Item { kind, findings, clusters: vec![cluster] }),
            }
        }
    }
    items.sort_by_key(|item| (item.kind, Reverse(item.severity()), Reverse(item.lifts_a_refusal())));
    items
}

impl Item<'_> {
    fn severity(&self) -> Severity {
        self.findings.iter().map(|finding| finding.severity).max().unwrap_or(Severity::Note)
    }

    /// A login or an address list that no longer holds matters more than a route that is new.
    fn lifts_a_refusal(&self) -> bool {
        let mut requests = self.findings.iter().filter_map(|it| it.response.as_ref()).flat_map(|it| &it.requests);
        requests.any(|request| ["302", "401", "403"].iter().any(|status| request.before.starts_with(status)))
    }

    fn line(&self, left_out: usize, runs: usize) -> Line {
        let first = self.findings[0];
        let requests = self.findings.iter().filter_map(|it| it.response.as_ref()).flat_map(|it| &it.requests);
        let others = requests.unique_by(|request| changes::title(request, Detail::Brief)).count().saturating_sub(1);
        let request = first.response.as_ref().and_then(|response| Some((response.requests.first()?, &response.edit)));
        let text = match (request, first.edit_and_effect(), &first.object) {
            (Some((request, edit)), ..) => {
                let more = if others > 0 { format!(", and {others} more") } else { String::new() };
                format!("{}{more}. {}", Text::gist(&request.difference(), GIST / 2), Text::gist(edit, GIST))
            }
            (None, Some((edit, effect)), _) => {
                let reason =
                    if first.untested { effect.split_once(": ").map_or(effect, |(_, reason)| reason) } else { effect };
                format!(
                    "{}; {}",
                    Text::gist(edit, GIST),
                    Text::gist(&reason.replacen("No request", "no request", 1), GIST)
                )
            }
            (None, None, Some(object)) => format!("{object}: {}", Text::gist(&first.message, 2 * GIST)),
            (None, None, None) => Text::gist(&first.message, 2 * GIST).to_string(),
        };
        let clusters: Vec<&str> = self.clusters.iter().copied().unique().collect();
        let remarks = [
            (clusters.len() < runs).then(|| format!("in {}", Text::gist(&clusters.join(", "), GIST / 2))),
            first.allowed.as_ref().map(|_| "allowed".into()),
            (left_out > 0).then(|| format!("{left_out} more of this kind below")),
        ];
        let tone = if self.kind == Kind::Fixes { Tone::Good } else { self.severity().into() };
        Line {
            label: Cell { tone, ..Cell::neutral(self.kind.label()) },
            requests: request.map(|(request, _)| Text::gist(&changes::title(request, Detail::Brief), GIST)),
            text: Text::line(text),
            place: cards::place(first).map(Text::line),
            remark: Text::line(remarks.into_iter().flatten().join("; ")),
        }
    }
}

fn without_a_verdict(run: &Run) -> Option<Line> {
    if cards::abort(run).is_none() && run.outcome != Outcome::Skip {
        return None;
    }
    let reason = run.reason.as_deref()?;
    let label = Cell { tone: run.outcome.into(), ..Cell::neutral("No verdict") };
    Some(Line { label, requests: None, text: Text::gist(reason, 2 * GIST), place: None, remark: Text::default() })
}

fn summary(report: &Report) -> Text {
    let runs = &report.runs;
    let all = Run {
        outcome: report.outcome,
        coverage: view::total_coverage(runs),
        compared: runs.iter().filter_map(|run| run.compared).reduce(|a, b| a + b),
        findings: runs.iter().flat_map(|run| run.findings.clone()).collect(),
        ..Run::default()
    };
    let clusters = (runs.len() > 1).then(|| count(runs.len(), "cluster"));
    let old = runs.iter().flat_map(|run| &run.facts).filter_map(|fact| fact.strip_prefix(OLD_FAULTS));
    let old = old.filter_map(|counts| counts.split(" (").next()).map(str::trim).unique().join(", ");
    let old = (!old.is_empty()).then(|| format!("{OLD_FAULTS} {old}"));
    Text::line([clusters, Some(view::counts(&all)), view::unread(&all), old].into_iter().flatten().join("; "))
}
