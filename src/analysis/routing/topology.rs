//! Which routes attach to which listeners, and which policies bear on them, by Gateway API's rules.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

use crate::model::k8s::reference::{self, Role, class_key, is_listener_set, is_policy, is_route, key_of};
use crate::model::k8s::{Object, ObjectKey, field};

pub type Labels = Map<String, Value>;

/// The host name of a listener or route that names none.
pub const ANY_HOST: &str = "*";

pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A set of objects, indexed by how they attach to one another.
pub struct Topology<'a> {
    /// Oldest first.
    pub routes: Vec<&'a Value>,
    pub listeners: Vec<Listener<'a>>,
    objects: HashMap<ObjectKey, &'a Value>,
    /// Places in `listeners`, by the Gateway or ListenerSet that declares them.
    declared: HashMap<ObjectKey, Vec<usize>>,
    /// Policies by target, each with the section that it names.
    targeted: HashMap<ObjectKey, Vec<(&'a Value, &'a str)>>,
    selecting: Vec<&'a Value>,
    namespaces: &'a BTreeMap<String, Labels>,
}

pub struct Listener<'a> {
    pub gateway: &'a Value,
    /// The Gateway, or a ListenerSet.
    pub owner: &'a Value,
    pub spec: &'a Value,
    /// Listeners of one proxy on one port compete for host names. Merged Gateways share a proxy.
    pub socket: (ObjectKey, u16),
}

/// A route's place on one listener.
pub struct Attachment {
    /// The route's entry in `parentRefs`.
    pub parent: String,
    pub listener: usize,
    pub hosts: Vec<String>,
}

impl Listener<'_> {
    pub fn hostname(&self) -> &str {
        self.spec["hostname"].as_str().unwrap_or(ANY_HOST)
    }

    pub fn protocol(&self) -> &str {
        self.spec.text("/protocol")
    }

    pub fn passes_tls_through(&self) -> bool {
        self.spec.text("/tls/mode") == "Passthrough"
    }

    fn takes_kind(&self, kind: &str) -> bool {
        let listed = self.spec.items("/allowedRoutes/kinds");
        let possible = match kind {
            "HTTPRoute" | "GRPCRoute" => matches!(self.protocol(), "HTTP" | "HTTPS"),
            "TLSRoute" => self.protocol() == "TLS",
            "TCPRoute" => self.protocol() == "TCP" || (self.protocol() == "TLS" && !self.passes_tls_through()),
            _ => self.protocol() == "UDP",
        };
        possible && (listed.is_empty() || listed.iter().any(|entry| entry.kind() == kind))
    }

    pub fn is_named_by(&self, parent: &Value) -> bool {
        let fits = |wanted: &Value, own: &Value| wanted.is_null() || wanted == own;
        fits(&parent["sectionName"], &self.spec["name"]) && fits(&parent["port"], &self.spec["port"])
    }
}

impl<'a> Topology<'a> {
    pub fn new(all: impl Iterator<Item = &'a Value>, namespaces: &'a BTreeMap<String, Labels>) -> Self {
        let all: Vec<&Value> = all.collect();
        let mut topology = Self {
            routes: all.iter().copied().filter(|object| is_route(object.kind())).collect(),
            listeners: Vec::new(),
            objects: all.iter().map(|&object| (key_of(object), object)).collect(),
            declared: HashMap::new(),
            targeted: HashMap::new(),
            selecting: all.iter().copied().filter(|object| field::has(object, "spec.targetSelectors")).collect(),
            namespaces,
        };
        for object in all {
            if object.kind() == "Gateway" {
                topology.declare(object, object);
            } else if is_listener_set(object.kind()) {
                let parent = reference::with_role(object, Role::Parent).find_map(|parent| topology.get(&parent.to));
                parent.into_iter().for_each(|gateway| topology.declare(gateway, object));
            } else if is_policy(object.kind()) {
                for target in reference::with_role(object, Role::Target) {
                    topology.targeted.entry(target.to).or_default().push((object, target.value.text("/sectionName")));
                }
            }
        }
        topology
    }

    fn declare(&mut self, gateway: &'a Value, owner: &'a Value) {
        let merged = self.class_proxy(gateway).is_some_and(|proxy| proxy["spec"]["mergeGateways"] == true);
        let proxy = if merged { class_of(gateway) } else { key_of(gateway) };
        for spec in owner.items("/spec/listeners") {
            let Some(port) = field::port(&spec["port"]) else { continue };
            self.declared.entry(key_of(owner)).or_default().push(self.listeners.len());
            self.listeners.push(Listener { gateway, owner, spec, socket: (proxy.clone(), port) });
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&'a Value> {
        self.objects.get(key).copied()
    }

    fn own_proxy(&self, holder: &Value) -> Option<&'a Value> {
        reference::with_role(holder, Role::Proxy).find_map(|proxy| self.get(&proxy.to))
    }

