//! Brings a sandbox to one revision of the user's manifests, writing only what differs from the last, and never
//! overwriting what the sandbox held before.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::cleanup::{LABEL, remove_manifests};
use super::stand_ins::Running;
use super::store::SandboxDir;
use super::validate::{deprecations, dry_run, refusals};
use super::{AT_ONCE, Sandbox};
use crate::analysis::envoy_gateway::access_log;
use crate::analysis::prepare::{Desired, Prepared, waves};
use crate::analysis::routing::topology::Labels;
use crate::model::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Object, ObjectKey, ObjectRef};
use crate::runtime::cluster::{ApiError, ApiResult, Write, Written};

/// What has been put on a sandbox, and what the API server said of it.
#[derive(Default)]
pub struct Applied {
    objects: HashMap<ObjectKey, Admission>,
    pub(super) namespaces: BTreeMap<String, Labels>,
    /// The namespaces that were there before, and so outlive the clean-up.
    pub(super) standing: HashSet<String>,
    /// The digest of each Secret and ConfigMap.
    pub(super) data: HashMap<ObjectKey, u64>,
    pub(super) backends: HashMap<ObjectKey, Running>,
    /// Why the API server refused Secrets, ConfigMaps and Services.
    pub(super) of_stand_ins: BTreeMap<ObjectKey, Vec<Finding>>,
    /// Proxies resolve host names to stand-ins, and trust the sandbox's CA in place of the system trust store.
    pub(super) has_names: bool,
    /// The objects that have a relaxed form are on the sandbox as the user wrote them.
    as_written: bool,
}

/// What became of the last write of one object.
#[derive(Default)]
struct Admission {
    digest: u64,
    /// The API server has the object, if only as an earlier revision wrote it.
    stored: bool,
    of_original: Vec<Finding>,
    of_adapted: Vec<Finding>,
}

/// The order in which kinds are written. Gateways come last: until then the controller has nothing to translate for
/// each route that arrives. An EnvoyProxy comes before its class, which would otherwise be refused for a while.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    RoutesAndPolicies,
    Classes,
    Gateways,
}

impl Stage {
    const ALL: [Self; 3] = [Self::RoutesAndPolicies, Self::Classes, Self::Gateways];

    fn of(object: &Value) -> Self {
        match object.kind() {
            "GatewayClass" => Self::Classes,
            "Gateway" => Self::Gateways,
            _ => Self::RoutesAndPolicies,
        }
    }
}

impl Applied {
    /// Clears what an earlier command left on a sandbox that stays.
    pub async fn new(sandbox: &Sandbox) -> Result<Self> {
        if sandbox.stays {
            remove_manifests(sandbox).await?;
        }
        Ok(Self::default())
    }

    pub async fn reconcile(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        self.as_written = false;
        if let Some(dir) = &sandbox.dir {
            dir.save_secrets()?;
        }
        sandbox.recorder.phase("stand-ins", self.stand_in(sandbox, desired)).await?;
        sandbox.recorder.phase("manifests", self.write_objects(sandbox, desired)).await
    }

    /// Switches the objects that have a relaxed form to the user's form, or back. Returns whether there were any
    /// to switch.
    pub(super) async fn set_form(&mut self, sandbox: &Sandbox, desired: &Desired, as_written: bool) -> Result<bool> {
        if self.as_written == as_written {
            return Ok(false);
        }
        self.as_written = as_written;
        let twofold = desired.objects.iter().filter(|(key, object)| object.relaxed.is_some() && self.is_stored(key));
        let writes: Vec<_> = twofold.map(|(_, object)| self.write(sandbox, desired, object)).collect();
        let written: Vec<_> = stream::iter(writes).buffered(AT_ONCE).try_collect().await?;
        let is_changed = !written.is_empty();
        self.objects.extend(written.into_iter().flatten());
        Ok(is_changed)
    }

    pub fn is_stored(&self, key: &ObjectKey) -> bool {
        self.objects.get(key).is_some_and(|object| object.stored)
    }

