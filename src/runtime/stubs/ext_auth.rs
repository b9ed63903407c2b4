//! The external authorizer, over HTTP and as `envoy.service.auth.v3.Authorization`.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use http::request::Parts;
use hyper::body::Incoming;
use prost::Message;
use serde::Serialize;
use serde_json::json;

use super::grpc::{Header, HeaderList, HeaderOption, Messages, unary};
use super::web::{StubResponse, add_headers, form_field, host, lossy, target, text};
use crate::model::backend::{Authorizer, Behavior, CASE_HEADER, DELAY_PARAMETER, LOGIN_PAGE};
use crate::runtime::traffic::grpc::frame;

pub const METHOD: &str = "/envoy.service.auth.v3.Authorization/Check";

const PERMISSION_DENIED: u32 = 7;

/// What an authorizer or a processor was sent.
#[derive(Default, Serialize)]
pub struct Checked {
    method: String,
    pub path: String,
    host: String,
    headers: BTreeMap<String, String>,
    pub body: String,
    context: BTreeMap<String, String>,
}

/// The answer that the client is to get in place of the backend's.
pub struct Refusal {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Checked {
    /// Reads headers among which are HTTP/2's pseudo-headers.
    pub fn of_headers(headers: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut checked = Self::default();
        for (name, value) in headers {
            match name.as_str() {
                ":method" => checked.method = value,
                ":path" => checked.path = value,
                ":authority" | "host" => checked.host = value,
                _ if name.starts_with(':') => {}
                _ => {
                    checked.headers.entry(name).and_modify(|all| *all += &format!(",{value}")).or_insert(value);
                }
            }
        }
        checked
    }

    /// `None` allows the request, and an error resets it.
    pub fn verdict(&self, authorizer: Authorizer) -> io::Result<Option<Refusal>> {
        let mut headers = vec![("content-type".into(), "application/json".into())];
        let status = match authorizer {
            Authorizer::Allow => return Ok(None),
            Authorizer::Down => return Err(io::ErrorKind::ConnectionReset.into()),
            Authorizer::Deny => 403,
            Authorizer::Redirect => {
                headers.push(("location".into(), LOGIN_PAGE.into()));
                302
            }
        };
        Ok(Some(Refusal { status, headers, body: json!({"checked": self}).to_string() }))
    }
}

/// Whether Envoy made the request itself, as it does to ask an authorizer, and is not passing on a client's.
pub fn is_check(request: &Parts) -> bool {
    request.headers.contains_key("x-envoy-internal") && !request.headers.contains_key(CASE_HEADER)
}

/// Waits for as long as the query of the checked request asks.
pub async fn wait_as_asked(target: &str) {
    let asked = target.split_once('?').and_then(|(_, query)| form_field(query.as_bytes(), DELAY_PARAMETER));
    if let Some(milliseconds) = asked.and_then(|text| text.parse().ok()) {
        tokio::time::sleep(Duration::from_millis(milliseconds)).await;
    }
}

/// Envoy passes a denial's headers on to the client. So they leave out the echo header, which would suggest that the
/// request had reached a backend.
pub fn refuse_http(authorizer: Authorizer, request: &Parts, body: &[u8]) -> io::Result<Option<StubResponse>> {
    if authorizer == Authorizer::Allow {
        return Ok(None);
    }
    let checked = Checked {
        method: request.method.to_string(),
        path: target(request).into(),
        host: host(request),
        body: String::from_utf8_lossy(body).into(),
        ..Checked::of_headers(request.headers.iter().map(|(name, value)| (name.to_string(), lossy(value))))
    };
    Ok(checked.verdict(authorizer)?.map(|refusal| {
        let mut answer = text(refusal.status, &refusal.body);
        answer.headers_mut().clear();
        add_headers(&mut answer, &refusal.headers);
        answer
    }))
}

pub async fn answer_grpc(behavior: &Behavior, body: Incoming) -> io::Result<StubResponse> {
    let attributes = Messages::new(body).next::<CheckRequest>().await?.attributes.unwrap_or_default();
    let http = attributes.request.and_then(|request| request.http).unwrap_or_default();
    let checked = Checked {
        body: http.body + &String::from_utf8_lossy(&http.raw_body),
        context: attributes.context_extensions,
        ..Checked::of_headers(http.headers.into_iter().chain(http.header_map.unwrap_or_default().into_pairs()))
    };
    wait_as_asked(&checked.path).await;
    let options = |headers: Vec<(String, String)>| {
        let option = |(key, value)| HeaderOption { header: Some(Header { key, value, raw_value: Vec::new() }) };
        headers.into_iter().map(option).collect()
    };
    let response = match checked.verdict(behavior.authorizer)? {
        None => {
            let allowed = HttpResponse { headers: options(behavior.add_headers.clone()), ..HttpResponse::default() };
            CheckResponse { status: Some(Code { code: 0 }), denied: None, ok: Some(allowed) }
        }
        Some(Refusal { status, headers, body }) => {
            let denied = HttpResponse { status: Some(Code { code: status.into() }), headers: options(headers), body };
            CheckResponse { status: Some(Code { code: PERMISSION_DENIED }), denied: Some(denied), ok: None }
        }
    };
    Ok(unary(frame(&response)))
}

#[derive(Message)]
struct CheckRequest {
    #[prost(message, optional, tag = "1")]
    attributes: Option<AttributeContext>,
}

#[derive(Message)]
struct AttributeContext {
    #[prost(message, optional, tag = "4")]
    request: Option<Request>,
    #[prost(btree_map = "string, string", tag = "10")]
    context_extensions: BTreeMap<String, String>,
}

#[derive(Message)]
struct Request {
    #[prost(message, optional, tag = "2")]
    http: Option<HttpRequest>,
}

#[derive(Message)]
struct HttpRequest {
    #[prost(btree_map = "string, string", tag = "3")]
    headers: BTreeMap<String, String>,
    #[prost(string, tag = "11")]
    body: String,
    #[prost(bytes = "vec", tag = "12")]
    raw_body: Vec<u8>,
    #[prost(message, optional, tag = "13")]
    header_map: Option<HeaderList>,
}

#[derive(Message)]
struct CheckResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<Code>,
    #[prost(message, optional, tag = "2")]
    denied: Option<HttpResponse>,
    #[prost(message, optional, tag = "3")]
    ok: Option<HttpResponse>,
}

/// `DeniedHttpResponse`, and with only its headers `OkHttpResponse`.
#[derive(Message)]
struct HttpResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<Code>,
    #[prost(message, repeated, tag = "2")]
    headers: Vec<HeaderOption>,
    #[prost(string, tag = "3")]
    body: String,
}

/// `google.rpc.Status` and `envoy.type.v3.HttpStatus`.
#[derive(Message)]
pub struct Code {
    #[prost(uint32, tag = "1")]
    pub code: u32,
}
