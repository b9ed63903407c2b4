//! Which routes attach to which listeners, and which policies bear on them, by Gateway API's rules.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value};

use crate::model::k8s::reference::{self, Role, is_listener_set, is_policy, is_route, key_of};
pub use crate::model::k8s::view::ANY_HOST;
use crate::model::k8s::view::{self, Gateway, Policy, Route};
use crate::model::k8s::{Object, ObjectKey, field};

pub type Labels = Map<String, Value>;

pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// A set of objects, indexed by how they attach to one another.
pub struct Topology<'a> {
    /// Oldest first.
    pub routes: Vec<&'a Value>,
    pub listeners: Vec<Listener<'a>>,
    objects: HashMap<ObjectKey, &'a Value>,
    /// Indices in `listeners`, by the Gateway or ListenerSet that declares them.
    declared: HashMap<ObjectKey, Vec<usize>>,
    /// The same by their Gateway.
    of_gateway: HashMap<ObjectKey, Vec<usize>>,
    /// The place of each policy among the objects, which are oldest first.
    ages: HashMap<ObjectKey, usize>,
    /// Policies by target, each with the section that it names.
    targeted: HashMap<ObjectKey, Vec<(&'a Value, &'a str)>>,
    selecting: Vec<&'a Value>,
    grants: Vec<&'a Value>,
    namespaces: &'a BTreeMap<String, Labels>,
}

