//! The Secrets' data in a kustomize build: what its replacements copy, and what its error messages may quote.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::k8s::{FromSecret, Object, field};
use crate::model::yaml;
use crate::source::flux;
use crate::source::run::{Files, Output};
use crate::source::secrets::mask_with_words;

/// The documents of the staged files that hold one of these words, each with its folder. Patches and plugins'
/// configurations that are written in place count too.
fn documents<'f>(files: &'f Files, words: &[&str]) -> Vec<(&'f str, Value)> {
    let parse = |text: &str| {
        if words.iter().any(|word| text.contains(word)) {
            yaml::values("", text).unwrap_or_default()
        } else {
            Vec::new()
        }
    };
    let mut documents = Vec::new();
    for (name, bytes) in files {
        let folder = name.split('/').next().unwrap_or_default();
        for document in parse(&String::from_utf8_lossy(bytes)) {
            let in_place = ["patches[].patch", "patchesStrategicMerge[]"].map(|it| field::texts(&document, it));
            let in_place: Vec<Value> = in_place.into_iter().flatten().flat_map(parse).collect();
            documents.extend(in_place.into_iter().chain([document]).map(|document| (folder, document)));
        }
    }
    documents
}

/// The entries of a Secret by their keys, both as they are written and decoded.
fn entries_of(secret: &Value) -> Vec<(String, String)> {
    let encoded = secret["data"].as_object().into_iter().flatten();
    let encoded = encoded.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
    flux::entries(secret).into_iter().filter_map(|(key, value)| Some((key, value?))).chain(encoded).collect()
}

/// The entries of every Secret that goes into the build or is generated in it. A malformed one has no key.
fn entries(files: &Files) -> Vec<(String, String)> {
    let pair = |text: &str| {
        let (key, value) = text.split_once('=').unwrap_or(("", text));
        (key.to_owned(), value.to_owned())
    };
    let mut entries = Vec::new();
    for (folder, mut document) in documents(files, &["Secret", "secretGenerator"]) {
        let content = |name: &str| String::from_utf8_lossy(files.get(&format!("{folder}/{name}")).map_or(&[], |it| it));
        let own = (document.kind() == "SecretGenerator").then_some(&document);
        for generator in document.items("/secretGenerator").iter().chain(own) {
            entries.extend(field::texts(generator, "literals[]").map(pair));
            for name in field::texts(generator, "envs[]").chain(field::texts(generator, "env")) {
                entries.extend(content(name).lines().map(pair));
            }
            let keyed = field::texts(generator, "files[]").map(pair);
            entries.extend(keyed.map(|(key, name)| (key, content(&name).into_owned())));
        }
        crate::model::secrets::each_secret(&mut document, |secret| entries.extend(entries_of(secret)));
    }
    entries
}

/// The values that `replacements` and `vars` take from Secrets.
pub fn copied(files: &Files, outputs: &[Output]) -> Vec<FromSecret> {
    // Each is a field's path, with the delimiter at which its value is split.
    let mut sources = Vec::new();
    for (_, mut document) in documents(files, &["fieldPath", "fieldpath"]) {
        field::visit(&mut document, &mut |part| {
            for (object, reference) in [(&part["source"], &part["source"]), (&part["objref"], &part["fieldref"])] {
                let path = reference["fieldPath"].as_str().unwrap_or(reference.text("/fieldpath"));
                let is_data = path.starts_with("data") || path.starts_with("stringData");
                if is_data && ["", "Secret"].contains(&object.kind()) {
                    sources.push((path.to_owned(), reference.text("/options/delimiter").to_owned()));
                }
            }
        });
    }
    if sources.is_empty() {
        return Vec::new();
    }
    let built = outputs.iter().filter(|output| output.value.kind() == "Secret").flat_map(|it| entries_of(&it.value));
    let mut copied = Vec::new();
    for (key, value) in entries(files).into_iter().chain(built) {
        for (_, delimiter) in sources.iter().filter(|(path, _)| !key.is_empty() && path.contains(&key)) {
            let parts = if delimiter.is_empty() { vec![value.as_str()] } else { value.split(delimiter).collect() };
            copied.extend(parts.into_iter().map(|part| FromSecret::new(part, &key)));
        }
    }
    copied
}

/// kustomize's complaint without any Secret's data. `followed` are the secret values in the objects that it was given.
pub fn masked_complaint(complaint: &str, files: &Files, followed: &[FromSecret]) -> String {
    // Go's YAML library quotes the start of a value that has the wrong type.
    static START_OF_VALUE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(!!\w+) `[^`]*`").expect("a valid pattern"));
    let data = entries(files).into_iter().map(|(_, value)| FromSecret { value, name: "***".into() });
    let values: Vec<FromSecret> = data.chain(followed.iter().cloned()).collect();
    mask_with_words(&START_OF_VALUE.replace_all(complaint, "$1"), &values)
}
