//! Finds what a repository deploys: from Flux's and Argo CD's entry points if it has any, and otherwise all of it.

mod clusters;
mod inputs;
mod render;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use futures::future::join_all;
use regex::Regex;

use super::deployment::{Deployer, Deployment, applies_folders};
use super::rendered::Rendered;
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
}

/// Whether a file may hold an object that has Flux or Argo CD apply folders.
pub fn may_deploy(file: &File) -> bool {
    static KIND: LazyLock<Regex> = LazyLock::new(|| {
        let versions = r#"apiVersion"?: *["']?(kustomize\.toolkit\.fluxcd|fluxcd\.controlplane|argoproj)\.io/v"#;
        Regex::new(versions).expect("it is valid")
    });
    let objects = || file.objects(&file.at(0)).map(|objects| objects.iter().any(|it| applies_folders(&it.value)));
    let is_for_a_chart = super::kustomize::is_kustomization(&file.path) && file.text.contains("name: argocd-apps");
    is_for_a_chart
        || KIND.is_match(&file.text)
            && objects().unwrap_or(file.text.contains("kind: Application") || file.text.contains("kind: Kustomization"))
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
        let has_routes = roots.iter().any(|root| {
            let mut objects = root.deployment.resources();
            objects.any(|(_, it)| {
                is_route(it.value.kind())
                    || (Deployer::of(&it.value).is_some() && hidden::in_object(&it.value, "").routes > 0)
            }) || root.deployment.parts.values().flat_map(|part| &part.gaps).any(|gap| gap.contents.routes > 0)
        });
        // What a tree would have deployed is not to be guessed at, if a part of it could not be built.
        let is_broken = |root: &Root| {
            let has_gaps = root.deployment.parts.values().any(|part| part.gaps.iter().any(|gap| gap.is_source));
            has_gaps && entries.iter().any(|input| !input.path.starts_with(&root.path) && root.covers(&input.path))
        };
        let has_routes = has_routes || roots.iter().any(is_broken);
        let with_entry: HashSet<Option<usize>> = entries.iter().map(|input| input.argument).collect();
        let is_from_command = entries.iter().any(|input| input.argument.is_none());
        let (mut plain, mut left_out) = (Vec::new(), Vec::new());
        for input in inputs.iter().filter(|input| !roots.iter().any(|root| root.has_used(&input.path))) {
            let is_covered = roots.iter().any(|root| root.covers(&input.path));
            // Flux applies all of a cluster's own folder.
            let is_beside = |root: &Root| {
                root.kind == Kind::File
                    && root.path.is_dir()
                    && label(&root.path).is_some()
                    && input.path.starts_with(&root.path)
            };
            let is_apart = (!has_routes && (roots.is_empty() || !self.is_documentation(&input.path)))
                || (!with_entry.contains(&input.argument) && !is_from_command)
                || roots.iter().any(is_beside);
            let is_wanted = input.is_named || (is_apart && !is_covered && input.kind != Kind::Unused);
            if is_wanted { plain.push(input) } else { left_out.push(input) }
        }
        let rendered = join_all(plain.iter().map(|input| self.root(input, &[]))).await;
        roots.extend(rendered);
        self.drop_used_charts(&mut roots, &plain);
        if let ([only], true) = (plain.as_slice(), roots.len() == 1) {
            let failed =
                roots[0].deployment.parts.values().find_map(|part| part.failed.clone().filter(|_| only.is_named));
            failed
                .map_or(Ok(()), |error| Err(roots[0].deployment.parts[0].errors.first().cloned().unwrap_or(error)))?;
        }
        self.drop_patches(&mut roots, &inputs);
        let mut variants = clusters::group(roots, &self.tree);
        for variant in &mut variants {
            variant.deployment.parts.entry(String::new()).or_default().absorb(shared.clone());
            variant.left_out = left_out.iter().map(|input| (*input).clone()).collect();
        }
        Ok(variants)
    }

    /// Names what holds routes and went into no cluster, given the files that did.
    pub fn account_for(&self, left_out: &[Input], used: &HashSet<&PathBuf>) -> Rendered {
        let (mut out, mut seen) = (Rendered::default(), HashSet::new());
        for input in left_out.iter().filter(|input| !used.contains(&input.path)) {
            out.skip(if input.kind == Kind::Unused { "left out of a kustomization" } else { "not deployed" });
            let files = input.files.iter().filter(|file| !used.contains(&file.path) && seen.insert(&file.path));
            let files: Vec<&File> = files.map(|file| &**file).collect();
            out.gaps.extend(self.left_out(input, &files).filter(|_| !self.is_documentation(&input.path)));
        }
        out
    }

    fn is_documentation(&self, path: &Path) -> bool {
        let names = [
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
        let below = self.named_folders.iter().find_map(|folder| path.parent()?.strip_prefix(folder).ok());
        below.is_some_and(|below| below.iter().any(|part| names.iter().any(|name| part == *name)))
    }

    /// The inputs that deploy others and that no other deploys, and all that were considered.
    async fn entry_points<'i>(&self, inputs: &'i [Input]) -> (Vec<Root>, Vec<&'i Input>) {
        let mut candidates: Vec<&Input> =
            inputs.iter().filter(|input| input.files.iter().any(|file| may_deploy(file))).collect();
        if candidates.iter().any(|input| !self.is_documentation(&input.path)) {
            candidates.retain(|input| !self.is_documentation(&input.path));
        }
        // Those that another seems to point at come last, by when they are mostly known not to be entry points.
        let pointers = candidates.iter().flat_map(|input| {
            let paths = input.files.iter().filter(|file| may_deploy(file)).flat_map(|file| paths_in(file));
            paths.map(|path| (tidy(&self.tree.join(path)), input.folder()))
        });
        let mut from = std::collections::HashMap::<PathBuf, HashSet<&Path>>::new();
        pointers.for_each(|(to, folder)| _ = from.entry(to).or_default().insert(folder));
        candidates.sort_by_cached_key(|input| {
            let is_pointed_at = input
                .path
                .ancestors()
                .filter_map(|folder| from.get(folder))
                .flatten()
                .any(|folder| *folder != input.folder());
            (input.argument.is_some(), is_pointed_at, input.path.components().count())
        });

        let mut roots: Vec<(&Input, Root)> = Vec::new();
        for input in &candidates {
            let is_done = |(_, root): &(&Input, Root)| {
                if input.is_named { root.has_used(&input.path) } else { root.covers(&input.path) }
            };
            if roots.iter().any(is_done) {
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
            roots.retain(
                |(earlier, _)| {
                    if earlier.is_named { !root.has_used(&earlier.path) } else { !root.covers(&earlier.path) }
                },
            );
            roots.push((input, root));
        }
        // Beside a tree of Kustomizations or Applications, one that stands alone elsewhere has been switched off.
        let trees: Vec<&Path> =
            roots.iter().filter(|(_, root)| root.deployment.is_nested).map(|(input, _)| input.folder()).collect();
        roots.retain(|(input, root)| {
            let is_sibling = trees.iter().any(|tree| tree.parent() == input.folder().parent());
            trees.is_empty()
                || is_sibling
                || input.is_named
                || root.deployment.is_nested
                || label(&root.path).is_some_and(|_| !trees.iter().any(|tree| label(tree) == label(&root.path)))
        });
        (roots.into_iter().map(|(_, root)| root).collect(), candidates)
    }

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
        // If it deploys its own folder, what counts is how that comes out, with its patches and its namespace.
        let is_own = |it: &&Resource| {
            let mut paths =
                ["/spec/path", "/spec/source/path"].iter().filter_map(|pointer| it.value.pointer(pointer)?.as_str());
            applies_folders(&it.value) && paths.any(|path| input.path.starts_with(tidy(&self.tree.join(path))))
        };
        if let Some(own) = rendered.resources.iter().find(is_own) {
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

    /// Leaves out a chart that was found in a folder, if a release or another chart gives it its real values.
    fn drop_used_charts(&self, roots: &mut Vec<Root>, plain: &[&Input]) {
        let releases = roots.iter().flat_map(|root| &root.deployment.pending).map(|task| &task.resource.value);
        let released = releases.map(|release| tidy(&self.tree.join(release.text("/spec/chart/spec/chart"))));
        let replacements =
            self.options.charts.iter().filter_map(|(_, path)| self.options.directory.join(path).canonicalize().ok());
        let taken: HashSet<PathBuf> = released.chain(replacements).collect();
        let is_used = |chart: &&&Input| {
            taken.contains(chart.folder())
                || roots.iter().any(|root| root.path != chart.folder() && root.has_used(&chart.path))
        };
        let charts = plain.iter().filter(|input| input.kind == Kind::Chart && !input.is_named);
        let used: Vec<&Path> = charts.filter(is_used).map(|chart| chart.folder()).collect();
        roots.retain(|root| root.kind != Kind::Chart || !used.contains(&root.path.as_path()));
    }

    /// Leaves out a file that has only the metadata of an object defined in another, as one for `kubectl patch` has.
    fn drop_patches(&self, roots: &mut [Root], inputs: &[Input]) {
        let is_defined = |object: &serde_json::Value| {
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
        for part in
            roots.iter_mut().filter(|root| root.kind == Kind::File).flat_map(|root| root.deployment.parts.values_mut())
        {
            let patches = part.resources.extract_if(.., |resource| is_patch(resource)).count();
            (0..patches).for_each(|_| part.skip("patch"));
        }
    }

    /// An object that is in the repository although nothing has deployed it, if one is nearest to `holder`.
    pub fn undeployed(&self, (kind, namespace, name): (&str, &str, &str), holder: &Resource) -> Option<Resource> {
        let all = self.everything.get_or_init(|| {
            let paths = self.scan(&self.tree.base, &mut Rendered::default()).unwrap_or_default();
            let files = paths.iter().filter_map(|path| self.tree.read_named(path).ok());
            let files = files.filter(|file| {
                file.text.contains("kind: ConfigMap")
                    || file.text.contains("source.toolkit.fluxcd.io")
                    || file.text.contains("ArtifactGenerator")
            });
            files.flat_map(|file| file.objects(&file.at(0)).unwrap_or_default()).collect()
        });
        let is_artifact = |it: &Resource| {
            kind == "ExternalArtifact"
                && crate::model::k8s::field::texts(&it.value, "spec.artifacts[].name").any(|it| it == name)
        };
        let fits = |it: &&Resource| {
            ((it.value.kind(), it.value.name()) == (kind, name) || is_artifact(it))
                && ["", namespace].contains(&it.value.namespace())
        };
        let here = PathBuf::from(holder.locate("").file);
        let nearness = |it: &Resource| {
            let there = PathBuf::from(it.locate("").file);
            let is_of_another = label(&there).zip(label(&here)).is_some_and(|(there, here)| there != here);
            (!is_of_another).then(|| there.iter().zip(&here).take_while(|(a, b)| a == b).count())
        };
        let found: Vec<(usize, &Resource)> =
            all.iter().filter(fits).filter_map(|it| Some((nearness(it)?, it))).collect();
        let (highest, nearest) = found.iter().max_by_key(|(nearness, _)| *nearness)?;
        let is_alone = found.iter().all(|(nearness, other)| nearness < highest || other.value == nearest.value);
        let mut nearest = [(*nearest).clone()];
        super::deployment::set_namespace(&mut nearest, namespace);
        nearest.into_iter().next().filter(|_| is_alone)
    }
}
