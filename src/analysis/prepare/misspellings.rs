//! References that nearly name something in the manifests. The cluster ignores them without a word, and a stand-in
//! would make them work.

use std::collections::HashSet;

use itertools::Itertools;
use serde_json::Value;

use super::Desired;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::config::CONTROLLER_NAME;
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::envoy_gateway::{policies, references};
use crate::analysis::routing::topology::{Labels, Topology, selects};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{self, Reference, Role, class_key, is_backend, is_listener_set, is_route, key_of};
use crate::model::k8s::view::{Gateway, Policy, Route};
use crate::model::k8s::{GATEWAY_GROUP, GATEWAY_X_GROUP, Manifests, Object, ObjectKey, UnusedServices, field};
use crate::model::listing::first_few;
use crate::model::spelling::{is_misspelling, may_be_sibling};

/// Whether `typed` is `meant` but for a typo in its name or namespace, or a namespace that was left out.
fn nearly_names(typed: &Reference<'_>, meant: &ObjectKey) -> bool {
    let to = &typed.to;
    if to.namespace == meant.namespace {
        to.name == meant.name || is_misspelling(&to.name, &meant.name)
    } else {
        let has_namespace = typed.value.get("namespace").is_some();
        to.name == meant.name && (!has_namespace || is_misspelling(&to.namespace, &meant.namespace))
    }
}

/// A policy's target that does not exist.
struct MissedTarget<'a> {
    field: String,
    /// The target as the policy gives it.
    typed: String,
    /// The object that it nearly names.
    meant: &'a Value,
}

fn unknown(message: String, meant: impl std::fmt::Display) -> Finding {
    Finding::new(Code::UnknownReference, message, format!("if {meant} was meant, correct the reference"))
}

impl Desired {
    pub(super) fn find_misspelt_references(&mut self, sandbox: &SandboxSettings) {
        let manifests = self.manifests.clone();
        let parents: Vec<&ObjectKey> =
            self.objects.keys().filter(|key| key.kind == "Gateway" || is_listener_set(&key.kind)).collect();
        let mut backends: Vec<&ObjectKey> = manifests.unused_services.keys().collect();
        backends.extend(manifests.support.keys().filter(|key| key.kind == "Service"));
        backends.extend(self.objects.keys().filter(|key| is_backend(key)));

        for (key, object) in &self.objects {
            if let Some((finding, field)) = self.misspelt_class(&object.value, sandbox) {
                self.findings.push(manifests.located(finding, key, field));
            }
            let mut warned_of = HashSet::new();
            for reference in references(&object.value) {
                if manifests.get(&reference.to).is_some() || manifests.foreign.contains(&reference.to) {
                    continue;
                }
                let found = match reference.role {
                    Role::Parent => misspelt_parent(&reference, &parents)
                        .or_else(|| undeployed_gateway(&reference.to).filter(|_| manifests.has_every_gateway)),
                    Role::Backend | Role::HttpService | Role::GrpcService => {
                        misspelt_backend(&reference, &backends, &manifests.unused_services)
                            .or_else(|| beside_unused_services(&reference, &manifests))
                    }
                    Role::Filter => filter_in_another_namespace(&reference.to, self.objects.keys()),
                    _ => None,
                };
                let Some(finding) = found else { continue };
                if finding.is_error() {
                    self.kept_missing.insert(reference.to);
                } else if !warned_of.insert(reference.to) {
                    continue;
                }
                self.findings.push(manifests.located(finding, key, &reference.field));
            }
        }
    }

    /// A Gateway that misspells its class, or a class that misspells its controller, with the field that does.
    fn misspelt_class(&self, object: &Value, sandbox: &SandboxSettings) -> Option<(Finding, &'static str)> {
        if let Some(class) = Gateway(object).class_name()
            && !self.objects.contains_key(&class_key(class))
        {
            let meant = self.manifests.of_kind("GatewayClass").find(|own| is_misspelling(class, &own.id.name))?;
            let message = format!("GatewayClass/{class} is not in the manifests, so no controller serves the Gateway");
            return Some((unknown(message, &meant.id), "spec.gatewayClassName"));
        }

        let named = object["spec"]["controllerName"].as_str()?;
        let configured =
            self.manifests.settings.iter().find_map(|settings| settings.value["gateway"]["controllerName"].as_str());
        let own = Some(sandbox.controller_name.as_str()).filter(|name| *name != CONTROLLER_NAME);
        let meant = own.or(configured).unwrap_or(CONTROLLER_NAME);
        let message = format!("no controller is named {named}, so nothing serves this class's Gateways");
        let remedy = format!(
            "write {meant}, or give gatelab the settings of the controller of that name: its ConfigMap among the \
             manifests, or --controller-config"
        );
        (named != meant && Some(named) != configured)
            .then(|| (Finding::new(Code::UnknownReference, message, remedy), "spec.controllerName"))
    }

