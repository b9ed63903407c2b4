//! Deploys the two revisions of a `diff` one after the other, and takes a snapshot of each.

use std::sync::Arc;

use super::Comparison;
use crate::analysis::case::Case;
use crate::analysis::probes::SharedCase;
use crate::commands::upgrade::{Order, Progress};
use crate::model::error::Result;
use crate::model::finding::Finding;
use crate::model::k8s::Manifests;
use crate::model::pair::{Pair, Side};
use crate::sandbox::recording::Recording;
use crate::sandbox::{Checked, Deployed, Deployment, Sandbox, Update};

/// All that the sandbox said about the two revisions.
pub struct Observations {
    pub checked: Pair<Arc<Checked>>,
    /// What the phases of an upgrade found, if the change moves the release.
    pub of_upgrade: Vec<Finding>,
}

/// What one comparison leaves to the next on the same sandbox.
#[derive(Default)]
pub struct Kept {
    /// It holds the later revision.
    deployment: Deployment,
    earlier: Option<Earlier>,
}

/// What the earlier revision answered, and what it was deployed from.
struct Earlier {
    manifests: Arc<Manifests>,
    names_addresses: bool,
    checked: Arc<Checked>,
}

fn cases_of<'c>(side: Side, cases: &'c [SharedCase<'_>]) -> Vec<&'c Case> {
    cases.iter().map(|shared| &shared.cases[side]).collect()
}

impl Observations {
    pub(super) fn recorded(
        comparison: &Comparison<'_>,
        cases: &[SharedCase<'_>],
        mut recording: Recording,
    ) -> Result<Self> {
        let (_, before) = recording.next_check(&comparison.desired.before, cases_of(Side::Before, cases))?;
        let (_, after) = recording.next_check(&comparison.desired.after, cases_of(Side::After, cases))?;
        Ok(Self { checked: Pair::new(before, after).map(Arc::new), of_upgrade: recording.of_upgrade })
    }
}

impl Kept {
    pub(super) async fn observe(
        &mut self,
        sandbox: &Sandbox,
        comparison: &Comparison<'_>,
        cases: &[SharedCase<'_>],
    ) -> Result<Observations> {
        let change = comparison.change;
        let mut of_upgrade = Vec::new();
        let (before, update) = match self.earlier_answers(comparison, cases) {
            Some(before) => (before, Update::AsNew),
            None => {
                let deployed =
                    self.deployment.deploy(sandbox, comparison.desired.before.clone(), Update::AsNew).await?;
                let before = check(sandbox, deployed, Side::Before, cases).await?;
                if change.moves_release() {
                    of_upgrade = upgrade(sandbox, deployed, comparison, before.clone()).await?;
                }
                (before, Update::AsApplied)
            }
        };
        let check_after = async {
            let deployed = self.deployment.deploy(sandbox, comparison.desired.after.clone(), update).await?;
            check(sandbox, deployed, Side::After, cases).await
        };
        let after = if change.stack_move.is_some() && !change.moves_release() {
            sandbox.with_controller(&change.stacks.after, check_after).await?
        } else {
            check_after.await?
        };

        if change.stack_move.is_some() {
            self.deployment.forget();
        } else {
            let manifests = change.manifests.before.clone();
            self.earlier =
                Some(Earlier { manifests, names_addresses: change.names_addresses(), checked: before.clone() });
        }
        Ok(Observations { checked: Pair { before, after }, of_upgrade })
    }

    /// The last comparison's check of the earlier revision, if that has answered all these cases already.
    fn earlier_answers(&mut self, comparison: &Comparison<'_>, cases: &[SharedCase<'_>]) -> Option<Arc<Checked>> {
        let earlier = self.earlier.take()?;
        let change = comparison.change;
        let is_same = change.stack_move.is_none()
            && earlier.names_addresses == change.names_addresses()
            && earlier.manifests.documents().eq(change.manifests.before.documents());
        let has_answers = cases.iter().all(|it| earlier.checked.snapshot.answers.contains_key(&it.cases.before.id()));
        (is_same && has_answers && self.deployment.can_become(&comparison.desired.after)).then_some(earlier.checked)
    }
}

async fn check(
    sandbox: &Sandbox,
    deployed: &mut Deployed,
    side: Side,
    cases: &[SharedCase<'_>],
) -> Result<Arc<Checked>> {
    let phase = if side == Side::Before { "before" } else { "after" };
    deployed.reads_configuration = true;
    sandbox.recorder.phase(phase, deployed.check_with(sandbox, cases_of(side, cases))).await.map(Arc::new)
}

/// Upgrades the sandbox to the later revision's release while the earlier revision runs, and returns what that found.
async fn upgrade(
    sandbox: &Sandbox,
    deployed: &mut Deployed,
    comparison: &Comparison<'_>,
    before: Arc<Checked>,
) -> Result<Vec<Finding>> {
    let mut progress = Progress::new(sandbox, deployed, before).await?;
    progress.go_to(&comparison.change.stacks.after, Order::CrdsFirst, false).await
}
