//! Kubernetes objects as plain JSON: their names, fields, references and conditions, and the user's set of them.

pub mod condition;
pub mod field;
mod manifests;
mod object;
pub mod reference;
mod resource;
pub mod unchecked;
pub mod view;

pub use manifests::{
    ABSENT_ANNOTATION, Hold, LiveConditions, Manifest, Manifests, Settings, Unread, UnusedServices, yaml_stream,
};
pub use object::*;
pub use resource::{FromSecret, Origin, Resource};
