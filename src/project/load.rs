//! The one way from an input to what a command works on: read it, take the releases that it pins, and plan a sandbox
//! for each of its clusters.

use std::sync::Arc;

use itertools::Itertools;

use super::{Pinned, Placement, Releases};
use crate::fetch::Fetcher;
use crate::model::error::{Error, Result};
use crate::model::k8s::Manifests;
use crate::model::stack::{Catalog, StackRequest};
use crate::sandbox::Plan;
use crate::sandbox::store::ProviderName;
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
        !self.options.has_input()
    }
}

/// Whether nothing says how the controller is set up: the input neither deploys it nor holds its settings, and no
/// flag gives them.
pub(super) fn leaves_settings_open(cluster: &Cluster, named: &StackRequest) -> bool {
    let is_given = named.controller_config.is_some() || !named.wants_controller();
    cluster.pins.envoy_gateway.is_none() && cluster.manifests.settings.is_none() && !is_given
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

    async fn plan(&self, mut cluster: Cluster, named: &StackRequest) -> Result<Target> {
        let (pinned, plan) = self.pin_and_plan(&mut cluster, named).await?;
        // An upgrade keeps these at every stop, so that a default which a later release flips still fails.
        if leaves_settings_open(&cluster, named) {
            cluster.manifests.assume_settings(&cluster.manifests.needed_settings(&plan.stack));
        }
        Ok(Target { manifests: cluster.manifests.into(), pinned, plan })
    }

    /// Adds a warning to the cluster's findings for each pinned release that another has to stand in for.
    pub(super) async fn pin_and_plan(&self, cluster: &mut Cluster, named: &StackRequest) -> Result<(Pinned, Plan)> {
        let mut releases = Releases::new(self.catalog, &cluster.pins);
        if self.placement.running_stack()?.is_none() && self.placement.kubeconfig.is_none() {
            releases.add_pinned(self.fetcher, named).await?;
            if releases.has_pin(named) {
                let is_local = self.placement.provider().await == ProviderName::Local && named.wants_controller();
                cluster.manifests.findings.extend(releases.fall_back(self.fetcher, named, is_local));
            }
        }
        let mut pinned = self.pin(&releases.catalog, &releases.pins, named)?;
        pinned.forget_facts_of(&releases.replaced);
        let plan = self.placement.plan(&releases.catalog, &pinned.request).await?.for_cluster(&cluster.name);
        pinned.catalog = Some(releases.catalog);
        Ok((pinned, plan))
    }

    /// The user chose a sandbox that is running, so its stack wins over the pins, as a flag does.
    pub(super) fn pin(&self, catalog: &Catalog, pins: &Pins, named: &StackRequest) -> Result<Pinned> {
        let Some(stack) = self.placement.running_stack()? else { return Pinned::new(catalog, named, pins) };
        let running = StackRequest {
            envoy_gateway: Some(format!("the sandbox's {}", stack.envoy_gateway.version)),
            gateway_api: Some(format!("the sandbox's {}", stack.gateway_api)),
            channel: Some(stack.channel),
            ..StackRequest::default()
        };
        let mut pinned = Pinned::new(catalog, &running, pins)?;
        pinned.request = named.clone();
        Ok(pinned)
    }
}
