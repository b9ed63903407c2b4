//! Follows Secrets' values through a chart, and keeps values out of Helm's error messages.
//!
//! Helm does not say where a value went, and a template can encode, cut or hash it. So the chart is rendered a second
//! time with the secret values scrambled. Whatever comes out differently came from a Secret. A short value such as
//! `info` or `public` often steers the template or has to fit its schema, so a third try leaves those as they are.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, MatchKind};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::{Release, Set};
use crate::model::k8s::{FromSecret, Resource, field};
use crate::model::secrets::{Followed, Replacement, encodings, is_credential, is_short};
use crate::source::secrets::{as_found_in, each_text, mask_with_words};

/// Which of a release's secret values are scrambled.
#[derive(Clone, Copy)]
pub enum Scrambled {
    All,
    LongOnes,
}

impl Scrambled {
    fn covers(self, secret: &FromSecret) -> bool {
        matches!(self, Self::All) || !is_short(&secret.value)
    }
}

/// An object as the scrambled release renders it.
#[derive(Clone, Copy)]
pub struct Twin<'a> {
    pub object: &'a Value,
    pub scrambled: Scrambled,
}

impl Release {
    /// The values that came into it from Secrets.
    pub(super) fn secrets(&self) -> Vec<FromSecret> {
        let in_values = self.values.iter().flat_map(Resource::secrets);
        let all = in_values.chain(self.sets.iter().filter_map(|set| set.secret.as_ref()));
        all.filter(|secret| !secret.value.is_empty()).unique().cloned().collect()
    }

    /// The same release, with values from Secrets scrambled.
    pub(super) fn scrambled(&self, which: Scrambled) -> Self {
        let mut release = self.clone();
        for values in &mut release.values {
            let secrets = Vec::from_iter(values.secrets().iter().filter(|secret| which.covers(secret)).cloned());
            field::visit(&mut values.value, &mut |part| {
                if let Value::String(text) = part {
                    *text = scramble_within(text, &secrets);
                }
            });
        }
        for Set { assignment, .. } in release.sets.iter_mut().filter(|set| set.secret.iter().any(|it| which.covers(it)))
        {
            if let Some((path, value)) = assignment.split_once('=') {
                *assignment = format!("{path}={}", scramble(value));
            }
        }
        release
    }

    /// Helm's complaint without the values that it quotes. Each is shown as its path. `values` are all that went in.
    pub(super) fn masked_complaint(&self, complaint: &str, values: &[Resource]) -> String {
        let complaint = mask_with_words(complaint, &self.secrets());
        let mut masks = Followed::default();
        for (path, value) in values.iter().flat_map(|values| field::strings(&values.value, "")) {
            let value = value.split_whitespace().join(" ");
            let is_quoted = ['"', '\''].iter().any(|quote| complaint.contains(&format!("{quote}{value}{quote}")));
            // A short word that is not in quotes is more likely to be one of Helm's own.
            let is_telling = !is_short(&value) || is_quoted || is_credential(&path.replace('.', "-"));
            if is_telling && value != self.chart {
                masks.add(&value, &format!("${{{path}}}"));
            }
        }
        // The path of a missing value is the template's own text, and is what the user needs.
        static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"<\$?\.Values[\w.]*>").expect("it is valid"));
        let paths = PATH.find_iter(&complaint).map(|path| path.as_str().to_owned());
        PATH.split(&complaint).map(|text| masks.replace(text, Replacement::Name)).interleave(paths).collect()
    }
}

/// Replaces each letter and digit by another, so that the text keeps its shape and passes the same checks.
fn scramble(text: &str) -> String {
    let rotate = |c: char, first: u8, count: u8| char::from(first + (c as u8 - first + count / 2) % count);
    let other = |c: char| match c {
        'a'..='z' => rotate(c, b'a', 26),
        'A'..='Z' => rotate(c, b'A', 26),
        '0'..='9' => rotate(c, b'0', 10),
        _ => c,
    };
    text.chars().map(other).collect()
}

fn scramble_within(text: &str, secrets: &[FromSecret]) -> String {
    let values = secrets.iter().map(|secret| secret.value.as_str()).filter(|it| !it.is_empty() && text.contains(it));
    let values: Vec<&str> = values.collect();
    if values.is_empty() {
        return text.into();
    }
    let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&values);
    let scrambled = Vec::from_iter(values.iter().map(|value| scramble(value)));
    finder.expect("the input's limits are far below the finder's").replace_all(text, &scrambled)
}

