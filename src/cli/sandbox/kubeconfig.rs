//! `gatelab kubeconfig`: how kubectl reaches a sandbox.

use crate::cli::exit::Exit;
use crate::model::error::{Context, Result};
use crate::model::terminal::print_document;
use crate::project::DEFAULT_SANDBOX;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name
    #[arg(default_value = DEFAULT_SANDBOX)]
    name: String,
    /// Print the file, credentials included, in place of its path
    #[arg(long)]
    contents: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let dir = SandboxDir::named(&args.name)?;
    dir.running(&super::fetcher()?).await?;
    let path = dir.kubeconfig();
    let contents = std::fs::read_to_string(&path).or_environment(format!("cannot read {}", path.display()))?;
    print_document(format!(
        "{}\n",
        if args.contents { contents.trim_end().into() } else { path.display().to_string() }
    ))?;
    Ok(Exit::Success)
}
