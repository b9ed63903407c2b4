//! Flux: its Kustomizations and HelmReleases, their sources, and the ConfigMaps and Secrets that they read.

mod artifact;
mod kustomization;
mod release;
mod substitute;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::deployment::Index;
use super::git::Revision;
use super::helm::scalar;
use super::tree::Tree;
use super::{Renderer, origin};
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, Resource, field};
use crate::model::yaml;
pub use substitute::shows_lenient_flux;

/// The name that `flux bootstrap` and the Flux Operator give the repository's own source.
pub const BOOTSTRAP: &str = "flux-system";

pub fn index(resources: &[Resource]) -> Index<'_> {
    let mut index = Index::new();
    for resource in resources {
        let object = &resource.value;
        let kind = object.kind();
        let namespace = object.namespace();
        if kind == "ArtifactGenerator" {
            for name in field::texts(object, "spec.artifacts[].name") {
                index.insert(("ExternalArtifact", namespace, name), resource);
            }
        } else if ["ConfigMap", "Secret"].contains(&kind) || object.group() == "source.toolkit.fluxcd.io" {
            index.insert((kind, namespace, object.name()), resource);
        } else if kind.ends_with("Secret") || kind == "OnePasswordItem" {
            // An operator makes a Secret of it.
            let name = field::texts(object, "spec.target.name").next().unwrap_or(object.name());
            index.entry(("Secret", namespace, name)).or_insert(resource);
        }
    }
    index
}

/// The kind, namespace and name that a reference in `holder` means.
fn key<'a>(holder: &'a Value, reference: &'a Value) -> (&'a str, &'a str, &'a str) {
    (reference.kind(), reference["namespace"].as_str().unwrap_or(holder.namespace()), reference.text("/name"))
}

/// Whether all that a Kustomization refers to has been deployed.
pub fn is_ready(kustomization: &Value, index: &Index<'_>) -> bool {
    let source = field::values(kustomization, "spec.sourceRef").filter(|source| source["name"] != BOOTSTRAP);
    let mut references = source.chain(kustomization.items("/spec/postBuild/substituteFrom"));
    references.all(|reference| index.contains_key(&key(kustomization, reference)))
}

/// The other cluster that a Kustomization or HelmRelease applies to, by the name of its kubeconfig.
pub fn destination(object: &Value) -> Option<String> {
    let name =
        ["secretRef", "configMapRef"].iter().find_map(|key| object["spec"]["kubeConfig"][key]["name"].as_str())?;
    Some(name.trim_end_matches("-kubeconfig").into())
}

/// The Kustomization that the Flux Operator makes of a FluxInstance.
pub fn sync(instance: &Resource) -> Resource {
    let sync = origin::part(instance, "spec.sync", Value::Null);
    let mut value = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization",
        "metadata": {"name": instance.value["spec"]["sync"]["name"].as_str().unwrap_or(BOOTSTRAP), "namespace": instance.value.namespace()},
        "spec": {"path": instance.value["spec"]["sync"]["path"], "sourceRef": {"kind": "GitRepository", "name": BOOTSTRAP}},
    });
    for entry in instance.value.items("/spec/kustomize/patches") {
        let Some(patch) = yaml::values("", entry.text("/patch")).unwrap_or_default().pop() else { continue };
        if entry["target"].kind() != "Kustomization" && patch.kind() != "Kustomization" {
            continue;
        }
        match serde_json::from_value::<json_patch::Patch>(patch.clone()) {
            // An operation on a field that only the operator sets fails, and changes nothing that gatelab reads.
            Ok(operations) => operations.chunks(1).for_each(|one| drop(json_patch::patch(&mut value, one))),
            Err(_) => json_patch::merge(&mut value, &json!({"spec": patch["spec"]})),
        }
    }
    Resource::new(value, sync.locate(""))
}

