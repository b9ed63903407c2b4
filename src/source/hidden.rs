//! Notices routes and policies in what cannot be read as it stands, so that a check never passes over them in silence.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;

use super::rendered::{Contents, Gap};
use super::tree::File;
use crate::model::error::Error;
use crate::model::finding::Location;
use crate::model::k8s::reference::{is_policy, is_route};
use crate::model::k8s::{Object, ObjectRef, Resource, field, is_crd};
use crate::model::yaml::Document;

static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"gateway\.(networking\.(x-)?k8s|envoyproxy)\.io/v|kind"?: *"?(HTTP|GRPC|TLS|TCP|UDP)Route(?-u:\b)|parentRefs"#;
    Regex::new(pattern).expect("it is valid")
});

/// The kinds of route and policy, as a regular expression.
const KINDS: &str = "(?:HTTP|GRPC|TLS|TCP|UDP)Route|(?:Security|BackendTraffic|ClientTraffic|EnvoyExtension|EnvoyPatch|BackendTLS)Policy";

/// The `kind` of a route or policy that is a document of its own, and not a reference.
static KIND: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r#"(?m)^kind: *["']?({KINDS})(?-u:\b)"#)).expect("it is valid"));

/// The kinds of object that can hold a chart's values or other manifests. A file of values has no kind.
const HOLDERS: [&str; 8] =
    ["", "HelmRelease", "HelmChart", "HelmChartConfig", "Application", "ApplicationSet", "ConfigMap", "ResourceSet"];

/// The groups whose objects name Gateways without making a route that lasts: ACME's solvers, and admission rules.
const NO_OPERATORS: [&str; 3] = ["cert-manager.io", "kyverno.io", "constraints.gatekeeper.sh"];

pub fn mentions_gateway_api(text: &str) -> bool {
    MENTION.is_match(text)
}

/// Whether a text, which may be a template, has an object of Gateway API or Envoy Gateway of any kind.
pub fn has_an_object(text: &str) -> bool {
    text.lines().any(|line| line.starts_with("apiVersion: gateway."))
}

/// Where a file first mentions Gateway API.
pub fn first_mention(file: &File) -> Option<Location> {
    MENTION.find(&file.text).map(|found| file.at(found.start()))
}

/// What a file holds, as far as can be told without rendering it.
pub fn in_file(file: &File) -> Contents {
    let mut contents = Contents::default();
    if !mentions_gateway_api(&file.text) {
        return contents;
    }
    if let Ok(objects) = file.objects(&file.at(0))
        && !is_template(file, file.documents().ok())
    {
        for object in objects {
            contents.add(in_object(&object.value, &file.name));
        }
    } else {
        for found in KIND.captures_iter(&file.text) {
            contents.count(&found[1], &file.name);
        }
    }
    contents
}

pub fn in_files<'a>(files: impl Iterator<Item = &'a Arc<File>>) -> Contents {
    let mut contents = Contents::default();
    files.for_each(|file| contents.add(in_file(file)));
    contents
}

/// The routes and policies that an object is or describes. A policy without a readable name is said to be in `place`.
pub fn in_object(object: &Value, place: &str) -> Contents {
    let mut contents = Contents::default();
    // A scenario's routes are a test's, and are not deployed.
    if object.kind().is_empty() && object["name"].is_string() && object["steps"].is_array() {
        return contents;
    }
    let is_ours = object.group().starts_with("gateway.") || object.text("/apiVersion").starts_with("ENC[");
    if is_ours && is_route(object.kind()) {
        contents.routes = 1;
    } else if is_ours && is_policy(object.kind()) {
        let is_readable = !object.name().contains("ENC[") && !object.name().contains("${");
        contents.policies.push(if is_readable {
            ObjectRef::of(object).to_string()
        } else {
            format!("a {} in {place}", object.kind())
        });
    } else if is_encrypted(object) && object.kind().starts_with("ENC[") {
        // SOPS leaves the keys readable.
        contents.routes = usize::from(field::has(object, "spec.parentRefs"));
        let has_target =
            ["targetRef", "targetRefs", "targetSelectors"].iter().any(|key| object["spec"].get(key).is_some());
        if has_target {
            contents.policies.push(format!("a policy in {place}"));
        }
    } else if HOLDERS.contains(&object.kind()) {
        let routes = routes_in_values(object, "");
        contents.routes = routes.len();
        contents.names.extend(routes.iter().filter_map(|route| route.rsplit('.').next()).map(String::from));
        policies_in_values(object, &mut |kind| contents.policies.push(format!("a {kind} in {place}")));
    } else if !is_ours && !is_crd(object) && !NO_OPERATORS.contains(&object.group()) {
        contents.routes = parents_in(&object["spec"]);
    }
    if contents.routes > 0 {
        contents.names.push(object.name().into());
    }
    contents
}

