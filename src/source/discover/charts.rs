//! The charts that a repository holds: which of them to render by themselves, and with which values.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use futures::future::join_all;
use itertools::Itertools;
use semver::Version;
use serde_json::Value;

use super::Root;
use super::inputs::{Input, Kind, first};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{Object, field};
use crate::model::paths::tidy;
use crate::model::yaml::GIT_CRYPT;
use crate::source::helm::{OwnChart, scalar};
use crate::source::tree::File;
use crate::source::{Renderer, hidden, range};

/// The name of the cluster that has a chart's default values, beside those of its environments.
pub const DEFAULTS: &str = "defaults";

/// The nearest folder of a path whose name is a version, and that has another such folder beside it.
pub fn version_folder(path: &Path) -> Option<(&Path, Version)> {
    let version = |folder: &Path| range::version(folder.file_name()?.to_str()?);
    let (folder, own) = path.ancestors().find_map(|folder| Some((folder, version(folder)?)))?;
    let mut siblings = std::fs::read_dir(folder.parent()?).ok()?.flatten().map(|entry| entry.path());
    siblings.any(|other| other != folder && version(&other).is_some()).then_some((folder, own))
}

/// The inputs in a folder such as `vendor/shop/1.0.0` that has a higher version beside it. They are not clusters.
pub fn older_versions(inputs: &[&Input]) -> HashSet<PathBuf> {
    let found = inputs.iter().filter(|input| !input.is_named);
    let versioned =
        found.filter_map(|input| version_folder(&input.path).map(|(at, it)| (at.parent(), (it, &input.path))));
    let mut older = HashSet::new();
    for all in versioned.into_group_map().into_values() {
        let highest = all.iter().map(|(version, _)| version).max();
        older.extend(all.iter().filter(|(version, _)| Some(version) != highest).map(|(_, path)| path.to_path_buf()));
    }
    older
}

/// The environment that a values file in a chart's folder is for, such as `live` for `values-live.yaml`.
pub(super) fn environment_of(file: &Path, chart: &Path) -> Option<String> {
    let path = file.strip_prefix(chart).ok()?.with_extension("");
    let parts: Vec<&str> = path.iter().filter_map(|part| part.to_str()).collect();
    let separators = ['-', '.', '_'];
    let name = match parts[..] {
        [file] => (file.strip_prefix("values").and_then(|rest| rest.strip_prefix(separators)))
            .or(file.strip_suffix("values").and_then(|rest| rest.strip_suffix(separators)))?,
        ["values" | "envs" | "environments", name] | ["values" | "envs" | "environments", name, "values"] => name,
        _ => return None,
    };
    let is_example = ["schema", "example", "sample", "template"].iter().any(|word| name.contains(word));
    (!is_example).then(|| name.into())
}

/// Whether a file is a template of values, or locked. That is more likely one part of an environment's values than all.
pub(super) fn is_a_part(file: &File) -> bool {
    file.documents().is_err()
        && (file.text.starts_with(GIT_CRYPT) || file.text.contains("${") || hidden::is_template(file, None))
}

