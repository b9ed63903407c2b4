//! How gatelab asks a supervisor for things: a line of JSON each way on a loopback connection, which after a
//! `Connect` carries the pod's bytes.
//!
//! A sandbox keeps running when gatelab is upgraded, so this JSON is a stored format: add to it, but change nothing.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;

use crate::model::stack::Version;
use crate::runtime::provider::PodRef;
use crate::runtime::stubs::control::Control;
pub use crate::runtime::stubs::control::{Reply, receive, send};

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
    Connect {
        pod: PodRef,
        port: u16,
    },
    ConnectService {
        service: Value,
        port: u16,
    },
    #[serde(untagged)]
    Stubs(Control),
}

#[derive(Serialize, Deserialize)]
pub struct ControllerProcess {
    pub program: PathBuf,
    /// Contents by absolute path.
    pub files: BTreeMap<String, String>,
    /// The Envoy programs that proxies can run, by the version in their image's tag.
    pub envoys: BTreeMap<String, PathBuf>,
}

impl From<NodeRequest> for SupervisorRequest {
    fn from(request: NodeRequest) -> Self {
        Self::Node(request)
    }
}

/// Only the pod's own refusal is `ConnectionRefused`: a supervisor that is gone is a broken tunnel.
pub async fn call(port: u16, envelope: &Envelope) -> io::Result<(Value, Channel)> {
    let exchange = async {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let mut channel = BufReader::new(stream);
        send(&mut channel, envelope).await?;
        // A supervisor closes the connection on a request that it cannot parse.
        if channel.fill_buf().await?.is_empty() {
            return Err(io::Error::other(
                "it closed the connection. If another version of gatelab started this sandbox, remove it with \
                 `gatelab down` and start it again",
            ));
        }
        io::Result::Ok((receive(&mut channel).await?, channel))
    };
    match exchange.await {
        Ok((reply, channel)) => Ok((Reply::into_result(reply)?, channel)),
        Err(error) => Err(io::Error::other(format!("the sandbox's supervisor does not answer: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_written_as_a_released_supervisor_reads_them() {
        let written = |request: NodeRequest| serde_json::to_string(&SupervisorRequest::from(request)).unwrap();
        assert_eq!(written(NodeRequest::MissingEnvoys), r#"{"Node":"MissingEnvoys"}"#);
        assert_eq!(written(NodeRequest::Stubs(Control::RunBackends(Vec::new()))), r#"{"Node":{"RunBackends":[]}}"#);
    }
}
