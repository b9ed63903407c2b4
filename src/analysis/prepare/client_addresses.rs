//! Lets probes choose their address on Gateways that take it from the connection. Every probe really comes from the
//! proxy's loopback, so there a PROXY protocol header, which other requests can do without, gives the address.

use serde_json::json;

use super::{Desired, STAND_IN};
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::policies;
use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Manifests, Object, field, reference};

impl Manifests {
    /// Whether a policy goes by clients' addresses.
    pub fn names_addresses(&self) -> bool {
        let mut patterns = policies::all().flat_map(|feature| feature.address_fields());
        patterns.any(|pattern| self.objects.iter().any(|manifest| field::has(&manifest.value, pattern)))
    }
}

impl Desired {
    pub(super) fn learn_client_addresses(&mut self, sandbox: &SandboxSettings) {
        // The filter waits for the client's first bytes, which a TCP client may not send. QUIC has no such
        // filter, and a merged Gateway's policy would be another's too.
        let is_unfit = |object: &serde_json::Value| {
            object["spec"]["mergeGateways"] == true
                || field::has(object, "spec.http3")
                || field::texts(object, "spec.listeners[].protocol").any(|name| name == "TCP")
        };
        if !sandbox.optional_proxy_protocol || self.values().any(is_unfit) {
            return;
        }
        let optional = json!({"optional": true});
        let topology = self.topology();
        let has_policy =
            |gateway| topology.policies(gateway, "").iter().any(|policy| policy.kind() == "ClientTrafficPolicy");
        let bare = self.values().enumerate().filter(|(_, object)| object.kind() == "Gateway" && !has_policy(object));
        for (cause, gateway) in bare.map(|(index, gateway)| (index, reference::key_of(gateway))).collect::<Vec<_>>() {
            let key = reference::key(
                ENVOY_GROUP,
                "ClientTrafficPolicy",
                &gateway.namespace,
                &format!("{STAND_IN}-{}", gateway.name),
            );
            let target = json!({"group": GATEWAY_GROUP, "kind": "Gateway", "name": gateway.name});
            self.add(&key, json!({"targetRefs": [target], "proxyProtocol": optional}), cause, "spec");
        }
        for index in 0..self.objects.len() {
            let policy = &self.objects[index].value;
            let has_a_way = ["clientIPDetection", "proxyProtocol", "enableProxyProtocol"]
                .iter()
                .any(|key| !policy["spec"][key].is_null());
            if policy.kind() == "ClientTrafficPolicy" && !has_a_way {
                self.adapt(index, |edit| {
                    field::set(&mut edit.value, "spec.proxyProtocol", optional.clone());
                    edit.note(
                        "spec",
                        "an optional PROXY protocol header is added, by which probes give their address",
                        "nothing to change",
                    );
                });
            }
        }
    }
}
