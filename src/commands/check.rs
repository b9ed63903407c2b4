//! `check`: puts users' manifests on a sandbox, and judges what the stack makes of them.

use std::sync::Arc;

use crate::analysis::case::Case;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::snapshot::map::Map;
use crate::analysis::snapshot::{Assessment, Snapshot, assess};
use crate::model::error::Result;
use crate::model::k8s::{Manifests, Unread};
use crate::model::outcome::{Coverage, Outcome, Run, Share};
use crate::sandbox::{self, Context, Deployment, Plan, Sandbox, SandboxTarget, Senders, with_sandbox};

/// One revision of the manifests on a sandbox, with the probes that follow from what the API server took.
pub struct Deployed {
    pub desired: Desired,
    pub deployment: Deployment,
    pub probes: Probes,
    /// Snapshots hold Envoy's configuration too.
    pub reads_configuration: bool,
}

/// A snapshot with its assessment, and the proxies that answered.
pub struct Checked {
    pub snapshot: Snapshot,
    pub assessment: Assessment,
    pub senders: Senders,
}

/// Adapts the manifests to the sandbox, and adds to the current run what was skipped or stood in for.
pub fn prepare(sandbox: &Sandbox, manifests: Arc<Manifests>) -> Desired {
    let settings = sandbox.settings(manifests.names_addresses());
    let desired = Desired::new(manifests, settings.as_ref());
    sandbox.recorder.update(|run| run.skipped.clone_from(&desired.manifests.skipped));
    sandbox.recorder.findings(desired.findings.iter().cloned());
    desired
}

impl Deployed {
    pub async fn new(sandbox: &Sandbox, manifests: Arc<Manifests>) -> Result<Self> {
        Self::with(sandbox, prepare(sandbox, manifests)).await
    }

    /// As `new`, with nothing recorded.
    pub async fn with(sandbox: &Sandbox, desired: Desired) -> Result<Self> {
        let deployment = Deployment::new(sandbox).await?;
        let mut deployed = Self { desired, deployment, probes: Probes::default(), reads_configuration: false };
        deployed.update(sandbox).await?;
        Ok(deployed)
    }

    /// Brings the sandbox and the probes to `desired`.
    pub async fn update(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.deployment.reconcile(sandbox, &self.desired).await?;
        self.probes = Probes::derive(&self.desired, |key| self.deployment.is_stored(key));
        Ok(())
    }

    pub async fn check(&mut self, sandbox: &Sandbox) -> Result<Checked> {
        self.check_with(sandbox, Vec::new()).await
    }

    /// Sends other cases too, whose answers are in the snapshot and are not judged.
    pub async fn check_with(&mut self, sandbox: &Sandbox, others: Vec<&Case>) -> Result<Checked> {
        let Self { desired, deployment, probes, reads_configuration } = self;
        let cases = probes.probes.iter().map(|probe| &probe.case).chain(others).collect();
        let (mut snapshot, senders) = sandbox::observe(sandbox, desired, deployment, probes, cases).await?;
        if *reads_configuration && snapshot.is_configured() {
            sandbox::read_configuration(desired, &senders, &mut snapshot).await?;
        }
        Ok(Checked { assessment: assess(desired, probes, &snapshot, &sandbox.stack()), snapshot, senders })
    }

    /// As `check`, as a phase whose results go into the current run.
    pub async fn check_and_record(&mut self, sandbox: &Sandbox) -> Result<Checked> {
        let checked = sandbox.recorder.phase("probes", self.check(sandbox)).await?;
        sandbox.recorder.update(|run| checked.assessment.record(run));
        sandbox.recorder.findings(checked.assessment.findings.iter().cloned());
        Ok(checked)
    }

    /// Adds the map to the current run.
    pub fn record_map(&self, sandbox: &Sandbox, snapshot: &Snapshot) {
        if snapshot.controller {
            let map = Map::new(&self.desired, &self.probes, snapshot).entries();
            sandbox.recorder.update(|run| run.map = map);
        }
    }
}

/// Does `work` on a sandbox whose controller has the manifests' own settings. With `keep`, what it deploys stays.
pub async fn with_manifests(
    context: &Context,
    plan: &Plan,
    manifests: &Manifests,
    keep: bool,
    work: impl AsyncFnOnce(&Sandbox) -> Result<()>,
) -> Vec<Run> {
    let (mut plan, mut configured) = (plan.clone(), plan.stack.clone());
    manifests.configure(&mut configured);
    if let SandboxTarget::New { .. } = plan.place {
        plan.stack = configured.clone();
    }
    let work = async |sandbox: &Sandbox| {
        if !keep {
            sandbox.defer(sandbox::remove_manifests(sandbox));
        }
        match configured.controller && configured != sandbox.stack() {
            true => sandbox.with_controller(&configured, work(sandbox)).await,
            false => work(sandbox).await,
        }
    };
    with_sandbox(context, &plan, work).await
}

/// Checks the manifests, and shows `seen` the result while the sandbox is still there.
pub async fn run(
    context: &Context,
    plan: &Plan,
    manifests: Arc<Manifests>,
    keep: bool,
    seen: impl FnOnce(&Sandbox, &Deployed, &Checked),
) -> Vec<Run> {
    if manifests.objects.is_empty() {
        let recorder = context.recorder(plan);
        recorder.update(|run| run.skipped.clone_from(&manifests.skipped));
        recorder.findings(manifests.findings.iter().cloned());
        let Unread { routes, sources: unread_sources, policies: unread_policies } = manifests.unread.clone();
        let coverage = Coverage {
            routes: Share { covered: 0, of: routes },
            unread_sources,
            unread_policies,
            ..Coverage::default()
        };
        recorder.update(|run| run.coverage = (coverage != Coverage::default()).then_some(coverage));
        recorder.update(|run| run.reason = Some("the manifests hold no object of Gateway API or Envoy Gateway".into()));
        return recorder.finish();
    }
    let work = async |sandbox: &Sandbox| {
        let mut deployed = Deployed::new(sandbox, manifests.clone()).await?;
        let checked = deployed.check_and_record(sandbox).await?;
        deployed.record_map(sandbox, &checked.snapshot);
        if keep {
            sandbox.remember(&deployed.desired, &checked.snapshot).await?;
        }
        seen(sandbox, &deployed, &checked);
        Ok(())
    };
    let mut runs = with_manifests(context, plan, &manifests, keep, work).await;
    for run in runs.iter_mut().filter(|run| run.outcome == Outcome::Skip && run.validated.is_some()) {
        run.reason = Some("no route was checked".into());
    }
    runs
}
