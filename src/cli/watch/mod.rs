//! `--watch`: keeps a sandbox, and gives a new verdict whenever the input is saved.

mod check;
mod diff;
mod files;
mod run;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use super::exit::Exit;
use super::session::{SandboxArgs, Session};
use crate::commands::check::with_manifests;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::finding::Severity;
use crate::model::k8s::Manifests;
use crate::model::outcome::{Outcome, Run};
use crate::model::terminal::tell;
use crate::project::Pinned;
use crate::report::changes_since;
use crate::sandbox::{Plan, Sandbox};
pub use check::check;
pub use diff::diff;
use files::Files;
pub use run::run;

#[derive(clap::Args)]
pub struct WatchArgs {
    /// Keep the sandbox, and give a new verdict on each save, until Ctrl-C
    #[arg(long, conflicts_with_all = ["keep", "kubeconfig"], help_heading = "Sandbox")]
    pub watch: bool,
}

/// The input as it was at one save.
pub struct Save<T> {
    pub content: T,
    pub pinned: Pinned,
    /// The manifests whose settings the controller starts with.
    pub settings: Arc<Manifests>,
    /// Judging it upgrades the sandbox, which is then of no use to another save.
    pub upgrades: bool,
}

impl<T> Save<T> {
    fn needs_the_sandbox_of(&self, other: &Self) -> bool {
        let settings = |save: &Self| save.settings.settings.as_ref().map(|settings| settings.value.clone());
        self.pinned.request == other.pinned.request
            && settings(self) == settings(other)
            && !self.upgrades
            && !other.upgrades
    }
}

/// What was read, by which a save that changes nothing is known, and the paths that it came from.
#[derive(Default)]
pub struct Fingerprint {
    hasher: DefaultHasher,
    pub paths: Vec<PathBuf>,
}

impl Fingerprint {
    pub fn manifests(&mut self, manifests: &Manifests) {
        for (value, location) in manifests.documents() {
            (value, &location).hash(&mut self.hasher);
            self.paths.extend(Some(PathBuf::from(location.file)).filter(|path| path.is_file()));
        }
        let Manifests { findings, skipped, unused_services, .. } = manifests;
        format!("{findings:?}{skipped:?}{unused_services:?}").hash(&mut self.hasher);
    }

    /// For what has no file of the user's.
    pub fn value(&mut self, value: impl Hash) {
        value.hash(&mut self.hasher);
    }

    pub fn file(&mut self, path: PathBuf) {
        (&path, std::fs::read(&path).ok()).hash(&mut self.hasher);
        self.paths.push(path);
    }
}

/// Reads the input again after each save.
struct Saves<R> {
    read: R,
    files: Files,
    /// The files' state just before the last reading.
    state: u64,
    /// The digest of the last reading, or its error.
    last: Option<Result<u64, String>>,
}

impl<T, R: AsyncFn(&mut Fingerprint) -> Result<Save<T>>> Saves<R> {
    /// The next input that can be read, and is not the one whose verdict is on the screen.
    async fn next(&mut self) -> Save<T> {
        loop {
            if self.last.is_some() {
                self.files.changed(self.state).await;
            }
            self.state = self.files.state();
            let mut seen = Fingerprint::default();
            let read = Box::pin((self.read)(&mut seen)).await;
            let digest = |save: &Save<T>| {
                let mut hasher = seen.hasher.clone();
                format!("{:?}", save.pinned.request).hash(&mut hasher);
                hasher.finish()
            };
            let now = Some(read.as_ref().map(digest).map_err(ToString::to_string));
            let is_new = std::mem::replace(&mut self.last, now) != self.last;
            // A file that is new to the list changes the state, so it is read once more, in case it was just saved.
            seen.paths.iter().for_each(|path| self.files.add(path));
            match read {
                Ok(save) if is_new => return save,
                Err(error) if is_new => tell(format!("\nerror: {error}\n\nno verdict; {WAITING}")),
                _ => {}
            }
        }
    }
}

const WAITING: &str = "waiting for a save (Ctrl-C to stop)";

