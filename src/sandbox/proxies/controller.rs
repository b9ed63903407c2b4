//! What gatelab needs in order to wait for a cluster's controller and its proxies.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Marker, Proxies};
use crate::model::error::{Error, Result};
use crate::model::outcome::Recorder;
use crate::runtime::cluster::Cluster;
use crate::runtime::provider::{PodRef, Provider};

pub struct ProxySync {
    pub marker: Marker,
    pub proxies: Proxies,
    pub(super) cluster: Cluster,
    pub(super) provider: Arc<dyn Provider>,
    pub(super) recorder: Recorder,
    /// How many updates each proxy had rejected at the end of the last wait for it.
    pub(super) rejections: Mutex<HashMap<PodRef, u64>>,
}

impl ProxySync {
    pub fn new(cluster: Cluster, provider: Arc<dyn Provider>, recorder: Recorder, marker: Marker) -> Self {
        let proxies = Proxies::new(&cluster, provider.clone());
        Self { marker, proxies, cluster, provider, recorder, rejections: Mutex::default() }
    }

    /// Returns once the controller has written the status that follows from every earlier change.
    pub async fn wait_for_controller(&self, limit: Duration) -> Result<()> {
        if self.marker.wait_for_status(&self.cluster, limit).await? {
            return Ok(());
        }
        let message = format!("the controller wrote no status within {} s", limit.as_secs());
        Err(Error::findings(vec![self.stalled(message).await]))
    }
}
