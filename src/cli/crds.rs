//! `gatelab crds`: the CRDs of a cluster that the user names.

use std::path::PathBuf;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::output::ReportArgs;
use super::session::Session;
use crate::commands::crds::{self, Job, Only};
use crate::model::error::{Error, Result};
use crate::model::stack::Channel;
use crate::project;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the CRDs that Envoy Gateway needs and the cluster lacks. It changes nothing
    Check(Common),
    /// Install or upgrade CRDs, if a dry run shows that all of them can be. It never deletes one
    Install {
        /// Show what would change, and stop
        #[arg(long)]
        dry_run: bool,
        /// One project's CRDs [default: both; gateway-api where that alone is given a version]
        #[arg(long, value_name = "PROJECT")]
        only: Option<Only>,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
struct Common {
    /// The cluster. It is never taken from KUBECONFIG or the home folder
    #[arg(long, value_name = "FILE", required_unless_present = "sandbox")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,
    /// A sandbox from `gatelab up`, in place of --kubeconfig; for `check` only
    #[arg(long, value_name = "NAME", conflicts_with = "kubeconfig")]
    sandbox: Option<String>,
    /// The controller's release [default: the one that runs there, else the newest that has been run]
    #[arg(long, env = "GATELAB_ENVOY_GATEWAY", value_name = "V", help_heading = "Stack")]
    envoy_gateway: Option<String>,
    /// Gateway API's release, for `install` [default: the one that the controller was built for]
    #[arg(long, env = "GATELAB_GATEWAY_API", value_name = "V|FILE|URL", help_heading = "Stack")]
    gateway_api: Option<String>,
    /// Gateway API's channel, for `install` [default: the installed one, else experimental]
    #[arg(long, env = "GATELAB_CHANNEL", help_heading = "Stack")]
    channel: Option<Channel>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let (Command::Check(common) | Command::Install { common, .. }) = &args.command;
    let session = Session::open(&common.source, &common.reports)?;
    let Common { envoy_gateway, gateway_api, channel, .. } = common;
    let named = StackArgs {
        envoy_gateway: envoy_gateway.clone(),
        gateway_api: gateway_api.clone(),
        channel: *channel,
        ..StackArgs::default()
    };
    let mut request = named.request(&session.config);
    let (name, job) = match args.command {
        Command::Check(_) => ("crds check", Job::Check),
        Command::Install { dry_run, only, .. } => {
            // Whoever names Gateway API alone does not expect the controller's CRDs to move as well.
            let implied = request.gateway_api.is_some() && request.envoy_gateway.is_none();
            ("crds install", Job::Install { dry_run, only: only.or(implied.then_some(Only::GatewayApi)) })
        }
    };
    let kubeconfig = match (&common.kubeconfig, &common.sandbox, job) {
        (Some(kubeconfig), ..) => kubeconfig.clone(),
        (None, Some(name), Job::Check) => {
            let dir = SandboxDir::named(name)?;
            request.envoy_gateway.get_or_insert(dir.record()?.stack.envoy_gateway.version.to_string());
            dir.kubeconfig()
        }
        _ => {
            return Err(Error::input("a sandbox keeps the stack that it was started with")
                .help("`gatelab upgrade` rehearses a change of CRDs; --kubeconfig names a cluster to change"));
        }
    };
    // A bad version is the user's to fix, whether or not the cluster answers.
    project::resolve(&session.catalog, &request)?;
    let own = crds::OwnCluster::connect(&kubeconfig, common.context.as_deref()).await?;
    let stack = own.complete(project::resolve(&session.catalog, &own.defaults(&session.catalog, &request))?, &request);
    let runs = own.run(&session.context, &stack, request.requested(), job).await;
    session.finish(name, runs)
}
