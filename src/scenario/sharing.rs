//! Decides which scenarios can run on the shared proxy, where each one's listeners are moved to ports of their own.
//!
//! A scenario that fails there is run again on its own proxy. So these rules only have to exclude scenarios that could
//! pass on the shared proxy and fail on their own.

use std::collections::BTreeSet;

use serde_json::Value;

use super::model::{Action, Script};
use super::request::{Effects, RequestStep};
use crate::model::k8s::{GATEWAY_GROUP, Object, field};

/// What scenarios call the sandbox's GatewayClass, which has another name on a cluster of the user's own.
pub const CLASS: &str = "eg";

/// The kinds that a scenario may apply besides its Gateway. Policies are left out, because one can affect other
/// listeners, or keep the whole proxy in Envoy's warming state.
const SHAREABLE_KINDS: [&str; 5] = ["HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "ReferenceGrant"];

/// A higher port can clash with Envoy's own, or with a privileged one that the controller has moved there.
const HIGHEST_PORT: u16 = 9999;

impl Script {
    /// The ports of its one Gateway, if it can share a proxy.
    pub fn movable_ports(&self) -> Option<BTreeSet<u16>> {
        let mut ports = None;
        let mut sends = false;
        // The shared proxy runs even for a Gateway that would get no proxy of its own, and refuses its connections. So
        // `refused` only proves something once another request has been served since the last change.
        let mut is_serving = false;
        for step in &self.steps {
            match &step.action {
                Action::Apply(manifests) => {
                    is_serving = false;
                    for object in manifests.iter().map(|manifest| &manifest.value) {
                        match object.kind() {
                            _ if object.group() != GATEWAY_GROUP => return None,
                            "Gateway" if ports.is_none() => ports = Some(listener_ports(object)?),
                            kind if SHAREABLE_KINDS.contains(&kind) && !shows_port(object) => {}
                            _ => return None,
                        }
                    }
                }
                Action::Delete(objects) if objects.iter().all(|object| SHAREABLE_KINDS.contains(&&*object.kind)) => {
                    is_serving = false;
                }
                // A Gateway's own conditions are about its proxy.
                Action::Status { object, expect }
                    if SHAREABLE_KINDS.contains(&&*object.kind) || expect.listener.is_some() => {}
                Action::Send(sent) if is_repeatable(sent) && ports.as_ref()?.contains(&sent.request.port) => {
                    if sent.expect.refused && !is_serving {
                        return None;
                    }
                    is_serving = true;
                    sends = true;
                }
                _ => return None,
            }
        }
        if sends { ports } else { None }
    }
}

fn listener_ports(gateway: &Value) -> Option<BTreeSet<u16>> {
    let is_plain = gateway["spec"].as_object()?.keys().all(|key| ["gatewayClassName", "listeners"].contains(&&**key));
    if !is_plain || gateway.text("/spec/gatewayClassName") != CLASS {
        return None;
    }
    let port = |listener: &Value| {
        let port = u16::try_from(listener["port"].as_u64()?).ok()?;
        ((1..=HIGHEST_PORT).contains(&port) && listener["protocol"] != "UDP").then_some(port)
    };
    gateway.items("/spec/listeners").iter().map(port).collect()
}

/// Whether a route names its listener's port, or can put it in a `Location` or, by Envoy's `%...%`, any other header.
fn shows_port(route: &Value) -> bool {
    let spec = route["spec"].to_string();
    field::has(route, "spec.parentRefs[].port") || spec.contains("RequestRedirect") || spec.contains('%')
}

/// Whether the step may safely run a second time. A check that depends on chance or timing could pass by luck.
fn is_repeatable(step: &RequestStep) -> bool {
    let expect = &step.expect;
    step.effects == Effects::default() && expect.split.is_none() && expect.sticky.is_none() && expect.took.is_none()
}
