//! Sends one case as it asks to be sent: after a login, as a sample or a burst, and on through redirects.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use uuid::Uuid;

use super::login::{LoginError, log_in};
use super::mirror::Copies;
use super::sender::{Repeat, SendResult, Sender};
use super::{Sandbox, Senders};
use crate::analysis::case::{Case, CaseId, ClientCertificate, Sending, add};
use crate::analysis::envoy_gateway::access_log;
use crate::analysis::prepare::Desired;
use crate::analysis::probes::{Probes, Rule, Spread};
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::RequestPart;
use crate::analysis::snapshot::{Answer, LOGIN, Observed, Status};
use crate::model::backend::{Backend, CASE_HEADER, KeyPair};
use crate::model::error::Result;
use crate::model::k8s::ObjectKey;
use crate::model::message::{Exchange, Reply, Request, STICKY_SAMPLE, SessionCarrier};
use crate::model::pki::{Authority, Usage};
use crate::runtime::cluster::wait::Deadline;

/// Browsers give up at about twenty, and no sound chain comes near this.
const MOST_REDIRECTS: usize = 10;

/// How long a mirror's copy may take to arrive.
const MIRROR_LAG: Duration = Duration::from_secs(3);

/// The sandbox's CA, a client certificate that it signed, and one that it did not.
pub struct Trust {
    authority: String,
    trusted: KeyPair,
    untrusted: KeyPair,
}

impl Sandbox {
    pub fn trust(&self) -> Result<Trust> {
        Ok(Trust {
            authority: self.authority.pair().certificate.clone(),
            trusted: self.authority.issue("gatelab", &[], Usage::Client)?,
            untrusted: Authority::new("other")?.issue("gatelab", &[], Usage::Client)?,
        })
    }
}

impl Trust {
    /// A case's request as it goes on the wire, except for the cookies of a login.
    pub fn request(&self, case: &Case) -> Request {
        let mut request = case.full_request();
        if let Some(tls) = &mut request.tls {
            tls.ca = self.authority.clone();
            tls.client = match case.certificate {
                ClientCertificate::None => None,
                ClientCertificate::Trusted => Some(self.trusted.clone()),
                ClientCertificate::Untrusted => Some(self.untrusted.clone()),
            };
        }
        if let Exchange::Http { body, .. } = &mut request.exchange
            && case.body_bytes > 0
        {
            *body = "x".repeat(case.body_bytes);
        }
        request
    }
}

pub(super) struct Client<'a> {
    pub sandbox: &'a Sandbox,
    pub senders: &'a Senders,
    probes: &'a Probes,
    /// Only where some rule has several backends.
    router: Option<Router<'a>>,
    trust: Trust,
    /// Sets this client's lines of the logs apart from earlier ones.
    round: String,
}

impl<'a> Client<'a> {
    pub fn new(sandbox: &'a Sandbox, senders: &'a Senders, desired: &'a Desired, probes: &'a Probes) -> Result<Self> {
        Ok(Self {
            sandbox,
            senders,
            probes,
            router: (!probes.spreads.is_empty()).then(|| Router::new(desired.topology())),
            trust: sandbox.trust()?,
            round: format!("{:.8}", Uuid::new_v4().to_string()),
        })
    }

    /// The value of `CASE_HEADER` for a case.
    pub fn mark(&self, id: &CaseId) -> String {
        format!("{}-{}", self.round, id.0)
    }

