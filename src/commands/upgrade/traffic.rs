//! Requests sent through each proxy's Service all through a phase, to count those that the phase loses.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::finding::{Code, Finding};
use crate::k8s::ObjectRef;
use crate::message::{Failure, Reply, Request};
use crate::sandbox::Sandbox;
use crate::sandbox::survey::{Deployed, Survey};
use crate::traffic;

const PAUSE: Duration = Duration::from_millis(50);

/// More clients than this would slow the upgrade that they measure.
const MOST_CLIENTS: usize = 8;

/// One request, repeated on a new connection each time.
struct Client {
    gateway: ObjectRef,
    service: Value,
    request: Request,
}

#[derive(Default)]
struct Tally {
    sent: usize,
    /// Seconds from the start of the stop, and what came back.
    failed: Vec<(f64, String)>,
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
    pub fn new(deployed: &Deployed<'_>, survey: &Survey) -> Self {
        let mut ports = HashSet::new();
        let served = deployed.probes.iter().zip(&survey.answers);
        let served = served.filter(|(_, answer)| answer.as_ref().is_some_and(|answer| answer.is_served()));
        let clients = served.filter_map(|(probe, _)| {
            let (service, request) = (survey.proxies.get(&probe.gateway)?.service()?, deployed.request(probe));
            let gateway = probe.gateway.clone();
            ports.insert((gateway.clone(), request.port)).then_some(Client { gateway, service, request })
        });
        Self { clients: clients.take(MOST_CLIENTS).collect() }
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
            measured.sent += tally.sent;
            measured.failed += tally.failed.len();
            measured.findings.extend(client.dropped(&tally));
        }
        (result, measured)
    }
}

impl Client {
    async fn run(&self, sandbox: &Sandbox, done: &CancellationToken) -> Tally {
        let mut tally = Tally::default();
        while !done.is_cancelled() {
            let began = sandbox.recorder.elapsed();
            let dial = sandbox.provider.connect_service(&self.service, self.request.port);
            let answer = match tokio::time::timeout(self.request.deadline, dial).await {
                Ok(None) => break,
                Ok(Some(Ok(stream))) => Some(traffic::send(stream, &self.request).await),
                // A tunnel that cannot be opened says nothing of the gateway.
                Ok(Some(Err(error))) => {
                    Some(Failure::from(error)).filter(|it| matches!(it, Failure::Refused(_))).map(Err)
                }
                Err(_) => None,
            };
            if let Some(answer) = answer {
                tally.sent += 1;
                tally.failed.extend(failure(&answer).map(|what| (began, what)));
            }
            tokio::time::sleep(PAUSE).await;
        }
        tally
    }

    fn dropped(&self, tally: &Tally) -> Option<Finding> {
        let ((first, what), (last, _)) = (tally.failed.first()?, tally.failed.last()?);
        let message = format!(
            "{} of {} requests to {} failed, the first {first:.1} s into this stop ({what}) and the last at {last:.1} s",
            tally.failed.len(),
            tally.sent,
            self.request,
        );
        let remedy = "fix this stop's errors first. If it has none, the loss came from replacing the proxy: see \
                      spec.shutdown and the number of replicas in your EnvoyProxy";
        Some(Finding::new(Code::RequestsDropped, message, remedy).object(&self.gateway))
    }
}

fn failure(answer: &Result<Reply, Failure>) -> Option<String> {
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
