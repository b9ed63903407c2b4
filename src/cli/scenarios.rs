//! Scenarios as commands load them: with the manifests that they name, and on the stack that those pin.

use std::sync::Arc;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input;
use super::session::{SandboxArgs, Session, interrupt};
use crate::commands::run::named_manifests;
use crate::model::error::{Error, Result};
use crate::model::k8s::Manifests;
use crate::project::{self, Pinned};
use crate::scenario::{self, Scenario};
use crate::source::Cluster;

/// Also returns the cluster of each input that the scenarios name. At Ctrl-C it cleans up and ends the process.
pub async fn load(
    targets: &[String],
    filter: Option<&str>,
    source: &SourceArgs,
    stack: &StackArgs,
) -> Result<(Vec<Scenario>, Vec<Cluster>)> {
    let mut scenarios = scenario::load(targets, filter)?;
    if scenarios.iter().all(|scenario| scenario.manifests.is_none()) {
        return Ok((scenarios, Vec::new()));
    }
    let config = source.config()?;
    let (fetcher, named) = (source.fetcher(&config)?, stack.request(&config));
    let read = interrupt()?.run_until_cancelled(project::read_for_scenarios(&mut scenarios, &fetcher, &named)).await;
    let clusters = read.unwrap_or_else(|| std::process::exit(Exit::Interrupted as i32))?;
    Ok((scenarios, clusters))
}

/// The one stack on which all of a run's scenarios go.
pub fn stack_for(clusters: &[Cluster], stack: &StackArgs, session: &Session, sandbox: &SandboxArgs) -> Result<Pinned> {
    let named = stack.request(&session.config);
    let mut chosen = Pinned::new(&session.catalog, &named, &Default::default())?;
    for cluster in clusters.iter().filter(|_| sandbox.kubeconfig.is_none()) {
        let pinned = input::stack_for(cluster, &named, session, sandbox)?;
        if chosen.request == named {
            chosen = pinned;
        } else if pinned.request != named && pinned.request != chosen.request {
            let facts = [chosen.facts, pinned.facts].concat().join("; ");
            let error = Error::input(format!("the scenarios' manifests pin different stacks: {facts}"));
            return Err(error.help("run them apart, or name the releases with --envoy-gateway and --gateway-api"));
        }
    }
    Ok(chosen)
}

/// The manifests whose settings the controller can start with, as every scenario names them.
pub fn shared_manifests(scenarios: &[Scenario]) -> Option<Arc<Manifests>> {
    let mut all = named_manifests(scenarios);
    all.pop().filter(|_| all.is_empty() && scenarios.iter().all(|scenario| scenario.manifests.is_some()))
}
