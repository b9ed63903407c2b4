//! The backends and certificates that a scenario declares.

use std::collections::HashSet;

use super::{Reader, stand_ins};
use crate::model::backend::{BackendPort, Protocol};
use crate::model::error::Result;
use crate::model::pki::CA_CONFIG_MAP;
use crate::model::yaml::Document;
use crate::scenario::declared::{Backend, BackendRef, Certificate};
use crate::scenario::format::{self, Switch};
use crate::scenario::model::Script;
use crate::scenario::namespaces::is_label;

const MAX_REPLICAS: u32 = 20;

impl Reader {
    /// A script that has no steps yet.
    pub(super) fn declarations(&mut self, document: &Document, file: &format::Scenario) -> Result<Script> {
        let (mut backends, mut certificates, mut authorities) = (Vec::new(), Vec::new(), Vec::new());
        let mut taken = HashSet::new();
        let mut claim = |kind: &'static str, namespace: &str, name: &str| match taken.insert((
            kind,
            namespace.to_owned(),
            name.to_owned(),
        )) {
            true => Ok(()),
            false => Err(format!("there is already a {kind} {name} in {namespace}")),
        };
        for (name, backend) in &file.backends {
            let at = |message| document.error(&format!("backends.{name}"), format!("backend {name}: {message}"));
            let backend = self.backend(name, backend).map_err(at)?;
            claim("Service", &backend.id.namespace, &backend.id.service).map_err(at)?;
            authorities.extend(backend.authority.clone());
            backends.push(backend);
        }
        for (name, certificate) in &file.certificates {
            let at =
                |message| document.error(&format!("certificates.{name}"), format!("certificate {name}: {message}"));
            if matches!(certificate.ca, Switch::On) {
                if !certificate.hosts.0.is_empty() || !matches!(certificate.client, Switch::Off) {
                    return Err(at("`ca: true` makes an authority, which takes no `hosts` or `client`; to name the signer, write `ca: NAME`".into()));
                }
                self.declared_namespace(certificate.namespace.as_deref()).map_err(at)?;
                authorities.extend(authority(Some(name)).map_err(at)?);
                continue;
            }
            let certificate = self.certificate(name, certificate).map_err(at)?;
            claim("Secret", &certificate.namespace, &certificate.secret).map_err(at)?;
            authorities.extend(certificate.authority.clone());
            certificates.push(certificate);
        }
        authorities.sort();
        authorities.dedup();
        Ok(Script { backends, certificates, authorities, ..Script::default() })
    }

    fn declared_namespace(&mut self, typed: Option<&str>) -> Result<String, String> {
        match typed {
            None => Ok(self.namespaces.main.clone()),
            Some(name) if self.namespaces.owns(name) => Ok(name.into()),
            Some(alias) if is_label(alias) => Ok(self.namespaces.add(alias)),
            Some(other) => Err(format!("the namespace `{other}` may have only lower-case letters, digits and `-`")),
        }
    }

    fn backend(&mut self, name: &str, backend: &format::Backend) -> Result<Backend, String> {
        let service = backend.service.as_deref().unwrap_or(name);
        if !is_label(service) || service.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(
                "a Service's name starts with a letter, and has at most 63 lower-case letters, digits and `-`".into()
            );
        }
        let replicas = backend.replicas.unwrap_or(1);
        if !(1..=MAX_REPLICAS).contains(&replicas) {
            return Err(format!("`replicas` goes from 1 to {MAX_REPLICAS}"));
        }
        let namespace = self.declared_namespace(backend.namespace.as_deref())?;
        let mut sans: Vec<String> = backend.hostname.iter().chain(&backend.sans.0).cloned().collect();
        check_names(&sans)?;
        let describes_certificate = !sans.is_empty() || backend.ca.is_some();
        if sans.is_empty() {
            let domains = ["", ".svc", ".svc.cluster.local"].map(|domain| format!("{service}.{namespace}{domain}"));
            sans = std::iter::once(service.to_owned()).chain(domains).collect();
        }
        let id = BackendRef { name: name.into(), namespace, service: service.into(), replicas };
        let behavior = backend.behavior.as_ref().map(stand_ins::behavior).transpose()?.unwrap_or_default();
        let backend = Backend {
            id,
            ports: ports(backend)?,
            sans,
            behavior,
            plain_paths: backend.plain_paths,
            authority: authority(backend.ca.as_ref())?,
        };
        if describes_certificate && !backend.uses_tls() {
            return Err(
                "`hostname`, `sans` and `ca` describe a certificate, so they need protocol https, grpcs or tls".into(),
            );
        }
        Ok(backend)
    }

    fn certificate(&mut self, name: &str, certificate: &format::Certificate) -> Result<Certificate, String> {
        let secret = certificate.secret.as_deref().unwrap_or(name);
        check_object_name(secret)?;
        check_names(&certificate.hosts.0)?;
        let client = match &certificate.client {
            Switch::Off if certificate.hosts.0.is_empty() => return Err("it needs `hosts`, or `client: true`".into()),
            Switch::Off => None,
            Switch::On => Some(name.to_owned()),
            Switch::Named(common_name) => Some(common_name.clone()),
        };
        let signer = if let Switch::Named(signer) = &certificate.ca { Some(signer) } else { None };
        Ok(Certificate {
            name: name.into(),
            namespace: self.declared_namespace(certificate.namespace.as_deref())?,
            secret: secret.into(),
            hosts: certificate.hosts.0.clone(),
            client,
            authority: authority(signer)?,
        })
    }
}

fn ports(backend: &format::Backend) -> Result<Vec<BackendPort>, String> {
    let word = |protocol: Protocol| format!("{protocol:?}").to_lowercase();
    let ports = match &backend.ports {
        Some(_) if backend.port.is_some() || backend.protocol.is_some() => {
            return Err("`ports` stands in place of `port` and `protocol`".into());
        }
        Some(ports) => {
            let name =
                |port: &format::Port| port.name.clone().unwrap_or(format!("{}-{}", word(port.protocol), port.port));
            ports
                .iter()
                .map(|port| BackendPort { name: name(port), port: port.port, protocol: port.protocol })
                .collect()
        }
        None => {
            let protocol = backend.protocol.unwrap_or_default();
            let port = backend.port.unwrap_or(if protocol.uses_tls() { 443 } else { 80 });
            vec![BackendPort { name: word(protocol), port, protocol }]
        }
    };
    let (mut names, mut numbers) = (HashSet::new(), HashSet::from([(0, "TCP"), (0, "UDP")]));
    if ports.is_empty()
        || !ports.iter().all(|port| {
            is_label(&port.name) && names.insert(&port.name) && numbers.insert((port.port, port.protocol.transport()))
        })
    {
        return Err("each port needs a number from 1 to 65535 and a lower-case name, both its own".into());
    }
    Ok(ports)
}

/// `None` is the sandbox's authority.
fn authority(name: Option<&String>) -> Result<Option<String>, String> {
    let name = name.filter(|name| *name != CA_CONFIG_MAP);
    name.map(|name| check_object_name(name).map(|()| name.clone())).transpose()
}

fn check_object_name(name: &str) -> Result<(), String> {
    match name.len() <= 253 && name.split('.').all(is_label) {
        true => Ok(()),
        false => Err(format!("the name `{name}` may have only lower-case letters, digits, `-` and `.`")),
    }
}

fn check_names(names: &[String]) -> Result<(), String> {
    match names.iter().find(|name| name.is_empty() || !name.chars().all(|c| c.is_ascii_graphic())) {
        Some(name) => Err(format!("`{name}` is not a host name or a URI")),
        None => Ok(()),
    }
}
