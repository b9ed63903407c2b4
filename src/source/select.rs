//! Picks the objects that concern Envoy Gateway from all that a cluster would get.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use indexmap::map::Entry;
use itertools::Itertools;

use super::objects::Sorted;
use super::pins::Pins;
use super::rendered::{self, Rendered};
use super::secrets::ClusterSecrets;
use super::{COMMAND, hidden, stand_in, variables};
use crate::analysis::envoy_gateway::{self, ownership};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{self, Role, is_route, key_of};
use crate::model::k8s::{Manifest, Manifests, Object, ObjectKey, Settings, field};

/// From here on, every output masks the secrets that are in the result, or in the error.
pub fn manifests(rendered: Rendered) -> Result<(Manifests, Pins)> {
    let secrets = ClusterSecrets::of(&rendered);
    let (manifests, pins) = select(rendered).inspect_err(|error| secrets.hide([].iter(), &[&error.to_string()]))?;
    let messages = manifests.findings.iter().flat_map(|finding| [finding.message.as_str(), &finding.remedy]);
    secrets.hide(manifests.objects.iter().chain(manifests.support.values()), &Vec::from_iter(messages));
    Ok((manifests, pins))
}

fn select(mut rendered: Rendered) -> Result<(Manifests, Pins)> {
    if let Some(error) = rendered.errors.first() {
        return Err(error.clone());
    }
    let out = &mut rendered;
    let mut sorted = Sorted::default();
    for resource in std::mem::take(&mut out.resources) {
        sorted.add(resource, out)?;
    }
    let Sorted { candidates, mut settings, encrypted } = sorted;
    if out.has_charts && settings.iter().any(|settings| settings.origin.value.kind() == "ConfigMap") {
        // The chart's own ConfigMap has its defaults as well as these values.
        settings.retain(|settings| !settings.origin.value.kind().is_empty());
    }
    let settings = Settings::only(settings)?;
    let defined: HashSet<ObjectKey> = candidates.iter().map(|manifest| key_of(&manifest.value)).collect();
    out.gaps.extend(encrypted.iter().filter(|it| !defined.contains(&key_of(&it.value))).filter_map(hidden::unrendered));
    let (support, mut objects): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|manifest| manifest.id.api_version == "v1");

    drop_policies_for_unread_routes(&mut objects, &defined, out);

    let renamed = settings.as_ref().map(|settings| settings.value.text("/gateway/controllerName"));
    let foreign = ownership::foreign(&Vec::from_iter(objects.iter().map(|object| &object.value)), renamed);
    let doubt = |it: &Manifest| Some(it.located(ownership::doubt(&it.value, &foreign)?, "spec.gatewayClassName"));
    out.findings.extend(objects.iter().filter_map(doubt));
    let objects = keep(objects, |key| !foreign.contains(key), |_| "of another controller".into(), out)?;
    let mut objects: Vec<Manifest> = objects.into_values().collect();
    // Gateway API settles a conflict by age and then by name. What was not dumped from a cluster is the newest.
    objects.sort_by_cached_key(|object| {
        (object.created.is_none(), object.created, format!("{}/{}", object.id.namespace, object.id.name))
    });
    stand_in::fit(&mut objects, &mut out.stand_ins);

    let wanted = referenced_by(&objects);
    let unused = support.iter().map(|manifest| key_of(&manifest.value));
    let unused_services = unused.filter(|key| key.kind == "Service" && !wanted.contains(key)).collect();
    let support = keep(support, |key| wanted.contains(key), |key| key.kind.clone(), out)?;
    require_variables(objects.iter().chain(support.values()))?;

    let (unread, mut findings) = rendered::account(rendered.gaps);
    for finding in rendered.findings.into_iter().chain(stand_in::findings(&rendered.stand_ins, objects.iter())) {
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    let index = objects.iter().enumerate().map(|(index, object)| (key_of(&object.value), index)).collect();
    let support = support.into_iter().collect();
    let skipped = rendered.skipped;
    let manifests = Manifests {
        objects,
        findings,
        unread,
        skipped,
        index,
        support,
        foreign,
        unused_services,
        settings,
        ..Manifests::default()
    };
    Ok((manifests, rendered.pins))
}

/// A policy whose routes were not read would be reported as attaching to nothing, or as misspelling another route.
fn drop_policies_for_unread_routes(objects: &mut Vec<Manifest>, defined: &HashSet<ObjectKey>, out: &mut Rendered) {
    objects.retain(|policy| {
        let mut targets = reference::with_role(&policy.value, Role::Target).map(|target| target.to).peekable();
        let is_unread = |to: ObjectKey| {
            is_route(&to.kind)
                && !defined.contains(&to)
                && out.gaps.iter().any(|gap| gap.may_hold(&to.namespace, &to.name))
        };
        let is_dropped = targets.peek().is_some() && targets.all(is_unread);
        if is_dropped {
            out.skip("policy for a route that was not read");
        }
        !is_dropped
    });
}

/// The keys of these objects, of all that they refer to, and of the namespaces of both.
fn referenced_by(objects: &[Manifest]) -> HashSet<ObjectKey> {
    let mut keys = HashSet::new();
    for object in objects {
        let referred = envoy_gateway::references(&object.value).into_iter().map(|reference| reference.to);
        for key in referred.chain([key_of(&object.value)]) {
            keys.insert(reference::key("", "Namespace", "", &key.namespace));
            keys.insert(key);
        }
    }
    keys
}

/// Moves the gaps of a cluster that has nothing to check to another cluster, so that they are still reported.
pub fn carry_over(from: Manifests, to: &mut Manifests) {
    let is_new = |finding: &Finding| finding.code == Code::NotRendered && !to.findings.contains(finding);
    let new: Vec<_> = from.findings.into_iter().filter(is_new).collect();
    to.unread.sources += new.len().min(from.unread.sources);
    to.findings.extend(new);
}

/// Keeps one copy of each `wanted` object, and counts the others as skipped under their `label`. Two different
/// definitions of an object are an error, since checking the one that is not deployed would mislead.
fn keep(
    manifests: Vec<Manifest>,
    wanted: impl Fn(&ObjectKey) -> bool,
    label: impl Fn(&ObjectKey) -> String,
    out: &mut Rendered,
) -> Result<IndexMap<ObjectKey, Manifest>> {
    let mut kept = IndexMap::new();
    for manifest in manifests {
        let key = key_of(&manifest.value);
        if !wanted(&key) {
            out.skip(&label(&key));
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
            let id = &manifest.id;
            let here = manifest.locate("");
            let there = first.locate("");
            match (there.file.starts_with(COMMAND), here.file.starts_with(COMMAND)) {
                // What the user's command made of a file replaces the file.
                (true, false) => {}
                (false, true) => *first = manifest,
                _ => {
                    let error = Error::input(format!("{here}: {id} is also defined at {there}, with another {part}"));
                    return Err(error
                        .help("name only the files or the overlay of one cluster, or leave one out with --exclude"));
                }
            }
        }
        out.skip("duplicate");
    }
    Ok(kept)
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
    let message = unset.iter().map(|(name, at)| format!("{at}: the variable {name} is not set")).join("\n");
    let flags = unset.keys().map(|name| format!("--var {name}=VALUE")).join(" ");
    let help = format!("pass {flags}, or write $${{NAME}} where the text is meant as it stands");
    Err(Error::input(message).help(help))
}
