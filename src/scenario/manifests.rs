//! The user's own manifests, where a scenario names them in place of applying objects.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

use crate::analysis::prepare::Desired;
use crate::model::finding::Location;
use crate::model::k8s::ObjectKey;

/// What to read, and how. Paths start from the working directory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ManifestInput {
    pub paths: Vec<PathBuf>,
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub variables: BTreeMap<String, String>,
    pub excluded: Vec<String>,
    pub values: Vec<PathBuf>,
}

impl ManifestInput {
    /// Whether both have the same options and name the same files, even if they spell the paths differently.
    pub fn is_same(&self, other: &Self) -> bool {
        let real = |paths: &[PathBuf]| paths.iter().map(|path| path.canonicalize().unwrap_or(path.clone())).collect();
        let resolved = |it: &Self| Self { paths: real(&it.paths), values: real(&it.values), ..it.clone() };
        resolved(self) == resolved(other)
    }
}

/// A scenario's `manifests`.
#[derive(Clone)]
pub struct NamedManifests {
    pub input: ManifestInput,
    pub at: Location,
    /// The manifests with the stand-ins that a sandbox will give them, once they are read. Scenarios that name the same
    /// ones share this.
    pub desired: Option<Arc<Desired>>,
}

/// What scenarios call each backend: its name, or `NAMESPACE/NAME` where several have that name.
pub fn backend_names(desired: &Desired) -> BTreeMap<ObjectKey, String> {
    let uses = desired.services.keys().map(|key| &key.name).counts();
    let mut names = BTreeMap::new();
    for (key, service) in &desired.services {
        let name = if uses[&key.name] == 1 { key.name.clone() } else { format!("{}/{}", key.namespace, service.name) };
        names.insert(key.clone(), name);
    }
    names
}
