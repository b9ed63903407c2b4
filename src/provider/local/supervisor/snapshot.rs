//! Saves what etcd holds once the CRDs are served, so that the next sandbox of that stack need not install them.
//!
//! The file is a SHA-256 and etcd's own answer to a range request. Keys rather than etcd's files are saved because
//! they are a twentieth of the size and hold no member identity. No credential is in etcd at that point.

use std::path::Path;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures::future::try_join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::net::UnixStream;

use super::control_plane::ETCD_SOCKET;
use crate::cluster::Cluster;
use crate::cluster::wait::Patience;
use crate::error::{Context, Error, Result};
use crate::object::Object;
use crate::private;
use crate::provider::local::folder::Folder;

const RESTORED: &str = "restored.json";
const CRD_PREFIX: &[u8] = b"/registry/apiextensions.k8s.io/";

/// Both etcd's range request (a first key and an end) and its put request (a key and a value).
#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    second: Bytes,
}

#[derive(Message)]
struct Range {
    #[prost(message, repeated, tag = "2")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    value: Bytes,
    #[prost(int64, tag = "6")]
    lease: i64,
}

pub async fn save(path: &Path) -> Result<()> {
    let everything = Pair { key: "/registry/".into(), second: "/registry0".into() };
    let range = call(connect().await?, "Range", everything).await?;
    private::folder(path.parent().unwrap_or(path))?;
    private::write(path, [&Sha256::digest(&range)[..], &range].concat())
}

/// Starts etcd from saved data. Data that is absent or damaged is passed over, and the CRDs are installed anew.
pub async fn restore(path: &Path, folder: &Folder) -> Result<()> {
    let saved = std::fs::read(path).unwrap_or_default();
    let whole = saved.split_at_checked(32).filter(|(digest, range)| Sha256::digest(range)[..] == **digest);
    let Some(range) = whole.and_then(|(_, range)| Range::decode(range).ok()) else {
        return Ok(());
    };
    let etcd = connect().await?;
    let lasting = range.entries.iter().filter(|entry| entry.lease == 0);
    let puts = lasting.map(|entry| Pair { key: entry.key.clone(), second: entry.value.clone() });
    try_join_all(puts.map(|put| call(etcd.clone(), "Put", put))).await?;
    let crds = range.entries.iter().filter(|entry| entry.key.starts_with(CRD_PREFIX));
    let kinds: Vec<(String, String)> = crds.flat_map(|entry| served_kinds(&entry.value)).collect();
    folder.write_json(RESTORED, &kinds)
}

/// The API version and kind of each served version of a stored CRD.
fn served_kinds(stored: &[u8]) -> Vec<(String, String)> {
    let crd: Value = serde_json::from_slice(stored).unwrap_or_default();
    let served = crd.items("/spec/versions").iter().filter(|version| version["served"] == true);
    let api_version = |version: &Value| format!("{}/{}", crd.text("/spec/group"), version.text("/name"));
    served.map(|version| (api_version(version), crd.text("/spec/names/kind").into())).collect()
}

/// Says whether the cluster came from saved data, and if so waits until its CRDs are served: the controller looks for
/// them only once.
pub async fn wait_for_restored_crds(folder: &Folder, cluster: &Cluster) -> Result<bool> {
    if !folder.join(RESTORED).exists() {
        return Ok(false);
    }
    let kinds: Vec<(String, String)> = folder.read_json(RESTORED)?;
    let patience = Patience::new(Duration::from_secs(60));
    for (api_version, kind) in &kinds {
        while cluster.resource(api_version, kind).await.is_err() {
            patience.wait_for(format!("{kind} to be served")).await?;
            cluster.forget_discovery().await;
        }
    }
    Ok(!kinds.is_empty())
}

async fn connect() -> Result<SendRequest<Full<Bytes>>> {
    let stream = UnixStream::connect(ETCD_SOCKET).await.or_environment("cannot reach etcd")?;
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (sender, connection) = handshake.await.or_environment("cannot reach etcd")?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn call(mut etcd: SendRequest<Full<Bytes>>, method: &str, message: Pair) -> Result<Bytes> {
    let doing = format!("etcd's {method} failed");
    let mut frame = vec![0];
    frame.put_u32(u32::try_from(message.encoded_len()).or_environment(&doing)?);
    message.encode(&mut frame).or_environment(&doing)?;
    let request = http::Request::post(format!("http://etcd/etcdserverpb.KV/{method}"))
        .header("content-type", "application/grpc")
        .body(Full::from(frame))
        .or_environment(&doing)?;
    let (head, body) = etcd.send_request(request).await.or_environment(&doing)?.into_parts();
    let body = body.collect().await.or_environment(&doing)?;
    let ending = body.trailers().unwrap_or(&head.headers);
    if ending.get("grpc-status").is_none_or(|status| status != "0") {
        return Err(Error::environment(format!("{doing}: {:?}", ending.get("grpc-message"))));
    }
    Ok(body.to_bytes().slice(5..))
}