    pub async fn ask(&self, id: &CaseId, case: &Case) -> Answer {
        let Some(sender) = self.senders.get(&case.gateway) else { return Status::NoProxy.into() };
        let mut answer = Answer::default();
        let request = self.request_after_login(sender, case, &mut answer).await;
        let mut marked = request.clone();
        marked.headers.push((CASE_HEADER.into(), self.mark(id)));
        let began = Instant::now();
        match &case.sending {
            Sending::Stable => {
                until_stable(sender, &marked, &mut answer).await;
                self.sample(sender, case, &request, &mut answer).await;
                self.follow_redirects(case, &mut answer).await;
            }
            Sending::Once => {
                once(sender, &marked, &mut answer).await.ok();
            }
            Sending::Mirrored(services) => {
                once(sender, &marked, &mut answer).await.ok();
                answer.facts.insert("copies".into(), self.copies(id, services).await);
            }
            Sending::Session(header) => session(sender, &marked, header, &mut answer).await,
            Sending::Sample { size, vary } => varied_sample(sender, &request, *size, vary, &mut answer).await,
            Sending::Burst { most, other } => burst(sender, &request, *most, other, &mut answer).await,
            Sending::Together(count) => {
                for reply in join_all((0..*count).map(|_| sender.send(&request, Repeat::Times(1)))).await.concat() {
                    answer.add(&reply);
                }
            }
        }
        Answer { seconds: began.elapsed().as_secs_f64(), ..answer }
    }

    /// Logs in if the case asks for that, and returns its request with the session's cookies. A login that fails is
    /// noted in `answer`.
    async fn request_after_login(&self, sender: &Sender, case: &Case, answer: &mut Answer) -> Request {
        let request = self.trust.request(case);
        let Some(login) = &case.login else { return request };
        let mut first = self.trust.request(&Case { body_bytes: 0, ..case.clone() });
        first.exchange = Exchange::Http {
            method: case.sample().get(&RequestPart::Method).unwrap_or("GET").into(),
            path: login.path.clone(),
            body: String::new(),
        };
        match log_in(sender, &first, &login.claims).await {
            Ok(session) => session.sign(&request),
            // Where the gateway asks for no login, the request goes as it is.
            Err(LoginError::NotAskedFor(_)) => request,
            Err(LoginError::Failed(step)) => {
                answer.facts.insert(LOGIN.into(), step);
                request
            }
        }
    }

    /// The names of those Services that got a copy of a case's request.
    async fn copies(&self, id: &CaseId, services: &[ObjectKey]) -> String {
        let deadline = Deadline::new(MIRROR_LAG);
        let mark = self.mark(id);
        let mut names = Vec::new();
        for service in services {
            let copies = Copies::new(self.sandbox, &service.namespace, &service.name, &mark);
            if copies.wait_for(1, &deadline).await.is_ok_and(|count| count > 0) {
                names.push(service.name.as_str());
            }
        }
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }

    /// Weighted backends are sampled until each has answered, so that the answer does not depend on luck.
    async fn sample(&self, sender: &Sender, case: &Case, request: &Request, answer: &mut Answer) {
        let Some(router) = &self.router else { return };
        let predicted = case
            .decision(router)
            .and_then(|it| it.matched)
            .map(|matched| access_log::rule_prefix(matched.route, matched.rule.index));
        let rule = predicted.and_then(|prefix| self.probes.rules.get(&prefix)).map(Arc::as_ref);
        if self.needs_more_samples(rule, answer) {
            let go_on = |reply| {
                answer.add(&reply);
                self.needs_more_samples(rule, answer)
            };
            sender.send_while(std::iter::repeat(request.clone()), go_on).await;
        }
    }

    /// Whether a backend has yet to answer. `rule` is the rule that is expected to take the request.
    fn needs_more_samples(&self, rule: Option<&Rule>, answer: &Answer) -> bool {
        let spread = |reply: &Observed| match (&reply.backend, &reply.status) {
            (Some(backend), _) => match rule.filter(|rule| rule.targets.iter().any(|it| it.service == *backend)) {
                Some(rule) => Spread::of(rule),
                // Another rule took the request, and may be any that has this backend.
                None => self.probes.spreads.get(backend).copied(),
            },
            // A backend that cannot be resolved fails its share of the requests, and the others may yet answer.
            (_, Status::Http(500 | 503) | Status::Grpc(_)) if answer.replies.len() == 1 => Spread::of(rule?),
            _ => None,
        };
        let is_short = |spread: Spread| answer.replies.len() < spread.backends && answer.samples() < spread.samples;
        answer.replies.iter().filter_map(spread).any(is_short)
    }

