//! The stand-in for a Kubernetes node. It runs the controller, Envoy's Deployments and the stand-in servers, and nothing
//! else.

mod container;
mod controller;
mod deployments;
mod jail;
mod namespaces;
mod network;
mod pod;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Once};

use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::sync::{Mutex, RwLock};

use super::folder::{Folder, Spec};
use super::protocol::{self, Channel, ControllerProcess, NodeRequest, Reply};
use crate::model::error::Result;
use crate::model::k8s::{Object, selects};
use crate::model::stack::Version;
use crate::runtime::cluster::Cluster;
use crate::runtime::provider::PodRef;
use crate::runtime::stubs::Server;
pub use jail::enter_jail;
pub use namespaces::{become_init, end_with_parent, enter_namespaces};
use network::Network;
pub use network::raise_network;
use pod::Socket;

pub fn supported() -> Result<()> {
    Ok(())
}

/// What the node's tasks share.
struct Machine {
    folder: Folder,
    cluster: Cluster,
    api_port: u16,
    stubs_network: Arc<Network>,
    token: String,
    ca: String,
    envoys: RwLock<BTreeMap<String, PathBuf>>,
    /// The pods whose Envoy is not in `envoys`, each with the version that it names.
    missing_envoys: RwLock<HashMap<PodRef, Version>>,
    /// The pods that are ready.
    sockets: RwLock<HashMap<PodRef, Arc<Socket>>>,
}

pub struct Node {
    machine: Arc<Machine>,
    stubs: Server,
    controller: Mutex<Option<controller::Running>>,
    following_deployments: Once,
}

impl Node {
    pub async fn start(folder: &Folder, spec: &Spec, cluster: Cluster, api_port: u16) -> Result<Self> {
        let machine = Machine {
            folder: folder.clone(),
            cluster,
            api_port,
            stubs_network: Arc::new(Network::for_stubs().await?),
            token: spec.token.clone(),
            ca: spec.ca.clone(),
            envoys: RwLock::default(),
            missing_envoys: RwLock::default(),
            sockets: RwLock::default(),
        };
        Ok(Self {
            stubs: Server::new(machine.stubs_network.clone()),
            machine: Arc::new(machine),
            controller: Mutex::default(),
            following_deployments: Once::new(),
        })
    }

    pub async fn answer(&self, request: NodeRequest, mut channel: Channel) -> io::Result<()> {
        let result = match request {
            NodeRequest::RunController(process) => self.run_controller(process).await.map(|()| Value::Null),
            NodeRequest::MissingEnvoys => {
                Ok(json!(self.machine.missing_envoys.read().await.values().collect::<BTreeSet<_>>()))
            }
            NodeRequest::AddEnvoy { version, program } => {
                self.machine.envoys.write().await.insert(version.to_string(), program);
                self.machine.missing_envoys.write().await.retain(|_, missing| *missing != version);
                Ok(Value::Null)
            }
            NodeRequest::Stubs(control) => return self.stubs.answer(control, channel).await,
            NodeRequest::Connect { pod, port } => {
                let socket = self.machine.sockets.read().await.get(&pod).cloned();
                return relay(channel, socket.ok_or(format!("pod {} is not running", pod.name)), port).await;
            }
            NodeRequest::ConnectService { service, port } => {
                return match self.endpoint_of(&service, port).await {
                    Some((socket, port)) => relay(channel, Ok(socket), port).await,
                    // kube-proxy rejects a connection to a Service with no ready pod.
                    None => protocol::send(&mut channel, &Reply::Refused).await,
                };
            }
        };
        protocol::send(&mut channel, &Reply::from(result)).await
    }

    async fn run_controller(&self, process: ControllerProcess) -> Result<()> {
        self.machine.envoys.write().await.extend(process.envoys.clone());
        let mut running = self.controller.lock().await;
        if let Some(old) = running.take() {
            old.stop().await;
        }
        let running = running.insert(controller::Running::start(&self.machine, &process)?);
        self.following_deployments.call_once(|| {
            tokio::spawn(deployments::follow(self.machine.clone()));
        });
        running.ready().await
    }

    /// A ready pod behind a Service's port, and the target port, as kube-proxy would pick them.
    async fn endpoint_of(&self, service: &Value, port: u16) -> Option<(Arc<Socket>, u16)> {
        let entry = service.items("/spec/ports").iter().find(|entry| entry["port"] == port)?;
        let target = u16::try_from(entry["targetPort"].as_u64()?).ok()?;
        let sockets = self.machine.sockets.read().await;
        let mut pods = sockets.iter().filter(|(pod, _)| pod.namespace == service.namespace());
        let (_, socket) = pods.find(|(_, socket)| selects(&service["spec"]["selector"], &socket.labels))?;
        Some((socket.clone(), target))
    }
}

/// Holds `socket` to the end, which is how a retiring pod knows that a request is in flight.
async fn relay(mut channel: Channel, socket: Result<Arc<Socket>, String>, port: u16) -> io::Result<()> {
    let socket = match socket {
        Ok(socket) => socket,
        Err(message) => return protocol::send(&mut channel, &Reply::Failed(message)).await,
    };
    match socket.network.connect(port).await {
        Ok(mut stream) => {
            protocol::send(&mut channel, &Reply::Done(Value::Null)).await?;
            copy_bidirectional(&mut channel, &mut stream).await.map(drop)
        }
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            protocol::send(&mut channel, &Reply::Refused).await
        }
        Err(error) => protocol::send(&mut channel, &Reply::Failed(error.to_string())).await,
    }
}
