//! Picks the objects that concern Envoy Gateway from all that a cluster would get.

use std::collections::HashSet;

use indexmap::IndexMap;
use indexmap::map::Entry;
use itertools::Itertools;
use serde_json::Value;

use super::objects::{self, Sorted};
use super::pins::Pins;
use super::rendered::{self, Gap, Rendered};
use super::secrets::ClusterSecrets;
use super::unchecked::{self, Reliance};
use super::{COMMAND, hidden, live, stand_in, variables};
use crate::analysis::envoy_gateway::{self, ownership};
use crate::analysis::ingress;
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::reference::{self, Role, is_route, key_of};
use crate::model::k8s::unchecked::{Unchecked, Why};
use crate::model::k8s::{Manifest, Manifests, Object, ObjectKey, Resource, Settings, field, is_crd};
use crate::runtime::cluster::crds::{CHANNEL_ANNOTATION, VERSION_ANNOTATION};

/// From here on, every output masks the secrets that are in the result, or in the error.
pub fn manifests(rendered: Rendered) -> Result<(Manifests, Pins)> {
    let secrets = ClusterSecrets::of(&rendered);
    let (manifests, pins) = select(rendered).inspect_err(|error| secrets.hide([].iter(), &[&error.to_string()]))?;
    let messages = manifests.findings.iter().flat_map(|finding| [finding.message.as_str(), &finding.remedy]);
    secrets.hide(
        manifests.objects.iter().chain(manifests.support.values()).chain(&manifests.ingresses),
        &Vec::from_iter(messages),
    );
    Ok((manifests, pins))
}

fn select(mut rendered: Rendered) -> Result<(Manifests, Pins)> {
    if let Some(error) = rendered.errors.first() {
        return Err(error.clone());
    }
    let out = &mut rendered;
    out.findings.extend(dump_without_policies(&out.resources));
    let mut sorted = Sorted::default();
    for resource in std::mem::take(&mut out.resources) {
        sorted.add(resource, out);
    }
    let Sorted { candidates, mut settings, encrypted, skipped } = sorted;
    if out.has_charts && settings.iter().any(|settings| settings.origin.value.kind() == "ConfigMap") {
        // The chart's own ConfigMap has its defaults as well as these values.
        settings.retain(|settings| !settings.origin.value.kind().is_empty());
    }
    out.findings.extend(Settings::disagreement(&settings));
    out.unchecked.extend(Settings::unused(&settings));
    let settings = settings.into_iter().next();
    let mut defined: HashSet<ObjectKey> = candidates.iter().map(|manifest| key_of(&manifest.value)).collect();
    out.gaps.extend(encrypted.iter().filter(|it| !defined.contains(&key_of(&it.value))).filter_map(hidden::unrendered));
    let (support, objects): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|manifest| manifest.id.api_version == "v1");

    let renamed = settings.as_ref().map(|settings| settings.value.text("/gateway/controllerName"));
    let foreign = ownership::foreign(&Vec::from_iter(objects.iter().map(|object| &object.value)), renamed);
    let doubt = |it: &Manifest| Some(it.located(ownership::doubt(&it.value, &foreign)?, "spec.gatewayClassName"));
    out.findings.extend(objects.iter().filter_map(doubt));
    let theirs = objects.iter().filter(|it| foreign.contains(&key_of(&it.value)));
    out.unchecked.extend(theirs.map(|it| unchecked::object(&it.value, it.locate(""), "it is another controller's")));
    out.unchecked.extend(settings.iter().flat_map(Settings::unchecked));
    let is_ingress = |it: &&Resource| ingress::is_ingress(&it.value) || it.value.kind() == "IngressClass";
    let ingresses = skipped.iter().filter(is_ingress).cloned().map(objects::manifest).collect();
    let others = support.iter().chain(objects.iter().filter(|it| foreign.contains(&key_of(&it.value))));
    let mut ingresses = ingress::select(ingresses, others);
    let objects = keep(objects, |key| !foreign.contains(key), |_| "of another controller".into(), out);
    let mut objects: Vec<Manifest> = objects.into_values().collect();
    for unfilled in objects.extract_if(.., |object| has_unset_variable(object, out)) {
        defined.remove(&key_of(&unfilled.value));
    }
    drop_policies_for_unread_routes(&mut objects, &defined, out);
    // Gateway API settles a conflict by age and then by name. What was not dumped from a cluster is the newest.
    objects.sort_by_cached_key(|object| {
        (object.created.is_none(), object.created, format!("{}/{}", object.id.namespace, object.id.name))
    });
    stand_in::fit(&mut objects, &mut ingresses, &mut out.stand_ins);

    let wanted = referenced_by(&objects);
    let ports = |service: &Value| field::values(service, "spec.ports[].port").filter_map(field::port).collect();
    let unused = support.iter().map(|manifest| (key_of(&manifest.value), ports(&manifest.value)));
    let unused_services = unused.filter(|(key, _)| key.kind == "Service" && !wanted.contains(key)).collect();
    let mut support = keep(support, |key| wanted.contains(key), |key| key.kind.clone(), out);
    support.retain(|_, object| !has_unset_variable(object, out));

    // Where it is known which chart a file of values is for, that says more than the file does by itself.
    let for_a_chart: HashSet<String> = out
        .gaps
        .iter()
        .filter(|gap| gap.is_provisional && gap.digest.is_some())
        .map(|gap| gap.at.file.clone())
        .collect();
    out.gaps.retain(|gap| {
        let is_said = gap.digest.is_none() && for_a_chart.contains(&gap.at.file);
        !gap.is_provisional || !(is_said || out.accounted.contains(&gap.at.file))
    });
    let stand_ins = stand_in::in_use(&rendered.stand_ins, &objects);
    let stand_in_notes: Vec<Finding> = stand_ins.iter().map(|it| stand_in::note(it)).collect();
    let reliance = Reliance::new(&objects, &wanted, stand_ins, &rendered.values_from);
    let mut unchecked = rendered.unchecked;
    unchecked.extend(skipped.iter().filter_map(|resource| reliance.skipped(resource)));
    unchecked.extend(encrypted.iter().filter_map(|resource| reliance.encrypted(resource)));
    let is_network_policy = |it: &Resource| {
        (it.value.group(), it.value.kind()) == ("networking.k8s.io", "NetworkPolicy")
            && reliance.uses_namespace(it.value.namespace())
    };
    let stored_crds = skipped.iter().filter_map(|it| stored_crd(&it.value)).collect();
    let network_policies = skipped.into_iter().filter(is_network_policy).map(objects::manifest).collect();
    let (unread, mut findings) = rendered::account(rendered.gaps, &mut unchecked);
    let has = |kind: &str| objects.iter().any(|object| object.id.kind == kind);
    let has_every_gateway = rendered.is_whole_cluster
        && unread.sources == 0
        && has("GatewayClass")
        && has("Gateway")
        && encrypted.iter().all(|it| !["Gateway", "ENC["].iter().any(|start| it.value.kind().starts_with(start)));
    for finding in rendered.findings.into_iter().chain(stand_in_notes) {
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    let index = objects.iter().enumerate().map(|(index, object)| (key_of(&object.value), index)).collect();
    let support = support.into_iter().collect();
    let skipped = rendered.skipped;
    let mut manifests = Manifests {
        objects,
        findings,
        unread,
        unchecked,
        network_policies,
        ingresses,
        skipped,
        index,
        support,
        foreign,
        unused_services,
        settings,
        holds: rendered.holds,
        has_every_gateway,
        live_conditions: rendered.live_conditions,
        stored_crds,
        ..Manifests::default()
    };
    manifests.findings.extend(ingress::stray_annotations(&manifests));
    Ok((manifests, rendered.pins))
}

