//! Follows the objects of Flux and Argo CD, as their controllers would, until nothing is left that deploys more.

use std::collections::{HashMap, HashSet};

use futures::future::join_all;
use indexmap::IndexMap;
use serde_json::Value;

use super::rendered::{Gap, Rendered};
use super::{Renderer, argo, flux, pruning, secrets};
use crate::model::error::Error;
use crate::model::k8s::reference::is_cluster_wide;
use crate::model::k8s::{FromSecret, Object, Resource, field};

/// A chart can make an Application that renders the chart under a new name, without end.
const MAX_ROUNDS: usize = 50;
/// How often one chart or folder may be among those that led to it. A generic chart of Applications can serve at
/// several levels.
const MAX_REPEATS: usize = 3;
/// How many deployers there may be whose chart or folder has led to them twice or more.
const MAX_REPEATING: usize = 100;
pub const MAX_DEPLOYERS: usize = 20_000;
const ENDLESS: &str =
    "the objects of Flux or Argo CD keep creating more such objects, so gatelab stopped following them";

/// The kinds of object that deploy others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deployer {
    Kustomization,
    FluxInstance,
    HelmRelease,
    Application,
    ApplicationSet,
}

impl Deployer {
    /// `None` also for one that was dumped from a cluster, since what it deployed is there already.
    pub fn of(object: &Value) -> Option<Self> {
        let deployer = match (object.group(), object.kind()) {
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => Self::Kustomization,
            ("fluxcd.controlplane.io", "FluxInstance") if field::has(object, "spec.sync") => Self::FluxInstance,
            ("helm.toolkit.fluxcd.io", "HelmRelease") => Self::HelmRelease,
            ("argoproj.io", "Application") => Self::Application,
            ("argoproj.io", "ApplicationSet") => Self::ApplicationSet,
            _ => return None,
        };
        (object["metadata"]["uid"].is_null() && object["spec"].is_object()).then_some(deployer)
    }

    /// The kind that was meant, if an object's kind is misspelt. Skipping it would lose all that it deploys.
    pub fn meant_by(object: &Value) -> Option<&'static str> {
        let kinds: &[&str] = match object.group() {
            "kustomize.toolkit.fluxcd.io" => &["Kustomization"],
            "helm.toolkit.fluxcd.io" => &["HelmRelease"],
            "argoproj.io" => &["Application", "ApplicationSet"],
            _ => return None,
        };
        let is_misspelt = |kind: &&str| *kind != object.kind() && strsim::osa_distance(kind, object.kind()) <= 2;
        kinds.iter().copied().find(is_misspelt)
    }
}

/// Whether an object has a controller apply folders of a repository.
pub fn applies_folders(object: &Value) -> bool {
    Deployer::of(object).is_some_and(|deployer| deployer != Deployer::HelmRelease)
}

/// A deployer that is still to be followed.
#[derive(Clone)]
pub struct Task {
    pub resource: Resource,
    deployer: Deployer,
    /// The cluster that holds the deployer itself, which may deploy to another.
    home: String,
    /// It was read from the input, and not deployed by another.
    pub is_entry: bool,
    /// The `source` of each deployer that led to it.
    lineage: Vec<String>,
}

impl Task {
    /// The charts and folders that it deploys, as one text.
    fn source(&self) -> String {
        let holders = ["spec", "spec.chart.spec", "spec.source", "spec.sources[]"];
        let holders = holders.iter().flat_map(|pattern| field::values(&self.resource.value, pattern));
        let keys = ["/repoURL", "/sourceRef/name", "/chartRef/name", "/path", "/chart"];
        holders.flat_map(|holder| keys.map(|key| holder.text(key))).collect()
    }

    /// How many of the deployers that led to it deploy what it does.
    fn repeats(&self) -> usize {
        let source = self.source();
        self.lineage.iter().filter(|earlier| !source.is_empty() && **earlier == source).count()
    }

    pub fn destination(&self) -> String {
        let other = match self.deployer {
            Deployer::Application => argo::destination(&self.resource.value),
            _ => flux::destination(&self.resource.value),
        };
        other.unwrap_or_else(|| self.home.clone())
    }

    /// The secrets that it can put into what it deploys directly, as with a patch or a namespace. Those in a
    /// HelmRelease's values are followed through the chart instead.
    fn secrets_outside_values(&self) -> Vec<FromSecret> {
        let mut object = self.resource.value.clone();
        field::remove(&mut object, "spec.values");
        secrets::held_by(&object, self.resource.secrets())
    }

    /// Whether it has to fetch or render a chart.
    fn is_chart(&self) -> bool {
        self.deployer == Deployer::HelmRelease
            || (self.deployer == Deployer::Application && argo::has_published_chart(&self.resource.value))
    }
}

/// When a pending deployer is followed. Each waits until no deployer has an earlier turn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Ready,
    /// It refers to an object that another deployer may still create.
    Waiting,
    /// Charts need the most from the others, and are fetched only for the clusters that are checked.
    Chart,
}

/// All that one or more inputs deploy.
#[derive(Clone, Default)]
pub struct Deployment {
    /// By the cluster that they go to. The one that the input itself is applied to has the empty name.
    pub parts: IndexMap<String, Rendered>,
    pub pending: Vec<Task>,
    /// Whether one of its Kustomizations or Applications deploys another.
    pub is_nested: bool,
    followed: HashSet<String>,
    /// How many of the deployers count towards `MAX_REPEATING`.
    repeating: usize,
}

/// The objects in one cluster that Flux's objects may refer to, by kind, namespace and name.
pub type Index<'a> = HashMap<(&'a str, &'a str, &'a str), &'a Resource>;

