//! Gets upstream's manifests and programs: from the cache, else from a mirror, else from where they were published.

mod cache;
mod download;
mod github;
mod manifests;
mod programs;
pub mod progress;
mod registry;
mod release;
mod sources;

use std::sync::Arc;
use std::time::Duration;

use crate::model::error::{Context, Result};
pub use cache::{Cache, Entry, Origin};
pub use download::{DownloadMirror, backoff};
pub use github::GitHub;
pub use manifests::{ReleaseFiles, read_bundle};
pub use programs::{HELM, Program};

/// The cache, with the means to fill it.
#[derive(Clone)]
pub struct Fetcher {
    cache: Cache,
    downloader: Arc<download::Downloader>,
}

impl Fetcher {
    /// Makes a fetcher. `stall_timeout` is how long a server may stay silent.
    pub fn new(cache: Cache, mirror: Option<DownloadMirror>, offline: bool, stall_timeout: Duration) -> Self {
        Self { cache, downloader: Arc::new(download::Downloader::new(mirror, offline, stall_timeout)) }
    }

    pub fn offline(&self) -> bool {
        self.downloader.is_offline()
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }
}

/// Runs slow file work, such as hashing, off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.or_environment("work on the cache stopped")?
}
