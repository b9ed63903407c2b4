//! What the commands that need a sandbox have in common: its flags, Ctrl-C, and the reports at the end.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::exit::Exit;
use super::flags::{SourceArgs, VerdictArgs};
use super::output::{Output, ReportArgs};
use crate::commands::run;
use crate::model::error::{Context as _, Result};
use crate::model::outcome::{Report, Run};
use crate::model::stack::Catalog;
use crate::project::config::{Config, ProviderChoice, Timeout};
use crate::project::{self, Placement, Project};
use crate::runtime::provider::kind::KindOptions;
use crate::sandbox::Context;

/// Above the 15 s for which Envoy can keep a changed cluster warming.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Sandbox")]
pub struct ProviderArgs {
    /// What runs the cluster [default: auto]
    #[arg(long, env = "GATELAB_PROVIDER")]
    pub provider: Option<ProviderChoice>,
    /// A preset (single-node, multi-node) or a kind configuration of your own
    #[arg(long, env = "GATELAB_KIND_CONFIG", value_name = "NAME|FILE")]
    pub kind_config: Option<String>,
    /// kind's node image [default: the catalog's for the Kubernetes version]
    #[arg(long, env = "GATELAB_NODE_IMAGE", value_name = "IMAGE")]
    pub node_image: Option<String>,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct SandboxArgs {
    #[command(flatten)]
    pub new: ProviderArgs,
    /// Use a sandbox from `gatelab up`; with --keep, start it if it is not there
    #[arg(long, value_name = "NAME")]
    pub sandbox: Option<String>,
    /// Leave the sandbox running, with the objects of the scenarios that failed
    #[arg(long)]
    pub keep: bool,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Scenarios")]
pub struct RunArgs {
    /// Run only the scenarios whose suite, name or file contains this text
    #[arg(long, value_name = "TEXT")]
    pub filter: Option<String>,
    /// How many scenarios run side by side [default: 4 for each core, up to 16]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Run every scenario this many times, to hunt flakes
    #[arg(long, value_name = "N")]
    pub repeat: Option<NonZeroU32>,
    /// How long a step may take to hold [default: 30s]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Timeout>,
}

impl ProviderArgs {
    pub fn kind_options(&self, config: &Config) -> KindOptions {
        KindOptions {
            config: self.kind_config.clone().or(config.kind_config.clone()),
            node_image: self.node_image.clone().or(config.node_image.clone()),
        }
    }
}

impl RunArgs {
    pub fn options(&self, config: &Config) -> run::Options {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        run::Options {
            jobs: self.jobs.or(config.jobs).map_or((cores * 4).min(16), NonZeroUsize::get),
            repeat: self.repeat.map_or(1, NonZeroU32::get),
            timeout: self.timeout.or(config.timeout).map_or(STEP_TIMEOUT, |timeout| timeout.0),
            final_work: false,
        }
    }
}

pub struct Session {
    pub config: Config,
    /// The file of `--config`.
    pub named_config: Option<PathBuf>,
    pub catalog: Catalog,
    pub context: Context,
    /// How the command will exit, where its runs do not decide that.
    pub exit: Option<Exit>,
    pub output: Output,
    began: Instant,
}

/// Cancelled by Ctrl-C, SIGTERM or a closed terminal. Later signals are ignored, so that cleaning up is not cut short.
pub fn interrupt() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    cancel_at_signals(&token)?;
    Ok(token)
}

fn cancel_at_signals(token: &CancellationToken) -> Result<()> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind).or_environment("cannot listen for signals")?;
        let token = token.clone();
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(())
}

/// Reads some input, or gives `None` at Ctrl-C. Nothing can cancel the wait for a pipe, so while one is read, signals
/// are left to end the process.
pub async fn unless_interrupted<T>(has_pipe: bool, reading: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    let reading = Box::pin(reading);
    if has_pipe { reading.await.map(Some) } else { interrupt()?.run_until_cancelled(reading).await.transpose() }
}

impl Session {
    pub fn open(source: &SourceArgs, reports: &ReportArgs) -> Result<Self> {
        let session = Self::before_loading(source.config()?, source, reports)?;
        session.catch_signals()?;
        Ok(session)
    }

    /// As `open`, for a command that goes on with `load`. Until then, a signal ends the process.
    pub fn before_loading(config: Config, source: &SourceArgs, reports: &ReportArgs) -> Result<Self> {
        let began = Instant::now();
        let fetcher = source.fetcher(&config)?;
        let catalog = project::catalog_for(&fetcher)?;
        config.check_versions(&catalog)?;
        let output = Output::open(reports)?;
        let interrupt = CancellationToken::new();
        let context = Context { fetcher, listener: output.listener(), interrupt, rules: Arc::default() };
        Ok(Self { config, named_config: source.config.clone(), catalog, context, exit: None, output, began })
    }

    pub fn catch_signals(&self) -> Result<()> {
        cancel_at_signals(&self.context.interrupt)
    }

    /// Waits for the command's input, or gives `None` at Ctrl-C.
    pub async fn load<T>(&self, has_pipe: bool, loading: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let loaded = unless_interrupted(has_pipe, loading).await?;
        self.catch_signals()?;
        Ok(loaded)
    }

    /// Has `--fail-on` and `allow` decide which findings fail.
    pub fn judged_by(mut self, verdict: &VerdictArgs) -> Self {
        self.context.rules = verdict.rules(&self.config).into();
        self
    }

    pub fn project(&self, args: &SandboxArgs) -> Project<'_> {
        let mut placement = self.placement(&args.new);
        placement.sandbox.clone_from(&args.sandbox);
        placement.keep = args.keep;
        Project { catalog: &self.catalog, fetcher: &self.context.fetcher, placement }
    }

    /// On new sandboxes that are removed afterwards.
    pub fn placement(&self, args: &ProviderArgs) -> Placement {
        let choice = args.provider.or(self.config.provider).unwrap_or_default();
        Placement::new(choice, args.kind_options(&self.config), self.context.listener.clone())
    }

    pub fn report(&self, command: &str, mut runs: Vec<Run>) -> Report {
        // A run that was cut short may lack the findings that are allowed.
        if runs.iter().all(|run| run.validated.is_some() && run.compared.is_none()) {
            let unused = self.context.rules.unused(&Vec::from_iter(runs.iter().flat_map(|run| &run.findings)));
            if let Some(last) = runs.last_mut() {
                last.findings.extend(unused);
                last.conclude();
            }
        }
        crate::report::quote_sources(&mut runs);
        let report = Report::new(command, self.began.elapsed().as_secs_f64(), runs);
        let exit = if self.context.interrupt.is_cancelled() {
            Exit::Interrupted
        } else {
            self.exit.unwrap_or(Exit::from(&report))
        };
        Report { exit_code: Some(exit.code()), ..report }
    }

    pub fn finish(self, command: &str, runs: Vec<Run>) -> Result<Exit> {
        let report = self.report(command, runs);
        let written = self.output.finish(&report);
        if self.context.interrupt.is_cancelled() {
            return Ok(Exit::Interrupted);
        }
        written.map(|()| Exit::from(&report))
    }
}
