//! `gatelab versions`: shows the catalog, and adds to it.

mod table;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use url::Url;

use super::cache::unless_interrupted;
use super::exit::Exit;
use super::flags::SourceArgs;
use super::output::print;
use crate::error::{Context, Error, Result};
use crate::fetch::{Fetcher, GitHub};
use crate::stack::catalog::KubernetesRelease;
use crate::stack::{Catalog, Project, Version};
use crate::{project, yaml};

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
    project: Project,
    /// The release's tag, such as 1.10.0 or v1.10.0-rc.1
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
        None if args.json => print(format!("{:#}\n", serde_json::json!(project::catalog()?))).map(|()| Exit::Held),
        None => {
            let added = project::read_catalog(&project::overlay_path()?)?;
            print(table::draw(&project::catalog()?, &added)?).map(|()| Exit::Held)
        }
    }
}

async fn add(args: AddArgs) -> Result<()> {
    let AddArgs { project, version, node_image, source } = args;
    if node_image.is_some() && project != Project::Kubernetes {
        return Err(Error::input("--node-image goes with `gatelab versions add kubernetes` only"));
    }
    let fetcher = source.fetcher(&source.config()?)?;
    let mut editor = Editor { known: project::catalog()?, file: project::overlay_path()?, fetcher };
    if editor.knows(project, &version) && node_image.is_none() {
        return print(format!("{project} {version} is in the catalog already\n"));
    }
    if editor.add(project, &version, node_image).await? {
        return print(format!("saved in {}\n", editor.file.display()));
    }
    let error =
        Error::input(format!("found no release {version} of {project}: its manifests are not there to download"));
    Err(error.help("`gatelab versions update --dry-run --prereleases` lists the new releases"))
}

async fn update(args: UpdateArgs) -> Result<()> {
    let fetcher = args.source.fetcher(&args.source.config()?)?;
    let (known, file) = match args.write {
        None => (project::catalog()?, project::overlay_path()?),
        Some(file) => {
            let mut known = Catalog::built_in()?;
            known.merge(project::read_catalog(&file)?);
            (known, file)
        }
    };
    let token = std::env::var("GITHUB_TOKEN").ok().map(|token| token.trim().to_string());
    let github = GitHub { api: args.api, token: token.filter(|token| !token.is_empty()) };
    let mut new = Vec::new();
    for (project, repository) in
        [(Project::GatewayApi, "kubernetes-sigs/gateway-api"), (Project::EnvoyGateway, "envoyproxy/gateway")]
    {
        let tags = fetcher.releases(&github, repository).await?.into_iter();
        let versions = tags.filter(|tag| args.prereleases || !tag.is_prerelease).map(|tag| tag.version);
        new.extend(known.newer(project, versions).into_iter().map(|version| (project, version)));
    }
    if new.is_empty() {
        return print("the catalog is up to date\n");
    }

    let (mut editor, mut failures) = (Editor { known, file, fetcher }, Vec::new());
    for (project, version) in new {
        if args.dry_run {
            print(format!("new: {project} {version}\n"))?;
            continue;
        }
        // One bad release must not keep the good ones out.
        match editor.add(project, &version, None).await {
            Ok(true) => {}
            Ok(false) => print(format!("passed over {project} {version}: its manifests are not published yet\n"))?,
            Err(error) => failures.push(format!("{project} {version} was not added: {}", error.message)),
        }
    }
    if failures.is_empty() { Ok(()) } else { Err(Error::environment(failures.join("\n"))) }
}

/// Adds releases to one catalog file.
struct Editor {
    known: Catalog,
    file: PathBuf,
    fetcher: Fetcher,
}

impl Editor {
    fn knows(&self, project: Project, version: &Version) -> bool {
        self.known.versions(project).contains(version)
    }

    /// Returns false, having changed nothing, if the release's files are not published.
    async fn add(&mut self, project: Project, version: &Version, node_image: Option<String>) -> Result<bool> {
        let known = self.known.versions(project);
        if let Some(oldest) = known.first().map(Version::series).filter(|oldest| version.series() < *oldest) {
            return Err(Error::input(format!("{project} {version} is too old: gatelab works with {oldest} and later")));
        }
        let mut new = Catalog::empty();
        let mut bundle = (project == Project::GatewayApi).then(|| version.clone());
        if project == Project::EnvoyGateway {
            let Some(release) = self.fetcher.read_envoy_gateway(version).await? else { return Ok(false) };
            bundle = Some(release.gateway_api.clone()).filter(|bundle| !self.knows(Project::GatewayApi, bundle));
            new.envoy_gateway.releases.insert(version.clone(), release);
        }
        if let Some(bundle) = bundle {
            match self.fetcher.read_gateway_api(&bundle).await? {
                Some(release) => new.gateway_api.releases.insert(bundle, release),
                None if project == Project::GatewayApi => return Ok(false),
                None => {
                    let cause =
                        format!("was built for Gateway API {bundle}, whose manifests are not there to download");
                    return Err(Error::environment(format!("{project} {version} {cause}")));
                }
            };
        }
        if project == Project::Kubernetes {
            new.kubernetes.extend(self.kubernetes(version, node_image).map(|release| (version.clone(), release)));
        }
        save(&self.file, new.clone())?;
        self.known.merge(new.clone());
        print(table::announce(&self.known, &new)).map(|()| true)
    }

    /// Kubernetes has no manifest to read, so what it takes of kind is copied from the nearest older release.
    fn kubernetes(&self, version: &Version, node_image: Option<String>) -> Option<KubernetesRelease> {
        let releases = &self.known.kubernetes;
        let (nearest, release) = releases.range(..=version).next_back().or(releases.first_key_value())?;
        Some(KubernetesRelease {
            node_image: node_image.unwrap_or(format!("kindest/node:{version}")),
            // etcd and kube-apiserver are published for the first patch of each minor, and seldom for later ones.
            envtest: if nearest.series() == version.series() { release.envtest.clone() } else { version.first_patch() },
            inherited_from: Some(nearest.clone()).filter(|nearest| nearest != version),
            ..release.clone()
        })
    }
}

/// Merges `new` into a catalog file, whole or not at all, and keeps the comments at the file's top.
fn save(file: &Path, new: Catalog) -> Result<()> {
    let writing = format!("cannot write {}", file.display());
    // Following a link keeps a catalog that lives with the user's other settings in its place.
    let file = file.canonicalize().or_else(|_| std::path::absolute(file)).or_environment(&writing)?;
    let folder = file.parent().unwrap_or(&file);
    let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).or_environment(&writing)?;
    lock.lock().or_environment(&writing)?;
    let mut catalog = project::read_catalog(&file)?;
    catalog.merge(new);
    let before = if file.exists() { yaml::read(&file)? } else { String::new() };
    let comments: String =
        before.split_inclusive('\n').take_while(|line| line.starts_with('#') && line.ends_with('\n')).collect();
    let mut builder = tempfile::Builder::new();
    let mut after =
        builder.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder).or_environment(&writing)?;
    write!(after, "{comments}{}", yaml::to_string(&catalog)).or_environment(&writing)?;
    after.persist(&file).map(drop).or_environment(&writing)
}
