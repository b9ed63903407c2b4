//! A scenario as the runner walks it: valid, with its manifests read and every name resolved.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::declared::{Backend, BackendRef, Certificate};
use super::features::Feature;
use super::judge::{Conditions, Shape};
use super::manifests::NamedManifests;
use super::matcher::Matcher;
use super::request::RequestStep;
use super::source::Source;
use crate::model::backend::Behavior;
use crate::model::finding::Location;
use crate::model::k8s::ObjectRef;
use crate::model::secrets::Secrets;

/// A checked scenario, before it has namespaces.
#[derive(Clone)]
pub struct Scenario {
    pub suite: String,
    pub name: String,
    pub file: String,
    pub needs: Vec<&'static Feature>,
    /// An `EnvoyGateway` document to merge over the sandbox's own.
    pub controller: Option<Value>,
    /// The user's own manifests, which it tests in place of objects that it applies.
    pub manifests: Option<NamedManifests>,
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
    /// Whether it switches on global rate limits and names no store for them, which leaves them to the stand-in.
    pub fn uses_stand_in_rate_limits(&self) -> bool {
        let settings = self.controller.as_ref().map(|settings| &settings["rateLimit"]);
        settings.is_some_and(|settings| settings.is_object() && settings["backend"].is_null())
    }

    /// The user's files that it was read from, itself first. A built-in scenario has none.
    pub fn inputs(&self) -> Vec<PathBuf> {
        self.source.inputs()
    }
}

/// A scenario's steps and declarations, with the namespaces of one round filled in.
#[derive(Default)]
pub struct Script {
    /// The namespaces to create, with `${ns}` first.
    pub namespaces: Vec<String>,
    pub steps: Vec<Step>,
    pub(super) backends: Vec<Backend>,
    pub(super) certificates: Vec<Certificate>,
    /// The names of the scenario's own certificate authorities.
    pub(super) authorities: Vec<String>,
    /// The steps as they are written.
    pub(super) written: Value,
}

impl Script {
    /// The Secrets' data and the credentials in its steps and their manifests.
    pub fn secrets(&self) -> Secrets {
        let manifests = self.steps.iter().flat_map(|step| match &step.action {
            Action::Apply(objects) | Action::Admit { objects, .. } | Action::Reject { objects, .. } => &objects[..],
            _ => &[],
        });
        let mut secrets = Secrets::default();
        secrets.learn(manifests.map(|manifest| &manifest.value).chain([&self.written]).cloned().collect());
        secrets
    }
}

/// One step, with what reports say of it.
pub struct Step {
    pub line: u32,
    pub verb: &'static str,
    /// The line as it stands in the file, unless it could hold a Secret's data.
    pub text: String,
    /// What the step expects, as the report shows it.
    pub expected: Value,
    pub timeout: Option<Duration>,
    /// How long to wait before it.
    pub after: Option<Duration>,
    pub action: Action,
}

/// What a step does.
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
    Configure {
        backend: BackendRef,
        behavior: Behavior,
    },
    Send(Box<RequestStep>),
}

/// An object with its namespace filled in, unless its kind is cluster-wide. Its `apiVersion` may be only a group.
#[derive(Clone)]
pub struct Manifest {
    pub value: Value,
    pub location: Location,
}
