//! The objects that steps hold as manifests or name as `Kind/name`.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use super::{Reader, refuse_bad_variables};
use crate::model::error::{Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef};
use crate::model::pki::CA_CONFIG_MAP;
use crate::model::yaml::{self, Document};
use crate::scenario::kinds;
use crate::scenario::model::{Manifest, Script};
use crate::scenario::namespaces::{Namespaces, is_label};

/// Namespaces that are there in every sandbox.
const BUILT_IN_NAMESPACES: [&str; 3] = ["default", "kube-system", CONTROLLER_NAMESPACE];

/// What a verb such as `apply` was given.
#[derive(Default)]
pub struct Given {
    pub manifests: Vec<Manifest>,
    /// The `Kind/name` entries of a `delete`.
    pub names: Vec<String>,
}

impl Reader {
    pub(super) fn given(
        &mut self,
        step: &Document,
        verb: &str,
        value: &Value,
        namespace: Option<&str>,
    ) -> Result<Given> {
        let entries: Vec<(String, &Value)> = match value {
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| (format!("{verb}[{index}]"), item)).collect()
            }
            one => vec![(verb.into(), one)],
        };
        let mut documents = Vec::new();
        let mut given = Given::default();
        for (path, entry) in entries {
            match entry {
                Value::String(text) if text.contains('\n') => {
                    let location = step.locate(&path);
                    // The blank lines make the line numbers in errors match the scenario's file.
                    let padded = "\n".repeat(location.line as usize) + text;
                    documents.extend(yaml::documents(&location.file, &padded)?);
                }
                Value::String(text) if verb == "delete" && names_object(text) => given.names.push(text.clone()),
                Value::String(relative) => {
                    let before = documents.len();
                    for file in self.source.files(relative).map_err(|error| step.error(&path, error))? {
                        documents.extend(yaml::documents(&file.name(), &self.namespaces.fill(&file.text))?);
                    }
                    if documents.len() == before {
                        return Err(step.error(&path, format!("{relative} holds no object")));
                    }
                }
                Value::Object(_) => documents.extend(step.part(&path)),
                _ => return Err(step.error(&path, format!("`{verb}` takes a path, an object, or a list of those"))),
            }
        }
        let namespace = match namespace {
            None => self.namespaces.main.clone(),
            Some(name) if self.namespaces.owns(name) || BUILT_IN_NAMESPACES.contains(&name) => name.into(),
            Some(alias) if is_label(alias) => self.namespaces.add(alias),
            Some(other) => return Err(step.error("namespace", format!("`{other}` is not a namespace's name"))),
        };
        for document in documents {
            add_manifests(document, &namespace, &mut given.manifests)?;
        }
        if given.manifests.is_empty() && given.names.is_empty() {
            return Err(step.error(verb, format!("`{verb}` has no object")));
        }
        Ok(given)
    }
}

/// Whether the text is a `Kind/name`, rather than a path.
fn names_object(text: &str) -> bool {
    let is_kind = |word: &str| {
        word.starts_with(char::is_uppercase) || kinds::known().any(|(kind, _)| kind.eq_ignore_ascii_case(word))
    };
    !yaml::is_file_name(Path::new(text))
        && text.split_once('/').is_some_and(|(kind, name)| is_kind(kind) && !name.is_empty())
}

/// Checks a document, and adds its object or, for a List, its items.
fn add_manifests(document: Document, namespace: &str, manifests: &mut Vec<Manifest>) -> Result<()> {
    if document.value.kind().ends_with("List") && document.value["items"].is_array() {
        for item in (0..).map_while(|index| document.part(&format!("items[{index}]"))) {
            add_manifests(item, namespace, manifests)?;
        }
        return Ok(());
    }
    check_object(&document)?;
    let Document { mut value, location, .. } = document;
    let is_cluster_scoped = kinds::is_cluster_wide(value.kind());
    let has_namespace = !value.namespace().is_empty();
    if let Some(metadata) = value["metadata"].as_object_mut() {
        // The API server would refuse an exported object that still has the fields that another cluster set.
        for field in ["uid", "resourceVersion", "managedFields", "creationTimestamp", "generation"] {
            metadata.shift_remove(field);
        }
        if is_cluster_scoped {
            metadata.shift_remove("namespace");
        } else if !has_namespace {
            metadata.insert("namespace".into(), namespace.into());
        }
    }
    manifests.push(Manifest { value, location });
    Ok(())
}

fn check_object(document: &Document) -> Result<()> {
    let object = &document.value;
    for field in ["apiVersion", "kind", "metadata.name"] {
        if object.text(&format!("/{}", field.replace('.', "/"))).is_empty() {
            return Err(document.error(field, format!("an object needs `{field}`, as text")));
        }
    }
    let kind = object.kind();
    let has_wrong_case = kinds::known().any(|(known, _)| known != kind && known.eq_ignore_ascii_case(kind));
    if has_wrong_case || !kind.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(document.error("kind", unknown_kind(kind)));
    }
    if kind == "Kustomization" && object.group() == "kustomize.config.k8s.io" {
        let message = "a scenario takes plain manifests; build this with `kubectl kustomize` first";
        return Err(document.error("kind", message));
    }
    if object.namespace().contains('$') {
        let message = "only ${ns} and ${ns.NAME} are filled in, with a lower-case NAME";
        return Err(document.error("metadata.namespace", message));
    }
    if !matches!(object["metadata"]["namespace"], Value::Null | Value::String(_)) {
        return Err(document.error("metadata.namespace", "a namespace's name must be text; put it in quotes"));
    }
    refuse_bad_variables(document)
}

fn unknown_kind(kind: &str) -> String {
    format!("unknown kind `{kind}`; {}", yaml::suggest(kind, kinds::known().map(|(known, _)| known)))
}

