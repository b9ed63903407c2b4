//! Decides, before anything is created, whether a scenario can run on this sandbox.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::analysis::envoy_gateway::config::use_stand_in_rate_limits;
use crate::model::error::{Error, Result};
use crate::model::k8s::Object;
use crate::model::stack::Stack;
use crate::runtime::cluster::{crds, preflight};
use crate::sandbox::Sandbox;
use crate::scenario::{Action, Scenario, Script, WORKLOADS, features};

pub enum Verdict {
    Run,
    Skip(String),
    Fail(Error),
}

pub struct Preconditions<'a> {
    sandbox: &'a Sandbox,
    crds: Mutex<HashMap<String, Arc<Value>>>,
}

/// The sandbox's stack, with the scenario's settings over the controller's.
pub fn stack_for(scenario: &Scenario, sandbox: &Stack) -> Stack {
    let mut stack = sandbox.clone();
    if let Some(settings) = &scenario.controller {
        let config = stack.controller_config.get_or_insert(json!({}));
        json_patch::merge(config, settings);
        if scenario.uses_stand_in_rate_limits() {
            use_stand_in_rate_limits(config);
        }
    }
    stack
}

impl<'a> Preconditions<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, crds: Mutex::default() }
    }

    pub async fn judge(&self, scenario: &Scenario, script: &Script, stack: &Stack) -> Result<Verdict> {
        let applied = script.steps.iter().flat_map(|step| match &step.action {
            Action::Apply(manifests) => manifests.as_slice(),
            _ => &[],
        });
        if let Some(reason) =
            self.lacking(scenario, script, stack, applied.clone().map(|manifest| manifest.value.kind())).await?
        {
            return Ok(Verdict::Skip(reason));
        }
        if !scenario.needs_controller {
            return Ok(Verdict::Run);
        }
        // Routes of a kind that the controller ignores give 404s and refusals, which negative checks would take for a pass.
        let mut kinds: Vec<(&str, &str)> =
            applied.map(|manifest| (manifest.value.group(), manifest.value.kind())).collect();
        kinds.extend(scenario.needs.iter().filter_map(|feature| feature.kind()));
        kinds.sort_unstable();
        kinds.dedup();
        let mut findings = Vec::new();
        for (group, kind) in kinds {
            findings.extend(preflight::ignored(&self.sandbox.cluster, stack, group, kind).await?);
        }
        Ok(if findings.is_empty() { Verdict::Run } else { Verdict::Fail(Error::findings(findings)) })
    }

    async fn lacking(
        &self,
        scenario: &Scenario,
        script: &Script,
        stack: &Stack,
        mut kinds: impl Iterator<Item = &str>,
    ) -> Result<Option<String>> {
        let abilities = self.sandbox.provider.abilities();
        let needs = |name| scenario.needs.iter().any(|feature| feature.name == name);
        let needs_stubs =
            needs(features::STAND_IN_SERVERS) || script.needs_stubs() || scenario.uses_stand_in_rate_limits();
        let needs_pods =
            needs(features::PODS) || (scenario.needs_controller && kinds.any(|kind| WORKLOADS.contains(&kind)));
        let obstacles = [
            (scenario.needs_controller && !stack.controller, "needs a controller, and --no-controller runs none"),
            (
                needs_pods && !abilities.pods,
                "needs kind: the local provider runs no other pods than Envoy and the backends",
            ),
            (scenario.runs_alone && !abilities.disposable, "changes cluster-wide things, and the cluster is yours"),
            (
                needs_stubs && !abilities.disposable,
                "needs gatelab's stand-in servers, which do not run on your own cluster",
            ),
            (
                needs_stubs && scenario.needs_controller && !abilities.stubs,
                "needs stand-in servers, which this sandbox lacks: make a new one, or set GATELAB_STUBS_BINARY",
            ),
        ];
        if let Some((_, reason)) = obstacles.iter().find(|(applies, _)| *applies) {
            return Ok(Some((*reason).into()));
        }
        for feature in &scenario.needs {
            let Some((group, kind)) = feature.kind() else { continue };
            let served = !self.sandbox.cluster.served_versions(group, kind).await?.is_empty();
            let crd = match feature.crd_name() {
                Some(name) => self.crd(name).await?,
                None => Arc::default(),
            };
            if let Some(reason) = features::judge(feature, served, &crd, stack, scenario.needs_controller) {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    /// Null where the cluster lacks it.
    async fn crd(&self, name: String) -> Result<Arc<Value>> {
        let mut known = self.crds.lock().await;
        if !known.contains_key(&name) {
            let crd = self.sandbox.cluster.get(&crds::reference(&name)).await?;
            known.insert(name.clone(), crd.unwrap_or_default().into());
        }
        Ok(known[&name].clone())
    }
}
