//! `gatelab matrix`: the same scenarios, or the same command, on every combination of the listed versions.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{ControllerArgs, SourceArgs};
use super::output::ReportArgs;
use super::scenarios;
use super::session::{ProviderArgs, RunArgs};
use crate::commands::exec::UserCommand;
use crate::commands::matrix::{self, Work};
use crate::commands::run::Options;
use crate::model::error::Result;
use crate::model::inert;
use crate::model::stack::matrix::{Axes, Choice, cells};
use crate::model::stack::{Catalog, Channel};
use crate::model::terminal::print_document;
use crate::project;
use crate::project::config::Config;
use crate::sandbox::store::ProviderName;
use crate::sandbox::{Plan, SandboxTarget};
use crate::scenario;

const CORES_PER_CELL: usize = 2;
const KIB_PER_CELL: usize = 2 << 20;
/// More kind clusters than this run out of inotify instances at a kernel's usual limit.
const MOST_ON_KIND: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// Built-in suites, scenario files, or folders of them [default: every built-in suite]
    #[arg(value_name = "SUITE|FILE|DIR")]
    targets: Vec<String>,
    /// A command to run in each cell in place of scenarios, as `gatelab exec` does
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["targets", "bundle", "RunArgs"])]
    command: Vec<OsString>,
    /// Run nothing, and print the cells as JSON for a CI system's own matrix
    #[arg(long, conflicts_with_all = ["ReportArgs", "bundle"])]
    plan: bool,
    /// How many cells run side by side [default: as cores and memory allow, and 1 for a command]
    #[arg(long, env = "GATELAB_PARALLEL", value_name = "N")]
    parallel: Option<NonZeroUsize>,
    #[command(flatten)]
    lists: Lists,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
    #[command(flatten)]
    bundle: BundleArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stacks (`supported` stands for what upstream's table pairs with the rest of a cell)")]
struct Lists {
    /// Controllers, such as 1.8,1.9 [default: the newest that has been run]
    #[arg(long, env = "GATELAB_ENVOY_GATEWAY", value_name = "V,...", value_delimiter = ',')]
    envoy_gateway: Vec<String>,
    /// Releases, files or URLs of Gateway API [default: the release that each controller was built for]
    #[arg(long, env = "GATELAB_GATEWAY_API", value_name = "V,...", value_delimiter = ',')]
    gateway_api: Vec<String>,
    /// Gateway API's channels [default: experimental]
    #[arg(long, env = "GATELAB_CHANNEL", value_name = "CHANNEL,...", value_delimiter = ',')]
    channel: Vec<Channel>,
    /// Such as 1.33,1.34 [default: 1.34]
    #[arg(long, env = "GATELAB_KUBERNETES", value_name = "V,...", value_delimiter = ',')]
    kubernetes: Vec<String>,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl Lists {
    fn cells(&self, catalog: &Catalog, config: &Config) -> Result<Vec<Choice>> {
        let given = |list: &[String]| list.iter().filter(|item| !item.trim().is_empty()).cloned().collect();
        let flags = Axes {
            envoy_gateway: given(&self.envoy_gateway),
            gateway_api: given(&self.gateway_api),
            channel: self.channel.clone(),
            kubernetes: given(&self.kubernetes),
        };
        // Flags narrow a run, so they never bring in the file's extra cells. All four leave nothing of the file's
        // matrix, which lets a CI job run any one cell of a plan.
        let file = if flags.are_all_listed() { Default::default() } else { config.matrix.clone().unwrap_or_default() };
        let include = if flags == Axes::default() { file.include.as_slice() } else { &[] };
        cells(catalog, &self.controller.request(config), &flags.over(file.axes()), include, &file.exclude)
    }
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut command = None;
    let mut scenarios = Vec::new();
    if args.command.is_empty() {
        scenarios = scenario::load(&args.targets, args.run.filter.as_deref())?;
    } else {
        command = Some(UserCommand::find(args.command.clone())?);
    }
    let session = scenarios::open_session(&scenarios, &args.source, &args.reports)?;
    if !scenarios::read_manifests(&session, &mut scenarios, &Default::default()).await? {
        return Ok(Exit::Interrupted);
    }
    let cells = args.lists.cells(&session.catalog, &session.config)?;
    let base = args.lists.controller.request(&session.config);
    let requests = cells.iter().map(|cell| cell.over(&base));
    let stacks: Vec<_> = requests
        .map(|request| Ok((project::resolve(&session.catalog, &request)?, request.requested())))
        .collect::<Result<_>>()?;
    if args.plan {
        return print_document(inert::json(&serde_json::json!({"include": cells}).to_string())).map(|()| Exit::Success);
    }

    let place = session.placement(&args.provider).new_sandbox().await?;
    // The cells of a command share its working directory, and so its state files.
    let at_once = args.parallel.map_or_else(|| if command.is_some() { 1 } else { room(&place) }, NonZeroUsize::get);
    let plan = |(stack, requested)| Plan::new(stack, requested, place.clone());
    let mut plans: Vec<Plan> = stacks.into_iter().map(plan).collect();
    let mut bundle = args.bundle.open("matrix")?;
    bundle.cells(&mut plans)?;
    bundle.scenarios(None, &args.targets, &scenarios)?;
    args.run.add_to(&mut bundle, &session.config);
    let options = Options { final_work: true, ..args.run.options(&session.config) };
    let work = command.as_ref().map_or(Work::Scenarios(&scenarios, &options), Work::Command);
    let runs = matrix::run(&session.context, &plans, work, at_once).await;
    session.finish_with_bundle(&bundle, runs)
}

/// How many cells this machine can run at once. Where it does not tell its free memory, that is one.
fn room(place: &SandboxTarget) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let memory = read("/proc/meminfo");
    let free =
        memory.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.trim_end_matches("kB").trim().parse().ok());
    let allowed = read("/sys/fs/cgroup/memory.max").trim().parse().map_or(usize::MAX, |bytes: usize| bytes >> 10);
    let most = if matches!(place, SandboxTarget::New { provider: ProviderName::Kind, .. }) {
        MOST_ON_KIND
    } else {
        usize::MAX
    };
    (cores / CORES_PER_CELL).min(allowed.min(free.unwrap_or_default()) / KIB_PER_CELL).clamp(1, most)
}
