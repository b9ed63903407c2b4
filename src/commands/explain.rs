//! `explain`: sends one request to users' manifests, and says where it went and why.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::check::with_manifests;
use crate::analysis::case::{Case, CaseId, Sending};
use crate::analysis::envoy_gateway::policies;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::routing::Router;
use crate::analysis::routing::topology::Topology;
use crate::analysis::snapshot::explain::Question;
use crate::analysis::snapshot::{Answer, Snapshot, Status, assess};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, ObjectName, Severity};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifests, ObjectKey};
use crate::model::message::Request;
use crate::model::outcome::{Outcome, Recorder, Run};
use crate::model::stack::Stack;
use crate::runtime::cluster::wait::Deadline;
use crate::sandbox::{
    self, Checked, Context, Deployment, Plan, Sandbox, SandboxTarget, Senders, Update, recording, with_sandbox,
};

/// For a proxy that has the manifests already to show that it is up to date.
const SYNC_LIMIT: Duration = Duration::from_secs(60);

/// For `serve` to put a save live.
const SAVE_LAG: Duration = Duration::from_secs(5);

pub async fn run(context: &Context, plan: &Plan, manifests: Arc<Manifests>, request: &Request, keep: bool) -> Vec<Run> {
    let replayed = recording::replay(context, plan, async |recorder, mut recording| {
        let desired = Desired::new(manifests.clone(), recording.settings.as_ref());
        let (stack, snapshot) = recording.next_snapshot()?;
        let ask = async |case: &Case| snapshot.answers.get(&case.id()).cloned().ok_or_else(|| recording::lacks(case));
        Explainer { recorder, stack: &stack, desired: &desired, snapshot: &snapshot }.explain(request, ask).await
    });
    if let Some(runs) = replayed.await {
        return runs;
    }
    let work = async |sandbox: &Sandbox| {
        let settings = sandbox.settings(manifests.names_addresses());
        let desired = Arc::new(Desired::new(manifests.clone(), settings.as_ref()));
        let (mut snapshot, mut client) = find_or_deploy(sandbox, plan, &desired, keep).await?;
        let stack = sandbox.stack();
        let explainer =
            Explainer { recorder: &sandbox.recorder, stack: &stack, desired: &desired, snapshot: &snapshot };
        explainer.explain(request, async |case: &Case| client.ask(sandbox, &desired, case).await).await?;
        snapshot.answers = client.answers;
        recording::save(sandbox, settings.as_ref(), &[(&stack, &snapshot)], &[])
    };
    let plan = Plan { as_found: true, ..plan.clone() };
    match plan.served() {
        Some(served) => {
            with_sandbox(context, &Plan { stack: served.stack, is_beside_others: true, ..plan }, work).await
        }
        None => with_manifests(context, &plan, &manifests, true, work).await,
    }
}

/// The snapshot that `serve` took of the same manifests. It may still be deploying the save that was just read.
async fn find_served(sandbox: &Sandbox, desired: &Desired) -> Result<Snapshot> {
    let deadline = Deadline::new(SAVE_LAG);
    loop {
        if let Some(snapshot) = sandbox.recall(desired).await? {
            return Ok(snapshot);
        }
        if !deadline.again().await {
            let error = Error::input("`gatelab serve` has other manifests on this sandbox");
            return Err(error.help("name the same input and mend its last save, or leave out --sandbox"));
        }
    }
}

/// Deploys the manifests, unless an earlier command has left them on the sandbox.
async fn find_or_deploy(
    sandbox: &Sandbox,
    plan: &Plan,
    desired: &Arc<Desired>,
    keep: bool,
) -> Result<(Snapshot, Client)> {
    if plan.is_beside_others {
        let snapshot = find_served(sandbox, desired).await?;
        let unsynced = snapshot.proxies.keys().cloned().collect();
        return Ok((snapshot, Client { unsynced, keeps_limits: true, ..Client::default() }));
    }
    if let Some(snapshot) = sandbox.recall(desired).await? {
        sandbox.recorder.note("the sandbox has these manifests already");
        let unsynced = snapshot.proxies.keys().cloned().collect();
        return Ok((snapshot, Client { unsynced, ..Client::default() }));
    }
    if !keep {
        sandbox.defer(sandbox::remove_manifests(sandbox));
    }
    if let SandboxTarget::Kept(_) = plan.place {
        sandbox.restore_class().await?;
    }
    let mut deployment = Deployment::default();
    let deployed = deployment.deploy(sandbox, desired.clone(), Update::AsNew).await?;
    // Only the user's request is sent.
    deployed.probes = Probes::default();
    let Checked { snapshot, senders, .. } = sandbox.recorder.phase("proxies", deployed.check(sandbox)).await?;
    if keep {
        sandbox.remember(desired, &snapshot).await?;
    }
    Ok((snapshot, Client { senders, ..Client::default() }))
}

#[derive(Default)]
struct Client {
    senders: Senders,
    /// The Gateways whose proxies an earlier command left, and that have not been waited for yet.
    unsynced: HashSet<ObjectKey>,
    /// The rate limits are those of the user's own traffic, and must not start anew.
    keeps_limits: bool,
    answers: BTreeMap<CaseId, Answer>,
}