/// How many routes on a Gateway are described within an object of another project, whose operator will make them.
fn parents_in(value: &Value) -> usize {
    let is_gateway =
        |parent: &Value| parent["name"].is_string() && ["", "Gateway", "ListenerSet"].contains(&parent.kind());
    match value {
        Value::Object(_) if value["enabled"] == false => 0,
        Value::Object(_) if value.items("/parentRefs").iter().any(is_gateway) => 1,
        Value::Object(map) => map.values().map(parents_in).sum(),
        Value::Array(items) => items.iter().map(parents_in).sum(),
        _ => 0,
    }
}

/// The routes and policies that a file in another language defines, such as Terraform or jsonnet. A `kind` counts if an
/// `apiVersion` of ours is near it, since otherwise it is that of a reference.
pub fn in_program(file: &File) -> Contents {
    static ANY_KIND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!(r#"kind["']?\s*[:=]\s*["']?({KINDS})(?-u:\b)"#)).expect("it is valid"));
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"api_?[vV]ersion.*(gateway|Gateway|\{\{)").expect("it is valid"));
    let mut contents = Contents::default();
    if !mentions_gateway_api(&file.text) {
        return contents;
    }
    let lines: Vec<&str> = file.text.lines().collect();
    for (index, line) in lines.iter().enumerate() {
        let near = &lines[index.saturating_sub(2)..lines.len().min(index + 3)];
        if let Some(found) = ANY_KIND.captures(line).filter(|_| near.iter().any(|line| VERSION.is_match(line))) {
            contents.count(&found[1], &file.name);
        }
    }
    if contents.is_empty() {
        contents.routes = file.text.matches("parentRefs").count();
    }
    contents
}

/// The fields of a chart's values that each describe a route which is not switched off.
pub fn routes_in_values(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::String(text) => vec![path.into(); text.matches("parentRefs:").count()],
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| routes_in_values(item, &format!("{path}[{index}]")))
            .collect(),
        Value::Object(_) if value["enabled"] == false => Vec::new(),
        Value::Object(map) if map.contains_key("parentRefs") || map.contains_key("parentRef") => vec![path.into()],
        Value::Object(map) => {
            let inner = map.iter().flat_map(|(key, value)| routes_in_values(value, &field::join(path, key)));
            let inner: Vec<String> = inner.collect();
            if inner.is_empty() && looks_like_route(value, path) { vec![path.into()] } else { inner }
        }
        _ => Vec::new(),
    }
}

/// Whether a mapping without `parentRefs` describes a route, going by its own key or its parent's.
fn looks_like_route(value: &Value, path: &str) -> bool {
    let is_route_key =
        |key: &str| ["httproute", "httproutes", "grpcroute", "route", "routes"].contains(&key.to_lowercase().as_str());
    let mut keys = path.rsplit('.');
    if keys.next().is_some_and(is_route_key) {
        value["hostnames"].is_array() || value["enabled"] == true
    } else {
        keys.next().is_some_and(is_route_key) && value["hostnames"].is_array()
    }
}

fn policies_in_values(value: &Value, found: &mut impl FnMut(&str)) {
    match value {
        Value::String(text) => {
            for kind in KIND.captures_iter(text).filter(|kind| is_policy(&kind[1])) {
                found(&kind[1]);
            }
        }
        Value::Array(items) => {
            for item in items {
                policies_in_values(item, found);
            }
        }
        Value::Object(_) if value["enabled"] == false => {}
        Value::Object(_) if is_policy(value.kind()) && value.group().starts_with("gateway.") => found(value.kind()),
        Value::Object(map) => {
            for (key, inner) in map {
                if key == "securityPolicy" && inner["enabled"] == true {
                    found("SecurityPolicy")
                } else {
                    policies_in_values(inner, found)
                }
            }
        }
        _ => {}
    }
}

