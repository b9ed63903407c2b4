//! What to tell a person about a failed step: why it probably failed, and how to try it by hand.

use std::time::Duration;

use serde_json::Value;

use super::state::ScenarioRun;
use crate::model::error::Error;
use crate::model::k8s::condition::conditions;
use crate::model::k8s::{Object, ObjectRef};
use crate::model::message::{Exchange, Request};
use crate::model::{shell, yaml};
use crate::scenario::{Action, CLASS, Step, new_id};

const LOCAL_PORT: u16 = 8888;
const MOST_CAUSES: usize = 6;

fn complaints(object: &Value) -> Vec<String> {
    let name = format!("{}/{}", object.kind(), object.name());
    let current: Vec<_> = conditions(object).into_iter().filter(|condition| condition.current).collect();
    let refers = ["/spec/parentRefs", "/spec/targetRefs"].iter().any(|field| !object.items(field).is_empty());
    if current.is_empty() && object.kind() == "Gateway" {
        let class = object.text("/spec/gatewayClassName");
        return vec![format!("{name} has no status: its class is `{class}`, and a scenario's class is `{CLASS}`")];
    }
    if current.is_empty() && refers {
        return vec![format!("{name} has no status: what it attaches to may not exist")];
    }
    current.iter().filter(|condition| condition.is_bad()).map(|condition| format!("{name}: {condition}")).collect()
}

/// A request to a port with no listener, or with TLS where the listener has none, or the other way round.
fn wrong_listener(request: &Request, gateway: &ObjectRef, objects: &[Value]) -> Option<String> {
    let is_gateway = |object: &Value| (object.name(), object.namespace()) == (&gateway.name, &gateway.namespace);
    let owners =
        objects.iter().filter(|object| is_gateway(object) || object["spec"]["parentRef"]["name"] == gateway.name);
    let listeners: Vec<&Value> = owners.flat_map(|object| object.items("/spec/listeners")).collect();
    let fits = |listener: &&Value| match listener.text("/protocol") {
        _ if listener["port"] != request.port => false,
        "HTTP" => request.tls.is_none(),
        "HTTPS" | "TLS" => request.tls.is_some(),
        _ => true,
    };
    let mut all: Vec<String> =
        listeners.iter().map(|one| format!("{} on {}", one.text("/protocol"), one["port"])).collect();
    all.dedup();
    let sent = if request.tls.is_some() { "with TLS" } else { "without TLS" };
    let cause = format!(
        "the request went to port {} {sent}, and Gateway/{} has {}",
        request.port,
        gateway.name,
        all.join(", ")
    );
    (!listeners.iter().any(fits)).then_some(cause)
}

/// What it means that Envoy answered by itself.
fn own_answer(request: &Request, gateway: &ObjectRef, actual: &Value, objects: &[Value]) -> Option<String> {
    let status = actual["status"].as_u64().filter(|_| actual["echo"].is_null())?;
    match (status, actual.text("/body").trim()) {
        (404, "") => {
            let routes = objects.iter().filter(|object| object.kind() == "HTTPRoute").take(MOST_CAUSES);
            let is_elsewhere = |parent: &Value| {
                parent["kind"].as_str().is_none_or(|kind| kind == "Gateway") && parent["name"] != gateway.name
            };
            let hosts = |route: &Value| match route.items("/spec/hostnames") {
                _ if route.items("/spec/parentRefs").iter().all(is_elsewhere) => {
                    format!("HTTPRoute/{} is not attached to Gateway/{}", route.name(), gateway.name)
                }
                [] => format!("HTTPRoute/{} is for any host", route.name()),
                _ => format!("HTTPRoute/{} is for {}", route.name(), route["spec"]["hostnames"]),
            };
            let facts =
                std::iter::once(format!("no route matches this request to {}", request.host)).chain(routes.map(hosts));
            Some(facts.collect::<Vec<_>>().join("; "))
        }
        (500.., body) if !body.is_empty() => Some(format!("Envoy says: {body}")),
        _ => None,
    }
}

