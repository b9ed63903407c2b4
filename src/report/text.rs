//! Text that is safe to show. Names, headers, bodies and logs come from users and from servers.

use std::fmt::{self, Display};
use std::ops::Deref;
use std::sync::LazyLock;

use regex::Regex;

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

/// Spells out control characters, except for line breaks and tabs.
pub fn printable(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

/// Spells out a line break that comes before `::`, since CI systems obey a line that starts so.
pub fn without_commands(text: &str) -> String {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\n\s*::").expect("a valid pattern"));
    COMMAND.replace_all(text, r"\n::").into()
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let is_special = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
        if (c.is_control() || is_special) && !kept.contains(&c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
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
