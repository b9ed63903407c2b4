//! The access log through which Envoy says which route took a request, and what answered it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resource_name::{ResourceName, RuleId};
use crate::model::backend::CASE_HEADER;
use crate::model::k8s::Object;
use crate::model::k8s::reference::key_of;

const MARK: &str = "gatelab-case ";

/// What Envoy logged of one request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogEntry {
    /// Envoy's name for the route, such as `httproute/shop/cart/rule/0/match/0/shop_test`. Empty if none matched.
    pub route: String,
    /// The response code details, such as `via_upstream`.
    pub details: String,
    /// The address that Envoy took the client to have.
    #[serde(default)]
    pub client: String,
}

/// Adds gatelab's sink to the spec of an EnvoyProxy, after those that it has or the default one.
pub fn add_sink(spec: &mut Value) {
    let stdout = json!([{"type": "File", "file": {"path": "/dev/stdout"}}]);
    let text = format!(
        "{MARK}%REQ({CASE_HEADER})% %DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT% %ROUTE_NAME% %RESPONSE_CODE_DETAILS%\n"
    );
    let mut settings = spec.items("/telemetry/accessLog/settings").to_vec();
    if settings.is_empty() {
        // Any setting turns the default log off, so it has to be written out.
        settings.push(json!({"sinks": stdout}));
    }
    let matches = [format!("'{CASE_HEADER}' in request.headers")];
    settings.push(json!({"format": {"type": "Text", "text": text}, "matches": matches, "sinks": stdout}));
    let flush = ["--file-flush-interval-msec", "20"];
    json_patch::merge(spec, &json!({"telemetry": {"accessLog": {"settings": settings}}, "extraArgs": flush}));
}

/// The entries in a proxy's log, by the value of `CASE_HEADER`.
pub fn entries(log: &str) -> HashMap<&str, LogEntry> {
    log.lines().filter_map(entry).collect()
}

/// One line of a proxy's log, if gatelab's sink wrote it.
pub fn entry(line: &str) -> Option<(&str, LogEntry)> {
    let mut words = line.strip_prefix(MARK)?.splitn(4, ' ');
    let id = words.next()?;
    let client = words.next()?.into();
    let route = words.next()?;
    let details = words.next()?;
    Some((id, LogEntry { route: route.trim_matches('-').into(), details: details.into(), client }))
}

/// How the names of a rule's routes begin.
pub fn rule_prefix(route: &Value, rule: usize) -> String {
    RuleId { route: key_of(route), index: Some(rule) }.prefix()
}

impl LogEntry {
    /// The rule that took the request, if one did.
    pub fn rule(&self) -> Option<RuleId> {
        ResourceName::parse(&self.route).map(|name| name.rule)
    }
}
