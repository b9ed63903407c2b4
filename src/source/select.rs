//! Picks, from all that a cluster would get, what is Envoy Gateway's business.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::objects::Sorted;
use super::pins::Pins;
use super::rendered::{self, Rendered};
use super::secrets::ClusterSecrets;
use super::{COMMAND, hidden, stand_in, variables};
use crate::analysis::envoy_gateway::{self, ownership};
use crate::model::error::{Error, Result};
use crate::model::finding::Code;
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
    let (mut sorted, out) = (Sorted::default(), &mut rendered);
    std::mem::take(&mut out.resources).into_iter().try_for_each(|resource| sorted.add(resource, out))?;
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

    // It would be reported as attaching to nothing, or as a misspelling of a route that was read.
    let is_for_unread_routes = |policy: &mut Manifest| {
        let mut targets = reference::with_role(&policy.value, Role::Target).map(|target| target.to).peekable();
        let is_unread = |to: ObjectKey| {
            is_route(&to.kind)
                && !defined.contains(&to)
                && out.gaps.iter().any(|gap| gap.may_hold(&to.namespace, &to.name))
        };
        targets.peek().is_some() && targets.all(is_unread)
    };
    let waiting = objects.extract_if(.., is_for_unread_routes).count();
    (0..waiting).for_each(|_| out.skip("policy for a route that was not read"));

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
    let support = keep(support, |key| wanted.contains(key), |key| key.kind.clone(), out)?;
    require_variables(objects.iter().chain(support.values()))?;

    let (unread, mut findings) = rendered::account(rendered.gaps);
    for finding in rendered.findings.into_iter().chain(stand_in::findings(&rendered.stand_ins, objects.iter())) {
        findings.extend((!findings.contains(&finding)).then_some(finding));
    }
    let index = objects.iter().enumerate().map(|(index, object)| (key_of(&object.value), index)).collect();
    let (support, skipped) = (support.into_iter().collect(), rendered.skipped);
    Ok((
        Manifests { objects, findings, unread, skipped, index, support, foreign, unused_services, settings },
        rendered.pins,
    ))
}

/// Has another cluster's report name what could not be read for one that has nothing to check.
pub fn carry_over(from: Manifests, to: &mut Manifests) {
    let is_new =
        |finding: &crate::model::finding::Finding| finding.code == Code::NotRendered && !to.findings.contains(finding);
    let new: Vec<_> = from.findings.into_iter().filter(is_new).collect();
    to.unread.sources += new.len().min(from.unread.sources);
    to.findings.extend(new);
}

/// Which of two different definitions is deployed cannot be known, and checking the wrong one would mislead.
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
            let (id, here, there) = (&manifest.id, manifest.locate(""), first.locate(""));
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
    let lines: Vec<String> = unset.iter().map(|(name, at)| format!("{at}: the variable {name} is not set")).collect();
    let flags: Vec<String> = unset.keys().map(|name| format!("--var {name}=VALUE")).collect();
    let help = format!("pass {}, or write $${{NAME}} where the text is meant as it stands", flags.join(" "));
    Err(Error::input(lines.join("\n")).help(help))
}
