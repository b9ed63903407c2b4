//! `gatelab completions`: a shell's completion script.

use clap::CommandFactory;
use clap_complete::Shell;

use super::exit::Exit;
use super::{Cli, output};
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "gatelab", &mut script);
    output::print(String::from_utf8_lossy(&script))?;
    Ok(Exit::Held)
}
