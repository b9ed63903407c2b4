//! Finds what a repository deploys: from Flux's and Argo CD's entry points if it has any, and otherwise all of it.

mod charts;
mod clusters;
mod entry_points;
mod inputs;
mod inventory;
mod joins;
mod loose_values;
mod render;
mod undeployed;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use futures::future::join_all;
use serde_json::Value;

use super::deployment::{Deployer, Deployment, applies_folders};
use super::rendered::{Gap, Rendered};
use super::workspace::Named;
use super::{Renderer, flux, hidden, terraform};
use crate::analysis::ingress::is_ingress;
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::is_route;
use crate::model::k8s::{Object, Resource};
use crate::model::pair::Side;
use crate::model::paths::tidy;
pub use charts::DEFAULTS;
pub use clusters::{Variant, label};
pub use entry_points::{may_deploy, paths_in};
pub use inputs::Input;
use inputs::Kind;

/// An input with all that it deploys.
pub struct Root {
    /// A file, or the folder of a kustomization, a chart or Flux's entry point.
    path: PathBuf,
    kind: Kind,
    /// For a chart, the name of the values file that it was rendered with.
    environment: Option<String>,
    deployment: Deployment,
    /// Its Ingresses say which cluster it is for, as its routes do.
    ingresses_count: bool,
}

/// The files that went into some roots, and the folders that those deploy.
#[derive(Default)]
struct Covered {
    files: HashSet<PathBuf>,
    folders: HashSet<PathBuf>,
}

impl Covered {
    fn by<'a>(roots: impl IntoIterator<Item = &'a Root>) -> Self {
        let mut covered = Self::default();
        roots.into_iter().for_each(|root| covered.add(root));
        covered
    }

    fn add(&mut self, root: &Root) {
        for part in root.deployment.parts.values() {
            self.files.extend(part.files.iter().cloned());
            self.folders.extend(part.folders.iter().cloned());
        }
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().chain(&self.folders).map(PathBuf::as_path)
    }

    /// Whether a file was used, or lies in a folder that is deployed and was left out on purpose.
    fn has(&self, path: &Path) -> bool {
        self.files.contains(path) || path.ancestors().any(|folder| self.folders.contains(folder))
    }

    /// Whether rendering `input` is unnecessary. An input that the user named has to have been used.
    fn accounts_for(&self, input: &Input) -> bool {
        if input.is_named { self.files.contains(&input.path) } else { self.has(&input.path) }
    }
}

impl Root {
    fn has_used(&self, path: &Path) -> bool {
        self.deployment.parts.values().any(|part| part.files.contains(path))
    }

    /// Whether Flux or Argo CD deploys any folder for it.
    fn has_deployer(&self) -> bool {
        self.deployment.parts.values().any(|part| !part.folders.is_empty())
    }

    /// The objects of Gateway API and Envoy Gateway that it deploys.
    fn gateway_objects(&self) -> impl Iterator<Item = &Resource> {
        self.deployment.resources().map(|(_, it)| it).filter(|it| it.value.group().starts_with("gateway."))
    }

    /// Whether an object is one by which clusters are told apart.
    fn counts(&self, object: &Value) -> bool {
        object.group().starts_with("gateway.") || (self.ingresses_count && is_ingress(object))
    }

    fn objects_that_count(&self) -> impl Iterator<Item = &Value> {
        self.deployment.resources().map(|(_, it)| &it.value).filter(|it| self.counts(it))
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
        let covered = Covered::by([self]);
        self.gaps().any(|gap| gap.is_source)
            && entries.iter().any(|input| !input.path.starts_with(&self.path) && covered.has(&input.path))
    }

    /// Whether it is Flux's entry point for a cluster. Flux applies all of that folder.
    fn is_cluster_folder(&self) -> bool {
        self.kind == Kind::File && label(&self.path).is_some() && self.path.is_dir()
    }

    /// Why an input that the user named gave no objects. A mistake in a file says more than the failed build.
    fn failure(&self) -> Option<Error> {
        let failed = self.deployment.parts.values().find_map(|part| part.failed.clone())?;
        let part = &self.deployment.parts[0];
        Some(part.errors.first().cloned().or_else(|| part.unparsed.first().map(Gap::mistake)).unwrap_or(failed))
    }
}

