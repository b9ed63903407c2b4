//! Policies of every kind.

use serde_json::Value;

use crate::model::k8s::Object;
use crate::model::k8s::reference::{self, Reference, Role};

/// The keys of a policy's spec that say where it applies, and not what it does.
const ATTACHMENT: [&str; 5] = ["targetRef", "targetRefs", "targetSelectors", "mergeType", "type"];

#[derive(Clone, Copy)]
pub struct Policy<'a>(pub &'a Value);

impl<'a> Policy<'a> {
    /// The field of one of a policy's settings, such as `spec.jwt`.
    pub fn field_of(key: &str) -> String {
        format!("spec.{key}")
    }

    /// The keys of its spec that say what it does, in the order in which they are written. Some may be set to null.
    pub fn keys(self) -> impl Iterator<Item = &'a str> {
        let keys = self.0["spec"].as_object().into_iter().flat_map(|spec| spec.keys());
        keys.map(String::as_str).filter(|key| !ATTACHMENT.contains(key))
    }

    /// The value of a setting, or null.
    pub fn setting(self, key: &str) -> &'a Value {
        &self.0["spec"][key]
    }

    pub fn sets(self, key: &str) -> bool {
        !self.setting(key).is_null()
    }

    /// By default a policy replaces the one on its target's parent.
    pub fn merges_with_parent(self) -> bool {
        self.0["spec"]["mergeType"].as_str().is_some_and(|merge_type| merge_type != "Replace")
    }

    /// The objects that it names, each with the `sectionName`. An empty one stands for the whole object.
    pub fn targets(self) -> impl Iterator<Item = (Reference<'a>, &'a str)> {
        reference::with_role(self.0, Role::Target).map(|target| {
            let section = target.value.text("/sectionName");
            (target, section)
        })
    }
}
