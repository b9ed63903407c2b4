//! Checking and installing CRDs on a cluster that the user names.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use crate::analysis::envoy_gateway::ownership;
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{CHECKED_GROUPS, GATEWAY_GROUP, Object};
use crate::model::outcome::{CrdResult, ObservedStack, Outcome, Recorder, Run};
use crate::model::stack::{Catalog, Stack, StackRequest, Version};
use crate::runtime::cluster::crds::plan::{self, Action, Step};
use crate::runtime::cluster::crds::{self, Installed};
use crate::runtime::cluster::{Cluster, preflight};
use crate::runtime::provider::Provider;
use crate::runtime::provider::existing::{self, Existing, Running};
use crate::sandbox::Context;

#[derive(Clone, Copy)]
pub enum Job {
    Check,
    Install { dry_run: bool, only: Option<Only> },
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Only {
    GatewayApi,
    EnvoyGateway,
}

pub struct OwnCluster {
    cluster: Cluster,
    kubernetes: Version,
    running: Option<Running>,
    installed: Installed,
}

impl OwnCluster {
    pub async fn connect(kubeconfig: &Path, context: Option<&str>) -> Result<Self> {
        let cluster = Existing::new(kubeconfig, context).attach().await?;
        let (kubernetes, running, installed) =
            tokio::try_join!(existing::kubernetes(&cluster), existing::running(&cluster), crds::installed(&cluster))?;
        Ok(Self { cluster, kubernetes, running, installed })
    }

    fn controller(&self) -> Option<&Version> {
        self.running.as_ref()?.version.as_ref()
    }

    /// Takes what the request leaves open from the cluster, so that a default never switches the installed channel.
    pub fn defaults(&self, catalog: &Catalog, request: &StackRequest) -> StackRequest {
        request.over(&StackRequest {
            envoy_gateway: self.controller().map(|version| existing::nearest(catalog, version)),
            channel: self.installed.channel.as_ref().and_then(|channel| channel.parse().ok()),
            ..StackRequest::default()
        })
    }

    /// Gives the stack the cluster's Kubernetes version and, unless the user named others, its controller's settings.
    pub fn complete(&self, mut stack: Stack, request: &StackRequest) -> Stack {
        stack.kubernetes.version = self.kubernetes.clone();
        if request.controller_config.is_none() {
            stack.controller_config = self.running.as_ref().and_then(|running| running.config.clone());
        }
        stack
    }

    pub async fn run(
        &self,
        context: &Context,
        stack: &Stack,
        requested: BTreeMap<String, String>,
        job: Job,
    ) -> Vec<Run> {
        let recorder = Recorder::new(context.listener.clone(), &stack.id(), requested);
        let work = async {
            match job {
                Job::Check => self.check(stack, &recorder).await?,
                Job::Install { dry_run, only } => {
                    let objects = recorder.phase("download", bundle(context, stack, only)).await?;
                    self.install(&objects, stack, dry_run, &recorder).await?;
                }
            }
            self.describe(&recorder).await
        };
        match context.interrupt.run_until_cancelled(work).await.unwrap_or(Err(Error::environment("interrupted"))) {
            Ok(()) => recorder.update(|run| run.outcome = Outcome::Pass),
            Err(error) => recorder.abort(&error),
        }
        recorder.finish()
    }

    async fn check(&self, stack: &Stack, recorder: &Recorder) -> Result<()> {
        let report = preflight::check(&self.cluster, stack).await?;
        let mut rows = Vec::new();
        for watch in stack.watches() {
            let served = self.cluster.served_versions(&watch.group, &watch.kind).await?;
            let (state, mut detail) = match (served.contains(&watch.version), watch.required) {
                (true, _) => ("served", String::new()),
                (false, true) => ("missing", "required".to_owned()),
                (false, false) => ("absent", "optional, so the controller will skip it".to_owned()),
            };
            if state != "served" && !served.is_empty() {
                detail += &format!("; served only at {}", served.join(", "));
            }
            let name = format!("{}/{} {}", watch.group, watch.version, watch.kind);
            rows.push(CrdResult { name, state: state.into(), detail });
        }
        recorder.findings(report.missing);
        recorder.findings(self.ignored_objects(stack).await?);
        recorder.update(|run| {
            run.crds = rows;
            run.facts.push(format!("checked against Envoy Gateway {}", stack.envoy_gateway.version));
        });
        Ok(())
    }

