//! The closing summary as lines of text. The verdict comes last, where a terminal leaves it in sight.

use console::{Alignment, Style, measure_text_width, pad_str};

use super::document::{Block, Card, Cell, Detail, Field, Table, Tone};
use super::view;
use crate::outcome::Report;

/// A longer cell pushes the rest of its own row aside, and not every row.
const WIDEST_COLUMN: usize = 72;

/// What the reader's terminal can do. The default suits a file or a pipe.
#[derive(Clone, Copy, Default)]
pub struct Screen {
    pub color: bool,
    pub width: Option<usize>,
}

pub fn summary(report: &Report, screen: Screen) -> String {
    let document = view::document(report, Detail::Brief);
    let mut paragraphs = Vec::new();
    for section in &document.sections {
        let heading = section.verdict.clone().unwrap_or_default();
        paragraphs.push(
            heading
                .join(|label| screen.toned(label, heading.tone), &screen.styled(&section.title, Style::new().bold())),
        );
        // A terminal is read from the bottom, so what failed comes after the notes.
        let (grave, rest): (Vec<_>, Vec<_>) = section.blocks.iter().partition(|block| block.is_grave());
        paragraphs.extend(rest.into_iter().chain(grave).map(|block| screen.block(block)));
    }
    paragraphs.extend(document.overview.iter().map(|block| screen.block(block)));
    let verdict = screen.toned(&document.verdict.label.to_uppercase(), document.verdict.tone);
    paragraphs.push(format!("{verdict}  {}", document.summary));
    format!("\n{}\n", paragraphs.join("\n\n"))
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

    fn cell(self, cell: &Cell) -> String {
        cell.join(|label| self.toned(label, cell.tone), &cell.text)
    }

    fn block(self, block: &Block) -> String {
        match block {
            Block::Line(line) => line.to_string(),
            Block::Table(table) => self.table(table),
            Block::Card(card) => self.card(card),
        }
    }

    fn table(self, table: &Table) -> String {
        let header = table.header.iter().map(|name| self.styled(name, Style::new().dim())).collect();
        let rows = table.rows.iter().map(|row| row.cells.iter().map(|cell| self.cell(cell)).collect());
        let rows: Vec<Vec<String>> = std::iter::once(header).chain(rows).collect();
        let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column]).min(WIDEST_COLUMN)).max();
        let widths: Vec<usize> = (0..table.header.len()).filter_map(width).collect();
        let lines = rows.iter().map(|row| {
            let cells = row.iter().zip(&widths).map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
            cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    fn card(self, card: &Card) -> String {
        format!("{}\n{}", self.cell(&card.heading), self.fields(&card.fields)).trim_end().into()
    }

    pub(super) fn fields(self, fields: &[Field]) -> String {
        let margin = fields.iter().map(|field| field.name.len()).max().unwrap_or_default();
        let mut text = String::new();
        for field in fields {
            let width =
                self.width.filter(|_| !field.code).map_or(usize::MAX, |width| width.saturating_sub(margin + 4).max(40));
            let options =
                textwrap::Options::new(width).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
            for (index, line) in textwrap::wrap(&field.value, options).iter().enumerate() {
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
