//! What to tell a person about a failed step: why it probably failed, and how to try it by hand.

use std::time::Duration;

use itertools::Itertools;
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

fn status_problems(object: &Value) -> Vec<String> {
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
    if listeners.iter().any(fits) {
        return None;
    }
    let all = listeners
        .iter()
        .map(|listener| format!("{} on {}", listener.text("/protocol"), listener["port"]))
        .dedup()
        .join(", ");
    let sent = if request.tls.is_some() { "with TLS" } else { "without TLS" };
    Some(format!("the request went to port {} {sent}, and Gateway/{} has {all}", request.port, gateway.name))
}

/// Explains a response that came from Envoy itself, and not from a backend.
fn explain_local_reply(request: &Request, gateway: &ObjectRef, actual: &Value, objects: &[Value]) -> Option<String> {
    if !actual["echo"].is_null() {
        return None;
    }
    match (actual["status"].as_u64()?, actual.text("/body").trim()) {
        (404, "") => {
            let mut facts = vec![format!("no route matches this request to {}", request.host)];
            let routes = objects.iter().filter(|object| object.kind() == "HTTPRoute").take(MOST_CAUSES);
            facts.extend(routes.map(|route| describe_route(route, gateway)));
            Some(facts.join("; "))
        }
        (500.., body) if !body.is_empty() => Some(format!("Envoy says: {body}")),
        _ => None,
    }
}

fn describe_route(route: &Value, gateway: &ObjectRef) -> String {
    let is_other_gateway =
        |parent: &Value| parent["kind"].as_str().is_none_or(|kind| kind == "Gateway") && parent["name"] != gateway.name;
    if route.items("/spec/parentRefs").iter().all(is_other_gateway) {
        format!("HTTPRoute/{} is not attached to Gateway/{}", route.name(), gateway.name)
    } else if route.items("/spec/hostnames").is_empty() {
        format!("HTTPRoute/{} is for any host", route.name())
    } else {
        format!("HTTPRoute/{} is for {}", route.name(), route["spec"]["hostnames"])
    }
}

impl ScenarioRun<'_> {
    /// Why the scenario ended. It starts with the finding's code, for programs to match.
    pub fn reason(&self, error: &Error) -> String {
        let coded = error.findings.first().map(|finding| format!("{}: {}", finding.code, finding.message));
        self.secrets.mask(&coded.unwrap_or_else(|| error.to_string()))
    }

    /// The bad conditions in the status of the scenario's objects, and what the step's `actual` result suggests.
    pub async fn likely_causes(&self, step: &Step, actual: &Value) -> Vec<String> {
        if !matches!(step.action, Action::Send(_) | Action::Status { .. }) {
            return Vec::new();
        }
        // A condition that was written while the proxy started would mislead, so the controller gets time to catch up.
        // If it is stuck, old conditions are better than none.
        let _ = self.sandbox.sync.wait_for_controller(Duration::from_secs(5)).await;
        let mut objects = Vec::new();
        for id in &self.applied {
            objects.extend(self.sandbox.cluster.get(id).await.ok().flatten());
        }
        let mut causes: Vec<String> = objects.iter().flat_map(status_problems).collect();
        match &step.action {
            Action::Send(sent) => {
                let request = sent.request(&self.materials, "");
                causes.extend(wrong_listener(&request, &sent.gateway, &objects));
                if causes.is_empty() {
                    causes.extend(explain_local_reply(&request, &sent.gateway, actual, &objects));
                }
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

    /// The shell commands with which the user can send a failed step's request by hand.
    pub fn repeat_commands(&self, step: &Step) -> Vec<String> {
        let Action::Send(sent) = &step.action else { return Vec::new() };
        let Some(dir) = &self.sandbox.dir else { return Vec::new() };
        // `gatelab forward` carries no UDP, and a login is more than one command.
        if self.scenario.runs_alone || step.verb == "udp" || sent.login.is_some() {
            return Vec::new();
        }
        let mut request = sent.request(&self.materials, &new_id());
        self.mask_request(&mut request);

        let mut commands = Vec::new();
        let mut sandbox = dir.name.as_str();
        let mut gateway = sent.gateway.name.clone();
        if self.can_stay() {
            gateway = format!("{}/{gateway}", sent.gateway.namespace);
        } else {
            sandbox = "debug";
            commands.push(self.rerun_command(sandbox));
        }
        if let Some((namespace, secret)) = self.script.client_secret(sent) {
            commands.extend(self.save_client_certificate_commands(sandbox, namespace, secret));
        }
        let ports = format!("{LOCAL_PORT}:{}", request.port);
        let forward = shell::line(["gatelab", "forward", sandbox, "--gateway", &gateway, "--port", &ports]);
        commands.push(format!("{forward} &"));
        let ca_file = dir.folder.with_file_name(sandbox).join(dir.ca_file().file_name().unwrap_or_default());
        commands.push(format!("sleep 1; {}", request.command(LOCAL_PORT, &ca_file.to_string_lossy())));
        commands
    }

    fn mask_request(&self, request: &mut Request) {
        for (_, value) in &mut request.headers {
            *value = self.secrets.mask_traffic(value);
        }
        if let Exchange::Http { path, body, .. } = &mut request.exchange {
            *path = self.secrets.mask_traffic(path);
            *body = self.secrets.mask_traffic(body);
        }
    }

    /// The commands that write a TLS Secret to `client.crt` and `client.key`.
    fn save_client_certificate_commands(&self, sandbox: &str, namespace: &str, secret: &str) -> [String; 2] {
        // If the scenario has to be run again, its namespace is not known yet, so the Secret is found by name alone.
        let scope = if self.can_stay() { format!("--namespace={namespace}") } else { "--all-namespaces".into() };
        let get = shell::line(["get", "secrets", &scope, &format!("--field-selector=metadata.name={secret}")]);
        let kubectl = format!("kubectl --kubeconfig \"$(gatelab kubeconfig {sandbox})\" {get}");
        ["crt", "key"]
            .map(|part| format!("{kubectl} -o 'jsonpath={{.items[0].data.tls\\.{part}}}' | base64 -d > client.{part}"))
    }

    fn rerun_command(&self, sandbox: &str) -> String {
        let scenario = self.scenario;
        let stack = self.sandbox.stack();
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
        for (key, flag) in flags {
            if let Some(value) = requested.get(key) {
                words.extend([flag, value.as_str()]);
            }
        }
        shell::line(words)
    }
}
