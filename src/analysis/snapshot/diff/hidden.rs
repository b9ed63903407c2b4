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

/// The default values that the API server fills in under the fields of `UNSEEN`.
const DEFAULTS: [(&str, &str); 4] =
    [("protocol", "TCP"), ("type", "Kubernetes"), ("fallback", "false"), ("shared", "false")];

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
    let leads =
        |a: &str, b: &str| b.strip_prefix(a).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
    leads(a, b) || leads(b, a)
}

/// Whether an edit only reorders a list, or only adds or removes a default value.
fn has_no_effect(field: &FieldEdit<'_>) -> bool {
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
        let mut replaced = BTreeSet::new();
        for reference in references(&manifest.value) {
            let is_visible =
                matches!(reference.role, Role::Parent | Role::Target | Role::Filter | Role::Proxy | Role::Backend);
            if is_visible || !reference.field.contains(under) {
                continue;
            }
            let key = match side {
                Side::Before => self.edits.later(&reference.to).clone(),
                Side::After => reference.to,
            };
            replaced.insert((key, reference.value["port"].to_string()));
        }
        replaced
    }

    /// Whether an edit only gives an object, or a reference to one, its new name or place.
    pub fn is_renaming(&self, edit: &Edit<'_>) -> bool {
        let follows_a_rename = |field: &FieldEdit<'_>| {
            let mut renamed = self.edits.renamed.iter();
            renamed.any(|(old, new)| field.values.before == &old.name && field.values.after == &new.name)
        };
        edit.key == Edit::MOVED || edit.fields.iter().all(|field| follows_a_rename(field) || has_no_effect(field))
    }

    /// Why the edit could not be tested, if it could not.
    pub fn reason(&self, edit: &Edit<'_>) -> Option<String> {
        let Some(manifests) = edit.objects.both() else { return self.of_whole_object(edit) };
        let edited: Vec<_> = edit.fields.iter().filter(|field| !has_no_effect(field)).collect();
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
        replaced.differs().then(|| "stand-ins take the place of what it refers to, before and after".into())
    }

    /// Why adding or removing an object could not be tested, if it could not.
    fn of_whole_object(&self, edit: &Edit<'_>) -> Option<String> {
        let side = edit.side();
        let manifest = edit.manifest();
        let key = key_of(&manifest.value);
        let other = self.revisions[side.other()];
        if key.group.is_empty() || key.kind == "Backend" {
            let was_removed = side == Side::Before;
            let is_referred_to = other.data.iter().any(|data| data.key == key) || other.services.contains_key(&key);
            if was_removed && is_referred_to {
                return Some("it is still referred to, so a stand-in took its place".into());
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
