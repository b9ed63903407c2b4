//! Opens a Gateway's listeners on the host's loopback, for people to try by hand.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;

use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{GATEWAY_GROUP, Object};
use crate::runtime::cluster::Cluster;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::Provider;
use crate::sandbox::proxies::{Proxies, SYNC_LABEL};

/// A listener's port, with the local port if the user chose one.
#[derive(Clone, Copy, Debug)]
pub struct PortPair {
    pub local: Option<u16>,
    pub listener: u16,
}

pub struct Forward {
    /// `namespace/name`.
    pub gateway: String,
    pub listener: u16,
    pub local: u16,
}

fn full_name(gateway: &Value) -> String {
    format!("{}/{}", gateway.namespace(), gateway.name())
}

/// Forwards until the process ends. With no `wanted` Gateway it takes them all, and with no `ports` every TCP one.
pub async fn open(provider: Arc<dyn Provider>, wanted: Option<&str>, ports: &[PortPair]) -> Result<Vec<Forward>> {
    let cluster = provider.attach().await?;
    let gateways = choose(&cluster, wanted, ports).await?;
    let proxies = Arc::new(Proxies::new(&cluster, provider));
    let mut forwards = Vec::new();
    for gateway in gateways.into_iter().map(Arc::new) {
        let deadline = Deadline::new(Duration::from_secs(30));
        let service = loop {
            match proxies.of(&gateway).first().and_then(|proxy| proxy.service()) {
                Some(service) => break service,
                None => deadline.wait_for(format!("a proxy of the Gateway {}", full_name(&gateway))).await?,
            }
        };
        let exposed = service.items("/spec/ports").iter().filter(|entry| entry["protocol"] == "TCP");
        let exposed = exposed.filter_map(|entry| u16::try_from(entry["port"].as_u64()?).ok());
        let all: Vec<PortPair> = exposed.map(|listener| PortPair { local: None, listener }).collect();
        for pair in if ports.is_empty() { &all } else { ports } {
            let doing = format!("cannot listen for port {}", pair.listener);
            let socket =
                TcpListener::bind((Ipv4Addr::LOCALHOST, pair.local.unwrap_or(0))).await.or_environment(&doing)?;
            let local = socket.local_addr().or_environment(&doing)?.port();
            forwards.push(Forward { gateway: full_name(&gateway), listener: pair.listener, local });
            tokio::spawn(relay(socket, proxies.clone(), gateway.clone(), pair.listener));
        }
    }
    Ok(forwards)
}

async fn choose(cluster: &Cluster, wanted: Option<&str>, ports: &[PortPair]) -> Result<Vec<Value>> {
    let mut gateways = cluster.list(GATEWAY_GROUP, "Gateway", "", &format!("!{SYNC_LABEL}")).await?;
    if gateways.is_empty() {
        return Err(Error::input("the sandbox has no Gateway"));
    }
    let help = format!("choose with --gateway among: {}", gateways.iter().map(full_name).join(", "));
    gateways.retain(|gateway| wanted.is_none_or(|wanted| wanted == gateway.name() || wanted == full_name(gateway)));
    match gateways.len() {
        0 => Err(Error::input(format!("the sandbox has no Gateway {}", wanted.unwrap_or_default())).help(help)),
        2.. if ports.iter().any(|pair| pair.local.is_some()) => {
            Err(Error::input("a local port can lead to only one Gateway").help(help))
        }
        _ => Ok(gateways),
    }
}

/// Looks the proxy up again for each connection, so that forwarding survives a restart of the proxy.
async fn relay(socket: TcpListener, proxies: Arc<Proxies>, gateway: Arc<Value>, port: u16) {
    while let Ok((mut client, _)) = socket.accept().await {
        let Some(proxy) = proxies.of(&gateway).into_iter().next() else { continue };
        tokio::spawn(async move {
            match proxy.connect(port).await {
                Ok(mut stream) => drop(copy_bidirectional(&mut client, &mut stream).await),
                Err(failure) => tracing::debug!("port {port}: {failure}"),
            }
        });
    }
}
