//! Builds the result tree as work goes on, so that an interrupted run still has a report, and tells a listener.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::{Outcome, Phase, Rules, Run, ScenarioResult};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::finding::Finding;

/// What a person watching wants to know as it happens.
#[derive(Debug)]
pub enum Event<'a> {
    RunStarted,
    /// A line of information, such as the choice of provider.
    Note(&'a str),
    PhaseStarted(&'a str),
    PhaseEnded(&'a Phase),
    ScenarioStarted {
        suite: &'a str,
        name: &'a str,
    },
    ScenarioEnded(&'a ScenarioResult),
    RunEnded(&'a Run),
}

/// Hears the id of a run and one of its events.
pub type Listener = Arc<dyn Fn(&str, Event<'_>) + Send + Sync>;

#[derive(Clone)]
pub struct Recorder {
    listener: Listener,
    rules: Arc<Rules>,
    state: Arc<Mutex<State>>,
}

struct State {
    ended: Vec<Run>,
    run: Run,
    began: Instant,
}

impl Recorder {
    pub fn new(listener: Listener, id: &str, requested: BTreeMap<String, String>) -> Self {
        listener(id, Event::RunStarted);
        let run = Run { id: id.into(), requested, ..Run::default() };
        let state = State { ended: Vec::new(), run, began: Instant::now() };
        Self { listener, rules: Arc::default(), state: Arc::new(Mutex::new(state)) }
    }

    pub fn with_rules(self, rules: Arc<Rules>) -> Self {
        Self { rules, ..self }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn emit(&self, event: Event<'_>) {
        let id = self.state().run.id.clone();
        (self.listener)(&id, event);
    }

    pub fn note(&self, text: impl Display) {
        self.emit(Event::Note(&text.to_string()));
    }

    /// Seconds since the current run began.
    pub fn elapsed(&self) -> f64 {
        self.state().began.elapsed().as_secs_f64()
    }

    /// Reads or changes the current run.
    pub fn update<T>(&self, change: impl FnOnce(&mut Run) -> T) -> T {
        change(&mut self.state().run)
    }

    /// Times `work` as a named phase.
    pub async fn phase<T>(&self, name: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.emit(Event::PhaseStarted(name));
        let start = self.elapsed();
        let result = work.await;
        let outcome = result.as_ref().map_or_else(Outcome::of_error, |_| Outcome::Pass);
        let phase = Phase { name: name.into(), start, seconds: self.elapsed() - start, outcome };
        self.emit(Event::PhaseEnded(&phase));
        self.update(|run| run.phases.push(phase));
        result
    }

    pub fn findings(&self, findings: impl IntoIterator<Item = Finding>) {
        let findings: Vec<Finding> = findings.into_iter().collect();
        self.update(|run| run.findings.extend(findings));
    }

    pub fn scenario(&self, scenario: ScenarioResult) {
        self.emit(Event::ScenarioEnded(&scenario));
        self.update(|run| run.scenarios.push(scenario));
    }

    /// Records what cut the current run short.
    pub fn abort(&self, error: &Error) {
        self.update(|run| {
            run.outcome = run.outcome.max(Outcome::of_error(error));
            run.bad_input |= error.kind == ErrorKind::Input;
            run.findings.extend(error.findings.iter().cloned());
            if error.findings.is_empty() && run.reason.is_none() {
                run.reason = Some(error.to_string());
            }
        });
    }

    /// Ends the current run and begins another, as an upgrade does at each stop.
    pub fn next_run(&self, id: &str, requested: BTreeMap<String, String>) {
        self.end_run(Run { id: id.into(), requested, ..Run::default() });
        self.emit(Event::RunStarted);
    }

    /// Ends the current run and hands it over. Another on the same stack follows at `begin_again`.
    pub fn take_run(&self) -> Run {
        let next = self.update(|run| Run {
            id: run.id.clone(),
            requested: run.requested.clone(),
            stack: run.stack.clone(),
            ..Run::default()
        });
        self.end_run(next);
        self.state().ended.pop().unwrap_or_default()
    }

    pub fn begin_again(&self) {
        self.state().began = Instant::now();
        self.emit(Event::RunStarted);
    }

    pub fn finish(self) -> Vec<Run> {
        self.end_run(Run::default());
        std::mem::take(&mut self.state().ended)
    }

    fn end_run(&self, next: Run) {
        let mut run = self.update(|run| std::mem::replace(run, next));
        run.seconds = self.elapsed();
        for finding in &mut run.findings {
            self.rules.apply(finding);
        }
        run.conclude();
        (self.listener)(&run.id, Event::RunEnded(&run));
        let mut state = self.state();
        state.ended.push(run);
        state.began = Instant::now();
    }
}

impl Outcome {
    pub fn of_error(error: &Error) -> Self {
        match error.kind {
            ErrorKind::Stack => Self::Fail,
            ErrorKind::Input | ErrorKind::Environment => Self::Error,
        }
    }
}

impl Run {
    /// Work that is not a scenario, such as `check`, says that it checked something by raising `outcome` to a pass.
    pub fn conclude(&mut self) {
        for phase in &mut self.phases {
            if self.findings.iter().any(|finding| finding.is_error() && finding.phase.as_ref() == Some(&phase.name)) {
                phase.outcome = phase.outcome.max(Outcome::Fail);
            }
        }
        let errors = self.findings.iter().filter(|finding| finding.is_error());
        let mut codes: Vec<String> = errors.map(|finding| finding.code.to_string()).collect();
        codes.sort();
        codes.dedup();
        if !codes.is_empty() {
            self.outcome = self.outcome.max(Outcome::Fail);
            self.reason.get_or_insert_with(|| codes.join(", "));
        }
        self.outcome = self.scenarios.iter().map(|scenario| scenario.outcome).fold(self.outcome, Outcome::max);
        if self.outcome == Outcome::Skip {
            self.reason.get_or_insert_with(|| "nothing was checked".into());
        }
    }
}
