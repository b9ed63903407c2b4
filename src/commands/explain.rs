//! `explain`: sends one request to users' manifests, and says where it went and why.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::check::{Checked, Deployed, with_manifests};
use crate::analysis::case::{Case, Sending};
use crate::analysis::envoy_gateway::policies;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::routing::Router;
use crate::analysis::routing::topology::Topology;
use crate::analysis::snapshot::explain::Question;
use crate::analysis::snapshot::{Answer, Snapshot, Status, assess};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, ObjectName, Severity};
use crate::model::k8s::Manifests;
use crate::model::k8s::reference::key_of;
use crate::model::message::Request;
use crate::model::outcome::{Outcome, Run};
use crate::sandbox::{self, Context, Plan, Sandbox, SandboxTarget, Senders};

/// For a proxy that has the manifests already to show that it is up to date.
const SYNC_LIMIT: Duration = Duration::from_secs(60);

pub async fn run(context: &Context, plan: &Plan, manifests: Arc<Manifests>, request: &Request, keep: bool) -> Vec<Run> {
    let work = async |sandbox: &Sandbox| {
        let desired = Desired::new(manifests.clone(), sandbox.settings(manifests.names_addresses()).as_ref());
        if let Some(snapshot) = sandbox.recall(&desired).await? {
            sandbox.recorder.note("the sandbox has these manifests already");
            return explain(sandbox, &desired, &snapshot, None, request).await;
        }
        if !keep {
            sandbox.defer(sandbox::remove_manifests(sandbox));
        }
        if let SandboxTarget::Kept(_) = plan.place {
            sandbox.restore_class().await?;
        }
        let mut deployed = Deployed::with(sandbox, desired).await?;
        deployed.probes = Probes::default();
        let Checked { snapshot, senders, .. } = sandbox.recorder.phase("proxies", deployed.check(sandbox)).await?;
        if keep {
            sandbox.remember(&deployed.desired, &snapshot).await?;
        }
        explain(sandbox, &deployed.desired, &snapshot, Some(senders), request).await
    };
    with_manifests(context, &Plan { as_found: true, ..plan.clone() }, &manifests, true, work).await
}

/// Without `senders`, it waits for the proxies that the request goes to.
async fn explain(
    sandbox: &Sandbox,
    desired: &Desired,
    snapshot: &Snapshot,
    senders: Option<Senders>,
    request: &Request,
) -> Result<()> {
    let stored = desired.values().filter(|object| snapshot.objects.contains_key(&key_of(object)));
    let router = Router::new(Topology::new(stored, &desired.namespaces));
    let probes = LazyCell::new(|| Probes::derive(desired, |key| snapshot.objects.contains_key(key)));
    let (is_synced, mut senders) = (senders.is_some(), senders.unwrap_or_default());
    let (questions, mut involved) = (Question::all(&router, request), HashSet::new());
    let is_unserved = questions.is_empty();
    for mut question in questions {
        let gateway = question.case.gateway.clone();
        if !is_synced {
            // A new stamp takes a translation, and is needed only to start local rate limits anew.
            let synced = match desired.values().any(policies::can_be_used_up) {
                true => sandbox.sync.wait_for_gateway(&gateway.address(), SYNC_LIMIT).await?,
                false => sandbox.sync.find_gateway(&gateway.address(), SYNC_LIMIT).await?,
            };
            sandbox.recorder.findings(synced.findings);
            senders.extend(synced.sender.map(|sender| (gateway, sender)));
        }
        if question.needs_probes() {
            question.adapt(&probes);
        }
        let answer = ask(sandbox, desired, &senders, &question.case).await?;
        let admitted = match is_stopped(&answer).then(|| question.with_credentials(&answer, &probes)).flatten() {
            Some(case) => Some(ask(sandbox, desired, &senders, &case).await?),
            None => None,
        };
        let (explanation, objects, disagreement) = question.explain(desired, &answer, admitted.as_ref());
        involved.extend(objects.iter().map(ObjectName::from));
        sandbox.recorder.findings(disagreement);
        sandbox.recorder.update(|run| {
            run.explanations.push(explanation);
            if answer.replies.iter().any(|reply| reply.status != Status::NoProxy) {
                run.outcome = run.outcome.max(Outcome::Pass);
            }
        });
    }
    let assessed = assess(desired, &Probes::default(), snapshot, &sandbox.stack()).findings;
    let faults = desired.findings.iter().cloned().chain(assessed).filter(|it| it.severity > Severity::Note);
    // What was refused or not read might have taken the request.
    let (relevant, others): (Vec<Finding>, Vec<Finding>) = faults.partition(|it| {
        matches!(it.code, Code::NotRendered | Code::ObjectRejected | Code::ConfigRejected | Code::ConfigStalled)
            || it.object.as_ref().is_none_or(|object| involved.contains(object))
    });
    sandbox.recorder.findings(relevant);
    let others = others.iter().filter(|finding| finding.is_error()).count();
    let fact = (others > 0).then(|| format!("errors in other objects: {others} (`gatelab check` lists them)"));
    sandbox.recorder.update(|run| run.facts.extend(fact));
    if is_unserved { Err(no_listener(&router, request)) } else { Ok(()) }
}

/// Sends the request once, as curl would, so that no limit is used up.
async fn ask(sandbox: &Sandbox, desired: &Desired, senders: &Senders, case: &Case) -> Result<Answer> {
    let (case, probes) = (case.clone().sent(Sending::Once), Probes::default());
    let answers = sandbox::under_each_verdict(sandbox, desired, senders, &probes, vec![&case]).await?;
    Ok(answers.into_values().next().unwrap_or_default())
}

/// Whether it looks like the answer to a request that lacks a token, a login or a client certificate.
fn is_stopped(answer: &Answer) -> bool {
    let is_refusal = |status: &Status| !matches!(status, Status::Http(200..300 | 404 | 500..) | Status::NoProxy);
    answer.replies.iter().all(|reply| reply.backend.is_none() && is_refusal(&reply.status))
}

fn no_listener(router: &Router<'_>, request: &Request) -> Error {
    let mut listeners: Vec<_> = router.topology.listeners.iter().collect();
    listeners.sort_by_key(|it| (strsim::osa_distance(it.hostname(), &request.host), it.socket.1 != request.port));
    let nearest = listeners
        .iter()
        .take(5)
        .map(|it| format!("{} on port {} for {} ({})", it.protocol(), it.socket.1, it.hostname(), key_of(it.owner)));
    let error =
        Error::input(format!("no listener takes {} on port {} for {}", request.scheme(), request.port, request.host));
    match nearest.collect::<Vec<String>>().join("; ") {
        nearest if nearest.is_empty() => error,
        nearest => error.help(format!("the nearest listeners: {nearest}")),
    }
}
