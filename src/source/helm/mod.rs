//! Renders charts with `helm template`.

mod capabilities;
mod chart;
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
use super::tree::Tree;
use super::{Renderer, files, hidden};
use crate::fetch::Program;
use crate::model::error::{Error, Result};
use crate::model::finding::Location;
use crate::model::k8s::{Object, Resource, field};
use crate::model::paths::tidy;
pub use capabilities::api_versions;
pub use chart::{Chart, named};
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
    /// Files in the chart, which come before `values`, and whether each has to be there.
    pub chart_values: Vec<(String, bool)>,
    /// Whether the chart's own `values.yaml` counts.
    pub has_defaults: bool,
    /// The weakest first.
    pub values: Vec<Resource>,
    pub sets: Vec<Set>,
    pub at: Location,
}

impl Release {
    pub fn new(name: &str, namespace: &str, chart: &str, source: ChartSource, at: Location) -> Self {
        let (chart_values, values, sets) = Default::default();
        let (name, namespace, version) =
            (name.into(), namespace.into(), Pin { version: String::new(), at: at.clone() });
        let chart = chart.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into();
        Self { name, namespace, source, chart, version, chart_values, has_defaults: true, values, sets, at }
    }

    fn subject(&self) -> String {
        format!("{CHART}{} {}", self.chart, self.version.version).trim_end().into()
    }

    /// What these values say that the release holds.
    fn contents(&self, values: &Value) -> Contents {
        let mut contents = hidden::in_object(&json!({"values": values}), &format!("the release {}", self.name));
        contents.names.extend([&self.name, &self.chart].map(String::from));
        contents.names.extend(
            field::texts(values, "fullnameOverride")
                .chain(field::texts(values, "global.fullnameOverride"))
                .map(String::from),
        );
        Contents { namespace: self.namespace.clone(), ..contents }
    }

    fn gap(&self, subject: String, error: Error, values: &[Resource]) -> Gap {
        let described =
            values.iter().rev().find_map(|it| Some(it.locate(hidden::routes_in_values(&it.value, "").first()?)));
        Gap::new(subject, described.unwrap_or_else(|| self.at.clone()), error)
            .holding(self.contents(&values::merged(values)))
    }
}

