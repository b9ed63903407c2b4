//! The controller as upstream's Deployment, and telling when it has crashed.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Pods, check_can_start, obstacles};
use crate::model::error::{Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef, is_ending, is_ready};
use crate::model::stack::EnvoyGateway;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::{Controller, certificates, controller_crashed, log_end};

pub const SELECTOR: &str = "control-plane=envoy-gateway";

/// Differs at each start, so that a controller is replaced even by its own release and reads its CRDs afresh.
const START_LABEL: &str = "gatelab/start";

const LIMIT: Duration = Duration::from_secs(180);

impl Pods {
    /// Applies all of a release but its Deployment, and returns once its certificates exist. A pod that started before
    /// its Secret existed would have to wait for the kubelet's back-off.
    ///
    /// The release's Job takes over a second to make them, so at a first start gatelab makes them itself. The Job runs at
    /// every later start, and for a release that is too new for gatelab to know what it makes.
    pub async fn prepare_controller(&self, release: &EnvoyGateway, objects: &[Value]) -> Result<()> {
        let of_kind = |kind: &'static str| objects.iter().filter(move |object| object.kind() == kind);
        self.cluster.apply_all(&of_kind("Namespace").cloned().collect::<Vec<_>>()).await?;
        let found = certificates::find(&self.cluster).await?;
        let runs_job = found.is_some() || release.inherited.is_some();
        let secret = if runs_job { found } else { Some(certificates::make(&self.cluster).await?) };
        let others = objects.iter().filter(|object| !["Namespace", "Job", "Deployment"].contains(&object.kind()));
        let others = others.map(|object| with_webhooks_set_up(object.clone(), secret.as_ref()));
        self.cluster.apply_all(&others.collect::<Vec<_>>()).await?;
        for job in of_kind("Job").filter(|_| runs_job) {
            // A Job's pod template cannot change.
            self.cluster.delete(&ObjectRef::of(job)).await?;
            let job = self.cluster.apply(&self.bypass_kube_proxy(job.clone())).await?;
            self.wait_for_certificates(&job).await?;
        }
        Ok(())
    }

