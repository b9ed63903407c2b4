//! The servers that stand in for all that a gateway calls: backends, token issuers, external authorizers and
//! processors, and the rate limit service. Every backend can act as any of these.
//!
//! One `Server` holds them all. The local provider's supervisor runs it in process, and on kind it is one pod.

pub mod command;
pub mod control;
mod dns;
mod echo;
mod ext_auth;
mod ext_proc;
mod grpc;
pub mod handover;
mod health;
mod oidc;
mod proxy_protocol;
mod rate_limit;
mod replica;
mod server;
mod steering;
#[cfg(test)]
mod tests;
mod udp;
mod web;
mod websocket;

use std::net::Ipv4Addr;

pub use crate::model::backend::{Behavior, OWN_ADDRESS};
pub use server::{OwnNetwork, Server, Sockets};
pub use web::{form_field, host, name_backend, parameter, target};

/// The first address of the stand-in servers' range, a /17 that RFC 2544 sets aside for tests.
pub const RANGE: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 0);

/// The Service by which Envoy calls the rate limit service, in the controller's namespace.
pub const RATE_LIMIT_SERVICE: &str = "envoy-ratelimit";
pub const RATE_LIMIT_PORT: u16 = 8081;
