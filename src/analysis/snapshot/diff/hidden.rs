//! The edits that neither a request nor Envoy's configuration can show, since a stand-in or an adaptation takes the
//! place of what they change.

use std::collections::{BTreeSet, HashMap};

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
    ("Secret", &["data", "type", "metadata.annotations"], "a Secret's data never goes into the sandbox"),
    (
        "ConfigMap",
        &["data.ca.crt", "data.ca.crl", "data.jwks", "binaryData"],
        "the sandbox has its own keys in its place",
    ),
    ("Service", &["spec"], "a stand-in answers for the Service"),
    ("Backend", &["spec.endpoints", "spec.fallback"], "a stand-in answers for the Backend"),
    ("EnvoyProxy", &["spec.provider", "spec.concurrency"], "the sandbox runs the proxies in its own way"),
    (
        "Gateway",
        &["spec.infrastructure.labels", "spec.infrastructure.annotations"],
        "it goes on the proxy's Service and pods",
    ),
];

/// The default values that the API server fills in under the fields of `UNSEEN`.
const DEFAULTS: [(&str, &str); 9] = [
    ("protocol", "TCP"),
    ("type", "Kubernetes"),
    ("type", "ClusterIP"),
    ("sessionAffinity", "None"),
    ("fallback", "false"),
    ("shared", "false"),
    ("from", "Same"),
    ("namespaces", r#"{"from":"Same"}"#),
    ("allowedRoutes", r#"{"namespaces":{"from":"Same"}}"#),
];

pub struct Hidden<'a> {
    revisions: Pair<&'a Desired>,
    edits: &'a Edits<'a>,
    adapted: Pair<HashMap<&'a ObjectName, Vec<Adaptation<'a>>>>,
}

/// A field that gatelab changed so that its object can run in a sandbox.
struct Adaptation<'a> {
    field: &'a str,
    how: &'a str,
}

/// A field that the sandbox does not run as written.
struct HiddenField<'a> {
    field: &'a str,
    reason: String,
}

fn adaptations_by_object(desired: &Desired) -> HashMap<&ObjectName, Vec<Adaptation<'_>>> {
    let mut by_object = HashMap::<_, Vec<_>>::new();
    for note in desired.findings.iter().filter(|finding| finding.code == Code::Adapted) {
        if let Some(object) = &note.object
            && let Some(field) = &note.field
        {
            by_object.entry(object).or_default().push(Adaptation { field, how: &note.message });
        }
    }
    by_object
}

/// Whether one path is the other, or leads to it.
fn overlaps(a: &str, b: &str) -> bool {
    field::is_within(a, b) || field::is_within(b, a)
}

/// Whether an edit only reorders a list, or only adds or removes a default value.
pub fn has_no_effect(field: &FieldEdit<'_>) -> bool {
    let is_default = |(key, value): &(&str, &str)| {
        field.paths.after.ends_with(&format!(".{key}"))
            && field.values.iter().all(|it| it.is_null() || it.to_string().trim_matches('"') == *value)
    };
    let is_reordered = field.values.iter().all(|value| value.is_array());
    is_reordered || DEFAULTS.iter().any(is_default)
}

impl<'a> Hidden<'a> {
    pub fn new(revisions: Pair<&'a Desired>, edits: &'a Edits<'a>) -> Self {
        Self { revisions, edits, adapted: revisions.map(adaptations_by_object) }
    }

