//! Runs scenarios side by side on a sandbox, each in namespaces of its own.

mod attempt;
mod cleanup;
mod diagnose;
mod manifests;
mod objects;
mod preconditions;
mod sample;
mod shared;
mod state;
mod steps;
mod traffic;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use crate::model::error::{Error, Result};
use crate::model::outcome::{Event, Outcome, ScenarioResult};
use crate::sandbox::Deployment;
use crate::sandbox::Sandbox;
use crate::scenario::{Action, Scenario};
use cleanup::CleanupList;
use preconditions::{Preconditions, Verdict};
use shared::SharedProxy;
use state::ScenarioRun;

/// Each failed scenario that is left for inspection keeps an Envoy running.
const MOST_LEFT: usize = 10;

/// How many finished scenarios may stay until the end of a run.
const MOST_IDLE: usize = 16;

/// Fewer scenarios than this start their own proxies as quickly as they would share one.
const FEWEST_SHARING: usize = 3;

#[derive(Clone, Copy)]
pub struct Options {
    pub jobs: usize,
    pub repeat: u32,
    pub timeout: Duration,
    /// Nothing else follows on the sandbox, so what the last scenarios made can go with it, or all at once at the end.
    pub final_work: bool,
}

struct Batch<'a> {
    sandbox: &'a Sandbox,
    options: &'a Options,
    preconditions: Preconditions<'a>,
    cleanup: CleanupList,
    waiting: AtomicUsize,
    /// Once fewer than this many are waiting, removing what a scenario made would slow the others more than leaving
    /// it does. On kind, removing a namespace takes hundreds of requests.
    last_wave: usize,
    left: AtomicUsize,
}

pub async fn run(sandbox: &Sandbox, scenarios: &[Scenario], options: &Options) -> Result<()> {
    run_after(sandbox, scenarios, options, &mut Deployment::default()).await
}

/// As `run`, where an earlier run may have left the manifests that its scenarios named.
pub async fn run_after(
    sandbox: &Sandbox,
    scenarios: &[Scenario],
    options: &Options,
    current: &mut Deployment,
) -> Result<()> {
    if scenarios.iter().any(|scenario| scenario.manifests.is_none()) {
        current.clear(sandbox).await?;
    }
    let batch = Batch {
        sandbox,
        options,
        preconditions: Preconditions::new(sandbox),
        cleanup: CleanupList::begin(sandbox).await?,
        waiting: AtomicUsize::new(scenarios.len() * options.repeat as usize),
        last_wave: if scenarios.iter().any(|scenario| scenario.runs_alone) { 1 } else { options.jobs.max(MOST_IDLE) },
        left: AtomicUsize::new(0),
    };
    let mut queue = Vec::from_iter(scenarios);
    if options.jobs > 1 {
        queue.sort_by_cached_key(|scenario| Reverse(changes(scenario)));
    }
    let rounds = |alone: bool| {
        let chosen = queue.iter().filter(move |scenario| scenario.runs_alone == alone && scenario.desired().is_none());
        stream::iter((1..=options.repeat).flat_map(move |round| chosen.clone().map(move |scenario| (scenario, round))))
    };
    let all = async {
        let shared = batch.start_shared_proxy(scenarios).await?;
        let runs = rounds(false).map(|(scenario, round)| Box::pin(batch.run(scenario, round, shared.as_ref())));
        runs.buffer_unordered(options.jobs).try_collect::<()>().await?;
        if let Some(shared) = &shared {
            batch.release(&shared.namespaces).await?;
        }
        rounds(true).then(|(scenario, round)| Box::pin(batch.run(scenario, round, None))).try_collect::<()>().await?;
        Box::pin(batch.run_on_manifests(scenarios, current)).await
    };
    let result = sandbox.recorder.phase("scenarios", all).await;
    let order: HashMap<(&str, &str), usize> =
        scenarios.iter().enumerate().map(|(index, scenario)| ((&*scenario.file, &*scenario.name), index)).collect();
    let place = |result: &ScenarioResult| (order.get(&(&*result.file, &*result.name)).copied(), result.round);
    sandbox.recorder.update(|run| run.scenarios.sort_by_key(place));
    result
}

/// Each change is a wait for Envoy. Scenarios with many start first, so that the run does not end on one of them.
fn changes(scenario: &Scenario) -> usize {
    let script = scenario.script(&cleanup::new_namespace()).ok().filter(|_| !scenario.runs_alone);
    let steps = script.iter().flat_map(|script| &script.steps);
    steps.filter(|step| matches!(step.action, Action::Apply(_) | Action::Delete(_))).count()
}

