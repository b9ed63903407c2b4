//! Creates users' objects and their stand-ins, never overwriting what a sandbox already holds.

use std::borrow::Cow;
use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::sweep::{LABEL, sweep};
use super::validate::{deprecations, refusals, try_original};
use super::{AT_ONCE, Deployed};
use crate::backend::Backend;
use crate::cluster::wait::Deadline;
use crate::cluster::{ApiError, ApiResult, Write, Written};
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::k8s::{Manifests, Object, ObjectRef, is_ending};
use crate::pki::Usage;
use crate::prepare::{Prepared, Service, Setup, Surroundings, waves};
use crate::probes::Probes;
use crate::sandbox::Sandbox;
use crate::sandbox::store::SandboxDir;
use crate::scenario::is_label;

/// A node runs 110 pods at most, and the stack needs some of them.
const MOST_PODS: usize = 90;

/// What the API server said of one object.
#[derive(Default)]
struct Creation {
    created: bool,
    of_original: Vec<Finding>,
    of_adapted: Vec<Finding>,
}

pub async fn deploy<'a>(sandbox: &Sandbox, manifests: &'a Manifests) -> Result<Deployed<'a>> {
    let surroundings = Surroundings { controller_name: sandbox.controller_name(), proxy: sandbox.proxy_spec.clone() };
    let controlled = sandbox.stack().controller;
    let mut setup = Setup::new(manifests, controlled.then_some(&surroundings));
    sandbox.recorder.update(|run| run.skipped.clone_from(&manifests.skipped));
    sandbox.recorder.findings(manifests.findings.iter().cloned().chain(std::mem::take(&mut setup.notes)));

    let mut refused = sandbox.recorder.phase("stand-ins", stand_in(sandbox, &mut setup)).await?;
    let creations = sandbox.recorder.phase("manifests", create_objects(sandbox, &setup)).await?;
    let created: Vec<bool> = creations.iter().map(|creation| creation.created).collect();
    let mut verdicts = Vec::new();
    for creation in creations {
        verdicts.extend(creation.of_original);
        refused.extend(creation.of_adapted);
    }
    verdicts.extend(deprecations(&sandbox.cluster, manifests).await?);

    let Probes { mut probes, mut unprobed, matches } = Probes::derive(&setup, |index| created[index]);
    if !controlled {
        (probes, unprobed) = Default::default();
    }
    let stored = setup.objects.iter().zip(&created).filter(|(_, created)| **created).map(|(object, _)| &object.value);
    Ok(Deployed {
        gateways: stored.filter(|object| object.kind() == "Gateway").map(|gateway| ObjectRef::of(gateway)).collect(),
        setup,
        created,
        probes,
        unprobed,
        matches,
        refusals: refused,
        first_verdicts: Mutex::new(Some(verdicts)),
        authority: sandbox.authority.pair().certificate.clone(),
        client: sandbox.authority.issue("gatelab", &[], Usage::Client)?,
    })
}

fn labelled(object: &Value) -> Value {
    let mut object = object.clone();
    // Labels of the wrong type are left for the API server to refuse.
    if object["metadata"]["labels"].is_null() || object["metadata"]["labels"].is_object() {
        object["metadata"]["labels"][LABEL] = "true".into();
    }
    object
}

async fn create(sandbox: &Sandbox, object: &Value, dry_run: bool) -> ApiResult<Written> {
    sandbox.cluster.write(&labelled(object), Write { create: true, dry_run }).await
}

fn taken(object: &ObjectRef) -> Error {
    Error::input(format!("the sandbox already has a {object} that gatelab must not replace"))
        .help("use a new sandbox, or leave out the manifests that define it or refer to it")
}

