//! What `diff` says of the requests that are answered differently.

use indexmap::IndexMap;
use itertools::Itertools;

use super::cards::{card, place, source};
use super::document::{Block, Cell, Detail, Field};
use super::text::{Text, count};
use crate::model::finding::{Change, ChangedRequest, Code, Finding, ResponseChange, Severity};
use crate::model::outcome::Run;

/// How many entries a brief report shows, and how many requests of each.
const ENTRIES: usize = 25;
const REQUESTS: usize = 4;

/// A request and its difference go on two lines if together they are longer than this.
const LINE: usize = 86;

/// The findings about one edit that changes answers. The first is the gravest.
pub type Entry<'f> = Vec<&'f Finding>;

/// Sorts findings into the entries, and all the others.
pub fn entries<'f>(findings: impl Iterator<Item = &'f Finding>) -> (Vec<Entry<'f>>, Vec<&'f Finding>) {
    // A new release is one edit, at however many routes it shows. Its findings name no field.
    let key = |finding: &'f Finding| {
        Some((finding.edit_and_effect()?.0, finding.field.as_ref().and(finding.object.as_ref())))
    };
    let (of_answers, mut others): (Vec<&Finding>, Vec<&Finding>) = findings.partition(|it| it.response.is_some());
    let mut entries = IndexMap::<_, Entry<'f>>::new();
    for finding in of_answers {
        entries.entry(key(finding)).or_default().push(finding);
    }
    others.retain(|finding| match entries.get_mut(&key(finding)) {
        Some(entry) if finding.severity > Severity::Note => {
            entry.push(finding);
            false
        }
        _ => true,
    });
    (entries.into_values().collect(), others)
}

pub fn blocks(entries: &[Entry<'_>], detail: Detail) -> Vec<Block> {
    let most_entries = if detail == Detail::Brief { ENTRIES } else { usize::MAX };
    let mut blocks: Vec<Block> = entries.iter().take(most_entries).map(|entry| draw(entry, detail)).collect();
    if entries.len() > most_entries {
        let more = entries.len() - most_entries;
        blocks.push(Block::line(format!("... and {more} more; -v and the HTML report list them all")));
    }
    blocks
}

fn draw(entry: &Entry<'_>, detail: Detail) -> Block {
    let first = entry[0];
    let mut by_change = IndexMap::<Change, Vec<&ChangedRequest>>::new();
    for response in entry.iter().filter_map(|finding| finding.response.as_ref()) {
        by_change.entry(response.change).or_default().extend(&response.requests);
    }
    let mut fields = Vec::new();
    for (change, requests) in &by_change {
        let name = if by_change.len() == 1 { "requests" } else { change.name() };
        fields.push(Field::code(name, lines(requests, detail).join("\n")));
    }
    let share = |response: &ResponseChange| {
        let kind = if by_change.len() == 1 { String::new() } else { format!("{}: ", response.change) };
        Some(format!("{kind}{}", share(response.share?)))
    };
    let shares = entry.iter().filter_map(|finding| share(finding.response.as_ref()?)).join("\n");
    let said = || entry.iter().filter_map(|finding| finding.edit_and_effect());
    let edit = said().next().unwrap_or_default().0;
    // The heading already names the object.
    let is_predicted = first.response.as_ref().is_some_and(|it| it.predicted);
    let edit = first
        .object
        .as_ref()
        .filter(|_| !is_predicted)
        .map_or(edit.into(), |object| edit.replacen(&object.to_string(), "it", 1));
    fields.extend([Field::prose("share", shares), Field::prose(if is_predicted { "cause" } else { "edit" }, edit)]);
    fields.push(Field::prose("fix", &first.remedy));
    fields.extend(said().map(|(_, effect)| Field::prose("also", effect)));
    fields.extend([
        Field::prose("allowed", first.allowed.as_deref().unwrap_or_default()),
        Field::code("at", place(first).unwrap_or_default()),
        Field::code("line", source(first).unwrap_or_default()),
    ]);
    let severity = entry.iter().map(|finding| finding.severity).max().unwrap_or(first.severity);
    let heading = Cell { label: Text::line(by_change.keys().join(", ")), ..Cell::label(severity) };
    let subject = if entry.iter().map(|it| &it.object).all_equal() { first.subject() } else { "the stack".into() };
    Block::Card(card(heading.with(format!("by {subject}")), fields, Vec::new()))
}

/// Each request with its difference: in two aligned columns where they fit on a line, and otherwise with the difference
/// below all the requests that have it.
fn lines(all: &[&ChangedRequest], detail: Detail) -> Vec<String> {
    let title = |request: &ChangedRequest| title(request, detail);
    let mut requests: Vec<&ChangedRequest> = all.iter().copied().unique_by(|it| (title(it), it.difference())).collect();
    let count = requests.len();
    if detail == Detail::Brief {
        requests.truncate(REQUESTS);
    }
    let fits = |request: &ChangedRequest, width: usize| {
        width.max(title(request).len()) + 2 + request.difference().len() <= LINE
    };
    let width = requests.iter().filter(|it| fits(it, 0)).map(|it| title(it).len()).max().unwrap_or_default();
    let mut lines = Vec::new();
    for alike in requests.chunk_by(|one, next| one.difference() == next.difference()) {
        if alike.iter().all(|request| fits(request, width)) {
            lines.extend(alike.iter().map(|it| format!("{:width$}  {}", title(it), Text::line(it.difference()))));
        } else {
            lines.extend(alike.iter().map(|request| title(request)));
            lines.extend(
                alike[0].answers().iter().chain(&alike[0].details).map(|part| format!("  {}", Text::line(part))),
            );
        }
    }
    if requests.len() < count {
        lines.push(format!("... and {} more", count - requests.len()));
    }
    lines
}

/// A brief report shows a request by all that it stands for, and a full one as it was sent.
pub fn title(request: &ChangedRequest, detail: Detail) -> String {
    let shown = match &request.stands_for {
        Some(class) if detail == Detail::Brief => class,
        _ => &request.request,
    };
    let via = request.gateway.as_ref().map(|gateway| format!(" via {}", gateway.trim_start_matches("Gateway/")));
    Text::line(format!("{shown}{}", via.unwrap_or_default())).to_string()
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
    let mut parts = Vec::new();
    if differences.is_empty() && compared == 0 {
        parts.push("no difference".into());
    } else if differences.is_empty() {
        parts.push(format!("no difference in {requests} or in Envoy's configuration"));
    } else if !kinds.is_empty() {
        parts.push(format!("{} of {requests}", kinds.join(", ")));
    } else if compared > 0 {
        parts.push(format!("{requests} answered alike"));
    }
    let untested = differences.iter().filter(|finding| finding.untested).count();
    let of_configuration = differences.len() - responses.len() - untested;
    if of_configuration > 0 {
        parts.push(format!("{} only in Envoy's configuration", count(of_configuration, "change")));
    }
    if untested > 0 {
        parts.push(format!("{} not tested", count(untested, "change")));
    }
    let fixed = run.findings.iter().filter(|finding| finding.code == Code::Fixed).count();
    if fixed > 0 {
        parts.push(format!("{fixed} fixed"));
    }
    match differences.iter().filter(|finding| finding.allowed.is_some()).count() {
        0 => {}
        allowed if allowed == differences.len() => parts.push("all allowed".into()),
        allowed => parts.push(format!("{} allowed", count(allowed, "difference"))),
    }
    Some(parts.join("; "))
}
