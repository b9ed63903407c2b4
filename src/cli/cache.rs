//! `gatelab cache`: what has been downloaded, added or saved.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{HumanBytes, HumanDuration};

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input::InputArgs;
use super::session::{ProviderArgs, interrupt};
use crate::fetch::{Cache, Entry, Fetcher, Origin, Program};
use crate::model::error::Result;
use crate::model::finding::Code;
use crate::model::stack::{Stack, Version};
use crate::model::terminal::{print, tell};
use crate::project;
use crate::project::config::{Config, ProviderChoice};
use crate::runtime::provider::kind::{self, Kind, Unusable};
use crate::source::Cluster;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every entry with its size (the default)
    List,
    /// Download what a stack and a repository's charts need, so that they run with --offline
    Fetch(Box<FetchArgs>),
    /// Take a program that you built, in place of a download
    Add {
        /// Which program it is
        program: Program,
        /// The release that it is; for etcd, the version of Kubernetes that it goes with
        version: Version,
        /// The executable, which is copied into the cache
        file: PathBuf,
    },
    /// Remove downloads, saved etcd data and damaged entries; programs that you added stay
    Prune {
        /// Keep sound entries that were stored more recently than this, such as 30d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
        /// Also remove the programs that you added
        #[arg(long)]
        all: bool,
    },
}

#[derive(clap::Args)]
struct FetchArgs {
    /// Also make a kind node image that holds the stack's images, from which its clusters then start
    #[arg(long)]
    preload: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    let cache = Cache::locate()?;
    let work = async {
        match args.action.unwrap_or(Action::List) {
            Action::List => list(&cache),
            Action::Fetch(args) => fetch(*args).await,
            Action::Add { program, version, file } => {
                if cache.add(program, &version, &file).await? {
                    print(format!("added {program} {version}"))
                } else {
                    print(format!("{program} {version} is in the cache already"))
                }
            }
            Action::Prune { older_than, all } => prune(&cache, older_than.unwrap_or_default(), all),
        }
    };
    unless_interrupted(work).await
}

/// Ends downloads at a signal by dropping them, which removes their unfinished files.
pub async fn unless_interrupted(work: impl Future<Output = Result<()>>) -> Result<Exit> {
    interrupt()?.run_until_cancelled(work).await.map_or(Ok(Exit::Interrupted), |done| done.map(|()| Exit::Success))
}

/// Every entry, with a word for where it came from. A program with no seal was put there by hand.
fn contents(cache: &Cache) -> Vec<(Entry, &'static str)> {
    let mut contents = Vec::new();
    for folder in ["manifests", "charts", "sources"] {
        contents.extend(cache.entries(folder).into_iter().map(|entry| (entry, "downloaded")));
    }
    for entry in cache.entries("programs") {
        let origin = if matches!(entry.origin(), None | Some(Origin::Added(_))) { ADDED } else { "downloaded" };
        contents.push((entry, origin));
    }
    // Rendered output is thousands of small files, so the whole folder is one entry.
    let rendered = cache.items("").into_iter().filter(|entry| entry.name() == "rendered");
    let saved = cache.items("snapshots").into_iter().chain(cache.items("git")).chain(rendered);
    contents.extend(saved.map(|entry| (entry, SAVED)));
    contents.extend(cache.abandoned().into_iter().map(|entry| (entry, "unfinished")));
    contents
}

const ADDED: &str = "added";
const SAVED: &str = "saved";

fn list(cache: &Cache) -> Result<()> {
    let contents = contents(cache);
    let width = contents.iter().map(|(entry, _)| entry.name().len()).max().unwrap_or_default();
    let mut text = String::new();
    let mut total = 0;
    for (entry, origin) in &contents {
        let name = entry.name();
        let size = entry.size();
        let age = HumanDuration(entry.age());
        let damaged = if *origin != SAVED && entry.looks_damaged() { ", damaged" } else { "" };
        let source = match entry.origin() {
            Some(Origin::Mirror(mirror)) => format!(" from {mirror}"),
            Some(Origin::Downloaded) if name.starts_with("programs/") => " from an unrecorded source, not used".into(),
            _ => String::new(),
        };
        text += &format!("{name:width$}  {:>11}  {origin} {age} ago{source}{damaged}\n", HumanBytes(size).to_string());
        total += size;
    }
    print(format!("{text}{} in {}\n", HumanBytes(total), cache.root().display()))
}

