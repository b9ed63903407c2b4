//! The backends and certificates that a scenario declares.

use indexmap::IndexMap;
use serde_json::Value;

use crate::model::backend::{self, BackendPort, Behavior, KeyPair};

/// A backend that a step names.
#[derive(Clone, Debug, PartialEq)]
pub struct BackendRef {
    /// Its key under `backends`.
    pub name: String,
    pub namespace: String,
    pub service: String,
    pub replicas: u32,
}

/// An entry under `backends`.
pub(super) struct Backend {
    pub id: BackendRef,
    pub ports: Vec<BackendPort>,
    pub sans: Vec<String>,
    pub behavior: Behavior,
    pub plain_paths: bool,
    pub authority: Option<String>,
}

impl Backend {
    pub fn uses_tls(&self) -> bool {
        self.ports.iter().any(|port| port.protocol.uses_tls())
    }
}

/// An entry under `certificates`.
pub(super) struct Certificate {
    /// Its key under `certificates`.
    pub name: String,
    pub namespace: String,
    pub secret: String,
    pub hosts: Vec<String>,
    /// The common name, if it is for a client.
    pub client: Option<String>,
    pub authority: Option<String>,
}

/// Whose certificate is meant, by the key under `backends` or `certificates`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Holder {
    Backend(String),
    Certificate(String),
}

impl Holder {
    pub fn name(&self) -> &str {
        let (Self::Backend(name) | Self::Certificate(name)) = self;
        name
    }
}

/// What has to exist before the first step.
#[derive(Default)]
pub struct Materials {
    pub backends: Vec<backend::Backend>,
    /// The certificates' Secrets, and a ConfigMap for each CA in every namespace.
    pub objects: Vec<Value>,
    /// The sandbox's CA certificate, as PEM.
    pub(super) authority: String,
    pub(super) pairs: IndexMap<Holder, KeyPair>,
}
