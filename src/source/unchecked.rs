//! Picks, from the objects that no sandbox runs, those that can stop traffic all the same.

use std::collections::HashSet;

use serde_json::Value;

use super::stand_in::StandIn;
use crate::analysis::envoy_gateway::access_control;
use crate::model::finding::Location;
use crate::model::k8s::reference::{self, key_of};
use crate::model::k8s::unchecked::Unchecked;
use crate::model::k8s::{CONTROLLER_NAMESPACE, Manifest, Object, ObjectKey, ObjectRef, Resource, field};

/// The kinds that bring traffic to a cluster, wherever they are.
const ENTRANCES: [&str; 6] =
    ["Ingress", "IngressClass", "IngressRoute", "DNSEndpoint", "VirtualService", "TargetGroupBinding"];

/// The kinds that decide what a pod may be sent. Any kind that ends in `NetworkPolicy` is one too.
const FIREWALLS: [&str; 2] = ["AuthorizationPolicy", "PeerAuthentication"];

/// The kinds from which an operator makes a Secret or a ConfigMap, each with the field that can give its name.
const SUPPLIERS: [(&str, &str); 6] = [
    ("Certificate", "/spec/secretName"),
    ("ExternalSecret", "/spec/target/name"),
    ("SealedSecret", "/spec/template/metadata/name"),
    ("VaultStaticSecret", "/spec/destination/name"),
    ("OnePasswordItem", "/metadata/name"),
    ("Bundle", "/metadata/name"),
];

/// An object that was passed over, as `diff` tells it from its next revision.
pub fn object(value: &Value, at: Location, reason: &str) -> Unchecked {
    let id = ObjectRef::of(value);
    let mut content = value.clone();
    for key in ["metadata", "status", "sops"] {
        field::remove(&mut content, key);
    }
    // An editor that ends the file with a newline adds one to a script that comes last.
    field::visit(&mut content, &mut |part| {
        if let Value::String(text) = part {
            text.truncate(text.trim_end_matches('\n').len());
        }
    });
    // An Ingress has most of its settings in annotations.
    let annotations = (value.kind() == "Ingress").then(|| &value["metadata"]["annotations"]);
    Unchecked {
        object: Some((&id).into()),
        is_access_control: access_control::is_set_by(value),
        ..Unchecked::skipped(&id, at, reason, (content, annotations))
    }
}

/// What the objects that are checked rely on.
pub struct Reliance<'a> {
    /// All that they refer to, and the namespaces of that.
    referred_to: &'a HashSet<ObjectKey>,
    for_access_control: HashSet<ObjectKey>,
    /// The made-up values that are in them.
    stand_ins: Vec<&'a StandIn>,
    values_from: &'a HashSet<String>,
}

impl<'a> Reliance<'a> {
    pub fn new(
        objects: &[Manifest],
        referred_to: &'a HashSet<ObjectKey>,
        stand_ins: Vec<&'a StandIn>,
        values_from: &'a HashSet<String>,
    ) -> Self {
        let for_access_control = access_control::dependencies(objects.iter().map(|it| &it.value));
        Self { referred_to, for_access_control, stand_ins, values_from }
    }

    /// An empty namespace stands for the whole cluster.
    pub fn uses_namespace(&self, namespace: &str) -> bool {
        ["", CONTROLLER_NAMESPACE].contains(&namespace)
            || self.referred_to.contains(&reference::key("", "Namespace", "", namespace))
    }

    /// For an object of a kind that gatelab does not check.
    pub fn skipped(&self, resource: &Resource) -> Option<Unchecked> {
        let value = &resource.value;
        let kind = value.kind();
        if let Some((_, name_field)) = SUPPLIERS.iter().find(|(own, _)| *own == kind) {
            return self.supplier(resource, name_field);
        }
        let is_firewall = kind.ends_with("NetworkPolicy") || FIREWALLS.contains(&kind);
        let is_cluster_wide = ["Cluster", "Global", "Admin"].iter().any(|word| kind.contains(word));
        let service = value["metadata"]["labels"]["kubernetes.io/service-name"].as_str().unwrap_or(value.name());
        let is_of_a_backend = ["Endpoints", "EndpointSlice"].contains(&kind)
            && self.referred_to.contains(&reference::key("", "Service", value.namespace(), service));
        let can_stop_traffic = ENTRANCES.contains(&kind)
            || value.group().ends_with(".envoyproxy.io")
            || is_of_a_backend
            || self.referred_to.contains(&key_of(value))
            || (is_firewall && (is_cluster_wide || self.uses_namespace(value.namespace())));
        can_stop_traffic.then(|| object(value, resource.locate(""), &format!("a sandbox does not run any {kind}")))
    }

    fn supplier(&self, resource: &Resource, name_field: &str) -> Option<Unchecked> {
        let value = &resource.value;
        let name = value.pointer(name_field).and_then(Value::as_str).unwrap_or(value.name());
        let keys = ["Secret", "ConfigMap"].map(|kind| reference::key("", kind, value.namespace(), name));
        let supplied = keys.iter().find(|key| self.referred_to.contains(key))?;
        let unchecked = object(value, resource.locate(""), &format!("it supplies {supplied}, which has a stand-in"));
        Some(Unchecked { is_access_control: self.for_access_control.contains(supplied), ..unchecked })
    }

    /// For a Secret or a ConfigMap that SOPS has encrypted. SOPS leaves the names of entries readable, and encrypts
    /// again only the values that were edited.
    pub fn encrypted(&self, resource: &Resource) -> Option<Unchecked> {
        let value = &resource.value;
        let key = key_of(value);
        let entries = ["data", "stringData"].into_iter().filter_map(|part| value[part].as_object()).flatten();
        let has_encrypted_name = value.name().starts_with("ENC[");
        let is_values = self.values_from.contains(value.name());
        let is_used = |(name, _): &(&String, &Value)| {
            let is_variable = self.stand_ins.iter().any(|it| it.name == **name);
            let is_value = is_values && self.stand_ins.iter().any(|it| !it.is_variable);
            let is_values_file = is_values && (name.ends_with(".yaml") || name.ends_with(".yml"));
            self.referred_to.contains(&key) || has_encrypted_name || is_variable || is_value || is_values_file
        };
        let used: Vec<(&String, &Value)> = entries.filter(is_used).collect();
        if used.is_empty() {
            return None;
        }
        let at = resource.locate("");
        let id = ObjectRef::of(value);
        let subject = if has_encrypted_name { at.file.clone() } else { id.to_string() };
        Some(Unchecked {
            object: (!has_encrypted_name).then(|| (&id).into()),
            is_access_control: self.for_access_control.contains(&key),
            digest: Some(crate::model::k8s::unchecked::digest(&used)),
            remedy: "compare the two with `sops decrypt`".into(),
            ..Unchecked::skipped(subject, at, "it is encrypted by SOPS", ())
        })
    }
}
