//! Finds what a repository deploys: from Flux's and Argo CD's entry points if it has any, and otherwise all of it.

mod clusters;
mod inputs;
mod render;
mod undeployed;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use futures::future::join_all;
use regex::Regex;
use serde_json::Value;

use super::deployment::{Deployer, Deployment, applies_folders};
use super::rendered::{Gap, Rendered};
use super::tree::File;
use super::workspace::Named;
use super::{Renderer, hidden};
use crate::model::error::{Error, Result};
use crate::model::k8s::reference::is_route;
use crate::model::k8s::{Object, Resource};
use crate::model::paths::tidy;
pub use clusters::{Variant, label};
pub use inputs::Input;
use inputs::Kind;

/// The names of folders whose manifests are most likely not deployed.
const DOCUMENTATION: [&str; 13] = [
    "archive",
    "archived",
    "doc",
    "docs",
    "documentation",
    "example",
    "examples",
    "sample",
    "samples",
    "spec",
    "specs",
    "test",
    "tests",
];

/// An input with all that it deploys.
pub struct Root {
    /// A file, or the folder of a kustomization, a chart or Flux's entry point.
    path: PathBuf,
    kind: Kind,
    deployment: Deployment,
}

impl Root {
    fn has_used(&self, path: &Path) -> bool {
        self.deployment.parts.values().any(|part| part.files.contains(path))
    }

    /// Whether a file went into it, or lies in a folder that it deploys and was left out on purpose.
    fn covers(&self, path: &Path) -> bool {
        self.has_used(path)
            || self.deployment.parts.values().flat_map(|part| &part.folders).any(|folder| path.starts_with(folder))
    }

    /// Whether it makes rendering `input` unnecessary. An input that the user named has to have gone into it.
    fn accounts_for(&self, input: &Input) -> bool {
        if input.is_named { self.has_used(&input.path) } else { self.covers(&input.path) }
    }

    fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.deployment.parts.values().flat_map(|part| &part.gaps)
    }

    /// Whether it deploys a route. One in a chart's values or in something that could not be read counts too.
    fn has_routes(&self) -> bool {
        let holds_route = |object: &Value| {
            is_route(object.kind()) || (Deployer::of(object).is_some() && hidden::in_object(object, "").routes > 0)
        };
        self.deployment.resources().any(|(_, resource)| holds_route(&resource.value))
            || self.gaps().any(|gap| gap.contents.routes > 0)
    }

    /// Whether it deploys entry points outside its own folder, and a part of it could not be built.
    fn is_broken_tree(&self, entries: &[&Input]) -> bool {
        self.gaps().any(|gap| gap.is_source)
            && entries.iter().any(|input| !input.path.starts_with(&self.path) && self.covers(&input.path))
    }

    /// Whether it is Flux's entry point for a cluster, and `path` is in its folder. Flux applies all of that folder.
    fn is_cluster_folder_of(&self, path: &Path) -> bool {
        self.kind == Kind::File && self.path.is_dir() && label(&self.path).is_some() && path.starts_with(&self.path)
    }

    /// Why an input that the user named gave no objects. A mistake in a file says more than the failed build.
    fn failure(&self) -> Option<Error> {
        let failed = self.deployment.parts.values().find_map(|part| part.failed.clone())?;
        Some(self.deployment.parts[0].errors.first().cloned().unwrap_or(failed))
    }
}

/// Whether a file may hold an object that has Flux or Argo CD apply folders.
pub fn may_deploy(file: &File) -> bool {
    static KIND: LazyLock<Regex> = LazyLock::new(|| {
        let versions = r#"apiVersion"?: *["']?(kustomize\.toolkit\.fluxcd|fluxcd\.controlplane|argoproj)\.io/v"#;
        Regex::new(versions).expect("it is valid")
    });
    if super::kustomize::is_kustomization(&file.path) && file.text.contains("name: argocd-apps") {
        return true;
    }
    if !KIND.is_match(&file.text) {
        return false;
    }
    match file.objects(&file.at(0)) {
        Ok(objects) => objects.iter().any(|object| applies_folders(&object.value)),
        Err(_) => file.text.contains("kind: Application") || file.text.contains("kind: Kustomization"),
    }
}

