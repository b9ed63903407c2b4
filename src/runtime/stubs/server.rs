//! Serves every backend from one listener for each port, telling them apart by the address that was dialled.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;

use super::control::{self, BackendName, Control, RateLimitSource, Reply};
use super::replica::{Replica, Shared};
use super::{OWN_ADDRESS, RATE_LIMIT_PORT, RATE_LIMIT_SERVICE, udp};
use crate::model::backend::{Backend, BackendPort, Behavior, Protocol};
use crate::model::error::{Context, Error, Result};

/// How many addresses the range has for replicas.
const REPLICA_ADDRESSES: u32 = 32_000;

/// Opens sockets in the network namespace that has the servers' addresses.
pub trait Sockets: Send + Sync + 'static {
    fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    }

    fn udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        let socket = std::net::UdpSocket::bind(address)?;
        socket.set_nonblocking(true)?;
        UdpSocket::from_std(socket)
    }
}

/// The network namespace of the calling thread.
pub struct OwnNetwork;

impl Sockets for OwnNetwork {}

pub struct Server {
    sockets: Box<dyn Sockets>,
    shared: Arc<Shared>,
    table: Arc<Mutex<Table>>,
}

#[derive(Default)]
struct Table {
    backends: HashMap<BackendName, Running>,
    endpoints: HashMap<SocketAddr, Endpoint>,
    open_ports: HashSet<u16>,
    addresses_given: u32,
}

#[derive(Default)]
struct Running {
    backend: Backend,
    addresses: Vec<IpAddr>,
    replicas: Vec<Arc<Replica>>,
    /// Its keys in `Table::endpoints`.
    tcp: Vec<SocketAddr>,
    /// The tasks that hold its UDP sockets.
    udp: JoinSet<()>,
}

/// What answers at one address and port. A cluster IP has several replicas, which take turns.
struct Endpoint {
    protocol: Protocol,
    replicas: Vec<Arc<Replica>>,
    /// The Service's port, if its connections are handed over.
    handed_over: Option<u16>,
}

impl Endpoint {
    fn answering(protocol: Protocol, replicas: Vec<Arc<Replica>>) -> Self {
        Self { protocol, replicas, handed_over: None }
    }

    fn of_port(backend: &Backend, port: &BackendPort, replicas: Vec<Arc<Replica>>) -> Self {
        Self { protocol: port.protocol, replicas, handed_over: backend.hands_over(port).then_some(port.port) }
    }
}

