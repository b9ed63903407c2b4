//! The access log through which Envoy says which route took a request, and what answered it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::backend::CASE_HEADER;
use crate::model::k8s::Object;

const MARK: &str = "gatelab-case ";

/// What Envoy logged of one request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    /// Envoy's name for the route, such as `httproute/shop/cart/rule/0/match/0/shop_test`. Empty if none matched.
    pub route: String,
    /// The response code details, such as `via_upstream`.
    pub details: String,
}

/// Adds gatelab's sink to the spec of an EnvoyProxy, after those that it has or the default one.
pub fn add_sink(spec: &mut Value) {
    let stdout = json!([{"type": "File", "file": {"path": "/dev/stdout"}}]);
    let text = format!("{MARK}%REQ({CASE_HEADER})% %ROUTE_NAME% %RESPONSE_CODE_DETAILS%\n");
    let mut settings = spec.items("/telemetry/accessLog/settings").to_vec();
    settings.extend(settings.is_empty().then(|| json!({"sinks": stdout})));
    let matches = [format!("'{CASE_HEADER}' in request.headers")];
    settings.push(json!({"format": {"type": "Text", "text": text}, "matches": matches, "sinks": stdout}));
    let flush = ["--file-flush-interval-msec", "20"];
    json_patch::merge(spec, &json!({"telemetry": {"accessLog": {"settings": settings}}, "extraArgs": flush}));
}

/// The entries in a proxy's log, by the value of `CASE_HEADER`.
pub fn entries(log: &str) -> HashMap<&str, LogEntry> {
    fn entry(line: &str) -> Option<(&str, LogEntry)> {
        let mut words = line.strip_prefix(MARK)?.splitn(3, ' ');
        let (id, route, details) = (words.next()?, words.next()?, words.next()?);
        Some((id, LogEntry { route: route.trim_matches('-').into(), details: details.into() }))
    }
    log.lines().filter_map(entry).collect()
}

/// How the names of a rule's routes begin.
pub fn rule_prefix(route: &Value, rule: usize) -> String {
    format!("{}/{}/{}/rule/{rule}/", route.kind().to_lowercase(), route.namespace(), route.name())
}

/// The kind in lower case, namespace, name and rule index in a name that Envoy Gateway gave a route or a cluster. All
/// the rules of a TCP route share one.
pub fn rule_of(name: &str) -> Option<(&str, &str, &str, Option<usize>)> {
    match name.split('/').collect::<Vec<&str>>()[..] {
        [kind, namespace, name, "rule", index, ..] => {
            Some((kind, namespace, name, index.split('-').next()?.parse().ok()))
        }
        _ => None,
    }
}

impl LogEntry {
    pub fn rule(&self) -> Option<(&str, &str, &str, usize)> {
        rule_of(&self.route).and_then(|(kind, namespace, name, index)| Some((kind, namespace, name, index?)))
    }
}
