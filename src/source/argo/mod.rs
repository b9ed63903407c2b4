//! What Argo CD deploys for one Application.

mod chart;
mod directory;
mod environment;
mod generators;
mod plugin;
mod template;

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::deployment::set_namespace;
use super::git::{self, Revision};
use super::helm::{ChartSource, scalar};
use super::kustomize::{self, Build, Root};
use super::pins::{CONTROLLER_CHART, CRDS_CHART};
use super::rendered::{Gap, Rendered};
use super::tree::Tree;
use super::{Renderer, files, hidden, origin};
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, Resource, field};
use crate::model::paths::tidy;

const IN_CLUSTER: &str = "https://kubernetes.default.svc";

/// The cluster that an Application deploys to, unless it is Argo CD's own.
pub fn destination(application: &Value) -> Option<String> {
    let name = application.text("/spec/destination/name");
    let server = application.text("/spec/destination/server");
    if name == "in-cluster" || server.starts_with(IN_CLUSTER) || (name.is_empty() && server.is_empty()) {
        return None;
    }
    let host = server.split_once("://").map_or(server, |(_, host)| host).trim_end_matches('/');
    Some(if name.is_empty() { host.into() } else { name.into() })
}

/// An Application's sources, each with its field. They can be written in three forms.
fn sources(application: &Value) -> Vec<(String, &Value)> {
    let forms = ["spec.sources[]", "spec.source", "spec.sourceHydrator.drySource"].into_iter();
    forms.map(|pattern| field::each(application, pattern)).find(|found| !found.is_empty()).unwrap_or_default()
}

fn is_published(source: &Value) -> bool {
    !source.text("/chart").is_empty() || source.text("/repoURL").starts_with("oci://")
}

/// Whether all that it deploys has to be fetched from Helm repositories and registries.
pub fn has_published_chart(application: &Value) -> bool {
    sources(application).iter().all(|(_, source)| is_published(source) || source["path"].is_null())
}

/// Whether an object exists after a successful sync. Some hooks are made only at deletion, after a failure, or never.
fn is_synced(object: &Value) -> bool {
    let hooks = object["metadata"]["annotations"]["argocd.argoproj.io/hook"].as_str();
    hooks.is_none_or(|hooks| hooks.split(',').any(|hook| hook.trim().ends_with("Sync")))
}

/// Whether a source's block, such as `helm`, sets anything. Only then does it choose the tool.
fn is_set(block: &Value) -> bool {
    match block {
        Value::Object(fields) => fields.values().any(is_set),
        Value::Array(items) => !items.is_empty(),
        other => ![json!(null), json!(false), json!("")].contains(other),
    }
}

fn revision(source: &Value, key: &str) -> Revision {
    match scalar(&source[key]) {
        name if name.is_empty() => Revision::Named("HEAD".into()),
        range if range.contains(['*', '<', '>', '^', '~', ' ']) || range.ends_with(".x") => Revision::Range(range),
        name => Revision::Named(name),
    }
}

