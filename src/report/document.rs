//! The content of a report, independent of the format in which it is drawn.

use std::fmt::Display;

use super::text::Text;
use crate::model::finding::Severity;
use crate::model::outcome::Outcome;

/// How much a report says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// For a terminal or a comment, where what went wrong must not be buried.
    Brief,
    Full,
}

/// A whole report.
pub struct Document {
    pub verdict: Cell,
    /// How much of the manifests the verdict covers.
    pub coverage: Option<Text>,
    /// The counts and the time.
    pub summary: Text,
    /// The grid of a matrix or the stops of an upgrade.
    pub overview: Vec<Block>,
    pub sections: Vec<Section>,
}

/// The part of a report that is about one run.
pub struct Section {
    /// `None` where the run is the whole report.
    pub verdict: Option<Cell>,
    pub title: Text,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Line(Text),
    Table(Table),
    Card(Card),
}

impl Block {
    pub fn line(text: impl Display) -> Self {
        Self::Line(Text::line(text))
    }
}

#[derive(Default)]
pub struct Table {
    /// Names a table that a reader may leave folded.
    pub caption: Option<Text>,
    pub header: Vec<Text>,
    pub rows: Vec<Row>,
}

impl Table {
    /// Leaves out the columns that are empty in every row.
    pub fn new(header: impl IntoIterator<Item: Display>, mut rows: Vec<Row>) -> Self {
        let mut header: Vec<Text> = header.into_iter().map(Text::line).collect();
        for column in (0..header.len()).rev() {
            if rows.iter().all(|row| row.cells[column].is_empty()) {
                header.remove(column);
                for row in &mut rows {
                    row.cells.remove(column);
                }
            }
        }
        Self { caption: None, header, rows }
    }

    pub fn caption(self, caption: impl Display) -> Self {
        Self { caption: Some(Text::line(caption)), ..self }
    }

    pub fn has_spans(&self) -> bool {
        self.rows.iter().any(|row| !row.spans.is_empty())
    }
}

pub struct Row {
    pub cells: Vec<Cell>,
    /// When the row's work went on, for a format that can draw a timeline.
    pub spans: Vec<Span>,
    /// A terminal leaves it out, except under `-v`.
    pub is_folded: bool,
}

impl<T: Into<Vec<Cell>>> From<T> for Row {
    fn from(cells: T) -> Self {
        Self { cells: cells.into(), spans: Vec::new(), is_folded: false }
    }
}

/// A stretch of a run, in percent of its length.
pub struct Span {
    pub start: f64,
    pub length: f64,
    pub tone: Tone,
}

#[derive(Clone, Default)]
pub struct Cell {
    /// An outcome or severity, which stands before the text and takes the tone.
    pub label: Text,
    pub text: Text,
    pub tone: Tone,
}

impl Cell {
    pub fn plain(text: impl Display) -> Self {
        Self { text: Text::line(text), ..Self::default() }
    }

    pub fn label(label: impl Display + Into<Tone>) -> Self {
        Self { label: Text::line(&label), text: Text::default(), tone: label.into() }
    }

    /// A label that is no verdict.
    pub fn neutral(label: &str) -> Self {
        Self { label: Text::line(label), ..Self::default() }
    }

    pub fn with(self, text: impl Display) -> Self {
        Self { text: Text::line(text), ..self }
    }

    fn is_empty(&self) -> bool {
        self.label.is_empty() && self.text.is_empty()
    }

    /// The label as `draw` shows it, and then `text`.
    pub fn join(&self, draw: impl FnOnce(&str) -> String, text: &str) -> String {
        match (self.label.is_empty(), text.is_empty()) {
            (true, _) => text.into(),
            (false, true) => draw(&self.label),
            (false, false) => format!("{} {text}", draw(&self.label)),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Neutral,
    Good,
    Bad,
    Caution,
    /// The environment failed. That must not look like a failure of the stack under test.
    Broken,
}

impl From<Outcome> for Tone {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Pass => Self::Good,
            Outcome::Fail => Self::Bad,
            Outcome::Skip => Self::Caution,
            Outcome::Error => Self::Broken,
        }
    }
}

impl From<Severity> for Tone {
    fn from(severity: Severity) -> Self {
        match severity {
            Severity::Error => Self::Bad,
            Severity::Warning => Self::Caution,
            Severity::Note => Self::Neutral,
        }
    }
}

/// A failure or a finding.
pub struct Card {
    pub heading: Cell,
    pub fields: Vec<Field>,
    /// The raw material, for a format with room for it.
    pub evidence: Vec<Field>,
}

pub struct Field {
    pub name: &'static str,
    pub value: Text,
    /// It is source or a command, so it is drawn in a fixed-width font.
    pub code: bool,
}

impl Field {
    pub fn prose(name: &'static str, value: impl Display) -> Self {
        Self { name, value: Text::lines(value), code: false }
    }

    pub fn code(name: &'static str, value: impl Display) -> Self {
        Self { name, value: Text::lines(value), code: true }
    }
}
