//! Starts a sandbox or attaches to one, and makes it ready for work, in timed phases.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, RwLock};
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;
use uuid::Uuid;

use super::store::SandboxDir;
use super::{Context, FIRST_STATUS, Plan, Sandbox, SandboxTarget};
use crate::analysis::envoy_gateway::class::{self, OWNER_LABEL};
use crate::fetch::ReleaseFiles;
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::k8s::{GATEWAY_GROUP, ObjectRef};
use crate::model::outcome::Recorder;
use crate::model::pki::Authority;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{Cluster, crds, preflight};
use crate::runtime::provider::Provider;
use crate::sandbox::proxies::{Marker, ProxySync};

/// The provider and the folder of a sandbox, which may not be running yet.
pub struct Site {
    pub provider: Arc<dyn Provider>,
    pub provider_name: String,
    pub dir: Option<SandboxDir>,
}

/// What is left to install on a cluster that has just started.
pub struct Pending {
    manifests: ReleaseFiles,
    has_crds: bool,
}

/// Starts the cluster or attaches to it. Pass the `Pending` to `Sandbox::prepare`.
pub async fn cluster(
    context: &Context,
    plan: &Plan,
    site: &Site,
    recorder: &Recorder,
) -> Result<(Sandbox, Option<Pending>)> {
    if let SandboxTarget::New { .. } = plan.place {
        let manifests = recorder.phase("download", context.fetcher.manifests(&plan.stack)).await?;
        let started = recorder.phase("cluster", site.provider.start(&plan.stack, &manifests.digest)).await?;
        let sandbox = Sandbox::new(context, plan, site, started.cluster, recorder)?;
        Ok((sandbox, Some(Pending { manifests, has_crds: started.has_crds })))
    } else {
        let cluster = recorder.phase("attach", site.provider.attach()).await?;
        Ok((Sandbox::new(context, plan, site, cluster, recorder)?, None))
    }
}

impl Sandbox {
    fn new(context: &Context, plan: &Plan, site: &Site, cluster: Cluster, recorder: &Recorder) -> Result<Self> {
        let owner;
        let class;
        let marker;
        let authority;
        if let Some(dir) = &site.dir {
            owner = dir.name.clone();
            class = "eg".to_owned();
            marker = Marker::new("gatelab-system", "gatelab-sync");
            authority = dir.authority()?;
        } else {
            // On the user's own cluster gatelab makes one GatewayClass, under a name that nothing there has.
            owner = format!("{:.8}", Uuid::new_v4().simple().to_string());
            class = format!("gatelab-{owner}");
            marker = Marker::new(&class, &class);
            authority = Authority::new(&class)?;
        }
        Ok(Self {
            sync: ProxySync::new(cluster.clone(), site.provider.clone(), recorder.clone(), marker),
            proxy_spec: class::proxy_spec(plan.rehearsal, site.provider.abilities().pods),
            has_one_release: site.dir.is_some() && !plan.rehearsal,
            cluster,
            provider: site.provider.clone(),
            recorder: recorder.clone(),
            authority,
            fetcher: context.fetcher.clone(),
            class,
            owner,
            dir: site.dir.clone(),
            stays: !matches!(plan.place, SandboxTarget::New { keep: false, .. }),
            provider_name: site.provider_name.clone(),
            stack: RwLock::new(plan.stack.clone()),
            controller_excused: AtomicBool::new(false),
            in_trial: AtomicBool::new(false),
            lent_from: Mutex::default(),
            deferred: Mutex::default(),
        })
    }

    pub(super) async fn prepare(&self, pending: Option<Pending>) -> Result<()> {
        let stack = self.stack();
        let is_new = pending.is_some();
        if !is_new && self.dir.is_some() {
            return self.revisit().await;
        }
        let installed = match pending {
            Some(pending) => self.recorder.phase("crds", self.install_crds(pending)).await,
            None => Ok(()),
        };
        // A wrong Kubernetes version may be why the CRDs were refused, so it is reported first.
        self.observe_stack().await?;
        self.check_kubernetes()?;
        installed?;
        if !stack.controller {
            return Ok(());
        }
        self.recorder.phase("preflight", self.preflight()).await?;
        if self.dir.is_none() {
            self.defer(remove_own_objects(self.cluster.clone(), self.class.clone(), self.owner.clone()));
        }
        let controller = async {
            if is_new {
                // Writing the class makes the API server load the largest schemas, which the controller would wait for.
                tokio::try_join!(self.start_controller(&stack), self.restore_class())?;
            } else {
                self.restore_class().await?;
            }
            self.sync.wait_for_controller(FIRST_STATUS).await
        };
        self.recorder.phase("controller", controller).await
    }

