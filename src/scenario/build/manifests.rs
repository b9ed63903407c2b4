//! Reads a scenario that names the user's own manifests. Its objects and backends are theirs, and it changes none.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::scope::Written;
use super::{Reader, documents};
use crate::analysis::prepare::Desired;
use crate::analysis::routing::topology::patterns_of;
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
        self.manifests.iter_mut().for_each(|named| named.desired = Some(desired.clone()));
        let namespaces = Namespaces::new(PLACEHOLDER);
        let mut reader = Reader { source: self.source.clone(), namespaces, desired: Some(desired) };
        let document = &documents(&reader.source, &mut reader.namespaces)?[self.document];
        let script = reader.script(document, document.parse()?);
        script.map(drop).map_err(|error| reader.masked(document, error))
    }

    /// For a command or flag that cannot take a scenario with `manifests`.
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
        let is_server = |certificate: &format::Certificate| matches!(certificate.client, Switch::Off);
        let refusals = [
            (
                "manifests",
                options.paths.0.is_empty(),
                "`manifests` takes a path, a list of paths, or `paths` with options",
            ),
            (
                "manifests.namespace",
                options.namespace.as_deref().is_some_and(|name| !is_label(name)),
                "this is not a namespace's name",
            ),
            (
                "backends",
                !file.backends.is_empty(),
                "with `manifests`, backends are known by their Services' names; leave out `backends`",
            ),
            (
                "controller",
                file.controller.is_some(),
                "with `manifests`, the controller's settings come from those, or from --controller-config",
            ),
            (
                "certificates",
                file.certificates.values().any(is_server),
                "with `manifests`, servers' certificates are stood in for; declare only those with `client`",
            ),
        ];
        if let Some((key, _, message)) = refusals.into_iter().find(|(_, applies, _)| *applies) {
            return Err(document.error(key, message));
        }
        let located = |paths: Names| {
            let locate = |relative: &String| match beside(&self.source.file.path, relative) {
                path if path.exists() && !relative.is_empty() => {
                    self.source.check_path(&path).map_err(|error| document.error("manifests", error))?;
                    Ok(path)
                }
                path => Err(document
                    .error("manifests", format!("{}: no such file or folder", path.display()))
                    .help("paths start from the scenario's folder")),
            };
            paths.0.iter().map(locate).collect::<Result<Vec<PathBuf>>>()
        };
        let input = ManifestInput {
            paths: located(options.paths)?,
            cluster: options.cluster,
            namespace: options.namespace,
            variables: options.vars.into_iter().map(|(name, value)| (name, value.0)).collect(),
            excluded: options.exclude.0,
            values: located(options.values)?,
        };
        Ok(Some(NamedManifests { input, at: document.locate("manifests"), desired: None }))
    }

    /// Declares the manifests' stand-in backends. Any of them may also be written as `NAMESPACE/NAME`.
    pub(super) fn declare_stand_ins(&self, document: &Document, script: &mut Script) {
        let Some(desired) = &self.desired else { return };
        let naming = document.value.items("/steps").iter().flat_map(|step| [&step["expect"], &step["configure"]]);
        let written: String = naming.map(Value::to_string).collect();
        for (key, name) in backend_names(desired) {
            let (service, long) = (&desired.services[&key], format!("{}/{}", key.namespace, key.name));
            let name = if name == key.name && written.contains(&format!("\"{long}\"")) { long } else { name };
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

/// A path relative to a file, as short as it can be written without following a link wrongly.
fn beside(file: &Path, relative: &str) -> PathBuf {
    let mut path = file.with_file_name("");
    for part in Path::new(relative).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() && !path.components().as_path().is_symlink() => {
                _ = path.pop()
            }
            other => path.push(other),
        }
    }
    if path.as_os_str().is_empty() { ".".into() } else { path }
}

/// Each Gateway with a port and a host name that it serves: first by its routes, and then by its listeners.
#[derive(Default)]
pub struct Hosts<'a>([Vec<(&'a Value, u16, String)>; 2]);

impl<'a> Hosts<'a> {
    pub fn new(desired: &'a Desired) -> Self {
        let topology = desired.topology();
        let mut routed = Vec::new();
        for attachment in topology.routes.iter().flat_map(|route| topology.attachments(route)) {
            let listener = &topology.listeners[attachment.listener];
            routed.extend(attachment.hosts.into_iter().map(|host| (listener.gateway, listener.socket.1, host)));
        }
        let listening = topology.listeners.iter().map(|it| (it.gateway, it.socket.1, it.hostname().to_owned()));
        Self([routed, listening.collect()])
    }

    /// Keeps those of several Gateways that serve the host name most exactly, if any does.
    pub fn narrow(&self, gateways: &mut Vec<&Value>, step: &Written, port: u16, host: &str) {
        let header = step.keys.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));
        let host = header.map_or(host, |(_, value)| value.0.split(':').next().unwrap_or_default()).to_lowercase();
        for (served, pattern) in self.0.iter().flat_map(|served| patterns_of(&host).map(move |it| (served, it))) {
            let serves = |gateway: &&Value| {
                served.iter().any(|(own, own_port, own_host)| {
                    (*own_port, own_host, own.namespace(), own.name())
                        == (port, &pattern, gateway.namespace(), gateway.name())
                })
            };
            if gateways.iter().any(serves) {
                return gateways.retain(serves);
            }
        }
    }
}
