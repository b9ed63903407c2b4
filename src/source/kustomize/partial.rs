//! Lets a kustomization build although a chart, a remote base or a plugin's output is missing from it.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use crate::model::k8s::{Object, field};
use crate::model::yaml;
use crate::source::origin::Base;
use crate::source::run::Files;

const GENERATORS: [&str; 2] = ["configMapGenerator", "secretGenerator"];

/// Rewrites the patches and generators whose objects may be missing. kustomize fails on those, but not on a `target`
/// that selects nothing.
pub fn tolerate(kustomizations: &mut [(String, Value)], files: &Files, bases: &BTreeMap<String, Base>) {
    let mut names = defined_names(kustomizations, bases);
    for (folder, kustomization) in kustomizations {
        for key in GENERATORS {
            for generator in kustomization.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten() {
                // The first generator that changes a missing object creates it instead.
                if changes_another(generator) && names.insert(generator.text("/name").into()) {
                    field::remove(generator, "behavior");
                }
            }
        }
        let text = |path: &str| {
            files.get(&format!("{folder}/{path}")).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        let mut patches = Vec::new();
        for entry in field::texts(kustomization, "patchesStrategicMerge[]") {
            patches.extend(targeted(&text(entry).unwrap_or_else(|| entry.into())));
        }
        for patch in kustomization.items("/patches") {
            if patch["target"].is_null() {
                patches.extend(targeted(&text(patch.text("/path")).unwrap_or_else(|| patch.text("/patch").into())));
            } else {
                patches.push(patch.clone());
            }
        }
        field::remove(kustomization, "patchesStrategicMerge");
        field::set(kustomization, "patches", patches);
    }
}

fn changes_another(generator: &Value) -> bool {
    ["merge", "replace"].contains(&generator.text("/behavior"))
}

/// The names of the objects that the build's files hold or its generators create.
fn defined_names(kustomizations: &[(String, Value)], bases: &BTreeMap<String, Base>) -> HashSet<String> {
    let mut names = HashSet::new();
    for (_, kustomization) in kustomizations {
        for key in GENERATORS {
            let creating = kustomization.items(&format!("/{key}")).iter().filter(|it| !changes_another(it));
            names.extend(creating.map(|generator| generator.text("/name").into()));
        }
    }
    for base in bases.values() {
        match base {
            Base::File(file) => names.extend(file.documents().into_iter().flatten().map(|it| it.value.name().into())),
            Base::Rendered(resources) => names.extend(resources.iter().map(|it| it.value.name().into())),
            Base::Unknown => {}
        }
    }
    names
}

/// Each document of a strategic merge patch, with a target that selects the object that it names.
fn targeted(text: &str) -> Vec<Value> {
    let documents = format!("\n{text}");
    let entry = |document: &str| match yaml::values("", document).map(|mut values| values.pop()) {
        Ok(Some(patch)) => {
            let name = regex::escape(patch.name());
            let namespace = regex::escape(patch.namespace());
            Some(json!({"patch": document, "target": {"kind": patch.kind(), "name": name, "namespace": namespace}}))
        }
        Ok(None) => None,
        Err(_) => Some(json!({"patch": document})),
    };
    documents.split("\n---").filter_map(entry).collect()
}
