//! The code that providers with stand-in servers share: requests to those servers, and their Services.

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

/// Starts the backends, and has `publish` write each one's Service and EndpointSlice and return its cluster IP.
pub async fn run_backends<Published: Future<Output = Result<IpAddr>>>(
    provider: &impl Provider,
    backends: &[Backend],
    publish: impl Fn(Value, Value) -> Published,
) -> Result<Vec<Addresses>> {
    let replicas: Vec<Vec<IpAddr>> = ask(provider, Control::RunBackends(backends.to_vec())).await?;
    let objects = backends.iter().zip(&replicas).map(|(backend, replicas)| objects_of(backend, replicas));
    let writes: Vec<Published> = objects.map(|(service, slice)| publish(service, slice)).collect();
    let services: Vec<IpAddr> = stream::iter(writes).buffered(8).try_collect().await?;
    Ok(services.into_iter().zip(replicas).map(|(service, replicas)| Addresses { service, replicas }).collect())
}

/// Writes a Service and its EndpointSlice through the API server, and returns the cluster IP.
pub async fn publish(cluster: &Cluster, service: Value, slice: Value) -> Result<IpAddr> {
    let (service, _) = tokio::try_join!(cluster.create_or_apply(&service), cluster.create_or_apply(&slice))?;
    cluster_ip(&service)
}

/// A backend's Service, and its EndpointSlice. No pod is behind the Service, so nothing else would write that.
fn objects_of(backend: &Backend, replicas: &[IpAddr]) -> (Value, Value) {
    let mut service = backend.service();
    if let Some(spec) = service["spec"].as_object_mut() {
        spec.remove("selector");
    }
    let ports = backend
        .ports
        .iter()
        .map(|port| json!({"name": port.name, "port": backend.stub_port(port), "protocol": port.protocol.transport()}));
    let mut slice = endpoint_slice(&backend.namespace, &backend.name, ports.collect(), replicas);
    for (endpoint, zone) in slice["endpoints"].as_array_mut().into_iter().flatten().zip(&backend.zones) {
        endpoint["zone"] = zone.as_str().into();
    }
    (service, slice)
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

/// Resets the stand-in rate limit service. It gets the certificate that was made for upstream's service, and reads its
/// configuration from the controller at the address `controller`.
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
