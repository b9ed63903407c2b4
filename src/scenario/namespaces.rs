//! `${ns}` and `${ns.NAME}`. They are filled in before parsing, so that they need no quotes inside `{...}`.

use std::sync::LazyLock;

use indexmap::IndexMap;
use itertools::Itertools;
use regex::{Captures, Regex};

/// Stands for `${ns}` while a scenario is checked. It has the same length, so that errors give the right column.
pub const PLACEHOLDER: &str = "zq0ns";

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{ns(?:\.([a-z0-9](?:[-a-z0-9]*[a-z0-9])?))?\}").expect("a valid pattern"));

#[derive(Clone)]
pub struct Namespaces {
    pub main: String,
    /// Real names by the NAME of `${ns.NAME}`.
    others: IndexMap<String, String>,
}

impl Namespaces {
    pub fn new(main: &str) -> Self {
        Self { main: main.into(), others: IndexMap::new() }
    }

    pub fn fill(&mut self, text: &str) -> String {
        let name = |found: &Captures<'_>| match found.get(1) {
            Some(alias) => self.add(alias.as_str()),
            None => self.main.clone(),
        };
        VARIABLE.replace_all(text, name).into_owned()
    }

    /// The real name of `${ns.ALIAS}`, which from now on is one of the scenario's namespaces.
    pub fn add(&mut self, alias: &str) -> String {
        let number = self.others.len();
        let name = || match format!("{}-{alias}", self.main) {
            name if name.len() <= 63 => name,
            _ => format!("{}--{number}", self.main),
        };
        self.others.entry(alias.into()).or_insert_with(name).clone()
    }

    pub fn by_alias(&self, alias: &str) -> Option<&str> {
        self.others.get(alias).map(String::as_str)
    }

    pub fn owns(&self, name: &str) -> bool {
        name == self.main || self.others.values().any(|other| other == name)
    }

    pub fn all(&self) -> Vec<String> {
        std::iter::once(&self.main).chain(self.others.values()).cloned().collect()
    }

    /// Puts the variables back, for a message about the file.
    pub fn restore(&self, text: &str) -> String {
        let mut text = text.to_owned();
        // Longer names go first, since one name can be a prefix of another.
        for (alias, name) in self.others.iter().sorted_by_key(|(_, name)| std::cmp::Reverse(name.len())) {
            text = text.replace(name, &format!("${{ns.{alias}}}"));
        }
        text.replace(&self.main, "${ns}")
    }
}

/// A name that Kubernetes takes for a namespace.
pub fn is_label(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    (1..=63).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('-') && !name.ends_with('-')
}
