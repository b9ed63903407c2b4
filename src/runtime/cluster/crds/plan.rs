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
            None => (Action::Add, is_crd(new).then(|| served_versions(new).join(", ")).into_iter().collect()),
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
        let [before, after] =
            [old, new].map(|object| object["metadata"]["annotations"][key].as_str().unwrap_or("none"));
        if before != after {
            details.push(format!("{before} -> {after}"));
        }
    }
    let [before, after] = [old, new].map(|crd| served_versions(crd).into_iter().collect::<BTreeSet<&str>>());
    details.extend(after.difference(&before).map(|version| format!("serves {version}")));
    details.extend(before.difference(&after).map(|version| format!("stops serving {version}")));
    let [before, after] = [old, new].map(|crd| {
        let mut paths = BTreeSet::new();
        field_paths(schema(crd, storage_version(crd)), "", &mut paths);
        paths
    });
    for (count, verb) in [(after.difference(&before).count(), "added"), (before.difference(&after).count(), "removed")]
    {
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
        findings.extend(unknown_fields(&object["spec"], schema, "spec").into_iter().map(|field| {
            let message = format!("the new CRD has no {field}, so the field would vanish from this object");
            let remedy = "take the field out of the object first, or install a release and channel that has it";
            Finding::new(Code::FieldPruned, message, remedy).object(&ObjectRef::of(&object)).field(field)
        }));
    }
    Ok(findings)
}

/// The fields that the API server prunes from `value` under a structural schema.
fn unknown_fields(value: &Value, schema: &Value, path: &str) -> Vec<String> {
    let open = schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true;
    match value {
        Value::Array(_) if open && schema["items"].is_null() => Vec::new(),
        Value::Array(items) => {
            let items = items.iter().enumerate();
            items
                .flat_map(|(index, item)| unknown_fields(item, &schema["items"], &format!("{path}[{index}]")))
                .collect()
        }
        Value::Object(fields) => {
            let of_field = |(name, field): (&String, &Value)| {
                let path = format!("{path}.{name}");
                match [&schema["properties"][name], &schema["additionalProperties"]].iter().find(|s| s.is_object()) {
                    Some(schema) => unknown_fields(field, schema, &path),
                    None if open => Vec::new(),
                    None => vec![path],
                }
            };
            fields.iter().flat_map(of_field).collect()
        }
        _ => Vec::new(),
    }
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
