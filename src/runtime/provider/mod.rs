//! What runs a cluster. Nothing above this module knows which provider it has.

mod certificates;
mod etcd;
pub mod existing;
pub mod kind;
mod lines;
pub mod local;
pub mod pods;
mod saved_data;
mod stubs;

use std::io;
use std::net::SocketAddr;

use async_trait::async_trait;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::backend::{Addresses, Backend};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef};
use crate::model::secrets;
use crate::model::stack::Stack;
use crate::runtime::cluster::Cluster;
use crate::runtime::stream::Stream;
use crate::runtime::stubs::Behavior;
use crate::runtime::stubs::control::Control;
pub use lines::Lines;

/// The labels of the Deployments, Pods and Services that the controller makes for Envoy.
pub const PROXY_SELECTOR: &str = "app.kubernetes.io/managed-by=envoy-gateway,app.kubernetes.io/component=proxy";

const NO_STUBS: &str = "this cluster has no stand-in servers";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
}

impl PodRef {
    pub fn of(pod: &Value) -> Self {
        Self { namespace: pod.namespace().into(), name: pod.name().into() }
    }
}

/// What a provider's clusters allow.
#[derive(Clone, Copy, Debug)]
pub struct Abilities {
    /// Any pod can run, and the controller is subject to RBAC.
    pub pods: bool,
    /// The cluster is gatelab's own, so it may change the CRDs and the controller.
    pub disposable: bool,
    /// Backends are gatelab's own stand-in servers, which can also act as token issuers, authorizers and the like.
    /// Otherwise they are pods of echo-basic, which only echo.
    pub stubs: bool,
}

/// A cluster that has just come up.
pub struct Started {
    pub cluster: Cluster,
    /// The cluster came up from saved data that already holds the stack's CRDs.
    pub has_crds: bool,
}

/// One release of the controller, ready to run.
pub struct Controller<'a> {
    pub stack: &'a Stack,
    /// What `install.yaml` holds besides CRDs and the safe-upgrades policy. Its ConfigMap already holds `config`.
    pub objects: Vec<Value>,
    /// The `EnvoyGateway` document: the user's settings over upstream's defaults.
    pub config: Value,
}

/// A log that a provider can read.
#[derive(Clone, Debug)]
pub enum Log {
    ApiServer,
    Etcd,
    Controller,
    /// The `envoy` container of a proxy's pod.
    Proxy(PodRef),
    /// Every replica of a backend: a line for each request, with its URI and its `CASE_HEADER`.
    Backend {
        namespace: String,
        name: String,
    },
}

/// A way to run a cluster. Constructing a provider starts nothing. Any future here may be dropped half-way, on Ctrl-C
/// or when the cluster dies, and `stop` then still removes everything.
///
/// Every provider shows proxies as a kubelet would: a Deployment with its status, and Pods that are Ready. It honours
/// `spec.paused`, rolls when the template changes, and replaces a Pod that is deleted.
#[async_trait]
pub trait Provider: Send + Sync {
    fn abilities(&self) -> Abilities;

    /// Returns once the API server takes writes. `crds` is a digest of the CRDs that will be installed.
    async fn start(&self, stack: &Stack, crds: &str) -> Result<Started>;

    /// Connects to a cluster that is already running.
    async fn attach(&self) -> Result<Cluster>;

    /// Is called when the CRDs are served and nothing else has been written, so that the provider may save this state.
    async fn crds_installed(&self) -> Result<()> {
        Ok(())
    }

    /// Lets the cluster outlive this process.
    async fn keep(&self) -> Result<()> {
        Ok(())
    }

    async fn is_running(&self) -> Result<bool>;

    /// Removes whatever exists of the cluster.
    async fn stop(&self) -> Result<()>;

    /// Starts the controller, or replaces the running one, and returns once the new one is ready and the old one
    /// gone. One that exits is a `controller-crashed` finding at once.
    async fn run_controller(&self, controller: &Controller<'_>) -> Result<()>;

    /// Fetches the programs that proxies are waiting for, as a kubelet pulls images. It is called throughout a run.
    async fn fetch_proxy_programs(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if part of the cluster has died, and is cheap enough to call every second. A dead etcd, API server or
    /// engine is the environment's error, and a dead controller a `controller-crashed` finding, each with its log.
    async fn check_health(&self) -> Result<()>;

    /// Returns each backend's addresses, once its Service's EndpointSlices list all its replicas as ready. A backend
    /// starts with the default `Behavior`.
    async fn run_backends(&self, backends: &[Backend]) -> Result<Vec<Addresses>>;

    /// Returns the stand-in servers' answer, and the stream that carried it.
    async fn instruct_stubs(&self, _control: Control) -> io::Result<(Value, Stream)> {
        Err(io::Error::other(NO_STUBS))
    }

    /// Sets how running backends answer. Each is named by its namespace and name. It needs `Abilities::stubs`.
    async fn set_behavior(&self, backends: &[(String, String)], behavior: &Behavior) -> Result<()> {
        stubs::ask(self, Control::SetBehavior { backends: backends.into(), behavior: behavior.clone() }).await
    }

    /// Starts the rate limit service if need be, and sets its counters to zero. With `enforce` it waits for the
    /// controller's configuration, and without it lets everything through. It needs `Abilities::stubs`.
    async fn set_rate_limits(&self, _enforce: bool) -> Result<()> {
        Err(Error::environment(NO_STUBS))
    }

    /// Opens a stream whose lines are datagrams to and from a pod's port. It needs `Abilities::stubs`.
    async fn connect_udp(&self, pod: &PodRef, port: u16) -> io::Result<Stream> {
        let address = async {
            let id = ObjectRef::new("v1", "Pod", &pod.namespace, &pod.name);
            let found = self.attach().await?.get(&id).await?.unwrap_or_default();
            found.text("/status/podIP").parse().map_err(|_| Error::environment(format!("{id} has no address")))
        };
        let address = address.await.map_err(|error| io::Error::other(error.message))?;
        Ok(self.instruct_stubs(Control::RelayUdp(SocketAddr::new(address, port))).await?.1)
    }

    /// Deletes namespaces with all that is in them, backends included. It need not wait for pods to end.
    async fn remove_namespaces(&self, namespaces: &[String]) -> Result<()>;

    /// Opens a stream to a port on the pod's loopback.
    async fn connect(&self, pod: &PodRef, port: u16) -> io::Result<Stream>;

    /// Opens a stream through a proxy's Service, to whichever pod is ready. `None` where the provider has no such way.
    async fn connect_service(&self, service: &Value, port: u16) -> Option<io::Result<Stream>>;

    async fn log(&self, log: &Log) -> Result<String>;

    /// Every line that the log has, and then each new one as it is written. The stream ends if the tunnel to it breaks.
    async fn follow_log(&self, log: &Log) -> Result<Lines>;
}

/// The end of a log, short enough for a message.
pub fn log_end(log: &str) -> String {
    let newest_first: Vec<&str> = log.lines().rev().take(12).collect();
    newest_first.into_iter().rev().map(|line| secrets::cut(line, 400)).join("\n")
}

pub fn controller_crashed(how: &str, log: &str) -> Error {
    let message = format!("the controller ended ({how}). Its log ends:\n{}", log_end(log));
    let remedy = "fix what the log names, most often a missing CRD or a controller setting";
    let deployment = format!("Deployment/{CONTROLLER_NAMESPACE}/envoy-gateway");
    Error::findings(vec![Finding::new(Code::ControllerCrashed, message, remedy).object(deployment)])
}