async fn stand_in(sandbox: &Sandbox, setup: &mut Setup<'_>) -> Result<Vec<Finding>> {
    let abilities = sandbox.provider.abilities();
    if abilities.pods && !abilities.stubs && setup.services.len() > MOST_PODS {
        let message = format!(
            "the manifests need {} stand-in backends, and a node has room for {MOST_PODS}",
            setup.services.len()
        );
        return Err(Error::input(message).help("use --provider local, or check a part of them at a time"));
    }
    if sandbox.stays {
        sweep(sandbox).await?;
    }
    let namespaces: Vec<_> =
        setup.namespaces.iter().map(|(name, labels)| namespace(sandbox, name, labels.clone().into())).collect();
    let standing: Vec<Option<String>> = stream::iter(namespaces).buffered(AT_ONCE).try_collect().await?;
    let standing: HashSet<String> = standing.into_iter().flatten().collect();

    let mut findings = Vec::new();
    for data in &setup.data {
        match create(sandbox, &data.render(&sandbox.authority)?, false).await {
            // The sandbox's own, such as the controller's certificate, serves as well.
            Err(ApiError::Refused { code: 409, .. }) => {}
            other => findings.extend(
                refusals(other)?.into_iter().map(|(finding, field)| setup.manifests.blame(finding, &data.key, &field)),
            ),
        }
    }

    let mut backends = Vec::new();
    let mut services = Vec::new();
    let claims: Vec<_> = setup.services.values().map(|service| claim(sandbox, service, &standing)).collect();
    let claims: Vec<_> = stream::iter(claims).buffered(AT_ONCE).try_collect().await?;
    for ((key, service), claim) in setup.services.iter().zip(claims) {
        match claim {
            Ok(backend) => {
                backends.push(backend);
                services.push(service);
            }
            Err(refused) => {
                findings.extend(refused.into_iter().map(|(finding, field)| setup.manifests.blame(finding, key, &field)))
            }
        }
    }
    let addresses = if backends.is_empty() { Vec::new() } else { sandbox.provider.run_backends(&backends).await? };
    for ((service, backend), addresses) in services.into_iter().zip(&backends).zip(addresses) {
        let Some(address) = addresses.replicas.first() else { continue };
        if let Some(endpoint) = service
            .backend
            .and_then(|index| setup.objects[index].value.to_mut().pointer_mut("/spec/endpoints/0/ip/address"))
        {
            *endpoint = address.to_string().into();
        }
        if !service.udp_ports.is_empty() {
            open_udp(sandbox, service, backend, *address).await?;
        }
    }
    Ok(findings)
}

/// Returns the name of a namespace that was there before, and so is not removed afterwards. One with a name that
/// cannot be is left for the objects in it to fail on.
async fn namespace(sandbox: &Sandbox, name: &str, labels: Value) -> Result<Option<String>> {
    let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
    let (id, deadline) = (ObjectRef::of(&object), Deadline::new(Duration::from_secs(120)));
    loop {
        match create(sandbox, &object, false).await {
            Ok(_) => return Ok(None),
            Err(ApiError::Refused { code: 409, .. }) => {}
            Err(ApiError::Refused { message, .. }) => {
                return Err(Error::input(format!("cannot make the namespace {name:?}: {message}")));
            }
            Err(error) => return Err(error.into()),
        }
        if let Some(found) = sandbox.cluster.get(&id).await?.filter(|found| !is_ending(found)) {
            let names = labels.as_object().into_iter().flat_map(|labels| labels.keys());
            let before: Value = names.map(|name| (name.clone(), found["metadata"]["labels"][name].clone())).collect();
            if before != labels {
                let (cluster, own) = (sandbox.cluster.clone(), id.clone());
                sandbox.defer(async move {
                    Ok(cluster.patch(&own, "", &json!({"metadata": {"labels": before}})).await.map(drop)?)
                });
                sandbox.cluster.patch(&id, "", &json!({"metadata": {"labels": labels}})).await?;
            }
            return Ok(Some(name.into()));
        }
        deadline.wait_for(format!("the earlier namespace {name} to go")).await?;
    }
}

/// Makes sure that a stand-in's Service is gatelab's to write, and can be written, before any of them is run.
async fn claim(
    sandbox: &Sandbox,
    service: &Service,
    standing: &HashSet<String>,
) -> Result<Result<Backend, Vec<(Finding, String)>>> {
    let names: Vec<String> = service.names.iter().filter(|name| name.is_ascii()).cloned().collect();
    let backend = Backend {
        namespace: service.namespace.clone(),
        name: service.name.clone(),
        ports: service.ports.clone(),
        replicas: 1,
        certificate: service
            .uses_tls()
            .then(|| sandbox.authority.issue("gatelab stand-in", &names, Usage::Server))
            .transpose()?,
        plain_paths: false,
    };
    let plain = is_label(&service.name)
        && service.name.starts_with(char::is_alphabetic)
        && service.ports.iter().all(|port| is_label(&port.name));
    if plain && !standing.contains(&service.namespace) {
        return Ok(Ok(backend));
    }
    match create(sandbox, &backend.service(), plain && !sandbox.stays).await {
        Ok(_) => Ok(Ok(backend)),
        Err(ApiError::Refused { code: 409, .. }) => Err(taken(&ObjectRef::of(&backend.service()))),
        refused => Ok(Err(refusals(refused)?)),
    }
}

