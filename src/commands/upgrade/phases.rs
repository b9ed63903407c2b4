//! The phases that take a sandbox from one stop to the next, and the snapshot that follows each.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Order;
use super::attribution::Attribution;
use super::traffic::{Measured, Traffic};
use crate::analysis::snapshot::{Snapshot, configuration, upgrade};
use crate::model::error::{ErrorKind, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{CRD_KIND, Manifests, is_ending};
use crate::model::pair::Pair;
use crate::model::stack::{Stack, Watch};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{crds, preflight};
use crate::runtime::provider::PROXY_SELECTOR;
use crate::sandbox::{Checked, Deployed, Sandbox};

/// How long proxies may take to be replaced. Upstream lets an old one drain for a minute.
const ROLL: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
enum Phase<'a> {
    Crds(&'a [Value]),
    Controller,
    Proxies,
}

impl Phase<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Crds(_) => "crds",
            Self::Controller => "controller",
            Self::Proxies => "proxies",
        }
    }
}

pub struct Progress<'a> {
    sandbox: &'a Sandbox,
    manifests: Arc<Manifests>,
    deployed: &'a mut Deployed,
    first: Arc<Checked>,
    latest: Arc<Checked>,
    attribution: Attribution,
    /// What Envoy refused, which it says only once.
    rejections: Vec<Finding>,
    /// What the last CRD phase left behind or mixed.
    leftovers: Vec<Finding>,
    /// The kinds that were not served when the running controller started.
    unwatched: Vec<Watch>,
    /// The stop's controller could not start, and the previous one still runs.
    controller_is_due: bool,
}

/// A stop that is cut short still reports what its phases found.
impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.sandbox.recorder.findings(self.attribution.unfinished());
    }
}

impl<'a> Progress<'a> {
    /// `first` is the check of the first stop.
    pub async fn new(sandbox: &'a Sandbox, deployed: &'a mut Deployed, first: Arc<Checked>) -> Result<Self> {
        crds::add_stored_versions(&sandbox.cluster, &deployed.desired.manifests.stored_crds).await?;
        Ok(Self {
            attribution: Attribution::new(deployed.desired.findings.iter().chain(&first.assessment.findings)),
            rejections: Vec::new(),
            unwatched: preflight::check(&sandbox.cluster, &sandbox.stack()).await?.skipped,
            latest: first.clone(),
            leftovers: Vec::new(),
            controller_is_due: false,
            sandbox,
            manifests: deployed.desired.manifests.clone(),
            deployed,
            first,
        })
    }

    /// Takes the sandbox to the next stop. It adds that stop's table to the current run, and returns its findings.
    pub async fn go_to(&mut self, stack: &Stack, order: Order, skip_crds: bool) -> Result<Vec<Finding>> {
        let Sandbox { recorder, fetcher, sync, .. } = self.sandbox;
        recorder.findings(stack.skew());
        self.sandbox.observe_stack().await?;
        let release = fetcher.manifests(stack).await?;
        let bundle =
            if skip_crds { Vec::new() } else { [release.gateway_api()?, release.envoy_gateway_crds()?].concat() };
        let before = self.latest.clone();
        let mut traffic = Measured::default();
        if stack.controller {
            sync.proxies.pause_rollout().await?;
        }

        if stack.controller && order == Order::ControllerFirst {
            self.phase(Phase::Controller, stack, &mut traffic).await?;
        }
        if !skip_crds {
            self.phase(Phase::Crds(&bundle), stack, &mut traffic).await?;
        }
        // A controller that came too early crashes until its CRDs are there, and then starts.
        if stack.controller && (order == Order::CrdsFirst || (self.controller_is_due && !skip_crds)) {
            self.phase(Phase::Controller, stack, &mut traffic).await?;
        }
        if stack.controller {
            self.phase(Phase::Proxies, stack, &mut traffic).await?;
        }

        Ok(self.end_stop(stack, &before, &traffic))
    }

    /// Records the stop's table, and returns its findings. `before` is the last check of the previous stop.
    fn end_stop(&mut self, stack: &Stack, before: &Checked, traffic: &Measured) -> Vec<Finding> {
        let Deployed { desired, probes, .. } = &*self.deployed;
        let snapshots = Pair::new(&before.snapshot, &self.latest.snapshot);
        let earlier_answers = upgrade::earlier_answers(desired, probes, snapshots);
        self.sandbox.recorder.update(|run| {
            self.latest.assessment.record(run);
            for (row, earlier) in run.probes.iter_mut().zip(earlier_answers) {
                row.before = earlier;
            }
            if stack.controller && !probes.probes.is_empty() {
                run.facts.push(traffic.fact());
            }
        });
        [self.attribution.end_stop(), configuration::between_releases(desired, snapshots)].concat()
    }

    async fn phase(&mut self, phase: Phase<'_>, stack: &Stack, total: &mut Measured) -> Result<()> {
        let sandbox = self.sandbox;
        self.deployed.relax(sandbox, &self.latest.snapshot).await?;
        let traffic = Traffic::new(sandbox, self.deployed, &self.latest)?;
        let work = sandbox.recorder.phase(phase.name(), async {
            match phase {
                Phase::Crds(bundle) => self.install_crds(bundle, stack).await?,
                Phase::Controller => self.replace_controller(stack).await?,
                Phase::Proxies => self.replace_proxies().await?,
            }
            self.observe(phase).await
        });
        let (result, measured) = traffic.during(sandbox, work).await;
        total.add(&measured);
        self.attribution.happened(phase.name(), measured.findings);
        result.map_err(|mut error| {
            for finding in &mut error.findings {
                finding.phase = Some(phase.name().into());
            }
            error
        })
    }

