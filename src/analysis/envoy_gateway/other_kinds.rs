//! Filters and backends of kinds that the user's cluster has and a sandbox lacks. The controller would refuse them.

use serde_json::{Value, json};

use super::edit::{Edit, merged};
use crate::model::k8s::reference::{self, key_of};
use crate::model::k8s::{Manifests, Object};

pub fn adapt(manifests: &Manifests, route: &mut Edit) {
    let is_extensions = |list: &str, reference: &Value| {
        manifests.settings.as_ref().is_some_and(|settings| settings.gives_to_extension(list, reference))
    };
    for filters in ["spec.rules[].filters[]", "spec.rules[].backendRefs[].filters[]"] {
        let why = "removed: it is for the extension server, which is not called";
        route.remove_if(filters, why, |filter| is_extensions("resources", &filter["extensionRef"]));
    }
    let from = key_of(&route.value);
    route.replace("spec.rules[].backendRefs[]", "replaced by a Service, since a sandbox lacks its kind", |backend| {
        let is_import = backend["group"] == "multicluster.x-k8s.io" && backend["kind"] == "ServiceImport";
        let namespace = backend["namespace"].as_str().unwrap_or(&from.namespace);
        let to = reference::key(backend.text("/group"), backend.kind(), namespace, backend.text("/name"));
        // A reference that lacks its grant is left for the controller to refuse.
        let is_allowed = || {
            namespace == from.namespace
                || manifests.of_kind("ReferenceGrant").any(|it| reference::is_granted(&it.value, &from, &to))
        };
        if !(is_import || is_extensions("backendResources", backend)) || !is_allowed() {
            return None;
        }
        let name = format!("{:.63}", format!("{}-{}-{namespace}", to.kind, to.name).to_lowercase().replace('.', "-"));
        // A ServiceImport needs a port as a Service does, and must not be given one.
        let port = if backend["port"].is_null() && !is_import { json!(80) } else { backend["port"].clone() };
        let name = name.trim_end_matches('-');
        merged(backend, json!({"group": null, "kind": null, "namespace": null, "name": name, "port": port}))
    });
}
