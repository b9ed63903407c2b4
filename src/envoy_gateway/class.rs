//! The sandbox's GatewayClass, and the EnvoyProxy that makes its proxies cheap to start and stop.

use serde_json::{Value, json};

use crate::k8s::{ENVOY_GROUP, GATEWAY_GROUP};
use crate::stack::EnvoyGateway;

/// On everything that gatelab makes outside a scenario's own namespaces, and on those namespaces.
pub const OWNER_LABEL: &str = "gatelab/owner";

/// A rehearsal measures requests lost while proxies roll, so it keeps upstream's drain settings and, where there is a
/// node to reach it on, has a NodePort.
pub fn proxy_spec(rehearsal: bool, has_nodes: bool) -> Value {
    let quick = |name: &str| {
        json!({
            "name": name,
            "startupProbe": {"periodSeconds": 1, "failureThreshold": 120},
            "readinessProbe": {"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 3},
        })
    };
    // The sidecar only drains a proxy that is being replaced, and costs more to start than Envoy does.
    let sidecar =
        if rehearsal { quick("shutdown-manager") } else { json!({"name": "shutdown-manager", "$patch": "delete"}) };
    let mut envoy = quick("envoy");
    if !rehearsal {
        // Readiness is probed only after start-up has been, and without that a busy node would fail liveness.
        (envoy["startupProbe"], envoy["livenessProbe"]) = (Value::Null, Value::Null);
    }
    let pod = json!({"containers": [envoy, sidecar]});
    let service = if rehearsal && has_nodes {
        json!({"type": "NodePort", "externalTrafficPolicy": "Cluster"})
    } else {
        json!({"type": "ClusterIP"})
    };
    let mut spec = json!({
        "concurrency": 1,
        "provider": {"type": "Kubernetes", "kubernetes": {
            "envoyService": service,
            "envoyDeployment": {
                "container": {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}},
                "patch": {"type": "StrategicMerge", "value": {"spec": {"template": {"spec": pod}}}},
            },
        }},
    });
    if !rehearsal {
        spec["shutdown"] = json!({"drainTimeout": "1s", "minDrainDuration": "0s"});
    }
    spec
}

/// The same proxies, with the controller's defaults written out. Where it has to fill any in, it takes its own filling
/// for a change, and writes every proxy's Deployment and Service again after every translation.
pub fn with_defaults(spec: &Value, release: &EnvoyGateway) -> Value {
    let mut spec = spec.clone();
    if release.envoy_is_certain {
        let deployment = &mut spec["provider"]["kubernetes"]["envoyDeployment"];
        deployment["strategy"] = json!({"type": "RollingUpdate"});
        deployment["pod"] = json!({});
        deployment["container"]["image"] = release.envoy_image().into();
    }
    spec
}

pub fn envoy_proxy(namespace: &str, owner: &str, spec: &Value) -> Value {
    json!({
        "apiVersion": format!("{ENVOY_GROUP}/v1alpha1"), "kind": "EnvoyProxy",
        "metadata": {"name": "sandbox", "namespace": namespace, "labels": {OWNER_LABEL: owner}},
        "spec": spec,
    })
}

/// A class whose proxies follow `envoy_proxy` in `namespace`.
pub fn gateway_class(name: &str, controller: &str, namespace: &str, owner: &str) -> Value {
    json!({
        "apiVersion": GATEWAY_GROUP, "kind": "GatewayClass",
        "metadata": {"name": name, "labels": {OWNER_LABEL: owner}},
        "spec": {
            "controllerName": controller,
            "parametersRef": {"group": ENVOY_GROUP, "kind": "EnvoyProxy", "name": "sandbox", "namespace": namespace},
        },
    })
}

pub fn namespace(name: &str, owner: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {OWNER_LABEL: owner}}})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::{Catalog, StackRequest};

    #[test]
    fn an_envoy_that_is_only_a_guess_is_left_for_the_controller_to_choose() {
        let release = Catalog::built_in().unwrap().resolve(&StackRequest::default()).unwrap().envoy_gateway;
        let spec = proxy_spec(false, true);
        assert!(with_defaults(&spec, &release).to_string().contains(&release.envoy_image()));
        assert_eq!(with_defaults(&spec, &EnvoyGateway { envoy_is_certain: false, ..release }), spec);
    }
}
