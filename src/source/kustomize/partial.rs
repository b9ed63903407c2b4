//! Lets a kustomization build although a chart, a remote base or a plugin's output is missing from it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::k8s::{Object, field};
use crate::model::yaml;
use crate::source::origin::Base;
use crate::source::run::Files;

/// kustomize fails on a patch or a generator whose object is not there, but not on a `target` that selects nothing.
pub fn tolerate(kustomizations: &mut [(String, Value)], files: &Files, bases: &BTreeMap<String, Base>) {
    let generators = ["configMapGenerator", "secretGenerator"];
    let is_change = |generator: &Value| ["merge", "replace"].contains(&generator.text("/behavior"));
    let all = kustomizations.iter().flat_map(|(_, it)| generators.map(|key| it.items(&format!("/{key}")))).flatten();
    let mut names: Vec<String> = all.filter(|it| !is_change(it)).map(|it| it.text("/name").into()).collect();
    for base in bases.values() {
        match base {
            Base::File(file) => names.extend(file.documents().into_iter().flatten().map(|it| it.value.name().into())),
            Base::Rendered(resources) => names.extend(resources.iter().map(|it| it.value.name().into())),
            Base::Unknown => {}
        }
    }

    for (folder, kustomization) in kustomizations {
        for key in generators {
            for generator in kustomization.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten() {
                if is_change(generator) && !names.iter().any(|name| name == generator.text("/name")) {
                    names.push(generator.text("/name").into());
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
            match patch["target"].is_null() {
                true => {
                    patches.extend(targeted(&text(patch.text("/path")).unwrap_or_else(|| patch.text("/patch").into())))
                }
                false => patches.push(patch.clone()),
            }
        }
        field::remove(kustomization, "patchesStrategicMerge");
        field::set(kustomization, "patches", patches);
    }
}

/// Each document of a strategic merge patch, with a target that selects the object that it names.
fn targeted(text: &str) -> Vec<Value> {
    let documents = format!("\n{text}");
    let entry = |document: &str| match yaml::values("", document).map(|mut values| values.pop()) {
        Ok(Some(patch)) => {
            let (name, namespace) = (regex::escape(patch.name()), regex::escape(patch.namespace()));
            Some(json!({"patch": document, "target": {"kind": patch.kind(), "name": name, "namespace": namespace}}))
        }
        Ok(None) => None,
        Err(_) => Some(json!({"patch": document})),
    };
    documents.split("\n---").filter_map(entry).collect()
}
