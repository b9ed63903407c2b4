//! Tests Gateway API routes and upgrades on Envoy Gateway with real traffic.

mod analysis;
mod cli;
mod commands;
mod fetch;
mod model;
mod project;
mod report;
mod runtime;
mod sandbox;
mod scenario;
mod source;

use runtime::{child, process, provider, stubs};

fn main() -> std::process::ExitCode {
    process::prepare();
    provider::local::run_internal_command()
        .or_else(stubs::command::run_if_asked)
        .or_else(child::run_reaper_if_asked)
        .unwrap_or_else(cli::main)
}
