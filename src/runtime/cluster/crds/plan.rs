//! What installing a bundle on a cluster that is in use would do, found with reads and dry runs alone.

use std::collections::BTreeSet;

use serde_json::Value;

use super::installed::{CHANNEL_ANNOTATION, VERSION_ANNOTATION};
use super::{defined_kind, dry_run, policy, served_versions, storage_version};
use crate::model::error::Result;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{Object, ObjectRef, is_crd};
use crate::model::stack::Stack;
use crate::runtime::cluster::{Cluster, FIELD_MANAGER};

#[derive(Debug, Default)]
pub struct Plan {
    /// One for each object that the server would take.
    pub steps: Vec<Step>,
    /// The refusals, and the fields in use that would be pruned.
    pub obstacles: Vec<Finding>,
}

#[derive(Debug)]
pub struct Step {
    pub object: ObjectRef,
    pub action: Action,
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Add,
    Change,
    Keep,
}

pub async fn plan(cluster: &Cluster, objects: &[Value], stack: &Stack) -> Result<Plan> {
    policy::catch_up(cluster).await?;
    let (taken, obstacles) = dry_run(cluster, objects, stack).await?;
    let mut plan = Plan { obstacles, ..Plan::default() };
    for new in &taken {
        let object = ObjectRef::of(new);
        let (action, details) = match cluster.get(&object).await? {
            None if is_crd(new) => (Action::Add, vec![served_versions(new).join(", ")]),
            None => (Action::Add, Vec::new()),
            Some(old) => {
                if is_crd(new) && old["spec"] != new["spec"] {
                    plan.obstacles.extend(pruned_in_use(cluster, &old, new).await?);
                }
                let details = differences(&old, new);
                (if details.is_empty() { Action::Keep } else { Action::Change }, details)
            }
        };
        plan.steps.push(Step { object, action, details });
    }
    Ok(plan)
}

fn differences(old: &Value, new: &Value) -> Vec<String> {
    let mut details = Vec::new();
    for key in [VERSION_ANNOTATION, CHANNEL_ANNOTATION] {
        let before = old["metadata"]["annotations"][key].as_str().unwrap_or("none");
        let after = new["metadata"]["annotations"][key].as_str().unwrap_or("none");
        if before != after {
            details.push(format!("{before} -> {after}"));
        }
    }

    let old_versions = BTreeSet::from_iter(served_versions(old));
    let new_versions = BTreeSet::from_iter(served_versions(new));
    details.extend(new_versions.difference(&old_versions).map(|version| format!("serves {version}")));
    details.extend(old_versions.difference(&new_versions).map(|version| format!("stops serving {version}")));

    let old_fields = stored_fields(old);
    let new_fields = stored_fields(new);
    let added = new_fields.difference(&old_fields).count();
    let removed = old_fields.difference(&new_fields).count();
    for (count, verb) in [(added, "added"), (removed, "removed")] {
        if count > 0 {
            details.push(format!("{count} field{} {verb}", if count == 1 { "" } else { "s" }));
        }
    }

    let differs = |pointer| old.pointer(pointer) != new.pointer(pointer);
    if details.is_empty() && ["/spec", "/metadata/annotations", "/metadata/labels"].into_iter().any(differs) {
        details.push("rules, descriptions or metadata".into());
    }
    if !old.items("/metadata/managedFields").iter().any(|entry| entry["manager"] == FIELD_MANAGER) {
        details.push(format!("{FIELD_MANAGER} becomes a field manager"));
    }
    details
}

fn schema<'a>(crd: &'a Value, version: &str) -> &'a Value {
    let entry = crd.items("/spec/versions").iter().find(|entry| entry["name"] == version);
    entry.map_or(&Value::Null, |entry| &entry["schema"]["openAPIV3Schema"])
}

/// The path of every field in the schema of a CRD's storage version.
fn stored_fields(crd: &Value) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    field_paths(schema(crd, storage_version(crd)), "", &mut paths);
    paths
}

fn field_paths(schema: &Value, path: &str, paths: &mut BTreeSet<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        field_paths(field, &path, paths);
        paths.insert(path);
    }
    if schema["items"].is_object() {
        field_paths(&schema["items"], path, paths);
    }
}

/// Every write passes through the storage version's schema, so that one decides what an object keeps.
async fn pruned_in_use(cluster: &Cluster, old: &Value, new: &Value) -> Result<Vec<Finding>> {
    let served = served_versions(old);
    let Some(version) = served.iter().find(|version| **version == storage_version(old)).or(served.first()) else {
        return Ok(Vec::new());
    };
    let api_version = format!("{}/{version}", old.text("/spec/group"));
    let schema = &schema(new, storage_version(new))["properties"]["spec"];
    let mut findings = Vec::new();
    for object in cluster.list(&api_version, defined_kind(old), "", "").await? {
        for field in unknown_fields(&object["spec"], schema, "spec") {
            let message = format!("the new CRD has no {field}, so the field would vanish from this object");
            let remedy = "take the field out of the object first, or install a release and channel that has it";
            let finding = Finding::new(Code::FieldPruned, message, remedy);
            findings.push(finding.object(&ObjectRef::of(&object)).field(field));
        }
    }
    Ok(findings)
}

/// The fields that the API server prunes from `value` under a structural schema.
fn unknown_fields(value: &Value, schema: &Value, path: &str) -> Vec<String> {
    let keeps_unknown =
        schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true;
    let mut unknown = Vec::new();
    match value {
        Value::Array(_) if keeps_unknown && schema["items"].is_null() => {}
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                unknown.extend(unknown_fields(item, &schema["items"], &format!("{path}[{index}]")));
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                let candidates = [&schema["properties"][name], &schema["additionalProperties"]];
                match candidates.into_iter().find(|candidate| candidate.is_object()) {
                    Some(schema) => unknown.extend(unknown_fields(field, schema, &path)),
                    None if keeps_unknown => {}
                    None => unknown.push(path),
                }
            }
        }
        _ => {}
    }
    unknown
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_fields_outside_the_schema_are_pruned() {
        let schema = json!({"properties": {
            "rules": {"items": {"properties": {"name": {}}}},
            "labels": {"additionalProperties": {"type": "string"}},
            "patch": {"x-kubernetes-preserve-unknown-fields": true},
            "list": {"x-kubernetes-preserve-unknown-fields": true},
        }});
        let spec = json!({
            "rules": [{"name": "a"}, {"name": "b", "retry": {"attempts": 2}}],
            "labels": {"any": "thing"}, "patch": {"deep": {"er": 1}}, "list": [{"op": "add"}], "extra": false,
        });
        assert_eq!(unknown_fields(&spec, &schema, "spec"), ["spec.rules[1].retry", "spec.extra"]);
    }
}
