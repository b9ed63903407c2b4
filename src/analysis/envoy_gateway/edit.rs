//! An edit to one of the user's objects, with a record of each field that it changes and why.

use serde_json::{Value, json};
use url::Url;

use crate::model::k8s::field;
use crate::model::pki::CA_CONFIG_MAP;

/// The remedy of an `adapted` note.
pub const NOT_COVERED: &str = "test the original by other means if you rely on it; it was only validated";

/// The proxy's own loopback, where nothing listens on the usual ports.
pub const NOWHERE: &str = "localhost";

pub struct Edit {
    pub value: Value,
    pub changes: Vec<Change>,
    /// The sandbox has gatelab's own stand-in servers, with names and trust to go with them.
    pub stubs: bool,
}

#[derive(Clone)]
pub struct Change {
    pub field: String,
    pub reason: String,
    pub remedy: &'static str,
}

/// A copy of an object without one field.
pub fn without(value: &Value, key: &str) -> Value {
    let mut value = value.clone();
    field::remove(&mut value, key);
    value
}

/// A copy of an object with a merge patch applied, or `None` if it is no object.
pub fn merged(value: &Value, patch: Value) -> Option<Value> {
    if !value.is_object() {
        return None;
    }
    let mut value = value.clone();
    json_patch::merge(&mut value, &patch);
    Some(value)
}

impl Edit {
    pub fn new(value: Value, stubs: bool) -> Self {
        Self { value, changes: Vec::new(), stubs }
    }

    pub fn note(&mut self, field: &str, reason: &str, remedy: &'static str) {
        self.changes.push(Change { field: field.into(), reason: reason.into(), remedy });
    }

    /// `change` gives a field's new value, null to remove it, or `None` to leave it.
    pub fn replace(&mut self, pattern: &str, why: &str, change: impl Fn(&Value) -> Option<Value>) {
        let fields = field::each(&self.value, pattern).into_iter();
        let changed = fields.filter_map(|(path, old)| Some((path, change(old).filter(|new| new != old)?)));
        let changed: Vec<(String, Value)> = changed.collect();
        for (path, _) in &changed {
            self.note(path, why, NOT_COVERED);
        }
        // Backwards, so that removing an item does not move those still to come.
        for (path, new) in changed.into_iter().rev() {
            match field::get_mut(&mut self.value, &path) {
                Some(old) if !new.is_null() => *old = new,
                _ => field::remove(&mut self.value, &path),
            }
        }
    }

    pub fn remove_if(&mut self, pattern: &str, why: &str, test: impl Fn(&Value) -> bool) {
        self.replace(pattern, why, |value| test(value).then_some(Value::Null));
    }

    pub fn remove(&mut self, pattern: &str, why: &str) {
        self.remove_if(pattern, why, |_| true);
    }

    /// Changes the host of a URL that would lead outside. With stubs a host name stays, since the sandbox resolves it
    /// to a stand-in.
    pub fn confine_url(&mut self, pattern: &str) {
        let stubs = self.stubs;
        let host = if stubs { "stand-in.gatelab.test" } else { NOWHERE };
        self.replace(pattern, &format!("its host is changed to {host}, so that nothing outside is called"), |text| {
            let mut url = Url::parse(text.as_str()?).ok()?;
            if stubs && url.domain().is_some_and(|name| name != NOWHERE) {
                return None;
            }
            url.set_host(Some(host)).ok()?;
            Some(url.as_str().into())
        });
    }

    /// Replaces a host name that would lead outside.
    pub fn confine_host(&mut self, pattern: &str, host: &str) {
        self.replace(pattern, &format!("changed to {host}, so that nothing outside is called"), |_| Some(host.into()));
    }

    /// Raises the numbers at `pattern` that are above zero to `least`.
    pub fn raise(&mut self, pattern: &str, least: u64) {
        self.replace(pattern, "raised", |number| (1..least).contains(&number.as_u64()?).then(|| least.into()));
    }

    /// Without stubs, a stand-in backend cannot be reached through its Service's cluster IP.
    pub fn route_to_endpoints(&mut self) {
        if !self.stubs {
            let why = "removed: stand-in backends are reached by their endpoints";
            self.remove_if("spec.routingType", why, |routing_type| routing_type == "Service");
        }
    }

    /// Has TLS settings trust the sandbox's CA in place of the system trust store, since no public CA signs a stand-in.
    /// With stubs nothing has to change, because the proxies' system trust store then holds the sandbox's CA.
    pub fn trust(&mut self, pattern: &str) {
        if self.stubs {
            return;
        }
        let why = "the system trust store is replaced by the sandbox's CA, which signs the stand-in's certificate";
        self.replace(pattern, why, |tls| {
            if tls["wellKnownCACertificates"] != "System" {
                return None;
            }
            let sandbox_ca = json!([{"group": "", "kind": "ConfigMap", "name": CA_CONFIG_MAP}]);
            merged(tls, json!({"wellKnownCACertificates": null, "caCertificateRefs": sandbox_ca}))
        });
    }
}
