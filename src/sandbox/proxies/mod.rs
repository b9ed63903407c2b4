//! A sandbox's Envoy proxies: finding them, and knowing what configuration they have.

mod admin;
mod controller;
mod diagnose;
mod marker;
mod pods;
mod programmed;
mod proxy;
mod rounds;
mod sync;

pub use controller::ProxySync;
pub use marker::{Marker, SYNC_LABEL};
pub use pods::{Proxies, serves};
pub use proxy::Proxy;
pub use rounds::Rounds;
