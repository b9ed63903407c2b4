//! What gatelab asks a provider to run behind a Service: upstream's echo-basic, or a server that answers like it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// On every backend's Service and pods, with the backend's name as its value.
pub const BACKEND_LABEL: &str = "gatelab/backend";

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
}

impl Protocol {
    pub const ALL: [Self; 7] = [Self::Http, Self::H2c, Self::Https, Self::Grpc, Self::Grpcs, Self::Tcp, Self::Tls];

    /// The port in the backend's pod. They differ so that one pod can speak every protocol.
    pub fn target_port(self) -> u16 {
        match self {
            Self::Http => 3000,
            Self::H2c => 3001,
            Self::Grpc => 3002,
            Self::Tcp => 3003,
            Self::Https => 8443,
            Self::Grpcs => 8444,
            Self::Tls => 8445,
        }
    }

    pub fn uses_tls(self) -> bool {
        matches!(self, Self::Https | Self::Grpcs | Self::Tls)
    }
}

/// A certificate and its key, as PEM. It has no `Debug`, so that a key cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct KeyPair {
    pub certificate: String,
    pub key: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Backend {
    pub namespace: String,
    /// The Service's name, which replies give as `service`.
    pub name: String,
    pub ports: Vec<BackendPort>,
    pub replicas: u32,
    /// Needed where a port uses TLS.
    pub certificate: Option<KeyPair>,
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

    pub fn service(&self) -> Value {
        let ports = self.ports.iter().map(|port| {
            let mut entry = json!({"name": port.name, "port": port.port, "targetPort": port.protocol.target_port()});
            if port.protocol == Protocol::H2c {
                entry["appProtocol"] = "kubernetes.io/h2c".into();
            }
            entry
        });
        json!({
            "apiVersion": "v1", "kind": "Service",
            "metadata": {"name": self.name, "namespace": self.namespace, "labels": {BACKEND_LABEL: self.name}},
            "spec": {"selector": {BACKEND_LABEL: self.name}, "ports": ports.collect::<Vec<Value>>()},
        })
    }
}

/// The Secret that holds a backend's certificate, where backends are pods.
pub fn secret_name(backend: &str) -> String {
    format!("gatelab-backend-{backend}")
}
