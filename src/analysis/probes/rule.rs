//! What one rule asks for on one listener, and the probes that show whether it does that.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::iproduct;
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
use crate::model::k8s::view::{BackendRef, Policy, Route};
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

impl Subject {
    fn of(setting: &Setting<'_>) -> Self {
        Self { object: key_of(setting.policy), field: Policy::field_of(setting.key) }
    }

    /// The setting, and the parent policy's if the two are merged and all of that one holds.
    fn all_of(setting: &Setting<'_>) -> Vec<Self> {
        let holds = |parent: &&Value| {
            let mut merged = setting.value.clone().into_owned();
            json_patch::merge(&mut merged, Policy(parent).setting(setting.key));
            merged == *setting.value
        };
        let of_parent = setting.parent.filter(holds).map(|parent| Self { object: key_of(parent), ..Self::of(setting) });
        [Self::of(setting)].into_iter().chain(of_parent).collect()
    }
}

impl Responder {
    fn new(setting: &Setting<'_>) -> Self {
        Self {
            subject: Subject::of(setting),
            responses: setting.feature.responses(setting),
            is_access_control: setting.feature.is_access_control(),
            is_used_up: setting.feature.is_used_up(),
        }
    }
}

/// Whether a setting has Envoy pick the route again.
fn recomputes_route(setting: &Setting<'_>) -> bool {
    let fields = ["recomputeRoute", "providers[].recomputeRoute"];
    fields.iter().flat_map(|pattern| field::values(&setting.value, pattern)).any(|is_on| is_on == true)
}

