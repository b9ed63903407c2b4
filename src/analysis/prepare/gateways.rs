//! Stands in for the parents of routes, for classes and their EnvoyProxies, and for the labels of namespaces.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Desired, STAND_IN};
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::routing::topology::{Labels, NAME_LABEL, Topology};
use crate::model::finding::Severity;
use crate::model::k8s::reference::{self, Reference, Role, class_key, is_listener_set, is_route};
use crate::model::k8s::view::Gateway;
use crate::model::k8s::{CONTROLLER_NAMESPACE, ENVOY_GROUP, GATEWAY_GROUP, GATEWAY_X_GROUP, Object, ObjectKey, field};

/// A parent that is referred to and not defined.
struct Missing {
    /// The index of the first object that refers to it, and the field in which that does.
    cause: usize,
    field: String,
    listeners: Vec<Wanted>,
    /// ListenerSets attach to it.
    has_sets: bool,
}

/// The labels that a stand-in Namespace needs, and the first reference that called for one.
struct WantedLabels {
    cause: usize,
    field: String,
    labels: Labels,
}

/// A listener that a reference expects a missing parent to have.
#[derive(PartialEq)]
struct Wanted {
    name: Option<String>,
    port: Option<u16>,
    protocol: &'static str,
}

impl Wanted {
    /// Nothing says whether a missing listener terminates TLS, so its name and port are taken as hints.
    fn new(route_kind: &str, reference: &Value) -> Self {
        let name = reference["sectionName"].as_str();
        let port = field::port(&reference["port"]);
        let secure =
            ["https", "tls", "ssl", "secure", "443"].iter().any(|hint| name.is_some_and(|name| name.contains(hint)));
        let protocol = match route_kind {
            "TLSRoute" => "TLS",
            "TCPRoute" => "TCP",
            "UDPRoute" => "UDP",
            _ if secure || matches!(port, Some(443 | 8443)) => "HTTPS",
            _ => "HTTP",
        };
        Self { name: name.map(Into::into), port, protocol }
    }
}

impl Desired {
    pub(super) fn stand_in_parents(&mut self) {
        // A ListenerSet's stand-in needs a Gateway in turn.
        for kinds in [is_listener_set, |kind: &str| kind == "Gateway"] {
            for (key, missing) in self.missing_parents(kinds) {
                let mut spec = json!({"listeners": listeners(&key, &missing.listeners)});
                if key.kind == "Gateway" {
                    spec["gatewayClassName"] = STAND_IN.into();
                } else {
                    spec["parentRef"] = json!({"name": format!("{STAND_IN}-{}", key.name)});
                }
                if missing.has_sets {
                    spec["allowedListeners"] = json!({"namespaces": {"from": "All"}});
                }
                self.note_parent(&key, &missing, &spec);
                self.add(&key, spec, missing.cause, &missing.field);
            }
        }
    }

    fn missing_parents(&self, kinds: fn(&str) -> bool) -> IndexMap<ObjectKey, Missing> {
        let mut missing: IndexMap<ObjectKey, Missing> = IndexMap::new();
        for role in [Role::Parent, Role::Target] {
            for (cause, holder) in self.values().enumerate() {
                for reference in reference::with_role(holder, role) {
                    let key = &reference.to;
                    let is_wanted_kind =
                        [GATEWAY_GROUP, GATEWAY_X_GROUP].contains(&key.group.as_str()) && kinds(&key.kind);
                    let is_absent = !self.objects.contains_key(key) && !self.manifests.foreign.contains(key);
                    if role == Role::Parent && is_wanted_kind && is_absent && !self.kept_missing.contains(key) {
                        let first = || Missing {
                            cause,
                            field: reference.field.clone(),
                            listeners: Vec::new(),
                            has_sets: false,
                        };
                        missing.entry(key.clone()).or_insert_with(first).has_sets |= is_listener_set(holder.kind());
                    }
                    let Some(Missing { listeners, .. }) = missing.get_mut(key) else { continue };
                    let wanted = Wanted::new(holder.kind(), reference.value);
                    let known =
                        |other: &Wanted| *other == wanted || (wanted.name.is_some() && other.name == wanted.name);
                    let needs_listener = is_route(holder.kind()) || (role == Role::Target && wanted.name.is_some());
                    if needs_listener && !listeners.iter().any(known) {
                        listeners.push(wanted);
                    }
                }
            }
        }
        missing
    }

