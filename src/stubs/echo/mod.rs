//! Backends served in this process, which answer as upstream's echo-basic does. WebSocket and gRPC reflection are
//! left out, since no probe uses them.

mod grpc;
mod http;
mod line;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::{ProtocolVersion, ServerConfig, ServerConnection};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::backend::{Backend, KeyPair, Protocol};
use crate::error::{Context, Result};
use crate::stream::Duplex;
use crate::traffic::tls;

/// Far more than one step sends, so a mirrored request is still there when it is looked for.
const LOG_LINES: usize = 10_000;

type Served = Result<(), Box<dyn Error + Send + Sync>>;

/// What one pod of a backend would be.
pub struct Replica {
    namespace: String,
    service: String,
    pod: String,
    tls: Option<ServerConfig>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    log: VecDeque<String>,
    /// How often the retry endpoint has failed, by id.
    failures: HashMap<String, i64>,
}

/// One client's connection to a replica.
#[derive(Clone)]
struct Visit {
    replica: Arc<Replica>,
    protocol: Protocol,
    client: SocketAddr,
    tls: Option<TlsFacts>,
}

#[derive(Clone)]
struct TlsFacts {
    /// `1.2` or `1.3`.
    version: &'static str,
    server_name: String,
    alpn: String,
    cipher_suite: String,
}

impl Replica {
    pub fn new(backend: &Backend, replica: u32) -> Result<Self> {
        Ok(Self {
            namespace: backend.namespace.clone(),
            service: backend.name.clone(),
            pod: backend.pod_name(replica),
            tls: backend.certificate.as_ref().map(server_config).transpose()?,
            state: Mutex::default(),
        })
    }

    /// Serves one connection to its end.
    pub async fn serve(self: Arc<Self>, protocol: Protocol, stream: TcpStream) {
        if let Err(error) = self.clone().accept(protocol, stream).await {
            tracing::trace!(pod = self.pod, "a connection ended: {error}");
        }
    }

    /// The latest lines of what echo-basic would have printed.
    pub fn log(&self) -> String {
        self.state().log.iter().flat_map(|line| [line, "\n"]).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn print(&self, line: String) {
        let log = &mut self.state().log;
        if log.len() == LOG_LINES {
            log.pop_front();
        }
        log.push_back(line);
    }

    async fn accept(self: Arc<Self>, protocol: Protocol, mut stream: TcpStream) -> Served {
        stream.set_nodelay(true)?;
        let mut visit = Visit { replica: self.clone(), protocol, client: stream.peer_addr()?, tls: None };
        if protocol == Protocol::H2c {
            let service = service_fn(|request| http::answer(visit.clone(), request));
            return auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await;
        }
        if !protocol.uses_tls() {
            let served = visit.speak(&mut stream).await;
            // The retry endpoint fails by ending the connection with an error, which the client must see as a reset.
            return served.inspect_err(|_| drop(stream.set_zero_linger()));
        }
        let mut config = self.tls.clone().ok_or("the backend has no certificate")?;
        config.alpn_protocols = match protocol {
            Protocol::Https => vec![b"h2".into(), b"http/1.1".into()],
            Protocol::Grpcs => vec![b"h2".into()],
            _ => Vec::new(),
        };
        let stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
        visit.tls = Some(TlsFacts::of(stream.get_ref().1));
        visit.speak(stream).await
    }
}

impl Visit {
    async fn speak(self, stream: impl Duplex) -> Served {
        let web = service_fn(|request| http::answer(self.clone(), request));
        let rpc = service_fn(|request| grpc::answer(self.clone(), request));
        let http2 = http2::Builder::new(TokioExecutor::new());
        match self.protocol {
            Protocol::Tcp | Protocol::Tls => line::serve(&self, stream).await?,
            Protocol::Grpc | Protocol::Grpcs => http2.serve_connection(TokioIo::new(stream), rpc).await?,
            _ if self.tls.as_ref().is_some_and(|tls| tls.alpn == "h2") => {
                http2.serve_connection(TokioIo::new(stream), web).await?;
            }
            _ => http1::Builder::new().serve_connection(TokioIo::new(stream), web).await?,
        }
        Ok(())
    }
}

impl TlsFacts {
    fn of(connection: &ServerConnection) -> Self {
        let suite = connection.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
        Self {
            version: if connection.protocol_version() == Some(ProtocolVersion::TLSv1_2) { "1.2" } else { "1.3" },
            server_name: connection.server_name().unwrap_or_default().into(),
            alpn: String::from_utf8_lossy(connection.alpn_protocol().unwrap_or_default()).into(),
            cipher_suite: suite.unwrap_or_default().replace("TLS13_", "TLS_"),
        }
    }
}

fn server_config(pair: &KeyPair) -> Result<ServerConfig> {
    let doing = "cannot use the backend's certificate";
    let (chain, key) = tls::identity(pair).or_input(doing)?;
    ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .or_input(doing)
}
