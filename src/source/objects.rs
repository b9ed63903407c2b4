//! Sorts rendered objects into those that may be checked and those that are passed over, and cleans the former.

use serde_json::{Map, Value, json};

use super::deployment::Deployer;
use super::hidden;
use super::rendered::Rendered;
use crate::analysis::envoy_gateway::secrets;
use crate::model::error::Result;
use crate::model::k8s::{
    ENVOY_GROUP, GATEWAY_GROUP, GATEWAY_X_GROUP, Manifest, Object, ObjectRef, Resource, Settings, field, reference,
    split_api_version,
};

/// The core kinds that are kept if something refers to them.
const SUPPORT: [&str; 4] = ["Namespace", "Service", "Secret", "ConfigMap"];

#[derive(Default)]
pub struct Sorted {
    /// The objects that may be kept, in the order in which they were read.
    pub candidates: Vec<Manifest>,
    pub settings: Vec<Settings>,
    pub encrypted: Vec<Resource>,
}

impl Sorted {
    pub fn add(&mut self, resource: Resource, out: &mut Rendered) -> Result<()> {
        let object = &resource.value;
        let kind = object.kind();
        let (group, version) = split_api_version(object.text("/apiVersion"));
        let ours = [GATEWAY_GROUP, GATEWAY_X_GROUP, ENVOY_GROUP].contains(&group);
        let is_near = |known: &&str| known.len().abs_diff(group.len()) <= 2 && strsim::osa_distance(known, group) <= 2;
        if !ours && let Some(meant) = [GATEWAY_GROUP, ENVOY_GROUP].into_iter().find(is_near) {
            return Err(resource.error("apiVersion", format!("there is no group {group}; did you mean {meant}?")));
        }
        let is_support = version == Some("v1") && group.is_empty() && SUPPORT.contains(&kind);
        let is_values = kind == "ConfigMap" && out.values_from.contains(object.name());
        out.pins.object(&resource);
        if Deployer::of(object).is_some() {
            out.skip(kind);
        } else if let Some(kind) = Deployer::meant_by(object) {
            return Err(resource.error("kind", format!("{group} has no such kind; did you mean {kind}?")));
        } else if hidden::is_encrypted(object) {
            out.skip("encrypted by SOPS");
            if !is_values {
                self.encrypted.push(resource);
            }
        } else if let Some(settings) = Settings::find(&resource)? {
            self.settings.push(settings);
        } else if ours || is_support || (reference::is_route(kind) && group.is_empty()) {
            if version.is_none() {
                return Err(
                    resource.error("apiVersion", format!("{kind} needs an apiVersion with a group and a version"))
                );
            }
            match ["kind", "metadata.name"].into_iter().find(|key| field::texts(object, key).next().is_none()) {
                Some(missing) if ours => {
                    return Err(resource.error(missing, format!("{missing} is missing, or is not a string")));
                }
                Some(_) => out.skip(kind),
                None => {
                    if kind == "ConfigMap" && !is_values {
                        out.gaps.extend(hidden::unrendered(&resource));
                    }
                    self.candidates.push(manifest(resource));
                }
            }
        } else {
            out.skip(&match kind {
                "" => "not a Kubernetes object".into(),
                "Gateway" | "HTTPRoute" | "GRPCRoute" | "Backend" | "Service" => format!("{kind}.{group}"),
                _ => kind.to_owned(),
            });
            out.gaps.extend(hidden::unrendered(&resource));
        }
        Ok(())
    }
}

/// Removes what the API server or SOPS has set, so that the object can be applied to another cluster.
fn manifest(Resource { mut value, origin }: Resource) -> Manifest {
    let created = value.text("/metadata/creationTimestamp").parse().ok();
    for server_set in [
        "status",
        "sops",
        "metadata.uid",
        "metadata.resourceVersion",
        "metadata.generation",
        "metadata.creationTimestamp",
        "metadata.deletionTimestamp",
        "metadata.deletionGracePeriodSeconds",
        "metadata.selfLink",
        "metadata.managedFields",
        "metadata.ownerReferences",
        "metadata.finalizers",
    ] {
        field::remove(&mut value, server_set);
    }
    if let Some(Value::Object(annotations)) = field::get_mut(&mut value, "metadata.annotations") {
        annotations.shift_remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    if reference::is_cluster_wide(value.kind()) {
        field::remove(&mut value, "metadata.namespace");
    }
    if value.kind() == "Secret" {
        value = without_data(&value);
    }
    Manifest { id: ObjectRef::of(&value), value, created, origin }
}

/// The one place where a Secret's data is dropped, whatever rendered it. Data that is not held cannot reach a report,
/// a log, a bundle or a recorded scenario.
fn without_data(secret: &Value) -> Value {
    let entries = ["data", "stringData"].into_iter().filter_map(|key| secret[key].as_object()).flat_map(Map::keys);
    let entries: Map<String, Value> = entries.map(|name| (name.clone(), "".into())).collect();
    let annotations = json!({secrets::ANNOTATION: json!(secrets::Form::judge(secret)).to_string()});
    json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": secret.name(), "namespace": secret.namespace(), "annotations": annotations},
        "type": secret["type"].as_str().unwrap_or("Opaque"), "data": entries,
    })
}
