//! Brings a sandbox's namespaces, Secrets, ConfigMaps and backends to what a revision of the manifests needs.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value, json};

use super::cleanup::{EARLIER_LABELS, LABEL, earlier_labels};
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

const CATCHING_UP: Duration = Duration::from_secs(60);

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

    /// Writes the sandbox's CA to ConfigMaps that proxies mount in place of the system trust store. That is needed only
    /// if some server is called by its host name, or is verified against that store.
    async fn write_trust(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        let trusts_system = |object: &Value| {
            ["validation", "tls"].iter().any(|key| object["spec"][key]["wellKnownCACertificates"] == "System")
        };
        let has_hosts = desired.services.values().any(|service| !service.hosts.is_empty());
        self.has_names =
            desired.stubs && !desired.services.is_empty() && (has_hosts || desired.values().any(trusts_system));
        if !self.has_names {
            return Ok(());
        }
        let gateways = desired.objects.keys().filter(|key| key.kind == "Gateway");
        for namespace in gateways.map(|gateway| gateway.namespace.as_str()).chain([CONTROLLER_NAMESPACE]) {
            let map = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": TRUST, "namespace": namespace},
                "data": {TRUST_KEY: sandbox.authority.pair().certificate},
            });
            if self.data.insert(reference::key_of(&map), 0).is_none() {
                create(sandbox, &map, false).await?;
            }
        }
        Ok(())
    }

    /// An EnvoyProxy's spec, changed so that its proxies resolve host names to the stand-ins and trust their CA.
    pub(super) fn with_names(&self, desired: &Desired, spec: Value) -> Value {
        if !self.has_names {
            return spec;
        }
        let mut aliases = Vec::new();
        for (key, service) in &desired.services {
            if let Some(running) = self.backends.get(key) {
                aliases.extend(service.hosts.iter().map(|host| (running.address, host.clone())));
            }
        }
        class::with_hosts(&spec, &aliases, Some(TRUST))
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
            let key = &data.key;
            let digest = digest(data);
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
        self.remove_stale_backends(sandbox, desired).await?;
        let missing: Vec<_> = desired.services.iter().filter(|(key, _)| !self.backends.contains_key(*key)).collect();
        self.refuse_existing_services(sandbox, &missing).await?;

        let verdicts: Vec<_> = missing.iter().map(|(_, service)| backend(sandbox, service)).collect();
        let verdicts: Vec<_> = stream::iter(verdicts).buffered(AT_ONCE).try_collect().await?;
        let mut admitted = Vec::new();
        let mut backends = Vec::new();
        for ((key, service), verdict) in missing.into_iter().zip(verdicts) {
            match verdict {
                Ok(backend) => {
                    self.of_stand_ins.insert(key.clone(), Vec::new());
                    admitted.push((key, service));
                    backends.push(backend);
                }
                Err(refusals) => {
                    self.of_stand_ins.insert(key.clone(), refusals);
                }
            }
        }
        self.start_backends(sandbox, desired, &admitted, &backends).await
    }

    /// Removes the stand-ins that this revision does not need, or needs with other settings.
    async fn remove_stale_backends(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        let cluster = &sandbox.cluster;
        let is_current = |key: &ObjectKey, running: &Running| {
            desired.services.get(key).is_some_and(|wanted| settings_of(wanted) == running.digest)
        };
        let mut some_will_return = false;
        for (key, Running { service, .. }) in self.backends.extract_if(|key, running| !is_current(key, running)) {
            some_will_return |= desired.services.contains_key(&key);
            let selector = format!("kubernetes.io/service-name={}", service.name);
            let slices = cluster.list("discovery.k8s.io/v1", "EndpointSlice", &service.namespace, &selector).await?;
            for slice in &slices {
                cluster.delete(&ObjectRef::of(slice)).await?;
            }
            cluster.delete(&service.address()).await?;
        }
        // The controller writes no status that equals the one in its cache. If a Service came back before that cache had
        // seen "not found" on its routes, they would keep saying so.
        if some_will_return && sandbox.stack().controller {
            // A controller that does not catch up is a finding of the snapshot that follows.
            sandbox.sync.wait_for_controller(CATCHING_UP).await.ok();
        }
        Ok(())
    }

    /// Fails if a stand-in would replace a Service in a namespace that gatelab did not create.
    async fn refuse_existing_services(&self, sandbox: &Sandbox, missing: &[(&ObjectKey, &Service)]) -> Result<()> {
        let namespaces: HashSet<&String> = missing.iter().map(|(_, service)| &service.namespace).collect();
        for namespace in namespaces.into_iter().filter(|namespace| self.standing.contains(*namespace)) {
            let existing = sandbox.cluster.list("v1", "Service", namespace, "").await?;
            let existing: HashSet<ObjectKey> = existing.iter().map(reference::key_of).collect();
            if let Some(key) = missing.iter().map(|(_, service)| service.key()).find(|key| existing.contains(key)) {
                return Err(taken(&key));
            }
        }
        Ok(())
    }

    /// Starts `backends`, which are in the order of `services`, and gives each its behavior.
    async fn start_backends(
        &mut self,
        sandbox: &Sandbox,
        desired: &Desired,
        services: &[(&ObjectKey, &Service)],
        backends: &[Backend],
    ) -> Result<()> {
        if backends.is_empty() {
            return Ok(());
        }
        let started = sandbox.provider.run_backends(backends).await?;
        for (&(key, service), addresses) in services.iter().zip(started) {
            let Some(&replica) = addresses.replicas.first() else { continue };
            let address = if desired.stubs { addresses.service } else { replica };
            if service.behavior != Behavior::default() {
                let id = (service.namespace.clone(), service.name.clone());
                sandbox.provider.set_behavior(&[id], &service.behavior).await?;
            }
            self.backends
                .insert(key.clone(), Running { service: service.key(), address, digest: settings_of(service) });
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

/// A digest of all that a stand-in is started with. Without TLS, that leaves out the names for its certificate.
fn settings_of(service: &Service) -> u64 {
    if service.uses_tls() { digest(service) } else { digest(&Service { names: BTreeSet::new(), ..service.clone() }) }
}

/// Creates a namespace, or labels the one that exists. Returns its name if it existed, since it is then not removed
/// afterwards.
async fn namespace(sandbox: &Sandbox, name: &str, labels: Value) -> Result<Option<String>> {
    let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let id = ObjectRef::of(&object);
    let deadline = Deadline::new(Duration::from_secs(120));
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
            label_until_cleanup(sandbox, &id, &found, &labels).await?;
            return Ok(Some(name.into()));
        }
        deadline.wait_for(format!("the earlier namespace {name} to go")).await?;
    }
}

