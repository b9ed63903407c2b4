//! Lists a cluster's objects. Secrets and ConfigMaps are never listed, and are read only by name.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::Value;

use super::defaults::Defaults;
use super::installation::Installation;
use super::metadata::{self, Ownership};
use crate::analysis::envoy_gateway::class::OWNER_LABEL;
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::condition::{Condition, conditions};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{CHECKED_GROUPS, Object, ObjectKey, is_ending};
use crate::runtime::cluster::{ApiError, ApiResult, Cluster, Resource};

/// The other kinds that are listed, by their group and their plural.
pub const LISTED: [(&str, &[&str]); 2] =
    [("", &["namespaces", "services"]), ("networking.k8s.io", &["ingresses", "ingressclasses", "networkpolicies"])];

pub const GRANT_THE_ROLE: &str = "use an account that has the role which `gatelab role` prints";

/// An object without its status and its defaults.
pub struct Listed {
    /// As text it takes a tenth of the memory.
    json: String,
    pub ownership: Ownership,
}

pub struct Contents {
    pub cluster: Cluster,
    pub at: Location,
    pub installation: Installation,
    pub objects: IndexMap<ObjectKey, Listed>,
    pub conditions: Arc<HashMap<ObjectKey, Vec<Condition>>>,
    /// The kinds that the account may not list.
    pub forbidden: Vec<Resource>,
}

impl Listed {
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }
}

/// `None` if the account may not do it.
pub fn unless_forbidden<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    match result {
        Err(ApiError::Refused { code: 403, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Whether a sandbox made the object for its own use, which matters when the cluster is one.
fn is_of_a_sandbox(object: &Value) -> bool {
    object.name() == "gatelab-sync"
        || (object.kind() != "Namespace" && object["metadata"]["labels"].get(OWNER_LABEL).is_some())
}

impl Contents {
    pub async fn read(cluster: Cluster, at: Location) -> Result<Self> {
        cluster.read("/api").await.map_err(|error| match error {
            ApiError::Refused { code: 401 | 403, message, .. } => {
                Error::environment(format!("it does not accept the login ({message})")).help("log in again")
            }
            other => other.into(),
        })?;
        let mut kinds = Vec::new();
        for group in CHECKED_GROUPS {
            kinds.extend(cluster.served(group).await?.iter().unique_by(|it| &it.kind).cloned());
        }
        let has_gateway_api = !kinds.is_empty();
        let installation = Installation::read(&cluster, &kinds, &at).await?;
        for (group, plurals) in LISTED {
            let served = cluster.served(group).await?;
            kinds.extend(plurals.iter().filter_map(|plural| served.iter().find(|it| it.plural == *plural)).cloned());
        }

        let mut objects = IndexMap::new();
        let mut statuses = HashMap::new();
        let mut forbidden = Vec::new();
        for kind in kinds {
            let served = cluster.served_versions(&kind.group, &kind.kind).await?;
            let take = |object: Value| {
                if is_of_a_sandbox(&object) || is_ending(&object) {
                    return;
                }
                let key = key_of(&object);
                if CHECKED_GROUPS.contains(&object.group()) {
                    statuses.insert(key.clone(), conditions(&object));
                }
                objects.insert(key, listed(object, &served, &installation.defaults));
            };
            if unless_forbidden(cluster.list_in_pages(&kind, take).await)?.is_none() {
                forbidden.push(kind);
            }
        }
        if !has_gateway_api && objects.keys().all(|key| key.kind != "Ingress") {
            return Err(Error::environment("it has no Gateway API").help("name the right context with --context"));
        }
        Ok(Self { cluster, at, installation, objects, conditions: statuses.into(), forbidden })
    }

    pub fn could_list(&self, kind: &str) -> bool {
        self.forbidden.iter().all(|it| it.kind != kind)
    }

    /// A kind of Gateway API or Envoy Gateway that was not listed may hold anything, so that is an error.
    pub fn findings(&self) -> Vec<Finding> {
        let (checked, others): (Vec<_>, Vec<_>) =
            self.forbidden.iter().partition(|it| CHECKED_GROUPS.contains(&it.group.as_str()));
        let mut findings = self.installation.findings.clone();
        for (kinds, severity) in [(checked, Severity::Error), (others, Severity::Warning)] {
            if !kinds.is_empty() {
                let plurals = kinds.iter().map(|it| &it.plural).join(", ");
                let message = format!("the account may not list {plurals} in all namespaces, so none was read");
                findings.push(Finding::new(Code::NotRendered, message, GRANT_THE_ROLE).severity(severity).at(&self.at));
            }
        }
        findings
    }
}

/// `served` are the versions of the object's kind.
fn listed(mut object: Value, served: &[String], defaults: &Defaults) -> Listed {
    let ownership = Ownership::of(&object);
    // An upgrade may stop serving the version that its owner writes it in.
    if let Some(written) = metadata::written_api_version(&object)
        && served.iter().any(|version| written.ends_with(&format!("/{version}")))
    {
        object["apiVersion"] = written.into();
    }
    metadata::tidy(&mut object);
    defaults.remove_from(&mut object);
    Listed { json: object.to_string(), ownership }
}