/// The gap to report for an object that describes routes or policies, and that nothing renders.
pub fn unrendered(resource: &Resource) -> Option<Gap> {
    let object = &resource.value;
    let is_encrypted = is_encrypted(object);
    let is_empty = in_object(object, "").is_empty();
    // Locating an object is slow, so that waits until there is a gap to report.
    let contents = || in_object(object, &resource.locate("").file);
    let is_set = (object.group(), object.kind()) == ("fluxcd.controlplane.io", "ResourceSet");
    if is_set && (!is_empty || object["spec"].to_string().contains("toolkit.fluxcd.io/")) {
        let subject = format!("the ResourceSet {}", object.name());
        let error = Error::input("gatelab does not render the Flux Operator's ResourceSets");
        return Some(Gap::new(subject, resource.locate(""), error).holding(contents()).made_of(object));
    }
    if is_empty && !(is_encrypted && object.group().starts_with("gateway.")) {
        return None;
    }
    let at = match routes_in_values(object, "").first() {
        Some(field) if !is_encrypted => resource.locate(field),
        _ => resource.locate(""),
    };
    if !is_encrypted && !HOLDERS.contains(&object.kind()) {
        let error = Error::input("a route that an operator makes exists only in the cluster")
            .help("to check it, add that route to the input, as `kubectl get -o yaml` prints it");
        let contents = Contents { namespace: object.namespace().into(), ..contents() };
        return Some(Gap {
            is_source: false,
            ..Gap::new(ObjectRef::of(object), at, error).holding(contents).made_of(&object["spec"])
        });
    }
    let error = if is_encrypted {
        Error::input("encrypted by SOPS")
            .help("pipe it decrypted to `gatelab check -`, as in `sops decrypt FILE | gatelab check . -`")
    } else {
        Error::input("routes inside other YAML, such as values for a chart that nothing here names")
            .help("name the chart's folder and pass --values FILE, or pipe the rendered YAML to `gatelab check -`")
    };
    Some(Gap {
        is_source: false,
        is_provisional: !is_encrypted,
        ..Gap::new(at.file.clone(), at, error).holding(contents())
    })
}

/// Whether a file is a template. Braces alone prove nothing: an ExternalSecret or an alert rule has them too.
pub fn is_template(file: &File, parsed: Option<&[Document]>) -> bool {
    if !file.text.contains("{{") && !file.text.contains("{%") {
        return false;
    }
    let mut folders = file.path.ancestors();
    let in_chart = folders.any(|folder| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").exists());
    let templated = |document: &Document| {
        let fields = ["metadata.name", "metadata.namespace", "spec.gatewayClassName", "spec.hostnames[]"];
        let mut values = fields.iter().flat_map(|pattern| field::values(&document.value, pattern));
        document.value.group().starts_with("gateway.")
            && values.any(|value| value.is_object() || value.as_str().is_some_and(|text| text.contains("{{")))
    };
    in_chart || parsed.map_or_else(|| is_broken_by_actions(&file.text), |documents| documents.iter().any(templated))
}

/// Whether template actions are the reason that a text is not YAML. An action in a comment or a string is not.
fn is_broken_by_actions(text: &str) -> bool {
    static ACTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{.*?\}\}").expect("it is valid"));
    static STRUCTURAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^(- +)*([^#"'\s][^#"']*?: +\[?)?\{[{%]"#).expect("it is valid"));
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[:-] +[|>][-+\d]*\s*$").expect("it is valid"));
    let mut block = None;
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let indent = line.len() - line.trim_start().len();
        if block.is_none_or(|outer| indent <= outer) {
            block = BLOCK.is_match(line).then_some(indent);
            if STRUCTURAL.is_match(line.trim_start()) {
                return true;
            }
        }
    }
    crate::model::yaml::documents("", &ACTION.replace_all(text, "x")).is_ok()
}

pub fn is_encrypted(document: &Value) -> bool {
    let sealed = |(key, value): (&String, &Value)| key != "sops" && value.to_string().contains("ENC[");
    document.get("sops").is_some() && document.as_object().is_some_and(|map| map.iter().any(sealed))
}
