//! Takes HTTP requests and passes them on as they are, with their streams, trailers and upgrades.

pub mod certificates;
pub mod owner;
mod upstream;

use std::convert::Infallible;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;

use crate::runtime::stream::Duplex;
pub use upstream::Upstream;

/// In bytes. It is above Envoy's own limit, so that Envoy is the one to refuse a request.
const MOST_HEADER_BYTES: u32 = 256 << 10;

pub type Response = http::Response<UnsyncBoxBody<Bytes, hyper::Error>>;

/// Answers the requests of one connection, in HTTP/1.1 or HTTP/2, until it ends.
pub async fn serve<F>(stream: impl Duplex + 'static, answer: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static)
where
    F: Future<Output = Response> + Send + 'static,
{
    let mut server = auto::Builder::new(TokioExecutor::new());
    server.http1().preserve_header_case(true).auto_date_header(false);
    server.http2().max_header_list_size(MOST_HEADER_BYTES).auto_date_header(false);
    let service = service_fn(move |request| {
        let response = answer(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    if let Err(error) = server.serve_connection_with_upgrades(TokioIo::new(stream), service).await {
        tracing::trace!("a connection ended: {error}");
    }
}

/// An answer of gatelab's own.
pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    for (name, value) in
        [("x-content-type-options", "nosniff"), ("cache-control", "no-store"), ("x-frame-options", "DENY")]
    {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

pub fn text(status: StatusCode, message: impl std::fmt::Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("gatelab: {message}\n"))
}

pub fn header_pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}
