//! Prepares users' manifests for a sandbox: stand-ins for what is missing, and changes to what cannot work there.
//! No stand-in is made for a ReferenceGrant, or for a name that looks misspelt, since that would hide a real fault.

mod age;
mod calls;
mod client_addresses;
mod data;
mod gateways;
mod misspellings;
mod network_policies;
mod port_names;
mod replicas;
mod reserved;
mod secrets;
mod services;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::analysis::envoy_gateway::adapt::{self, SandboxSettings};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::{other_kinds, policies, references};
use crate::analysis::routing::topology::{Labels, Topology};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{self, key_of};
use crate::model::k8s::{Manifests, Object, ObjectKey};
pub use age::waves;
pub use data::Data;
pub use services::Service;

/// The name of the class of stand-in Gateways, and of the EnvoyProxy of every class that has none.
pub const STAND_IN: &str = "gatelab-stand-in";

/// All that should be in a sandbox for one revision of the user's manifests.
pub struct Desired {
    pub manifests: Arc<Manifests>,
    /// The user's objects, oldest first, and then stand-ins.
    pub objects: IndexMap<ObjectKey, Prepared>,
    pub namespaces: BTreeMap<String, Labels>,
    /// By the key of the Service or Backend for which each stands.
    pub services: BTreeMap<ObjectKey, Service>,
    pub data: Vec<Data>,
    /// What was invented, what was changed, and the references that lead nowhere.
    pub findings: Vec<Finding>,
    /// The sandbox has gatelab's own stand-in servers, and not only echo servers.
    pub stubs: bool,
    /// What misspelt references name, what a change deletes and what the live cluster lacks. These must stay missing.
    kept_missing: HashSet<ObjectKey>,
}

/// An object as it goes into the sandbox.
pub struct Prepared {
    pub value: Value,
    /// The form that is deployed while most requests are sent, if `adapt::relax` changes anything.
    pub relaxed: Option<Value>,
    /// For a stand-in, the user's object and field that first called for it.
    pub stands_in: Option<(ObjectKey, String)>,
}

impl Prepared {
    /// Whether its two forms give Envoy different clusters.
    pub fn relaxes_clusters(&self) -> bool {
        let differs = |key: &str| self.relaxed()["spec"][key] != self.value["spec"][key];
        policies::keys_where(|feature| feature.relaxes_clusters()).any(differs)
    }

    pub fn relaxed(&self) -> &Value {
        self.relaxed.as_ref().unwrap_or(&self.value)
    }
}

impl Desired {
    /// Without a controller nothing acts on the objects, so they go in as written and need only their namespaces.
    pub fn new(manifests: Arc<Manifests>, controller: Option<&SandboxSettings>) -> Self {
        Self::without(manifests, controller, HashSet::new())
    }

    /// As `new`, with no stand-in for the objects in `missing`.
    pub fn without(
        manifests: Arc<Manifests>,
        controller: Option<&SandboxSettings>,
        missing: HashSet<ObjectKey>,
    ) -> Self {
        let written = manifests.objects.iter().map(|manifest| manifest.value.clone());
        let mut desired = Self {
            objects: written
                .map(|value| (key_of(&value), Prepared { value, relaxed: None, stands_in: None }))
                .collect(),
            namespaces: BTreeMap::new(),
            services: BTreeMap::new(),
            data: Vec::new(),
            findings: manifests.findings.clone(),
            stubs: controller.is_some_and(|sandbox| sandbox.stubs),
            kept_missing: missing.into_iter().chain(manifests.absent()).collect(),
            manifests,
        };
        if let Some(sandbox) = controller {
            desired.rename_reserved_references();
            desired.find_misspelt_references(sandbox);
        }
        desired.stand_in_namespaces();
        if let Some(sandbox) = controller {
            desired.findings.extend(desired.manifests.settings.iter().flat_map(|settings| settings.notes()));
            let manifests = desired.manifests.clone();
            let mounted = policies::scripts::mounted_folders(&manifests);
            for index in 0..desired.objects.len() {
                desired.adapt(index, |edit| {
                    policies::scripts::remove_patches_that_read(&mounted, edit);
                    other_kinds::adapt(&manifests, edit);
                    adapt::adapt(edit, sandbox);
                });
            }
            desired.stand_in_parents();
            desired.stand_in_classes(sandbox);
            desired.learn_client_addresses(sandbox);
            desired.stand_in_services();
            desired.stand_in_called_servers();
            desired.stand_in_replicas();
            desired.label_namespaces();
            desired.stand_in_data();
            desired.find_misspelt_targets();
            desired.find_flawed_secrets();
            desired.find_wrong_protocols();
            desired.judge_network_policies();
            for object in desired.objects.values_mut() {
                let mut edit = Edit::new(object.value.clone(), sandbox.stubs);
                adapt::relax(&mut edit);
                object.relaxed = (!edit.changes.is_empty()).then_some(edit.value);
            }
        }
        desired
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().map(|object| &object.value)
    }

