//! Renders charts with `helm template`.

mod capabilities;
mod chart;
mod generated;
mod inputs;
mod own;
mod pull;
mod secrets;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use self::secrets::{Scrambled, Twin};
use super::deployment::Deployer;
use super::git::Revision;
use super::origin::{self, Templated};
use super::pins::{CONTROLLER_CHART, CRDS_CHART, Pin};
use super::rendered::{CHART, Contents, Gap, Rendered};
use super::run::{self, Files, Output};
use super::tree::{File, Tree};
use super::{Renderer, files, hidden};
use crate::analysis::ingress;
use crate::fetch::Program;
use crate::model::error::{Error, Result};
use crate::model::finding::Location;
use crate::model::k8s::unchecked::{Unchecked, Why};
use crate::model::k8s::{Object, Resource, field};
use crate::model::paths::tidy;
pub use capabilities::api_versions;
pub use chart::{Chart, named};
pub use own::{GIVE_VALUES, OwnChart, leave_out_unfinished};
pub use pull::Published;
pub use values::Set;

/// Where a chart is.
#[derive(Clone)]
pub enum ChartSource {
    /// A folder or an archive.
    Local(Tree, PathBuf),
    Git {
        url: String,
        revision: Revision,
        path: String,
    },
    Published(Published),
    /// The manifests do not say.
    Unknown(Error),
}

/// A chart with its values.
#[derive(Clone)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub source: ChartSource,
    /// As `--chart` names it.
    pub chart: String,
    /// The version that is asked for, which may be empty.
    pub version: Pin,
    pub chart_values: Vec<ChartFile>,
    /// Whether the chart's own `values.yaml` counts.
    pub has_defaults: bool,
    /// Whether the values have to satisfy the chart's `values.schema.json`.
    pub has_schema: bool,
    /// Nothing says how the chart is installed, so it is rendered with only its defaults.
    pub lacks_values: bool,
    /// The values in order of precedence, the lowest first.
    pub values: Vec<Resource>,
    pub sets: Vec<Set>,
    pub at: Location,
}

/// A values file inside a chart that has to be fetched.
#[derive(Clone, Debug)]
pub struct ChartFile {
    pub path: String,
    pub is_required: bool,
    /// How many of the release's `values` come before it.
    pub position: usize,
}

impl Release {
    pub fn new(name: &str, namespace: &str, chart: &str, source: ChartSource, at: Location) -> Self {
        Self {
            name: name.into(),
            namespace: namespace.into(),
            source,
            chart: chart.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into(),
            version: Pin { version: String::new(), at: at.clone() },
            chart_values: Vec::new(),
            has_defaults: true,
            has_schema: true,
            lacks_values: false,
            values: Vec::new(),
            sets: Vec::new(),
            at,
        }
    }

    /// The version that is asked for or, for a folder, that of its `Chart.yaml`.
    fn pin(&self) -> Pin {
        let in_folder = || {
            let ChartSource::Local(tree, folder) = &self.source else { return None };
            let manifest = tree.read(&folder.join("Chart.yaml")).ok()?.resources(&self.at).ok()?.pop()?;
            let version = scalar(&manifest.value["version"]);
            // In upstream's repository the version is a placeholder, v0.0.0-latest.
            (!version.contains("0.0.0")).then(|| Pin { version, at: manifest.locate("version") })
        };
        in_folder().unwrap_or_else(|| self.version.clone())
    }

    fn subject(&self) -> String {
        format!("{CHART}{} {}", self.chart, self.version.version).trim_end().into()
    }

    /// What these values say that the release holds.
    fn contents(&self, values: &Value) -> Contents {
        let mut contents = hidden::in_object(&json!({"values": values}), &format!("the release {}", self.name));
        contents.names.extend([&self.name, &self.chart].map(String::from));
        for key in ["fullnameOverride", "global.fullnameOverride"] {
            contents.names.extend(field::texts(values, key).map(String::from));
        }
        Contents { namespace: self.namespace.clone(), ..contents }
    }

    /// A gap for this release. It points at the route in `values` if they describe one.
    fn gap(&self, subject: String, error: Error, values: &[Resource]) -> Gap {
        let described =
            values.iter().rev().find_map(|it| Some(it.locate(hidden::routes_in_values(&it.value, "").first()?)));
        let merged = values::merged(values);
        let gap = Gap::new(&subject, described.unwrap_or_else(|| self.at.clone()), error);
        gap.holding(self.contents(&merged)).made_of((subject, &self.name, &self.namespace, merged))
    }
}