/// Every object that a scenario has a manifest or a declaration for.
pub struct Inventory<'a> {
    pub namespaces: &'a Namespaces,
    /// By lower-case kind, then by name.
    objects: HashMap<String, HashMap<String, Vec<ObjectRef>>>,
}

impl<'a> Inventory<'a> {
    pub fn new<'m>(namespaces: &'a Namespaces, script: &Script, manifests: impl Iterator<Item = &'m Manifest>) -> Self {
        let mut inventory = Self { namespaces, objects: HashMap::new() };
        for manifest in manifests {
            inventory.add(ObjectRef::of(&manifest.value));
        }
        for backend in &script.backends {
            inventory.add(ObjectRef::new("v1", "Service", &backend.id.namespace, &backend.id.service));
        }
        for certificate in &script.certificates {
            inventory.add(ObjectRef::new("v1", "Secret", &certificate.namespace, &certificate.secret));
        }
        for authority in script.authorities.iter().map(String::as_str).chain([CA_CONFIG_MAP]) {
            for namespace in namespaces.all() {
                inventory.add(ObjectRef::new("v1", "ConfigMap", &namespace, authority));
            }
        }
        inventory
    }

    fn add(&mut self, object: ObjectRef) {
        let by_name = self.objects.entry(object.kind.to_lowercase()).or_default();
        let same_name = by_name.entry(object.name.clone()).or_default();
        if !same_name.iter().any(|other| other.namespace == object.namespace) {
            same_name.push(object);
        }
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &ObjectRef> {
        self.objects.get(&kind.to_lowercase()).into_iter().flat_map(HashMap::values).flatten()
    }

    /// The objects of this kind and name, in any namespace.
    fn same_name(&self, kind: &str, name: &str) -> &[ObjectRef] {
        self.objects.get(&kind.to_lowercase()).and_then(|names| names.get(name)).map_or(&[], Vec::as_slice)
    }

    /// The real name of a namespace that a step gives by its alias, or as it is.
    pub fn namespace(&self, typed: &str) -> Result<String, String> {
        let mut all = self.objects.values().flat_map(HashMap::values).flatten();
        match self.namespaces.by_alias(typed) {
            Some(name) => Ok(name.into()),
            None if self.namespaces.owns(typed) || BUILT_IN_NAMESPACES.contains(&typed) => Ok(typed.into()),
            None if all.any(|object| object.namespace == typed) => Ok(typed.into()),
            None => Err(format!("nothing in this scenario is in a namespace `{typed}` or ${{ns.{typed}}}")),
        }
    }

    /// Resolves `Kind/name` or `Kind/namespace/name`. With no namespace it is in `${ns}`, unless the scenario's only
    /// object of that name is elsewhere.
    pub fn resolve(&self, text: &str, namespace: Option<&str>) -> Result<ObjectRef, String> {
        let (kind, namespace, name) = match (text.split('/').collect::<Vec<_>>().as_slice(), namespace) {
            (&[kind, name], namespace) if !name.is_empty() => (kind, namespace, name),
            (&[kind, namespace, name], None) if !name.is_empty() => (kind, Some(namespace), name),
            _ => return Err(format!("expected Kind/name, such as HTTPRoute/cart, found `{text}`")),
        };
        let same_name = self.same_name(kind, name);
        let own = same_name
            .first()
            .or_else(|| self.of_kind(kind).min())
            .map(|object| (object.kind.as_str(), object.api_version.as_str()));
        let built_in = || kinds::known().find(|(known, _)| known.eq_ignore_ascii_case(kind));
        let (kind, api_version) = own.or_else(built_in).ok_or_else(|| unknown_kind(kind))?;
        let main = &self.namespaces.main;
        let namespace = match (namespace, same_name) {
            _ if kinds::is_cluster_wide(kind) => String::new(),
            (Some(typed), _) => self.namespace(typed)?,
            (None, [only]) => only.namespace.clone(),
            (None, several) if several.is_empty() || several.iter().any(|object| object.namespace == *main) => {
                main.clone()
            }
            (None, _) => return Err(format!("{text} is in several namespaces; add `namespace:`")),
        };
        Ok(ObjectRef::new(api_version, kind, &namespace, name))
    }

    /// Refuses an object that the scenario never creates. A check that it is absent would pass, even for a misspelt
    /// name.
    pub fn require(&self, object: &ObjectRef) -> Result<(), String> {
        let is_own_namespace = object.kind == "Namespace" && self.namespaces.owns(&object.name);
        let is_known =
            self.same_name(&object.kind, &object.name).iter().any(|known| known.namespace == object.namespace);
        if is_own_namespace || is_known {
            return Ok(());
        }
        let names = self.of_kind(&object.kind).map(|object| object.name.as_str()).sorted();
        Err(format!("this scenario has no manifest of {object}; {}", yaml::suggest(&object.name, names)))
    }

    /// `namespace: shop` in a manifest names a real namespace, although under `backends` it means `${ns.shop}`.
    pub fn refuse_bare_alias(&self, manifest: &Manifest) -> Result<()> {
        let namespace = manifest.value.namespace();
        if self.namespaces.by_alias(namespace).is_none()
            || BUILT_IN_NAMESPACES.contains(&namespace)
            || !self.same_name("Namespace", namespace).is_empty()
        {
            return Ok(());
        }
        let message =
            format!("{}: in a manifest, write the namespace `{namespace}` as ${{ns.{namespace}}}", manifest.location);
        let help = "to test your own manifests in their real namespaces, \
                    write `manifests: PATH` in place of `apply` and `backends`";
        Err(Error::input(message).help(help))
    }
}