/// A command that is repeated on each save.
pub struct Watch<'a> {
    pub command: &'static str,
    pub session: &'a Session,
    pub sandbox: &'a SandboxArgs,
    /// The files and folders that the user named.
    pub paths: Vec<PathBuf>,
}

impl Watch<'_> {
    /// Ends only at Ctrl-C, or when no sandbox can run. A change of stack or of the controller's settings starts another.
    /// `judge` keeps a `State` from one save to the next, for as long as the sandbox lasts.
    pub async fn run<T, State: Default>(
        &self,
        read: impl AsyncFn(&mut Fingerprint) -> Result<Save<T>>,
        judge: impl AsyncFn(&Sandbox, &T, &mut State) -> Result<()>,
    ) -> Result<Exit> {
        let (session, interrupt) = (self.session, &self.session.context.interrupt);
        let mut saves = Saves { read, files: self.files()?, state: 0, last: None };
        let (mut pending, mut last) = (None, None);
        loop {
            let mut save = match pending.take() {
                Some(save) => save,
                None => match interrupt.run_until_cancelled(saves.next()).await {
                    Some(save) => save,
                    None => return Ok(Exit::Interrupted),
                },
            };
            let plan = Plan { rehearsal: save.upgrades, ..session.plan(self.sandbox, &save.pinned.request).await? };
            let settings = save.settings.clone();
            let work = async |sandbox: &Sandbox| {
                let mut state = State::default();
                loop {
                    match Box::pin(judge(sandbox, &save.content, &mut state)).await {
                        Err(error) if error.kind == ErrorKind::Environment => return Err(error),
                        Err(error) => sandbox.recorder.abort(&error),
                        Ok(()) => {}
                    }
                    self.show(sandbox.recorder.take_run(), &save.pinned, &mut last)?;
                    let next = saves.next().await;
                    if !next.needs_the_sandbox_of(&save) {
                        pending = Some(next);
                        return Ok(());
                    }
                    save = next;
                    sandbox.recorder.begin_again();
                    sandbox.recorder.findings(plan.stack.skew());
                }
            };
            let runs = with_manifests(&session.context, &plan, &settings, false, work).await;
            if interrupt.is_cancelled() {
                return Ok(Exit::Interrupted);
            }
            // The sandbox did not start, or part of it died. The next save may cure what the stack or the input did.
            for run in runs.into_iter().filter(|run| run.outcome >= Outcome::Fail && pending.is_none()) {
                if run.outcome == Outcome::Error && !run.bad_input {
                    let report = session.report(self.command, vec![run]);
                    return session.output.finish(&report).map(|()| Exit::Environment);
                }
                self.show(run, &save.pinned, &mut last)?;
            }
        }
    }

    fn files(&self) -> Result<Files> {
        let mut files = Files::default();
        for path in &self.paths {
            if !path.is_file() && !path.is_dir() {
                return Err(Error::input(format!("--watch needs files or folders, and {} is neither", path.display())));
            }
            files.add(path);
        }
        Ok(files)
    }

    /// Writes the reports in full. After the first verdict, the screen gets only what is wrong and what has changed.
    fn show(&self, run: Run, pinned: &Pinned, last: &mut Option<Run>) -> Result<()> {
        let (seconds, mut runs) = (run.seconds, vec![run]);
        pinned.explain(&mut runs);
        let mut report = self.session.report(self.command, runs);
        report.seconds = seconds;
        let mut shown = report.clone();
        for run in shown.runs.iter_mut().filter(|_| last.is_some()) {
            run.probes.clear();
            run.findings.retain(|finding| finding.severity > Severity::Note);
        }
        self.session.output.finish_with(&report, &shown)?;
        let now = report.runs.pop().filter(|run| run.outcome != Outcome::Error);
        match last.as_ref().zip(now.as_ref()).map(|(last, now)| changes_since(last, now)) {
            None => {}
            Some(lines) if lines.is_empty() => tell("\nsince the last verdict, no result has changed"),
            Some(lines) => tell(format!("\nsince the last verdict:\n  {}", lines.join("\n  "))),
        }
        tell(format!("\n{WAITING}"));
        *last = now.or(last.take());
        Ok(())
    }
}
