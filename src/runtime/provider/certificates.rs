//! The Secrets that upstream's certgen Job makes, for a first start that does without the Job.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::model::error::Result;
use crate::model::k8s::{CONTROLLER_NAMESPACE, ObjectRef};
use crate::model::pki::{self, Authority, Usage};
use crate::runtime::cluster::Cluster;

pub fn secret_text() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

/// The controller's own Secret, which is made last. Like the Job, gatelab keeps the Secrets through upgrades.
pub async fn find(cluster: &Cluster) -> Result<Option<Value>> {
    Ok(cluster.get(&ObjectRef::new("v1", "Secret", CONTROLLER_NAMESPACE, "envoy-gateway")).await?)
}

/// Makes the Secrets of the controller and its proxies, and returns the controller's own.
pub async fn make(cluster: &Cluster) -> Result<Value> {
    let authority = Authority::new("gatelab xDS")?;
    let secret = |name: &str| -> Result<Value> {
        let service = format!("{name}.{CONTROLLER_NAMESPACE}");
        let names = [name.into(), format!("{service}.svc"), format!("{service}.svc.cluster.local"), service];
        let mut secret = pki::tls_secret(CONTROLLER_NAMESPACE, name, &authority.issue(name, &names, Usage::Both)?);
        secret["data"]["ca.crt"] = BASE64_STANDARD.encode(&authority.pair().certificate).into();
        Ok(secret)
    };
    let hmac = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "envoy-oidc-hmac", "namespace": CONTROLLER_NAMESPACE},
        "stringData": {"hmac-secret": secret_text()},
    });
    cluster.apply_all(&[hmac, secret("envoy")?, secret("envoy-rate-limit")?]).await?;
    Ok(cluster.apply(&secret("envoy-gateway")?).await?)
}
