//! The process that owns a local sandbox: it runs the control plane, relays the API port to the host's loopback and
//! answers gatelab's requests. When it ends, everything ends.

mod control_plane;
mod deleted_namespaces;
pub mod process;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::credentials;
use super::folder::{Folder, Ports, Spec};
use super::node::{self, Node};
use super::protocol::{self, Envelope, Reply, SupervisorRequest};
use crate::model::error::{Context, Error, Result};
use crate::runtime::cluster::Cluster;
use control_plane::ControlPlane;

struct Shared {
    folder: Folder,
    spec: Spec,
    node: Option<Node>,
    stop: CancellationToken,
}

pub fn main(folder: Folder) -> Result<()> {
    let _life = folder.hold_life_lock()?;
    let spec: Spec = folder.read_json("spec.json")?;
    // A socket stays in the network namespace in which it was made, so these two remain the host's.
    let api = listen_on_host()?;
    let control = listen_on_host()?;
    let port = |listener: &std::net::TcpListener| listener.local_addr().map(|at| at.port()).or_environment("no port");
    folder.write_json("ports.json", &Ports { api: port(&api)?, control: port(&control)? })?;
    if spec.isolated {
        node::enter_namespaces()?;
        node::become_init()?;
    }
    crate::runtime::traffic::tls::install_provider();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build().or_environment("cannot start")?;
    let result = runtime.block_on(supervise(folder, spec, api, control));
    runtime.shutdown_background();
    result
}

fn listen_on_host() -> Result<std::net::TcpListener> {
    let doing = "cannot listen on the loopback";
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).or_environment(doing)?;
    listener.set_nonblocking(true).or_environment(doing)?;
    Ok(listener)
}

async fn supervise(
    folder: Folder,
    spec: Spec,
    api: std::net::TcpListener,
    control: std::net::TcpListener,
) -> Result<()> {
    let api = TcpListener::from_std(api).or_environment("cannot relay the API port")?;
    let control = TcpListener::from_std(control).or_environment("cannot listen for requests")?;
    let mut terminated = signal(SignalKind::terminate()).or_environment("cannot listen for signals")?;
    if spec.isolated {
        node::raise_network().await?;
    }
    let mut plane = ControlPlane::new()?;
    let api_address = plane.api_address;
    folder.write_json("node.kubeconfig", &credentials::kubeconfig(&spec, api_address.port()))?;
    let cluster = Cluster::connect(&folder.join("node.kubeconfig"), None).await?;
    tokio::spawn(deleted_namespaces::finalize(cluster.clone()));
    let node = if spec.isolated { Some(Node::start(&folder, &spec, cluster, api_address.port()).await?) } else { None };
    let shared = Arc::new(Shared { folder, spec, node, stop: CancellationToken::new() });
    tokio::spawn(accept(api, move |stream| relay(stream, api_address)));
    tokio::spawn(accept(control, {
        let shared = shared.clone();
        move |stream| answer(stream, shared.clone())
    }));
    println!("listening");
    let result = tokio::select! {
        result = plane.run(&shared.folder, &shared.spec) => result,
        () = abandoned() => Ok(()),
        () = shared.stop.cancelled() => Ok(()),
        _ = terminated.recv() => Ok(()),
    };
    plane.stop().await;
    result
}

/// Completes when the gatelab that started this supervisor has gone without asking it to stay.
async fn abandoned() {
    if tokio::io::stdin().read_u8().await.is_ok() {
        std::future::pending::<()>().await;
    }
}

/// Serves each connection in a task of its own. A connection's failure concerns only its client.
pub async fn accept<F>(listener: TcpListener, serve: impl Fn(TcpStream) -> F)
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => {
                tokio::spawn(serve(stream));
            }
            _ => tokio::time::sleep(std::time::Duration::from_millis(20)).await,
        }
    }
}

async fn relay(mut client: TcpStream, to: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(to).await?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

async fn answer(stream: TcpStream, shared: Arc<Shared>) -> io::Result<()> {
    let mut channel = BufReader::new(stream);
    let Envelope { token, request } = protocol::receive(&mut channel).await?;
    // Comparing digests takes the same time however much of a guess is right.
    if Sha256::digest(token) != Sha256::digest(&shared.spec.token) {
        return protocol::send(&mut channel, &Reply::Failed("this port belongs to another sandbox".into())).await;
    }
    let result = match (request, &shared.node) {
        (SupervisorRequest::Stop, _) => {
            shared.stop.cancel();
            Ok(Value::Null)
        }
        (SupervisorRequest::Node(request), Some(node)) => return node.answer(request, channel).await,
        (SupervisorRequest::Node(_), None) => Err(Error::environment("this sandbox was started with --no-controller")),
    };
    protocol::send(&mut channel, &Reply::from(result)).await
}
