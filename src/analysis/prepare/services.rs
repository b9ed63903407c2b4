//! Stands in for backends, on the ports and with the protocols that their callers expect.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

use itertools::Itertools;
use serde_json::{Value, json};

use super::Desired;
use super::data::certificate_name;
use crate::analysis::envoy_gateway::{adapt, references};
use crate::model::backend::{BackendPort, Behavior, Protocol};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::reference::{self, Reference, Role, is_backend, key_of};
use crate::model::k8s::view::Policy;
use crate::model::k8s::{Manifest, Object, ObjectKey, field};

/// The port of the Service behind a Backend, which itself needs none.
const BACKEND_PORT: u16 = 80;

/// A stand-in server behind a Service.
#[derive(Clone, Debug, Default)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub ports: Vec<BackendPort>,
    /// The names that its certificate must hold.
    pub names: BTreeSet<String>,
    pub has_tls_policy: bool,
    /// It stands behind a Backend, whose endpoint gets its address.
    pub is_backend: bool,
    /// The names that proxies resolve to it.
    pub hosts: BTreeSet<String>,
    pub behavior: Behavior,
    pub is_authorizer: bool,
    pub is_processor: bool,
    /// Zero, unless a policy chooses among the replicas. One replica runs then.
    pub replicas: u32,
    /// The zone of each replica, if a policy goes by zones.
    pub zones: Vec<String>,
    /// The ports whose connections go to `serve`.
    pub handed_over: Vec<u16>,
    /// The `ports` of the user's own Service, if the API server may refuse them.
    pub doubtful_ports: Option<Value>,
}

/// The protocols that callers speak to one port.
#[derive(Clone, Copy, Default)]
struct Use {
    http: bool,
    http2: bool,
    tcp: bool,
    tls: bool,
    udp: bool,
}

impl Use {
    /// gRPC gets an HTTP/2 server: upstream's gRPC echo does not say who it is when called by a user's method.
    fn protocol(self) -> Protocol {
        let is_only_tcp = self.tcp && !self.http && !self.http2;
        if is_only_tcp {
            if self.tls { Protocol::Tls } else { Protocol::Tcp }
        } else if self.tls {
            Protocol::Https
        } else if self.http2 {
            Protocol::H2c
        } else {
            Protocol::Http
        }
    }

    fn add_caller(&mut self, kind: &str, role: Role) {
        match kind {
            "Backend" => {}
            "UDPRoute" => self.udp = true,
            "TCPRoute" | "TLSRoute" => self.tcp = true,
            _ if kind == "GRPCRoute" || role == Role::GrpcService => self.http2 = true,
            _ => self.http = true,
        }
    }
}

/// The port on which a reference calls a Service or a Backend. Any other reference has none.
fn called_port(reference: &Reference<'_>) -> Option<u16> {
    if !matches!(reference.role, Role::Backend | Role::HttpService | Role::GrpcService) {
        None
    } else if is_backend(&reference.to) {
        Some(BACKEND_PORT)
    } else if reference.to.is_core("Service") {
        field::port(&reference.value["port"])
    } else {
        None
    }
}

/// A Service's `ports`, unless each plainly has a number and a name of its own. A number that is still a variable, or that
/// a chart's defaults leave empty, says nothing of the Service that is deployed.
fn doubtful_ports(service: &Value) -> Option<Value> {
    let ports = service.items("/spec/ports");
    let protocol = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
    let is_plain = |port: &Value| {
        field::port(&port["port"]).is_some()
            && ["TCP", "UDP"].contains(&protocol(port).as_str())
            && (ports.len() == 1 || port["name"].is_string())
    };
    let are_plain = ports.iter().all(is_plain)
        && ports.iter().map(|port| &port["name"]).all_unique()
        && ports.iter().map(|port| (&port["port"], protocol(port))).all_unique();
    let judged = |port: &Value| json!({"name": port["name"], "port": port["port"], "protocol": port["protocol"]});
    (!are_plain && ports.iter().all(|port| port["port"].is_number())).then(|| ports.iter().map(judged).collect())
}

/// What the references to one Service or Backend expect of it.
#[derive(Default)]
struct Wanted {
    /// The index of the first object that refers to it, and the field in which that does.
    cause: usize,
    field: String,
    ports: BTreeMap<u16, Use>,
    names: BTreeSet<String>,
    /// The names of the ports that a BackendTLSPolicy covers. An empty one stands for all.
    secured: Vec<String>,
}

