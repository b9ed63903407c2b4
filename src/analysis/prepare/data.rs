//! Stands in for Secrets and ConfigMaps, with entries of the shape that their readers demand.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Map, Value, json};

use super::Desired;
use crate::analysis::envoy_gateway::edit::NOT_COVERED;
use crate::analysis::envoy_gateway::policies::api_key::stand_in_key;
use crate::analysis::envoy_gateway::policies::basic_auth::HTPASSWD;
use crate::analysis::envoy_gateway::policies::jwt::with_stand_in_key;
use crate::analysis::envoy_gateway::references;
use crate::analysis::envoy_gateway::secrets::{Flaw, Form};
use crate::analysis::routing::topology::ANY_HOST;
use crate::model::credentials;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::{Reference, Role};
use crate::model::k8s::{Object, ObjectKey};
use crate::model::pki::{Authority, Usage};

/// The stand-in for a Secret or a ConfigMap.
#[derive(Debug, PartialEq)]
pub struct Data {
    pub key: ObjectKey,
    /// The names in its certificate, if it holds one.
    pub certificate: Option<BTreeSet<String>>,
    /// Whether it holds the certificate of the sandbox's CA.
    pub authority: bool,
    pub entries: Map<String, Value>,
    /// The user's own Secret, whose type and choice of entries are kept so that a wrong one still shows.
    shape: Option<Value>,
}

/// Requests for a route that names no host go to a name under `gatelab.test`.
pub(super) fn certificate_name(host: &str) -> String {
    if host == ANY_HOST { "*.gatelab.test".into() } else { host.into() }
}

impl Data {
    /// The object without its certificates and keys.
    pub fn plain(&self) -> Value {
        self.object(self.entries.clone())
    }

    pub fn render(&self, authority: &Authority) -> Result<Value> {
        let mut entries = self.entries.clone();
        if let Some(names) = &self.certificate {
            let names: Vec<String> = names.iter().filter(|name| name.is_ascii()).cloned().collect();
            let pair = authority.issue("gatelab stand-in", &names, Usage::Both)?;
            entries.extend([("tls.crt".into(), pair.certificate.into()), ("tls.key".into(), pair.key.into())]);
        }
        if self.authority {
            entries.insert("ca.crt".into(), authority.pair().certificate.as_str().into());
        }
        Ok(self.object(entries))
    }

    fn object(&self, mut entries: Map<String, Value>) -> Value {
        let ObjectKey { kind, namespace, name, .. } = &self.key;
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}});
        if kind == "ConfigMap" {
            object["data"] = entries.into();
            return object;
        }
        if self.certificate.is_some() {
            object["type"] = self.shape.as_ref().map_or("kubernetes.io/tls", |shape| shape.text("/type")).into();
        }
        if let Some(shape) = &self.shape {
            entries.retain(|name, _| {
                shape["data"].get(name).is_some() || name == "ca.crt" || *name == stand_in_key(&self.key)
            });
        }
        object["stringData"] = entries.into();
        object
    }

    /// Envoy Gateway's releases differ in how they treat these flaws, so the stand-in has them too.
    fn copy_flaws(&mut self, form: &Form) {
        if let Some(Value::String(users)) = self.entries.get_mut(".htpasswd") {
            if form.has(Flaw::OtherHash) {
                *users += "other:$2y$05$stand.in\n";
            }
            if form.has(Flaw::CarriageReturns) {
                *users = users.replace('\n', "\r\n");
            }
        }
    }

    /// Adds what the holder of a reference expects to find.
    fn provide(&mut self, reference: &Reference<'_>) {
        match reference.role {
            Role::Certificate | Role::ClientCertificate => {
                // The certificates of one listener may not share a name.
                let label: String = self.key.name.chars().filter(char::is_ascii_alphanumeric).take(63).collect();
                self.certificate.get_or_insert_with(|| [format!("{label}.stand-in.test")].into());
            }
            Role::Authority => self.authority = true,
            Role::ApiKeys => {
                self.entries.insert(stand_in_key(&self.key), stand_in_key(&self.key).into());
            }
            Role::Entry(name) => {
                let name = if name.is_empty() { reference.value.text("/key") } else { name };
                let content = match name {
                    ".htpasswd" => HTPASSWD,
                    "lua" => "function envoy_on_request(handle) end",
                    "jwks" => &credentials::jwks(),
                    _ => "stand-in",
                };
                self.entries.insert(name.into(), content.into());
            }
            _ => {}
        }
    }
}

