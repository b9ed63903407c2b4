//! Tests Gateway API routes and upgrades on Envoy Gateway with real traffic.

mod backend;
mod cli;
mod cluster;
mod echo;
mod error;
mod fetch;
mod object;
mod outcome;
mod pki;
mod probe;
mod provider;
mod report;
mod scenario;
mod stack;
mod stream;
mod yaml;

fn main() -> std::process::ExitCode {
    cli::main()
}
