//! Traces a rendered field back to the line that a user would edit: in a patch, in a chart's values, or in the base.

use std::sync::Arc;

use serde_json::Value;

use super::hidden;
use super::tree::File;
use crate::model::error::Result;
use crate::model::finding::Location;
use crate::model::k8s::{FromSecret, Object, Origin, Resource, field};
use crate::model::yaml::{self, Document};

/// A part of another resource, such as a HelmRelease's `spec.values`.
struct Part {
    holder: Arc<Resource>,
    field: String,
}

impl Origin for Part {
    fn locate(&self, _: &Value, field: &str) -> Location {
        let dot = if field.is_empty() || field.starts_with('[') || self.field.is_empty() { "" } else { "." };
        self.holder.locate(&format!("{}{dot}{field}", self.field))
    }

    fn secrets(&self) -> &[FromSecret] {
        self.holder.secrets()
    }
}

/// `value`, as the field `field` of `holder`.
pub fn part(holder: &Resource, field: &str, value: Value) -> Resource {
    Resource::new(value, Part { holder: holder.clone().into(), field: field.into() })
}

/// One resource with another merged over it.
struct Merged {
    lower: Resource,
    upper: Resource,
}

impl Origin for Merged {
    fn locate(&self, _: &Value, field: &str) -> Location {
        let is_upper = !field.is_empty() && field::get(&self.upper.value, field).is_some();
        if is_upper { self.upper.locate(field) } else { self.lower.locate(field) }
    }

    fn secrets(&self) -> &[FromSecret] {
        self.lower.secrets()
    }
}

pub fn merged(lower: Resource, upper: Resource) -> Resource {
    let mut value = lower.value.clone();
    json_patch::merge(&mut value, &upper.value);
    Resource::new(value, Merged { lower, upper })
}

/// YAML in a string of another resource, such as a patch written in place.
struct Embedded {
    holder: Part,
    document: Document,
    is_block: bool,
}

impl Origin for Embedded {
    fn locate(&self, _: &Value, field: &str) -> Location {
        let Part { holder, field: own } = &self.holder;
        let line = self.document.locate(field).line;
        if let Some(file) = holder.origin.file_of(&holder.value, own) {
            return Location::new(file, line);
        }
        let mut at = holder.locate(own);
        // If even the first line of the object is this one, the string is not in the user's file as it stands.
        if self.is_block && at != holder.locate("") {
            at.line += line;
        }
        at
    }

    fn secrets(&self) -> &[FromSecret] {
        self.holder.secrets()
    }
}

/// The documents of `text`, which is the field `field` of `holder`.
pub fn embedded(holder: &Resource, field: &str, text: &str) -> Result<Vec<Resource>> {
    let holder = Arc::new(holder.clone());
    let is_block = text.trim_end().contains('\n');
    let documents =
        yaml::documents("", text).map_err(|error| holder.error(field, format!("at line {}", &error.message[1..])))?;
    let resource = |mut document: Document| {
        let holder = Part { holder: holder.clone(), field: field.into() };
        Resource::new(document.value.take(), Embedded { holder, document, is_block })
    };
    Ok(documents.into_iter().map(resource).collect())
}

/// What went into a kustomize build under one file name.
#[derive(Clone)]
pub enum Base {
    File(Arc<File>),
    Rendered(Arc<[Resource]>),
    Unknown,
}

pub struct Patch {
    /// Null if the patch itself names its object.
    pub target: Value,
    pub body: Resource,
}

/// A file that `configMapGenerator` makes an entry of.
pub struct Entry {
    pub generator: String,
    pub key: String,
    pub file: Arc<File>,
}

/// An object that kustomize built.
pub struct Built {
    pub base: Base,
    /// In the order in which they apply.
    pub patches: Arc<[Patch]>,
    pub entries: Arc<[Entry]>,
    pub kustomization: Location,
}

impl Origin for Built {
    fn file_of(&self, object: &Value, field: &str) -> Option<String> {
        let is_it = |entry: &&Entry| {
            object.name().contains(&entry.generator) && field.strip_prefix("data.") == Some(&entry.key)
        };
        Some(self.entries.iter().rev().find(is_it)?.file.name.clone())
    }

    fn locate(&self, object: &Value, field: &str) -> Location {
        let candidates = match &self.base {
            Base::File(file) => file.objects(&self.kustomization).unwrap_or_default().into(),
            Base::Rendered(resources) => resources.clone(),
            Base::Unknown => Arc::default(),
        };
        // The name may have gained a prefix or suffix, or come from a variable.
        let likeness = |base: &&Resource| {
            let fits = agrees(&base.value["metadata"]["name"], &object["metadata"]["name"]);
            let shared = if object.name().contains(base.value.name()) { base.value.name().len() } else { 0 };
            (shared == object.name().len(), shared, fits, base.value.namespace() == object.namespace())
        };
        let base = candidates.iter().rev().filter(|base| base.value.kind() == object.kind()).max_by_key(likeness);
        let (steps, value) = follow(object, field);
        // A mapping that the base has too was only changed in part.
        let is_in_base =
            base.and_then(|base| get(&base.value, &steps)).is_some_and(|old| value.is_object() && agrees(old, value));
        let names = [object.name(), base.map_or("", |base| base.value.name())];
        if !is_in_base && !steps.is_empty() {
            let patches = self.patches.iter().rev();
            let mut applied = patches.filter(|patch| patch.applies(object, names));
            if let Some(at) = applied.find_map(|patch| patch.locate(&steps, value)) {
                return at;
            }
        }
        match base {
            Some(base) => base.origin.locate(object, field),
            None => self.kustomization.clone(),
        }
    }
}

