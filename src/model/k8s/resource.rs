//! An object as it was read or rendered, which knows the line that a user would edit to change each field.

use std::fmt::Display;
use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::Value;

use crate::model::error::Error;
use crate::model::finding::Location;
use crate::model::yaml::Document;

/// The files that an object was made from.
pub trait Origin: Send + Sync {
    /// The line behind a field of `object`, or behind the nearest part of that path that exists.
    fn locate(&self, object: &Value, field: &str) -> Location;

    /// The file whose whole text a field is, as with an entry of kustomize's `configMapGenerator`.
    fn file_of(&self, _object: &Value, _field: &str) -> Option<String> {
        None
    }

    /// The values that came into the object from Secrets.
    fn secrets(&self) -> &[FromSecret] {
        &[]
    }
}

/// A text that came from a Secret, and so must never be shown.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FromSecret {
    pub value: String,
    /// What is shown in its place, such as `${SECRET_DOMAIN}`.
    pub name: String,
}

impl FromSecret {
    /// `variable` is the name of a Flux variable, or the path of a Helm value.
    pub fn new(value: &str, variable: &str) -> Self {
        Self { value: value.trim().into(), name: format!("${{{variable}}}") }
    }
}

/// An origin, with the values that Secrets have added to the object.
struct WithSecrets {
    origin: Arc<dyn Origin>,
    secrets: Vec<FromSecret>,
}

impl Origin for WithSecrets {
    fn locate(&self, object: &Value, field: &str) -> Location {
        self.origin.locate(object, field)
    }

    fn file_of(&self, object: &Value, field: &str) -> Option<String> {
        self.origin.file_of(object, field)
    }

    fn secrets(&self) -> &[FromSecret] {
        &self.secrets
    }
}

impl Origin for Document {
    fn locate(&self, _: &Value, field: &str) -> Location {
        self.locate(field)
    }
}

/// For an object from a file that is not the user's: the line that asks for it.
impl Origin for Location {
    fn locate(&self, _: &Value, _: &str) -> Location {
        self.clone()
    }
}

/// A YAML value with its origin.
#[derive(Clone)]
pub struct Resource {
    pub value: Value,
    pub origin: Arc<dyn Origin>,
}

impl Resource {
    pub fn new(value: Value, origin: impl Origin + 'static) -> Self {
        Self { value, origin: Arc::new(origin) }
    }

    pub fn locate(&self, field: &str) -> Location {
        self.origin.locate(&self.value, field)
    }

    pub fn secrets(&self) -> &[FromSecret] {
        self.origin.secrets()
    }

    /// Notes that these values came into it from Secrets.
    pub fn add_secrets(&mut self, added: impl IntoIterator<Item = FromSecret>) {
        let secrets: IndexSet<FromSecret> = self.secrets().iter().cloned().chain(added).collect();
        if secrets.len() > self.secrets().len() {
            self.origin = Arc::new(WithSecrets { origin: self.origin.clone(), secrets: Vec::from_iter(secrets) });
        }
    }

    /// An input error that points at a field.
    pub fn error(&self, field: &str, message: impl Display) -> Error {
        Error::input(format!("{}: {message}", self.locate(field)))
    }
}

impl From<Document> for Resource {
    fn from(mut document: Document) -> Self {
        Self::new(document.value.take(), document)
    }
}
