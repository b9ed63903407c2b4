//! Issues the certificates that a scenario declares, and turns its declarations into things to create.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::declared::{Holder, Materials};
use super::model::{Action, Script};
use super::request::RequestStep;
use crate::model::backend::{Backend, Behavior};
use crate::model::credentials;
use crate::model::error::Result;
use crate::model::pki::{self, Authority, Usage};

/// The ConfigMap that holds the stand-in issuer's key set, under `jwks`.
const JWKS_CONFIG_MAP: &str = "gatelab-jwks";

impl Script {
    /// The namespace and name of the Secret that holds a step's client certificate.
    pub fn client_secret(&self, step: &RequestStep) -> Option<(&str, &str)> {
        let name = step.client.as_ref()?.name();
        let certificate = self.certificates.iter().find(|certificate| certificate.name == name)?;
        Some((&certificate.namespace, &certificate.secret))
    }

    /// The backends that are declared with a behavior, each by its namespace and name.
    pub fn behaviors(&self) -> impl Iterator<Item = ((String, String), &Behavior)> {
        let backends = self.backends.iter().filter(|backend| backend.behavior != Behavior::default());
        backends.map(|backend| ((backend.id.namespace.clone(), backend.id.service.clone()), &backend.behavior))
    }

    /// Whether `name` occurs anywhere in an object that a step applies.
    pub fn mentions(&self, name: &str) -> bool {
        self.steps.iter().any(|step| match &step.action {
            Action::Apply(manifests) => manifests.iter().any(|manifest| manifest.value.to_string().contains(name)),
            _ => false,
        })
    }

    /// `sandbox` is the sandbox's CA, which signs every certificate that names no other CA.
    pub fn materials(&self, sandbox: &Authority) -> Result<Materials> {
        let own = self.authorities.iter().map(|name| Ok((name.as_str(), Authority::new(name)?)));
        let own: HashMap<&str, Authority> = own.collect::<Result<_>>()?;
        let signer = |name: &Option<String>| name.as_deref().map_or(sandbox, |name| &own[name]);
        let mut materials = Materials { authority: sandbox.pair().certificate.clone(), ..Materials::default() };

        for (name, authority) in own.iter().map(|(name, own)| (*name, own)).chain([(pki::CA_CONFIG_MAP, sandbox)]) {
            let data = json!({"ca.crt": authority.pair().certificate});
            materials.objects.extend(self.namespaces.iter().map(|namespace| config_map(namespace, name, &data)));
        }
        if self.mentions(JWKS_CONFIG_MAP) {
            let data = json!({"jwks": credentials::jwks()});
            materials
                .objects
                .extend(self.namespaces.iter().map(|namespace| config_map(namespace, JWKS_CONFIG_MAP, &data)));
        }
        for certificate in &self.certificates {
            let usage = match (&certificate.client, certificate.hosts.is_empty()) {
                (None, _) => Usage::Server,
                (Some(_), true) => Usage::Client,
                (Some(_), false) => Usage::Both,
            };
            let common_name = certificate.client.as_ref().unwrap_or(&certificate.name);
            let pair = signer(&certificate.authority).issue(common_name, &certificate.hosts, usage)?;
            materials.objects.push(pki::tls_secret(&certificate.namespace, &certificate.secret, &pair));
            materials.pairs.insert(Holder::Certificate(certificate.name.clone()), pair);
        }
        for backend in &self.backends {
            let id = &backend.id;
            let mut certificate = None;
            if backend.uses_tls() {
                let pair = signer(&backend.authority).issue(&id.service, &backend.sans, Usage::Server)?;
                materials.pairs.insert(Holder::Backend(id.name.clone()), pair.clone());
                certificate = Some(pair);
            }
            materials.backends.push(Backend {
                plain_paths: backend.plain_paths,
                labels: BTreeMap::new(),
                zones: Vec::new(),
                handed_over: Vec::new(),
                namespace: id.namespace.clone(),
                name: id.service.clone(),
                ports: backend.ports.clone(),
                replicas: id.replicas,
                certificate,
            });
        }
        Ok(materials)
    }
}

fn config_map(namespace: &str, name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": namespace}, "data": data})
}
