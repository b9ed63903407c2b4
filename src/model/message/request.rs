//! What a probe sends, and the shell command that sends the same.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::backend::KeyPair;
use crate::model::shell;

/// What asks for a WebSocket. The key is fixed, so that the answer is the same every time.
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
    /// The authority, as PEM, against which the server's certificate is judged.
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
    fn origin(&self) -> String {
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

    /// A shell command that sends this request to a port on the loopback. A client certificate is read from
    /// `client.crt` and `client.key`.
    pub fn command(&self, local_port: u16, ca_file: &str) -> String {
        let address = format!("127.0.0.1:{local_port}");
        let mut words: Vec<String> = Vec::new();
        let mut add = |more: &[&str]| words.extend(more.iter().map(|word| word.to_string()));
        let client = self.tls.as_ref().is_some_and(|tls| tls.client.is_some());
        match &self.exchange {
            Exchange::Http { method, path, body } => {
                self.curl(&mut add, &address, ca_file, client);
                match method.as_str() {
                    "GET" if body.is_empty() => {}
                    "HEAD" => add(&["--head"]),
                    method => add(&["-X", method]),
                }
                if !body.is_empty() {
                    self.without_defaults(&mut add, &["Content-Type", "Expect"]);
                    add(&if shell::survives_printing(body) { ["--data-raw", body] } else { ["--data-binary", "@-"] });
                }
                // In a URL, curl would percent-encode it.
                if !path.is_ascii() {
                    add(&["--request-target", path]);
                }
                add(&[&format!("{}://{}{path}", self.scheme(), self.origin())]);
            }
            // grpcurl needs reflection or a .proto file, and few routes let reflection through.
            Exchange::Grpc { method } => {
                self.curl(&mut add, &address, ca_file, client);
                add(&["--http2-prior-knowledge", "-H", "content-type: application/grpc", "-H", "te: trailers"]);
                add(&["--data-binary", "@-", "--output", "-"]);
                add(&[&format!("{}://{}/{}", self.scheme(), self.origin(), method.trim_start_matches('/'))]);
            }
            Exchange::WebSocket { path } => {
                self.curl(&mut add, &address, ca_file, client);
                add(&["--http1.1", "--max-time", "1", "--output", "-"]);
                for (name, value) in WEBSOCKET_HEADERS {
                    add(&["-H", &format!("{name}: {value}")]);
                }
                add(&[&format!("{}://{}{path}", self.scheme(), self.origin())]);
            }
            Exchange::Udp => add(&["nc", "-u", "-w", "1", "127.0.0.1", &local_port.to_string()]),
            Exchange::Tls => {
                add(&["openssl", "s_client", "-brief", "-connect", &address, "-servername", &self.host]);
                add(&["-CAfile", ca_file]);
                if client {
                    add(&["-cert", "client.crt", "-key", "client.key"]);
                }
                if let Some(version) = self.tls.as_ref().and_then(|tls| tls.version) {
                    add(&[&format!("-tls{version}").replace('.', "_")]);
                }
                if let Some(alpn) = self.tls.as_ref().and_then(|tls| tls.alpn.as_ref()).filter(|alpn| !alpn.is_empty())
                {
                    add(&["-alpn", &alpn.join(",")]);
                }
            }
            Exchange::Tcp => add(&["nc", "-w", "1", "127.0.0.1", &local_port.to_string()]),
        }
        let input = match &self.exchange {
            Exchange::Http { body, .. } if !shell::survives_printing(body) => format!("{} | ", shell::printf(body)),
            Exchange::Http { .. } | Exchange::WebSocket { .. } => String::new(),
            Exchange::Grpc { .. } => r"printf '\0\0\0\0\0' | ".into(),
            Exchange::Tls | Exchange::Tcp | Exchange::Udp => "(echo TEST; sleep 1) | ".into(),
        };
        format!("{input}{}", shell::line(words))
    }

    /// Keeps curl from adding those of its own headers that the request lacks, since a route may match on any of them.
    fn without_defaults(&self, add: &mut impl FnMut(&[&str]), names: &[&str]) {
        for name in names.iter().filter(|name| !self.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name))) {
            add(&["-H", &format!("{name}:")]);
        }
    }

    fn curl(&self, add: &mut impl FnMut(&[&str]), address: &str, ca_file: &str, client: bool) {
        add(&["curl", "-sSig", "--path-as-is", "--noproxy", "*", "--connect-to", &format!("::{address}")]);
        if self.uses_tls() {
            add(&["--cacert", ca_file]);
        }
        if client {
            add(&["--cert", "client.crt", "--key", "client.key"]);
        }
        if let Some(version) = self.tls.as_ref().and_then(|tls| tls.version) {
            add(&[&format!("--tlsv{version}"), "--tls-max", &version.to_string()]);
        }
        match self.tls.as_ref().and_then(|tls| tls.alpn.as_deref()) {
            Some([]) => add(&["--no-alpn"]),
            Some([only]) if only == "http/1.1" => add(&["--http1.1"]),
            _ => {}
        }
        if let Some(address) = self.proxy_protocol {
            add(&["--haproxy-clientip", &address.to_string()]);
        }
        self.without_defaults(add, &["User-Agent", "Accept"]);
        for (name, value) in &self.headers {
            // To curl, a name with nothing after its colon means that the header is left out.
            add(&["-H", &if value.is_empty() { format!("{name};") } else { format!("{name}: {value}") }]);
        }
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