impl Desired {
    pub(super) fn stand_in_data(&mut self) {
        for (mut data, made_up) in self.wanted_data().into_values() {
            let note = self.take_from_manifests(&mut data, made_up);
            if !data.key.name.starts_with("gatelab-") {
                self.findings.extend(note);
            }
            self.data.push(data);
        }
    }

    /// A made-up stand-in for each Secret and ConfigMap that is referred to, with the note that says so.
    fn wanted_data(&self) -> BTreeMap<ObjectKey, (Data, Finding)> {
        let mut hosts = self.certificate_hosts();
        let absent = self.manifests.absent();
        let mut all: BTreeMap<ObjectKey, (Data, Finding)> = BTreeMap::new();
        for (cause, holder) in self.values().enumerate() {
            for reference in references(holder) {
                let key = &reference.to;
                if (!key.is_core("Secret") && !key.is_core("ConfigMap")) || absent.contains(key) {
                    continue;
                }
                let (data, _) = all.entry(key.clone()).or_insert_with(|| {
                    let certificate = hosts.remove(key);
                    let data =
                        Data { key: key.clone(), certificate, authority: false, entries: Map::new(), shape: None };
                    let message = format!("the {} is not in the manifests, so one was made up", key.kind);
                    let remedy = "make sure that your cluster has it";
                    (data, self.note(cause, &reference.field, key, &message, remedy))
                });
                data.provide(&reference);
            }
        }
        all
    }

    /// Makes a stand-in resemble the user's own object, if there is one. Returns the note on what still differs.
    fn take_from_manifests(&self, data: &mut Data, made_up: Finding) -> Option<Finding> {
        let Some(given) = self.manifests.get(&data.key) else { return Some(made_up) };
        // An empty one is a placeholder that something in the cluster fills.
        let Some(entries) = given.value["data"].as_object().filter(|entries| !entries.is_empty()) else {
            return Some(made_up);
        };
        if data.key.kind == "Secret" {
            data.shape = Some(json!({"type": given.value["type"], "data": given.value["data"]}));
            data.copy_flaws(&Form::of(&given.value));
            let message = "a Secret's data is never used; its stand-in has the same entries, with made-up values";
            return Some(given.located(Finding::new(Code::StandIn, message, ""), "data"));
        }
        if data.authority {
            let message = "replaced by the sandbox's CA, which signs the stand-ins' certificates";
            return Some(given.located(Finding::new(Code::Adapted, message, NOT_COVERED), "data"));
        }
        let holds_key_set = data.entries.contains_key("jwks");
        data.entries = entries.clone();
        if holds_key_set {
            for entry in data.entries.values_mut() {
                if let Some(key_set) = with_stand_in_key(entry.text("")) {
                    *entry = key_set.into();
                }
            }
        }
        None
    }

    /// The names that listeners serve, by the first of each one's certificates.
    fn certificate_hosts(&self) -> HashMap<ObjectKey, BTreeSet<String>> {
        let topology = self.topology();
        let mut hosts: HashMap<ObjectKey, BTreeSet<String>> = HashMap::new();
        for attachment in topology.routes.iter().flat_map(|route| topology.attachments(route)) {
            let listener = &topology.listeners[attachment.listener];
            if let Some(first) = listener.spec.certificates().next() {
                let names = hosts.entry(first).or_default();
                names.extend(attachment.hosts.iter().map(|host| certificate_name(host)));
            }
        }
        hosts
    }
}
