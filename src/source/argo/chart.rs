//! The Helm release for one source of an Application: its chart, its values files and its parameters.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::environment::{self, destination_namespace};
use super::{revision, sources};
use crate::model::error::{Error, Result};
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::model::paths::tidy;
use crate::model::yaml;
use crate::source::helm::{ChartFile, ChartSource, Published, Release, Set, scalar};
use crate::source::pins::Pin;
use crate::source::rendered::Rendered;
use crate::source::secrets::held_by;
use crate::source::tree::Tree;
use crate::source::{Renderer, files, git, glob, origin, stand_in};

/// The chart that a source takes from a Helm repository or a registry.
pub fn published(source: &Value) -> Published {
    let url = source.text("/repoURL");
    let name = source.text("/chart");
    let version = scalar(&source["targetRevision"]);
    if ["", "."].contains(&name) {
        return Published::in_registry(url, &version);
    }
    // An `oci://` URL may already end in the chart's name.
    match url.trim_end_matches('/').strip_suffix(&format!("/{name}")) {
        Some(repository) if url.starts_with("oci://") => Published::new(repository, name, &version),
        _ => Published::new(url, name, &version),
    }
}

/// The `--set` flags for a source's `helm.parameters`.
fn helm_parameters(application: &Value, source: &Resource, out: &mut Rendered) -> Vec<Set> {
    let mut sets = Vec::new();
    for (field, parameter) in field::each(&source.value, "helm.parameters[]") {
        let mut value = environment::fill(&scalar(&parameter["value"]), application, source, out);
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

/// Where a file that a source's `helm` names is.
enum Place {
    Repository(Tree, PathBuf),
    Url(String),
    /// In a chart that is yet to be fetched.
    Chart(String),
}

/// The files that a path with wildcards matches, in order of name. None if it has no wildcard.
fn matching_files(tree: &Tree, pattern: &Path) -> Result<Vec<PathBuf>> {
    let pattern = tidy(pattern);
    let pattern = pattern.strip_prefix(&tree.base).unwrap_or(&pattern).to_string_lossy();
    let Ok(start) = tree.resolve(&tree.join(glob::fixed_part(&pattern))) else { return Ok(Vec::new()) };
    let wanted = glob::paths(&pattern)?;
    let is_match = |path: &Path| path.strip_prefix(&tree.base).is_ok_and(|rest| wanted.is_match(rest));
    let found = tree.walk(&start, |path, is_folder| is_folder || is_match(path))?;
    Ok(found.into_iter().filter(|found| !found.is_folder).map(|found| found.path).collect())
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
        release.has_schema = helm["skipSchemaValidation"] != true;
        let mut files = Vec::new();
        for path in field::texts(helm, "valueFiles[]") {
            files.push(self.locate_file(path, application, source, &release.source, out).await?);
        }
        for file in &files {
            self.add_values(file, &files, source, &mut release, out).await?;
        }
        if helm["valuesObject"].is_object() {
            release.values.push(origin::part(source, "helm.valuesObject", helm["valuesObject"].clone()));
        } else if let Some(text) = helm["values"].as_str() {
            release.values.extend(origin::embedded(source, "helm.values", text)?);
        }
        for values in &mut release.values {
            stand_in::for_encrypted(values, out);
        }
        release.sets = helm_parameters(&application.value, source, out);
        for (field, parameter) in field::each(&source.value, "helm.fileParameters[]") {
            let text =
                match self.locate_file(parameter.text("/path"), application, source, &release.source, out).await? {
                    Place::Repository(tree, path) => tree.read(&path)?.text.clone(),
                    Place::Url(url) => self.fetcher.remote_file(&url).await?,
                    Place::Chart(path) => self.chart(&release.chart, &release.source).await?.text(&path)?,
                };
            release.sets.push(Set::literal(parameter.text("/name"), &text, source.locate(&field)));
        }
        Ok(self.release(release, out).await.unwrap_or_default())
    }

    /// Finds a file that a source's `helm` names.
    async fn locate_file(
        &self,
        mut path: &str,
        application: &Resource,
        source: &Resource,
        chart: &ChartSource,
        out: &mut Rendered,
    ) -> Result<Place> {
        // The schemes of helm-secrets name a file that SOPS encrypted.
        if path.starts_with("secrets") {
            path = path.rsplit('?').next().unwrap_or_default().trim_start_matches("secrets://");
        }
        let in_other_source = path.strip_prefix('$').and_then(|it| it.split_once('/'));
        if let Some((reference, path)) = in_other_source.filter(|(name, _)| !name.contains("ARGOCD_")) {
            let path = environment::fill(path, &application.value, source, out);
            let tree = self.referenced_source(&application.value, reference, &path).await?;
            return Ok(Place::Repository(tree.clone(), tree.join(&path)));
        }
        let path = environment::fill(path, &application.value, source, out);
        Ok(match chart {
            _ if path.contains("://") => Place::Url(path),
            ChartSource::Local(tree, _) if path.starts_with('/') => Place::Repository(tree.clone(), tree.join(&path)),
            ChartSource::Local(tree, folder) => Place::Repository(tree.clone(), folder.join(path)),
            _ => Place::Chart(path),
        })
    }

    /// Adds one entry of `helm.valueFiles` to `release`. `all` are the source's entries.
    async fn add_values(
        &self,
        entry: &Place,
        all: &[Place],
        source: &Resource,
        release: &mut Release,
        out: &mut Rendered,
    ) -> Result<()> {
        let is_required = source.value["helm"]["ignoreMissingValueFiles"] != true;
        match entry {
            Place::Chart(path) => {
                release.chart_values.push(ChartFile {
                    path: path.clone(),
                    is_required,
                    position: release.values.len(),
                });
            }
            Place::Url(url) => {
                for values in yaml::values(&git::identity(url), &self.fetcher.remote_file(url).await?)? {
                    release.values.push(Resource::new(values, source.locate("helm.valueFiles")));
                }
            }
            Place::Repository(tree, path) => {
                let mut paths = if path.exists() { vec![path.clone()] } else { matching_files(tree, path)? };
                if paths.is_empty() && is_required {
                    return Err(Error::input(format!("{} does not exist", tree.name(path))));
                }
                // A file that is also listed by its name takes that place in the order.
                let is_listed = |file: &Path| {
                    all.iter().any(|it| matches!(it, Place::Repository(_, listed) if tidy(listed) == file))
                };
                paths.retain(|file| file == path || !is_listed(file));
                for path in paths {
                    release.values.extend(files::values(&*tree.read(&path)?, &release.at, out)?);
                }
            }
        }
        Ok(())
    }

    /// The repository of the source whose `ref` is `reference`, from which the file at `path` is wanted.
    async fn referenced_source(&self, application: &Value, reference: &str, path: &str) -> Result<Tree> {
        let Some((_, source)) = sources(application).into_iter().find(|(_, source)| source["ref"] == reference) else {
            return Err(Error::input(format!("no source has the ref {reference}")));
        };
        let folder = Path::new(path).parent().and_then(Path::to_str).unwrap_or_default();
        let wanted = glob::fixed_part(if folder.is_empty() { path } else { folder });
        self.repository(source.text("/repoURL"), &revision(source, "targetRevision"), wanted).await
    }
}
