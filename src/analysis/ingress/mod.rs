//! Ingresses in a `diff`. No sandbox runs an Ingress controller, so their answers are predicted: ingress-nginx's from
//! the rules of its source at v1.15, and any other controller's from the Ingress specification.
//!
//! `controller` and `server` build what the controller would make of the Ingresses, and `predict` answers a request
//! from that. `moves` decides which hosts are compared, `classes` and `trials` derive their requests, and
//! `findings` reports the differences.

mod annotations;
mod classes;
mod controller;
mod defaults;
mod entrances;
mod findings;
mod handler;
mod inputs;
mod log;
mod moves;
mod outcome;
mod predict;
mod server;
#[cfg(test)]
mod tests;
mod trials;
mod untested;
mod visit;

pub use annotations::stray_annotations;
pub use entrances::Entrances;
pub use findings::Context;
pub use inputs::{are_edited, controller_of_chart, is_ingress, select, settings_of_service};
pub use log::Tally;
pub use moves::Moves;
