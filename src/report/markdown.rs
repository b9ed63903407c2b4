//! GitHub-flavoured Markdown, for a pull request or a CI summary.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::document::{Block, Card, Cell, Detail, Table, Tone};
use super::view;
use crate::outcome::Report;

/// A table with a caption starts folded when it has more rows than this.
const OPEN_ROWS: usize = 20;

pub fn render(report: &Report) -> String {
    let document = view::document(report, Detail::Brief, true);
    let mut paragraphs = vec![format!("## gatelab: {}", cell(&document.verdict))];
    paragraphs.extend(document.coverage.iter().chain([&document.summary]).map(|line| escape(line)));
    paragraphs.extend(document.overview.iter().map(block));
    for section in &document.sections {
        paragraphs.push(format!(
            "### {}",
            cell(&Cell { text: section.title.clone(), ..section.verdict.clone().unwrap_or_default() })
        ));
        paragraphs.extend(section.blocks.iter().map(block));
    }
    paragraphs.join("\n\n") + "\n"
}

/// Escapes the characters that mean something within a line. No escape stops GitHub from reading `@name` as a mention
/// or `#1` as a reference, so a space of no width parts those.
fn escape(text: &str) -> String {
    static MENTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"@\b|#\d|(?i)\bGH-\d").expect("a valid pattern"));
    let escaped: String =
        text.chars().flat_map(|c| r"\`*_[]<>|&~#$".contains(c).then_some('\\').into_iter().chain([c])).collect();
    let part = |found: &Captures<'_>| format!("{}&#8203;{}", &found[0][..1], &found[0][1..]);
    MENTION.replace_all(&escaped, part).into()
}

fn cell(cell: &Cell) -> String {
    let sign = match cell.tone {
        Tone::Neutral => "",
        Tone::Good => "✅ ",
        Tone::Bad => "❌ ",
        Tone::Caution => "🟡 ",
        Tone::Broken => "💥 ",
    };
    cell.join(|label| format!("{sign}{label}"), &escape(&cell.text))
}

fn block(block: &Block) -> String {
    match block {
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
        let longest_run = field.value.split(|c| c != '`').map(str::len).max().unwrap_or_default();
        if field.value.contains('\n') {
            let fence = "`".repeat(longest_run.max(2) + 1);
            let lines = [fence.as_str()].into_iter().chain(field.value.lines()).chain([fence.as_str()]);
            text.extend(lines.map(|line| format!("\n  {line}")));
        } else if field.code {
            let fence = "`".repeat(longest_run + 1);
            let gap = if longest_run > 0 { " " } else { "" };
            text += &format!(" {fence}{gap}{}{gap}{fence}", field.value);
        } else {
            text += &format!(" {}", escape(&field.value));
        }
    }
    text
}
