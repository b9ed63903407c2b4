//! What helm-controller installs for one HelmRelease.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{add_common_metadata, entries, key, revision, undefined};
use crate::model::error::{Error, Result};
use crate::model::finding::Location;
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::model::yaml;
use crate::source::deployment::{Index, set_namespace};
use crate::source::helm::{ChartFile, ChartSource, Published, Release, Set, scalar};
use crate::source::kustomize::{Build, Root};
use crate::source::pins::Pin;
use crate::source::rendered::{Gap, Rendered};
use crate::source::secrets::{each_text, held_by};
use crate::source::stand_in::{self, StandIn};
use crate::source::{Renderer, files, origin};

const QUOTES: [char; 2] = ['"', '\''];

impl Renderer<'_> {
    pub async fn helm_release(&self, holder: &Resource, index: &Index<'_>, out: &mut Rendered) {
        let object = &holder.value;
        let spec = &object["spec"];
        let namespace =
            field::texts(spec, "targetNamespace").find(|name| !name.is_empty()).unwrap_or(object.namespace());
        let unknown = ChartSource::Unknown(Error::input("it names no chart"));
        let chart = spec["chartRef"]["name"].as_str().unwrap_or(spec.text("/chart/spec/chart"));
        let mut release = Release::new(&release_name(object), namespace, chart, unknown, holder.locate(""));
        if let Err(error) = self.find_chart(holder, index, &mut release, out).await {
            release.source = ChartSource::Unknown(error);
        }
        for (field, reference) in field::each(object, "spec.valuesFrom[]") {
            if let Err(error) = self.values_from(holder, &field, reference, index, &mut release, out) {
                let subject = format!("some values of the HelmRelease {}", object.name());
                out.gaps.push(Gap::new(subject, holder.locate(&field), error));
            }
        }
        release.has_schema = ["install", "upgrade"].iter().all(|step| spec[step]["disableSchemaValidation"] != true);
        if spec["values"].is_object() {
            // At the top level, `values` wins over a `targetPath`. Below it, the `targetPath` wins.
            release.sets.retain(|set| spec["values"].get(set.path()).is_none());
            release.values.push(origin::part(holder, "spec.values", spec["values"].clone()));
        }
        for values in &mut release.values {
            stand_in::for_encrypted(values, out);
        }

        let Some(mut resources) = self.release(release, out).await else { return };
        for (field, renderer) in field::each(object, "spec.postRenderers[].kustomize") {
            let overlay = Some(origin::part(holder, &field, post_renderer_overlay(renderer)));
            let at = holder.locate(&field);
            let subject = format!("the HelmRelease {}", object.name());
            let build = Build { tree: self.tree.nothing(), root: Root::Objects(resources), overlay, subject, at };
            let Some(patched) = self.kustomize(build, out).await else { return };
            resources = patched;
        }
        set_namespace(&mut resources, namespace);
        add_common_metadata(object, &mut resources);
        out.resources.extend(resources);
    }

    /// Sets the chart of `release` from the HelmRelease's `chartRef`, or else from its `chart`.
    async fn find_chart(
        &self,
        holder: &Resource,
        index: &Index<'_>,
        release: &mut Release,
        out: &mut Rendered,
    ) -> Result<()> {
        let reference = &holder.value["spec"]["chartRef"];
        match reference.kind() {
            "" => {
                let spec = origin::part(holder, "spec.chart.spec", holder.value["spec"]["chart"]["spec"].clone());
                self.use_chart_spec(holder, &spec, index, release, out).await?;
            }
            "HelmChart" => {
                let chart = self.required(holder, reference, index)?;
                let spec = origin::part(&chart, "spec", chart.value["spec"].clone());
                self.use_chart_spec(&chart, &spec, index, release, out).await?;
            }
            "OCIRepository" => use_oci_repository(&self.required(holder, reference, index)?, release),
            _ => {
                // The chart is at the top of the artifact, or in a folder just below it.
                let tree = self.source(holder, reference, "", index).await?;
                let below = std::fs::read_dir(&tree.base).into_iter().flatten().flatten().map(|entry| entry.path());
                let mut folders = [tree.base.clone()].into_iter().chain(below);
                let folder = folders.find(|folder| folder.join("Chart.yaml").exists()).unwrap_or(tree.base.clone());
                release.source = ChartSource::Local(tree, folder);
            }
        }
        Ok(())
    }

    /// As `referent`, where a missing object is an error.
    fn required(&self, holder: &Resource, reference: &Value, index: &Index<'_>) -> Result<Resource> {
        self.referent(holder, reference, index).ok_or_else(|| undefined(reference.kind(), reference.text("/name")))
    }

    /// Sets the chart of `release` from a HelmChart's `spec`. `owner` is that HelmChart, or the HelmRelease that holds
    /// its template.
    async fn use_chart_spec(
        &self,
        owner: &Resource,
        spec: &Resource,
        index: &Index<'_>,
        release: &mut Release,
        out: &mut Rendered,
    ) -> Result<()> {
        let chart = spec.value.text("/chart");
        let reference = &spec.value["sourceRef"];
        release.chart = chart.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into();
        release.version = Pin { version: scalar(&spec.value["version"]), at: spec.locate("version") };
        let paths: Vec<&str> =
            field::texts(&spec.value, "valuesFile").chain(field::texts(&spec.value, "valuesFiles[]")).collect();
        let is_required = spec.value["ignoreMissingValuesFiles"] != true;
        release.has_defaults = paths.is_empty();
        if reference.kind() == "HelmRepository" {
            release.chart_values =
                paths.iter().map(|path| ChartFile { path: path.to_string(), is_required, position: 0 }).collect();
            let repository = self.required(owner, reference, index)?.value;
            let mut published = Published::new(repository.text("/spec/url"), chart, &release.version.version);
            published.is_insecure = repository["spec"]["insecure"] == true;
            release.source = ChartSource::Published(published);
        } else if let Some(repository) = self.referent(owner, reference, index)
            && repository.value.kind() == "GitRepository"
            && repository.value.name() != super::BOOTSTRAP
            && paths.is_empty()
        {
            // It is fetched only if no `--chart` takes its place.
            let url = repository.value.text("/spec/url").into();
            let revision = revision(&repository.value);
            let version = revision.text().trim_start_matches("refs/tags/").into();
            release.version = Pin { version, at: repository.locate("spec.ref") };
            release.source = ChartSource::Git { url, revision, path: chart.into() };
        } else {
            let tree = self.source(owner, reference, chart, index).await?;
            for path in paths.iter().map(|path| tree.join(path)).filter(|path| is_required || path.exists()) {
                release.values.extend(files::values(&*tree.read(&path)?, &release.at, out)?);
            }
            release.source = ChartSource::Local(tree.clone(), tree.join(chart));
        }
        Ok(())
    }

    /// Adds one entry of `spec.valuesFrom` to `release`.
    fn values_from(
        &self,
        holder: &Resource,
        field: &str,
        reference: &Value,
        index: &Index<'_>,
        release: &mut Release,
        out: &mut Rendered,
    ) -> Result<()> {
        let (kind, _, name) = key(&holder.value, reference);
        let at = holder.locate(field);
        let entry = reference["valuesKey"].as_str().unwrap_or("values.yaml");
        let is_optional = reference["optional"] == true;
        let found = self.referent(holder, reference, index);
        let text = match &found {
            None if is_optional => return Ok(()),
            None => Err(format!("the {kind} {name} is not in the repository")),
            Some(found) if found.value.kind() != kind => Err(format!("the {kind} {name} is made by an operator")),
            Some(found) => match entries(&found.value).remove(entry) {
                None if is_optional => return Ok(()),
                None => Err(format!("the {kind} {name} has no entry {entry}")),
                Some(text) => text.ok_or_else(|| format!("the {kind} {name} is encrypted by SOPS")),
            },
        };
        out.values_from.insert(name.into());
        if let Some(path) = reference["targetPath"].as_str().filter(|path| !path.is_empty()) {
            let mut secret = None;
            let text = match text {
                Ok(text) => {
                    let inherited = found.as_ref().map_or(&[][..], Resource::secrets);
                    if kind == "Secret" || !held_by(&text.as_str().into(), inherited).is_empty() {
                        secret = Some(FromSecret::new(text.trim_matches(QUOTES), path));
                    }
                    text
                }
                Err(why) => {
                    let value = stand_in::value(entry, path, "${}");
                    out.stand_ins.push(StandIn {
                        name: path.into(),
                        value: value.clone(),
                        why,
                        at: at.clone(),
                        is_variable: false,
                    });
                    value
                }
            };
            release.sets.push(Set { secret, ..set_target_path(path, text, reference["literal"] == true, at) });
            return Ok(());
        }
        let text = text.map_err(|why| Error::input(format!("{why}, so the chart was rendered without them")))?;
        let Some(found) = found else { return Ok(()) };
        let documents = if kind == "Secret" {
            yaml::values(&format!("the Secret {name}"), &text)?.into_iter().map(|it| secret_values(it, &at)).collect()
        } else {
            origin::embedded(&found, &format!("data.{entry}"), &text)?
        };
        for values in documents {
            // Helm applies `--set` last, but in Flux a later entry wins over an earlier `targetPath`.
            release.sets.retain(|set| field::get(&values.value, set.path()).is_none());
            release.values.push(values);
        }
        Ok(())
    }
}

