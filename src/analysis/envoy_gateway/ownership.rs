//! Which objects are Envoy Gateway's, and which belong to other controllers or to a service mesh.

use std::collections::HashSet;

use serde_json::Value;

use super::config::CONTROLLER_NAME;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{self, Reference, Role, class_key, is_listener_set, is_policy, is_route, key_of};
use crate::model::k8s::view::Gateway;
use crate::model::k8s::{ENVOY_GROUP, Object, ObjectKey};
use crate::model::spelling::is_misspelling;

/// Whether a GatewayClass's `controllerName` was meant for Envoy Gateway, however it is spelt.
pub fn is_meant_for_us(controller: &str) -> bool {
    controller.is_empty()
        || controller.starts_with(ENVOY_GROUP)
        || strsim::osa_distance(controller, CONTROLLER_NAME) <= 3
}

/// Words in the names that other controllers give the classes which they make.
const OTHER_CLASSES: [&str; 14] = [
    "istio",
    "cilium",
    "nginx",
    "traefik",
    "kong",
    "gke",
    "contour",
    "kgateway",
    "agentgateway",
    "gloo",
    "amazon",
    "azure",
    "cloudflare",
    "tailscale",
];

/// Says that a Gateway is taken for another controller's only because its class is not in the manifests. That is a
/// warning, unless the class has a name that another controller uses.
pub fn doubt(gateway: &Value, foreign: &HashSet<ObjectKey>) -> Option<Finding> {
    let class = Gateway(gateway).class_name()?;
    if !foreign.contains(&key_of(gateway)) || foreign.contains(&class_key(class)) {
        return None;
    }
    let has_word = |words: &[&str]| class.split(['-', '.']).any(|word| words.contains(&word));
    if has_word(&OTHER_CLASSES) && !has_word(&["envoy", "eg"]) {
        let message =
            format!("by its name, the class {class} is another controller's, so this Gateway was not checked");
        return Some(Finding::new(
            Code::Assumed,
            message,
            "if it is Envoy Gateway's, add that GatewayClass to the input",
        ));
    }
    let message =
        format!("the GatewayClass {class} is not in the manifests, so this Gateway and its routes were not checked");
    let remedy = "correct the name, or add that GatewayClass to the input, whichever controller's it is";
    Some(Finding::new(Code::UnknownReference, message, remedy).severity(Severity::Warning))
}

/// The keys of other controllers' objects. `renamed` is the name that the controller's settings give it.
pub fn foreign(objects: &[&Value], renamed: Option<&str>) -> HashSet<ObjectKey> {
    let (ours, theirs): (Vec<&Value>, Vec<&Value>) =
        objects.iter().filter(|object| object.kind() == "GatewayClass").partition(|class| {
            let controller = class.text("/spec/controllerName");
            is_meant_for_us(controller) || renamed == Some(controller)
        });
    let mut foreign: HashSet<ObjectKey> = theirs.into_iter().map(key_of).collect();
    for gateway in objects.iter().filter(|object| object.kind() == "Gateway") {
        let class = Gateway(gateway).class_name().unwrap_or_default();
        let is_ours = |own: &&Value| own.name() == class || is_misspelling(class, own.name());
        // Other controllers create their own classes. So if the manifests define Envoy Gateway's, an unknown one is
        // theirs.
        let is_unknown = !ours.is_empty() && !class.is_empty() && !ours.iter().any(is_ours);
        if foreign.contains(&class_key(class)) || is_unknown {
            foreign.insert(key_of(gateway));
        }
    }
    // Each of these kinds can attach to those before it.
    let levels: [fn(&str) -> bool; 3] = [is_listener_set, is_route, is_policy];
    for is_of_level in levels {
        for object in objects.iter().filter(|object| is_of_level(object.kind())) {
            let mut owners = reference::find(object, &[]);
            owners.retain(|reference| matches!(reference.role, Role::Parent | Role::Target));
            let is_theirs = |owner: &Reference<'_>| {
                let is_mesh = ["Service", "ServiceEntry"].contains(&owner.to.kind.as_str());
                foreign.contains(&owner.to) || (owner.role == Role::Parent && is_mesh)
            };
            if !owners.is_empty() && owners.iter().all(is_theirs) {
                foreign.insert(key_of(object));
            }
        }
    }
    foreign
}
