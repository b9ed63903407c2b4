//! The backends and certificates that a scenario declares.

use std::collections::HashSet;

use itertools::Itertools;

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

/// The objects that the declarations so far will create, each as its kind, namespace and name.
#[derive(Default)]
struct TakenNames(HashSet<(&'static str, String, String)>);

impl TakenNames {
    fn claim(&mut self, kind: &'static str, namespace: &str, name: &str) -> Result<(), String> {
        if !self.0.insert((kind, namespace.to_owned(), name.to_owned())) {
            return Err(format!("there is already a {kind} {name} in {namespace}"));
        }
        Ok(())
    }
}

impl Reader {
    /// Reads `backends` and `certificates` into a script that has no steps yet.
    pub(super) fn declarations(&mut self, document: &Document, file: &format::Scenario) -> Result<Script> {
        let mut backends = Vec::new();
        let mut certificates = Vec::new();
        let mut authorities = Vec::new();
        let mut taken = TakenNames::default();
        for (name, backend) in &file.backends {
            let at = |message| document.error(&format!("backends.{name}"), format!("backend {name}: {message}"));
            let backend = self.backend(name, backend).map_err(at)?;
            taken.claim("Service", &backend.id.namespace, &backend.id.service).map_err(at)?;
            authorities.extend(backend.authority.clone());
            backends.push(backend);
        }
        for (name, certificate) in &file.certificates {
            let at =
                |message| document.error(&format!("certificates.{name}"), format!("certificate {name}: {message}"));
            if matches!(certificate.ca, Switch::On) {
                if !certificate.hosts.0.is_empty() || !matches!(certificate.client, Switch::Off) {
                    let message = "`ca: true` makes a CA, which takes no `hosts` or `client`; \
                                   to name the signer, write `ca: NAME`";
                    return Err(at(message.into()));
                }
                self.declared_namespace(certificate.namespace.as_deref()).map_err(at)?;
                authorities.extend(authority(Some(name)).map_err(at)?);
                continue;
            }
            let certificate = self.certificate(name, certificate).map_err(at)?;
            taken.claim("Secret", &certificate.namespace, &certificate.secret).map_err(at)?;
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
        check_subject_alt_names(&sans)?;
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
        check_subject_alt_names(&certificate.hosts.0)?;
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
    let ports = match &backend.ports {
        Some(_) if backend.port.is_some() || backend.protocol.is_some() => {
            return Err("`ports` cannot be combined with `port` or `protocol`".into());
        }
        Some(ports) => ports.iter().map(listed_port).collect(),
        None => {
            let protocol = backend.protocol.unwrap_or_default();
            let port = backend.port.unwrap_or(if protocol.uses_tls() { 443 } else { 80 });
            vec![BackendPort { name: protocol_name(protocol), port, protocol }]
        }
    };
    let are_valid = ports.iter().all(|port| port.port != 0 && is_label(&port.name));
    let names_differ = ports.iter().map(|port| &port.name).all_unique();
    let numbers_differ = ports.iter().map(|port| (port.port, port.protocol.transport())).all_unique();
    if ports.is_empty() || !are_valid || !names_differ || !numbers_differ {
        return Err(
            "each port needs a number from 1 to 65535 and a lower-case name, and no two ports may share either".into(),
        );
    }
    Ok(ports)
}

fn listed_port(port: &format::Port) -> BackendPort {
    let name = port.name.clone().unwrap_or_else(|| format!("{}-{}", protocol_name(port.protocol), port.port));
    BackendPort { name, port: port.port, protocol: port.protocol }
}

fn protocol_name(protocol: Protocol) -> String {
    format!("{protocol:?}").to_lowercase()
}

/// Checks the name of a CA. `None` stands for the sandbox's CA.
fn authority(name: Option<&String>) -> Result<Option<String>, String> {
    match name {
        Some(name) if name != CA_CONFIG_MAP => {
            check_object_name(name)?;
            Ok(Some(name.clone()))
        }
        _ => Ok(None),
    }
}

fn check_object_name(name: &str) -> Result<(), String> {
    if name.len() > 253 || !name.split('.').all(is_label) {
        return Err(format!("the name `{name}` may have only lower-case letters, digits, `-` and `.`"));
    }
    Ok(())
}

fn check_subject_alt_names(names: &[String]) -> Result<(), String> {
    match names.iter().find(|name| name.is_empty() || !name.chars().all(|c| c.is_ascii_graphic())) {
        Some(name) => Err(format!("`{name}` is not a host name or a URI")),
        None => Ok(()),
    }
}
