//! What `serve` shows while it runs. None of it goes into a report.

use super::{Cited, MapEntry};

/// The revision that is live.
#[derive(Clone, Default, PartialEq)]
pub struct Overview {
    pub sites: Vec<Site>,
    pub map: Vec<MapEntry>,
}

/// One address that a rule serves.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Site {
    /// Such as `https://api.shop.test/v1`.
    pub url: String,
    /// Such as `api -> 127.0.0.1:8000`.
    pub backends: String,
    /// What a client meets there, such as `token, CORS, 5 a minute`.
    pub policies: String,
    /// One of the user's own programs answers.
    pub is_own: bool,
}

/// One request or connection that has passed. Its credentials are masked.
#[derive(Clone, Default)]
pub struct Trace {
    /// The time of day.
    pub time: String,
    /// Such as `200`. It is empty for a connection.
    pub status: String,
    /// Or the protocol, for a connection.
    pub method: String,
    /// The host and the path.
    pub target: String,
    /// The backend and the path that it received, or else what answered in its place.
    pub outcome: String,
    pub reached_backend: bool,
    pub user: Option<String>,
    pub rule: Option<Cited>,
    pub milliseconds: u128,
    /// The request as the client sent it, the request as the backend received it, and the answer. Each starts with
    /// its request line or status, and goes on with its headers.
    pub sent: Vec<String>,
    pub received: Vec<String>,
    pub answer: Vec<String>,
}
