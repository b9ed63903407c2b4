//! The edits that neither a request nor Envoy's configuration can show, since a stand-in or an adaptation takes the
//! place of what they change.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use super::edit::{Edit, FieldEdit};
use super::edits::Edits;
use crate::analysis::envoy_gateway::{policies, references};
use crate::analysis::prepare::Desired;
use crate::model::finding::{Code, ObjectName};
use crate::model::k8s::reference::{Role, key_of};
use crate::model::k8s::{Manifest, ObjectKey, field};
use crate::model::pair::{Pair, Side};

/// The fields of each kind that never reach Envoy in a sandbox, beside those that were adapted, and the reason.
const UNSEEN: [(&str, &[&str], &str); 6] = [
    ("Secret", &["data", "metadata.annotations"], "a Secret's data never goes into the sandbox"),
    ("ConfigMap", &["data.ca.crt", "data.ca.crl", "data.jwks"], "the sandbox has its own keys in its place"),
    ("Service", &["spec.selector", "spec.ports", "spec.externalName"], "a stand-in answers for the Service"),
    ("Backend", &["spec.endpoints", "spec.fallback"], "a stand-in answers for the Backend"),
    ("EnvoyProxy", &["spec.provider", "spec.concurrency"], "the sandbox runs the proxies in its own way"),
    (
        "Gateway",
        &["spec.infrastructure.labels", "spec.infrastructure.annotations"],
        "it goes on the proxy's Service and pods",
    ),
];

/// What the API server fills into the fields of `UNSEEN`.
const DEFAULTS: [(&str, &str); 4] =
    [("protocol", "TCP"), ("type", "Kubernetes"), ("fallback", "false"), ("shared", "false")];

pub struct Hidden<'a> {
    revisions: Pair<&'a Desired>,
    edits: &'a Edits<'a>,
    /// The fields that were adapted, by object, each with the reason.
    adapted: Pair<HashMap<&'a ObjectName, Vec<(&'a str, &'a str)>>>,
}

/// Whether one path is the other, or leads to it.
fn overlaps(a: &str, b: &str) -> bool {
    let leads =
        |a: &str, b: &str| b.strip_prefix(a).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
    leads(a, b) || leads(b, a)
}

fn is_immaterial(field: &FieldEdit<'_>) -> bool {
    let is_default = |(key, value): &(&str, &str)| {
        field.paths.after.ends_with(&format!(".{key}"))
            && field.values.iter().all(|it| it.is_null() || it.to_string().trim_matches('"') == *value)
    };
    let is_reordered = field.values.iter().all(|value| value.is_array());
    is_reordered || DEFAULTS.iter().any(is_default)
}

impl<'a> Hidden<'a> {
    pub fn new(revisions: Pair<&'a Desired>, edits: &'a Edits<'a>) -> Self {
        let adapted = revisions.map(|desired| {
            let mut fields = HashMap::<&ObjectName, Vec<(&str, &str)>>::new();
            for note in desired.findings.iter().filter(|finding| finding.code == Code::Adapted) {
                let Some((object, field)) = note.object.as_ref().zip(note.field.as_deref()) else { continue };
                fields.entry(object).or_default().push((field, &note.message));
            }
            fields
        });
        Self { revisions, edits, adapted }
    }

    /// The fields of an object that the sandbox does not run as written, each with the reason.
    fn fields(&self, side: Side, manifest: &Manifest) -> Vec<(&'a str, String)> {
        let unseen = UNSEEN.iter().filter(|(kind, ..)| *kind == manifest.id.kind);
        let unseen = unseen.flat_map(|(_, fields, why)| fields.iter().map(|field| (*field, (*why).to_owned())));
        let of_policies = policies::of_kind(&manifest.id.kind).filter_map(|feature| feature.unseen_field());
        let unseen = unseen.chain(of_policies.map(|it| (it.field, it.reason.to_owned())));
        let adapted = self.adapted[side].get(&ObjectName::from(&manifest.id)).into_iter().flatten();
        adapted.map(|(field, how)| (*field, format!("the sandbox adapts {field} ({how})"))).chain(unseen).collect()
    }

    /// What an object refers to, where all that it could refer to looks alike in a sandbox.
    fn called(&self, side: Side, manifest: &Manifest, under: &str) -> BTreeSet<(ObjectKey, String)> {
        let is_stood_in =
            |role: Role| !matches!(role, Role::Parent | Role::Target | Role::Filter | Role::Proxy | Role::Backend);
        let all = references(&manifest.value).into_iter().filter(|it| is_stood_in(it.role) && it.field.contains(under));
        all.map(|it| {
            (if side == Side::Before { self.edits.later(&it.to).clone() } else { it.to }, it.value["port"].to_string())
        })
        .collect()
    }

    /// Whether an edit only gives an object, or a reference to one, its new name or place.
    pub fn is_renaming(&self, edit: &Edit<'_>) -> bool {
        let follows = |field: &FieldEdit<'_>| {
            self.edits
                .renamed
                .iter()
                .any(|(old, new)| field.values.before == &old.name && field.values.after == &new.name)
        };
        edit.key == Edit::MOVED || edit.fields.iter().all(|field| follows(field) || is_immaterial(field))
    }

    /// Why the edit could not be tested, if it could not.
    pub fn reason(&self, edit: &Edit<'_>) -> Option<String> {
        let Some(manifests) = edit.objects.both() else { return self.of_whole_object(edit) };
        for side in Side::BOTH {
            let manifest = manifests[side];
            let edited = || edit.fields.iter().filter(|field| !is_immaterial(field));
            let is_edited = |hidden: &str| {
                field::get(&manifest.value, hidden).is_some() && edited().any(|it| overlaps(&it.paths[side], hidden))
            };
            if let Some((_, why)) = self.fields(side, manifest).into_iter().find(|(field, _)| is_edited(field)) {
                return Some(why);
            }
        }
        let under = format!("spec.{}", edit.key);
        let called = Pair::from_fn(|side| self.called(side, manifests[side], &under));
        called.differs().then(|| "stand-ins take the place of what it refers to, before and after".into())
    }

    fn of_whole_object(&self, edit: &Edit<'_>) -> Option<String> {
        let side = edit.side();
        let manifest = edit.manifest();
        let key = key_of(&manifest.value);
        let other = self.revisions[side.other()];
        if key.group.is_empty() || key.kind == "Backend" {
            let is_wanted = other.data.iter().any(|data| data.key == key) || other.services.contains_key(&key);
            return (side == Side::Before && is_wanted)
                .then(|| "it is still referred to, so a stand-in took its place".into());
        }
        // What another object of its kind held, or holds now, was only moved.
        let others = || other.manifests.of_kind(&key.kind);
        let is_moved = |field: &str, value: &Value| others().any(|it| field::get(&it.value, field) == Some(value));
        let is_new = |field: &str| field::get(&manifest.value, field).is_some_and(|value| !is_moved(field, value));
        self.fields(side, manifest).into_iter().find(|(field, _)| is_new(field)).map(|(_, why)| why)
    }
}
