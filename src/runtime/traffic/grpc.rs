//! gRPC's framing and status codes, and the messages of echo-basic's `GrpcEcho` service.

use bytes::{BufMut, Bytes, BytesMut};
use percent_encoding::percent_decode_str;
use prost::Message;

use super::http::WholeResponse;
use crate::model::message::GRPC_CODES;
use crate::model::message::{Echo, Reply};

pub const ECHO_SERVICE: &str = "gateway_api_conformance.echo_basic.grpcecho.GrpcEcho";

#[derive(Message)]
pub struct EchoResponse {
    #[prost(message, optional, tag = "1")]
    pub assertions: Option<Assertions>,
}

#[derive(Message)]
pub struct Assertions {
    #[prost(string, tag = "1")]
    pub method: String,
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<Header>,
    #[prost(string, tag = "3")]
    pub authority: String,
    #[prost(message, optional, tag = "4")]
    pub context: Option<PodContext>,
    #[prost(message, optional, tag = "5")]
    pub tls: Option<TlsAssertions>,
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub struct PodContext {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "3")]
    pub service: String,
    #[prost(string, tag = "4")]
    pub pod: String,
}

#[derive(Message)]
pub struct TlsAssertions {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(string, tag = "2")]
    pub protocol: String,
    #[prost(string, tag = "3")]
    pub server_name: String,
    #[prost(string, tag = "4")]
    pub cipher_suite: String,
}

/// One uncompressed message behind its length.
pub fn frame(message: &impl Message) -> Bytes {
    let payload = message.encode_to_vec();
    let mut frame = vec![0];
    frame.put_u32(payload.len() as u32);
    frame.extend(payload);
    frame.into()
}

/// Takes the first message off `buffer`, once the whole of it is there.
pub fn unframe(buffer: &mut BytesMut) -> Option<Bytes> {
    let length = u32::from_be_bytes(buffer.get(1..5)?.try_into().ok()?) as usize;
    (buffer.len() - 5 >= length).then(|| buffer.split_to(5 + length).freeze().slice(5..))
}

pub(super) fn reply(answer: WholeResponse) -> Reply {
    // An error comes with no body, and then the headers stand in for the trailers.
    let field = |name| answer.trailers.get(name).or_else(|| answer.headers.get(name));
    let (code, message) = match field("grpc-status") {
        Some(number) => (
            number.parse().ok().and_then(|number: usize| GRPC_CODES.get(number).copied()).unwrap_or("UNKNOWN"),
            field("grpc-message").map(|text| percent_decode_str(&text).decode_utf8_lossy().into_owned()),
        ),
        // An HTTP backend echoes a call as it does any request, which gives no gRPC code.
        None if str::from_utf8(&answer.body).is_ok_and(|body| Echo::from_json(body).is_some()) => return answer.into(),
        None => (code_of_status(answer.status), Some(format!("HTTP status {} with no grpc-status", answer.status))),
    };
    Reply {
        status: Some(answer.status),
        grpc_code: Some(code.into()),
        grpc_message: message.filter(|message| !message.is_empty()),
        echo: echo(&answer.body).or(answer.echo),
        headers: answer.headers,
        ..Reply::default()
    }
}

/// The mapping that gRPC prescribes to clients for an answer that is not gRPC.
fn code_of_status(status: u16) -> &'static str {
    match status {
        400 => "INTERNAL",
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "UNIMPLEMENTED",
        429 | 502..=504 => "UNAVAILABLE",
        _ => "UNKNOWN",
    }
}

fn echo(body: &[u8]) -> Option<Echo> {
    let assertions = EchoResponse::decode(body.strip_prefix(&[0])?.get(4..)?).ok()?.assertions?;
    let PodContext { namespace, service, pod } = assertions.context?;
    let headers = assertions.headers.into_iter().filter(|header| !header.key.starts_with(':'));
    Some(Echo {
        namespace,
        service,
        pod,
        method: "POST".into(),
        path: assertions.method,
        host: assertions.authority,
        protocol: "HTTP/2.0".into(),
        headers: headers.map(|header| (header.key, header.value)).collect(),
        sni: assertions.tls.map(|tls| tls.server_name),
    })
}
