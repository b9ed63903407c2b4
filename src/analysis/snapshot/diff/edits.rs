//! Finds the edits that turn one revision of the manifests into another.

use std::collections::{BTreeMap, HashMap, HashSet};

use indexmap::IndexSet;
use serde_json::Value;

use super::align::{Indexes, align, align_items};
use super::edit::{Edit, FieldEdit};
use crate::model::k8s::reference::{is_route, key_of};
use crate::model::k8s::{Manifest, Manifests, Object, ObjectKey, field};
use crate::model::pair::{Pair, Side};

pub struct Edits<'a> {
    pub list: Vec<Edit<'a>>,
    /// The later key of each object that has another name now.
    pub renamed: HashMap<ObjectKey, ObjectKey>,
    /// The names of the labels that some selector reads.
    selected_labels: HashSet<&'a str>,
}

/// How the annotations begin that other controllers or Envoy's filters act on.
const ACTIVE_ANNOTATIONS: [&str; 4] =
    ["external-dns.", "cert-manager.io/", "acme.cert-manager.io/", "gateway.envoyproxy.io/"];

/// How the labels begin that only say what made an object, or that are about its pods.
const DESCRIPTIVE_LABELS: [&str; 5] = [
    "app.kubernetes.io/",
    "helm.sh/",
    "kustomize.toolkit.fluxcd.io/",
    "argocd.argoproj.io/",
    "pod-security.kubernetes.io/",
];

type Objects<'a> = Pair<Option<&'a Manifest>>;

impl<'a> Edits<'a> {
    pub fn between(revisions: Pair<&'a Manifests>) -> Self {
        let mut edits = Self { list: Vec::new(), renamed: HashMap::new(), selected_labels: HashSet::new() };
        for manifest in revisions.into_iter().flat_map(|manifests| &manifests.objects) {
            find_selected_labels(&manifest.value["spec"], &mut edits.selected_labels);
        }
        let mut unpaired = BTreeMap::<&str, Pair<Vec<&Manifest>>>::new();
        for side in Side::BOTH {
            for manifest in revisions[side].objects.iter().chain(revisions[side].support.values()) {
                match (side, revisions[side.other()].get(&key_of(&manifest.value))) {
                    (Side::Before, Some(_)) => {}
                    (Side::After, Some(before)) => edits.add_object(Pair::new(before, manifest)),
                    (_, None) => unpaired.entry(&manifest.id.kind).or_default()[side].push(manifest),
                }
            }
        }
        for (kind, manifests) in unpaired {
            edits.add_unpaired(kind, &manifests);
        }
        edits
    }

    /// An earlier object's key as it is now.
    pub fn later<'k>(&'k self, key: &'k ObjectKey) -> &'k ObjectKey {
        self.renamed.get(key).unwrap_or(key)
    }

    /// For the objects of one kind whose names only one revision has. Each was renamed, added or removed.
    fn add_unpaired(&mut self, kind: &str, manifests: &Pair<Vec<&'a Manifest>>) {
        let contents = manifests.as_ref().map(|side| Vec::from_iter(side.iter().map(|it| content(kind, &it.value))));
        let is_alone = contents.iter().all(|side| side.len() == 1);
        let may_be_renamed = |indexes: Pair<usize>, likeness: usize| {
            let specs = Pair::from_fn(|side| contents[side][indexes[side]]);
            match kind {
                "Service" | "Namespace" | "Secret" | "ConfigMap" => false,
                "Gateway" => is_alone || likeness > 1,
                // What it is attached to may have been renamed too.
                _ if is_equal_but_for_attachment(specs) => true,
                _ => 2 * likeness > specs.before.as_object().map_or(0, |spec| spec.len()),
            }
        };
        for indexes in align(contents.as_ref().map(Vec::as_slice), may_be_renamed) {
            let objects = Pair::from_fn(|side| indexes[side].map(|index| manifests[side][index]));
            match objects.both() {
                Some(both) => {
                    self.renamed.insert(key_of(&both.before.value), key_of(&both.after.value));
                    self.add_object(both);
                }
                None => self.add(objects, Pair::default(), "", Pair::default(), objects.map(spec_or_all)),
            }
        }
    }

    /// Adds an edit if the values differ.
    fn add(&mut self, objects: Objects<'a>, rules: Indexes, key: &str, paths: Pair<String>, values: Pair<&'a Value>) {
        let mut fields = Vec::new();
        find_edited_fields(paths, values, &mut fields);
        if !fields.is_empty() {
            self.list.push(Edit { objects, rules, key: key.into(), fields });
        }
    }

    fn add_object(&mut self, manifests: Pair<&'a Manifest>) {
        let values = manifests.map(|manifest| &manifest.value);
        if !values.differs() {
            return;
        }
        let kind = &manifests.after.id.kind;
        let mut paths: Vec<String> =
            keys(values.map(|it| &it["spec"])).iter().map(|key| format!("spec.{key}")).collect();
        paths.extend(
            ["data", "binaryData", "type", "apiVersion", "metadata.name", "metadata.namespace"].map(String::from),
        );
        self.add_metadata(manifests);
        for path in paths {
            let parts = values.map(|value| field::get(value, &path).unwrap_or(&Value::Null));
            if path == "spec.rules" && is_route(kind) {
                self.add_rules(manifests.map(Some), parts);
            } else {
                let key = path.rsplit('.').next().unwrap_or_default();
                self.add(manifests.map(Some), Pair::default(), key, Pair::from_fn(|_| path.clone()), parts);
            }
        }
    }

