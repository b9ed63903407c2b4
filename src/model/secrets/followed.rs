//! Values that were followed from a Secret into the manifests, and finding them in a text.

use std::net::Ipv4Addr;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use indexmap::IndexMap;
use ipnet::IpNet;

use super::literal::{encodings, is_short};

/// A shorter value cannot be told from the text around it.
const SHORTEST: usize = 3;
/// A longer value is a file or a script. It is found whole or by its words, and not in base64 or hex.
const LONGEST_ENCODED: usize = 1024;

/// What takes a value's place.
#[derive(Clone, Copy, PartialEq)]
pub enum Replacement {
    /// The name that it goes by, such as `${SECRET_DOMAIN}`. This is for people to read.
    Name,
    /// A made-up value of the same shape, for a file that has to run again.
    StandIn,
}

#[derive(Clone)]
struct Entry {
    name: String,
    stand_in: String,
}

/// Texts with what replaces them, found without regard to case.
#[derive(Default)]
struct Table {
    entries: IndexMap<String, Entry>,
    finder: OnceLock<AhoCorasick>,
}

#[derive(Default)]
pub struct Followed {
    long: Table,
    /// These are masked only as whole words.
    short: Table,
    count: usize,
}

impl Table {
    fn insert(&mut self, text: &str, entry: &Entry) {
        self.entries.entry(text.to_ascii_lowercase()).or_insert_with(|| entry.clone());
        self.finder.take();
    }

    fn replace(&self, text: &str, with: Replacement, whole_words: bool) -> String {
        let finder = self.finder.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest);
            builder.build(self.entries.keys()).expect("the input's limits are far below the finder's")
        });
        let mut replaced = String::new();
        finder.replace_all_with(text, &mut replaced, |found, original, replaced| {
            let is_glued =
                text[..found.start()].ends_with(is_word_part) || text[found.end()..].starts_with(is_word_part);
            let entry = &self.entries[found.pattern().as_usize()];
            *replaced += match with {
                _ if whole_words && is_glued => original,
                Replacement::Name => &entry.name,
                Replacement::StandIn => &entry.stand_in,
            };
            true
        });
        replaced
    }
}

pub(super) fn is_word_part(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

impl Followed {
    /// Masks `value` as `name` from now on.
    pub fn add(&mut self, value: &str, name: &str) {
        self.add_with_domain(value, name, None);
    }

    /// As `add`. The stand-in for a host name ends in `domain`, so that it still fits the same listeners.
    pub(super) fn add_with_domain(&mut self, value: &str, name: &str, domain: Option<&str>) {
        let value = value.trim();
        if value.len() < SHORTEST || self.has(value) {
            return;
        }
        self.count += 1;
        let entry = Entry { name: name.into(), stand_in: stand_in(value, self.count, domain) };
        // A text that is masked twice must not have its placeholder masked.
        for table in [&mut self.long, &mut self.short] {
            table.insert(name, &Entry { name: name.into(), stand_in: name.into() });
        }
        if is_short(value) {
            // Probes that are meant to just miss a route put one more character before or after its value.
            for (before, after) in [("", ""), ("x", ""), ("", "x"), ("", "0"), ("", "a")] {
                let entry = Entry { name: format!("{before}{name}{after}"), ..entry.clone() };
                self.short.insert(&format!("{before}{value}{after}"), &entry);
            }
            return;
        }
        self.long.insert(value, &entry);
        if value.len() <= LONGEST_ENCODED {
            for encoded in encodings(value).iter().filter(|encoded| !is_short(encoded)) {
                self.long.insert(encoded, &entry);
            }
        }
    }

    fn has(&self, value: &str) -> bool {
        let key = value.to_ascii_lowercase();
        self.long.entries.contains_key(&key) || self.short.entries.contains_key(&key)
    }

    pub fn replace(&self, text: &str, with: Replacement) -> String {
        self.short.replace(&self.replace_long(text, with), with, true)
    }

    pub(super) fn replace_long(&self, text: &str, with: Replacement) -> String {
        self.long.replace(text, with, false)
    }
}

/// The pieces of a value that gatelab's requests or a program's messages can show by themselves. Where Flux has a way
/// to write such a piece of a variable, that is its name.
pub(super) fn pieces(value: &str, name: &str) -> Vec<(String, String)> {
    let variable = name.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    let named = |operator: &str| variable.map_or(name.into(), |variable| format!("${{{variable}{operator}}}"));
    let mut pieces = Vec::new();
    if let Some(domain) = parent_domain(value) {
        pieces.push((domain.into(), named("#*.")));
    }
    if let Some((before, _)) = value.rsplit_once('/').filter(|(before, _)| !before.ends_with([':', '/'])) {
        pieces.push((before.into(), named("%/*")));
    }
    pieces.push((value[..value.floor_char_boundary(value.len().saturating_sub(1))].into(), named("%?")));
    let looks_chosen = |word: &&str| word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase() || c == '.');
    for joiners in ["-_.", "-_"] {
        let words = value.split(|c: char| !is_word_part(c) && !joiners.contains(c));
        pieces.extend(words.filter(looks_chosen).map(|word| (word.into(), name.into())));
    }
    pieces.retain(|(piece, _): &(String, String)| !is_short(piece));
    pieces
}

