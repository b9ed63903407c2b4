//! References to objects that every sandbox has for its own use. Their stand-ins get other names.

use super::Desired;
use crate::analysis::envoy_gateway::references;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectKey, field};

fn is_reserved(kind: &str, namespace: &str, name: &str) -> bool {
    matches!(
        (kind, namespace, name),
        ("Service", "default", "kubernetes")
            | ("Service", "kube-system", "kube-dns")
            | ("Service", CONTROLLER_NAMESPACE, "envoy-gateway" | "envoy-ratelimit")
            | ("Secret", CONTROLLER_NAMESPACE, "envoy" | "envoy-gateway" | "envoy-rate-limit" | "envoy-oidc-hmac")
            | ("ConfigMap", _, "kube-root-ca.crt")
    )
}

fn stand_in_name(name: &str) -> String {
    format!("{name}-stand-in")
}

impl Desired {
    pub(super) fn rename_reserved_references(&mut self) {
        for (key, object) in &mut self.objects {
            let named = references(&object.value).into_iter().map(|reference| (reference.field, reference.to));
            let mut named: Vec<(String, ObjectKey)> = named.collect();
            for (field, granted) in field::each(&object.value, "spec.to[]") {
                let name = granted.text("/name").into();
                named.push((field, ObjectKey { kind: granted.kind().into(), name, ..key.clone() }));
            }
            for (field, to) in named.iter().filter(|(_, to)| is_reserved(&to.kind, &to.namespace, &to.name)) {
                let name = stand_in_name(&to.name);
                let message = format!("the sandbox has a {to} of its own, so this refers to the stand-in {name}");
                self.findings.push(self.manifests.located(Finding::new(Code::Adapted, message, ""), key, field));
                field::set(&mut object.value, &format!("{field}.name"), name);
            }
        }
    }
}