    /// Manifests that have Gateways usually have them all, so there a missing one is a warning.
    fn note_parent(&mut self, key: &ObjectKey, missing: &Missing, spec: &Value) {
        let describe = |listener: &Value| format!("{} on {}", listener.text("/protocol"), listener["port"]);
        let listeners: Vec<String> = spec.items("/listeners").iter().map(describe).collect();
        let message = format!(
            "the {} is not in the manifests; its stand-in takes any route, with {}",
            key.kind,
            listeners.join(", ")
        );
        let remedy = format!("add the {} to the manifests to check its own listeners and allowedRoutes", key.kind);
        let mut note = self.note(missing.cause, &missing.field, key, &message, &remedy);
        let others: Vec<String> = self.manifests.of_kind(&key.kind).map(|other| other.id.to_string()).take(5).collect();
        if !others.is_empty() {
            note.severity = Severity::Warning;
            note.remedy = format!("correct the reference if it means {}; else {remedy}", others.join(" or "));
        }
        self.findings.push(note);
    }

    pub(super) fn stand_in_classes(&mut self, sandbox: &SandboxSettings) {
        let parameters =
            json!({"group": ENVOY_GROUP, "kind": "EnvoyProxy", "namespace": CONTROLLER_NAMESPACE, "name": STAND_IN});
        // The list grows, since a stand-in class needs an EnvoyProxy in turn.
        let mut cause = 0;
        while let Some((_, holder)) = self.objects.get_index_mut(cause) {
            if holder.value.kind() == "GatewayClass" && !field::has(&holder.value, "spec.parametersRef") {
                field::set(&mut holder.value, "spec.parametersRef", parameters.clone());
            }
            let mut wanted = Vec::new();
            if let Some(name) = Gateway(&holder.value).class_name() {
                let spec = json!({"controllerName": sandbox.controller_name});
                wanted.push((class_key(name), "spec.gatewayClassName".to_owned(), spec));
            }
            for proxy in reference::with_role(&holder.value, Role::Proxy) {
                if proxy.to.kind == "EnvoyProxy" && !proxy.to.namespace.is_empty() {
                    wanted.push((proxy.to, proxy.field, sandbox.proxy.clone()));
                }
            }

            for (key, field, spec) in wanted {
                if self.objects.contains_key(&key) {
                    continue;
                }
                if key.name != STAND_IN {
                    let message =
                        format!("the {} is not in the manifests; its stand-in has Envoy Gateway's defaults", key.kind);
                    let remedy = format!("add the {} to the manifests to check its own settings", key.kind);
                    self.findings.push(self.note(cause, &field, &key, &message, &remedy));
                }
                self.add(&key, spec, cause, &field);
            }
            cause += 1;
        }
    }

    /// A namespace that was made up gets the labels that its routes' parents ask for. One of the user's keeps its own.
    pub(super) fn label_namespaces(&mut self) {
        for (namespace, WantedLabels { cause, field, labels }) in self.wanted_labels() {
            let list = labels.iter().map(|(name, value)| format!("{name}={}", value.text(""))).join(", ");
            let message = format!("the stand-in Namespace was labelled {list}, as the parent's selector asks");
            let remedy = "add the Namespace to the manifests to check that it has these labels";
            let id = reference::key("", "Namespace", "", &namespace);
            self.findings.push(self.note(cause, &field, &id, &message, remedy));
            self.namespaces.insert(namespace, labels);
        }
    }

