//! The Applications that an ApplicationSet makes, as far as its generators need no cluster and no forge.

use std::path::Path;

use serde_json::{Value, json};

use super::template::{Language, flatten, normalize};
use super::{IN_CLUSTER, revision};
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, Resource, field};
use crate::model::yaml;
use crate::source::deployment::{Index, MAX_DEPLOYERS};
use crate::source::helm::scalar;
use crate::source::rendered::{Gap, Rendered};
use crate::source::tree::is_hidden;
use crate::source::{Renderer, flux, glob, origin};

struct Generation<'a> {
    renderer: &'a Renderer<'a>,
    language: Language,
    index: &'a Index<'a>,
    out: &'a mut Rendered,
}

impl Renderer<'_> {
    pub async fn application_set(&self, set: &Resource, index: &Index<'_>, out: &mut Rendered) {
        let language = Language::of(&set.value);
        for (field, generator) in field::each(&set.value, "spec.generators[]") {
            let mut template = set.value["spec"]["template"].clone();
            let options = generator.as_object().into_iter().flat_map(|map| map.values());
            for own in options.filter_map(|options| options.get("template")) {
                json_patch::merge(&mut template, &without_empty(own));
            }
            let application = |parameters: &Value| application(set, language, &template, parameters);
            let generated = Generation { renderer: self, language, index, out }.generate(generator).await;
            match generated.and_then(|all| all.iter().map(application).collect::<Result<Vec<_>>>()) {
                Ok(applications) => out.resources.extend(applications),
                Err(error) => {
                    let subject = format!("the ApplicationSet {}", set.value.name());
                    out.gaps.push(Gap::new(subject, set.locate(&field), error));
                }
            }
        }
    }
}

/// The Application that an ApplicationSet makes for one set of parameters.
fn application(set: &Resource, language: Language, template: &Value, parameters: &Value) -> Result<Resource> {
    let mut value = language.render(template, parameters)?;
    let patch = language.text(set.value.text("/spec/templatePatch"), parameters)?;
    for patch in yaml::values("its templatePatch", &patch)? {
        json_patch::merge(&mut value, &patch);
    }
    let identity = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"namespace": set.value.namespace()},
    });
    json_patch::merge(&mut value, &identity);
    Ok(origin::part(set, "spec.template", value))
}

/// A generator's own template has to give some fields, and leaves them empty where the set's are meant.
fn without_empty(template: &Value) -> Value {
    let Value::Object(map) = template else { return template.clone() };
    map.iter().filter(|(_, value)| **value != "").map(|(key, value)| (key.clone(), without_empty(value))).collect()
}

