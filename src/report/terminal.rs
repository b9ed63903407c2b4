//! The closing summary as lines of text: what needs action first, and last the verdict.

use console::{Alignment, Style, measure_text_width, pad_str};
use itertools::Itertools;

use super::document::{Block, Cell, Detail, Field, Table, Tone};
use super::{Masked, view};

/// No line is longer than this, however wide the terminal.
pub const WIDEST: usize = 100;

/// What the reader's terminal can do. The default wraps nothing.
#[derive(Clone, Copy, Default)]
pub struct Screen {
    pub color: bool,
    pub width: Option<usize>,
    pub verbose: bool,
}

/// `with_phases` is false where progress lines have shown them already.
pub fn summary(Masked(report): &Masked, screen: Screen, with_phases: bool) -> String {
    let document = view::document(report, if screen.verbose { Detail::Full } else { Detail::Brief }, with_phases);
    let mut paragraphs = Vec::new();
    for section in &document.sections {
        let heading = section.verdict.clone().unwrap_or_default();
        let title = screen.styled(&section.title, Style::new().bold());
        paragraphs.push(screen.wrap(&heading.join(|label| screen.toned(label, heading.tone), &title), 2));
        for blocks in section.blocks.chunk_by(|a, b| matches!((a, b), (Block::Line(_), Block::Line(_)))) {
            paragraphs.push(blocks.iter().map(|block| screen.block(block)).join("\n"));
        }
    }
    paragraphs.extend(document.overview.iter().map(|block| screen.block(block)));
    let verdict = screen.toned(&document.verdict.label.to_uppercase(), document.verdict.tone);
    let last = document.coverage.iter().map(ToString::to_string).chain([format!("{verdict}  {}", document.summary)]);
    paragraphs.push(last.map(|line| screen.wrap(&line, 2)).join("\n"));
    format!("\n{}\n", paragraphs.join("\n\n"))
}

fn wrap(text: &str, width: usize, indent: usize) -> String {
    let indent = " ".repeat(indent);
    let options = textwrap::Options::new(width).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options.subsequent_indent(&indent))
}

/// Breaks a shell command between its words, so that it can still be pasted.
fn wrap_command(command: &str, width: usize) -> String {
    let mut quote = None;
    let mut is_escaped = false;
    let ends_word = |c: char| {
        match (std::mem::take(&mut is_escaped), quote, c) {
            (true, ..) => {}
            (_, None, ' ') => return true,
            (_, None | Some('"'), '\\') => is_escaped = true,
            (_, None, '\'' | '"') => quote = Some(c),
            (_, Some(open), _) if open == c => quote = None,
            _ => {}
        }
        false
    };
    let words: Vec<&str> = command.split(ends_word).collect();
    let mut lines: Vec<String> = Vec::new();
    for flag_and_value in words.chunk_by(|flag, value| flag.starts_with('-') && !value.starts_with('-')) {
        let word = &flag_and_value.join(" ");
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + measure_text_width(word) + 3 <= width => {
                *line += &format!(" {word}")
            }
            Some(_) => lines.push(format!("  {word}")),
            None => lines.push(word.into()),
        }
    }
    lines.join(" \\\n")
}

/// Narrows the widest columns until the table fits, and breaks words only where nothing else helps.
fn column_widths(rows: &[Vec<String>], room: usize) -> Vec<usize> {
    let widest = |measure: fn(&str) -> usize| -> Vec<usize> {
        let column = |index: usize| rows.iter().map(|row| measure(&row[index])).max().unwrap_or_default().min(room);
        (0..rows[0].len()).map(column).collect()
    };
    let mut widths = widest(measure_text_width);
    let words = widest(|cell| cell.split(' ').map(measure_text_width).max().unwrap_or_default());
    while widths.iter().map(|width| width + 2).sum::<usize>().saturating_sub(2) > room {
        let columns = (0..widths.len()).filter(|&index| widths[index] > 1);
        let Some(index) = columns.max_by_key(|&index| (widths[index] > words[index].max(12), widths[index])) else {
            break;
        };
        widths[index] -= 1;
    }
    widths
}

