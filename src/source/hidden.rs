//! Notices routes that cannot be read as they stand, so that a check never passes over them in silence.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::line_of;
use crate::finding::{Code, Finding, Location};
use crate::k8s::{Object, ObjectRef, field};
use crate::yaml::Document;

static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"gateway\.(networking\.(x-)?k8s|envoyproxy)\.io/v|kind"?: *"?(HTTP|GRPC|TLS|TCP|UDP)Route\b|parentRefs"#;
    Regex::new(pattern).expect("it is valid")
});

pub enum Hidden<'a> {
    Template,
    Values,
    Chart,
    Encrypted,
    Unused,
    Remote(&'a str),
}

impl Hidden<'_> {
    pub fn finding(&self, at: &Location) -> Finding {
        let file = &at.file;
        let (message, render) = match self {
            Self::Template => (format!("{file} is a template"), "helm template CHART"),
            Self::Values => (format!("{file} describes routes in values for a chart"), "helm template CHART -f VALUES"),
            Self::Chart => (format!("{file} inflates a Helm chart"), "kubectl kustomize --enable-helm FOLDER"),
            Self::Encrypted => (format!("{file} is encrypted by SOPS"), "sops decrypt FILE"),
            Self::Remote(base) => {
                (format!("{file} needs {base}, which is not fetched offline"), "kubectl kustomize FOLDER")
            }
            Self::Unused => {
                let message = format!("the kustomization beside {file} leaves it out, so it was not checked");
                return Finding::new(Code::NotRendered, message, "add it to `resources`, or name the file itself")
                    .at(at);
            }
        };
        let remedy = format!("pipe the rendered YAML to `gatelab check -`, as in `{render} | gatelab check -`");
        Finding::new(Code::NotRendered, format!("{message}, so its routes were not checked"), remedy).at(at)
    }
}

/// Where a file first speaks of Gateway API.
pub fn in_text(file: &str, text: &str) -> Option<Location> {
    MENTION.find(text).map(|found| line_of(file, text, found.start()))
}

/// Braces alone prove nothing: an ExternalSecret or an alert rule beside a route has them too.
pub fn is_template(file: &Path, text: &str, parsed: Option<&[Document]>) -> bool {
    if !text.contains("{{") && !text.contains("{%") {
        return false;
    }
    let in_chart =
        file.ancestors().any(|folder| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").exists());
    let templated = |document: &Document| {
        let fields = ["metadata.name", "metadata.namespace", "spec.gatewayClassName", "spec.hostnames[]"];
        let mut values = fields.iter().flat_map(|pattern| field::values(&document.value, pattern));
        document.value.group().starts_with("gateway.")
            && values.any(|value| value.is_object() || value.as_str().is_some_and(|text| text.contains("{{")))
    };
    in_chart || parsed.map_or_else(|| is_broken_by_actions(text), |documents| documents.iter().any(templated))
}

/// Whether a template's actions are why a text is not YAML. One in a comment or a string excuses no other mistake.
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
    crate::yaml::documents("", &ACTION.replace_all(text, "x")).is_ok()
}

pub fn is_encrypted(document: &Value) -> bool {
    let sealed = |(key, value): (&String, &Value)| key != "sops" && value.to_string().contains("ENC[");
    document.get("sops").is_some() && document.as_object().is_some_and(|map| map.iter().any(sealed))
}

pub fn in_document(document: &Document) -> Option<Finding> {
    let holders = ["", "HelmRelease", "HelmChart", "HelmChartConfig", "Application", "ApplicationSet", "ConfigMap"];
    let field = in_values(Some(&document.value).filter(|value| holders.contains(&value.kind()))?, "")?;
    let finding = Hidden::Values.finding(&document.locate(&field)).field(field);
    Some(if document.value.kind().is_empty() { finding } else { finding.object(ObjectRef::of(&document.value)) })
}

/// The first field that describes a route which is not switched off.
pub fn in_values(value: &Value, path: &str) -> Option<String> {
    match value {
        Value::String(text) => text.contains("parentRefs:").then(|| path.into()),
        Value::Array(items) => items.iter().enumerate().find_map(|(i, item)| in_values(item, &format!("{path}[{i}]"))),
        Value::Object(_) if value["enabled"] == false => None,
        Value::Object(map) => map.iter().find_map(|(key, value)| {
            let path = field::join(path, key);
            let named = ["httproute", "grpcroute", "route"].contains(&key.to_lowercase().as_str());
            let routed = key == "parentRefs" || (named && (value["hostnames"].is_array() || value["enabled"] == true));
            if routed && value["enabled"] != false { Some(path) } else { in_values(value, &path) }
        }),
        _ => None,
    }
}
