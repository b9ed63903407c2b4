//! `gatelab list`: the scenarios that `run` would take. It checks their files and starts nothing.

use super::exit::Exit;
use super::flags::SourceArgs;
use crate::model::error::Result;
use crate::model::inert::printable;
use crate::model::terminal::print;
use crate::scenario::Scenario;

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
    let (scenarios, _) =
        super::scenarios::load(&args.targets, args.filter.as_deref(), &args.source, &Default::default()).await?;
    let width = scenarios.iter().map(|scenario| scenario.id().chars().count()).max().unwrap_or_default();
    let row =
        |scenario: &Scenario| printable(&format!("{:width$}  {}", scenario.id(), scenario.name)).replace('\n', r"\n");
    print(scenarios.iter().map(row).collect::<Vec<_>>().join("\n"))?;
    Ok(Exit::Held)
}
