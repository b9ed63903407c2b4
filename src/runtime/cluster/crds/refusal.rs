//! Why the API server refused part of a bundle, read from its answer, and what to do about it.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use super::{defined_kind, storage_version};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{ENVOY_GROUP, Object, ObjectRef, SAFE_UPGRADES, is_crd};
use crate::model::stack::Stack;
use crate::runtime::cluster::{ApiError, Cluster};

/// What an API server says of a CEL function or a CRD field that came with a later Kubernetes.
const TOO_OLD: [&str; 4] =
    ["undeclared reference to", "found no matching overload", "unsupported syntax", "field not declared in schema"];

pub async fn explain(cluster: &Cluster, refused: Vec<(&Value, ApiError)>, stack: &Stack) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut denied: BTreeMap<(String, String), Vec<&str>> = BTreeMap::new();
    for (object, error) in refused {
        let reference = ObjectRef::of(object);
        let finding = match &error {
            ApiError::Unreachable(_) => return Err(error.into()),
            ApiError::NotServed { .. } => too_old(object, &error.to_string(), stack),
            ApiError::Refused { code, message, fields } => {
                if let Some(denial) = denial(message) {
                    denied.entry(denial).or_default().push(label(object));
                    continue;
                } else if message.contains("status.storedVersions") {
                    stored_version(&cluster.get(&reference).await?.unwrap_or_default(), object)
                } else if [401, 403].contains(code) {
                    return Err(Error::environment(format!("cannot write {reference}: {message}")));
                } else {
                    let finding = match TOO_OLD.iter().find_map(|sign| message.find(sign)) {
                        Some(at) => too_old(object, first_clause(&message[at..]), stack),
                        None => Finding::new(Code::ObjectRejected, message, "fix the bundle, or use another release"),
                    };
                    Finding { field: fields.first().cloned(), ..finding }
                }
            }
        };
        findings.push(finding.object(&reference));
    }
    findings.extend(denied.into_iter().map(|((policy, reason), kinds)| policy_denied(&policy, &reason, &kinds)));
    Ok(findings)
}

fn label(object: &Value) -> &str {
    if is_crd(object) { defined_kind(object) } else { object.kind() }
}

fn first_clause(text: &str) -> &str {
    text.split(['\n', '(']).next().unwrap_or(text).trim()
}

/// The admission policy that denied a request, and its reason.
fn denial(message: &str) -> Option<(String, String)> {
    let (_, rest) = message.split_once("ValidatingAdmissionPolicy '")?;
    Some((rest.split_once('\'')?.0.into(), rest.split_once("denied request: ")?.1.into()))
}

fn policy_denied(policy: &str, reason: &str, kinds: &[&str]) -> Finding {
    let message = format!("it denies the CRDs of {}: {reason}", kinds.join(", "));
    let remedy = match policy {
        SAFE_UPGRADES => format!(
            "if the change is meant, run `kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy \
             {policy}`, wait a few seconds for the deletion to take effect, and apply the CRDs again"
        ),
        _ => "have the policy's owner allow these CRDs".into(),
    };
    Finding::new(Code::PolicyDenied, message, remedy)
        .object(format!("ValidatingAdmissionPolicy/{policy}"))
        .field("spec.validations")
}

fn too_old(object: &Value, answer: &str, stack: &Stack) -> Finding {
    let running = &stack.kubernetes.version;
    let oldest_supported = match object.text("/spec/group") {
        ENVOY_GROUP => Some(stack.envoy_gateway.oldest_kubernetes),
        _ => stack.gateway_api.oldest_kubernetes,
    };
    let needed = match oldest_supported {
        Some(oldest) if oldest > running.series() => format!("Kubernetes {oldest} or later"),
        _ => "a newer Kubernetes".into(),
    };
    let message = format!("Kubernetes {running} refuses {} ({answer}); the bundle needs {needed}", label(object));
    Finding::new(Code::KubernetesTooOld, message, format!("move to {needed} first, or stay on an older release"))
}

fn stored_version(old: &Value, new: &Value) -> Finding {
    let name = new.name();
    let kind = defined_kind(new);
    let kept = |version: &str| new.items("/spec/versions").iter().any(|entry| entry.text("/name") == version);
    let stored = old.items("/status/storedVersions").iter().filter_map(Value::as_str);
    let dropped = stored.filter(|version| !kept(version)).join(" and ");
    let message = format!("the new CRD is refused: it drops {dropped}, at which {kind} objects may still be stored");
    let storage = storage_version(old);
    let steps = if kept(storage) {
        format!(
            "first rewrite every object at {storage} with `kubectl get {name} -A -o json | kubectl replace -f -`, then \
             run `kubectl patch crd {name} --subresource=status --type=merge -p \
             '{{\"status\":{{\"storedVersions\":[\"{storage}\"]}}}}'` and apply the CRD again"
        )
    } else {
        format!(
            "the installed CRD stores nothing but {storage}, so first save the objects with `kubectl get {name} -A -o \
             yaml` and rewrite them for {}, then run `kubectl delete crd {name}`, apply the CRD again and create them \
             anew",
            storage_version(new)
        )
    };
    let remedy = format!("{steps}. Patching storedVersions alone makes the objects unreadable");
    Finding::new(Code::StoredVersion, message, remedy).field("status.storedVersions")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(versions: &[&str], stored: &[&str]) -> Value {
        let versions: Vec<Value> =
            versions.iter().map(|name| json!({"name": name, "storage": *name == versions[0]})).collect();
        json!({
            "metadata": {"name": "things.test"},
            "spec": {"names": {"kind": "Thing"}, "versions": versions},
            "status": {"storedVersions": stored},
        })
    }

    #[test]
    fn objects_are_rewritten_before_stored_versions_is_patched() {
        let finding = stored_version(&crd(&["v1", "v1alpha2"], &["v1alpha2", "v1"]), &crd(&["v1"], &[]));
        assert!(finding.message.contains("drops v1alpha2, at"), "{}", finding.message);
        assert!(finding.remedy.find("kubectl replace").unwrap() < finding.remedy.find("kubectl patch").unwrap());
    }

    #[test]
    fn without_a_common_version_objects_are_saved_before_the_crd_goes() {
        let remedy = stored_version(&crd(&["v1alpha2"], &["v1alpha2"]), &crd(&["v1alpha3"], &[])).remedy;
        assert!(remedy.find("save the objects").unwrap() < remedy.find("kubectl delete").unwrap());
        assert!(!remedy.contains("kubectl patch"));
    }
}