async fn open_udp(sandbox: &Sandbox, service: &Service, backend: &Backend, address: IpAddr) -> Result<()> {
    let ports: Vec<Value> =
        service.udp_ports.iter().map(|(name, port)| json!({"name": name, "port": port, "protocol": "UDP"})).collect();
    let own = backend.service();
    let all = [own.items("/spec/ports"), &ports].concat();
    sandbox.cluster.patch(&ObjectRef::of(&own), "", &json!({"spec": {"ports": all}})).await?;
    let labels = json!({"kubernetes.io/service-name": service.name});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice",
        "metadata": {"name": format!("{}.udp", service.name), "namespace": service.namespace, "labels": labels},
        "addressType": "IPv4", "ports": ports, "endpoints": [{"addresses": [address], "conditions": {"ready": true}}],
    });
    Ok(sandbox.cluster.apply(&slice).await.map(drop)?)
}

/// Gateways come last: until then the controller has nothing to translate for each route that arrives.
async fn create_objects(sandbox: &Sandbox, setup: &Setup<'_>) -> Result<Vec<Creation>> {
    // `--no-controller` does not stop the controller of a sandbox that stays, which would act on what is not adapted.
    let record = sandbox.dir.as_ref().map(SandboxDir::record).transpose()?;
    if !sandbox.stack().controller && record.is_some_and(|record| record.stack.controller) {
        let tries: Vec<_> = setup.objects.iter().map(|object| try_original(&sandbox.cluster, object.source)).collect();
        let creation = |of_original| Creation { of_original, ..Creation::default() };
        return stream::iter(tries).buffered(AT_ONCE).map_ok(creation).try_collect().await;
    }
    let mut creations: Vec<Creation> = setup.objects.iter().map(|_| Creation::default()).collect();
    let one = async |index: usize| Ok::<_, Error>((index, create_object(sandbox, &setup.objects[index]).await?));
    let stages: [&[&str]; 3] = [&[], &["EnvoyProxy", "GatewayClass"], &["Gateway"]];
    for (stage, kinds) in stages.iter().enumerate() {
        let belongs = |object: &Value| match stage {
            0 => !stages.concat().contains(&object.kind()),
            _ => kinds.contains(&object.kind()),
        };
        for (number, wave) in waves(setup, belongs).iter().enumerate() {
            if number > 0 && sandbox.stack().controller {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            let lanes = [(&wave.in_order, 1), (&wave.any_order, AT_ONCE)];
            let lanes = lanes.map(|(indices, width)| {
                stream::iter(indices.iter().copied()).map(&one).buffered(width).try_collect::<Vec<_>>()
            });
            for (index, creation) in try_join_all(lanes).await?.into_iter().flatten() {
                creations[index] = creation;
            }
        }
    }
    Ok(creations)
}

async fn create_object(sandbox: &Sandbox, object: &Prepared<'_>) -> Result<Creation> {
    let as_written = matches!(object.value, Cow::Borrowed(_));
    let is_own_class =
        object.value.kind() == "GatewayClass" && object.value.name() == sandbox.class && sandbox.stack().controller;
    if object.stands_in.is_none() && (!as_written || is_own_class) {
        let of_original = try_original(&sandbox.cluster, object.source).await?;
        if !of_original.is_empty() {
            return Ok(Creation { of_original, ..Creation::default() });
        }
    }
    let written = match (is_own_class, &object.stands_in) {
        (true, Some(_)) => return Ok(Creation { created: true, ..Creation::default() }),
        (true, None) => sandbox.cluster.write(&labelled(&object.value), Write::default()).await,
        (false, _) => create(sandbox, &object.value, false).await,
    };
    if matches!(written, Err(ApiError::Refused { code: 409, .. })) {
        return Err(taken(&ObjectRef::of(&object.value)));
    }
    let created = written.is_ok();
    let findings = refusals(written)?.into_iter().map(|(finding, field)| object.blame(finding, &field)).collect();
    Ok(match as_written {
        true => Creation { created, of_original: findings, ..Creation::default() },
        false => Creation { created, of_adapted: findings, ..Creation::default() },
    })
}
