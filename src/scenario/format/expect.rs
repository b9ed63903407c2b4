//! What may stand under `expect`, which depends on the verb.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Names, Time};
use crate::scenario::matcher::Matcher;

/// For the verbs that send traffic.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Answer", extend("minProperties" = 1))]
pub struct ExpectedAnswer {
    /// The HTTP status.
    pub status: Option<Matcher>,
    /// The gRPC status, such as OK or UNIMPLEMENTED.
    pub code: Option<Matcher>,
    /// The gRPC status message.
    pub message: Option<Matcher>,
    /// The reply's headers.
    #[serde(default)]
    pub headers: IndexMap<String, Matcher>,
    /// The reply's body.
    pub body: Option<Matcher>,
    /// The backend that answered; {absent: true} if the gateway answered by itself.
    pub backend: Option<Matcher>,
    /// The request as the backend saw it.
    pub received: Option<Received>,
    /// The far end refused or closed the connection before any answer. A timeout is no refusal.
    pub refused: Option<bool>,
    /// The backend or certificate whose certificate the client saw.
    pub certificate_from: Option<String>,
    /// The TLS version that the server chose: 1.2 or 1.3.
    pub tls_version: Option<Matcher>,
    /// The protocol that the server chose in the TLS handshake.
    pub alpn: Option<Matcher>,
    /// Each backend's weight among many requests.
    pub split: Option<IndexMap<String, f64>>,
    /// True: one server answers every request. False: they spread.
    pub sticky: Option<bool>,
    /// Backends that get a copy of the request.
    pub mirrored_to: Option<Names>,
    /// Backends that get no copy of the request.
    #[serde(default)]
    pub not_mirrored_to: Names,
    /// How many times the gateway tried the backend.
    pub attempts: Option<Matcher>,
    /// The time from the request to the end of its answer.
    pub took: Option<Took>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Received {
    pub method: Option<Matcher>,
    /// With the query.
    pub path: Option<Matcher>,
    pub host: Option<Matcher>,
    /// HTTP/1.1 or HTTP/2.0.
    pub protocol: Option<Matcher>,
    #[serde(default)]
    pub headers: IndexMap<String, Matcher>,
    /// The server name in the TLS handshake with the backend; absent without TLS.
    pub sni: Option<Matcher>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Took {
    pub min: Option<Time>,
    pub max: Option<Time>,
}

/// For `status`, under a condition's type.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// true, false or Unknown.
    pub status: Option<Matcher>,
    pub reason: Option<Matcher>,
    pub message: Option<Matcher>,
    /// True: the controller has reported on the object, and set no such condition.
    pub absent: Option<bool>,
}

/// For `reject`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Refusal {
    /// What the API server says.
    pub message: Matcher,
}