fn prune(cache: &Cache, older_than: Duration, all: bool) -> Result<()> {
    let mut text = String::new();
    let mut freed = 0;
    let mut kept = 0;
    for (entry, origin) in contents(cache) {
        let is_due = entry.age() >= older_than && (all || origin != ADDED);
        if is_due || (origin != SAVED && entry.is_damaged()) {
            freed += entry.size();
            entry.remove()?;
            text += &format!("removed {}{}\n", entry.name(), if is_due { "" } else { " (damaged)" });
        } else if origin == ADDED && !all {
            kept += 1;
        }
    }
    let kept =
        if kept == 0 { String::new() } else { format!("; kept {kept} that you added (--all removes those too)") };
    print(format!("{text}freed {}{kept}\n", HumanBytes(freed)))
}

async fn fetch(mut args: FetchArgs) -> Result<()> {
    let config = args.source.config()?;
    // The manifests may be made by a later step, and the stack can be fetched without them.
    if let Err(error) = args.input.default_to(&config) {
        tell(format!("warning: {}, so no charts are fetched", error.message));
    }
    let named = args.stack.request(&config);
    let fetcher = args.source.fetcher(&config)?;
    let catalog = project::catalog_for(&fetcher)?;
    let clusters = if args.input.is_empty() {
        vec![Cluster::default()]
    } else {
        args.input.read(&config, &fetcher, &named).await?
    };
    let mut stacks = Vec::new();
    for cluster in &clusters {
        let unread = cluster.manifests.findings.iter().filter(|finding| finding.code == Code::NotRendered);
        for finding in unread {
            tell(format!("warning: {}", finding.message.replace(char::is_control, " ")));
        }
        let mut releases = project::Releases::new(&catalog, &cluster.pins);
        releases.add_pinned(&fetcher, &named).await?;
        let pinned = project::Pinned::new(&releases.catalog, &named, &cluster.pins)?;
        let stack = project::resolve(&releases.catalog, &pinned.request)?;
        if !stacks.contains(&stack) {
            stacks.push(stack);
        }
    }
    for stack in stacks {
        fetch_stack(&args, &config, fetcher.clone(), stack).await?;
    }
    Ok(())
}

async fn fetch_stack(args: &FetchArgs, config: &Config, fetcher: Fetcher, stack: Stack) -> Result<()> {
    fetcher.manifests(&stack).await?;
    let controller = &stack.envoy_gateway;
    let bundle = &stack.gateway_api;
    print(format!("manifests of Gateway API {bundle} {} and Envoy Gateway {}\n", stack.channel, controller.version))?;

    // The local provider's programs are fetched for `auto` too, since the engine may be down when they are needed.
    let provider = args.provider.provider.or(config.provider).unwrap_or_default();
    let provider = if args.preload { ProviderChoice::Kind } else { provider };
    if provider != ProviderChoice::Kind {
        fetch_for_local(&fetcher, &stack).await?;
    }
    if provider == ProviderChoice::Local {
        return Ok(());
    }
    let engine = kind::check_engine().await;
    if engine.is_ok() || provider == ProviderChoice::Kind {
        print(format!("kind at {}", kind::program(&stack, &fetcher).await?.display()))?;
        if matches!(engine, Err(Unusable::Absent(_))) && !args.preload {
            return print("no images, as no Docker engine answers");
        }
        let options = args.provider.kind_options(config);
        print(Kind::new("", Path::new(""), options, fetcher)?.pull_images(&stack, args.preload).await?.join("\n"))?;
    }
    Ok(())
}

async fn fetch_for_local(fetcher: &Fetcher, stack: &Stack) -> Result<()> {
    for program in [Program::Etcd, Program::KubeApiserver] {
        print(format!("{program} {}", fetcher.kubernetes_program(program, &stack.kubernetes).await?.version))?;
    }
    if stack.controller && cfg!(target_os = "linux") {
        let release = &stack.envoy_gateway;
        for (program, version) in [(Program::EnvoyGateway, &release.version), (Program::Envoy, &release.envoy)] {
            print(format!("{program} {}", fetcher.program(program, version).await?.version))?;
        }
    }
    Ok(())
}
