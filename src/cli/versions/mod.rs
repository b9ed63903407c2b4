//! `gatelab versions`: shows the catalog, and adds to it.

mod table;

use std::path::PathBuf;

use url::Url;

use super::cache::unless_interrupted;
use super::exit::Exit;
use super::flags::SourceArgs;
use crate::commands::versions::CatalogEditor;
use crate::fetch::GitHub;
use crate::model::error::{Error, Result};
use crate::model::stack::{Project, Version};
use crate::model::terminal::print;
use crate::project;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the catalog as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Download a release, check it, and record it with its checksum in your own catalog
    Add(AddArgs),
    /// Add every release of Envoy Gateway and Gateway API that is newer than the catalog's
    Update(UpdateArgs),
}

#[derive(clap::Args)]
struct AddArgs {
    /// Whose release it is
    project: Project,
    /// The release's tag, such as 1.11.0 or v1.11.0-rc.1
    version: Version,
    /// For Kubernetes, kind's image of it, best with its digest [default: kindest/node:VERSION]
    #[arg(long, value_name = "IMAGE")]
    node_image: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(clap::Args)]
struct UpdateArgs {
    /// Only list the new releases
    #[arg(long)]
    dry_run: bool,
    /// Also take release candidates
    #[arg(long)]
    prereleases: bool,
    /// Update this catalog, such as gatelab's own catalog.yaml, instead of yours
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// GitHub's API. GITHUB_TOKEN, if it is set, goes to this server and no other
    #[arg(long, env = "GATELAB_GITHUB_API", value_name = "URL", default_value = "https://api.github.com")]
    api: Url,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<Exit> {
    match args.action {
        Some(Action::Add(args)) => unless_interrupted(add(args)).await,
        Some(Action::Update(args)) => unless_interrupted(update(args)).await,
        None if args.json => print(format!("{:#}\n", serde_json::json!(project::catalog()?))).map(|()| Exit::Success),
        None => {
            let added = project::read_catalog(&project::overlay_path()?)?;
            print(table::draw(&project::catalog()?, &added)?).map(|()| Exit::Success)
        }
    }
}

async fn add(args: AddArgs) -> Result<()> {
    let AddArgs { project, version, node_image, source } = args;
    if node_image.is_some() && project != Project::Kubernetes {
        return Err(Error::input("--node-image goes with `gatelab versions add kubernetes` only"));
    }
    let fetcher = source.fetcher(&source.config()?)?;
    let mut editor = CatalogEditor::open(project::overlay_path()?, fetcher)?;
    if editor.knows(project, &version) && node_image.is_none() {
        return print(format!("{project} {version} is in the catalog already\n"));
    }
    if let Some(new) = editor.add(project, &version, node_image).await? {
        return print(format!("{}saved in {}\n", table::announce(&editor.known, &new), editor.file.display()));
    }
    let error =
        Error::input(format!("found no release {version} of {project}: its manifests are not there to download"));
    Err(error.help("`gatelab versions update --dry-run --prereleases` lists the new releases"))
}

async fn update(args: UpdateArgs) -> Result<()> {
    let fetcher = args.source.fetcher(&args.source.config()?)?;
    let mut editor = CatalogEditor::open(args.write.map_or_else(project::overlay_path, Ok)?, fetcher)?;
    let token = std::env::var("GITHUB_TOKEN").ok().map(|token| token.trim().to_string());
    let github = GitHub { api: args.api, token: token.filter(|token| !token.is_empty()) };
    let new = editor.new_releases(&github, args.prereleases).await?;
    if new.is_empty() {
        return print("the catalog is up to date\n");
    }

    let mut failures = Vec::new();
    for (project, version) in new {
        if args.dry_run {
            print(format!("new: {project} {version}\n"))?;
            continue;
        }
        // One bad release must not keep the good ones out.
        match editor.add(project, &version, None).await {
            Ok(Some(new)) => print(table::announce(&editor.known, &new))?,
            Ok(None) => print(format!("passed over {project} {version}: its manifests are not published yet\n"))?,
            Err(error) => failures.push(format!("{project} {version} was not added: {}", error.message)),
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(Error::environment(failures.join("\n"))) }
}
