//! `gatelab run --watch`.

use std::path::PathBuf;

use super::{Fingerprint, Save, Watch};
use crate::cli::exit::Exit;
use crate::cli::flags::VerdictArgs;
use crate::cli::run::Args;
use crate::cli::scenarios::{shared_manifests, stack_for};
use crate::cli::session::Session;
use crate::commands::run::{named_manifests, run_after};
use crate::model::error::{Error, Result};
use crate::project;
use crate::scenario::{self, Scenario};

pub async fn run(args: &Args) -> Result<Exit> {
    let load = || scenario::load(&args.targets, args.run.filter.as_deref());
    let paths: Vec<PathBuf> = args.targets.iter().map(PathBuf::from).filter(|path| path.exists()).collect();
    if paths.is_empty() {
        load()?;
        return Err(Error::input("--watch needs a scenario file or folder of your own"));
    }
    let session = Session::open(&args.source, &args.reports)?.judged_by(&VerdictArgs::default());
    let (named, options) = (args.stack.request(&session.config), args.run.options(&session.config));
    let read = async |read: &mut Fingerprint| {
        let mut scenarios = load()?;
        scenarios.iter().flat_map(Scenario::inputs).for_each(|path| read.file(path));
        for input in scenarios.iter().filter_map(|scenario| Some(&scenario.manifests.as_ref()?.input)) {
            read.paths.extend(input.paths.iter().chain(&input.values).cloned());
        }
        let clusters = project::read_for_scenarios(&mut scenarios, &session.context.fetcher, &named).await?;
        named_manifests(&scenarios).iter().for_each(|manifests| read.manifests(manifests));
        let pinned = stack_for(&clusters, &args.stack, &session, &args.sandbox)?;
        let settings = shared_manifests(&scenarios).unwrap_or_default();
        Ok(Save { content: scenarios, pinned, settings, upgrades: false })
    };
    let watch = Watch { command: "run", session: &session, sandbox: &args.sandbox, paths };
    watch
        .run(read, async |sandbox, all: &Vec<Scenario>, current| run_after(sandbox, all, &options, current).await)
        .await
}
