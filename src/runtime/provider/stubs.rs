//! What every provider with stand-in servers does alike: instructing them, and the objects that lead to them.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Provider;
use crate::model::backend::{Addresses, Backend, KeyPair};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef};
use crate::runtime::cluster::Cluster;
use crate::runtime::stubs::control::{Control, RateLimitSource};

pub async fn ask<T: DeserializeOwned>(provider: &(impl Provider + ?Sized), control: Control) -> Result<T> {
    let (value, _) = provider.instruct_stubs(control).await.map_err(Error::environment)?;
    serde_json::from_value(value).or_environment("the stand-in servers gave an unknown answer")
}

/// Starts the backends and writes their Services. No pod is behind those, so it writes the EndpointSlices too.
pub async fn run_backends(provider: &impl Provider, cluster: &Cluster, backends: &[Backend]) -> Result<Vec<Addresses>> {
    let replicas: Vec<Vec<IpAddr>> = ask(provider, Control::RunBackends(backends.to_vec())).await?;
    let publish = async |backend: &Backend, replicas: Vec<IpAddr>| {
        let mut service = backend.service();
        service["spec"].as_object_mut().and_then(|spec| spec.remove("selector"));
        let ports = backend.ports.iter().map(|port| {
            json!({"name": port.name, "port": port.protocol.target_port(), "protocol": port.protocol.transport()})
        });
        let slice = endpoint_slice(&backend.namespace, &backend.name, ports.collect(), &replicas);
        let (service, _) = tokio::try_join!(cluster.create_or_apply(&service), cluster.create_or_apply(&slice))?;
        Ok(Addresses { service: cluster_ip(&service)?, replicas })
    };
    let writes: Vec<_> = backends.iter().zip(replicas).map(|(backend, replicas)| publish(backend, replicas)).collect();
    stream::iter(writes).buffered(4).try_collect().await
}

pub fn cluster_ip(service: &Value) -> Result<IpAddr> {
    service.text("/spec/clusterIP").parse().or_environment(format!("{} has no cluster IP", ObjectRef::of(service)))
}

pub fn endpoint_slice(namespace: &str, service: &str, ports: Vec<Value>, addresses: &[IpAddr]) -> Value {
    let endpoints = addresses.iter().map(|address| json!({"addresses": [address], "conditions": {"ready": true}}));
    json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": service, "namespace": namespace, "labels": {"kubernetes.io/service-name": service}},
        "ports": ports,
        "endpoints": endpoints.collect::<Vec<Value>>(),
    })
}

/// Has the rate limit service take the certificate that was made for upstream's, and follow the controller there.
pub async fn set_rate_limits(
    provider: &impl Provider,
    cluster: &Cluster,
    controller: IpAddr,
    enforce: bool,
) -> Result<()> {
    let id = ObjectRef::new("v1", "Secret", CONTROLLER_NAMESPACE, "envoy-rate-limit");
    let secret = cluster.get(&id).await?.ok_or_else(|| Error::environment(format!("the cluster has no {id}")))?;
    let file = |name: &str| -> Result<String> {
        let bytes = BASE64_STANDARD.decode(secret["data"][name].text("")).or_environment(&id)?;
        String::from_utf8(bytes).or_environment(&id)
    };
    let identity = KeyPair { certificate: file("tls.crt")?, key: file("tls.key")? };
    let source = RateLimitSource { controller, identity, ca: file("ca.crt")? };
    ask(provider, Control::SetRateLimits { enforce, source }).await
}
