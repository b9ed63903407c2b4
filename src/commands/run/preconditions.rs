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
        if let Some(reason) = self.sandbox_obstacle(scenario, script, stack) {
            return Ok(Verdict::Skip(reason.into()));
        }
        if let Some(reason) = self.missing_feature(scenario, stack).await? {
            return Ok(Verdict::Skip(reason));
        }
        if !scenario.needs_controller {
            return Ok(Verdict::Run);
        }
        // Routes of a kind that the controller ignores give 404s and refusals, which negative checks would take for a
        // pass.
        let mut kinds: Vec<(&str, &str)> =
            applied_objects(script).map(|object| (object.group(), object.kind())).collect();
        kinds.extend(scenario.needs.iter().filter_map(|feature| feature.kind()));
        kinds.sort_unstable();
        kinds.dedup();
        let mut findings = Vec::new();
        for (group, kind) in kinds {
            findings.extend(preflight::ignored(&self.sandbox.cluster, stack, group, kind).await?);
        }
        Ok(if findings.is_empty() { Verdict::Run } else { Verdict::Fail(Error::findings(findings)) })
    }

    /// Why this kind of sandbox cannot run the scenario, if it cannot.
    fn sandbox_obstacle(&self, scenario: &Scenario, script: &Script, stack: &Stack) -> Option<&'static str> {
        let abilities = self.sandbox.provider.abilities();
        let needs = |name| scenario.needs.iter().any(|feature| feature.name == name);
        let needs_stubs =
            needs(features::STAND_IN_SERVERS) || script.needs_stubs() || scenario.uses_stand_in_rate_limits();
        let applies_workload = applied_objects(script).any(|object| WORKLOADS.contains(&object.kind()));
        let needs_pods = needs(features::PODS) || (scenario.needs_controller && applies_workload);
        if scenario.needs_controller && !stack.controller {
            Some("needs a controller, and --no-controller runs none")
        } else if needs_pods && !abilities.pods {
            Some("needs kind: the local provider runs no other pods than Envoy and the backends")
        } else if scenario.runs_alone && !abilities.disposable {
            Some("changes cluster-wide objects, which gatelab does not do on your own cluster")
        } else if needs_stubs && !abilities.disposable {
            Some("needs gatelab's stand-in servers, which do not run on your own cluster")
        } else if needs_stubs && scenario.needs_controller && !abilities.stubs {
            Some("needs stand-in servers, which this sandbox lacks: make a new one, or set GATELAB_STUBS_BINARY")
        } else {
            None
        }
    }

    /// Describes the first feature under `needs` that the stack lacks.
    async fn missing_feature(&self, scenario: &Scenario, stack: &Stack) -> Result<Option<String>> {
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

    /// Reads a CRD once and caches it. The value is null if the cluster has no such CRD.
    async fn crd(&self, name: String) -> Result<Arc<Value>> {
        let mut known = self.crds.lock().await;
        if !known.contains_key(&name) {
            let crd = self.sandbox.cluster.get(&crds::reference(&name)).await?;
            known.insert(name.clone(), crd.unwrap_or_default().into());
        }
        Ok(known[&name].clone())
    }
}

fn applied_objects(script: &Script) -> impl Iterator<Item = &Value> {
    let manifests = script.steps.iter().flat_map(|step| match &step.action {
        Action::Apply(manifests) => manifests.as_slice(),
        _ => &[],
    });
    manifests.map(|manifest| &manifest.value)
}
