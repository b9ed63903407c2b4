//! Finds one string for each combination of patterns that a string can fit.
//!
//! All the patterns go into one automaton. Strings that end in the same state of it fit the same patterns, so a
//! breadth-first walk over its states meets every combination, each with its shortest string.

use std::collections::{HashSet, VecDeque};

use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

/// Past this, the patterns are too many or too intricate to be told apart in a moment.
const MOST_STATES: usize = 20_000;

/// The characters that strings are made of, the plainest first.
const ALPHABET: &[u8] =
    b"abcdefghijklmnopqrstuvwxyz1234567890/ABCDEFGHIJKLMNOPQRSTUVWXYZ-_.~:@,=+!$'()*&;%[]|^{}?#<>\"`\\ ";

/// The strings that can be sent in a part of a request, and that reach Envoy's router as they were sent.
#[derive(Clone, Copy)]
pub enum Sendable {
    Path,
    HeaderValue,
    /// The value of a query parameter or a cookie.
    Parameter,
}

impl Sendable {
    fn expression(self) -> &'static str {
        match self {
            // Envoy merges slashes, resolves `.` and `..`, and decodes some escapes before it matches a path.
            Self::Path => r"/|(/(\.{0,2}[\w~:@,=+!$'()*&;-][\w.~:@,=+!$'()*&;-]*|\.{3,}))+/?",
            Self::HeaderValue => r"[!-~]([ -~]*[!-~])?",
            Self::Parameter => r"[\w.~:@,=+!$'()*/%-]+",
        }
    }
}

/// Each expression has to match a whole string. `None` if one cannot be compiled, or past `MOST_STATES`.
pub fn witnesses(expressions: &[String], sendable: Sendable) -> Option<Vec<String>> {
    let all = [sendable.expression()].into_iter().chain(expressions.iter().map(String::as_str));
    let whole: Vec<String> = all.map(|expression| format!("(?:{expression})$")).collect();
    // Clearing the cache would give the states other ids, so a full one is an error.
    let config = DFA::config().match_kind(MatchKind::All).cache_capacity(16 << 20).minimum_cache_clear_count(Some(0));
    let automaton = DFA::builder()
        .configure(config)
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(4 << 20)))
        .build_many(&whole)
        .ok()?;
    let mut cache = automaton.create_cache();
    let first = automaton.start_state(&mut cache, &start::Config::new().anchored(Anchored::Yes)).ok()?;

    let mut to_visit = VecDeque::from([(first, String::new())]);
    let mut states = HashSet::from([first]);
    let mut combinations = HashSet::new();
    let mut found = Vec::new();
    while let Some((state, text)) = to_visit.pop_front() {
        for &byte in ALPHABET {
            let next = automaton.next_state(&mut cache, state, byte).ok()?;
            if !next.is_dead() && states.insert(next) {
                to_visit.push_back((next, format!("{text}{}", char::from(byte))));
            }
        }
        if states.len() > MOST_STATES {
            return None;
        }
        let end = automaton.next_eoi_state(&mut cache, state).ok()?;
        if end.is_match() {
            let fitting = (0..automaton.match_len(&cache, end)).map(|it| automaton.match_pattern(&cache, end, it));
            let mut fitting: Vec<usize> = fitting.map(|pattern| pattern.as_usize()).collect();
            fitting.sort_unstable();
            let is_sendable = fitting[0] == 0;
            if is_sendable && combinations.insert(fitting) {
                found.push(text);
            }
        }
    }
    Some(found)
}
