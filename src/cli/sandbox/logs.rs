//! `gatelab logs`: what a sandbox's programs have said.

use crate::cli::exit::Exit;
use crate::cli::session::interrupt;
use crate::commands::logs::{self, Source};
use crate::model::error::{Context, Result};
use crate::model::terminal::{print, print_or_fail};
use crate::project::DEFAULT_SANDBOX;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name
    #[arg(default_value = DEFAULT_SANDBOX)]
    name: String,
    /// Whose logs [default: the controller's and the proxies', or else etcd's and the API server's]
    #[arg(long, value_delimiter = ',')]
    of: Vec<Source>,
    /// Only the last lines of each
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Go on printing lines as they are written, until Ctrl-C
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    let dir = SandboxDir::named(&args.name)?;
    let provider = dir.reopen(&super::fetcher()?)?;
    dir.hide_secrets()?;
    let sources = if !args.of.is_empty() {
        args.of
    } else if dir.record()?.stack.controller && provider.is_running().await? {
        vec![Source::Controller, Source::Proxies]
    } else {
        vec![Source::Etcd, Source::ApiServer]
    };
    if args.follow {
        let mut last_title = String::new();
        let show = |title: &str, line: &str| {
            // A save may have brought another Secret.
            dir.hide_secrets()?;
            let heading = if title == last_title { String::new() } else { format!("==> {title} <==\n") };
            last_title = title.into();
            print_or_fail(format!("{heading}{line}\n")).or_environment("cannot write to standard output")
        };
        let ended = interrupt()?.run_until_cancelled(logs::follow(&sources, provider, args.tail, show)).await;
        return ended.map_or(Ok(Exit::Interrupted), |result| result.map(|()| Exit::Success));
    }
    for (title, log) in logs::find(&sources, provider.as_ref()).await? {
        let text = provider.log(&log).await?;
        let skipped = text.lines().count().saturating_sub(args.tail.unwrap_or(usize::MAX));
        let lines: String = text.split_inclusive('\n').skip(skipped).collect();
        print(format!("==> {title} <==\n{lines}"))?;
    }
    Ok(Exit::Success)
}