impl Client {
    /// Sends the request once, as curl would, so that no limit is used up.
    async fn ask(&mut self, sandbox: &Sandbox, desired: &Desired, case: &Case) -> Result<Answer> {
        if self.unsynced.remove(&case.gateway) {
            // A new stamp takes a translation, and is needed only to start local rate limits anew.
            let gateway = case.gateway.address();
            let synced = if !self.keeps_limits && desired.values().any(policies::can_be_used_up) {
                sandbox.sync.wait_for_gateway(&gateway, SYNC_LIMIT).await?
            } else {
                sandbox.sync.find_gateway(&gateway, SYNC_LIMIT).await?
            };
            sandbox.recorder.findings(synced.findings);
            self.senders.extend(synced.sender.map(|sender| (case.gateway.clone(), sender)));
        }
        let once = case.clone().sent(Sending::Once);
        let answers =
            sandbox::under_each_verdict(sandbox, desired, &self.senders, &Probes::default(), vec![&once]).await?;
        let answer = answers.into_values().next().unwrap_or_default();
        self.answers.insert(case.id(), answer.clone());
        Ok(answer)
    }
}

struct Explainer<'a> {
    recorder: &'a Recorder,
    stack: &'a Stack,
    desired: &'a Desired,
    snapshot: &'a Snapshot,
}

impl Explainer<'_> {
    async fn explain(&self, request: &Request, mut ask: impl AsyncFnMut(&Case) -> Result<Answer>) -> Result<()> {
        let Self { recorder, desired, snapshot, .. } = *self;
        let stored = desired.values().filter(|object| snapshot.objects.contains_key(&key_of(object)));
        let router = Router::new(Topology::new(stored, &desired.namespaces));
        let probes = LazyCell::new(|| Probes::derive(desired, |key| snapshot.objects.contains_key(key)));
        let questions = Question::all(&router, request);
        let has_listener = !questions.is_empty();
        let mut involved = HashSet::new();
        for mut question in questions {
            if question.needs_probes() {
                question.adapt(&probes);
            }
            let answer = ask(&question.case).await?;
            let mut admitted = None;
            if is_stopped(&answer)
                && let Some(case) = question.with_credentials(&answer, &probes)
            {
                admitted = Some(ask(&case).await?);
            }
            let (explanation, objects, disagreement) = question.explain(desired, &answer, admitted.as_ref());
            involved.extend(objects.iter().map(ObjectName::from));
            recorder.findings(disagreement);
            recorder.update(|run| {
                run.explanations.push(explanation);
                if answer.replies.iter().any(|reply| reply.status != Status::NoProxy) {
                    run.outcome = run.outcome.max(Outcome::Pass);
                }
            });
        }
        self.record_faults(&involved);
        if has_listener { Ok(()) } else { Err(no_listener(&router, request)) }
    }

    /// Reports the faults that bear on the request, and counts the other errors.
    fn record_faults(&self, involved: &HashSet<ObjectName>) {
        let assessed = assess(self.desired, &Probes::default(), self.snapshot, self.stack).findings;
        let faults = self.desired.findings.iter().cloned().chain(assessed).filter(|it| it.severity > Severity::Note);
        // What was refused or not read might have taken the request.
        let (relevant, others): (Vec<Finding>, Vec<Finding>) = faults.partition(|it| {
            matches!(it.code, Code::NotRendered | Code::ObjectRejected | Code::ConfigRejected | Code::ConfigStalled)
                || it.object.as_ref().is_none_or(|object| involved.contains(object))
        });
        self.recorder.findings(relevant);
        let others = others.iter().filter(|finding| finding.is_error()).count();
        if others > 0 {
            let fact = format!("errors in other objects: {others} (`gatelab check` lists them)");
            self.recorder.update(|run| run.facts.push(fact));
        }
    }
}

/// Whether it looks like the answer to a request that lacks a token, a login or a client certificate.
fn is_stopped(answer: &Answer) -> bool {
    let is_refusal = |status: &Status| !matches!(status, Status::Http(200..300 | 404 | 500..) | Status::NoProxy);
    answer.replies.iter().all(|reply| reply.backend.is_none() && is_refusal(&reply.status))
}

fn no_listener(router: &Router<'_>, request: &Request) -> Error {
    let mut listeners: Vec<_> = router.topology.listeners.iter().collect();
    listeners.sort_by_key(|it| (strsim::osa_distance(it.hostname(), &request.host), it.socket.1 != request.port));
    let mut nearest = listeners
        .iter()
        .take(5)
        .map(|it| format!("{} on port {} for {} ({})", it.protocol(), it.socket.1, it.hostname(), key_of(it.owner)));
    let error =
        Error::input(format!("no listener takes {} on port {} for {}", request.scheme(), request.port, request.host));
    match nearest.join("; ") {
        nearest if nearest.is_empty() => error,
        nearest => error.help(format!("the nearest listeners: {nearest}")),
    }
}
