//! A request that gatelab sends through a Gateway.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::backend::KeyPair;

/// The headers of a WebSocket upgrade. The key is fixed, so that the answer is the same every time.
pub const WEBSOCKET_HEADERS: [(&str, &str); 4] = [
    ("connection", "Upgrade"),
    ("upgrade", "websocket"),
    ("sec-websocket-version", "13"),
    ("sec-websocket-key", "Z2F0ZWxhYi13ZWJzb2NrZQ=="),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Exchange {
    /// `path` includes the query, and is sent exactly as it stands.
    Http { method: String, path: String, body: String },
    /// A unary call with an empty message to `package.Service/Method`.
    Grpc { method: String },
    /// echo-basic's line protocol over TLS.
    Tls,
    /// echo-basic's line protocol.
    Tcp,
    /// An upgrade over HTTP/1.1, and then one message there and back.
    WebSocket { path: String },
    /// One datagram, and the first that comes back.
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

impl Display for TlsVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V1_2 { "1.2" } else { "1.3" })
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// The CA, as PEM, against which the server's certificate is verified.
    pub ca: String,
    pub client: Option<KeyPair>,
    /// The only version to offer.
    pub version: Option<TlsVersion>,
    /// The protocols to offer, in place of those that suit the exchange.
    pub alpn: Option<Vec<String>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Request {
    pub exchange: Exchange,
    /// Sets Host and SNI, and is never looked up.
    pub host: String,
    pub port: u16,
    /// A `Host` among them replaces the one that `host` and `port` give.
    pub headers: Vec<(String, String)>,
    pub tls: Option<Tls>,
    /// The client address to give in a PROXY protocol header, before anything else.
    pub proxy_protocol: Option<IpAddr>,
    /// For the handshakes, and again for the answer.
    pub deadline: Duration,
    /// A longer body fails the probe.
    pub body_limit: usize,
}

impl Request {
    pub fn new(exchange: Exchange, host: &str, port: u16) -> Self {
        let deadline = Duration::from_secs(5);
        Self {
            exchange,
            host: host.into(),
            port,
            headers: Vec::new(),
            tls: None,
            proxy_protocol: None,
            deadline,
            body_limit: 1 << 20,
        }
    }

    pub fn get(host: &str, port: u16, path: &str) -> Self {
        Self::new(Exchange::Http { method: "GET".into(), path: path.into(), body: String::new() }, host, port)
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some() || self.exchange == Exchange::Tls
    }

    pub fn scheme(&self) -> &'static str {
        if self.uses_tls() { "https" } else { "http" }
    }

    /// The host as a browser would send it: with the port, unless that is the scheme's own.
    pub(super) fn origin(&self) -> String {
        match (self.uses_tls(), self.port) {
            (false, 80) | (true, 443) => self.host.clone(),
            (_, port) => format!("{}:{port}", self.host),
        }
    }

    pub fn authority(&self) -> String {
        let host = self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
        host.map_or_else(|| self.origin(), |(_, value)| value.clone())
    }

    pub fn headers_but_host(&self) -> impl Iterator<Item = &(String, String)> {
        self.headers.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("host"))
    }
}

impl Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        match &self.exchange {
            Exchange::Http { method, path, .. } => write!(f, "{method} {}://{}{path}", self.scheme(), self.origin()),
            Exchange::Grpc { method } => write!(f, "gRPC {host}:{port}/{}", method.trim_start_matches('/')),
            Exchange::Tls => write!(f, "TLS {host}:{port}"),
            Exchange::Tcp => write!(f, "TCP {host}:{port}"),
            Exchange::Udp => write!(f, "UDP {host}:{port}"),
            Exchange::WebSocket { path } => {
                write!(f, "{}://{}{path}", if self.uses_tls() { "wss" } else { "ws" }, self.origin())
            }
        }
    }
}
