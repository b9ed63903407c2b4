//! The phases that take a sandbox from one stop to the next, and the look that follows each.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::ledger::Ledger;
use super::traffic::{Measured, Traffic};
use super::{Order, compare};
use crate::cluster::wait::Deadline;
use crate::cluster::{crds, preflight};
use crate::error::{Error, ErrorKind, Result};
use crate::finding::{Code, Finding};
use crate::k8s::{Manifests, is_ending};
use crate::outcome::Outcome;
use crate::provider::PROXY_SELECTOR;
use crate::sandbox::Sandbox;
use crate::sandbox::survey::{self, Deployed, Survey};
use crate::stack::{Stack, Watch};

/// For proxies to be replaced. Upstream lets an old one drain for a minute.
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
    manifests: &'a Manifests,
    deployed: Deployed<'a>,
    first: Arc<Survey>,
    latest: Arc<Survey>,
    ledger: Ledger,
    /// What the last CRD phase left behind or mixed.
    leftovers: Vec<Finding>,
    /// The kinds that were not served when the running controller started.
    unwatched: Vec<Watch>,
    /// The stop's controller could not start, and the previous one still runs.
    controller_is_due: bool,
}

impl<'a> Progress<'a> {
    pub async fn first_stop(sandbox: &'a Sandbox, manifests: &'a Manifests) -> Result<Self> {
        let deployed = survey::deploy(sandbox, manifests).await?;
        let first = Arc::new(sandbox.recorder.phase("probes", survey::observe(sandbox, &deployed)).await?);
        first.record(&deployed, &sandbox.recorder);
        sandbox.recorder.findings(first.findings.clone());
        Ok(Self {
            ledger: sandbox.recorder.update(|run| Ledger::new(&mut run.findings)),
            unwatched: preflight::check(&sandbox.cluster, &sandbox.stack()).await?.skipped,
            latest: first.clone(),
            leftovers: Vec::new(),
            controller_is_due: false,
            sandbox,
            manifests,
            deployed,
            first,
        })
    }

    pub async fn go_to(&mut self, stack: &Stack, order: Order, skip_crds: bool) -> Result<()> {
        let Sandbox { recorder, fetcher, sync, .. } = self.sandbox;
        recorder.findings(stack.skew());
        self.sandbox.observe_stack().await?;
        let release = fetcher.manifests(stack).await?;
        let bundle =
            if skip_crds { Vec::new() } else { [release.gateway_api()?, release.envoy_gateway_crds()?].concat() };
        let (before, mut traffic) = (self.latest.answers.clone(), Measured::default());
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

        self.latest.record(&self.deployed, recorder);
        recorder.update(|run| {
            self.ledger.end_stop(&mut run.findings);
            // A later phase may have turned an error into a warning.
            for phase in &mut run.phases {
                if !run.findings.iter().any(|finding| finding.is_error() && finding.phase.as_ref() == Some(&phase.name))
                {
                    phase.outcome = Outcome::Pass;
                }
            }
            for ((row, old), new) in run.probes.iter_mut().zip(&before).zip(&self.latest.answers) {
                row.before = old.as_ref().zip(new.as_ref()).and_then(|(old, new)| compare::before(old, new));
            }
            run.facts.extend((stack.controller && !self.deployed.probes.is_empty()).then(|| traffic.fact()));
        });
        Ok(())
    }

    async fn phase(&mut self, phase: Phase<'_>, stack: &Stack, total: &mut Measured) -> Result<()> {
        let (sandbox, traffic) = (self.sandbox, Traffic::new(&self.deployed, &self.latest));
        let known = sandbox.recorder.update(|run| run.findings.len());
        let work = sandbox.recorder.phase(phase.name(), async {
            match phase {
                Phase::Crds(bundle) => self.install_crds(bundle, stack).await?,
                Phase::Controller => self.replace_controller(stack).await?,
                Phase::Proxies => self.replace_proxies().await?,
            }
            self.look(phase).await?;
            // A phase that broke something shows as failed. Its findings are recorded already, so the error has none.
            let broke = sandbox.recorder.update(|run| run.findings[known..].iter().any(Finding::is_error));
            if broke { Err(Error::findings(Vec::new())) } else { Ok(()) }
        });
        let (result, measured) = traffic.during(sandbox, work).await;
        total.add(&measured);
        self.report(phase, measured.findings);
        match result {
            Err(error) if error.kind == ErrorKind::Stack && error.findings.is_empty() => Ok(()),
            Err(mut error) => {
                error.findings.iter_mut().for_each(|finding| finding.phase = Some(phase.name().into()));
                Err(error)
            }
            Ok(()) => Ok(()),
        }
    }

