//! `--watch`: keeps a sandbox, and repeats a command's two halves, loading and judging, whenever the input is saved.

mod config_file;
mod files;
mod saves;

use std::path::PathBuf;
use std::sync::Arc;

use super::check::{self, with_manifests};
use super::{diff, run};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::k8s::Manifests;
use crate::model::outcome::{Outcome, Run};
use crate::model::stack::StackRequest;
use crate::project::{Change, DiffInput, Input, Pinned, Project, RequestLog, Target, named_manifests};
use crate::sandbox::{Context, Deployment, Plan, Sandbox};
use crate::scenario::Scenario;
pub use config_file::ConfigFile;
pub use files::Files;
pub(super) use saves::{Fingerprint, Save, Saves};

/// What there is to show after a save.
pub enum Update<'a> {
    BadInput(&'a Error),
    Verdict(Box<Run>),
}

pub type Screen<'a> = &'a dyn Fn(Update<'_>) -> Result<()>;

/// How watching ended.
pub enum End {
    Interrupted,
    /// No sandbox can run. This run says why.
    Broken(Box<Run>),
}

pub struct Watch<'a> {
    pub context: &'a Context,
    pub project: &'a Project<'a>,
    /// The files and folders that the user named.
    pub files: Files,
    pub config_file: ConfigFile,
    pub screen: Screen<'a>,
}

/// Loads an input that has one cluster. Without objects it is bad input, as after a save that breaks its only chart.
pub(super) async fn load_manifests(
    project: &Project<'_>,
    input: &Input,
    fingerprint: &mut Fingerprint,
) -> Result<Save<Arc<Manifests>>> {
    let target = project.load(input).await?.pop();
    let Target { manifests, pinned, plan } = target.ok_or_else(|| Error::input(check::NO_OBJECTS))?;
    if manifests.objects.is_empty() {
        let causes: String = manifests.findings.iter().map(|it| format!("\n{}", it.message)).collect();
        return Err(Error::input(format!("{}{causes}", check::NO_OBJECTS)));
    }
    fingerprint.manifests(&manifests);
    Ok(Save { content: manifests.clone(), pinned, plan, settings: manifests })
}

impl Watch<'_> {
    pub async fn check(self, input: &Input) -> Result<End> {
        let project = self.project;
        let load = async |fingerprint: &mut Fingerprint| load_manifests(project, input, fingerprint).await;
        let judge = async |sandbox: &Sandbox, manifests: &Arc<Manifests>, deployment: &mut Deployment| {
            let (deployed, checked) = check::deploy_and_check(sandbox, deployment, manifests.clone()).await?;
            check::record_tables(&sandbox.recorder, &deployed.desired, &deployed.probes, &checked);
            deployed.refill_limits(sandbox, &checked).await
        };
        self.repeat(load, judge).await
    }

    pub async fn diff(self, input: &DiffInput, log: Option<&RequestLog>) -> Result<End> {
        let project = self.project;
        let load = async |fingerprint: &mut Fingerprint| {
            let change = project.load_changes(&input.find_revisions().await?, log).await?.pop();
            let mut change = change.ok_or_else(|| Error::input(diff::NO_OBJECTS))?;
            fingerprint.manifests(&change.manifests.after);
            if input.base.is_some() {
                // Its files are in another temporary folder each time.
                fingerprint.value(Vec::from_iter(change.manifests.before.documents().map(|(value, _)| value)));
            } else {
                fingerprint.manifests(&change.manifests.before);
            }
            fingerprint.value((&change.untested, change.stacks.after.id()));
            Ok(Save {
                pinned: std::mem::take(&mut change.pinned.after),
                plan: Plan { rehearsal: change.moves_release(), ..change.plan.clone() },
                settings: change.manifests.before.clone(),
                content: change,
            })
        };
        let judge =
            async |sandbox: &Sandbox, change: &Change, kept: &mut diff::Kept| diff::run_on(sandbox, change, kept).await;
        self.repeat(load, judge).await
    }

    pub async fn scenarios(
        self,
        read: impl Fn() -> Result<Vec<Scenario>>,
        named: &StackRequest,
        options: &run::Options,
    ) -> Result<End> {
        let project = self.project;
        let load = async |fingerprint: &mut Fingerprint| {
            let mut scenarios = read()?;
            for scenario in &scenarios {
                for path in scenario.inputs() {
                    fingerprint.file(path);
                }
                if let Some(manifests) = &scenario.manifests {
                    let paths = manifests.input.paths.iter().chain(&manifests.input.values);
                    fingerprint.paths.extend(paths.map(PathBuf::from));
                }
            }
            let Target { manifests, pinned, plan } = project.load_scenarios(&mut scenarios, named).await?;
            for manifests in named_manifests(&scenarios) {
                fingerprint.manifests(&manifests);
            }
            Ok(Save { content: scenarios, pinned, plan, settings: manifests })
        };
        let judge = async |sandbox: &Sandbox, scenarios: &Vec<Scenario>, deployment: &mut Deployment| {
            run::run_after(sandbox, scenarios, options, deployment).await?;
            Ok(())
        };
        self.repeat(load, judge).await
    }

    /// A change of stack or of the controller's settings starts another sandbox. `judge` keeps a `State` from one save to
    /// the next, for as long as the sandbox lasts.
    async fn repeat<T, State: Default>(
        self,
        load: impl AsyncFn(&mut Fingerprint) -> Result<Save<T>>,
        judge: impl AsyncFn(&Sandbox, &T, &mut State) -> Result<()>,
    ) -> Result<End> {
        let Self { context, files, config_file, screen, .. } = self;
        let load = async |fingerprint: &mut Fingerprint| {
            config_file.read_again(fingerprint)?;
            load(fingerprint).await
        };
        let show = |mut run: Run, pinned: &Pinned| {
            pinned.explain(std::slice::from_mut(&mut run));
            screen(Update::Verdict(run.into()))
        };
        let mut saves = Saves::new(files, load);
        // A save that needs another sandbox than the one that was running.
        let mut pending = None;
        loop {
            let next = match pending.take() {
                Some(save) => Some(save),
                None => context.interrupt.run_until_cancelled(saves.next(screen)).await.transpose()?,
            };
            let Some(mut save) = next else { return Ok(End::Interrupted) };
            let plan = save.plan.clone();
            let settings = save.settings.clone();
            let work = async |sandbox: &Sandbox| {
                let mut state = State::default();
                loop {
                    match Box::pin(judge(sandbox, &save.content, &mut state)).await {
                        Err(error) if error.kind == ErrorKind::Environment => return Err(error),
                        Err(error) => sandbox.recorder.abort(&error),
                        Ok(()) => {}
                    }
                    show(sandbox.recorder.take_run(), &save.pinned)?;
                    let next = saves.next(screen).await?;
                    if !next.can_use_the_sandbox_of(&save) {
                        pending = Some(next);
                        return Ok(());
                    }
                    save = next;
                    sandbox.recorder.begin_again();
                    sandbox.recorder.findings(plan.stack.skew());
                }
            };
            let runs = with_manifests(context, &plan, &settings, false, work).await;
            if context.interrupt.is_cancelled() {
                return Ok(End::Interrupted);
            }
            if pending.is_some() {
                continue;
            }
            // The sandbox did not start, or part of it died. The next save may cure what the stack or the input did.
            for run in runs.into_iter().filter(|run| run.outcome >= Outcome::Fail) {
                if run.outcome == Outcome::Error && !run.bad_input {
                    return Ok(End::Broken(run.into()));
                }
                show(run, &save.pinned)?;
            }
        }
    }
}
