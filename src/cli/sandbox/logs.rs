//! `gatelab logs`: what a sandbox's programs have said.

use crate::cli::exit::Exit;
use crate::model::error::Result;
use crate::model::terminal::print;
use crate::project::DEFAULT_SANDBOX;
use crate::runtime::provider::{Log, PROXY_SELECTOR, PodRef, Provider};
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
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Source {
    Controller,
    Proxies,
    ApiServer,
    Etcd,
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
    for source in sources {
        for (title, log) in logs(source, provider.as_ref()).await? {
            let text = provider.log(&log).await?;
            let skipped = text.lines().count().saturating_sub(args.tail.unwrap_or(usize::MAX));
            let lines: String = text.split_inclusive('\n').skip(skipped).collect();
            print(format!("==> {title} <==\n{lines}"))?;
        }
    }
    Ok(Exit::Success)
}

async fn logs(source: Source, provider: &dyn Provider) -> Result<Vec<(String, Log)>> {
    let cluster = provider.attach().await?;
    Ok(match source {
        Source::Controller => vec![("controller".into(), Log::Controller)],
        Source::ApiServer => vec![("api-server".into(), Log::ApiServer)],
        Source::Etcd => vec![("etcd".into(), Log::Etcd)],
        Source::Proxies => {
            let pods = cluster.list("v1", "Pod", "", PROXY_SELECTOR).await?;
            pods.iter().map(PodRef::of).map(|pod| (pod.name.clone(), Log::Proxy(pod))).collect()
        }
    })
}
