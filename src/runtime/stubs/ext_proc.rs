//! The external processor, `envoy.service.ext_proc.v3.ExternalProcessor`. It marks the headers that it is sent, and
//! leaves bodies and trailers as they are.

use std::io;

use futures::stream;
use hyper::body::Incoming;
use prost::Message;

use super::ext_auth::{Checked, Code, Refusal, wait_as_asked};
use super::grpc::{Header, HeaderList, HeaderOption, Messages, streaming};
use super::web::StubResponse;
use crate::model::backend::{Authorizer, EXT_PROC_HEADER};
use crate::runtime::traffic::grpc::frame;

pub const METHOD: &str = "/envoy.service.ext_proc.v3.ExternalProcessor/Process";

/// The body mode in which Envoy keeps no copy, so that the processor has to send each chunk back.
const FULL_DUPLEX_STREAMED: u32 = 4;

pub fn answer(authorizer: Authorizer, body: Incoming) -> io::Result<StubResponse> {
    if authorizer == Authorizer::Down {
        return Err(io::ErrorKind::ConnectionReset.into());
    }
    let responses =
        stream::unfold((Messages::new(body), BodyModes::default()), move |(mut messages, mut modes)| async move {
            loop {
                let mut request: ProcessingRequest = messages.next().await.ok()?;
                // Only a stream's first message has them.
                modes = request.protocol_config.take().unwrap_or(modes);
                if !request.observability_mode {
                    wait_as_asked(&request.path()).await;
                    return Some((frame(&respond(request, &modes, authorizer).ok()?), (messages, modes)));
                }
            }
        });
    Ok(streaming(responses))
}

fn respond(request: ProcessingRequest, modes: &BodyModes, authorizer: Authorizer) -> io::Result<ProcessingResponse> {
    let request_headers = request.request_headers.as_ref().map(|_| mark_headers());
    let response_headers = request.response_headers.as_ref().map(|_| mark_headers());
    let headers = request.request_headers.or(request.response_headers).and_then(|headers| headers.headers);
    let mut checked = Checked::of_headers(headers.unwrap_or_default().into_pairs());
    if let Some(chunk) = &request.request_body {
        checked.body = String::from_utf8_lossy(&chunk.body).into();
    }
    if let Some(Refusal { status, headers, body }) = checked.verdict(authorizer)? {
        let status = Some(Code { code: status.into() });
        let headers = Some(set_headers(headers));
        let immediate_response = Some(ImmediateResponse { status, headers, body });
        return Ok(ProcessingResponse { immediate_response, ..ProcessingResponse::default() });
    }
    Ok(ProcessingResponse {
        request_headers,
        response_headers,
        request_body: request.request_body.map(|chunk| pass_body(chunk, modes.request)),
        response_body: request.response_body.map(|chunk| pass_body(chunk, modes.response)),
        request_trailers: request.request_trailers,
        response_trailers: request.response_trailers,
        immediate_response: None,
    })
}

fn mark_headers() -> PartResponse {
    let header_mutation = Some(set_headers(vec![(EXT_PROC_HEADER.into(), "seen".into())]));
    PartResponse { response: Some(CommonResponse { header_mutation, body_mutation: None }) }
}

fn pass_body(chunk: HttpBody, mode: u32) -> PartResponse {
    let body_mutation = (mode == FULL_DUPLEX_STREAMED).then_some(BodyMutation { streamed_response: Some(chunk) });
    PartResponse { response: Some(CommonResponse { header_mutation: None, body_mutation }) }
}

fn set_headers(headers: Vec<(String, String)>) -> HeaderMutation {
    let header = |(key, value): (String, String)| Header { key, value: String::new(), raw_value: value.into() };
    HeaderMutation {
        set_headers: headers.into_iter().map(|pair| HeaderOption { header: Some(header(pair)) }).collect(),
    }
}

/// It has one of the six parts.
#[derive(Message)]
struct ProcessingRequest {
    #[prost(message, optional, tag = "2")]
    request_headers: Option<HttpHeaders>,
    #[prost(message, optional, tag = "3")]
    response_headers: Option<HttpHeaders>,
    #[prost(message, optional, tag = "4")]
    request_body: Option<HttpBody>,
    #[prost(message, optional, tag = "5")]
    response_body: Option<HttpBody>,
    #[prost(message, optional, tag = "6")]
    request_trailers: Option<()>,
    #[prost(message, optional, tag = "7")]
    response_trailers: Option<()>,
    #[prost(bool, tag = "10")]
    observability_mode: bool,
    #[prost(message, optional, tag = "11")]
    protocol_config: Option<BodyModes>,
}

impl ProcessingRequest {
    /// Only the message with a request's headers has one.
    fn path(&self) -> String {
        let lists = self.request_headers.iter().filter_map(|part| part.headers.as_ref());
        let path = lists.flat_map(|list| &list.headers).find(|header| header.key == ":path");
        path.map(|header| format!("{}{}", header.value, String::from_utf8_lossy(&header.raw_value))).unwrap_or_default()
    }
}

/// `ProtocolConfiguration`.
#[derive(Message)]
struct BodyModes {
    #[prost(uint32, tag = "1")]
    request: u32,
    #[prost(uint32, tag = "2")]
    response: u32,
}

#[derive(Message)]
struct HttpHeaders {
    #[prost(message, optional, tag = "1")]
    headers: Option<HeaderList>,
}

/// `HttpBody` and `StreamedBodyResponse`.
#[derive(Message)]
struct HttpBody {
    #[prost(bytes = "vec", tag = "1")]
    body: Vec<u8>,
    #[prost(bool, tag = "2")]
    end_of_stream: bool,
}

#[derive(Message)]
struct ProcessingResponse {
    #[prost(message, optional, tag = "1")]
    request_headers: Option<PartResponse>,
    #[prost(message, optional, tag = "2")]
    response_headers: Option<PartResponse>,
    #[prost(message, optional, tag = "3")]
    request_body: Option<PartResponse>,
    #[prost(message, optional, tag = "4")]
    response_body: Option<PartResponse>,
    #[prost(message, optional, tag = "5")]
    request_trailers: Option<()>,
    #[prost(message, optional, tag = "6")]
    response_trailers: Option<()>,
    #[prost(message, optional, tag = "7")]
    immediate_response: Option<ImmediateResponse>,
}

/// `HeadersResponse` and `BodyResponse`.
#[derive(Message)]
struct PartResponse {
    #[prost(message, optional, tag = "1")]
    response: Option<CommonResponse>,
}

#[derive(Message)]
struct CommonResponse {
    #[prost(message, optional, tag = "2")]
    header_mutation: Option<HeaderMutation>,
    #[prost(message, optional, tag = "3")]
    body_mutation: Option<BodyMutation>,
}

#[derive(Message)]
struct HeaderMutation {
    #[prost(message, repeated, tag = "1")]
    set_headers: Vec<HeaderOption>,
}

#[derive(Message)]
struct BodyMutation {
    #[prost(message, optional, tag = "3")]
    streamed_response: Option<HttpBody>,
}

#[derive(Message)]
struct ImmediateResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<Code>,
    #[prost(message, optional, tag = "2")]
    headers: Option<HeaderMutation>,
    #[prost(string, tag = "3")]
    body: String,
}
