//! The one way from an input to what a command works on: read it, take the releases that it pins, and plan a sandbox
//! for each of its clusters.

use std::sync::Arc;

use itertools::Itertools;

use super::{Pinned, Placement};
use crate::fetch::Fetcher;
use crate::model::error::{Error, Result};
use crate::model::k8s::Manifests;
use crate::model::stack::{Catalog, StackRequest};
use crate::sandbox::Plan;
use crate::source::{Cluster, Options, Pins};

pub struct Project<'a> {
    pub catalog: &'a Catalog,
    pub fetcher: &'a Fetcher,
    pub placement: Placement,
}

/// One revision of the manifests. Each side of a `diff` has its own.
pub struct Input {
    pub options: Options,
    /// The stack that flags and `gatelab.yaml` name. It wins over what the manifests pin.
    pub named: StackRequest,
    /// The command or flag that can take only one cluster, if any.
    pub needs_one_cluster: Option<&'static str>,
}

/// One cluster of an input, ready to be deployed.
pub struct Target {
    pub manifests: Arc<Manifests>,
    pub pinned: Pinned,
    pub plan: Plan,
}

impl Input {
    pub fn is_empty(&self) -> bool {
        self.options.paths.is_empty() && self.options.commands.is_empty()
    }
}

impl Project<'_> {
    pub async fn load(&self, input: &Input) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for cluster in self.read(input).await? {
            targets.push(self.plan(cluster, &input.named).await?);
        }
        Ok(targets)
    }

    /// An empty input is one cluster with no objects.
    pub(super) async fn read(&self, input: &Input) -> Result<Vec<Cluster>> {
        if input.is_empty() {
            return Ok(vec![Cluster::default()]);
        }
        let clusters = Box::pin(super::read(&input.options, self.fetcher, self.catalog, &input.named)).await?;
        if let Some(what) = input.needs_one_cluster
            && clusters.len() > 1
        {
            let names = clusters.iter().map(|cluster| &cluster.name).join(", ");
            let error = Error::input(format!("{what} takes one cluster, and the input has {names}"));
            return Err(error.help("pick one with --cluster NAME"));
        }
        Ok(clusters)
    }

    async fn plan(&self, cluster: Cluster, named: &StackRequest) -> Result<Target> {
        let (pinned, plan) = self.pin_and_plan(&cluster, named).await?;
        Ok(Target { manifests: cluster.manifests.into(), pinned, plan })
    }

    pub(super) async fn pin_and_plan(&self, cluster: &Cluster, named: &StackRequest) -> Result<(Pinned, Plan)> {
        let pinned = self.pin(&cluster.pins, named)?;
        let plan = self.placement.plan(self.catalog, &pinned.request).await?.for_cluster(&cluster.name);
        Ok((pinned, plan))
    }

    /// The user chose a sandbox that is running, so its stack wins over the pins, as a flag does.
    pub(super) fn pin(&self, pins: &Pins, named: &StackRequest) -> Result<Pinned> {
        let Some(stack) = self.placement.running_stack()? else { return Pinned::new(self.catalog, named, pins) };
        let running = StackRequest {
            envoy_gateway: Some(format!("the sandbox's {}", stack.envoy_gateway.version)),
            gateway_api: Some(format!("the sandbox's {}", stack.gateway_api)),
            channel: Some(stack.channel),
            ..StackRequest::default()
        };
        let mut pinned = Pinned::new(self.catalog, &running, pins)?;
        pinned.request = named.clone();
        Ok(pinned)
    }
}
