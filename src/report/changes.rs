//! What `diff` says of the requests that are answered differently.

use super::cards::{card, place, source};
use super::document::{Block, Cell, Detail, Field};
use super::text::{Text, count};
use crate::model::finding::{Change, ChangedRequest, Code, Finding, Severity};
use crate::model::outcome::Run;

/// How many entries a brief report shows, and how many requests of each.
const ENTRIES: usize = 25;
const REQUESTS: usize = 4;

/// A request and its difference go on two lines if together they are longer than this.
const LINE: usize = 86;

pub fn blocks(findings: &[&Finding], detail: Detail) -> Vec<Block> {
    let (entries, requests) = if detail == Detail::Brief { (ENTRIES, REQUESTS) } else { (usize::MAX, usize::MAX) };
    let entry = |finding: &&Finding| {
        let response = finding.response.as_ref()?;
        let shown = &response.requests[..response.requests.len().min(requests)];
        let more = (shown.len() < response.requests.len())
            .then(|| format!("... and {} more", response.requests.len() - shown.len()));
        let fields = vec![
            Field::code("requests", Vec::from_iter(lines(shown).into_iter().chain(more)).join("\n")),
            Field::prose("share", response.share.map(share).unwrap_or_default()),
            Field::prose(
                "edit",
                finding.object.iter().fold(response.edit.clone(), |edit, own| edit.replacen(&own.to_string(), "it", 1)),
            ),
            Field::prose("allowed", finding.allowed.as_deref().unwrap_or_default()),
            Field::code("at", place(finding).unwrap_or_default()),
            Field::code("line", source(finding).unwrap_or_default()),
        ];
        let heading = Cell { label: Text::line(response.change), ..Cell::label(finding.severity) };
        Some(Block::Card(card(heading.with(format!("by {}", finding.subject())), fields, Vec::new())))
    };
    let more = (findings.len() > entries)
        .then(|| format!("... and {} more; -v and the HTML report list them all", findings.len() - entries));
    findings.iter().take(entries).filter_map(entry).chain(more.map(Block::line)).collect()
}

fn lines(requests: &[ChangedRequest]) -> Vec<String> {
    let named = |it: &ChangedRequest| {
        let gateway = it.gateway.as_ref().map(|gateway| format!(" via {}", gateway.trim_start_matches("Gateway/")));
        Text::line(format!("{}{}", it.request, gateway.unwrap_or_default())).to_string()
    };
    let fits = |it: &ChangedRequest, width: usize| width.max(named(it).len()) + 2 + it.difference().len() <= LINE;
    let width = requests.iter().filter(|it| fits(it, 0)).map(|it| named(it).len()).max().unwrap_or_default();
    let line = |it: &ChangedRequest| match fits(it, width) {
        true => format!("{:width$}  {}", named(it), Text::line(it.difference())),
        false => it
            .answers()
            .iter()
            .chain(&it.details)
            .fold(named(it), |text, part| format!("{text}\n  {}", Text::line(part))),
    };
    requests.iter().map(line).collect()
}

fn share(share: f64) -> String {
    match share * 100.0 {
        0.0 => "none of the log's requests".into(),
        ..0.1 => "under 0.1% of the log's requests".into(),
        percent => format!("{percent:.1}% of the log's requests"),
    }
}

/// Whether a finding is one of the differences that `counts` counts.
pub fn is_difference(finding: &Finding) -> bool {
    matches!(finding.code, Code::ResponseChanged | Code::ConfigChanged)
        && (finding.severity > Severity::Note || finding.allowed.is_some())
}

/// Such as `3 of 120 requests differ: 1 opened, 2 rerouted`.
pub fn counts(run: &Run) -> Option<String> {
    let (compared, differences) = (run.compared?, Vec::from_iter(run.findings.iter().filter(|it| is_difference(it))));
    let responses = || differences.iter().filter_map(|finding| finding.response.as_ref());
    let numbers = [Change::Opened, Change::Closed, Change::Rerouted, Change::Altered].map(|change| {
        (responses().filter(|it| it.change == change).map(|it| it.requests.len()).sum::<usize>(), change)
    });
    let kinds = Vec::from_iter(
        numbers.iter().filter(|(number, _)| *number > 0).map(|(number, change)| format!("{number} {change}")),
    );
    let answers = match (compared, kinds.is_empty(), differences.is_empty()) {
        (0, _, true) => "no difference".into(),
        (_, _, true) => format!("no difference in {} or in Envoy's configuration", count(compared, "request")),
        (_, true, _) => format!("{} answered alike", count(compared, "request")),
        _ => format!("{} of {}", kinds.join(", "), count(compared, "request")),
    };
    let settings = differences.len() - responses().count();
    let mut parts = vec![answers];
    if settings > 0 {
        parts.push(format!("{} that no request showed", count(settings, "change")));
    }
    match differences.iter().filter(|finding| finding.allowed.is_some()).count() {
        0 => {}
        allowed if allowed == differences.len() => parts.push("all allowed".into()),
        allowed => parts.push(format!("{} allowed", count(allowed, "difference"))),
    }
    Some(parts.join("; "))
}
