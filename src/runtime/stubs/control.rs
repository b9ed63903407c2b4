//! How gatelab instructs the stand-in servers: a line of JSON each way, on a stream that the provider opens.

use std::io;
use std::net::{IpAddr, SocketAddr};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::model::backend::{Backend, Behavior, KeyPair};

/// Above the largest request: a few thousand backends, each with a certificate.
const LINE_LIMIT: u64 = 64 << 20;

/// A backend's namespace and name.
pub type BackendName = (String, String);

#[derive(Serialize, Deserialize)]
pub enum Control {
    /// Answers with the addresses of each backend's replicas. A backend that runs already keeps its addresses, so that
    /// Envoy's endpoints stay good, and goes back to the default behavior.
    RunBackends(Vec<Backend>),
    RemoveBackends {
        namespaces: Vec<String>,
    },
    BackendLog {
        namespace: String,
        name: String,
    },
    /// Serves each backend on its Service's cluster IP too, where no kube-proxy does that.
    ServeClusterIps(Vec<(BackendName, IpAddr)>),
    SetBehavior {
        backends: Vec<BackendName>,
        behavior: Behavior,
    },
    /// Sets every counter to zero. With `enforce`, it answers once it has the controller's configuration.
    SetRateLimits {
        enforce: bool,
        source: RateLimitSource,
    },
    /// After the answer, the stream carries datagrams to and from this address.
    RelayUdp(SocketAddr),
    /// After the answer, the stream waits for a connection that a backend hands over. It then carries an `Arrival`,
    /// and that connection's bytes.
    TakeConnection,
}

/// Where the controller publishes the rate limits, and the service's identity, both there and towards Envoy.
#[derive(Clone, Serialize, Deserialize)]
pub struct RateLimitSource {
    pub controller: IpAddr,
    pub identity: KeyPair,
    pub ca: String,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done(Value),
    /// Nothing listens on the port that was asked for.
    Refused,
    Failed(String),
}

impl Reply {
    pub fn into_result(self) -> io::Result<Value> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Refused => Err(io::ErrorKind::ConnectionRefused.into()),
            Self::Failed(message) => Err(io::Error::other(message)),
        }
    }
}

impl From<crate::model::error::Result<Value>> for Reply {
    fn from(result: crate::model::error::Result<Value>) -> Self {
        result.map_or_else(|error| Self::Failed(error.message), Self::Done)
    }
}

pub async fn send(channel: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    channel.write_all(&line).await
}

pub async fn receive<T: DeserializeOwned>(channel: &mut (impl AsyncBufRead + Unpin)) -> io::Result<T> {
    let mut line = Vec::new();
    channel.take(LINE_LIMIT).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}