impl Desired {
    pub(super) fn stand_in_services(&mut self) {
        let wanted = self.wanted_services();
        let manifests = self.manifests.clone();
        let mut taken: HashSet<ObjectKey> = wanted.keys().cloned().collect();
        for (key, wanted) in wanted {
            let given = manifests.get(&key).map(|manifest| &manifest.value);
            if let Some(given) = given.filter(|service| service["spec"]["type"] == "ExternalName") {
                // Envoy Gateway does not follow the name, and an echo in its place would hide that.
                let spec = json!({"type": "ExternalName", "externalName": "stand-in.invalid", "ports": given["spec"]["ports"]});
                self.add(&key, spec, wanted.cause, &wanted.field);
                continue;
            }
            let mut service = Service {
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                names: wanted.names.clone(),
                has_tls_policy: !wanted.secured.is_empty(),
                ..Service::default()
            };

            if key.kind == "Service" {
                service.open_ports(given, &wanted);
                service.doubtful_ports = given.and_then(doubtful_ports);
                self.findings.extend(manifests.get(&key).and_then(|given| twins_with_two_targets(given, &wanted)));
            } else if self.stand_behind_backend(&key, &wanted, &mut service) {
                service.name = free_name(&key, &mut taken);
            } else {
                continue;
            }
            self.note_service(&key, &wanted, &service);
            self.services.insert(key, service);
        }
    }

    fn note_service(&mut self, key: &ObjectKey, wanted: &Wanted, service: &Service) {
        let ports =
            service.ports.iter().map(|port| port.port).filter(|port| wanted.ports.contains_key(port)).join(", ");
        let on = if key.kind == "Service" && !ports.is_empty() { format!(" on port {ports}") } else { String::new() };
        let (message, remedy) = match self.manifests.get(key) {
            Some(_) => (format!("an echo server answers for it{on}"), String::new()),
            None => (
                format!("the {} is not in the manifests, so an echo server answers for it{on}", key.kind),
                format!("add the {} to the manifests to check its name and ports too", key.kind),
            ),
        };
        self.findings.push(self.note(wanted.cause, &wanted.field, key, &message, &remedy));
    }

    fn wanted_services(&self) -> BTreeMap<ObjectKey, Wanted> {
        let topology = self.topology();
        let mut all: BTreeMap<ObjectKey, Wanted> = BTreeMap::new();
        for (cause, holder) in self.values().enumerate() {
            let attachments = topology.attachments(holder);
            let mut references = references(holder);
            // Even a Backend that nothing uses must not keep its addresses.
            let own_key = key_of(holder);
            if is_backend(&own_key) {
                references.push(Reference {
                    field: "spec".into(),
                    role: Role::Backend,
                    to: own_key,
                    value: &Value::Null,
                });
            }
            for reference in references.into_iter().filter(|reference| !self.kept_missing.contains(&reference.to)) {
                let Some(port) = called_port(&reference) else { continue };
                let first = Wanted { cause, field: reference.field, ..Wanted::default() };
                let wanted = all.entry(reference.to).or_insert(first);
                let usage = wanted.ports.entry(port).or_default();
                usage.add_caller(holder.kind(), reference.role);
                usage.tls |= attachments.iter().any(|it| topology.listeners[it.listener].spec.passes_tls_through());
                // Where nothing names the backend, Envoy expects its certificate to fit the request's host.
                let hosts = attachments.iter().flat_map(|attachment| &attachment.hosts).map(String::as_str);
                let rewritten = field::texts(holder, "spec.rules[].filters[].urlRewrite.hostname");
                wanted.names.extend(hosts.chain(rewritten).map(certificate_name));
            }
        }

        for policy in self.values().filter(|object| object.kind() == "BackendTLSPolicy") {
            for (target, section) in Policy(policy).targets() {
                let Some(wanted) = all.get_mut(&target.to) else { continue };
                wanted.secured.push(section.into());
                let names = ["hostname", "subjectAltNames[].hostname", "subjectAltNames[].uri"];
                let names = names.iter().flat_map(|name| field::texts(&policy["spec"]["validation"], name));
                wanted.names.extend(names.map(Into::into));
            }
        }
        all
    }

    /// The host names of a Backend's endpoints, if each endpoint has one and no other stand-in answers for it.
    fn free_hosts(&self, endpoints: &[Value]) -> Option<BTreeSet<String>> {
        let is_free = |host: &String| self.services.values().all(|other| !other.hosts.contains(host));
        endpoints.iter().map(|it| it["fqdn"]["hostname"].as_str().map(str::to_lowercase).filter(is_free)).collect()
    }

    /// Makes `service` answer for a Backend's endpoints. Returns false for a Backend that is left as it is.
    fn stand_behind_backend(&mut self, key: &ObjectKey, wanted: &Wanted, service: &mut Service) -> bool {
        let index = self.objects.get_index_of(key).unwrap_or_else(|| {
            self.add(key, json!({}), wanted.cause, &wanted.field);
            self.objects.len() - 1
        });
        let spec = &self.objects[index].value["spec"];
        let endpoints = spec.items("/endpoints");
        // The controller refuses a loopback address, and that verdict should show.
        let is_loopback =
            |endpoint: &Value| endpoint.text("/ip/address").parse().is_ok_and(|address: IpAddr| address.is_loopback());
        if !endpoints.is_empty() && endpoints.iter().all(is_loopback) {
            return false;
        }

        let mut usage = wanted.ports.get(&BACKEND_PORT).copied().unwrap_or_default();
        usage.tls |= !wanted.secured.is_empty() || field::has(spec, "tls");
        usage.http2 |= field::texts(spec, "appProtocols[]").any(|protocol| protocol.ends_with("/h2c"));
        let own_names = ["tls.sni", "endpoints[].hostname", "endpoints[].fqdn.hostname"];
        service.names.extend(own_names.iter().flat_map(|pattern| field::texts(spec, pattern)).map(Into::into));
        let protocol = if usage.udp { Protocol::Udp } else { usage.protocol() };
        let mut ports = BTreeSet::new();
        if self.stubs {
            service.hosts = self.free_hosts(endpoints).unwrap_or_default();
            ports.extend(
                endpoints.iter().filter_map(|it| field::port(&it["fqdn"]["port"]).or(field::port(&it["ip"]["port"]))),
            );
        }
        if ports.is_empty() {
            ports.insert(BACKEND_PORT);
        }
        for port in ports {
            service.ports.push(BackendPort { name: format!("port-{port}"), port, protocol });
        }

        service.is_backend = true;
        if service.hosts.is_empty() {
            // Only the stand-in servers' Services can be reached by their cluster IPs on every provider.
            let port = if self.stubs { service.ports[0].port } else { protocol.target_port() };
            self.adapt(index, |edit| adapt::redirect_backend(edit, port));
        }
        true
    }
}

