//! The flag `--watch`, and what is printed after each save.

use std::cell::RefCell;

use super::exit::Exit;
use super::session::Session;
use crate::commands::watch::{ConfigFile, End, Files, Update, Watch};
use crate::model::error::Result;
use crate::model::finding::Severity;
use crate::model::outcome::{Outcome, Run};
use crate::model::stack::StackRequest;
use crate::model::terminal::tell;
use crate::project::Project;
use crate::report::changes_since;

const WAITING: &str = "waiting for a save (Ctrl-C to stop)";

#[derive(clap::Args)]
pub struct WatchArgs {
    /// Keep the sandbox, and give a new verdict on each save, until Ctrl-C
    #[arg(long, conflicts_with_all = ["keep", "kubeconfig"], help_heading = "Sandbox")]
    pub watch: bool,
}

impl Session {
    /// `start` chooses the command that is repeated.
    pub async fn watch(
        &self,
        command: &'static str,
        project: &Project<'_>,
        named: &StackRequest,
        files: Files,
        start: impl AsyncFnOnce(Watch<'_>) -> Result<End>,
    ) -> Result<Exit> {
        self.catch_signals()?;
        // No save can cure a sandbox that is missing, or that runs another stack than the flags name.
        if project.placement.sandbox.is_some() {
            project.placement.plan(&self.catalog, named).await?;
        }
        let last = RefCell::new(None);
        let screen = |update: Update<'_>| match update {
            Update::BadInput(error) => {
                tell(format!("\nerror: {error}\n\nno verdict; {WAITING}"));
                // The last verdict must not stay in the reports as if it were about this save.
                let run =
                    Run { outcome: Outcome::Error, reason: Some(error.to_string()), bad_input: true, ..Run::default() };
                self.output.write_files(&self.report(command, vec![run]))
            }
            Update::Verdict(run) => self.show_verdict(command, *run, &mut last.borrow_mut()),
        };
        let config_file = ConfigFile { first: self.config.clone(), named: self.named_config.clone() };
        match Box::pin(start(Watch { context: &self.context, project, files, config_file, screen: &screen })).await? {
            End::Interrupted => Ok(Exit::Interrupted),
            End::Broken(run) => self.output.finish(&self.report(command, vec![*run])).map(|()| Exit::Environment),
        }
    }

    /// Writes the reports in full. After the first verdict, the screen gets only what is wrong and what has changed.
    fn show_verdict(&self, command: &str, run: Run, last: &mut Option<Run>) -> Result<()> {
        let seconds = run.seconds;
        let mut report = self.report(command, vec![run]);
        report.seconds = seconds;
        let mut shown = report.clone();
        if last.is_some() {
            for run in &mut shown.runs {
                run.probes.clear();
                run.findings.retain(|finding| finding.severity > Severity::Note);
            }
        }
        self.output.finish_with(&report, &shown)?;
        if let Some(now) = report.runs.pop().filter(|run| run.outcome != Outcome::Error) {
            match last.as_ref().map(|last| changes_since(last, &now)) {
                None => {}
                Some(lines) if lines.is_empty() => tell("\nsince the last verdict, no result has changed"),
                Some(lines) => tell(format!("\nsince the last verdict:\n  {}", lines.join("\n  "))),
            }
            *last = Some(now);
        }
        tell(format!("\n{WAITING}"));
        Ok(())
    }
}