impl Rule {
    fn new(context: &Context<'_>, is_admitted: bool) -> Self {
        let Context { matched, listener, in_force, filters, expected, .. } = *context;
        let involved =
            in_force.attached.iter().chain(filters).copied().chain([matched.route, listener.owner, listener.gateway]);
        let backends = expected.targets().iter().map(|target| target.key.clone());
        Self {
            route: key_of(matched.route),
            field: matched.field.clone(),
            envoy_route: access_log::rule_prefix(matched.route, matched.rule.index),
            responders: in_force.settings.iter().map(Responder::new).collect(),
            is_recomputed: in_force.settings.iter().any(recomputes_route),
            mask: mask(matched, filters, in_force, context.manifests),
            depends_on: involved.map(key_of).chain(backends).collect(),
            targets: expected.targets().into(),
            is_pinned: matches!(expected, Expected::Backends { pinned: true, .. }),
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

/// The probes of one match on one listener and host name.
pub struct Derived {
    /// The match's own request.
    pub own: Probe,
    pub trials: Vec<TrialProbe>,
    /// The subject and purpose of each trial that cannot be made here, with the reason.
    pub skipped: Vec<((Subject, String), String)>,
}

pub struct TrialProbe {
    pub probe: Probe,
    /// It is sent to every match, and not only to the first that can take it.
    pub on_every_match: bool,
    /// Access control has to stop it, on every route that it covers.
    pub is_refusal: bool,
}

pub fn derive(
    desired: &Desired,
    router: &Router<'_>,
    matched: &Match<'_>,
    listener: &Listener<'_>,
    host: &str,
    sample: &Sample,
) -> Derived {
    in_context(desired, router, matched, listener, host, sample, |context, is_allowed| {
        let mut derived = Derived { own: own_probe(context, is_allowed), trials: Vec::new(), skipped: Vec::new() };
        derived.add_all_trials(context);
        derived
    })
}

/// A request to a match, with all that its policies ask for.
pub fn own_case(
    desired: &Desired,
    router: &Router<'_>,
    matched: &Match<'_>,
    listener: &Listener<'_>,
    host: &str,
    sample: &Sample,
) -> Case {
    in_context(desired, router, matched, listener, host, sample, |context, _| context.case())
}

/// `work` is also told whether authorization allows the context's caller.
fn in_context<T>(
    desired: &Desired,
    router: &Router<'_>,
    matched: &Match<'_>,
    listener: &Listener<'_>,
    host: &str,
    sample: &Sample,
    work: impl FnOnce(&Context<'_>, bool) -> T,
) -> T {
    let Match { route, rule, .. } = *matched;
    let in_force = InForce::new(&router.topology, rule, listener);
    let filters: Vec<&Value> = matches::filters(rule, &router.topology).collect();
    let expected = expected(desired, matched, sample, &filters, &in_force);

    let mut plain = Case::new(key_of(listener.gateway), request::new(route.kind(), listener, host, sample, &expected));
    if Route(route).is_http() {
        request::add_origin(&mut plain.request, rule.value, in_force.get("SecurityPolicy", "cors"));
    }
    if plain.request.tls.is_some() && reference::with_role(listener.gateway, Role::Authority).next().is_some() {
        plain.certificate = ClientCertificate::Trusted;
    }
    let reaches = |case: &Case| {
        let winner = router.winner(listener, &case.request.host, &case.sample());
        winner.is_some_and(|index| router.matches[index].is_in_the_rule_of(matched))
    };
    let mut context = Context {
        manifests: &desired.manifests,
        router,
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

    work(&context, is_allowed)
}

/// `is_allowed` says whether authorization allows the context's caller.
fn own_probe(context: &Context<'_>, is_allowed: bool) -> Probe {
    let (case, is_admitted) = context.admitted(&context.caller, None);
    Probe {
        rule: Arc::new(Rule::new(context, is_allowed && is_admitted)),
        id: case.id(),
        case,
        expected: context.expected.clone(),
        checks: Vec::new(),
        purpose: None,
        subjects: Vec::new(),
        shows: Vec::new(),
    }
}

impl Derived {
    /// Adds the trials of each policy's settings, and then those of the rule's own.
    fn add_all_trials(&mut self, context: &Context<'_>) {
        let applies = |setting: &&Setting<'_>| context.is_http() || setting.feature.applies_to_connections();
        for setting in context.in_force.settings.iter().filter(applies) {
            let mut trials = Trials::default();
            setting.feature.trials(setting, context, &mut trials);
            self.add(&Subject::all_of(setting), trials, context);
        }
        if !context.is_http() {
            return;
        }
        let rule = context.matched.rule;
        for (key, add_trials) in filters::PARTS {
            let mut trials = Trials::default();
            add_trials(context, &mut trials);
            self.add(&[Subject { object: key_of(rule.route), field: rule.field_of(key) }], trials, context);
        }
    }

    /// The first of `subjects` is the setting itself.
    fn add(&mut self, subjects: &[Subject], trials: Trials, context: &Context<'_>) {
        let subject = &subjects[0];
        if !trials.checks.is_empty() || !trials.shows.is_empty() {
            self.own.subjects.push(subject.clone());
            self.own.shows.extend(iproduct!(subjects.iter().cloned(), trials.shows));
            self.own.checks.extend(trials.checks);
        }
        for (purpose, reason) in trials.skipped {
            self.skipped.push(((subject.clone(), purpose), reason));
        }
        for trial in trials.list {
            match self.obstacle(&trial, context) {
                Some(reason) => self.skipped.push(((subject.clone(), trial.purpose), reason.into())),
                None => self.add_trial(subjects, trial, context),
            }
        }
    }

    /// Why a trial cannot be made on this match.
    fn obstacle(&self, trial: &Trial, context: &Context<'_>) -> Option<&'static str> {
        let is_stopped_by_policy = !self.own.rule.is_admitted
            && !trial.is_for_closed_routes_too
            && !matches!(trial.expected, Some(Expected::Denied));
        let lacks_backend = trial.expected.is_none() && matches!(context.expected, Expected::Nothing);
        if trial.case.needs_stubs() && !context.stubs {
            Some("it needs gatelab's stand-in servers, which this sandbox lacks")
        } else if is_stopped_by_policy || lacks_backend {
            Some("no request gets through to a backend on its routes")
        } else {
            None
        }
    }

    fn add_trial(&mut self, subjects: &[Subject], trial: Trial, context: &Context<'_>) {
        let subject = &subjects[0];
        let mut shows: Vec<_> = iproduct!(subjects.iter().cloned(), trial.shows).collect();
        for (key, field) in trial.shows_of_listener {
            let mut settings = context.in_force.settings.iter();
            let found = settings.find(|setting| setting.key == key && setting.policy.kind() == "ClientTrafficPolicy");
            shows.extend(found.map(|setting| (Subject::of(setting), field)));
        }
        let probe = Probe {
            rule: self.own.rule.clone(),
            id: trial.case.id(),
            case: trial.case,
            expected: trial.expected.unwrap_or_else(|| context.expected.clone()),
            checks: trial.checks,
            purpose: Some(trial.purpose),
            subjects: vec![subject.clone()],
            shows,
        };
        let is_of_access_control = probe.case.certificate != self.own.case.certificate
            || probe.rule.responders.iter().any(|it| it.is_access_control && it.subject == *subject);
        let is_refusal = is_of_access_control && matches!(probe.expected, Expected::Denied);
        self.trials.push(TrialProbe { probe, on_every_match: trial.on_every_match, is_refusal });
    }
}

fn expected(
    desired: &Desired,
    matched: &Match<'_>,
    sample: &Sample,
    filters: &[&Value],
    in_force: &InForce<'_>,
) -> Expected {
    if let Some(direct) = filters.iter().find_map(|filter| filter["spec"].get("directResponse")) {
        return Expected::Status(field::port(&direct["statusCode"]).unwrap_or(200));
    }
    if matched.rule.has_filter("requestRedirect") {
        return Expected::Redirect;
    }
    let targets = targets(desired, matched);
    if targets.is_empty() {
        return Expected::Nothing;
    }
    let pinned = in_force.get("BackendTrafficPolicy", "loadBalancer")["type"] == "ConsistentHash";
    let anonymous =
        !desired.stubs && (sample.get(&RequestPart::Method) == Some("HEAD") || matched.hides_backend(&sample.path));
    Expected::Backends { targets, pinned, anonymous }
}

/// The backends that get a share of a match's requests while all of them are healthy.
fn targets(desired: &Desired, matched: &Match<'_>) -> Vec<Target> {
    let route = Route(matched.route);
    let backends: Vec<BackendRef<'_>> = if route.is_http() {
        matched.rule.backends().collect()
    } else {
        route.rules().flat_map(|rule| rule.backends()).collect()
    };
    let mut targets = Vec::new();
    for backend in &backends {
        let key = backend.key();
        let is_fallback =
            desired.manifests.get(&key).is_some_and(|manifest| manifest.value["spec"]["fallback"] == true);
        if backend.weight() == 0 || (is_fallback && backends.len() > 1) {
            continue;
        }
        let service = desired.services.get(&key);
        targets.push(Target {
            service: service.map_or_else(|| key.clone(), Service::key),
            protocol: service.and_then(|service| service.protocol(backend.value)),
            weight: backend.weight(),
            has_replicas: service.is_some_and(|service| service.replicas > 1),
            zones: service.map(|service| service.zones.clone()).unwrap_or_default(),
            port: port_behind(desired, &key, &backend.value["port"]),
            key,
        });
    }
    targets
}

/// The port of the pods behind a Service's port or, if the manifests lack the Service, that port itself.
fn port_behind(desired: &Desired, backend: &ObjectKey, port: &Value) -> String {
    if backend.kind != "Service" {
        return String::new();
    }
    let mut ports = desired.manifests.get(backend).into_iter().flat_map(|service| service.value.items("/spec/ports"));
    let behind = ports.find(|entry| entry["port"] == *port).and_then(|entry| entry.get("targetPort")).unwrap_or(port);
    behind.as_str().map_or_else(|| behind.to_string(), Into::into)
}

/// The headers and the body that a rule's filters and policies set.
fn mask(matched: &Match<'_>, extension_filters: &[&Value], in_force: &InForce<'_>, manifests: &Manifests) -> Mask {
    let mut mask = Mask::default();
    for filter in matched.rule.all_filters() {
        mask.modifiers(&filter["requestHeaderModifier"], &filter["responseHeaderModifier"]);
        if filter["cors"].is_object() {
            mask.cors();
        }
    }
    if let Some(session) = matched.rule.value.get("sessionPersistence") {
        let header = filters::session_header(session).unwrap_or_else(|| "set-cookie".into());
        mask.response.insert(header, Source::Issued);
    }
    for filter in extension_filters {
        let response = &filter["spec"]["directResponse"];
        mask.fixed_response(response, &manifests.stored_text(matched.route, &response["body"]["valueRef"]));
        mask.forwarded(filters::injected_header(filter));
    }
    for setting in &in_force.settings {
        setting.feature.mask(setting, manifests, &mut mask);
    }
    mask
}
