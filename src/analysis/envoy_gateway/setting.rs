//! The settings of policies that apply to one rule of a route. `precedence` works out which those are.

use std::borrow::Cow;

use serde_json::Value;

use super::feature::Feature;
use crate::model::k8s::Object;

/// One key of a policy that is in force.
pub struct Setting<'a> {
    pub policy: &'a Value,
    pub key: &'a str,
    /// Merged with the parent policy's, where the policy asks for that.
    pub value: Cow<'a, Value>,
    /// The parent policy, if it has a value for the key that this one was merged with.
    pub parent: Option<&'a Value>,
    pub feature: &'static dyn Feature,
}

/// The policies that apply to one rule on one listener.
#[derive(Default)]
pub struct InForce<'a> {
    pub settings: Vec<Setting<'a>>,
    /// Every policy that is attached, in force or not.
    pub attached: Vec<&'a Value>,
    pub overrides: Vec<Override<'a>>,
}

/// A policy that takes away part of another.
pub struct Override<'a> {
    pub by: &'a Value,
    pub of: &'a Value,
    /// The keys of the other's spec that no longer hold.
    pub lost_keys: Vec<&'a str>,
    /// The other's lists that a merge replaced, such as `jwt.providers`.
    pub replaced_lists: Vec<&'static str>,
}

impl Override<'_> {
    /// The lost keys, and then the replaced lists.
    pub fn lost(&self) -> Vec<&str> {
        self.lost_keys.iter().chain(&self.replaced_lists).copied().collect()
    }
}

impl InForce<'_> {
    /// The value of a setting, or null.
    pub fn get(&self, kind: &str, key: &str) -> &Value {
        let found = self.settings.iter().find(|setting| setting.policy.kind() == kind && setting.key == key);
        found.map_or(&Value::Null, |setting| &setting.value)
    }
}
