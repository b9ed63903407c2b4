//! What a live object's metadata says of who deploys it, and which of it is kept.

use serde_json::Value;

use crate::model::k8s::{Object, field};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Parts of the names of the annotations that are kept. Among the others are whole copies of the object, in which no
/// credential could be masked.
const KEPT_ANNOTATIONS: [&str; 5] =
    ["external-dns.", "cert-manager.io/", "gateway.envoyproxy.io/", "ingress", "gatelab/"];

/// How the labels begin that a deployer adds to what the manifests say.
const DEPLOYERS_LABELS: [&str; 7] = [
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "argocd.argoproj.io/",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "kubernetes.io/metadata.name",
];

pub struct Ownership {
    /// What deploys the object, and may remove it when its manifest goes.
    pub deployer: Option<String>,
    /// The labels that came from its manifest, and so go when that drops them.
    own_labels: Vec<String>,
}

fn last_applied(object: &Value) -> Value {
    serde_json::from_str(object["metadata"]["annotations"][LAST_APPLIED].text("")).unwrap_or_default()
}

impl Ownership {
    pub fn of(object: &Value) -> Self {
        let names = |labels: &Value| Vec::from_iter(labels.as_object().into_iter().flat_map(|it| it.keys().cloned()));
        let mut own_labels = names(&last_applied(object)["metadata"]["labels"]);
        for entry in object.items("/metadata/managedFields") {
            if entry["operation"] == "Apply" || entry.text("/manager").starts_with("helm") {
                let fields = names(&entry["fieldsV1"]["f:metadata"]["f:labels"]);
                own_labels.extend(fields.iter().filter_map(|name| name.strip_prefix("f:")).map(String::from));
            }
        }
        own_labels.retain(|name| !DEPLOYERS_LABELS.iter().any(|start| name.starts_with(start)));
        Self { deployer: deployer(object), own_labels }
    }

    /// Gives `manifest` what it would keep of the `live` object if it were applied.
    pub fn carry_over(&self, live: &Value, manifest: &mut Value) {
        let mut labels = live["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        labels.retain(|name, _| !self.own_labels.contains(name));
        labels.extend(manifest["metadata"]["labels"].as_object().cloned().unwrap_or_default());
        if !labels.is_empty() {
            field::set(manifest, "metadata.labels", labels);
        }
        field::set(manifest, "metadata.creationTimestamp", live["metadata"]["creationTimestamp"].clone());
    }
}

fn deployer(object: &Value) -> Option<String> {
    let label = |name: &str| object["metadata"]["labels"][name].as_str();
    let annotation = |name: &str| object["metadata"]["annotations"][name].as_str();
    if let Some(release) = annotation("meta.helm.sh/release-name") {
        Some(format!("the Helm release {}/{release}", annotation("meta.helm.sh/release-namespace")?))
    } else if let Some(name) = label("kustomize.toolkit.fluxcd.io/name") {
        Some(format!("the Kustomization {}/{name}", label("kustomize.toolkit.fluxcd.io/namespace")?))
    } else if let Some(id) = annotation("argocd.argoproj.io/tracking-id").or(label("argocd.argoproj.io/instance")) {
        Some(format!("the Application {}", id.split(':').next()?))
    } else if let Some(id) = label("applyset.kubernetes.io/part-of") {
        Some(format!("the ApplySet {id}"))
    } else {
        // Argo CD before v3 tracks by this label.
        Some(format!("the instance {}", label("app.kubernetes.io/instance")?))
    }
}

/// The `apiVersion` in which its `spec` was last written.
pub fn written_api_version(object: &Value) -> Option<String> {
    let writers = object.items("/metadata/managedFields").iter().filter(|it| it["fieldsV1"].get("f:spec").is_some());
    Some(writers.max_by_key(|entry| entry.text("/time"))?["apiVersion"].as_str()?.into())
}

/// Removes the status, and the metadata that no gateway acts on.
pub fn tidy(object: &mut Value) {
    field::remove(object, "status");
    let is_data = ["Secret", "ConfigMap"].contains(&object.kind());
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.retain(|name, _| {
            KEPT_ANNOTATIONS.iter().any(|part| name.contains(part)) && !name.contains("gatelab-sync")
        });
    }
    metadata.retain(|key, value| match key.as_str() {
        "name" | "namespace" => true,
        "creationTimestamp" => !is_data,
        "labels" | "annotations" => !is_data && value.as_object().is_some_and(|map| !map.is_empty()),
        _ => false,
    });
}
