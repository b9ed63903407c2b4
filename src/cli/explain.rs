//! `gatelab explain`: where does this URL go, and why?

use http::{HeaderName, HeaderValue, Method};
use serde_json::{Value, json};
use url::{Position, Url};

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input::InputArgs;
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session};
use crate::commands::{check, explain};
use crate::model::error::{Error, Result};
use crate::model::message::{Exchange, Request, Tls};
use crate::model::secrets;
use crate::project::Target;

#[derive(clap::Args)]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running with the manifests on it, so that the next explain is quick")))]
#[group(id = "explain")]
pub struct Args {
    /// Such as https://shop.example.com/cart. Its host is never looked up: the request goes to the sandbox
    #[arg(value_parser = url)]
    url: Url,
    /// The request's method
    #[arg(long = "request", short = 'X', value_name = "METHOD", default_value = "GET")]
    method: Method,
    /// A header, as 'Name: value'; may be repeated
    #[arg(long = "header", short = 'H', value_name = "HEADER", value_parser = header)]
    headers: Vec<(String, String)>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
}

fn url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url.ok_or("expected a URL that starts with http:// or https://, before any manifest")? {
        url if url.authority().contains('@') => Err("pass credentials with -H, not in the URL"),
        url => Ok(url),
    }
}

/// As in curl, `Name;` is a header with an empty value.
fn header(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once(':').or(text.strip_suffix(';').map(|name| (name, "")));
    let pair = pair.filter(|(name, value)| name.parse::<HeaderName>().is_ok() && value.parse::<HeaderValue>().is_ok());
    pair.map(|(name, value)| (name.to_lowercase(), value.trim().into())).ok_or("expected a name, `:` and a value")
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let config = args.source.config()?;
    let named = args.input.stack(&args.stack, &config);
    if !named.wants_controller() {
        let error = Error::input("explain needs a sandbox with a controller");
        return Err(error.help("leave out --no-controller"));
    }
    args.input.require(&config)?;
    let session = Session::before_loading(config, &args.source, &args.reports)?;
    let input = args.input.input(&session.config, named, Some("explain"))?;
    let Some(mut targets) = session.load(args.input.has_pipe(), session.project(&args.sandbox).load(&input)).await?
    else {
        return Ok(Exit::Interrupted);
    };
    let Some(Target { manifests, pinned, plan }) = targets.pop().filter(|it| !it.manifests.objects.is_empty()) else {
        return Err(Error::input(check::NO_OBJECTS).help("`gatelab render` shows what could not be read"));
    };
    let Args { url, method, .. } = &args;
    let typed = json!({"url": url.as_str(), "headers": Value::from_iter(args.headers.iter().cloned())});
    secrets::hide_typed(typed);
    let path = url[Position::BeforePath..Position::AfterQuery].into();
    let exchange = Exchange::Http { method: method.to_string(), path, body: String::new() };
    let request = Request {
        headers: args.headers.clone(),
        tls: (url.scheme() == "https").then(Tls::default),
        ..Request::new(exchange, url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
    };
    let mut runs = explain::run(&session.context, &plan, manifests, &request, args.sandbox.keep).await;
    pinned.explain(&mut runs);
    session.finish("explain", runs)
}
