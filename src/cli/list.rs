//! `gatelab list`: the scenarios that `run` would take. It checks their files and starts nothing.

use super::exit::Exit;
use super::flags::SourceArgs;
use super::session::unless_interrupted;
use crate::model::error::Result;
use crate::model::inert::printable;
use crate::model::terminal::print;
use crate::scenario::Scenario;
use crate::{project, scenario};

#[derive(clap::Args)]
pub struct Args {
    /// Built-in suites, scenario files or folders [default: every built-in suite]
    #[arg(value_name = "SUITE|FILE|DIR")]
    targets: Vec<String>,
    /// Only scenarios with this text in their suite, name or file name
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut scenarios = scenario::load(&args.targets, args.filter.as_deref())?;
    // Steps are checked against the manifests that they name.
    if scenarios.iter().any(|scenario| scenario.manifests.is_some()) {
        let config = args.source.config()?;
        let fetcher = args.source.fetcher(&config)?;
        let named = config.request();
        if unless_interrupted(false, project::read_for_scenarios(&mut scenarios, &fetcher, &named)).await?.is_none() {
            return Ok(Exit::Interrupted);
        }
    }
    let width = scenarios.iter().map(|scenario| scenario.id().chars().count()).max().unwrap_or_default();
    let row =
        |scenario: &Scenario| printable(&format!("{:width$}  {}", scenario.id(), scenario.name)).replace('\n', r"\n");
    print(scenarios.iter().map(row).collect::<Vec<_>>().join("\n"))?;
    Ok(Exit::Success)
}
