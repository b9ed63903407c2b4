//! BackendTrafficPolicy `routingType`, `proxyProtocol` and `useClientProtocol`, which say how Envoy connects to backends.

use crate::analysis::case::{Check, Want};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::trial::{Context, Trials, WHOLE};
use crate::model::backend::PROXY_PROTOCOL_HEADER;
use crate::model::k8s::Object;
use crate::model::message::Exchange;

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
        trials.expect(WHOLE, [Check::Received(PROXY_PROTOCOL_HEADER.into(), Want::Contains(version.into()))]);
    }
}

pub struct ClientProtocol;

impl Feature for ClientProtocol {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let mut case = context.case();
        // Without TLS, gRPC is the only way in which gatelab speaks HTTP/2.
        if case.request.tls.is_none() {
            case.request.exchange = Exchange::Grpc { method: case.sample().path.trim_start_matches('/').into() };
        }
        if *setting.value == true && context.is_proxied() && case.login.is_none() && (context.reaches)(&case) {
            trials.served("a client of HTTP/2", case).check([Check::Protocol("HTTP/2.0").hoped()]).shows(WHOLE);
        }
    }
}