    pub fn topology(&self) -> Topology<'_> {
        Topology::new(self.values(), &self.namespaces)
    }

    /// Points a finding at one of an object's fields or, for a stand-in, at the reference to it.
    pub fn located(&self, finding: Finding, key: &ObjectKey, field: &str) -> Finding {
        match self.objects.get(key).and_then(|object| object.stands_in.as_ref()) {
            Some((source, reference)) => self.manifests.located(finding, source, reference).object(key),
            None => self.manifests.located(finding, key, field),
        }
    }

    /// The user's object and field behind a field of `objects[index]`.
    fn origin(&self, index: usize, field: &str) -> (ObjectKey, String) {
        let object = &self.objects[index];
        object.stands_in.clone().unwrap_or_else(|| (key_of(&object.value), field.into()))
    }

    /// A note on a stand-in that was made because `objects[cause]` refers to it at `field`.
    fn note(&self, cause: usize, field: &str, invented: &ObjectKey, message: &str, remedy: &str) -> Finding {
        let (source, field) = self.origin(cause, field);
        let message = if source == *invented { message.into() } else { format!("{message}, as {source} needs it") };
        self.manifests.located(Finding::new(Code::StandIn, message, remedy), &source, &field).object(invented)
    }

    fn adapt(&mut self, index: usize, change: impl FnOnce(&mut Edit)) {
        let key = key_of(&self.objects[index].value);
        let mut edit = Edit::new(self.objects[index].value.take(), self.stubs);
        change(&mut edit);
        self.objects[index].value = edit.value;
        for change in edit.changes {
            let note = self.located(Finding::new(Code::Adapted, change.reason, change.remedy), &key, &change.field);
            self.findings.push(note);
        }
    }

    /// Adds an object that `objects[cause]` refers to at `field`.
    fn add(&mut self, key: &ObjectKey, spec: Value, cause: usize, field: &str) {
        let api_version = key.address().api_version;
        let mut value =
            json!({"apiVersion": api_version, "kind": key.kind, "metadata": {"name": key.name}, "spec": spec});
        if !key.namespace.is_empty() {
            value["metadata"]["namespace"] = key.namespace.as_str().into();
            self.namespaces.entry(value.namespace().into()).or_default();
        }
        let stands_in = Some(self.origin(cause, field));
        self.objects.insert(key.clone(), Prepared { value, relaxed: None, stands_in });
    }

    fn stand_in_namespaces(&mut self) {
        for (index, (own, object)) in self.objects.iter().enumerate() {
            let referred = references(&object.value).into_iter().map(|reference| (reference.field, reference.to));
            for (field, key) in [("metadata.namespace".into(), own.clone())].into_iter().chain(referred) {
                if key.namespace.is_empty()
                    || self.namespaces.contains_key(&key.namespace)
                    || self.kept_missing.contains(&key)
                {
                    continue;
                }
                let id = reference::key("", "Namespace", "", &key.namespace);
                let given = self.manifests.get(&id);
                let labels = given.and_then(|given| given.value["metadata"]["labels"].as_object().cloned());
                let mut labels = labels.unwrap_or_default();
                // Pod Security labels would keep the stand-in pods out, and mean nothing to a Gateway.
                labels.retain(|name, _| !name.starts_with("pod-security.kubernetes.io/"));
                self.namespaces.insert(key.namespace, labels);
                if given.is_none() && id.name != "default" {
                    let remedy = "add the Namespace to the manifests if its labels matter";
                    let message = "the Namespace is not in the manifests, so it was made";
                    self.findings.push(self.note(index, &field, &id, message, remedy));
                }
            }
        }
    }
}
