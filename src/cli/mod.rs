//! The command line: flags in, calls out.

mod bisect;
mod bundle;
mod cache;
mod check;
mod completions;
mod crds;
mod diff;
mod doctor;
mod exec;
mod exit;
mod explain;
mod flags;
mod init;
mod input;
mod list;
mod man;
mod matrix;
mod output;
mod record;
#[cfg(test)]
mod reference;
mod render;
mod report;
mod role;
mod run;
mod sandbox;
mod scenarios;
mod schema;
mod serve;
mod session;
mod token;
mod upgrade;
mod versions;
mod watch;

use std::process::ExitCode;

use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::model::error::{Context, Result};
use crate::model::terminal;
use crate::runtime::child;
use exit::Exit;

/// Test Gateway API routes and upgrades on Envoy Gateway, with real traffic in a throw-away cluster.
#[derive(Parser)]
#[command(name = "gatelab", version, max_term_width = 110)]
struct Cli {
    /// Show what gatelab is doing; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show which requests a change to your manifests will answer differently
    Diff(diff::Args),
    /// Put your own programs behind your manifests' gateway, with its real names, HTTPS and login
    Serve(serve::Args),
    /// Print a token that the policies of `serve` take
    Token(token::Args),
    /// Run a command of your own against a sandbox
    Exec(exec::Args),
    /// Start a sandbox, run scenarios with real traffic, and remove it
    Run(run::Args),
    /// Run scenarios, or a command, on every combination of the listed versions
    Matrix(matrix::Args),
    /// Rehearse an upgrade with your manifests, and see which phase breaks what
    Upgrade(upgrade::Args),
    /// Find the first release at which your manifests or a scenario fail
    Bisect(bisect::Args),
    /// Check or install the CRDs on a cluster of your own
    Crds(crds::Args),
    /// Print the smallest ClusterRole with which --kubeconfig can read a cluster
    Role(role::Args),
    /// Apply your own manifests, send a request for every match, and report what the stack does
    Check(check::Command),
    /// Send one request to your manifests, and show where it went and why
    Explain(explain::Args),
    /// Print the objects that `check` would use, with where each came from
    Render(render::Args),
    /// Write a scenario from what the stack does with your manifests
    Record(record::Args),
    /// Start a sandbox that stays
    Up(sandbox::up::Args),
    /// Remove a sandbox
    Down(sandbox::down::Args),
    /// Show the sandboxes and whether they are alive
    Status(sandbox::status::Args),
    /// Print the path of a sandbox's kubeconfig
    Kubeconfig(sandbox::kubeconfig::Args),
    /// Print a sandbox's logs
    Logs(sandbox::logs::Args),
    /// Open a sandbox's Gateways on the loopback
    Forward(sandbox::forward::Args),
    /// Show the built-in scenarios, or check and show your own
    List(list::Args),
    /// Write a gatelab.yaml for this repository, and a first scenario
    Init(init::Args),
    /// Print the JSON Schema of scenario files, for editors
    Schema,
    /// Check that this machine can run a stack, and say how to fix it
    Doctor(doctor::Args),
    /// List, fill or prune the cache of downloads
    Cache(cache::Args),
    /// Merge saved JSON reports and draw them again
    Report(report::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the manual page, for `man -l -`
    Man,
    /// Show the releases and what goes with what, or add newer ones
    Versions(versions::Args),
}

async fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Diff(args) => diff::run(args).await,
        Command::Serve(args) => serve::run(args).await,
        Command::Token(args) => token::run(args).await,
        Command::Exec(args) => exec::run(args).await,
        Command::Run(args) => run::run(args).await,
        Command::Matrix(args) => matrix::run(args).await,
        Command::Upgrade(args) => upgrade::run(args).await,
        Command::Bisect(args) => bisect::run(args).await,
        Command::Crds(args) => crds::run(args).await,
        Command::Role(args) => role::run(args).await,
        Command::Check(args) => check::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Render(args) => render::run(args).await,
        Command::Record(args) => record::run(args).await,
        Command::Up(args) => sandbox::up::run(args).await,
        Command::Down(args) => sandbox::down::run(args).await,
        Command::Status(args) => sandbox::status::run(args).await,
        Command::Kubeconfig(args) => sandbox::kubeconfig::run(args).await,
        Command::Logs(args) => sandbox::logs::run(args).await,
        Command::Forward(args) => sandbox::forward::run(args).await,
        Command::List(args) => list::run(args).await,
        Command::Init(args) => init::run(args).await,
        Command::Schema => schema::run().await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Cache(args) => cache::run(args).await,
        Command::Report(args) => report::run(args).await,
        Command::Completions(args) => completions::run(args).await,
        Command::Man => man::run().await,
        Command::Versions(args) => versions::run(args).await,
    }
}

/// CI systems pass an input that was left out as an empty variable.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |arg: &Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command.mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg }).mut_subcommands(without_empty_variables)
}

pub fn main() -> ExitCode {
    let matches = without_empty_variables(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    crate::runtime::traffic::tls::install_provider();
    let level = ["off", "gatelab=debug", "gatelab=trace"][usize::from(cli.verbose.min(2))];
    let tracing = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(level)).with_writer(|| terminal::Log);
    tracing.with_ansi(console::colors_enabled_stderr()).log_internal_errors(false).init();
    let runtime = tokio::runtime::Runtime::new().or_environment("cannot start");
    child::remove_abandoned_scratch();
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli.command));
        runtime.shutdown_background();
        result
    });
    child::dismiss_reaper();
    exit::code(result)
}
