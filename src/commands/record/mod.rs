//! Writes what `check` observed as a scenario that needs no other file.

mod named;
mod objects;
mod steps;

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use crate::analysis::case::ClientCertificate;
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::policies::rate_limit;
use crate::analysis::prepare::{Desired, Prepared, STAND_IN, Service, waves};
use crate::analysis::probes::Probe;
use crate::analysis::snapshot::Answer;
use crate::model::backend::{Authorizer, Behavior, Protocol};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{is_policy, is_route, key_of};
use crate::model::k8s::{Object, ObjectKey};
use crate::model::secrets::{self, Replacement};
use crate::model::yaml;
use crate::sandbox::{Checked, Deployed};

/// The key of the certificate that probes present.
const CLIENT: &str = "gatelab-client";

struct Recording<'a> {
    name: &'a str,
    desired: &'a Desired,
    deployed: &'a Deployed,
    controller_config: Option<Value>,
    /// The routes and policies that the controller accepted on every parent.
    accepted: Vec<&'a ObjectKey>,
    answers: Vec<(&'a Probe, &'a Answer)>,
}

/// The scenario's text, or `None` if there are no answers that could be expected again.
/// With `manifests`, it has that key in place of copies.
pub fn scenario(name: &str, manifests: Option<&Value>, deployed: &Deployed, checked: &Checked) -> Option<String> {
    // `run` sends no request to a proxy that lacks its configuration, and fails on a kind that is ignored.
    let unsteady =
        |finding: &Finding| matches!(finding.code, Code::ConfigRejected | Code::ConfigStalled | Code::KindIgnored);
    let Checked { stack, snapshot, assessment, .. } = checked;
    if assessment.probed.matches == 0 || assessment.findings.iter().any(unsteady) {
        return None;
    }
    let accepted = snapshot.objects.iter().filter(|(key, stored)| {
        let mut verdicts = stored.conditions.iter().filter(|condition| condition.kind == "Accepted").peekable();
        (is_route(&key.kind) || is_policy(&key.kind))
            && verdicts.peek().is_some()
            && verdicts.all(|verdict| verdict.holds("Accepted"))
    });
    let recording = Recording {
        name,
        desired: &deployed.desired,
        deployed,
        controller_config: stack.controller_config.clone().map(|mut config| {
            rate_limit::clear_service_settings(&mut config);
            config
        }),
        accepted: accepted.map(|(key, _)| key).collect(),
        answers: deployed
            .probes
            .probes
            .iter()
            .filter_map(|probe| Some((probe, snapshot.answers.get(&probe.id)?)))
            .collect(),
    };
    let (mut scenario, left_out) = match manifests {
        Some(manifests) => recording.naming(manifests)?,
        None => recording.with_copies(),
    };
    let mut text = format!("# Written by `gatelab record` on {}.\n", stack.id());
    if left_out > 0 {
        text += &format!("# {left_out} of its requests are left out, as no step can repeat them.\n");
    }
    let unmasked = scenario.clone();
    secrets::mask_document(&mut scenario, Replacement::StandIn);
    if scenario != unmasked {
        text += "# Credentials and values from Secrets are replaced by made-up ones.\n";
    }
    Some(text + &yaml::to_inert_string(&scenario))
}

/// A scenario's keys for its backends or certificates: the object's name, with its namespace where that is needed.
struct Keys(BTreeMap<ObjectKey, String>);

impl Keys {
    fn new<'a>(named: impl Iterator<Item = (&'a ObjectKey, &'a str)>) -> Self {
        let mut taken = HashSet::new();
        let key = |(object, name): (&ObjectKey, &str)| {
            let numbered = (1..).map(|number| format!("{name}-{}-{number}", object.namespace));
            let mut candidates = [name.to_owned(), format!("{name}-{}", object.namespace)].into_iter().chain(numbered);
            (object.clone(), candidates.find(|key| taken.insert(key.clone())).unwrap_or_default())
        };
        Self(named.map(key).collect())
    }
}

/// A stand-in's behavior as a scenario writes it.
fn behavior(behavior: &Behavior) -> Map<String, Value> {
    let headers: Map<String, Value> =
        behavior.add_headers.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    let parts = [
        ("addHeaders", json!(headers)),
        ("jwksPaths", json!(behavior.jwks_paths)),
        ("tokenPaths", json!(behavior.token_paths)),
    ];
    parts
        .into_iter()
        .filter(|(_, part)| ![json!({}), json!([])].contains(part))
        .map(|(key, part)| (key.into(), part))
        .collect()
}