fn is_host_name(value: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| is_word_part(c) || "-*".contains(c));
    value.contains('.') && value.split('.').all(is_label) && value.ends_with(|c: char| c.is_ascii_alphabetic())
}

/// `example.com` for `shop.example.com`, and nothing for `example.com`.
pub(super) fn parent_domain(value: &str) -> Option<&str> {
    value.split_once('.').map(|(_, parent)| parent).filter(|parent| is_host_name(value) && parent.contains('.'))
}

fn stand_in(value: &str, number: usize, domain: Option<&str>) -> String {
    let word = format!("secret-{number}");
    let address = format!("198.18.{}", number % 256);
    if value.parse::<Ipv4Addr>().is_ok() {
        format!("{address}.1")
    } else if value.parse::<IpNet>().is_ok() {
        format!("{address}.0/24")
    } else if value.bytes().all(|byte| byte.is_ascii_digit()) {
        (900_000 + number).to_string()
    } else if let Some((scheme, _)) = value.split_once("://").filter(|(scheme, _)| scheme.chars().all(is_word_part)) {
        format!("{scheme}://{word}.test")
    } else if value.starts_with('/') {
        format!("/{word}")
    } else if is_host_name(value) {
        let wildcard = if value.starts_with("*.") { "*." } else { "" };
        format!("{wildcard}{word}.{}", domain.unwrap_or("test"))
    } else {
        word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_value_is_masked_anywhere_and_a_short_one_as_a_word() {
        let mut followed = Followed::default();
        followed.add("Home.example", "${DOMAIN}");
        followed.add("pin", "${pin}");
        let masked = followed.replace("a.home.EXAMPLE/pin?b=pinx ping xHome.example", Replacement::Name);
        assert_eq!(masked, "a.${DOMAIN}/${pin}?b=${pin}x ping x${DOMAIN}");
        assert_eq!(followed.replace(&masked, Replacement::Name), masked);
    }

    #[test]
    fn a_stand_in_has_the_shape_of_its_value() {
        for (value, expected) in [
            ("home.example", "secret-1.test"),
            ("203.0.113.7", "198.18.1.1"),
            ("203.0.113.0/28", "198.18.1.0/24"),
            ("https://idp.home.example/realm", "https://secret-1.test"),
            ("/hook/4f1c", "/secret-1"),
            ("12345678", "900001"),
            ("Tr0ub4dor&3", "secret-1"),
        ] {
            assert_eq!(stand_in(value, 1, None), expected);
        }
    }
}
