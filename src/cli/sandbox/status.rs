//! `gatelab status`: which sandboxes there are, and whether they are alive.

use comfy_table::{Table, presets};

use crate::cli::exit::Exit;
use crate::model::error::{ErrorKind, Result};
use crate::model::terminal::print;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
pub struct Args {
    /// The sandbox's name; the exit code then says whether it is running [default: list them all]
    name: Option<String>,
}

const RUNNING: &str = "running";

pub async fn run(args: Args) -> Result<Exit> {
    let sandboxes = match &args.name {
        Some(name) => vec![SandboxDir::named(name)?],
        None => SandboxDir::all()?,
    };
    if sandboxes.is_empty() {
        print("there is no sandbox; `gatelab up` starts one\n")?;
        return Ok(Exit::Success);
    }
    let mut advice = String::new();
    let mut all_running = true;
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["NAME", "STATE", "PROVIDER", "KUBERNETES", "GATEWAY API", "ENVOY GATEWAY"]);
    for dir in &sandboxes {
        let record = dir.record()?;
        let state = state(dir).await?;
        let stack = &record.stack;
        let has_only_crds = !stack.controller && !stack.lacks_envoy_gateway;
        all_running &= state == RUNNING;
        if ![RUNNING, "starting"].contains(&state) {
            advice += &format!("`gatelab logs {0}` may say why, and `gatelab down {0}` clears it\n", dir.name);
        }
        table.add_row([
            dir.name.clone(),
            state.into(),
            record.provider.to_string(),
            stack.kubernetes.version.to_string(),
            format!("{} {}", stack.gateway_api, stack.channel),
            format!("{}{}", stack.envoy_gateway_release(), if has_only_crds { " (CRDs only)" } else { "" }),
        ]);
    }
    print(format!("{}\n{advice}", table.trim_fmt()))?;
    Ok(if all_running || args.name.is_none() { Exit::Success } else { Exit::Environment })
}

async fn state(dir: &SandboxDir) -> Result<&'static str> {
    let provider = dir.reopen(&super::fetcher()?)?;
    if !dir.record()?.kept && !dir.is_abandoned() && !dir.kubeconfig().exists() {
        return Ok("starting");
    }
    let health = async {
        provider.attach().await?;
        provider.check_health().await
    };
    Ok(match provider.is_running().await {
        Err(_) => "unreachable",
        Ok(false) => "dead",
        Ok(true) if dir.is_abandoned() => "abandoned",
        Ok(true) => match health.await {
            Ok(()) => RUNNING,
            Err(error) if error.kind == ErrorKind::Stack => "controller dead",
            Err(_) => "dead",
        },
    })
}
