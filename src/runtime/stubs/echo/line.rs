//! echo-basic's TCP and TLS modes: after the greeting, an answer to each line that it knows.

use std::io;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::model::backend::{PROXY_PROTOCOL_HEADER, Protocol};
use crate::runtime::stream::Duplex;
use crate::runtime::stubs::replica::Visit;

/// Go's line scanner gives up at this length.
const LONGEST_LINE: u64 = 64 * 1024;

pub async fn serve(visit: &Visit, stream: impl Duplex) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        let length = (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
        if length == 0 || length as u64 == LONGEST_LINE {
            return stream.shutdown().await;
        }
        let answer = match line.trim_ascii_end() {
            b"TEST" => format!("{}\n", describe(visit)),
            b"IS_TLS" => format!("{}\n", visit.tls.is_some()),
            b"PING" => "PONG\n".into(),
            _ => String::new(),
        };
        stream.write_all(answer.as_bytes()).await?;
        stream.flush().await?;
    }
}

pub fn describe(visit: &Visit) -> serde_json::Value {
    let replica = &visit.replica;
    let mut facts = json!({
        "namespace": replica.namespace, "ingress": "", "service": replica.service, "pod": replica.pod,
        "tcpport": Protocol::Tcp.target_port().to_string(), "tlsport": Protocol::Tls.target_port().to_string(),
        "isTLS": visit.tls.is_some(),
    });
    if let Some(tls) = &visit.tls {
        let version = format!("TLS {}", tls.version);
        facts["tls"] = json!({"version": version, "serverName": tls.server_name, "cipherSuite": tls.cipher_suite});
    }
    if let Some(proxied) = &visit.proxied {
        facts["headers"] = json!({PROXY_PROTOCOL_HEADER: [proxied]});
    }
    facts
}
