//! Scenarios, together with the manifests that they name.

use std::sync::Arc;

use serde_json::json;

use super::{catalog, read};
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::config;
use crate::analysis::prepare::Desired;
use crate::fetch::Fetcher;
use crate::model::error::{Error, Result};
use crate::model::stack::StackRequest;
use crate::scenario::{ManifestInput, Scenario};
use crate::source::{Cluster, Options};

/// Reads the manifests that scenarios name, each input once, and checks the steps against them. Returns each input's
/// cluster, for its pins.
pub async fn read_for_scenarios(
    scenarios: &mut [Scenario],
    fetcher: &Fetcher,
    named: &StackRequest,
) -> Result<Vec<Cluster>> {
    let (mut known, mut clusters) = (Vec::<(ManifestInput, Arc<Desired>)>::new(), Vec::new());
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
        namespace: input.namespace.clone().unwrap_or(defaults.namespace.clone()),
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
    let manifests = std::mem::take(&mut cluster.manifests);
    if manifests.objects.is_empty() {
        let error = Error::input("there is no object of Gateway API or Envoy Gateway");
        return Err(error.help("`gatelab check` says what was passed over, and why"));
    }
    manifests.configure(&mut stack);
    let controller_name = config::controller_name(&stack).into();
    let settings = SandboxSettings { controller_name, proxy: json!({}), stubs: true, ..SandboxSettings::default() };
    Ok((Desired::new(manifests.into(), Some(&settings)), cluster))
}
