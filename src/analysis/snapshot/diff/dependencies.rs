//! The objects that bear on another: the policies on it, and all that it and they refer to.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::analysis::envoy_gateway::references;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::topology::{Listener, Topology};
use crate::model::k8s::reference::{self, Role, key_of};
use crate::model::k8s::{ObjectKey, field};

#[derive(Clone, Copy)]
pub struct Dependencies<'r, 'a> {
    pub desired: &'r Desired,
    pub topology: &'r Topology<'a>,
}

/// The key under which an edited object is looked for. A ReferenceGrant affects every reference into its namespace, so
/// all the grants of a namespace have one key.
pub fn standing_for(key: ObjectKey) -> ObjectKey {
    if key.kind == "ReferenceGrant" { grants_in(&key.namespace) } else { key }
}

fn grants_in(namespace: &str) -> ObjectKey {
    reference::key("", "ReferenceGrant", namespace, "")
}

impl Dependencies<'_, '_> {
    /// What all requests to a listener depend on directly.
    pub fn of_listener(self, listener: &Listener<'_>) -> Vec<ObjectKey> {
        let policies = self.topology.policies(listener.owner, listener.spec.name());
        let objects = [listener.owner, listener.gateway].into_iter().chain(self.topology.class(listener.gateway));
        objects.chain(policies).map(key_of).collect()
    }

    /// Some objects, and all that they depend on.
    pub fn reached_from(self, mut to_visit: Vec<ObjectKey>) -> HashSet<ObjectKey> {
        let mut found = HashSet::new();
        while let Some(key) = to_visit.pop() {
            if found.insert(key.clone()) {
                found.insert(reference::key("", "Namespace", "", &key.namespace));
                found.insert(grants_in(&key.namespace));
                to_visit.extend(self.direct(&key));
            }
        }
        found
    }

    /// The policies that attach to an object or to one of its rules or ports, and the objects that it uses.
    fn direct(self, key: &ObjectKey) -> Vec<ObjectKey> {
        // A policy can target an object that is not among the manifests.
        let metadata = json!({"name": key.name, "namespace": key.namespace});
        let placeholder = json!({"apiVersion": "v1", "kind": key.kind, "metadata": metadata});
        let written = self.desired.manifests.get(key).map(|manifest| &manifest.value);
        let object: &Value = written.or(self.topology.get(key)).unwrap_or(&placeholder);

        let mut keys = Vec::new();
        let sections = field::texts(object, "spec.rules[].name").chain(field::texts(object, "spec.ports[].name"));
        for section in sections.chain([""]) {
            keys.extend(self.topology.policies(object, section).into_iter().map(key_of));
        }
        for reference in references(object) {
            if !matches!(reference.role, Role::Parent | Role::Target) {
                keys.push(reference.to);
            }
        }
        keys
    }
}
