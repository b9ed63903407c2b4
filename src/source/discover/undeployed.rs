//! Finds the ConfigMaps and sources that Flux's objects refer to and that nothing deploys, such as those that someone
//! applied by hand at bootstrap.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::label;
use crate::model::k8s::{Object, Resource, field};
use crate::source::Renderer;
use crate::source::deployment::set_namespace;
use crate::source::rendered::Rendered;

impl Renderer<'_> {
    /// Finds an object that is in the repository although nothing has deployed it. Of several, the one nearest to
    /// `holder` is taken. If equally near ones differ, none is.
    pub fn undeployed(&self, (kind, namespace, name): (&str, &str, &str), holder: &Resource) -> Option<Resource> {
        let fits = |object: &Value| {
            let is_artifact =
                kind == "ExternalArtifact" && field::texts(object, "spec.artifacts[].name").any(|it| it == name);
            ((object.kind(), object.name()) == (kind, name) || is_artifact)
                && ["", namespace].contains(&object.namespace())
        };
        let here = PathBuf::from(holder.locate("").file);
        let mut found = Vec::new();
        for resource in self.referable_objects().iter().filter(|resource| fits(&resource.value)) {
            if let Some(nearness) = nearness(&here, Path::new(&resource.locate("").file)) {
                found.push((nearness, resource));
            }
        }
        let (highest, nearest) = found.iter().max_by_key(|(nearness, _)| *nearness)?;
        if found.iter().any(|(nearness, other)| nearness == highest && other.value != nearest.value) {
            return None;
        }
        let mut nearest = (*nearest).clone();
        set_namespace(std::slice::from_mut(&mut nearest), namespace);
        Some(nearest)
    }

    /// The objects in each file of the repository that holds a ConfigMap or a source of Flux's, deployed or not.
    fn referable_objects(&self) -> &[Resource] {
        self.referable.get_or_init(|| {
            let signs = ["kind: ConfigMap", "source.toolkit.fluxcd.io", "ArtifactGenerator"];
            let paths = self.scan(&self.tree.base, &mut Rendered::default()).unwrap_or_default();
            let files = paths.iter().filter_map(|path| self.tree.read_named(path).ok());
            let files = files.filter(|file| signs.iter().any(|sign| file.text.contains(sign)));
            files.flat_map(|file| file.objects(&file.at(0)).unwrap_or_default()).collect()
        })
    }
}

/// How many leading parts two paths share. `None` if they are in the folders of different clusters.
fn nearness(here: &Path, there: &Path) -> Option<usize> {
    match (label(here), label(there)) {
        (Some(own), Some(other)) if own != other => None,
        _ => Some(there.iter().zip(here).take_while(|(a, b)| a == b).count()),
    }
}
