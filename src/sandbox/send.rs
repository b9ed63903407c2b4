//! Sends many cases, in the order and under the conditions that they need, and joins each answer to its line in Envoy's
//! access log.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, stream};

use super::client::Client;
use super::{AT_ONCE, Sandbox, Senders};
use crate::analysis::case::{Case, CaseId, Sending};
use crate::analysis::envoy_gateway::access_log;
use crate::analysis::envoy_gateway::policies::rate_limit;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::Probes;
use crate::analysis::snapshot::{Answer, LOGIN, Status};
use crate::model::backend::{Authorizer, Behavior};
use crate::model::error::Result;
use crate::model::message::Exchange;
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::provider::{Log, PodRef};

type Answers = BTreeMap<CaseId, Answer>;

/// For Envoy to write out its access log. A request that it refused before reading the headers never shows there.
const LOG_LAG: Duration = Duration::from_secs(2);

/// How many of the requests that mostly wait are under way at once.
const SLOW_AT_ONCE: usize = 64;

/// For a change of annotation to reach the proxies.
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
    cases.into_iter().for_each(|case| groups.entry((case.authorizer, case.processor)).or_default().push(case));
    let mut answers = client.ask_all(groups.remove(&allowing).unwrap_or_default()).await;
    for (verdicts, cases) in groups {
        sandbox.in_trial.store(true, Ordering::Relaxed);
        tell_stand_ins(sandbox, desired, verdicts).await?;
        answers.extend(client.ask_all(cases).await);
        tell_stand_ins(sandbox, desired, allowing).await?;
    }
    client.join_log(&mut answers).await;
    Ok(answers.into_iter().map(|(id, (_, answer))| (id, answer)).collect())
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
    let mut rounds: Vec<(HashSet<String>, Vec<&Case>)> = Vec::new();
    let mut known = HashSet::new();
    for case in bursts.into_iter().filter(|case| known.insert(case.id())) {
        let log = answers.get(&case.clone().sent(Sending::Once).id()).and_then(|answer| answer.log.clone());
        let rule = log.and_then(|log| probes.rules.get(&log.rule()?.prefix()));
        // Routes share the limits of a policy, and a route's rules may.
        let policies = rule.iter().flat_map(|rule| &rule.responders).filter(|it| it.is_used_up);
        let limits: Vec<String> = policies
            .map(|it| &it.subject.object)
            .chain(rule.map(|rule| &rule.route))
            .map(ToString::to_string)
            .collect();
        let free = rounds.iter().position(|(taken, _)| limits.iter().all(|limit| !taken.contains(limit)));
        let (taken, cases) = match free {
            Some(round) => &mut rounds[round],
            None => rounds.push_mut(Default::default()),
        };
        taken.extend(limits);
        cases.push(case);
    }
    let mut take = |sent: BTreeMap<CaseId, (&Case, Answer)>| {
        answers.extend(sent.into_iter().map(|(id, (_, answer))| (id, answer)))
    };
    let has_samples = !samples.is_empty();
    take(client.ask_all(samples).await);

    let is_global =
        sandbox.stack().controller_config.is_some_and(|config| rate_limit::has_service(&config)) && !rounds.is_empty();
    for (number, (_, cases)) in rounds.into_iter().enumerate() {
        // Envoy starts a route's local limits anew whenever its route table changes.
        let gateways: HashSet<_> =
            cases.iter().map(|case| &case.gateway).filter(|_| number > 0 || has_samples).collect();
        try_join_all(
            gateways
                .into_iter()
                .map(async |gateway| sandbox.sync.wait_for_gateway(&gateway.address(), RESET_LIMIT).await),
        )
        .await?;
        if is_global {
            sandbox.provider.set_rate_limits(true).await?;
        }
        take(client.ask_all(cases).await);
    }
    if is_global {
        sandbox.provider.set_rate_limits(false).await?;
    }
    Ok(())
}

impl Client<'_> {
    async fn ask_all<'c>(&self, cases: Vec<&'c Case>) -> BTreeMap<CaseId, (&'c Case, Answer)> {
        let cases: BTreeMap<CaseId, &Case> = cases.into_iter().map(|case| (case.id(), case)).collect();
        let (slow, quick): (Vec<_>, Vec<_>) =
            cases.into_iter().partition(|(_, case)| case.sending == Sending::Once && case.body_bytes == 0);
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
            if let Some(sender) =
                self.senders.get(&case.gateway).filter(|_| is_http && !answer.facts.contains_key(LOGIN))
            {
                // Envoy may refuse a request before it has read the header that names the case, so that is not waited for.
                answer.log = (!is_answered).then(Default::default);
                unlogged.entry(&sender.proxy.pod).or_default().push((id, answer));
            }
        }
        let deadline = Deadline::new(LOG_LAG);
        while unlogged.values().flatten().any(|(_, answer)| answer.log.is_none()) && deadline.again().await {
            for (pod, waiting) in &mut unlogged {
                let log = self.sandbox.provider.log(&Log::Proxy((*pod).clone())).await.unwrap_or_default();
                let mut entries = access_log::entries(&log);
                waiting.retain_mut(|(id, answer)| {
                    entries.remove(self.mark(id).as_str()).map(|entry| answer.log = Some(entry)).is_none()
                });
            }
        }
        for (_, answer) in unlogged.into_values().flatten() {
            answer.log = None;
        }
    }
}
