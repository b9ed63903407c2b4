//! Sends requests through a Gateway's proxy, for every command, and decides when an answer counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;

use super::proxies::Proxy;
use crate::model::message::{Failure, Reply, Request};
use crate::runtime::traffic::Connection;

/// How long an answer that no backend gave must last where nothing has proved that Envoy is up to date.
const UNPROVEN_WAIT: Duration = Duration::from_secs(1);

/// The pauses before a request is sent again after a failure that is not the gateway's, such as a broken tunnel.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

const MOST_UNSTABLE_TRIES: usize = 6;
const SAMPLE_CONNECTIONS: usize = 4;

type Answer = Result<Reply, Failure>;

/// How often a request is sent.
#[derive(Clone, Copy, Debug)]
pub enum Repeat {
    /// Exactly so many times, in order.
    Times(usize),
    /// Until the same status, from a backend or not, has come twice in a row. Only the final streak is returned, and
    /// that is a single answer if a few tries gave no two alike.
    Stable,
    /// So many times over several connections, in no order. A connection stops at its first failure.
    Sample(usize),
}

/// A proxy that has the last change, as `ProxySync::wait_for_gateway` found it.
#[derive(Clone)]
pub struct Sender {
    pub proxy: Proxy,
    /// Envoy showed the stamp, or a backend has answered through it.
    proven: Arc<AtomicBool>,
    synced_at: Instant,
}

impl Sender {
    pub(super) fn new(proxy: Proxy, stamped: bool) -> Self {
        Self { proxy, proven: Arc::new(stamped.into()), synced_at: Instant::now() }
    }

    pub async fn send(&self, request: &Request, repeat: Repeat) -> Vec<Answer> {
        let (mut connection, mut answers) = (None, Vec::new());
        match repeat {
            Repeat::Times(count) => {
                for _ in 0..count {
                    answers.push(self.ask(&mut connection, request).await);
                }
            }
            Repeat::Stable => {
                for _ in 0..MOST_UNSTABLE_TRIES {
                    let answer = self.ask(&mut connection, request).await;
                    answers.retain(|last| are_alike(last, &answer));
                    answers.push(answer);
                    if answers.len() == 2 {
                        break;
                    }
                }
            }
            Repeat::Sample(count) => {
                let share = async |first: usize| {
                    let (mut connection, mut answers) = (None, Vec::new());
                    for _ in (first..count).step_by(SAMPLE_CONNECTIONS) {
                        answers.push(self.ask(&mut connection, request).await);
                        if answers.last().is_some_and(Result::is_err) {
                            break;
                        }
                    }
                    answers
                };
                answers.extend(join_all((0..SAMPLE_CONNECTIONS).map(share)).await.into_iter().flatten());
            }
        }
        answers
    }

    /// Sends each request once, in order, for as long as `go_on` says so of the last answer.
    pub async fn send_while(&self, requests: impl Iterator<Item = Request>, mut go_on: impl FnMut(Answer) -> bool) {
        let mut connection = None;
        for request in requests {
            if !go_on(self.ask(&mut connection, &request).await) {
                break;
            }
        }
    }

    /// One answer that counts.
    async fn ask(&self, connection: &mut Option<Connection>, request: &Request) -> Answer {
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let is_early = !self.proven.load(Ordering::Relaxed) && self.synced_at.elapsed() < UNPROVEN_WAIT;
            let answer = self.exchange(connection, request).await;
            let pause = match &answer {
                Ok(reply) if reply.echo.is_some() => {
                    self.proven.store(true, Ordering::Relaxed);
                    None
                }
                _ if is_early => Some(UNPROVEN_WAIT / 10),
                Err(Failure::Broken(_)) => pauses.next(),
                _ => None,
            };
            let Some(pause) = pause else { return answer };
            *connection = None;
            tokio::time::sleep(pause).await;
        }
    }

    async fn exchange(&self, connection: &mut Option<Connection>, request: &Request) -> Answer {
        if let Some(used) = connection.as_mut().filter(|used| used.is_open()) {
            // The gateway may close a connection that has been used, and that is no answer of the route's.
            if let answer @ (Ok(_) | Err(Failure::TimedOut)) = used.send(request).await {
                return answer;
            }
        }
        let answer = async { connection.insert(self.proxy.open(request).await?).send(request).await }.await;
        self.proxy.confirm(request, answer).await
    }
}

fn are_alike(first: &Answer, second: &Answer) -> bool {
    match (first, second) {
        (Ok(a), Ok(b)) => (a.status, &a.grpc_code, a.echo.is_some()) == (b.status, &b.grpc_code, b.echo.is_some()),
        (Err(a), Err(b)) => std::mem::discriminant(a) == std::mem::discriminant(b),
        _ => false,
    }
}
