//! Lets probes choose their address on Gateways that take it from the connection. Every probe really comes from the
//! proxy's loopback, so such a Gateway is made to accept an optional PROXY protocol header that gives another address.

use serde_json::{Value, json};

use super::{Desired, STAND_IN};
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::policies;
use crate::model::k8s::view::{Listener, Policy};
use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Manifests, Object, ObjectKey, field, reference};

impl Manifests {
    /// Whether a policy goes by clients' addresses.
    pub fn names_addresses(&self) -> bool {
        let mut patterns = policies::all().flat_map(|feature| feature.address_fields());
        patterns.any(|pattern| self.objects.iter().any(|manifest| field::has(&manifest.value, pattern)))
    }
}

/// Whether an object rules out an optional PROXY protocol header. Envoy's filter for it waits for the client's first
/// bytes, which a TCP client may not send. QUIC has no such filter, and a merged Gateway's policy would affect the
/// others.
fn rules_out_proxy_protocol(object: &Value) -> bool {
    object["spec"]["mergeGateways"] == true
        || field::has(object, "spec.http3")
        || Listener::all_of(object).any(|listener| listener.protocol() == "TCP")
}

impl Desired {
    pub(super) fn learn_client_addresses(&mut self, sandbox: &SandboxSettings) {
        if !sandbox.optional_proxy_protocol || self.values().any(rules_out_proxy_protocol) {
            return;
        }
        let optional = json!({"optional": true});
        for (cause, gateway) in self.gateways_without_client_policy() {
            let name = format!("{STAND_IN}-{}", gateway.name);
            let key = reference::key(ENVOY_GROUP, "ClientTrafficPolicy", &gateway.namespace, &name);
            let target = json!({"group": GATEWAY_GROUP, "kind": "Gateway", "name": gateway.name});
            self.add(&key, json!({"targetRefs": [target], "proxyProtocol": optional}), cause, "spec");
        }
        for index in 0..self.objects.len() {
            let object = &self.objects[index].value;
            let address_sources = ["clientIPDetection", "proxyProtocol", "enableProxyProtocol"];
            if object.kind() == "ClientTrafficPolicy" && !address_sources.iter().any(|key| Policy(object).sets(key)) {
                self.adapt(index, |edit| {
                    field::set(&mut edit.value, "spec.proxyProtocol", optional.clone());
                    let why = "an optional PROXY protocol header is added, by which probes give their address";
                    edit.note("spec.proxyProtocol", why, "");
                });
            }
        }
    }

    /// Each with its index in `objects`.
    fn gateways_without_client_policy(&self) -> Vec<(usize, ObjectKey)> {
        let topology = self.topology();
        let has_policy =
            |gateway| topology.policies(gateway, "").iter().any(|policy| policy.kind() == "ClientTrafficPolicy");
        let gateways =
            self.values().enumerate().filter(|(_, object)| object.kind() == "Gateway" && !has_policy(object));
        gateways.map(|(index, gateway)| (index, reference::key_of(gateway))).collect()
    }
}