/// The fields of a kustomization that do what a post-renderer does.
fn post_renderer_overlay(renderer: &Value) -> Value {
    let mut overlay = json!({"patches": renderer["patches"], "images": renderer["images"]});
    overlay["patchesStrategicMerge"] = renderer.items("/patchesStrategicMerge").iter().map(Value::to_string).collect();
    let json_patches = renderer.items("/patchesJson6902").iter();
    overlay["patchesJson6902"] =
        json_patches.map(|it| json!({"target": it["target"], "patch": it["patch"].to_string()})).collect();
    overlay
}

/// Sets the chart of `release` to the one that an OCIRepository names.
fn use_oci_repository(repository: &Resource, release: &mut Release) {
    let spec = &repository.value["spec"];
    let text = |key: &str| scalar(&spec["ref"][key]);
    let first_set = |keys: [&'static str; 3]| keys.into_iter().find(|key| !text(key).is_empty());
    let version = first_set(["digest", "semver", "tag"]).map_or("latest".into(), text);
    // A registry's tags cannot hold the `+` of a version.
    let mut chart = Published::in_registry(repository.value.text("/spec/url"), &version.replace('_', "+"));
    chart.is_insecure = spec["insecure"] == true;
    chart.tag_filter = text("semverFilter");
    chart.version = chart.version.rsplit('@').next().unwrap_or_default().into();
    // The digest decides what is pulled, but a version tells a reader more.
    if let Some(key) = first_set(["semver", "tag", "digest"]) {
        let version = text(key).split('@').next().unwrap_or_default().into();
        release.version = Pin { version, at: repository.locate(&format!("spec.ref.{key}")) };
    }
    release.chart = chart.name.clone();
    release.source = ChartSource::Published(chart);
}

/// The `--set` flag that puts `text` at a `targetPath`.
fn set_target_path(path: &str, mut text: String, is_literal: bool, at: Location) -> Set {
    if is_literal {
        return Set::literal(path, &text, at);
    }
    let is_quoted = QUOTES.iter().any(|&quote| text.starts_with(quote) && text.ends_with(quote));
    if is_quoted {
        text = text.trim_matches(QUOTES).into();
    }
    Set { assignment: format!("{path}={text}"), is_string: is_quoted, secret: None, at }
}

/// Values from a Secret, each marked to be masked. They are located at the reference `at` and not in the Secret,
/// because a report prints the line that a finding points at.
fn secret_values(values: Value, at: &Location) -> Resource {
    let mut secrets = Vec::new();
    each_text(&values, "", &mut |pointer, text| {
        secrets.push(FromSecret::new(text, &pointer.trim_start_matches('/').replace('/', ".")));
    });
    let mut values = Resource::new(values, at.clone());
    values.add_secrets(secrets);
    values
}

/// Helm takes no name longer than 53 characters, so Flux shortens a longer one and ends it with a hash.
fn release_name(object: &Value) -> String {
    let name = match (object.text("/spec/releaseName"), object.text("/spec/targetNamespace")) {
        ("", "") => object.name().into(),
        ("", namespace) => format!("{namespace}-{}", object.name()),
        (name, _) => name.to_owned(),
    };
    if name.len() <= 53 { name } else { format!("{name:.40}-{:.12}", hex::encode(Sha256::digest(&name))) }
}