/// Draws one row of a table. It takes several lines if a cell has to be wrapped.
fn row_lines(row: &[String], widths: &[usize]) -> Vec<String> {
    let cells: Vec<String> = row.iter().zip(widths).map(|(cell, &width)| wrap(cell, width, 0)).collect();
    let height = cells.iter().map(|cell| cell.lines().count()).max().unwrap_or_default();
    let mut lines = Vec::new();
    for index in 0..height {
        let parts = cells.iter().map(|cell| cell.lines().nth(index).unwrap_or_default());
        let line = parts.zip(widths).map(|(part, &width)| pad_str(part, width, Alignment::Left, None)).join("  ");
        lines.push(line.trim_end().to_owned());
    }
    lines
}

impl Screen {
    pub(super) fn styled(self, text: &str, style: Style) -> String {
        style.force_styling(self.color).apply_to(text).to_string()
    }

    pub(super) fn toned(self, text: &str, tone: Tone) -> String {
        let style = match tone {
            Tone::Neutral => Style::new().cyan(),
            Tone::Good => Style::new().green(),
            Tone::Bad => Style::new().red(),
            Tone::Caution => Style::new().yellow(),
            Tone::Broken => Style::new().magenta(),
        };
        self.styled(text, style.bold())
    }

    pub(super) fn room(self) -> usize {
        self.width.unwrap_or(usize::MAX)
    }

    pub(super) fn wrap(self, line: &str, indent: usize) -> String {
        wrap(line, self.room(), indent)
    }

    fn cell(self, cell: &Cell) -> String {
        cell.join(|label| self.toned(label, cell.tone), &cell.text)
    }

    fn block(self, block: &Block) -> String {
        match block {
            Block::Line(line) => self.wrap(line, 2),
            Block::Table(table) => self.table(table),
            Block::Card(card) => {
                format!("{}\n{}", self.wrap(&self.cell(&card.heading), 2), self.fields(&card.fields)).trim_end().into()
            }
        }
    }

    fn table(self, table: &Table) -> String {
        let header = table.header.iter().map(|name| self.styled(name, Style::new().dim())).collect();
        let shown = table.rows.iter().filter(|row| self.verbose || !row.is_folded);
        let shown = shown.map(|row| row.cells.iter().map(|cell| self.cell(cell)).collect());
        let rows: Vec<Vec<String>> = std::iter::once(header).chain(shown).collect();
        let widths = column_widths(&rows, self.room());
        let mut lines = Vec::new();
        // The header is left out when every row is folded.
        if rows.len() > 1 {
            lines.extend(rows.iter().flat_map(|row| row_lines(row, &widths)));
        }
        let shown = rows.len() - 1;
        if let Some(caption) = &table.caption
            && shown < table.rows.len()
        {
            let rest = if shown == 0 { "-v lists them".into() } else { format!("{shown} are shown, and -v lists all") };
            lines.push(self.styled(&format!("{caption}; {rest}"), Style::new().dim()));
        }
        lines.join("\n")
    }

    pub(super) fn fields(self, fields: &[Field]) -> String {
        let margin = fields.iter().map(|field| field.name.len().max(1)).max().unwrap_or_default();
        let width = self.room().saturating_sub(margin + 4).max(20);
        let mut text = String::new();
        for field in fields {
            let value = match field.name {
                "repeat" => field.value.lines().map(|line| wrap_command(line, width)).join("\n"),
                _ if field.code && field.value.contains('\n') => field.value.to_string(),
                _ => {
                    let hanging = |line: &str| wrap(line, width, line.len() - line.trim_start_matches(' ').len());
                    field.value.lines().map(hanging).join("\n")
                }
            };
            for (index, line) in value.lines().enumerate() {
                let name = match (index, field.name) {
                    (0, "") => "-",
                    (0, name) => name,
                    _ => "",
                };
                text += &format!("  {}  {line}\n", self.styled(&format!("{name:>margin$}"), Style::new().dim()));
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_wrapped_command_has_the_same_words() {
        let command = r#"curl -H 'X-A: one two' -H "it's \" so" --data-raw 'a  b' http://shop.test/"#;
        let wrapped = super::wrap_command(command, 20);
        assert!(wrapped.lines().count() > 3, "{wrapped}");
        assert_eq!(shlex::split(&wrapped.replace("\\\n", "")), shlex::split(command));
    }
}
