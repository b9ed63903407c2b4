//! Scenario files as users meet them: finding and checking them, the docs' examples, and what failures say.

use std::fs;

use crate::common::{self, Lab, items, project};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use serde_json::{Value, json};

const SCENARIO: &str = "name: mine\nsteps:\n  - get: ConfigMap/gatelab-ca\n";

/// A page's fenced blocks, each with its language.
fn blocks(page: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(project(page)).unwrap();
    let events: Vec<Event<'_>> = Parser::new(&text).collect();
    let block = |pair: &[Event<'_>]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(body)] => {
            Some((language.to_string(), body.to_string()))
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

/// A YAML example names its file in its first line.
fn write_example(lab: &Lab, body: &str) {
    lab.write(body.lines().next().unwrap().strip_prefix("# ").unwrap(), body);
}

#[test]
fn a_folder_gives_its_scenarios_and_passes_over_the_rest() {
    let lab = Lab::new();
    lab.write("mine/a.yml", format!("\u{feff}---\n{SCENARIO}---\n{SCENARIO}---\n").replace('\n', "\r\n"));
    lab.write("mine/deep/b.json", json!({"name": "json", "steps": [{"get": "Service/a"}]}).to_string());
    lab.write("mine/route.yaml", "apiVersion: v1\nkind: Service\nmetadata: {name: a, namespace: ${ns}}");
    lab.write("mine/gatelab.yaml", "channel: standard");
    lab.write("mine/.hidden/c.yaml", SCENARIO);
    assert_eq!(lab.run(&["list", "mine", "mine/a.yml"]).exits(0).stdout, "mine/a  mine\nmine/a  mine\ndeep/b  json\n");
    assert_eq!(lab.run(&["list", "mine", "--filter", "JSON"]).exits(0).stdout, "deep/b  json\n");
}

#[test]
fn a_folder_of_scenarios_comes_before_the_suite_of_its_name() {
    let lab = Lab::new();
    lab.write("grpc/server.go", "package main");
    lab.write("cors/a.yaml", SCENARIO);
    lab.run(&["list", "grpc"]).exits(0).says("grpc/methods");
    assert_eq!(lab.run(&["list", "cors"]).exits(0).stdout, "cors/a  mine\n");
}

#[test]
fn bad_input_is_named_before_a_cluster_starts() {
    let lab = Lab::new();
    lab.write("bad/a.yaml", SCENARIO.replace("steps", "step"));
    lab.write("bad/b.yaml", format!("{SCENARIO}  - apply: route.yml"));
    lab.write("bad/route.yml", "apiVersion: v1\nkind: Service\nmetadata:\n  nmae: a");
    lab.write("none/route.yaml", "apiVersion: v1\nkind: Service");
    lab.run(&["run", "bad"])
        .exits(2)
        .says("bad/a.yaml:2:1: unknown key `step`")
        .says("bad/route.yml:3:1: an object needs");
    lab.run(&["run", "none"]).exits(2).says("holds no scenario");
    lab.run(&["run", "none/route.yaml"]).exits(2).says("gatelab check");
    lab.run(&["run", "gone.yaml"]).exits(2).says("no such file");
    lab.run(&["run", "tls-pasthrough"]).exits(2).says("did you mean `tls-passthrough`?");
    lab.run(&["run", "cors", "--filter", "nothing"]).exits(2).says("matches none of the 4");
    assert!(!lab.path(".state").exists());
}

#[test]
fn init_never_overwrites() {
    let lab = Lab::new();
    lab.write("gatelab.yml", "channel: standard");
    lab.run(&["init"]).exits(0).says("kept ./gatelab.yml");
    assert!(!lab.path("gatelab.yaml").exists());
    let scenario = lab.write("scenarios/hello.yaml", "mine");
    lab.run(&["init"]).exits(2).says("never overwrites");
    assert_eq!(fs::read_to_string(scenario).unwrap(), "mine");
}

#[test]
fn the_reference_names_every_key_of_the_schema() {
    let schema: Value = serde_json::from_str(&Lab::new().run(&["schema"]).exits(0).stdout).unwrap();
    let page = fs::read_to_string(project("docs/scenarios.md")).unwrap();
    let code: Vec<&str> =
        page.split('`').skip(1).step_by(2).flat_map(|span| span.split(|c: char| !c.is_alphabetic())).collect();
    let types = schema["definitions"].as_object().unwrap().values().chain([&schema]);
    let keys: Vec<&String> = types.filter_map(|one| one["properties"].as_object()).flat_map(|all| all.keys()).collect();
    assert!(keys.iter().any(|key| *key == "mirroredTo"));
    assert_eq!(keys.iter().find(|key| !code.contains(&key.as_str())), None);
}

#[test]
fn the_reference_counts_the_scenarios_of_each_suite() {
    let listed = Lab::new().run(&["list"]).stdout;
    let page = fs::read_to_string(project("docs/scenarios.md")).unwrap();
    let suites: Vec<&str> = listed.lines().filter_map(|line| line.split('/').next()).collect();
    for suite in suites.chunk_by(|a, b| a == b) {
        assert!(page.contains(&format!("| `{}` | {} |", suite[0], suite.len())), "{}", suite[0]);
    }
}

#[test]
fn the_tutorial_works_as_written() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let mut printed = String::new();
    for (language, body) in blocks("docs/tutorial.md") {
        for line in body.lines() {
            if language == "sh" {
                let words = shlex::split(line).unwrap();
                let args: Vec<&str> = words[1..].iter().map(String::as_str).collect();
                printed = lab.run(&args).exits(i32::from(line.ends_with("# exits 1"))).all();
            } else if language == "text" {
                assert!(printed.contains(line.trim_end_matches("...")), "{line}\nis not in\n{printed}");
            }
        }
        if language == "yaml" {
            write_example(&lab, &body);
        }
    }
    assert!(fs::read_to_string(lab.path("report.xml")).unwrap().contains(r#"tests="2""#));
}

#[test]
fn the_language_works_and_a_failure_says_why() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    for (language, body) in blocks("docs/scenarios.md") {
        if language == "yaml" {
            write_example(&lab, &body);
        }
    }
    let ran = lab.run(&["run", "scenarios", &project("tests/fixtures/language"), "--timeout", "2s", "--json", "-"]);
    assert!(!ran.exits(1).all().contains("HIDDEN"), "{}", ran.all());
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let scenarios = items(&report["runs"][0]["scenarios"]);
    assert_eq!(scenarios.len(), 21);
    for scenario in scenarios {
        if scenario["file"].as_str().unwrap().ends_with("failing.yaml") {
            let step = items(&scenario["steps"]).last().unwrap();
            let said = items(&step["causes"])
                .iter()
                .chain([&scenario["reason"]])
                .filter_map(Value::as_str)
                .collect::<String>();
            assert!(scenario["outcome"] == "fail" && said.contains(scenario["name"].as_str().unwrap()), "{scenario:#}");
        } else {
            assert_eq!(scenario["outcome"], "pass", "{scenario:#}");
        }
    }
}
