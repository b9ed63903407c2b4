//! Reads manifests as people keep them: files, dumps, kustomizations, charts, the repositories of Flux and Argo CD,
//! Terraform's plans and running clusters.
//!
//! `discover` finds the entry points. `deployment` follows them through `flux` and `argo`, which in turn use
//! `kustomize` and `helm`. `select` then keeps the objects that concern Envoy Gateway.
//!
//! Whatever cannot be rendered is recorded as a gap, which is reported and stops nothing else. The repository may be
//! an untrusted pull request, so every path goes through `tree`, and Helm and kustomize only ever see copies.

mod argo;
mod deployment;
mod described;
mod discover;
mod envsubst;
mod files;
mod flux;
mod git;
mod glob;
mod helm;
mod hidden;
mod kustomize;
mod live;
mod objects;
mod options;
mod origin;
mod pins;
mod pruning;
pub mod range;
mod rendered;
mod repository;
mod revision;
mod run;
mod secrets;
mod select;
mod stand_in;
mod terraform;
mod tree;
mod unchecked;
mod variables;
mod workspace;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::rc::Rc;

use indexmap::IndexSet;
use itertools::Itertools;
use tokio::sync::{self, Semaphore};

use crate::analysis::ingress::is_ingress;
use crate::fetch::Fetcher;
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::k8s::{Manifests, Object, Resource};
use crate::model::{paths, terminal, yaml};
use crate::runtime::child::{self, Finished};
pub use described::read;
pub use discover::DEFAULTS;
use discover::Input;
pub use git::OFFLINE;
pub use git::git_folders;
pub use helm::api_versions;
pub use live::{Live, deployment_stub, role};
pub use options::Options;
pub use pins::{Pin, Pins};
use rendered::Rendered;
pub use revision::Export;
pub use terraform::{Plan, read_text};
use tree::{File, Tree};
use workspace::Workspace;

/// How many charts and repositories are fetched at once.
const DOWNLOADS: usize = 6;

/// How the name of a `--render` command's output starts.
const COMMAND: &str = "<render";

/// What one cluster or overlay gets.
#[derive(Default)]
pub struct Cluster {
    /// Empty if the input has only one, and gives it no name.
    pub name: String,
    pub manifests: Manifests,
    pub pins: Pins,
    /// The branches of this repository that sources name, which were all read from the working tree.
    pub branches: BTreeSet<String>,
    /// For files that are applied to a live cluster: the objects there that their deployer may remove.
    pub may_be_pruned: Vec<Finding>,
    /// Whether Helm rendered any of it, so that `Options::api_versions` may have mattered.
    has_charts: bool,
}

impl Cluster {
    /// A cluster that one of two revisions lacks.
    pub fn empty(name: &str, pins: &Pins) -> Self {
        Self { name: name.into(), pins: pins.clone(), ..Self::default() }
    }
}

/// The state of one reading. Nothing outlives it but the cache on disk.
struct Renderer<'a> {
    options: &'a Options,
    fetcher: &'a Fetcher,
    tree: Tree,
    exclusions: glob::Exclusions,
    named_folders: Vec<PathBuf>,
    /// The user named less than a whole repository or a cluster's folder.
    is_part_of_repository: bool,
    own: repository::OwnRepository,
    /// The repository shows that its Flux takes an unset variable for an empty one.
    has_lenient_flux: Cell<bool>,
    /// A plan is among the inputs, and stands for the repository's Terraform files.
    has_plan: Cell<bool>,
    /// The guesses that concern every cluster.
    assumptions: RefCell<Vec<Finding>>,
    /// The contents of `--values`.
    values: Vec<Resource>,
    /// The charts of `--chart`, by name.
    named_charts: HashMap<String, helm::ChartSource>,
    /// The repository's charts that hold routes, by name.
    own_charts: OnceCell<HashMap<String, helm::OwnChart>>,
    helm: sync::OnceCell<Result<PathBuf>>,
    kubectl: sync::OnceCell<Result<PathBuf>>,
    cores: Semaphore,
    downloads: Semaphore,
    /// The hosts of charts that could not be reached, and why.
    silent_hosts: RefCell<HashMap<String, Error>>,
    checkouts: Memo<Tree>,
    charts: Memo<Rc<helm::Chart>>,
    /// The note on each of Argo CD's plugins that was met.
    plugins: RefCell<HashMap<String, Finding>>,
    /// Whether the repository sets up an Argo CD plugin that discovers its own folders.
    has_discovery: OnceCell<bool>,
    /// The repository's ConfigMaps and sources, deployed or not.
    referable: OnceCell<Vec<Resource>>,
}

/// Results that are worked out once, however many tasks ask at the same time.
struct Memo<T>(RefCell<HashMap<String, Rc<sync::OnceCell<Result<T>>>>>);

impl<T: Clone> Memo<T> {
    fn new() -> Self {
        Self(RefCell::default())
    }

    async fn once(&self, key: &str, work: impl AsyncFnOnce() -> Result<T>) -> Result<T> {
        let cell = self.0.borrow_mut().entry(key.into()).or_default().clone();
        cell.get_or_init(|| work()).await.clone()
    }
}