    async fn install_crds(&mut self, bundle: &[Value], stack: &Stack) -> Result<()> {
        let cluster = &self.sandbox.cluster;
        crds::policy::flush(cluster).await?;
        let refusals = crds::install(cluster, bundle, stack).await?;
        let refusals = refusals.into_iter().map(|finding| self.at_first_use(finding)).collect();
        self.attribution.happened("crds", refusals);
        let leftovers = crds::left_behind(cluster, bundle).await?.into_iter().map(|finding| self.at_first_use(finding));
        self.leftovers = leftovers.chain(crds::installed(cluster).await?.mixed_channels()).collect();
        // A running controller stays what it is until its own phase.
        let running = self.sandbox.stack();
        let stack = if stack.controller {
            Stack { gateway_api: stack.gateway_api.clone(), channel: stack.channel, ..running }
        } else {
            stack.clone()
        };
        self.sandbox.set_stack(&stack)
    }

    /// Points a finding about a CRD at the user's first object of that kind.
    fn at_first_use(&self, finding: Finding) -> Finding {
        let crd = finding.object.as_ref().filter(|object| object.kind == CRD_KIND).and_then(|crd| crd.name.as_deref());
        let Some((plural, group)) = crd.and_then(|name| name.split_once('.')) else { return finding };
        let user = self.manifests.objects.iter().find(|manifest| {
            let kind = manifest.id.kind.to_lowercase();
            manifest.id.group() == group
                && plural.starts_with(kind.trim_end_matches('y'))
                && plural.len() <= kind.len() + 2
        });
        let Some(located) = user.map(|manifest| manifest.located(finding.clone(), "apiVersion")) else {
            return finding;
        };
        Finding { file: located.file, line: located.line, address: located.address, ..finding }
    }

    /// As in a rolling update, the old controller goes on where the new one cannot start.
    async fn replace_controller(&mut self, stack: &Stack) -> Result<()> {
        let sandbox = self.sandbox;
        let running = sandbox.stack();
        let preflight = preflight::check(&sandbox.cluster, stack).await?;
        self.controller_is_due = true;
        if !preflight.missing.is_empty() {
            self.attribution.happened("controller", preflight.missing);
            return Ok(());
        }
        match sandbox.run_controller(stack).await {
            Ok(()) => {
                self.controller_is_due = false;
                self.unwatched = preflight.skipped;
            }
            Err(error) if error.kind == ErrorKind::Stack => {
                self.attribution.happened("controller", error.findings);
                sandbox.run_controller(&running).await?;
                self.unwatched = preflight::check(&sandbox.cluster, &running).await?.skipped;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Returns once the old proxies have ended, since that is when they can lose requests.
    async fn replace_proxies(&self) -> Result<()> {
        self.sandbox.sync.proxies.restart(ROLL).await?;
        let deadline = Deadline::new(ROLL);
        while self.sandbox.cluster.list("v1", "Pod", "", PROXY_SELECTOR).await?.iter().any(is_ending)
            && deadline.again().await
        {}
        self.sandbox.recorder.update(|run| {
            if let Some(stack) = &mut run.stack {
                stack.envoy = None;
            }
        });
        Ok(())
    }

    async fn observe(&mut self, phase: Phase<'_>) -> Result<()> {
        self.sandbox.observe_stack().await?;
        self.deployed.validate(self.sandbox).await?;
        let now = self.deployed.check(self.sandbox).await?;
        let (rejections, mut current): (Vec<_>, Vec<_>) =
            now.assessment.findings.iter().cloned().partition(|finding| finding.code == Code::ConfigRejected);
        // Only a fresh proxy shows that a refusal is over.
        if matches!(phase, Phase::Proxies) || !rejections.is_empty() {
            self.rejections = rejections;
        }
        current.extend(self.rejections.iter().cloned());
        current.extend(self.leftovers.iter().cloned());
        current.extend(self.unwatched_objects(&now.snapshot).await?);
        let snapshots = Pair::new(&self.first.snapshot, &now.snapshot);
        // An object that is not accepted has a finding that says more than that its conditions have changed.
        let refused = current.iter().filter(|it| it.code == Code::NotAccepted && !self.attribution.is_preexisting(it));
        let refused: HashSet<_> = refused.map(|finding| finding.object.clone()).collect();
        let is_repeated = |it: &Finding| it.code == Code::StatusChanged && refused.contains(&it.object);
        current.extend(upgrade::objects(&self.manifests, snapshots).into_iter().filter(|it| !is_repeated(it)));
        current.retain(|finding| !self.attribution.is_preexisting(finding));
        upgrade::add_changed_answers(&self.deployed.desired, &self.deployed.probes, snapshots, &mut current);
        self.attribution.enter(phase.name(), current);
        self.latest = Arc::new(now);
        Ok(())
    }

    /// The objects of kinds that came to be served only after the controller had looked for them.
    async fn unwatched_objects(&self, now: &Snapshot) -> Result<Vec<Finding>> {
        if !self.sandbox.stack().controller {
            return Ok(Vec::new());
        }
        let mut findings = Vec::new();
        for Watch { group, version, kind, .. } in &self.unwatched {
            if !self.sandbox.cluster.served_versions(group, kind).await?.contains(version) {
                continue;
            }
            let message = format!(
                "the controller started before {kind} {version} was served, and it looks for CRDs only when it starts"
            );
            let finding = Finding::new(Code::KindIgnored, message, "restart the controller after changing the CRDs");
            let objects = now.objects.keys().filter(|id| id.group == *group && id.kind == *kind);
            findings.extend(objects.map(|id| self.manifests.located(finding.clone(), id, "kind")));
        }
        Ok(findings)
    }
}