    /// A kept sandbox is ready already. Its GatewayClass is written again, in case someone has changed it.
    async fn revisit(&self) -> Result<()> {
        if let Some(record) = self.dir.as_ref().map(SandboxDir::record).transpose()?.filter(|record| record.is_lent) {
            self.recorder.note("a killed run left the controller with its settings, so it is started again");
            self.recorder.phase("controller", self.restore_controller(record.stack)).await?;
        }
        let class = async {
            if self.stack().controller { self.recorder.phase("controller", self.restore_class()).await } else { Ok(()) }
        };
        tokio::try_join!(self.observe_stack(), class)?;
        self.check_kubernetes()
    }

    /// The node image decides which Kubernetes really runs, and a result must not be reported under another version.
    fn check_kubernetes(&self) -> Result<()> {
        let (major, minor) = self.stack().kubernetes.version.minor();
        let was_requested = self.recorder.update(|run| run.requested.contains_key("kubernetes"));
        let running = self.recorder.update(|run| run.stack.as_ref().map(|stack| stack.kubernetes.clone()));
        match running {
            Some(running) if was_requested && !running.starts_with(&format!("v{major}.{minor}.")) => {
                Err(Error::input(format!("Kubernetes {major}.{minor} was asked for, but the cluster runs {running}"))
                    .help("leave out --node-image (it may come from GATELAB_NODE_IMAGE or the kind configuration)"))
            }
            _ => Ok(()),
        }
    }

    async fn install_crds(&self, Pending { manifests, has_crds }: Pending) -> Result<()> {
        if has_crds {
            return Ok(());
        }
        let objects: Vec<Value> = [manifests.gateway_api()?, manifests.envoy_gateway_crds()?].concat();
        let findings = crds::install(&self.cluster, &objects, &self.stack()).await?;
        if findings.iter().any(Finding::is_error) {
            return Err(Error::findings(findings));
        }
        // Restoring saved data bypasses the API server and its warnings, so only an installation with no findings is
        // saved. Saving only makes the next start quicker, so a full or read-only cache is no reason to stop.
        if findings.is_empty()
            && let Err(error) = self.provider.crds_installed().await
        {
            tracing::debug!("etcd's data was not saved: {error}");
        }
        self.recorder.findings(findings);
        Ok(())
    }

    async fn preflight(&self) -> Result<()> {
        let report = preflight::check(&self.cluster, &self.stack()).await?;
        if !report.skipped.is_empty() {
            let skipped = report.skipped.iter().map(|watch| format!("{} {}", watch.kind, watch.version)).join(", ");
            self.recorder.note(format!("not served, so the controller will skip: {skipped}"));
        }
        if report.missing.is_empty() { Ok(()) } else { Err(Error::findings(report.missing)) }
    }
}

/// Removes what this command made on the user's own cluster, and waits until it is gone. The class holds a finalizer
/// until the controller has seen its last Gateway go.
async fn remove_own_objects(cluster: Cluster, class: String, owner: String) -> Result<()> {
    let selector = format!("{OWNER_LABEL}={owner}");
    let deadline = Deadline::new(Duration::from_secs(180));
    let class = ObjectRef::new(GATEWAY_GROUP, "GatewayClass", "", &class);
    for namespace in cluster.list("v1", "Namespace", "", &selector).await? {
        cluster.delete(&ObjectRef::of(&namespace)).await?;
    }
    while !cluster.list("v1", "Namespace", "", &selector).await?.is_empty() {
        deadline.wait_for(format!("the namespaces labelled {selector} to go")).await?;
    }
    while cluster.delete(&class).await? {
        deadline.wait_for(format!("{class} to go")).await?;
    }
    Ok(())
}
