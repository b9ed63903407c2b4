//! A scalar means equality; a mapping holds `oneOf`, `contains`, `matches` or `absent`, all of which must hold.

use std::borrow::Cow;
use std::fmt::{self, Display};

use itertools::Itertools;
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use super::shapes::TextOr;
use crate::model::outcome::Mismatch;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "TextOr<Tests>")]
pub enum Matcher {
    Equals(String),
    OneOf(Vec<Matcher>),
    Contains(String),
    Matches(Regex),
    Absent(bool),
    All(Vec<Matcher>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "a value, or a matcher such as {oneOf: [...]}")]
#[schemars(extend("minProperties" = 1))]
pub struct Tests {
    /// Any of these.
    one_of: Option<Vec<Matcher>>,
    /// This text, anywhere in the value.
    #[schemars(with = "Option<super::shapes::Scalar>")]
    contains: Option<String>,
    /// A regular expression, anywhere in the value unless anchored with ^ and $.
    matches: Option<String>,
    /// True: there is no such value. False: there is one.
    absent: Option<bool>,
}

impl TryFrom<TextOr<Tests>> for Matcher {
    type Error = String;

    fn try_from(form: TextOr<Tests>) -> Result<Self, String> {
        let tests = match form {
            TextOr::Text(text) => return Ok(Self::Equals(text)),
            TextOr::Map(tests) => tests,
        };
        let all = [
            tests.one_of.map(Self::one_of),
            tests.contains.map(Self::contains),
            tests.matches.as_deref().map(Self::matches),
            tests.absent.map(|absent| Ok(Self::Absent(absent))),
        ];
        let mut all: Vec<Self> = all.into_iter().flatten().collect::<Result<_, _>>()?;
        match all.len() {
            0 => Err("an empty matcher checks nothing; use oneOf, contains, matches or absent".into()),
            1 => Ok(all.remove(0)),
            _ if tests.absent == Some(true) => Err("`absent: true` cannot go with another matcher".into()),
            _ => Ok(Self::All(all)),
        }
    }
}

impl Matcher {
    fn one_of(choices: Vec<Self>) -> Result<Self, String> {
        if choices.is_empty() { Err("`oneOf` needs at least one value".into()) } else { Ok(Self::OneOf(choices)) }
    }

    pub(super) fn contains(text: String) -> Result<Self, String> {
        if text.is_empty() {
            Err("`contains` needs some text, or it checks nothing".into())
        } else {
            Ok(Self::Contains(text))
        }
    }

    pub(super) fn matches(pattern: &str) -> Result<Self, String> {
        let regex = Regex::new(pattern).map_err(|error| {
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`matches` is not a valid regular expression: {cause}")
        })?;
        // A pattern that matches the empty string at the start or end of a text matches every text.
        let found = |text| regex.find_iter(text).any(|found| found.start() == 0 || found.end() == text.len());
        if ["", "\0", "a", "7"].into_iter().all(found) && !pattern.contains('$') {
            return Err("`matches` fits any text, so it checks nothing".into());
        }
        Ok(Self::Matches(regex))
    }

    pub fn holds(&self, actual: Option<&str>) -> bool {
        match self {
            Self::Equals(text) => actual == Some(text),
            Self::OneOf(choices) => choices.iter().any(|choice| choice.holds(actual)),
            Self::Contains(text) => actual.is_some_and(|actual| actual.contains(text)),
            Self::Matches(regex) => actual.is_some_and(|actual| regex.is_match(actual)),
            Self::Absent(absent) => actual.is_none() == *absent,
            Self::All(all) => all.iter().all(|matcher| matcher.holds(actual)),
        }
    }

    pub fn judge(&self, key: &str, actual: Option<&str>) -> Option<Mismatch> {
        (!self.holds(actual)).then(|| Mismatch::new(key, self, actual.map_or("absent".into(), shown)))
    }

    /// Prepares a matcher for a value that is always present, where `absent` would check nothing. `spell` validates and
    /// normalises each literal.
    pub(super) fn always_present(self, spell: &impl Fn(String) -> Result<String, String>) -> Result<Self, String> {
        let each = |all: Vec<Self>| all.into_iter().map(|one| one.always_present(spell)).collect::<Result<_, _>>();
        match self {
            Self::Equals(text) => spell(text).map(Self::Equals),
            Self::OneOf(choices) => each(choices).map(Self::OneOf),
            Self::All(all) => each(all).map(Self::All),
            Self::Absent(_) => Err("`absent` checks nothing here, since this value is always there".into()),
            other => Ok(other),
        }
    }
}

impl Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Equals(text) => f.write_str(&shown(text)),
            Self::OneOf(choices) => f.write_str(&choices.iter().join(" or ")),
            Self::Contains(text) => write!(f, "text containing {text:?}"),
            Self::Matches(regex) => write!(f, "text matching /{regex}/"),
            Self::Absent(true) => f.write_str("absent"),
            Self::Absent(false) => f.write_str("present"),
            Self::All(all) => f.write_str(&all.iter().join(" and ")),
        }
    }
}

impl JsonSchema for Matcher {
    fn schema_name() -> Cow<'static, str> {
        "Matcher".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        TextOr::<Tests>::json_schema(generator)
    }
}

/// A value for a message, quoted where its ends or its meaning would be unclear.
pub fn shown(text: &str) -> String {
    let is_unclear = text.is_empty() || text == "absent" || text.trim() != text || text.contains(char::is_control);
    if is_unclear { format!("{text:?}") } else { text.into() }
}
