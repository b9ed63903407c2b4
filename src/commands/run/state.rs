//! What a running scenario knows between its steps.

use std::collections::HashMap;

use super::cleanup::CleanupList;
use super::shared::Share;
use crate::model::finding::Finding;
use crate::model::k8s::ObjectRef;
use crate::model::secrets::Secrets;
use crate::sandbox::{Sandbox, Sender};
use crate::scenario::{Materials, Scenario, Script};

/// One round of one scenario.
pub struct ScenarioRun<'a> {
    pub sandbox: &'a Sandbox,
    pub scenario: &'a Scenario,
    pub script: &'a Script,
    pub cleanup: &'a CleanupList,
    pub materials: Materials,
    /// The credentials in the scenario, and those that have come back so far.
    pub secrets: Secrets,
    pub applied: Vec<ObjectRef>,
    /// The controller has written the status that follows from the last change.
    pub controller_is_current: bool,
    /// By Gateway, the proxies that have the last change.
    pub senders: HashMap<ObjectRef, Sender>,
    /// Its part of the shared proxy, if it runs there. A failure there is not reported: the scenario is run again.
    pub share: Option<Share<'a>>,
}

impl<'a> ScenarioRun<'a> {
    pub fn new(sandbox: &'a Sandbox, scenario: &'a Scenario, script: &'a Script, cleanup: &'a CleanupList) -> Self {
        Self {
            sandbox,
            scenario,
            script,
            cleanup,
            materials: Materials::default(),
            secrets: script.secrets(),
            applied: Vec::new(),
            controller_is_current: false,
            senders: HashMap::new(),
            share: None,
        }
    }

    /// Adds findings to the run. Many scenarios can run into the same one, and the run lists it once.
    pub fn record(&self, findings: &[Finding]) {
        if self.share.is_some() {
            return;
        }
        self.sandbox.recorder.update(|run| {
            for finding in findings {
                let finding = Finding { message: self.secrets.mask(&finding.message), ..finding.clone() };
                if !run.findings.contains(&finding) {
                    run.findings.push(finding);
                }
            }
        });
    }

    /// Whether its objects can be left in place after a failure without getting in anyone's way.
    pub fn can_stay(&self) -> bool {
        self.sandbox.stays && self.sandbox.provider.abilities().disposable && !self.scenario.runs_alone
    }
}