/// An entry of a kustomization's `helmCharts`.
pub fn inflation(
    tree: &Tree,
    folder: &Path,
    kustomization: &Value,
    entry: &Resource,
    out: &mut Rendered,
) -> Result<Release> {
    let chart = &entry.value;
    let (name, version) = (chart.text("/name"), &scalar(&chart["version"]));
    let home = folder.join(kustomization["helmGlobals"]["chartHome"].as_str().unwrap_or("charts"));
    let source = match chart.text("/repo") {
        "" => ChartSource::Local(tree.clone(), home.join(name)),
        repository => match home.join(format!("{name}-{version}/{name}")) {
            vendored if vendored.is_dir() => ChartSource::Local(tree.clone(), vendored),
            _ => ChartSource::Published(Published::new(repository, name, version)),
        },
    };
    let namespace = chart["namespace"].as_str().or(kustomization["namespace"].as_str()).unwrap_or("default");
    let mut release = Release::new(
        chart["releaseName"].as_str().unwrap_or("release-name"),
        namespace,
        name,
        source,
        entry.locate(""),
    );
    release.version = Pin { version: version.clone(), at: entry.locate("version") };
    let mut read = |pattern: &str| -> Result<Vec<Resource>> {
        let paths = field::texts(chart, pattern).filter(|path| !path.is_empty());
        let read = paths.map(|path| files::values(&*tree.read(&folder.join(path))?, &release.at, out));
        Ok(read.collect::<Result<Vec<_>>>()?.concat())
    };
    let inline =
        Vec::from_iter(chart.get("valuesInline").map(|values| origin::part(entry, "valuesInline", values.clone())));
    let (file, additional) = (read("valuesFile")?, read("additionalValuesFiles[]")?);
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
    /// A release that cannot be rendered gives nothing, and leaves a gap in `out`.
    pub async fn release(&self, release: Release, out: &mut Rendered) -> Option<Vec<Resource>> {
        let given: Vec<Resource> =
            release.values.iter().cloned().chain(release.sets.iter().map(Set::resource)).collect();
        if installs_the_stack(&release.chart, release.version.clone(), &given, out) {
            return None;
        }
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
        let defaults = chart.sources.get("values.yaml").filter(|_| release.has_defaults);
        let values: Arc<[Resource]> =
            [defaults.and_then(|file| file.resources(&release.at).ok()).unwrap_or_default(), given].concat().into();

        let (merged, mut missing) = (values::merged(&values), Vec::new());
        for dependency in chart.dependencies.iter().filter(|dependency| dependency.is_enabled(&merged)) {
            let own =
                |all: &Resource| Some(origin::part(all, &dependency.key, all.value.get(&dependency.key)?.clone()));
            let own: Vec<Resource> = values.iter().filter_map(own).collect();
            if !installs_the_stack(&dependency.name, dependency.version.clone(), &own, out) {
                let subject = format!("{CHART}{} {}", dependency.name, dependency.version.version);
                missing.extend(dependency.failure.clone().map(|error| release.gap(subject, error, &own)));
            }
        }
        let error = match self.template(&release, &chart).await {
            Ok(Ok(outputs)) => {
                out.gaps.extend(missing);
                let resource = |Output { template, value }| {
                    let template = template.split_once('/').and_then(|(_, path)| chart.sources.get(path)).cloned();
                    Resource::new(value, Templated { values: values.clone(), template, release: release.at.clone() })
                };
                let mut resources: Vec<Resource> = outputs.into_iter().map(resource).collect();
                self.follow_secrets(&release, &chart, &mut resources).await;
                return Some(resources);
            }
            Ok(Err(complaint)) => {
                // A template's error comes last, after the chain of templates that led to it.
                let cause = complaint.rsplit("error calling include: ").next().unwrap_or_default();
                let cause = release.masked_complaint(cause.trim_start_matches("template: "), &values);
                Error::input(format!("helm template failed: {cause:.400}"))
                    .help("fix the chart or its values; `gatelab render` tries again without a cluster")
            }
            Err(error) => error,
        };
        let mut gap = release.gap(release.subject(), error, &values);
        let templates = chart.sources.iter().filter(|(path, _)| path.starts_with("templates/"));
        let mut written = Contents::default();
        templates.for_each(|(_, file)| written.add(hidden::in_file(file)));
        gap.contents.routes = gap.contents.routes.max(written.routes);
        gap.contents.policies.extend(written.policies);
        match missing.into_iter().next() {
            // A library's absence shows as a template that is not defined.
            Some(cause) => {
                out.gaps.push(Gap { subject: cause.subject, cause: cause.cause, remedy: cause.remedy, ..gap })
            }
            None if gap.contents.is_empty() && !chart.may_hold_routes() => {
                out.skip("chart that has no route and does not render")
            }
            None => out.gaps.push(gap),
        }
        None
    }

    /// Tells each of a release's objects what it has from Secrets.
    async fn follow_secrets(&self, release: &Release, chart: &Chart, resources: &mut [Resource]) {
        let secrets = release.secrets();
        if secrets.is_empty() {
            return;
        }
        let matters = |it: &Resource| it.value.group().starts_with("gateway.") || Deployer::of(&it.value).is_some();
        let (mut twins, mut scrambled) = (Vec::new(), Scrambled::All);
        let is_twin = |(resource, output): (&Resource, &Output)| {
            resource.value.kind() == output.value.kind()
                && (!matters(resource) || secrets::have_one_shape(&resource.value, &output.value))
        };
        if resources.iter().any(matters) {
            for which in [Scrambled::All, Scrambled::LongOnes] {
                if let Ok(Ok(outputs)) = self.template(&release.scrambled(which), chart).await
                    && outputs.len() == resources.len()
                    && resources.iter().zip(&outputs).all(is_twin)
                {
                    (twins, scrambled) = (outputs, which);
                    break;
                }
            }
        }
        for (index, resource) in resources.iter_mut().enumerate() {
            let twin = twins.get(index).map(|twin| Twin { object: &twin.value, scrambled });
            resource.add_secrets(secrets::reached(&resource.value, twin, &secrets));
        }
    }

    /// The inner error is Helm's complaint.
    async fn template(&self, release: &Release, chart: &Chart) -> Result<Result<Vec<Output>, String>> {
        let mut arguments = vec![
            "template".into(),
            "--skip-tests".into(),
            format!("--namespace={}", release.namespace),
            format!("--kube-version={}", self.options.kubernetes.version),
            format!("--api-versions={}", self.options.api_versions.join(",")),
        ];
        // Only names of gatelab's own reach Helm, which would fetch a URL and part a name at its commas.
        let count = release.chart_values.len() + release.values.len();
        arguments.extend((0..count).map(|index| format!("--values=values-{index}.yaml")));
        arguments.extend(release.sets.iter().map(Set::flag));
        arguments.extend(["--".into(), release.name.clone(), "./chart".into()]);
        let values: Vec<String> = release.values.iter().map(|values| values.value.to_string()).collect();
        let inputs = format!("{} {:?} {}", chart.digest, release.chart_values, release.has_defaults);
        let files = || {
            let mut own = chart.unpacked()?;
            let mut texts = Vec::new();
            for (path, is_required) in &release.chart_values {
                match own.get(&tidy(Path::new(path)).display().to_string()) {
                    None if *is_required => return Err(Error::input(format!("the chart has no file {path}"))),
                    text => texts.push(text.cloned().unwrap_or_default()),
                }
            }
            if !release.has_defaults {
                own.remove("values.yaml");
            }
            let texts = texts.into_iter().chain(values.iter().map(|text| text.clone().into_bytes()));
            let texts = texts.enumerate().map(|(index, text)| (format!("values-{index}.yaml"), text));
            Ok(own.into_iter().map(|(path, bytes)| (format!("chart/{path}"), bytes)).chain(texts).collect::<Files>())
        };
        self.run(Program::Helm, &arguments, &run::digest([&inputs].into_iter().chain(&values)), files).await
    }
}

/// Takes the version and the settings from one of Envoy Gateway's own charts, which is then not needed. False for any
/// other chart.
fn installs_the_stack(chart: &str, version: Pin, values: &[Resource], out: &mut Rendered) -> bool {
    if ![CONTROLLER_CHART, CRDS_CHART].contains(&chart) {
        return false;
    }
    out.pins.chart(chart, version, values);
    if let Some(last) = values.iter().rev().find(|values| field::has(&values.value, "config.envoyGateway")) {
        let value = json!({"config": values::merged(values)["config"]});
        out.resources.push(Resource { value, origin: last.origin.clone() });
    }
    true
}
