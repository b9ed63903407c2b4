//! A snapshot of what a sandbox made of some manifests, and judging it. Nothing here needs a cluster.

mod answer;
mod assess;
mod checks;
mod cite;
pub mod compare;
mod conditions;
pub mod configuration;
pub mod coverage;
pub mod diff;
pub mod explain;
mod findings;
pub mod map;
mod masked;
mod rejection;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::analysis::case::CaseId;
use crate::analysis::envoy_gateway::xds::ProxyConfig;
use crate::model::finding::Finding;
use crate::model::k8s::ObjectKey;
use crate::model::k8s::condition::Condition;
pub use answer::{Answer, Observed, Status};
pub use assess::{Assessment, assess};
pub use masked::{MaskedAnswer, MaskedReply};
pub use verdict::{Verdict, judge};

/// What was seen, with no regard to what was expected. Its findings name a field, but no file yet.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Whether a controller ran. Without one, only the API server has spoken.
    pub controller: bool,
    /// What the API server refused or warned of.
    pub admission: Vec<(ObjectKey, Finding)>,
    /// An object that cannot be read is absent.
    pub objects: BTreeMap<ObjectKey, Stored>,
    /// The kinds that the controller does not watch, and why.
    pub ignored_kinds: BTreeMap<String, Finding>,
    /// That the controller did not catch up.
    pub stalled: Vec<Finding>,
    /// By Gateway.
    pub proxies: BTreeMap<ObjectKey, ProxyState>,
    pub answers: BTreeMap<CaseId, Answer>,
}

impl Snapshot {
    /// Whether every proxy has the configuration that the cluster says.
    pub fn is_configured(&self) -> bool {
        self.stalled.is_empty() && self.proxies.values().all(|proxy| proxy.findings.is_empty())
    }
}

/// An object as the API server holds it.
#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub spec: Value,
    pub conditions: Vec<Condition>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ProxyState {
    pub running: bool,
    /// `config-rejected` or `config-stalled`.
    pub findings: Vec<Finding>,
    /// Only where it is to be compared.
    #[serde(skip)]
    pub config: Option<std::sync::Arc<ProxyConfig>>,
}
