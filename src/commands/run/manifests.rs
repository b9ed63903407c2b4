//! Runs the scenarios that name the user's own manifests. Those are deployed and checked as `check` does it, once for
//! all the scenarios that name them.

use std::sync::Arc;
use std::time::Duration;

use super::Batch;
use super::state::ScenarioRun;
use crate::analysis::envoy_gateway::policies::rate_limit;
use crate::analysis::prepare::Desired;
use crate::commands::check::deploy_and_check;
use crate::model::error::Result;
use crate::model::k8s::{Manifests, ObjectRef};
use crate::model::outcome::{Outcome, ScenarioResult};
use crate::project::named_manifests;
use crate::sandbox::{Deployment, remove_manifests};
use crate::scenario::{Action, Scenario};

impl Batch<'_> {
    /// The scenarios go one at a time, since they share proxies, rate limits and backends.
    pub(super) async fn run_on_manifests(&self, scenarios: &[Scenario], deployment: &mut Deployment) -> Result<()> {
        let sandbox = self.sandbox;
        let all = named_manifests(scenarios);
        // Where the manifests cannot be deployed, each scenario is skipped and says why.
        let can_deploy = sandbox.stack().controller && sandbox.provider.abilities().disposable;
        if can_deploy && !all.is_empty() {
            sandbox.defer(remove_manifests(sandbox));
        }
        for manifests in all {
            let run_all = async |deployment: &mut Deployment| {
                if can_deploy {
                    // This also leaves weights and rate limits as they are written.
                    deploy_and_check(sandbox, deployment, manifests.clone()).await?;
                }
                self.run_those_naming(&manifests, scenarios).await
            };
            let mut stack = sandbox.stack();
            manifests.configure(&mut stack);
            if can_deploy && stack != sandbox.stack() {
                deployment.clear(sandbox).await?;
                let work = async {
                    let result = run_all(deployment).await;
                    let cleared = deployment.clear(sandbox).await;
                    result.and(cleared)
                };
                sandbox.with_controller(&stack, work).await?;
            } else {
                run_all(deployment).await?;
            }
        }
        Ok(())
    }

    async fn run_those_naming(&self, manifests: &Arc<Manifests>, scenarios: &[Scenario]) -> Result<()> {
        for round in 1..=self.options.repeat {
            for scenario in scenarios {
                if scenario.desired().is_some_and(|desired| Arc::ptr_eq(&desired.manifests, manifests)) {
                    Box::pin(self.run(scenario, round, None)).await?;
                }
            }
        }
        Ok(())
    }
}

impl ScenarioRun<'_> {
    /// Runs the steps from full rate limits, and then restores the behavior of each backend that they configured.
    pub(super) async fn steps_on(
        &mut self,
        desired: &Desired,
        result: &mut ScenarioResult,
        timeout: Duration,
    ) -> Result<()> {
        let sandbox = self.sandbox;
        let script = self.script;
        self.applied = desired.manifests.objects.iter().map(|manifest| ObjectRef::of(&manifest.value)).collect();
        // Envoy's local limits start anew with the stamp that precedes a scenario's first request.
        let has_global_limits = sandbox.stack().controller_config.is_some_and(|it| rate_limit::has_service(&it));
        if has_global_limits {
            sandbox.provider.set_rate_limits(true).await?;
        }
        let passed = self.run_each(&script.steps, result, timeout).await?;
        result.outcome = if passed { Outcome::Pass } else { Outcome::Fail };
        if has_global_limits {
            sandbox.provider.set_rate_limits(false).await?;
        }
        self.restore_backends(desired).await
    }

    async fn restore_backends(&self, desired: &Desired) -> Result<()> {
        for step in &self.script.steps {
            let Action::Configure { backend, .. } = &step.action else { continue };
            for service in desired.services.values() {
                if service.namespace == backend.namespace && service.name == backend.service {
                    let id = (service.namespace.clone(), service.name.clone());
                    self.sandbox.provider.set_behavior(&[id], &service.behavior).await?;
                }
            }
        }
        Ok(())
    }
}
