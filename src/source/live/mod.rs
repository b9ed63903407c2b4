//! A running cluster as an input. Every request to it is a GET.

mod contents;
mod defaults;
mod installation;
mod merge;
mod metadata;
mod role;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::model::error::{Context, Error, Result};
use crate::model::finding::Location;
use crate::runtime::cluster::Cluster;
use contents::Contents;
pub use defaults::tidy_service;
pub use installation::{crd_stub, deployment_stub};
pub use role::role;

/// A cluster, which is read once however often the input is.
pub struct LiveCluster {
    kubeconfig: PathBuf,
    context: Option<String>,
    contents: OnceCell<Contents>,
}

/// A cluster, and what becomes of its objects when files are read beside it.
#[derive(Clone)]
pub struct Live {
    pub cluster: Arc<LiveCluster>,
    /// The files are all that the cluster should have, so it adds only what they refer to. Otherwise they are applied
    /// to it.
    pub is_replaced: bool,
}

impl Live {
    pub fn new(kubeconfig: &Path, context: Option<&str>) -> Self {
        let cluster =
            LiveCluster { kubeconfig: kubeconfig.into(), context: context.map(Into::into), contents: OnceCell::new() };
        Self { cluster: cluster.into(), is_replaced: false }
    }
}

impl LiveCluster {
    async fn contents(&self) -> Result<&Contents> {
        self.contents.get_or_try_init(|| self.read()).await
    }

    async fn read(&self) -> Result<Contents> {
        let file = self.kubeconfig.display();
        self.kubeconfig.metadata().or_input(format_args!("cannot read {file}"))?;
        let name = self
            .context
            .clone()
            .unwrap_or_else(|| self.kubeconfig.file_name().unwrap_or_default().display().to_string());
        let reading = async {
            let cluster = Cluster::connect(&self.kubeconfig, self.context.as_deref()).await?;
            Contents::read(cluster, Location::whole(format!("<cluster {name}>"))).await
        };
        reading.await.map_err(|error| {
            let help =
                error.help.unwrap_or("see whether kubectl gets through with the same kubeconfig and context".into());
            Error::environment(format!("cannot read the cluster of {file}: {}", error.message)).help(help)
        })
    }
}
