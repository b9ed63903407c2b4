//! What gatelab asks a provider to run behind a Service: a stand-in server of its own, or upstream's echo-basic.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// On every backend's Service and pods, with the backend's name as its value.
pub const BACKEND_LABEL: &str = "gatelab/backend";

/// The address of the stand-in servers that belong to no backend: rate limits and DNS. The replicas' follow it.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 2);

/// The request header that carries a `Steering`.
pub const STEERING_HEADER: &str = "x-gatelab-backend";

/// The request header whose value a stand-in server writes in its log.
pub const CASE_HEADER: &str = "x-gatelab-case";

/// In the echo of a request that has `Steering::id` or `fail_first`: 1 for the gateway's first attempt, and so on.
pub const ATTEMPT_HEADER: &str = "x-gatelab-attempt";

/// In the echo of a request that has a body: its length.
pub const BODY_BYTES_HEADER: &str = "x-gatelab-body-bytes";

/// In the echo of a connection that began with a PROXY protocol header: its version and client, as in `V2 192.0.2.7`.
pub const PROXY_PROTOCOL_HEADER: &str = "x-gatelab-proxy-protocol";

/// In the echo of a TLS connection whose client showed a certificate.
pub const CLIENT_CERTIFICATE_HEADER: &str = "x-gatelab-client-certificate";

/// The query parameter that holds for how many milliseconds a stand-in authorizer or processor waits. It cannot be a
/// header, since an authorizer is sent only the headers that its policy lists.
pub const DELAY_PARAMETER: &str = "gatelab-delay";

/// The replica that fails every health check, where `Behavior::health_checks` has any.
pub const UNHEALTHY_REPLICA: u32 = 0;

/// The first of the ports on which a replica takes the connections that it hands over.
const FIRST_HANDOVER_PORT: u16 = 4000;

/// The header that the stand-in external processor adds, with the value `seen`.
pub const EXT_PROC_HEADER: &str = "x-gatelab-ext-proc";

/// Where `Authorizer::Redirect` sends a client.
pub const LOGIN_PAGE: &str = "https://login.gatelab.test/";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Http,
    H2c,
    Https,
    Grpc,
    /// gRPC over TLS.
    Grpcs,
    Tcp,
    Tls,
    Udp,
}

impl Protocol {
    pub const OVER_TCP: [Self; 7] = [Self::Http, Self::H2c, Self::Https, Self::Grpc, Self::Grpcs, Self::Tcp, Self::Tls];

    /// The port in the backend's pod. They differ so that one pod can speak every protocol.
    pub fn target_port(self) -> u16 {
        match self {
            Self::Http => 3000,
            Self::H2c => 3001,
            Self::Grpc => 3002,
            Self::Tcp => 3003,
            Self::Udp => 3004,
            Self::Https => 8443,
            Self::Grpcs => 8444,
            Self::Tls => 8445,
        }
    }

    /// The `protocol` of a Service's port.
    pub fn transport(self) -> &'static str {
        if self == Self::Udp { "UDP" } else { "TCP" }
    }

    pub fn uses_tls(self) -> bool {
        matches!(self, Self::Https | Self::Grpcs | Self::Tls)
    }
}

/// A certificate and its key, as PEM. It has no `Debug`, so that a key cannot reach a log.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyPair {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Backend {
    pub namespace: String,
    /// The Service's name, which replies give as `service`.
    pub name: String,
    pub ports: Vec<BackendPort>,
    pub replicas: u32,
    /// Needed where a port uses TLS.
    pub certificate: Option<KeyPair>,
    /// Every request gets the echo: echo-basic's own paths and parameters (`/status/`, `?delay=`) mean nothing.
    pub plain_paths: bool,
    /// The Service's ports whose connections are not answered here, but handed over to `serve`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handed_over: Vec<u16>,
    /// The zone of each replica, if they have zones.
    #[serde(skip)]
    pub zones: Vec<String>,
    /// The Service's.
    #[serde(skip)]
    pub labels: BTreeMap<String, String>,
}

/// Where a running backend is reached.
#[derive(Clone, Debug)]
pub struct Addresses {
    /// The Service's cluster IP, which takes the Service's own ports.
    pub service: IpAddr,
    /// Each takes `Protocol::target_port`.
    pub replicas: Vec<IpAddr>,
}

