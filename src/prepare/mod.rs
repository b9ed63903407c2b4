//! What a sandbox needs so that users' objects can work in it: stand-ins for what is missing, and changes to what
//! cannot work there. A ReferenceGrant is never stood in, since that would hide a real fault.

mod adapt;
mod age;
mod data;
mod gateways;
mod services;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::envoy_gateway::NOT_COVERED;
use crate::finding::{Code, Finding};
use crate::k8s::reference::{self, key_of};
use crate::k8s::{Manifest, Manifests, Object, ObjectRef};
use crate::routing::topology::{Labels, Topology};
pub use age::waves;
pub use data::{Data, PASSWORD, USER, api_key};
pub use services::Service;

/// The name of the class of stand-in Gateways, and of the EnvoyProxy of every class that has none.
pub const STAND_IN: &str = "gatelab-stand-in";

/// What the sandbox asks of the objects in it.
pub struct Surroundings {
    pub controller_name: String,
    /// The spec of an EnvoyProxy that runs there.
    pub proxy: Value,
}

pub struct Setup<'a> {
    pub manifests: &'a Manifests,
    /// The user's objects, at their places in `manifests.objects`, and then stand-ins.
    pub objects: Vec<Prepared<'a>>,
    pub namespaces: BTreeMap<String, Labels>,
    /// By the key of the Service or Backend for which each stands.
    pub services: BTreeMap<ObjectRef, Service>,
    pub data: Vec<Data>,
    /// What was invented and what was changed.
    pub notes: Vec<Finding>,
}

pub struct Prepared<'a> {
    /// Borrowed where it is exactly what the user wrote.
    pub value: Cow<'a, Value>,
    /// The user's object that this is or, for a stand-in, that first called for it.
    pub source: &'a Manifest,
    /// For a stand-in, the field of `source` that calls for it.
    pub stands_in: Option<String>,
}

impl Prepared<'_> {
    /// Points a finding at one of the object's fields or, for a stand-in, at the reference to it.
    pub fn blame(&self, finding: Finding, field: &str) -> Finding {
        match &self.stands_in {
            Some(reference) => self.source.blame(finding, reference).object(ObjectRef::of(&self.value)),
            None => self.source.blame(finding, field),
        }
    }

    /// A note on something that was invented because this object's `field` names it.
    fn note(&self, field: &str, invented: &ObjectRef, message: &str, remedy: &str) -> Finding {
        let is_itself = key_of(&self.source.value) == *invented;
        let message = if is_itself { message.into() } else { format!("{message}, as {} needs it", self.source.id) };
        self.blame(Finding::new(Code::StandIn, message, remedy), field).object(invented)
    }
}

impl<'a> Setup<'a> {
    /// Without a controller nothing acts on the objects, so they go in as written and need only their namespaces.
    pub fn new(manifests: &'a Manifests, controller: Option<&Surroundings>) -> Self {
        let written = |source: &'a Manifest| Prepared { value: Cow::Borrowed(&source.value), source, stands_in: None };
        let mut setup = Self {
            manifests,
            objects: manifests.objects.iter().map(written).collect(),
            namespaces: BTreeMap::new(),
            services: BTreeMap::new(),
            data: Vec::new(),
            notes: Vec::new(),
        };
        setup.stand_in_namespaces();
        if let Some(surroundings) = controller {
            setup.notes.extend(manifests.settings.iter().flat_map(|settings| settings.notes()));
            for object in &mut setup.objects {
                setup.notes.extend(adapt::adapt(object, surroundings));
            }
            setup.stand_in_parents();
            setup.stand_in_classes(surroundings);
            setup.stand_in_services();
            setup.label_namespaces();
            setup.stand_in_data();
        }
        setup
    }

    pub fn topology(&self, include: impl Fn(usize) -> bool) -> Topology<'_> {
        let included = self.objects.iter().enumerate().filter(|(index, _)| include(*index));
        Topology::new(included.map(|(_, object)| object.value.as_ref()), &self.namespaces)
    }

    /// Adds an object that `objects[cause]` refers to at `field`.
    fn add(&mut self, value: Value, cause: usize, field: &str) {
        let Prepared { source, stands_in, .. } = &self.objects[cause];
        let stands_in = Some(stands_in.clone().unwrap_or_else(|| field.into()));
        if !value.namespace().is_empty() {
            self.namespaces.entry(value.namespace().into()).or_default();
        }
        self.objects.push(Prepared { value: Cow::Owned(value), source, stands_in });
    }

    fn stand_in_namespaces(&mut self) {
        for object in &self.objects {
            let referred =
                reference::references(&object.value).into_iter().map(|reference| (reference.field, reference.to));
            for (field, key) in [("metadata.namespace".into(), key_of(&object.value))].into_iter().chain(referred) {
                if key.namespace.is_empty() || self.namespaces.contains_key(&key.namespace) {
                    continue;
                }
                let id = reference::key("", "Namespace", "", &key.namespace);
                let given = self.manifests.get(&id);
                let labels = given.and_then(|given| given.value["metadata"]["labels"].as_object().cloned());
                let mut labels = labels.unwrap_or_default();
                // They would keep the stand-in pods out, and mean nothing to a Gateway.
                labels.retain(|name, _| !name.starts_with("pod-security.kubernetes.io/"));
                self.namespaces.insert(key.namespace, labels);
                if given.is_none() && id.name != "default" {
                    let remedy = "add the Namespace to the manifests if its labels matter";
                    self.notes.push(object.note(
                        &field,
                        &id,
                        "the Namespace is not in the manifests, so it was made",
                        remedy,
                    ));
                }
            }
        }
    }
}

fn object(key: &ObjectRef, spec: Value) -> Value {
    let mut object =
        json!({"apiVersion": key.api_version, "kind": key.kind, "metadata": {"name": key.name}, "spec": spec});
    if !key.namespace.is_empty() {
        object["metadata"]["namespace"] = key.namespace.as_str().into();
    }
    object
}
