//! BackendTrafficPolicy `loadBalancer`, and the weights of a rule's backends.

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