/// The parts that a stand-in server plays besides the echo.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Behavior {
    pub authorizer: Authorizer,
    /// What it adds to a request that it allows as an external authorizer.
    pub add_headers: Vec<(String, String)>,
    /// Paths that serve `credentials::jwks`.
    pub jwks_paths: Vec<String>,
    /// Paths that are an OpenID Connect token endpoint. With one, discovery and authorization are served too.
    pub token_paths: Vec<String>,
    /// The active health checks that it passes. It fails all others, unless there are none here.
    #[serde(default)]
    pub health_checks: Vec<HealthCheck>,
}

/// One of Envoy's active health checks, and an answer that passes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HealthCheck {
    pub method: String,
    pub path: String,
    pub host: Option<String>,
    pub status: u16,
    pub body: String,
}

/// The verdict of a stand-in server as an external authorizer or processor. An HTTP check looks like any other
/// request, so the verdict holds for all that the backend is sent. A refusal's body is `{"checked": REQUEST}`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Authorizer {
    #[default]
    Allow,
    /// Answers 403.
    Deny,
    /// Answers 302, to a login page.
    Redirect,
    /// Resets the request.
    Down,
}

/// How a stand-in server is to answer one request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Steering {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// Only this replica answers with `status`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<u32>,
    /// Before every attempt's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_ms: Option<u64>,
    /// How many attempts fail. They are counted by `id` and `x-request-id`, so each request through Envoy starts anew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_first: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The status of a failed attempt, or 0 for a reset. The default is 503.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_with: Option<u16>,
    /// The body is padded with spaces to this length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
}

impl Steering {
    pub fn header(&self) -> (String, String) {
        (STEERING_HEADER.into(), json!(self).to_string())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackendPort {
    pub name: String,
    pub port: u16,
    pub protocol: Protocol,
}

impl Backend {
    /// The name of a replica, which replies give as `pod`.
    pub fn pod_name(&self, replica: u32) -> String {
        format!("{}-{replica}", self.name)
    }

    /// The number in a replica's name.
    pub fn replica_of(pod: &str) -> Option<u32> {
        pod.rsplit_once('-')?.1.parse().ok()
    }

    pub fn hands_over(&self, port: &BackendPort) -> bool {
        port.protocol != Protocol::Udp && self.handed_over.contains(&port.port)
    }

    /// As `target_port`, in the stand-in servers. Envoy Gateway finds a Service's port by its number alone, so a UDP
    /// port has the target of its TCP twin.
    pub fn stub_port(&self, port: &BackendPort) -> u16 {
        let is_twin = |other: &&BackendPort| other.port == port.port && other.protocol != Protocol::Udp;
        self.target_port(self.ports.iter().find(is_twin).filter(|_| port.protocol == Protocol::Udp).unwrap_or(port))
    }

    /// The port in the replicas. One that is handed over has its own, since each may lead to another program.
    pub fn target_port(&self, port: &BackendPort) -> u16 {
        match self.handed_over.iter().position(|own| *own == port.port) {
            Some(index) if self.hands_over(port) => FIRST_HANDOVER_PORT + index as u16,
            _ => port.protocol.target_port(),
        }
    }

    pub fn service(&self) -> Value {
        let ports = self.ports.iter().map(|port| {
            let mut entry = json!({
                "name": port.name, "port": port.port,
                "targetPort": self.target_port(port), "protocol": port.protocol.transport(),
            });
            if port.protocol == Protocol::H2c {
                entry["appProtocol"] = "kubernetes.io/h2c".into();
            }
            entry
        });
        let mut labels = self.labels.clone();
        labels.insert(BACKEND_LABEL.into(), self.name.clone());
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"name": self.name, "namespace": self.namespace, "labels": labels},
            "spec": {"selector": {BACKEND_LABEL: self.name}, "ports": ports.collect::<Vec<Value>>()},
        })
    }
}

/// The Secret that holds a backend's certificate, where backends are pods.
pub fn secret_name(backend: &str) -> String {
    format!("gatelab-backend-{backend}")
}