impl Renderer<'_> {
    pub async fn application(&self, application: &Resource, out: &mut Rendered) {
        let namespace = application.value.text("/spec/destination/namespace");
        let mut objects = IndexMap::new();
        for (field, source) in sources(&application.value) {
            let source = origin::part(application, &field, source.clone());
            let mut resources = self.argo_source(application, &source, out).await.unwrap_or_else(|error| {
                let subject = format!("the Application {}", application.value.name());
                out.gaps.push(
                    Gap::new(subject, source.locate("path"), error).made_of(&source.value).deploying_to(namespace),
                );
                Vec::new()
            });
            resources.retain(|it| is_synced(&it.value));
            set_namespace(&mut resources, namespace);
            // Of two definitions of an object, Argo CD takes the later.
            for (index, resource) in resources.into_iter().enumerate() {
                let object = &resource.value;
                // Objects without a readable name cannot be told apart, so each is keyed by its position.
                let position = if object.name().is_empty() || hidden::is_encrypted(object) {
                    format!("{field} {index}")
                } else {
                    String::new()
                };
                let key = [object.group(), object.kind(), object.namespace(), object.name(), &position];
                objects.insert(key.map(String::from), resource);
            }
        }
        out.resources.extend(objects.into_values());
        let field = "spec.syncPolicy.managedNamespaceMetadata";
        if let Some(labels) = field::values(&application.value, &format!("{field}.labels")).next() {
            let value =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}});
            out.resources.push(Resource::new(value, application.locate(field)));
        }
    }

    async fn argo_source(
        &self,
        application: &Resource,
        source: &Resource,
        out: &mut Rendered,
    ) -> Result<Vec<Resource>> {
        let url = source.value.text("/repoURL");
        let path = source.value.text("/path");
        let revision = revision(&source.value, "targetRevision");
        if is_published(&source.value) {
            let chart = chart::published(&source.value);
            return self.argo_chart(application, source, &chart.name.clone(), ChartSource::Published(chart), out).await;
        }
        let address = format!("{}/{path}?ref={}", git::identity(url), revision.text());
        if (source.value["path"].is_null() && !source.value["ref"].is_null())
            || self.exclusions.has(&tidy(&self.tree.join(path)))
            || out.pins.address(&address, &source.locate("targetRevision"))
        {
            return Ok(Vec::new());
        }
        let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let is_chart = self.named_charts.contains_key(name) || [CONTROLLER_CHART, CRDS_CHART].contains(&name);
        let tree = match self.is_this_repository(url, &revision, path) {
            false if is_chart => None,
            // A chart that cannot be fetched is reported with the routes that its values describe.
            false if is_set(&source.value["helm"]) => self.checkout(url, &revision).await.ok(),
            _ => Some(self.repository(url, &revision, path).await?),
        };
        let Some(tree) = tree else {
            let chart = ChartSource::Git { url: url.into(), revision, path: path.into() };
            return self.argo_chart(application, source, name, chart, out).await;
        };
        let folder = self.deployed_folder(&tree, path, out)?;
        let source = &with_overrides(source, application.value.name(), &tree, &folder, out)?;
        let chosen = ["helm", "kustomize", "directory"].into_iter().find(|tool| is_set(&source.value[tool]));
        let may_be = |tool: &str| chosen.is_none_or(|chosen| chosen == tool);
        let mut resources = if kustomize::file_in(&folder).is_some() && may_be("kustomize") {
            let overlay = Some(origin::part(source, "kustomize", overlay(&source.value["kustomize"], &folder)));
            let subject = format!("the Application {}", application.value.name());
            let build = Build { tree, root: Root::Folder(folder), overlay, subject, at: source.locate("path") };
            self.kustomize(build, out).await.unwrap_or_default()
        } else if folder.join("Chart.yaml").is_file() && may_be("helm") {
            self.argo_chart(application, source, name, ChartSource::Local(tree, folder), out).await?
        } else if let Some(tool @ ("helm" | "kustomize")) = chosen {
            let file = if tool == "helm" { "Chart.yaml" } else { "kustomization.yaml" };
            let error = Error::input(format!("it sets `{tool}`, and {} has no {file}", tree.name(&folder)));
            return Err(error.help(format!("correct `path`, or remove `{tool}`; Argo CD cannot render it either")));
        } else {
            self.directory(application, source, &tree, &folder, out)?
        };
        self.instead_of_plugin(application, source, &mut resources, out);
        Ok(resources)
    }
}

/// A source with the `.argocd-source.yaml` and `.argocd-source-NAME.yaml` of its folder merged over it.
fn with_overrides(source: &Resource, name: &str, tree: &Tree, folder: &Path, out: &mut Rendered) -> Result<Resource> {
    let mut source = source.clone();
    for file in [".argocd-source.yaml".into(), format!(".argocd-source-{name}.yaml")].map(|it: String| folder.join(it))
    {
        if file.is_file() {
            for mut overrides in files::values(&*tree.read(&file)?, &source.locate("path"), out)? {
                // They cannot move the source.
                for key in ["repoURL", "path", "chart", "targetRevision"] {
                    field::remove(&mut overrides.value, key);
                }
                source = origin::merged(source, overrides);
            }
        }
    }
    Ok(source)
}

/// The fields that Argo CD sets in a kustomization, as far as they matter to routes.
fn overlay(options: &Value, folder: &Path) -> Value {
    let mut overlay = json!({});
    for key in ["namespace", "namePrefix", "nameSuffix", "patches", "components", "commonAnnotations"] {
        overlay[key] = options[key].clone();
    }
    if options["ignoreMissingComponents"] == true {
        kustomize::drop_missing_components(&mut overlay, folder);
    }
    if let Some(labels) = options.get("commonLabels") {
        overlay["labels"] = json!([{"pairs": labels, "includeSelectors": options["labelWithoutSelector"] != true}]);
    }
    overlay
}