    /// Points a workload straight at the API server. On a single node it can start before kube-proxy has made the API
    /// server's Service work, and would then exit and wait for ten seconds of back-off.
    fn bypass_kube_proxy(&self, mut workload: Value) -> Value {
        if self.is_single_node {
            let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
            let direct = [
                json!({"name": "KUBERNETES_SERVICE_HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}),
                json!({"name": "KUBERNETES_SERVICE_PORT", "value": "6443"}),
            ];
            container["env"] = [container.items("/env"), &direct].concat().into();
        }
        workload
    }

    async fn wait_for_certificates(&self, job: &Value) -> Result<()> {
        let deadline = Deadline::new(LIMIT);
        while certificates::find(&self.cluster).await?.is_none() {
            let pods = self.pods(CONTROLLER_NAMESPACE, &format!("job-name={}", job.name())).await?;
            pods.iter().try_for_each(check_can_start)?;
            let failed: Vec<_> = pods.iter().filter(|pod| pod.text("/status/phase") == "Failed").collect();
            if failed.len() as u64 > job["spec"]["backoffLimit"].as_u64().unwrap_or_default() {
                let log = self.container_log(CONTROLLER_NAMESPACE, failed[0].name(), "", false).await?;
                return Err(Error::environment(format!("the Job {} failed:\n{}", job.name(), log_end(&log))));
            }
            deadline.wait_for(format!("the controller's certificates{}", obstacles(&pods))).await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Envoy finds the controller by name, and after a failed lookup it waits long before the next.
    pub async fn wait_for_dns(&self) -> Result<()> {
        let deadline = Deadline::new(LIMIT);
        loop {
            let pods = self.pods("kube-system", "k8s-app=kube-dns").await?;
            if pods.iter().any(is_ready) {
                return Ok(());
            }
            deadline.wait_for(format!("the cluster's DNS{}", obstacles(&pods))).await?;
        }
    }

    /// Call this after `prepare_controller`. It returns once the new controller is ready and the old one gone.
    pub async fn start_controller(&self, Controller { objects, config, .. }: &Controller<'_>) -> Result<()> {
        let start = uuid::Uuid::new_v4().simple().to_string();
        let mut settings: Vec<Value> = objects.iter().filter(|object| object.kind() == "ConfigMap").cloned().collect();
        if config.text("/provider/kubernetes/deploy/type") == "GatewayNamespace" {
            settings.extend(gateway_namespace_rbac(objects));
        }
        self.cluster.apply_all(&settings).await?;
        let deployments = objects.iter().filter(|object| object.kind() == "Deployment");
        let deployments = deployments.map(|deployment| self.bypass_kube_proxy(for_sandbox(deployment.clone(), &start)));
        self.cluster.apply_all(&deployments.collect::<Vec<_>>()).await?;
        let deadline = Deadline::new(LIMIT);
        loop {
            let pods = self.pods(CONTROLLER_NAMESPACE, SELECTOR).await?;
            let is_new = |pod: &&Value| pod["metadata"]["labels"][START_LABEL] == start.as_str();
            for pod in pods.iter().filter(is_new) {
                check_can_start(pod)?;
                self.check_exits(pod, 0).await?;
            }
            if !pods.is_empty() && pods.iter().all(|pod| is_new(&pod) && is_ready(pod)) {
                return Ok(());
            }
            deadline.wait_for(format!("the controller{}", obstacles(&pods))).await?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Fails with `controller-crashed` if the controller has exited since this process first saw it.
    pub async fn check_controller(&self) -> Result<()> {
        let pods = self.pods(CONTROLLER_NAMESPACE, SELECTOR).await?;
        for pod in pods.iter().filter(|pod| !is_ending(pod)) {
            let uid = pod.text("/metadata/uid").to_owned();
            let known = *self.restarts.lock().expect("no holder panics").entry(uid).or_insert(restarts(pod));
            self.check_exits(pod, known).await?;
        }
        Ok(())
    }

    async fn check_exits(&self, pod: &Value, known_restarts: u64) -> Result<()> {
        let status = &pod["status"]["containerStatuses"][0];
        let state = &status["state"];
        let is_terminated = state["terminated"].is_object();
        let has_crashed_before = restarts(pod) > known_restarts || state["waiting"]["reason"] == "CrashLoopBackOff";
        if !is_terminated && !has_crashed_before {
            return Ok(());
        }
        let exit = if is_terminated { &state["terminated"] } else { &status["lastState"]["terminated"] };
        let previous = !is_terminated;
        let log = self.container_log(pod.namespace(), pod.name(), status.text("/name"), previous).await;
        let how = format!("{}, exit code {}", exit.text("/reason"), exit["exitCode"]);
        Err(controller_crashed(&how, &log.unwrap_or_else(|error| error.message)))
    }
}

fn restarts(pod: &Value) -> u64 {
    pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or_default()
}

/// Has the API server trust the controller's webhook, as the Job does, and gives it a short timeout. The webhook is
/// called, and its failure ignored, even for the pods that have to run before it can answer. Each such call would hold up
/// a pod for ten seconds if the node drops it.
fn with_webhooks_set_up(mut object: Value, secret: Option<&Value>) -> Value {
    for webhook in object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(secret) = secret {
            webhook["clientConfig"]["caBundle"] = secret["data"]["ca.crt"].clone();
        }
        if webhook["failurePolicy"] == "Ignore" {
            webhook["timeoutSeconds"] = 1.into();
        }
    }
    object
}

/// To run proxies beside their Gateways, the controller needs everywhere what `install.yaml` allows it in its own
/// namespace, and has to check the proxies' tokens. Upstream's chart adds the same for that mode.
fn gateway_namespace_rbac(objects: &[Value]) -> [Value; 2] {
    let group = "rbac.authorization.k8s.io";
    let name = "gatelab-gateway-namespace";
    let roles = objects.iter().filter(|object| object.kind() == "Role" && object.name().ends_with("-infra-manager"));
    let reviews = json!({"apiGroups": ["authentication.k8s.io"], "resources": ["tokenreviews"], "verbs": ["create"]});
    let rules: Vec<&Value> = roles.flat_map(|role| role.items("/rules")).chain([&reviews]).collect();
    [
        json!({"apiVersion": group, "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules}),
        json!({
            "apiVersion": group, "kind": "ClusterRoleBinding", "metadata": {"name": name},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": CONTROLLER_NAMESPACE, "name": "envoy-gateway"}],
        }),
    ]
}

fn for_sandbox(mut deployment: Value, start: &str) -> Value {
    // Two releases at once would undo each other's changes to the proxies.
    deployment["spec"]["strategy"] = json!({"type": "Recreate"});
    let template = &mut deployment["spec"]["template"];
    template["metadata"]["labels"][START_LABEL] = start.into();
    let container = &mut template["spec"]["containers"][0];
    // The readiness probe would run only after the startup probe had passed.
    if let Some(container) = container.as_object_mut() {
        container.remove("startupProbe");
    }
    for (name, period) in [("readinessProbe", 1), ("livenessProbe", 20)] {
        if let Some(probe) = container.get_mut(name) {
            probe["periodSeconds"] = period.into();
            probe["failureThreshold"] = (LIMIT.as_secs() / period).into();
        }
    }
    deployment
}