    fn class_proxy(&self, gateway: &Value) -> Option<&'a Value> {
        self.own_proxy(self.class(gateway)?)
    }

    /// Envoy Gateway can be told to try matches in the order in which they were written.
    pub fn preserves_order(&self, gateway: &Value) -> bool {
        let proxy = self.own_proxy(gateway).or_else(|| self.class_proxy(gateway));
        proxy.is_some_and(|proxy| proxy["spec"]["preserveRouteOrder"] == true)
    }

    pub fn declared_by(&self, owner: &ObjectKey) -> impl Iterator<Item = (usize, &Listener<'a>)> {
        self.declared.get(owner).into_iter().flatten().map(|&index| (index, &self.listeners[index]))
    }

    pub fn attachments(&self, route: &Value) -> Vec<Attachment> {
        let mut attachments: Vec<Attachment> = Vec::new();
        for parent in reference::with_role(route, Role::Parent) {
            for (index, listener) in self.declared_by(&parent.to) {
                let allowed = &listener.spec["allowedRoutes"]["namespaces"];
                if listener.is_named_by(parent.value)
                    && listener.takes_kind(route.kind())
                    && self.admits(allowed, listener.owner.namespace(), route.namespace())
                    && attachments.iter().all(|attachment| attachment.listener != index)
                {
                    let hosts = shared_hosts(route, listener.hostname());
                    attachments.push(Attachment { parent: parent.field.clone(), listener: index, hosts });
                }
            }
        }
        attachments.retain(|attachment| !attachment.hosts.is_empty());
        attachments
    }

    fn admits(&self, rule: &Value, own: &str, namespace: &str) -> bool {
        match rule.text("/from") {
            "All" => true,
            "Selector" => {
                let mut labels = self.namespaces.get(namespace).cloned().unwrap_or_default();
                labels.insert(NAME_LABEL.into(), namespace.into());
                selects(&rule["selector"], &labels.into())
            }
            _ => own == namespace,
        }
    }

    /// The policies on one of an object's listeners or rules or, with no `section`, on the whole of it. Those that
    /// name it come before those that select it, and older ones before newer.
    pub fn policies(&self, target: &Value, section: &str) -> Vec<&'a Value> {
        let named = self.targeted.get(&key_of(target)).into_iter().flatten();
        let named = named.filter(|(_, wanted)| *wanted == section).map(|(policy, _)| *policy);
        let selected = self.selecting.iter().copied().filter(|policy| {
            section.is_empty()
                && policy.items("/spec/targetSelectors").iter().any(|selector| {
                    selector.kind() == target.kind()
                        && self.admits(&selector["namespaces"], policy.namespace(), target.namespace())
                        && selects(selector, &target["metadata"]["labels"])
                })
        });
        named.chain(selected).collect()
    }

    pub fn class(&self, gateway: &Value) -> Option<&'a Value> {
        self.get(&class_of(gateway))
    }
}

fn class_of(gateway: &Value) -> ObjectKey {
    class_key(gateway.text("/spec/gatewayClassName"))
}

/// Whether a label selector takes these labels.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    let equal = selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value);
    let holds = |expression: &Value| {
        let label = &labels[expression.text("/key")];
        match expression.text("/operator") {
            "In" => expression.items("/values").contains(label),
            "NotIn" => !expression.items("/values").contains(label),
            "Exists" => !label.is_null(),
            _ => label.is_null(),
        }
    };
    equal && selector.items("/matchExpressions").iter().all(holds)
}

/// Whether a host name, or every name of a wildcard, falls under `pattern`.
pub fn covers(pattern: &str, host: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == host, |suffix| host.ends_with(suffix))
}

fn shared_hosts(route: &Value, listener: &str) -> Vec<String> {
    let mut named: Vec<&str> = field::texts(route, "spec.hostnames[]").collect();
    if named.is_empty() {
        named.push(ANY_HOST);
    }
    let narrower = |host| if covers(listener, host) { Some(host) } else { covers(host, listener).then_some(listener) };
    let hosts: indexmap::IndexSet<&str> = named.into_iter().filter_map(narrower).collect();
    hosts.into_iter().map(Into::into).collect()
}

/// The patterns that cover a host name, in the order in which Envoy tries them.
pub fn patterns_of(host: &str) -> impl Iterator<Item = String> {
    let wildcards = host.match_indices('.').map(|(dot, _)| format!("*{}", &host[dot..]));
    [host.to_owned()].into_iter().chain(wildcards).chain([ANY_HOST.to_owned()])
}
