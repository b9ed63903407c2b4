//! Does the work of the commands. It tells a `Recorder` what happens, and never prints.

pub mod bisect;
pub mod crds;
pub mod forward;
pub mod matrix;
pub mod sandbox;
pub mod scenarios;
pub mod survey;
pub mod upgrade;

pub use sandbox::{Context, Place, Plan, Sandbox, with_sandbox};
