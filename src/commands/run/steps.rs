//! One scenario, step by step.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::cleanup::CleanupList;
use super::diagnose;
use super::streak::Attempt;
use super::traffic::Link;
use crate::backend::Backend;
use crate::error::{ErrorKind, Result};
use crate::k8s::{Object, ObjectRef};
use crate::outcome::{Outcome, ScenarioResult, StepResult};
use crate::sandbox::Sandbox;
use crate::scenario::{Action, Materials, Scenario, Script, Step};

pub struct ScenarioRun<'a> {
    pub sandbox: &'a Sandbox,
    pub scenario: &'a Scenario,
    pub script: &'a Script,
    pub traces: &'a CleanupList,
    pub materials: Materials,
    pub applied: Vec<ObjectRef>,
    /// The controller has written the status that follows from the last change.
    pub settled: bool,
    /// The Gateways whose proxies have the last change.
    pub links: HashMap<ObjectRef, Link>,
    timeout: Duration,
}

impl<'a> ScenarioRun<'a> {
    pub fn new(
        sandbox: &'a Sandbox,
        scenario: &'a Scenario,
        script: &'a Script,
        traces: &'a CleanupList,
        timeout: Duration,
    ) -> Self {
        let (materials, applied, links) = (Materials::default(), Vec::new(), HashMap::new());
        Self { sandbox, scenario, script, traces, materials, applied, settled: false, links, timeout }
    }

    /// Whether its objects can be left in place after a failure without getting in anyone's way.
    pub fn can_stay(&self) -> bool {
        self.sandbox.stays && self.sandbox.provider.abilities().disposable && !self.scenario.runs_alone
    }

    /// Stops at the first step that fails. An error is one that no step is to blame for.
    pub async fn all(&mut self, result: &mut ScenarioResult) -> Result<()> {
        let (sandbox, script) = (self.sandbox, self.script);
        self.materials = script.materials(&sandbox.authority)?;
        self.traces.make_namespaces(script).await?;
        sandbox.cluster.apply_all(&self.materials.objects).await?;
        // Backends and proxies take about as long to start, so the steps that only add objects need not wait.
        let independent = |step: &&Step| matches!(&step.action, Action::Apply(manifests) if manifests.iter().all(|it| it.value.kind() != "Service"));
        let (opening, rest) = script.steps.split_at(script.steps.iter().take_while(independent).count());
        let backends = start_backends(sandbox, self.scenario, std::mem::take(&mut self.materials.backends));
        let ((), held) = tokio::try_join!(backends, self.steps(opening, result))?;
        result.outcome = if held && self.steps(rest, result).await? { Outcome::Pass } else { Outcome::Fail };
        Ok(())
    }

    async fn steps(&mut self, steps: &[Step], result: &mut ScenarioResult) -> Result<bool> {
        for step in steps {
            let began = Instant::now();
            let (seen, mut causes) = match self.step(step).await {
                Ok(seen) => (seen, Vec::new()),
                Err(error) if error.kind == ErrorKind::Stack => {
                    diagnose::record(&self.sandbox.recorder, &error.findings);
                    result.reason = Some(diagnose::reason(&error));
                    let codes: Vec<String> = error.findings.iter().map(|finding| finding.code.to_string()).collect();
                    (Attempt::wrong("gateway", "the last change in effect", codes.join(", ")), vec![error.message])
                }
                Err(error) => return Err(error),
            };
            let mut report = StepResult {
                line: step.line,
                verb: step.verb.into(),
                text: step.text.clone(),
                outcome: if seen.held() { Outcome::Pass } else { Outcome::Fail },
                seconds: began.elapsed().as_secs_f64(),
                first_pass: seen.first_pass.map(|at| (at - began).as_secs_f64()),
                expected: step.expected.clone(),
                actual: seen.actual,
                mismatches: seen.mismatches,
                ..StepResult::default()
            };
            if let Some(wrong) = report.mismatches.first() {
                let summary =
                    format!("line {}: {}: expected {}, got {}", step.line, wrong.key, wrong.expected, wrong.actual);
                result.reason.get_or_insert(summary);
                causes.extend(self.likely_causes(step, &report.actual).await);
                (report.causes, report.repeat) = (causes, self.repeat_commands(step));
                result.steps.push(report);
                return Ok(false);
            }
            result.steps.push(report);
        }
        Ok(true)
    }

    async fn step(&mut self, step: &Step) -> Result<Attempt> {
        let limit = step.timeout.unwrap_or(self.timeout);
        if let Some(pause) = step.after {
            tokio::time::sleep(pause).await;
        }
        if let Action::Apply(_) | Action::Delete(_) = step.action {
            self.settled = false;
            self.links.clear();
        }
        match &step.action {
            Action::Apply(manifests) => self.apply(manifests).await,
            Action::Delete(objects) => self.delete(objects, limit).await,
            Action::Get { object, expect } => self.get(object, expect, limit).await,
            Action::Status { object, expect } => self.status(object, expect, limit).await,
            Action::Admit { objects, expect } => self.admit(objects, expect).await,
            Action::Reject { objects, message } => self.reject(objects, message.as_ref()).await,
            Action::Probe(probe) => self.probe(probe, limit).await,
        }
    }
}

async fn start_backends(sandbox: &Sandbox, scenario: &Scenario, backends: Vec<Backend>) -> Result<()> {
    if scenario.needs_controller {
        sandbox.provider.run_backends(&backends).await.map(drop)
    } else {
        Ok(sandbox.cluster.apply_all(&backends.iter().map(Backend::service).collect::<Vec<Value>>()).await?)
    }
}
