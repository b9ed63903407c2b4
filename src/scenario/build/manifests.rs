//! Reads a scenario that names the user's own manifests. Its objects and backends come from those manifests, and its
//! steps may not change any object.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::{Reader, documents};
use crate::analysis::prepare::Desired;
use crate::model::error::{Error, Result};
use crate::model::k8s::Object;
use crate::model::yaml::Document;
use crate::scenario::declared::{Backend, BackendRef};
use crate::scenario::format::{self, ManifestOptions, Names, Switch};
use crate::scenario::manifests::{ManifestInput, NamedManifests, backend_names};
use crate::scenario::model::{Manifest, Scenario, Script};
use crate::scenario::namespaces::{Namespaces, PLACEHOLDER, is_label};

impl Scenario {
    /// Gives the scenario the manifests that it names, and checks its steps against them.
    pub fn bind(&mut self, desired: Arc<Desired>) -> Result<()> {
        if let Some(named) = &mut self.manifests {
            named.desired = Some(desired.clone());
        }
        let namespaces = Namespaces::new(PLACEHOLDER);
        let mut reader = Reader { source: self.source.clone(), namespaces, desired: Some(desired) };
        let document = &documents(&reader.source, &mut reader.namespaces)?[self.document];
        let script = reader.script(document, document.parse()?);
        script.map(drop).map_err(|error| reader.masked(document, error))
    }

    /// Fails if the scenario has `manifests`. `what` names the command or flag that does not support them.
    pub fn refuse_manifests(&self, what: &str) -> Result<()> {
        let Some(named) = &self.manifests else { return Ok(()) };
        Err(Error::input(format!("{}: {what} cannot take a scenario that has `manifests`", named.at)))
    }

    /// The manifests that it names, once they are read.
    pub fn desired(&self) -> Option<&Arc<Desired>> {
        self.manifests.as_ref()?.desired.as_ref()
    }
}

impl Reader {
    pub(super) fn named_manifests(
        &self,
        document: &Document,
        file: &format::Scenario,
    ) -> Result<Option<NamedManifests>> {
        let Some(part) = document.part("manifests") else { return Ok(None) };
        let options: ManifestOptions = match part.value {
            Value::Object(_) => part.parse()?,
            Value::Null => ManifestOptions::default(),
            _ => ManifestOptions { paths: part.parse()?, ..ManifestOptions::default() },
        };
        check_manifest_options(document, file, &options)?;
        let input = ManifestInput {
            paths: self.locate_all(document, &options.paths)?,
            cluster: options.cluster,
            namespace: options.namespace,
            variables: options.vars.into_iter().map(|(name, value)| (name, value.0)).collect(),
            excluded: options.exclude.0,
            values: self.locate_all(document, &options.values)?,
        };
        Ok(Some(NamedManifests { input, at: document.locate("manifests"), desired: None }))
    }

    /// Resolves paths that are relative to the scenario's file, and checks that they exist.
    fn locate_all(&self, document: &Document, relative_paths: &Names) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for relative in &relative_paths.0 {
            let path = beside(&self.source.file.path, relative);
            if !path.exists() || relative.is_empty() {
                let error = document.error("manifests", format!("{}: no such file or folder", path.display()));
                return Err(error.help("paths start from the scenario's folder"));
            }
            self.source.check_path(&path).map_err(|error| document.error("manifests", error))?;
            paths.push(path);
        }
        Ok(paths)
    }

    /// Declares the manifests' stand-in backends. Any of them may also be written as `NAMESPACE/NAME`.
    pub(super) fn declare_stand_ins(&self, document: &Document, script: &mut Script) {
        let Some(desired) = &self.desired else { return };
        let naming = document.value.items("/steps").iter().flat_map(|step| [&step["expect"], &step["configure"]]);
        let written: String = naming.map(Value::to_string).collect();
        for (key, name) in backend_names(desired) {
            let service = &desired.services[&key];
            let qualified = format!("{}/{}", key.namespace, key.name);
            let steps_use_qualified = name == key.name && written.contains(&format!("\"{qualified}\""));
            let name = if steps_use_qualified { qualified } else { name };
            script.backends.push(Backend {
                id: BackendRef {
                    name,
                    namespace: service.namespace.clone(),
                    service: service.name.clone(),
                    replicas: 1,
                },
                ports: Vec::new(),
                sans: Vec::new(),
                behavior: service.behavior.clone(),
                plain_paths: true,
                authority: None,
            });
        }
    }

    /// The objects that are there before the first step. An EnvoyProxy has had its effect by then.
    pub(super) fn deployed(&self) -> Vec<Manifest> {
        let objects = self.desired.iter().flat_map(|desired| desired.values());
        let objects = objects.filter(|object| object.kind() != "EnvoyProxy");
        objects.map(|value| Manifest { value: value.clone(), location: Default::default() }).collect()
    }

    pub(super) fn refuse_changes(&self, step: &Document, verb: &str) -> Result<()> {
        if self.desired.is_none() || !["apply", "delete", "admit", "reject", "get"].contains(&verb) {
            return Ok(());
        }
        let error = step.error(verb, format!("`{verb}` does not go with `manifests`, which are tested as they are"));
        Err(error.help("such a scenario can send requests, read a `status`, and `configure` a backend"))
    }
}

fn check_manifest_options(document: &Document, file: &format::Scenario, options: &ManifestOptions) -> Result<()> {
    if options.paths.0.is_empty() {
        return Err(document.error("manifests", "`manifests` takes a path, a list of paths, or `paths` with options"));
    }
    if options.namespace.as_deref().is_some_and(|name| !is_label(name)) {
        return Err(document.error("manifests.namespace", "this is not a namespace's name"));
    }
    if !file.backends.is_empty() {
        let message = "with `manifests`, backends are known by their Services' names; leave out `backends`";
        return Err(document.error("backends", message));
    }
    if file.controller.is_some() {
        let message = "with `manifests`, the controller's settings come from those, or from --controller-config";
        return Err(document.error("controller", message));
    }
    if file.certificates.values().any(|certificate| matches!(certificate.client, Switch::Off)) {
        let message =
            "with `manifests`, gatelab makes the servers' certificates itself; declare only those with `client`";
        return Err(document.error("certificates", message));
    }
    Ok(())
}

/// Resolves a path against the folder of `file`. It removes `.` and `..`, except where `..` follows a symbolic link.
fn beside(file: &Path, relative: &str) -> PathBuf {
    let mut path = file.with_file_name("");
    for part in Path::new(relative).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() && !path.components().as_path().is_symlink() => {
                path.pop();
            }
            other => path.push(other),
        }
    }
    if path.as_os_str().is_empty() { ".".into() } else { path }
}
