//! A sandbox's keys, made afresh at every start.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use uuid::Uuid;

use super::folder::{Folder, Spec};
use crate::model::error::{Context, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, ObjectRef};
use crate::model::pki::{self, Authority, Usage};
use crate::runtime::cluster::Cluster;

pub fn secret_text() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

/// Writes what the API server reads, and returns the certificate by which clients trust it.
pub fn for_api_server(folder: &Folder, token: &str) -> Result<String> {
    let authority = Authority::new("gatelab API server")?;
    let serving = authority.issue("kube-apiserver", &["127.0.0.1".into(), "localhost".into()], Usage::Server)?;
    folder.write("api.crt", &serving.certificate)?;
    folder.write("api.key", &serving.key)?;
    folder.write("tokens.csv", format!("{token},gatelab,gatelab,system:masters\n"))?;
    Ok(authority.pair().certificate.clone())
}

pub fn kubeconfig(spec: &Spec, port: u16) -> Value {
    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority-data": BASE64_STANDARD.encode(&spec.ca),
    });
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "gatelab",
        "clusters": [{"name": "gatelab", "cluster": cluster}],
        "users": [{"name": "gatelab", "user": {"token": spec.token}}],
        "contexts": [{"name": "gatelab", "context": {"cluster": "gatelab", "user": "gatelab"}}],
    })
}

/// Returns the controller's certificate files by name. This replaces upstream's certgen Job, which takes a second
/// longer. Like that Job, it makes the Secrets of the controller and its proxies once and keeps them through upgrades.
pub async fn for_controller(cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let own = match cluster.get(&ObjectRef::new("v1", "Secret", CONTROLLER_NAMESPACE, "envoy-gateway")).await? {
        Some(secret) => secret,
        None => make_secrets(cluster).await?,
    };
    let mut files = BTreeMap::new();
    for (name, data) in own["data"].as_object().into_iter().flatten() {
        let bytes = BASE64_STANDARD.decode(data.as_str().unwrap_or_default()).or_environment(name)?;
        files.insert(name.clone(), String::from_utf8(bytes).or_environment(name)?);
    }
    Ok(files)
}

async fn make_secrets(cluster: &Cluster) -> Result<Value> {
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
