//! Says which NetworkPolicies stand between the proxies and a backend. A sandbox enforces none.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Desired;
use crate::analysis::routing::topology::{NAME_LABEL, selects};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Manifest, Object, field};

impl Desired {
    pub(super) fn judge_network_policies(&mut self) {
        let manifests = self.manifests.clone();
        // Cilium's and Calico's own policies can let in what these do not.
        let has_other_kinds =
            manifests.skipped.keys().any(|kind| kind.ends_with("NetworkPolicy") && kind != "NetworkPolicy");
        let near_gateways = self.values().filter(|object| ["Gateway", "EnvoyProxy"].contains(&object.kind()));
        let mut proxy_namespaces: BTreeSet<&str> = near_gateways.map(Object::namespace).collect();
        proxy_namespaces.insert(CONTROLLER_NAMESPACE);
        proxy_namespaces.extend(manifests.settings.iter().map(|settings| settings.origin.value.namespace()));

        let mut findings = Vec::new();
        for (key, service) in self.services.keys().filter_map(|key| Some((key, &manifests.get(key)?.value))) {
            let policies: Vec<&Manifest> =
                manifests.network_policies.iter().filter(|it| isolates(&it.value, service)).collect();
            let Some(first) = policies.first() else { continue };
            let may_admit = |policy: &&Manifest| {
                let mut rules = policy.value.items("/spec/ingress").iter();
                rules.any(|rule| {
                    may_open_a_port(rule, service) && may_admit_proxies(rule, &key.namespace, &proxy_namespaces)
                })
            };
            let finding = if has_other_kinds || policies.iter().any(may_admit) {
                let message = format!("it covers the pods of {key}, and was not tested: a sandbox enforces none");
                Finding::new(Code::NetworkPolicy, message, "make sure that it admits the proxies")
                    .severity(Severity::Note)
            } else {
                let message = format!(
                    "it covers the pods of {key}, and no rule seems to admit the proxies, so its routes would answer \
                     503. This was not tested: a sandbox enforces no NetworkPolicy"
                );
                Finding::new(
                    Code::NetworkPolicy,
                    message,
                    "add an ingress rule for the namespace that the proxies run in",
                )
            };
            findings.push(first.located(finding, "spec.ingress"));
        }
        self.findings.extend(findings);
    }
}

/// Whether a policy limits who may connect to a Service's pods. Of their labels, only the Service's selector is known.
fn isolates(policy: &Value, service: &Value) -> bool {
    let types = policy.items("/spec/policyTypes");
    policy.namespace() == service.namespace()
        && field::has(service, "spec.selector")
        && (types.is_empty() || types.contains(&json!("Ingress")))
        && selects(&policy["spec"]["podSelector"], &service["spec"]["selector"])
}

/// A port's name is resolved in the pod, so a name on either side may fit.
fn may_open_a_port(rule: &Value, service: &Value) -> bool {
    let targets = service.items("/spec/ports").iter().map(|port| port.get("targetPort").unwrap_or(&port["port"]));
    let fits = |(opened, target): (&Value, &Value)| match opened["port"].as_u64().zip(target.as_u64()) {
        Some((first, target)) => (first..=opened["endPort"].as_u64().unwrap_or(first)).contains(&target),
        None => true,
    };
    rule.items("/ports").is_empty() || itertools::iproduct!(rule.items("/ports"), targets).any(fits)
}

/// The namespace that the proxies run in is not known for sure, and neither are its labels. So this is false only for
/// a rule that names other namespaces, or that stays in the backend's own.
fn may_admit_proxies(rule: &Value, own_namespace: &str, proxy_namespaces: &BTreeSet<&str>) -> bool {
    let may_hold_proxies =
        |name: &str| proxy_namespaces.contains(name) || name.contains("envoy") || name.contains("gateway");
    let may_admit = |peer: &Value| match peer.get("namespaceSelector") {
        Some(selector) => selector["matchLabels"][NAME_LABEL].as_str().is_none_or(may_hold_proxies),
        None => peer.get("ipBlock").is_some() || may_hold_proxies(own_namespace),
    };
    rule.items("/from").is_empty() || rule.items("/from").iter().any(may_admit)
}
