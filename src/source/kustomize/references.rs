//! The fields of a kustomization that name files, folders and remote bases.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::Value;

use super::file_in;
use crate::model::k8s::field;
use crate::source::tree::Tree;

/// Fields whose entries give objects.
pub const RESOURCES: [&str; 3] = ["bases", "resources", "components"];

/// Fields whose entries configure plugins.
pub const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];

pub const PATCHES: [&str; 3] = ["patchesStrategicMerge", "patches", "patchesJson6902"];

/// The other fields that name a file.
pub const FILES: [&str; 10] = [
    "crds[]",
    "configurations[]",
    "replacements[].path",
    "openapi.path",
    "configMapGenerator[].files[]",
    "configMapGenerator[].envs[]",
    "configMapGenerator[].env",
    "secretGenerator[].files[]",
    "secretGenerator[].envs[]",
    "secretGenerator[].env",
];

/// The fields that name a file in the configuration of a plugin that is built in.
pub const PLUGIN_FILES: [&str; 7] =
    ["path", "paths[]", "files[]", "envs[]", "env", "targetFilePath", "replacements[].path"];

/// Go reads keys in any case. This spells those that lead to files as gatelab looks for them, and drops those that
/// only Unicode's rules could make equal to one.
pub fn normalise(kustomization: &mut Value) {
    let patterns =
        RESOURCES.iter().chain(&PLUGINS).chain(&PATCHES).chain(&FILES).chain(&PLUGIN_FILES).chain(&["helmCharts"]);
    let known: Vec<&str> =
        patterns.flat_map(|pattern| pattern.split('.')).map(|key| key.trim_end_matches("[]")).collect();
    let respell = |value: &mut Value| {
        let Value::Object(map) = value else { return };
        let spelling = |key: String| {
            known.iter().find(|known| known.eq_ignore_ascii_case(&key)).map_or(key, |known| known.to_string())
        };
        *map = std::mem::take(map)
            .into_iter()
            .filter(|(key, _)| key.is_ascii())
            .map(|(key, value)| (spelling(key), value))
            .collect();
    };
    respell(kustomization);
    for (key, value) in kustomization.as_object_mut().into_iter().flatten() {
        match value {
            Value::Array(items) if known.contains(&key.as_str()) => items.iter_mut().for_each(respell),
            value if key == "openapi" => respell(value),
            _ => {}
        }
    }
}

/// The files that a kustomization names, itself and those of its bases included. With `may_leave`, a base outside the
/// tree becomes part of it, as it does for kustomize itself.
pub fn uses(tree: &Tree, kustomization: &Path, may_leave: bool) -> IndexSet<PathBuf> {
    let mut files = IndexSet::new();
    let mut open = vec![kustomization.to_owned()];
    while let Some(path) = open.pop() {
        let Some(file) = tree.read(&path).ok().filter(|file| files.insert(file.path.clone())) else { continue };
        let Some(document) = file.documents().ok().and_then(<[_]>::first) else { continue };
        let home = path.with_file_name(document.value["helmGlobals"]["chartHome"].as_str().unwrap_or("charts"));
        for name in field::texts(&document.value, "helmCharts[].name") {
            let vendored =
                field::texts(&document.value, "helmCharts[].version").map(|version| format!("{name}-{version}"));
            let charts = vendored.chain([name.into()]).filter_map(|folder| tree.resolve(&home.join(folder)).ok());
            let found = charts
                .flat_map(|chart| {
                    tree.walk(&chart, |path, is_folder| is_folder || crate::model::yaml::is_file_name(path))
                })
                .flatten();
            files.extend(found.filter(|found| !found.is_folder).filter_map(|found| found.real.ok()));
        }
        let lists = RESOURCES
            .iter()
            .chain(&PLUGINS)
            .chain(&PATCHES)
            .flat_map(|key| [format!("{key}[]"), format!("{key}[].path")]);
        let others = FILES.iter().chain(&["helmCharts[].valuesFile", "helmCharts[].additionalValuesFiles[]"]);
        let patterns: Vec<String> = lists.chain(others.map(ToString::to_string)).collect();
        for entry in patterns.iter().flat_map(|pattern| field::texts(&document.value, pattern)) {
            let entry = entry.split_once('=').map_or(entry, |(_, path)| path).trim();
            let Ok(real) = path.with_file_name("").join(entry).canonicalize() else { continue };
            match file_in(&real) {
                Some(nested) => {
                    if may_leave && entry.starts_with("../") {
                        tree.allow(&real);
                    }
                    open.push(nested);
                }
                None => drop(files.insert(real)),
            }
        }
    }
    files
}
