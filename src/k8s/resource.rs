//! An object as it was read or rendered, which knows the line that a user would edit to change each field.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::Value;

use crate::error::Error;
use crate::finding::Location;
use crate::yaml::Document;

/// The files that an object was made from.
pub trait Origin: Send + Sync {
    /// The line behind a field of `object`, or behind the nearest part of that path that exists.
    fn locate(&self, object: &Value, field: &str) -> Location;

    /// The file whose whole text a field is, as with an entry of kustomize's `configMapGenerator`.
    fn file_of(&self, _object: &Value, _field: &str) -> Option<String> {
        None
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
