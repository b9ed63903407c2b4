//! The smallest role with which a cluster can be read.

use serde_json::{Value, json};

use super::contents::LISTED;
use crate::model::k8s::CHECKED_GROUPS;

pub fn role(reads_secrets: bool) -> Value {
    let rule = |groups: &[&str], plurals: &[&str], verb: &str| json!({"apiGroups": groups, "resources": plurals, "verbs": [verb]});
    let mut rules = vec![rule(&CHECKED_GROUPS, &["*"], "list")];
    rules.extend(LISTED.map(|(group, plurals)| rule(&[group], plurals, "list")));
    rules.push(rule(&["apps"], &["deployments"], "list"));
    rules.push(rule(&["apiextensions.k8s.io"], &["customresourcedefinitions"], "get"));
    rules.push(rule(&[""], if reads_secrets { &["configmaps", "secrets"] } else { &["configmaps"] }, "get"));
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "gatelab-reader"}, "rules": rules})
}