    /// A policy that misses its target is a warning, or an error if that leaves a route open that it was to guard.
    pub(super) fn find_misspelt_targets(&mut self) {
        let topology = self.topology();
        let mut findings = Vec::new();
        for (key, policy) in self.objects.iter().filter(|(key, _)| reference::is_policy(&key.kind)) {
            let guards = Policy(&policy.value).keys().any(|name| policies::find(&key.kind, name).is_access_control());
            let mut missed = self.missed_references(&policy.value, &topology);
            missed.extend(self.missed_selectors(&policy.value));
            for MissedTarget { field, typed, meant } in missed {
                let is_open = guards && is_open(meant, &topology);
                let meant = key_of(meant);
                let effect = if is_open { ", which is open without it" } else { "" };
                let message = format!("the policy's target {typed} does not exist, so it misses {meant}{effect}");
                let remedy = format!("if {meant} was meant, correct the target, or the policy's namespace");
                let severity = if is_open { Severity::Error } else { Severity::Warning };
                let finding = Finding::new(Code::PolicyUnattached, message, remedy).severity(severity);
                findings.push(self.located(finding, key, &field));
            }
            findings.extend(self.selector_that_stays_at_home(&policy.value, &topology));
        }
        findings.extend(self.unknown_ports());
        self.findings.extend(findings);
    }

    /// A BackendTLSPolicy that names no port of its Service attaches to nothing. The real backend then gets plain text,
    /// which a stand-in would not mind.
    fn unknown_ports(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for policy in self.manifests.of_kind("BackendTLSPolicy") {
            for target in reference::with_role(&policy.value, Role::Target) {
                let Some(section) = target.value["sectionName"].as_str() else { continue };
                if target.to.kind != "Service" || !self.services.contains_key(&target.to) {
                    continue;
                }

                let severity = match self.manifests.get(&target.to) {
                    Some(service) if field::texts(&service.value, "spec.ports[].name").all(|name| name != section) => {
                        Severity::Error
                    }
                    None if section.parse::<u16>().is_ok() => Severity::Warning,
                    _ => continue,
                };
                let message =
                    format!("{} has no port named {section}, so the backend is called without TLS", target.to);
                let finding = Finding::new(
                    Code::PolicyUnattached,
                    message,
                    "set sectionName to the port's name, not its number, or leave it out",
                );
                findings.push(policy.located(finding.severity(severity), &format!("{}.sectionName", target.field)));
            }
        }
        findings
    }

    /// A policy that attaches to nothing, and whose selector fits an object in another namespace.
    fn selector_that_stays_at_home(&self, policy: &Value, topology: &Topology<'_>) -> Option<Finding> {
        let (field, selector) = field::each(policy, "spec.targetSelectors[]").into_iter().next()?;
        let is_attached = |object: &Value| topology.policies(object, "").iter().any(|it| std::ptr::eq(*it, policy));
        if Policy(policy).targets().next().is_some() || self.possible_targets().any(is_attached) {
            return None;
        }
        let fits =
            |object: &&Value| object.kind() == selector.kind() && selects(selector, &object["metadata"]["labels"]);
        let elsewhere = self.possible_targets().find(fits)?;
        let why = if field::has(selector, "namespaces") {
            "that namespace is not selected, or has no ReferenceGrant for the policy"
        } else {
            "a selector looks only in the policy's own namespace"
        };
        let message = format!("the policy selects nothing, so it has no effect. {} fits, but {why}", key_of(elsewhere));
        let remedy = format!("move the policy to the namespace {}", elsewhere.namespace());
        Some(self.located(Finding::new(Code::PolicyUnattached, message, remedy), &key_of(policy), &field))
    }

