//! What Argo CD deploys for one Application.

mod chart;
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
use super::rendered::{Gap, RENDER_IT, Rendered};
use super::tree::{File, Tree, is_hidden};
use super::{Renderer, files, glob, hidden, origin};
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, Resource, field};
use crate::model::paths::tidy;
use crate::model::{shell, yaml};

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
                out.gaps.push(Gap::new(subject, source.locate("path"), error));
                Vec::new()
            });
            resources.retain(|it| it.value["metadata"]["annotations"]["argocd.argoproj.io/hook"] != "Skip");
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
        let is_chart = self.own_charts.contains_key(name) || [CONTROLLER_CHART, CRDS_CHART].contains(&name);
        if (is_chart || source.value["helm"].is_object()) && !self.is_this_repository(url, &revision, path) {
            let chart = ChartSource::Git { url: url.into(), revision, path: path.into() };
            return self.argo_chart(application, source, name, chart, out).await;
        }
        let tree = self.repository(url, &revision, path).await?;
        let folder = tree.resolve(&tree.join(path))?;
        out.folders.push(folder.clone());
        let is_plain = source.value["directory"]["recurse"] == true;
        let mut resources = if kustomize::file_in(&folder).is_some() && !source.value["helm"].is_object() && !is_plain {
            let overlay = Some(origin::part(source, "kustomize", overlay(&source.value["kustomize"])));
            let subject = format!("the Application {}", application.value.name());
            let build = Build { tree, root: Root::Folder(folder), overlay, subject, at: source.locate("path") };
            self.kustomize(build, out).await.unwrap_or_default()
        } else if folder.join("Chart.yaml").is_file() && !is_plain {
            self.argo_chart(application, source, name, ChartSource::Local(tree, folder), out).await?
        } else {
            self.directory(application, source, &tree, &folder, out)?
        };
        self.instead_of_plugin(application, source, &mut resources, out);
        Ok(resources)
    }

    /// The objects in a folder that is neither a chart nor a kustomization.
    fn directory(
        &self,
        application: &Resource,
        source: &Resource,
        tree: &Tree,
        folder: &Path,
        out: &mut Rendered,
    ) -> Result<Vec<Resource>> {
        let options = &source.value["directory"];
        let pattern =
            |key: &str| options[key].as_str().filter(|pattern| !pattern.is_empty()).map(glob::text).transpose();
        let include = pattern("include")?;
        let exclude = pattern("exclude")?;
        let at = source.locate("path");
        let is_wanted = |path: &Path, is_folder: bool| {
            let rest = path.strip_prefix(folder).unwrap_or(path);
            let is_chosen = include.as_ref().is_none_or(|it| it.is_match(rest))
                && !exclude.as_ref().is_some_and(|it| it.is_match(rest));
            !is_hidden(path)
                && !self.exclusions.has(path)
                && if is_folder { options["recurse"] == true } else { is_chosen }
        };
        let is_skipped = |file: &File| file.text.contains("+argocd:skip-file-rendering");
        let mut resources = Vec::new();
        let mut program = None;
        for found in tree.walk(folder, is_wanted)? {
            if found.path.extension().is_some_and(|ending| ending == "jsonnet") {
                program = Some(("jsonnet", format!("jsonnet -y {}", tree.name(&found.path))));
            } else if found.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("helmfile.yaml")) {
                program = Some(("helmfile", format!("helmfile template -f {}", tree.name(&found.path))));
            } else if found.real.is_err() || (!found.is_folder && yaml::is_file_name(&found.path)) {
                match found.real.and_then(|real| tree.read(&real)) {
                    Ok(file) if is_skipped(&file) => {
                        out.files.insert(file.path.clone());
                    }
                    Ok(file) => resources.extend(files::objects(&file, false, &at, out)),
                    Err(error) => out.gaps.push(Gap::new(tree.name(&found.path), at.clone(), error)),
                }
            }
        }
        let needs_plugin = !source.value["plugin"].is_null() && resources.iter().all(|it| it.value.kind().is_empty());
        let error = match program {
            Some((program, command)) => {
                Error::input(format!("it is written in {program}, and gatelab runs no program of a repository's"))
                    .help(format!("{RENDER_IT}, such as --render {}", shell::line([&command])))
            }
            None if needs_plugin => Error::input("a plugin renders it, and gatelab runs no program of a repository's"),
            None => return Ok(resources),
        };
        // With --render, the user's own command is taken to render this folder.
        if self.options.commands.is_empty() {
            out.gaps.push(Gap::new(format!("the Application {}", application.value.name()), at, error));
        }
        Ok(resources)
    }
}

/// The fields that Argo CD sets in a kustomization, as far as they matter to routes.
fn overlay(options: &Value) -> Value {
    let mut overlay = json!({});
    for key in ["namespace", "namePrefix", "nameSuffix", "patches", "components", "commonAnnotations"] {
        overlay[key] = options[key].clone();
    }
    if let Some(labels) = options.get("commonLabels") {
        overlay["labels"] = json!([{"pairs": labels, "includeSelectors": options["labelWithoutSelector"] != true}]);
    }
    overlay
}