/// The `path` fields of a file, found without parsing it, since it may be a template.
pub fn paths_in(file: &File) -> impl Iterator<Item = &str> {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u:\b)path"?: *["']?([A-Za-z0-9_./-]+)"#).expect("it is valid"));
    PATH.captures_iter(&file.text)
        .filter_map(|found| Some(found.get(1)?.as_str()))
        .filter(|path| !path.trim_matches(['.', '/']).is_empty())
}

impl Renderer<'_> {
    /// What goes to each cluster, with the charts that have to be fetched still pending.
    pub async fn discover(&self, named: &[Named], streams: Vec<Input>) -> Result<Vec<Variant>> {
        let mut shared = Rendered::default();
        let mut inputs = streams;
        inputs.extend(self.inputs(named, &mut shared)?);
        let has_chart = inputs.iter().any(|input| input.kind == Kind::Chart);
        let has_values = self.options.values.len() + self.options.sets.len() + self.options.string_sets.len() > 0;
        if has_values && !has_chart {
            return Err(Error::input("--values and --set are for a chart's folder, and the input has none"));
        }

        let (mut roots, entries) = self.entry_points(&inputs).await;
        let Remaining { wanted, left_out } = self.remaining(&inputs, &roots, &entries);
        roots.extend(join_all(wanted.iter().map(|input| self.root(input, &[]))).await);
        self.drop_used_charts(&mut roots, &wanted);
        if let ([input], [root]) = (wanted.as_slice(), roots.as_slice())
            && input.is_named
            && let Some(error) = root.failure()
        {
            return Err(error);
        }
        self.drop_patches(&mut roots, &inputs);
        let mut variants = clusters::group(roots, &self.tree);
        for variant in &mut variants {
            variant.deployment.parts.entry(String::new()).or_default().absorb(shared.clone());
            variant.left_out = left_out.iter().map(|input| (*input).clone()).collect();
        }
        Ok(variants)
    }

    /// Decides which of the inputs that no entry point deploys are rendered all the same.
    fn remaining<'i>(&self, inputs: &'i [Input], roots: &[Root], entries: &[&Input]) -> Remaining<'i> {
        // A tree that failed to build may have routes, and rendering its folders one by one would be a guess.
        let has_routes = roots.iter().any(Root::has_routes) || roots.iter().any(|root| root.is_broken_tree(entries));
        let arguments_with_entry: HashSet<Option<usize>> = entries.iter().map(|input| input.argument).collect();
        let has_entry_from_stream = entries.iter().any(|input| input.argument.is_none());
        let mut remaining = Remaining::default();
        for input in inputs.iter().filter(|input| !roots.iter().any(|root| root.has_used(&input.path))) {
            let is_covered = roots.iter().any(|root| root.covers(&input.path));
            let stands_alone = (!has_routes && (roots.is_empty() || !self.is_documentation(&input.path)))
                || (!arguments_with_entry.contains(&input.argument) && !has_entry_from_stream)
                || roots.iter().any(|root| root.is_cluster_folder_of(&input.path));
            if input.is_named || (stands_alone && !is_covered && input.kind != Kind::Unused) {
                remaining.wanted.push(input);
            } else {
                remaining.left_out.push(input);
            }
        }
        remaining
    }

    /// Reports the inputs that hold routes and went into no cluster. `used` are the files that went into one.
    pub fn account_for(&self, left_out: &[Input], used: &HashSet<&PathBuf>) -> Rendered {
        let mut out = Rendered::default();
        let mut seen = HashSet::new();
        for input in left_out.iter().filter(|input| !used.contains(&input.path)) {
            out.skip(if input.kind == Kind::Unused { "left out of a kustomization" } else { "not deployed" });
            let files = input.files.iter().filter(|file| !used.contains(&file.path) && seen.insert(&file.path));
            let files: Vec<&File> = files.map(|file| &**file).collect();
            if !self.is_documentation(&input.path) {
                out.gaps.extend(self.left_out(input, &files));
            }
        }
        out
    }

    fn is_documentation(&self, path: &Path) -> bool {
        let below = self.named_folders.iter().find_map(|folder| path.parent()?.strip_prefix(folder).ok());
        below.is_some_and(|below| below.iter().any(|part| DOCUMENTATION.iter().any(|name| part == *name)))
    }

    /// Renders the inputs that deploy others and that no other deploys. Also returns every candidate for that role.
    async fn entry_points<'i>(&self, inputs: &'i [Input]) -> (Vec<Root>, Vec<&'i Input>) {
        let candidates = self.entry_candidates(inputs);
        let mut roots: Vec<(&Input, Root)> = Vec::new();
        for input in &candidates {
            if roots.iter().any(|(_, root)| root.accounts_for(input)) {
                continue;
            }
            // Flux is pointed at a folder, and Argo CD at an object.
            let is_flux = input.kind == Kind::File && !input.is_named && input.files[0].text.contains("fluxcd.");
            let is_beside = |other: &&Input| {
                is_flux && other.kind == Kind::File && other.folder() == input.folder() && other.path != input.path
            };
            let mut root = self.root(input, &inputs.iter().filter(is_beside).collect::<Vec<_>>()).await;
            if is_flux {
                root.path = input.folder().into();
            }
            roots.retain(|(earlier, _)| !root.accounts_for(earlier));
            roots.push((input, root));
        }
        drop_switched_off(&mut roots);
        (roots.into_iter().map(|(_, root)| root).collect(), candidates)
    }

    /// The inputs that may be entry points, the likeliest first.
    fn entry_candidates<'i>(&self, inputs: &'i [Input]) -> Vec<&'i Input> {
        let mut candidates: Vec<&Input> =
            inputs.iter().filter(|input| input.files.iter().any(|file| may_deploy(file))).collect();
        if candidates.iter().any(|input| !self.is_documentation(&input.path)) {
            candidates.retain(|input| !self.is_documentation(&input.path));
        }
        // For each path that a candidate names, this holds the folders of the candidates that name it.
        let mut named_by: HashMap<PathBuf, HashSet<&Path>> = HashMap::new();
        for &input in &candidates {
            for path in input.files.iter().filter(|file| may_deploy(file)).flat_map(|file| paths_in(file)) {
                named_by.entry(tidy(&self.tree.join(path))).or_default().insert(input.folder());
            }
        }
        // A candidate that another one names comes last. By then it has usually been deployed, and is skipped.
        candidates.sort_by_cached_key(|input| {
            let mut namers = input.path.ancestors().filter_map(|folder| named_by.get(folder)).flatten();
            let is_named_by_another = namers.any(|folder| *folder != input.folder());
            (input.argument.is_some(), is_named_by_another, input.path.components().count())
        });
        candidates
    }

    /// Renders an input together with those `beside` it, and follows all that they deploy except charts.
    async fn root(&self, input: &Input, beside: &[&Input]) -> Root {
        let mut rendered = Box::pin(self.render(input)).await;
        for other in beside {
            rendered.absorb(Box::pin(self.render(other)).await);
        }
        let path =
            if matches!(input.kind, Kind::File | Kind::Unused) { input.path.clone() } else { input.folder().into() };
        let follow = async |rendered| {
            let mut deployment = Deployment::of(rendered, &self.options.namespace);
            self.follow(&mut deployment, |_| false).await;
            Root { path: path.clone(), kind: input.kind, deployment }
        };
        // If it deploys its own folder, the cluster gets that result, with its patches and its namespace.
        if let Some(own) = rendered.resources.iter().find(|it| self.applies_folder_of(&it.value, &input.path)) {
            let is_source = |it: &&Resource| {
                it.value.group() == "source.toolkit.fluxcd.io"
                    && it.value["metadata"]["name"] == own.value["spec"]["sourceRef"]["name"]
            };
            let resources = rendered.resources.iter().filter(is_source).chain([own]).cloned().collect();
            let root = follow(Rendered { resources, ..Rendered::default() }).await;
            if rendered.files.iter().all(|file| root.has_used(file)) {
                return root;
            }
        }
        follow(rendered).await
    }

    /// Whether an object is a Kustomization or an Application whose folder holds `file`.
    fn applies_folder_of(&self, object: &Value, file: &Path) -> bool {
        let mut paths = ["/spec/path", "/spec/source/path"].iter().filter_map(|it| object.pointer(it)?.as_str());
        applies_folders(object) && paths.any(|path| file.starts_with(tidy(&self.tree.join(path))))
    }

    /// Leaves out a chart that was found in a folder, if a release or another chart gives it its real values.
    fn drop_used_charts(&self, roots: &mut Vec<Root>, wanted: &[&Input]) {
        let releases = roots.iter().flat_map(|root| &root.deployment.pending).map(|task| &task.resource.value);
        let released = releases.map(|release| tidy(&self.tree.join(release.text("/spec/chart/spec/chart"))));
        let replacements =
            self.options.charts.iter().filter_map(|(_, path)| self.options.directory.join(path).canonicalize().ok());
        let taken: HashSet<PathBuf> = released.chain(replacements).collect();
        let is_used = |chart: &&&Input| {
            taken.contains(chart.folder())
                || roots.iter().any(|root| root.path != chart.folder() && root.has_used(&chart.path))
        };
        let charts = wanted.iter().filter(|input| input.kind == Kind::Chart && !input.is_named);
        let used: Vec<&Path> = charts.filter(is_used).map(|chart| chart.folder()).collect();
        roots.retain(|root| root.kind != Kind::Chart || !used.contains(&root.path.as_path()));
    }

    /// Leaves out a file that has only the metadata of an object defined in another, as one for `kubectl patch` has.
    fn drop_patches(&self, roots: &mut [Root], inputs: &[Input]) {
        let is_defined = |object: &Value| {
            let files = inputs.iter().flat_map(|input| &input.files).filter(|file| file.text.contains(object.name()));
            let mut others =
                files.flat_map(|file| file.documents().into_iter().flatten()).map(|document| &document.value);
            others.any(|other| {
                (other.kind(), other.name()) == (object.kind(), object.name()) && other["spec"].is_object()
            })
        };
        let is_patch = |it: &Resource| {
            it.value.group().starts_with("gateway.")
                && it.value.as_object().is_some_and(|map| map.len() == 3)
                && it.value["spec"].is_null()
                && is_defined(&it.value)
        };
        for root in roots.iter_mut().filter(|root| root.kind == Kind::File) {
            for part in root.deployment.parts.values_mut() {
                let patches = part.resources.extract_if(.., |resource| is_patch(resource)).count();
                for _ in 0..patches {
                    part.skip("patch");
                }
            }
        }
    }
}

/// The inputs that no entry point deploys.
#[derive(Default)]
struct Remaining<'i> {
    wanted: Vec<&'i Input>,
    left_out: Vec<&'i Input>,
}

/// Where a repository has a tree of Kustomizations or Applications, one that stands alone elsewhere is switched off.
fn drop_switched_off(roots: &mut Vec<(&Input, Root)>) {
    let trees: Vec<&Path> =
        roots.iter().filter(|(_, root)| root.deployment.is_nested).map(|(input, _)| input.folder()).collect();
    if trees.is_empty() {
        return;
    }
    roots.retain(|(input, root)| {
        let is_sibling = trees.iter().any(|tree| tree.parent() == input.folder().parent());
        let cluster = label(&root.path);
        let is_cluster_without_tree = cluster.is_some() && !trees.iter().any(|tree| label(tree) == cluster);
        is_sibling || input.is_named || root.deployment.is_nested || is_cluster_without_tree
    });
}
