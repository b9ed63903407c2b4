//! Dispatches each HTTP request to the service that answers it.

use std::convert::Infallible;
use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::replica::Visit;
use super::{echo, ext_auth, ext_proc, grpc, health, oidc, rate_limit, steering, websocket};
use crate::model::backend::{
    Authorizer, BODY_BYTES_HEADER, CLIENT_CERTIFICATE_HEADER, PROXY_PROTOCOL_HEADER, Protocol, STEERING_HEADER,
};
use crate::runtime::traffic::ECHO_HEADER;

/// How much of a request's body is kept for the authorizer and the token issuer. The rest is only counted.
const BODY_KEPT: usize = 1 << 20;

/// Well under the 60 KiB that Envoy takes for all of a response's headers.
const LONGEST_ECHO_HEADER: usize = 16 << 10;

pub type StubResponse = Response<UnsyncBoxBody<Bytes, Infallible>>;

/// An error resets the request.
pub async fn answer(visit: Visit, request: Request<Incoming>) -> io::Result<StubResponse> {
    let (mut request, body) = request.into_parts();
    let behavior = visit.replica.state().behavior.clone();
    let is_grpc = grpc::is_grpc(&request);
    match request.uri.path() {
        rate_limit::METHOD if is_grpc => return visit.replica.shared.rate_limits.answer(body).await,
        ext_auth::METHOD if is_grpc => return ext_auth::answer_grpc(&behavior, body).await,
        ext_proc::METHOD if is_grpc => return ext_proc::answer(behavior.authorizer, body),
        _ => {}
    }
    if let Some(proxied) = visit.proxied.as_ref().and_then(|proxied| proxied.parse().ok()) {
        request.headers.insert(PROXY_PROTOCOL_HEADER, proxied);
    }
    if visit.tls.as_ref().is_some_and(|tls| tls.has_client_certificate) {
        request.headers.insert(CLIENT_CERTIFICATE_HEADER, HeaderValue::from_static("shown"));
    }
    if let Some(answer) = health::answer(&visit, &behavior, &request)? {
        return Ok(answer);
    }
    if websocket::is_asked(&request) && behavior.authorizer == Authorizer::Allow {
        return Ok(websocket::accept(&visit, request));
    }
    let (body, length) = read(body).await?;
    if let Some(answer) = oidc::answer(&visit, &behavior, &request, &body) {
        return Ok(answer);
    }
    if ext_auth::is_check(&request) {
        ext_auth::wait_as_asked(target(&request)).await;
    }
    if let Some(refusal) = ext_auth::refuse_http(behavior.authorizer, &request, &body)? {
        return Ok(refusal);
    }
    if length > 0 && !is_grpc {
        request.headers.insert(BODY_BYTES_HEADER, length.into());
    }
    if visit.replica.plain_paths || request.headers.contains_key(STEERING_HEADER) {
        steering::answer(&visit, request).await
    } else if is_grpc || matches!(visit.protocol, Protocol::Grpc | Protocol::Grpcs) {
        Ok(echo::grpc::answer(&visit, &request))
    } else {
        echo::http::answer(&visit, &request).await
    }
}

/// The start of a body, and its whole length.
async fn read(mut body: Incoming) -> io::Result<(Vec<u8>, usize)> {
    let mut start = Vec::new();
    let mut length = 0;
    while let Some(frame) = body.frame().await.transpose().map_err(io::Error::other)? {
        let data = frame.into_data().unwrap_or_default();
        start.extend_from_slice(&data[..data.len().min(BODY_KEPT - start.len())]);
        length += data.len();
    }
    Ok((start, length))
}

/// Repeats the echo in a header. The received headers are left out if they would make it too long.
pub fn name_backend<B>(answer: &mut Response<B>, mut echo: Value) {
    if echo.to_string().len() > LONGEST_ECHO_HEADER {
        echo["headers"] = json!({});
    }
    add_headers(answer, &[(ECHO_HEADER.into(), BASE64_STANDARD.encode(echo.to_string()))]);
}

/// A header that HTTP cannot carry is left out.
pub fn add_headers<B>(answer: &mut Response<B>, headers: &[(String, String)]) {
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse()) {
            answer.headers_mut().append(name, value);
        }
    }
}

pub fn host(request: &Parts) -> String {
    let authority = request.uri.authority().map(ToString::to_string);
    authority.or_else(|| request.headers.get(HOST).map(lossy)).unwrap_or_default()
}

/// The path with the query.
pub fn target(request: &Parts) -> &str {
    request.uri.path_and_query().map_or("/", |target| target.as_str())
}

pub fn parameter(request: &Parts, name: &str) -> Option<String> {
    form_field(request.uri.query()?.as_bytes(), name)
}

pub fn form_field(form: &[u8], name: &str) -> Option<String> {
    let (_, value) = url::form_urlencoded::parse(form).find(|(key, _)| key == name)?;
    Some(value.into_owned()).filter(|value| !value.is_empty())
}

pub fn lossy(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into()
}

pub fn text(status: u16, body: &str) -> StubResponse {
    let mut answer = Response::new(Full::from(body.to_owned()).boxed_unsync());
    *answer.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    if !body.is_empty() {
        answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    }
    answer
}

pub fn json_answer(status: u16, body: String) -> StubResponse {
    let mut answer = text(status, &body);
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    answer.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    answer
}
