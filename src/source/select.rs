//! Picks, from all that was read, what is Envoy Gateway's business.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::{Reader, variables};
use crate::envoy_gateway::{self, ownership};
use crate::error::{Error, Result};
use crate::k8s::reference::{self, key_of};
use crate::k8s::{Manifest, Manifests, Object, ObjectKey, Settings, field};

/// The core kinds that are kept if something refers to them.
pub const SUPPORT: [&str; 4] = ["Namespace", "Service", "Secret", "ConfigMap"];

impl Reader<'_> {
    pub(super) fn finish(mut self) -> Result<Manifests> {
        let settings = Settings::only(std::mem::take(&mut self.settings))?;
        let candidates = std::mem::take(&mut self.candidates).into_iter();
        let (support, objects): (Vec<_>, Vec<_>) = candidates.partition(|manifest| manifest.id.api_version == "v1");

        let renamed = settings.as_ref().map(|settings| settings.value.text("/gateway/controllerName"));
        let foreign = ownership::foreign(&Vec::from_iter(objects.iter().map(|object| &object.value)), renamed);
        let objects = self.keep(objects, |key| !foreign.contains(key), |_| "of another controller".into())?;
        let mut objects: Vec<Manifest> = objects.into_values().collect();
        // Gateway API settles a conflict by age and then by name. What was not dumped from a cluster is the newest.
        objects.sort_by_cached_key(|object| {
            (object.created.is_none(), object.created, format!("{}/{}", object.id.namespace, object.id.name))
        });

        let mut wanted = HashSet::new();
        for object in &objects {
            let referred = envoy_gateway::references(&object.value).into_iter().map(|reference| reference.to);
            for key in referred.chain([key_of(&object.value)]) {
                wanted.insert(reference::key("", "Namespace", "", &key.namespace));
                wanted.insert(key);
            }
        }
        let unused = support.iter().map(|manifest| key_of(&manifest.value));
        let unused_services = unused.filter(|key| key.kind == "Service" && !wanted.contains(key)).collect();
        let support = self.keep(support, |key| wanted.contains(key), |key| key.kind.clone())?;
        require_variables(objects.iter().chain(support.values()))?;

        Ok(Manifests {
            index: objects.iter().enumerate().map(|(index, object)| (key_of(&object.value), index)).collect(),
            objects,
            support: support.into_iter().collect(),
            unread: crate::k8s::Unread { routes: self.findings.len(), ..Default::default() },
            findings: self.findings,
            skipped: self.skipped,
            foreign,
            unused_services,
            settings,
        })
    }

    /// Which of two different definitions is deployed cannot be known, and checking the wrong one would mislead.
    fn keep(
        &mut self,
        manifests: Vec<Manifest>,
        wanted: impl Fn(&ObjectKey) -> bool,
        label: impl Fn(&ObjectKey) -> String,
    ) -> Result<IndexMap<ObjectKey, Manifest>> {
        let mut kept = IndexMap::new();
        for manifest in manifests {
            let key = key_of(&manifest.value);
            if !wanted(&key) {
                self.pass_over(&label(&key), None);
                continue;
            }
            let first = match kept.entry(key) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(manifest);
                    continue;
                }
            };
            let differs =
                |pattern: &&str| !field::values(&first.value, pattern).eq(field::values(&manifest.value, pattern));
            if manifest.id.kind == "Namespace" {
                json_patch::merge(&mut first.value, &manifest.value);
            } else if let Some(part) = ["spec", "data"].into_iter().find(differs) {
                let (id, here, there) = (&manifest.id, manifest.locate(""), first.locate(""));
                let error = Error::input(format!("{here}: {id} is also defined at {there}, with another {part}"));
                return Err(error.help("name only the files or the overlay of one cluster"));
            }
            self.pass_over("duplicate", None);
        }
        Ok(kept)
    }
}

fn require_variables<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> Result<()> {
    let mut unset = BTreeMap::new();
    for manifest in manifests {
        // Of a Service, only the ports count.
        let part = if manifest.id.kind == "Service" { "spec.ports" } else { "" };
        let value = if part.is_empty() { &manifest.value } else { &manifest.value["spec"]["ports"] };
        if let Some((field, why)) = variables::fault(value, part) {
            return Err(Error::input(format!("{}: {why}", manifest.locate(&field))));
        }
        for (field, text) in field::strings(value, part) {
            for name in variables::unset(text) {
                unset.entry(name).or_insert_with(|| manifest.locate(&field));
            }
        }
    }
    if unset.is_empty() {
        return Ok(());
    }
    let lines: Vec<String> = unset.iter().map(|(name, at)| format!("{at}: the variable {name} is not set")).collect();
    let flags: Vec<String> = unset.keys().map(|name| format!("--var {name}=VALUE")).collect();
    let help = format!("pass {}, or write $${{NAME}} where the text is meant as it stands", flags.join(" "));
    Err(Error::input(lines.join("\n")).help(help))
}