    /// Whether the API server holds an object as an earlier revision wrote it, because it refused the later one.
    pub(super) fn has_refused_edit(&self) -> bool {
        let is_refused =
            |object: &Admission| object.of_original.iter().chain(&object.of_adapted).any(Finding::is_error);
        self.objects.values().any(|object| object.stored && is_refused(object))
    }

    /// Asks the API server again whether it would create each of the user's objects, as after a change of CRDs.
    pub async fn validate(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        let originals = || desired.manifests.objects.iter().map(|manifest| &manifest.value);
        let tries: Vec<_> = originals().map(|object| dry_run(&sandbox.cluster, object)).collect();
        let verdicts: Vec<Vec<Finding>> = stream::iter(tries).buffered(AT_ONCE).try_collect().await?;
        for (object, findings) in originals().zip(verdicts) {
            self.objects.entry(key_of(object)).or_default().of_original = findings;
        }
        Ok(())
    }

    /// All that the API server refused or warned of.
    pub(super) async fn admission(&self, sandbox: &Sandbox, desired: &Desired) -> Result<Vec<(ObjectKey, Finding)>> {
        let mut all = Vec::new();
        for key in desired.objects.keys() {
            let Some(object) = self.objects.get(key) else { continue };
            for finding in object.of_original.iter().chain(&object.of_adapted) {
                all.push((key.clone(), finding.clone()));
            }
        }
        for key in desired.data.iter().map(|data| &data.key).chain(desired.services.keys()) {
            for finding in self.of_stand_ins.get(key).into_iter().flatten() {
                all.push((key.clone(), finding.clone()));
            }
        }
        all.extend(deprecations(&sandbox.cluster, &desired.manifests).await?);
        Ok(all)
    }

