//! The keys of `gatelab.yaml` that say how to read the manifests, for the whole input and for each cluster.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::config::{Config, List};
use crate::model::paths;
use crate::source::Options;

/// Its paths are as they are written, and start at the file's folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct InputSettings {
    pub manifests: List<PathBuf>,
    pub namespace: Option<Namespace>,
    pub exclude: List<String>,
    pub var: IndexMap<String, String>,
    pub chart: IndexMap<String, PathBuf>,
    pub values: List<PathBuf>,
    pub set: IndexMap<String, String>,
    pub set_string: IndexMap<String, String>,
    pub release_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Namespace(pub String);

impl TryFrom<String> for Namespace {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        let is_valid = crate::scenario::is_label(&text);
        is_valid.then_some(Self(text)).ok_or("a namespace's name has up to 63 lower-case letters, digits and hyphens")
    }
}

impl InputSettings {
    /// Each path, with its key.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let manifests = self.manifests.0.iter().map(|path| ("manifests", path));
        let charts = self.chart.values().map(|path| ("chart", path));
        manifests.chain(self.values.0.iter().map(|path| ("values", path))).chain(charts)
    }

    /// Puts these settings under those that `options` already has, which win.
    fn under(&self, folder: &Path, mut options: Options) -> Options {
        let assignments =
            |set: &IndexMap<String, String>| Vec::from_iter(set.iter().map(|(key, value)| format!("{key}={value}")));
        options.namespace = options.namespace.or(self.namespace.clone().map(|name| name.0));
        options.release = options.release.or(self.release_name.clone());
        options.excluded.extend(self.exclude.0.iter().cloned());
        options.variables = self.var.clone().into_iter().chain(options.variables).collect();
        options.charts.splice(0..0, self.chart.iter().map(|(name, path)| (name.clone(), folder.join(path))));
        options.values.splice(0..0, self.values.0.iter().map(|path| folder.join(path)));
        options.sets.splice(0..0, assignments(&self.set));
        options.string_sets.splice(0..0, assignments(&self.set_string));
        options
    }

    /// Puts the paths that only `next` has in the place of those that are no longer in `folder`. The others stay.
    fn follow_moved_paths(&mut self, next: &Self, folder: &Path) {
        let is_gone = |path: &PathBuf| !folder.join(path).exists();
        for (List(own), List(next)) in [(&mut self.manifests, &next.manifests), (&mut self.values, &next.values)] {
            let Some(place) = own.iter().position(is_gone) else { continue };
            let new = Vec::from_iter(next.iter().filter(|path| !own.contains(path)).cloned());
            own.retain(|path| !is_gone(path));
            own.splice(place..place, new);
        }
        for name in Vec::from_iter(self.chart.iter().filter(|(_, path)| is_gone(path)).map(|(name, _)| name.clone())) {
            match next.chart.get(&name) {
                Some(moved) => self.chart.insert(name, moved.clone()),
                None => self.chart.shift_remove(&name),
            };
        }
    }
}

/// All that a `gatelab.yaml` says about reading.
#[derive(Clone, Default, PartialEq)]
pub struct Reading {
    pub common: InputSettings,
    pub clusters: IndexMap<String, InputSettings>,
}

impl Reading {
    pub fn of(config: &Config) -> Self {
        let Config { namespace, exclude, var, chart, values, set, set_string, release_name, .. } = config.clone();
        let manifests = List(config.manifests.0.iter().map(|path| config.as_written(path).into()).collect());
        let common = InputSettings { manifests, namespace, exclude, var, chart, values, set, set_string, release_name };
        let clusters = config.clusters.iter().map(|(name, own)| (name.clone(), own.clone().unwrap_or_default()));
        Self { common, clusters: clusters.collect() }
    }

    /// Each path, with its field in the file.
    pub fn paths(&self) -> Vec<(String, &PathBuf)> {
        let mut paths: Vec<_> = self.common.paths().map(|(key, path)| (key.to_owned(), path)).collect();
        for (name, own) in &self.clusters {
            paths.extend(own.paths().map(|(key, path)| (format!("clusters.{name}.{key}"), path)));
        }
        paths
    }

    /// Whether it says more than where the manifests are.
    pub fn has_settings(&self) -> bool {
        let is_empty = |settings: &InputSettings| *settings == InputSettings::default();
        !is_empty(&InputSettings { manifests: List::default(), ..self.common.clone() })
            || !self.clusters.values().all(is_empty)
    }

    /// The options of the flags, with these settings as their defaults. `folder` is where the paths start.
    pub fn apply(&self, folder: &Path, flags: &Options) -> Options {
        let same = |a: &Path, b: &Path| paths::absolute(&Path::new(".").join(a)).ok() == paths::absolute(b).ok();
        let own_paths = Vec::from_iter(self.common.manifests.0.iter().map(|path| folder.join(path)));
        let is_project =
            flags.paths.iter().any(|path| same(folder, path) || own_paths.iter().any(|own| same(own, path)));
        let flags = Options { may_lack_chart: !is_project && !flags.has_values(), ..flags.clone() };
        let mut options = self.common.under(folder, flags.clone());
        let is_for_named_chart = |own: &InputSettings| {
            let has_values = own.values.0.len() + own.set.len() + own.set_string.len() > 0;
            let names_chart = flags.paths.iter().any(|path| path.join("Chart.yaml").exists());
            has_values && names_chart && own_paths.is_empty() && own.manifests.0.is_empty()
        };
        // The clusters are those of the project's own manifests, and not of another path that the user names.
        for (name, own) in self.clusters.iter().filter(|(_, own)| is_project || is_for_named_chart(own)) {
            let mut described = self.common.under(folder, own.under(folder, flags.clone()));
            if !own.manifests.0.is_empty() {
                described.paths =
                    own_paths.iter().cloned().chain(own.manifests.0.iter().map(|it| folder.join(it))).collect();
            }
            options.described.push((name.clone(), described));
        }
        options
    }

    /// These settings for a later revision in `folder`, whose own are `next`. Only paths that have moved are taken
    /// from those, and a cluster is dropped if both its files and its entry are gone.
    pub fn for_later_revision(mut self, next: &Self, folder: &Path) -> Self {
        self.common.follow_moved_paths(&next.common, folder);
        self.clusters.retain(|name, own| match next.clusters.get(name) {
            Some(next) => {
                own.follow_moved_paths(next, folder);
                true
            }
            None => own.paths().all(|(_, path)| folder.join(path).exists()),
        });
        self
    }

    /// The keys, other than `manifests`, in which two files differ.
    pub fn edited_keys(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|reading| serde_json::json!(reading.common));
        let keys =
            ours.as_object().into_iter().flatten().filter(|(key, value)| *key != "manifests" && theirs[key] != **value);
        keys.map(|(key, _)| key.clone()).chain((self.clusters != other.clusters).then(|| "clusters".into())).collect()
    }
}
