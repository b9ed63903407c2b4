//! Saves all that a sandbox told a command, so that a test can have the command judge it again with no cluster.
//!
//! `GATELAB_TEST_RECORD=FILE` adds a line of JSON to the file for each run, and `GATELAB_TEST_REPLAY=FILE` takes each
//! run from there in place of a sandbox. A recording is not masked, and a replay proves nothing about a cluster, so only
//! a debug build heeds either variable.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Checked, Context, Plan, Sandbox, Senders};
use crate::analysis::case::{Case, Sending};
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::snapshot::{Snapshot, assess, configuration};
use crate::model::error::{Context as _, Error, Result};
use crate::model::finding::Finding;
use crate::model::outcome::{ObservedStack, Recorder, Run};
use crate::model::private;
use crate::model::stack::Stack;

#[derive(Deserialize)]
pub struct Recording {
    /// The run's id, which names its cluster and its stack.
    id: String,
    observed: Option<ObservedStack>,
    pub settings: Option<SandboxSettings>,
    /// In the order in which they were taken.
    snapshots: Vec<Taken<Stack, Snapshot>>,
    /// What the phases of an upgrade between two snapshots found.
    pub of_upgrade: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
struct Taken<St, Sn> {
    stack: St,
    snapshot: Sn,
}

fn file(variable: &str) -> Option<PathBuf> {
    if cfg!(debug_assertions) { std::env::var_os(variable).map(PathBuf::from) } else { None }
}

pub(super) fn is_on() -> bool {
    file("GATELAB_TEST_RECORD").is_some()
}

/// Adds the current run to the recording, if one is being made.
pub fn save(
    sandbox: &Sandbox,
    settings: Option<&SandboxSettings>,
    snapshots: &[(&Stack, &Snapshot)],
    of_upgrade: &[Finding],
) -> Result<()> {
    let Some(file) = file("GATELAB_TEST_RECORD") else { return Ok(()) };
    let snapshots: Vec<_> = snapshots.iter().map(|(stack, snapshot)| Taken { stack, snapshot }).collect();
    let line = sandbox.recorder.update(|run| {
        json!({"id": run.id, "observed": run.stack, "settings": settings, "snapshots": snapshots, "of_upgrade": of_upgrade})
    });
    private::write(&file, format!("{}{line}\n", fs::read_to_string(&file).unwrap_or_default()))
}

/// Has `judge` make the plan's run from a recording. `None` unless one is being replayed.
pub async fn replay(
    context: &Context,
    plan: &Plan,
    judge: impl AsyncFnOnce(&Recorder, Recording) -> Result<()>,
) -> Option<Vec<Run>> {
    let file = file("GATELAB_TEST_REPLAY")?;
    let recorder = context.recorder(plan);
    recorder.note(format!("no cluster runs: the answers come from {}", file.display()));
    recorder.findings(plan.stack.skew());
    let replayed = async {
        let doing = format!("cannot read {}", file.display());
        let id = recorder.update(|run| run.id.clone());
        for line in fs::read_to_string(&file).or_input(&doing)?.lines() {
            let mut recording: Recording = serde_json::from_str(line).or_input(&doing)?;
            if recording.id == id {
                recorder.update(|run| run.stack = recording.observed.take());
                return judge(&recorder, recording).await;
            }
        }
        Err(lacks(format!("the run {id}")))
    };
    if let Err(error) = replayed.await {
        recorder.abort(&error);
    }
    Some(recorder.finish())
}

/// The error for a recording that was made for other requests than are asked now.
pub fn lacks(what: impl std::fmt::Display) -> Error {
    Error::input(format!("the recording lacks {what}")).help("record it again, as CONTRIBUTING.md describes")
}

impl Recording {
    pub fn next_snapshot(&mut self) -> Result<(Stack, Snapshot)> {
        if self.snapshots.is_empty() {
            return Err(lacks("a snapshot"));
        }
        let Taken { stack, snapshot } = self.snapshots.remove(0);
        Ok((stack, snapshot))
    }

    /// What `Deployed::check_with` gave for the next snapshot, and the probes that it sent.
    pub fn next_check(&mut self, desired: &Desired, others: Vec<&Case>) -> Result<(Probes, Checked)> {
        let (stack, mut snapshot) = self.next_snapshot()?;
        for proxy in snapshot.proxies.values_mut() {
            proxy.config = proxy.dump.take().map(|dump| Arc::new(configuration::read(&dump, desired)));
        }
        let probes = Probes::derive(desired, |key| snapshot.stored.contains(key));
        let cases = probes.probes.iter().map(|probe| &probe.case).chain(others);
        // The other kinds are not sent to a proxy that has refused its configuration.
        let mut always_sent = cases.filter(|case| snapshot.controller && case.sending == Sending::Stable);
        if let Some(case) = always_sent.find(|case| !snapshot.answers.contains_key(&case.id())) {
            return Err(lacks(format!("an answer to {case}")));
        }
        drop(always_sent);
        let assessment = assess(desired, &probes, &snapshot, &stack);
        Ok((probes, Checked { stack, snapshot, assessment, senders: Senders::new() }))
    }
}
