//! Sends many cases, in the order and under the conditions that they need, and joins each answer to its line in Envoy's
//! access log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use itertools::Itertools;

use super::client::Client;
use super::{AT_ONCE, Sandbox, Senders};
use crate::analysis::case::{Case, CaseId, Sending};
use crate::analysis::envoy_gateway::access_log;
use crate::analysis::envoy_gateway::policies::rate_limit;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::snapshot::{Answer, Answers, LOGIN, Status};
use crate::model::backend::{Authorizer, Behavior};
use crate::model::error::Result;
use crate::model::message::Exchange;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::{Log, PodRef};

/// How long Envoy may take to write its access log. A request that it refused before reading the headers never
/// shows there.
const LOG_LAG: Duration = Duration::from_secs(2);

/// How many of the requests that mostly wait are under way at once.
const SLOW_AT_ONCE: usize = 64;

/// How long a changed annotation may take to reach the proxies.
const RESET_LIMIT: Duration = Duration::from_secs(60);

/// Sends each case while the stand-in authorizers and processors say what it asks of them.
pub async fn under_each_verdict(
    sandbox: &Sandbox,
    desired: &Desired,
    senders: &Senders,
    probes: &Probes,
    cases: Vec<&Case>,
) -> Result<Answers> {
    let client = Client::new(sandbox, senders, desired, probes)?;
    let allowing = (Authorizer::Allow, Authorizer::Allow);
    let mut groups: HashMap<(Authorizer, Authorizer), Vec<&Case>> = HashMap::new();
    for case in cases {
        groups.entry((case.authorizer, case.processor)).or_default().push(case);
    }
    let mut answers = client.ask_all(groups.remove(&allowing).unwrap_or_default()).await;
    for (verdicts, cases) in groups {
        sandbox.in_trial.store(true, Ordering::Relaxed);
        tell_stand_ins(sandbox, desired, verdicts).await?;
        answers.extend(client.ask_all(cases).await);
        tell_stand_ins(sandbox, desired, allowing).await?;
    }
    client.join_log(&mut answers).await;
    Ok(without_cases(answers))
}

fn without_cases(sent: BTreeMap<CaseId, (&Case, Answer)>) -> Answers {
    sent.into_iter().map(|(id, (_, answer))| (id, answer)).collect()
}

async fn tell_stand_ins(
    sandbox: &Sandbox,
    desired: &Desired,
    (authorizer, processor): (Authorizer, Authorizer),
) -> Result<()> {
    for service in desired.services.values().filter(|service| service.is_authorizer || service.is_processor) {
        let verdicts = [(service.is_authorizer, authorizer), (service.is_processor, processor)];
        let own = verdicts.into_iter().find(|(has_part, verdict)| *has_part && *verdict != Authorizer::Allow);
        let behavior =
            Behavior { authorizer: own.map(|(_, verdict)| verdict).unwrap_or_default(), ..service.behavior.clone() };
        sandbox.provider.set_behavior(&[(service.namespace.clone(), service.name.clone())], &behavior).await?;
    }
    Ok(())
}

/// Sends the cases that are about weights and limits. Bursts that could use up one limit go in different rounds, each
/// of which starts with every limit full.
pub async fn as_written(
    sandbox: &Sandbox,
    desired: &Desired,
    senders: &Senders,
    probes: &Probes,
    sent: Vec<&Case>,
    answers: &mut Answers,
) -> Result<()> {
    let client = Client::new(sandbox, senders, desired, probes)?;
    let (bursts, samples): (Vec<&Case>, Vec<&Case>) =
        sent.into_iter().partition(|case| matches!(case.sending, Sending::Burst { .. }));
    let rounds = into_rounds(bursts, probes, answers);
    let has_samples = !samples.is_empty();
    // Requests that fill a limit, and those that have a replica ejected, would disturb the others.
    let turns = samples
        .into_iter()
        .into_group_map_by(|case| (matches!(case.sending, Sending::Together(2..)), case.is_steered()));
    for (_, cases) in turns.into_iter().sorted_by_key(|(turn, _)| *turn) {
        answers.extend(without_cases(client.ask_all(cases).await));
    }

    let is_global =
        sandbox.stack().controller_config.is_some_and(|config| rate_limit::has_service(&config)) && !rounds.is_empty();
    for (number, round) in rounds.into_iter().enumerate() {
        if number > 0 || has_samples {
            reset_local_limits(sandbox, &round.bursts).await?;
        }
        if is_global {
            sandbox.provider.set_rate_limits(true).await?;
        }
        answers.extend(without_cases(client.ask_all(round.bursts).await));
    }
    if is_global {
        sandbox.provider.set_rate_limits(false).await?;
    }
    Ok(())
}

