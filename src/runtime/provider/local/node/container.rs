//! Turns the `envoy` container of a pod into a process: its program, arguments, variables and mounted files.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use regex::Regex;
use serde_json::{Value, json};
use tokio::process::Command;

use super::Machine;
use super::jail::Jail;
use super::network::Network;
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{Object, ObjectRef};
use crate::model::stack::Version;
use crate::runtime::provider::PodRef;

/// No kubelet renews a pod's token, so it is asked for with a life longer than any sandbox's.
const TOKEN_SECONDS: u32 = 30 * 24 * 3600;

pub fn envoy_container(pod: &Value) -> Result<&Value> {
    let found = pod.items("/spec/containers").iter().find(|container| container["name"] == "envoy");
    found.ok_or_else(|| Error::environment("the pod has no container named envoy"))
}

pub async fn command(machine: &Machine, pod: &Value, jail: &Jail, network: &Network) -> Result<Command> {
    let container = envoy_container(pod)?;
    jail.write_hosts(pod.items("/spec/hostAliases"))?;
    for mount in container.items("/volumeMounts") {
        let volume = pod.items("/spec/volumes").iter().find(|volume| volume["name"] == mount["name"]);
        for (name, content) in files(machine, pod, volume.unwrap_or(&Value::Null)).await? {
            match mount.text("/subPath") {
                "" => jail.write(&format!("{}/{name}", mount.text("/mountPath")), content)?,
                only if only == name => jail.write(mount.text("/mountPath"), content)?,
                _ => {}
            }
        }
    }
    let program = program(machine, pod, container.text("/image")).await?;
    let variables = variables(pod, container, network);
    let arguments = container.items("/args").iter().filter_map(Value::as_str);
    let mut command = jail.command(&program, network)?;
    command.args(arguments.map(|argument| expand(&without_metric_labels(argument), &variables))).envs(&variables);
    // Hot restart meets other Envoys through shared memory, which all pods here have in common.
    command.arg("--disable-hot-restart");
    Ok(command)
}

/// The Envoy binary for an image. The supervisor has no network, so it records a missing one for gatelab to fetch.
async fn program(machine: &Machine, pod: &Value, image: &str) -> Result<PathBuf> {
    let envoys = machine.envoys.read().await;
    if let Some(program) = envoys.get(&version_in(image)) {
        return Ok(program.clone());
    }
    let version = release_of(image).ok_or_else(|| {
        Error::environment(format!("the local provider runs only Envoy's own releases: {image} needs kind"))
    })?;
    let waiting = format!("Envoy {version} has yet to be fetched, which any run on this sandbox does");
    machine.missing_envoys.write().await.insert(PodRef::of(pod), version);
    Err(Error::environment(waiting))
}

/// The release that an image of Envoy holds, in any registry. `None` for other programs, contrib and dev builds.
fn release_of(image: &str) -> Option<Version> {
    static RELEASE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|/)envoy:(?:distroless-)?(v[0-9.]+)(?:@|$)").expect("the pattern is valid"));
    RELEASE.captures(image)?[1].parse().ok()
}

/// Removes the controller's default `stats_tags` from the bootstrap. Envoy spends a third of its start-up time matching
/// stat names against them. They only label metrics for Prometheus, and nothing can scrape a local proxy. A list with
/// any other entry is the user's, and stays.
fn without_metric_labels(argument: &str) -> String {
    static LABELS: LazyLock<Regex> = LazyLock::new(|| {
        let entry = r"  - regex: .*\n    tag_name: (?:from_zone|to_zone|socket_match_name|priority)\n";
        Regex::new(&format!(r"(?m)^  stats_tags:\n(?:{entry})+(?<next>[a-z]|  [a-z])")).expect("the pattern is valid")
    });
    LABELS.replace(argument, "$next").into_owned()
}

/// `v1.39.0` for `docker.io/envoyproxy/envoy:distroless-v1.39.0`, with or without a digest.
fn version_in(image: &str) -> String {
    let name = image.split('@').next().unwrap_or(image);
    name.rsplit([':', '-']).next().unwrap_or(name).into()
}

fn variables(pod: &Value, container: &Value, network: &Network) -> BTreeMap<String, String> {
    let value = |variable: &Value| match variable.text("/valueFrom/fieldRef/fieldPath") {
        "metadata.name" => pod.name().into(),
        "metadata.namespace" => pod.namespace().into(),
        "status.podIP" => network.address.to_string(),
        _ => variable.text("/value").into(),
    };
    container.items("/env").iter().map(|variable| (variable.text("/name").into(), value(variable))).collect()
}

