//! The objects that steps hold as manifests or name as `Kind/name`.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::{Reader, refuse_bad_variables};
use crate::model::error::Result;
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object, ObjectRef};
use crate::model::pki::CA_CONFIG_MAP;
use crate::model::yaml::{self, Document};
use crate::scenario::kinds;
use crate::scenario::model::{Manifest, Script};
use crate::scenario::namespaces::{Namespaces, is_label};

/// Namespaces that are there in every sandbox.
const STANDING: [&str; 3] = ["default", "kube-system", CONTROLLER_NAMESPACE];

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
        let (mut documents, mut given) = (Vec::new(), Given::default());
        for (path, entry) in entries {
            match entry {
                Value::String(text) if text.contains('\n') => {
                    let location = step.locate(&path);
                    documents.extend(yaml::documents(&location.file, &("\n".repeat(location.line as usize) + text))?);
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
            Some(name) if self.namespaces.owns(name) || STANDING.contains(&name) => name.into(),
            Some(alias) if is_label(alias) => self.namespaces.add(alias),
            Some(other) => return Err(step.error("namespace", format!("`{other}` is not a namespace's name"))),
        };
        for document in documents {
            unwrap(document, &namespace, &mut given.manifests)?;
        }
        if given.manifests.is_empty() && given.names.is_empty() {
            return Err(step.error(verb, format!("`{verb}` has no object")));
        }
        Ok(given)
    }
}

fn names_object(text: &str) -> bool {
    let is_kind = |word: &str| {
        word.starts_with(char::is_uppercase) || kinds::known().any(|(kind, _)| kind.eq_ignore_ascii_case(word))
    };
    !yaml::is_file_name(Path::new(text))
        && text.split_once('/').is_some_and(|(kind, name)| is_kind(kind) && !name.is_empty())
}

/// Checks a document, and adds its object or, for a List, its items.
fn unwrap(document: Document, namespace: &str, manifests: &mut Vec<Manifest>) -> Result<()> {
    if document.value.kind().ends_with("List") && document.value["items"].is_array() {
        let items = (0..).map_while(|index| document.part(&format!("items[{index}]")));
        return items.into_iter().try_for_each(|item| unwrap(item, namespace, manifests));
    }
    for field in ["apiVersion", "kind", "metadata.name"] {
        if document.value.text(&format!("/{}", field.replace('.', "/"))).is_empty() {
            return Err(document.error(field, format!("an object needs `{field}`, as text")));
        }
    }
    let kind = document.value.kind();
    let miscased = kinds::known().any(|(known, _)| known != kind && known.eq_ignore_ascii_case(kind));
    if miscased || !kind.chars().all(|c| c.is_ascii_alphanumeric()) {
        let hint = yaml::suggest(kind, kinds::known().map(|(known, _)| known));
        return Err(document.error("kind", format!("unknown kind `{kind}`; {hint}")));
    }
    if kind == "Kustomization" && document.value.group() == "kustomize.config.k8s.io" {
        return Err(
            document.error("kind", "a scenario takes plain manifests; build this with `kubectl kustomize` first")
        );
    }
    if document.value.namespace().contains('$') {
        return Err(
            document.error("metadata.namespace", "only ${ns} and ${ns.NAME} are filled in, with a lower-case NAME")
        );
    }
    if !(document.value["metadata"]["namespace"].is_null() || document.value["metadata"]["namespace"].is_string()) {
        return Err(document.error("metadata.namespace", "a namespace's name must be text; put it in quotes"));
    }
    refuse_bad_variables(&document)?;
    let Document { mut value, location, .. } = document;
    let (cluster_wide, placed) = (kinds::is_cluster_wide(value.kind()), !value.namespace().is_empty());
    if let Some(metadata) = value["metadata"].as_object_mut() {
        // What the server set on an exported object would make it refuse that object here.
        for field in ["uid", "resourceVersion", "managedFields", "creationTimestamp", "generation"] {
            metadata.shift_remove(field);
        }
        if cluster_wide {
            metadata.shift_remove("namespace");
        } else if !placed {
            metadata.insert("namespace".into(), namespace.into());
        }
    }
    manifests.push(Manifest { value, location });
    Ok(())
}

