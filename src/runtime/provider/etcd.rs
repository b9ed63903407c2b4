//! The four calls of etcd's gRPC API that gatelab makes.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;

use crate::model::error::{Context, Error, Result};
use crate::runtime::stream::Stream;
use crate::runtime::traffic::grpc;

/// The prefix of all that Kubernetes stores.
pub const EVERYTHING: &str = "/registry/";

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
struct DeleteRequest {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct PutRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

/// A transaction that makes one put, if its key does not exist.
#[derive(Message)]
struct CreateRequest {
    #[prost(message, required, tag = "1")]
    condition: HasVersion,
    #[prost(message, required, tag = "2")]
    then: Operation,
}

/// A key that does not exist has the version 0.
#[derive(Message)]
struct HasVersion {
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "4")]
    version: Option<i64>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, required, tag = "2")]
    put: PutRequest,
}

#[derive(Message)]
struct CreateReply {
    #[prost(bool, tag = "2")]
    succeeded: bool,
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
    pub async fn over(stream: Stream) -> Result<Self> {
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, connection) = handshake.await.or_environment("cannot reach etcd")?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// `prefix` ends with a slash.
    pub async fn entries(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.range(prefix, false).await
    }

    pub async fn keys(&self) -> Result<Vec<String>> {
        Ok(self.range(EVERYTHING, true).await?.into_iter().map(|entry| entry.key).collect())
    }

    async fn range(&self, prefix: &str, keys_only: bool) -> Result<Vec<Entry>> {
        // "0" is the character after the slash.
        let end = format!("{}0", prefix.trim_end_matches('/'));
        let answer = self.call("Range", RangeRequest { start: prefix.to_owned().into(), end: end.into(), keys_only });
        Ok(Range::decode(answer.await?).or_environment("cannot read etcd's answer")?.entries)
    }

    pub async fn delete(&self, key: String) -> Result<()> {
        self.call("DeleteRange", DeleteRequest { key }).await.map(drop)
    }

    pub async fn put(&self, entry: &Entry) -> Result<()> {
        self.call("Put", PutRequest { key: entry.key.clone(), value: entry.value.clone() }).await.map(drop)
    }

    /// False if the key exists, which is then left as it is.
    pub async fn create(&self, key: String, value: Bytes) -> Result<bool> {
        let condition = HasVersion { key: key.clone(), version: Some(0) };
        let answer = self.call("Txn", CreateRequest { condition, then: Operation { put: PutRequest { key, value } } });
        Ok(CreateReply::decode(answer.await?).or_environment("cannot read etcd's answer")?.succeeded)
    }

    async fn call(&self, method: &str, message: impl Message) -> Result<Bytes> {
        let doing = format!("etcd's {method} failed");
        let request = http::Request::post(format!("http://etcd/etcdserverpb.KV/{method}"))
            .header("content-type", "application/grpc")
            .body(Full::from(grpc::frame(&message)))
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
