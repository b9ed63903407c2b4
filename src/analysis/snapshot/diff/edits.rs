//! The edits that turn one revision of the manifests into another.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;

use crate::analysis::snapshot::configuration::where_different;
use crate::model::finding::Location;
use crate::model::k8s::{Manifest, Manifests, ObjectKey, field, reference};
use crate::model::secrets::{self, Replacement};

/// Above this many pairs, the items of two lists are not searched for their likes.
const MOST_PAIRS: usize = 1 << 22;

/// How many fields a description lists.
const LISTED: usize = 3;

/// A change to one key of a spec or of a rule, or a whole rule or object that came or went.
pub struct Edit<'a> {
    /// The object before and after. It is absent on one side if it came or went.
    pub objects: [Option<&'a Manifest>; 2],
    /// For a rule, its place before and after.
    pub rules: [Option<usize>; 2],
    /// Such as `cors` or `backendRefs`. Empty for a whole rule or object.
    pub key: String,
    pub fields: Vec<FieldEdit<'a>>,
}

/// A field with two values, of which one may be null.
pub struct FieldEdit<'a> {
    pub paths: [String; 2],
    pub values: [&'a Value; 2],
}

pub struct Edits<'a> {
    pub list: Vec<Edit<'a>>,
    /// The later key of each object that has another name now.
    pub renamed: HashMap<ObjectKey, ObjectKey>,
}

fn key(manifest: &Manifest) -> ObjectKey {
    reference::key_of(&manifest.value)
}

/// How many of two mappings' entries are equal. A name counts for two.
fn likeness(a: &Value, b: &Value) -> usize {
    let equal = a.as_object().into_iter().flatten().filter(|(key, value)| b[key] == **value);
    equal.map(|(key, _)| if ["name", "matches", "listeners"].contains(&key.as_str()) { 2 } else { 1 }).sum()
}

/// Pairs the items of two lists: equal ones, then the most alike, then what is left if `is_same` agrees.
fn align(lists: [&[&Value]; 2], is_same: impl Fn([usize; 2], usize) -> bool) -> Vec<[Option<usize>; 2]> {
    let mut free = lists.map(|list| BTreeSet::from_iter(0..list.len()));
    let mut places = HashMap::<&Value, Vec<usize>>::new();
    lists[1].iter().enumerate().rev().for_each(|(index, item)| places.entry(item).or_default().push(index));
    let mut candidates: Vec<[usize; 2]> =
        lists[0].iter().enumerate().filter_map(|(index, item)| Some([index, places.get_mut(item)?.pop()?])).collect();
    let mut pairs = Vec::new();
    for round in 0..2 {
        for [before, after] in std::mem::take(&mut candidates) {
            if free[0].contains(&before) && free[1].remove(&after) {
                free[0].remove(&before);
                pairs.push([Some(before), Some(after)]);
            }
        }
        if round == 0 && free[0].len() * free[1].len() <= MOST_PAIRS {
            let alike = |[before, after]: [usize; 2]| likeness(lists[0][before], lists[1][after]);
            let all = free[0].iter().flat_map(|&before| free[1].iter().map(move |&after| [before, after]));
            candidates = all.filter(|&pair| is_same(pair, alike(pair))).collect();
            candidates.sort_by_cached_key(|&pair| Reverse(alike(pair)));
        }
    }
    let [gone, new] = free;
    pairs.extend(gone.into_iter().map(|index| [Some(index), None]).chain(new.into_iter().map(|it| [None, Some(it)])));
    pairs
}

fn aligned_items(values: [&Value; 2]) -> Vec<[Option<usize>; 2]> {
    let items = values.map(|list| Vec::from_iter(list.as_array().into_iter().flatten()));
    align([&items[0], &items[1]], |[before, after], likeness| likeness > 0 || before == after)
}

fn keys(values: [&Value; 2]) -> indexmap::IndexSet<&String> {
    values.into_iter().rev().filter_map(Value::as_object).flat_map(|map| map.keys()).collect()
}

fn is_alike_but_for_attachment(specs: [&Value; 2]) -> bool {
    let own = keys(specs).into_iter().filter(|key| *key != "parentRefs" && !key.starts_with("target"));
    own.into_iter().all(|key| specs[0][key] == specs[1][key])
}

fn is_same_duration(values: [&Value; 2]) -> bool {
    let [before, after] = values.map(|value| value.as_str()?.parse::<jiff::SignedDuration>().ok());
    before.is_some() && before == after
}