/// As `read`, without the clusters that `gatelab.yaml` describes.
async fn read_as_found(
    options: &Options,
    fetcher: &Fetcher,
    api_versions: &impl Fn(&Pins) -> Option<Vec<String>>,
) -> Result<Vec<Cluster>> {
    let workspace = Workspace::open(options)?;
    let mut streams = Vec::new();
    if let Some(text) = &options.stdin {
        streams.push(Input::stream(File::stream("<stdin>", text.clone())));
    }
    for (index, command) in options.commands.iter().enumerate() {
        let name =
            if options.commands.len() == 1 { format!("{COMMAND}>") } else { format!("{COMMAND} {}>", index + 1) };
        streams.push(Input::stream(File::stream(&name, output_of(command, &name, &workspace).await?)));
    }
    let mut clusters = Box::pin(render(options, fetcher, &workspace, streams.clone())).await?;
    // The pins are known only once all is rendered, so charts may have been told of the wrong versions.
    for cluster in clusters.iter_mut().filter(|cluster| cluster.has_charts) {
        let Some(served) = api_versions(&cluster.pins) else { continue };
        let is_misled = |id: String| options.api_versions.contains(&id) && !served.contains(&id);
        let mut ids = cluster.manifests.objects.iter().map(|it| format!("{}/{}", it.id.api_version, it.id.kind));
        if ids.any(is_misled) || served.iter().any(|id| !options.api_versions.contains(id)) {
            let only = Some(cluster.name.clone()).filter(|name| !name.is_empty());
            let options = Options { api_versions: served, cluster: only, ..options.clone() };
            *cluster = Box::pin(render(&options, fetcher, &workspace, streams.clone())).await?.swap_remove(0);
        }
    }
    Ok(clusters)
}

async fn render(
    options: &Options,
    fetcher: &Fetcher,
    workspace: &Workspace,
    streams: Vec<Input>,
) -> Result<Vec<Cluster>> {
    let renderer = Renderer::new(options, fetcher, workspace)?;
    let mut variants = Box::pin(renderer.discover(&workspace.named, streams)).await?;

    let mut wanted_parts = Vec::new();
    let mut all = IndexSet::new();
    let mut used = HashSet::new();
    let mut accounted = HashSet::new();
    for variant in &mut variants {
        let deployment = &mut variant.deployment;
        let is_alone =
            deployment.parts.len() == 1 && deployment.pending.iter().all(|task| task.destination().is_empty());
        let name_of = |destination: &str| cluster_name(&variant.name, destination, is_alone);
        let is_wanted = |destination: &str| options.cluster.as_ref().is_none_or(|name| *name == name_of(destination));
        renderer.follow(deployment, is_wanted).await;
        all.extend(deployment.pending.iter().map(|task| name_of(&task.destination())));
        for (destination, part) in std::mem::take(&mut deployment.parts) {
            all.insert(name_of(&destination));
            used.extend(part.files.iter().cloned());
            accounted.extend(part.accounted.iter().cloned());
            if is_wanted(&destination) {
                wanted_parts.push((name_of(&destination), part));
            }
        }
    }
    // While charts of other clusters are not rendered, it is not known which files they would use.
    let is_whole = variants.iter().all(|variant| variant.deployment.pending.is_empty());
    let mut left_out = match variants.first() {
        Some(variant) if is_whole => renderer.account_for(&variant.left_out, &used),
        _ => Rendered::default(),
    };
    left_out.accounted = accounted;
    left_out.findings.extend(renderer.assumptions.take());

    if options.live.is_some() {
        keep_the_one_with_objects(&mut wanted_parts)?;
    }
    let mut clusters = Vec::new();
    for (name, mut part) in wanted_parts {
        part.is_whole_cluster =
            !part.folders.is_empty() && !renderer.is_part_of_repository && options.excluded.is_empty();
        part.absorb(left_out.clone());
        let has_charts = part.has_charts;
        let may_be_pruned = match &options.live {
            Some(live) => Box::pin(live.add_to(&mut part)).await?,
            None => Vec::new(),
        };
        if options.is_for_diff {
            part.gaps.append(&mut part.unparsed);
        } else {
            part.errors.extend(part.unparsed.iter().map(rendered::Gap::mistake));
        }
        let (manifests, pins) = select::manifests(part)?;
        clusters.push(Cluster { name, manifests, pins, branches: renderer.own.branches(), may_be_pruned, has_charts });
    }
    let clusters = without_empty_clusters(clusters, &left_out, options.is_for_diff);
    if let Some(wanted) = &options.cluster
        && clusters.is_empty()
    {
        let known = yaml::suggest(wanted, all.iter().map(String::as_str).filter(|name| !name.is_empty()));
        return Err(Error::input(format!("the input has no cluster or overlay called {wanted}; {known}")));
    }
    Ok(clusters)
}

