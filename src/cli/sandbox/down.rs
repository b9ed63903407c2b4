//! `gatelab down`: removes sandboxes, running or dead.

use crate::cli::exit::Exit;
use crate::model::error::Result;
use crate::model::terminal::print;
use crate::project::DEFAULT_SANDBOX;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name [default: `default`, and whatever killed runs have left]
    name: Option<String>,
    /// Remove every sandbox
    #[arg(long, conflicts_with = "name")]
    all: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut slots = match &args.name {
        Some(name) => vec![SandboxDir::named(name)?],
        None => SandboxDir::all()?,
    };
    let named = args.name.as_deref().unwrap_or(DEFAULT_SANDBOX);
    slots.retain(|dir| dir.exists() && (args.all || dir.name == named || dir.is_abandoned()));
    if slots.is_empty() {
        let none = if args.all { "there is no sandbox".into() } else { format!("there is no sandbox named {named}") };
        print(format!("{none}\n"))?;
    }
    let mut result = Ok(Exit::Success);
    for dir in slots {
        let removed = async { dir.remove(dir.reopen(&super::fetcher()?)?.as_ref()).await }.await;
        result = result.and(removed.and_then(|()| print(format!("removed {}\n", dir.name))).map(|()| Exit::Success));
    }
    result
}
