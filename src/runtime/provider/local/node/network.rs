//! The sandbox's network, in the range that RFC 2544 sets aside for tests. No route leads out of it.
//!
//! | Range | Use |
//! |---|---|
//! | 198.18.0.0/16 | Two /30 links from each proxy's own namespace: to the node, and to the stand-in servers |
//! | 198.19.0.1 | The node, with the controller |
//! | 198.19.0.0/17 | The stand-in servers: an address for each backend replica |
//! | 198.19.128.0/18 | Services' cluster IPs, on which the stand-in servers answer too |
//!
//! The stand-in servers have a namespace of their own, since a Service may have a port that the controller holds.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};

use crate::model::error::{Context, Result};
use crate::runtime::stubs::{OWN_ADDRESS, OwnNetwork, Sockets};

pub const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const LINKS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

static LINKS_MADE: AtomicU32 = AtomicU32::new(0);

pub async fn raise_network() -> Result<()> {
    let raise = async { configure(&netlink()?, "lo", Some((NODE_ADDRESS, 32))).await };
    raise.await.or_environment("cannot set up the sandbox's network")
}

/// A network namespace. A pod's goes, with its link, once this is dropped and its process has ended.
pub struct Network {
    namespace: File,
    pub address: Ipv4Addr,
}

impl Network {
    pub fn of_node() -> Result<Self> {
        let namespace = File::open(OWN_NAMESPACE).or_environment("cannot open the network namespace")?;
        Ok(Self { namespace, address: NODE_ADDRESS })
    }

    /// A whole range given to the loopback device is local, so one listener serves every backend's address.
    pub async fn for_stubs() -> Result<Self> {
        let make = async {
            let (namespace, netlink) = new_namespace()?;
            configure(&netlink, "lo", Some((OWN_ADDRESS, 16))).await?;
            io::Result::Ok(Self { namespace, address: OWN_ADDRESS })
        };
        make.await.or_environment("cannot make a network namespace for the stand-in servers")
    }

    pub async fn for_pod(stubs: &Self) -> Result<Self> {
        let make = async {
            let (namespace, pod) = new_namespace()?;
            configure(&pod, "lo", None).await?;
            let address = link(&netlink()?, &pod, &namespace, "eth0", (NODE_ADDRESS, 32)).await?;
            link(&stubs.within(netlink)?, &pod, &namespace, "eth1", (Ipv4Addr::UNSPECIFIED, 0)).await?;
            io::Result::Ok(Self { namespace, address })
        };
        make.await.or_environment("cannot make a network namespace with a veth link for a proxy")
    }

    /// Opens a socket in this namespace.
    fn within<T: Send>(&self, open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            open()
        })
    }

    pub fn namespace(&self) -> Result<File> {
        self.namespace.try_clone().or_environment("cannot share the network namespace")
    }

    /// Connects on the namespace's own loopback, as a port-forward does.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let socket = self.within(TcpSocket::new_v4)?;
        socket.set_nodelay(true)?;
        socket.connect((Ipv4Addr::LOCALHOST, port).into()).await
    }

    /// A readiness probe, sent to the pod's address as a kubelet's is.
    pub async fn answers(&self, port: u16, path: &str) -> bool {
        let ask = async {
            let mut stream = TcpStream::connect((self.address, port)).await?;
            stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: pod\r\n\r\n").as_bytes()).await?;
            let mut start = [0; 12];
            stream.read_exact(&mut start).await?;
            io::Result::Ok(start.ends_with(b" 200"))
        };
        matches!(tokio::time::timeout(Duration::from_secs(1), ask).await, Ok(Ok(true)))
    }
}

impl Sockets for Arc<Network> {
    fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        self.within(|| OwnNetwork.tcp(address))
    }

    fn udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        self.within(|| OwnNetwork.udp(address))
    }
}

fn new_namespace() -> io::Result<(File, Handle)> {
    on_own_thread(|| {
        unshare(CloneFlags::CLONE_NEWNET)?;
        Ok((File::open(OWN_NAMESPACE)?, netlink()?))
    })
}

/// Gives a pod a device that leads to `host`, and routes a range there. Returns the pod's address on that link.
async fn link(
    host: &Handle,
    pod: &Handle,
    namespace: &File,
    device: &str,
    range: (Ipv4Addr, u8),
) -> io::Result<Ipv4Addr> {
    let number = LINKS_MADE.fetch_add(1, Ordering::Relaxed) % (1 << 14);
    let subnet = LINKS.to_bits() + number * 4;
    let near = Ipv4Addr::from_bits(subnet + 1);
    let far = Ipv4Addr::from_bits(subnet + 2);
    let name = format!("pod{number}");
    // Made inside the namespace, as moving a device there takes tens of milliseconds.
    let peer = LinkUnspec::new_with_name(device).setns_by_fd(namespace.as_raw_fd()).build();
    let pair = LinkVeth::new(&name, device).set_info_data(InfoData::Veth(InfoVeth::Peer(peer))).build();
    host.link().add(pair).execute().await.map_err(io::Error::other)?;
    configure(host, &name, Some((near, 30))).await?;
    configure(pod, device, Some((far, 30))).await?;
    let route = RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(range.0, range.1).gateway(near).build();
    pod.route().add(route).execute().await.map_err(io::Error::other)?;
    Ok(far)
}

/// A namespace belongs to a thread, so changing it needs one that nothing else will use.
fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let within_runtime = || {
        let _entered = runtime.enter();
        work()
    };
    std::thread::scope(|scope| scope.spawn(within_runtime).join().map_err(|_| io::Error::other("a thread panicked"))?)
}

fn netlink() -> io::Result<Handle> {
    let (connection, handle, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    Ok(handle)
}

async fn configure(netlink: &Handle, device: &str, address: Option<(Ipv4Addr, u8)>) -> io::Result<()> {
    let found = netlink.link().get().match_name(device.to_owned()).execute().try_next().await;
    let index = found.map_err(io::Error::other)?.ok_or(io::ErrorKind::NotFound)?.header.index;
    netlink.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await.map_err(io::Error::other)?;
    match address {
        Some((address, prefix)) => {
            netlink.address().add(index, address.into(), prefix).execute().await.map_err(io::Error::other)
        }
        None => Ok(()),
    }
}
