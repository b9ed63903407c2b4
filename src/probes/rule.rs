//! What one rule asks for on one listener, and the probes that show whether it does that.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::{Probe, request};
use crate::case::{Case, Expected, Mask, Source, Target};
use crate::envoy_gateway::access_log;
use crate::envoy_gateway::policies::{Responses, stored_text};
use crate::envoy_gateway::precedence::InForce;
use crate::k8s::reference::{self, Role, key_of};
use crate::k8s::{Manifests, Object, ObjectKey, field};
use crate::prepare::Desired;
use crate::routing::matches::{self, Match, RequestPart, Sample};
use crate::routing::topology::{Listener, Topology};

/// What the probes of one match on one listener share.
pub struct Rule {
    pub route: ObjectKey,
    /// The match, such as `spec.rules[0].matches[1]`.
    pub field: String,
    /// How Envoy's names for the rule's routes begin.
    pub envoy_route: String,
    /// The policies that may answer in the rule's place.
    pub responses: Vec<(ObjectKey, Responses)>,
    /// A policy has Envoy pick the route again after it has changed the request.
    pub is_recomputed: bool,
    pub mask: Mask,
    /// The objects whose faults would explain a wrong answer.
    pub depends_on: Vec<ObjectKey>,
}

impl Rule {
    /// The name that the route knows a backend by, with its namespace if that is not the route's.
    pub fn name_of(&self, backend: &ObjectKey) -> String {
        let ObjectKey { namespace, name, .. } = backend;
        if *namespace == self.route.namespace { name.clone() } else { format!("{namespace}/{name}") }
    }
}

impl Probe {
    pub fn target_names(&self) -> BTreeSet<String> {
        self.expected.targets().iter().map(|target| self.rule.name_of(&target.key)).collect()
    }
}

pub fn probes<'a>(
    desired: &Desired,
    topology: &Topology<'a>,
    matched: &Match<'a>,
    listener: &Listener<'a>,
    host: &str,
    sample: &Sample,
) -> Vec<Probe> {
    let Match { route, rule, .. } = *matched;
    let in_force = InForce::new(topology, route, rule, listener);
    let filters: Vec<&Value> = matches::filters(route, rule, topology).collect();
    let expected = expected(desired, matched, sample, &filters, &in_force);

    let mut plain = Case::new(key_of(listener.gateway), request::new(route.kind(), listener, host, sample, &expected));
    let is_http = matches!(route.kind(), "HTTPRoute" | "GRPCRoute");
    if is_http {
        request::add_origin(&mut plain.request, rule, in_force.get("SecurityPolicy", "cors"));
    }
    plain.client_certificate =
        plain.request.tls.is_some() && reference::with_role(listener.gateway, Role::Authority).next().is_some();
    let mut admitted = plain;
    in_force.settings.iter().for_each(|setting| setting.feature.admit(setting, &mut admitted));
    admitted.credentials.retain(|_| is_http);
    let plain = (!admitted.credentials.is_empty()).then(|| Case { credentials: Vec::new(), ..admitted.clone() });

    let involved = in_force.attached.iter().chain(&filters).copied().chain([route, listener.owner, listener.gateway]);
    let recomputes = ["recomputeRoute", "providers[].recomputeRoute"];
    let rule = Arc::new(Rule {
        route: key_of(route),
        field: matched.field.clone(),
        envoy_route: access_log::rule_prefix(route, matched.rule_index),
        responses: in_force.settings.iter().map(|it| (key_of(it.policy), it.feature.responses(it))).collect(),
        is_recomputed: in_force
            .settings
            .iter()
            .any(|it| recomputes.iter().flat_map(|at| field::values(&it.value, at)).any(|on| on == true)),
        mask: mask(matched, &filters, &in_force, &desired.manifests),
        depends_on: involved.map(key_of).chain(expected.targets().iter().map(|target| target.key.clone())).collect(),
    });
    let probe =
        |case: Case, followed| Probe { rule: rule.clone(), id: case.id(), case, expected: expected.clone(), followed };
    plain.map(|case| probe(case, true)).into_iter().chain([probe(admitted, false)]).collect()
}

fn expected(
    desired: &Desired,
    matched: &Match<'_>,
    sample: &Sample,
    filters: &[&Value],
    in_force: &InForce<'_>,
) -> Expected {
    let Match { route, rule, .. } = *matched;
    if let Some(direct) = filters.iter().find_map(|filter| filter["spec"].get("directResponse")) {
        return Expected::Status(field::port(&direct["statusCode"]).unwrap_or(200));
    }
    if field::has(rule, "filters[].requestRedirect") {
        return Expected::Redirect;
    }
    let references: Vec<&Value> = match route.kind() {
        "HTTPRoute" | "GRPCRoute" => field::values(rule, "backendRefs[]").collect(),
        _ => field::values(route, "spec.rules[].backendRefs[]").collect(),
    };
    let target = |reference: &&Value| {
        let key = reference::resolve(route, reference, Role::Backend);
        let service = desired.services.get(&key);
        let standby = desired.manifests.get(&key).is_some_and(|backend| backend.value["spec"]["fallback"] == true);
        let weight = reference["weight"].as_u64().unwrap_or(1);
        (weight > 0 && !(standby && references.len() > 1)).then(|| Target {
            service: service.map_or_else(|| key.clone(), |service| service.key()),
            protocol: service.and_then(|service| service.protocol(reference)),
            key,
            weight,
        })
    };
    let targets: Vec<Target> = references.iter().filter_map(target).collect();
    if targets.is_empty() {
        return Expected::Nothing;
    }
    let pinned = in_force.get("BackendTrafficPolicy", "loadBalancer")["type"] == "ConsistentHash";
    let anonymous = sample.get(&RequestPart::Method) == Some("HEAD") || matched.hides_backend(&sample.path);
    Expected::Backends { targets, pinned, anonymous }
}

fn mask(matched: &Match<'_>, filters: &[&Value], in_force: &InForce<'_>, manifests: &Manifests) -> Mask {
    let mut mask = Mask::default();
    for filter in
        ["filters[]", "backendRefs[].filters[]"].into_iter().flat_map(|pattern| field::values(matched.rule, pattern))
    {
        mask.modifiers(&filter["requestHeaderModifier"], &filter["responseHeaderModifier"]);
        if filter["cors"].is_object() {
            mask.cors();
        }
    }
    if let Some(session) = matched.rule.get("sessionPersistence") {
        let header = session["sessionName"].as_str().filter(|_| session["type"] == "Header");
        mask.response.insert(header.unwrap_or("set-cookie").to_lowercase(), Source::Issued);
    }
    for spec in filters.iter().map(|filter| &filter["spec"]) {
        let response = &spec["directResponse"];
        mask.fixed_response(response, &stored_text(matched.route, &response["body"]["valueRef"], manifests));
        mask.forwarded(
            spec.get("credentialInjection").map(|injection| injection["header"].as_str().unwrap_or("authorization")),
        );
    }
    in_force.settings.iter().for_each(|setting| setting.feature.mask(setting, manifests, &mut mask));
    mask
}
