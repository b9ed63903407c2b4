//! A sandbox's keys, made afresh at every start.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::folder::{Folder, Spec};
use crate::model::error::{Context, Result};
use crate::model::pki::{Authority, Usage};
use crate::runtime::cluster::Cluster;
use crate::runtime::provider::certificates;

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

/// Returns the controller's certificate files by name.
pub async fn for_controller(cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let own = match certificates::find(cluster).await? {
        Some(secret) => secret,
        None => certificates::make(cluster).await?,
    };
    let mut files = BTreeMap::new();
    for (name, data) in own["data"].as_object().into_iter().flatten() {
        let bytes = BASE64_STANDARD.decode(data.as_str().unwrap_or_default()).or_environment(name)?;
        files.insert(name.clone(), String::from_utf8(bytes).or_environment(name)?);
    }
    Ok(files)
}