/// The release for an entry of a kustomization's `helmCharts`.
pub fn inflation(
    tree: &Tree,
    folder: &Path,
    kustomization: &Value,
    entry: &Resource,
    out: &mut Rendered,
) -> Result<Release> {
    let chart = &entry.value;
    let name = chart.text("/name");
    let version = &scalar(&chart["version"]);
    let home = folder.join(kustomization["helmGlobals"]["chartHome"].as_str().unwrap_or("charts"));
    let source = match chart.text("/repo") {
        "" => ChartSource::Local(tree.clone(), home.join(name)),
        repository => match home.join(format!("{name}-{version}/{name}")) {
            vendored if vendored.is_dir() => ChartSource::Local(tree.clone(), vendored),
            _ => ChartSource::Published(Published::new(repository, name, version)),
        },
    };
    let namespace = chart["namespace"].as_str().or(kustomization["namespace"].as_str()).unwrap_or("default");
    let release_name = chart["releaseName"].as_str().unwrap_or("release-name");
    let mut release = Release::new(release_name, namespace, name, source, entry.locate(""));
    release.version = Pin { version: version.clone(), at: entry.locate("version") };
    let mut read = |pattern: &str| -> Result<Vec<Resource>> {
        let paths = field::texts(chart, pattern).filter(|path| !path.is_empty());
        let read = paths.map(|path| files::values(&*tree.read(&folder.join(path))?, &release.at, out));
        Ok(read.collect::<Result<Vec<_>>>()?.concat())
    };
    let inline =
        Vec::from_iter(chart.get("valuesInline").map(|values| origin::part(entry, "valuesInline", values.clone())));
    let file = read("valuesFile")?;
    let additional = read("additionalValuesFiles[]")?;
    release.values = match chart.text("/valuesMerge") {
        "replace" => [inline, additional].concat(),
        "merge" => [inline, file, additional].concat(),
        _ => [file, inline, additional].concat(),
    };
    Ok(release)
}

/// A string, or a number where a string was meant, such as a version.
pub fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

