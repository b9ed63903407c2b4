//! Commands that gatelab prints for people to paste.

use itertools::Itertools;

use crate::model::inert;

/// The words as one line, each quoted so that a shell takes it as text.
pub fn line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |word: &str| match shlex::try_quote(word) {
        Ok(quoted) if survives_printing(word) => quoted.into_owned(),
        _ => format!("\"$({})\"", printf(word)),
    };
    words.into_iter().map(|word| quote(word.as_ref())).join(" ")
}

/// Whether a word stays the same when a report indents it, escapes it, and is pasted into a terminal.
pub fn survives_printing(word: &str) -> bool {
    // A word is never at the start of a line.
    !word.contains(inert::is_special) && inert::is_inert(&format!("x{word}"))
}

/// A command that prints exactly this text, and is itself one line of plain characters.
pub fn printf(text: &str) -> String {
    let mut format = String::new();
    for c in text.chars() {
        match c {
            '\n' => format += r"\n",
            '%' => format += "%%",
            _ if inert::is_special(c) || "\\'\"#".contains(c) || (c == '-' && format.is_empty()) => {
                format.extend(c.to_string().bytes().map(|byte| format!(r"\{byte:03o}")));
            }
            _ => format.push(c),
        }
    }
    format!("printf '{format}'")
}
