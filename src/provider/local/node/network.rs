//! The sandbox's network, in the range that RFC 2544 sets aside for tests. No route leads out of it.
//!
//! | Range | Use |
//! |---|---|
//! | 198.18.0.0/16 | A /30 link to each proxy's own namespace |
//! | 198.19.0.0/17 | The node: the controller at the first address, and an address for each backend replica |
//! | 198.19.128.0/18 | Services' cluster IPs, which nothing routes |

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use nix::sched::{CloneFlags, setns, unshare};
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::error::{Context, Result};

pub const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const LINKS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";

static LINKS_MADE: AtomicU32 = AtomicU32::new(0);
static REPLICAS_MADE: AtomicU32 = AtomicU32::new(0);

/// A whole range given to the loopback device is local, so one listener serves every backend's address.
pub async fn raise_network() -> Result<()> {
    let raise = async { configure(&netlink()?, "lo", Some((NODE_ADDRESS, 17))).await };
    raise.await.or_environment("cannot set up the sandbox's network")
}

pub fn new_backend_address() -> Ipv4Addr {
    Ipv4Addr::from_bits(NODE_ADDRESS.to_bits() + 1 + REPLICAS_MADE.fetch_add(1, Ordering::Relaxed) % 32_000)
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

    pub async fn for_pod() -> Result<Self> {
        let link = LINKS_MADE.fetch_add(1, Ordering::Relaxed) % (1 << 14);
        let [near, far] = [1, 2].map(|end| Ipv4Addr::from_bits(LINKS.to_bits() + link * 4 + end));
        let make = async {
            let (namespace, pod) = on_own_thread(|| {
                unshare(CloneFlags::CLONE_NEWNET)?;
                Ok((File::open(OWN_NAMESPACE)?, netlink()?))
            })?;
            let (node, name) = (netlink()?, format!("pod{link}"));
            // Made inside the namespace, as moving a device there takes tens of milliseconds.
            let peer = LinkUnspec::new_with_name("eth0").setns_by_fd(namespace.as_raw_fd()).build();
            let pair = LinkVeth::new(&name, "eth0").set_info_data(InfoData::Veth(InfoVeth::Peer(peer))).build();
            node.link().add(pair).execute().await.map_err(io::Error::other)?;
            configure(&node, &name, Some((near, 30))).await?;
            configure(&pod, "lo", None).await?;
            configure(&pod, "eth0", Some((far, 30))).await?;
            let route = RouteMessageBuilder::<Ipv4Addr>::new().gateway(near).build();
            pod.route().add(route).execute().await.map_err(io::Error::other)?;
            io::Result::Ok(Self { namespace, address: far })
        };
        make.await.or_environment("cannot make a network namespace with a veth link for a proxy")
    }

    pub fn namespace(&self) -> Result<File> {
        self.namespace.try_clone().or_environment("cannot share the network namespace")
    }

    /// Connects on the namespace's own loopback, as a port-forward does.
    pub async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let socket = on_own_thread(|| {
            setns(&self.namespace, CloneFlags::CLONE_NEWNET)?;
            TcpSocket::new_v4()
        })?;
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