impl Deployment {
    pub fn of(rendered: Rendered, namespace: &str) -> Self {
        let mut deployment = Self::default();
        deployment.add(String::new(), rendered, namespace, None);
        deployment
    }

    /// Adds objects that the input itself sends to one of several clusters.
    pub fn add_to_cluster(&mut self, cluster: &str, rendered: Rendered, namespace: &str) {
        self.add(cluster.into(), rendered, namespace, None);
    }

    fn add(&mut self, cluster: String, mut rendered: Rendered, namespace: &str, parent: Option<&Task>) {
        let is_entry = parent.is_none();
        let lineage = parent.map_or(Vec::new(), |parent| [&parent.lineage[..], &[parent.source()]].concat());
        set_namespace(&mut rendered.resources, namespace);
        for resource in &rendered.resources {
            let Some(deployer) = Deployer::of(&resource.value) else { continue };
            self.is_nested |= !is_entry && deployer != Deployer::HelmRelease && !rendered.folders.is_empty();
            self.queue(Task {
                resource: resource.clone(),
                deployer,
                home: cluster.clone(),
                is_entry,
                lineage: lineage.clone(),
            });
        }
        self.parts.entry(cluster).or_default().absorb(rendered);
    }

    /// Queues each deployer once. One that deploys itself is met again, perhaps in a namespace that it lacked at first.
    fn queue(&mut self, task: Task) {
        let object = &task.resource.value;
        let namespace =
            if task.deployer == Deployer::Application { task.destination() } else { object.namespace().into() };
        if self.followed.insert(format!("{} {:?} {namespace} {}", task.home, task.deployer, object.name())) {
            self.repeating += usize::from(task.repeats() >= 2);
            self.pending.push(task);
        }
    }

    pub fn absorb(&mut self, other: Self) {
        for task in other.pending {
            self.queue(task);
        }
        self.followed.extend(other.followed);
        self.is_nested |= other.is_nested;
        for (cluster, part) in other.parts {
            self.parts.entry(cluster).or_default().absorb(part);
        }
    }

    pub fn resources(&self) -> impl Iterator<Item = (&str, &Resource)> {
        self.parts
            .iter()
            .flat_map(|(cluster, part)| part.resources.iter().map(move |resource| (cluster.as_str(), resource)))
    }
}

/// Puts the objects that name no namespace in this one.
pub fn set_namespace(resources: &mut [Resource], namespace: &str) {
    if namespace.is_empty() {
        return;
    }
    for Resource { value, .. } in resources {
        let own = &value["metadata"]["namespace"];
        if !is_cluster_wide(value.kind()) && (own.is_null() || own == "") {
            field::set(value, "metadata.namespace", namespace);
        }
    }
}

impl Renderer<'_> {
    /// Follows the pending deployers concurrently. A chart stays pending unless `wants_chart` accepts its cluster.
    pub async fn follow(&self, deployment: &mut Deployment, wants_chart: impl Fn(&str) -> bool) {
        for round in 0.. {
            let indexes: HashMap<&str, Index<'_>> =
                deployment.parts.iter().map(|(name, part)| (name.as_str(), flux::index(&part.resources))).collect();
            let turn = |task: &Task| {
                if task.is_chart() {
                    return wants_chart(&task.destination()).then_some(Turn::Chart);
                }
                let is_waiting = task.deployer == Deployer::Kustomization
                    && !flux::is_ready(&task.resource.value, &indexes[task.home.as_str()]);
                Some(if is_waiting { Turn::Waiting } else { Turn::Ready })
            };
            let Some(next) = deployment.pending.iter().filter_map(turn).min() else { return };
            let tasks: Vec<Task> = deployment.pending.extract_if(.., |task| turn(task) == Some(next)).collect();
            let allowed_repeats = if deployment.repeating > MAX_REPEATING { 1 } else { MAX_REPEATS };
            let is_endless = |task: &Task| {
                round >= MAX_ROUNDS || deployment.followed.len() > MAX_DEPLOYERS || task.repeats() > allowed_repeats
            };
            let work =
                tasks.iter().map(|task| Box::pin(self.deploy(task, &indexes[task.home.as_str()], is_endless(task))));
            let results = join_all(work).await;
            for (task, out) in tasks.iter().zip(results) {
                deployment.add(task.destination(), out, self.options.namespace(), Some(task));
            }
        }
    }

    /// Renders what one deployer deploys directly. With `is_endless`, it only reports that it gave up.
    async fn deploy(&self, task: &Task, index: &Index<'_>, is_endless: bool) -> Rendered {
        let holder = &task.resource;
        let mut out = Rendered::default();
        let mut failure = None;
        match task.deployer {
            _ if is_endless => failure = Some(Error::input(ENDLESS)),
            Deployer::Kustomization => failure = self.kustomization(task, index, &mut out).await.err(),
            Deployer::FluxInstance => out.resources.push(flux::sync(holder)),
            Deployer::HelmRelease => self.helm_release(holder, index, &mut out).await,
            Deployer::Application => self.application(holder, &mut out).await,
            Deployer::ApplicationSet => self.application_set(holder, index, &mut out).await,
        }
        if let Some(error) = failure {
            let subject = format!("the {} {}", holder.value.kind(), holder.value.name());
            let gap = Gap::new(subject, holder.locate("spec.path"), error).made_of(&holder.value["spec"]);
            out.gaps.push(
                gap.deploying_to(holder.value["spec"]["targetNamespace"].as_str().unwrap_or(holder.value.name())),
            );
        }
        secrets::pass_on(&task.secrets_outside_values(), &mut out.resources);
        set_namespace(&mut out.resources, self.options.namespace());
        pruning::record_holds(holder, &mut out);
        out
    }
}