impl Renderer<'_> {
    /// Renders a release. One that cannot be rendered returns `None`, and leaves a gap in `out`.
    pub async fn release(&self, mut release: Release, out: &mut Rendered) -> Option<Vec<Resource>> {
        let given: Vec<Resource> =
            release.values.iter().cloned().chain(release.sets.iter().map(Set::resource)).collect();
        if installs_the_stack(&release.chart, release.pin(), &given, out) {
            return None;
        }
        self.prefer_own_chart(&mut release, out);
        let chart = match self.chart(&release.chart, &release.source).await {
            Ok(chart) => chart,
            Err(error) => {
                out.gaps.push(release.gap(release.subject(), error, &given));
                return None;
            }
        };
        out.files.extend(chart.paths.iter().cloned());
        out.pins.absorb(chart.pins.clone());
        out.has_charts = true;
        let defaults = match chart.sources.get("values.yaml") {
            Some(file) if release.has_defaults => file.resources(&release.at).unwrap_or_default(),
            _ => Vec::new(),
        };
        let values: Arc<[Resource]> = [defaults, given].concat().into();

        let missing = missing_dependencies(&release, &chart, &values, out);
        let mut why = Why::Unread;
        let error = match self.template(&release, &chart).await {
            Ok(Ok(outputs)) => {
                out.gaps.extend(missing);
                for output in &outputs {
                    let at = chart.source_of(output).map_or(release.at.clone(), |file| file.at(0));
                    out.findings.extend(output.repeated_key.iter().map(|key| files::repeated_key(key, &at)));
                }
                own::account_for_templates(&release, &chart, &values::merged(&values), &outputs, out);
                let is_dropped: Vec<bool> = outputs
                    .iter()
                    .map(|it| !is_installed(&it.value) || self.is_excluded_template(&chart, it))
                    .collect();
                let resource = |output: Output| {
                    let template = chart.source_of(&output).cloned();
                    Resource::new(
                        output.value,
                        Templated { values: values.clone(), template, release: release.at.clone() },
                    )
                };
                let mut resources: Vec<Resource> = outputs.into_iter().map(resource).collect();
                self.follow_secrets(&release, &chart, &mut resources).await;
                self.blank_generated_secrets(&release, &chart, &mut resources).await;
                return Some(
                    resources.into_iter().zip(is_dropped).filter(|(_, is_it)| !is_it).map(|(it, _)| it).collect(),
                );
            }
            Ok(Err(complaint)) => {
                why = if release.lacks_values { Why::LacksValues } else { Why::Broken };
                // A template's error comes last, after the chain of templates that led to it.
                let cause = complaint.rsplit("error calling include: ").next().unwrap_or_default();
                let cause = release.masked_complaint(cause.trim_start_matches("template: "), &values);
                Error::input(format!("helm template failed: {cause:.400}")).help(if release.lacks_values {
                    own::GIVE_VALUES
                } else {
                    "fix the chart or its values; `gatelab render` tries again without a cluster"
                })
            }
            Err(error) => error,
        };
        let gap = release.gap(release.subject(), error, &values);
        let made_of = (gap.digest, &chart.digest);
        report_failure(Gap { why, ..gap.made_of(made_of) }, &chart, missing, out);
        None
    }

    /// Whether `--exclude` names the template of an object. A chart that is excluded as a whole and still rendered was
    /// asked for with `--chart`.
    fn is_excluded_template(&self, chart: &Chart, output: &Output) -> bool {
        let is_excluded = |file: &Arc<File>| self.exclusions.has_pattern_for(&file.path);
        chart.source_of(output).is_some_and(is_excluded) && !chart.sources.get("Chart.yaml").is_some_and(is_excluded)
    }

    /// Records in each of a release's objects which of its values came from Secrets.
    async fn follow_secrets(&self, release: &Release, chart: &Chart, resources: &mut [Resource]) {
        let secrets = release.secrets();
        if secrets.is_empty() {
            return;
        }
        let rerendered = self.render_scrambled(release, chart, resources).await;
        for (index, resource) in resources.iter_mut().enumerate() {
            let twin = rerendered
                .as_ref()
                .map(|(twins, scrambled)| Twin { object: &twins[index].value, scrambled: *scrambled });
            resource.add_secrets(secrets::reached(&resource.value, twin, &secrets));
        }
    }

    /// Renders a release again with its secrets scrambled, to get a twin for each of `resources`. `None` if none of
    /// them can be checked or followed, or if scrambling changes which objects and fields come out.
    async fn render_scrambled(
        &self,
        release: &Release,
        chart: &Chart,
        resources: &[Resource],
    ) -> Option<(Vec<Output>, Scrambled)> {
        let matters = |it: &Resource| it.value.group().starts_with("gateway.") || Deployer::of(&it.value).is_some();
        if !resources.iter().any(matters) {
            return None;
        }
        let is_twin = |(resource, output): (&Resource, &Output)| {
            resource.value.kind() == output.value.kind()
                && (!matters(resource) || secrets::have_one_shape(&resource.value, &output.value))
        };
        for which in [Scrambled::All, Scrambled::LongOnes] {
            if let Ok(Ok(outputs)) = self.template(&release.scrambled(which), chart).await
                && outputs.len() == resources.len()
                && resources.iter().zip(&outputs).all(is_twin)
            {
                return Some((outputs, which));
            }
        }
        None
    }

    /// Runs `helm template`. The inner error is Helm's error message.
    async fn template(&self, release: &Release, chart: &Chart) -> Result<Result<Vec<Output>, String>> {
        let mut arguments = vec![
            "template".into(),
            "--skip-tests".into(),
            format!("--namespace={}", release.namespace),
            format!("--kube-version={}", self.options.kubernetes.version),
            format!("--api-versions={}", self.options.api_versions.join(",")),
        ];
        // Helm gets only file names that gatelab chose, because it would fetch a URL and split a name at its commas.
        let count = release.chart_values.len() + release.values.len();
        arguments.extend((0..count).map(|index| format!("--values=values-{index}.yaml")));
        arguments.extend(release.sets.iter().map(Set::flag));
        arguments.extend(["--".into(), release.name.clone(), "./chart".into()]);
        let values: Vec<String> = release.values.iter().map(|values| values.value.to_string()).collect();
        let inputs =
            format!("{} {:?}", chart.digest, (&release.chart_values, release.has_defaults, release.has_schema));
        let files = || staged_files(release, chart, &values);
        let inputs = run::digest([&inputs].into_iter().chain(&values));
        self.run(Program::Helm, &arguments, &inputs, files).await
    }
}

/// Whether an object exists while its release does. `helm template` also prints the hooks for deleting or rolling back.
fn is_installed(object: &Value) -> bool {
    let hooks = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
    hooks.is_none_or(|hooks| hooks.contains("install") || hooks.contains("upgrade"))
}

