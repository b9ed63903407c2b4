//! A scenario as the runner walks it: valid, with its manifests read and every name resolved.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::features::Feature;
use super::judge::{Conditions, Shape};
use super::matcher::Matcher;
use super::request::RequestStep;
use super::source::Source;
use crate::backend::BackendPort;
use crate::error::Result;
use crate::finding::Location;
use crate::k8s::ObjectRef;

#[derive(Clone)]
pub struct Scenario {
    pub suite: String,
    pub name: String,
    pub file: String,
    pub needs: Vec<&'static Feature>,
    /// An `EnvoyGateway` document to merge over the sandbox's own.
    pub controller: Option<Value>,
    /// Without a controller it is skipped.
    pub needs_controller: bool,
    /// It changes the controller's settings, or objects outside its own namespaces.
    pub runs_alone: bool,
    /// Its file holds other scenarios too.
    pub shares_file: bool,
    pub(super) source: Source,
    /// Which document of its file it is.
    pub(super) document: usize,
}

impl Scenario {
    /// The scenario with `namespace` as `${ns}`. Its other namespaces begin with that name.
    pub fn script(&self, namespace: &str) -> Result<Script> {
        super::build::script(self, namespace)
    }

    /// The user's files that it was read from, itself first. A built-in scenario has none.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.source.inputs()
    }
}

pub struct Script {
    /// All that have to be created, `${ns}` first.
    pub namespaces: Vec<String>,
    pub steps: Vec<Step>,
    pub(super) backends: Vec<Backend>,
    pub(super) certificates: Vec<Certificate>,
    /// The names of the scenario's own certificate authorities.
    pub(super) authorities: Vec<String>,
}

pub struct Step {
    pub line: u32,
    pub verb: &'static str,
    /// The line as it stands in the file, unless it could hold a Secret's data.
    pub text: String,
    /// For the report.
    pub expected: Value,
    pub timeout: Option<Duration>,
    /// How long to wait before it.
    pub after: Option<Duration>,
    pub action: Action,
}

pub enum Action {
    Apply(Vec<Manifest>),
    Delete(Vec<ObjectRef>),
    Get {
        object: ObjectRef,
        expect: Shape,
    },
    Status {
        object: ObjectRef,
        expect: Conditions,
    },
    /// A dry run of creating each object must succeed, and what the server would store must fit `expect`.
    Admit {
        objects: Vec<Manifest>,
        expect: Shape,
    },
    /// A dry run of creating each object must be refused for its content. A missing CRD is no such refusal.
    Reject {
        objects: Vec<Manifest>,
        message: Option<Matcher>,
    },
    Send(Box<RequestStep>),
}

/// An object with its namespace filled in, unless its kind is cluster-wide. Its `apiVersion` may be only a group.
#[derive(Clone)]
pub struct Manifest {
    pub value: Value,
    pub location: Location,
}

/// A backend that a step names.
#[derive(Clone, Debug, PartialEq)]
pub struct BackendRef {
    /// Its key under `backends`.
    pub name: String,
    pub namespace: String,
    pub service: String,
    pub replicas: u32,
}

pub(super) struct Backend {
    pub id: BackendRef,
    pub ports: Vec<BackendPort>,
    pub sans: Vec<String>,
    pub authority: Option<String>,
}

impl Backend {
    pub fn uses_tls(&self) -> bool {
        self.ports.iter().any(|port| port.protocol.uses_tls())
    }
}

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
