//! What helm-controller installs for one HelmRelease.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{add_common_metadata, entries, key, revision, undefined};
use crate::model::error::{Error, Result};
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::source::deployment::{Index, set_namespace};
use crate::source::helm::{ChartSource, Published, Release, Set, scalar};
use crate::source::kustomize::{Build, Root};
use crate::source::pins::Pin;
use crate::source::rendered::{Gap, Rendered};
use crate::source::secrets::{each_text, held_by};
use crate::source::stand_in::{self, StandIn};
use crate::source::{Renderer, files, origin};

impl Renderer<'_> {
    pub async fn helm_release(&self, holder: &Resource, index: &Index<'_>, out: &mut Rendered) {
        let (object, spec) = (&holder.value, &holder.value["spec"]);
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
                out.gaps.push(Gap::new(
                    format!("some values of the HelmRelease {}", object.name()),
                    holder.locate(&field),
                    error,
                ));
            }
        }
        release
            .values
            .extend(spec["values"].is_object().then(|| origin::part(holder, "spec.values", spec["values"].clone())));
        release.values.iter_mut().for_each(|values| stand_in::for_encrypted(values, out));

        let Some(mut resources) = self.release(release, out).await else { return };
        for (field, renderer) in field::each(object, "spec.postRenderers[].kustomize") {
            let mut overlay = json!({"patches": renderer["patches"], "images": renderer["images"]});
            overlay["patchesStrategicMerge"] =
                renderer.items("/patchesStrategicMerge").iter().map(Value::to_string).collect();
            let older = renderer.items("/patchesJson6902").iter();
            overlay["patchesJson6902"] =
                older.map(|it| json!({"target": it["target"], "patch": it["patch"].to_string()})).collect();
            let (overlay, at) = (Some(origin::part(holder, &field, overlay)), holder.locate(&field));
            let subject = format!("the HelmRelease {}", object.name());
            let build = Build { tree: self.tree.nothing(), root: Root::Objects(resources), overlay, subject, at };
            let Some(patched) = self.kustomize(build, out).await else { return };
            resources = patched;
        }
        set_namespace(&mut resources, namespace);
        add_common_metadata(object, &mut resources);
        out.resources.extend(resources);
    }

    async fn find_chart(
        &self,
        holder: &Resource,
        index: &Index<'_>,
        release: &mut Release,
        out: &mut Rendered,
    ) -> Result<()> {
        let (reference, mut spec) = (
            &holder.value["spec"]["chartRef"],
            origin::part(holder, "spec.chart.spec", holder.value["spec"]["chart"]["spec"].clone()),
        );
        let mut owner = holder.clone();
        let found = |holder: &Resource, reference: &Value| {
            self.referent(holder, reference, index).ok_or_else(|| undefined(reference.kind(), reference.text("/name")))
        };
        match reference.kind() {
            "" => {}
            "HelmChart" => {
                owner = found(holder, reference)?;
                spec = origin::part(&owner, "spec", owner.value["spec"].clone());
            }
            "OCIRepository" => {
                let repository = found(holder, reference)?;
                let named = |keys: &[&str]| {
                    keys.iter()
                        .map(|key| {
                            (
                                scalar(&repository.value["spec"]["ref"][key]),
                                repository.locate(&format!("spec.ref.{key}")),
                            )
                        })
                        .find(|(text, _)| !text.is_empty())
                };
                let version = named(&["digest", "semver", "tag"]).map_or("latest".into(), |(version, _)| version);
                // A registry's tags cannot hold the `+` of a version.
                let mut chart = Published::in_registry(repository.value.text("/spec/url"), &version.replace('_', "+"));
                chart.is_insecure = repository.value["spec"]["insecure"] == true;
                if let Some((version, at)) = named(&["semver", "tag", "digest"]) {
                    release.version = Pin { version: version.split('@').next().unwrap_or_default().into(), at };
                }
                chart.version = chart.version.rsplit('@').next().unwrap_or_default().into();
                (release.chart, release.source) = (chart.name.clone(), ChartSource::Published(chart));
                return Ok(());
            }
            _ => {
                let tree = self.source(holder, reference, "", index).await?;
                let mut folders = [tree.base.clone()]
                    .into_iter()
                    .chain(std::fs::read_dir(&tree.base).into_iter().flatten().flatten().map(|it| it.path()));
                let folder = folders.find(|folder| folder.join("Chart.yaml").exists()).unwrap_or(tree.base.clone());
                release.source = ChartSource::Local(tree, folder);
                return Ok(());
            }
        }
        let (chart, reference) = (spec.value.text("/chart"), &spec.value["sourceRef"]);
        release.chart = chart.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into();
        release.version = Pin { version: scalar(&spec.value["version"]), at: spec.locate("version") };
        let paths: Vec<&str> =
            field::texts(&spec.value, "valuesFile").chain(field::texts(&spec.value, "valuesFiles[]")).collect();
        let is_required = spec.value["ignoreMissingValuesFiles"] != true;
        release.has_defaults = paths.is_empty();
        if reference.kind() == "HelmRepository" {
            release.chart_values = paths.iter().map(|path| (path.to_string(), is_required)).collect();
            let repository = found(&owner, reference)?.value;
            let published = Published::new(repository.text("/spec/url"), chart, &release.version.version);
            release.source =
                ChartSource::Published(Published { is_insecure: repository["spec"]["insecure"] == true, ..published });
        } else if let Some(repository) = found(&owner, reference)
            .ok()
            .filter(|it| it.value.kind() == "GitRepository" && paths.is_empty() && it.value.name() != super::BOOTSTRAP)
        {
            // It is fetched only if no `--chart` takes its place.
            let (url, revision) = (repository.value.text("/spec/url").into(), revision(&repository.value));
            release.version = Pin {
                version: revision.text().trim_start_matches("refs/tags/").into(),
                at: repository.locate("spec.ref"),
            };
            release.source = ChartSource::Git { url, revision, path: chart.into() };
        } else {
            let tree = self.source(&owner, reference, chart, index).await?;
            for path in paths.iter().map(|path| tree.join(path)).filter(|path| is_required || path.exists()) {
                release.values.extend(files::values(&*tree.read(&path)?, &release.at, out)?);
            }
            release.source = ChartSource::Local(tree.clone(), tree.join(chart));
        }
        Ok(())
    }

    fn values_from(
        &self,
        holder: &Resource,
        field: &str,
        reference: &Value,
        index: &Index<'_>,
        release: &mut Release,
        out: &mut Rendered,
    ) -> Result<()> {
        let ((kind, _, name), at) = (key(&holder.value, reference), holder.locate(field));
        let entry = reference["valuesKey"].as_str().unwrap_or("values.yaml");
        let found = self.referent(holder, reference, index);
        let text =
            match found.as_ref().map(|found| (found.value.kind() == kind).then(|| entries(&found.value).remove(entry)))
            {
                None | Some(Some(None)) if reference["optional"] == true => return Ok(()),
                None => Err(format!("the {kind} {name} is not in the repository")),
                Some(None) => Err(format!("the {kind} {name} is made by an operator")),
                Some(Some(None)) => Err(format!("the {kind} {name} has no entry {entry}")),
                Some(Some(Some(text))) => text.ok_or_else(|| format!("the {kind} {name} is encrypted by SOPS")),
            };
        out.values_from.insert(name.into());
        if let Some(path) = reference["targetPath"].as_str().filter(|path| !path.is_empty()) {
            let is_secret = |text: &&String| {
                let inherited = found.as_ref().map_or(&[][..], Resource::secrets);
                kind == "Secret" || !held_by(&text.as_str().into(), inherited).is_empty()
            };
            let secret =
                text.as_ref().ok().filter(is_secret).map(|it| FromSecret::new(it.trim_matches(['"', '\'']), path));
            let text = text.unwrap_or_else(|why| {
                let value = stand_in::value(entry, path, "${}");
                out.stand_ins.push(StandIn {
                    name: path.into(),
                    value: value.clone(),
                    why,
                    at: at.clone(),
                    is_variable: false,
                });
                value
            });
            let is_quoted = ['"', '\''].iter().any(|&quote| text.starts_with(quote) && text.ends_with(quote));
            let text = match reference["literal"] == true {
                true => {
                    ['\\', ',', '[', ']', '{', '}'].iter().fold(text, |text, &c| text.replace(c, &format!("\\{c}")))
                }
                false if is_quoted => text.trim_matches(['"', '\'']).into(),
                false => text,
            };
            release.sets.push(Set {
                assignment: format!("{path}={text}"),
                is_string: is_quoted || reference["literal"] == true,
                secret,
                at,
            });
            return Ok(());
        }
        let text = text.map_err(|why| Error::input(format!("{why}, so the chart was rendered without them")))?;
        let Some(found) = found else { return Ok(()) };
        let values = if kind == "Secret" {
            // A finding draws the line that it points at, so none points into a Secret.
            let values = crate::model::yaml::values(&format!("the Secret {name}"), &text)?;
            let secret = |values: Value| {
                let mut secrets = Vec::new();
                each_text(&values, "", &mut |at, text| {
                    secrets.push(FromSecret::new(text, &at.trim_start_matches('/').replace('/', ".")));
                });
                let mut values = Resource::new(values, at.clone());
                values.add_secrets(secrets);
                values
            };
            values.into_iter().map(secret).collect()
        } else {
            origin::embedded(&found, &format!("data.{entry}"), &text)?
        };
        release.values.extend(values);
        Ok(())
    }
}

/// Helm takes no name longer than 53 characters, so Flux ends such a one with a hash.
fn release_name(object: &Value) -> String {
    let name = match (object.text("/spec/releaseName"), object.text("/spec/targetNamespace")) {
        ("", "") => object.name().into(),
        ("", namespace) => format!("{namespace}-{}", object.name()),
        (name, _) => name.to_owned(),
    };
    if name.len() <= 53 { name } else { format!("{name:.40}-{:.12}", hex::encode(Sha256::digest(&name))) }
}
