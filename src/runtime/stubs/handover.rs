//! Hands Envoy's connections over to `serve`, which relays them to the user's own programs.
//!
//! Nothing in a sandbox can connect to the user's machine. So `serve` keeps a few streams to the stand-in servers
//! open, and each of those waits here to be paired with a connection.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc};
use tokio_rustls::TlsAcceptor;

use super::control::{self, BackendName, Reply};
use super::proxy_protocol;
use super::replica::Replica;
use crate::model::backend::Protocol;
use crate::runtime::stream::{Stream, splice};

/// Envoy's own limit on the connections to one backend.
const MOST_WAITING: usize = 1024;

/// A connection that has waited this long came while no `serve` ran, and its request must not be delivered late.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// What a connection was made to.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub backend: BackendName,
    /// The Service's.
    pub port: u16,
    /// Otherwise the bytes are passed on unread.
    pub is_http: bool,
}

type Waiting = (Arrival, Stream, Instant);

pub struct Handover {
    offered: mpsc::Sender<Waiting>,
    waiting: Mutex<mpsc::Receiver<Waiting>>,
}

impl Default for Handover {
    fn default() -> Self {
        let (offered, waiting) = mpsc::channel(MOST_WAITING);
        Self { offered, waiting: Mutex::new(waiting) }
    }
}

impl Handover {
    /// Gives `channel` the next connection, and lasts as long as that does.
    pub(super) async fn take(&self, mut channel: impl AsyncBufRead + AsyncWrite + Unpin) -> io::Result<()> {
        control::send(&mut channel, &Reply::Done(Value::Null)).await?;
        loop {
            let next = tokio::select! {
                next = async { self.waiting.lock().await.recv().await } => next,
                // `serve` sends nothing before a connection has come, so this is the end of the stream.
                _ = channel.fill_buf() => None,
            };
            let Some((arrival, mut stream, since)) = next else { return Ok(()) };
            if since.elapsed() < LONGEST_WAIT {
                control::send(&mut channel, &arrival).await?;
                return splice(&mut channel, &mut stream).await;
            }
        }
    }
}

impl Replica {
    /// HTTP is handed over as plain text, since a program under development rarely has a certificate.
    pub(super) async fn hand_over(self: Arc<Self>, protocol: Protocol, port: u16, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut stream = BufReader::new(stream);
        let is_http = !matches!(protocol, Protocol::Tcp | Protocol::Tls);
        if is_http {
            proxy_protocol::read(&mut stream).await?;
        }
        let stream: Stream = match self.tls.clone() {
            Some(mut config) if is_http && protocol.uses_tls() => {
                // Only gRPC, for which Envoy offers nothing else, gets HTTP/2.
                config.alpn_protocols = vec![b"http/1.1".into(), b"h2".into()];
                Box::new(TlsAcceptor::from(Arc::new(config)).accept(stream).await?)
            }
            _ => Box::new(stream),
        };
        let arrival = Arrival { backend: (self.namespace.clone(), self.service.clone()), port, is_http };
        self.shared
            .handover
            .offered
            .try_send((arrival, stream, Instant::now()))
            .map_err(|_| io::ErrorKind::QuotaExceeded.into())
    }
}
