//! Makes proxies follow their Deployments: started, rolled when the template changes, and stopped.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::Machine;
use super::pod::Pod;
use crate::model::k8s::{Object, ObjectRef};
use crate::runtime::cluster::watch::{Change, Kind};
use crate::runtime::provider::{PROXY_SELECTOR, PodRef};

/// A pod's report that it has become ready, or is no longer.
struct Readiness {
    deployment_uid: String,
    pod: String,
    ready: bool,
}

/// The rollouts by their Deployment's UID. Names would not do, since a Gateway that is deleted and made again gets a
/// Deployment of the same name. Each method returns the UIDs of the rollouts that have to be reconciled.
#[derive(Default)]
struct Rollouts(HashMap<String, Rollout>);

struct Rollout {
    deployment: Value,
    /// The Deployment's template, or the one that it had when it was paused.
    template: Value,
    members: Vec<Member>,
    written_status: Value,
}

/// One pod of a Deployment. Dropping it stops the pod.
struct Member {
    name: String,
    template: Value,
    ready: bool,
    _retire: DropGuard,
}

pub async fn follow(machine: Arc<Machine>) {
    let mut deployments = machine.cluster.watch(Kind::Deployment, PROXY_SELECTOR);
    let mut pods = machine.cluster.watch(Kind::Pod, PROXY_SELECTOR);
    let (announce, mut readiness) = unbounded_channel::<Readiness>();
    let mut rollouts = Rollouts::default();
    loop {
        let changed = tokio::select! {
            Some(change) = deployments.next() => rollouts.on_deployment(change),
            Some(change) = pods.next() => rollouts.on_pod(change),
            Some(report) = readiness.recv() => rollouts.on_readiness(report),
        };
        for uid in changed {
            if let Some(rollout) = rollouts.0.get_mut(&uid) {
                rollout.reconcile(&machine, &announce);
                rollout.write_status(&machine).await;
            }
        }
    }
}

impl Rollouts {
    fn on_deployment(&mut self, change: Change) -> Vec<String> {
        match change {
            Change::Put(deployment) => {
                let uid = deployment.text("/metadata/uid").to_owned();
                self.0.entry(uid.clone()).or_insert_with(|| Rollout::new(&deployment)).update(deployment);
                vec![uid]
            }
            Change::Gone(deployment) => {
                self.0.remove(deployment.text("/metadata/uid"));
                Vec::new()
            }
            Change::Only(uids) => {
                self.0.retain(|uid, _| uids.contains(uid));
                Vec::new()
            }
        }
    }

    fn on_pod(&mut self, change: Change) -> Vec<String> {
        let Change::Gone(pod) = change else { return Vec::new() };
        let mut changed = Vec::new();
        for (uid, rollout) in &mut self.0 {
            for _deleted in rollout.members.extract_if(.., |member| member.name == pod.name()) {
                changed.push(uid.clone());
            }
        }
        changed
    }

    fn on_readiness(&mut self, report: Readiness) -> Vec<String> {
        if let Some(rollout) = self.0.get_mut(&report.deployment_uid) {
            for member in rollout.members.iter_mut().filter(|member| member.name == report.pod) {
                member.ready = report.ready;
            }
        }
        vec![report.deployment_uid]
    }
}

impl Rollout {
    fn new(deployment: &Value) -> Self {
        let template = deployment["spec"]["template"].clone();
        Self { deployment: Value::Null, template, members: Vec::new(), written_status: Value::Null }
    }

    fn update(&mut self, deployment: Value) {
        if deployment["spec"]["paused"] != true {
            self.template = deployment["spec"]["template"].clone();
        }
        self.deployment = deployment;
    }

    /// Scales the current template to `spec.replicas`. Pods of older templates go only once all the new ones are ready.
    fn reconcile(&mut self, machine: &Arc<Machine>, announce: &UnboundedSender<Readiness>) {
        let wanted = self.deployment["spec"]["replicas"].as_u64().unwrap_or(1);
        let mut current = 0;
        self.members.retain(|member| {
            if member.template != self.template {
                return true;
            }
            current += 1;
            current <= wanted
        });
        for _ in current..wanted {
            self.members.push(self.start_pod(machine, announce));
        }
        if self.members.iter().all(|member| member.ready || member.template != self.template) {
            self.members.retain(|member| member.template == self.template);
        }
    }

    fn start_pod(&self, machine: &Arc<Machine>, announce: &UnboundedSender<Readiness>) -> Member {
        let name = format!("{}-{:.8}", self.deployment.name(), Uuid::new_v4().simple().to_string());
        let id = PodRef { namespace: self.deployment.namespace().into(), name: name.clone() };
        let sender = announce.clone();
        let uid = self.deployment.text("/metadata/uid").to_owned();
        let pod_name = name.clone();
        let announce = Box::new(move |ready| {
            // The receiver lives as long as the supervisor.
            let _ = sender.send(Readiness { deployment_uid: uid.clone(), pod: pod_name.clone(), ready });
        });
        let pod = Pod { machine: machine.clone(), id, template: self.template.clone(), announce };
        let retire = CancellationToken::new();
        tokio::spawn(pod.live(retire.clone()));
        Member { name, template: self.template.clone(), ready: false, _retire: retire.drop_guard() }
    }

    async fn write_status(&mut self, machine: &Machine) {
        let ready = self.members.iter().filter(|member| member.ready).count();
        let updated = self.members.iter().filter(|member| member.template == self.deployment["spec"]["template"]);
        let status = json!({"status": {
            "observedGeneration": self.deployment["metadata"]["generation"],
            "replicas": self.members.len(),
            "updatedReplicas": updated.count(),
            "readyReplicas": ready,
            "availableReplicas": ready,
        }});
        // Each write makes the controller translate everything again, so the first one waits until a pod is ready.
        if status == self.written_status || (ready == 0 && self.written_status.is_null()) {
            return;
        }
        if machine.cluster.patch(&ObjectRef::of(&self.deployment), "/status", &status).await.is_ok() {
            self.written_status = status;
        }
    }
}
