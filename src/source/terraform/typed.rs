//! Turns the Kubernetes provider's typed resources into objects. They have snake_case keys, blocks as lists, and a zero
//! for what is not set.

use serde_json::{Map, Value, json};

use crate::model::k8s::Object;
use crate::source::live::tidy_service;

const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
const NETWORKING: &str = "networking.k8s.io/v1";

/// Each resource's type between `kubernetes_` and `_v1`, with its `apiVersion` and kind.
const KINDS: [(&str, &str, &str); 15] = [
    ("namespace", "v1", "Namespace"),
    ("service", "v1", "Service"),
    ("secret", "v1", "Secret"),
    ("config_map", "v1", "ConfigMap"),
    ("ingress", NETWORKING, "Ingress"),
    ("ingress_class", NETWORKING, "IngressClass"),
    ("network_policy", NETWORKING, "NetworkPolicy"),
    ("gateway_class", GATEWAY_API, "GatewayClass"),
    ("gateway", GATEWAY_API, "Gateway"),
    ("listener_set", GATEWAY_API, "ListenerSet"),
    ("http_route", GATEWAY_API, "HTTPRoute"),
    ("grpc_route", GATEWAY_API, "GRPCRoute"),
    ("tls_route", GATEWAY_API, "TLSRoute"),
    ("reference_grant", GATEWAY_API, "ReferenceGrant"),
    ("backend_tls_policy", GATEWAY_API, "BackendTLSPolicy"),
];

/// The blocks that are lists in the API too. Any other block is one mapping.
const LISTS: &str = "parent_refs rules matches headers query_params filters set add backend_refs listeners certificate_refs \
    kinds addresses per_port ca_certificate_refs match_expressions from to target_refs subject_alt_names ports ingress egress";

/// The blocks that are lists only in one place, each with its kind, its parent and its name in the API.
const OTHER_LISTS: [(&str, &str, &str, &str); 4] = [
    ("Service", "spec", "port", "ports"),
    ("Ingress", "spec", "rule", "rules"),
    ("Ingress", "spec", "tls", "tls"),
    ("Ingress", "http", "path", "paths"),
];

/// The attributes whose keys are the user's.
const MAPS: [&str; 5] = ["labels", "annotations", "selector", "match_labels", "options"];

/// The references whose `group` is required, so that an empty one is meant.
const WITH_GROUP: [&str; 5] = ["from", "to", "target_refs", "ca_certificate_refs", "parameters_ref"];

/// The `apiVersion` and the kind that a type of resource makes.
pub fn kind_of(resource_type: &str) -> Option<(&'static str, &'static str)> {
    let name = resource_type.strip_prefix("kubernetes_")?;
    let name = name.strip_suffix("_v1").unwrap_or(name);
    KINDS.iter().find(|(own, ..)| *own == name).map(|(_, api_version, kind)| (*api_version, *kind))
}

pub fn object(resource_type: &str, values: &Value) -> Option<Value> {
    let (api_version, kind) = kind_of(resource_type)?;
    let mut metadata = block(kind, "metadata", &values["metadata"][0]);
    metadata.retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    match kind {
        "Namespace" => {}
        "Secret" => json_patch::merge(
            &mut object,
            &json!({"type": values["type"], "stringData": values["data"], "data": values["binary_data"]}),
        ),
        "ConfigMap" => json_patch::merge(&mut object, &json!({"data": values["data"]})),
        _ => object["spec"] = block(kind, "spec", &values["spec"][0]).into(),
    }
    if object.kind() == "Service" {
        tidy_service(&mut object);
    }
    Some(object)
}

fn block(kind: &str, name: &str, attributes: &Value) -> Map<String, Value> {
    let mut converted = Map::new();
    for (key, value) in attributes.as_object().into_iter().flatten() {
        let is_unset = [json!(null), json!(""), json!(0), json!(false), json!([]), json!({})].contains(value);
        if is_unset && !(key == "group" && WITH_GROUP.contains(&name)) {
            continue;
        }
        let other_list = OTHER_LISTS.iter().find(|it| (it.0, it.1, it.2) == (kind, name, key));
        let value = match value {
            Value::Null => json!(""),
            Value::Object(_) if MAPS.contains(&key.as_str()) => value.clone(),
            Value::Array(items) if items.iter().all(|item| item.is_object() || item.is_null()) => {
                let mut blocks = items.iter().map(|item| Value::from(block(kind, key, item)));
                if other_list.is_some() || LISTS.split_whitespace().any(|list| list == key) {
                    blocks.collect()
                } else {
                    blocks.next().unwrap_or_default()
                }
            }
            // A port that may be a name is a string even if it is a number.
            Value::String(text) if key.ends_with("port") => text.parse::<u16>().map_or(value.clone(), Into::into),
            other => other.clone(),
        };
        converted.insert(other_list.map_or_else(|| camel_case(key), |it| it.3.into()), value);
    }
    converted
}

fn camel_case(key: &str) -> String {
    let mut words = key.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| match word {
        "ip" | "ca" => name + &word.to_uppercase(),
        "ips" => name + "IPs",
        _ => name + &word.get(..1).unwrap_or_default().to_uppercase() + word.get(1..).unwrap_or_default(),
    })
}
