//! The revision of the user's manifests that is on a sandbox. Every command puts its manifests there through a
//! `Deployment`, which alone decides between patching objects, restarting proxies and starting again.

use std::sync::Arc;

use super::observe::{self, Senders};
use super::reconcile::Applied;
use super::replace::{self, Replace};
use super::{Sandbox, remove_manifests, send};
use crate::analysis::case::{Case, Sending};
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::snapshot::{Answers, Assessment, Snapshot, assess};
use crate::model::error::Result;
use crate::model::k8s::ObjectKey;
use crate::model::pair::Pair;
use crate::model::stack::Stack;

#[derive(Default)]
pub struct Deployment {
    /// `None` also if deploying was cut short, so that nothing is known about what is there.
    current: Option<Deployed>,
    /// Something may be left to remove.
    is_used: bool,
}

/// What the next revision has to look like.
#[derive(Clone, Copy, PartialEq)]
pub enum Update {
    /// As on a new sandbox, whatever was there before.
    AsNew,
    /// As after `kubectl apply` on the revision that is there, and a restart of the proxies if that makes a difference.
    AsApplied,
}

/// One revision on a sandbox, with the probes that follow from what the API server took.
pub struct Deployed {
    pub desired: Arc<Desired>,
    pub probes: Probes,
    /// Its snapshots hold Envoy's configuration too.
    pub reads_configuration: bool,
    applied: Applied,
    /// At the last check, the API server had taken every object and every proxy had its configuration.
    is_as_written: bool,
    /// The proxies ran an earlier revision, and would keep that one's configuration in place of a bad one.
    has_old_proxies: bool,
}

/// A snapshot with its assessment.
pub struct Checked {
    /// The stack that the sandbox ran at the time.
    pub stack: Stack,
    pub snapshot: Snapshot,
    pub assessment: Assessment,
    /// The proxies that answered.
    pub senders: Senders,
}

impl Deployment {
    pub async fn deploy(&mut self, sandbox: &Sandbox, desired: Arc<Desired>, update: Update) -> Result<&mut Deployed> {
        let mut replace = self.needs_to_replace(&desired, update);
        let mut patched = None;
        if let Some(Deployed { mut applied, .. }) = self.current.take()
            && (replace < Replace::Everything || update == Update::AsApplied)
        {
            applied.reconcile(sandbox, &desired).await?;
            // After a refused edit, a cluster keeps the object as it was. Starting again would lose it.
            if applied.has_refused_edit() {
                replace = replace.min(Replace::Proxies);
            }
            patched = Some(applied);
        }
        let applied = match patched {
            Some(applied) if replace < Replace::Everything => applied,
            _ => self.start_again(sandbox, &desired).await?,
        };
        if replace == Replace::Proxies && sandbox.stack().controller {
            sandbox.recorder.phase("restart", observe::restart_proxies(sandbox, &desired)).await?;
        }
        let probes = Probes::derive(&desired, |key| applied.is_stored(key));
        let has_old_proxies = replace == Replace::ChangedObjects;
        let deployed =
            Deployed { desired, probes, reads_configuration: false, applied, is_as_written: false, has_old_proxies };
        Ok(self.current.insert(deployed))
    }

    async fn start_again(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<Applied> {
        self.clear(sandbox).await?;
        self.is_used = true;
        let mut applied = Applied::new(sandbox).await?;
        applied.reconcile(sandbox, desired).await?;
        Ok(applied)
    }

    /// Whether deploying `desired` as new would build on what is there.
    pub fn can_become(&self, desired: &Desired) -> bool {
        self.needs_to_replace(desired, Update::AsNew) < Replace::Everything
    }

    fn needs_to_replace(&self, desired: &Desired, update: Update) -> Replace {
        let Some(current) = &self.current else { return Replace::Everything };
        let revisions = Pair::new(&*current.desired, desired);
        match update {
            Update::AsApplied if current.is_as_written => replace::needed(revisions),
            Update::AsApplied => replace::needed(revisions).max(Replace::Proxies),
            Update::AsNew if current.is_as_written && replace::have_same_ages(revisions) => replace::needed(revisions),
            Update::AsNew => Replace::Everything,
        }
    }

    /// Has the next revision start from an empty sandbox.
    pub fn forget(&mut self) {
        self.current = None;
    }

    /// Takes the manifests off the sandbox.
    pub async fn clear(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.forget();
        if std::mem::take(&mut self.is_used) {
            sandbox.recorder.phase("removal", remove_manifests(sandbox)).await?;
        }
        Ok(())
    }
}

impl Deployed {
    pub fn is_stored(&self, key: &ObjectKey) -> bool {
        self.applied.is_stored(key)
    }

    /// Sends the probes, and judges what comes back.
    pub async fn check(&mut self, sandbox: &Sandbox) -> Result<Checked> {
        self.check_with(sandbox, Vec::new(), Answers::new()).await
    }

    /// As `check`. It also sends `others`, whose answers are in the snapshot and are not judged. It sends no case whose
    /// answer is `known`.
    pub async fn check_with(&mut self, sandbox: &Sandbox, others: Vec<&Case>, known: Answers) -> Result<Checked> {
        let Self { desired, probes, applied, .. } = self;
        let mut cases: Vec<&Case> = probes.probes.iter().map(|probe| &probe.case).chain(others).collect();
        if !known.is_empty() {
            cases.retain(|case| !known.contains_key(&case.id()));
        }
        let (mut snapshot, mut senders) = observe::observe(sandbox, desired, applied, probes, cases.clone()).await?;
        if std::mem::take(&mut self.has_old_proxies) && !snapshot.is_configured() {
            observe::restart_proxies(sandbox, desired).await?;
            (snapshot, senders) = observe::observe(sandbox, desired, applied, probes, cases).await?;
        }
        snapshot.answers.extend(known);
        if self.reads_configuration && snapshot.is_configured() {
            observe::read_configuration(desired, &senders, &mut snapshot).await?;
        }
        // An object whose change was refused is still there as it was before.
        let is_refused = snapshot.admission.iter().any(|(_, finding)| finding.is_error());
        self.is_as_written = snapshot.is_configured() && !is_refused;
        let stack = sandbox.stack();
        Ok(Checked { assessment: assess(desired, probes, &snapshot, &stack), stack, snapshot, senders })
    }

    /// Asks the API server again whether it would create each object, as is needed after a change of CRDs.
    pub async fn validate(&mut self, sandbox: &Sandbox) -> Result<()> {
        self.applied.validate(sandbox, &self.desired).await
    }

    /// Starts anew the local rate limits that a check has used up, for the user's own requests.
    pub async fn refill_limits(&self, sandbox: &Sandbox, checked: &Checked) -> Result<()> {
        if !checked.snapshot.is_configured() {
            return Ok(());
        }
        let cases = self.probes.probes.iter().map(|probe| &probe.case);
        let bursts: Vec<&Case> = cases.filter(|case| matches!(case.sending, Sending::Burst { .. })).collect();
        send::reset_local_limits(sandbox, &bursts).await
    }

    /// Raises the limits again after a check, for traffic that goes on.
    pub async fn relax(&mut self, sandbox: &Sandbox, last: &Snapshot) -> Result<()> {
        observe::relax(sandbox, &self.desired, &mut self.applied, last).await
    }
}
