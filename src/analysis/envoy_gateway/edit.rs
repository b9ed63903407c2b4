//! An edit to one of the user's objects, with a record of each field that it changes and why.

use serde_json::{Value, json};
use url::Url;

use crate::model::k8s::field;
use crate::model::pki::CA_CONFIG_MAP;

/// The remedy of an `adapted` note.
pub const NOT_COVERED: &str = "nothing to change; the original was validated, but its effect was not tested";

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
    let mut value = Some(value).filter(|value| value.is_object())?.clone();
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

    /// Keeps a URL whose host the sandbox can point at a stand-in, and gives any other a host that it can.
    pub fn url(&mut self, pattern: &str) {
        let (host, stubs) = (if self.stubs { "stand-in.gatelab.test" } else { NOWHERE }, self.stubs);
        self.replace(pattern, &format!("its host is changed to {host}, so that nothing outside is called"), |text| {
            let mut url = Url::parse(text.as_str()?).ok()?;
            let is_name = url.domain().is_some_and(|name| name != NOWHERE);
            url.set_host(Some(host)).ok().filter(|()| !(stubs && is_name)).map(|()| url.as_str().into())
        });
    }

    /// Raises the numbers at `pattern` that are above zero to `least`.
    pub fn raise(&mut self, pattern: &str, least: u64) {
        self.replace(pattern, "raised", |number| {
            number.as_u64().filter(|it| (1..least).contains(it)).map(|_| least.into())
        });
    }

    pub fn outside(&mut self, pattern: &str, inside: &str) {
        self.replace(pattern, &format!("changed to {inside}, so that nothing outside is called"), |_| {
            Some(inside.into())
        });
    }

    pub fn routing(&mut self) {
        let (why, stubs) = ("removed: stand-in backends are reached by their endpoints", self.stubs);
        self.remove_if("spec.routingType", why, |kind| kind == "Service" && !stubs);
    }

    /// No public authority vouches for a stand-in. With stubs, the sandbox's passes for the system's instead.
    pub fn trust(&mut self, pattern: &str) {
        if self.stubs {
            return;
        }
        self.replace(
            pattern,
            "the system's authorities are replaced by the sandbox's, which signs the stand-in",
            |tls| {
                let authority = json!([{"group": "", "kind": "ConfigMap", "name": CA_CONFIG_MAP}]);
                let patch = json!({"wellKnownCACertificates": null, "caCertificateRefs": authority});
                merged(tls, patch).filter(|_| tls["wellKnownCACertificates"] == "System")
            },
        );
    }
}