impl Renderer<'_> {
    /// Remembers the charts that hold routes, for releases that install a chart of the same name from a registry.
    pub(super) fn find_own_charts(&self, inputs: &[Input]) {
        let own = |input: &Input| {
            let manifest = first(input).filter(|_| input.kind == Kind::Chart && !self.is_documentation(&input.path))?;
            let name = manifest.text("/name");
            // A chart that wraps one of its own name is not that chart.
            let is_wrapper = field::texts(manifest, "dependencies[].name").any(|inner| inner == name);
            let chart = OwnChart { folder: input.folder().into(), version: scalar(&manifest["version"]) };
            (!is_wrapper && input.templates().any(|file| !hidden::in_file(file).is_empty()))
                .then(|| (name.to_owned(), chart))
        };
        let by_name = inputs.iter().filter_map(own).into_group_map().into_iter();
        self.own_charts.get_or_init(|| {
            by_name.filter_map(|(name, all)| Some((name, all.into_iter().exactly_one().ok()?))).collect()
        });
    }

    /// Leaves out a chart that was found in a folder, if a release or another chart gives it its real values.
    /// Returns those charts, which still have to be accounted for if that release cannot be rendered.
    pub(super) fn drop_used_charts<'i>(&self, roots: &mut Vec<Root>, wanted: &[&'i Input]) -> Vec<&'i Input> {
        let releases = roots.iter().flat_map(|root| &root.deployment.pending).map(|task| &task.resource.value);
        let by_path = releases.clone().map(|release| tidy(&self.tree.join(release.text("/spec/chart/spec/chart"))));
        let sources = roots.iter().flat_map(|root| root.deployment.resources()).map(|(_, it)| &it.value);
        let holders = releases.chain(sources.filter(|it| ["OCIRepository", "HelmChart"].contains(&it.kind())));
        let by_name =
            holders.flat_map(chart_names).filter_map(|name| Some(self.own_charts.get()?.get(name)?.folder.clone()));
        let replacements =
            self.options.charts.iter().filter_map(|(_, path)| self.options.directory.join(path).canonicalize().ok());
        let taken: HashSet<PathBuf> = by_path.chain(by_name).chain(replacements).collect();
        let is_used = |chart: &&&Input| {
            taken.contains(chart.folder())
                || roots.iter().any(|root| root.path != chart.folder() && root.has_used(&chart.path))
        };
        let charts = wanted.iter().filter(|input| input.kind == Kind::Chart && !input.is_named);
        let used: Vec<&Input> = charts.filter(is_used).copied().collect();
        roots.retain(|root| root.kind != Kind::Chart || used.iter().all(|chart| chart.folder() != root.path));
        used
    }

    /// Renders each chart again with each values file in its folder. A file that changes its routes or policies makes a
    /// cluster of its own.
    pub(super) async fn add_environments(&self, roots: &mut Vec<Root>, wanted: &[&Input]) {
        if self.options.has_values() {
            return;
        }
        let charts: HashMap<&Path, &Input> =
            wanted.iter().filter(|input| input.kind == Kind::Chart).map(|input| (input.folder(), *input)).collect();
        for mut root in std::mem::take(roots) {
            let chart = charts.get(root.path.as_path()).filter(|_| root.kind == Kind::Chart);
            let mut environments = if let Some(chart) = chart { self.environments(chart).await } else { Vec::new() };
            let objects = |root: &Root| root.objects_that_count().cloned().collect::<Vec<Value>>();
            let defaults = objects(&root);
            let keeps_equal = self.options.is_for_diff && !defaults.is_empty();
            // A file that changes nothing here may be only a part of another environment's values.
            environments.retain(|(file, it)| keeps_equal || objects(it) != defaults || file.documents().is_err());
            if !environments.is_empty() {
                root.environment = Some(DEFAULTS.into());
            }
            if environments.is_empty() || !defaults.is_empty() {
                roots.push(root);
            }
            roots.extend(environments.into_iter().map(|(_, root)| root));
        }
    }

    pub(super) fn may_have_routes(&self, chart: &Input) -> bool {
        let has_ingress = |text: &str| self.options.is_for_diff && text.contains("kind: Ingress");
        chart.files.iter().any(|file| hidden::mentions_gateway_api(&file.text) || has_ingress(&file.text))
    }

    async fn environments<'i>(&self, chart: &'i Input) -> Vec<(&'i File, Root)> {
        if !self.may_have_routes(chart) {
            return Vec::new();
        }
        let files = chart.files.iter().filter(|file| !is_a_part(file));
        let named = files.filter_map(|file| Some((environment_of(&file.path, chart.folder())?, file)));
        let render = named.map(async |(name, file)| {
            let input = Input { values: Some(file.clone()), is_named: false, ..chart.clone() };
            let mut root = self.root(&input, &[]).await;
            let message = format!("{} was taken for the values of an environment called {name}", file.name);
            let remedy = "to say which values go together, pass --values, or set `clusters` in gatelab.yaml";
            root.deployment.parts[0].findings.push(Finding::new(Code::Assumed, message, remedy).at(&file.at(0)));
            (&**file, Root { environment: Some(name), ..root })
        });
        join_all(render).await
    }
}

/// The names of the charts that a release or a source takes from a Helm repository or a registry.
fn chart_names(object: &Value) -> impl Iterator<Item = &str> {
    let sources = ["spec", "spec.chart.spec", "spec.source", "spec.sources[]"];
    let sources: Vec<&Value> = sources.iter().flat_map(|pattern| field::values(object, pattern)).collect();
    let urls = sources.clone().into_iter().flat_map(|source| [source.text("/url"), source.text("/repoURL")]);
    let in_registry =
        urls.filter(|url| url.starts_with("oci://")).filter_map(|url| url.trim_end_matches('/').rsplit('/').next());
    sources.into_iter().map(|source| source.text("/chart")).chain(in_registry)
}
