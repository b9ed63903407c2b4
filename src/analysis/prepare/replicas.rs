//! Gives several replicas to the stand-ins among which a load balancer or a health check has to choose.

use itertools::iproduct;
use serde_json::Value;

use super::Desired;
use crate::analysis::envoy_gateway::policies::{health_check, load_balancer};
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::model::k8s::view::{Policy, Route};
use crate::model::k8s::{ObjectKey, field};

/// By default Envoy ejects at most a tenth of the replicas, so it needs this many to eject one.
const REPLICAS: u32 = 10;

impl Desired {
    pub(super) fn stand_in_replicas(&mut self) {
        let chooses = |policy| ["loadBalancer", "healthCheck"].iter().any(|key| Policy(policy).sets(key));
        // Behind a cluster IP, Envoy sees only one endpoint.
        let has_cluster_ips = self.values().any(|object| object["spec"]["routingType"] == "Service");
        if !self.stubs || has_cluster_ips || !self.values().any(chooses) {
            return;
        }
        for (key, balancer, health) in self.balanced_services() {
            let Some(service) = self.services.get_mut(&key).filter(|service| !service.is_backend) else { continue };
            service.replicas = REPLICAS;
            let zones = load_balancer::zones(&balancer);
            if service.zones.is_empty() && zones.len() <= REPLICAS as usize {
                service.zones = zones.iter().cycle().take(REPLICAS as usize).map(|(zone, _)| (*zone).into()).collect();
            }
            let checks = &mut service.behavior.health_checks;
            checks.extend(health_check::passing(&health["active"]));
            checks.sort();
            checks.dedup();
        }
    }

    /// Each backend of a rule that has a load balancer or a health check, with those two settings.
    fn balanced_services(&self) -> Vec<(ObjectKey, Value, Value)> {
        let topology = self.topology();
        let mut found = Vec::new();
        for &route in topology.routes.iter().filter(|route| Route(route).is_http()) {
            for (attachment, rule) in iproduct!(topology.attachments(route).iter(), Route(route).rules_or_default()) {
                let in_force = InForce::new(&topology, rule, &topology.listeners[attachment.listener]);
                let balancer = in_force.get("BackendTrafficPolicy", "loadBalancer");
                let health = in_force.get("BackendTrafficPolicy", "healthCheck");
                if !balancer.is_null() || field::has(health, "active") || field::has(health, "passive") {
                    found.extend(rule.backends().map(|backend| (backend.key(), balancer.clone(), health.clone())));
                }
            }
        }
        found
    }
}