/// `kubectl get gateways,httproutes` leaves out the policies, which then look as if there were none.
fn dump_without_policies(resources: &[Resource]) -> Option<Finding> {
    let ours = || resources.iter().filter(|it| it.value.group().starts_with("gateway."));
    let route = ours().find(|it| is_route(it.value.kind()) && it.value["metadata"]["uid"].is_string())?;
    let message = "this dump of a cluster has routes and no policy, so it was taken that the cluster has none";
    let finding = Finding::new(Code::Assumed, message, "have gatelab read every kind, with --kubeconfig FILE");
    let has_policy = ours().any(|it| reference::is_policy(it.value.kind()));
    (!has_policy).then(|| finding.severity(Severity::Warning).at(&route.locate("")))
}

/// One of Gateway API's CRDs that says in which versions a cluster has stored its objects, without its schema.
fn stored_crd(object: &Value) -> Option<Value> {
    let stored = &object["status"]["storedVersions"];
    if !is_crd(object) || !object.name().contains(".gateway.networking.") || stored.items("").is_empty() {
        return None;
    }
    let [release, channel] =
        [VERSION_ANNOTATION, CHANNEL_ANNOTATION].map(|key| object["metadata"]["annotations"][key].as_str());
    Some(live::crd_stub(object.name(), release, channel, stored))
}