impl Renderer<'_> {
    /// What goes to each cluster, with the charts that have to be fetched still pending.
    pub async fn discover(&self, named: &[Named], streams: Vec<Input>) -> Result<Vec<Variant>> {
        let mut shared = Rendered::default();
        let mut inputs = streams;
        inputs.extend(self.inputs(named, &mut shared)?);
        let planned = self.take_plans(&mut inputs, &mut shared).await?;
        let has_chart = inputs.iter().any(|input| input.kind == Kind::Chart);
        if self.options.has_values() && !self.options.may_lack_chart && !has_chart {
            return Err(Error::input("--values and --set are for a chart's folder, and the input has none"));
        }

        for file in inputs.iter().flat_map(|input| &input.files) {
            self.own.learn_from(file);
            self.has_lenient_flux.set(self.has_lenient_flux.get() || flux::shows_lenient_flux(&file.text));
        }
        self.find_own_charts(&inputs);

        let (mut roots, entries) = self.entry_points(&inputs).await;
        let Remaining { mut wanted, mut left_out } = self.remaining(&inputs, &roots, &entries);
        let deployers_without_routes = if roots.iter().any(Root::has_routes) { 0 } else { roots.len() };
        let older = charts::older_versions(&wanted);
        left_out.extend(wanted.extract_if(.., |input| older.contains(&input.path)));
        roots.extend(join_all(wanted.iter().map(|input| self.root(input, &[]))).await);
        left_out.extend(self.drop_used_charts(&mut roots, &wanted));
        let matters = |root: &Root| {
            root.gateway_objects().next().is_some() || root.deployment.parts[0].pins.envoy_gateway.is_some()
        };
        if deployers_without_routes > 0
            && wanted.iter().any(|input| !input.is_named)
            && roots.iter().skip(deployers_without_routes).any(matters)
        {
            let message = "no route was found in the folders that Flux or Argo CD deploys, so the files and charts that \
                           nothing deploys were checked too, and may pin the release";
            self.assume(Finding::new(Code::Assumed, message, "name only what is deployed, or pass --exclude"));
        }
        shared.gaps.extend(Box::pin(self.loose_values(&roots, &inputs)).await);
        self.add_environments(&mut roots, &wanted).await;
        if let ([input], [root]) = (wanted.as_slice(), roots.as_slice())
            && input.is_named
            && let Some(error) = root.failure()
        {
            return Err(error);
        }
        self.drop_patches(&mut roots, &inputs);
        joins::drop_unrelated_services(&mut roots);
        let mut variants = clusters::group(roots, &self.tree);
        for variant in &mut variants {
            variant.deployment.parts.entry(String::new()).or_default().absorb(shared.clone());
            variant.deployment.absorb(planned.clone());
            variant.left_out = left_out.iter().map(|input| (*input).clone()).collect();
        }
        Ok(variants)
    }

    /// What Terraform's plans and states deploy. One that is only found in a folder may be old, and is left out.
    async fn take_plans(&self, inputs: &mut Vec<Input>, out: &mut Rendered) -> Result<Deployment> {
        let mut planned = Deployment::default();
        if let Some((plan, side)) = &self.options.plan {
            planned.absorb(Box::pin(self.terraform(plan, *side)).await);
        }
        let is_plan = |input: &mut Input| {
            matches!(input.kind, Kind::File | Kind::Unused) && terraform::is_terraforms(&input.files[0].text)
        };
        for input in Vec::from_iter(inputs.extract_if(.., is_plan)) {
            let file = &input.files[0];
            if input.is_named {
                let plan = terraform::Plan::parse(&file.name, input.folder(), &file.text)?;
                planned.absorb(Box::pin(self.terraform(&plan, Side::After)).await);
                self.has_plan.set(true);
            } else if hidden::mentions_gateway_api(&file.text) {
                let error =
                    Error::input("a plan or a state of Terraform, which may be old").help("name it to check it");
                out.gaps.push(Gap { is_note: true, ..Gap::new(&file.name, file.at(0), error) });
            }
        }
        Ok(planned)
    }

    /// Decides which of the inputs that no entry point deploys are rendered all the same.
    fn remaining<'i>(&self, inputs: &'i [Input], roots: &[Root], entries: &[&Input]) -> Remaining<'i> {
        // A tree that failed to build may have routes, and rendering its folders one by one would be a guess.
        let has_routes = roots.iter().any(Root::has_routes) || roots.iter().any(|root| root.is_broken_tree(entries));
        let arguments_with_entry: HashSet<Option<usize>> = entries.iter().map(|input| input.argument).collect();
        let has_entry_from_stream = entries.iter().any(|input| input.argument.is_none());
        let covered = Covered::by(roots);
        let cluster_folders: Vec<&Root> = roots.iter().filter(|root| root.is_cluster_folder()).collect();
        let holds_routes = |input: &Input| input.files.iter().any(|file| hidden::in_file(file).routes > 0);
        let has_only_documentation =
            roots.is_empty() && inputs.iter().all(|input| self.is_documentation(&input.path) || !holds_routes(input));
        let mut remaining = Remaining::default();
        for input in inputs.iter().filter(|input| !covered.files.contains(&input.path)) {
            let is_covered = covered.has(&input.path);
            let is_apart = !arguments_with_entry.contains(&input.argument) && !has_entry_from_stream;
            let stands_alone = ((!has_routes || is_apart)
                && (has_only_documentation || !self.is_documentation(&input.path)))
                || cluster_folders.iter().any(|root| input.path.starts_with(&root.path));
            if input.is_named || (stands_alone && !is_covered && input.kind != Kind::Unused) {
                remaining.wanted.push(input);
            } else {
                remaining.left_out.push(input);
            }
        }
        remaining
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
            let mut deployment = Deployment::of(rendered, self.options.namespace());
            self.follow(&mut deployment, |_| false).await;
            Root {
                path: path.clone(),
                kind: input.kind,
                environment: None,
                deployment,
                ingresses_count: self.options.is_for_diff,
            }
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
        let mut paths =
            ["/spec/path", "/spec/source/path", "/spec/sync/path"].iter().filter_map(|it| object.pointer(it)?.as_str());
        applies_folders(object) && paths.any(|path| file.starts_with(tidy(&self.tree.join(path))))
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
