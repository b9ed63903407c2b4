//! Sends requests through a Gateway's proxy, and decides when an answer can be trusted. Every command uses this.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::future::{join_all, ready};
use futures::{StreamExt, stream};

use super::proxies::Proxy;
use crate::model::message::{Failure, Reply, Request};
use crate::runtime::traffic::Connection;

/// While nothing proves that Envoy is up to date, an answer that did not come from a backend is retried for this long.
const UNPROVEN_WAIT: Duration = Duration::from_secs(1);

/// The pauses before a request is sent again after a failure that is not the gateway's, such as a broken tunnel.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

const MOST_UNSTABLE_TRIES: usize = 6;
const SAMPLE_CONNECTIONS: usize = 4;

/// What came of sending one request.
pub type SendResult = Result<Reply, Failure>;

/// How often a request is sent.
#[derive(Clone, Copy, Debug)]
pub enum Repeat {
    /// Exactly this many times, in order.
    Times(usize),
    /// Until two answers in a row have the same status, and both or neither came from a backend. Only those two are
    /// returned, or the last answer alone if a few tries gave no such pair.
    Stable,
    /// This many times over several connections, in no order. A connection stops at its first failure.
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

    pub async fn send(&self, request: &Request, repeat: Repeat) -> Vec<SendResult> {
        match repeat {
            Repeat::Times(count) => self.send_times(request, count).await,
            Repeat::Stable => self.send_until_stable(request).await,
            Repeat::Sample(count) => {
                let shares = (0..SAMPLE_CONNECTIONS).map(|first| (first..count).step_by(SAMPLE_CONNECTIONS).len());
                let answers = join_all(shares.map(|share| self.send_until_failure(request, share))).await;
                answers.into_iter().flatten().collect()
            }
        }
    }

    async fn send_times(&self, request: &Request, count: usize) -> Vec<SendResult> {
        let mut connection = None;
        let mut answers = Vec::new();
        for _ in 0..count {
            answers.push(self.ask(&mut connection, request).await);
        }
        answers
    }

    async fn send_until_stable(&self, request: &Request) -> Vec<SendResult> {
        let mut connection = None;
        let mut streak = Vec::new();
        for _ in 0..MOST_UNSTABLE_TRIES {
            let answer = self.ask(&mut connection, request).await;
            streak.retain(|last| are_alike(last, &answer));
            streak.push(answer);
            if streak.len() == 2 {
                break;
            }
        }
        streak
    }

    async fn send_until_failure(&self, request: &Request, most: usize) -> Vec<SendResult> {
        let mut connection = None;
        let mut answers = Vec::new();
        for _ in 0..most {
            let answer = self.ask(&mut connection, request).await;
            let has_failed = answer.is_err();
            answers.push(answer);
            if has_failed {
                break;
            }
        }
        answers
    }

    /// Sends each request once, in order, until `go_on` returns false for an answer.
    pub async fn send_while(&self, requests: impl Iterator<Item = Request>, mut go_on: impl FnMut(SendResult) -> bool) {
        let mut connection = None;
        for request in requests {
            if !go_on(self.ask(&mut connection, &request).await) {
                break;
            }
        }
    }

    /// As `send_while`, with a connection for each request and a few at a time. This is for refusals, since a node
    /// takes a second to report that a pod has closed a forwarded connection.
    pub async fn send_side_by_side(
        &self,
        requests: impl Iterator<Item = Request>,
        mut go_on: impl FnMut(SendResult) -> bool,
    ) {
        let send = async |request: Request| self.ask(&mut None, &request).await;
        stream::iter(requests).map(send).buffered(SAMPLE_CONNECTIONS).all(|answer| ready(go_on(answer))).await;
    }

    /// Sends a request, and sends it again for as long as its answer cannot be trusted.
    async fn ask(&self, connection: &mut Option<Connection>, request: &Request) -> SendResult {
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

    async fn exchange(&self, connection: &mut Option<Connection>, request: &Request) -> SendResult {
        if let Some(used) = connection
            && used.is_open()
        {
            // Envoy may close a connection that has been used. That says nothing of the route, so a new one is tried.
            if let answer @ (Ok(_) | Err(Failure::TimedOut)) = used.send(request).await {
                return answer;
            }
        }
        let answer = match self.proxy.open(request).await {
            Ok(opened) => connection.insert(opened).send(request).await,
            Err(failure) => Err(failure),
        };
        self.proxy.confirm(request, answer).await
    }
}

fn are_alike(first: &SendResult, second: &SendResult) -> bool {
    match (first, second) {
        (Ok(a), Ok(b)) => (a.status, &a.grpc_code, a.echo.is_some()) == (b.status, &b.grpc_code, b.echo.is_some()),
        (Err(a), Err(b)) => std::mem::discriminant(a) == std::mem::discriminant(b),
        _ => false,
    }
}
