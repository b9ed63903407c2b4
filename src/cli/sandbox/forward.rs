//! `gatelab forward`: a sandbox's Gateways on ports of the loopback, until Ctrl-C.

use std::time::Duration;

use crate::cli::exit::Exit;
use crate::cli::session::interrupt;
use crate::commands::forward::{self, PortPair};
use crate::model::error::Result;
use crate::model::terminal::print;
use crate::project::DEFAULT_SANDBOX;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name
    #[arg(default_value = DEFAULT_SANDBOX)]
    name: String,
    /// The Gateway whose ports to forward [default: every Gateway]
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    gateway: Option<String>,
    /// A listener's port, such as 80 or 8080:80 [default: every listener, each on a free port]
    #[arg(long, value_name = "[LOCAL:]PORT", value_parser = port_pair)]
    port: Vec<PortPair>,
}

fn port_pair(text: &str) -> Result<PortPair, std::num::ParseIntError> {
    Ok(match text.split_once(':') {
        Some((local, listener)) => PortPair { local: Some(local.parse()?), listener: listener.parse()? },
        None => PortPair { local: None, listener: text.parse()? },
    })
}

pub async fn run(args: Args) -> Result<Exit> {
    let dir = SandboxDir::named(&args.name)?;
    let fetcher = super::fetcher()?;
    let serve = async {
        let forwards = forward::open(dir.running(&fetcher).await?, args.gateway.as_deref(), &args.port).await?;
        for forward in forwards {
            print(format!("127.0.0.1:{} -> {}:{}\n", forward.local, forward.gateway, forward.listener))?;
        }
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            dir.running(&fetcher).await?;
        }
    };
    interrupt()?.run_until_cancelled(serve).await.unwrap_or(Ok(Exit::Interrupted))
}
