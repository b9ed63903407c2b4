//! What Argo CD deploys for one Application.

mod generators;
mod plugin;
mod template;

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::deployment::set_namespace;
use super::git::{self, Revision};
use super::helm::{ChartSource, Published, Release, Set, scalar};
use super::kustomize::{self, Build, Root};
use super::pins::Pin;
use super::rendered::{Gap, RENDER_IT, Rendered};
use super::secrets::held_by;
use super::tree::{Tree, is_hidden};
use super::{Renderer, files, glob, hidden, origin};
use crate::model::error::{Error, Result};
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::model::paths::tidy;

const IN_CLUSTER: &str = "https://kubernetes.default.svc";

/// The cluster that an Application deploys to, unless it is Argo CD's own.
pub fn destination(application: &Value) -> Option<String> {
    let (name, server) = (application.text("/spec/destination/name"), application.text("/spec/destination/server"));
    let is_own = name == "in-cluster" || server.starts_with(IN_CLUSTER) || (name.is_empty() && server.is_empty());
    let host = server.split_once("://").map_or(server, |(_, host)| host).trim_end_matches('/');
    (!is_own).then(|| if name.is_empty() { host } else { name }.into())
}

/// An Application has one of three forms.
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
                out.gaps.push(Gap::new(
                    format!("the Application {}", application.value.name()),
                    source.locate("path"),
                    error,
                ));
                Vec::new()
            });
            resources.retain(|it| it.value["metadata"]["annotations"]["argocd.argoproj.io/hook"] != "Skip");
            set_namespace(&mut resources, namespace);
            // Of two definitions of an object, Argo CD takes the later.
            for (index, resource) in resources.into_iter().enumerate() {
                let object = &resource.value;
                let own = if object.name().is_empty() || hidden::is_encrypted(object) {
                    format!("{field} {index}")
                } else {
                    String::new()
                };
                objects.insert(
                    [object.group(), object.kind(), object.namespace(), object.name(), &own].map(String::from),
                    resource,
                );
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
        let (url, path) = (source.value.text("/repoURL"), source.value.text("/path"));
        let revision = revision(&source.value, "targetRevision");
        if is_published(&source.value) {
            let version = scalar(&source.value["targetRevision"]);
            let chart = match source.value.text("/chart") {
                "" => Published::in_registry(url, &version),
                name => Published::new(
                    url.trim_end_matches('/')
                        .strip_suffix(&format!("/{name}"))
                        .filter(|_| url.starts_with("oci://"))
                        .unwrap_or(url),
                    name,
                    &version,
                ),
            };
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
        let is_chart = self.own_charts.contains_key(name)
            || [super::pins::CONTROLLER_CHART, super::pins::CRDS_CHART].contains(&name);
        if (is_chart || source.value["helm"].is_object()) && !self.is_this_repository(url, &revision, path) {
            let chart = ChartSource::Git { url: url.into(), revision, path: path.into() };
            return self.argo_chart(application, source, name, chart, out).await;
        }
        let tree = self.repository(url, &revision, path).await?;
        let folder = tree.resolve(&tree.join(path))?;
        out.folders.push(folder.clone());
        let is_plain =
            source.value["directory"].as_object().is_some_and(|options| options.get("recurse") == Some(&true.into()));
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

    async fn argo_chart(
        &self,
        application: &Resource,
        source: &Resource,
        name: &str,
        chart: ChartSource,
        out: &mut Rendered,
    ) -> Result<Vec<Resource>> {
        let (helm, own_name) = (&source.value["helm"], application.value.name());
        let destination = application.value["spec"]["destination"]["namespace"].as_str().unwrap_or("default");
        let or = |key: &str, default| field::texts(helm, key).find(|text| !text.is_empty()).unwrap_or(default);
        let mut release =
            Release::new(or("releaseName", own_name), or("namespace", destination), name, chart, source.locate(""));
        if !matches!(release.source, ChartSource::Local(..)) {
            release.version =
                Pin { version: scalar(&source.value["targetRevision"]), at: source.locate("targetRevision") };
        }
        let fill = |text: &str| {
            let variables = [("ARGOCD_APP_NAMESPACE", destination), ("ARGOCD_APP_NAME", own_name)];
            variables.iter().fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
            })
        };
        let is_required = helm["ignoreMissingValueFiles"] != true;
        for path in field::texts(helm, "valueFiles[]").map(fill) {
            // helm-secrets' schemes name a file that SOPS encrypted.
            let path = if path.starts_with("secrets") {
                path.rsplit(['?']).next().unwrap_or_default().trim_start_matches("secrets://")
            } else {
                &path
            };
            let (tree, file) = match (path.strip_prefix('$').and_then(|path| path.split_once('/')), &release.source) {
                (Some((reference, path)), _) => {
                    let sources = sources(&application.value);
                    let (_, other) = sources
                        .iter()
                        .find(|(_, other)| other["ref"] == reference)
                        .ok_or_else(|| Error::input(format!("no source has the ref {reference}")))?;
                    let folder = Path::new(path).parent().and_then(Path::to_str).unwrap_or_default();
                    let tree = self
                        .repository(
                            other.text("/repoURL"),
                            &revision(other, "targetRevision"),
                            if folder.is_empty() { path } else { folder },
                        )
                        .await?;
                    (tree.clone(), tree.join(path))
                }
                _ if path.contains("://") => {
                    let text = self.fetcher.remote_file(path).await?;
                    let values = crate::model::yaml::values(&git::identity(path), &text)?;
                    release.values.extend(
                        values.into_iter().map(|values| Resource::new(values, source.locate("helm.valueFiles"))),
                    );
                    continue;
                }
                (None, ChartSource::Local(tree, folder)) => {
                    (tree.clone(), if path.starts_with('/') { tree.join(path) } else { folder.join(path) })
                }
                (None, _) => {
                    release.chart_values.push((path.into(), is_required));
                    continue;
                }
            };
            if is_required || file.exists() {
                release.values.extend(files::values(&*tree.read(&file)?, &release.at, out)?);
            }
        }
        match (&helm["valuesObject"], &helm["values"]) {
            (values @ Value::Object(_), _) => {
                release.values.push(origin::part(source, "helm.valuesObject", values.clone()))
            }
            (_, Value::String(text)) => release.values.extend(origin::embedded(source, "helm.values", text)?),
            _ => {}
        }
        release.values.iter_mut().for_each(|values| super::stand_in::for_encrypted(values, out));
        for (field, parameter) in field::each(&source.value, "helm.parameters[]") {
            let value = fill(&scalar(&parameter["value"]));
            let value = if value.starts_with('{') && value.ends_with('}') {
                value
            } else {
                value.replace("\\,", ",").replace(',', "\\,")
            };
            let assignment = format!("{}={value}", parameter.text("/name"));
            release.sets.push(Set {
                assignment,
                is_string: parameter["forceString"] == true,
                secret: held_by(&parameter["value"], source.secrets()).pop().map(|it| FromSecret { value, ..it }),
                at: source.locate(&field),
            });
        }
        Ok(self.release(release, out).await.unwrap_or_default())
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
        let (include, exclude, at) = (pattern("include")?, pattern("exclude")?, source.locate("path"));
        let is_wanted = |path: &Path, is_folder: bool| {
            let rest = path.strip_prefix(folder).unwrap_or(path);
            let is_chosen = include.as_ref().is_none_or(|it| it.is_match(rest))
                && !exclude.as_ref().is_some_and(|it| it.is_match(rest));
            !is_hidden(path)
                && !self.exclusions.has(path)
                && if is_folder { options["recurse"] == true } else { is_chosen }
        };
        let (mut resources, mut program) = (Vec::new(), None);
        for found in tree.walk(folder, is_wanted)? {
            if found.path.extension().is_some_and(|ending| ending == "jsonnet") {
                program = Some(("jsonnet", format!("jsonnet -y {}", tree.name(&found.path))));
            } else if found.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("helmfile.yaml")) {
                program = Some(("helmfile", format!("helmfile template -f {}", tree.name(&found.path))));
            } else if found.real.is_err() || (!found.is_folder && crate::model::yaml::is_file_name(&found.path)) {
                match found.real.and_then(|real| tree.read(&real)) {
                    Ok(file) if file.text.contains("+argocd:skip-file-rendering") => {
                        _ = out.files.insert(file.path.clone())
                    }
                    Ok(file) => resources.extend(files::objects(&file, false, &at, out)),
                    Err(error) => out.gaps.push(Gap::new(tree.name(&found.path), at.clone(), error)),
                }
            }
        }
        let is_plugins = !source.value["plugin"].is_null() && resources.iter().all(|it| it.value.kind().is_empty());
        let error = match program {
            Some((program, command)) => {
                Error::input(format!("it is written in {program}, and gatelab runs no program of a repository's"))
                    .help(format!("{RENDER_IT}, such as --render {}", crate::model::shell::line([&command])))
            }
            None if is_plugins => Error::input("a plugin renders it, and gatelab runs no program of a repository's"),
            None => return Ok(resources),
        };
        // With --render, the user has taken that on.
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
