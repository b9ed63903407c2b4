//! Brings a sandbox's namespaces, Secrets, ConfigMaps and backends to what a revision of the manifests needs.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::cleanup::LABEL;
use super::reconcile::{Applied, create, digest, taken};
use super::validate::refusals;
use super::{AT_ONCE, Sandbox};
use crate::analysis::envoy_gateway::class::{self, TRUST_KEY};
use crate::analysis::prepare::{Desired, Service};
use crate::model::backend::{Backend, Behavior};
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::k8s::{CONTROLLER_NAMESPACE, ObjectKey, ObjectRef, is_ending, reference};
use crate::model::pki::Usage;
use crate::runtime::cluster::ApiError;
use crate::runtime::cluster::wait::Deadline;
use crate::scenario::is_label;

/// A node runs 110 pods at most, and the stack needs some of them.
const MOST_PODS: usize = 90;

const TRUST: &str = "gatelab-trust";

impl Applied {
    pub(super) async fn stand_in(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        let abilities = sandbox.provider.abilities();
        if abilities.pods && !abilities.stubs && desired.services.len() > MOST_PODS {
            let count = desired.services.len();
            let message = format!("the manifests need {count} stand-in backends, and a node has room for {MOST_PODS}");
            return Err(Error::input(message).help("use --provider local, or check a part of them at a time"));
        }
        self.write_namespaces(sandbox, desired).await?;
        self.write_data(sandbox, desired).await?;
        self.run_backends(sandbox, desired).await?;
        self.write_trust(sandbox, desired).await
    }

    /// Puts the sandbox's authority where proxies can mount it as the system's, if any server is called by its name or
    /// checked against those.
    async fn write_trust(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        let trusts_system = |object: &Value| {
            ["validation", "tls"].iter().any(|key| object["spec"][key]["wellKnownCACertificates"] == "System")
        };
        let has_hosts = desired.services.values().any(|service| !service.hosts.is_empty());
        self.has_names =
            desired.stubs && !desired.services.is_empty() && (has_hosts || desired.values().any(trusts_system));
        let homes =
            desired.objects.keys().filter(|key| key.kind == "Gateway").map(|gateway| gateway.namespace.as_str());
        for namespace in homes.chain([CONTROLLER_NAMESPACE]).filter(|_| self.has_names) {
            let metadata = json!({"name": TRUST, "namespace": namespace});
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {TRUST_KEY: sandbox.authority.pair().certificate}});
            if self.data.insert(reference::key_of(&map), 0).is_none() {
                create(sandbox, &map, false).await?;
            }
        }
        Ok(())
    }

    /// An EnvoyProxy's spec with the names and the trust that lead to the stand-ins.
    pub(super) fn with_names(&self, desired: &Desired, spec: Value) -> Value {
        let running =
            desired.services.iter().filter_map(|(key, service)| Some((self.backends.get(key)?.address, service)));
        let aliases: Vec<_> = running
            .flat_map(|(address, service)| service.hosts.iter().map(move |host| (address, host.clone())))
            .collect();
        if self.has_names { class::with_hosts(&spec, &aliases, Some(TRUST)) } else { spec }
    }

    async fn write_namespaces(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        let changed = desired.namespaces.iter().filter(|(name, labels)| self.namespaces.get(*name) != Some(labels));
        let writes = changed.map(|(name, labels)| {
            let dropped =
                self.namespaces.get(name).into_iter().flatten().map(|(label, _)| (label.clone(), Value::Null));
            namespace(sandbox, name, dropped.chain(labels.clone()).collect())
        });
        let found: Vec<Option<String>> =
            stream::iter(writes.collect::<Vec<_>>()).buffered(AT_ONCE).try_collect().await?;
        self.standing.extend(found.into_iter().flatten());
        self.namespaces.extend(desired.namespaces.clone());
        Ok(())
    }

    async fn write_data(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        for data in &desired.data {
            let (key, digest) = (&data.key, digest(data));
            match self.data.get(key) {
                Some(known) if *known == digest => continue,
                // A Secret's type cannot be changed.
                Some(_) => drop(sandbox.cluster.delete(&key.address()).await?),
                None => {}
            }
            match create(sandbox, &data.render(&sandbox.authority)?, false).await {
                // The sandbox's own, such as the controller's certificate, serves as well.
                Err(ApiError::Refused { code: 409, .. }) => continue,
                other => self.of_stand_ins.insert(key.clone(), refusals(other)?),
            };
            self.data.insert(key.clone(), digest);
        }
        Ok(())
    }

    async fn run_backends(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        let is_current = |key: &ObjectKey, running: &Running| {
            desired.services.get(key).is_some_and(|wanted| digest(wanted) == running.digest)
        };
        for (_, stale) in self.backends.extract_if(|key, running| !is_current(key, running)) {
            let selector = format!("kubernetes.io/service-name={}", stale.service.name);
            let slices = sandbox
                .cluster
                .list("discovery.k8s.io/v1", "EndpointSlice", &stale.service.namespace, &selector)
                .await?;
            for part in slices.iter().map(ObjectRef::of).chain([stale.service.address()]) {
                sandbox.cluster.delete(&part).await?;
            }
        }
        let wanted: Vec<_> = desired.services.iter().filter(|(key, _)| !self.backends.contains_key(*key)).collect();
        let homes: HashSet<&String> = wanted.iter().map(|(_, service)| &service.namespace).collect();
        for namespace in homes.into_iter().filter(|namespace| self.standing.contains(*namespace)) {
            let held = sandbox.cluster.list("v1", "Service", namespace, "").await?;
            let held: HashSet<ObjectKey> = held.iter().map(reference::key_of).collect();
            if let Some(key) = wanted.iter().map(|(_, service)| service.key()).find(|key| held.contains(key)) {
                return Err(taken(&key));
            }
        }
        let claims = wanted.iter().map(|(_, service)| backend(sandbox, service));
        let claims: Vec<_> = stream::iter(claims.collect::<Vec<_>>()).buffered(AT_ONCE).try_collect().await?;
        let (mut backends, mut services) = (Vec::new(), Vec::new());
        for ((key, service), claim) in wanted.into_iter().zip(claims) {
            self.of_stand_ins.insert(key.clone(), claim.as_ref().err().cloned().unwrap_or_default());
            services.extend(claim.is_ok().then_some((key, service)));
            backends.extend(claim.ok());
        }
        let addresses = if backends.is_empty() { Vec::new() } else { sandbox.provider.run_backends(&backends).await? };
        for ((key, service), addresses) in services.into_iter().zip(addresses) {
            let Some(address) =
                addresses.replicas.first().map(|&own| if desired.stubs { addresses.service } else { own })
            else {
                continue;
            };
            if service.behavior != Behavior::default() {
                sandbox
                    .provider
                    .set_behavior(&[(service.namespace.clone(), service.name.clone())], &service.behavior)
                    .await?;
            }
            self.backends.insert(key.clone(), Running { service: service.key(), address, digest: digest(service) });
        }
        Ok(())
    }
}

