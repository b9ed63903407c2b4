//! Writes the stand-ins' Services straight to etcd, which takes a quarter of the time that the API server does. They are
//! gatelab's own and need no validation, and watchers see ordinary creations.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};
use uuid::Uuid;

use crate::model::error::Result;
use crate::model::k8s::Object;
use crate::runtime::cluster::Cluster;
use crate::runtime::provider::etcd::{EVERYTHING, Etcd};

/// The cluster IPs, as a network and the length of its prefix.
pub const RANGE: (Ipv4Addr, u32) = (Ipv4Addr::new(198, 19, 128, 0), 18);

const IP_ADDRESS: (&str, &str) = ("networking.k8s.io/v1", "IPAddress");

/// How many addresses are tried before the API server is left to find a free one.
const TRIES: usize = 8;

/// Before Kubernetes 1.33, the API server keeps the addresses in use in a bitmap, which only it can write.
pub async fn can_be_written(cluster: &Cluster) -> bool {
    cluster.resource(IP_ADDRESS.0, IP_ADDRESS.1).await.is_ok()
}

/// Returns the Service's cluster IP, or nothing if the API server has to write it, as when the Service exists already.
pub async fn create(etcd: &Etcd, service: &Value, slice: &Value) -> Result<Option<IpAddr>> {
    let Some(address) = reserve_address(etcd, service).await? else { return Ok(None) };
    let mut service = service.clone();
    let allocated =
        json!({"clusterIP": address, "clusterIPs": [address], "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack"});
    json_patch::merge(&mut service["spec"], &allocated);
    let id = format!("{}/{}", service.namespace(), service.name());
    if !store(etcd, &format!("services/specs/{id}"), service).await? {
        return etcd.delete(format!("{EVERYTHING}ipaddresses/{address}")).await.map(|()| None);
    }
    Ok(store(etcd, &format!("endpointslices/{id}"), slice.clone()).await?.then_some(address.into()))
}

/// Takes an address as the API server does: by being the first to create its IPAddress.
async fn reserve_address(etcd: &Etcd, service: &Value) -> Result<Option<Ipv4Addr>> {
    let labels = json!({"ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io", "ipaddress.kubernetes.io/ip-family": "IPv4"});
    let parent = json!({"group": "", "resource": "services", "namespace": service.namespace(), "name": service.name()});
    for _ in 0..TRIES {
        let address = random_address();
        let object = json!({
            "apiVersion": IP_ADDRESS.0, "kind": IP_ADDRESS.1,
            "metadata": {"name": address, "labels": labels}, "spec": {"parentRef": parent},
        });
        if store(etcd, &format!("ipaddresses/{address}"), object).await? {
            return Ok(Some(address));
        }
    }
    Ok(None)
}

/// It is never the broadcast address, or one of the first 256, which Kubernetes keeps for Services that ask for one.
fn random_address() -> Ipv4Addr {
    let (network, prefix) = RANGE;
    let choices = (1 << (32 - prefix)) - 257;
    Ipv4Addr::from_bits(network.to_bits() + 256 + Uuid::new_v4().as_fields().0 % choices)
}

/// Creates an object with the metadata that the API server would give it. False if it exists.
async fn store(etcd: &Etcd, key: &str, mut object: Value) -> Result<bool> {
    object["metadata"]["uid"] = Uuid::new_v4().to_string().into();
    object["metadata"]["creationTimestamp"] = json!(jiff::Timestamp::now());
    etcd.create(format!("{EVERYTHING}{key}"), object.to_string().into()).await
}
