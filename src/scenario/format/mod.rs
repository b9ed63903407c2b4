//! A scenario file as it is written. The comments on the fields become the JSON Schema's descriptions.

mod expect;
mod manifests;
mod schema;
mod stand_ins;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use super::shapes::{Names, Scalar, Switch, TextOr, Time};
use crate::model::backend::Protocol;
pub use expect::{Condition, ExpectedAnswer, Received, Refusal, Took};
pub use manifests::ManifestOptions;
pub use schema::schema;
pub use stand_ins::{Behavior, Login, Token};

/// Each verb, with the keys that may stand beside it.
#[rustfmt::skip]
pub const VERBS: [(&str, &[&str]); 13] = [
    ("apply", &["namespace", "after", "timeout"]),
    ("delete", &["namespace", "timeout"]),
    ("get", &["expect", "namespace", "timeout"]),
    ("status", &["expect", "namespace", "parent", "listener", "timeout"]),
    ("admit", &["expect", "namespace", "timeout"]),
    ("reject", &["expect", "namespace", "timeout"]),
    ("configure", &["behavior"]),
    ("http", &[
        "expect", "via", "headers", "body", "respond", "session", "token", "login", "clientCertificate", "tlsVersion",
        "alpn", "proxyProtocol", "requests", "timeout",
    ]),
    ("grpc", &[
        "expect", "via", "headers", "session", "token", "clientCertificate", "tlsVersion", "alpn", "proxyProtocol",
        "requests", "timeout",
    ]),
    ("websocket", &[
        "expect", "via", "headers", "token", "login", "clientCertificate", "tlsVersion", "proxyProtocol", "requests",
        "timeout",
    ]),
    ("tls", &["expect", "via", "clientCertificate", "tlsVersion", "alpn", "proxyProtocol", "requests", "timeout"]),
    ("tcp", &["expect", "via", "proxyProtocol", "requests", "timeout"]),
    ("udp", &["expect", "via", "requests", "timeout"]),
];

