//! BackendTrafficPolicy's settings for connections to backends.

use super::Feature;
use crate::envoy_gateway::edit::Edit;

pub struct Upstream;

impl Feature for Upstream {
    fn adapt(&self, policy: &mut Edit) {
        policy.routing();
        policy.remove("spec.proxyProtocol", "removed: stand-in backends do not read the PROXY header");
        policy.remove("spec.healthCheck.panicThreshold", "removed: stand-in backends may fail the health check");
        policy.remove("spec.healthCheck.active.healthCheckLog", "removed: the sandbox's proxy has no such volume");
        policy.remove_if("spec.loadBalancer", "removed: a sandbox lacks the module", |balancer| {
            balancer["type"] == "DynamicModule"
        });
    }
}
