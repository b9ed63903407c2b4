//! What to tell a person about a failed step: why it probably failed, and how to try it by hand.

use std::time::Duration;

use super::play::Play;
use super::traffic::new_id;
use crate::envoy::status::conditions;
use crate::error::Error;
use crate::object::Object;
use crate::outcome::{Finding, Recorder};
use crate::scenario::{Action, Step};

const LOCAL_PORT: u16 = 8888;
const MOST_CAUSES: usize = 6;

/// A scenario's reason starts with the finding's code, for programs to match.
pub fn reason(error: &Error) -> String {
    error.findings.first().map_or_else(|| error.to_string(), |finding| format!("{}: {}", finding.code, finding.message))
}

/// Many scenarios can run into the same finding, and the run lists it once.
pub fn record(recorder: &Recorder, findings: &[Finding]) {
    recorder.update(|run| {
        for finding in findings {
            if !run.findings.contains(finding) {
                run.findings.push(finding.clone());
            }
        }
    });
}

fn shell(words: &[&str]) -> String {
    shlex::Quoter::new().allow_nul(true).join(words.iter().copied()).unwrap_or_default()
}

impl Play<'_> {
    /// What the controller holds against the scenario's objects.
    pub async fn likely_causes(&self, step: &Step) -> Vec<String> {
        let mut causes = Vec::new();
        if !matches!(step.action, Action::Probe(_) | Action::Status { .. }) {
            return causes;
        }
        // A condition from while the proxy was starting would mislead. Where the controller is stuck, any will do.
        let _ = self.sandbox.fleet.settle(Duration::from_secs(5)).await;
        for id in &self.applied {
            let Ok(Some(object)) = self.sandbox.cluster.get(id).await else { continue };
            let (name, said) = (format!("{}/{}", id.kind, id.name), conditions(&object));
            let refers = ["/spec/parentRefs", "/spec/targetRefs"].iter().any(|field| !object.items(field).is_empty());
            if refers && !said.iter().any(|condition| condition.current) {
                causes.push(format!("{name} has no status: what it attaches to may not exist"));
            }
            let against = said.iter().filter(|condition| condition.current && condition.is_bad());
            causes.extend(against.map(|condition| format!("{name}: {condition}")));
        }
        causes.truncate(MOST_CAUSES);
        causes
    }

    pub fn repeat_commands(&self, step: &Step) -> Vec<String> {
        let (Action::Probe(probe), Some(slot)) = (&step.action, &self.sandbox.slot) else { return Vec::new() };
        if self.scenario.runs_alone {
            return Vec::new();
        }
        let request = probe.request(&self.materials, &new_id());
        let ports = format!("{LOCAL_PORT}:{}", request.port);
        let (mut commands, mut name, mut gateway) = (Vec::new(), slot.name.as_str(), probe.gateway.name.clone());
        if self.can_stay() {
            gateway = format!("{}/{gateway}", probe.gateway.namespace);
        } else {
            name = "debug";
            commands.push(self.rerun_command(name));
        }
        let ca_file = slot.folder.with_file_name(name).join(slot.ca_file().file_name().unwrap_or_default());
        commands.push(format!("{} &", shell(&["gatelab", "forward", name, "--gateway", &gateway, "--port", &ports])));
        commands.push(format!("sleep 1; {}", request.command(LOCAL_PORT, &ca_file.to_string_lossy())));
        commands
    }

    fn rerun_command(&self, sandbox: &str) -> String {
        let (scenario, stack) = (self.scenario, self.sandbox.stack());
        let target = if scenario.inputs().is_empty() { &scenario.suite } else { &scenario.file };
        let mut words = vec!["gatelab", "run", target, "--filter", &scenario.name, "--keep", "--sandbox", sandbox];
        let requested = self.sandbox.recorder.update(|run| run.requested.clone());
        let controller = stack.envoy_gateway.version.to_string();
        words.extend(["--provider", &self.sandbox.provider_name, "--envoy-gateway", &controller]);
        let flags = [
            ("gatewayApi", "--gateway-api"),
            ("channel", "--channel"),
            ("kubernetes", "--kubernetes"),
            ("controllerConfig", "--controller-config"),
        ];
        words.extend(flags.iter().filter_map(|(key, flag)| Some([*flag, requested.get(*key)?.as_str()])).flatten());
        shell(&words)
    }
}
