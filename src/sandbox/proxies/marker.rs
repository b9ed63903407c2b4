//! Knowing that the controller has caught up.
//!
//! A condition can be stale at its object's current generation: revoking a ReferenceGrant changes no route. So gatelab
//! keeps a route of its own, changes it, and waits for its status. The controller translates everything at once, so
//! that status comes from a translation that saw every earlier change.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::timeout;
use uuid::Uuid;

use crate::cluster::wait::Deadline;
use crate::cluster::{ApiResult, Cluster};
use crate::k8s::{GATEWAY_GROUP, Object, ObjectRef};

pub const SYNC_LABEL: &str = "gatelab/sync";

pub struct Marker {
    pub namespace: String,
    pub class: String,
    /// How many rounds have begun. They go one at a time, and each serves all who asked before it began.
    begun: AtomicU64,
    /// The number of the last round that ended well. Whoever holds this runs the next.
    answered: Mutex<u64>,
}

impl Marker {
    pub fn new(namespace: &str, class: &str) -> Self {
        Self { namespace: namespace.into(), class: class.into(), begun: AtomicU64::new(0), answered: Mutex::new(0) }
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

    /// Says whether the controller caught up in time. One translation's statuses are written in no fixed order, so it
    /// takes a second round to know that all of the first are there.
    pub(super) async fn pass(&self, cluster: &Cluster, limit: Duration) -> ApiResult<bool> {
        let (deadline, mut due) = (Deadline::new(limit), self.begun.load(Ordering::SeqCst) + 1);
        for _ in 0..2 {
            let Ok(mut answered) = timeout(limit, self.answered.lock()).await else { return Ok(false) };
            if *answered < due {
                let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
                if !self.round(cluster, &deadline).await? {
                    return Ok(false);
                }
                *answered = number;
            }
            due = *answered + 1;
        }
        Ok(true)
    }

    async fn round(&self, cluster: &Cluster, deadline: &Deadline) -> ApiResult<bool> {
        let host = format!("{}.test", Uuid::new_v4().simple());
        let spec = json!({"parentRefs": [{"name": "gatelab-sync"}], "hostnames": [host]});
        let written = cluster.apply(&self.object("HTTPRoute", spec)).await?;
        let generation = written["metadata"]["generation"].as_u64();
        while deadline.again().await {
            let route = cluster.get(&ObjectRef::of(&written)).await?.unwrap_or_default();
            let seen = route.items("/status/parents/0/conditions").iter();
            if seen.map(|condition| condition["observedGeneration"].as_u64()).max().flatten() >= generation {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