/// A policy whose routes were not read would be reported as attaching to nothing, or as misspelling another route.
/// So would one for a Gateway, if no Gateway was read and no route that names one.
fn drop_policies_for_unread_routes(objects: &mut Vec<Manifest>, defined: &HashSet<ObjectKey>, out: &mut Rendered) {
    let named = objects.iter().filter(|it| is_route(&it.id.kind)).flat_map(|it| envoy_gateway::references(&it.value));
    let has_gateway = named.map(|it| it.to).chain(defined.iter().cloned()).any(|key| key.kind == "Gateway");
    let lacks_gateways = !has_gateway && out.gaps.iter().any(|gap| !gap.is_note && gap.contents.routes > 0);
    objects.retain(|policy| {
        let mut targets = reference::with_role(&policy.value, Role::Target).map(|target| target.to).peekable();
        let is_unread = |to: ObjectKey| {
            let is_in_a_gap = || out.gaps.iter().any(|gap| gap.may_hold(&to.namespace, &to.name));
            (to.kind == "Gateway" && lacks_gateways) || (is_route(&to.kind) && !defined.contains(&to) && is_in_a_gap())
        };
        let is_dropped = targets.peek().is_some() && targets.all(is_unread);
        if is_dropped {
            out.skip("policy for a route that was not read");
            out.unchecked.push(unchecked::object(&policy.value, policy.locate(""), "its route was not read"));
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

/// Moves the findings of a cluster that has nothing to check to another cluster, so that they are still reported.
pub fn carry_over(from: Manifests, to: &mut Manifests) {
    let new: Vec<_> = from.findings.into_iter().filter(|finding| !to.findings.contains(finding)).collect();
    let gaps = new.iter().filter(|finding| finding.code == Code::NotRendered).count();
    to.unread.sources += gaps.min(from.unread.sources);
    to.findings.extend(new);
}

/// Keeps one copy of each `wanted` object, and counts the others as skipped under their `label`. Of two different
/// definitions, the first is kept and the second is reported.
fn keep(
    manifests: Vec<Manifest>,
    wanted: impl Fn(&ObjectKey) -> bool,
    label: impl Fn(&ObjectKey) -> String,
    out: &mut Rendered,
) -> IndexMap<ObjectKey, Manifest> {
    let mut kept = IndexMap::new();
    let mut disputed = HashSet::new();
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
            let here = manifest.locate("");
            let there = first.locate("");
            match (there.file.starts_with(COMMAND), here.file.starts_with(COMMAND)) {
                // What the user's command made of a file replaces the file.
                (true, false) => {}
                (false, true) => *first = manifest,
                _ => {
                    out.findings.push(defined_twice(&manifest, &there, part));
                    let second = unchecked::object(&manifest.value, here, "it is defined twice");
                    out.unchecked.push(Unchecked { why: Why::Refused, ..second });
                    disputed.insert(key_of(&manifest.value));
                }
            }
        }
        out.skip("duplicate");
    }
    // Either definition of a Service may lack a port that the deployed one has, so it gets a stand-in.
    kept.retain(|key, _| key.kind != "Service" || !disputed.contains(key));
    kept
}

/// It is an error only for the kinds that gatelab checks. Others often belong to programs that run elsewhere.
fn defined_twice(second: &Manifest, first: &Location, part: &str) -> Finding {
    let message =
        format!("{} is also defined at {first}, with another {part}, so this definition was not checked", second.id);
    let remedy = "remove one of them; if they are for different clusters, list each cluster's files under `clusters` in \
                  gatelab.yaml, or leave one out with --exclude";
    let severity = if second.id.api_version == "v1" { Severity::Warning } else { Severity::Error };
    Finding::new(Code::DefinedTwice, message, remedy).severity(severity).object(&second.id).at(&second.locate(""))
}

/// Whether an object has a variable that could not be filled. If so, it is reported in `out` as not read.
fn has_unset_variable(manifest: &Manifest, out: &mut Rendered) -> bool {
    // Of a Service, only the ports count.
    let part = if manifest.id.kind == "Service" { "spec.ports" } else { "" };
    let value = if part.is_empty() { &manifest.value } else { &manifest.value["spec"]["ports"] };
    let mut unset = IndexMap::new();
    for (field, text) in field::strings(value, part) {
        for name in variables::unset(text) {
            unset.entry(name).or_insert(field.clone());
        }
    }
    let (field, error) = match (variables::fault(value, part), unset.first()) {
        (Some((field, why)), _) => (field, Error::input(why).help("fix that line")),
        (None, Some((_, field))) => {
            let names = unset.keys().join(", ");
            let cause =
                if unset.len() == 1 { format!("variable {names} is") } else { format!("variables {names} are") };
            let flags = unset.keys().map(|name| format!("--var {name}=VALUE")).join(" ");
            let help = format!(
                "pass {flags} or set `var` in gatelab.yaml; where the text is meant as it stands, write $${{NAME}}"
            );
            (field.clone(), Error::input(format!("the {cause} not set")).help(help))
        }
        (None, None) => return false,
    };
    let at = manifest.locate(&field);
    let contents = hidden::in_object(&manifest.value, &at.file);
    let is_source = manifest.id.kind == "Gateway";
    out.gaps.push(Gap { is_source, ..Gap::new(&manifest.id, at, error).holding(contents).made_of(&manifest.value) });
    true
}
