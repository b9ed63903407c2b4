//! Joins each request with its line in Envoy's access log, and shows it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use indexmap::IndexMap;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::shared::Shared;
use super::{Screen, Update};
use crate::analysis::envoy_gateway::access_log::{self, LogEntry};
use crate::analysis::prepare::Desired;
use crate::analysis::serving::{Passage, Tracer};
use crate::model::error::Result;
use crate::runtime::provider::{Log, PodRef};

/// How long Envoy's line may take, where only that can say which policy answered.
const LOG_LAG: Duration = Duration::from_secs(2);

/// The same where a backend answered. Envoy logs a stream only at its end, and its request is to be shown as it passes.
const STREAM_LAG: Duration = Duration::from_millis(300);

const PERIOD: Duration = Duration::from_millis(20);

pub enum Event {
    Passed(Box<Passage>),
    /// A connection was made to this proxy, so its log is wanted.
    Proxy(PodRef),
    Logged(String, LogEntry),
    Problem(String),
}

#[derive(Default)]
struct Journal {
    /// The requests that have not been shown yet, by their id, in the order of their answers.
    waiting: IndexMap<String, (Box<Passage>, Instant)>,
    logged: HashMap<String, (LogEntry, Instant)>,
    followed: HashMap<PodRef, AbortOnDropHandle<()>>,
}

/// Runs until the screen fails.
pub async fn keep(
    shared: &Arc<Shared>,
    mut events: mpsc::UnboundedReceiver<Event>,
    mut revisions: watch::Receiver<Option<Arc<Desired>>>,
    screen: Screen<'_>,
) -> Result<()> {
    let mut journal = Journal::default();
    let mut ticks = tokio::time::interval(PERIOD);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let Some(desired) = revisions.borrow_and_update().clone() else { return Ok(()) };
        let mut tracer = Tracer::new(&desired, &shared.key);
        loop {
            tokio::select! {
                _ = revisions.changed() => break,
                Some(event) = events.recv() => journal.hear(event, shared, screen)?,
                _ = ticks.tick(), if !journal.waiting.is_empty() => journal.show_ready(&mut tracer, shared, screen)?,
            }
        }
    }
}

impl Journal {
    fn hear(&mut self, event: Event, shared: &Arc<Shared>, screen: Screen<'_>) -> Result<()> {
        match event {
            Event::Passed(passage) => drop(self.waiting.insert(passage.id.clone(), (passage, Instant::now()))),
            Event::Logged(id, entry) => drop(self.logged.insert(id, (entry, Instant::now()))),
            Event::Proxy(pod) if self.followed.contains_key(&pod) => {}
            Event::Proxy(pod) => {
                self.followed.retain(|old, _| shared.proxies.has(old));
                self.followed.insert(pod.clone(), AbortOnDropHandle::new(tokio::spawn(follow(shared.clone(), pod))));
            }
            Event::Problem(problem) => screen(Update::News(&problem))?,
        }
        Ok(())
    }

    /// Shows the requests in their order, up to the first whose line may still come.
    fn show_ready(&mut self, tracer: &mut Tracer<'_>, shared: &Shared, screen: Screen<'_>) -> Result<()> {
        let is_ready = |(id, (passage, since)): &(&String, &(Box<Passage>, Instant))| {
            self.logged.contains_key(*id) || since.elapsed() >= patience(passage)
        };
        let ready = self.waiting.iter().take_while(is_ready).count();
        for (id, (passage, _)) in self.waiting.drain(..ready) {
            let trace = tracer.trace(&passage, self.logged.remove(&id).as_ref().map(|(entry, _)| entry));
            screen(Update::Request(&trace))?;
            shared.page().add(trace);
        }
        self.logged.retain(|_, (_, since)| since.elapsed() < 2 * LOG_LAG);
        Ok(())
    }
}

/// How long to wait for a request's line.
fn patience(passage: &Passage) -> Duration {
    let response = &passage.response;
    if passage.gateway.is_none() || response.status.is_none() || (response.problem.is_some() && response.echo.is_none())
    {
        Duration::ZERO
    } else if response.echo.is_some() {
        STREAM_LAG
    } else {
        LOG_LAG
    }
}

async fn follow(shared: Arc<Shared>, pod: PodRef) {
    let log = Log::Proxy(pod.clone());
    while shared.proxies.has(&pod) {
        if let Ok(mut lines) = shared.provider.follow_log(&log).await {
            while let Some(line) = lines.next().await {
                if let Some((id, entry)) = access_log::entry(&line) {
                    shared.tell(Event::Logged(id.into(), entry));
                }
            }
        }
        tokio::time::sleep(STREAM_LAG).await;
    }
}
