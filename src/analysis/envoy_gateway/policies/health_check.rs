//! BackendTrafficPolicy `healthCheck` and `admissionControl`, which hold requests back from backends that fail.

use std::time::Duration;

use serde_json::Value;

use super::load_balancer::over_all_replicas;
use crate::analysis::case::{Check, Replicas};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, duration};
use crate::model::backend::{self, Steering, UNHEALTHY_REPLICA};
use crate::model::k8s::{Object, field};

pub const TERM: Term =
    Term::untried("health checks", &["health_check", "HealthCheck", "outlier", "panic_threshold"], &["healthCheck"]);

const WHY_RELAXED: &str = "the errors that gatelab's requests cause would trigger it";

/// The replica that answers with errors, so that the passive health check has to eject it.
const ERRING_REPLICA: u32 = 1;

/// One of ten replicas would get some of this many requests, but for once in 30,000 tries.
const SAMPLE: usize = 100;

/// The request of an active health check, and an answer that passes it. `None` if a stand-in cannot give one.
pub fn passing(active: &Value) -> Option<backend::HealthCheck> {
    let http = &active["http"];
    match active.text("/type") {
        "GRPC" => {
            let path = "/grpc.health.v1.Health/Check".into();
            Some(backend::HealthCheck { method: "POST".into(), path, host: None, status: 200, body: String::new() })
        }
        "HTTP" if !field::has(http, "expectedResponse.binary") => Some(backend::HealthCheck {
            method: http["method"].as_str().unwrap_or("GET").to_uppercase(),
            path: http.text("/path").into(),
            host: http["hostname"].as_str().map(Into::into),
            status: field::port(&http["expectedStatuses"][0]).unwrap_or(200),
            body: http.text("/expectedResponse/text").into(),
        }),
        _ => None,
    }
}

fn passive_trial(passive: &Value, context: &Context<'_>, trials: &mut Trials) {
    let errors = passive["consecutive5XxErrors"].as_u64().unwrap_or(5) as usize;
    let is_brief = duration(&passive["baseEjectionTime"]).is_some_and(|time| time < Duration::from_secs(5));
    let is_retried = !context.traffic("retry").is_null() || field::has(context.matched.rule.value, "retry");
    if !(1..=10).contains(&errors) || is_brief || is_retried || !context.is_proxied() {
        return;
    }
    let Some(case) = over_all_replicas(SAMPLE * errors, context) else { return };
    let case = case.steered(Steering { status: Some(500), replica: Some(ERRING_REPLICA), ..Steering::default() });
    trials
        .checked("a replica that answers with errors", case)
        .check([Check::Replicas(Replicas::AtMost { replica: ERRING_REPLICA, requests: errors }).hoped()])
        .shows(&["passive.consecutive5XxErrors", "passive.maxEjectionPercent"]);
}

pub struct HealthCheck;

impl Feature for HealthCheck {
    fn adapt(&self, policy: &mut Edit) {
        policy.remove("spec.healthCheck.panicThreshold", "removed: stand-in backends may fail the health check");
        policy.remove("spec.healthCheck.active.healthCheckLog", "removed: the sandbox's proxy has no such volume");
        policy.remove(
            "spec.healthCheck.active.overrides",
            "removed: a stand-in has no port of its own for health checks",
        );
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        if passing(&setting.value["active"]).is_some()
            && let Some(case) = over_all_replicas(SAMPLE, context)
        {
            trials
                .served("a replica that fails its health check", case)
                .check([Check::Replicas(Replicas::AtMost { replica: UNHEALTHY_REPLICA, requests: 0 })])
                .shows(&["active.http.path", "active.http.method", "active.http.hostname"])
                .shows(&["active.http.expectedStatuses", "active.http.expectedResponse"]);
        }
        if let Some(passive) = setting.value.get("passive") {
            passive_trial(passive, context, trials);
        }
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