/// A listener, with its place among the Gateways and proxies.
pub struct Listener<'a> {
    pub gateway: &'a Value,
    /// The Gateway, or a ListenerSet.
    pub owner: &'a Value,
    pub spec: view::Listener<'a>,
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
        self.spec.hostname()
    }

    pub fn protocol(&self) -> &str {
        self.spec.protocol()
    }

    pub fn port(&self) -> u16 {
        self.socket.1
    }

    /// Whether its protocol is HTTP or HTTPS.
    pub fn is_http(&self) -> bool {
        self.protocol().starts_with("HTTP")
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
            of_gateway: HashMap::new(),
            ages: HashMap::new(),
            targeted: HashMap::new(),
            selecting: all.iter().copied().filter(|object| field::has(object, "spec.targetSelectors")).collect(),
            grants: all.iter().copied().filter(|object| object.kind() == "ReferenceGrant").collect(),
            namespaces,
        };
        for object in all {
            if object.kind() == "Gateway" {
                topology.declare(object, object);
            } else if is_listener_set(object.kind()) {
                let parent = reference::with_role(object, Role::Parent).find_map(|parent| topology.get(&parent.to));
                if let Some(gateway) = parent {
                    topology.declare(gateway, object);
                }
            } else if is_policy(object.kind()) {
                topology.ages.insert(key_of(object), topology.ages.len());
                for (target, section) in Policy(object).targets() {
                    topology.targeted.entry(target.to).or_default().push((object, section));
                }
            }
        }
        topology
    }

    fn declare(&mut self, gateway: &'a Value, owner: &'a Value) {
        let merged = self.class_proxy(gateway).is_some_and(|proxy| proxy["spec"]["mergeGateways"] == true);
        let proxy = if merged { Gateway(gateway).class_key() } else { key_of(gateway) };
        for spec in view::Listener::all_of(owner) {
            let Some(port) = spec.port() else { continue };
            self.declared.entry(key_of(owner)).or_default().push(self.listeners.len());
            self.of_gateway.entry(key_of(gateway)).or_default().push(self.listeners.len());
            self.listeners.push(Listener { gateway, owner, spec, socket: (proxy.clone(), port) });
        }
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&'a Value> {
        self.objects.get(key).copied()
    }

    /// The EnvoyProxy that a Gateway or a GatewayClass names in its `parametersRef`.
    fn own_proxy(&self, holder: &Value) -> Option<&'a Value> {
        reference::with_role(holder, Role::Proxy).find_map(|proxy| self.get(&proxy.to))
    }

    fn class_proxy(&self, gateway: &Value) -> Option<&'a Value> {
        self.own_proxy(self.class(gateway)?)
    }

    /// The EnvoyProxy that a Gateway's proxies follow.
    pub fn proxy(&self, gateway: &Value) -> Option<&'a Value> {
        self.own_proxy(gateway).or_else(|| self.class_proxy(gateway))
    }

    /// Envoy Gateway can be told to try matches in the order in which they were written.
    pub fn preserves_order(&self, gateway: &Value) -> bool {
        self.proxy(gateway).is_some_and(|proxy| proxy["spec"]["preserveRouteOrder"] == true)
    }

    pub fn declared_by(&self, owner: &ObjectKey) -> impl Iterator<Item = (usize, &Listener<'a>)> {
        self.declared.get(owner).into_iter().flatten().map(|&index| (index, &self.listeners[index]))
    }

    /// A Gateway's own listeners, and those of its ListenerSets.
    pub fn listeners_of(&self, gateway: &ObjectKey) -> impl Iterator<Item = &Listener<'a>> + use<'_, 'a> {
        self.of_gateway.get(gateway).into_iter().flatten().map(|&index| &self.listeners[index])
    }

    /// Whether Envoy Gateway keeps a route's host name from a listener, because another on its port has that very name.
    pub fn is_of_another_listener(&self, host: &str, listener: &Listener<'_>) -> bool {
        let mut others = self.listeners_of(&key_of(listener.gateway));
        host != listener.hostname() && others.any(|other| other.port() == listener.port() && other.hostname() == host)
    }

    pub fn attachments(&self, route: &Value) -> Vec<Attachment> {
        let mut attachments: Vec<Attachment> = Vec::new();
        for parent in reference::with_role(route, Role::Parent) {
            for (index, listener) in self.declared_by(&parent.to) {
                if listener.spec.is_named_by(parent.value)
                    && listener.spec.allows_kind(route.kind())
                    && self.admits(listener.spec.allowed_namespaces(), listener.owner.namespace(), route.namespace())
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

    /// Whether a `namespaces` rule of an object in the namespace `own` admits another namespace.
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

    /// The policies on one of an object's listeners or rules or, with no `section`, on the whole of it. The oldest
    /// comes first, whether it names the object or selects it.
    pub fn policies(&self, target: &Value, section: &str) -> Vec<&'a Value> {
        let named = self.targeted.get(&key_of(target)).into_iter().flatten();
        let named = named.filter(|(_, wanted)| *wanted == section).map(|(policy, _)| *policy);
        let mut policies: Vec<&Value> = named.collect();
        if section.is_empty() {
            policies.extend(self.selecting.iter().filter(|policy| self.is_selected_by(target, policy)));
            policies.sort_by_cached_key(|policy| self.ages.get(&key_of(policy)));
        }
        policies
    }

    fn is_selected_by(&self, target: &Value, policy: &Value) -> bool {
        policy.items("/spec/targetSelectors").iter().any(|selector| {
            selector.kind() == target.kind()
                && self.admits(&selector["namespaces"], policy.namespace(), target.namespace())
                && selects(selector, &target["metadata"]["labels"])
                && (policy.namespace() == target.namespace() || self.is_granted(policy, target))
        })
    }

    /// Whether a ReferenceGrant lets a policy reach into the namespace of its target.
    fn is_granted(&self, policy: &Value, target: &Value) -> bool {
        let from = key_of(policy);
        let to = key_of(target);
        self.grants.iter().any(|grant| reference::is_granted(grant, &from, &to))
    }

    pub fn class(&self, gateway: &Value) -> Option<&'a Value> {
        self.get(&Gateway(gateway).class_key())
    }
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

/// The host names that both a route and a listener take.
fn shared_hosts(route: &Value, listener: &str) -> Vec<String> {
    let mut named = Route(route).hostnames();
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
