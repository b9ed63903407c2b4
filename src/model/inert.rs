//! Escapes users' text, so that a terminal or a CI system shows it and does not take any of it for a command.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// `##[error]`, `##vso[...]` and `##teamcity[...]`, which CI systems obey anywhere in a line.
static BRACKET_COMMAND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(##[A-Za-z]*)\[").expect("a valid pattern"));
/// `::error::`, which GitHub Actions obeys at the start of a line, after any white space.
static LINE_COMMAND: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"((?:^|[\r\n])\s*)::").expect("a valid pattern"));

/// Whether a terminal obeys the character, XML forbids it, or it reorders the text around it.
pub fn is_special(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Spells out the special characters, except for those in `kept`.
pub fn escape(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_special(c) && !kept.contains(&c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Spells out the special characters, except for line breaks and tabs.
pub fn printable(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

/// Puts a backslash into whatever a CI system would take for a command.
pub fn without_commands(text: &str) -> String {
    LINE_COMMAND.replace_all(&BRACKET_COMMAND.replace_all(text, r"${1}\["), r"${1}\::").into()
}

/// Whether the text can be printed as it is.
pub fn is_inert(text: &str) -> bool {
    without_commands(&printable(text)) == text
}

/// The same JSON value, written with escapes so that it can be printed as it is.
pub fn json(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in BRACKET_COMMAND.replace_all(text, |found: &Captures<'_>| format!(r"{}\u005b", &found[1])).chars() {
        if is_special(c) && c != '\n' {
            escaped += &format!(r"\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The same XML or HTML, written with character references so that a CI system finds no command in it.
pub fn markup(text: &str) -> String {
    LINE_COMMAND.replace_all(&BRACKET_COMMAND.replace_all(text, "${1}&#91;"), "${1}&#58;:").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMANDS: [&str; 6] =
        ["::error::a", "a\n \u{a0}::stop-commands::b", "a\r::b", "a ##[error]b", "###vso[task.x]", "##teamcity[a]"];

    #[test]
    fn no_form_of_a_command_is_left() {
        for text in COMMANDS {
            assert!(!is_inert(text), "{text:?}");
            for safe in [without_commands(text), markup(text)] {
                assert!(!BRACKET_COMMAND.is_match(&safe) && !LINE_COMMAND.is_match(&safe), "{safe:?}");
            }
        }
        assert!(is_inert("listens on [::1]:80\n## a heading [1]"));
    }

    #[test]
    fn json_keeps_its_value() {
        let value = serde_json::json!({"##[a]": COMMANDS, "b": "\u{9b}2J \u{202e}"});
        let text = json(&format!("{value:#}"));
        assert!(is_inert(&text), "{text}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), value);
    }
}
