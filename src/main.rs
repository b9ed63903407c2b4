//! Tests Gateway API routes and upgrades on Envoy Gateway with real traffic.

mod backend;
mod cli;
mod cluster;
mod echo;
mod envoy;
mod error;
mod fetch;
mod manifest;
mod object;
mod outcome;
mod pki;
mod private;
mod probe;
mod provider;
mod report;
mod runner;
mod scenario;
mod shell;
mod stack;
mod stream;
mod yaml;

fn main() -> std::process::ExitCode {
    provider::local::run_internal_command().unwrap_or_else(cli::main)
}
