//! What a probe sends, and the shell command that sends the same.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::backend::KeyPair;
use crate::shell;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// `path` includes the query, and is sent exactly as it stands.
    Http { method: String, path: String, body: String },
    /// A unary call with an empty message to `package.Service/Method`.
    Grpc { method: String },
    /// echo-basic's line protocol over TLS.
    Tls,
    /// echo-basic's line protocol.
    Tcp,
}

#[derive(Clone, Default)]
pub struct Tls {
    /// The authority, as PEM, against which the server's certificate is judged.
    pub ca: String,
    pub client: Option<KeyPair>,
}

#[derive(Clone)]
pub struct Request {
    pub exchange: Exchange,
    /// Sets Host and SNI, and is never looked up.
    pub host: String,
    pub port: u16,
    /// A `Host` among them replaces the one that `host` and `port` give.
    pub headers: Vec<(String, String)>,
    pub tls: Option<Tls>,
    /// For the handshakes, and again for the answer.
    pub deadline: Duration,
    /// A longer body fails the probe.
    pub body_limit: usize,
}

impl Request {
    pub fn new(exchange: Exchange, host: &str, port: u16) -> Self {
        let deadline = Duration::from_secs(5);
        Self { exchange, host: host.into(), port, headers: Vec::new(), tls: None, deadline, body_limit: 1 << 20 }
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
                    add(&["--data-raw", body]);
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
            Exchange::Tls => {
                add(&["openssl", "s_client", "-brief", "-connect", &address, "-servername", &self.host]);
                add(&["-CAfile", ca_file]);
                if client {
                    add(&["-cert", "client.crt", "-key", "client.key"]);
                }
            }
            Exchange::Tcp => add(&["nc", "-w", "1", "127.0.0.1", &local_port.to_string()]),
        }
        let input = match self.exchange {
            Exchange::Http { .. } => "",
            Exchange::Grpc { .. } => r"printf '\0\0\0\0\0' | ",
            Exchange::Tls | Exchange::Tcp => "(echo TEST; sleep 1) | ",
        };
        format!("{input}{}", shell::line(words))
    }

    fn curl(&self, add: &mut impl FnMut(&[&str]), address: &str, ca_file: &str, client: bool) {
        add(&["curl", "-sSig", "--path-as-is", "--noproxy", "*", "--connect-to", &format!("::{address}")]);
        if self.uses_tls() {
            add(&["--cacert", ca_file]);
        }
        if client {
            add(&["--cert", "client.crt", "--key", "client.key"]);
        }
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
        }
    }
}