impl ScenarioRun<'_> {
    /// Why the scenario ended. It starts with the finding's code, for programs to match.
    pub fn reason(&self, error: &Error) -> String {
        let coded = error.findings.first().map(|finding| format!("{}: {}", finding.code, finding.message));
        self.secrets.mask(&coded.unwrap_or_else(|| error.to_string()))
    }

    /// What the controller holds against the scenario's objects, and what the step's `actual` suggests.
    pub async fn likely_causes(&self, step: &Step, actual: &Value) -> Vec<String> {
        if !matches!(step.action, Action::Send(_) | Action::Status { .. }) {
            return Vec::new();
        }
        // A condition from while the proxy was starting would mislead. Where the controller is stuck, any will do.
        let _ = self.sandbox.sync.wait_for_controller(Duration::from_secs(5)).await;
        let mut objects = Vec::new();
        for id in &self.applied {
            objects.extend(self.sandbox.cluster.get(id).await.ok().flatten());
        }
        let mut causes: Vec<String> = objects.iter().flat_map(complaints).collect();
        match &step.action {
            Action::Send(sent) => {
                let request = sent.request(&self.materials, "");
                causes.extend(wrong_listener(&request, &sent.gateway, &objects));
                causes.extend(own_answer(&request, &sent.gateway, actual, &objects).filter(|_| causes.is_empty()));
            }
            Action::Status { object, .. } if actual.is_null() => {
                let names = self.applied.iter().filter(|id| id.kind == object.kind).map(|id| id.name.as_str());
                causes.push(format!("there is no {object}; {}", yaml::suggest(&object.name, names)));
            }
            _ => {}
        }
        causes.truncate(MOST_CAUSES);
        causes
    }

    pub fn repeat_commands(&self, step: &Step) -> Vec<String> {
        let (Action::Send(sent), Some(dir)) = (&step.action, &self.sandbox.dir) else { return Vec::new() };
        // `gatelab forward` carries no UDP, and a login is more than one command.
        if self.scenario.runs_alone || step.verb == "udp" || sent.login.is_some() {
            return Vec::new();
        }
        let mut request = sent.request(&self.materials, &new_id());
        let mut texts: Vec<&mut String> = request.headers.iter_mut().map(|(_, value)| value).collect();
        if let Exchange::Http { path, body, .. } = &mut request.exchange {
            texts.extend([path, body]);
        }
        texts.into_iter().for_each(|text| *text = self.secrets.mask_traffic(text));
        let ports = format!("{LOCAL_PORT}:{}", request.port);
        let (mut commands, mut name, mut gateway) = (Vec::new(), dir.name.as_str(), sent.gateway.name.clone());
        if self.can_stay() {
            gateway = format!("{}/{gateway}", sent.gateway.namespace);
        } else {
            name = "debug";
            commands.push(self.rerun_command(name));
        }
        if let Some((namespace, secret)) = self.script.client_secret(sent) {
            // The namespace of a run that is still to come is not known, so there the Secret is found by its name.
            let scope = if self.can_stay() { format!("--namespace={namespace}") } else { "--all-namespaces".into() };
            let get = shell::line(["get", "secrets", &scope, &format!("--field-selector=metadata.name={secret}")]);
            let kubectl = format!("kubectl --kubeconfig \"$(gatelab kubeconfig {name})\" {get}");
            commands.extend(["crt", "key"].map(|part| {
                format!("{kubectl} -o 'jsonpath={{.items[0].data.tls\\.{part}}}' | base64 -d > client.{part}")
            }));
        }
        let ca_file = dir.folder.with_file_name(name).join(dir.ca_file().file_name().unwrap_or_default());
        commands
            .push(format!("{} &", shell::line(["gatelab", "forward", name, "--gateway", &gateway, "--port", &ports])));
        commands.push(format!("sleep 1; {}", request.command(LOCAL_PORT, &ca_file.to_string_lossy())));
        commands
    }

    fn rerun_command(&self, sandbox: &str) -> String {
        let (scenario, stack) = (self.scenario, self.sandbox.stack());
        let target = if scenario.inputs().is_empty() { scenario.id() } else { scenario.file.clone() };
        let mut words = vec!["gatelab", "run", &target, "--keep", "--sandbox", sandbox];
        if scenario.shares_file {
            words.extend(["--filter", &scenario.name]);
        }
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
        shell::line(words)
    }
}