/// The files for Helm's folder: the chart in `chart/`, and numbered files for the release's `values`.
fn staged_files(release: &Release, chart: &Chart, values: &[String]) -> Result<Files> {
    let mut own = chart.unpacked()?;
    let mut texts: Vec<Vec<u8>> = values.iter().map(|text| text.clone().into_bytes()).collect();
    for ChartFile { path, is_required, position } in release.chart_values.iter().rev() {
        match own.get(&tidy(Path::new(path)).display().to_string()) {
            None if *is_required => return Err(Error::input(format!("the chart has no file {path}"))),
            text => texts.insert(*position, text.cloned().unwrap_or_default()),
        }
    }
    if !release.has_defaults {
        own.remove("values.yaml");
    }
    if !release.has_schema {
        own.retain(|path, _| !path.ends_with("values.schema.json"));
    }
    let mut files: Files = own.into_iter().map(|(path, bytes)| (format!("chart/{path}"), bytes)).collect();
    for (index, text) in texts.into_iter().enumerate() {
        files.insert(format!("values-{index}.yaml"), text);
    }
    Ok(files)
}

/// A gap for each enabled dependency that could not be fetched. Envoy Gateway's own charts give their pins instead.
fn missing_dependencies(release: &Release, chart: &Chart, values: &[Resource], out: &mut Rendered) -> Vec<Gap> {
    let merged = values::merged(values);
    let mut missing = Vec::new();
    for dependency in chart.dependencies.iter().filter(|dependency| dependency.is_enabled(&merged)) {
        let own = |all: &Resource| Some(origin::part(all, &dependency.key, all.value.get(&dependency.key)?.clone()));
        let own: Vec<Resource> = values.iter().filter_map(own).collect();
        if installs_the_stack(&dependency.name, dependency.version.clone(), &own, out) {
            continue;
        }
        if let Some(error) = &dependency.failure {
            let subject = format!("{CHART}{} {}", dependency.name, dependency.version.version);
            missing.push(release.gap(subject, error.clone(), &own));
        }
    }
    missing
}

/// Reports a chart that Helm could not render, unless it cannot hold a route or a policy.
fn report_failure(mut gap: Gap, chart: &Chart, missing: Vec<Gap>, out: &mut Rendered) {
    let templates = chart.sources.iter().filter(|(path, _)| path.starts_with("templates/"));
    let in_templates = hidden::in_files(templates.map(|(_, file)| file));
    gap.contents.routes = gap.contents.routes.max(in_templates.routes);
    gap.contents.policies.extend(in_templates.policies);
    match missing.into_iter().next() {
        // A missing library is the real cause, where Helm only says that a template is not defined.
        Some(library) => {
            let Gap { subject, cause, remedy, why, .. } = library;
            out.gaps.push(Gap { subject, cause, remedy, why, ..gap })
        }
        None if gap.contents.is_empty() && !chart.may_hold_routes() => {
            out.skip("chart that has no route and does not render")
        }
        None => out.gaps.push(gap),
    }
}

/// Whether a value is null, or holds nothing but empty mappings.
fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|map| map.values().all(is_blank))
}

/// Takes the version and the settings from one of Envoy Gateway's own charts, which is then not needed. False for any
/// other chart, although ingress-nginx's gives its settings too.
fn installs_the_stack(chart: &str, version: Pin, values: &[Resource], out: &mut Rendered) -> bool {
    if let Some(settings) = ingress::controller_of_chart(chart, || values::merged(values)) {
        let holder = values.iter().rfind(|values| field::has(&values.value, "controller.config"));
        let at = holder.map_or(version.at.clone(), |values| values.locate("controller.config"));
        out.resources.push(Resource::new(settings, at));
    }
    if ![CONTROLLER_CHART, CRDS_CHART].contains(&chart) {
        return false;
    }
    let mut others = values::merged(values);
    for taken in ["config", "crds", "deployment.envoyGateway.image", "global.images.envoyGateway"] {
        field::remove(&mut others, taken);
    }
    field::visit(&mut others, &mut |part| {
        if let Value::Object(map) = part {
            map.retain(|_, value| !is_blank(value));
        }
    });
    if !is_blank(&others) {
        let at = values.last().map_or(version.at.clone(), |values| values.locate(""));
        let reason = "the sandbox installs the controller in its own way";
        out.unchecked.push(Unchecked::skipped(format!("a value of the chart {chart}"), at, reason, others));
    }
    out.pins.chart(chart, version, values);
    if let Some(last) = values.iter().rev().find(|values| field::has(&values.value, "config.envoyGateway")) {
        let value = json!({"config": values::merged(values)["config"]});
        out.resources.push(Resource { value, origin: last.origin.clone() });
    }
    true
}