fn walk<'a>(paths: [String; 2], values: [&'a Value; 2], found: &mut Vec<FieldEdit<'a>>) {
    match values {
        [before, after] if before == after || is_same_duration(values) => {}
        [Value::Object(_), Value::Object(_)] => {
            for key in keys(values) {
                walk(paths.each_ref().map(|path| field::join(path, key)), values.map(|it| &it[key]), found);
            }
        }
        [Value::Array(_), Value::Array(_)] => {
            let known = found.len();
            for pair in aligned_items(values) {
                let path = |side: usize| pair[side].map_or(paths[side].clone(), |at| format!("{}[{at}]", paths[side]));
                let item = |side: usize| pair[side].map_or(&Value::Null, |at| &values[side][at]);
                walk([path(0), path(1)], [item(0), item(1)], found);
            }
            // Only the order is left to differ.
            found.extend((found.len() == known).then_some(FieldEdit { paths, values }));
        }
        _ => found.push(FieldEdit { paths, values }),
    }
}

impl<'a> Edits<'a> {
    pub fn between(revisions: [&'a Manifests; 2]) -> Self {
        let mut edits = Self { list: Vec::new(), renamed: HashMap::new() };
        let mut unpaired = BTreeMap::<&str, [Vec<&Manifest>; 2]>::new();
        for (side, own) in revisions.into_iter().enumerate() {
            for manifest in own.objects.iter().chain(own.support.values()) {
                match revisions[1 - side].get(&key(manifest)) {
                    Some(before) if side == 1 => edits.add_object([before, manifest]),
                    Some(_) => {}
                    None => unpaired.entry(&manifest.id.kind).or_default()[side].push(manifest),
                }
            }
        }
        for (kind, manifests) in unpaired {
            // Another Service is another backend, and another namespace holds other objects.
            let part = |manifest: &&'a Manifest| match kind {
                "Service" | "Namespace" => &manifest.value["metadata"],
                "Secret" => &manifest.value["metadata"]["annotations"],
                "ConfigMap" => &manifest.value["data"],
                _ => &manifest.value["spec"],
            };
            let parts = manifests.each_ref().map(|side| Vec::from_iter(side.iter().map(part)));
            let is_alone = parts.iter().all(|side| side.len() == 1);
            let is_same = |[before, after]: [usize; 2], likeness: usize| match kind {
                "Service" | "Namespace" | "Secret" | "ConfigMap" => false,
                "Gateway" => is_alone || likeness > 1,
                // What it is attached to may have been renamed too.
                _ if is_alike_but_for_attachment([parts[0][before], parts[1][after]]) => true,
                _ => 2 * likeness > parts[0][before].as_object().map_or(0, |spec| spec.len()),
            };
            for pair in align([&parts[0], &parts[1]], is_same) {
                match [0, 1].map(|side| pair[side].map(|index| manifests[side][index])) {
                    [Some(before), Some(after)] => {
                        edits.renamed.insert(key(before), key(after));
                        edits.add_object([before, after]);
                    }
                    objects => edits.add(objects, [None; 2], "", Default::default(), objects.map(spec_or_all)),
                }
            }
        }
        edits
    }

