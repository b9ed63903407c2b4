//! Gets upstream's manifests and programs: from the cache, else from a mirror, else from where they were published.

mod cache;
mod download;
mod github;
mod manifests;
mod programs;
mod release;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use indicatif::MultiProgress;
use url::Url;

use crate::error::{Context, Error, Result};
pub use cache::{Cache, Entry, Origin};
pub use github::GitHub;
pub use manifests::{Manifests, read_bundle};
pub use programs::Program;

#[derive(Clone)]
pub struct Fetcher {
    cache: Cache,
    source: Arc<download::Source>,
}

/// A place where `HOST/PATH` stands for `https://HOST/PATH`.
#[derive(Clone, Debug)]
pub enum Mirror {
    Folder(PathBuf),
    Server(Url),
}

impl Mirror {
    pub fn is_url(text: &str) -> bool {
        text.starts_with("https://") || text.starts_with("http://")
    }

    pub fn parse(text: &str) -> Result<Self> {
        if Self::is_url(text) {
            return Url::parse(text).map(Self::Server).or_input("the mirror's URL is not valid");
        }
        let folder = std::fs::canonicalize(text).or_input(format!("cannot use the mirror {text}"))?;
        if folder.is_dir() {
            Ok(Self::Folder(folder))
        } else {
            Err(Error::input(format!("the mirror {text} is not a folder")))
        }
    }
}

impl Fetcher {
    /// `patience` is how long a server may stay silent.
    pub fn new(cache: Cache, mirror: Option<Mirror>, offline: bool, patience: Duration) -> Self {
        Self { cache, source: Arc::new(download::Source::new(mirror, offline, patience)) }
    }

    pub fn offline(&self) -> bool {
        self.source.is_offline()
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }
}

/// The live lines on standard error. Whatever else draws there has to share them with the downloads.
pub fn bars() -> &'static MultiProgress {
    static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
    &BARS
}

/// Runs slow file work, such as hashing, off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.or_environment("work on the cache stopped")?
}
