//! Sorts rendered objects into those that may be checked and those that are passed over, and cleans the former.

use serde_json::{Map, Value, json};

use super::deployment::Deployer;
use super::rendered::{Contents, Gap, Rendered};
use super::{hidden, unchecked};
use crate::analysis::envoy_gateway::secrets;
use crate::model::error::Error;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::unchecked::{Unchecked, Why};
use crate::model::k8s::{
    CHECKED_GROUPS, ENVOY_GROUP, ENVOY_KINDS, GATEWAY_GROUP, Manifest, Object, ObjectRef, Resource, Settings, field,
    reference, split_api_version,
};

/// The core kinds that are kept if something refers to them.
const SUPPORT: [&str; 4] = ["Namespace", "Service", "Secret", "ConfigMap"];

#[derive(Default)]
pub struct Sorted {
    /// The objects that may be kept, in the order in which they were read.
    pub candidates: Vec<Manifest>,
    pub settings: Vec<Settings>,
    pub encrypted: Vec<Resource>,
    /// The objects of kinds that gatelab does not check.
    pub skipped: Vec<Resource>,
}

impl Sorted {
    /// An object that the API server would refuse is reported in `out`, and costs only itself.
    pub fn add(&mut self, resource: Resource, out: &mut Rendered) {
        let object = &resource.value;
        let kind = object.kind();
        let (group, version) = split_api_version(object.text("/apiVersion"));
        let is_support = version == Some("v1") && group.is_empty() && SUPPORT.contains(&kind);
        let is_values = kind == "ConfigMap" && out.values_from.contains(object.name());
        out.pins.object(&resource);
        if Deployer::of(object).is_some() {
            return out.skip(kind);
        }
        if hidden::is_encrypted(object) {
            out.skip("encrypted by SOPS");
            return self.encrypted.extend((!is_values).then_some(resource));
        }
        match Settings::find(&resource) {
            Ok(None) => {}
            Ok(Some(settings)) => return self.settings.push(settings),
            Err(error) => {
                let gap = Gap::new("the controller's settings", resource.locate(""), error.help("fix that line"));
                return out.gaps.push(Gap { is_source: false, ..gap });
            }
        }
        if let Some(finding) = mistake(&resource) {
            out.findings.push(finding);
            out.skip("refused");
            let refused = unchecked::object(object, resource.locate(""), "the API server would refuse it");
            out.unchecked.push(Unchecked { why: Why::Refused, ..refused });
        } else if CHECKED_GROUPS.contains(&group) || (is_support && !object.name().is_empty()) {
            if kind == "ConfigMap" && !is_values {
                out.gaps.extend(hidden::unrendered(&resource));
            }
            self.candidates.push(manifest(resource));
        } else {
            out.skip(&match kind {
                "" => "not a Kubernetes object".into(),
                "Gateway" | "HTTPRoute" | "GRPCRoute" | "Backend" | "Service" => format!("{kind}.{group}"),
                _ => kind.to_owned(),
            });
            out.gaps.extend(in_another_group(&resource).or_else(|| hidden::unrendered(&resource)));
            self.skipped.push(resource);
        }
    }
}

/// Whether Gateway API or Envoy Gateway has a kind of this name.
fn is_our_kind(kind: &str) -> bool {
    let others = ["Gateway", "GatewayClass", "ReferenceGrant", "BackendTLSPolicy"];
    reference::is_route(kind)
        || reference::is_listener_set(kind)
        || others.contains(&kind)
        || ENVOY_KINDS.contains(&kind)
}

/// The error for an object whose `apiVersion`, `kind` or name is misspelt or missing.
fn mistake(resource: &Resource) -> Option<Finding> {
    let object = &resource.value;
    let kind = object.kind();
    let api_version = object.text("/apiVersion");
    let (group, version) = split_api_version(api_version);
    let is_ours = CHECKED_GROUPS.contains(&group);
    let is_near = |known: &&str| strsim::osa_distance(known, group) <= 2;
    let (field, message) = if let Some(meant) = Deployer::meant_by(object) {
        ("kind", format!("{group} has no such kind; did you mean {meant}?"))
    } else if !is_ours
        && is_our_kind(kind)
        && let Some(meant) = CHECKED_GROUPS.into_iter().find(is_near)
    {
        ("apiVersion", format!("there is no group {group}; did you mean {meant}?"))
    } else if (is_ours && version.is_none()) || (group.is_empty() && is_our_kind(kind) && object["spec"].is_object()) {
        ("apiVersion", format!("{kind} needs an apiVersion with a group and a version"))
    } else {
        let missing =
            ["kind", "metadata.name"].into_iter().find(|key| is_ours && field::texts(object, key).next().is_none())?;
        (missing, format!("{missing} is missing, or is not a string"))
    };
    let finding = Finding::new(
        Code::ObjectRejected,
        message,
        format!("correct `{field}`; the API server would refuse the object"),
    );
    let finding = finding.field(field).at(&resource.locate(field));
    Some(if object.name().is_empty() { finding } else { finding.object(&ObjectRef::of(object)) })
}

/// The gap for a route or policy that has one of our kinds' names and attaches as ours do, but is of an unknown group.
/// That may be a mistake, or another project's kind.
fn in_another_group(resource: &Resource) -> Option<Gap> {
    let object = &resource.value;
    let references = ["parentRefs[]", "targetRef", "targetRefs[]", "targetSelectors[]"];
    let mut references = references.iter().flat_map(|pattern| field::values(&object["spec"], pattern));
    if !is_our_kind(object.kind()) || !references.any(|it| it.kind().is_empty() || is_our_kind(it.kind())) {
        return None;
    }
    let meant = if ENVOY_KINDS.contains(&object.kind()) { ENVOY_GROUP } else { GATEWAY_GROUP };
    let error = Error::input(format!("the group {} is not {meant}", object.group()))
        .help("correct `apiVersion`, unless the object is for another controller");
    let at = resource.locate("apiVersion");
    let mut contents = Contents::default();
    contents.count(object.kind(), &at.file);
    Some(Gap { is_source: false, ..Gap::new(ObjectRef::of(object), at, error).holding(contents).made_of(object) })
}

/// Removes what the API server or SOPS has set, so that the object can be applied to another cluster.
pub fn manifest(Resource { mut value, origin }: Resource) -> Manifest {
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
