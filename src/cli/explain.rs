//! `gatelab explain`: where does this URL go, and why?

use http::{HeaderName, HeaderValue, Method};
use serde_json::{Value, json};
use url::{Position, Url};

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input::{self, InputArgs};
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session};
use crate::commands::explain;
use crate::model::error::{Error, Result};
use crate::model::message::{Exchange, Request, Tls};
use crate::model::secrets;

#[derive(clap::Args)]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running with the manifests on it, so that the next explain is quick")))]
#[command(mut_arg("kubeconfig", |argument| argument.hide(true)), mut_arg("context", |argument| argument.hide(true)))]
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
    let named = args.stack.request(&config);
    if args.sandbox.kubeconfig.is_some() || named.no_controller {
        let error = Error::input("explain needs a sandbox with a controller");
        return Err(error.help("leave out --kubeconfig and --no-controller"));
    }
    args.input.require(&config)?;
    let mut clusters = args.input.read(&args.source.fetcher(&config)?, &named).await?;
    input::require_one(&clusters, "explain")?;
    let Some(cluster) = clusters.pop().filter(|cluster| !cluster.manifests.objects.is_empty()) else {
        let error = Error::input("the manifests hold no object of Gateway API or Envoy Gateway");
        return Err(error.help("`gatelab render` shows what could not be read"));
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
    let session = Session::open(&args.source, &args.reports)?;
    let pinned = input::stack_for(&cluster, &named, &session, &args.sandbox)?;
    let plan = session.plan(&args.sandbox, &pinned.request).await?.for_cluster(&cluster.name);
    let mut runs = explain::run(&session.context, &plan, cluster.manifests.into(), &request, args.sandbox.keep).await;
    pinned.explain(&mut runs);
    session.finish("explain", runs)
}
