//! Tells a repository's clusters and overlays apart. Inputs go together unless they define one object in two ways.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Root;
use super::inputs::{Input, Kind};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::{self, Role, key_of};
use crate::source::deployment::{Deployer, Deployment};
use crate::source::tree::Tree;

/// Folders whose subfolders are each for one cluster.
pub const PARENTS: [&str; 5] = ["clusters", "environments", "envs", "stages", "overlays"];
const SHARED: [&str; 6] = ["base", "bases", "common", "components", "shared", "templates"];
pub const ENVIRONMENTS: [&str; 11] =
    ["dev", "development", "local", "preprod", "prod", "production", "qa", "stage", "staging", "test", "uat"];

/// The inputs that are applied together.
pub struct Variant {
    /// Empty if it is the only one, and has no name of its own.
    pub name: String,
    pub deployment: Deployment,
    /// The inputs that are in no variant.
    pub left_out: Vec<Input>,
}

/// The name of the folder in `path` that comes just below one of `parents`, unless it is one that clusters share.
fn below<'a>(path: &'a Path, parents: &[&str]) -> Option<&'a str> {
    let parts: Vec<&str> = path.iter().filter_map(|part| part.to_str()).collect();
    let name = parts.windows(2).rev().find(|pair| parents.contains(&pair[0]))?[1];
    (!SHARED.contains(&name) && !crate::model::yaml::is_file_name(name.as_ref())).then_some(name)
}

/// The NAME of a path in `clusters/NAME`.
pub fn label(path: &Path) -> Option<&str> {
    below(path, &PARENTS[..1])
}

/// The `GROUP/NAME` of a path in `clusters/GROUP/NAME`.
fn inner_label(path: &Path) -> Option<String> {
    let group = label(path)?;
    Some(format!("{group}/{}", below(path, &[group])?))
}

/// The cluster that a root's own place says it is for: `clusters/NAME`, `envs/NAME` or a chart's values file.
fn own_name(root: &Root, path: &Path) -> Option<String> {
    // A folder of environments may as well hold only values, or the settings of other tools.
    let has_objects = root.objects_that_count().next().is_some() || !root.deployment.pending.is_empty();
    let environment = below(path, &PARENTS[1..4]).filter(|_| has_objects);
    root.environment.clone().or(label(path).or(environment).map(String::from))
}

/// Sorts the roots into variants. A root that belongs to no variant in particular goes into all of them.
pub fn group(roots: Vec<Root>, tree: &Tree) -> Vec<Variant> {
    let paths: Vec<PathBuf> =
        roots.iter().map(|root| root.path.strip_prefix(&tree.base).unwrap_or(&root.path).into()).collect();
    let names = variant_names(&roots, &paths);
    let mut variants: BTreeMap<String, Deployment> =
        names.iter().flatten().map(|name| (name.clone(), Deployment::default())).collect();
    // A folder such as `clusters/live` is no cluster itself if it holds several.
    let groups: BTreeSet<String> =
        names.iter().flatten().filter_map(|name| Some(name.split_once('/')?.0.into())).collect();
    let is_group = |name: &str| groups.contains(name) && paths.iter().any(|path| label(path) == Some(name));
    variants.retain(|name, _| !is_group(name));
    if variants.is_empty() {
        variants.insert(String::new(), Deployment::default());
    }
    let with_its_gateways = Vec::from_iter(roots.iter().map(|root| homes_of_parents(root, &roots, &names)));
    for (((mut root, path), name), with_its_gateways) in roots.into_iter().zip(&paths).zip(names).zip(with_its_gateways)
    {
        let name = inner_label(path).filter(|inner| variants.contains_key(inner)).or(name);
        let name = name.or_else(|| words(&root, path).into_iter().rev().find(|word| variants.contains_key(word)));
        let is_in = |variant: &str, name: &String| {
            name == variant || (is_group(name) && variant.starts_with(&format!("{name}/")))
        };
        let is_guessed = name.is_none();
        let places = name.map_or(with_its_gateways, |name| vec![name]);
        let is_home = |variant: &str| places.is_empty() || places.iter().any(|name| is_in(variant, name));
        let others = variants.keys().filter(|variant| !is_home(variant)).join(", ");
        if is_guessed && !others.is_empty() {
            let message = format!("{} was left out of {others}, where its Gateway is not", tree.name(&root.path));
            let remedy = "to say what goes together, set `clusters` in gatelab.yaml";
            root.deployment.parts[0].findings.push(Finding::new(Code::Assumed, message, remedy));
        }
        let mut homes: Vec<_> = variants.iter_mut().filter(|(variant, _)| is_home(variant)).collect();
        // The last variant takes the deployment itself, which saves a copy.
        let Some((_, last)) = homes.pop() else { continue };
        for (_, variant) in homes {
            variant.absorb(root.deployment.clone());
        }
        last.absorb(root.deployment);
    }
    variants.into_iter().map(|(name, deployment)| Variant { name, deployment, left_out: Vec::new() }).collect()
}

