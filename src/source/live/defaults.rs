//! Takes out what the API server fills in, so that a live object and its manifest compare equal.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::model::k8s::{Object, field};

/// The fields of a Service that the server allocates, or derives from the others.
const ALLOCATED: [&str; 6] =
    ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "healthCheckNodePort", "allocateLoadBalancerNodePorts"];

const SERVICE_DEFAULTS: [(&str, &str); 5] = [
    ("type", "ClusterIP"),
    ("sessionAffinity", "None"),
    ("internalTrafficPolicy", "Cluster"),
    ("externalTrafficPolicy", "Cluster"),
    ("protocol", "TCP"),
];

/// The parts of the CRDs' schemas that lead to a default, by `apiVersion` and kind.
#[derive(Default)]
pub struct Defaults(HashMap<(String, String), Value>);

impl Defaults {
    pub fn learn(&mut self, crd: &Value) {
        for version in crd.items("/spec/versions") {
            let api_version = format!("{}/{}", crd.text("/spec/group"), version.text("/name"));
            let spec = with_defaults_only(&version["schema"]["openAPIV3Schema"]["properties"]["spec"]);
            self.0.insert((api_version, crd.text("/spec/names/kind").into()), spec.unwrap_or_default());
        }
    }

    pub fn remove_from(&self, object: &mut Value) {
        let schema = self.0.get(&(object.text("/apiVersion").into(), object.kind().into()));
        match (object.text("/apiVersion"), object.kind()) {
            ("v1", "Service") => tidy_service(object),
            ("v1", "Namespace") => field::remove(object, "spec"),
            _ => {
                if let Some((schema, spec)) = schema.zip(object.get_mut("spec")) {
                    field::visit(spec, &mut |part| {
                        part.as_object_mut().into_iter().for_each(|map| map.retain(|_, it| !it.is_null()))
                    });
                    remove_defaults(spec, schema);
                }
            }
        }
    }
}

fn with_defaults_only(schema: &Value) -> Option<Value> {
    let mut kept = json!({});
    if let Some(default) = schema.get("default") {
        kept["default"] = default.clone();
    }
    if let Some(items) = schema.get("items").and_then(with_defaults_only) {
        kept["items"] = items;
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if let Some(property) = with_defaults_only(property) {
            kept["properties"][name] = property;
        }
    }
    (kept != json!({})).then_some(kept)
}

fn remove_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove_defaults(item, &schema["items"])),
        Value::Object(map) => map.retain(|name, own| {
            let Some(property) = schema["properties"].get(name) else { return true };
            remove_defaults(own, property);
            let Some(mut default) = property.get("default").cloned() else { return true };
            remove_defaults(&mut default, property);
            *own != default
        }),
        _ => {}
    }
}

pub fn tidy_service(service: &mut Value) {
    let is_default =
        |key: &str, value: &Value| SERVICE_DEFAULTS.iter().any(|(name, default)| *name == key && value == default);
    let Some(Value::Object(spec)) = service.get_mut("spec") else { return };
    spec.retain(|key, value| {
        let is_headless = key == "clusterIP" && value == "None";
        is_headless || !(ALLOCATED.contains(&key.as_str()) || is_default(key, value))
    });
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
    for port in ports.filter_map(Value::as_object_mut) {
        let number = port.get("port").cloned().unwrap_or_default();
        port.retain(|key, value| {
            key != "nodePort" && !is_default(key, value) && !(key == "targetPort" && *value == number)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_goes_however_much_of_it_was_written() {
        let path = json!({"default": {"type": "Prefix", "value": "/"}, "properties": {"type": {"default": "Prefix"}, "value": {"default": "/"}}});
        let schema = json!({"properties": {"matches": {"default": [{"path": {"value": "/"}}], "items": {"properties": {"path": path}}}}});
        let without = |mut value: Value| {
            remove_defaults(&mut value, &with_defaults_only(&schema).unwrap());
            value
        };
        assert_eq!(without(json!({"matches": [{"path": {"type": "Prefix", "value": "/"}}]})), json!({}));
        assert_eq!(without(json!({"matches": [{}]})), json!({}));
        let own = json!({"matches": [{"path": {"type": "Prefix", "value": "/a"}}]});
        assert_eq!(without(own), json!({"matches": [{"path": {"value": "/a"}}]}));
    }
}
