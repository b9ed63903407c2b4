//! `gatelab down`: removes sandboxes, running or dead.

use crate::cli::exit::Exit;
use crate::cli::output::print;
use crate::cli::session::DEFAULT_SANDBOX;
use crate::error::Result;
use crate::runner::sandbox::store::Slot;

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
        Some(name) => vec![Slot::named(name)?],
        None => Slot::all()?,
    };
    let named = args.name.as_deref().unwrap_or(DEFAULT_SANDBOX);
    slots.retain(|slot| slot.exists() && (args.all || slot.name == named || slot.is_abandoned()));
    if slots.is_empty() {
        let none = if args.all { "there is no sandbox".into() } else { format!("there is no sandbox named {named}") };
        print(format!("{none}\n"))?;
    }
    let mut result = Ok(Exit::Held);
    for slot in slots {
        let removed = async { slot.remove(slot.reopen(&super::fetcher()?)?.as_ref()).await }.await;
        result = result.and(removed.and_then(|()| print(format!("removed {}\n", slot.name))).map(|()| Exit::Held));
    }
    result
}
