//! `gatelab matrix`, its settings, and the script behind the GitHub Action.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::common::{self, Lab, Ran, findings, items, project};
use serde_json::{Value, json};

fn plan(mut command: Command) -> Vec<String> {
    let ran = Ran::from(command.arg("--plan").output().unwrap());
    let plan: Value = serde_json::from_str(&ran.exits(0).stdout).unwrap();
    let words =
        |cell: &Value| ["envoy-gateway", "gateway-api", "channel"].map(|key| cell[key].as_str().unwrap()).join(" ");
    items(&plan["include"]).iter().map(words).collect()
}

#[test]
#[ignore = "slow"]
fn tls_passthrough_has_its_known_answers_and_no_cell_stops_the_rest() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write(
        "gatelab.yaml",
        "matrix:
  include:
    - {envoy-gateway: 1.8.3, gateway-api: 'https://bundles.test/absent.yaml'}
    - {envoy-gateway: 1.8.3, gateway-api: 1.4.1}
    - {envoy-gateway: 1.7.1, gateway-api: 1.5.1, channel: standard}
    - {envoy-gateway: 1.7.1, gateway-api: 1.5.1, channel: experimental}
    - {envoy-gateway: 1.8.3, gateway-api: 1.5.1, channel: standard}
",
    );
    let report = lab.report(&["matrix", "tls-passthrough", "--parallel", "1", "--config", "gatelab.yaml"], 3);
    let runs = items(&report["runs"]);
    let outcomes: Value =
        runs.iter().map(|run| json!([run["outcome"], !findings(run, "version-skew").is_empty()])).collect();
    assert_eq!(outcomes, json!([["error", true], ["fail", true], ["fail", true], ["pass", true], ["pass", false]]));

    let missing: Vec<&Value> =
        findings(&runs[1], "missing-crd").into_iter().map(|finding| &finding["object"]).collect();
    assert_eq!(missing, ["gateway.networking.k8s.io/v1/TLSRoute", "gateway.networking.k8s.io/v1/ListenerSet"]);
    assert!(runs[1]["stack"].is_null(), "a cell that is ruled out needs no cluster");
    assert!(!findings(&runs[2], "kind-ignored").is_empty());
    for (run, controller, channel) in [(&runs[3], "v1.7.1", "experimental"), (&runs[4], "v1.8.3", "standard")] {
        let stack = &run["stack"];
        assert_eq!([&stack["envoyGateway"], &stack["gatewayApi"], &stack["channel"]], [controller, "v1.5.1", channel]);
        assert!(items(&run["scenarios"]).iter().filter(|scenario| scenario["outcome"] == "pass").count() >= 3);
    }
    assert_eq!(lab.processes(), []);
}

#[test]
fn the_cells_of_a_plan_merge_into_the_grid_of_the_whole() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let whole = ["matrix", "cors", "--envoy-gateway", "1.8.0,1.8.3", "--gateway-api", "1.4.1"];
    let plan: Value = serde_json::from_str(&lab.run(&[&whole[..], &["--plan"]].concat()).exits(0).stdout).unwrap();
    for (cell, file) in items(&plan["include"]).iter().zip(["a.json", "b.json"]) {
        let flags = cell.as_object().unwrap().iter().map(|(key, value)| format!("--{key}={}", value.as_str().unwrap()));
        Ran::from(lab.command(&["matrix", "cors", "--json", file]).args(flags).output().unwrap()).exits(1);
    }
    let cells = |report: Value| -> Vec<Value> {
        items(&report["runs"]).iter().map(|run| json!([run["requested"], run["outcome"], run["findings"]])).collect()
    };
    let merged = cells(lab.report(&["report", "a.json", "b.json"], 1));
    assert_eq!(merged.len(), 2);
    assert_eq!(merged, cells(lab.report(&[&whole[..], &["--parallel", "2"]].concat(), 1)));
}

