//! What `diff` says of the requests that are answered differently.

use itertools::Itertools;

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
    let most_entries = if detail == Detail::Brief { ENTRIES } else { usize::MAX };
    let mut blocks: Vec<Block> =
        findings.iter().take(most_entries).filter_map(|finding| entry(finding, detail)).collect();
    if findings.len() > most_entries {
        let more = findings.len() - most_entries;
        blocks.push(Block::line(format!("... and {more} more; -v and the HTML report list them all")));
    }
    blocks
}

fn entry(finding: &Finding, detail: Detail) -> Option<Block> {
    let response = finding.response.as_ref()?;
    let all = response.requests.len();
    let shown = if detail == Detail::Brief { all.min(REQUESTS) } else { all };
    let mut requests = lines(&response.requests[..shown]);
    if shown < all {
        requests.push(format!("... and {} more", all - shown));
    }
    // The heading already names the object.
    let edit = match &finding.object {
        Some(object) => response.edit.replacen(&object.to_string(), "it", 1),
        None => response.edit.clone(),
    };
    let fields = vec![
        Field::code("requests", requests.join("\n")),
        Field::prose("share", response.share.map(share).unwrap_or_default()),
        Field::prose("edit", edit),
        Field::prose("allowed", finding.allowed.as_deref().unwrap_or_default()),
        Field::code("at", place(finding).unwrap_or_default()),
        Field::code("line", source(finding).unwrap_or_default()),
    ];
    let heading = Cell { label: Text::line(response.change), ..Cell::label(finding.severity) };
    Some(Block::Card(card(heading.with(format!("by {}", finding.subject())), fields, Vec::new())))
}

/// Each request with its difference: in two aligned columns where they fit on a line, and otherwise one below the
/// other.
fn lines(requests: &[ChangedRequest]) -> Vec<String> {
    let fits = |request: &ChangedRequest, width: usize| {
        width.max(title(request).len()) + 2 + request.difference().len() <= LINE
    };
    let width = requests
        .iter()
        .filter(|request| fits(request, 0))
        .map(|request| title(request).len())
        .max()
        .unwrap_or_default();
    let mut lines = Vec::new();
    for request in requests {
        if fits(request, width) {
            lines.push(format!("{:width$}  {}", title(request), Text::line(request.difference())));
        } else {
            let mut text = title(request);
            for part in request.answers().iter().chain(&request.details) {
                text += &format!("\n  {}", Text::line(part));
            }
            lines.push(text);
        }
    }
    lines
}

fn title(request: &ChangedRequest) -> String {
    let via = request.gateway.as_ref().map(|gateway| format!(" via {}", gateway.trim_start_matches("Gateway/")));
    Text::line(format!("{}{}", request.request, via.unwrap_or_default())).to_string()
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

/// Such as `1 opened, 2 rerouted of 120 requests`.
pub fn counts(run: &Run) -> Option<String> {
    let compared = run.compared?;
    let differences = run.findings.iter().filter(|finding| is_difference(finding)).collect_vec();
    let responses = differences.iter().filter_map(|finding| finding.response.as_ref()).collect_vec();
    let mut kinds = Vec::new();
    for change in [Change::Opened, Change::Closed, Change::Rerouted, Change::Altered] {
        let of_this_kind = responses.iter().filter(|response| response.change == change);
        let number: usize = of_this_kind.map(|response| response.requests.len()).sum();
        if number > 0 {
            kinds.push(format!("{number} {change}"));
        }
    }
    let requests = count(compared, "request");
    let answers = if differences.is_empty() && compared == 0 {
        "no difference".into()
    } else if differences.is_empty() {
        format!("no difference in {requests} or in Envoy's configuration")
    } else if kinds.is_empty() {
        format!("{requests} answered alike")
    } else {
        format!("{} of {requests}", kinds.join(", "))
    };
    let settings = differences.len() - responses.len();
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