fn lock(table: &Mutex<Table>) -> MutexGuard<'_, Table> {
    table.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    pub fn new(sockets: impl Sockets) -> Self {
        Self { sockets: Box::new(sockets), shared: Arc::default(), table: Arc::default() }
    }

    pub async fn answer(
        &self,
        request: Control,
        mut channel: impl AsyncBufRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let done = |()| Value::Null;
        let result = match request {
            Control::RunBackends(backends) => self.run(backends).await.map(|addresses| json!(addresses)),
            Control::RemoveBackends { namespaces } => {
                self.remove(&namespaces).await;
                Ok(Value::Null)
            }
            Control::BackendLog { namespace, name } => {
                let replicas = self.replicas(&(namespace, name)).unwrap_or_default();
                Ok(replicas.iter().map(|replica| replica.log()).collect::<String>().into())
            }
            Control::ServeClusterIps(services) => {
                services.iter().try_for_each(|(name, address)| self.serve_cluster_ip(name, *address)).map(done)
            }
            Control::SetBehavior { backends, behavior } => self.set_behavior(&backends, behavior).map(done),
            Control::SetRateLimits { enforce, source } => self.set_rate_limits(enforce, source).await.map(done),
            Control::RelayUdp(to) => return udp::relay(channel, to).await,
            Control::TakeConnection => return self.shared.handover.take(channel).await,
        };
        control::send(&mut channel, &Reply::from(result)).await
    }

    async fn run(&self, backends: Vec<Backend>) -> Result<Vec<Vec<IpAddr>>> {
        let mut all = Vec::new();
        for backend in backends {
            let name = (backend.namespace.clone(), backend.name.clone());
            let mut addresses = self.stop(&name).await;
            let table = &mut *lock(&self.table);
            addresses.resize_with(backend.replicas as usize, || {
                table.addresses_given += 1;
                Ipv4Addr::from_bits(OWN_ADDRESS.to_bits() + 1 + table.addresses_given % REPLICA_ADDRESSES).into()
            });
            let udp = backend.ports.iter().filter(|port| port.protocol == Protocol::Udp);
            let mut ports = Vec::from_iter(udp.map(|port| (port.protocol, backend.stub_port(port))).unique());
            ports.extend(Protocol::OVER_TCP.map(|protocol| (protocol, protocol.target_port())));
            let mut running = Running { backend: backend.clone(), addresses: addresses.clone(), ..Running::default() };
            for (number, address) in (0..).zip(&addresses) {
                let replica = Arc::new(Replica::new(&running.backend, number, self.shared.clone())?);
                for &(protocol, port) in &ports {
                    let endpoint = Endpoint::answering(protocol, vec![replica.clone()]);
                    self.open(table, &mut running, (*address, port).into(), endpoint)?;
                }
                for port in backend.ports.iter().filter(|port| backend.hands_over(port)) {
                    let endpoint = Endpoint::of_port(&backend, port, vec![replica.clone()]);
                    self.open(table, &mut running, (*address, backend.target_port(port)).into(), endpoint)?;
                }
                running.replicas.push(replica);
            }
            table.backends.insert(name, running);
            all.push(addresses);
        }
        Ok(all)
    }

    async fn remove(&self, namespaces: &[String]) {
        let mut names: Vec<BackendName> = lock(&self.table).backends.keys().cloned().collect();
        names.retain(|(namespace, _)| namespaces.contains(namespace));
        for name in &names {
            self.stop(name).await;
        }
    }

    /// Returns the addresses that the backend had, once they are free.
    async fn stop(&self, name: &BackendName) -> Vec<IpAddr> {
        let mut running = {
            let table = &mut *lock(&self.table);
            let running = table.backends.remove(name).unwrap_or_default();
            for address in &running.tcp {
                table.endpoints.remove(address);
            }
            running
        };
        running.udp.shutdown().await;
        running.addresses
    }

    fn replicas(&self, name: &BackendName) -> Result<Vec<Arc<Replica>>> {
        lock(&self.table).backends.get(name).map(|running| running.replicas.clone()).ok_or_else(|| unknown(name))
    }

    fn serve_cluster_ip(&self, name: &BackendName, address: IpAddr) -> Result<()> {
        let table = &mut *lock(&self.table);
        let mut running = table.backends.remove(name).ok_or_else(|| unknown(name))?;
        let opened = running.backend.ports.clone().iter().try_for_each(|port| {
            let endpoint = Endpoint::of_port(&running.backend, port, running.replicas.clone());
            self.open(table, &mut running, (address, port.port).into(), endpoint)
        });
        table.backends.insert(name.clone(), running);
        opened
    }

    fn set_behavior(&self, backends: &[BackendName], behavior: Behavior) -> Result<()> {
        let behavior = Arc::new(behavior);
        for name in backends {
            for replica in self.replicas(name)? {
                replica.set_behavior(behavior.clone());
            }
        }
        Ok(())
    }

    async fn set_rate_limits(&self, enforce: bool, source: RateLimitSource) -> Result<()> {
        let certificate = Some(source.identity.clone());
        let backend = Backend { name: RATE_LIMIT_SERVICE.into(), certificate, ..Backend::default() };
        let replicas = vec![Arc::new(Replica::new(&backend, 0, self.shared.clone())?)];
        let address = (OWN_ADDRESS, RATE_LIMIT_PORT).into();
        let endpoint = Endpoint::answering(Protocol::Grpcs, replicas);
        self.open(&mut lock(&self.table), &mut Running::default(), address, endpoint)?;
        self.shared.rate_limits.reset(enforce, source).await
    }

    fn open(&self, table: &mut Table, owner: &mut Running, address: SocketAddr, endpoint: Endpoint) -> Result<()> {
        let doing = || format!("a stand-in server cannot listen on {address}");
        if endpoint.protocol == Protocol::Udp {
            // An answer has to come from the address that was dialled, so each has a socket of its own.
            owner.udp.spawn(udp::serve(self.sockets.udp(address).or_environment(doing())?, endpoint.replicas));
            return Ok(());
        }
        if !table.open_ports.contains(&address.port()) {
            let listener = self.sockets.tcp((Ipv4Addr::UNSPECIFIED, address.port()).into()).or_environment(doing())?;
            tokio::spawn(accept(listener, self.table.clone()));
            table.open_ports.insert(address.port());
        }
        table.endpoints.insert(address, endpoint);
        owner.tcp.push(address);
        Ok(())
    }
}

fn unknown((namespace, name): &BackendName) -> Error {
    Error::environment(format!("no stand-in server runs for {namespace}/{name}"))
}

async fn accept(listener: TcpListener, table: Arc<Mutex<Table>>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        };
        let mut table = lock(&table);
        match stream.local_addr().ok().and_then(|dialled| table.endpoints.get_mut(&dialled)) {
            Some(Endpoint { protocol, replicas, handed_over }) if !replicas.is_empty() => {
                replicas.rotate_left(1);
                match handed_over {
                    Some(port) => drop(tokio::spawn(replicas[0].clone().hand_over(*protocol, *port, stream))),
                    None => drop(tokio::spawn(replicas[0].clone().serve(*protocol, stream))),
                }
            }
            // The connection is accepted already and cannot be refused, so it is reset.
            _ => drop(stream.set_zero_linger()),
        }
    }
}
