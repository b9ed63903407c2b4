//! What a controller will find when it starts. It looks for each kind once, at one exact version, and names only the
//! first that it lacks, so gatelab asks for all of them beforehand.

use super::Cluster;
use crate::error::Result;
use crate::object::{GATEWAY_GROUP, GATEWAY_X_GROUP};
use crate::outcome::{Code, Finding};
use crate::stack::{Stack, Watch};

#[derive(Debug, Default)]
pub struct Preflight {
    /// A `missing-crd` for each kind without which the controller exits.
    pub missing: Vec<Finding>,
    /// The optional kinds that it will go without.
    pub skipped: Vec<Watch>,
}

pub async fn check(cluster: &Cluster, stack: &Stack) -> Result<Preflight> {
    let mut preflight = Preflight::default();
    for watch in &stack.envoy_gateway.watches {
        let served = cluster.served_versions(&watch.group, &watch.kind).await?;
        if served.contains(&watch.version) {
            continue;
        }
        if watch.required {
            preflight.missing.push(missing(stack, watch, &served));
        } else {
            preflight.skipped.push(watch.clone());
        }
    }
    Ok(preflight)
}

fn missing(stack: &Stack, watch: &Watch, served: &[String]) -> Finding {
    let Watch { group, version, kind, .. } = watch;
    let release = &stack.envoy_gateway.version;
    let instead = match served {
        [] => "is not served".into(),
        _ => format!("is served only at {}", served.join(", ")),
    };
    let message = format!("Envoy Gateway {release} requires {kind} {version} ({group}/{version}), which {instead}");
    Finding::new(Code::MissingCrd, message, install_first(stack)).object(format!("{group}/{version}/{kind}"))
}

fn install_first(stack: &Stack) -> String {
    let release = &stack.envoy_gateway.version;
    format!("install the Gateway API CRDs that Envoy Gateway {release} was built for, before the controller starts")
}

/// A `kind-ignored` finding if the cluster serves a Gateway API kind and the controller does not watch it.
pub async fn ignored(cluster: &Cluster, stack: &Stack, group: &str, kind: &str) -> Result<Option<Finding>> {
    let served = cluster.served_versions(group, kind).await?;
    if served.is_empty() {
        return Ok(None);
    }
    let release = &stack.envoy_gateway.version;
    let watch = stack.envoy_gateway.watches.iter().find(|watch| watch.group == group && watch.kind == kind);
    let (cause, remedy) = match watch {
        Some(watch) if served.contains(&watch.version) => return Ok(None),
        Some(watch) => (
            format!("watches {kind} at {}, but the cluster serves only {}", watch.version, served.join(", ")),
            format!("{}: its experimental channel serves {kind} {}", install_first(stack), watch.version),
        ),
        None if [GATEWAY_GROUP, GATEWAY_X_GROUP].contains(&group) => {
            (format!("does not watch {kind}"), format!("use a release of Envoy Gateway that has {kind}, or do without"))
        }
        None => return Ok(None),
    };
    let message = format!("Envoy Gateway {release} {cause}, so these objects have no effect and get no status");
    Ok(Some(Finding::new(Code::KindIgnored, message, remedy)))
}