impl Patch {
    fn applies(&self, object: &Value, names: [&str; 2]) -> bool {
        if self.target.is_null() {
            return self.body.value.kind() == object.kind() && names.contains(&self.body.value.name());
        }
        let fits = |key: &str, text: &str| match self.target[key].as_str() {
            None | Some("") => true,
            Some(pattern) if pattern.contains(|c: char| c.is_ascii_punctuation() && c != '-') => {
                regex::Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(text))
            }
            Some(plain) => plain == text,
        };
        fits("kind", object.kind()) && names.iter().any(|name| fits("name", name))
    }

    /// Where this patch sets the field to the value that it ends up with.
    fn locate(&self, steps: &[Step], value: &Value) -> Option<Location> {
        let sets = |holder: &Value, steps: &[Step]| get(holder, steps).is_some_and(|set| agrees(set, value));
        let Value::Array(operations) = &self.body.value else {
            let is_identity = matches!(path(steps).as_str(), "metadata" | "metadata.name" | "kind" | "apiVersion");
            return (!is_identity && sets(&self.body.value, steps)).then(|| self.body.locate(&path(steps)));
        };
        operations.iter().enumerate().rev().find_map(|(index, operation)| {
            let pointer: Vec<&str> = operation.text("/path").split('/').skip(1).collect();
            let is_same = |(part, step): (&&str, &Step)| match step {
                Step::Key(key) => part.replace("~1", "/").replace("~0", "~") == *key,
                Step::Index(index) => *part == "-" || *part == index.to_string(),
            };
            let (within, rest) = steps.split_at_checked(pointer.len())?;
            let inner = [Step::Index(index), Step::Key("value".into())].into_iter().chain(rest.iter().cloned());
            (pointer.iter().zip(within).all(is_same) && sets(&operation["value"], rest))
                .then(|| self.body.locate(&path(&inner.collect::<Vec<_>>())))
        })
    }
}

/// An object that Helm rendered.
pub struct Templated {
    /// The values in order of precedence, the lowest first.
    pub values: Arc<[Resource]>,
    /// The template that made it, if the chart is the user's.
    pub template: Option<Arc<File>>,
    pub release: Location,
}

impl Origin for Templated {
    /// Helm does not say where a value went, so this looks for the value, and for the names of the fields above it.
    fn locate(&self, object: &Value, field: &str) -> Location {
        let (mut steps, _) = follow(object, field);
        while steps.len() > 1
            && let Some(value) = get(object, &steps)
        {
            let key = steps.iter().rev().find_map(Step::key).unwrap_or_default();
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            let is_literal =
                |line: &str| [format!("{key}: {text}"), text.clone()].contains(&line.replace(['"', '\''], ""));
            let has_key = |line: &str| line.starts_with(&format!("{key}:"));
            let is_own = |line: &str| {
                is_literal(line) || (has_key(line) && line.contains(".Release.") && !line.contains(".Values"))
            };
            let found = self.line(object, &steps, is_own).or_else(|| self.value(object, &steps, value));
            if let Some(at) = found.or_else(|| self.line(object, &steps, has_key)) {
                return at;
            }
            steps.pop();
        }
        if let Some(template) = &self.template {
            return self.line(object, &[], |_| true).unwrap_or_else(|| template.at(0));
        }
        self.route_in_values(object).unwrap_or_else(|| self.release.clone())
    }
}

impl Templated {
    /// Where the values describe a route. A key that the route's name ends with is preferred.
    fn route_in_values(&self, object: &Value) -> Option<Location> {
        if !object.kind().ends_with("Route") {
            return None;
        }
        self.values.iter().rev().find_map(|values| {
            let mut routes = hidden::routes_in_values(&values.value, "");
            routes.sort_by_key(|route| !object.name().ends_with(route.rsplit('.').next().unwrap_or_default()));
            Some(values.locate(routes.first()?))
        })
    }

    /// The first line of the template that `is_it` accepts, after those with the object's kind and the parent fields.
    fn line(&self, object: &Value, steps: &[Step], is_it: impl Fn(&str) -> bool) -> Option<Location> {
        let template = self.template.as_ref()?;
        let kind = format!("kind: {}", object.kind());
        let mut lines = template.text.lines().zip(1..).skip_while(|(line, _)| line.trim_end() != kind).peekable();
        let keys: Vec<&str> = steps.iter().filter_map(Step::key).collect();
        for key in keys.split_last().map_or(&[][..], |(_, above)| above) {
            let start = format!("{key}:");
            while !lines.peek()?.0.trim().trim_start_matches("- ").starts_with(&start) {
                lines.next();
            }
        }
        let (_, line) = lines.find(|(line, _)| is_it(line.trim().trim_start_matches("- ")))?;
        Some(Location::new(template.name.clone(), line))
    }

