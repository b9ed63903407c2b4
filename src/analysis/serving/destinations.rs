//! Where the connections go that a stand-in hands over to `serve`.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::analysis::envoy_gateway::references;
use crate::analysis::prepare::{Desired, Service};
use crate::model::backend::{BackendPort, Behavior, Protocol};
use crate::model::error::{Error, Result};
use crate::model::k8s::{ObjectKey, field};
use crate::model::mapping::{Mapping, Program, ServicePort};

/// How many names an error offers.
const NEAREST: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Program(Program),
    /// The login provider, which Envoy asks for tokens and key sets at these paths.
    Provider(Behavior),
}

/// By the stand-in's Service, and its port.
#[derive(Clone, Debug, Default)]
pub struct Destinations(BTreeMap<(ObjectKey, u16), Destination>);

impl Destinations {
    /// Also returns an error for each mapping that names nothing. Of two mappings for one port, the later holds.
    pub fn new(desired: &Desired, mappings: &[Mapping]) -> (Self, Vec<Error>) {
        let mut all = BTreeMap::new();
        for service in desired.services.values() {
            if !service.behavior.jwks_paths.is_empty() || !service.behavior.token_paths.is_empty() {
                let provider = Destination::Provider(service.behavior.clone());
                all.extend(service.ports.iter().map(|port| ((service.key(), port.port), provider.clone())));
            }
        }
        let mut errors = Vec::new();
        for Mapping { service, program, at } in mappings {
            match find_ports(desired, service) {
                Ok(ports) => all.extend(ports.into_iter().map(|port| (port, Destination::Program(program.clone())))),
                Err(error) => {
                    let place = at.as_ref().map_or(format!("--to {service}"), ToString::to_string);
                    errors.push(Error { message: format!("{place}: {}", error.message), ..error });
                }
            }
        }
        (Self(all), errors)
    }

    pub fn get(&self, service: &ObjectKey, port: u16) -> Option<&Destination> {
        self.0.get(&(service.clone(), port))
    }

    pub(super) fn ports_of(&self, service: &Service) -> Vec<u16> {
        let key = service.key();
        service.ports.iter().map(|port| port.port).filter(|port| self.get(&key, *port).is_some()).unique().collect()
    }
}

fn find_service<'d>(desired: &'d Desired, named: &ServicePort) -> Result<(&'d ObjectKey, &'d Service)> {
    let ServicePort { namespace, name, .. } = named;
    let full_name = |key: &ObjectKey| format!("{}/{}", key.namespace, key.name);
    let fits = |key: &ObjectKey| key.name == *name && namespace.as_ref().is_none_or(|it| *it == key.namespace);
    let found: Vec<_> = desired.services.iter().filter(|(key, _)| fits(key)).collect();
    let names: BTreeSet<String> = found.iter().map(|(key, _)| full_name(key)).collect();
    if names.len() > 1 {
        let error = Error::input(format!("several namespaces have a Service {name}"));
        return Err(error.help(format!("write one of {}", names.iter().join(", "))));
    }
    found.into_iter().next().ok_or_else(|| {
        // The stand-ins for bare host names are no Services of the user's.
        let own = desired.services.keys().filter(|key| key.namespace != crate::analysis::prepare::STAND_IN);
        let nearest =
            own.sorted_by_key(|key| strsim::osa_distance(&key.name, name)).take(NEAREST).map(full_name).join(", ");
        let error =
            Error::input(format!("no route or policy uses a Service {}", ServicePort { port: None, ..named.clone() }));
        if nearest.is_empty() { error } else { error.help(format!("the nearest names: {nearest}")) }
    })
}

fn find_ports(desired: &Desired, named: &ServicePort) -> Result<Vec<(ObjectKey, u16)>> {
    let (key, service) = find_service(desired, named)?;
    let over_tcp: Vec<&BackendPort> = service.ports.iter().filter(|port| port.protocol != Protocol::Udp).collect();
    let to_it = desired.values().flat_map(references).filter(|reference| reference.to == *key);
    let used: BTreeSet<u16> = to_it.filter_map(|reference| field::port(&reference.value["port"])).collect();
    let is_meant = |port: &&&BackendPort| match &named.port {
        Some(wanted) => port.name == *wanted || port.port.to_string() == *wanted,
        None => service.is_backend || used.contains(&port.port),
    };
    let meant: Vec<u16> = over_tcp.iter().filter(is_meant).map(|port| port.port).collect();
    let problem = match (&named.port, meant.len()) {
        (_, 1) => None,
        (None, 2..) if service.is_backend => None,
        (Some(port), _) => Some(format!("{key} has no TCP port {port}")),
        (None, 0) => Some(format!("no route uses a TCP port of {key}")),
        (None, _) => Some(format!("several ports of {key} are in use")),
    };
    let Some(problem) = problem else { return Ok(meant.into_iter().map(|port| (service.key(), port)).collect()) };
    match over_tcp.iter().map(|port| format!("{}:{}", key.name, port.port)).join(", ") {
        choices if choices.is_empty() => Err(Error::input(problem)),
        choices => Err(Error::input(problem).help(format!("write one of {choices}"))),
    }
}
