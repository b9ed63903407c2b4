//! Values files that nothing in the repository gives to a chart, as when a pipeline passes them to `helm -f`. Which chart
//! such a file is for is a guess, so it makes no cluster. But it is named if it bears on routes, and `diff` sees its edits.

mod fit;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;
use serde_json::Value;

use super::Root;
use super::charts::{environment_of, is_a_part};
use super::inputs::{Input, Kind, belongs_to_chart};
use crate::analysis::envoy_gateway::references;
use crate::model::error::Error;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::unchecked::{digest, digest_of_text};
use crate::model::k8s::{Object, ObjectKey, field};
use crate::model::shell;
use crate::source::rendered::{CHART, Gap, Rendered};
use crate::source::tree::File;
use crate::source::{Renderer, hidden};
use fit::{Chart, Fit, keys_of, values_read_by};

/// What came of rendering a chart with one file.
struct Trial {
    has_failed: bool,
    /// A digest of what decides how it answers requests, if it has a route or a policy.
    routing: Option<u64>,
    /// The names of the templates that gave a route or a policy, among others.
    rendered: HashSet<String>,
}

impl Trial {
    fn of(root: &Root) -> Self {
        Self {
            has_failed: root.deployment.resources().next().is_none() && root.gaps().any(|gap| gap.is_source),
            routing: root.objects_that_count().next().map(|_| routing(root)),
            rendered: root.deployment.parts[0].accounted.clone(),
        }
    }
}

/// Of an object's labels, only those count that a selector may go by. The others have the chart's and the image's version.
fn routing(root: &Root) -> u64 {
    let used: HashSet<ObjectKey> = root.objects_that_count().flat_map(references).map(|it| it.to).collect();
    let specs = root.objects_that_count().map(|object| &object["spec"]).join("");
    let objects = root.deployment.resources().map(|(_, it)| &it.value);
    let parts = objects.filter_map(|object| {
        let settings: [&Value; 2] = match object.kind() {
            "Service" => [&object["spec"]["ports"], &Value::Null],
            "ConfigMap" if used.contains(&key_of(object)) => [&object["data"], &object["binaryData"]],
            "Ingress" if root.counts(object) => [&object["spec"], &object["metadata"]["annotations"]],
            _ if root.counts(object) => [&object["spec"], &Value::Null],
            _ => return None,
        };
        let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
        let labels = labels.filter(|(key, _)| specs.contains(&format!("\"{key}\""))).collect_vec();
        Some((key_of(object), labels, settings))
    });
    digest(parts.collect_vec())
}

/// What a file sets, other than to their defaults, of the values that these templates name.
fn settings_for<'a>(templates: &[&'a File], file: &'a File, chart: &Chart<'_>) -> Vec<(&'a str, &'a Value)> {
    let paths = templates.iter().flat_map(|template| values_read_by(template)).unique();
    let documents = file.documents().unwrap_or_default();
    let set = paths.cartesian_product(documents).filter_map(|(path, it)| Some((path, field::get(&it.value, path)?)));
    set.filter(|(path, value)| field::get(chart.defaults, path) != Some(value)).collect()
}

