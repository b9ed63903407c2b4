//! Kubernetes objects as plain JSON. Typed bindings fix one API version, and gatelab is about many.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::finding::ObjectName;

pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
pub const GATEWAY_X_GROUP: &str = "gateway.networking.x-k8s.io";
pub const ENVOY_GROUP: &str = "gateway.envoyproxy.io";
pub const ENVOY_KINDS: [&str; 8] = [
    "Backend",
    "BackendTrafficPolicy",
    "ClientTrafficPolicy",
    "EnvoyExtensionPolicy",
    "EnvoyPatchPolicy",
    "EnvoyProxy",
    "HTTPRouteFilter",
    "SecurityPolicy",
];
/// The groups of Gateway API and Envoy Gateway, whose objects gatelab checks.
pub const CHECKED_GROUPS: [&str; 3] = [GATEWAY_GROUP, GATEWAY_X_GROUP, ENVOY_GROUP];
pub const CRD_KIND: &str = "CustomResourceDefinition";

/// Where upstream's `install.yaml` puts the controller.
pub const CONTROLLER_NAMESPACE: &str = "envoy-gateway-system";

/// The entry of the controller's ConfigMap that holds its settings.
pub const SETTINGS_KEY: &str = "envoy-gateway.yaml";

/// The admission policy, and its binding, that come with Gateway API from v1.5.
pub const SAFE_UPGRADES: &str = "safe-upgrades.gateway.networking.k8s.io";

/// The identity of an object, whatever API version it is written in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct ObjectKey {
    /// Empty for the core group.
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-wide object.
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    /// The object's address at the group's preferred version.
    pub fn address(&self) -> ObjectRef {
        let api_version = if self.group.is_empty() { "v1" } else { &self.group };
        ObjectRef::new(api_version, &self.kind, &self.namespace, &self.name)
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.group.is_empty() && self.kind == kind
    }
}

/// As reports name an object: `Kind/namespace/name`.
impl Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}

impl From<ObjectKey> for String {
    fn from(ObjectKey { group, kind, namespace, name }: ObjectKey) -> Self {
        format!("{group}/{kind}/{namespace}/{name}")
    }
}

impl From<String> for ObjectKey {
    fn from(text: String) -> Self {
        let mut parts = text.splitn(4, '/');
        let [group, kind, namespace, name] = [(); 4].map(|()| parts.next().unwrap_or_default().into());
        Self { group, kind, namespace, name }
    }
}

/// The address of an object on the API server. An `api_version` that is only a group means its preferred served version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    /// Empty for a cluster-wide object.
    pub namespace: String,
    pub name: String,
}

impl ObjectRef {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.text("/apiVersion"), object.kind(), object.namespace(), object.name())
    }

    pub fn group(&self) -> &str {
        split_api_version(&self.api_version).0
    }
}

impl Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ObjectName::from(self).fmt(f)
    }
}

impl From<&ObjectRef> for ObjectName {
    fn from(ObjectRef { kind, namespace, name, .. }: &ObjectRef) -> Self {
        let namespace = (!namespace.is_empty()).then(|| namespace.clone());
        Self { kind: kind.clone(), namespace, name: Some(name.clone()) }
    }
}

impl From<&ObjectKey> for ObjectName {
    fn from(key: &ObjectKey) -> Self {
        Self::from(&key.address())
    }
}

/// The group (empty for the core group) and, where one is named, the version.
pub fn split_api_version(api_version: &str) -> (&str, Option<&str>) {
    match api_version.split_once('/') {
        Some((group, version)) => (group, Some(version)),
        None if api_version == "v1" => ("", Some("v1")),
        None => (api_version, None),
    }
}

/// Reads fields by JSON pointer. What is missing reads as empty.
pub trait Object {
    fn text(&self, pointer: &str) -> &str;
    fn items(&self, pointer: &str) -> &[Value];

    fn kind(&self) -> &str {
        self.text("/kind")
    }

    fn group(&self) -> &str {
        split_api_version(self.text("/apiVersion")).0
    }

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }
}

impl Object for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }
}

pub fn is_crd(object: &Value) -> bool {
    object.kind() == CRD_KIND
}

pub fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod.items("/status/conditions").iter();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

/// It has been deleted, and is still there.
pub fn is_ending(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether `labels` has every label of a Service's `selector`.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    selector.as_object().is_some_and(|wanted| wanted.iter().all(|(key, value)| labels[key] == *value))
}
