//! Keeps Secrets' data out of a bundle. Each value gets one stand-in wherever it shows, so that a scenario which
//! sends an API key as a header still matches its Secret.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::{Captures, Regex};
use serde_json::Value;

use crate::error::{Context, Result};
use crate::k8s::Object;
use crate::yaml;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([\w.-]+)\}").expect("a valid pattern"));
static MASKED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"__gatelab_([\w.-]+?)_end__").expect("a valid pattern"));
static COMMENTED_OUT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"#.*\b(data|stringData)\W?:").expect("a valid pattern"));

#[derive(Default)]
pub struct Secrets {
    /// By the value, both plain and in base64.
    stand_ins: HashMap<String, String>,
    sought: Option<Regex>,
}

/// A value such as `80` or `password` is replaced only inside its Secret. Elsewhere it is a port or a file's name.
fn is_ordinary(value: &str) -> bool {
    value.len() < if value.bytes().all(|byte| byte.is_ascii_lowercase()) { 10 } else { 6 }
}

/// `${ns}` is not YAML inside braces, so it is masked while a file is parsed.
fn parse(path: &str, text: &str) -> Result<Vec<Value>> {
    yaml::values(path, &VARIABLE.replace_all(text, "__gatelab_${1}_end__"))
}

/// Calls `visit` on every Secret, and on what a step expects of one, however deep it lies.
fn each_secret(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value.kind() {
        "Secret" => visit(value),
        "SecretList" => value["items"].as_array_mut().into_iter().flatten().for_each(&mut *visit),
        _ if value.text("/get").starts_with("Secret") => value.get_mut("expect").into_iter().for_each(&mut *visit),
        _ => {}
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_secret(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_secret(field, visit)),
        _ => {}
    }
}

/// Calls `visit` on each entry of a Secret, saying whether it is in base64.
fn each_entry(secret: &mut Value, mut visit: impl FnMut(&mut Value, bool)) {
    for (field, is_encoded) in [("data", true), ("stringData", false)] {
        let entries = secret.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten();
        entries.for_each(|(_, entry)| visit(entry, is_encoded));
    }
}

impl Secrets {
    pub fn find(inputs: &BTreeMap<String, String>) -> Result<Self> {
        let mut secrets = Self::default();
        for (path, text) in inputs {
            each_secret(&mut parse(path, text)?.into(), &mut |secret| {
                each_entry(secret, |entry, is_encoded| secrets.learn(entry.as_str().unwrap_or_default(), is_encoded));
            });
        }
        let mut sought: Vec<&String> = secrets.stand_ins.keys().filter(|value| !is_ordinary(value)).collect();
        sought.sort_by_key(|value| Reverse(value.len()));
        if !sought.is_empty() {
            let pattern: Vec<String> = sought.into_iter().map(|value| regex::escape(value)).collect();
            let pattern = regex::RegexBuilder::new(&pattern.join("|")).size_limit(usize::MAX).build();
            // The error would quote the pattern.
            secrets.sought = Some(pattern.map_err(|_| std::fmt::Error).or_environment("cannot hide the Secrets")?);
        }
        Ok(secrets)
    }

    fn learn(&mut self, entry: &str, is_encoded: bool) {
        let plain =
            if is_encoded { BASE64_STANDARD.decode(entry.replace('\n', "")).unwrap_or_default() } else { entry.into() };
        let text = String::from_utf8_lossy(&plain).trim().to_owned();
        let stand_in = format!("redacted-{}", self.stand_ins.len());
        let stand_in = self.stand_ins.entry(text).or_insert(stand_in).clone();
        self.stand_ins.insert(BASE64_STANDARD.encode(&plain), BASE64_STANDARD.encode(&stand_in));
        self.stand_ins.insert(entry.into(), if is_encoded { BASE64_STANDARD.encode(stand_in) } else { stand_in });
    }

    pub fn clean_text(&self, text: &str) -> String {
        let replace = |found: &Captures<'_>| self.stand_ins[&found[0]].clone();
        self.sought.as_ref().map_or(text.into(), |sought| sought.replace_all(text, replace).into())
    }

    pub fn clean_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.clean_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.clean_value(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.clean_value(field)),
            _ => {}
        }
    }

    /// A file with nothing to hide keeps its comments and line numbers.
    pub fn clean_input(&self, path: &str, text: &str) -> Result<String> {
        let original = Value::from(parse(path, text)?);
        let mut documents = original.clone();
        each_secret(&mut documents, &mut |secret| {
            each_entry(secret, |entry, _| {
                if entry != "" {
                    *entry =
                        entry.as_str().and_then(|text| self.stand_ins.get(text)).cloned().unwrap_or_default().into();
                }
            });
            // Tools such as kubectl keep a copy of the whole object in an annotation.
            if let Some(metadata) = secret.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("annotations");
            }
        });
        self.clean_value(&mut documents);
        if documents == original && !COMMENTED_OUT.is_match(text) && self.clean_text(text) == text {
            return Ok(text.into());
        }
        let documents: Vec<String> = documents.items("").iter().map(yaml::to_string).collect();
        Ok(MASKED.replace_all(&documents.join("---\n"), "$${${1}}").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(text: &str) -> String {
        let secrets = Secrets::find(&[("a.yaml".to_owned(), text.to_owned())].into()).unwrap();
        secrets.clean_input("a.yaml", text).unwrap()
    }

    #[test]
    fn a_key_has_one_stand_in_inside_and_outside_its_secret() {
        let cleaned = clean(
            "steps:
             - apply: {kind: Secret, metadata: {namespace: ${ns.shop}}, data: {key: b3Blbi1zZXNhbWU=}, stringData: {pin: '42'}}
             - {http: GET http://shop.test/42, headers: {X-Key: open-sesame}}",
        );
        let steps = &parse("", &cleaned).unwrap()[0]["steps"];
        let stand_in = steps.text("/1/headers/X-Key");
        assert!(stand_in.starts_with("redacted") && cleaned.contains("${ns.shop}"), "{cleaned}");
        assert_eq!(steps.text("/0/apply/data/key"), BASE64_STANDARD.encode(stand_in));
        assert!(steps.text("/0/apply/stringData/pin").starts_with("redacted"));
        assert_eq!(steps.text("/1/http"), "GET http://shop.test/42");
    }

    #[test]
    fn no_hiding_place_keeps_the_data() {
        for text in [
            "{kind: List, items: [{kind: Secret, stringData: {a: pw1}}]}",
            "{kind: SecretList, items: [{stringData: {a: pw1}}]}",
            "{kind: Secret, metadata: {annotations: {last-applied: '{\"a\": \"pw1\"}'}}}",
            "{steps: [{get: Secret/a, expect: {data: {a: {contains: pw1}}}}]}",
            "kind: Gateway\n# stringData:\n#   a: pw1\n",
            "{kind: Secret, stringData: {a: pw1-longer}} # was pw1",
        ] {
            assert!(!clean(text).contains("pw1"), "{text} gave {}", clean(text));
        }
    }

    #[test]
    fn a_file_that_only_refers_to_a_secret_stays_as_it_is() {
        let text = "# The edge.\ncertificateRefs: [{kind: Secret, name: edge, namespace: ${ns}}]\n";
        assert_eq!(clean(text), text);
    }
}
