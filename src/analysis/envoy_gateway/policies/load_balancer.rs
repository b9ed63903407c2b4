//! BackendTrafficPolicy `loadBalancer`, and the weights of a rule's backends.

use serde_json::Value;

use super::circuit_breaker::spoils_samples;
use crate::analysis::case::{Case, Check, Replicas, Sending, Want};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, duration};
use crate::analysis::routing::matches::RequestPart;
use crate::model::k8s::{Object, field};

pub const TERM: Term =
    Term::untried("load balancing", &["load_balancing", "lb_policy", "lb_config", "hash_policy"], &["loadBalancer"]);

/// Enough requests to tell shares of 10% and 20% apart.
const SAMPLE: usize = 400;

/// Enough requests that chance never sends them all to one replica.
const REPLICA_SAMPLE: usize = 30;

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
    } else if spoils_samples(context) {
        trials.skip("weights", "a limit or an injected fault would spoil the sample");
    } else {
        trials.served("weights", case.sent(Sending::Sample { size: SAMPLE, vary })).check([Check::Shares]);
    }
}

/// The zones of `weightedZones`, each with its weight.
pub fn zones(balancer: &Value) -> Vec<(&str, u64)> {
    let zones = field::values(balancer, "zoneAware.weightedZones[]");
    zones.map(|zone| (zone.text("/zone"), zone["weight"].as_u64().unwrap_or(1))).collect()
}

/// The match's request with a value in each part that the load balancer hashes. `None` unless a sample of it can show
/// how the load balancer chooses among replicas.
fn balanced_request(context: &Context<'_>) -> Option<Case> {
    let hashed = hashed_parts(&context.traffic("loadBalancer")["consistentHash"]);
    let case = context.case();
    let is_in_use = |part: &RequestPart| case.sample().get(part).is_some();
    context.replicated_backend()?;
    if spoils_samples(context) || hashed.iter().any(is_in_use) {
        return None;
    }
    Some(hashed.into_iter().fold(case, |case, part| case.with(part, "gatelab"))).filter(context.reaches)
}

/// A sample that goes to every healthy replica of the rule's one backend.
pub fn over_all_replicas(size: usize, context: &Context<'_>) -> Option<Case> {
    let hash = &context.traffic("loadBalancer")["consistentHash"];
    if hash["type"] == "SourceIP" {
        return None;
    }
    // A cookie can be added to a request but not replaced, so the hashed parts start out empty.
    balanced_request(context).map(|_| context.case().sent(Sending::Sample { size, vary: hashed_parts(hash) }))
}

fn hash_trials(hash: &Value, same: Case, context: &Context<'_>, trials: &mut Trials) {
    trials
        .served("equal requests", same.sent(Sending::Sample { size: REPLICA_SAMPLE, vary: Vec::new() }))
        .check([Check::Replicas(Replicas::One)]);
    let parts = hashed_parts(hash);
    for (index, part) in parts.iter().enumerate() {
        let others = parts.iter().filter(|other| *other != part);
        let case = others.fold(context.case(), |case, other| case.with(other.clone(), "gatelab"));
        let case = case.sent(Sending::Sample { size: REPLICA_SAMPLE, vary: vec![part.clone()] });
        trials
            .served(format!("other values in hashed part {}", index + 1), case)
            .check([Check::Replicas(Replicas::Several)])
            .shows(&[
                "consistentHash.header",
                "consistentHash.headers",
                "consistentHash.queryParams",
                "consistentHash.cookie.name",
            ]);
    }
    let cookie = &hash["cookie"];
    if let Some(lifetime) = duration(&cookie["ttl"]) {
        let attributes = cookie["attributes"].as_object().into_iter().flatten();
        let parts =
            attributes.map(|(name, value)| format!("{name}={}", value.text("")).trim_end_matches('=').to_owned());
        let parts = parts.chain([format!("{}=", cookie.text("/name")), format!("Max-Age={}", lifetime.as_secs())]);
        trials
            .served("no cookie to hash", context.case())
            .check(parts.map(|part| Check::Header("set-cookie".into(), Want::Contains(part)).hoped()))
            .shows(&["consistentHash.cookie"]);
    }
}

fn replica_trials(balancer: &Value, context: &Context<'_>, trials: &mut Trials) {
    let Some((case, backend)) = balanced_request(context).zip(context.replicated_backend()) else { return };
    if balancer["type"] == "ConsistentHash" {
        return hash_trials(&balancer["consistentHash"], case, context, trials);
    }
    let sample = |size: usize| case.clone().sent(Sending::Sample { size, vary: Vec::new() });
    let weights: Vec<(String, u64)> = zones(balancer).into_iter().map(|(zone, weight)| (zone.into(), weight)).collect();
    let has_the_zones = weights.iter().all(|(zone, _)| backend.zones.contains(zone))
        && backend.zones.iter().all(|zone| weights.iter().any(|(own, _)| own == zone));
    if weights.is_empty() {
        trials.served("many requests", sample(REPLICA_SAMPLE)).check([Check::Replicas(Replicas::Several)]);
    } else if has_the_zones && context.traffic("healthCheck").is_null() {
        trials
            .served("the zones' weights", sample(SAMPLE))
            .check([Check::Replicas(Replicas::ByZone { zones: backend.zones.clone(), weights })])
            .shows(&["zoneAware.weightedZones"]);
    }
}

pub struct LoadBalancer;

impl Feature for LoadBalancer {
    fn adapt(&self, policy: &mut Edit) {
        policy
            .remove_if("spec.loadBalancer", "removed: a sandbox lacks the module", |it| it["type"] == "DynamicModule");
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        shares(context, trials);
        replica_trials(&setting.value, context, trials);
    }
}