/// Every object that a scenario has a manifest or a declaration for.
pub struct Inventory<'a> {
    pub namespaces: &'a Namespaces,
    /// By lower-case kind, then by name.
    objects: HashMap<String, HashMap<String, Vec<ObjectRef>>>,
}

impl<'a> Inventory<'a> {
    pub fn new<'m>(namespaces: &'a Namespaces, script: &Script, manifests: impl Iterator<Item = &'m Manifest>) -> Self {
        let services = script
            .backends
            .iter()
            .map(|backend| ObjectRef::new("v1", "Service", &backend.id.namespace, &backend.id.service));
        let secrets = script.certificates.iter().map(|one| ObjectRef::new("v1", "Secret", &one.namespace, &one.secret));
        let authorities = script.authorities.iter().map(String::as_str).chain([CA_CONFIG_MAP]);
        let maps = authorities.flat_map(|name| {
            namespaces.all().into_iter().map(move |namespace| ObjectRef::new("v1", "ConfigMap", &namespace, name))
        });
        let mut objects: HashMap<String, HashMap<String, Vec<ObjectRef>>> = HashMap::new();
        for object in
            manifests.map(|manifest| ObjectRef::of(&manifest.value)).chain(services).chain(secrets).chain(maps)
        {
            let namesakes =
                objects.entry(object.kind.to_lowercase()).or_default().entry(object.name.clone()).or_default();
            if !namesakes.iter().any(|other| other.namespace == object.namespace) {
                namesakes.push(object);
            }
        }
        Self { namespaces, objects }
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &ObjectRef> {
        self.objects.get(&kind.to_lowercase()).into_iter().flat_map(HashMap::values).flatten()
    }

    fn namesakes(&self, kind: &str, name: &str) -> &[ObjectRef] {
        self.objects.get(&kind.to_lowercase()).and_then(|names| names.get(name)).map_or(&[], Vec::as_slice)
    }

    /// The real name of a namespace that a step gives by its alias, or as it is.
    pub fn namespace(&self, typed: &str) -> Result<String, String> {
        let mut all = self.objects.values().flat_map(HashMap::values).flatten();
        match self.namespaces.by_alias(typed) {
            Some(name) => Ok(name.into()),
            None if self.namespaces.owns(typed) || STANDING.contains(&typed) => Ok(typed.into()),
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
        let namesakes = self.namesakes(kind, name);
        let own = namesakes
            .first()
            .or_else(|| self.of_kind(kind).min())
            .map(|object| (object.kind.as_str(), object.api_version.as_str()));
        let Some((kind, api_version)) =
            own.or_else(|| kinds::known().find(|(known, _)| known.eq_ignore_ascii_case(kind)))
        else {
            return Err(format!(
                "unknown kind `{kind}`; {}",
                yaml::suggest(kind, kinds::known().map(|(kind, _)| kind))
            ));
        };
        let main = &self.namespaces.main;
        let namespace = match (namespace, namesakes) {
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

    /// Any other object is absent from the start, so a misspelt name would go unnoticed.
    pub fn require(&self, object: &ObjectRef) -> Result<(), String> {
        let own_namespace = object.kind == "Namespace" && self.namespaces.owns(&object.name);
        if own_namespace
            || self.namesakes(&object.kind, &object.name).iter().any(|known| known.namespace == object.namespace)
        {
            return Ok(());
        }
        let mut names: Vec<&str> = self.of_kind(&object.kind).map(|object| object.name.as_str()).collect();
        names.sort_unstable();
        Err(format!("this scenario has no manifest of {object}; {}", yaml::suggest(&object.name, names)))
    }

    /// `namespace: shop` in a manifest names a real namespace, although under `backends` it means `${ns.shop}`.
    pub fn refuse_bare_alias(&self, manifest: &Manifest) -> Result<()> {
        let namespace = manifest.value.namespace();
        if self.namespaces.by_alias(namespace).is_none()
            || STANDING.contains(&namespace)
            || !self.namesakes("Namespace", namespace).is_empty()
        {
            return Ok(());
        }
        let message =
            format!("{}: in a manifest, write the namespace `{namespace}` as ${{ns.{namespace}}}", manifest.location);
        Err(crate::model::error::Error::input(message).help("to test your own manifests in their real namespaces, write `manifests: PATH` in place of `apply` and `backends`"))
    }
}
