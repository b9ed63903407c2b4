//! Which fields decide who gets through. An edit to one of them that `diff` cannot test may open something.

use std::collections::HashSet;

use serde_json::Value;

use super::{policies, references};
use crate::model::k8s::{Object, ObjectKey, field};

/// The keys that make a field access control, beside the features of a SecurityPolicy that say so themselves.
const KEYS: [&str; 5] = ["clientValidation", "clientIPDetection", "frontend", "frontendValidation", "externalAuth"];

/// The keys below those that only tune how quickly or how often something happens.
const TUNING: [&str; 6] =
    ["timeout", "backendSettings", "cacheDuration", "defaultTokenTTL", "defaultRefreshTokenTTL", "csrfTokenTTL"];

/// `path` is a field of an object of this kind, such as `spec.jwt.providers[0].issuer`.
pub fn is_field(kind: &str, path: &str) -> bool {
    let keys: Vec<&str> = path.split(['.', '[']).collect();
    let is_feature = keys.get(1).is_some_and(|key| policies::find(kind, key).is_access_control());
    (is_feature || keys.iter().any(|key| KEYS.contains(key))) && !keys.iter().any(|key| TUNING.contains(key))
}

/// Whether a value that stands at `path` is access control, or has any in it.
pub fn is_within(kind: &str, path: &str, value: &Value) -> bool {
    is_field(kind, path)
        || match value {
            Value::Object(map) => map.iter().any(|(key, value)| is_within(kind, &field::join(path, key), value)),
            Value::Array(items) => items.iter().any(|item| is_within(kind, path, item)),
            _ => false,
        }
}

pub fn is_set_by(object: &Value) -> bool {
    is_within(object.kind(), "spec", &object["spec"])
}

/// The Secrets, ConfigMaps and servers that access control relies on.
pub fn dependencies<'a>(objects: impl Iterator<Item = &'a Value>) -> HashSet<ObjectKey> {
    let mut keys = HashSet::new();
    for object in objects {
        keys.extend(references(object).into_iter().filter(|it| is_field(object.kind(), &it.field)).map(|it| it.to));
    }
    keys
}
