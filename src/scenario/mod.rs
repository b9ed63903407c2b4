//! Scenario files: their format, what they resolve to, and the judging of what a cluster did.

mod answer;
mod build;
mod declared;
pub mod features;
mod format;
mod judge;
mod kinds;
mod load;
mod manifests;
mod matcher;
mod materials;
mod model;
mod namespaces;
mod request;
mod shapes;
mod sharing;
mod source;
#[cfg(test)]
mod tests;

pub use declared::Materials;
pub use format::schema;
pub use judge::{Conditions, Expect, MirrorCheck, Shape};
pub use kinds::WORKLOADS;
pub use load::{is_named_by, load};
pub use manifests::{ManifestInput, backend_names};
pub use matcher::Matcher;
pub use model::{Action, Manifest, Scenario, Script, Step};
pub use namespaces::is_label;
pub use request::{RequestStep, new_id};
pub use sharing::CLASS;
