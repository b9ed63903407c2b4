//! Requests sent through each proxy's Service all through a phase, to count those that the phase loses.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::analysis::snapshot::Answer;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::ObjectKey;
use crate::model::message::{Exchange, Failure, Request};
use crate::runtime::traffic;
use crate::sandbox::{Checked, Deployed, Sandbox, SendResult};

const PAUSE: Duration = Duration::from_millis(50);

/// How many requests of one client may wait for their answers. They go out on time however slow those are, or an
/// outage would count as one slow request.
const MOST_WAITING: usize = 128;

/// More clients than this would slow the upgrade that they measure.
const MOST_CLIENTS: usize = 8;

/// One request, repeated on a new connection each time.
struct Client {
    gateway: ObjectKey,
    service: Value,
    request: Request,
}

/// What became of one request.
struct Sent {
    /// When it was sent, in seconds from the start of the stop.
    at: f64,
    /// What came back, if the request failed.
    failure: Option<String>,
}

pub struct Traffic {
    clients: Vec<Client>,
}

#[derive(Default)]
pub struct Measured {
    pub sent: usize,
    pub failed: usize,
    pub findings: Vec<Finding>,
}

impl Traffic {
    /// Picks a request that is being served for each listener port.
    pub fn new(sandbox: &Sandbox, deployed: &Deployed, checked: &Checked) -> Result<Self> {
        let trust = sandbox.trust()?;
        let mut ports = HashSet::new();
        let mut clients = Vec::new();
        for probe in &deployed.probes.probes {
            let case = &probe.case;
            let is_served = checked.snapshot.answers.get(&probe.id).is_some_and(Answer::is_served);
            let is_plain = probe.purpose.is_none() && case.login.is_none() && case.request.exchange != Exchange::Udp;
            if !is_served || !is_plain {
                continue;
            }
            let Some(service) = checked.senders.get(&case.gateway).and_then(|it| it.proxy.service()) else { continue };
            let request = trust.request(case);
            if ports.insert((&case.gateway, request.port)) {
                clients.push(Client { gateway: case.gateway.clone(), service, request });
            }
            if clients.len() == MOST_CLIENTS {
                break;
            }
        }
        Ok(Self { clients })
    }

    pub async fn during<T>(&self, sandbox: &Sandbox, work: impl Future<Output = T>) -> (T, Measured) {
        let done = CancellationToken::new();
        let work = async {
            let _done = done.drop_guard_ref();
            work.await
        };
        let (result, tallies) = tokio::join!(work, join_all(self.clients.iter().map(|it| it.run(sandbox, &done))));
        let mut measured = Measured::default();
        for (client, tally) in self.clients.iter().zip(tallies) {
            measured.sent += tally.len();
            measured.failed += tally.iter().filter(|sent| sent.failure.is_some()).count();
            measured.findings.extend(client.dropped(&tally));
        }
        (result, measured)
    }
}

impl Client {
    async fn run(&self, sandbox: &Sandbox, done: &CancellationToken) -> Vec<Sent> {
        let ticks = stream::repeat(()).then(|()| tokio::time::sleep(PAUSE)).take_until(done.cancelled());
        let answers = ticks.map(|()| self.send(sandbox)).buffered(MOST_WAITING);
        answers.filter_map(std::future::ready).collect().await
    }

    /// `None` where the tunnel failed, or a trial was under way, which says nothing of the upgrade.
    async fn send(&self, sandbox: &Sandbox) -> Option<Sent> {
        if sandbox.is_in_trial() {
            return None;
        }
        let began = sandbox.recorder.elapsed();
        let dial = sandbox.provider.connect_service(&self.service, self.request.port);
        let answer = match tokio::time::timeout(self.request.deadline, dial).await.ok()?? {
            Ok(stream) => traffic::send(stream, &self.request).await,
            Err(error) => match Failure::from(error) {
                refused @ Failure::Refused(_) => Err(refused),
                _ => return None,
            },
        };
        if sandbox.is_in_trial() {
            return None;
        }
        Some(Sent { at: began, failure: failure(&answer) })
    }

    fn dropped(&self, tally: &[Sent]) -> Option<Finding> {
        let failed: Vec<(f64, &String)> = tally.iter().filter_map(|it| Some((it.at, it.failure.as_ref()?))).collect();
        let (first, what) = failed.first()?;
        let (last, _) = failed.last()?;
        let outages = tally.split(|sent| sent.failure.is_none());
        let longest = outages.filter_map(|outage| Some(outage.last()?.at - outage.first()?.at)).fold(0.0, f64::max);
        let message = format!(
            "{} of {} requests to {} failed, the first {first:.1} s into this stop ({what}) and the last at {last:.1} s. \
             The longest outage lasted {:.1} s",
            failed.len(),
            tally.len(),
            self.request,
            longest + PAUSE.as_secs_f64(),
        );
        let remedy = "fix this stop's errors first. If it has none, the loss came from replacing the proxy: see \
                      spec.shutdown and the number of replicas in your EnvoyProxy";
        Some(Finding::new(Code::RequestsDropped, message, remedy).object(&self.gateway))
    }
}

fn failure(answer: &SendResult) -> Option<String> {
    match answer {
        Err(failure) => Some(failure.to_string()),
        Ok(reply) if reply.echo.is_some() => None,
        Ok(reply) => {
            let status = reply.status.filter(|status| *status >= 400).map(|status| status.to_string());
            status.or(reply.grpc_code.clone().filter(|code| code != "OK"))
        }
    }
}

impl Measured {
    pub fn add(&mut self, phase: &Self) {
        self.sent += phase.sent;
        self.failed += phase.failed;
    }

    pub fn fact(&self) -> String {
        match self.sent {
            0 => "dropped requests: not measured, as no served route could be reached through its Service".into(),
            sent => format!("dropped requests: {} of {sent} sent through the Service during the upgrade", self.failed),
        }
    }
}
