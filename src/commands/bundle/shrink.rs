//! Makes a bundle fit for a public bug report: only the objects that a fault needs, and with other host names.
//!
//! The command runs again on what is left. That shows whether the fault is still there, and gives a report and logs in
//! which nothing else appears.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use super::hosts::Renaming;
use super::{Bundle, LOGS, MANIFESTS};
use crate::analysis::envoy_gateway::references;
use crate::model::error::{Context as _, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{self, Role, class_key, is_policy, is_route, key_of};
use crate::model::k8s::{CHECKED_GROUPS, Manifests, Object, ObjectKey, field, is_crd, yaml_stream};
use crate::model::outcome::Run;
use crate::model::secrets::{Replacement, mask_document};
use crate::model::stack::Stack;
use crate::sandbox::Context;
use crate::source::{self, Options};

#[derive(Clone, Copy)]
pub struct Reduction {
    pub shrinks: bool,
    pub renames_hosts: bool,
}

type Keys = HashSet<ObjectKey>;

/// The error to keep. A cause goes before its symptoms, and what an upgrade brings before what was there.
fn fault(runs: &[Run]) -> Option<&Finding> {
    let errors = runs.iter().flat_map(|run| &run.findings).filter(|finding| finding.is_error());
    errors.min_by_key(|it| (it.preexisting, [Code::ResponseChanged, Code::UnexpectedAnswer].contains(&it.code)))
}

fn referred_to(object: &Value) -> impl Iterator<Item = ObjectKey> {
    let class = field::texts(object, "spec.gatewayClassName").map(class_key).collect_vec();
    references(object).into_iter().map(|reference| reference.to).collect_vec().into_iter().chain(class)
}

/// These objects with all that they refer to, and with the namespaces and the ReferenceGrants of all of them.
fn with_references(manifests: &Manifests, start: impl IntoIterator<Item = ObjectKey>) -> Keys {
    let mut pending = Vec::from_iter(start);
    let mut keys = Keys::new();
    while let Some(key) = pending.pop() {
        if keys.insert(key.clone()) {
            let Some(object) = manifests.get(&key).map(|manifest| &manifest.value) else { continue };
            for to in referred_to(object) {
                let grants = manifests
                    .of_kind("ReferenceGrant")
                    .filter(|it| it.id.namespace == to.namespace && to.namespace != key.namespace);
                pending.extend(grants.map(|grant| key_of(&grant.value)));
                pending.push(to);
            }
            pending.push(reference::key("", "Namespace", "", &key.namespace));
        }
    }
    keys
}

fn with_policies(manifests: &Manifests, keys: &Keys) -> Keys {
    let applies = |policy: &Value| {
        let selects =
            field::has(policy, "spec.targetSelectors") && keys.iter().any(|key| key.namespace == policy.namespace());
        selects || reference::with_role(policy, Role::Target).any(|target| keys.contains(&target.to))
    };
    let policies = manifests.objects.iter().map(|it| &it.value).filter(|it| is_policy(it.kind()) && applies(it));
    with_references(manifests, keys.iter().cloned().chain(policies.map(key_of)))
}

/// Ever larger sets of objects that may show a fault: its object with one route, then their policies, and then the
/// other routes of the same hosts.
fn candidates(manifests: &Manifests, fault: &Finding) -> Vec<Keys> {
    let objects = || manifests.objects.iter().map(|manifest| &manifest.value);
    let routes = || objects().filter(|object| is_route(object.kind()));
    let blamed = objects().map(key_of).filter(|key| fault.is_about(key)).collect_vec();
    let mut keys = with_references(manifests, blamed.clone());
    if !keys.iter().any(|key| is_route(&key.kind)) {
        let closeness = |route: &Value| {
            let used = with_references(manifests, [key_of(route)]);
            (blamed.iter().any(|key| used.contains(key)), used.intersection(&keys).count())
        };
        let route = routes().rev().max_by_key(|route| closeness(route)).map(key_of);
        keys = with_references(manifests, keys.iter().cloned().chain(route));
    }
    let guarded = with_policies(manifests, &keys);
    let kept_routes = routes().filter(|route| guarded.contains(&key_of(route)));
    let hosts: HashSet<&str> = kept_routes.flat_map(|route| field::texts(route, "spec.hostnames[]")).collect();
    let is_neighbour = |route: &&Value| {
        let own = field::texts(route, "spec.hostnames[]").collect_vec();
        own.is_empty() || own.iter().any(|host| hosts.contains(host) || host.starts_with('*'))
    };
    let neighbours =
        with_references(manifests, guarded.iter().cloned().chain(routes().filter(is_neighbour).map(key_of)));
    vec![keys, guarded, with_policies(manifests, &neighbours)]
}

impl Bundle {
    /// Replaces the bundle's manifests, and its report with that of `rerun`.
    pub async fn reduce(
        &mut self,
        how: Reduction,
        context: &Context,
        stack: &Stack,
        manifests: &Manifests,
        runs: &[Run],
        rerun: impl AsyncFn(Arc<Manifests>) -> Vec<Run>,
    ) -> Result<()> {
        let fault = fault(runs);
        let sets = fault.filter(|_| how.shrinks).map(|fault| candidates(manifests, fault)).unwrap_or_default();
        let Some(folder) = self.folder.clone().filter(|_| how.renames_hosts || !sets.is_empty()) else { return Ok(()) };
        let doing = format!("cannot save the bundle in {}", folder.display());
        let all = manifests.to_documents();
        let is_kept = |document: &Value, keys: &Keys| {
            is_crd(document) || document.kind() == "EnvoyGateway" || keys.contains(&key_of(document))
        };
        let subsets = sets.iter().map(|keys| all.iter().filter(|it| is_kept(it, keys)).cloned().collect_vec());
        for mut documents in subsets.chain([all.clone()]).dedup_by(|a, b| a.len() == b.len()) {
            let count = documents
                .iter()
                .filter(|it| CHECKED_GROUPS.contains(&it.group()) && it.kind() != "EnvoyGateway")
                .count();
            documents.iter_mut().for_each(|document| mask_document(document, Replacement::StandIn));
            if how.renames_hosts {
                let mut renaming = Renaming::of(&documents);
                documents.iter_mut().for_each(|document| renaming.apply(document));
            }
            let text = yaml_stream(&documents);
            fs::remove_dir_all(folder.join(LOGS)).ok();
            fs::create_dir_all(folder.join("inputs"))
                .and_then(|()| fs::write(folder.join(MANIFESTS), &text))
                .or_environment(&doing)?;
            self.inputs.insert(MANIFESTS.into(), text);
            let options = Options { directory: folder.clone(), ..Options::new(vec![MANIFESTS.into()], stack) };
            let cluster = source::read(&options, &context.fetcher, |_| None).await?.pop().unwrap_or_default();
            let runs = self.runs.insert(rerun(cluster.manifests.into()).await);

            let Some(fault) = fault.filter(|_| !context.interrupt.is_cancelled()) else { return Ok(()) };
            let is_same = |it: &Finding| {
                it.is_error() && it.code == fault.code && (it.object == fault.object || how.renames_hosts)
            };
            let what = format!("{} on {}", fault.code, fault.subject());
            if runs.iter().flat_map(|run| &run.findings).any(is_same) {
                self.news = Some(format!(
                    "the bundle has {count} of {} objects, and still shows {what}",
                    manifests.objects.len()
                ));
                break;
            }
            self.news = Some(format!("warning: the bundle has every object, and does not show {what}"));
        }
        Ok(())
    }
}
