//! The steps that write and read objects.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::attempt::Attempt;
use super::state::ScenarioRun;
use crate::model::error::Result;
use crate::model::k8s::{Object, ObjectRef};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{ApiError, ApiResult, Write};
use crate::scenario::{CLASS, Conditions, Manifest, Matcher, Shape};

/// The shortest timeout for waits that a scenario has no control over: for a proxy to start, or for a busy controller
/// to reconcile.
pub const SETUP: Duration = Duration::from_secs(90);

/// How many consecutive reads of an object must pass.
const IN_A_ROW: u32 = 3;

/// Turns the API server's refusal into a failed step. Only an unreachable server is an error of the environment.
fn refusal(error: ApiError, subject: impl std::fmt::Display, expected: &str) -> Result<Attempt> {
    match error {
        ApiError::Unreachable(_) => Err(error.into()),
        _ => Ok(Attempt::wrong(&subject.to_string(), expected, error)),
    }
}

fn describe(manifest: &Manifest) -> String {
    format!("{}/{} ({})", manifest.value.kind(), manifest.value.name(), manifest.location)
}

/// Replaces the API server's message about a Secret, since it can quote the value that was refused.
fn without_secrets(error: ApiError, manifest: &Manifest) -> ApiError {
    match error {
        ApiError::Refused { code, fields, .. } if manifest.value.kind() == "Secret" => {
            let message = format!("refused with {code}; a Secret's values are not shown {fields:?}");
            ApiError::Refused { code, message, fields }
        }
        other => other,
    }
}

