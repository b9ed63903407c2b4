//! What one rule asks for on one listener, and the probes that show whether it does that.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::{Probe, Subject, request};
use crate::analysis::case::{Case, ClientCertificate, Expected, Mask, Source, Target};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::feature::Responses;
use crate::analysis::envoy_gateway::setting::{InForce, Setting};
use crate::analysis::envoy_gateway::trial::{Context, Trial, Trials};
use crate::analysis::envoy_gateway::{access_log, filters};
use crate::analysis::prepare::{Desired, Service};
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::{self, Match, RequestPart, Sample};
use crate::analysis::routing::topology::Listener;
use crate::model::k8s::reference::{self, Role, key_of};
use crate::model::k8s::{Manifests, Object, ObjectKey, field};

/// What the probes of one match on one listener share.
pub struct Rule {
    pub route: ObjectKey,
    /// The match, such as `spec.rules[0].matches[1]`.
    pub field: String,
    /// How Envoy's names for the rule's routes begin.
    pub envoy_route: String,
    pub targets: Vec<Target>,
    /// Hashing sends equal requests to one of the targets.
    pub is_pinned: bool,
    /// The settings in force, any of which may answer in the rule's place.
    pub responders: Vec<Responder>,
    /// The match's request has all that access control asks for, so that has to let it through.
    pub is_admitted: bool,
    /// A policy has Envoy pick the route again after it has changed the request.
    pub is_recomputed: bool,
    pub mask: Mask,
    /// The objects whose faults would explain a wrong answer.
    pub depends_on: Vec<ObjectKey>,
}

pub struct Responder {
    pub subject: Subject,
    pub responses: Responses,
    pub is_access_control: bool,
    /// Requests use it up, as they do a rate limit.
    pub is_used_up: bool,
}

impl Rule {
    fn new(context: &Context<'_>, is_admitted: bool) -> Self {
        let Context { matched, listener, in_force, filters, .. } = *context;
        let involved =
            in_force.attached.iter().chain(filters).copied().chain([matched.route, listener.owner, listener.gateway]);
        let recomputes = |setting: &Setting<'_>| {
            ["recomputeRoute", "providers[].recomputeRoute"]
                .iter()
                .flat_map(|at| field::values(&setting.value, at))
                .any(|on| on == true)
        };
        let responder = |setting: &Setting<'_>| Responder {
            subject: Subject { object: key_of(setting.policy), field: format!("spec.{}", setting.key) },
            responses: setting.feature.responses(setting),
            is_access_control: setting.feature.is_access_control(),
            is_used_up: setting.feature.is_used_up(),
        };
        Self {
            route: key_of(matched.route),
            field: matched.field.clone(),
            envoy_route: access_log::rule_prefix(matched.route, matched.rule_index),
            responders: in_force.settings.iter().map(responder).collect(),
            is_recomputed: in_force.settings.iter().any(recomputes),
            mask: mask(matched, filters, in_force, context.manifests),
            depends_on: involved
                .map(key_of)
                .chain(context.expected.targets().iter().map(|target| target.key.clone()))
                .collect(),
            targets: context.expected.targets().into(),
            is_pinned: matches!(context.expected, Expected::Backends { pinned: true, .. }),
            is_admitted,
        }
    }

    /// The name that the route knows a backend by, with its namespace if that is not the route's.
    pub fn name_of(&self, backend: &ObjectKey) -> String {
        let ObjectKey { namespace, name, .. } = backend;
        if *namespace == self.route.namespace { name.clone() } else { format!("{namespace}/{name}") }
    }

    pub fn target_names(&self) -> BTreeSet<String> {
        self.targets.iter().map(|target| self.name_of(&target.key)).collect()
    }
}

/// What one match comes to on one listener and host name.
pub struct Derived {
    pub own: Probe,
    /// Each with whether it is to be made on every match, or only on the first that can take it.
    pub trials: Vec<(Probe, bool)>,
    pub skipped: Vec<((Subject, String), String)>,
}

