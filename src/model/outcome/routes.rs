//! The parts of the result tree that say where requests go: the answer of `explain`, and the map.

use serde::{Deserialize, Serialize};

use crate::model::finding::Change;

/// What one Gateway did with the request of `explain`, and why.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Explanation {
    pub request: String,
    pub listener: Cited,
    /// The match that took the request.
    pub rule: Option<Cited>,
    /// Envoy's access log says so. Otherwise `rule` is what the manifests predict.
    pub confirmed: bool,
    /// The response code details in that log.
    pub details: Option<String>,
    /// The rule's backends, with their weights.
    pub backends: Vec<String>,
    /// The nearest first.
    pub losers: Vec<Cited>,
    pub policies: Vec<Cited>,
    pub overridden: Vec<Cited>,
    /// The defaults of Envoy Gateway that bear on the request, and that people do not expect.
    pub defaults: Vec<String>,
    pub answer: Exchanged,
    /// The same request with stand-in credentials, where access control stopped it.
    pub with_credentials: Option<Exchanged>,
}

/// A field of one of the user's objects, and what there is to say of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cited {
    pub object: String,
    pub field: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub text: String,
}

impl Cited {
    /// Such as `HTTPRoute/shop/cart, k8s/cart.yaml:12`.
    pub fn source(&self) -> String {
        let place = self.file.iter().zip(self.line).map(|(file, line)| format!(", {file}:{line}"));
        format!("{}{}", self.object, place.collect::<String>())
    }
}

/// An answer, and the request as its backend received it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exchanged {
    pub status: String,
    pub headers: Vec<String>,
    /// Of an answer that the gateway gave by itself.
    pub body: String,
    pub backend: Option<String>,
    pub received_host: String,
    pub received_path: String,
    pub received_headers: Vec<String>,
}

/// One match on one host name of one Gateway.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MapEntry {
    pub host: String,
    pub gateway: String,
    /// Such as `HTTPS 443`.
    pub listeners: Vec<String>,
    pub rule: Cited,
    pub policies: Vec<Cited>,
    /// The backends with their weights, or what answers in their place.
    pub backends: Vec<String>,
    pub access: Access,
    /// How `diff` saw its requests change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// Only the earlier revision has it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
}

/// Who gets through to a rule's backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    /// A request reached a backend with no access control in its way, or in spite of it.
    Open,
    /// Access control stopped every request that it should have.
    Protected,
    /// The gateway answered by itself, as with a redirect or an error.
    NoBackend,
    /// No request showed which it is.
    #[default]
    Unknown,
}
