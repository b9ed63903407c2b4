//! Fits prepared objects to a scenario, which has namespaces of its own and knows no backend's address.

use serde_json::{Value, json};

use crate::analysis::envoy_gateway::edit::{Edit, merged};
use crate::analysis::envoy_gateway::references;
use crate::analysis::prepare::{Desired, STAND_IN};
use crate::analysis::routing::topology::NAME_LABEL;
use crate::model::credentials;
use crate::model::k8s::reference::{Role, class_key, is_backend};
use crate::model::k8s::{Object, field};
use crate::model::pki::CA_CONFIG_MAP;

/// The name of the backend that gives tokens to the logins of one namespace.
pub const PROVIDER: &str = "gatelab-oidc";

/// A scenario's routes refer to a Backend's stand-in directly.
pub fn is_recorded(kind: &str) -> bool {
    kind != "Backend"
}

fn variable(namespace: &str) -> String {
    format!("${{ns.{namespace}}}")
}

/// The labelled namespaces, and the Secrets and ConfigMaps that a scenario does not make by itself.
pub fn support(desired: &Desired) -> Vec<Value> {
    let namespaces = desired.namespaces.iter().filter_map(|(name, labels)| {
        let mut labels = labels.clone();
        labels.shift_remove(NAME_LABEL);
        let metadata = json!({"name": variable(name), "labels": labels});
        (!labels.is_empty()).then(|| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
    });
    let data = desired.data.iter().filter(|data| data.certificate.is_none() && !data.entries.is_empty()).map(|data| {
        let mut object = data.plain();
        object["metadata"]["namespace"] = variable(&data.key.namespace).into();
        object
    });
    namespaces.chain(data).collect()
}

/// A class's name in the scenario. One without settings of its own is as good as the sandbox's.
fn class_name(name: &str, desired: &Desired) -> Option<String> {
    let class = desired.manifests.get(&class_key(name))?;
    field::has(&class.value, "spec.parametersRef").then(|| format!("${{ns}}-{name}"))
}

/// The path of an OIDC policy's token endpoint, if only a host name leads there.
pub fn token_path(policy: &Value) -> Option<String> {
    let provider = &policy["spec"]["oidc"]["provider"];
    if field::has(provider, "backendRefs") || field::has(provider, "backendRef") {
        return None;
    }
    let endpoint = url::Url::parse(provider["tokenEndpoint"].as_str()?).ok()?;
    Some(endpoint.path().into())
}

/// In a scenario no host name leads to a stand-in, and proxies use the real system trust store.
fn without_names(original: &Value) -> Value {
    let mut edit = Edit::new(original.clone(), false);
    edit.trust("spec.validation");
    edit.replace("spec.jwt.providers[]", "", |provider| {
        if !field::has(provider, "remoteJWKS") || field::has(provider, "remoteJWKS.backendRefs") {
            return None;
        }
        let keys = json!({"remoteJWKS": null, "localJWKS": {"type": "Inline", "inline": credentials::jwks()}});
        merged(provider, keys)
    });
    if token_path(original).is_some() {
        field::set(&mut edit.value, "spec.oidc.provider.backendRefs", json!([{"name": PROVIDER, "port": 80}]));
    }
    edit.value
}

pub fn for_scenario(original: &Value, desired: &Desired) -> Option<Value> {
    let original = &without_names(original);
    let mut object = original.clone();
    match original.kind() {
        kind if !is_recorded(kind) => return None,
        "EnvoyProxy" if original.name() == STAND_IN => return None,
        "GatewayClass" => object["metadata"]["name"] = class_name(original.name(), desired)?.into(),
        "Gateway" => {
            let class = class_name(original.text("/spec/gatewayClassName"), desired);
            object["spec"]["gatewayClassName"] = class.unwrap_or_else(|| "eg".into()).into();
        }
        "ReferenceGrant" => grant_services(&mut object, desired),
        "EnvoyPatchPolicy" => rename_xds_resources(&mut object, desired),
        _ => {}
    }
    for reference in references(original) {
        let patch = match desired.services.get(&reference.to) {
            Some(service) if is_backend(&reference.to) => {
                if reference.role == Role::Target {
                    json!({"group": "", "kind": "Service", "name": service.name, "sectionName": null})
                } else {
                    json!({"group": "", "kind": "Service", "name": service.name, "port": service.ports[0].port})
                }
            }
            _ if reference.role == Role::Authority => {
                json!({"group": "", "kind": "ConfigMap", "name": CA_CONFIG_MAP, "namespace": null})
            }
            _ => continue,
        };
        json_patch::merge(field::get_mut(&mut object, &reference.field)?, &patch);
    }
    rename_namespaces(&mut object, desired);
    Some(object)
}

/// Replaces each namespace that an object names, also in selectors, with the scenario's variable for it.
fn rename_namespaces(object: &mut Value, desired: &Desired) {
    let is_grant = object.kind() == "ReferenceGrant";
    let rename = |name: &mut Value| {
        if let Some(namespace) = name.as_str()
            && (is_grant || desired.namespaces.contains_key(namespace))
        {
            *name = variable(namespace).into();
        }
    };
    field::visit(object, &mut |part| {
        for key in ["namespace", NAME_LABEL] {
            if let Some(name) = part.get_mut(key) {
                rename(name);
            }
        }
        if part["key"] == NAME_LABEL {
            for name in part["values"].as_array_mut().into_iter().flatten() {
                rename(name);
            }
        }
    });
}

/// Lets a grant of Backends cover the Services that take their place.
fn grant_services(grant: &mut Value, desired: &Desired) {
    let mut granted = Vec::new();
    for (key, service) in
        desired.services.iter().filter(|(key, _)| is_backend(key) && key.namespace == grant.namespace())
    {
        let covers = |to: &Value| to.kind() == "Backend" && (to["name"].is_null() || to["name"] == key.name.as_str());
        if grant.items("/spec/to").iter().any(covers) {
            granted.push(json!({"group": "", "kind": "Service", "name": service.name}));
        }
    }
    if let Some(to) = grant["spec"]["to"].as_array_mut() {
        to.append(&mut granted);
    }
}

/// Envoy's listeners, routes and clusters have a namespace among the parts of their names.
fn rename_xds_resources(policy: &mut Value, desired: &Desired) {
    for patch in policy["spec"]["jsonPatches"].as_array_mut().into_iter().flatten() {
        let mut parts: Vec<String> = patch.text("/name").split('/').map(Into::into).collect();
        if let Some(part) = parts.iter_mut().take(2).find(|part| desired.namespaces.contains_key(*part)) {
            *part = variable(part);
            patch["name"] = parts.join("/").into();
        }
    }
}