impl Generation<'_> {
    /// One set of parameters for each Application.
    async fn generate(&mut self, generator: &Value) -> Result<Vec<Value>> {
        let named = generator.as_object().into_iter().flatten().find(|(key, _)| *key != "selector");
        let (kind, options) = named.ok_or_else(|| Error::input("one of its generators is empty"))?;
        let mut all = match kind.as_str() {
            "list" => {
                let more = yaml::values("its elementsYaml", options.text("/elementsYaml"))?.pop().unwrap_or_default();
                [options.items("/elements"), more.items("")].concat()
            }
            "git" => self.git(options).await?,
            "clusters" => self.clusters(options)?,
            "matrix" => Box::pin(self.matrix(options)).await?,
            "merge" => Box::pin(self.merge(options)).await?,
            _ => return Err(Error::input(format!("its {kind} generator queries a server, which gatelab does not do"))),
        };
        if options["values"].is_object() {
            for parameters in all.iter_mut().filter(|parameters| parameters.is_object()) {
                parameters["values"] = self.language.render(&options["values"], parameters)?;
            }
        }
        all.retain(|parameters| selects(&generator["selector"], parameters));
        Ok(all)
    }

    async fn matrix(&mut self, options: &Value) -> Result<Vec<Value>> {
        let [first, second] = options.items("/generators") else {
            return Err(Error::input("its matrix does not have two generators"));
        };
        let mut all = Vec::new();
        for outer in self.generate(first).await? {
            // The second may use the parameters of the first, and its `values` also its own.
            let mut generator = second.clone();
            let mut values = None;
            for options in generator.as_object_mut().into_iter().flat_map(|map| map.values_mut()) {
                values = values.or(options.as_object_mut().and_then(|options| options.shift_remove("values")));
            }
            for mut parameters in self.generate(&self.language.render(&generator, &outer)?).await? {
                json_patch::merge(&mut parameters, &outer);
                if let Some(values) = &values {
                    let values = json!({"values": self.language.render(values, &parameters)?});
                    json_patch::merge(&mut parameters, &values);
                }
                all.push(parameters);
            }
            if all.len() > MAX_DEPLOYERS {
                return Err(Error::input(format!("it makes more than the limit of {MAX_DEPLOYERS} Applications")));
            }
        }
        Ok(all)
    }

    async fn merge(&mut self, options: &Value) -> Result<Vec<Value>> {
        let key = |parameters: &Value| {
            let flat = flatten(parameters);
            field::texts(options, "mergeKeys[]").map(|key| flat.get(key).cloned()).collect::<Vec<_>>()
        };
        let Some((first, others)) = options.items("/generators").split_first() else { return Ok(Vec::new()) };
        let mut all = self.generate(first).await?;
        for generator in others {
            for changes in self.generate(generator).await? {
                for parameters in all.iter_mut().filter(|parameters| key(parameters) == key(&changes)) {
                    json_patch::merge(parameters, &changes);
                }
            }
        }
        Ok(all)
    }

    /// Argo CD's own cluster, and those whose Secrets are deployed from the repository.
    fn clusters(&self, options: &Value) -> Result<Vec<Value>> {
        let is_cluster = |secret: &&Value| secret["metadata"]["labels"]["argocd.argoproj.io/secret-type"] == "cluster";
        let cluster = |secret: &Value| {
            let mut entries = flux::entries(secret);
            let name = entries.remove("name").flatten().unwrap_or(secret.name().into());
            let server = entries.remove("server").flatten().unwrap_or(format!("https://{name}"));
            json!({
                "nameNormalized": normalize(&name), "name": name, "server": server,
                "project": entries.remove("project").flatten().unwrap_or_default(), "metadata": secret["metadata"],
            })
        };
        let mut all: Vec<Value> = self.index.values().map(|it| &it.value).filter(is_cluster).map(cluster).collect();
        all.sort_by_key(|cluster| cluster.text("/name").to_owned());
        let selector = &options["selector"];
        let has_selector = !selector.items("/matchExpressions").is_empty()
            || selector["matchLabels"].as_object().is_some_and(|labels| !labels.is_empty());
        if has_selector && all.is_empty() {
            return Err(Error::input("it selects clusters by labels that only Argo CD knows"));
        }
        if !has_selector && !all.iter().any(|cluster| cluster["server"] == IN_CLUSTER) {
            all.push(
                json!({"name": "in-cluster", "nameNormalized": "in-cluster", "server": IN_CLUSTER, "project": ""}),
            );
        }
        all.retain(|cluster| selects(selector, &cluster["metadata"]["labels"]));
        Ok(all)
    }

    async fn git(&mut self, options: &Value) -> Result<Vec<Value>> {
        let wants_folders = !options.items("/directories").is_empty();
        let entries = options.items(if wants_folders { "/directories" } else { "/files" });
        let (excluded, included): (Vec<&Value>, Vec<&Value>) =
            entries.iter().partition(|entry| entry["exclude"] == true);
        let pattern = |entry: &Value| {
            if wants_folders { glob::one_level(entry.text("/path")) } else { glob::text(entry.text("/path")) }
        };
        let excluded = excluded.into_iter().map(pattern).collect::<Result<Vec<_>>>()?;
        let mut all = std::collections::BTreeMap::new();
        for entry in included {
            let wanted = pattern(entry)?;
            let fixed = glob::fixed_part(entry.text("/path"));
            let tree =
                self.renderer.repository(options.text("/repoURL"), &revision(options, "revision"), fixed).await?;
            // Without a wildcard, the walk starts in the parent folder, so that it finds the path itself.
            let start = if fixed == entry.text("/path") {
                fixed.rsplit_once('/').map_or("", |(folder, _)| folder)
            } else {
                fixed
            };
            let Ok(folder) = tree.resolve(&tree.join(start)) else { continue };
            let is_walked = |path: &Path, is_folder: bool| if is_folder { !is_hidden(path) } else { !wants_folders };
            for found in tree.walk(&folder, is_walked)? {
                let below = found.path.strip_prefix(&folder).unwrap_or(&found.path);
                let path = Path::new(start.trim_start_matches("./")).join(below);
                if found.is_folder != wants_folders || !wanted.is_match(&path) {
                    continue;
                }
                let real = found.real?;
                if excluded.iter().any(|pattern| pattern.is_match(&path)) {
                    self.out.folders.insert(real);
                    continue;
                }
                let mut sets = vec![json!({})];
                if !wants_folders {
                    let first =
                        tree.read(&real)?.documents()?.first().map_or(json!({}), |document| document.value.clone());
                    sets = first.as_array().cloned().unwrap_or(vec![first]);
                    self.out.files.insert(real);
                }
                let place = self.path_parameters(&path, wants_folders, options.text("/pathParamPrefix"));
                for set in &mut sets {
                    json_patch::merge(set, &place);
                }
                all.insert(path, sets);
            }
        }
        Ok(all.into_values().flatten().collect())
    }

    fn path_parameters(&self, path: &Path, is_folder: bool, prefix: &str) -> Value {
        let name = |path: &Path| path.file_name().map_or(".".into(), |name| name.to_string_lossy().into_owned());
        let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
        let whole = if folder.as_os_str().is_empty() { ".".into() } else { folder.display().to_string() };
        let mut parts = json!({"basename": name(folder), "basenameNormalized": normalize(&name(folder))});
        if !is_folder {
            parts["filename"] = name(path).into();
            parts["filenameNormalized"] = normalize(&name(path)).into();
        }
        let parameters = if self.language.is_go {
            json_patch::merge(&mut parts, &json!({"path": whole, "segments": whole.split('/').collect::<Vec<_>>()}));
            json!({"path": parts})
        } else {
            let parts = flatten(&parts).into_iter().map(|(key, value)| (format!("path.{key}"), value));
            let segments =
                whole.split('/').enumerate().map(|(index, segment)| (format!("path[{index}]"), segment.into()));
            parts.chain(segments).chain([("path".into(), whole.clone())]).collect()
        };
        if prefix.is_empty() { parameters } else { json!({prefix: parameters}) }
    }
}

/// Whether a label selector matches these labels or parameters.
fn selects(selector: &Value, labels: &Value) -> bool {
    let labels = flatten(labels);
    let holds = |expression: &Value| {
        let value = labels.get(expression.text("/key"));
        let is_listed = expression.items("/values").iter().any(|listed| Some(&scalar(listed)) == value);
        match expression.text("/operator") {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| labels.get(key) == Some(&scalar(value)))
        && selector.items("/matchExpressions").iter().all(holds)
}
