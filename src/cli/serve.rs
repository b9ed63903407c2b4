//! `gatelab serve`: the user's own programs behind the manifests' gateway.

use std::net::IpAddr;
use std::path::PathBuf;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input::InputArgs;
use super::output::{ReportArgs, stdout_screen};
use super::session::{ProviderArgs, SandboxArgs, Session};
use crate::commands::serve::{KEY_SET, Options, Serve, Update};
use crate::commands::watch::{ConfigFile, Files};
use crate::model::error::{Context, Result};
use crate::model::mapping::Mapping;
use crate::model::terminal::{print, print_drawn};
use crate::project::DEFAULT_SANDBOX;
use crate::report::serving;
use crate::runtime::browser;
use crate::sandbox::store::SandboxDir;

#[derive(clap::Args)]
#[group(id = "serve")]
pub struct Args {
    /// Send a Service's traffic to a program of yours, as in web=3000; may be repeated
    #[arg(long, value_name = "SERVICE[:PORT]=[HOST:]PORT")]
    to: Vec<Mapping>,
    /// Start a browser with a profile of its own, which uses the proxy and trusts the sandbox
    #[arg(long)]
    open: bool,
    /// The browser for --open, which has to take Chromium's flags [default: Chrome, Chromium, Edge or Brave]
    #[arg(long, env = "GATELAB_BROWSER", value_name = "PROGRAM")]
    browser: Option<PathBuf>,
    /// The port of the proxy and the page, on the loopback [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// The address that requests seem to come from, for address lists and rate limits [default: 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    from: Option<IpAddr>,
    /// The Gateway that serves a host which several have [default: the first]
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    gateway: Option<String>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    /// The sandbox to use. If it is not running, it is started, and removed at the end
    #[arg(long, value_name = "NAME", default_value = DEFAULT_SANDBOX)]
    sandbox: String,
    /// Leave a sandbox that this command starts running, so that the next start is quick
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let config = args.source.config()?;
    args.input.require(&config)?;
    let files = Files::named("serve", &args.input.paths(&config))?;
    let dir = SandboxDir::named(&args.sandbox)?;
    let options = Options {
        sandbox: args.sandbox.clone(),
        mappings: args.to,
        config_file: ConfigFile { first: config, named: args.source.config.clone() },
        port: args.port.unwrap_or_default(),
        gateway: args.gateway,
        client: args.from,
        browser: args.open.then(|| browser::find(args.browser.as_deref())).transpose()?,
    };
    let session = Session::open(&args.source, &ReportArgs::default())?;
    let input = args.input.input(&session.config, args.input.stack(&args.stack, &session.config), Some("serve"))?;
    // What a killed run left is no sandbox to serve on.
    dir.remove_if_abandoned(&session.context.fetcher).await;
    let place = SandboxArgs { new: args.provider, sandbox: dir.exists().then_some(args.sandbox), keep: args.keep };
    let screen = |update: Update<'_>| show(&update, &dir);
    let serve = Serve {
        context: &session.context,
        project: &session.project(&place),
        input: &input,
        options: &options,
        screen: &screen,
    };
    let runs = Box::pin(serve.run(files)).await?;
    if session.context.interrupt.is_cancelled() { Ok(Exit::Interrupted) } else { session.finish("serve", runs) }
}

fn show(update: &Update<'_>, dir: &SandboxDir) -> Result<()> {
    match update {
        Update::Sites(sites) => print(serving::sites(sites)),
        Update::Ready { page } => print(format!(
            "\npage and proxy  {page}\nkey set         {page}{KEY_SET}\nCA              {}\n\
             other clients   gatelab exec --sandbox {} -- COMMAND\n\nwaiting for requests and saves (Ctrl-C to stop)",
            dir.ca_file().display(),
            dir.name
        )),
        Update::News(news) => print(format!("{} {news}", jiff::Zoned::now().strftime("%H:%M:%S"))),
        Update::Problem(problem) => print(problem),
        Update::Request(trace) => {
            print_drawn(&serving::request(trace, stdout_screen())).or_environment("cannot write to standard output")
        }
    }
}