    fn hidden_fields(&self, side: Side, manifest: &Manifest) -> Vec<HiddenField<'a>> {
        let mut hidden = Vec::new();
        let adaptations = self.adapted[side].get(&ObjectName::from(&manifest.id));
        for &Adaptation { field, how } in adaptations.into_iter().flatten() {
            hidden.push(HiddenField { field, reason: format!("the sandbox adapts {field} ({how})") });
        }
        for (kind, fields, reason) in UNSEEN {
            if kind == manifest.id.kind {
                hidden.extend(fields.iter().map(|field| HiddenField { field, reason: reason.into() }));
            }
        }
        for unseen in policies::of_kind(&manifest.id.kind).filter_map(|feature| feature.unseen_field()) {
            hidden.push(HiddenField { field: unseen.field, reason: unseen.reason.to_owned() });
        }
        hidden
    }

    /// The objects and ports that a field refers to, where stand-ins replace them and so make them all behave alike.
    /// A renamed object is given by its later name.
    fn replaced_references(&self, side: Side, manifest: &Manifest, under: &str) -> BTreeSet<(ObjectKey, String)> {
        let desired = self.revisions[side];
        let mut replaced = BTreeSet::new();
        for reference in references(&manifest.value) {
            let is_visible = match reference.role {
                Role::Filter | Role::Backend => true,
                Role::Parent => desired.manifests.get(&reference.to).is_some(),
                Role::Target => {
                    desired.objects.contains_key(&reference.to) || desired.services.contains_key(&reference.to)
                }
                // Much of an EnvoyProxy is replaced, so another one may differ in what no sandbox shows.
                _ => false,
            };
            if is_visible || !overlaps(&reference.field, under) {
                continue;
            }
            let key = match side {
                Side::Before => self.edits.later(&reference.to).clone(),
                Side::After => reference.to,
            };
            replaced.insert((key, format!("{} {}", reference.value["port"], reference.value["sectionName"])));
        }
        replaced
    }

    /// Whether an edit only gives an object, or a reference to one, its new name or place.
    pub fn is_renaming(&self, edit: &Edit<'_>) -> bool {
        let follows_a_rename = |field: &FieldEdit<'_>| {
            let mut renamed = self.edits.renamed.iter();
            renamed.any(|(old, new)| field.values.before == &old.name && field.values.after == &new.name)
        };
        edit.key == Edit::MOVED || edit.fields.iter().all(follows_a_rename)
    }

    /// Why the edit could not be tested, if it could not.
    pub fn reason(&self, edit: &Edit<'_>) -> Option<String> {
        let Some(manifests) = edit.objects.both() else { return self.of_whole_object(edit) };
        let edited: Vec<_> = edit.fields.iter().filter(|field| !has_no_effect(field)).collect();
        if edit.key == "annotations" && manifests.after.id.kind != "Secret" {
            return Some("the annotation is for another controller, or for a filter of your own".into());
        }
        if edit.key == "gatewayClassName" && !self.is_renaming(edit) {
            return Some("another class gives the Gateway other proxies, and most likely another address".into());
        }
        for side in Side::BOTH {
            for hidden in self.hidden_fields(side, manifests[side]) {
                let is_present = field::get(&manifests[side].value, hidden.field).is_some();
                if is_present && edited.iter().any(|edited| overlaps(&edited.paths[side], hidden.field)) {
                    return Some(hidden.reason);
                }
            }
        }
        let under = format!("spec.{}", edit.key);
        let replaced = Pair::from_fn(|side| self.replaced_references(side, manifests[side], &under));
        let (key, _) = replaced.after.symmetric_difference(&replaced.before).next()?;
        Some(format!("{key} is not in the sandbox as it is in your cluster"))
    }

    /// Why adding or removing an object could not be tested, if it could not.
    fn of_whole_object(&self, edit: &Edit<'_>) -> Option<String> {
        let side = edit.side();
        let manifest = edit.manifest();
        let key = key_of(&manifest.value);
        let other = self.revisions[side.other()];
        if key.group.is_empty() || key.kind == "Backend" {
            let is_referred_to = other.data.iter().any(|data| data.key == key) || other.services.contains_key(&key);
            if is_referred_to && other.manifests.get(&key).is_none() {
                return Some("both revisions refer to it, and a stand-in takes its place".into());
            }
            return None;
        }
        for hidden in self.hidden_fields(side, manifest) {
            let Some(value) = field::get(&manifest.value, hidden.field) else { continue };
            // A value that an object of the same kind has in the other revision was only moved.
            let was_moved =
                other.manifests.of_kind(&key.kind).any(|it| field::get(&it.value, hidden.field) == Some(value));
            if !was_moved {
                return Some(hidden.reason);
            }
        }
        None
    }
}
