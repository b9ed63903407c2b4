//! The API server acts on an admission policy some seconds after it is stored, and goes on for some seconds after it
//! is deleted. These waits keep a verdict on CRDs from depending on that.

use std::time::Duration;

use serde_json::{Value, json};

use super::installed::{CHANNEL_ANNOTATION, VERSION_ANNOTATION};
use crate::model::error::Result;
use crate::model::k8s::{CRD_KIND, GATEWAY_GROUP, Object, ObjectRef, SAFE_UPGRADES};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{ApiError, Cluster, Write};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";

/// Returns once every earlier change to a policy is in force. The server applies changes in order, so gatelab creates a
/// policy of its own and waits until that is enforced. This writes to the cluster, so it is for sandboxes only.
pub async fn flush(cluster: &Cluster) -> Result<()> {
    if stored(cluster, POLICY).await?.is_none() {
        return Ok(());
    }
    let name = format!("gatelab-{}", uuid::Uuid::new_v4());
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "resourceNames": [name],
        "operations": ["CREATE"],
    });
    let object =
        |kind, spec| json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let markers = [
        object(
            POLICY,
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]}),
        ),
        object(BINDING, json!({"policyName": name, "validationActions": ["Deny"]})),
    ];
    for marker in &markers {
        cluster.apply(marker).await?;
    }
    let canary = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let deadline = Deadline::new(Duration::from_secs(60));
    while !denies(cluster, &name, &canary).await? {
        deadline.wait_for("the API server to enforce its admission policies").await?;
    }
    for marker in &markers {
        cluster.delete(&ObjectRef::of(marker)).await?;
    }
    Ok(())
}

/// Waits until the safe-upgrades policy is enforced if it is installed, and no longer enforced if it is not. It uses
/// only dry runs. A user may have edited the policy so that it denies nothing, so running out of time is no error.
pub async fn catch_up(cluster: &Cluster) -> Result<()> {
    let binding = stored(cluster, BINDING).await?.unwrap_or_default();
    let enforced =
        stored(cluster, POLICY).await?.is_some() && binding.items("/spec/validationActions").contains(&"Deny".into());
    let canary = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": CRD_KIND,
        "metadata": {
            "name": format!("gatelabcanaries.{GATEWAY_GROUP}"),
            "annotations": {
                "api-approved.kubernetes.io": "unapproved, a dry run",
                VERSION_ANNOTATION: "v1.0.0",
                CHANNEL_ANNOTATION: "standard",
            },
        },
        "spec": {
            "group": GATEWAY_GROUP, "scope": "Cluster", "names": {"kind": "GatelabCanary", "plural": "gatelabcanaries"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    });
    let deadline = Deadline::new(Duration::from_secs(15));
    while denies(cluster, SAFE_UPGRADES, &canary).await? != enforced && deadline.again().await {}
    Ok(())
}

async fn stored(cluster: &Cluster, kind: &str) -> Result<Option<Value>> {
    match cluster.get(&ObjectRef::new(API_VERSION, kind, "", SAFE_UPGRADES)).await {
        Err(ApiError::NotServed { .. }) => Ok(None),
        other => Ok(other?),
    }
}

async fn denies(cluster: &Cluster, policy: &str, canary: &Value) -> Result<bool> {
    match cluster.write(canary, Write { create: true, dry_run: true }).await {
        Ok(_) => Ok(false),
        Err(ApiError::Refused { message, .. }) => Ok(message.contains(&format!("{POLICY} '{policy}'"))),
        Err(error) => Err(error.into()),
    }
}
