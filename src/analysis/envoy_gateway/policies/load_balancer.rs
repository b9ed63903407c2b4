//! BackendTrafficPolicy `loadBalancer`, and the weights of a rule's backends.

use serde_json::Value;

use crate::analysis::case::{Check, Sending};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::RequestPart;

use crate::analysis::envoy_gateway::term::Term;
use crate::model::k8s::field;

pub const TERM: Term =
    Term::untried("load balancing", &["load_balancing", "lb_policy", "lb_config", "hash_policy"], &["loadBalancer"]);

/// Enough requests to tell shares of 10% and 20% apart.
const SAMPLE: usize = 400;

/// The parts of a request that a consistent hash is taken of.
fn hashed_parts(hash: &Value) -> Vec<RequestPart> {
    let header_names = field::texts(hash, "header.name").chain(field::texts(hash, "headers[].name"));
    let headers = header_names.map(|name| RequestPart::Header(name.to_lowercase()));
    let cookies = field::texts(hash, "cookie.name").map(|name| RequestPart::Cookie(name.into()));
    let parameters = field::texts(hash, "queryParams[].name").map(|name| RequestPart::Query(name.into()));
    headers.chain(cookies).chain(parameters).collect()
}

/// Tests whether requests are shared as the rule's weights say.
pub fn shares(context: &Context<'_>, trials: &mut Trials) {
    let targets = context.expected.targets();
    if !context.is_http() || targets.iter().all(|target| target.service == targets[0].service) {
        return;
    }
    let balancer = context.traffic("loadBalancer");
    let hash = &balancer["consistentHash"];
    let vary = hashed_parts(hash);
    let case = context.case();
    let is_in_use = |part: &RequestPart| case.sample().get(part).is_some();
    if hash["type"] == "SourceIP"
        || vary.iter().any(is_in_use)
        || field::has(balancer, "zoneAware")
        || balancer["type"] == "BackendUtilization"
    {
        trials.skip("weights", "the load balancer hashes something that gatelab cannot vary");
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
