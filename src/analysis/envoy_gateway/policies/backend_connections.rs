//! BackendTrafficPolicy `routingType` and `proxyProtocol`, which say how Envoy connects to backends.

use crate::analysis::case::{Check, Want};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::backend::PROXY_PROTOCOL_HEADER;
use crate::model::k8s::Object;

pub struct RoutingType;

impl Feature for RoutingType {
    fn adapt(&self, policy: &mut Edit) {
        policy.route_to_endpoints();
    }
}

pub struct ProxyProtocol;

impl Feature for ProxyProtocol {
    fn adapt(&self, policy: &mut Edit) {
        if !policy.stubs {
            policy.remove("spec.proxyProtocol", "removed: echo servers do not read the PROXY header");
        }
    }

    fn trials(&self, setting: &Setting<'_>, _: &Context<'_>, trials: &mut Trials) {
        let version = setting.value.text("/version");
        trials.checks.push(Check::Received(PROXY_PROTOCOL_HEADER.into(), Want::Contains(version.into())));
    }
}
