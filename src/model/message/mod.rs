//! Requests and replies, as plain data.

mod command;
mod failure;
mod reply;
mod request;
mod session;

pub use failure::Failure;
pub use reply::{Certificate, Echo, GRPC_CODES, Headers, Reply};
pub use request::{Exchange, Request, Tls, TlsVersion, WEBSOCKET_HEADERS};
pub use session::{STICKY_SAMPLE, SessionCarrier};
