//! Every built-in scenario fails, at the step that should notice, once its feature is taken out of its manifest.

mod table;

use std::collections::BTreeSet;
use std::fs;

use crate::common::{self, Lab, items, project};
use serde_json::Value;
use table::MUTATIONS;

/// A scenario, an edit of one of its objects, and the step (from 1) and key that must then fail.
type Mutation = (&'static str, &'static str, usize, &'static str);

/// Applies `Kind/name/json/pointer`, which removes a field, or `Kind/name/json/pointer=JSON`, which sets one.
fn apply(edit: &str, object: &mut Value) -> bool {
    let (path, value) = edit.split_once('=').map_or((edit, None), |(path, value)| (path, Some(value)));
    let name = format!("{}/{}", object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
    let Some(pointer) = path.strip_prefix(&name).filter(|pointer| pointer.starts_with('/')) else { return false };
    let change = match value {
        None => serde_json::json!([{"op": "remove", "path": pointer}]),
        Some(value) => {
            let op = if object.pointer(pointer).is_some() { "replace" } else { "add" };
            serde_json::json!([{"op": op, "path": pointer, "value": serde_json::from_str::<Value>(value).unwrap()}])
        }
    };
    let change: json_patch::Patch = serde_json::from_value(change).unwrap();
    json_patch::patch(object, &change).unwrap_or_else(|error| panic!("{edit}: {error}"));
    true
}

/// Copies a scenario and its manifests to a folder of their own, with the edit made in the first that has the object.
fn write_mutant(lab: &Lab, folder: &str, (scenario, edit, ..): &Mutation) {
    let text = fs::read_to_string(project(&format!("scenarios/{scenario}.yaml"))).unwrap();
    let mut fixtures: Vec<&str> = Vec::new();
    for path in text.split([' ', '[', ']', ',', '\n']).filter_map(|word| word.strip_prefix("../../")) {
        fixtures.extend((!fixtures.contains(&path)).then_some(path));
    }
    let mut edited = false;
    for path in fixtures {
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(project(path)).unwrap()).unwrap();
        edited = edited || objects.iter_mut().any(|object| apply(edit, object));
        lab.write(&format!("{folder}/{path}"), objects.iter().map(Value::to_string).collect::<String>());
    }
    assert!(edited, "{scenario} has no object for {edit}");
    lab.write(&format!("{folder}/scenarios/{scenario}.yaml"), text);
}

#[test]
fn every_built_in_scenario_has_a_mutation() {
    let listed = Lab::new().run(&["list"]);
    let all: BTreeSet<&str> = listed.exits(0).stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(all, MUTATIONS.iter().map(|mutation| mutation.0).collect());
}

#[test]
fn each_mutation_fails_at_the_step_that_should_notice() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    for (index, mutation) in MUTATIONS.iter().enumerate() {
        write_mutant(&lab, &format!("mutants/{index}"), mutation);
    }
    let report = lab.report(&["run", "mutants", "--envoy-gateway", "1.9.0", "--timeout", "4s", "--jobs", "10"], 1);
    let results = items(&report["runs"][0]["scenarios"]);
    let mut wrong = Vec::new();
    for (index, (scenario, edit, step, key)) in MUTATIONS.iter().enumerate() {
        let file = format!("mutants/{index}/scenarios/{scenario}.yaml");
        let result = results.iter().find(|result| result["file"] == file).unwrap();
        let steps = items(&result["steps"]);
        let mismatches = items(&steps.last().unwrap_or(&Value::Null)["mismatches"]);
        let noticed = mismatches.iter().any(|mismatch| mismatch["key"].as_str().unwrap().starts_with(key));
        if result["outcome"] != "fail" || steps.len() != *step || !noticed {
            wrong.push(format!(
                "{scenario} with {edit}: {} at step {}: {}",
                result["outcome"],
                steps.len(),
                result["reason"]
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
