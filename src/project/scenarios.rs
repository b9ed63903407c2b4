//! Scenarios, together with the manifests that they name.

use std::fmt::Display;
use std::sync::Arc;

use super::load::leaves_settings_open;
use super::{Project, Target, catalog, read};
use crate::analysis::prepare::Desired;
use crate::fetch::Fetcher;
use crate::model::error::{Error, Result};
use crate::model::finding::Location;
use crate::model::k8s::Manifests;
use crate::model::stack::StackRequest;
use crate::scenario::{ManifestInput, Scenario};
use crate::source::{Cluster, Options, Pins};

/// Reads the manifests that scenarios name, each input once, and checks the steps against them. Returns each input's
/// cluster, for its pins.
pub async fn read_for_scenarios(
    scenarios: &mut [Scenario],
    fetcher: &Fetcher,
    named: &StackRequest,
) -> Result<Vec<Cluster>> {
    let mut known = Vec::<(ManifestInput, Arc<Desired>)>::new();
    let mut clusters = Vec::new();
    for scenario in scenarios {
        let Some(wanted) = scenario.manifests.clone() else { continue };
        let place = match known.iter().position(|(input, _)| input.is_same(&wanted.input)) {
            Some(place) => place,
            None => {
                let found = Box::pin(read_input(&wanted.input, fetcher, named)).await;
                let (desired, cluster) = found.map_err(|error| Error {
                    message: format!("{}: in `manifests`: {}", wanted.at, error.message),
                    ..error
                })?;
                clusters.push(cluster);
                known.push((wanted.input, desired.into()));
                known.len() - 1
            }
        };
        scenario.bind(known[place].1.clone())?;
    }
    Ok(clusters)
}

async fn read_input(input: &ManifestInput, fetcher: &Fetcher, named: &StackRequest) -> Result<(Desired, Cluster)> {
    let catalog = catalog()?;
    let mut stack = catalog.resolve(named)?;
    let defaults = Options::new(input.paths.clone(), &stack);
    let options = Options {
        cluster: input.cluster.clone(),
        namespace: input.namespace.clone(),
        variables: input.variables.clone().into_iter().collect(),
        excluded: input.excluded.clone(),
        values: input.values.clone(),
        ..defaults
    };
    let mut clusters = read(&options, fetcher, &catalog, named).await?;
    if clusters.len() > 1 {
        let names: Vec<&str> = clusters.iter().map(|cluster| cluster.name.as_str()).collect();
        let error = Error::input(format!("a scenario takes one cluster, and the input has {}", names.join(", ")));
        return Err(error.help("write `manifests: {paths: PATH, cluster: NAME}`"));
    }
    let mut cluster = clusters.pop().unwrap_or_default();
    if leaves_settings_open(&cluster, named) {
        cluster.manifests.assume_settings(&cluster.manifests.needed_settings(&stack));
    }
    let manifests = std::mem::take(&mut cluster.manifests);
    if manifests.objects.is_empty() {
        let error = Error::input("there is no object of Gateway API or Envoy Gateway");
        return Err(error.help("`gatelab check` says what was passed over, and why"));
    }
    manifests.configure(&mut stack);
    let settings = super::stack::assumed_settings(&stack);
    Ok((Desired::new(manifests.into(), Some(&settings)), cluster))
}

/// The different manifests that scenarios name.
pub fn named_manifests(scenarios: &[Scenario]) -> Vec<Arc<Manifests>> {
    let mut all: Vec<Arc<Manifests>> = Vec::new();
    for desired in scenarios.iter().filter_map(Scenario::desired) {
        if !all.iter().any(|known| Arc::ptr_eq(known, &desired.manifests)) {
            all.push(desired.manifests.clone());
        }
    }
    all
}

impl Project<'_> {
    /// As `load`, for scenarios, which all run on one stack. The target's manifests are those that every scenario names,
    /// so that the controller can start with their settings. If there are none, they are empty.
    pub async fn load_scenarios(&self, scenarios: &mut [Scenario], named: &StackRequest) -> Result<Target> {
        let clusters = read_for_scenarios(scenarios, self.fetcher, named).await?;
        // A cluster of the user's runs what it runs, whatever the manifests pin.
        let clusters = if self.placement.kubeconfig.is_some() { Vec::new() } else { clusters };
        let mut pinning = pin_together(clusters, named)?;
        let (mut pinned, plan) = self.pin_and_plan(&mut pinning, named).await?;
        // A scenario's report has no findings of its own, so a release that stood in for a pin is said as a fact.
        pinned.facts.extend(pinning.manifests.findings.into_iter().map(|finding| finding.message));
        let manifests = match named_manifests(scenarios).as_slice() {
            [only] if scenarios.iter().all(|scenario| scenario.manifests.is_some()) => only.clone(),
            _ => Arc::default(),
        };
        Ok(Target { manifests, pinned, plan })
    }
}

/// A cluster that has nothing but the pins on which all of these agree.
fn pin_together(clusters: Vec<Cluster>, named: &StackRequest) -> Result<Cluster> {
    let mut together = Pins::default();
    for Cluster { pins, .. } in clusters {
        let pairs = [
            (&named.envoy_gateway, &together.envoy_gateway, &pins.envoy_gateway),
            (&named.gateway_api, &together.gateway_api, &pins.gateway_api),
        ];
        for pair in pairs {
            if let (None, Some(one), Some(other)) = pair
                && one.version.trim_start_matches('v') != other.version.trim_start_matches('v')
            {
                return Err(different_stacks((&one.version, &one.at), (&other.version, &other.at)));
            }
        }
        if let (None, Some((one, here)), Some((other, there))) = (named.channel, &together.channel, &pins.channel)
            && one != other
        {
            return Err(different_stacks((one, here), (other, there)));
        }
        together.absorb(pins);
    }
    let mut cluster = Cluster::default();
    cluster.pins = together;
    Ok(cluster)
}

fn different_stacks<T: Display>((one, here): (T, &Location), (other, there): (T, &Location)) -> Error {
    Error::input(format!("the scenarios' manifests pin different stacks: {one} at {here}, and {other} at {there}"))
        .help("run them apart, or name the stack with --envoy-gateway, --gateway-api and --channel")
}