/// The entries of a ConfigMap or Secret. One that SOPS encrypted has no value.
pub fn entries(object: &Value) -> BTreeMap<String, Option<String>> {
    let mut entries = BTreeMap::new();
    for part in ["data", "stringData"] {
        for (name, value) in object[part].as_object().into_iter().flatten() {
            let text = if object.kind() == "Secret" && part == "data" {
                let bytes = BASE64_STANDARD.decode(scalar(value).replace('\n', "")).ok();
                bytes.map(|bytes| String::from_utf8_lossy(&bytes).into())
            } else {
                Some(scalar(value))
            };
            entries.insert(name.clone(), text.filter(|text| !text.starts_with("ENC[")));
        }
    }
    entries
}

/// Adds `spec.commonMetadata` to what a Kustomization or HelmRelease applies. Policies can select routes by label.
fn add_common_metadata(holder: &Value, resources: &mut [Resource]) {
    if let Some(common) = holder["spec"].get("commonMetadata").filter(|common| common.is_object()) {
        for resource in resources {
            json_patch::merge(&mut resource.value, &json!({"metadata": common}));
        }
    }
}

/// The revision that a GitRepository asks for, in Flux's order of precedence.
fn revision(repository: &Value) -> Revision {
    let field = |name: &str| Some(scalar(&repository["spec"]["ref"][name])).filter(|text| !text.is_empty());
    if let Some(name) = field("commit").or(field("name")) {
        Revision::Named(name)
    } else if let Some(range) = field("semver") {
        Revision::Range(range)
    } else if let Some(tag) = field("tag") {
        Revision::Named(format!("refs/tags/{tag}"))
    } else {
        Revision::Named(field("branch").unwrap_or("master".into()))
    }
}

impl Renderer<'_> {
    /// What a reference names: an object that has been deployed, or else one in the repository that nothing deploys,
    /// such as those that are applied by hand when a cluster is set up.
    fn referent(&self, holder: &Resource, reference: &Value, index: &Index<'_>) -> Option<Resource> {
        let key @ (kind, _, _) = key(&holder.value, reference);
        match index.get(&key) {
            Some(&deployed) => Some(deployed.clone()),
            // A Secret that nothing deploys is most often an example, or a template for a password manager.
            None if kind == "Secret" => None,
            None => self.undeployed(key, holder),
        }
    }

    /// The files of a source, in which `path` is wanted.
    async fn source(&self, holder: &Resource, reference: &Value, path: &str, index: &Index<'_>) -> Result<Tree> {
        let (kind, _, name) = key(&holder.value, reference);
        if name == BOOTSTRAP && kind != "ExternalArtifact" {
            // An older revision of the bootstrap folder would name another revision in turn.
            let source = index.get(&key(&holder.value, reference)).filter(|it| it.value.kind() == "GitRepository");
            if let Some(revision) = source.map(|it| revision(&it.value)).filter(Revision::is_fixed) {
                let remedy = "to check that revision, check it out and run gatelab there";
                self.assume_working_tree(&revision, "it is Flux's own source", remedy);
            }
            return Ok(self.tree.clone());
        }
        let Some(source) = self.referent(holder, reference, index) else {
            // The source that a cluster is set up with is often in no file.
            let is_here = kind != "ExternalArtifact" && self.tree.join(path).exists();
            return if is_here { Ok(self.tree.clone()) } else { Err(undefined(kind, name)) };
        };
        let url = source.value.text("/spec/url");
        let revision = revision(&source.value);
        match kind {
            "GitRepository" => self.repository(url, &revision, path).await,
            "ExternalArtifact" if source.value.kind() == "ArtifactGenerator" => {
                Box::pin(self.artifact(&source, name, index)).await
            }
            // A repository may publish itself as an artifact.
            _ if !url.is_empty() && self.is_published_here(&revision, url, path) => Ok(self.tree.clone()),
            _ => Err(Error::input(format!(
                "its source is the {kind} {name}, and gatelab fetches manifests only from git"
            ))),
        }
    }
}

fn undefined(kind: &str, name: &str) -> Error {
    Error::input(format!("the input does not define the {kind} {name}")).help(
        "name the folder that does, pass --chart NAME=PATH for a chart, or pipe the rendered YAML to `gatelab check -`",
    )
}