/// A stand-in's TCP and UDP ports of one number have one target, which would hide that the Service's have two.
fn twins_with_two_targets(service: &Manifest, wanted: &Wanted) -> Option<Finding> {
    let ports = service.value.items("/spec/ports").iter().filter_map(|it| Some((field::port(&it["port"])?, it)));
    let targets = ports.map(|(port, it)| (port, field::port(it.get("targetPort").unwrap_or(&it["port"]))));
    let numbered = targets.filter(|(port, target)| target.is_some() && wanted.ports.contains_key(port));
    let port = numbered.unique().map(|(port, _)| port).duplicates().next()?;
    let message = format!(
        "the port {port} has one target for TCP and another for UDP, and Envoy Gateway sends both to the one that \
         is listed first. The stand-in answers both"
    );
    let finding = Finding::new(Code::StandIn, message, "give the two one targetPort, or a Service each");
    Some(service.located(finding.severity(Severity::Warning), "spec.ports"))
}

/// The `ports` of a Service that is not in the manifests. They get the names that BackendTLSPolicies use.
fn made_up_ports(wanted: &Wanted) -> Vec<Value> {
    let mut names = wanted.secured.iter().filter(|section| !section.is_empty());
    let mut ports = Vec::new();
    for (port, usage) in &wanted.ports {
        if !usage.udp || usage.tcp || usage.http {
            ports.push(json!({"name": names.next(), "port": port}));
        }
        if usage.udp {
            ports.push(json!({"name": format!("udp-{port}"), "port": port, "protocol": "UDP"}));
        }
    }
    ports
}

/// A name for the Service behind a Backend: one DNS label, which no other Service has.
fn free_name(backend: &ObjectKey, taken: &mut HashSet<ObjectKey>) -> String {
    let label: String =
        backend.name.chars().filter(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || *c == '-').take(48).collect();
    let own = (label == backend.name && label.starts_with(char::is_alphabetic)).then(|| label.clone());
    let mut candidates = own.into_iter().chain((1..).map(|number| format!("backend-{label}-{number}")));
    candidates.find(|name| taken.insert(reference::key("", "Service", &backend.namespace, name))).unwrap_or_default()
}

impl Service {
    /// The protocol of the port that a reference names.
    pub fn protocol(&self, reference: &Value) -> Option<Protocol> {
        let fits = |port: &&BackendPort| self.is_backend || reference["port"] == port.port;
        self.ports.iter().find(fits).map(|port| port.protocol)
    }

    pub fn key(&self) -> ObjectKey {
        reference::key("", "Service", &self.namespace, &self.name)
    }

    pub fn uses_tls(&self) -> bool {
        self.ports.iter().any(|port| port.protocol.uses_tls())
    }

    /// The user's own Service decides which ports there are, so that a route to any other fails as it would.
    fn open_ports(&mut self, given: Option<&Value>, wanted: &Wanted) {
        let ports = given.map_or_else(|| made_up_ports(wanted), |service| service.items("/spec/ports").to_vec());

        for entry in ports {
            let Some(port) = field::port(&entry["port"]) else { continue };
            let name = entry["name"].as_str().map_or_else(|| format!("port-{port}"), Into::into);
            let mut usage = wanted.ports.get(&port).copied().unwrap_or_default();
            usage.tls |= wanted.secured.iter().any(|section| section.is_empty() || *section == name);
            usage.http2 |= ["kubernetes.io/h2c", "grpc"].contains(&entry.text("/appProtocol")) && usage.http;
            if entry["protocol"] == "UDP" {
                self.ports.push(BackendPort { name, port, protocol: Protocol::Udp });
            } else if self.ports.iter().all(|known| known.port != port || known.protocol == Protocol::Udp) {
                self.ports.push(BackendPort { name, port, protocol: usage.protocol() });
            }
        }
        if self.ports.is_empty() {
            self.ports.push(BackendPort { name: "unused".into(), port: u16::MAX, protocol: Protocol::Http });
        }
    }
}
