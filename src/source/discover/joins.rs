//! Charts and kustomizations that nothing deploys are put into one cluster only because they are in one repository.
//! That guess must not make a route fail.

use std::collections::{HashMap, HashSet};

use super::Root;
use super::inputs::Kind;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{self, Role, key_of};
use crate::model::k8s::{ObjectKey, Resource, field};

/// Leaves out a Service that lacks a port which a route of another root sends requests to, and warns of it. It may be a
/// namesake in another cluster.
pub fn drop_unrelated_services(roots: &mut [Root]) {
    let mut callers: HashMap<ObjectKey, Vec<(Kind, u16)>> = HashMap::new();
    for root in roots.iter().filter(|root| !root.has_deployer()) {
        let own: HashSet<ObjectKey> = root.deployment.resources().map(|(_, it)| key_of(&it.value)).collect();
        for backend in root.gateway_objects().flat_map(|it| reference::with_role(&it.value, Role::Backend)) {
            if let Some(port) = field::port(&backend.value["port"]).filter(|_| !own.contains(&backend.to)) {
                callers.entry(backend.to).or_default().push((root.kind, port));
            }
        }
    }
    for root in roots.iter_mut().filter(|root| !root.has_deployer() && root.gateway_objects().next().is_none()) {
        let kind = root.kind;
        let missing_port = |service: &Resource| {
            let key = key_of(&service.value);
            let has = |port: u16| {
                field::values(&service.value, "spec.ports[].port").any(|own| field::port(own) == Some(port))
            };
            // Plain files are applied together, as with `kubectl apply -R`.
            let mut ports = callers.get(&key)?.iter().filter(|(caller, _)| [kind, *caller] != [Kind::File; 2]);
            ports.find(|(_, port)| key.is_core("Service") && !has(*port)).map(|(_, port)| *port)
        };
        let part = &mut root.deployment.parts[0];
        part.resources.retain(|service| {
            let Some(port) = missing_port(service) else { return true };
            let message = format!(
                "this Service has no port {port}, which a route elsewhere in the repository uses. Nothing deploys the \
                 two together, so it was taken for another cluster's, and the route got a stand-in"
            );
            let remedy =
                "if they share a cluster, correct the port; to have that checked, list both in one kustomization";
            let finding = Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning);
            part.findings.push(finding.object(&key_of(&service.value)).at(&service.locate("spec.ports")));
            false
        });
    }
}
