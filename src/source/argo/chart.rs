//! The Helm release for one source of an Application: its chart, its values files and its parameters.

use std::path::Path;

use serde_json::Value;

use super::{revision, sources};
use crate::model::error::{Error, Result};
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::model::yaml;
use crate::source::helm::{ChartSource, Published, Release, Set, scalar};
use crate::source::pins::Pin;
use crate::source::rendered::Rendered;
use crate::source::secrets::held_by;
use crate::source::tree::Tree;
use crate::source::{Renderer, files, git, origin, stand_in};

/// The chart that a source takes from a Helm repository or a registry.
pub fn published(source: &Value) -> Published {
    let url = source.text("/repoURL");
    let name = source.text("/chart");
    let version = scalar(&source["targetRevision"]);
    if name.is_empty() {
        return Published::in_registry(url, &version);
    }
    // An `oci://` URL may already end in the chart's name.
    match url.trim_end_matches('/').strip_suffix(&format!("/{name}")) {
        Some(repository) if url.starts_with("oci://") => Published::new(repository, name, &version),
        _ => Published::new(url, name, &version),
    }
}

fn destination_namespace(application: &Value) -> &str {
    application["spec"]["destination"]["namespace"].as_str().unwrap_or("default")
}

/// Fills the variables of Argo CD's build environment that follow from the Application alone.
fn with_build_environment(text: &str, application: &Value) -> String {
    let mut text = text.to_owned();
    for (name, value) in
        [("ARGOCD_APP_NAMESPACE", destination_namespace(application)), ("ARGOCD_APP_NAME", application.name())]
    {
        text = text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
    }
    text
}

/// The `--set` flags for a source's `helm.parameters`.
fn helm_parameters(application: &Value, source: &Resource) -> Vec<Set> {
    let mut sets = Vec::new();
    for (field, parameter) in field::each(&source.value, "helm.parameters[]") {
        let mut value = with_build_environment(&scalar(&parameter["value"]), application);
        // Helm splits a value at its commas, which is wanted only in a list such as `{a,b}`.
        if !(value.starts_with('{') && value.ends_with('}')) {
            value = value.replace("\\,", ",").replace(',', "\\,");
        }
        sets.push(Set {
            assignment: format!("{}={value}", parameter.text("/name")),
            is_string: parameter["forceString"] == true,
            secret: held_by(&parameter["value"], source.secrets()).pop().map(|it| FromSecret { value, ..it }),
            at: source.locate(&field),
        });
    }
    sets
}

impl Renderer<'_> {
    pub(super) async fn argo_chart(
        &self,
        application: &Resource,
        source: &Resource,
        name: &str,
        chart: ChartSource,
        out: &mut Rendered,
    ) -> Result<Vec<Resource>> {
        let helm = &source.value["helm"];
        let setting = |key: &str| field::texts(helm, key).find(|text| !text.is_empty());
        let release_name = setting("releaseName").unwrap_or(application.value.name());
        let namespace = setting("namespace").unwrap_or(destination_namespace(&application.value));
        let mut release = Release::new(release_name, namespace, name, chart, source.locate(""));
        if !matches!(release.source, ChartSource::Local(..)) {
            release.version =
                Pin { version: scalar(&source.value["targetRevision"]), at: source.locate("targetRevision") };
        }
        for path in field::texts(helm, "valueFiles[]") {
            let path = with_build_environment(path, &application.value);
            self.add_value_file(&path, application, source, &mut release, out).await?;
        }
        if helm["valuesObject"].is_object() {
            release.values.push(origin::part(source, "helm.valuesObject", helm["valuesObject"].clone()));
        } else if let Some(text) = helm["values"].as_str() {
            release.values.extend(origin::embedded(source, "helm.values", text)?);
        }
        for values in &mut release.values {
            stand_in::for_encrypted(values, out);
        }
        release.sets = helm_parameters(&application.value, source);
        Ok(self.release(release, out).await.unwrap_or_default())
    }

    /// Adds one of `helm.valueFiles` to `release`. It may be in another source, at a URL, or in the chart.
    async fn add_value_file(
        &self,
        mut path: &str,
        application: &Resource,
        source: &Resource,
        release: &mut Release,
        out: &mut Rendered,
    ) -> Result<()> {
        let is_required = source.value["helm"]["ignoreMissingValueFiles"] != true;
        // The schemes of helm-secrets name a file that SOPS encrypted.
        if path.starts_with("secrets") {
            path = path.rsplit('?').next().unwrap_or_default().trim_start_matches("secrets://");
        }
        let (tree, file) = if let Some((reference, path)) = path.strip_prefix('$').and_then(|it| it.split_once('/')) {
            let tree = self.referenced_source(&application.value, reference, path).await?;
            (tree.clone(), tree.join(path))
        } else if path.contains("://") {
            let text = self.fetcher.remote_file(path).await?;
            for values in yaml::values(&git::identity(path), &text)? {
                release.values.push(Resource::new(values, source.locate("helm.valueFiles")));
            }
            return Ok(());
        } else if let ChartSource::Local(tree, folder) = &release.source {
            (tree.clone(), if path.starts_with('/') { tree.join(path) } else { folder.join(path) })
        } else {
            release.chart_values.push((path.into(), is_required));
            return Ok(());
        };
        if is_required || file.exists() {
            release.values.extend(files::values(&*tree.read(&file)?, &release.at, out)?);
        }
        Ok(())
    }

    /// The repository of the source whose `ref` is `reference`, from which the file at `path` is wanted.
    async fn referenced_source(&self, application: &Value, reference: &str, path: &str) -> Result<Tree> {
        let Some((_, source)) = sources(application).into_iter().find(|(_, source)| source["ref"] == reference) else {
            return Err(Error::input(format!("no source has the ref {reference}")));
        };
        let folder = Path::new(path).parent().and_then(Path::to_str).unwrap_or_default();
        let wanted = if folder.is_empty() { path } else { folder };
        self.repository(source.text("/repoURL"), &revision(source, "targetRevision"), wanted).await
    }
}