/// The variants that have a Gateway which the routes of a kustomization or a chart name. It was written for those.
/// Empty if it fits all of them.
fn homes_of_parents(root: &Root, roots: &[Root], names: &[Option<String>]) -> Vec<String> {
    if root.kind == Kind::File || root.has_deployer() || names.iter().all(Option::is_none) {
        return Vec::new();
    }
    let parents = root.gateway_objects().flat_map(|it| reference::with_role(&it.value, Role::Parent));
    let parents: HashSet<ObjectKey> = parents.map(|it| it.to).collect();
    let has_one =
        |other: &Root| !parents.is_empty() && other.gateway_objects().any(|it| parents.contains(&key_of(&it.value)));
    let holders = roots.iter().zip(names).filter(|(other, _)| has_one(other));
    holders.map(|(_, name)| name.clone()).collect::<Option<_>>().unwrap_or_default()
}

/// The parts of a root's path in the repository, without a file's extension.
fn words(root: &Root, path: &Path) -> Vec<String> {
    let path = if root.path.is_file() { path.with_extension("") } else { path.into() };
    path.iter().map(|part| part.to_string_lossy().into_owned()).collect()
}

/// For each root, the name of its variant. Only a root that has an `own_name` or rivals gets one.
fn variant_names(roots: &[Root], paths: &[PathBuf]) -> Vec<Option<String>> {
    let words = |index: usize| words(&roots[index], &paths[index]);
    let mut names: Vec<Option<String>> = roots.iter().zip(paths).map(|(root, path)| own_name(root, path)).collect();
    for (index, rivals) in rivals(roots, paths) {
        // Entry points that disagree within `clusters/GROUP` are in the folders of different clusters.
        let is_neighbour = |other: &usize| {
            let (ours, theirs) = (&paths[index], &paths[*other]);
            label(theirs) == label(ours) && inner_label(theirs).is_some_and(|it| Some(it) != inner_label(ours))
        };
        if roots[index].has_deployer() && rivals.iter().any(is_neighbour) {
            names[index] = inner_label(&paths[index]).or(names[index].take());
        }
        // The name is made of the words that tell its path from those of its rivals.
        let others: Vec<Vec<String>> = rivals.into_iter().map(words).collect();
        let own: Vec<String> =
            words(index).into_iter().filter(|word| !others.iter().all(|other| other.contains(word))).collect();
        let name = match below(&paths[index], &PARENTS) {
            Some(name) if own.iter().any(|word| word == name) => name.into(),
            _ if own.is_empty() => words(index).pop().unwrap_or("main".into()),
            _ => own.join("/"),
        };
        names[index].get_or_insert(name);
    }
    names
}

/// For each root, those that cannot be in one cluster with it.
fn rivals(roots: &[Root], paths: &[PathBuf]) -> BTreeMap<usize, BTreeSet<usize>> {
    let mut definitions: HashMap<_, Vec<_>> = HashMap::new();
    for (index, root) in roots.iter().enumerate() {
        for (cluster, object) in root.deployment.resources().map(|(cluster, resource)| (cluster, &resource.value)) {
            if root.counts(object) || Deployer::of(object).is_some() {
                let all = definitions.entry((cluster, key_of(object))).or_default();
                all.push((index, &object["spec"]));
            }
        }
    }
    // Two plain files that disagree are a mistake, unless their paths say that they are for different clusters.
    let is_variant = |index: usize| {
        let root = &roots[index];
        let path = &paths[index];
        let mut folders = path.parent().into_iter().flatten();
        root.kind != Kind::File
            || root.has_deployer()
            || below(path, &PARENTS).is_some()
            || folders.any(|folder| ENVIRONMENTS.iter().any(|name| folder == *name))
    };
    let mut rivals: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
    for all in definitions.values().filter(|all| all.iter().any(|(_, spec)| *spec != all[0].1)) {
        for (one, spec) in all.iter().filter(|(one, _)| is_variant(*one)) {
            for (other, _) in all.iter().filter(|(other, others)| other != one && others != spec && is_variant(*other))
            {
                rivals.entry(*one).or_default().insert(*other);
            }
        }
    }
    // Overlays of one base are alternatives too, even if a namespace or a prefix keeps their objects apart.
    let overlays: Vec<usize> = (0..roots.len())
        .filter(|&index| roots[index].kind == Kind::Kustomization && below(&paths[index], &PARENTS).is_some())
        .collect();
    let has_routes = |index: usize| roots[index].objects_that_count().next().is_some();
    for &one in overlays.iter().filter(|&&one| has_routes(one)) {
        let files = &roots[one].deployment.parts[0].files;
        let is_rival = |other: &&usize| {
            **other != one
                && paths[**other].parent() == paths[one].parent()
                && !files.is_disjoint(&roots[**other].deployment.parts[0].files)
        };
        for &other in overlays.iter().filter(is_rival) {
            rivals.entry(one).or_default().insert(other);
        }
    }
    rivals
}
