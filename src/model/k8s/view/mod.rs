//! Typed views that borrow an object's JSON. Each applies the API's defaults, so that no caller has to know them.
//!
//! Manifests are read before the API server has validated them, so a field of the wrong type reads as a missing one.

mod gateway;
mod policy;
mod route;
#[cfg(test)]
mod tests;

pub use gateway::{ANY_HOST, Gateway, Listener};
pub use policy::Policy;
pub use route::{BackendRef, MAX_WEIGHT, Route, Rule};
