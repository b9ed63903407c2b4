//! Chooses what a finding quotes of its line: the one key that it is about. In Helm values, the same line can hold a
//! password that has nothing to do with any route.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::finding::{Finding, Severity};
use crate::model::outcome::Run;
use crate::model::secrets::{self, Secrets};
use crate::model::yaml;

/// A longer entry is a whole object or script, and is not quoted.
const LONGEST: usize = 400;
/// `${name}` is not YAML inside braces, so its signs are swapped for these while it is parsed.
const VARIABLE_SIGNS: [(&str, &str); 2] = [("${", "\u{e000}"), ("}", "\u{e001}")];

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^{}\n]*)\}").expect("a valid pattern"));
static LOOKS_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let keys = r#"(pass|passwd|password|pwd?|token|secret|key|credentials?|data)["']?\s*[:=]"#;
    Regex::new(&format!(r"(?i){keys}|\b(basic|bearer) |://[^/\s]*@|cookie")).expect("a valid pattern")
});

fn parse(text: &str) -> Option<Vec<Value>> {
    let [(_, open), (_, close)] = VARIABLE_SIGNS;
    yaml::values("", &VARIABLE.replace_all(text, format!("{open}${{1}}{close}"))).ok()
}

/// Puts back the signs that `parse` swapped.
fn restore_variables(text: &str) -> String {
    let [(open, swapped_open), (close, swapped_close)] = VARIABLE_SIGNS;
    text.replace(swapped_open, open).replace(swapped_close, close)
}

/// Gives errors, warnings and allowed differences the entry of their line, unless that could hold a credential.
pub fn quote_sources(runs: &mut [Run]) {
    let mut by_file = HashMap::<String, Vec<&mut Finding>>::new();
    for finding in runs.iter_mut().flat_map(|run| &mut run.findings) {
        let is_secret = finding.object.as_ref().is_some_and(|object| object.kind == "Secret");
        let is_drawn = finding.severity > Severity::Note || finding.response.is_some();
        if is_drawn
            && !is_secret
            && let Some(file) = finding.file.clone()
        {
            by_file.entry(file).or_default().push(finding);
        }
    }
    // A pipe has been read already, and opening it again would wait for ever.
    for (file, findings) in by_file.into_iter().filter(|(file, _)| Path::new(file).is_file()) {
        let Ok(text) = yaml::read(Path::new(&file)) else { continue };
        let Some(values) = parse(&text) else { continue };
        let lines: Vec<&str> = text.lines().collect();
        let mut in_file = Secrets::default();
        in_file.learn(values.into());
        let is_safe = |quoted: &String| {
            // A variable is the name of a secret, and not the secret.
            let literal = VARIABLE.replace_all(quoted, "");
            quoted.len() <= LONGEST && !LOOKS_SECRET.is_match(quoted) && in_file.mask_traffic(&literal) == literal
        };
        for finding in findings {
            let line = finding.line.and_then(|line| lines.get((line as usize).checked_sub(1)?));
            finding.source = line.and_then(|line| entry_of(line.trim(), finding)).filter(is_safe);
        }
    }
}

/// A key with its value, or an item of a list, which has no key.
struct Entry<'v> {
    key: &'v str,
    value: &'v Value,
}

impl Entry<'_> {
    /// Its value or, for a list, its items. A mapping has entries of its own.
    fn scalars(&self) -> Option<Vec<String>> {
        let items = self.value.as_array().map_or(std::slice::from_ref(self.value), Vec::as_slice);
        let text = |item: &Value| match item {
            Value::Object(_) | Value::Array(_) => None,
            Value::Null => Some(String::new()),
            Value::String(text) => Some(restore_variables(text)),
            other => Some(other.to_string()),
        };
        items.iter().map(text).collect()
    }

    fn is_named_in(&self, message: &str) -> bool {
        let is_word_part = |c: char| c.is_alphanumeric() || "-_".contains(c);
        let is_named = |text: &String| {
            let is_whole_word = |(at, _): (usize, &str)| {
                !message[..at].ends_with(is_word_part) && !message[at + text.len()..].starts_with(is_word_part)
            };
            !text.is_empty() && message.match_indices(text.as_str()).any(is_whole_word)
        };
        self.scalars().is_some_and(|texts| texts.iter().any(is_named))
    }

    fn text(&self) -> String {
        let value = match self.scalars() {
            Some(items) if self.value.is_array() => format!("[{}]", items.join(", ")),
            Some(items) => items.concat(),
            None => "...".into(),
        };
        if self.key.is_empty() { value } else { format!("{}: {value}", self.key) }
    }
}

