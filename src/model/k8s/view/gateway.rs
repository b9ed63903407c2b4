//! Gateways and their listeners.

use serde_json::Value;

use crate::model::k8s::reference::{self, Role};
use crate::model::k8s::{Object, ObjectKey, field};

/// The host name of a listener or route that names none.
pub const ANY_HOST: &str = "*";

#[derive(Clone, Copy)]
pub struct Gateway<'a>(pub &'a Value);

impl<'a> Gateway<'a> {
    pub fn class_name(self) -> Option<&'a str> {
        self.0["spec"]["gatewayClassName"].as_str()
    }

    pub fn class_key(self) -> ObjectKey {
        reference::class_key(self.class_name().unwrap_or_default())
    }

    /// How it validates client certificates on a port, or null. An entry for the port replaces the default.
    pub fn client_validation(self, port: u16) -> &'a Value {
        let frontend = &self.0["spec"]["tls"]["frontend"];
        match frontend.items("/perPort").iter().find(|entry| entry["port"] == port) {
            Some(entry) => &entry["tls"]["validation"],
            None => &frontend["default"]["validation"],
        }
    }
}

/// One entry of the `listeners` of a Gateway or a ListenerSet.
#[derive(Clone, Copy)]
pub struct Listener<'a> {
    pub value: &'a Value,
    owner: &'a Value,
    index: usize,
}

impl<'a> Listener<'a> {
    pub fn all_of(owner: &'a Value) -> impl Iterator<Item = Self> {
        owner.items("/spec/listeners").iter().enumerate().map(move |(index, value)| Self { value, owner, index })
    }

    pub fn field(self) -> String {
        format!("spec.listeners[{}]", self.index)
    }

    pub fn name(self) -> &'a str {
        self.value.text("/name")
    }

    pub fn port(self) -> Option<u16> {
        field::port(&self.value["port"])
    }

    pub fn protocol(self) -> &'a str {
        self.value.text("/protocol")
    }

    pub fn hostname(self) -> &'a str {
        self.value["hostname"].as_str().unwrap_or(ANY_HOST)
    }

    /// By default a listener terminates TLS.
    pub fn passes_tls_through(self) -> bool {
        self.value.text("/tls/mode") == "Passthrough"
    }

    pub fn certificates(self) -> impl Iterator<Item = ObjectKey> {
        let references = self.value.items("/tls/certificateRefs").iter();
        references.map(move |certificate| reference::resolve(self.owner, certificate, Role::Certificate))
    }

    /// The rule for the namespaces from which routes may attach, or null.
    pub fn allowed_namespaces(self) -> &'a Value {
        &self.value["allowedRoutes"]["namespaces"]
    }

    /// By default a listener allows every kind of route that its protocol can carry.
    pub fn allows_kind(self, kind: &str) -> bool {
        let protocol = self.protocol();
        let can_carry = match kind {
            "HTTPRoute" | "GRPCRoute" => matches!(protocol, "HTTP" | "HTTPS"),
            "TLSRoute" => protocol == "TLS",
            "TCPRoute" => protocol == "TCP" || (protocol == "TLS" && !self.passes_tls_through()),
            _ => protocol == "UDP",
        };
        let listed = self.value.items("/allowedRoutes/kinds");
        can_carry && (listed.is_empty() || listed.iter().any(|entry| entry.kind() == kind))
    }

    /// A `parentRef` with no `sectionName` and no `port` names every listener.
    pub fn is_named_by(self, parent_ref: &Value) -> bool {
        let fits = |wanted: &Value, own: &Value| wanted.is_null() || wanted == own;
        fits(&parent_ref["sectionName"], &self.value["name"]) && fits(&parent_ref["port"], &self.value["port"])
    }
}
