//! One scenario, step by step.

use std::time::{Duration, Instant};

use itertools::Itertools;
use serde_json::Value;

use super::attempt::Attempt;
use super::shared;
use super::state::ScenarioRun;
use crate::model::backend::Backend;
use crate::model::error::{ErrorKind, Result};
use crate::model::k8s::Object;
use crate::model::outcome::{Mismatch, Outcome, ScenarioResult, StepResult};
use crate::model::secrets::Secrets;
use crate::sandbox::Sandbox;
use crate::scenario::{Action, Scenario, Script, Step};

/// How much of a body or another value a report keeps, in bytes.
const LONGEST_VALUE: usize = 500;

impl ScenarioRun<'_> {
    /// Stops at the first step that fails. It returns an error only for a fault that no step is to blame for.
    pub async fn steps(&mut self, result: &mut ScenarioResult, timeout: Duration) -> Result<()> {
        let sandbox = self.sandbox;
        let script = self.script;
        self.materials = script.materials(&sandbox.authority)?;
        if let Some(desired) = self.scenario.desired() {
            return self.steps_on(desired, result, timeout).await;
        }
        self.cleanup.make_namespaces(&script.namespaces).await?;
        if self.share.is_some() {
            // A run on the shared proxy is never left for inspection, so it only needs the objects that it refers to.
            self.materials.objects.retain(|object| script.mentions(object.name()));
        }
        sandbox.cluster.apply_all(&self.materials.objects).await?;
        // Backends and proxies take about as long to start, so the steps that only add objects need not wait.
        let opening_count = script.steps.iter().take_while(|step| can_run_before_backends(step)).count();
        let (opening, rest) = script.steps.split_at(opening_count);
        let backends = start_backends(sandbox, self.scenario, script, std::mem::take(&mut self.materials.backends));
        let ((), passed) = tokio::try_join!(backends, self.run_each(opening, result, timeout))?;
        result.outcome =
            if passed && self.run_each(rest, result, timeout).await? { Outcome::Pass } else { Outcome::Fail };
        Ok(())
    }

    /// Runs steps until one fails, and returns whether they all passed.
    pub(super) async fn run_each(
        &mut self,
        steps: &[Step],
        result: &mut ScenarioResult,
        timeout: Duration,
    ) -> Result<bool> {
        for step in steps {
            let began = Instant::now();
            let limit = step.timeout.unwrap_or(timeout);
            let limit = if self.share.is_some() { limit.min(shared::STEP_LIMIT) } else { limit };
            let (attempt, mut causes) = match self.step(step, limit).await {
                Ok(attempt) => (attempt, Vec::new()),
                Err(error) if error.kind == ErrorKind::Stack => {
                    self.record(&error.findings);
                    result.reason = Some(self.reason(&error));
                    let codes = error.findings.iter().map(|finding| finding.code).join(", ");
                    (Attempt::wrong("gateway", "the last change in effect", codes), vec![error.message])
                }
                Err(error) => return Err(error),
            };
            let mut report = StepResult {
                line: step.line,
                verb: step.verb.into(),
                text: step.text.clone(),
                outcome: if attempt.passed() { Outcome::Pass } else { Outcome::Fail },
                seconds: began.elapsed().as_secs_f64(),
                first_pass: attempt.first_pass.map(|at| (at - began).as_secs_f64()),
                expected: step.expected.clone(),
                actual: attempt.actual,
                mismatches: attempt.mismatches,
                ..StepResult::default()
            };
            self.secrets.learn(report.actual.clone());
            if report.outcome == Outcome::Fail && self.share.is_none() {
                causes.extend(self.likely_causes(step, &report.actual).await);
                report.causes = causes;
                report.repeat = self.repeat_commands(step);
            }
            mask(&self.secrets, &mut report);
            let summary = |wrong: &Mismatch| format!("line {}: {wrong}", step.line);
            let failure = report.mismatches.first().map(summary);
            result.steps.push(report);
            if let Some(failure) = failure {
                result.reason.get_or_insert(failure);
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn step(&mut self, step: &Step, limit: Duration) -> Result<Attempt> {
        if let Some(pause) = step.after {
            tokio::time::sleep(pause).await;
        }
        if let Action::Apply(_) | Action::Delete(_) = step.action {
            self.controller_is_current = false;
            self.senders.clear();
        }
        match &step.action {
            Action::Apply(manifests) => self.apply(manifests).await,
            Action::Delete(objects) => self.delete(objects, limit).await,
            Action::Get { object, expect } => self.get(object, expect, limit).await,
            Action::Status { object, expect } => self.status(object, expect, limit).await,
            Action::Admit { objects, expect } => self.admit(objects, expect).await,
            Action::Reject { objects, message } => self.reject(objects, message.as_ref()).await,
            Action::Configure { backend, behavior } => {
                let backend = (backend.namespace.clone(), backend.service.clone());
                self.sandbox.provider.set_behavior(&[backend], behavior).await?;
                Ok(Attempt::new(Value::Null, Vec::new()))
            }
            Action::Send(request) => self.send(request, step.line, limit).await,
        }
    }
}

fn can_run_before_backends(step: &Step) -> bool {
    match &step.action {
        Action::Apply(manifests) => manifests.iter().all(|manifest| manifest.value.kind() != "Service"),
        _ => false,
    }
}

/// Masks credentials, and only then cuts long values, since half of a credential would not be recognised.
fn mask(secrets: &Secrets, step: &mut StepResult) {
    let mask = if ["http", "grpc", "websocket", "tls", "tcp", "udp"].contains(&&*step.verb) {
        Secrets::mask_traffic
    } else {
        Secrets::mask
    };
    secrets.mask_value(&mut step.expected, mask);
    secrets.mask_value(&mut step.actual, mask);
    let mut texts = vec![&mut step.text];
    texts.extend(step.causes.iter_mut());
    texts.extend(step.mismatches.iter_mut().flat_map(|wrong| [&mut wrong.expected, &mut wrong.actual]));
    for text in &mut texts {
        **text = mask(secrets, text);
    }
    if let Some(Value::String(body)) = step.actual.get_mut("body") {
        texts.push(body);
    }
    for text in texts.into_iter().filter(|text| text.len() > LONGEST_VALUE) {
        text.replace_range(text.floor_char_boundary(LONGEST_VALUE).., "...");
    }
}

async fn start_backends(sandbox: &Sandbox, scenario: &Scenario, script: &Script, backends: Vec<Backend>) -> Result<()> {
    if scenario.needs_controller {
        sandbox.provider.run_backends(&backends).await?;
        for (backend, behavior) in script.behaviors() {
            sandbox.provider.set_behavior(&[backend], behavior).await?;
        }
        Ok(())
    } else {
        Ok(sandbox.cluster.apply_all(&backends.iter().map(Backend::service).collect::<Vec<Value>>()).await?)
    }
}