    /// The routes and Gateways.
    fn possible_targets(&self) -> impl Iterator<Item = &Value> {
        self.values().filter(|object| is_route(object.kind()) || object.kind() == "Gateway")
    }

    /// The `targetRefs` that nearly name an object, or that name a section which their object lacks.
    fn missed_references<'a>(&'a self, policy: &Value, topology: &Topology<'a>) -> Vec<MissedTarget<'a>> {
        let mut missed = Vec::new();
        for (target, section) in Policy(policy).targets() {
            if self.manifests.foreign.contains(&target.to) {
                continue;
            }
            if let Some(object) = topology.get(&target.to) {
                let has_sections = is_route(object.kind()) || object.kind() == "Gateway";
                let mut sections = object.items("/spec/rules").iter().chain(object.items("/spec/listeners"));
                if has_sections && !section.is_empty() && sections.all(|it| it["name"] != section) {
                    let typed = format!("{} with the sectionName {section}", target.to);
                    missed.push(MissedTarget { field: target.field, typed, meant: object });
                }
            } else if !target.to.group.is_empty() {
                let mut alike =
                    self.possible_targets().filter(|object| is_route(object.kind()) == is_route(&target.to.kind));
                if let Some(meant) = alike.find(|object| nearly_names(&target, &key_of(object))) {
                    missed.push(MissedTarget { field: target.field.clone(), typed: target.to.to_string(), meant });
                }
            }
        }
        missed
    }

    /// The `targetSelectors` that select nothing, and would select an object but for a typo in a label.
    fn missed_selectors(&self, policy: &Value) -> Vec<MissedTarget<'_>> {
        let mut missed = Vec::new();
        for (field, selector) in field::each(policy, "spec.targetSelectors[]") {
            let Some(wanted) = selector["matchLabels"].as_object() else { continue };
            let is_peer =
                |object: &&Value| object.kind() == selector.kind() && object.namespace() == policy.namespace();
            let peers: Vec<&Value> = self.possible_targets().filter(is_peer).collect();
            if wanted.is_empty() || peers.iter().any(|object| selects(selector, &object["metadata"]["labels"])) {
                continue;
            }
            if let Some(meant) = peers.into_iter().find(|object| nearly_has_labels(object, wanted)) {
                missed.push(MissedTarget { field, typed: selector["matchLabels"].to_string(), meant });
            }
        }
        missed
    }
}

fn nearly_has_labels(object: &Value, wanted: &Labels) -> bool {
    let is_near = |typed: &str, meant: &str| typed == meant || is_misspelling(typed, meant);
    wanted.iter().all(|(name, value)| {
        let mut labels = object["metadata"]["labels"].as_object().into_iter().flatten();
        labels.any(|(own_name, own_value)| is_near(name, own_name) && is_near(value.text(""), own_value.text("")))
    })
}

fn misspelt_backend(backend: &Reference<'_>, defined: &[&ObjectKey], unused: &UnusedServices) -> Option<Finding> {
    let to = &backend.to;
    let meant = defined.iter().find(|meant| meant.kind == to.kind && nearly_names(backend, meant))?;
    // Services of one name in several namespaces are common, and so is a plural.
    let is_namesake = meant.namespace != to.namespace && backend.value.get("namespace").is_none();
    let is_plural = meant.name != to.name && meant.name.trim_end_matches('s') == to.name.trim_end_matches('s');
    // A Service that nothing else uses was most likely written for this reference.
    let is_sibling = may_be_sibling(&to.name, &meant.name) && !unused.contains_key(meant);
    let severity = if is_namesake || is_plural || is_sibling { Severity::Warning } else { Severity::Error };
    Some(unknown(format!("{to} is not in the manifests, but {meant} is"), meant).severity(severity))
}

