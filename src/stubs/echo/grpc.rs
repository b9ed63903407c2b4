//! echo-basic's gRPC mode.

use std::convert::Infallible;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Empty, Full};
use hyper::body::Incoming;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use super::Visit;
use crate::traffic::grpc::{Assertions, ECHO_SERVICE, EchoResponse, Header, PodContext, TlsAssertions, frame};

const INVALID_ARGUMENT: u16 = 3;
const UNIMPLEMENTED: u16 = 12;
const INTERNAL: u16 = 13;

/// Go's server keeps these from the method.
const RESERVED: [&str; 7] =
    ["host", "te", "grpc-encoding", "grpc-message", "grpc-message-type", "grpc-status", "grpc-timeout"];

type Answer = Response<BoxBody<Bytes, Infallible>>;

pub(super) async fn answer(visit: Visit, request: Request<Incoming>) -> hyper::Result<Answer> {
    let (request, mut body) = request.into_parts();
    while body.frame().await.transpose()?.is_some() {}
    let content_type = request.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !content_type.starts_with("application/grpc") {
        let message = format!("invalid gRPC request content-type {content_type:?}");
        return Ok(error(StatusCode::UNSUPPORTED_MEDIA_TYPE, INVALID_ARGUMENT, &message));
    }
    if request.method != Method::POST {
        return Ok(error(StatusCode::METHOD_NOT_ALLOWED, INTERNAL, "gRPC takes only POST"));
    }
    let path = request.uri.path();
    let message = match path.trim_start_matches('/').rsplit_once('/') {
        Some((ECHO_SERVICE, "Echo" | "EchoTwo")) => return Ok(echo(&visit, &request)),
        Some((ECHO_SERVICE, "EchoThree")) => "method EchoThree not implemented".into(),
        Some((ECHO_SERVICE, method)) => format!("unknown method {method} for service {ECHO_SERVICE}"),
        Some((service, _)) => format!("unknown service {service}"),
        None => format!("malformed method name: {path:?}"),
    };
    Ok(error(StatusCode::OK, UNIMPLEMENTED, &message))
}

fn echo(visit: &Visit, request: &http::request::Parts) -> Answer {
    let replica = &visit.replica;
    replica.print(format!("Received over {}: ", if visit.tls.is_some() { "TLS" } else { "plaintext" }));
    let authority = request.uri.authority().map(ToString::to_string).unwrap_or_default();
    let headers = request.headers.iter().filter(|(name, _)| !RESERVED.contains(&name.as_str()));
    let headers = headers
        .map(|(name, value)| Header { key: name.to_string(), value: String::from_utf8_lossy(value.as_bytes()).into() })
        .chain([Header { key: ":authority".into(), value: authority.clone() }]);
    let assertions = Assertions {
        method: request.uri.path().into(),
        headers: headers.collect(),
        authority,
        context: Some(PodContext {
            namespace: replica.namespace.clone(),
            service: replica.service.clone(),
            pod: replica.pod.clone(),
        }),
        tls: visit.tls.clone().map(|tls| TlsAssertions {
            version: format!("TLSv{}", tls.version),
            protocol: tls.alpn,
            server_name: tls.server_name,
            cipher_suite: tls.cipher_suite,
        }),
    };
    let body = Full::new(frame(&EchoResponse { assertions: Some(assertions) }));
    response(body.with_trailers(std::future::ready(Some(Ok(status(0, ""))))))
}

fn error(http_status: StatusCode, code: u16, message: &str) -> Answer {
    let mut response = response(Empty::new());
    *response.status_mut() = http_status;
    response.headers_mut().extend(status(code, message));
    response
}

fn response(body: impl hyper::body::Body<Data = Bytes, Error = Infallible> + Send + Sync + 'static) -> Answer {
    // Mapping the frames hides the body's length, which hyper would otherwise send and gRPC servers do not.
    let mut response = Response::new(body.map_frame(|frame| frame).boxed());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

fn status(code: u16, message: &str) -> HeaderMap {
    const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
    let mut fields = HeaderMap::new();
    fields.insert("grpc-status", code.into());
    if let Ok(message) = utf8_percent_encode(message, ESCAPED).to_string().try_into() {
        fields.insert("grpc-message", message);
    }
    fields
}