fn entries<'v>(value: &'v Value, found: &mut Vec<Entry<'v>>) {
    for item in value.as_array().into_iter().flatten() {
        entries(item, found);
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        found.push(Entry { key, value });
        entries(value, found);
    }
}

/// The entry of a line that a finding is about: the one with its field's key, or the one whose value it names. Where
/// that is not one entry, nothing is quoted.
fn entry_of(line: &str, finding: &Finding) -> Option<String> {
    let parsed = parse(line.trim_end_matches(','))?.pop()?;
    let mut all = Vec::new();
    entries(&parsed, &mut all);
    let field = finding.field.as_deref().unwrap_or_default();
    let key = field.rsplit('.').next().unwrap_or_default().split('[').next().unwrap_or_default();
    // The first key of an item stands for the item.
    let is_item = field.ends_with(']') && line.starts_with("- ");
    if all.is_empty() {
        all.push(Entry { key: "", value: parsed.get(0)? });
    }
    let message = secrets::mask(&finding.message);
    let has_key = |entry: &&Entry<'_>| !key.is_empty() && entry.key == key;
    let is_named = |entry: &&Entry<'_>| entry.is_named_in(&message);
    let choices: [Vec<&Entry<'_>>; 4] = [
        all.iter().filter(has_key).filter(is_named).collect(),
        all.iter().filter(has_key).collect(),
        all.iter().filter(is_named).collect(),
        all.iter()
            .take(1)
            .filter(|entry| is_item && ["", "name", "type", "path", "matches"].contains(&entry.key))
            .collect(),
    ];
    let [entry] = choices.into_iter().find(|choice| !choice.is_empty())?[..] else { return None };
    // A comment may be about anything.
    let is_whole_line = all.len() == 1 && !line.contains(" #");
    Some(if is_whole_line { line.into() } else { entry.text().trim_end().into() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::finding::{Code, Location};

    #[test]
    fn only_the_key_that_a_finding_is_about_is_quoted() {
        let name = "spec.rules[0].backendRefs[0].name";
        for (line, field, message, expected) in [
            ("values: {backend: web2, db: Tr0ub4dor}", name, "changes name from web1 to web2", Some("backend: web2")),
            ("values: {backend: web2, db: Tr0ub4dor}", name, "was not accepted", None),
            ("- {name: payments, port: 80}", name, "", Some("name: payments")),
            ("- name: 'payments'", name, "", Some("- name: 'payments'")),
            ("- name: payments # was Tr0ub4dor", name, "", Some("name: payments")),
            ("db: Tr0ub4dor", name, "changes name from web1 to web2", None),
            ("[{value: Tr0ub4dor}, {value: /a}]", "path.value", "from /b to /a", Some("value: /a")),
            ("[{value: Tr0ub4dor}, {value: /a}]", "path.value", "", None),
            ("cors: {allowOrigins: [a], db: Tr0ub4dor}", "spec.cors", "", Some("cors: ...")),
            (
                "{hostnames: [a.${ZONE}, b.test], db: x}",
                "spec.hostnames[1]",
                "",
                Some("hostnames: [a.${ZONE}, b.test]"),
            ),
            ("- shop.test", "spec.hostnames[0]", "", Some("- shop.test")),
        ] {
            let finding = Finding::new(Code::NotAccepted, message, "").field(field);
            assert_eq!(entry_of(line, &finding).as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn an_entry_that_could_hold_a_credential_is_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "kind: Secret\nstringData:\n  pin: open-sesame\n---\nset:\n- name: X-Api-Key\n  value: abc\n\
                    url: http://ann:pw@shop.test\npath: /open-sesame\nport: 80\n";
        std::fs::write(&file, text).unwrap();
        let at = |line| Location::new(file.path().display().to_string(), line);
        let findings = [(3, "pin"), (7, "value"), (8, "url"), (9, "path"), (10, "port")]
            .map(|(line, field)| Finding::new(Code::NotAccepted, "", "").field(field).at(&at(line)));
        let mut runs = [Run { findings: findings.into(), ..Run::default() }];
        quote_sources(&mut runs);
        assert_eq!(Vec::from_iter(runs[0].findings.iter().filter_map(|it| it.source.as_deref())), ["port: 80"]);
    }
}
