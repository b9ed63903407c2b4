//! Serves every backend replica from one listener per protocol, telling them apart by the address that was dialled.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::RwLock;

use super::network::new_backend_address;
use crate::backend::{Backend, Protocol};
use crate::error::{Context, Result};
use crate::provider::local::supervisor::accept;
use crate::stubs::echo::Replica;

#[derive(Clone, Default)]
pub struct Backends(Arc<RwLock<Table>>);

#[derive(Default)]
struct Table {
    replicas: HashMap<IpAddr, Arc<Replica>>,
    /// By namespace and name.
    addresses: HashMap<(String, String), Vec<IpAddr>>,
}

impl Backends {
    pub async fn listen() -> Result<Self> {
        let backends = Self::default();
        for protocol in Protocol::ALL {
            let address = (Ipv4Addr::UNSPECIFIED, protocol.target_port());
            let listener = TcpListener::bind(address).await.or_environment("cannot listen for the backends")?;
            let table = backends.0.clone();
            tokio::spawn(accept(listener, move |stream| {
                let table = table.clone();
                async move {
                    let replica = table.read().await.replicas.get(&stream.local_addr()?.ip()).cloned();
                    if let Some(replica) = replica {
                        replica.serve(protocol, stream).await;
                    }
                    Ok(())
                }
            }));
        }
        Ok(backends)
    }

    /// A backend that runs already keeps its addresses, so that Envoy's endpoints stay good.
    pub async fn run(&self, backends: &[Backend]) -> Result<Vec<Vec<IpAddr>>> {
        let Table { replicas, addresses } = &mut *self.0.write().await;
        let run = |backend: &Backend| {
            let own = addresses.entry((backend.namespace.clone(), backend.name.clone())).or_default();
            own.resize_with(backend.replicas as usize, || new_backend_address().into());
            for (number, address) in (0..).zip(own.iter()) {
                replicas.insert(*address, Arc::new(Replica::new(backend, number)?));
            }
            Ok(own.clone())
        };
        backends.iter().map(run).collect()
    }

    pub async fn remove(&self, namespaces: &[String]) {
        let Table { replicas, addresses } = &mut *self.0.write().await;
        for address in addresses.extract_if(|(namespace, _), _| namespaces.contains(namespace)).flat_map(|(_, at)| at) {
            replicas.remove(&address);
        }
    }

    pub async fn log(&self, namespace: String, name: String) -> String {
        let table = self.0.read().await;
        let addresses = table.addresses.get(&(namespace, name)).into_iter().flatten();
        addresses.filter_map(|address| table.replicas.get(address)).map(|replica| replica.log()).collect()
    }
}