fn expand(argument: &str, variables: &BTreeMap<String, String>) -> String {
    let mut expanded = argument.to_owned();
    for (name, value) in variables {
        expanded = expanded.replace(&format!("$({name})"), value);
    }
    expanded
}

async fn files(machine: &Machine, pod: &Value, volume: &Value) -> Result<Vec<(String, Vec<u8>)>> {
    let mut files = Vec::new();
    for source in std::iter::once(volume).chain(volume.items("/projected/sources")) {
        for (kind, key) in [("Secret", "secret"), ("ConfigMap", "configMap")] {
            if let Some(reference) = source.get(key) {
                files.extend(stored_files(machine, pod, kind, reference).await?);
            }
        }
        if let Some(projection) = source.get("serviceAccountToken") {
            files.push((projection.text("/path").into(), token(machine, pod, projection).await?.into()));
        }
    }
    Ok(files)
}

async fn stored_files(machine: &Machine, pod: &Value, kind: &str, reference: &Value) -> Result<Vec<(String, Vec<u8>)>> {
    let name = reference["secretName"].as_str().unwrap_or(reference.text("/name"));
    let wanted = ObjectRef::new("v1", kind, pod.namespace(), name);
    let object = match machine.cluster.get(&wanted).await? {
        Some(object) => object,
        None if reference["optional"] == true => Value::Null,
        None => return Err(Error::environment(format!("the pod mounts {wanted}, which does not exist"))),
    };
    let mut files = Vec::new();
    for (key, data) in object["data"].as_object().into_iter().flatten() {
        let items = reference.items("/items");
        let path = match items.iter().find(|item| item["key"] == **key) {
            Some(item) => item.text("/path"),
            None if items.is_empty() => key,
            None => continue,
        };
        let text = data.as_str().unwrap_or_default();
        let content =
            if kind == "Secret" { BASE64_STANDARD.decode(text).or_environment(&wanted)? } else { text.into() };
        files.push((path.into(), content));
    }
    Ok(files)
}

async fn token(machine: &Machine, pod: &Value, projection: &Value) -> Result<String> {
    let account = ObjectRef::new("v1", "ServiceAccount", pod.namespace(), pod.text("/spec/serviceAccountName"));
    let request = json!({"spec": {
        "audiences": [projection["audience"]],
        "expirationSeconds": TOKEN_SECONDS,
        "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod["metadata"]["uid"]},
    }});
    let path = format!("{}/token", machine.cluster.path(&account).await?);
    let reply = machine.cluster.request(Method::POST, &path, Some(("application/json", &request))).await?;
    Ok(reply.object.text("/status/token").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_the_end_of_the_tag() {
        assert_eq!(version_in("docker.io/envoyproxy/envoy:distroless-v1.39.0"), "v1.39.0");
        assert_eq!(version_in("my-registry.test:5000/envoy:v1.38.3@sha256:ab"), "v1.38.3");
    }

    #[test]
    fn only_a_release_of_envoy_itself_can_be_fetched() {
        for image in ["docker.io/envoyproxy/envoy:distroless-v1.40.2@sha256:ab", "mirror.test:5000/envoy:v1.40.2"] {
            assert_eq!(release_of(image), "1.40.2".parse().ok(), "{image}");
        }
        for image in ["envoyproxy/envoy:contrib-v1.40.2", "envoyproxy/envoy:distroless-dev", "us/our-envoy:v1.40.2"] {
            assert_eq!(release_of(image), None, "{image}");
        }
    }

    #[test]
    fn only_the_controllers_own_metric_labels_are_left_out() {
        let bootstrap = |names: &[&str]| {
            let entries: String = names.iter().map(|name| format!("  - regex: a+\n    tag_name: {name}\n")).collect();
            format!("stats_config:\n  use_all_default_tags: true\n  stats_tags:\n{entries}layered_runtime: {{}}\n")
        };
        assert_eq!(
            without_metric_labels(&bootstrap(&["to_zone", "priority"])),
            "stats_config:\n  use_all_default_tags: true\nlayered_runtime: {}\n"
        );
        let own = bootstrap(&["to_zone", "tenant"]);
        assert_eq!(without_metric_labels(&own), own);
    }

    #[test]
    fn only_known_variables_are_expanded() {
        let variables = BTreeMap::from([("POD".to_owned(), "a".to_owned())]);
        assert_eq!(expand("--node $(POD) $(OTHER)", &variables), "--node a $(OTHER)");
    }
}