/// Bursts that can be sent together, since no two of them use up the same limit.
#[derive(Default)]
struct Round<'a> {
    limits: HashSet<String>,
    bursts: Vec<&'a Case>,
}

/// Puts each burst into the first round that leaves its limits alone.
fn into_rounds<'a>(bursts: Vec<&'a Case>, probes: &Probes, answers: &Answers) -> Vec<Round<'a>> {
    let mut rounds: Vec<Round> = Vec::new();
    let mut known = HashSet::new();
    for burst in bursts {
        if !known.insert(burst.id()) {
            continue;
        }
        let limits = limits_of(burst, probes, answers);
        let free = rounds.iter().position(|round| limits.iter().all(|limit| !round.limits.contains(limit)));
        let round = match free {
            Some(index) => &mut rounds[index],
            None => rounds.push_mut(Round::default()),
        };
        round.limits.extend(limits);
        round.bursts.push(burst);
    }
    rounds
}

/// Names the objects whose limits a burst could use up, going by the rule that took its single request earlier.
fn limits_of(burst: &Case, probes: &Probes, answers: &Answers) -> Vec<String> {
    let log = answers.get(&burst.clone().sent(Sending::Once).id()).and_then(|answer| answer.log.clone());
    let Some(rule) = log.and_then(|log| probes.rules.get(&log.rule()?.prefix())) else { return Vec::new() };
    // Routes share the limits of a policy, and a route's rules may.
    let policies = rule.responders.iter().filter(|it| it.is_used_up).map(|it| &it.subject.object);
    policies.chain([&rule.route]).map(ToString::to_string).collect()
}

/// Envoy starts a route's local limits anew whenever its route table changes, which waiting for a Gateway brings about.
pub async fn reset_local_limits(sandbox: &Sandbox, cases: &[&Case]) -> Result<()> {
    let gateways: HashSet<_> = cases.iter().map(|case| &case.gateway).collect();
    let waits =
        gateways.into_iter().map(async |gateway| sandbox.sync.wait_for_gateway(&gateway.address(), RESET_LIMIT).await);
    try_join_all(waits).await?;
    Ok(())
}

impl Client<'_> {
    async fn ask_all<'c>(&self, cases: Vec<&'c Case>) -> BTreeMap<CaseId, (&'c Case, Answer)> {
        let cases: BTreeMap<CaseId, &Case> = cases.into_iter().map(|case| (case.id(), case)).collect();
        let (slow, quick): (Vec<_>, Vec<_>) = cases.into_iter().partition(|(_, case)| {
            matches!(case.sending, Sending::Once | Sending::Together(1)) && case.body_bytes == 0
        });
        let lane = |cases: Vec<(CaseId, &'c Case)>, width: usize| {
            let asks = cases.into_iter().map(async |(id, case)| (id.clone(), (case, self.ask(&id, case).await)));
            stream::iter(asks).buffer_unordered(width).collect::<Vec<_>>()
        };
        let (slow, quick) = tokio::join!(lane(slow, SLOW_AT_ONCE), lane(quick, AT_ONCE));
        slow.into_iter().chain(quick).collect()
    }

    async fn join_log(&self, answers: &mut BTreeMap<CaseId, (&Case, Answer)>) {
        let mut unlogged: HashMap<&PodRef, Vec<(&CaseId, &mut Answer)>> = HashMap::new();
        for (id, (case, answer)) in answers {
            let is_http = !matches!(case.request.exchange, Exchange::Tcp | Exchange::Tls | Exchange::Udp);
            let is_answered = answer.replies.iter().any(|reply| {
                matches!(reply.status, Status::Http(_) | Status::Grpc(_)) && reply.status != Status::Http(400)
            });
            if let Some(sender) = self.senders.get(&case.gateway)
                && is_http
                && !answer.facts.contains_key(LOGIN)
            {
                // Envoy may refuse a request before it has read the header that names the case. Such an answer gets a
                // placeholder, so that its line is not waited for.
                answer.log = if is_answered { None } else { Some(Default::default()) };
                unlogged.entry(&sender.proxy.pod).or_default().push((id, answer));
            }
        }
        let deadline = Deadline::new(LOG_LAG);
        while unlogged.values().flatten().any(|(_, answer)| answer.log.is_none()) && deadline.again().await {
            for (pod, waiting) in &mut unlogged {
                let log = self.sandbox.provider.log(&Log::Proxy((*pod).clone())).await.unwrap_or_default();
                let mut entries = access_log::entries(&log);
                waiting.retain_mut(|(id, answer)| {
                    let Some(entry) = entries.remove(self.mark(id).as_str()) else { return true };
                    answer.log = Some(entry);
                    false
                });
            }
        }
        for (_, answer) in unlogged.into_values().flatten() {
            answer.log = None;
        }
    }
}