    /// A finding for each of Envoy Gateway's objects that is of a kind which the release goes without.
    async fn ignored_objects(&self, stack: &Stack) -> Result<Vec<Finding>> {
        let mut objects = Vec::new();
        let mut by_kind = HashMap::new();
        for group in CHECKED_GROUPS {
            for resource in self.cluster.served(group).await?.iter().unique_by(|it| &it.kind) {
                let is_required = stack.watches().iter().any(|watch| watch.required && watch.kind == resource.kind);
                let ignored =
                    preflight::ignored(&self.cluster, stack, group, &resource.kind).await?.filter(|_| !is_required);
                by_kind.extend(ignored.map(|finding| (resource.kind.clone(), (resource.clone(), finding))));
            }
        }
        for (resource, _) in by_kind.values() {
            self.cluster.list_in_pages(resource, |object| objects.push(object)).await?;
        }
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        for kind in ["GatewayClass", "Gateway"] {
            objects.extend(self.cluster.list(GATEWAY_GROUP, kind, "", "").await?);
        }
        let controller = stack.controller_config.as_ref().map(|config| config.text("/gateway/controllerName"));
        let foreign = ownership::foreign(&Vec::from_iter(&objects), controller);
        let ours = objects.iter().map(key_of).filter(|key| !foreign.contains(key)).sorted();
        Ok(ours.filter_map(|key| Some(by_kind.get(&key.kind)?.1.clone().object(&key))).collect())
    }

    async fn install(&self, objects: &[Value], stack: &Stack, dry_run: bool, recorder: &Recorder) -> Result<()> {
        let plan = recorder.phase("dry run", plan::plan(&self.cluster, objects, stack)).await?;
        let has_work = plan.steps.iter().any(|step| step.action != Action::Keep);
        let goes_ahead = has_work && plan.obstacles.is_empty() && !dry_run;
        recorder.update(|run| run.crds = plan.steps.iter().map(|step| row(step, false)).collect());
        let fact = if goes_ahead {
            let refusals = recorder.phase("crds", crds::install(&self.cluster, objects, stack)).await?;
            let taken = |step: &&Step| !refusals.iter().any(|it| it.is_about(&step.object));
            recorder.update(|run| run.crds = plan.steps.iter().filter(taken).map(|step| row(step, true)).collect());
            recorder.findings(refusals);
            self.running.as_ref().map(|Running { deployment, .. }| {
                let (namespace, name) = (&deployment.namespace, &deployment.name);
                format!("the controller looks for CRDs only when it starts: kubectl -n {namespace} rollout restart deployment {name}")
            })
        } else if !plan.obstacles.is_empty() {
            Some("nothing was changed, because some of the changes would be refused".into())
        } else if has_work {
            Some("nothing was changed, as this was a dry run".into())
        } else {
            Some("nothing to change".into())
        };
        recorder.update(|run| run.facts.extend(fact));
        recorder.findings(plan.obstacles);
        recorder.findings(crds::left_behind(&self.cluster, objects).await?);
        Ok(())
    }

    /// Records what the cluster has now.
    async fn describe(&self, recorder: &Recorder) -> Result<()> {
        let installed = crds::installed(&self.cluster).await?;
        recorder.findings(installed.mixed_channels());
        recorder.update(|run| {
            run.facts.extend(installed.describe());
            run.stack = Some(ObservedStack {
                provider: "existing".into(),
                kubernetes: self.kubernetes.to_string(),
                gateway_api: installed.version,
                channel: installed.channel,
                envoy_gateway: self.controller().map(Version::to_string),
                envoy: None,
            });
        });
        Ok(())
    }
}

async fn bundle(context: &Context, stack: &Stack, only: Option<Only>) -> Result<Vec<Value>> {
    let release = context.fetcher.manifests(stack).await?;
    Ok(match only {
        Some(Only::GatewayApi) => release.gateway_api()?,
        Some(Only::EnvoyGateway) => release.envoy_gateway_crds()?,
        None => [release.gateway_api()?, release.envoy_gateway_crds()?].concat(),
    })
}

fn row(step: &Step, is_done: bool) -> CrdResult {
    let state = match (step.action, is_done) {
        (Action::Add, true) => "added",
        (Action::Add, false) => "would be added",
        (Action::Change, true) => "changed",
        (Action::Change, false) => "would be changed",
        (Action::Keep, _) => "unchanged",
    };
    let name = step.object.to_string().trim_start_matches("CustomResourceDefinition/").into();
    CrdResult { name, state: state.into(), detail: step.details.join("; ") }
}