    async fn follow_redirects(&self, case: &Case, answer: &mut Answer) {
        let mut case = case.clone();
        let mut location = answer.location().map(str::to_owned);
        let mut visited = vec![case.request.to_string()];
        while let Some(next) = location.and_then(|location| self.probes.entrances.follow(&case, &location)) {
            answer.loops = visited.contains(&next.request.to_string()) || visited.len() > MOST_REDIRECTS;
            if answer.loops {
                return;
            }
            let Some(sender) = self.senders.get(&next.gateway) else { return };
            let mut hop = Answer::default();
            once(sender, &self.trust.request(&next), &mut hop).await.ok();
            location = hop.location().map(str::to_owned);
            answer.redirects.extend(location.clone());
            visited.push(next.request.to_string());
            case = next;
        }
    }
}

async fn until_stable(sender: &Sender, request: &Request, answer: &mut Answer) {
    let replies = sender.send(request, Repeat::Stable).await;
    for reply in &replies {
        answer.add(reply);
    }
    let ends_session = |reply: &Reply| reply.headers.all("set-cookie").iter().any(|cookie| cookie.contains("=deleted"));
    if replies.iter().flatten().any(ends_session) {
        answer.facts.insert("session".into(), "ended".into());
    }
}

/// Sends `size` requests, each with a new value in the parts of `vary`. It stops at the first that gets no reply.
async fn varied_sample(sender: &Sender, request: &Request, size: usize, vary: &[RequestPart], answer: &mut Answer) {
    let varied = |number: usize| {
        let mut request = request.clone();
        for part in vary {
            add(&mut request, part, &format!("gatelab-{number}"));
        }
        request
    };
    let go_on = |reply: SendResult| {
        answer.add(&reply);
        if let Some(replica) = reply.as_ref().ok().and_then(|reply| Backend::replica_of(&reply.echo.as_ref()?.pod)) {
            *answer.replicas.entry(replica).or_default() += 1;
        }
        reply.is_ok()
    };
    sender.send_while((0..size).map(varied), go_on).await;
}

async fn once(sender: &Sender, request: &Request, answer: &mut Answer) -> SendResult {
    let reply = sender.send(request, Repeat::Times(1)).await.remove(0);
    answer.add(&reply);
    reply
}

async fn session(sender: &Sender, first: &Request, header: &str, answer: &mut Answer) {
    let carrier = if header == "set-cookie" { SessionCarrier::Cookie(None) } else { SessionCarrier::Header(header) };
    let Some((name, value)) = once(sender, first, answer).await.ok().and_then(|reply| carrier.header(&reply)) else {
        answer.facts.insert("session".into(), "is not issued".into());
        return;
    };
    let mut request = first.clone();
    match (carrier, value.split_once('=')) {
        // The request may have cookies of its own.
        (SessionCarrier::Cookie(_), Some((cookie, value))) => {
            add(&mut request, &RequestPart::Cookie(cookie.into()), value)
        }
        _ => add(&mut request, &RequestPart::Header(name), &value),
    }
    for reply in sender.send(&request, Repeat::Times(STICKY_SAMPLE)).await {
        answer.add(&reply);
    }
    let fact = if answer.replies.len() == 1 { "sticks to one backend" } else { "moves between backends" };
    answer.facts.insert("session".into(), fact.into());
}

async fn burst(sender: &Sender, request: &Request, most: usize, other: &[(RequestPart, String)], answer: &mut Answer) {
    let go_on = |reply: SendResult| {
        answer.add(&reply);
        reply.is_ok_and(|reply| reply.echo.is_some())
    };
    sender.send_while(std::iter::repeat_n(request.clone(), most), go_on).await;
    if !other.is_empty() {
        let mut request = request.clone();
        for (part, value) in other {
            add(&mut request, part, value);
        }
        let is_served = once(sender, &request, &mut Answer::default()).await.is_ok_and(|reply| reply.echo.is_some());
        answer.facts.insert("another client".into(), if is_served { "served" } else { "refused" }.into());
    }
}