    async fn write_objects(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        // `--no-controller` does not stop the controller of a sandbox that stays, which would act on what is not adapted.
        let record = sandbox.dir.as_ref().map(SandboxDir::record).transpose()?;
        if !sandbox.stack().controller && record.is_some_and(|record| record.stack.controller) {
            return self.validate(sandbox, desired).await;
        }
        self.prune(sandbox, desired).await?;
        for stage in Stage::ALL {
            for (number, wave) in waves(desired, |object| Stage::of(object) == stage).iter().enumerate() {
                // Creation times decide conflicts, and the API server stores them in whole seconds.
                let is_new = |index: &usize| !self.is_stored(&key_of(&desired.objects[*index].value));
                if number > 0 && sandbox.stack().controller && wave.in_order.iter().any(is_new) {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                self.write_wave(sandbox, desired, &wave.in_order, &wave.any_order).await?;
            }
        }
        Ok(())
    }

    /// Deletes the objects that this revision no longer has.
    async fn prune(&mut self, sandbox: &Sandbox, desired: &Desired) -> Result<()> {
        // The controller removes a Gateway's proxy only while its class is there, so classes stay until the clean-up.
        let is_gone =
            |key: &ObjectKey, _: &mut Admission| !desired.objects.contains_key(key) && key.kind != "GatewayClass";
        let gone: Vec<_> = self.objects.extract_if(is_gone).collect();
        for (key, object) in gone {
            if object.stored {
                sandbox.cluster.delete(&key.address()).await?;
            }
        }
        Ok(())
    }

    /// Writes the objects whose order matters one by one, and meanwhile the others several at a time.
    async fn write_wave(
        &mut self,
        sandbox: &Sandbox,
        desired: &Desired,
        in_order: &[usize],
        any_order: &[usize],
    ) -> Result<()> {
        let write = async |index: usize| self.write(sandbox, desired, &desired.objects[index]).await;
        let lanes = [(in_order, 1), (any_order, AT_ONCE)];
        let lanes = lanes.map(|(indices, width)| {
            stream::iter(indices.iter().copied()).map(&write).buffered(width).try_collect::<Vec<_>>()
        });
        let written = try_join_all(lanes).await?;
        self.objects.extend(written.into_iter().flatten().flatten());
        Ok(())
    }

    /// Fills in what only the running sandbox knows, such as a stand-in's address.
    fn completed(&self, sandbox: &Sandbox, desired: &Desired, key: &ObjectKey, mut object: Value) -> Value {
        if let Some(endpoint) = object.pointer_mut("/spec/endpoints/0/ip/address")
            && let Some(backend) = self.backends.get(key)
        {
            *endpoint = backend.address.to_string().into();
        }
        if key.kind == "EnvoyProxy" && sandbox.stack().controller {
            object["spec"] = self.with_names(desired, sandbox.written_out(&object["spec"]));
            access_log::add_sink(&mut object["spec"]);
        }
        object
    }

    /// Returns `None` for an object that is as it was last written.
    async fn write(
        &self,
        sandbox: &Sandbox,
        desired: &Desired,
        prepared: &Prepared,
    ) -> Result<Option<(ObjectKey, Admission)>> {
        let key = key_of(&prepared.value);
        let form = if self.as_written { &prepared.value } else { prepared.relaxed() };
        let object = self.completed(sandbox, desired, &key, form.clone());
        let original = desired.manifests.index.get(&key).map(|&index| &desired.manifests.objects[index].value);
        let mut admission =
            Admission { digest: digest(&(&object, original)), stored: self.is_stored(&key), ..Admission::default() };
        if self.objects.get(&key).is_some_and(|known| known.digest == admission.digest) {
            return Ok(None);
        }
        admission.submit(sandbox, &key, &object, original).await?;
        Ok(Some((key, admission)))
    }
}

impl Admission {
    /// Writes `object`, unless the API server objects to the user's `original` of it, and notes what the server said.
    async fn submit(
        &mut self,
        sandbox: &Sandbox,
        key: &ObjectKey,
        object: &Value,
        original: Option<&Value>,
    ) -> Result<()> {
        let is_own_class = key.kind == "GatewayClass" && key.name == sandbox.class && sandbox.stack().controller;
        // Creating the user's object unchanged validates it. In every other case that takes a dry run.
        let creates_original = original == Some(object) && !is_own_class && !self.stored;
        if let Some(original) = original
            && !creates_original
        {
            self.of_original = dry_run(&sandbox.cluster, original).await?;
            if !self.of_original.is_empty() {
                return Ok(());
            }
        }
        let written = if is_own_class {
            sandbox.cluster.write(&labelled(object), Write::default()).await
        } else if self.stored {
            replace(sandbox, object).await
        } else {
            create(sandbox, object, false).await
        };
        if matches!(written, Err(ApiError::Refused { code: 409, .. })) {
            return Err(taken(key));
        }
        self.stored |= written.is_ok();
        let findings = refusals(written)?;
        if creates_original {
            self.of_original = findings;
        } else {
            self.of_adapted = findings;
        }
        Ok(())
    }
}

pub(super) fn digest(value: &impl std::fmt::Debug) -> u64 {
    let mut hasher = DefaultHasher::new();
    format!("{value:?}").hash(&mut hasher);
    hasher.finish()
}

fn labelled(object: &Value) -> Value {
    let mut object = object.clone();
    // Labels of the wrong type are left for the API server to refuse.
    if object["metadata"]["labels"].is_null() || object["metadata"]["labels"].is_object() {
        object["metadata"]["labels"][LABEL] = "true".into();
    }
    object
}

pub(super) async fn create(sandbox: &Sandbox, object: &Value, dry_run: bool) -> ApiResult<Written> {
    sandbox.cluster.write(&labelled(object), Write { create: true, dry_run }).await
}

pub(super) fn taken(object: &ObjectKey) -> Error {
    Error::input(format!("the sandbox already has a {object} that gatelab must not replace"))
        .help("use a new sandbox, or leave out the manifests that define it or refer to it")
}

/// Changes an object in place, since its age decides conflicts.
async fn replace(sandbox: &Sandbox, object: &Value) -> ApiResult<Written> {
    let object = labelled(object);
    let set = |path: &str| json!({"op": "add", "path": path, "value": object.pointer(path).unwrap_or(&json!({}))});
    let patch = json!(["/spec", "/metadata/labels", "/metadata/annotations"].map(set));
    let path = sandbox.cluster.path(&ObjectRef::of(&object)).await? + "?fieldValidation=Strict";
    sandbox.cluster.request(Method::PATCH, &path, Some(("application/json-patch+json", &patch))).await
}
