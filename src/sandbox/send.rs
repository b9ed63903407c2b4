//! Sends cases through the proxies, and joins each answer to its line in Envoy's access log.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::{StreamExt, stream};
use uuid::Uuid;

use super::sender::{Repeat, Sender};
use super::{AT_ONCE, Sandbox, Senders};
use crate::backend::{CASE_HEADER, KeyPair};
use crate::case::{Case, CaseId};
use crate::cluster::wait::Deadline;
use crate::envoy_gateway::access_log;
use crate::error::Result;
use crate::message::{Exchange, Request};
use crate::pki::Usage;
use crate::probes::{Probes, Spread};
use crate::provider::{Log, PodRef};
use crate::snapshot::{Answer, Observed, Status};

/// For Envoy to write out its access log. A request that it refused before reading the headers never shows there.
const LOG_LAG: Duration = Duration::from_secs(2);

/// Browsers give up at about twenty, and no sound chain comes near this.
const MOST_REDIRECTS: usize = 10;

/// The sandbox's authority, and a client certificate that it signed.
pub struct Trust {
    authority: String,
    client: KeyPair,
}

impl Sandbox {
    pub fn trust(&self) -> Result<Trust> {
        let client = self.authority.issue("gatelab", &[], Usage::Client)?;
        Ok(Trust { authority: self.authority.pair().certificate.clone(), client })
    }
}

impl Trust {
    /// A case's request as it goes on the wire.
    pub fn request(&self, case: &Case) -> Request {
        let mut request = case.full_request();
        let client = case.client_certificate.then(|| self.client.clone());
        if let Some(tls) = &mut request.tls {
            (tls.ca, tls.client) = (self.authority.clone(), client);
        }
        request
    }
}

struct Client<'a> {
    senders: &'a Senders,
    probes: &'a Probes,
    trust: Trust,
    /// Sets this round's lines of the log apart from earlier ones.
    round: String,
}

pub async fn answers(
    sandbox: &Sandbox,
    senders: &Senders,
    probes: &Probes,
    cases: &[&Case],
) -> Result<BTreeMap<CaseId, Answer>> {
    let client =
        Client { senders, probes, trust: sandbox.trust()?, round: format!("{:.8}", Uuid::new_v4().to_string()) };
    let cases: BTreeMap<CaseId, &Case> = cases.iter().map(|&case| (case.id(), case)).collect();
    let asks = cases.iter().map(async |(id, case)| (id.clone(), client.ask(id, case).await));
    let mut answers: BTreeMap<CaseId, Answer> = stream::iter(asks).buffer_unordered(AT_ONCE).collect().await;

    let mut unlogged: HashMap<&PodRef, Vec<&CaseId>> = HashMap::new();
    for (id, case) in &cases {
        let is_http = !matches!(case.request.exchange, Exchange::Tcp | Exchange::Tls);
        let is_answered =
            answers[id].replies.iter().any(|reply| matches!(reply.status, Status::Http(_) | Status::Grpc(_)));
        if let Some(sender) = senders.get(&case.gateway).filter(|_| is_http && is_answered) {
            unlogged.entry(&sender.proxy.pod).or_default().push(id);
        }
    }
    let deadline = Deadline::new(LOG_LAG);
    while !unlogged.is_empty() && deadline.again().await {
        for (pod, ids) in &mut unlogged {
            let log = sandbox.provider.log(&Log::Proxy((*pod).clone())).await.unwrap_or_default();
            let mut entries = access_log::entries(&log);
            ids.retain(|id| {
                let entry = entries.remove(client.mark(id).as_str());
                answers.get_mut(*id).zip(entry).map(|(answer, entry)| answer.log = Some(entry)).is_none()
            });
        }
        unlogged.retain(|_, ids| !ids.is_empty());
    }
    Ok(answers)
}

impl Client<'_> {
    fn mark(&self, id: &CaseId) -> String {
        format!("{}-{}", self.round, id.0)
    }

    async fn ask(&self, id: &CaseId, case: &Case) -> Answer {
        let Some(sender) = self.senders.get(&case.gateway) else { return Status::NoProxy.into() };
        let request = self.trust.request(case);
        let mut marked = request.clone();
        marked.headers.push((CASE_HEADER.into(), self.mark(id)));
        let mut answer = Answer::default();
        sender.send(&marked, Repeat::Stable).await.iter().for_each(|reply| answer.add(reply));
        self.sample(sender, &request, &mut answer).await;
        self.follow(case, &mut answer).await;
        answer
    }

    /// Weighted backends are sampled until each has answered, so that the answer does not depend on luck.
    async fn sample(&self, sender: &Sender, request: &Request, answer: &mut Answer) {
        let spreads = &self.probes.spreads;
        let wants_more = |answer: &Answer| {
            let spread = |reply: &Observed| match (&reply.backend, &reply.status) {
                (Some(backend), _) => spreads.get(backend).copied(),
                // A backend that cannot be resolved fails its share of the requests, and the others may yet answer.
                (_, Status::Http(500 | 503) | Status::Grpc(_)) if answer.replies.len() == 1 => {
                    spreads.values().copied().max_by_key(|it| it.samples)
                }
                _ => None,
            };
            let is_short = |spread: Spread| answer.replies.len() < spread.backends && answer.samples() < spread.samples;
            answer.replies.iter().filter_map(spread).any(is_short)
        };
        if wants_more(answer) {
            let go_on = |reply| {
                answer.add(&reply);
                wants_more(answer)
            };
            sender.send_while(std::iter::repeat(request.clone()), go_on).await;
        }
    }

    async fn follow(&self, case: &Case, answer: &mut Answer) {
        let (mut case, mut location) = (case.clone(), answer.location().map(str::to_owned));
        let mut visited = vec![case.request.to_string()];
        while let Some(next) = location.and_then(|location| self.probes.entrances.follow(&case, &location)) {
            answer.loops = visited.contains(&next.request.to_string()) || visited.len() > MOST_REDIRECTS;
            let Some(sender) = self.senders.get(&next.gateway).filter(|_| !answer.loops) else { return };
            let mut hop = Answer::default();
            sender.send(&self.trust.request(&next), Repeat::Times(1)).await.iter().for_each(|reply| hop.add(reply));
            location = hop.location().map(str::to_owned);
            answer.redirects.extend(location.clone());
            visited.push(next.request.to_string());
            case = next;
        }
    }
}
