//! One edit between two revisions of the manifests: where it is, and how to say it.

use itertools::Itertools;
use serde_json::Value;

use crate::analysis::envoy_gateway::access_control;
use crate::analysis::snapshot::configuration::where_different;
use crate::model::finding::Location;
use crate::model::k8s::reference::{is_policy, key_of};
use crate::model::k8s::{Manifest, ObjectKey};
use crate::model::pair::{Pair, Side};
use crate::model::secrets::{self, Replacement};

/// How many fields a description lists.
const LISTED: usize = 3;

/// A change to one key of a spec or of a rule, or a whole rule or object that was added or removed.
pub struct Edit<'a> {
    /// One side lacks the object if it was added or removed.
    pub objects: Pair<Option<&'a Manifest>>,
    /// For an edit to a rule, that rule's index.
    pub rules: Pair<Option<usize>>,
    /// Such as `cors` or `backendRefs`. Empty for a whole rule or object.
    pub key: String,
    pub fields: Vec<FieldEdit<'a>>,
}

/// A field with two values, of which one may be null.
pub struct FieldEdit<'a> {
    pub paths: Pair<String>,
    pub values: Pair<&'a Value>,
}

/// The line that a finding about an edit points at.
pub struct Place {
    pub field: String,
    /// What was removed has its line in the earlier revision.
    pub side: Side,
    pub location: Location,
}

impl<'a> Edit<'a> {
    /// The key of an edit that gives a rule another index.
    pub const MOVED: &'static str = "(place)";

    /// The key of an edit to labels and annotations that nothing is known to read.
    pub const DESCRIPTIVE: &'static str = "(metadata)";

    pub fn is_descriptive(&self) -> bool {
        self.key == Self::DESCRIPTIVE
    }

    /// Whether it is to a field that decides who gets through, or to where such a field applies.
    pub fn is_access_control(&self) -> bool {
        let kind = &self.manifest().id.kind;
        if self.is_whole_object() || self.key.starts_with("target") || self.key == "mergeType" {
            return self.objects.iter().flatten().any(|manifest| access_control::is_set_by(&manifest.value));
        }
        let is_within = |field: &FieldEdit<'_>| {
            Side::BOTH.into_iter().any(|side| access_control::is_within(kind, &field.paths[side], field.values[side]))
        };
        self.fields.iter().any(is_within)
    }

    /// The later side, unless the object was removed.
    pub fn side(&self) -> Side {
        if self.objects.after.is_some() { Side::After } else { Side::Before }
    }

    pub fn manifest(&self) -> &'a Manifest {
        self.objects[self.side()].expect("an edit has an object on one side")
    }

    pub fn object(&self, side: Side) -> Option<ObjectKey> {
        self.objects[side].map(|manifest| key_of(&manifest.value))
    }

    pub fn is_whole_object(&self) -> bool {
        self.objects.both().is_none()
    }

    pub fn is_in_a_rule(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Whether it touches a key of this name, at any depth.
    pub fn touches(&self, key: &str) -> bool {
        let is_touched = |field: &FieldEdit<'_>| {
            field.paths.after.split(['.', '[']).any(|part| part == key)
                || field.values.iter().any(|value| has_key(value, key))
        };
        self.key != Self::MOVED && self.fields.iter().any(is_touched)
    }

    /// In an object that was added or removed, it is the spec's `key` if the object has that.
    pub fn place(&self, key: Option<&str>) -> Place {
        let manifest = self.manifest();
        if self.is_whole_object() {
            let keys = || manifest.value["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
            let is_setting = |own: &&String| is_policy(&manifest.id.kind) && !own.starts_with("target");
            let own = keys().find(|own| Some(own.as_str()) == key).or_else(|| keys().find(is_setting));
            let field = own.map_or("metadata.name".into(), |own| format!("spec.{own}"));
            return Place { location: manifest.locate(&field), side: self.side(), field };
        }
        let (edit, side) = match self.fields.iter().find(|field| !field.values.after.is_null()) {
            Some(edit) => (edit, Side::After),
            None => (&self.fields[0], Side::Before),
        };
        let field = edit.paths[side].clone();
        Place { location: self.objects[side].unwrap_or(manifest).locate(&field), side, field }
    }

    /// What follows the object's name in a sentence, such as `was added`.
    pub fn describe(&self) -> String {
        if self.objects.before.is_none() {
            "was added".into()
        } else if self.objects.after.is_none() {
            "was removed".into()
        } else if self.manifest().id.kind == "Secret" {
            "has other data".into()
        } else if self.key == Self::MOVED {
            format!("has {} in another place", self.fields[0].paths.after)
        } else {
            let more = (self.fields.len() > LISTED).then(|| format!("and {} more", self.fields.len() - LISTED));
            self.fields.iter().take(LISTED).map(FieldEdit::describe).chain(more).join("; ")
        }
    }
}

impl FieldEdit<'_> {
    fn describe(&self) -> String {
        let texts = self.values.map(on_one_line);
        let Pair { before, after } = where_different(texts.as_ref().map(String::as_str));
        let paths = self.paths.as_ref().map(|path| path.trim_start_matches("spec."));
        if self.values.before.is_null() {
            format!("gains {}: {after}", paths.after)
        } else if self.values.after.is_null() {
            format!("loses {}: {before}", paths.before)
        } else {
            format!("changes {} from {before} to {after}", paths.after)
        }
    }
}

/// A text is masked later, by `where_different`. A mapping is masked here, while its quotes are still there.
fn on_one_line(value: &Value) -> String {
    if let Value::String(text) = value {
        return text.clone();
    }
    let mut masked = value.clone();
    secrets::mask_document(&mut masked, Replacement::Name);
    masked.to_string().replace('"', "").replace(',', ", ")
}

fn has_key(value: &Value, key: &str) -> bool {
    match value {
        Value::Object(map) => map.iter().any(|(own, value)| own == key || has_key(value, key)),
        Value::Array(items) => items.iter().any(|item| has_key(item, key)),
        _ => false,
    }
}
