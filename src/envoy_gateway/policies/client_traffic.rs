//! ClientTrafficPolicy, apart from TLS.

use super::{Feature, Responses, Setting};
use crate::case::Mask;
use crate::envoy_gateway::edit::Edit;
use crate::k8s::Manifests;

pub struct Headers;

impl Feature for Headers {
    fn adapt(&self, policy: &mut Edit) {
        for key in ["enableProxyProtocol", "proxyProtocol"] {
            policy.remove_if(&format!("spec.{key}"), "removed: no load balancer sends the PROXY header", |on| {
                on != false
            });
        }
        let why = "removed: no load balancer sets the header";
        policy.remove_if("spec.clientIPDetection.customHeader.failClosed", why, |closed| closed == true);
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.modifiers(&setting.value["earlyRequestHeaders"], &setting.value["lateResponseHeaders"]);
    }
}

pub struct HealthCheck;

impl Feature for HealthCheck {
    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["health_check"][..])
    }
}