pub fn derive(
    desired: &Desired,
    router: &Router<'_>,
    matched: &Match<'_>,
    listener: &Listener<'_>,
    host: &str,
    sample: &Sample,
) -> Derived {
    let Match { route, rule, .. } = *matched;
    let in_force = InForce::new(&router.topology, route, rule, listener);
    let filters: Vec<&Value> = matches::filters(route, rule, &router.topology).collect();
    let expected = expected(desired, matched, sample, &filters, &in_force);

    let mut plain = Case::new(key_of(listener.gateway), request::new(route.kind(), listener, host, sample, &expected));
    if matches!(route.kind(), "HTTPRoute" | "GRPCRoute") {
        request::add_origin(&mut plain.request, rule, in_force.get("SecurityPolicy", "cors"));
    }
    if plain.request.tls.is_some() && reference::with_role(listener.gateway, Role::Authority).next().is_some() {
        plain.certificate = ClientCertificate::Trusted;
    }
    let reaches = |case: &Case| {
        let winner = router.winner(listener, &case.request.host, &case.sample());
        winner.is_some_and(|index| std::ptr::eq(router.matches[index].rule, rule))
    };
    let mut context = Context {
        manifests: &desired.manifests,
        in_force: &in_force,
        filters: &filters,
        expected: &expected,
        caller: Caller::default(),
        reaches: &reaches,
        service_of: &|key| desired.services.get(key).map(Service::key),
        stubs: desired.stubs,
        matched,
        listener,
        plain,
    };
    let mut caller = Caller::default();
    let is_allowed =
        in_force.settings.iter().all(|setting| setting.feature.choose_caller(setting, &context, &mut caller));
    context.caller = caller;
    let (case, is_admitted) = context.admitted(&context.caller, None);
    let rule = Arc::new(Rule::new(&context, is_allowed && is_admitted));
    let own = Probe {
        rule,
        id: case.id(),
        case,
        expected: expected.clone(),
        checks: Vec::new(),
        purpose: None,
        subjects: Vec::new(),
    };
    let mut derived = Derived { own, trials: Vec::new(), skipped: Vec::new() };
    if !context.is_http() {
        return derived;
    }
    for setting in &in_force.settings {
        let mut trials = Trials::default();
        setting.feature.trials(setting, &context, &mut trials);
        derived.add(
            Subject { object: key_of(setting.policy), field: format!("spec.{}", setting.key) },
            trials,
            &context,
        );
    }
    for (part, add) in filters::PARTS {
        let mut trials = Trials::default();
        add(&context, &mut trials);
        derived.add(
            Subject { object: key_of(route), field: format!("spec.rules[{}].{part}", matched.rule_index) },
            trials,
            &context,
        );
    }
    derived
}

impl Derived {
    fn add(&mut self, subject: Subject, trials: Trials, context: &Context<'_>) {
        let rule = self.own.rule.clone();
        self.own.subjects.extend((!trials.checks.is_empty()).then(|| subject.clone()));
        self.own.checks.extend(trials.checks);
        let mut skipped = trials.skipped;
        for Trial { purpose, case, expected, checks, on_every_match } in trials.list {
            let is_stopped_anyway = matches!(expected, Some(Expected::Denied));
            if case.needs_stubs() && !context.stubs {
                skipped.push((purpose, "it needs gatelab's stand-in servers, which this sandbox lacks".into()));
            } else if !rule.is_admitted && !is_stopped_anyway
                || (expected.is_none() && matches!(context.expected, Expected::Nothing))
            {
                skipped.push((purpose, "no request gets through to a backend on its routes".into()));
            } else {
                let mut subjects = vec![subject.clone()];
                // A rule on addresses that holds also shows that the Gateway learns them.
                let detection = context.in_force.settings.iter().find(|setting| setting.key == "clientIPDetection");
                subjects.extend(
                    detection.filter(|_| purpose.contains(" from ") && subject.field == "spec.authorization").map(
                        |setting| Subject { object: key_of(setting.policy), field: "spec.clientIPDetection".into() },
                    ),
                );
                let expected = expected.unwrap_or_else(|| context.expected.clone());
                let probe = Probe {
                    rule: rule.clone(),
                    id: case.id(),
                    case,
                    expected,
                    checks,
                    purpose: Some(purpose),
                    subjects,
                };
                self.trials.push((probe, on_every_match));
            }
        }
        self.skipped.extend(skipped.into_iter().map(|(purpose, reason)| ((subject.clone(), purpose), reason)));
    }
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
    let anonymous =
        !desired.stubs && (sample.get(&RequestPart::Method) == Some("HEAD") || matched.hides_backend(&sample.path));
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
        mask.fixed_response(response, &manifests.stored_text(matched.route, &response["body"]["valueRef"]));
        mask.forwarded(
            spec.get("credentialInjection").map(|injection| injection["header"].as_str().unwrap_or("authorization")),
        );
    }
    in_force.settings.iter().for_each(|setting| setting.feature.mask(setting, manifests, &mut mask));
    mask
}