/// A chart that gives its Services other names than the route expects leaves them unused. One that has neither a like
/// name nor, for a route, the same port is no sign of that. While a source that was not read may have the Service, only
/// the name is a sign, and a weak one.
fn beside_unused_services(reference: &Reference<'_>, manifests: &Manifests) -> Option<Finding> {
    let unused = &manifests.unused_services;
    let backend = &reference.to;
    let has_like_name = |key: &ObjectKey| key.name.contains(&backend.name) || backend.name.contains(&key.name);
    let has_the_port = |ports: &[u16]| {
        reference.role == Role::Backend && field::port(&reference.value["port"]).is_some_and(|it| ports.contains(&it))
    };
    let names: Vec<&str> = unused
        .iter()
        .filter(|(key, _)| key.kind == backend.kind && key.namespace == backend.namespace)
        .filter(|(key, ports)| has_like_name(key) || (has_the_port(ports) && manifests.unread.sources == 0))
        .sorted_by_key(|(key, _)| !has_like_name(key))
        .map(|(key, _)| key.name.as_str())
        .collect();
    let message = format!(
        "{backend} is not in the manifests, so a stand-in answered. Its namespace has Services that no route uses: {}",
        first_few(&names, 3)
    );
    let remedy = "correct the name if one of those was meant; if an operator makes the Service, `allow` this finding";
    let severity = if manifests.unread.sources == 0 { Severity::Warning } else { Severity::Note };
    (!names.is_empty()).then(|| Finding::new(Code::UnknownReference, message, remedy).severity(severity))
}

fn undeployed_gateway(parent: &ObjectKey) -> Option<Finding> {
    let message = format!("this repository deploys the cluster's Gateways, and nothing in it deploys {parent}");
    let remedy = "attach the route to a Gateway that is deployed; if that one comes from elsewhere, name its file too";
    (parent.kind == "Gateway" && parent.group == GATEWAY_GROUP)
        .then(|| Finding::new(Code::UnknownReference, message, remedy))
}

/// A route can use only the filters of its own namespace. One that names no namespace often ends up in another.
fn filter_in_another_namespace<'a>(
    filter: &ObjectKey,
    mut defined: impl Iterator<Item = &'a ObjectKey>,
) -> Option<Finding> {
    let found = defined.find(|key| (&key.kind, &key.name) == (&filter.kind, &filter.name))?;
    let ObjectKey { kind, name, namespace, .. } = filter;
    let message = format!("the {kind} {name} is in the namespace {}, and the route is in {namespace}", found.namespace);
    let remedy = format!(
        "put the filter in {namespace}; if it names no namespace and is installed there, pass -n {namespace}, or set \
         `namespace` in gatelab.yaml"
    );
    Some(Finding::new(Code::UnknownReference, message, remedy))
}

fn misspelt_parent(parent: &Reference<'_>, defined: &[&ObjectKey]) -> Option<Finding> {
    let to = &parent.to;
    let is_parent_kind = (to.kind == "Gateway" || is_listener_set(&to.kind))
        && [GATEWAY_GROUP, GATEWAY_X_GROUP].contains(&to.group.as_str());
    let meant = defined.iter().find(|meant| (meant.kind == to.kind || !is_parent_kind) && nearly_names(parent, meant));
    if is_parent_kind {
        return meant.map(|meant| unknown(format!("{to} is not in the manifests, but {meant} is"), meant));
    }
    // A service mesh has parents of its own kinds.
    let is_ours = strsim::osa_distance(&to.group, GATEWAY_GROUP) <= 2 || to.kind.eq_ignore_ascii_case("Gateway");
    let message = format!("no controller takes a parent of the kind {} in the group {:?}", to.kind, to.group);
    let remedy = format!("leave out `kind` and `group`, or write Gateway and {GATEWAY_GROUP}");
    (is_ours && to.kind != "Service").then(|| Finding::new(Code::UnknownReference, message, remedy))
}

/// Whether a rule of this route, or of a route on this Gateway, has no access control.
fn is_open(object: &Value, topology: &Topology<'_>) -> bool {
    let is_gateway = object.kind() == "Gateway";
    for &route in topology.routes.iter().filter(|route| is_gateway || std::ptr::eq(**route, object)) {
        for attachment in topology.attachments(route) {
            let listener = &topology.listeners[attachment.listener];
            if is_gateway && !std::ptr::eq(listener.gateway, object) {
                continue;
            }
            for rule in Route(route).rules() {
                let in_force = InForce::new(topology, rule, listener);
                if !in_force.settings.iter().any(|setting| setting.feature.is_access_control()) {
                    return true;
                }
            }
        }
    }
    false
}