    fn wanted_labels(&self) -> IndexMap<String, WantedLabels> {
        let topology = self.topology();
        let mut all: IndexMap<String, WantedLabels> = IndexMap::new();
        for (cause, child) in self.values().enumerate() {
            if self.manifests.get(&reference::key("", "Namespace", "", child.namespace())).is_some() {
                continue;
            }
            for parent in reference::with_role(child, Role::Parent) {
                let selecting =
                    namespace_rules(child, &parent, &topology).into_iter().filter(|rule| rule["from"] == "Selector");
                for (name, value) in selecting.flat_map(satisfying) {
                    let first = || WantedLabels { cause, field: parent.field.clone(), labels: Labels::new() };
                    let wanted = all.entry(child.namespace().into()).or_insert_with(first);
                    wanted.labels.entry(name).or_insert(value);
                }
            }
        }
        all
    }
}

/// The rules by which a parent admits a route's or a ListenerSet's namespace.
fn namespace_rules<'a>(child: &Value, parent: &Reference<'_>, topology: &Topology<'a>) -> Vec<&'a Value> {
    if is_route(child.kind()) {
        let listeners = topology.declared_by(&parent.to).map(|(_, listener)| listener.spec);
        listeners
            .filter(|listener| listener.is_named_by(parent.value))
            .map(|listener| listener.allowed_namespaces())
            .collect()
    } else {
        Vec::from_iter(topology.get(&parent.to).map(|gateway| &gateway["spec"]["allowedListeners"]["namespaces"]))
    }
}

/// Labels that satisfy a rule's selector.
fn satisfying(rule: &Value) -> Labels {
    let mut labels = rule["selector"]["matchLabels"].as_object().cloned().unwrap_or_default();
    for expression in rule.items("/selector/matchExpressions") {
        if ["In", "Exists"].contains(&expression.text("/operator")) {
            let value = expression.items("/values").first().cloned().unwrap_or_else(|| "true".into());
            labels.insert(expression.text("/key").into(), value);
        }
    }
    labels.retain(|name, value| name != NAME_LABEL && value.is_string());
    labels
}

/// The listeners of a stand-in parent.
fn listeners(parent: &ObjectKey, wanted: &[Wanted]) -> Vec<Value> {
    let mut taken: BTreeSet<u16> = wanted.iter().filter_map(|wanted| wanted.port).collect();
    let mut listeners: Vec<Value> = Vec::new();
    // A reference that names neither a listener nor a port can use any listener that fits, so those come last.
    let mut wanted: Vec<&Wanted> = wanted.iter().collect();
    wanted.sort_by_key(|wanted| (wanted.name.is_none(), wanted.port.is_none()));
    for Wanted { name, port, protocol } in wanted {
        let fits = |other: &Value| other["protocol"] == *protocol && port.is_none_or(|port| other["port"] == port);
        if name.is_none() && listeners.iter().any(fits) {
            continue;
        }
        let (usual, spare) = match *protocol {
            "HTTP" => (80, 8080),
            "HTTPS" | "TLS" => (443, 8443),
            _ => (9000, 9001),
        };
        let port =
            port.or_else(|| [usual].into_iter().chain(spare..).find(|port| taken.insert(*port))).unwrap_or(usual);
        let name = name.clone().unwrap_or_else(|| format!("{}-{port}", protocol.to_lowercase()));
        let open = json!({"namespaces": {"from": "All"}});
        let mut listener = json!({"name": name, "port": port, "protocol": protocol, "allowedRoutes": open});
        match *protocol {
            "HTTPS" => {
                listener["tls"] = json!({"certificateRefs": [{"name": format!("{STAND_IN}-{}-{port}", parent.name)}]})
            }
            "TLS" => listener["tls"] = json!({"mode": "Passthrough"}),
            _ => {}
        }
        listeners.push(listener);
    }
    if listeners.is_empty() {
        // A Gateway that is there only for its ListenerSets must still have a listener, on a port that they do not use.
        listeners.push(json!({"name": "unused", "port": 65_000, "protocol": "HTTP"}));
    }
    listeners
}
