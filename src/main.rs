//! Tests Gateway API routes and upgrades on Envoy Gateway with real traffic.

mod backend;
mod case;
mod child;
mod cli;
mod cluster;
mod commands;
mod credentials;
mod envoy_gateway;
mod error;
mod fetch;
mod finding;
mod inert;
mod k8s;
mod message;
mod outcome;
mod paths;
mod pki;
mod prepare;
mod private;
mod probes;
mod process;
mod project;
mod provider;
mod report;
mod routing;
mod sandbox;
mod scenario;
mod secrets;
mod shell;
mod snapshot;
mod source;
mod spelling;
mod stack;
mod stream;
mod stubs;
mod terminal;
mod traffic;
mod yaml;

fn main() -> std::process::ExitCode {
    process::prepare();
    provider::local::run_internal_command()
        .or_else(stubs::command::run_if_asked)
        .or_else(child::run_reaper_if_asked)
        .unwrap_or_else(cli::main)
}
