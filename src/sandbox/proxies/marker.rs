//! Knowing that the controller has caught up.
//!
//! A condition can be stale at its object's current generation: revoking a ReferenceGrant changes no route. So gatelab
//! keeps a route of its own, changes it, and waits for its status. The controller translates everything at once, so
//! that status comes from a translation that saw every earlier change.

use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;

use super::Rounds;
use crate::model::k8s::{GATEWAY_GROUP, Object, ObjectRef};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{ApiResult, Cluster};

pub const SYNC_LABEL: &str = "gatelab/sync";

pub struct Marker {
    pub namespace: String,
    pub class: String,
    rounds: Rounds,
}

impl Marker {
    pub fn new(namespace: &str, class: &str) -> Self {
        Self { namespace: namespace.into(), class: class.into(), rounds: Rounds::default() }
    }

    /// No controller knows the listener's protocol, so this Gateway gets a status but no proxy.
    pub fn gateway(&self) -> Value {
        let listener = json!({"name": "none", "port": 1, "protocol": "gatelab.test/none"});
        self.object("Gateway", json!({"gatewayClassName": self.class, "listeners": [listener]}))
    }

    fn object(&self, kind: &str, spec: Value) -> Value {
        let metadata = json!({"name": "gatelab-sync", "namespace": self.namespace, "labels": {SYNC_LABEL: "true"}});
        json!({"apiVersion": GATEWAY_GROUP, "kind": kind, "metadata": metadata, "spec": spec})
    }

    /// Returns whether the controller caught up in time. One translation's statuses are written in no fixed order, so
    /// it takes a second round to know that all of the first are there.
    pub(super) async fn wait_for_status(&self, cluster: &Cluster, limit: Duration) -> ApiResult<bool> {
        let deadline = Deadline::new(limit);
        self.rounds.twice(limit, async || self.round(cluster, &deadline).await).await
    }

    /// Gives the route a new hostname, and returns whether its status followed before the deadline.
    async fn round(&self, cluster: &Cluster, deadline: &Deadline) -> ApiResult<bool> {
        let host = format!("{}.test", Uuid::new_v4().simple());
        let spec = json!({"parentRefs": [{"name": "gatelab-sync"}], "hostnames": [host]});
        let written = cluster.apply(&self.object("HTTPRoute", spec)).await?;
        let generation = written["metadata"]["generation"].as_u64();
        while deadline.again().await {
            let route = cluster.get(&ObjectRef::of(&written)).await?.unwrap_or_default();
            let conditions = route.items("/status/parents/0/conditions").iter();
            let observed = conditions.filter_map(|condition| condition["observedGeneration"].as_u64()).max();
            if observed >= generation {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
