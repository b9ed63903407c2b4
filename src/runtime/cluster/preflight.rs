//! Checks that the cluster serves the kinds that the controller watches. The controller looks for each once, at one
//! exact version, and names only the first that is missing. So gatelab checks all of them before it starts.

use super::Cluster;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{GATEWAY_GROUP, GATEWAY_X_GROUP};
use crate::model::stack::{EnvoyGateway, Stack, Watch};

#[derive(Debug, Default)]
pub struct Preflight {
    /// A `missing-crd` for each kind without which the controller exits.
    pub missing: Vec<Finding>,
    /// The optional kinds that it will go without.
    pub skipped: Vec<Watch>,
}

pub async fn check(cluster: &Cluster, stack: &Stack) -> Result<Preflight> {
    let mut preflight = Preflight::default();
    for watch in stack.watches() {
        let served = cluster.served_versions(&watch.group, &watch.kind).await?;
        if served.contains(&watch.version) {
            continue;
        }
        if watch.required {
            preflight.missing.push(missing(stack, &watch, &served));
        } else {
            preflight.skipped.push(watch);
        }
    }
    Ok(preflight)
}

pub fn missing(stack: &Stack, watch: &Watch, served: &[String]) -> Finding {
    let Watch { group, version, kind, .. } = watch;
    let release = &stack.envoy_gateway.version;
    let instead = match served {
        [] => "is not served".into(),
        _ => format!("is served only at {}", served.join(", ")),
    };
    let message = format!("Envoy Gateway {release} requires {kind} {version} ({group}/{version}), which {instead}");
    let remedy =
        format!("install Gateway API {}'s CRDs before this controller starts", stack.envoy_gateway.gateway_api);
    Finding::new(Code::MissingCrd, message, remedy).object(format!("{group}/{version}/{kind}"))
}

/// A `kind-ignored` finding if the cluster serves a Gateway API kind and the controller does not watch it.
pub async fn ignored(cluster: &Cluster, stack: &Stack, group: &str, kind: &str) -> Result<Option<Finding>> {
    let served = cluster.served_versions(group, kind).await?;
    if served.is_empty() {
        return Ok(None);
    }
    let EnvoyGateway { version: release, gateway_api, watches, .. } = &stack.envoy_gateway;
    let (cause, remedy) = match watches.iter().find(|watch| watch.group == group && watch.kind == kind) {
        Some(watch @ Watch { setting: Some(setting), .. }) if !stack.watches().contains(watch) => (
            format!("watches {kind} only if its setting {setting} names it"),
            format!("add {kind} to {setting}, in the file that --controller-config names"),
        ),
        Some(watch) if served.contains(&watch.version) => return Ok(None),
        Some(Watch { version, .. }) => (
            format!("watches {kind} at {version}, but the cluster serves only {}", served.join(", ")),
            format!(
                "install CRDs that serve {kind} {version}, as the experimental channel of Gateway API {gateway_api} \
                 does, and restart the controller; or run a release of Envoy Gateway that watches {}",
                served[0]
            ),
        ),
        None if [GATEWAY_GROUP, GATEWAY_X_GROUP].contains(&group) => {
            (format!("does not watch {kind}"), format!("run a release of Envoy Gateway that has {kind}, or do without"))
        }
        None => return Ok(None),
    };
    let message =
        format!("Envoy Gateway {release} {cause}, so the object has no effect and its status is stale or absent");
    Ok(Some(Finding::new(Code::KindIgnored, message, remedy)))
}
