//! All that is particular to Envoy Gateway: configuring it, finding its proxies and knowing what they have.

mod admin;
pub mod class;
pub mod config;
mod fleet;
mod marker;
mod proxies;
mod proxy;
pub mod status;
mod sync;

pub use fleet::Fleet;
pub use marker::{Marker, SYNC_LABEL};
pub use proxies::{Proxies, serves};
pub use proxy::Proxy;
