//! How gatelab asks a supervisor for things: a line of JSON each way on a loopback connection, which after a
//! `Connect` carries the pod's bytes.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::backend::Backend;
use crate::provider::PodRef;
use crate::stack::Version;

/// Above the largest request: a few thousand backends, each with a certificate.
const LINE_LIMIT: u64 = 64 << 20;

pub type Channel = BufReader<TcpStream>;

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub token: String,
    pub request: SupervisorRequest,
}

#[derive(Serialize, Deserialize)]
pub enum SupervisorRequest {
    Stop,
    Node(NodeRequest),
}

/// What only a sandbox in private namespaces can do.
#[derive(Serialize, Deserialize)]
pub enum NodeRequest {
    RunController(ControllerProcess),
    /// Lists the versions of Envoy that some pod is waiting for.
    MissingEnvoys,
    AddEnvoy {
        version: Version,
        program: PathBuf,
    },
    RunBackends(Vec<Backend>),
    RemoveBackends {
        namespaces: Vec<String>,
    },
    BackendLog {
        namespace: String,
        name: String,
    },
    Connect {
        pod: PodRef,
        port: u16,
    },
    ConnectService {
        service: Value,
        port: u16,
    },
}

#[derive(Serialize, Deserialize)]
pub struct ControllerProcess {
    pub program: PathBuf,
    /// Contents by absolute path.
    pub files: BTreeMap<String, String>,
    /// The Envoy programs that proxies can run, by the version in their image's tag.
    pub envoys: BTreeMap<String, PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done(Value),
    /// Nothing listens on the pod's port.
    Refused,
    Failed(String),
}

impl From<NodeRequest> for SupervisorRequest {
    fn from(request: NodeRequest) -> Self {
        Self::Node(request)
    }
}

impl From<crate::error::Result<Value>> for Reply {
    fn from(result: crate::error::Result<Value>) -> Self {
        result.map_or_else(|error| Self::Failed(error.message), Self::Done)
    }
}

pub async fn send(channel: &mut Channel, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    channel.write_all(&line).await
}

pub async fn receive<T: DeserializeOwned>(channel: &mut Channel) -> io::Result<T> {
    let mut line = Vec::new();
    channel.take(LINE_LIMIT).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

/// Only the pod's own refusal is `ConnectionRefused`: a supervisor that is gone is a broken tunnel.
pub async fn call(port: u16, envelope: &Envelope) -> io::Result<(Value, Channel)> {
    let exchange = async {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let mut channel = BufReader::new(stream);
        send(&mut channel, envelope).await?;
        io::Result::Ok((receive(&mut channel).await?, channel))
    };
    match exchange.await {
        Ok((Reply::Done(value), channel)) => Ok((value, channel)),
        Ok((Reply::Refused, _)) => Err(io::ErrorKind::ConnectionRefused.into()),
        Ok((Reply::Failed(message), _)) => Err(io::Error::other(message)),
        Err(error) => Err(io::Error::other(format!("the sandbox's supervisor does not answer: {error}"))),
    }
}
