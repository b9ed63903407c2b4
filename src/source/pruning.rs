//! The settings by which Flux, Argo CD and Helm leave an object as it is when its manifest changes or goes.

use super::rendered::Rendered;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Hold, Object, Resource, field};

/// The annotations that keep an object from being deleted, each with the text that its value has to hold.
const KEEPING: [(&str, &str); 3] = [
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("helm.sh/resource-policy", "keep"),
];

/// Records a hold on each object of Gateway API or Envoy Gateway that has one, among those that `deployer` deploys.
pub fn record_holds(deployer: &Resource, out: &mut Rendered) {
    let mut objects = out.resources.iter().filter(|it| it.value.group().starts_with("gateway.")).peekable();
    let common = objects.peek().and_then(|_| of_deployer(deployer));
    for resource in objects {
        if let Some(hold) = common.clone().or_else(|| of_object(resource)) {
            out.holds.insert(key_of(&resource.value), hold);
        }
    }
}

fn of_deployer(deployer: &Resource) -> Option<Hold> {
    let spec = &deployer.value["spec"];
    let automated = field::get(spec, "syncPolicy.automated").filter(|it| it.is_object() && it["enabled"] != false);
    let (field, setting) = if spec["suspend"] == true {
        ("spec.suspend", "is suspended")
    } else if spec["prune"] == false {
        ("spec.prune", "has `prune: false`")
    } else if automated.is_some_and(|automated| automated["prune"] != true) {
        ("spec.syncPolicy.automated", "syncs without `prune: true`")
    } else {
        return None;
    };
    let why = format!("the {} {} {setting}", deployer.value.kind(), deployer.value.name());
    Some(Hold { is_suspended: spec["suspend"] == true, why, at: deployer.locate(field) })
}

fn of_object(resource: &Resource) -> Option<Hold> {
    let annotations = &resource.value["metadata"]["annotations"];
    let (key, value) = KEEPING.iter().find(|(key, value)| annotations[key].text("").contains(value))?;
    let at = resource.locate(&format!("metadata.annotations.{key}"));
    Some(Hold { is_suspended: false, why: format!("it has the annotation {key}: {value}"), at })
}