    fn add(
        &mut self,
        objects: [Option<&'a Manifest>; 2],
        rules: [Option<usize>; 2],
        key: &str,
        paths: [String; 2],
        values: [&'a Value; 2],
    ) {
        let mut fields = Vec::new();
        walk(paths, values, &mut fields);
        self.list.extend((!fields.is_empty()).then(|| Edit { objects, rules, key: key.into(), fields }));
    }

    fn add_object(&mut self, manifests: [&'a Manifest; 2]) {
        let (objects, values) = (manifests.map(Some), manifests.map(|manifest| &manifest.value));
        if values[0] == values[1] {
            return;
        }
        let spec = keys(values.map(|value| &value["spec"])).into_iter().map(|key| format!("spec.{key}"));
        let others = ["data", "apiVersion", "metadata.name", "metadata.namespace", "metadata.labels"].map(String::from);
        let form = (manifests[1].id.kind == "Secret").then(|| "metadata.annotations".into());
        for path in spec.chain(others).chain(form) {
            let parts = values.map(|value| field::get(value, &path).unwrap_or(&Value::Null));
            match path.as_str() {
                "spec.rules" if reference::is_route(&manifests[1].id.kind) => self.add_rules(objects, parts),
                _ => self.add(
                    objects,
                    [None; 2],
                    path.rsplit('.').next().unwrap_or_default(),
                    [path.clone(), path.clone()],
                    parts,
                ),
            }
        }
    }

    fn add_rules(&mut self, objects: [Option<&'a Manifest>; 2], lists: [&'a Value; 2]) {
        for rules in aligned_items(lists) {
            let paths = rules.map(|rule| rule.map_or("spec.rules".into(), |index| format!("spec.rules[{index}]")));
            let values = [0, 1].map(|side| rules[side].map_or(&Value::Null, |index| &lists[side][index]));
            if rules.contains(&None) {
                self.add(objects, rules, "", paths, values);
                continue;
            }
            for key in keys(values) {
                self.add(
                    objects,
                    rules,
                    key,
                    paths.each_ref().map(|it| field::join(it, key)),
                    values.map(|it| &it[key]),
                );
            }
            if rules[0] != rules[1] {
                let fields = vec![FieldEdit { paths, values }];
                self.list.push(Edit { objects, rules, key: Edit::MOVED.into(), fields });
            }
        }
    }

    /// An earlier object's key as it is now.
    pub fn later<'k>(&'k self, key: &'k ObjectKey) -> &'k ObjectKey {
        self.renamed.get(key).unwrap_or(key)
    }
}

fn spec_or_all(manifest: Option<&Manifest>) -> &Value {
    manifest.map_or(&Value::Null, |it| it.value.get("spec").unwrap_or(&it.value))
}

impl<'a> Edit<'a> {
    /// The key of an edit that gives a rule another place among the route's.
    pub const MOVED: &'static str = "(place)";

    /// The later side, unless the object is gone.
    pub fn side(&self) -> usize {
        usize::from(self.objects[1].is_some())
    }

    pub fn manifest(&self) -> &'a Manifest {
        self.objects[self.side()].expect("an edit has an object on one side")
    }

    pub fn object(&self, side: usize) -> Option<ObjectKey> {
        self.objects[side].map(key)
    }

    pub fn is_whole_object(&self) -> bool {
        self.objects.iter().any(Option::is_none)
    }

    /// Whether it touches a key of this name, at any depth.
    pub fn touches(&self, key: &str) -> bool {
        fn has(value: &Value, key: &str) -> bool {
            match value {
                Value::Object(map) => map.iter().any(|(own, value)| own == key || has(value, key)),
                Value::Array(items) => items.iter().any(|item| has(item, key)),
                _ => false,
            }
        }
        let names = |path: &str| path.split(['.', '[']).any(|part| part == key);
        self.key != Self::MOVED
            && self.fields.iter().any(|it| names(&it.paths[1]) || it.values.iter().any(|value| has(value, key)))
    }

    /// The field to point at, with the revision and the place that have its line. What was removed is in the earlier.
    pub fn place(&self, key: Option<&str>) -> (String, usize, Location) {
        let manifest = self.manifest();
        if self.is_whole_object() {
            let keys = || manifest.value["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
            let is_setting = |own: &&String| manifest.id.kind.ends_with("Policy") && !own.starts_with("target");
            let own = keys().find(|own| Some(own.as_str()) == key).or_else(|| keys().find(is_setting));
            let field = own.map_or("metadata.name".into(), |own| format!("spec.{own}"));
            return (field.clone(), self.side(), manifest.locate(&field));
        }
        let first = self.fields.iter().find(|field| !field.values[1].is_null()).unwrap_or(&self.fields[0]);
        let side = usize::from(!first.values[1].is_null());
        (first.paths[side].clone(), side, self.objects[side].unwrap_or(manifest).locate(&first.paths[side]))
    }

    pub fn describe(&self) -> String {
        match self.objects {
            [None, _] => return "was added".into(),
            [_, None] => return "was removed".into(),
            _ if self.manifest().id.kind == "Secret" => return "has other data".into(),
            _ if self.key == Self::MOVED => return format!("has {} in another place", self.fields[0].paths[1]),
            _ => {}
        }
        let line = |FieldEdit { paths, values }: &FieldEdit<'_>| {
            // Text is masked by `where_different`. A mapping is masked first, while its quotes are still there.
            let shown = values.map(|value| match value {
                Value::String(text) => text.clone(),
                other => {
                    let mut masked = other.clone();
                    secrets::mask_document(&mut masked, Replacement::Name);
                    masked.to_string().replace('"', "").replace(',', ", ")
                }
            });
            let [before, after] = where_different([&shown[0], &shown[1]]);
            let [old, new] = paths.each_ref().map(|path| path.trim_start_matches("spec."));
            match values.map(Value::is_null) {
                [true, _] => format!("gains {new}: {after}"),
                [_, true] => format!("loses {old}: {before}"),
                _ => format!("changes {new} from {before} to {after}"),
            }
        };
        let more = (self.fields.len() > LISTED).then(|| format!("and {} more", self.fields.len() - LISTED));
        Vec::from_iter(self.fields.iter().take(LISTED).map(line).chain(more)).join("; ")
    }
}
