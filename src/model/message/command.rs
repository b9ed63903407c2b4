//! The shell command with which a user can send a request by hand.

use super::{Exchange, Request, WEBSOCKET_HEADERS};
use crate::model::shell;

/// The words of a command, not yet quoted.
#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    fn add(&mut self, more: &[&str]) {
        self.0.extend(more.iter().map(|word| word.to_string()));
    }
}

impl Request {
    /// A shell command that sends this request to a port on the loopback. A client certificate is read from
    /// `client.crt` and `client.key`.
    pub fn command(&self, local_port: u16, ca_file: &str) -> String {
        let address = format!("127.0.0.1:{local_port}");
        let mut words = Words::default();
        match &self.exchange {
            Exchange::Http { method, path, body } => {
                self.add_curl(&mut words, &address, ca_file);
                self.add_http(&mut words, method, path, body);
            }
            // grpcurl needs reflection or a .proto file, and few routes let reflection through.
            Exchange::Grpc { method } => {
                self.add_curl(&mut words, &address, ca_file);
                words.add(&["--http2-prior-knowledge", "-H", "content-type: application/grpc", "-H", "te: trailers"]);
                words.add(&["--data-binary", "@-", "--output", "-"]);
                words.add(&[&self.url(&format!("/{}", method.trim_start_matches('/')))]);
            }
            Exchange::WebSocket { path } => {
                self.add_curl(&mut words, &address, ca_file);
                words.add(&["--http1.1", "--max-time", "1", "--output", "-"]);
                for (name, value) in WEBSOCKET_HEADERS {
                    words.add(&["-H", &format!("{name}: {value}")]);
                }
                words.add(&[&self.url(path)]);
            }
            Exchange::Tls => self.add_openssl(&mut words, &address, ca_file),
            Exchange::Tcp => words.add(&["nc", "-w", "1", "127.0.0.1", &local_port.to_string()]),
            Exchange::Udp => words.add(&["nc", "-u", "-w", "1", "127.0.0.1", &local_port.to_string()]),
        }
        let input = match &self.exchange {
            Exchange::Http { body, .. } if !shell::survives_printing(body) => format!("{} | ", shell::printf(body)),
            Exchange::Http { .. } | Exchange::WebSocket { .. } => String::new(),
            Exchange::Grpc { .. } => r"printf '\0\0\0\0\0' | ".into(),
            Exchange::Tls | Exchange::Tcp | Exchange::Udp => "(echo TEST; sleep 1) | ".into(),
        };
        format!("{input}{}", shell::line(words.0))
    }

    fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", self.scheme(), self.origin())
    }

    /// Adds curl with the options that HTTP, gRPC and WebSocket requests share.
    fn add_curl(&self, words: &mut Words, address: &str, ca_file: &str) {
        words.add(&["curl", "-sSig", "--path-as-is", "--noproxy", "*", "--connect-to", &format!("::{address}")]);
        if self.uses_tls() {
            words.add(&["--cacert", ca_file]);
        }
        if let Some(tls) = &self.tls {
            if tls.client.is_some() {
                words.add(&["--cert", "client.crt", "--key", "client.key"]);
            }
            if let Some(version) = tls.version {
                words.add(&[&format!("--tlsv{version}"), "--tls-max", &version.to_string()]);
            }
            match tls.alpn.as_deref() {
                Some([]) => words.add(&["--no-alpn"]),
                Some([only]) if only == "http/1.1" => words.add(&["--http1.1"]),
                _ => {}
            }
        }
        if let Some(address) = self.proxy_protocol {
            words.add(&["--haproxy-clientip", &address.to_string()]);
        }
        self.suppress_curl_headers(words, &["User-Agent", "Accept"]);
        for (name, value) in &self.headers {
            // To curl, a name with nothing after its colon means that the header is left out.
            let header = if value.is_empty() { format!("{name};") } else { format!("{name}: {value}") };
            words.add(&["-H", &header]);
        }
    }

    fn add_http(&self, words: &mut Words, method: &str, path: &str, body: &str) {
        match method {
            "GET" if body.is_empty() => {}
            "HEAD" => words.add(&["--head"]),
            method => words.add(&["-X", method]),
        }
        if !body.is_empty() {
            self.suppress_curl_headers(words, &["Content-Type", "Expect"]);
            if shell::survives_printing(body) {
                words.add(&["--data-raw", body]);
            } else {
                words.add(&["--data-binary", "@-"]);
            }
        }
        // In a URL, curl would percent-encode such a path.
        if !path.is_ascii() {
            words.add(&["--request-target", path]);
        }
        words.add(&[&self.url(path)]);
    }

    /// Keeps curl from adding its default headers where the request has none, since a route may match on any of them.
    fn suppress_curl_headers(&self, words: &mut Words, names: &[&str]) {
        for name in names {
            if !self.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)) {
                words.add(&["-H", &format!("{name}:")]);
            }
        }
    }

    fn add_openssl(&self, words: &mut Words, address: &str, ca_file: &str) {
        words.add(&["openssl", "s_client", "-brief", "-connect", address, "-servername", &self.host]);
        words.add(&["-CAfile", ca_file]);
        let Some(tls) = &self.tls else { return };
        if tls.client.is_some() {
            words.add(&["-cert", "client.crt", "-key", "client.key"]);
        }
        if let Some(version) = tls.version {
            words.add(&[&format!("-tls{version}").replace('.', "_")]);
        }
        if let Some(alpn) = &tls.alpn
            && !alpn.is_empty()
        {
            words.add(&["-alpn", &alpn.join(",")]);
        }
    }
}
