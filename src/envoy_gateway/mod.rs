//! What is particular to Envoy Gateway: its settings, its proxies' defaults and its policies.

pub mod class;
pub mod config;
mod settings;

pub const NOT_COVERED: &str = "nothing to change; the original was validated, but its effect was not tested";
