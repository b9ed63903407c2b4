//! Makes proxies follow their Deployments: started, rolled when the template changes, and stopped.

use std::collections::{HashMap, HashSet};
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

/// A pod's name and whether it is now ready, under its Deployment's UID.
type Readiness = (String, String, bool);

struct Rollout {
    deployment: Value,
    /// The Deployment's template, or the one that it had when it was paused.
    template: Value,
    members: Vec<Member>,
    written: Value,
}

struct Member {
    name: String,
    template: Value,
    ready: bool,
    _retire: DropGuard,
}

/// Deployments are keyed by UID, since a Gateway that is deleted and made again gets one of the same name.
pub async fn follow(machine: Arc<Machine>) {
    let mut deployments = machine.cluster.watch(Kind::Deployment, PROXY_SELECTOR);
    let mut pods = machine.cluster.watch(Kind::Pod, PROXY_SELECTOR);
    let (announce, mut readiness) = unbounded_channel::<Readiness>();
    let mut rollouts: HashMap<String, Rollout> = HashMap::new();
    loop {
        let mut touched = Vec::new();
        tokio::select! {
            Some(change) = deployments.next() => match change {
                Change::Put(deployment) => {
                    let uid = deployment.text("/metadata/uid").to_owned();
                    rollouts.entry(uid.clone()).or_insert_with(|| Rollout::new(&deployment)).update(deployment);
                    touched.push(uid);
                }
                Change::Gone(deployment) => drop(rollouts.remove(deployment.text("/metadata/uid"))),
                Change::Only(uids) => rollouts.retain(|uid, _| HashSet::contains(&uids, uid)),
            },
            Some(change) = pods.next() => if let Change::Gone(pod) = change {
                for (uid, rollout) in &mut rollouts {
                    let lost = rollout.members.extract_if(.., |member| member.name == pod.name());
                    touched.extend(lost.map(|_| uid.clone()));
                }
            },
            Some((uid, name, ready)) = readiness.recv() => {
                let members = rollouts.get_mut(&uid).into_iter().flat_map(|rollout| &mut rollout.members);
                members.filter(|member| member.name == name).for_each(|member| member.ready = ready);
                touched.push(uid);
            }
        }
        for uid in touched {
            if let Some(rollout) = rollouts.get_mut(&uid) {
                rollout.advance(&machine, &announce);
                rollout.write_status(&machine).await;
            }
        }
    }
}

impl Rollout {
    fn new(deployment: &Value) -> Self {
        let template = deployment["spec"]["template"].clone();
        Self { deployment: Value::Null, template, members: Vec::new(), written: Value::Null }
    }

    fn update(&mut self, deployment: Value) {
        if deployment["spec"]["paused"] != true {
            self.template = deployment["spec"]["template"].clone();
        }
        self.deployment = deployment;
    }

    /// Old pods go only once all the new ones are ready.
    fn advance(&mut self, machine: &Arc<Machine>, announce: &UnboundedSender<Readiness>) {
        let wanted = self.deployment["spec"]["replicas"].as_u64().unwrap_or(1);
        let mut current = 0;
        self.members.retain(|member| {
            current += u64::from(member.template == self.template);
            member.template != self.template || current <= wanted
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
        let (announce, uid, own_name) =
            (announce.clone(), self.deployment.text("/metadata/uid").to_owned(), name.clone());
        let announce = Box::new(move |ready| drop(announce.send((uid.clone(), own_name.clone(), ready))));
        let retire = CancellationToken::new();
        tokio::spawn(
            Pod { machine: machine.clone(), id, template: self.template.clone(), announce }.live(retire.clone()),
        );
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
        // Every status written makes the controller translate everything again, so "not ready yet" goes unsaid.
        if status == self.written || (ready == 0 && self.written.is_null()) {
            return;
        }
        if machine.cluster.patch(&ObjectRef::of(&self.deployment), "/status", &status).await.is_ok() {
            self.written = status;
        }
    }
}
