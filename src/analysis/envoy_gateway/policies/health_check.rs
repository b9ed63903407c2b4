//! BackendTrafficPolicy `healthCheck` and `admissionControl`, which hold requests back from backends that fail.

use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::term::Term;

pub const TERM: Term =
    Term::untried("health checks", &["health_check", "HealthCheck", "outlier", "panic_threshold"], &["healthCheck"]);

const WHY_RELAXED: &str = "the errors that gatelab's requests cause would trigger it";

pub struct HealthCheck;

impl Feature for HealthCheck {
    fn adapt(&self, policy: &mut Edit) {
        policy.remove("spec.healthCheck.panicThreshold", "removed: stand-in backends may fail the health check");
        policy.remove("spec.healthCheck.active.healthCheckLog", "removed: the sandbox's proxy has no such volume");
    }

    fn relax(&self, policy: &mut Edit) {
        policy.remove("spec.healthCheck.passive", WHY_RELAXED);
    }

    fn relaxes_clusters(&self) -> bool {
        true
    }
}

pub struct AdmissionControl;

impl Feature for AdmissionControl {
    fn relax(&self, policy: &mut Edit) {
        policy.remove("spec.admissionControl", WHY_RELAXED);
    }

    fn relaxes_clusters(&self) -> bool {
        true
    }
}