    /// Records what happened in a phase, as opposed to what holds after it.
    fn report(&self, phase: Phase<'_>, findings: Vec<Finding>) {
        let phase = Some(phase.name().to_owned());
        self.sandbox.recorder.update(|run| {
            for finding in findings.into_iter().map(|finding| Finding { phase: phase.clone(), ..finding }) {
                if !run.findings.contains(&finding) {
                    run.findings.push(finding);
                }
            }
        });
    }

    async fn install_crds(&mut self, bundle: &[Value], stack: &Stack) -> Result<()> {
        let cluster = &self.sandbox.cluster;
        crds::policy::flush(cluster).await?;
        let refusals = crds::install(cluster, bundle, stack).await?;
        self.report(Phase::Crds(bundle), refusals.into_iter().map(|finding| self.at_first_use(finding)).collect());
        let leftovers = crds::left_behind(cluster, bundle).await?.into_iter().map(|finding| self.at_first_use(finding));
        self.leftovers = leftovers.chain(crds::installed(cluster).await?.mixed_channels()).collect();
        // A running controller stays what it is until its own phase.
        let running = self.sandbox.stack();
        let stack = match stack.controller {
            true => Stack { gateway_api: stack.gateway_api.clone(), channel: stack.channel, ..running },
            false => stack.clone(),
        };
        self.sandbox.set_stack(&stack)
    }

    /// Points a finding about a CRD at the user's first object of that kind.
    fn at_first_use(&self, finding: Finding) -> Finding {
        let crd = finding.object.as_deref().and_then(|object| object.strip_prefix("CustomResourceDefinition/"));
        let Some((plural, group)) = crd.and_then(|name| name.split_once('.')) else { return finding };
        let user = self.manifests.objects.iter().find(|manifest| {
            let kind = manifest.id.kind.to_lowercase();
            manifest.id.group() == group
                && plural.starts_with(kind.trim_end_matches('y'))
                && plural.len() <= kind.len() + 2
        });
        let Some(located) = user.map(|manifest| manifest.blame(finding.clone(), "apiVersion")) else { return finding };
        Finding { file: located.file, line: located.line, ..finding }
    }

    /// As in a rolling update, the old controller goes on where the new one cannot start.
    async fn replace_controller(&mut self, stack: &Stack) -> Result<()> {
        let (sandbox, running) = (self.sandbox, self.sandbox.stack());
        let preflight = preflight::check(&sandbox.cluster, stack).await?;
        self.controller_is_due = true;
        if !preflight.missing.is_empty() {
            self.report(Phase::Controller, preflight.missing);
            return Ok(());
        }
        match sandbox.run_controller(stack).await {
            Ok(()) => (self.controller_is_due, self.unwatched) = (false, preflight.skipped),
            Err(error) if error.kind == ErrorKind::Stack => {
                self.report(Phase::Controller, error.findings);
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
        self.sandbox.recorder.update(|run| run.stack.iter_mut().for_each(|stack| stack.envoy = None));
        Ok(())
    }

    async fn look(&mut self, phase: Phase<'_>) -> Result<()> {
        self.sandbox.observe_stack().await?;
        let mut now = survey::observe(self.sandbox, &self.deployed).await?;
        // Envoy tells of a refusal once, and only a fresh proxy shows that it is over.
        if !matches!(phase, Phase::Proxies) && !now.findings.iter().any(|finding| finding.code == Code::ConfigRejected)
        {
            now.findings.extend(self.latest.findings.iter().filter(|it| it.code == Code::ConfigRejected).cloned());
        }
        let mut holding = [now.findings.clone(), self.leftovers.clone(), self.unwatched_objects(&now).await?].concat();
        holding.extend(compare::objects(self.manifests, &self.first, &now));
        holding.retain(|finding| !self.ledger.is_preexisting(finding));
        compare::add_answers(self.manifests, &self.deployed, &self.first, &now, &mut holding);
        self.sandbox.recorder.update(|run| self.ledger.enter(&mut run.findings, phase.name(), holding));
        self.latest = Arc::new(now);
        Ok(())
    }

    /// The objects of kinds that came to be served only after the controller had looked for them.
    async fn unwatched_objects(&self, now: &Survey) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for Watch { group, version, kind, .. } in self.unwatched.iter().filter(|_| self.sandbox.stack().controller) {
            if !self.sandbox.cluster.served_versions(group, kind).await?.contains(version) {
                continue;
            }
            let message =
                format!("the controller started before {kind} {version} was served, and looks only at its start");
            let finding = Finding::new(Code::KindIgnored, message, "restart the controller after changing the CRDs");
            let objects = now.objects.keys().filter(|id| id.group() == group && id.kind == *kind);
            findings.extend(objects.map(|id| self.manifests.blame(finding.clone(), id, "kind")));
        }
        Ok(findings)
    }
}