/// Steps that change a cluster and check what it does.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "gatelab scenario")]
pub struct Scenario {
    /// What the scenario shows, for reports and --filter.
    pub name: String,
    /// Features without which the scenario is skipped.
    #[serde(default)]
    #[schemars(schema_with = "schema::needs")]
    pub needs: Names,
    /// Your own manifests, relative to this file. They are deployed as `gatelab check` does it, before the first step.
    #[serde(default, rename = "manifests")]
    #[schemars(schema_with = "manifests::schema")]
    _manifests: serde::de::IgnoredAny,
    /// Settings for the controller: an EnvoyGateway document, or the path of one.
    #[schemars(extend("type" = ["string", "object"]))]
    pub controller: Option<Value>,
    /// Echo servers, each behind a Service of its name.
    #[serde(default)]
    pub backends: IndexMap<String, Backend>,
    /// Certificates, each in a TLS Secret of its name.
    #[serde(default)]
    pub certificates: IndexMap<String, Certificate>,
    pub steps: Vec<Step>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Backend {
    /// What it speaks. Default: http.
    pub protocol: Option<Protocol>,
    /// The Service's port. Default: 443 for https, grpcs and tls, else 80.
    pub port: Option<u16>,
    /// Several ports, in place of `protocol` and `port`.
    pub ports: Option<Vec<Port>>,
    /// NAME puts it in ${ns.NAME}. Default: ${ns}.
    pub namespace: Option<String>,
    /// The Service's name. Default: the backend's key.
    pub service: Option<String>,
    /// How many servers answer. Default: 1.
    pub replicas: Option<u32>,
    /// The host name in its certificate. Default: the Service's DNS names.
    pub hostname: Option<String>,
    /// More host names and URIs for its certificate.
    #[serde(default)]
    pub sans: Names,
    /// An authority of the scenario's own that signs its certificate, in place of the sandbox's.
    pub ca: Option<String>,
    /// The parts that it plays besides the echo: authorizer, processor, token issuer.
    pub behavior: Option<Behavior>,
    /// True gives every request the echo, even under /status/, /retry/ and /health.
    #[serde(default)]
    pub plain_paths: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Port {
    /// Default: the protocol and the port, such as http-8080.
    pub name: Option<String>,
    pub port: u16,
    #[serde(default)]
    pub protocol: Protocol,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    /// The host names that it is for.
    #[serde(default)]
    pub hosts: Names,
    /// NAME puts its Secret in ${ns.NAME}. Default: ${ns}.
    pub namespace: Option<String>,
    /// The Secret's name. Default: the certificate's key.
    pub secret: Option<String>,
    /// True, or a common name, makes it a client's certificate.
    #[serde(default)]
    pub client: Switch,
    /// NAME has it signed by an authority of the scenario's own, published in ConfigMap NAME. True makes this entry
    /// such an authority.
    #[serde(default)]
    pub ca: Switch,
}

/// One verb, with the keys that go with it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(transform = schema::by_verb)]
pub struct Step {
    /// Creates or changes objects: a path relative to this file, an object, or a list of either.
    pub apply: Option<Value>,
    /// Deletes objects: Kind/name, a manifest, or a list of either.
    pub delete: Option<Value>,
    /// Reads Kind/name as it is stored.
    pub get: Option<String>,
    /// Reads the conditions of Kind/name.
    pub status: Option<String>,
    /// The API server would create these objects. Nothing is stored.
    pub admit: Option<Value>,
    /// The API server would refuse each of these objects.
    pub reject: Option<Value>,
    /// Sends a request, such as `GET https://shop.test/cart`.
    pub http: Option<String>,
    /// Calls HOST:PORT/package.Service/Method with an empty message.
    pub grpc: Option<String>,
    /// Connects to HOST:PORT with TLS.
    pub tls: Option<String>,
    /// Connects to HOST:PORT.
    pub tcp: Option<String>,
    /// Opens a WebSocket, such as `wss://shop.test/chat`, and sends a message there and back.
    pub websocket: Option<String>,
    /// Sends a datagram to HOST:PORT.
    pub udp: Option<String>,
    /// Gives the backend of this name another `behavior`.
    pub configure: Option<String>,
    /// The parts that the backend plays from now on, in place of its earlier ones.
    pub behavior: Option<Behavior>,
    /// What must hold.
    pub expect: Option<Value>,
    /// How long to wait for an object to fit or a backend to become available, in place of --timeout.
    pub timeout: Option<Time>,
    /// How long to wait before applying. Age settles conflicts, and Kubernetes counts it in whole seconds.
    pub after: Option<Time>,
    /// NAME means ${ns.NAME}: where the objects are, unless they say.
    pub namespace: Option<String>,
    /// Only the conditions for this parent: NAME or NAMESPACE/NAME.
    pub parent: Option<String>,
    /// Only the conditions for this listener.
    pub listener: Option<String>,
    /// The Gateway to send through: NAME or NAMESPACE/NAME.
    pub via: Option<String>,
    /// How many requests to send: exactly so many, in order, each of which must fit `expect`.
    #[schemars(range(min = 1, max = 10_000))]
    pub requests: Option<usize>,
    /// The request's headers.
    #[serde(default)]
    pub headers: IndexMap<String, Scalar>,
    /// The request's body.
    pub body: Option<Scalar>,
    /// Makes the backend slow or failing, or shapes its answer.
    pub respond: Option<Respond>,
    /// Where the gateway puts the session's value, which later requests send back.
    pub session: Option<Session>,
    /// A key under `certificates` to present to the gateway.
    pub client_certificate: Option<String>,
    /// A JSON Web Token to send.
    pub token: Option<Token>,
    /// Logs in by OpenID Connect first, and sends the session's cookies.
    pub login: Option<Login>,
    /// The client's IP address, given in a PROXY protocol header.
    pub proxy_protocol: Option<String>,
    /// The only TLS version to offer: 1.2 or 1.3.
    pub tls_version: Option<Scalar>,
    /// The protocols to offer in the TLS handshake.
    pub alpn: Option<Names>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Respond {
    /// How long the backend waits. With `failFirst`, only the failing tries wait.
    pub delay: Option<Time>,
    /// How many tries of a request fail before one is answered.
    pub fail_first: Option<u32>,
    /// The status of a failing try. Default: 503. Without `failFirst`, every try fails.
    pub status: Option<u16>,
    /// The length to which the backend pads its answer.
    pub body_bytes: Option<usize>,
    /// The Content-Type of its answer.
    pub content_type: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Session {
    Cookie(String),
    Header(String),
}
