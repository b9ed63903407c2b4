//! The sandbox's GatewayClass, and the EnvoyProxy that makes its proxies cheap to start and stop.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::model::backend::OWN_ADDRESS;
use crate::model::k8s::{CONTROLLER_NAMESPACE, ENVOY_GROUP, GATEWAY_GROUP};
use crate::model::stack::EnvoyGateway;

/// On everything that gatelab makes outside a scenario's own namespaces, and on those namespaces.
pub const OWNER_LABEL: &str = "gatelab/owner";

/// The entry of the ConfigMap in `with_hosts` that replaces the proxies' system trust store.
pub const TRUST_KEY: &str = "ca-certificates.crt";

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
        envoy["startupProbe"] = Value::Null;
        envoy["livenessProbe"] = Value::Null;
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

/// Writes out the controller's defaults. If the controller has to fill any in, it sees that as a change, and updates
/// every proxy's Deployment and Service again each time that it reconciles.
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

/// Gives the proxies the sandbox's own DNS and trust store. Only `aliases` and the cluster's Services resolve. The
/// system trust store is the entry `TRUST_KEY` of a ConfigMap, which has to be in the proxies' namespace.
///
/// The name server is a stand-in, so this needs `Abilities::stubs`. `spec` must have the patch of `proxy_spec`.
pub fn with_hosts(spec: &Value, aliases: &[(IpAddr, String)], trust_config_map: Option<&str>) -> Value {
    let mut spec = spec.clone();
    let pod = &mut spec["provider"]["kubernetes"]["envoyDeployment"]["patch"]["value"]["spec"]["template"]["spec"];
    // Kubernetes keys the list by address, and takes only names in lower case with no final dot.
    let mut names = BTreeMap::<IpAddr, BTreeSet<String>>::new();
    for (address, name) in aliases {
        names.entry(*address).or_default().insert(name.trim_end_matches('.').to_ascii_lowercase());
    }
    if !names.is_empty() {
        pod["hostAliases"] = names.iter().map(|(address, names)| json!({"ip": address, "hostnames": names})).collect();
    }
    pod["dnsPolicy"] = "None".into();
    pod["dnsConfig"] =
        json!({"nameservers": [OWN_ADDRESS], "searches": [format!("{CONTROLLER_NAMESPACE}.svc.cluster.local")]});
    if let Some(name) = trust_config_map {
        pod["volumes"] = json!([{"name": "gatelab-trust", "configMap": {"name": name}}]);
        let containers = pod["containers"].as_array_mut().into_iter().flatten();
        for container in containers.filter(|container| container["name"] == "envoy") {
            container["volumeMounts"] = json!([{"name": "gatelab-trust", "mountPath": "/etc/ssl/certs"}]);
        }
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
    use crate::model::stack::{Catalog, StackRequest};

    #[test]
    fn an_envoy_that_is_only_a_guess_is_left_for_the_controller_to_choose() {
        let release = Catalog::built_in().unwrap().resolve(&StackRequest::default()).unwrap().envoy_gateway;
        let spec = proxy_spec(false, true);
        assert!(with_defaults(&spec, &release).to_string().contains(&release.envoy_image()));
        assert_eq!(with_defaults(&spec, &EnvoyGateway { envoy_is_certain: false, ..release }), spec);
    }
}
