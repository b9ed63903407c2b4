//! `gatelab doctor`: whether this machine can run a stack, and how to fix it if not.

use std::fmt::Write;
use std::path::PathBuf;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use crate::fetch::{Fetcher, Program};
use crate::model::error::Result;
use crate::model::stack::Stack;
use crate::model::terminal::print;
use crate::project;
use crate::project::config::ProviderChoice;
use crate::runtime::provider::{kind, local};

#[derive(clap::Args)]
pub struct Args {
    /// The provider that has to work [default: auto]
    #[arg(long, env = "GATELAB_PROVIDER")]
    provider: Option<ProviderChoice>,
    /// The kind node image to look for, in place of the catalog's
    #[arg(long, env = "GATELAB_NODE_IMAGE", value_name = "IMAGE")]
    node_image: Option<String>,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let config = args.source.config()?;
    let stack = project::resolve(&project::catalog_for(&args.source.fetcher(&config)?)?, &args.stack.request(&config))?;
    let fetcher = args.source.fetcher(&config)?;
    let cached = SourceArgs { offline: Some(true), ..args.source.clone() }.fetcher(&config)?;
    let programs = Programs { cached, offline: fetcher.offline() };
    let node_image = args.node_image.as_deref().or(config.node_image.as_deref());
    let choice = args.provider.or(config.provider).unwrap_or_default();
    let on_kind = match choice {
        ProviderChoice::Auto => kind::check_engine().await.is_ok(),
        choice => choice == ProviderChoice::Kind,
    };

    let mut text = String::new();
    let mut ready = section(&mut text, "Downloads", downloads(&stack, &fetcher).await);
    if choice != ProviderChoice::Local {
        let mut results = kind::checks::examine(&stack, node_image, fetcher.offline()).await;
        results.push(programs.describe(Program::Kind, kind::program(&stack, &programs.cached).await));
        ready &= section(&mut text, "The kind provider", results) || !on_kind;
        if on_kind && let Some(advice) = kind::checks::inotify_advice() {
            let _ = writeln!(text, "  note     {advice}");
        }
    }
    if !on_kind {
        ready &= section(&mut text, "The local provider", local_needs(&stack, &programs).await);
    }
    let provider = if on_kind { "kind" } else { "local" };
    let verdict = if ready { "can run" } else { "cannot yet run" };
    print(format!("{text}\ngatelab {verdict} {} on the {provider} provider.\n", stack.id()))?;
    Ok(if ready { Exit::Success } else { Exit::Environment })
}

/// Appends a section to `text`, and returns whether all of its checks passed.
fn section(text: &mut String, title: &str, results: Vec<Result<String>>) -> bool {
    let _ = writeln!(text, "{title}");
    for result in &results {
        let _ = match result {
            Ok(found) => writeln!(text, "  ok       {found}"),
            Err(error) => writeln!(text, "  problem  {}", error.to_string().replace('\n', "\n           ")),
        };
    }
    results.iter().all(Result::is_ok)
}

/// Whether a download works is found out only by making it. It stays in the cache for the first run.
async fn downloads(stack: &Stack, fetcher: &Fetcher) -> Vec<Result<String>> {
    let root = fetcher.cache().root().display();
    let cache = if fetcher.cache().is_read_only() {
        format!("the cache {root} is read-only, so it has to hold all that a run needs")
    } else {
        format!("the cache is {root}")
    };
    vec![Ok(cache), fetcher.manifests(stack).await.map(|_| "the CRDs and install.yaml are available".into())]
}

/// Programs are large, so they are looked for and not downloaded.
struct Programs {
    cached: Fetcher,
    offline: bool,
}

impl Programs {
    fn describe(&self, program: Program, found: Result<PathBuf>) -> Result<String> {
        match found {
            Ok(path) => Ok(format!("{program} is {}", path.display())),
            Err(error) if self.offline => Err(error),
            Err(_) => Ok(format!("the first run will download {program}")),
        }
    }
}

async fn local_needs(stack: &Stack, programs: &Programs) -> Vec<Result<String>> {
    let mut results = Vec::new();
    for program in [Program::Etcd, Program::KubeApiserver] {
        let found = programs.cached.kubernetes_program(program, &stack.kubernetes).await;
        results.push(programs.describe(program, found.map(|found| found.path)));
    }
    if stack.controller {
        let release = &stack.envoy_gateway;
        for (program, version) in [(Program::EnvoyGateway, &release.version), (Program::Envoy, &release.envoy)] {
            let found = programs.cached.program(program, version).await;
            results.push(programs.describe(program, found.map(|found| found.path)));
        }
        results.push(local::check_namespaces().await.map(|()| "private namespaces can be made".into()));
    }
    results
}
