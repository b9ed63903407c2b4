//! The card that answers `explain`.

use itertools::Itertools;

use super::document::{Block, Card, Cell, Field};
use super::text::Text;
use crate::model::outcome::{Cited, Exchanged, Explanation};

/// How many losing rules the card shows. The JSON report has them all.
const MOST_LOSERS: usize = 8;

pub fn card(explanation: &Explanation) -> Block {
    let mut fields = vec![cited("listener", &explanation.listener)];
    fields.extend(rules(explanation));
    fields.extend(explanation.policies.iter().map(|policy| cited("policy", policy)));
    if explanation.policies.is_empty() && explanation.rule.is_some() {
        fields.push(Field::prose("policy", "none"));
    }
    fields.extend(explanation.overridden.iter().map(|policy| cited("overridden", policy)));
    fields.extend(explanation.defaults.iter().map(|default| Field::prose("default", default)));
    if !explanation.backends.is_empty() {
        fields.push(Field::prose("sends to", explanation.backends.join(", ")));
    }
    let details = match &explanation.details {
        Some(details) if explanation.answer.backend.is_none() => format!(" ({details})"),
        _ => String::new(),
    };
    fields.extend(exchange(&explanation.answer, &details));
    if let Some(admitted) = &explanation.with_credentials {
        fields.push(Field::prose("sent again", "with stand-in credentials, as the sandbox knows no real ones"));
        fields.extend(exchange(admitted, ""));
    }
    let heading = Cell::neutral(&explanation.answer.status).with(&explanation.request);
    Block::Card(Card { heading, fields, evidence: Vec::new() })
}

fn cited(name: &'static str, cited: &Cited) -> Field {
    Field::prose(name, format!("{}\n  {}", cited.text, cited.source()))
}

/// The rule that matched, followed by the rules that lost to it or nearly matched.
fn rules(explanation: &Explanation) -> Vec<Field> {
    let mut fields = match &explanation.rule {
        Some(rule) => vec![cited("rule", rule)],
        None => vec![Field::prose("rule", "none")],
    };
    if !explanation.confirmed {
        fields.push(Field::prose("note", "the rule is predicted from the manifests: Envoy's access log names none"));
    }
    let lost = if explanation.rule.is_some() { "lost" } else { "near miss" };
    fields.extend(explanation.losers.iter().take(MOST_LOSERS).map(|loser| cited(lost, loser)));
    let more = explanation.losers.len().saturating_sub(MOST_LOSERS);
    if more > 0 {
        fields.push(Field::prose(lost, format!("{more} more, which --json lists")));
    }
    fields
}

fn exchange(exchanged: &Exchanged, details: &str) -> Vec<Field> {
    let mut fields = Vec::new();
    let url = format!("{}{}", exchanged.received_host, exchanged.received_path);
    let received = with_headers(&url, &exchanged.received_headers);
    if exchanged.backend.is_some() && !received.is_empty() {
        fields.push(Field::prose("received", received));
    }
    let from = exchanged.backend.as_deref().unwrap_or("the gateway");
    let status = format!("{} from {from}{details}", exchanged.status);
    fields.push(Field::prose("answer", with_headers(&status, &exchanged.headers)));
    if !exchanged.body.is_empty() {
        fields.push(Field::prose("body", Text::gist(&exchanged.body, 200)));
    }
    fields
}

fn with_headers(first_line: &str, headers: &[String]) -> String {
    std::iter::once(first_line).chain(headers.iter().map(String::as_str)).join("\n  ")
}