impl ScenarioRun<'_> {
    async fn write(&self, manifest: &Manifest, how: Write) -> ApiResult<Value> {
        let mut object = manifest.value.clone();
        if object.kind() == "Gateway" && object.text("/spec/gatewayClassName") == CLASS {
            object["spec"]["gatewayClassName"] = self.sandbox.class.as_str().into();
            if let Some(share) = &self.share {
                share.adapt(&mut object);
            }
        }
        if object.kind() == "Namespace" && self.script.namespaces.iter().any(|own| own == object.name()) {
            object = self.cleanup.labelled(object);
        }
        let written = self.sandbox.cluster.write(&object, how).await;
        written.map(|written| self.as_scenario_sees(written.object)).map_err(|error| without_secrets(error, manifest))
    }

    /// Gives the sandbox's GatewayClass the name that scenarios use for it.
    fn as_scenario_sees(&self, mut object: Value) -> Value {
        if object.text("/spec/gatewayClassName") == self.sandbox.class {
            object["spec"]["gatewayClassName"] = CLASS.into();
        }
        object
    }

    pub async fn apply(&mut self, manifests: &[Manifest]) -> Result<Attempt> {
        for manifest in manifests {
            let id = ObjectRef::of(&manifest.value);
            self.cleanup.note(&self.script.namespaces, &id).await?;
            if let Err(error) = self.write(manifest, Write::default()).await {
                return refusal(error, describe(manifest), "to be stored");
            }
            if !self.applied.contains(&id) {
                self.applied.push(id);
            }
        }
        Ok(Attempt::new(json!({"applied": manifests.len()}), Vec::new()))
    }

    /// Deleting what is not there fails, since a misspelt name would leave the object in effect.
    pub async fn delete(&mut self, objects: &[ObjectRef], limit: Duration) -> Result<Attempt> {
        let cluster = &self.sandbox.cluster;
        let deadline = Deadline::new(limit);
        for object in objects {
            self.cleanup.note(&self.script.namespaces, object).await?;
            match cluster.delete(object).await {
                Ok(true) => {}
                Ok(false) => return Ok(Attempt::wrong(&object.to_string(), "an object to delete", "there is none")),
                Err(error) => return refusal(error, object, "to be deleted"),
            }
        }
        for object in objects {
            while let Some(stored) = cluster.get(object).await? {
                if !deadline.again().await {
                    let actual = format!("held by the finalizers {}", stored["metadata"]["finalizers"]);
                    return Ok(Attempt::wrong(&object.to_string(), "to be gone", actual));
                }
            }
        }
        Ok(Attempt::new(json!({"deleted": objects.len()}), Vec::new()))
    }

    pub async fn get(&mut self, object: &ObjectRef, expect: &Shape, limit: Duration) -> Result<Attempt> {
        let judge = |stored: Option<&Value>| Attempt::new(json!({"present": stored.is_some()}), expect.judge(stored));
        self.watch(object, limit, judge).await
    }

    pub async fn status(&mut self, object: &ObjectRef, expect: &Conditions, limit: Duration) -> Result<Attempt> {
        let observed = |stored: Option<&Value>| stored.map(|stored| expect.observed(stored)).unwrap_or_default();
        self.watch(object, limit, |stored| Attempt::new(observed(stored), expect.judge(stored))).await
    }

    pub async fn wait_for_controller(&mut self, limit: Duration) -> Result<()> {
        if self.scenario.needs_controller && !self.controller_is_current {
            self.sandbox.sync.wait_for_controller(limit.max(SETUP)).await?;
            self.controller_is_current = true;
        }
        Ok(())
    }

    /// A Gateway whose proxy has already answered must not be judged by a status that says it has none.
    async fn wait_for_kubelet(&mut self, object: &ObjectRef, limit: Duration) {
        if object.kind == "Gateway"
            && self.scenario.needs_controller
            && let Ok(Some(gateway)) = self.sandbox.cluster.get(object).await
        {
            // The kubelet may have reported the proxy only just now.
            self.controller_is_current &= self.senders.is_empty();
            let deadline = Deadline::new(limit.max(SETUP));
            while self.sandbox.sync.proxies.ahead_of_status(&gateway).await.is_some() && deadline.again().await {
                self.controller_is_current = false;
            }
        }
    }

    /// Reads an object until it has passed several times in a row. A streak that has begun may run past the limit.
    async fn watch(
        &mut self,
        object: &ObjectRef,
        limit: Duration,
        judge: impl Fn(Option<&Value>) -> Attempt,
    ) -> Result<Attempt> {
        self.wait_for_kubelet(object, limit).await;
        self.wait_for_controller(limit).await?;
        let mut object = object.clone();
        if object.kind == "GatewayClass" && object.name == CLASS {
            object.name.clone_from(&self.sandbox.class);
        }
        let deadline = Deadline::new(limit);
        let mut streak = 0;
        let mut first_pass = None;
        loop {
            let stored = match self.sandbox.cluster.get(&object).await {
                Ok(stored) => stored.map(|stored| self.as_scenario_sees(stored)),
                Err(error) => return refusal(error, &object, "to be readable"),
            };
            let attempt = judge(stored.as_ref());
            streak = if attempt.passed() { streak + 1 } else { 0 };
            if attempt.passed() {
                first_pass.get_or_insert_with(Instant::now);
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            if streak == IN_A_ROW || (streak == 0 && !deadline.again().await) {
                return Ok(Attempt { first_pass, ..attempt });
            }
        }
    }

    /// An object that exists is judged as a change to it, since the server would refuse to create it for that alone.
    async fn dry_run(&self, manifest: &Manifest) -> ApiResult<Value> {
        match self.write(manifest, Write { create: true, dry_run: true }).await {
            Err(ApiError::Refused { code: 409, .. }) => {
                self.write(manifest, Write { create: false, dry_run: true }).await
            }
            other => other,
        }
    }

    pub async fn admit(&self, manifests: &[Manifest], expect: &Shape) -> Result<Attempt> {
        let mut mismatches = Vec::new();
        for manifest in manifests {
            match self.dry_run(manifest).await {
                Ok(stored) => mismatches.extend(expect.judge(Some(&stored))),
                Err(error) => return refusal(error, describe(manifest), "to be admitted"),
            }
        }
        Ok(Attempt::new(json!({"admitted": manifests.len()}), mismatches))
    }

    /// Only a refusal of the object's content counts: without the CRD, the namespace or the RBAC permission, the
    /// API server would refuse any object.
    pub async fn reject(&self, manifests: &[Manifest], wanted: Option<&Matcher>) -> Result<Attempt> {
        let mut messages = Vec::new();
        let mut mismatches = Vec::new();
        for manifest in manifests {
            match self.dry_run(manifest).await {
                Ok(_) => return Ok(Attempt::wrong(&describe(manifest), "to be rejected", "it was admitted")),
                Err(ApiError::Refused { code: 400 | 422, message, .. }) => {
                    mismatches.extend(wanted.and_then(|wanted| wanted.judge("message", Some(&message))));
                    messages.push(message);
                }
                Err(error) => return refusal(error, describe(manifest), "to be rejected for its content"),
            }
        }
        Ok(Attempt::new(json!({"message": messages.join("\n")}), mismatches))
    }
}
