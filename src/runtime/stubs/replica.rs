//! One replica of a backend, and the connections to it.

use std::collections::{HashMap, VecDeque};
use std::error::Error;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use http::HeaderMap;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::{ProtocolVersion, ServerConfig, ServerConnection};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::echo::line;
use super::handover::Handover;
use super::rate_limit::RateLimits;
use super::steering::Attempts;
use super::{proxy_protocol, web};
use crate::model::backend::{Backend, Behavior, CASE_HEADER, KeyPair, Protocol};
use crate::model::error::{Context, Result};
use crate::runtime::stream::Duplex;
use crate::runtime::traffic::any_certificate::AnyCertificate;
use crate::runtime::traffic::line::GREETING;
use crate::runtime::traffic::tls;

/// Enough to recognise a PROXY protocol header. It is small, because Envoy may keep a thousand connections open.
const PEEK_BYTES: usize = 256;

/// Far more than one step sends, so a mirrored request is still there when it is looked for.
const LOG_LINES: usize = 10_000;

type Served = Result<(), Box<dyn Error + Send + Sync>>;

/// What all replicas of all backends have in common.
#[derive(Default)]
pub struct Shared {
    pub attempts: Attempts,
    pub rate_limits: Arc<RateLimits>,
    pub handover: Handover,
}

/// What one pod of a backend would be.
pub struct Replica {
    pub namespace: String,
    pub service: String,
    pub pod: String,
    pub number: u32,
    pub plain_paths: bool,
    pub shared: Arc<Shared>,
    pub(super) tls: Option<ServerConfig>,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    log: VecDeque<String>,
    pub behavior: Arc<Behavior>,
    /// How often the retry endpoint has failed, by id.
    pub failures: HashMap<String, i64>,
}

/// One client's connection to a replica.
#[derive(Clone)]
pub struct Visit {
    pub replica: Arc<Replica>,
    pub protocol: Protocol,
    pub client: SocketAddr,
    pub tls: Option<TlsFacts>,
    /// What its PROXY protocol header said.
    pub proxied: Option<String>,
}

#[derive(Clone)]
pub struct TlsFacts {
    /// `1.2` or `1.3`.
    pub version: &'static str,
    pub server_name: String,
    pub alpn: String,
    pub cipher_suite: String,
    pub has_client_certificate: bool,
}

impl Replica {
    pub fn new(backend: &Backend, replica: u32, shared: Arc<Shared>) -> Result<Self> {
        Ok(Self {
            namespace: backend.namespace.clone(),
            service: backend.name.clone(),
            pod: backend.pod_name(replica),
            number: replica,
            plain_paths: backend.plain_paths,
            shared,
            tls: backend.certificate.as_ref().map(|pair| server_config(pair, backend.plain_paths)).transpose()?,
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

    pub fn set_behavior(&self, behavior: Arc<Behavior>) {
        self.state().behavior = behavior;
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Logs a request, with its case if it names one.
    pub fn print(&self, mut line: String, headers: &HeaderMap) {
        if let Some(case) = headers.get(CASE_HEADER) {
            line += &format!(" {CASE_HEADER}: {}", web::lossy(case));
        }
        let log = &mut self.state().log;
        if log.len() == LOG_LINES {
            log.pop_front();
        }
        log.push_back(line);
    }

    async fn accept(self: Arc<Self>, protocol: Protocol, mut stream: TcpStream) -> Served {
        stream.set_nodelay(true)?;
        let client = stream.peer_addr()?;
        // This client may wait for the greeting before it sends anything.
        if protocol == Protocol::Tcp {
            stream.write_all(GREETING.as_bytes()).await?;
        }
        let socket = stream.as_fd().try_clone_to_owned()?;
        // A request is failed by ending its connection with an error, which the client must see as a reset.
        let served = self.converse(protocol, client, BufReader::with_capacity(PEEK_BYTES, stream)).await;
        if served.is_err() && !protocol.uses_tls() {
            TcpStream::from_std(socket.into())?.set_zero_linger()?;
        }
        served
    }

    async fn converse(
        self: Arc<Self>,
        protocol: Protocol,
        client: SocketAddr,
        mut stream: BufReader<TcpStream>,
    ) -> Served {
        let proxied = proxy_protocol::read(&mut stream).await?;
        let visit = Visit { replica: self.clone(), protocol, client, tls: None, proxied };
        if !protocol.uses_tls() {
            return visit.speak(stream).await;
        }
        // Unboxed, its state would take room in every plain connection too.
        Box::pin(self.converse_securely(visit, stream)).await
    }

    async fn converse_securely(&self, mut visit: Visit, stream: BufReader<TcpStream>) -> Served {
        let protocol = visit.protocol;
        let mut config = self.tls.clone().ok_or("the backend has no certificate")?;
        config.alpn_protocols = match protocol {
            Protocol::Https => vec![b"h2".into(), b"http/1.1".into()],
            Protocol::Grpcs => vec![b"h2".into()],
            _ => Vec::new(),
        };
        let mut stream = TlsAcceptor::from(Arc::new(config)).accept(stream).await?;
        visit.tls = Some(TlsFacts::of(stream.get_ref().1));
        if protocol == Protocol::Tls {
            stream.write_all(GREETING.as_bytes()).await?;
            stream.flush().await?;
        }
        visit.speak(stream).await
    }
}

impl Visit {
    async fn speak(self, stream: impl Duplex + 'static) -> Served {
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http2().enable_connect_protocol();
        let service = service_fn(|request| web::answer(self.clone(), request));
        match self.protocol {
            Protocol::Tcp | Protocol::Tls => Ok(line::serve(&self, stream).await?),
            Protocol::Grpc | Protocol::Grpcs => {
                server.http2_only().serve_connection(TokioIo::new(stream), service).await
            }
            _ => server.serve_connection_with_upgrades(TokioIo::new(stream), service).await,
        }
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
            has_client_certificate: connection.peer_certificates().is_some(),
        }
    }
}

fn server_config(pair: &KeyPair, asks_for_a_certificate: bool) -> Result<ServerConfig> {
    let doing = "cannot use the backend's certificate";
    let (chain, key) = tls::identity(pair).or_input(doing)?;
    let builder = ServerConfig::builder_with_provider(tls::provider());
    let builder = builder.with_safe_default_protocol_versions().or_input(doing)?;
    let builder = if asks_for_a_certificate {
        builder.with_client_cert_verifier(Arc::new(AnyCertificate(tls::provider())))
    } else {
        builder.with_no_client_auth()
    };
    builder.with_single_cert(chain, key).or_input(doing)
}
