//! BackendTrafficPolicy's load balancing, and its settings for connections to backends.

use super::{Feature, Responses, Setting};
use crate::analysis::case::{Check, Sending, Want};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::RequestPart;
use crate::model::backend::PROXY_PROTOCOL_HEADER;
use crate::model::k8s::{Object, field};

/// Enough requests to tell shares of 10% and 20% apart.
const SAMPLE: usize = 400;

/// Tries whether requests are shared as the rule's weights say.
pub fn shares(context: &Context<'_>, trials: &mut Trials) {
    let (balancer, targets) = (context.traffic("loadBalancer"), context.expected.targets());
    if !context.is_http() || targets.iter().all(|target| target.service == targets[0].service) {
        return;
    }
    let hash = &balancer["consistentHash"];
    let headers = ["header.name", "headers[].name"]
        .into_iter()
        .flat_map(|at| field::texts(hash, at))
        .map(|name| RequestPart::Header(name.to_lowercase()));
    let cookies = field::texts(hash, "cookie.name").map(|name| RequestPart::Cookie(name.into()));
    let vary: Vec<RequestPart> = headers
        .chain(cookies)
        .chain(field::texts(hash, "queryParams[].name").map(|name| RequestPart::Query(name.into())))
        .collect();
    let case = context.case();
    let is_taken = |part: &RequestPart| case.sample().get(part).is_some();
    if hash["type"] == "SourceIP"
        || vary.iter().any(is_taken)
        || field::has(balancer, "zoneAware")
        || balancer["type"] == "BackendUtilization"
    {
        trials.skip("weights", "the load balancer goes by something that gatelab cannot vary");
    } else if !context.traffic("rateLimit")["local"].is_null() || !context.traffic("faultInjection").is_null() {
        trials.skip("weights", "a rate limit or an injected fault would spoil the sample");
    } else {
        trials.served("weights", case.sent(Sending::Sample { size: SAMPLE, vary })).check([Check::Shares]);
    }
}

pub struct LoadBalancer;

impl Feature for LoadBalancer {
    fn adapt(&self, policy: &mut Edit) {
        policy
            .remove_if("spec.loadBalancer", "removed: a sandbox lacks the module", |it| it["type"] == "DynamicModule");
    }

    fn trials(&self, _: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        shares(context, trials);
    }
}

pub struct Connections;

impl Feature for Connections {
    fn adapt(&self, policy: &mut Edit) {
        policy.routing();
        let stubs = policy.stubs;
        policy.remove_if("spec.proxyProtocol", "removed: echo servers do not read the PROXY header", |_| !stubs);
        policy.remove("spec.healthCheck.panicThreshold", "removed: stand-in backends may fail the health check");
        policy.remove("spec.healthCheck.active.healthCheckLog", "removed: the sandbox's proxy has no such volume");
    }

    fn relax(&self, policy: &mut Edit) {
        for key in ["healthCheck.passive", "admissionControl"] {
            policy.remove(&format!("spec.{key}"), "the errors that trials provoke would set it off");
        }
        for key in [
            "maxConnections",
            "maxPendingRequests",
            "maxParallelRequests",
            "maxParallelRetries",
            "perEndpoint.maxConnections",
        ] {
            policy.raise(&format!("spec.circuitBreaker.{key}"), 256);
        }
    }

    /// A circuit breaker that allows nothing is not raised.
    fn responses(&self, setting: &Setting<'_>) -> Responses {
        let is_shut =
            ["maxConnections", "maxPendingRequests", "maxParallelRequests"].iter().any(|key| setting.value[key] == 0);
        Responses::from(if is_shut { &["overflow"][..] } else { &[] })
    }

    fn trials(&self, setting: &Setting<'_>, _: &Context<'_>, trials: &mut Trials) {
        if setting.key != "proxyProtocol" {
            return;
        }
        trials
            .checks
            .push(Check::Received(PROXY_PROTOCOL_HEADER.into(), Want::Contains(setting.value.text("/version").into())));
    }
}