/// Whether the fields of two objects can be compared by their places.
pub fn have_one_shape(object: &Value, twin: &Value) -> bool {
    match (object, twin) {
        (Value::Array(own), Value::Array(other)) => {
            own.len() == other.len() && own.iter().zip(other).all(|(own, other)| have_one_shape(own, other))
        }
        (Value::Object(own), Value::Object(other)) => {
            own.len() == other.len() && own.values().zip(other.values()).all(|(own, other)| have_one_shape(own, other))
        }
        _ => true,
    }
}

/// The long secrets that a text holds in another case, encoded or cut short. This is all that can be told of a field
/// that has no twin.
fn disguised_in(text: &str, secrets: &[FromSecret]) -> Vec<FromSecret> {
    let mut found = Vec::new();
    for secret in secrets.iter().filter(|secret| !is_short(&secret.value)) {
        let value = secret.value.to_lowercase();
        if text.to_lowercase().contains(&value) || encodings(&secret.value).iter().any(|it| text.contains(it)) {
            found.push(secret.clone());
        }
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !is_short(word));
        let starts = words.filter(|word| word.len() < value.len() && value.starts_with(&word.to_lowercase()));
        found.extend(starts.map(|word| FromSecret { value: word.into(), name: secret.name.clone() }));
    }
    found
}

/// What a rendered object has from Secrets. Without a twin, a value counts wherever it can be recognised.
pub fn reached(object: &Value, twin: Option<Twin<'_>>, secrets: &[FromSecret]) -> Vec<FromSecret> {
    let mut twins = HashMap::new();
    if let Some(twin) = twin {
        each_text(twin.object, "", &mut |at, text| {
            twins.insert(at.to_owned(), text.to_owned());
        });
    }
    let is_scrambled = |secret: &FromSecret| twin.is_some_and(|twin| twin.scrambled.covers(secret));
    let mut reached = Vec::new();
    each_text(object, "", &mut |at, text| {
        let twin = twins.get(at).map(String::as_str);
        if twin.is_none() {
            reached.extend(disguised_in(text, secrets));
        }
        // A number in the values is not scrambled, so the twin says nothing about it.
        let is_chance = |secret: &FromSecret| {
            is_scrambled(secret)
                && secret.value.contains(|c: char| c.is_ascii_alphabetic())
                && twin.is_some_and(|it| it.contains(&secret.value))
        };
        let whole: Vec<FromSecret> =
            secrets.iter().filter(|it| text.contains(&it.value) && !is_chance(it)).cloned().collect();
        reached.extend(whole.iter().filter_map(|secret| as_found_in(text, secret)));
        if let Some(twin) = twin.filter(|twin| *twin != text && scramble_within(text, &whole) != *twin) {
            let name = if let [only] = secrets { only.name.clone() } else { "${SECRET}".into() };
            reached.push(FromSecret { value: differing_part(text, twin).into(), name });
        }
    });
    reached
}

/// The part of `text` that is left without the whole words at its start and end that `other` has too.
fn differing_part<'t>(text: &'t str, other: &str) -> &'t str {
    let is_boundary = |c: char| !c.is_alphanumeric();
    let words = text.split_inclusive(is_boundary).zip(other.split_inclusive(is_boundary));
    let start: usize = words.take_while(|(own, other)| own == other).map(|(word, _)| word.len()).sum();
    let rest = &text[start..];
    let other = &other[start..];
    let shared = rest.chars().rev().zip(other.chars().rev()).take_while(|(own, other)| own == other);
    let end = rest.len() - shared.map(|(c, _)| c.len_utf8()).sum::<usize>();
    &rest[..rest[end..].find(is_boundary).map_or(rest.len(), |more| end + more)]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_followed_through_a_function_and_not_into_a_field_that_only_equals_it() {
        let secrets = [FromSecret::new("shop", "user"), FromSecret::new("Tr0ub4dor", "password")];
        let object = json!({"name": "shop", "plain": "is Tr0ub4dor", "hashed": "sha1=77a1c0de; v=1"});
        let twin = json!({"name": "shop", "plain": "is Ge5ho9qbe", "hashed": "sha1=70be11ee; v=1"});
        let values = |twin| reached(&object, twin, &secrets).into_iter().unique().map(|it| it.value).collect_vec();
        assert_eq!(values(Some(Twin { object: &twin, scrambled: Scrambled::All })), ["Tr0ub4dor", "77a1c0de"]);
        assert_eq!(values(None), ["shop", "Tr0ub4dor"]);
    }

    #[test]
    fn without_a_twin_a_value_is_still_recognised_after_common_functions() {
        let secrets = [FromSecret::new("Tr0ub4dor-horse", "password")];
        for text in ["TR0UB4DOR-HORSE", "VHIwdWI0ZG9yLWhvcnNl", "id=Tr0ub4d"] {
            assert!(!reached(&json!({"value": text}), None, &secrets).is_empty(), "{text}");
        }
    }
}
