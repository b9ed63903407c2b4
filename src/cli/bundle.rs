//! The flag `--bundle`.

use std::path::PathBuf;

use super::exit::Exit;
use super::session::{RunArgs, Session};
use crate::commands::bundle::{Bundle, Reduction};
use crate::model::error::Result;
use crate::model::outcome::Run;
use crate::model::terminal::tell;
use crate::project::config::Config;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct BundleArgs {
    /// Save inputs, versions, logs and the report in this new folder, for a bug report. It holds no Secret's data
    #[arg(long, value_name = "DIR", help_heading = "Reports")]
    bundle: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ReductionArgs {
    /// Keep in the bundle only the objects that the first error needs, which takes a few more runs
    #[arg(long, requires = "bundle", conflicts_with_all = ["keep", "sandbox"], help_heading = "Reports")]
    shrink: bool,
    /// Give the bundle's hosts made-up names, which takes one more run
    #[arg(long, requires = "bundle", conflicts_with_all = ["keep", "sandbox"], help_heading = "Reports")]
    rename_hosts: bool,
}

impl ReductionArgs {
    pub fn reduction(&self) -> Reduction {
        Reduction { shrinks: self.shrink, renames_hosts: self.rename_hosts }
    }
}

impl BundleArgs {
    pub fn is_wanted(&self) -> bool {
        self.bundle.is_some()
    }

    pub fn open(&self, command: &'static str) -> Result<Bundle> {
        Bundle::open(self.bundle.clone(), command)
    }
}

impl RunArgs {
    pub fn add_to(&self, bundle: &mut Bundle, config: &Config) {
        bundle.limits(self.jobs.or(config.jobs), self.timeout.or(config.timeout));
        if let Some(filter) = &self.filter {
            bundle.flag(format!("--filter={filter}"));
        }
        if let Some(repeat) = self.repeat {
            bundle.flag(format!("--repeat={repeat}"));
        }
    }
}

impl Session {
    /// As `finish`, and saves the bundle if one is wanted.
    pub fn finish_with_bundle(self, bundle: &Bundle, runs: Vec<Run>) -> Result<Exit> {
        let Some(folder) = &bundle.folder else { return self.finish(bundle.command, runs) };
        let saved =
            bundle.save(folder, &self.report(bundle.command, bundle.runs.clone().unwrap_or_else(|| runs.clone())));
        let exit = self.finish(bundle.command, runs)?;
        bundle.news.iter().for_each(tell);
        tell(format!("saved the bundle in {}; in that folder, this repeats the run:\n  {}", folder.display(), saved?));
        Ok(exit)
    }
}