/// Only one of the input's clusters can be the live one.
fn keep_the_one_with_objects(parts: &mut Vec<(String, Rendered)>) -> Result<()> {
    let has_objects = |part: &Rendered| part.resources.iter().any(|it| it.value.group().starts_with("gateway."));
    if parts.iter().any(|(_, part)| has_objects(part)) {
        parts.retain(|(_, part)| has_objects(part));
    }
    if parts.len() > 1 {
        let names = parts.iter().map(|(name, _)| name).join(", ");
        let error = Error::input(format!("--kubeconfig names one cluster, and the input has {names}"));
        return Err(error.help("say which of them it is with --cluster NAME"));
    }
    Ok(())
}

/// The name of the cluster that a variant deploys to. `is_alone` says that the variant deploys to no other.
fn cluster_name(variant: &str, destination: &str, is_alone: bool) -> String {
    match (variant, destination) {
        ("", "") if !is_alone => "in-cluster".into(),
        (name, "") | ("", name) => name.into(),
        _ => format!("{variant}/{destination}"),
    }
}

/// Drops the clusters that have nothing to check, such as one that only runs Argo CD, unless that is all of them.
/// Every cluster counts the routes in `left_out` as unread, so those are no reason to keep one.
fn without_empty_clusters(clusters: Vec<Cluster>, left_out: &Rendered, ingresses_count: bool) -> Vec<Cluster> {
    let routes_left_out: usize = left_out.gaps.iter().filter(|gap| !gap.is_note).map(|gap| gap.contents.routes).sum();
    let (mut kept, empty): (Vec<_>, Vec<_>) = clusters.into_iter().partition(|cluster| {
        let has_ingresses = ingresses_count && cluster.manifests.ingresses.iter().any(|it| is_ingress(&it.value));
        !cluster.manifests.objects.is_empty() || has_ingresses || cluster.manifests.unread.routes > routes_left_out
    });
    if kept.is_empty() {
        return empty;
    }
    for cluster in empty {
        select::carry_over(cluster.manifests, &mut kept[0].manifests);
    }
    kept
}

impl<'a> Renderer<'a> {
    fn new(options: &'a Options, fetcher: &'a Fetcher, workspace: &Workspace) -> Result<Self> {
        let Workspace { tree, directory, named, remotes } = workspace;
        let named_folders: Vec<PathBuf> =
            named.iter().filter(|named| named.is_folder).map(|named| named.real.clone()).collect();
        let starts = named_folders.iter().chain([directory, &tree.base]).cloned().collect();
        let mut values = Vec::new();
        for path in options.values.iter().map(|path| directory.join(path)) {
            let file = tree.read_named(&path.canonicalize().ok().filter(|real| real.exists()).unwrap_or(path))?;
            values.extend(files::values(&file, &file.at(0), &mut Rendered::default())?);
        }
        let chart = |(name, path): &(String, PathBuf)| Ok((name.clone(), helm::named(&directory.join(path), tree)?));
        let is_whole = |folder: &PathBuf| {
            tree.base.starts_with(folder)
                || discover::label(folder).is_some_and(|name| folder.ends_with(name))
                || folder.ends_with("clusters")
        };
        Ok(Self {
            options,
            fetcher,
            tree: tree.clone(),
            exclusions: glob::Exclusions::new(&options.excluded, directory, starts, options.ignored.clone())?,
            is_part_of_repository: !named_folders.iter().any(is_whole)
                && paths::git_root(&tree.base).is_some_and(|root| root == tree.base),
            named_folders,
            own: repository::OwnRepository::new(remotes),
            has_lenient_flux: Cell::new(false),
            has_plan: Cell::new(options.plan.is_some()),
            assumptions: RefCell::default(),
            values,
            named_charts: options.charts.iter().map(chart).collect::<Result<_>>()?,
            own_charts: OnceCell::new(),
            helm: sync::OnceCell::new(),
            kubectl: sync::OnceCell::new(),
            cores: Semaphore::new(std::thread::available_parallelism().map_or(1, NonZeroUsize::get)),
            downloads: Semaphore::new(DOWNLOADS),
            silent_hosts: RefCell::default(),
            checkouts: Memo::new(),
            charts: Memo::new(),
            plugins: RefCell::default(),
            has_discovery: OnceCell::new(),
            referable: OnceCell::new(),
        })
    }

    /// Reports a guess once, in every cluster.
    fn assume(&self, finding: Finding) {
        let mut assumptions = self.assumptions.borrow_mut();
        if !assumptions.contains(&finding) {
            assumptions.push(finding);
        }
    }
}

/// Runs a command of `--render`, and passes on to the user what it writes to standard error.
async fn output_of(command: &str, name: &str, workspace: &Workspace) -> Result<String> {
    let mut shell = child::command("/bin/sh");
    let finished = child::run(shell.args(["-c", command]).current_dir(&workspace.directory), "the command of --render");
    let Finished { status, stdout, stderr } = finished.await?;
    if !stderr.is_empty() {
        terminal::tell(stderr.trim_end());
    }
    if !status.success() {
        return Err(Error::input(format!("the command of --render failed with {status}")));
    }
    read_text(name, stdout.as_slice())
}
