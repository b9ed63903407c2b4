//! Picks the objects of an input that say how its Ingresses are served.

use std::collections::HashSet;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::model::k8s::reference::{self, is_route, key_of};
use crate::model::k8s::{Manifest, Manifests, Object, ObjectKey, field};
use crate::model::pair::Pair;

const NGINX: &str = "ingress-nginx";

/// On the ConfigMap that stands for a release of ingress-nginx's chart: what its values say beside `config`.
pub(super) const CLASS: &str = "gatelab/ingress-class";
pub(super) const IS_DEFAULT_CLASS: &str = "gatelab/default-class";
pub(super) const DEFAULT_CERTIFICATE: &str = "gatelab/default-certificate";

pub fn is_ingress(object: &Value) -> bool {
    object.kind() == "Ingress" && ["networking.k8s.io", "extensions"].contains(&object.group())
}

pub(super) fn label<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"]["labels"][format!("app.kubernetes.io/{name}")].text("")
}

pub(super) fn is_part_of_nginx(object: &Value) -> bool {
    label(object, "name").ends_with(NGINX)
}

/// Whether an object is the controller's ConfigMap, and not one of those for its TCP services or headers.
pub(super) fn is_settings(object: &Value) -> bool {
    let name = object.name();
    object.kind() == "ConfigMap"
        && (name == "nginx-configuration"
            || name.ends_with("ingress-nginx-controller")
            || (is_part_of_nginx(object) && name.ends_with("controller")))
}

/// If this is the Service of ingress-nginx, its ConfigMap. The chart gives both the same name.
pub fn settings_of_service(service: &Value) -> Option<ObjectKey> {
    (service.kind() == "Service" && is_part_of_nginx(service) && service.name().ends_with("controller"))
        .then(|| reference::key("", "ConfigMap", service.namespace(), service.name()))
}

/// The ConfigMap for a release of ingress-nginx's chart, from its values alone, since the chart may not be at hand.
pub fn controller_of_chart(chart: &str, values: impl FnOnce() -> Value) -> Option<Value> {
    if !chart.ends_with(NGINX) {
        return None;
    }
    let controller = &values()["controller"];
    let class = controller["ingressClassResource"]["name"].as_str().unwrap_or("nginx");
    let is_default =
        controller["ingressClassResource"]["default"] == true || controller["watchIngressWithoutClass"] == true;
    let annotations = json!({
        CLASS: class,
        IS_DEFAULT_CLASS: is_default.to_string(),
        DEFAULT_CERTIFICATE: controller["extraArgs"].text("/default-ssl-certificate"),
    });
    Some(json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": format!("{class}-{NGINX}-controller"), "namespace": NGINX, "annotations": annotations},
        "data": controller["config"],
    }))
}

/// The objects for `Manifests::ingresses`, from those that a sandbox does not get. The Services give the numbers of named
/// ports, and other controllers' routes show where else a host may have moved.
pub fn select<'a>(skipped: Vec<Manifest>, others: impl Iterator<Item = &'a Manifest>) -> Vec<Manifest> {
    let backends = skipped.iter().flat_map(|it| {
        let names = ["spec.rules[].http.paths[].backend.service.name", "spec.defaultBackend.service.name"];
        let names = names.into_iter().flat_map(|pattern| field::texts(&it.value, pattern));
        names.map(|name| reference::key("", "Service", &it.id.namespace, name))
    });
    let backends: HashSet<ObjectKey> = backends.collect();
    let others = others.filter(|it| {
        is_settings(&it.value)
            || is_route(&it.id.kind)
            || (it.id.kind == "Service" && backends.contains(&key_of(&it.value)))
    });
    skipped.into_iter().chain(others.cloned()).unique_by(|it| key_of(&it.value)).collect()
}

/// What of an object can change an answer.
pub(super) fn content(manifest: &Manifest) -> [&Value; 3] {
    [&manifest.value["spec"], &manifest.value["data"], &manifest.value["metadata"]["annotations"]]
}

/// Whether a change edits an Ingress, or the settings of one's controller.
pub fn are_edited(revisions: Pair<&Manifests>) -> bool {
    let contents = revisions.map(|manifests| {
        let counted = manifests.ingresses.iter().filter(|it| is_ingress(&it.value) || is_settings(&it.value));
        counted.map(|it| (key_of(&it.value), content(it))).collect::<HashSet<_>>()
    });
    contents.differs() && contents.iter().flatten().any(|(key, _)| key.kind == "Ingress")
}
