//! What is particular to Envoy Gateway: its settings, its proxies' defaults and its policies.

pub mod access_control;
pub mod access_log;
pub mod adapt;
pub mod caller;
pub mod class;
pub mod config;
pub mod edit;
mod envoy_proxy;
pub mod feature;
pub mod filters;
pub mod other_kinds;
pub mod ownership;
pub mod policies;
pub mod precedence;
mod references;
pub mod resource_name;
pub mod secrets;
pub mod setting;
mod settings;
pub mod term;
pub mod trial;
pub mod unshown;
pub mod xds;

pub use references::references;

/// Whether Envoy gives a header a value that differs between requests or between sandboxes. Only the presence of such a
/// header can be compared.
pub fn is_unsteady_header(name: &str) -> bool {
    let of_policies = policies::all().flat_map(|feature| feature.unsteady_headers());
    of_policies.chain(envoy_proxy::UNSTEADY_HEADERS).any(|prefix| name.starts_with(prefix))
}