impl Batch<'_> {
    /// `--repeat` is there to find flakes, which a second try would hide.
    async fn start_shared_proxy(&self, scenarios: &[Scenario]) -> Result<Option<SharedProxy<'_>>> {
        let can_share = |scenario: &&Scenario| {
            !scenario.runs_alone
                && scenario.script(&cleanup::new_namespace()).is_ok_and(|it| it.movable_ports().is_some())
        };
        let is_wanted = self.options.jobs > 1
            && self.options.repeat == 1
            && self.sandbox.can_merge_gateways()
            && scenarios.iter().filter(can_share).nth(FEWEST_SHARING - 1).is_some();
        Ok(if is_wanted { Some(SharedProxy::start(self.sandbox, &self.cleanup).await?) } else { None })
    }

    /// Removes what a scenario made, or leaves that to the end of the run.
    async fn release(&self, namespaces: &[String]) -> Result<()> {
        if !self.options.final_work || self.waiting.load(Ordering::Relaxed) >= self.last_wave {
            self.cleanup.remove(namespaces).await?;
        }
        Ok(())
    }

    async fn run(&self, scenario: &Scenario, round: u32, shared: Option<&SharedProxy<'_>>) -> Result<()> {
        let (sandbox, recorder) = (self.sandbox, &self.sandbox.recorder);
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        recorder.emit(Event::ScenarioStarted { suite: &scenario.suite, name: &scenario.name });
        let mut result = ScenarioResult {
            suite: scenario.suite.clone(),
            name: scenario.name.clone(),
            file: scenario.file.clone(),
            round: (self.options.repeat > 1).then_some(round),
            start: recorder.elapsed(),
            ..ScenarioResult::default()
        };
        let mut script = scenario.script(&cleanup::new_namespace())?;
        let stack = preconditions::stack_for(scenario, &sandbox.stack());
        let (verdict, mut failure) = (self.preconditions.judge(scenario, &script, &stack).await?, None);
        if let (Verdict::Run, Some(shared)) = (&verdict, shared)
            && let Some(share) = script.movable_ports().and_then(|ports| shared.share(ports))
        {
            let mut run =
                ScenarioRun { share: Some(share), ..ScenarioRun::new(sandbox, scenario, &script, &self.cleanup) };
            let mut first = ScenarioResult { shared_proxy: true, ..result.clone() };
            if run.steps(&mut first, self.options.timeout).await.is_ok() && first.outcome == Outcome::Pass {
                recorder.scenario(ScenarioResult { seconds: recorder.elapsed() - first.start, ..first });
                return self.release(&script.namespaces).await;
            }
            failure = first.reason.filter(|_| !shared.is_spoilt());
            self.cleanup.remove(&script.namespaces).await?;
            script = scenario.script(&cleanup::new_namespace())?;
        }
        let mut run = ScenarioRun::new(sandbox, scenario, &script, &self.cleanup);
        let ended = match verdict {
            Verdict::Skip(reason) => {
                recorder.scenario(ScenarioResult { reason: Some(reason), ..result });
                return Ok(());
            }
            Verdict::Fail(error) => Err(error),
            Verdict::Run if scenario.controller.is_some() => {
                sandbox.with_controller(&stack, run.steps(&mut result, self.options.timeout)).await
            }
            Verdict::Run => run.steps(&mut result, self.options.timeout).await,
        };
        let ended = ended.map_err(|error| Error { message: run.secrets.mask(&error.message), ..error });
        if let Err(error) = &ended {
            (result.outcome, result.reason) = (Outcome::of_error(error), Some(run.reason(error)));
            run.record(&error.findings);
        }
        result.seconds = recorder.elapsed() - result.start;
        let outcome = result.outcome;
        if let Some(failure) = failure.filter(|_| outcome == Outcome::Pass) {
            let fact =
                format!("{} passed on a proxy of its own, after failing on the shared one ({failure})", scenario.id());
            recorder.update(|run| run.facts.push(fact));
        }
        recorder.scenario(result);
        if outcome == Outcome::Error {
            return ended;
        }
        if outcome == Outcome::Fail && run.can_stay() && self.left.fetch_add(1, Ordering::Relaxed) < MOST_LEFT {
            self.cleanup.leave(&script.namespaces);
            return Ok(());
        }
        self.release(&script.namespaces).await
    }
}
