//! `gatelab completions`: a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use super::exit::Exit;
use crate::model::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "gatelab", &mut script);
    crate::model::terminal::print_document(String::from_utf8_lossy(&script))?;
    Ok(Exit::Success)
}