/// Sets labels on a namespace that existed before. An annotation keeps their earlier values for `remove_manifests`.
async fn label_until_cleanup(sandbox: &Sandbox, id: &ObjectRef, found: &Value, labels: &Value) -> Result<()> {
    let names = labels.as_object().into_iter().flat_map(|labels| labels.keys());
    let mut before: Map<String, Value> =
        names.map(|name| (name.clone(), found["metadata"]["labels"][name].clone())).collect();
    if labels.as_object() == Some(&before) {
        return Ok(());
    }
    before.extend(earlier_labels(found).unwrap_or_default());
    let annotations = json!({EARLIER_LABELS: json!(before).to_string()});
    sandbox.cluster.patch(id, "", &json!({"metadata": {"labels": labels, "annotations": annotations}})).await?;
    Ok(())
}

/// A stand-in, or why the API server would refuse its Service.
async fn backend(sandbox: &Sandbox, service: &Service) -> Result<Result<Backend, Vec<Finding>>> {
    let names: Vec<String> = service.names.iter().filter(|name| name.is_ascii()).cloned().collect();
    let certificate = if service.uses_tls() {
        Some(sandbox.authority.issue("gatelab stand-in", &names, Usage::Server)?)
    } else {
        None
    };
    let backend = Backend {
        namespace: service.namespace.clone(),
        name: service.name.clone(),
        ports: service.ports.clone(),
        replicas: service.replicas.max(1),
        zones: service.zones.clone(),
        plain_paths: true,
        handed_over: service.handed_over.clone(),
        labels: [(LABEL.into(), "true".into())].into(),
        certificate,
    };
    let has_valid_names = is_label(&service.name)
        && service.name.starts_with(char::is_alphabetic)
        && service.ports.iter().all(|port| is_label(&port.name));
    if has_valid_names && service.doubtful_ports.is_none() {
        return Ok(Ok(backend));
    }
    let mut object = backend.service();
    if let Some(ports) = &service.doubtful_ports {
        object["spec"]["ports"] = ports.clone();
    }
    match create(sandbox, &object, true).await {
        Ok(_) => Ok(Ok(backend)),
        Err(ApiError::Refused { code: 409, .. }) => Err(taken(&service.key())),
        refused => Ok(Err(refusals(refused)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::probes::tests::{GATEWAY, manifests, prepare, route};

    #[test]
    fn a_plain_stand_in_is_not_replaced_because_another_host_leads_to_it() {
        let settings = |host: &str, port: u16| {
            let spec = format!("hostnames: [{host}], rules: [{{backendRefs: [{{name: cart, port: {port}}}]}}]");
            let desired = prepare(manifests(&format!("{GATEWAY}{}", route("name: cart", &spec))));
            settings_of(desired.services.values().next().unwrap())
        };
        assert_eq!(settings("a.test", 80), settings("b.test", 80));
        assert_ne!(settings("a.test", 80), settings("a.test", 81));
    }
}