impl Renderer<'_> {
    /// The gaps for such files, for the charts among `roots`, which no release installs.
    pub(super) async fn loose_values(&self, roots: &[Root], inputs: &[Input]) -> Vec<Gap> {
        let options = self.options;
        let matters = |chart: &Input| {
            roots.iter().any(|root| root.kind == Kind::Chart && root.path == chart.folder())
                && self.may_have_routes(chart)
                && self.helmfile_above(chart.folder()).is_none()
        };
        let charts = Vec::from_iter(inputs.iter().filter(|input| input.kind == Kind::Chart));
        let is_told = (!options.values.is_empty() && options.described.is_empty()) || !options.commands.is_empty();
        if is_told || !charts.iter().any(|chart| matters(chart)) {
            return Vec::new();
        }
        let charts = Vec::from_iter(charts.into_iter().map(Chart::of));
        let mut candidates: Vec<Vec<(Arc<File>, Fit)>> = charts.iter().map(|_| Vec::new()).collect();
        for file in self.unused_files(inputs) {
            let keys = keys_of(&file);
            if keys.iter().any(|(top, _)| top == "apiVersion") {
                continue;
            }
            let around = chart_around(&file.path);
            let possible = charts.iter().enumerate().filter(|(_, it)| around.is_none_or(|at| at == it.input.folder()));
            let fits = possible.filter_map(|(index, it)| Some((index, it.fit(&file.path, &keys, charts.len() == 1)?)));
            for (index, fit) in fits.max_set_by_key(|(_, fit)| *fit) {
                candidates[index].push((file.clone(), fit));
            }
        }
        let pairs = charts.iter().zip(candidates).filter(|(chart, files)| !files.is_empty() && matters(chart.input));
        join_all(pairs.map(|(chart, files)| self.gaps_for_values(chart, files))).await.concat()
    }

    /// The files that no chart, kustomization or setting uses.
    fn unused_files(&self, inputs: &[Input]) -> Vec<Arc<File>> {
        let options = self.options;
        let kustomizations = inputs.iter().filter(|input| input.kind == Kind::Kustomization);
        let built = kustomizations.flat_map(|input| &input.files).map(|file| file.path.clone());
        let given = options.described.iter().flat_map(|(_, own)| &own.values).chain(&options.values);
        let used: HashSet<PathBuf> =
            built.chain(given.filter_map(|path| options.directory.join(path).canonicalize().ok())).collect();
        let is_free = |path: &PathBuf| {
            !used.contains(path)
                && !self.is_documentation(path)
                && !path.iter().rev().take(2).any(|name| is_example(&name.to_string_lossy()))
                && !chart_around(path).is_some_and(|chart| belongs_to_chart(path, Kind::File, chart))
                && self.helmfile_above(path).is_none()
        };
        let scanned =
            self.named_folders.iter().flat_map(|it| self.scan(it, &mut Rendered::default()).unwrap_or_default());
        let paths = scanned.chain(self.other_files().into_iter().filter(|path| may_be_yaml(path))).unique();
        paths.filter(is_free).filter_map(|path| self.tree.glimpse(&path)).collect()
    }

    async fn gaps_for_values(&self, chart: &Chart<'_>, mut candidates: Vec<(Arc<File>, Fit)>) -> Vec<Gap> {
        let input = chart.input;
        candidates.retain(|(file, _)| {
            let is_in_chart = input.files.iter().any(|own| own.path == file.path);
            !is_in_chart || environment_of(&file.path, input.folder()).is_none() || is_a_part(file)
        });
        if candidates.is_empty() {
            return Vec::new();
        }
        let try_with = async |file: Arc<File>| {
            Trial::of(&self.root(&Input { values: Some(file), is_named: false, ..input.clone() }, &[]).await)
        };
        let defaults = try_with(File::stream("", String::new())).await;
        let trials = join_all(candidates.iter().map(|(file, _)| try_with(file.clone()))).await;
        let switched_on: HashSet<&String> = trials.iter().flat_map(|trial| &trial.rendered).collect();
        let templates = input.templates().filter(|file| hidden::mentions_gateway_api(&file.text));
        let templates = templates.map(|file| &**file).collect_vec();

        let mut gaps = Vec::new();
        for ((file, fit), trial) in candidates.iter().zip(&trials) {
            // A pipeline may add a value that the chart requires, or another file that switches a template on.
            let is_unseen =
                |it: &&File| !trial.rendered.contains(&it.name) && (trial.has_failed || switched_on.contains(&it.name));
            let unseen = settings_for(&templates.iter().copied().filter(is_unseen).collect_vec(), file, chart);
            let (cause, content) = if file.documents().is_err() && fit.is_named {
                ("it looks like values for this chart, and is not YAML as it stands", digest_of_text(&file.text))
            } else if !trial.has_failed && trial.routing != defaults.routing {
                ("it would change the chart's routes, and nothing here gives it to the chart", digest(trial.routing))
            } else if !unseen.is_empty() && (fit.is_named || fit.knows_all) {
                ("it has values for the chart's routes, and does not render them by itself", digest(trial.routing))
            } else {
                continue;
            };
            // Two environments may have the same routes, and an edit may make one like another.
            let place = pathdiff::diff_paths(&file.path, input.folder());
            let is_in_use = |name| trial.has_failed || switched_on.contains(name) || defaults.rendered.contains(name);
            let is_access_control =
                templates.iter().any(|it| is_in_use(&it.name) && hidden::in_file(it).has_security_policy());
            let gap = self.gap_for_values(file, input, cause).made_of((place, content, unseen));
            gaps.push(Gap { is_access_control, ..gap });
        }
        gaps
    }

    fn gap_for_values(&self, file: &File, chart: &Input, cause: &str) -> Gap {
        let folder = self.tree.name(chart.folder());
        let command = shell::line(["gatelab", "check", &folder, "--values", &file.name]);
        let error = Error::input(cause).help(format!(
            "run `{command}`, or give each cluster its `values` in gatelab.yaml; if it is not for this chart, --exclude it"
        ));
        let gap = Gap::new(format!("{CHART}{folder} with {}", file.name), file.at(0), error);
        Gap { is_source: false, is_provisional: true, ..gap.holding(hidden::in_file(file)) }
    }
}

/// The folder of the innermost chart that a path is in.
fn chart_around(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join("Chart.yaml").is_file())
}

/// Whether a name such as `values.yaml.j2` or `.deploy/live.yaml` is that of YAML, or of a template for it.
fn may_be_yaml(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    [".yaml", ".yml", "values"].iter().any(|part| name.contains(part))
}

/// Whether a name says that nobody deploys the file, as `example-values.yaml` does and `example.com.yaml` does not.
fn is_example(name: &str) -> bool {
    let last = name.split(['.', '-', '_']).rfind(|word| !["values", "yaml", "yml", "json"].contains(word));
    last.is_some_and(|word| ["example", "sample", "schema"].contains(&word))
}
