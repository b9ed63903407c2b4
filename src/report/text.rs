//! Text that is safe to show. Names, headers, bodies and logs come from users and from servers.

use std::fmt::{self, Display};
use std::ops::Deref;

use crate::model::inert::{escape, printable};

/// Past this a value is cut, in every format but JSON.
const LONGEST: usize = 8000;

/// Holds nothing that a terminal would obey, that XML forbids or that would reorder the text around it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text(String);

impl Text {
    /// Shows a line break as `\n`.
    pub fn line(text: impl Display) -> Self {
        Self(escape(&shortened(&text.to_string(), LONGEST), &[]))
    }

    pub fn lines(text: impl Display) -> Self {
        Self(printable(shortened(&text.to_string(), LONGEST).trim_end()))
    }

    /// Commands to paste, which are of no use once they are cut.
    pub fn commands(lines: &[String]) -> Self {
        Self(printable(&lines.join("\n")))
    }

    /// The start of the first line, for a table.
    pub fn gist(text: &str, length: usize) -> Self {
        Self::line(shortened(text.lines().next().unwrap_or_default(), length))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

fn shortened(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

pub fn seconds(seconds: f64) -> String {
    match seconds.round() as u64 {
        whole @ 120.. => format!("{}m{:02}s", whole / 60, whole % 60),
        _ => format!("{seconds:.1}s"),
    }
}

/// `1 scenario`, `2 scenarios`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
