//! echo-basic's gRPC mode.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, StatusCode};

use crate::runtime::stubs::grpc::{error, is_grpc, unary};
use crate::runtime::stubs::replica::Visit;
use crate::runtime::stubs::web::{StubResponse, name_backend};
use crate::runtime::traffic::grpc::{Assertions, ECHO_SERVICE, EchoResponse, Header, PodContext, TlsAssertions, frame};

const INVALID_ARGUMENT: u16 = 3;
const UNIMPLEMENTED: u16 = 12;
const INTERNAL: u16 = 13;

/// Go's server keeps these from the method.
const RESERVED: [&str; 7] =
    ["host", "te", "grpc-encoding", "grpc-message", "grpc-message-type", "grpc-status", "grpc-timeout"];

const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

/// Its own service has only echo-basic's methods. Any method of any other service gets the echo.
pub fn answer(visit: &Visit, request: &Parts) -> StubResponse {
    if !is_grpc(request) {
        let content_type = request.headers.get("content-type").and_then(|value| value.to_str().ok());
        let message = format!("invalid gRPC request content-type {:?}", content_type.unwrap_or_default());
        return error(StatusCode::UNSUPPORTED_MEDIA_TYPE, INVALID_ARGUMENT, &message);
    }
    if request.method != Method::POST {
        return error(StatusCode::METHOD_NOT_ALLOWED, INTERNAL, "gRPC takes only POST");
    }
    let path = request.uri.path();
    let message = match path.trim_start_matches('/').rsplit_once('/') {
        Some((ECHO_SERVICE, "EchoThree")) => "method EchoThree not implemented".into(),
        Some((ECHO_SERVICE, method)) if !["Echo", "EchoTwo"].contains(&method) => {
            format!("unknown method {method} for service {ECHO_SERVICE}")
        }
        Some(_) => {
            log(visit, request);
            return echo(visit, request);
        }
        None => format!("malformed method name: {path:?}"),
    };
    error(StatusCode::OK, UNIMPLEMENTED, &message)
}

pub fn log(visit: &Visit, request: &Parts) {
    let line = format!("Received over {}: ", if visit.tls.is_some() { "TLS" } else { "plaintext" });
    visit.replica.print(line, &request.headers);
}

pub fn echo(visit: &Visit, request: &Parts) -> StubResponse {
    // As a message, the number 1 is a HealthCheckResponse that says SERVING, which Envoy's health checks need.
    let mut answer = unary(if request.uri.path() == HEALTH_CHECK { frame(&1_u32) } else { message(visit, request) });
    name_backend(&mut answer, super::http::describe(visit, request));
    answer
}

fn message(visit: &Visit, request: &Parts) -> Bytes {
    let replica = &visit.replica;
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
    frame(&EchoResponse { assertions: Some(assertions) })
}
