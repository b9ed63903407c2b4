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
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use crate::model::error::{Error, Result};
use crate::model::outcome::{Event, Outcome, ScenarioResult};
use crate::sandbox::Deployment;
use crate::sandbox::Sandbox;
use crate::scenario::{Action, Scenario, Script};
use cleanup::CleanupList;
use preconditions::{Preconditions, Verdict};
use shared::SharedProxy;
use state::ScenarioRun;

/// How many failed scenarios are left in place for inspection. Each of them keeps an Envoy running.
const MOST_LEFT: usize = 10;

/// How many finished scenarios may keep their objects until the end of a run.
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
    /// Once fewer than this many scenarios are waiting, cleanup is put off until the end of the run. It would slow the
    /// remaining scenarios down: on kind, removing a namespace takes hundreds of requests.
    last_wave: usize,
    /// How many failed scenarios have asked to be left in place.
    left: AtomicUsize,
    results: Mutex<Vec<ScenarioResult>>,
}

/// How a scenario's try on the shared proxy ended.
enum SharedTry {
    /// It cannot run there.
    NotTried,
    Passed,
    /// It did not pass. The reason is left out if the shared proxy itself is broken.
    Failed(Option<String>),
}

pub async fn run(sandbox: &Sandbox, scenarios: &[Scenario], options: &Options) -> Result<()> {
    run_for_results(sandbox, scenarios, options).await?;
    Ok(())
}

/// As `run`, and also returns the results that it records, in the order of `scenarios`.
pub async fn run_for_results(
    sandbox: &Sandbox,
    scenarios: &[Scenario],
    options: &Options,
) -> Result<Vec<ScenarioResult>> {
    run_after(sandbox, scenarios, options, &mut Deployment::default()).await
}

/// As `run_for_results`, where an earlier run may have left the manifests that its scenarios named.
pub async fn run_after(
    sandbox: &Sandbox,
    scenarios: &[Scenario],
    options: &Options,
    current: &mut Deployment,
) -> Result<Vec<ScenarioResult>> {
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
        results: Mutex::default(),
    };
    let mut queue = Vec::from_iter(scenarios);
    if options.jobs > 1 {
        queue.sort_by_cached_key(|scenario| Reverse(count_changes(scenario)));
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
    result?;
    let mut results = batch.results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_by_key(place);
    Ok(results)
}

/// Counts the steps that make a scenario wait for Envoy. Scenarios with many of them start first, so that the run does
/// not end up waiting for one slow scenario.
fn count_changes(scenario: &Scenario) -> usize {
    if scenario.runs_alone {
        return 0;
    }
    let Ok(script) = scenario.script(&cleanup::new_namespace()) else { return 0 };
    script.steps.iter().filter(|step| matches!(step.action, Action::Apply(_) | Action::Delete(_))).count()
}

impl Batch<'_> {
    /// Starts the shared proxy if that saves time. It is never used with `--repeat`, which is there to find flaky
    /// scenarios: a second try on a scenario's own proxy would hide them.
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

    fn record(&self, result: ScenarioResult) {
        self.results.lock().unwrap_or_else(PoisonError::into_inner).push(result.clone());
        self.sandbox.recorder.scenario(result);
    }

    /// Removes what a scenario made, or leaves that to the end of the run.
    async fn release(&self, namespaces: &[String]) -> Result<()> {
        if !self.options.final_work || self.waiting.load(Ordering::Relaxed) >= self.last_wave {
            self.cleanup.remove(namespaces).await?;
        }
        Ok(())
    }

    /// Runs a scenario on the shared proxy, and records its result only if it passes.
    async fn try_on_shared_proxy(
        &self,
        shared: &SharedProxy<'_>,
        scenario: &Scenario,
        script: &Script,
        blank: &ScenarioResult,
    ) -> SharedTry {
        let Some(share) = script.movable_ports().and_then(|ports| shared.share(ports)) else {
            return SharedTry::NotTried;
        };
        let mut run =
            ScenarioRun { share: Some(share), ..ScenarioRun::new(self.sandbox, scenario, script, &self.cleanup) };
        let mut result = ScenarioResult { shared_proxy: true, ..blank.clone() };
        let ended = run.steps(&mut result, self.options.timeout).await;
        if ended.is_ok() && result.outcome == Outcome::Pass {
            let recorder = &self.sandbox.recorder;
            self.record(ScenarioResult { seconds: recorder.elapsed() - result.start, ..result });
            return SharedTry::Passed;
        }
        SharedTry::Failed(if shared.is_broken() { None } else { result.reason })
    }

    async fn run(&self, scenario: &Scenario, round: u32, shared: Option<&SharedProxy<'_>>) -> Result<()> {
        let sandbox = self.sandbox;
        let recorder = &sandbox.recorder;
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
        let verdict = self.preconditions.judge(scenario, &script, &stack).await?;
        let mut shared_failure = None;
        if let (Verdict::Run, Some(shared)) = (&verdict, shared) {
            match self.try_on_shared_proxy(shared, scenario, &script, &result).await {
                SharedTry::NotTried => {}
                SharedTry::Passed => return self.release(&script.namespaces).await,
                SharedTry::Failed(reason) => {
                    shared_failure = reason;
                    self.cleanup.remove(&script.namespaces).await?;
                    script = scenario.script(&cleanup::new_namespace())?;
                }
            }
        }
        let mut run = ScenarioRun::new(sandbox, scenario, &script, &self.cleanup);
        let ended = match verdict {
            Verdict::Skip(reason) => {
                self.record(ScenarioResult { reason: Some(reason), ..result });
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
            result.outcome = Outcome::of_error(error);
            result.reason = Some(run.reason(error));
            run.record(&error.findings);
        }
        result.seconds = recorder.elapsed() - result.start;
        let outcome = result.outcome;
        if outcome == Outcome::Pass
            && let Some(failure) = shared_failure
        {
            let fact =
                format!("{} passed on a proxy of its own, after failing on the shared one ({failure})", scenario.id());
            recorder.update(|run| run.facts.push(fact));
        }
        self.record(result);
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
