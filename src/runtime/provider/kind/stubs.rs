//! The stand-in servers on kind: one pod, in the network of the control plane's node.
//!
//! That node takes the servers' whole range of addresses as its own, and the others route it there. So each replica
//! has an address as a pod would, however many there are.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use bollard::models::SystemInfo;
use futures::future::try_join_all;
use futures::stream;
use serde_json::{Value, json};
use tokio::io::BufReader;

use super::stubs_image::{Build, IMAGE};
use super::{Kind, images};
use crate::model::error::{Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef};
use crate::model::private;
use crate::model::stack::Stack;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::pods::check_can_start;
use crate::runtime::provider::{PodRef, log_end, stubs};
use crate::runtime::stream::Stream;
use crate::runtime::stubs::control::{self, Control, Reply};
use crate::runtime::stubs::{OWN_ADDRESS, RANGE, RATE_LIMIT_PORT, RATE_LIMIT_SERVICE, command};

const NAMESPACE: &str = "kube-system";
const NAME: &str = "gatelab-stubs";

/// The file in a sandbox's folder which says that it has stand-in servers.
const MARK: &str = "stubs";

const LIMIT: Duration = Duration::from_secs(120);

fn pod_id() -> ObjectRef {
    ObjectRef::new("v1", "Pod", NAMESPACE, NAME)
}

fn has_ended(pod: &Value) -> bool {
    ["Failed", "Succeeded"].contains(&pod.text("/status/phase"))
}

fn ipv4_address(node: &Value) -> Option<&str> {
    let mut addresses = node.items("/status/addresses").iter().map(|entry| entry.text("/address"));
    addresses.find(|address| address.parse::<Ipv4Addr>().is_ok())
}

impl Kind {
    pub(super) fn has_stubs(&self) -> bool {
        self.folder.join(MARK).exists()
    }

    /// The build that would be a new cluster's stand-in servers, if it needs them and can run them.
    pub(super) async fn find_stubs(&self, engine: &SystemInfo, stack: &Stack) -> Result<Option<Build>> {
        if !stack.controller || !self.config.has_ipv4 {
            return Ok(None);
        }
        Build::find(engine.architecture.as_deref().unwrap_or_default(), &self.fetcher).await
    }

    /// Puts the image in the node.
    pub(super) async fn load_stubs(&self, build: Build) -> Result<()> {
        let archive = stream::once(build.into_image());
        images::import(self.engine().await?, &self.control_plane(), archive).await
    }

    /// Routes the servers' range of addresses to the control plane's node, from every node.
    async fn route_to_stubs(&self) -> Result<()> {
        let engine = self.engine().await?;
        let home = self.control_plane();
        let nodes = self.pods()?.cluster().list("v1", "Node", "", "").await?;
        let address = nodes.iter().filter(|node| node.name() == home).find_map(ipv4_address);
        let address = address.ok_or_else(|| Error::environment(format!("the node {home} has no IPv4 address")))?;
        let route = async |node: &Value| {
            let script = if node.name() == home {
                format!("ip route replace local {RANGE}/17 dev lo")
            } else {
                format!("ip route replace {RANGE}/17 via {address}")
            };
            engine.shell(node.name(), &script, stream::empty()).await
        };
        try_join_all(nodes.iter().map(route)).await?;
        Ok(())
    }

    /// Creates the pod, and the routes to it.
    pub(super) async fn start_stubs(&self) -> Result<()> {
        self.route_to_stubs().await?;
        let cluster = self.pods()?.cluster();
        let home = self.control_plane();
        // A pod is refused until its ServiceAccount exists, and the default one comes only after a while.
        let metadata = json!({"name": NAME, "namespace": NAMESPACE});
        cluster.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let container = json!({
            "name": "stubs", "image": IMAGE, "imagePullPolicy": "Never", "args": [command::NAME],
            "resources": {"requests": {"cpu": "100m", "memory": "16Mi"}},
        });
        let spec = json!({
            "containers": [container], "nodeName": home, "hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet",
            "serviceAccountName": NAME, "automountServiceAccountToken": false, "enableServiceLinks": false,
            "priorityClassName": "system-node-critical", "tolerations": [{"operator": "Exists"}],
            // A restart in mid-run would forget every backend, and their routes would seem to be at fault.
            "restartPolicy": "Never",
        });
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await?;
        private::write(&self.folder.join(MARK), "")
    }

    pub(super) async fn wait_for_stubs(&self) -> Result<()> {
        let deadline = Deadline::new(LIMIT);
        while self.call_stubs(&Control::RunBackends(Vec::new())).await.is_err() {
            self.check_stubs().await?;
            deadline.wait_for("the stand-in servers").await?;
        }
        Ok(())
    }

    /// Starts the servers of a kept sandbox again if they have ended, as they do when their node restarts.
    pub(super) async fn restart_stubs(&self) -> Result<()> {
        let cluster = self.pods()?.cluster();
        if cluster.get(&pod_id()).await?.is_some_and(|pod| !has_ended(&pod)) {
            return Ok(());
        }
        let deadline = Deadline::new(LIMIT);
        while cluster.delete(&pod_id()).await? {
            deadline.wait_for(format!("{} to go", pod_id())).await?;
        }
        self.start_stubs().await?;
        self.wait_for_stubs().await
    }

    pub(super) async fn check_stubs(&self) -> Result<()> {
        let pods = self.pods()?;
        let Some(pod) = pods.cluster().get(&pod_id()).await? else {
            return Err(Error::environment(format!("{}, which runs the stand-in servers, is gone", pod_id())));
        };
        check_can_start(&pod)?;
        if !has_ended(&pod) {
            return Ok(());
        }
        let log = pods.container_log(NAMESPACE, NAME, "stubs", false).await.unwrap_or_else(|error| error.message);
        let exit = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
        let words = log_end(&format!("{log}{}", exit.text("/message")));
        let message = format!("the stand-in servers have ended (exit code {})\n{words}", exit["exitCode"]);
        Err(Error::environment(message.trim_end())
            .help("if gatelab cannot run in a container, name a static Linux build of it in GATELAB_STUBS_BINARY"))
    }

    pub(super) async fn call_stubs(&self, request: &Control) -> io::Result<(Value, Stream)> {
        let exchange = async {
            let pod = PodRef { namespace: NAMESPACE.into(), name: NAME.into() };
            let pods = self.pods().map_err(|error| io::Error::other(error.message))?;
            let mut channel = BufReader::new(pods.connect(&pod, command::CONTROL_PORT).await?);
            control::send(&mut channel, request).await?;
            io::Result::Ok((control::receive::<Reply>(&mut channel).await?, channel))
        };
        let (reply, channel) =
            exchange.await.map_err(|error| io::Error::other(format!("the stand-in servers do not answer: {error}")))?;
        Ok((reply.into_result()?, Box::new(channel)))
    }

    /// Makes the stand-in the endpoint of the controller's rate limit Service, unless upstream's own pods are to run.
    pub(super) async fn route_rate_limits(&self, config: &Value) -> Result<()> {
        let ports = vec![json!({"name": "http", "port": RATE_LIMIT_PORT})];
        let slice = stubs::endpoint_slice(CONTROLLER_NAMESPACE, RATE_LIMIT_SERVICE, ports, &[OWN_ADDRESS.into()]);
        let cluster = self.pods()?.cluster();
        if config["provider"]["kubernetes"]["rateLimitDeployment"]["replicas"] == 0 {
            cluster.apply(&slice).await?;
        } else {
            cluster.delete(&ObjectRef::of(&slice)).await?;
        }
        Ok(())
    }
}
