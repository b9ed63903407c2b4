//! Reads from a scenario's objects what decides how often a request has to be sent, and how often it may be.

use indexmap::IndexMap;
use serde_json::Value;

use crate::k8s::{Object, ObjectRef, field};
use crate::routing::topology::covers;
use crate::scenario::kinds::WORKLOADS;
use crate::scenario::request::Effects;

/// The applied objects that have an effect, each with the host names to which it is confined.
#[derive(Default)]
pub struct AppliedEffects(IndexMap<[String; 3], (Effects, Vec<String>)>);

pub fn key(object: &ObjectRef) -> [String; 3] {
    [&object.kind, &object.namespace, &object.name].map(String::clone)
}

impl AppliedEffects {
    pub fn add(&mut self, object: &Value) {
        let spec = object["spec"].to_string().to_lowercase().replace('_', "");
        let has_weight = |backend: &&Value| backend["weight"] != 0;
        let splits = |list: &Value| list.items("").iter().filter(has_weight).count() > 1;
        let effects = Effects {
            varies: field::values(object, "spec.rules[].backendRefs")
                .chain(field::values(object, "spec.endpoints"))
                .any(splits)
                || ["Service", "EndpointSlice"].contains(&object.kind())
                || ["\"percent", "\"fraction\"", "random"].iter().any(|word| spec.contains(word)),
            rate_limit: object.kind().ends_with("Policy") && spec.contains("ratelimit"),
            ejection: field::has(object, "spec.healthCheck.passive"),
            starts_late: WORKLOADS.contains(&object.kind())
                || object.kind() == "EnvoyProxy"
                || field::has(object, "spec.healthCheck.active"),
        };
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

    /// What may bear on a request for `host`.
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
