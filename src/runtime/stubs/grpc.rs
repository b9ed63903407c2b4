//! The server's side of a gRPC call, and the messages that Envoy's services have in common. Each message here and in
//! those services has only the fields that are used.

use std::io;

use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, stream};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode, Version};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Frame, Incoming};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use prost::Message;

use super::web::StubResponse;
use crate::runtime::traffic::grpc::unframe;

/// `envoy.config.core.v3.HeaderValue`, which has one of its two values.
#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(bytes = "vec", tag = "3")]
    pub raw_value: Vec<u8>,
}

/// `envoy.config.core.v3.HeaderValueOption`.
#[derive(Message)]
pub struct HeaderOption {
    #[prost(message, optional, tag = "1")]
    pub header: Option<Header>,
}

/// `envoy.config.core.v3.HeaderMap`.
#[derive(Message)]
pub struct HeaderList {
    #[prost(message, repeated, tag = "1")]
    pub headers: Vec<Header>,
}

impl HeaderList {
    pub fn into_pairs(self) -> impl Iterator<Item = (String, String)> {
        self.headers.into_iter().map(|header| (header.key, header.value + &String::from_utf8_lossy(&header.raw_value)))
    }
}

/// The messages of a call, as they arrive.
pub struct Messages {
    body: Incoming,
    buffer: BytesMut,
}

impl Messages {
    pub fn new(body: Incoming) -> Self {
        Self { body, buffer: BytesMut::new() }
    }

    pub async fn next<M: Message + Default>(&mut self) -> io::Result<M> {
        loop {
            if let Some(message) = unframe(&mut self.buffer) {
                return Ok(M::decode(message)?);
            }
            let frame = self.body.frame().await.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
            self.buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    }
}

pub fn is_grpc(request: &Parts) -> bool {
    let content_type = request.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    request.version == Version::HTTP_2 && content_type.starts_with(b"application/grpc")
}

/// An answer of one framed message.
pub fn unary(message: Bytes) -> StubResponse {
    streaming(stream::iter([message]))
}

/// An answer of these framed messages, and then the status OK.
pub fn streaming(messages: impl Stream<Item = Bytes> + Send + 'static) -> StubResponse {
    let frames = messages.map(Frame::data).chain(stream::iter([Frame::trailers(status(0, ""))]));
    with_content_type(Response::new(StreamBody::new(frames.map(Ok)).boxed_unsync()))
}

pub fn error(http_status: StatusCode, code: u16, message: &str) -> StubResponse {
    // Mapping the frames hides the body's length, which hyper would otherwise send and gRPC servers do not.
    let mut answer = with_content_type(Response::new(Empty::new().map_frame(|frame| frame).boxed_unsync()));
    *answer.status_mut() = http_status;
    answer.headers_mut().extend(status(code, message));
    answer
}

fn with_content_type(mut answer: StubResponse) -> StubResponse {
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    answer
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
