//! Finding the first release at which scenarios or manifests fail, with a new sandbox for each release that is tried.

mod manifests;

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::run;
use crate::model::error::{Error, Result};
use crate::model::finding::Severity;
use crate::model::k8s::Manifests;
use crate::model::outcome::{Outcome, Run};
use crate::sandbox::{Context, Plan, Sandbox, with_sandbox};
use crate::scenario::Scenario;

#[derive(Clone)]
pub struct Release {
    /// Such as `envoy-gateway v1.8.3`.
    pub name: String,
    pub plan: Plan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Good,
    Bad,
    CannotRun,
}

/// Which release to try next. The first is known to be good and the last to be bad.
struct Search {
    good: usize,
    bad: usize,
    skipped: Vec<usize>,
}

impl Search {
    fn between(&self) -> Range<usize> {
        self.good + 1..self.bad
    }

    fn next(&self) -> Option<usize> {
        let untried: Vec<usize> = self.between().filter(|index| !self.skipped.contains(index)).collect();
        untried.get(untried.len() / 2).copied()
    }

    fn learn(&mut self, index: usize, verdict: Verdict) {
        match verdict {
            Verdict::Good => self.good = index,
            Verdict::Bad => self.bad = index,
            Verdict::CannotRun => self.skipped.push(index),
        }
    }
}

/// What is tried on each release.
pub enum Subject {
    Scenarios(Vec<Scenario>),
    /// With what the good release made of them, once that has run.
    Manifests(Arc<Manifests>, Option<Box<manifests::Baseline>>),
}

impl Subject {
    fn name(&self) -> &'static str {
        match self {
            Self::Scenarios(_) => "the scenario",
            Self::Manifests(..) => "the check of the manifests",
        }
    }
}

pub struct Bisection<'a> {
    pub context: &'a Context,
    /// From the good end to the bad one.
    pub releases: &'a [Release],
    pub options: run::Options,
}

impl Bisection<'_> {
    /// The runs in the order of their releases, and an error if an end is not what it was said to be.
    pub async fn run(&self, mut subject: Subject) -> (Vec<Run>, Result<()>) {
        let mut runs = vec![None; self.releases.len()];
        let result = self.search(&mut subject, &mut runs).await;
        (runs.into_iter().flatten().collect(), result)
    }

    async fn search(&self, subject: &mut Subject, runs: &mut [Option<Run>]) -> Result<()> {
        let mut search = Search { good: 0, bad: self.releases.len() - 1, skipped: Vec::new() };
        let mut ends = [(search.good, Verdict::Good), (search.bad, Verdict::Bad)];
        if matches!(subject, Subject::Scenarios(_)) {
            ends.reverse();
        }
        for (index, claimed) in ends {
            let run = runs[index].insert(self.attempt(index, subject).await);
            self.confirm(subject, index, run, claimed)?;
            // Only the scenarios that fail on the bad release go on. Otherwise one that passes everywhere would make
            // a release look good when the failing one is skipped there.
            if let (Subject::Scenarios(scenarios), Verdict::Bad) = (&mut *subject, claimed) {
                let failed = || run.scenarios.iter().filter(|result| result.outcome == Outcome::Fail);
                scenarios.retain(|scenario| failed().any(|it| it.name == scenario.name && it.file == scenario.file));
            }
        }

        while let Some(index) = search.next() {
            let run = runs[index].insert(self.attempt(index, subject).await);
            if self.context.interrupt.is_cancelled() {
                return Ok(());
            }
            let verdict = verdict(run);
            if verdict == Verdict::CannotRun {
                mark_skipped(run);
            }
            search.learn(index, verdict);
        }
        let name = |index: usize| self.releases[index].name.as_str();
        let mut conclusion = format!("first bad release: {}; last good: {}", name(search.bad), name(search.good));
        if !search.between().is_empty() {
            let unknown = search.between().filter_map(|index| name(index).rsplit(' ').next()).join(", ");
            conclusion += &format!("; between them {unknown} could not run, and may be bad too");
        }
        if let Some(run) = &mut runs[search.bad] {
            run.conclusion = Some(conclusion);
        }
        Ok(())
    }

    async fn attempt(&self, index: usize, subject: &mut Subject) -> Run {
        let plan = &self.releases[index].plan;
        match subject {
            Subject::Scenarios(scenarios) => {
                let work = async |sandbox: &Sandbox| run::run(sandbox, scenarios, &self.options).await;
                with_sandbox(self.context, plan, work).await.pop().unwrap_or_default()
            }
            Subject::Manifests(manifests, baseline) => {
                Box::pin(manifests::attempt(self.context, plan, manifests, baseline)).await
            }
        }
    }

    /// Checks that the release given as `--good` or `--bad` really is so.
    fn confirm(&self, subject: &Subject, index: usize, run: &Run, claimed: Verdict) -> Result<()> {
        let name = &self.releases[index].name;
        let subject = subject.name();
        let flag = if claimed == Verdict::Good { "--good" } else { "--bad" };
        let message = match verdict(run) {
            found if found == claimed => return Ok(()),
            Verdict::Good => format!("{subject} passes at {name}, which {flag} names"),
            Verdict::Bad => format!("{subject} fails at {name} too, which {flag} names"),
            Verdict::CannotRun => {
                format!("{subject} cannot run at {name}, which {flag} names: {}", why_it_cannot_run(run))
            }
        };
        Err(if run.outcome == Outcome::Error { Error::environment(message) } else { Error::input(message) })
    }
}

/// A release is bad only if a scenario or the manifests fail on it. A stack that does not start says nothing about them.
fn verdict(run: &Run) -> Verdict {
    let outcomes = || run.scenarios.iter().map(|scenario| scenario.outcome);
    match run.outcome {
        Outcome::Fail if run.validated.is_some() || outcomes().any(|outcome| outcome == Outcome::Fail) => Verdict::Bad,
        Outcome::Pass if outcomes().all(|outcome| outcome == Outcome::Pass) => Verdict::Good,
        _ => Verdict::CannotRun,
    }
}

fn why_it_cannot_run(run: &Run) -> String {
    let finding = run.findings.iter().find(|finding| finding.is_error()).map(|finding| finding.message.clone());
    let reasons = run.scenarios.iter().filter_map(|scenario| scenario.reason.clone());
    finding.into_iter().chain(reasons).chain(run.reason.clone()).next().unwrap_or_default()
}

fn mark_skipped(run: &mut Run) {
    run.reason = Some(format!("passed over: {}", why_it_cannot_run(run)));
    run.outcome = Outcome::Skip;
    run.findings.retain(|finding| finding.severity != Severity::Error);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_ends_at_the_runnable_releases_on_either_side_of_the_change() {
        const COUNT: usize = 9;
        for first_bad in 1..COUNT {
            for broken in 0..1_u32 << (COUNT - 2) {
                let runs = |index: &usize| (broken << 1) & (1 << index) == 0;
                let mut search = Search { good: 0, bad: COUNT - 1, skipped: Vec::new() };
                let mut tries = 0;
                while let Some(index) = search.next() {
                    tries += usize::from(runs(&index));
                    let verdict = if index < first_bad { Verdict::Good } else { Verdict::Bad };
                    search.learn(index, if runs(&index) { verdict } else { Verdict::CannotRun });
                }
                assert_eq!(Some(search.good), (0..first_bad).rfind(runs));
                assert_eq!(Some(search.bad), (first_bad..COUNT).find(runs));
                assert!(tries <= 3, "{tries} sandboxes for {COUNT} releases");
            }
        }
    }
}
