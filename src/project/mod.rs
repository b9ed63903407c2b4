//! A project's settings: `gatelab.yaml`, the catalog with its overlay, and the stack that they name.

pub mod config;
mod diff_settings;
mod pinned;
pub mod revisions;
mod scenarios;
mod stack;
mod untrusted;

pub use diff_settings::DiffSettings;
pub use pinned::{Pinned, read};
pub use scenarios::read_for_scenarios;
pub use stack::{catalog, overlay_path, read_catalog, resolve, running_stack};
