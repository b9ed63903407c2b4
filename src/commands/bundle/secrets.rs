//! Takes Secrets' data and credentials out of the files that a bundle copies.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::error::Result;
use crate::model::k8s::Object;
use crate::model::secrets::{Secrets, each_entry, each_secret};
use crate::model::yaml;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([\w.-]+)\}").expect("a valid pattern"));
static MASKED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"__gatelab_([\w.-]+?)_end__").expect("a valid pattern"));
static COMMENTED_OUT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"#.*\b(data|stringData)\W?:").expect("a valid pattern"));

/// `${ns}` is not YAML inside braces, so it is masked while a file is parsed.
fn parse(path: &str, text: &str) -> Result<Vec<Value>> {
    yaml::values(path, &VARIABLE.replace_all(text, "__gatelab_${1}_end__"))
}

pub fn find(inputs: &BTreeMap<String, String>) -> Result<Secrets> {
    let mut secrets = Secrets::default();
    secrets.learn(inputs.iter().map(|(path, text)| parse(path, text)).collect::<Result<_>>()?);
    Ok(secrets)
}

/// A file with nothing to hide keeps its comments and line numbers.
pub fn clean_input(secrets: &Secrets, path: &str, text: &str) -> Result<String> {
    let original = Value::from(parse(path, text)?);
    let mut documents = original.clone();
    each_secret(&mut documents, |secret| {
        each_entry(secret, |entry, _| {
            *entry = entry.as_str().and_then(|text| secrets.placeholder(text)).unwrap_or_default().into();
        });
        // Tools such as kubectl keep a copy of the whole object in an annotation.
        if let Some(metadata) = secret.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("annotations");
        }
    });
    secrets.each_credential(&mut documents, |_, text| *text = secrets.mask_traffic(text));
    secrets.mask_value(&mut documents, Secrets::mask);
    if documents == original && !COMMENTED_OUT.is_match(text) && secrets.mask(text) == text {
        return Ok(text.into());
    }
    let documents: Vec<String> = documents.items("").iter().map(yaml::to_string).collect();
    Ok(MASKED.replace_all(&documents.join("---\n"), "$${${1}}").into())
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    fn clean(text: &str) -> String {
        let secrets = find(&[("a.yaml".to_owned(), text.to_owned())].into()).unwrap();
        clean_input(&secrets, "a.yaml", text).unwrap()
    }

    #[test]
    fn a_key_has_one_placeholder_inside_and_outside_its_secret() {
        let cleaned = clean(
            "steps:
             - apply: {kind: Secret, metadata: {namespace: ${ns.shop}}, data: {key: b3Blbi1zZXNhbWU=}, stringData: {pin: '42'}}
             - {http: GET http://shop.test/42, headers: {X-Key: open-sesame}}",
        );
        let steps = &parse("", &cleaned).unwrap()[0]["steps"];
        let placeholder = steps.text("/1/headers/X-Key");
        assert!(placeholder.starts_with("redacted") && cleaned.contains("${ns.shop}"), "{cleaned}");
        assert_eq!(steps.text("/0/apply/data/key"), BASE64_STANDARD.encode(placeholder));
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
            "{steps: [{http: GET http://a/, headers: {Authorization: Bearer pw1}}]}",
            "{kind: HTTPRoute, set: [{name: X-Api-Key, value: pw1}]}",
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
