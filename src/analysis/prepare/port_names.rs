//! Finds the backends that look as if they speak HTTPS or gRPC, and that Envoy will call in another way. A stand-in
//! speaks whatever it is called with, so no request can show that.

use std::collections::HashSet;

use serde_json::Value;

use super::Desired;
use crate::model::backend::Protocol;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::view::{BackendRef, Policy, Route};
use crate::model::k8s::{Object, field};

impl Desired {
    pub(super) fn find_wrong_protocols(&mut self) {
        let follows_the_client = self.values().any(|policy| Policy(policy).setting("useClientProtocol") == true);
        let mut reported = HashSet::new();
        let mut findings = Vec::new();
        for route in self.manifests.objects.iter().filter(|manifest| Route(&manifest.value).is_http()) {
            for (field, value) in field::each(&route.value, "spec.rules[].backendRefs[]") {
                let key = BackendRef { route: &route.value, value }.key();
                let Some((given, service)) = self.manifests.get(&key).zip(self.services.get(&key)) else { continue };
                let finding = match service.protocol(value) {
                    Some(Protocol::Http | Protocol::H2c) if let Some(sign) = sign_of_tls(&given.value, value) => {
                        let message = format!("{sign} of {key} looks like HTTPS, and Envoy will send it plain text");
                        let remedy = "add a BackendTLSPolicy for it, or use the backend's plain HTTP port";
                        Finding::new(Code::BackendProtocol, message, remedy)
                    }
                    Some(Protocol::Http) if !follows_the_client && is_named(port(&given.value, value), "grpc") => {
                        let message = format!(
                            "port {} of {key} is named for gRPC, and Envoy will send it HTTP/1.1",
                            value["port"]
                        );
                        let remedy = "set the port's appProtocol to kubernetes.io/h2c, or use a GRPCRoute";
                        Finding::new(Code::BackendProtocol, message, remedy)
                    }
                    _ => continue,
                };
                if reported.insert(finding.message.clone()) {
                    findings.push(route.located(finding, &field));
                }
            }
        }
        self.findings.extend(findings);
    }
}

/// The entry of a Service's `ports` that a reference names, or null.
fn port<'a>(service: &'a Value, reference: &Value) -> &'a Value {
    service.items("/spec/ports").iter().find(|port| port["port"] == reference["port"]).unwrap_or(&Value::Null)
}

/// By convention a port's name starts with its protocol, as in `https-metrics`. gRPC-Web runs over HTTP/1.1.
fn is_named(port: &Value, protocol: &str) -> bool {
    let names = [port.text("/name"), port.text("/appProtocol")];
    names.iter().any(|name| name.split('-').next() == Some(protocol) && !name.starts_with("grpc-web"))
}

/// The port of a Service or a Backend, in words, if it is one for TLS.
fn sign_of_tls(backend: &Value, reference: &Value) -> Option<String> {
    if backend.kind() == "Backend" {
        let mut ports = field::values(backend, "spec.endpoints[].fqdn.port");
        return ports.any(|port| port == 443).then(|| "port 443".into());
    }
    let own = port(backend, reference);
    // Such a port is for a load balancer in front, which ends TLS itself.
    let target = &own["targetPort"];
    let is_twin = |other: &Value| is_named(other, "http") && other["targetPort"] == *target;
    let is_offloaded =
        target == 80 || target == "http" || (!target.is_null() && backend.items("/spec/ports").iter().any(is_twin));
    let is_for_tls = is_named(own, "https") || is_named(own, "tls");
    (is_for_tls && !is_offloaded).then(|| format!("port {}", own["port"]))
}
