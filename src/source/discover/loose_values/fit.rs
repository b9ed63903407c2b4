//! Which chart a file of values may be for, going by its keys and its path.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::k8s::{Object, field};
use crate::source::discover::inputs::{Input, first};
use crate::source::tree::File;

/// How many tenths of a file's keys a chart must know: if it is the likely chart for that path, and if it is not.
const KNOWN_IF_NEAR: usize = 5;
const KNOWN_OTHERWISE: usize = 9;

/// A key at the top of a file, with one of those below it if it has any.
pub type Key = (String, Option<String>);

pub struct Chart<'i> {
    pub input: &'i Input,
    pub defaults: &'i Value,
    /// The keys that its templates read, and the names of its dependencies.
    used: HashSet<Key>,
}

/// How well a file fits a chart. The greater is the better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fit {
    /// Its path says that it is for the chart.
    pub is_named: bool,
    /// How many of its keys the chart knows.
    known: usize,
    pub knows_all: bool,
    /// How many folders their paths have in common.
    shared: usize,
}

impl<'i> Chart<'i> {
    pub fn of(input: &'i Input) -> Self {
        let file = input.files.iter().find(|file| file.path == input.folder().join("values.yaml"));
        let defaults = file.and_then(|file| file.documents().ok()?.first()).map_or(&Value::Null, |it| &it.value);
        let dependencies = ["dependencies[].name", "dependencies[].alias"].into_iter();
        let dependencies =
            dependencies.flat_map(|at| first(input).into_iter().flat_map(move |it| field::texts(it, at)));
        let mut used = HashSet::new();
        for path in input.files.iter().flat_map(|file| values_read_by(file)).chain(dependencies) {
            let mut keys = path.split('.').map(String::from);
            let top = keys.next().unwrap_or_default();
            used.extend([(top.clone(), None), (top, keys.next())]);
        }
        Self { input, defaults, used }
    }

    /// Whether it has a value of this name. Below a key for which its defaults list nothing, any name will do.
    fn knows(&self, key: &Key) -> bool {
        let (top, inner) = key;
        match (self.defaults.get(top), inner) {
            (Some(Value::Object(listed)), Some(inner)) if !listed.is_empty() => {
                listed.contains_key(inner) || self.used.contains(key)
            }
            (default, _) => default.is_some() || self.used.contains(&(top.clone(), None)),
        }
    }

    pub fn fit(&self, file: &Path, keys: &[Key], is_only_chart: bool) -> Option<Fit> {
        let folder = self.input.folder();
        let shared = folder.iter().zip(file).take_while(|(ours, theirs)| ours == theirs).count();
        let name = first(self.input)?.text("/name");
        let rest = Vec::from_iter(file.iter().skip(shared).map(|part| part.to_string_lossy().to_lowercase()));
        let says = |word: &str| rest.iter().any(|part| part.contains(word));
        let is_near = says(name) || is_only_chart || file.starts_with(folder);
        let is_named = says(name) || (is_near && says("value"));
        let known = keys.iter().filter(|key| self.knows(key)).count();
        let needed = if is_near { KNOWN_IF_NEAR } else { KNOWN_OTHERWISE };
        (known > 0 && 10 * known >= needed * keys.len()).then_some(Fit {
            is_named,
            known,
            knows_all: known == keys.len(),
            shared,
        })
    }
}

/// The paths of the values that a template names, such as `route.host`.
pub fn values_read_by(template: &File) -> impl Iterator<Item = &str> {
    static USE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\.Values\.[A-Za-z0-9_.]+").expect("it is valid"));
    USE.find_iter(&template.text).map(|found| found.as_str().trim_start_matches(".Values."))
}

/// The keys of a file. Those of a template are the words that start its lines.
pub fn keys_of(file: &File) -> Vec<Key> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^([A-Za-z0-9_-]+):").expect("it is valid"));
    let Ok(documents) = file.documents() else {
        return KEY.captures_iter(&file.text).map(|found| (found[1].to_owned(), None)).collect();
    };
    let mut keys = Vec::new();
    for (top, value) in documents.iter().filter_map(|document| document.value.as_object()).flatten() {
        keys.push((top.clone(), None));
        keys.extend(value.as_object().into_iter().flatten().map(|(inner, _)| (top.clone(), Some(inner.clone()))));
    }
    keys
}
