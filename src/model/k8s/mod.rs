//! Kubernetes objects as plain JSON: their names, fields, references and conditions, and the user's set of them.

pub mod condition;
pub mod field;
mod manifests;
mod object;
pub mod reference;
mod resource;
pub mod unchecked;
pub mod view;

pub use manifests::{Hold, Manifest, Manifests, Settings, Unread, UnusedServices};
pub use object::*;
pub use resource::{FromSecret, Origin, Resource};