#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let lab = Lab::new();
    lab.write("gatelab.yaml", "envoy-gateway: 1.6.7\ngateway-api: 1.3.0\nchannel: standard\n");
    let with_variable = |args| {
        let mut command = lab.command(args);
        command.env("GATELAB_GATEWAY_API", "1.4.0,1.4.1").env("GATELAB_ENVOY_GATEWAY", "");
        command
    };
    assert_eq!(plan(lab.command(&["matrix"])), ["v1.6.7 v1.3.0 standard"]);
    assert_eq!(plan(with_variable(&["matrix"])), ["v1.6.7 v1.4.0 standard", "v1.6.7 v1.4.1 standard"]);
    assert_eq!(plan(with_variable(&["matrix", "--gateway-api", "1.2.0"])), ["v1.6.7 v1.2.0 standard"]);
}

#[test]
fn flags_narrow_the_example_matrix_and_can_name_any_one_cell() {
    let (lab, example) = (Lab::new(), project("examples/gatelab.yaml"));
    let cells = |flags: &str| {
        let mut command = lab.command(&["matrix", "--config", &example]);
        command.args(flags.split_whitespace());
        plan(command)
    };
    let all = cells("");
    assert_eq!((all.len(), all[5].as_str()), (6, "v1.7.1 v1.5.1 experimental"));
    assert_eq!(cells("--envoy-gateway 1.7.0"), ["v1.7.0 v1.4.1 experimental"]);
    let excluded = "--envoy-gateway 1.7.0 --gateway-api 1.4.1 --channel standard --kubernetes 1.34";
    assert_eq!(cells(excluded), ["v1.7.0 v1.4.1 standard"]);
}

#[test]
fn bad_settings_are_refused_before_any_cell_runs() {
    let lab = Lab::new();
    lab.write("route.yaml", "apiVersion: v1\nkind: ConfigMap\n");
    for (flag, value, cause) in [
        ("--envoy-gateway", "1.8,0.9", "gatelab versions add"),
        ("--gateway-api", "1.5,route.yaml", "route.yaml is not a Gateway API bundle"),
        ("--controller-config", "route.yaml", "route.yaml:2"),
        ("--config", "absent.yaml", "absent.yaml"),
        ("--mirror", "absent", "cannot use the mirror absent"),
    ] {
        lab.run(&["matrix", flag, value]).exits(2).says(cause);
    }
    assert!(!lab.path(".state").exists());
}

#[test]
fn the_action_passes_its_inputs_as_text_and_writes_a_summary() {
    let lab = Lab::new();
    let programs = Path::new(env!("CARGO_BIN_EXE_gatelab")).parent().unwrap();
    let action = |inputs: &[(&str, &str)]| {
        let mut script = Command::new(project("scripts/action/run"));
        script.env_clear().env("PATH", format!("{}:/usr/bin:/bin", programs.display())).current_dir(lab.path(""));
        script.envs([("HOME", ""), ("RUNNER_TEMP", "")].map(|(name, file)| (name, lab.path(file))));
        script.envs([("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary"), ("INPUT_SUMMARY", "true")]);
        Ran::from(script.env("GATELAB_OFFLINE", "true").envs(inputs.iter().copied()).output().unwrap())
    };
    let hostile = "$(touch made) `touch made`; *";
    action(&[("INPUT_COMMAND", "matrix"), ("INPUT_ENVOY_GATEWAY", hostile)]).exits(2).says(hostile);
    action(&[("INPUT_COMMAND", "run"), ("INPUT_ARGS", &format!("cors\n'{hostile}'"))]).exits(2).says(hostile);
    assert!(!lab.path("made").exists() && !lab.path("summary").exists());

    // Offline with an empty cache, each cell is an error.
    action(&[("INPUT_COMMAND", "matrix"), ("INPUT_CHANNEL", "standard,experimental"), ("INPUT_PROVIDER", "local")])
        .exits(3);
    let summary = fs::read_to_string(lab.path("summary")).unwrap();
    assert!(summary.contains("| standard |") && summary.contains("| experimental |"), "{summary}");
    let output = fs::read_to_string(lab.path("output")).unwrap();
    let (_, reports) = output.trim().split_once("exit-code=3\nreports=").unwrap();
    assert!(Path::new(reports).join("report.xml").exists());
}
