//! A snapshot of what a sandbox made of some manifests, and judging it. Nothing here needs a cluster.

mod answer;
mod assess;
mod checks;
pub mod cite;
mod conditions;
pub mod configuration;
pub mod coverage;
pub mod diff;
mod difference;
mod exercise;
pub mod explain;
pub mod faults;
pub mod fidelity;
mod findings;
pub mod map;
mod masked;
mod rejection;
pub mod split;
#[cfg(test)]
mod tests;
pub mod upgrade;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::analysis::case::CaseId;
use crate::analysis::envoy_gateway::xds::ProxyConfig;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probe;
use crate::model::finding::Finding;
use crate::model::k8s::ObjectKey;
use crate::model::k8s::condition::Condition;
pub use answer::{ALPN, ANSWERED_BY, Answer, LOGIN, Observed, Status};
pub use assess::{Assessment, assess};
pub use masked::{MaskedAnswer, MaskedReply};
pub use verdict::{Flaw, Verdict, judge};

/// What was seen, with no regard to what was expected. Its findings name a field, but no file yet.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Whether a controller ran. Without one, only the API server has spoken.
    pub controller: bool,
    /// What the API server refused or warned of.
    pub admission: Vec<(ObjectKey, Finding)>,
    /// The objects that the API server has taken.
    pub stored: BTreeSet<ObjectKey>,
    /// An object that cannot be read is absent.
    pub objects: BTreeMap<ObjectKey, Stored>,
    /// The kinds that the controller does not watch, and why.
    pub ignored_kinds: BTreeMap<String, Finding>,
    /// That the controller did not catch up.
    pub stalled: Vec<Finding>,
    /// By Gateway.
    pub proxies: BTreeMap<ObjectKey, ProxyState>,
    pub answers: Answers,
}

/// A probe that was sent, with its answer and the verdict on that.
type Judged<'a> = (&'a Probe, &'a Answer, Verdict);

pub type Answers = BTreeMap<CaseId, Answer>;

impl Snapshot {
    pub fn config_of(&self, gateway: &ObjectKey) -> Option<&ProxyConfig> {
        self.proxies.get(gateway)?.config.as_deref()
    }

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
    pub config: Option<Arc<ProxyConfig>>,
    /// The `/config_dump` that `config` was read from. It is large, so it is kept only for a recording.
    pub dump: Option<Value>,
}

/// Each Backend, by the Service that stands in for it, which is all that a reply names.
pub fn backends_by_stand_in(desired: &Desired) -> BTreeMap<ObjectKey, ObjectKey> {
    let backends = desired.services.iter().filter(|(_, service)| service.is_backend);
    backends.map(|(key, service)| (service.key(), key.clone())).collect()
}
