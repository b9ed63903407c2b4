//! Deploys the two revisions of a `diff` one after the other, and takes a snapshot of each.

use std::collections::HashSet;
use std::sync::Arc;

use super::Comparison;
use crate::analysis::case::Case;
use crate::analysis::envoy_gateway::xds::container_port;
use crate::analysis::probes::SharedCase;
use crate::analysis::snapshot::{Answers, Snapshot, configuration};
use crate::commands::upgrade::{Order, Progress};
use crate::model::error::Result;
use crate::model::finding::Finding;
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::message::Exchange;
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

impl Comparison<'_> {
    /// All that one revision is sent beside its own probes.
    fn cases_of<'c>(&'c self, side: Side, cases: &'c [SharedCase<'_>]) -> Vec<&'c Case> {
        cases.iter().map(|shared| &shared.cases[side]).chain(self.moves.cases(side)).collect()
    }
}

impl Observations {
    pub(super) fn recorded(
        comparison: &Comparison<'_>,
        cases: &[SharedCase<'_>],
        mut recording: Recording,
    ) -> Result<Self> {
        let (_, before) = recording.next_check(&comparison.desired.before, comparison.cases_of(Side::Before, cases))?;
        let (_, after) = recording.next_check(&comparison.desired.after, comparison.cases_of(Side::After, cases))?;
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
                let before =
                    check(sandbox, deployed, Side::Before, comparison.cases_of(Side::Before, cases), Answers::new())
                        .await?;
                if change.moves_release() {
                    of_upgrade = upgrade(sandbox, deployed, comparison, before.clone()).await?;
                }
                (before, Update::AsApplied)
            }
        };
        let check_after = async {
            let deployed = self.deployment.deploy(sandbox, comparison.desired.after.clone(), update).await?;
            let known = answers_of_unchanged_hosts(comparison, cases, &before.snapshot);
            let is_complete = known.is_empty();
            let after = check(sandbox, deployed, Side::After, comparison.cases_of(Side::After, cases), known).await?;
            if is_complete || are_other_hosts_unchanged(comparison, Pair::new(&before.snapshot, &after.snapshot)) {
                return Ok(after);
            }
            check(sandbox, deployed, Side::After, comparison.cases_of(Side::After, cases), Answers::new()).await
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
        let has_answers = comparison
            .cases_of(Side::Before, cases)
            .iter()
            .all(|it| earlier.checked.snapshot.answers.contains_key(&it.id()));
        (is_same && has_answers && self.deployment.can_become(&comparison.desired.after)).then_some(earlier.checked)
    }
}

/// The earlier revision's answers for the hosts that no edit bears on. A login or a redirect can lead to another host,
/// so those are left out.
fn answers_of_unchanged_hosts(comparison: &Comparison<'_>, cases: &[SharedCase<'_>], before: &Snapshot) -> Answers {
    let mut known = Answers::new();
    if comparison.change.stack_move.is_some() {
        return known;
    }
    for SharedCase { cases, .. } in cases {
        if let Some(answer) = before.answers.get(&cases.before.id())
            && matches!(cases.after.request.exchange, Exchange::Http { .. } | Exchange::Grpc { .. })
            && cases.after.login.is_none()
            && answer.location().is_none()
            && comparison.classes.is_for_an_unchanged_host(&cases.after)
        {
            known.insert(cases.after.id(), answer.clone());
        }
    }
    known
}

/// Whether Envoy agrees that its configuration differs only for the hosts that an edit bears on.
fn are_other_hosts_unchanged(comparison: &Comparison<'_>, snapshots: Pair<&Snapshot>) -> bool {
    let expected: HashSet<(u16, &str)> =
        comparison.classes.changed_hosts().map(|(port, host)| (container_port(port), host)).collect();
    let is_as_expected = |gateway: &ObjectKey| {
        let configs = snapshots.map(|snapshot| snapshot.config_of(gateway));
        configs.both().and_then(configuration::changed_hosts).is_some_and(|hosts| hosts.is_subset(&expected))
    };
    let mut kept = snapshots.after.proxies.keys().filter(|gateway| snapshots.before.proxies.contains_key(gateway));
    snapshots.after.is_configured() && kept.all(is_as_expected)
}

async fn check(
    sandbox: &Sandbox,
    deployed: &mut Deployed,
    side: Side,
    cases: Vec<&Case>,
    known: Answers,
) -> Result<Arc<Checked>> {
    let phase = if side == Side::Before { "before" } else { "after" };
    deployed.reads_configuration = true;
    sandbox.recorder.phase(phase, deployed.check_with(sandbox, cases, known)).await.map(Arc::new)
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