/// A stand-in backend that runs.
pub(super) struct Running {
    service: ObjectKey,
    pub address: IpAddr,
    digest: u64,
}

/// Returns the name of a namespace that was there before, and so is not removed afterwards. One with a name that
/// cannot be is left for the objects in it to fail on.
async fn namespace(sandbox: &Sandbox, name: &str, labels: Value) -> Result<Option<String>> {
    let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let (id, deadline) = (ObjectRef::of(&object), Deadline::new(Duration::from_secs(120)));
    loop {
        match create(sandbox, &object, false).await {
            Ok(_) => return Ok(None),
            Err(ApiError::Refused { code: 409, .. }) => {}
            Err(ApiError::Refused { message, .. }) => {
                return Err(Error::input(format!("cannot make the namespace {name:?}: {message}")));
            }
            Err(error) => return Err(error.into()),
        }
        if let Some(found) = sandbox.cluster.get(&id).await?.filter(|found| !is_ending(found)) {
            let names = labels.as_object().into_iter().flat_map(|labels| labels.keys());
            let before: Value = names.map(|name| (name.clone(), found["metadata"]["labels"][name].clone())).collect();
            if before != labels {
                let (cluster, own) = (sandbox.cluster.clone(), id.clone());
                sandbox.defer(async move {
                    Ok(cluster.patch(&own, "", &json!({"metadata": {"labels": before}})).await.map(drop)?)
                });
                sandbox.cluster.patch(&id, "", &json!({"metadata": {"labels": labels}})).await?;
            }
            return Ok(Some(name.into()));
        }
        deadline.wait_for(format!("the earlier namespace {name} to go")).await?;
    }
}

/// A stand-in, or why the API server would refuse its Service.
async fn backend(sandbox: &Sandbox, service: &Service) -> Result<Result<Backend, Vec<Finding>>> {
    let names: Vec<String> = service.names.iter().filter(|name| name.is_ascii()).cloned().collect();
    let backend = Backend {
        namespace: service.namespace.clone(),
        name: service.name.clone(),
        ports: service.ports.clone(),
        replicas: 1,
        plain_paths: true,
        labels: [(LABEL.into(), "true".into())].into(),
        certificate: service
            .uses_tls()
            .then(|| sandbox.authority.issue("gatelab stand-in", &names, Usage::Server))
            .transpose()?,
    };
    let plain = is_label(&service.name)
        && service.name.starts_with(char::is_alphabetic)
        && service.ports.iter().all(|port| is_label(&port.name));
    if plain {
        return Ok(Ok(backend));
    }
    match create(sandbox, &backend.service(), true).await {
        Ok(_) => Ok(Ok(backend)),
        Err(ApiError::Refused { code: 409, .. }) => Err(taken(&service.key())),
        refused => Ok(Err(refusals(refused)?)),
    }
}
