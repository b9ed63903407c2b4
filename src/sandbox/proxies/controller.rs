//! A cluster's controller and proxies, as one thing to wait for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Marker, Proxies};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::outcome::Recorder;
use crate::runtime::cluster::Cluster;
use crate::runtime::provider::{Log, PodRef, Provider};

pub struct ProxySync {
    pub marker: Marker,
    pub proxies: Proxies,
    pub(super) cluster: Cluster,
    pub(super) provider: Arc<dyn Provider>,
    pub(super) recorder: Recorder,
    /// Each pod's count of refused updates when it was last looked at.
    pub(super) rejections: Mutex<HashMap<PodRef, u64>>,
}

impl ProxySync {
    pub fn new(cluster: Cluster, provider: Arc<dyn Provider>, recorder: Recorder, marker: Marker) -> Self {
        let proxies = Proxies::new(&cluster, provider.clone());
        Self { marker, proxies, cluster, provider, recorder, rejections: Mutex::default() }
    }

    /// Returns once the controller has written the status that follows from every earlier change.
    pub async fn wait_for_controller(&self, limit: Duration) -> Result<()> {
        if self.marker.pass(&self.cluster, limit).await? {
            return Ok(());
        }
        let message = format!("the controller wrote no status within {} s", limit.as_secs());
        Err(Error::findings(vec![self.stalled(message).await]))
    }

    pub(super) async fn stalled(&self, message: String) -> Finding {
        let log = self.provider.log(&Log::Controller).await.unwrap_or_default();
        let message = match log.lines().rev().take(200).find(|line| line.to_lowercase().contains("\terror\t")) {
            Some(line) => format!("{message}. The controller's last error: {}", crate::model::secrets::cut(line, 600)),
            None => message,
        };
        let remedy = "run again with --keep and read `gatelab logs`; on a slow machine, raise --timeout";
        Finding::new(Code::ConfigStalled, message, remedy)
    }
}
