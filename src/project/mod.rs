//! From `gatelab.yaml`, the flags and an input, to each cluster's manifests, stack and plan.

mod change;
pub mod config;
mod diff_settings;
mod input_settings;
mod live;
mod load;
mod pinned;
mod placement;
mod releases;
mod revisions;
mod scenarios;
mod serve_settings;
mod stack;
mod unchecked;
mod unseen;
mod untrusted;

pub use change::{Change, RequestLog};
pub use input_settings::{Namespace, Reading};
pub use load::{Input, Project, Target};
pub use pinned::{Pinned, read};
pub use placement::{DEFAULT_SANDBOX, Placement};
pub use releases::Releases;
pub use revisions::DiffInput;
pub use scenarios::{named_manifests, read_for_scenarios};
pub use stack::{assumed_settings, catalog, catalog_for, overlay_path, read_catalog, resolve};
