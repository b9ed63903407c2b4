//! Backends as pods of upstream's echo-basic image, for clusters with no stand-in servers. UDP gets no answer.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Pods, check_can_start, obstacles};
use crate::model::backend::{Addresses, BACKEND_LABEL, Backend, BackendPort, Protocol, secret_name};
use crate::model::error::Result;
use crate::model::k8s::{Object, ObjectRef, is_ready};
use crate::model::pki::tls_secret;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::watch::{Kind, Mirror};
use crate::runtime::provider::stubs::cluster_ip;

/// The one published tag that is known to have the retry endpoint.
pub const ECHO_IMAGE: &str = "registry.k8s.io/gateway-api/echo-basic:v1.6.0-dev.3";

const ACCOUNT: &str = "gatelab-backend";

/// An echo-basic process has one mode, so a pod has a container for each mode that its ports need.
struct Mode {
    container: &'static str,
    /// The variable that selects this mode.
    switch: Option<&'static str>,
    key_variable: &'static str,
    /// The variable that sets each protocol's port. The first port is always open.
    ports: &'static [(Protocol, &'static str)],
}

const MODES: [Mode; 3] = [
    Mode {
        container: "http",
        switch: None,
        key_variable: "TLS_SERVER_PRIVKEY",
        ports: &[(Protocol::Http, "HTTP_PORT"), (Protocol::H2c, "H2C_PORT"), (Protocol::Https, "HTTPS_PORT")],
    },
    Mode {
        container: "grpc",
        switch: Some("GRPC_ECHO_SERVER"),
        key_variable: "TLS_SERVER_PRIV_KEY",
        ports: &[(Protocol::Grpc, "HTTP_PORT"), (Protocol::Grpcs, "HTTPS_PORT")],
    },
    Mode {
        container: "tcp",
        switch: Some("TCP_ECHO_SERVER"),
        key_variable: "TLS_SERVER_PRIV_KEY",
        ports: &[(Protocol::Tcp, "TCP_PORT"), (Protocol::Tls, "TLS_PORT")],
    },
];

impl Pods {
    pub async fn run_backends(&self, backends: &[Backend]) -> Result<Vec<Addresses>> {
        let namespaces: BTreeSet<&str> = backends.iter().map(|backend| backend.namespace.as_str()).collect();
        // A pod is refused until its account exists, and a new namespace gets the default one only after a while.
        let accounts = namespaces.iter().map(|namespace| {
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT, "namespace": namespace}})
        });
        self.cluster.apply_all(&accounts.chain(backends.iter().filter_map(secret)).collect::<Vec<_>>()).await?;
        let pods = backends.iter().flat_map(|backend| (0..backend.replicas).map(|replica| pod(backend, replica)));
        self.cluster.apply_all(&pods.chain(backends.iter().map(Backend::service)).collect::<Vec<_>>()).await?;

        let mut addresses = Vec::new();
        for backend in backends {
            let service = self.cluster.get(&ObjectRef::of(&backend.service())).await?.unwrap_or_default();
            let service = cluster_ip(&service)?;
            let replicas = self.wait_for_endpoints(backend).await?;
            addresses.push(Addresses { service, replicas });
        }
        Ok(addresses)
    }

    async fn wait_for_endpoints(&self, backend: &Backend) -> Result<Vec<IpAddr>> {
        let Backend { namespace, name, .. } = backend;
        let deadline = Deadline::new(Duration::from_secs(180));
        // Many scenarios wait at once, and polling the API server would take the CPU that their pods need to start.
        let mirror = self.backends.get_or_init(|| Mirror::new(&self.cluster, Kind::Pod, BACKEND_LABEL));
        loop {
            let pods =
                mirror.find(|pod| pod.namespace() == namespace && pod["metadata"]["labels"][BACKEND_LABEL] == **name);
            for pod in &pods {
                check_can_start(pod)?;
            }
            if pods.iter().filter(|pod| is_ready(pod)).count() >= backend.replicas as usize {
                let service = format!("kubernetes.io/service-name={name}");
                let slices = self.cluster.list("discovery.k8s.io/v1", "EndpointSlice", namespace, &service).await?;
                let found = (0..backend.replicas).map(|replica| ready_address(&slices, &backend.pod_name(replica)));
                if let Some(addresses) = found.collect() {
                    return Ok(addresses);
                }
            }
            let obstacles = obstacles(pods.iter().map(AsRef::as_ref));
            deadline.wait_for(format!("the backend {namespace}/{name}{obstacles}")).await?;
        }
    }
}

fn ready_address(slices: &[Value], pod: &str) -> Option<IpAddr> {
    let mut endpoints = slices.iter().flat_map(|slice| slice.items("/endpoints"));
    let ready = endpoints.find(|each| each.text("/targetRef/name") == pod && each["conditions"]["ready"] == true)?;
    ready.text("/addresses/0").parse().ok()
}

fn secret(backend: &Backend) -> Option<Value> {
    Some(tls_secret(&backend.namespace, &secret_name(&backend.name), backend.certificate.as_ref()?))
}

/// The pod meets the restricted Pod Security Standard, which a user's own cluster may enforce.
fn pod(backend: &Backend, replica: u32) -> Value {
    let name = backend.pod_name(replica);
    // echo-basic has no UDP mode, but a pod needs at least one container.
    let served = |port: &BackendPort| if port.protocol == Protocol::Udp { Protocol::Tcp } else { port.protocol };
    let speaks = |protocol| backend.ports.iter().any(|port| served(port) == protocol);
    let modes = MODES.iter().filter(|mode| mode.ports.iter().any(|(protocol, _)| speaks(*protocol)));
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": backend.namespace, "labels": {BACKEND_LABEL: backend.name}},
        "spec": {
            "containers": modes.map(|mode| container(mode, backend, &name)).collect::<Vec<Value>>(),
            "serviceAccountName": ACCOUNT,
            "automountServiceAccountToken": false,
            // A Service named "http" would otherwise set HTTP_PORT to a URL.
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    });
    if backend.certificate.is_some() {
        pod["spec"]["volumes"] = json!([{"name": "tls", "secret": {"secretName": secret_name(&backend.name)}}]);
    }
    pod
}

fn container(mode: &Mode, backend: &Backend, pod: &str) -> Value {
    let mut variables = vec![
        ("NAMESPACE", backend.namespace.clone()),
        ("SERVICE_NAME", backend.name.clone()),
        ("POD_NAME", pod.to_owned()),
    ];
    if let Some(switch) = mode.switch {
        variables.push((switch, "1".into()));
    }
    variables.extend(mode.ports.iter().map(|(protocol, variable)| (*variable, protocol.target_port().to_string())));
    let mut mounts = Vec::new();
    if backend.certificate.is_some() {
        variables.extend([("TLS_SERVER_CERT", "/tls/tls.crt".into()), (mode.key_variable, "/tls/tls.key".into())]);
        mounts.push(json!({"name": "tls", "mountPath": "/tls"}));
    }
    json!({
        "name": mode.container,
        "image": ECHO_IMAGE,
        "env": variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<Value>>(),
        "volumeMounts": mounts,
        // A busy node must not take a healthy backend out of its Service in mid-scenario.
        "readinessProbe": {"tcpSocket": {"port": mode.ports[0].0.target_port()}, "periodSeconds": 1, "failureThreshold": 60},
        "resources": {"requests": {"cpu": "5m", "memory": "8Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    })
}
