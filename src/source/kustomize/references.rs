//! The fields of a kustomization that name files, folders and remote bases.

use std::path::{Path, PathBuf};

use indexmap::IndexSet;
use serde_json::Value;

use super::file_in;
use crate::model::k8s::field;
use crate::model::yaml;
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

/// Go matches keys in any case, so `Resources` would escape gatelab's checks. This gives each key that leads to files
/// its usual spelling. It drops keys that are not ASCII, since Unicode's case folding could make them equal to one.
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
            Value::Array(items) if known.contains(&key.as_str()) => {
                for item in items {
                    respell(item);
                }
            }
            value if key == "openapi" => respell(value),
            _ => {}
        }
    }
}

/// The files that a kustomization names, including itself and those of its bases. With `may_leave`, a base outside the
/// tree becomes part of it, as it does for kustomize itself.
pub fn uses(tree: &Tree, kustomization: &Path, may_leave: bool) -> IndexSet<PathBuf> {
    let mut files = IndexSet::new();
    let mut open = vec![kustomization.to_owned()];
    let patterns = path_patterns();
    while let Some(path) = open.pop() {
        let Ok(file) = tree.read(&path) else { continue };
        if !files.insert(file.path.clone()) {
            continue;
        }
        let Ok([document, ..]) = file.documents() else { continue };
        files.extend(vendored_chart_files(tree, &path, &document.value));
        for entry in patterns.iter().flat_map(|pattern| named_paths(&document.value, pattern)) {
            let Ok(real) = path.with_file_name("").join(entry).canonicalize() else { continue };
            match file_in(&real) {
                Some(nested) => {
                    if may_leave && entry.starts_with("../") {
                        tree.allow(&real);
                    }
                    open.push(nested);
                }
                None => {
                    files.insert(real);
                }
            }
        }
    }
    files
}

/// The paths in the fields that fit a pattern. Only a generator's file may be written `KEY=PATH`: in a remote base, what
/// follows `=` is a git revision.
fn named_paths<'k>(kustomization: &'k Value, pattern: &str) -> impl Iterator<Item = &'k str> + use<'k> {
    let has_keys = pattern.ends_with("Generator[].files[]");
    field::texts(kustomization, pattern).map(move |entry| match entry.split_once('=') {
        Some((_, path)) if has_keys => path.trim(),
        _ => entry.trim(),
    })
}

/// Every field of a kustomization that can hold a path.
fn path_patterns() -> Vec<String> {
    let mut patterns = Vec::new();
    for key in RESOURCES.iter().chain(&PLUGINS).chain(&PATCHES) {
        patterns.extend([format!("{key}[]"), format!("{key}[].path")]);
    }
    patterns.extend(FILES.map(String::from));
    patterns.extend(["helmCharts[].valuesFile", "helmCharts[].additionalValuesFiles[]"].map(String::from));
    patterns
}

/// The YAML files of the charts on disk that the kustomization at `path` names in `helmCharts`.
fn vendored_chart_files(tree: &Tree, path: &Path, kustomization: &Value) -> Vec<PathBuf> {
    let home = path.with_file_name(kustomization["helmGlobals"]["chartHome"].as_str().unwrap_or("charts"));
    let mut files = Vec::new();
    for name in field::texts(kustomization, "helmCharts[].name") {
        let versioned = field::texts(kustomization, "helmCharts[].version").map(|version| format!("{name}-{version}"));
        for folder in versioned.chain([name.into()]) {
            let Ok(chart) = tree.resolve(&home.join(folder)) else { continue };
            let found = tree.walk(&chart, |path, is_folder| is_folder || yaml::is_file_name(path)).unwrap_or_default();
            files.extend(found.into_iter().filter(|found| !found.is_folder).filter_map(|found| found.real.ok()));
        }
    }
    files
}
