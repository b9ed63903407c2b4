//! EnvoyProxy: its references, and what of it a sandbox has to replace.

use serde_json::{Value, json};

use super::edit::{Edit, NOWHERE};
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Object, field};

pub const REFERENCES: Patterns = &[
    ("spec.backendTLS.clientCertificateRef", Role::ClientCertificate),
    ("spec.telemetry.accessLog.settings[].sinks[].als.backendRef", Role::GrpcService),
    ("spec.telemetry.accessLog.settings[].sinks[].openTelemetry.backendRef", Role::GrpcService),
    ("spec.telemetry.metrics.sinks[].openTelemetry.backendRef", Role::GrpcService),
    ("spec.telemetry.tracing.provider.backendRef", Role::GrpcService),
];

/// The prefixes of the headers that tracing adds, and of those by which a proxy names itself.
pub const UNSTEADY_HEADERS: &[&str] = &["x-b3-", "x-datadog-", "b3", "tracestate", "x-envoy-peer-"];

/// Puts the spec of an EnvoyProxy that runs in the sandbox over the user's.
pub fn adapt(edit: &mut Edit, sandbox: &Value) {
    const KUBERNETES: &str = "spec.provider.kubernetes";
    for workload in ["envoyDeployment", "envoyDaemonSet"] {
        let pattern = format!("{KUBERNETES}.{workload}.container.image");
        for (path, image) in field::each(&edit.value.clone(), &pattern) {
            let message = format!(
                "the sandbox runs the Envoy that each controller asks for; in your cluster the pinned Envoy {} \
                 would stay the same through an upgrade",
                image.text("")
            );
            edit.note(&path, &message, "change the pinned image together with the controller, or remove it");
        }
        let why = "removed: node placement and volumes cannot work in a sandbox";
        edit.remove(&format!("{KUBERNETES}.{workload}.pod"), why);
    }
    for (key, why) in [
        ("envoyService", "replaced by a Service inside the sandbox, which has no LoadBalancer"),
        ("envoyDaemonSet", "the DaemonSet is replaced by a Deployment of one small replica"),
        ("envoyDeployment", "replaced by a Deployment of one small replica"),
        ("envoyHpa", "removed: the sandbox runs one replica"),
        ("envoyPDB", "removed: the sandbox runs one replica"),
        ("envoyServiceAccount", "removed: the controller makes the service account"),
        ("useListenerPortAsContainerPort", "removed: the sandbox's proxy cannot bind low ports"),
    ] {
        edit.remove(&format!("{KUBERNETES}.{key}"), why);
    }
    edit.route_to_endpoints();
    edit.remove("spec.shutdown", "replaced by the sandbox's drain times");
    edit.remove("spec.ipFamily", "removed: a sandbox speaks IPv4");
    for key in ["extraArgs", "dynamicModules", "geoIP"] {
        edit.remove(&format!("spec.{key}"), "removed: it may need files or servers that a sandbox lacks");
    }
    for key in ["logging", "telemetry.metrics.matches"] {
        edit.remove(&format!("spec.{key}"), "removed: gatelab reads Envoy's log and counters");
    }
    edit.remove_if("spec.bootstrap", "removed: it may name other servers, or move Envoy's admin port", |bootstrap| {
        let text = bootstrap.to_string().to_lowercase();
        let risky = ["address", "uri", "admin", "filename", "stats", "resources"];
        !["Merge", "JSONPatch"].contains(&bootstrap.text("/type")) || risky.iter().any(|word| text.contains(word))
    });
    for sink in ["accessLog.settings[].sinks[].openTelemetry", "metrics.sinks[].openTelemetry", "tracing.provider"] {
        edit.confine_host(&format!("spec.telemetry.{sink}.host"), NOWHERE);
    }
    for log in ["accessLog.settings[]", "healthCheckLog"] {
        let why = "changed to /dev/stdout, as the sandbox's proxy has no such volume";
        edit.replace(&format!("spec.telemetry.{log}.sinks[].file.path"), why, |_| Some("/dev/stdout".into()));
    }
    edit.remove_if("spec.telemetry.accessLog.disable", "removed: gatelab reads the access log", |off| off == true);
    field::remove(&mut edit.value, "spec.provider");
    json_patch::merge(&mut edit.value, &json!({"spec": sandbox}));
}
