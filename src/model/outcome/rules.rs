//! Which findings fail a run: `--fail-on`, and the known findings that `gatelab.yaml` allows.

use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::model::finding::{Change, Code, Finding, Location, Severity};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    pub fail_on: Vec<FailOn>,
    pub allow: Vec<Allow>,
    /// `fail_on` is `diff`'s own, under which a release's new defaults stay notes.
    pub is_default: bool,
}

/// One value of `--fail-on`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum FailOn {
    /// This severity or a greater one.
    Severity(Severity),
    Code(Code),
    Change(Change),
}

/// One entry of `allow`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allow {
    pub code: Code,
    /// `Kind/namespace/name`, or the file of a finding that has no object. `*` stands for any text.
    pub object: String,
    pub reason: String,
    #[serde(skip)]
    pub at: Location,
}

impl Allow {
    fn covers(&self, finding: &Finding) -> bool {
        let pattern = format!("^{}$", regex::escape(&self.object).replace(r"\*", ".*"));
        let name = match &finding.object {
            Some(object) => object.to_string(),
            None => finding.file.as_deref().unwrap_or_default().trim_start_matches("./").into(),
        };
        self.code == finding.code && regex::Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(&name))
    }
}

impl Rules {
    /// Any difference fails, unless `fail_on` says which do. One that only names other codes is meant for `check`.
    pub fn for_diff(mut self) -> Self {
        let differences = [Code::ResponseChanged, Code::ConfigChanged].map(FailOn::Code);
        self.is_default =
            self.fail_on.iter().all(|rule| matches!(rule, FailOn::Code(_)) && !differences.contains(rule));
        if self.is_default {
            self.fail_on.extend(differences);
        }
        self
    }

    /// Makes an allowed finding a note, and one that `--fail-on` names an error.
    pub fn apply(&self, finding: &mut Finding) {
        let fails = |rule: &FailOn| match *rule {
            FailOn::Severity(least) => finding.severity >= least,
            FailOn::Code(Code::NotRendered) if finding.untested => true,
            FailOn::Change(Change::Opened) if finding.is_access_control => true,
            FailOn::Code(code) => {
                finding.code == code
                    && (code != Code::ConfigChanged || !self.is_default || finding.severity > Severity::Note)
            }
            FailOn::Change(change) => finding.response.as_ref().is_some_and(|it| it.change == change),
        };
        if let Some(entry) = self.allow.iter().find(|entry| entry.covers(finding)) {
            (finding.severity, finding.allowed) = (Severity::Note, Some(entry.reason.clone()));
        } else if self.fail_on.iter().any(fails) {
            finding.severity = Severity::Error;
        }
    }

    /// A warning for each entry of `allow` that none of the findings needed.
    pub fn unused(&self, findings: &[&Finding]) -> Vec<Finding> {
        let unused = self.allow.iter().filter(|entry| !findings.iter().any(|finding| entry.covers(finding)));
        let warn = |entry: &Allow| {
            let message = format!("`allow` accepts {} on {}, and there is no such finding", entry.code, entry.object);
            let mut finding =
                Finding::new(Code::AllowUnused, message, "remove the entry, or correct its code or object")
                    .at(&entry.at);
            self.apply(&mut finding);
            finding
        };
        unused.map(warn).collect()
    }
}

impl FromStr for FailOn {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let word = || IntoDeserializer::<serde::de::value::Error>::into_deserializer(text.trim());
        let found =
            Severity::deserialize(word()).map(Self::Severity).or_else(|_| Code::deserialize(word()).map(Self::Code));
        found.or_else(|_| Change::deserialize(word()).map(Self::Change)).map_err(|_| {
            format!("`{text}` is neither `warning`, `error`, a change such as `opened`, nor the code of a finding, such as `not-rendered`")
        })
    }
}

impl TryFrom<String> for FailOn {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<FailOn> for String {
    fn from(rule: FailOn) -> Self {
        match rule {
            FailOn::Severity(severity) => severity.to_string(),
            FailOn::Code(code) => code.to_string(),
            FailOn::Change(change) => change.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowed_finding_is_a_note_even_under_fail_on_and_an_idle_entry_is_reported() {
        let allow = |object: &str| Allow {
            code: Code::NoBackend,
            object: object.into(),
            reason: "known".into(),
            at: Location::default(),
        };
        let rules = Rules {
            fail_on: vec!["warning".parse().unwrap()],
            allow: vec![allow("HTTPRoute/old/*"), allow("HTTPRoute/gone/a")],
            ..Rules::default()
        };
        let [old, new] = ["HTTPRoute/old/a", "HTTPRoute/new/a"].map(|object| {
            let mut finding = Finding::new(Code::NoBackend, "cause", "remedy").object(object);
            rules.apply(&mut finding);
            finding
        });
        assert_eq!(
            (old.severity, old.allowed.as_deref(), new.severity),
            (Severity::Note, Some("known"), Severity::Error)
        );
        let unused = rules.unused(&[&old, &new]);
        assert!(unused.len() == 1 && unused[0].message.contains("HTTPRoute/gone/a"), "{unused:?}");
        assert!("not-renderd".parse::<FailOn>().is_err());
    }
}