    /// The labels and annotations that something reads make one edit each, and all the others a third.
    fn add_metadata(&mut self, manifests: Pair<&'a Manifest>) {
        let kind = manifests.after.id.kind.as_str();
        let mut by_key = BTreeMap::<&str, Vec<FieldEdit<'a>>>::new();
        for part in ["labels", "annotations"] {
            let maps = manifests.map(|manifest| &manifest.value["metadata"][part]);
            for name in keys(maps) {
                let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
                let is_read = if part == "labels" {
                    // Gateways and NetworkPolicies that are not in the input select namespaces too.
                    self.selected_labels.contains(name.as_str())
                        || (kind == "Namespace" && !starts_with(&DESCRIPTIVE_LABELS))
                } else {
                    // A Secret's annotations stand for its data.
                    kind == "Secret" || starts_with(&ACTIVE_ANNOTATIONS)
                };
                let fields = by_key.entry(if is_read { part } else { Edit::DESCRIPTIVE }).or_default();
                find_edited_fields(
                    Pair::from_fn(|_| format!("metadata.{part}.{name}")),
                    maps.map(|map| &map[name]),
                    fields,
                );
            }
        }
        for (key, fields) in by_key.into_iter().filter(|(_, fields)| !fields.is_empty()) {
            self.list.push(Edit { objects: manifests.map(Some), rules: Pair::default(), key: key.into(), fields });
        }
    }

    fn add_rules(&mut self, objects: Objects<'a>, lists: Pair<&'a Value>) {
        for rules in align_items(lists) {
            let paths = rules.map(|rule| item_path("spec.rules", rule));
            let values = Pair::from_fn(|side| item(lists[side], rules[side]));
            if rules.both().is_none() {
                self.add(objects, rules, "", paths, values);
                continue;
            }
            for key in keys(values) {
                self.add(objects, rules, key, paths.as_ref().map(|it| field::join(it, key)), values.map(|it| &it[key]));
            }
            if rules.differs() {
                let fields = vec![FieldEdit { paths, values }];
                self.list.push(Edit { objects, rules, key: Edit::MOVED.into(), fields });
            }
        }
    }
}

fn find_selected_labels<'a>(value: &'a Value, found: &mut HashSet<&'a str>) {
    for item in value.as_array().into_iter().flatten() {
        find_selected_labels(item, found);
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        match key.as_str() {
            "matchLabels" => found.extend(value.as_object().into_iter().flat_map(|it| it.keys().map(String::as_str))),
            "matchExpressions" => found.extend(value.items("").iter().map(|it| it.text("/key"))),
            _ => find_selected_labels(value, found),
        }
    }
}

/// The part by which an object is known again under another name.
fn content<'v>(kind: &str, object: &'v Value) -> &'v Value {
    match kind {
        // These are never renamed: another Service is another backend, and another namespace holds other objects.
        "Service" | "Namespace" => &object["metadata"],
        // A Secret's annotations stand for its data.
        "Secret" => &object["metadata"]["annotations"],
        "ConfigMap" => &object["data"],
        _ => &object["spec"],
    }
}

fn spec_or_all(manifest: Option<&Manifest>) -> &Value {
    manifest.map_or(&Value::Null, |it| it.value.get("spec").unwrap_or(&it.value))
}

/// The keys of two mappings, in the later one's order.
fn keys(values: Pair<&Value>) -> IndexSet<&String> {
    values.into_iter().rev().filter_map(Value::as_object).flat_map(|map| map.keys()).collect()
}

fn item(list: &Value, index: Option<usize>) -> &Value {
    index.map_or(&Value::Null, |index| &list[index])
}

fn item_path(list: &str, index: Option<usize>) -> String {
    index.map_or(list.into(), |index| format!("{list}[{index}]"))
}

fn is_equal_but_for_attachment(specs: Pair<&Value>) -> bool {
    let is_attachment = |key: &str| key == "parentRefs" || key.starts_with("target");
    keys(specs).into_iter().all(|key| is_attachment(key) || specs.before[key] == specs.after[key])
}

fn is_same_duration(values: Pair<&Value>) -> bool {
    let durations = values.map(|value| value.as_str()?.parse::<jiff::SignedDuration>().ok());
    durations.both().is_some_and(|durations| !durations.differs())
}

fn find_edited_fields<'a>(paths: Pair<String>, values: Pair<&'a Value>, found: &mut Vec<FieldEdit<'a>>) {
    if !values.differs() || is_same_duration(values) {
        return;
    }
    match (values.before, values.after) {
        (Value::Object(_), Value::Object(_)) => {
            for key in keys(values) {
                find_edited_fields(paths.as_ref().map(|path| field::join(path, key)), values.map(|it| &it[key]), found);
            }
        }
        (Value::Array(_), Value::Array(_)) => {
            let known = found.len();
            for indexes in align_items(values) {
                let item_paths = Pair::from_fn(|side| item_path(&paths[side], indexes[side]));
                find_edited_fields(item_paths, Pair::from_fn(|side| item(values[side], indexes[side])), found);
            }
            let is_only_reordered = found.len() == known;
            if is_only_reordered {
                found.push(FieldEdit { paths, values });
            }
        }
        _ => found.push(FieldEdit { paths, values }),
    }
}
