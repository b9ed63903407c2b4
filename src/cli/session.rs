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
use crate::model::outcome::{Event, Report, Run};
use crate::model::stack::{Catalog, StackRequest};
use crate::project;
use crate::project::config::{Config, ProviderChoice, Timeout};
use crate::runtime::provider::existing::Existing;
use crate::runtime::provider::kind::{self, KindOptions, Unusable};
use crate::sandbox::store::{ProviderName, SandboxDir};
use crate::sandbox::{Context, Plan, SandboxTarget};

pub const DEFAULT_SANDBOX: &str = "default";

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
    /// Use a cluster of your own, which runs Envoy Gateway already
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sandbox", "keep"])]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    pub context: Option<String>,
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
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, token) = (signal(kind).or_environment("cannot hear signals")?, token.clone());
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}

impl Session {
    pub fn open(source: &SourceArgs, reports: &ReportArgs) -> Result<Self> {
        Self::open_with(source.config()?, source, reports)
    }

    /// As `open`, with other settings than those of the file that `source` names.
    pub fn open_with(config: Config, source: &SourceArgs, reports: &ReportArgs) -> Result<Self> {
        let began = Instant::now();
        let (catalog, fetcher) = (project::catalog()?, source.fetcher(&config)?);
        config.check_versions(&catalog)?;
        let output = Output::open(reports)?;
        let context = Context { fetcher, listener: output.listener(), interrupt: interrupt()?, rules: Arc::default() };
        Ok(Self { config, catalog, context, exit: None, output, began })
    }

    /// Has `--fail-on` and `allow` decide which findings fail.
    pub fn judged_by(mut self, verdict: &VerdictArgs) -> Self {
        self.context.rules = verdict.rules(&self.config).into();
        self
    }

    pub async fn plan(&self, args: &SandboxArgs, request: &StackRequest) -> Result<Plan> {
        let asked = || project::resolve(&self.catalog, request);
        let (place, stack) = match (&args.kubeconfig, &args.sandbox) {
            (Some(kubeconfig), _) => {
                let found = Existing::new(kubeconfig, args.context.as_deref()).stack(&self.catalog, request).await?;
                let place = SandboxTarget::Existing { kubeconfig: kubeconfig.clone(), context: args.context.clone() };
                (place, found)
            }
            (None, Some(name)) if !args.keep || SandboxDir::named(name)?.exists() => {
                let found = SandboxDir::named(name)?.record()?.stack;
                (SandboxTarget::Kept(name.clone()), project::running_stack(name, found, &asked()?, request)?)
            }
            (None, name) => {
                let default = args.keep && !SandboxDir::named(DEFAULT_SANDBOX)?.exists();
                let name = name.clone().or(default.then(|| DEFAULT_SANDBOX.into()));
                let stack = asked()?;
                (self.new_place(&args.new, name, args.keep).await, stack)
            }
        };
        Ok(Plan::new(stack, request.requested(), place))
    }

    pub async fn new_place(&self, args: &ProviderArgs, name: Option<String>, keep: bool) -> SandboxTarget {
        let (provider, why) = match args.provider.or(self.config.provider).unwrap_or_default() {
            ProviderChoice::Kind => (ProviderName::Kind, String::new()),
            ProviderChoice::Local => (ProviderName::Local, String::new()),
            ProviderChoice::Auto => match kind::check_engine().await {
                Ok(()) => (ProviderName::Kind, ", as a Docker engine answers".into()),
                Err(Unusable::Absent(_)) => (ProviderName::Local, ", as no Docker engine answers".into()),
                Err(Unusable::Unsuited(error)) => (ProviderName::Local, format!(", as {}", error.message)),
            },
        };
        (self.context.listener)("", Event::Note(&format!("provider: {provider}{why}")));
        SandboxTarget::New { name, provider, kind: args.kind_options(&self.config), keep }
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
        Report { exit_code: Some(exit as u8), ..report }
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
