//! The card that answers `explain`.

use super::document::{Block, Card, Cell, Field};
use super::text::Text;
use crate::model::outcome::{Cited, Exchanged, Explanation};

/// The JSON report has them all.
const MOST_LOSERS: usize = 8;

pub fn card(it: &Explanation) -> Block {
    let cited = |name, it: &Cited| Field::prose(name, format!("{}\n  {}", it.text, it.source()));
    let mut fields = vec![cited("listener", &it.listener)];
    fields.push(it.rule.as_ref().map_or_else(|| Field::prose("rule", "none"), |rule| cited("rule", rule)));
    if !it.confirmed {
        fields.push(Field::prose("note", "the rule is predicted from the manifests: Envoy's access log names none"));
    }
    let lost = if it.rule.is_some() { "lost" } else { "near miss" };
    fields.extend(it.losers.iter().take(MOST_LOSERS).map(|loser| cited(lost, loser)));
    let more = it.losers.len().saturating_sub(MOST_LOSERS);
    fields.extend((more > 0).then(|| Field::prose(lost, format!("{more} more, which --json lists"))));
    fields.extend(it.policies.iter().map(|policy| cited("policy", policy)));
    fields.extend((it.policies.is_empty() && it.rule.is_some()).then(|| Field::prose("policy", "none")));
    fields.extend(it.overridden.iter().map(|policy| cited("overridden", policy)));
    fields.extend((!it.backends.is_empty()).then(|| Field::prose("sends to", it.backends.join(", "))));
    let details = it.details.iter().filter(|_| it.answer.backend.is_none()).map(|details| format!(" ({details})"));
    fields.extend(exchange(&it.answer, &details.collect::<String>()));
    if let Some(admitted) = &it.with_credentials {
        fields.push(Field::prose("sent again", "with stand-in credentials, as the sandbox knows no real ones"));
        fields.extend(exchange(admitted, ""));
    }
    let heading = Cell::neutral(&it.answer.status).with(&it.request);
    Block::Card(Card { heading, fields, evidence: Vec::new() })
}

fn exchange(it: &Exchanged, details: &str) -> Vec<Field> {
    let with = |first: String, lines: &[String]| lines.iter().fold(first, |text, line| format!("{text}\n  {line}"));
    let received = with(format!("{}{}", it.received_host, it.received_path), &it.received_headers);
    let from = it.backend.as_deref().unwrap_or("the gateway");
    let fields = [
        (it.backend.is_some() && !received.is_empty()).then(|| Field::prose("received", received)),
        Some(Field::prose("answer", with(format!("{} from {from}{details}", it.status), &it.headers))),
        (!it.body.is_empty()).then(|| Field::prose("body", Text::gist(&it.body, 200))),
    ];
    fields.into_iter().flatten().collect()
}
