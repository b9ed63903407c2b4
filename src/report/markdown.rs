//! GitHub-flavoured Markdown, for a pull request or a CI summary.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};

use super::digest::{Line, digest};
use super::document::{Block, Card, Cell, Detail, Document, Table, Tone};
use super::view;
use crate::model::outcome::Report;

/// A table with a caption starts folded when it has more rows than this.
const OPEN_ROWS: usize = 20;

pub fn render(report: &Report) -> String {
    let document = view::document(report, Detail::Brief, true);
    let Some(digest) = digest(report) else {
        let mut paragraphs = vec![format!("## gatelab: {}", cell(&document.verdict))];
        paragraphs.extend(document.coverage.iter().chain([&document.summary]).map(|line| escape(line)));
        paragraphs.extend(body(&document));
        return paragraphs.join("\n\n") + "\n";
    };
    let mut text = format!("## gatelab: {}\n{}\n", cell(&digest.verdict), escape(&digest.summary));
    if !digest.lines.is_empty() {
        let rest = body(&document).into_iter().chain(document.coverage.iter().map(|line| escape(line))).join("\n\n");
        let lines = digest.lines.iter().map(digest_line).join("\n");
        text += &format!("\n{lines}\n\n<details><summary>Details</summary>\n\n{rest}\n\n</details>\n");
    }
    text
}

fn body(document: &Document) -> Vec<String> {
    let mut paragraphs: Vec<String> = document.overview.iter().map(block).collect();
    for section in &document.sections {
        let heading = Cell { text: section.title.clone(), ..section.verdict.clone().unwrap_or_default() };
        paragraphs.push(format!("### {}", cell(&heading)));
        paragraphs.extend(section.blocks.iter().map(block));
    }
    paragraphs
}

fn digest_line(line: &Line) -> String {
    let mut text = format!("- {}**{}**", sign(line.label.tone), line.label.label);
    text.extend(line.requests.iter().map(|requests| format!(" {}:", code(requests))));
    text += &format!(" {}", escape(&line.text));
    let remark = (!line.remark.is_empty()).then(|| escape(&line.remark));
    let asides = line.place.iter().map(|place| code(place)).chain(remark).join("; ");
    if asides.is_empty() { text } else { format!("{text} ({asides})") }
}

/// As `escape`, for gatelab's own advice. What that has between backticks is set as code, so that it can be pasted.
fn with_code(text: &str) -> String {
    if !text.matches('`').count().is_multiple_of(2) || text.contains("``") {
        return escape(text);
    }
    let draw = |(index, part): (usize, &str)| if index.is_multiple_of(2) { escape(part) } else { code(part) };
    text.split('`').enumerate().map(draw).collect()
}

/// Escapes a line, so that Markdown shows it literally.
///
/// No escape stops GitHub or GitLab from making a link, a mention, a reference or an emoji of a word, because they look
/// for those after rendering. They leave code alone, so any word that could be one is set as code.
fn escape(text: &str) -> String {
    // Outside code, a pipe can be escaped in a table too. Punctuation around a word is not part of it.
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\(*)([^\s|]+?)([).,;:]*)(\s|\||$)|\|").expect("a valid pattern"));
    let escaped = WORD.replace_all(text, |found: &Captures<'_>| match found.get(2) {
        Some(word) if could_be_autolinked(found[0].trim_end()) || (word.start() == 0 && text.starts_with('/')) => {
            format!("{}{}{}{}", &found[1], code(word.as_str()), &found[3], with_backslashes(&found[4]))
        }
        _ => with_backslashes(&found[0]),
    });
    escaped.into()
}

fn could_be_autolinked(word: &str) -> bool {
    static LIVE: LazyLock<Regex> = LazyLock::new(|| {
        let links = r"://|www\.|@";
        // GitLab has merge requests, labels, milestones, epics and snippets, and forms such as `[issue:1]`.
        let references = r#"[#!~%&$^][\w"{]|\bgh-\d|\b(?-i:[A-Z][A-Z0-9_]+)-\d|\b[0-9a-f]{7,64}\b|\[\w+:|\*\w+:|\[\["#;
        Regex::new(&format!(r"(?i){links}|{references}|:[\w+-]+:")).expect("a valid pattern")
    });
    LIVE.is_match(word)
}

fn with_backslashes(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if r"\`*_[]<>|&~#$".contains(c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

fn longest_run_of_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or_default()
}

fn code(text: &str) -> String {
    let fence = "`".repeat(longest_run_of_backticks(text) + 1);
    let gap = if text.contains('`') { " " } else { "" };
    format!("{fence}{gap}{text}{gap}{fence}")
}

fn sign(tone: Tone) -> &'static str {
    match tone {
        Tone::Neutral => "",
        Tone::Good => "✅ ",
        Tone::Bad => "❌ ",
        Tone::Caution => "🟡 ",
        Tone::Broken => "💥 ",
    }
}

fn cell(cell: &Cell) -> String {
    cell.join(|label| format!("{}{label}", sign(cell.tone)), &escape(&cell.text))
}

fn block(block: &Block) -> String {
    match block {
        Block::Line(line) if line.split('`').skip(1).step_by(2).all(|it| it.starts_with("gatelab ")) => with_code(line),
        Block::Line(line) => escape(line),
        Block::Table(it) => table(it),
        Block::Card(it) => card(it),
    }
}

fn table(table: &Table) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let mut lines = vec![line(table.header.iter().map(|name| escape(name)).collect())];
    lines.push(line(vec!["---".into(); table.header.len()]));
    lines.extend(table.rows.iter().map(|row| line(row.cells.iter().map(cell).collect())));
    match &table.caption {
        Some(caption) if table.rows.len() > OPEN_ROWS => {
            format!("<details><summary>{caption}</summary>\n\n{}\n\n</details>", lines.join("\n"))
        }
        _ => lines.join("\n"),
    }
}

fn card(card: &Card) -> String {
    let mut text = format!("#### {}\n", cell(&card.heading));
    for field in &card.fields {
        let name = if field.name.is_empty() { "note" } else { field.name };
        text += &format!("\n- **{name}:**");
        if field.value.contains('\n') {
            let fence = "`".repeat(longest_run_of_backticks(&field.value).max(2) + 1);
            let lines = [fence.as_str()].into_iter().chain(field.value.lines()).chain([fence.as_str()]);
            text.extend(lines.map(|line| format!("\n  {line}")));
        } else if field.code {
            text += &format!(" {}", code(&field.value));
        } else if ["remedy", "help", "default"].contains(&field.name) {
            text += &format!(" {}", with_code(&field.value));
        } else {
            text += &format!(" {}", escape(&field.value));
        }
    }
    text
}
