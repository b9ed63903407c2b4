//! Tracks the objects that earlier steps have applied. They decide which Gateway a request goes through, and how many
//! times it has to be sent.

use indexmap::IndexMap;
use serde_json::Value;

use crate::analysis::routing::topology::covers;
use crate::model::k8s::{GATEWAY_GROUP, GATEWAY_X_GROUP, Object, ObjectRef, field};
use crate::scenario::kinds::WORKLOADS;
use crate::scenario::request::Effects;

/// The facts about the applied objects that affect a request. Objects are keyed by kind, namespace and name.
#[derive(Default)]
pub struct Applied {
    /// Gateways and ListenerSets.
    listening: IndexMap<[String; 3], Value>,
    /// Some route matches on a path or changes it.
    pub paths_matter: bool,
    /// Some route rewrites a path to one where backends can fail.
    pub rewrites_to_retry: bool,
    pub effects: AppliedEffects,
}

impl Applied {
    pub fn add(&mut self, object: &Value) {
        self.effects.add(object);
        let is_gateway_api = [GATEWAY_GROUP, GATEWAY_X_GROUP].contains(&object.group());
        if is_gateway_api && (object.kind() == "Gateway" || object.kind().ends_with("ListenerSet")) {
            self.listening.insert(key(&ObjectRef::of(object)), object.clone());
        }
        for rule in object.items("/spec/rules") {
            let rewrites: Vec<&Value> =
                rule.items("/filters").iter().filter_map(|filter| filter.pointer("/urlRewrite/path")).collect();
            self.paths_matter |= rule.items("/matches").iter().any(matches_only_some_paths) || !rewrites.is_empty();
            self.rewrites_to_retry |= rewrites.iter().any(|path| path.to_string().contains("\"/retry"));
        }
    }

    pub fn remove(&mut self, object: &ObjectRef) {
        self.effects.remove(object);
        self.listening.shift_remove(&key(object));
    }

    pub fn gateways(&self) -> impl Iterator<Item = &Value> {
        self.listening.values().filter(|object| object.kind() == "Gateway")
    }

    /// The protocol of the listener on a port. The listener may be in the Gateway or in one of its ListenerSets.
    pub fn protocol(&self, gateway: &Value, port: u16) -> Option<&str> {
        let belongs = |object: &&Value| {
            let parent = &object["spec"]["parentRef"];
            let namespace = parent["namespace"].as_str().unwrap_or(object.namespace());
            std::ptr::eq(*object, gateway) || (parent["name"] == gateway.name() && namespace == gateway.namespace())
        };
        let mut listeners = self.listening.values().filter(belongs).flat_map(|object| object.items("/spec/listeners"));
        listeners.find(|listener| listener["port"] == port).map(|listener| listener.text("/protocol"))
    }
}

fn matches_only_some_paths(route_match: &Value) -> bool {
    let is_prefix = matches!(route_match.text("/path/type"), "" | "PathPrefix");
    let is_root = matches!(route_match.text("/path/value"), "" | "/");
    !(is_prefix && is_root)
}

/// The applied objects that have `Effects`, each with the hostnames that it applies to. No hostname means all of them.
#[derive(Default)]
pub struct AppliedEffects(IndexMap<[String; 3], (Effects, Vec<String>)>);

fn key(object: &ObjectRef) -> [String; 3] {
    [&object.kind, &object.namespace, &object.name].map(String::clone)
}

impl AppliedEffects {
    pub fn add(&mut self, object: &Value) {
        let effects = effects_of(object);
        self.remove(&ObjectRef::of(object));
        if effects != Effects::default() {
            let hosts = field::texts(object, "spec.hostnames[]").map(String::from).collect();
            self.0.insert(key(&ObjectRef::of(object)), (effects, hosts));
        }
    }

    pub fn remove(&mut self, object: &ObjectRef) {
        // A deleted workload or EnvoyProxy takes as long to have its effect as a new one.
        if let Some((effects, _)) = self.0.get_mut(&key(object)) {
            *effects = Effects { starts_late: effects.starts_late, ..Effects::default() };
        }
    }

    /// The combined effects of all objects that may apply to a request for `host`.
    pub fn on(&self, host: &str) -> Effects {
        let host = host.split(':').next().unwrap_or_default().to_lowercase();
        let applies = |hosts: &[String]| hosts.is_empty() || hosts.iter().any(|pattern| covers(pattern, &host));
        let any = |has: fn(&Effects) -> bool| self.0.values().any(|(effects, hosts)| has(effects) && applies(hosts));
        Effects {
            varies: any(|it| it.varies),
            rate_limit: any(|it| it.rate_limit),
            ejection: any(|it| it.ejection),
            starts_late: any(|it| it.starts_late),
        }
    }
}

fn effects_of(object: &Value) -> Effects {
    let kind = object.kind();
    let spec = object["spec"].to_string().to_lowercase().replace('_', "");
    let splits_traffic = field::values(object, "spec.rules[].backendRefs")
        .chain(field::values(object, "spec.endpoints"))
        .any(|backends| backends.items("").iter().filter(|backend| backend["weight"] != 0).count() > 1);
    let uses_chance = ["\"percent", "\"fraction\"", "random"].iter().any(|word| spec.contains(word));
    Effects {
        varies: splits_traffic || ["Service", "EndpointSlice"].contains(&kind) || uses_chance,
        rate_limit: kind.ends_with("Policy") && spec.contains("ratelimit"),
        ejection: field::has(object, "spec.healthCheck.passive"),
        starts_late: WORKLOADS.contains(&kind) || kind == "EnvoyProxy" || field::has(object, "spec.healthCheck.active"),
    }
}
