//! Scenario files: their format, what they resolve to, and the judging of what a cluster did.

mod build;
pub mod features;
mod format;
mod judge;
mod kinds;
mod load;
mod matcher;
mod materials;
mod model;
mod namespaces;
mod request;
mod source;
#[cfg(test)]
mod tests;

pub use format::schema;
pub use judge::{Conditions, Expect, MirrorCheck, Shape};
pub use kinds::WORKLOADS;
pub use load::load;
pub use matcher::Matcher;
pub use materials::Materials;
pub use model::{Action, Manifest, Scenario, Script, Step};
pub use namespaces::is_label;
pub use request::{RequestStep, new_id};
