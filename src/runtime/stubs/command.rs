//! `gatelab stubs`, the hidden command that the stand-in servers' pod runs.

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;

use tokio::io::BufReader;
use tokio::net::TcpListener;

use super::{OwnNetwork, Server, control, dns};
use crate::model::error::{Context, Result};

pub const NAME: &str = "stubs";

/// On the loopback, where only a port-forward reaches it.
pub const CONTROL_PORT: u16 = 3009;

/// Serves until it is killed, if that is what this process was started for.
pub fn run_if_asked() -> Option<ExitCode> {
    if !std::env::args_os().skip(1).eq([NAME]) {
        return None;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let Err(error) = runtime.or_environment("cannot start").and_then(|runtime| runtime.block_on(serve()));
    eprintln!("{error}");
    Some(ExitCode::from(3))
}

async fn serve() -> Result<std::convert::Infallible> {
    dns::start().await.or_environment("cannot serve DNS; this command is for gatelab's own pod in a kind cluster")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, CONTROL_PORT)).await.or_environment("cannot listen")?;
    let server = Arc::new(Server::new(OwnNetwork));
    loop {
        let (stream, _) = listener.accept().await.or_environment("cannot take a connection")?;
        let server = server.clone();
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let mut channel = BufReader::new(stream);
            server.answer(control::receive(&mut channel).await?, channel).await
        });
    }
}
