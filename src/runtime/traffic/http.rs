//! HTTP/1.1 and HTTP/2 on one connection, with nothing added to a request and nothing normalised.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HOST, TE};
use http::uri::PathAndQuery;
use http::{HeaderMap, StatusCode, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::{http1, http2};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::failure::Witness;
use crate::model::message::{Echo, Exchange, Failure, Headers, Reply, Request, WEBSOCKET_HEADERS};
use crate::runtime::stream::Stream;

/// The response header in which a stand-in server repeats its echo, as base64, for answers whose body cannot show it.
pub const ECHO_HEADER: &str = "x-gatelab-echo";

/// Uncompressed, and of length zero.
const EMPTY_GRPC_MESSAGE: &[u8] = &[0; 5];

/// The sending half of a connection.
pub(super) enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

/// A response, read to its end.
pub(super) struct WholeResponse {
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
    pub trailers: Headers,
    /// What `ECHO_HEADER` said. It is not among `headers`.
    pub echo: Option<Echo>,
    /// The connection, if the server agreed to a WebSocket.
    pub upgrade: Option<OnUpgrade>,
}

impl Sender {
    /// The task that drives the connection ends when the sender is dropped.
    pub async fn new(stream: Stream, http2: bool) -> hyper::Result<Self> {
        let io = TokioIo::new(stream);
        if http2 {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), io).await?;
            tokio::spawn(connection);
            Ok(Self::Http2(sender))
        } else {
            let (sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection.with_upgrades());
            Ok(Self::Http1(sender))
        }
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Http1(sender) => sender.is_closed(),
            Self::Http2(sender) => sender.is_closed(),
        }
    }

    pub async fn send(&mut self, request: &Request, witness: &Witness) -> Result<WholeResponse, Failure> {
        let message = message(request, matches!(self, Self::Http2(_)))
            .map_err(|error| Failure::Broken(format!("the request cannot be sent: {error}")))?;
        let response = async {
            match self {
                Self::Http1(sender) => {
                    sender.ready().await?;
                    sender.send_request(message).await
                }
                Self::Http2(sender) => {
                    sender.ready().await?;
                    sender.send_request(message).await
                }
            }
        };
        let (mut head, body) = response.await.map_err(|error| witness.explain(&error))?.into_parts();
        let body = Limited::new(body, request.body_limit).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Failure::Broken(format!("the body is longer than the limit of {} bytes", request.body_limit))
            } else {
                witness.explain(&*error)
            }
        })?;
        let trailers = body.trailers().unwrap_or(&HeaderMap::new()).into();
        let echo = take_echo(&mut head.headers);
        let is_websocket = matches!(request.exchange, Exchange::WebSocket { .. });
        let is_upgraded = is_websocket && head.status == StatusCode::SWITCHING_PROTOCOLS;
        Ok(WholeResponse {
            status: head.status.as_u16(),
            headers: (&head.headers).into(),
            body: body.to_bytes(),
            trailers,
            echo,
            upgrade: if is_upgraded { head.extensions.remove() } else { None },
        })
    }
}

/// Removes `ECHO_HEADER` from an answer, and returns what it said.
pub fn take_echo(headers: &mut HeaderMap) -> Option<Echo> {
    let json = BASE64_STANDARD.decode(headers.remove(ECHO_HEADER)?).ok()?;
    Echo::from_json(str::from_utf8(&json).ok()?)
}

fn message(request: &Request, http2: bool) -> Result<http::Request<Full<Bytes>>, Box<dyn std::error::Error>> {
    let mut builder = http::Request::builder();
    let (path, body) = match &request.exchange {
        Exchange::Http { method, path, body } => {
            builder = builder.method(method.as_str());
            (path.clone(), Bytes::from(body.clone()))
        }
        Exchange::Grpc { method } => {
            builder = builder.method("POST").header(CONTENT_TYPE, "application/grpc").header(TE, "trailers");
            (format!("/{}", method.trim_start_matches('/')), Bytes::from_static(EMPTY_GRPC_MESSAGE))
        }
        Exchange::WebSocket { path } => {
            for (name, value) in WEBSOCKET_HEADERS {
                builder = builder.header(name, value);
            }
            (path.clone(), Bytes::new())
        }
        Exchange::Tls | Exchange::Tcp | Exchange::Udp => return Err("the connection was opened for HTTP".into()),
    };
    let target = PathAndQuery::try_from(path.as_str())?;
    if target.as_str() != path {
        return Err(format!("HTTP cannot carry the path {path:?} as it stands").into());
    }
    builder = if http2 {
        builder.uri(
            Uri::builder().scheme(request.scheme()).authority(request.authority()).path_and_query(target).build()?,
        )
    } else {
        builder.uri(target).header(HOST, request.authority())
    };
    for (name, value) in request.headers_but_host() {
        builder = builder.header(name, value.as_bytes());
    }
    Ok(builder.body(Full::new(body))?)
}

impl WholeResponse {
    /// hyper learns that the server has closed only a moment after the answer, too late for the next request.
    pub fn closes(&self) -> bool {
        self.headers.all(CONNECTION.as_str()).iter().any(|value| value.eq_ignore_ascii_case("close"))
    }
}

impl From<WholeResponse> for Reply {
    fn from(answer: WholeResponse) -> Self {
        let body = String::from_utf8_lossy(&answer.body).into_owned();
        Self {
            status: Some(answer.status),
            headers: answer.headers,
            echo: Echo::from_json(&body).or(answer.echo),
            body,
            ..Self::default()
        }
    }
}
