//! One look at deployed manifests: what is stored, what the controller says, and what the proxies answer.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::PoisonError;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::{AT_ONCE, Deployed, Stored, Survey, diagnose, traffic, validate};
use crate::cluster::wait::Deadline;
use crate::cluster::{ApiError, Cluster, preflight};
use crate::error::{ErrorKind, Result};
use crate::finding::{Code, Finding};
use crate::k8s::condition::conditions;
use crate::k8s::{Object, ObjectRef, field, reference};
use crate::sandbox::Sandbox;

/// For a proxy to start and take its configuration. Every object adds `PER_OBJECT` to it.
const LIMIT: Duration = Duration::from_secs(60);
const PER_OBJECT: Duration = Duration::from_millis(200);

/// For the status that is still on its way once the controller has caught up, such as a Gateway's `Programmed`.
const STATUS_LAG: Duration = Duration::from_secs(10);

/// What is stored of each of `setup.objects`.
type Held = Vec<Option<Stored>>;

/// Each object's index in `setup.objects`, by namespace and name.
type Places<'a> = HashMap<(&'a str, &'a str), usize>;

pub async fn observe(sandbox: &Sandbox, deployed: &Deployed<'_>) -> Result<Survey> {
    let first = deployed.first_verdicts.lock().unwrap_or_else(PoisonError::into_inner).take();
    let findings = match first {
        Some(verdicts) => verdicts,
        None => validate(sandbox, deployed).await?,
    };
    let mut survey = Survey { findings, ..Survey::default() };
    survey.findings.extend(deployed.refusals.iter().cloned());
    survey.probed.of = deployed.matches;

    let manifests = deployed.setup.manifests;
    let held = if sandbox.stack().controller {
        controlled(sandbox, deployed, &mut survey).await?
    } else {
        survey.answers = vec![None; deployed.probes.len()];
        let has_route = manifests.objects.iter().any(|manifest| reference::is_route(&manifest.id.kind));
        survey.checked = has_route || (!manifests.objects.is_empty() && manifests.findings.is_empty());
        read(&sandbox.cluster, deployed).await?
    };
    let own = manifests.objects.iter().zip(held);
    survey.objects = own.filter_map(|(manifest, stored)| Some((manifest.id.clone(), stored?))).collect();
    Ok(survey)
}

async fn controlled(sandbox: &Sandbox, deployed: &Deployed<'_>, survey: &mut Survey) -> Result<Held> {
    let limit = LIMIT + PER_OBJECT * deployed.setup.objects.len() as u32;
    let mut unconfigured = HashSet::new();
    let syncs: Vec<_> = deployed.gateways.iter().map(|gateway| sandbox.sync.wait_for_gateway(gateway, limit)).collect();
    let synced = async {
        let synced: Vec<_> = stream::iter(syncs).buffered(AT_ONCE).try_collect().await?;
        for (gateway, synced) in deployed.gateways.iter().zip(synced) {
            survey.proxies.extend(synced.sender.map(|sender| (gateway.clone(), sender.proxy)));
            for finding in synced.findings {
                unconfigured.insert(gateway.to_string());
                let finding = diagnose::trace(finding, gateway, &deployed.setup);
                // Merged Gateways share one proxy, and so one refusal.
                if !survey.findings.contains(&finding) {
                    survey.findings.push(finding);
                }
            }
        }
        sandbox.sync.wait_for_controller(limit).await
    };
    match synced.await {
        Err(error) if error.kind == ErrorKind::Stack => {
            unconfigured.extend(deployed.gateways.iter().map(ObjectRef::to_string));
            survey.findings.extend(error.findings);
        }
        other => other?,
    }

    let ignored = ignored_kinds(sandbox, deployed).await?;
    let deadline = Deadline::new(STATUS_LAG);
    let held = loop {
        let held = read(&sandbox.cluster, deployed).await?;
        let lags = |stored: &Stored| {
            let proxied =
                survey.proxies.keys().any(|gateway| gateway.to_string() == ObjectRef::of(&stored.value).to_string());
            !ignored.contains_key(stored.value.kind()) && diagnose::is_pending(stored, proxied)
        };
        if !unconfigured.is_empty() || !held.iter().flatten().any(lags) || !deadline.again().await {
            break held;
        }
    };
    let stack = sandbox.stack();
    for (object, stored) in deployed.setup.objects.iter().zip(&held) {
        let Some(stored) = stored else { continue };
        match ignored.get(stored.value.kind()) {
            Some(finding) => survey.findings.push(object.blame(finding.clone(), "kind")),
            None => survey.findings.extend(diagnose::status(object, stored, &stack)),
        }
        survey.checked |= reference::is_route(stored.value.kind()) && !stored.conditions.is_empty();
    }

    let errors = survey.findings.iter().filter(|finding| finding.is_error());
    let mut faulty: HashSet<String> = errors.filter_map(|finding| finding.object.clone()).collect();
    faulty.extend(unconfigured);
    if survey.findings.iter().any(|finding| finding.code == Code::NotAccepted) {
        let idle = deployed.gateways.iter().filter(|gateway| !survey.proxies.contains_key(gateway));
        faulty.extend(idle.map(ObjectRef::to_string));
    }
    traffic::probe(deployed, &faulty, survey).await;
    Ok(held)
}

/// By kind.
async fn ignored_kinds(sandbox: &Sandbox, deployed: &Deployed<'_>) -> Result<HashMap<String, Finding>> {
    let kinds: HashSet<_> =
        deployed.setup.objects.iter().map(|object| (object.value.group(), object.value.kind())).collect();
    let mut ignored = HashMap::new();
    for (group, kind) in kinds.into_iter().filter(|(group, _)| !group.is_empty()) {
        let finding = preflight::ignored(&sandbox.cluster, &sandbox.stack(), group, kind).await?;
        ignored.extend(finding.map(|finding| (kind.to_owned(), finding)));
    }
    Ok(ignored)
}

/// Lists each kind a page at a time, so that neither the requests nor the memory grow faster than they must.
async fn read(cluster: &Cluster, deployed: &Deployed<'_>) -> Result<Held> {
    let mut kinds: BTreeMap<(&str, &str), Places<'_>> = BTreeMap::new();
    for (index, object) in deployed.setup.objects.iter().map(|object| &object.value).enumerate() {
        if deployed.created[index] {
            kinds
                .entry((object.text("/apiVersion"), object.kind()))
                .or_default()
                .insert((object.namespace(), object.name()), index);
        }
    }
    let mut held: Held = deployed.setup.objects.iter().map(|_| None).collect();
    for ((api_version, kind), wanted) in kinds {
        let group = crate::k8s::split_api_version(api_version).0;
        let resource = match cluster.resource(api_version, kind).await {
            Err(ApiError::NotServed { served, .. }) if served.is_empty() => continue,
            Err(ApiError::NotServed { .. }) => cluster.resource(group, kind).await?,
            other => other?,
        };
        let mut token = String::new();
        loop {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("limit", "100"), ("continue", &token)])
                .finish();
            let mut page = cluster.read(&format!("{}?{query}", resource.collection(""))).await?;
            for item in page["items"].as_array_mut().into_iter().flatten() {
                let Some(&index) = wanted.get(&(item.namespace(), item.name())) else { continue };
                let conditions = conditions(item);
                ["metadata.managedFields", "status"].iter().for_each(|part| field::remove(item, part));
                held[index] = Some(Stored { value: item.take(), conditions });
            }
            token = page.text("/metadata/continue").into();
            if token.is_empty() {
                break;
            }
        }
    }
    Ok(held)
}