    /// The place in the values that most likely gave the field at `steps` its value.
    fn value(&self, object: &Value, steps: &[Step], value: &Value) -> Option<Location> {
        let mut best = None;
        for values in self.values.iter() {
            visit(&values.value, &mut Vec::new(), &mut |there, candidate| {
                let shared = there.iter().rev().zip(steps.iter().rev()).take_while(|(a, b)| a == b);
                let shared_keys = shared.clone().filter_map(|(step, _)| step.key()).count();
                let is_equal = agrees(candidate, value);
                let is_distinctive =
                    candidate == value && (value.is_number() || value.as_str().is_some_and(|text| text.len() > 3));
                let is_plausible = shared_keys > 1 || (is_equal && shared_keys > 0) || is_distinctive;
                let keys = || there.iter().filter_map(Step::key);
                let likeness = Likeness {
                    is_equal,
                    is_for_routes: keys()
                        .any(|key| ["route", "gateway", "policy"].iter().any(|word| key.to_lowercase().contains(word))),
                    shared_keys: shared_keys.min(2),
                    names_the_object: keys().any(|key| object.name().ends_with(&format!("-{key}"))),
                    shared_steps: shared.count(),
                };
                if is_plausible && best.as_ref().is_none_or(|(highest, _, _)| likeness >= *highest) {
                    best = Some((likeness, values, path(there)));
                }
            });
        }
        best.map(|(_, values, field)| values.locate(&field))
    }
}

/// How well a place in a chart's values matches a rendered field. An earlier field outweighs all later ones.
#[derive(PartialEq, PartialOrd)]
struct Likeness {
    is_equal: bool,
    is_for_routes: bool,
    /// How many keys both paths end with, up to two.
    shared_keys: usize,
    names_the_object: bool,
    shared_steps: usize,
}

#[derive(Clone, PartialEq)]
enum Step {
    Key(String),
    Index(usize),
}

impl Step {
    fn key(&self) -> Option<&str> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }
}

/// The steps of as much of a field's path as exists, and the value there.
fn follow<'a>(mut value: &'a Value, mut field: &str) -> (Vec<Step>, &'a Value) {
    let mut steps = Vec::new();
    loop {
        field = field.trim_start_matches('.');
        let next = match value {
            Value::Array(items) => {
                field.strip_prefix('[').and_then(|rest| rest.split_once(']')).and_then(|(index, rest)| {
                    let index = index.parse().ok()?;
                    Some((Step::Index(index), items.get(index)?, rest))
                })
            }
            Value::Object(map) => map
                .iter()
                .filter_map(|(key, inner)| Some((Step::Key(key.clone()), inner, field.strip_prefix(key.as_str())?)))
                .filter(|(_, _, rest)| rest.len() < field.len() && (rest.is_empty() || rest.starts_with(['.', '['])))
                .min_by_key(|(_, _, rest)| rest.len()),
            _ => None,
        };
        let Some((step, inner, rest)) = next else { return (steps, value) };
        steps.push(step);
        value = inner;
        field = rest;
    }
}

fn get<'a>(value: &'a Value, steps: &[Step]) -> Option<&'a Value> {
    steps.iter().try_fold(value, |value, step| match step {
        Step::Key(key) => value.get(key),
        Step::Index(index) => value.get(index),
    })
}

fn path(steps: &[Step]) -> String {
    steps.iter().fold(String::new(), |path, step| match step {
        Step::Key(key) => field::join(&path, key),
        Step::Index(index) => format!("{path}[{index}]"),
    })
}

fn visit<'a>(value: &'a Value, steps: &mut Vec<Step>, see: &mut impl FnMut(&[Step], &'a Value)) {
    see(steps, value);
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (Step::Index(index), item));
    let entries = value.as_object().into_iter().flatten().map(|(key, item)| (Step::Key(key.clone()), item));
    for (step, inner) in items.chain(entries) {
        steps.push(step);
        visit(inner, steps, see);
        steps.pop();
    }
}

/// Whether what was written can have become what was rendered, which may have more keys, and variables filled.
fn agrees(written: &Value, rendered: &Value) -> bool {
    match (written, rendered) {
        (Value::Object(a), Value::Object(b)) => {
            !a.is_empty() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| a == b || agrees(a, b)))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| agrees(a, b)),
        (Value::String(text), _) if text.contains("${") || text.contains("{{") => {
            let start = text.split(['$', '{']).next().unwrap_or_default();
            let end = text.rsplit('}').next().unwrap_or_default();
            rendered.as_str().is_none_or(|rendered| {
                rendered.starts_with(start) && rendered.ends_with(end) || rendered.starts_with("gatelabBad")
            })
        }
        _ => written == rendered,
    }
}
