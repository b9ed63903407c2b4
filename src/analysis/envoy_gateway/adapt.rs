//! Changes what cannot work in a sandbox, what would call the outside, and what would make answers vary by chance.

use serde_json::{Value, json};

use super::edit::{Edit, NOT_COVERED, merged, without};
use super::references::references;
use super::{envoy_proxy, policies};
use crate::model::k8s::reference::{Reference, Role, is_route};
use crate::model::k8s::view::{BackendRef, MAX_WEIGHT};
use crate::model::k8s::{Object, field};
use crate::model::pki::CA_CONFIG_MAP;

/// A weighted backend is left with at least one in this many requests, so that sampling is sure to reach it.
const LEAST_SHARE: u64 = 20;

/// What a sandbox asks of the objects in it.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct SandboxSettings {
    pub controller_name: String,
    /// The spec of an EnvoyProxy that runs there.
    pub proxy: Value,
    /// It has gatelab's own stand-in servers, and not only echo servers.
    pub stubs: bool,
    /// Probes have to choose their address, and the controller can make a PROXY protocol header optional for that.
    pub optional_proxy_protocol: bool,
    /// The controller's release reads ClusterTrustBundles.
    pub trust_bundles: bool,
}

pub fn adapt(edit: &mut Edit, sandbox: &SandboxSettings) {
    match edit.value.kind().to_owned().as_str() {
        "GatewayClass" => {
            let name = sandbox.controller_name.as_str();
            edit.replace("spec.controllerName", "changed to the name of the sandbox's controller", |_| {
                Some(name.into())
            });
        }
        "Gateway" => edit.remove("spec.addresses", "removed: a sandbox cannot have these addresses"),
        "EnvoyProxy" => envoy_proxy::adapt(edit, &sandbox.proxy),
        "BackendTLSPolicy" => {
            edit.trust("spec.validation");
            edit.replace("spec.targetRefs[]", "the port is left out, as the stand-in has another", |target| {
                (target.kind() == "Backend" && !sandbox.stubs).then(|| without(target, "sectionName"))
            });
        }
        "Backend" => edit.trust("spec.tls"),
        "XBackend" => edit.confine_host("spec.externalHostname.hostname", "stand-in.invalid"),
        kind => {
            for feature in policies::of_kind(kind) {
                feature.adapt(edit);
            }
        }
    }
    if sandbox.trust_bundles {
        replace_trust_bundles(edit);
    }
}

fn replace_trust_bundles(edit: &mut Edit) {
    let is_bundle = |it: &Reference<'_>| it.role == Role::Authority && it.to.kind == "ClusterTrustBundle";
    let fields: Vec<String> = references(&edit.value).into_iter().filter(is_bundle).map(|it| it.field).collect();
    for path in fields {
        if let Some(reference) = field::get_mut(&mut edit.value, &path) {
            *reference = json!({"group": "", "kind": "ConfigMap", "name": CA_CONFIG_MAP});
        }
        let why = "replaced by the sandbox's CA: a sandbox does not serve ClusterTrustBundles, and your cluster has to";
        edit.note(&path, why, NOT_COVERED);
    }
}

/// Removes what would make an answer depend on chance, on the machine's load or on earlier requests. Most requests are
/// sent while this form of the object is deployed. Those that test weights and limits get the form that was written.
pub fn relax(edit: &mut Edit) {
    let kind = edit.value.kind().to_owned();
    if is_route(&kind) {
        raise_small_weights(edit);
    }
    for feature in policies::of_kind(&kind) {
        feature.relax(edit);
    }
}

fn raise_small_weights(edit: &mut Edit) {
    let why = format!("each weight is raised to at least 1 in {LEAST_SHARE}, so that every backend is reached");
    edit.replace("spec.rules[].backendRefs", &why, |backends| {
        let weight = |backend: &Value| BackendRef::weight_of(backend).min(MAX_WEIGHT);
        let least = backends.as_array()?.iter().map(weight).sum::<u64>() / LEAST_SHARE;
        let raised = backends.as_array()?.iter().map(|backend| match weight(backend) {
            weight if weight > 0 && weight < least => merged(backend, json!({"weight": least})),
            _ => Some(backend.clone()),
        });
        raised.collect()
    });
}

/// Points a Backend at one endpoint, whose address is filled in once its stand-in runs.
pub fn redirect_backend(edit: &mut Edit, port: u16) {
    let mut endpoint = json!({"ip": {"address": "", "port": port}});
    let patterns = ["spec.endpoints[].hostname", "spec.endpoints[].fqdn.hostname"];
    if let Some(hostname) = patterns.iter().find_map(|pattern| field::values(&edit.value, pattern).next()) {
        endpoint["hostname"] = hostname.clone();
    }
    let why = "replaced by the address of a stand-in, so that nothing outside is called";
    edit.remove_if("spec.type", why, |kind| kind == "DynamicResolver");
    edit.remove("spec.endpoints", why);
    json_patch::merge(&mut edit.value, &json!({"spec": {"endpoints": [endpoint]}}));
}
