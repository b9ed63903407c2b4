//! References that nearly name something in the manifests. The cluster ignores them without a word, and a stand-in
//! would make them work.

use serde_json::Value;

use super::Desired;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::config::CONTROLLER_NAME;
use crate::analysis::envoy_gateway::precedence::InForce;
use crate::analysis::envoy_gateway::{policies, references};
use crate::analysis::routing::topology::{Topology, selects};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{self, Reference, Role, class_key, is_backend, is_listener_set, is_route, key_of};
use crate::model::k8s::{GATEWAY_GROUP, GATEWAY_X_GROUP, Object, ObjectKey, field};
use crate::model::spelling::is_misspelling;

/// Whether `typed` is `meant` but for a slip in its name or namespace, or a namespace that was left out.
fn nearly_names(typed: &Reference<'_>, meant: &ObjectKey) -> bool {
    let (to, has_namespace) = (&typed.to, typed.value.get("namespace").is_some());
    match (to.namespace == meant.namespace, to.name == meant.name) {
        (true, false) => is_misspelling(&to.name, &meant.name),
        (false, true) => !has_namespace || is_misspelling(&to.namespace, &meant.namespace),
        (same, _) => same,
    }
}

fn unknown(message: String, meant: impl std::fmt::Display) -> Finding {
    Finding::new(Code::UnknownReference, message, format!("if {meant} was meant, correct the reference"))
}

impl Desired {
    pub(super) fn find_misspelt_references(&mut self, sandbox: &SandboxSettings) {
        let manifests = self.manifests.clone();
        let parents: Vec<&ObjectKey> =
            self.objects.keys().filter(|key| key.kind == "Gateway" || is_listener_set(&key.kind)).collect();
        let mut backends: Vec<&ObjectKey> = manifests.unused_services.iter().collect();
        backends.extend(manifests.support.keys().filter(|key| key.kind == "Service"));
        backends.extend(self.objects.keys().filter(|key| is_backend(key)));

        for (key, object) in &self.objects {
            let own = self.misspelt_class(&object.value, sandbox);
            self.findings.extend(own.map(|(finding, field)| manifests.located(finding, key, field)));
            for reference in references(&object.value) {
                let to = &reference.to;
                if manifests.get(to).is_some() || manifests.foreign.contains(to) {
                    continue;
                }
                let found = match reference.role {
                    Role::Parent => misspelt_parent(&reference, &parents),
                    Role::Backend | Role::HttpService | Role::GrpcService => {
                        let near = |meant: &&&ObjectKey| meant.kind == to.kind && nearly_names(&reference, meant);
                        backends.iter().find(near).map(|meant| {
                            // Services of one name in several namespaces are common, and so is a plural.
                            let is_sibling = meant.namespace != to.namespace
                                && reference.value.get("namespace").is_none()
                                || (meant.name.trim_end_matches('s') == to.name.trim_end_matches('s')
                                    && meant.name != to.name);
                            let finding = unknown(format!("{to} is not in the manifests, but {meant} is"), meant);
                            finding.severity(if is_sibling { Severity::Warning } else { Severity::Error })
                        })
                    }
                    _ => None,
                };
                self.misspelt.extend(found.as_ref().filter(|finding| finding.is_error()).map(|_| to.clone()));
                self.findings.extend(found.map(|finding| manifests.located(finding, key, &reference.field)));
            }
        }
    }

    /// A class that names no controller, or a Gateway that names no class.
    fn misspelt_class(&self, object: &Value, sandbox: &SandboxSettings) -> Option<(Finding, &'static str)> {
        if let Some(class) =
            object["spec"]["gatewayClassName"].as_str().filter(|name| !self.objects.contains_key(&class_key(name)))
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
            let mut keys = policy.value["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
            let guards = keys.any(|name| policies::find(&key.kind, name).is_access_control());
            for (field, typed, meant) in self.missed_targets(&policy.value, &topology) {
                let is_open = guards && is_open(meant, &topology);
                let (meant, effect) = (key_of(meant), if is_open { ", which is open without it" } else { "" });
                let message = format!("the policy's target {typed} does not exist, so it misses {meant}{effect}");
                let remedy = format!("if {meant} was meant, correct the target, or the policy's namespace");
                let severity = if is_open { Severity::Error } else { Severity::Warning };
                findings.push(self.located(
                    Finding::new(Code::PolicyUnattached, message, remedy).severity(severity),
                    key,
                    &field,
                ));
            }
        }
        self.findings.extend([findings, self.unknown_ports()].concat());
    }