/// An object as a scenario first applies it. Rate limits stay raised until the steps that are about them.
fn with_raised_limits(prepared: &Prepared) -> Value {
    let form = if is_route(prepared.value.kind()) { &prepared.value } else { prepared.relaxed() };
    let mut edit = Edit::new(form.clone(), true);
    rate_limit::lift_global_limits(&mut edit);
    edit.value
}

impl Recording<'_> {
    /// The scenario, and how many probes it lacks.
    fn with_copies(&self) -> (Value, usize) {
        let backends = Keys::new(self.desired.services.iter().map(|(key, service)| (key, service.name.as_str())));
        let mut scenario = Map::new();
        scenario.insert("name".into(), self.name.into());
        if let Some(config) = &self.controller_config {
            scenario.insert("controller".into(), config.clone());
        }
        for (part, entries) in [("backends", self.backends(&backends)), ("certificates", self.certificates())] {
            if !entries.is_empty() {
                scenario.insert(part.into(), entries.into());
            }
        }
        let statuses = self
            .accepted
            .iter()
            .filter(|id| objects::is_recorded(&id.kind))
            .map(|id| json!({"status": id.to_string(), "expect": {"Accepted": {"status": true}}}));
        let (requests, recorded) = self.requests(&backends);
        if self.answers.iter().any(|(probe, _)| probe.case.needs_stubs()) {
            scenario.insert("needs".into(), json!(["StandInServers"]));
        }
        scenario.insert("steps".into(), self.applies().into_iter().chain(statuses).chain(requests).collect());
        (scenario.into(), self.answers.len() - recorded)
    }

    /// The steps for the probes, and how many probes they cover. Those under one verdict of the stand-in authorizers
    /// stand together, and the limits are used up last.
    fn requests(&self, backends: &Keys) -> (Vec<Value>, usize) {
        let allowing = (Authorizer::Allow, Authorizer::Allow);
        let mut groups = IndexMap::from([(allowing, Vec::new())]);
        let mut bursts = Vec::new();
        for &(probe, answer) in &self.answers {
            let verdicts = (probe.case.authorizer, probe.case.processor);
            groups.entry(verdicts).or_default().extend(steps::step(probe, answer, backends));
            bursts.extend(self.burst(probe, answer));
        }
        let recorded = bursts.len() + groups.values().map(Vec::len).sum::<usize>();
        let must_allow_again = groups.len() > 1 && !bursts.is_empty();
        let mut all = Vec::new();
        for (verdicts, steps) in groups {
            if verdicts != allowing {
                all.extend(self.configure(backends, verdicts));
            }
            all.extend(steps);
        }
        if must_allow_again {
            all.extend(self.configure(backends, allowing));
        }
        all.extend(bursts.concat());
        (all, recorded)
    }

    /// The steps that apply a rate limit policy as it is written, and then use up its limit.
    fn burst(&self, probe: &Probe, answer: &Answer) -> Option<Vec<Value>> {
        let requests = steps::burst(probe, answer)?;
        let policy = self.desired.objects.get(&probe.subjects.first()?.object)?;
        let policy = objects::for_scenario(&policy.value, self.desired)?;
        Some([vec![json!({"apply": policy})], requests].concat())
    }

    /// The steps that make the stand-in authorizers and processors give these verdicts.
    fn configure(&self, backends: &Keys, (authorizer, processor): (Authorizer, Authorizer)) -> Vec<Value> {
        let mut steps = Vec::new();
        for (key, service) in self.desired.services.iter().filter(|(_, it)| it.is_authorizer || it.is_processor) {
            let verdict = if service.is_authorizer && authorizer != Authorizer::Allow {
                authorizer
            } else if service.is_processor {
                processor
            } else {
                Authorizer::Allow
            };
            let mut behavior = behavior(&service.behavior);
            behavior.insert("authorizer".into(), json!(verdict));
            steps.push(json!({"configure": backends.0[key], "behavior": behavior}));
        }
        steps
    }

    fn backends(&self, keys: &Keys) -> Map<String, Value> {
        let mut backends = self.token_providers();
        for (key, service) in self.desired.services.iter().filter(|(_, service)| service.namespace != STAND_IN) {
            let name = &keys.0[key];
            backends.insert(name.clone(), self.backend(name, service));
        }
        backends
    }

    /// One backend for each namespace that has OIDC policies whose token endpoint is reached only by its host name.
    fn token_providers(&self) -> Map<String, Value> {
        let mut providers = Map::new();
        for policy in self.desired.values() {
            let Some(path) = objects::token_path(policy) else { continue };
            let new =
                json!({"namespace": policy.namespace(), "service": objects::PROVIDER, "behavior": {"tokenPaths": []}});
            let provider = providers.entry(format!("{}-{}", objects::PROVIDER, policy.namespace())).or_insert(new);
            if let Some(paths) = provider["behavior"]["tokenPaths"].as_array_mut()
                && !paths.contains(&json!(path))
            {
                paths.push(json!(path));
            }
        }
        providers
    }

    /// A stand-in as the scenario declares it under `name`.
    fn backend(&self, name: &str, service: &Service) -> Value {
        let mut backend = json!({"namespace": service.namespace});
        if service.behavior != Behavior::default() {
            backend["behavior"] = behavior(&service.behavior).into();
        }
        if self.gets_special_path(service) {
            backend["plainPaths"] = true.into();
        }
        if name != service.name {
            backend["service"] = service.name.as_str().into();
        }
        // A Backend's own TLS settings are lost, since a scenario refers to the Service instead.
        let loses_tls = service.is_backend && !service.has_tls_policy;
        let protocol = |protocol| if loses_tls && protocol == Protocol::Https { Protocol::Http } else { protocol };
        let ports = service
            .ports
            .iter()
            .map(|port| json!({"name": port.name, "port": port.port, "protocol": protocol(port.protocol)}));
        backend["ports"] = ports.collect();
        if service.ports.iter().any(|port| protocol(port.protocol).uses_tls()) {
            backend["sans"] = json!(service.names);
        }
        backend
    }

    /// Whether a stand-in gets a path that a scenario's backend would not simply echo.
    fn gets_special_path(&self, service: &Service) -> bool {
        let is_special = |path: &str| {
            let path = format!("{}/", path.trim_end_matches('/'));
            ["/health", "/status/", "/retry/", "/ws", "//", "/."].iter().any(|it| path.contains(it))
        };
        let mut replies = self.answers.iter().flat_map(|(_, answer)| &answer.replies);
        replies.any(|reply| (service.is_authorizer || reply.backend == Some(service.key())) && is_special(&reply.path))
    }

    fn certificates(&self) -> Map<String, Value> {
        let holders =
            || self.desired.data.iter().filter(|data| data.certificate.is_some() && data.key.kind == "Secret");
        let keys = Keys::new(holders().map(|data| (&data.key, data.key.name.as_str())));
        let mut certificates = Map::new();
        for data in holders() {
            let mut certificate = json!({"namespace": data.key.namespace, "hosts": data.certificate});
            if keys.0[&data.key] != data.key.name {
                certificate["secret"] = data.key.name.as_str().into();
            }
            certificates.insert(keys.0[&data.key].clone(), certificate);
        }
        if self.answers.iter().any(|(probe, _)| probe.case.certificate == ClientCertificate::Trusted) {
            certificates.insert(CLIENT.into(), json!({"client": true}));
        }
        certificates
    }

    fn applies(&self) -> Vec<Value> {
        let mut objects = objects::support(self.desired);
        let mut steps = Vec::new();
        for wave in waves(self.desired, |_| true) {
            for &index in wave.in_order.iter().chain(&wave.any_order) {
                let prepared = &self.desired.objects[index];
                if self.deployed.is_stored(&key_of(&prepared.value)) {
                    objects.extend(objects::for_scenario(&with_raised_limits(prepared), self.desired));
                }
            }
            objects.sort_by_key(|object| object.kind() == "Gateway");
            if !objects.is_empty() {
                let mut step = json!({"apply": std::mem::take(&mut objects)});
                if !steps.is_empty() {
                    step["after"] = "1s".into();
                }
                steps.push(step);
            }
        }
        steps
    }
}
