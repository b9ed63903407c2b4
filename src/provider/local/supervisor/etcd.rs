//! The two calls of etcd's gRPC API that the supervisor makes.

use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixStream;

use crate::error::{Context, Error, Result};

/// etcd asks for no credentials, so it listens on a socket in the sandbox's private folder and on no port. etcd wants
/// the name to look like a host and port.
pub const SOCKET: &str = "etcd.sock:0";

#[derive(Message)]
struct RangeRequest {
    #[prost(bytes = "bytes", tag = "1")]
    start: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    end: Bytes,
    #[prost(bool, tag = "8")]
    keys_only: bool,
}

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Message)]
pub struct Range {
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<Entry>,
}

#[derive(Message)]
pub struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

pub struct Etcd(SendRequest<Full<Bytes>>);

impl Etcd {
    pub async fn connect() -> Result<Self> {
        let stream = UnixStream::connect(SOCKET).await.or_environment("cannot reach etcd")?;
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, connection) = handshake.await.or_environment("cannot reach etcd")?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// All that Kubernetes has stored.
    pub async fn everything(&self, keys_only: bool) -> Result<Range> {
        let request = RangeRequest { start: "/registry/".into(), end: "/registry0".into(), keys_only };
        Range::decode(self.call("Range", request).await?).or_environment("cannot read etcd's answer")
    }

    pub async fn put(&self, entry: &Entry) -> Result<()> {
        self.call("Put", PutRequest { key: entry.key.clone(), value: entry.value.clone() }).await.map(drop)
    }

    async fn call(&self, method: &str, message: impl Message) -> Result<Bytes> {
        let doing = format!("etcd's {method} failed");
        let mut frame = vec![0];
        frame.put_u32(u32::try_from(message.encoded_len()).or_environment(&doing)?);
        message.encode(&mut frame).or_environment(&doing)?;
        let request = http::Request::post(format!("http://etcd/etcdserverpb.KV/{method}"))
            .header("content-type", "application/grpc")
            .body(Full::from(frame))
            .or_environment(&doing)?;
        let (head, body) = self.0.clone().send_request(request).await.or_environment(&doing)?.into_parts();
        let body = body.collect().await.or_environment(&doing)?;
        let ending = body.trailers().unwrap_or(&head.headers);
        if ending.get("grpc-status").is_none_or(|status| status != "0") {
            return Err(Error::environment(format!("{doing}: {:?}", ending.get("grpc-message"))));
        }
        Ok(body.to_bytes().slice(5..))
    }
}