    /// A BackendTLSPolicy that names no port of its Service attaches to nothing. The real backend then gets plain text,
    /// which a stand-in would not mind.
    fn unknown_ports(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for policy in self.manifests.of_kind("BackendTLSPolicy") {
            for target in reference::with_role(&policy.value, Role::Target)
                .filter(|target| self.services.contains_key(&target.to))
            {
                let Some(section) = target.value["sectionName"].as_str().filter(|_| target.to.kind == "Service") else {
                    continue;
                };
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

    /// Each target that does not exist: its field, what it says, and the object that it nearly names.
    fn missed_targets<'a>(&'a self, policy: &Value, topology: &Topology<'a>) -> Vec<(String, String, &'a Value)> {
        let candidates = || self.values().filter(|object| is_route(object.kind()) || object.kind() == "Gateway");
        let mut missed = Vec::new();
        for target in
            reference::with_role(policy, Role::Target).filter(|target| !self.manifests.foreign.contains(&target.to))
        {
            let section = target.value.text("/sectionName");
            let found = match topology.get(&target.to) {
                Some(object) => {
                    let mut sections = object.items("/spec/rules").iter().chain(object.items("/spec/listeners"));
                    let lacks_it = candidates().any(|it| std::ptr::eq(it, object))
                        && !section.is_empty()
                        && sections.all(|it| it["name"] != section);
                    lacks_it.then(|| (format!("{} with the sectionName {section}", target.to), object))
                }
                None => candidates()
                    .filter(|object| {
                        is_route(object.kind()) == is_route(&target.to.kind) && !target.to.group.is_empty()
                    })
                    .find(|object| nearly_names(&target, &key_of(object)))
                    .map(|object| (target.to.to_string(), object)),
            };
            missed.extend(found.map(|(typed, meant)| (target.field, typed, meant)));
        }
        for (field, selector) in field::each(policy, "spec.targetSelectors[]") {
            let peers = || {
                candidates()
                    .filter(|object| object.kind() == selector.kind() && object.namespace() == policy.namespace())
            };
            let wanted = selector["matchLabels"].as_object().filter(|labels| !labels.is_empty());
            let Some(wanted) =
                wanted.filter(|_| !peers().any(|object| selects(selector, &object["metadata"]["labels"])))
            else {
                continue;
            };
            let near = |typed: &str, meant: &str| typed == meant || is_misspelling(typed, meant);
            let nearly_selected = |object: &&Value| {
                let labels = || object["metadata"]["labels"].as_object().into_iter().flatten();
                wanted.iter().all(|(name, value)| {
                    labels().any(|(own, its)| near(name, own) && near(value.text(""), its.text("")))
                })
            };
            missed
                .extend(peers().find(nearly_selected).map(|meant| (field, selector["matchLabels"].to_string(), meant)));
        }
        missed
    }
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
    topology.routes.iter().filter(|route| object.kind() == "Gateway" || std::ptr::eq(**route, object)).any(|route| {
        let listeners =
            topology.attachments(route).into_iter().map(|attachment| &topology.listeners[attachment.listener]);
        listeners.filter(|listener| is_route(object.kind()) || std::ptr::eq(listener.gateway, object)).any(|listener| {
            let is_open = |rule| {
                !InForce::new(topology, route, rule, listener).settings.iter().any(|it| it.feature.is_access_control())
            };
            route.items("/spec/rules").iter().any(is_open)
        })
    })
}
