//! A command of the user's, with `exec` and in the cells of a `matrix`, and `logs --follow`.

use std::fs::{self, File};

use crate::common::{self, Lab, Ran, eventually, items};

const MODULE: &str = r#"
terraform {
  required_providers {
    kubernetes = { source = "hashicorp/kubernetes" }
  }
}

resource "kubernetes_namespace_v1" "team" {
  metadata { name = "team" }
}

resource "kubernetes_manifest" "route" {
  manifest = {
    apiVersion = "gateway.networking.k8s.io/v1"
    kind       = "HTTPRoute"
    metadata   = { name = "web", namespace = kubernetes_namespace_v1.team.metadata[0].name }
    spec       = { hostnames = ["web.test"] }
  }
}

data "kubernetes_server_version" "this" {}
"#;

const MODULE_TEST: &str = r#"
run "applies" {
  assert {
    condition     = startswith(data.kubernetes_server_version.this.version, "1.34")
    error_message = "the server is ${data.kubernetes_server_version.this.version}"
  }
}
"#;

/// The end of `tofu test` waits for the namespace to go.
#[test]
fn tofu_test_runs_in_each_cell_of_a_matrix() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let Some(settings) = lab.tofu_settings() else { return };
    lab.write("main.tf", MODULE);
    lab.write("main.tftest.hcl", MODULE_TEST);
    let matrix =
        ["matrix", "--kubernetes", "1.33,1.34", "--no-controller", "--json", "report.json", "--", "tofu", "test"];
    let ran: Ran = lab.command(&matrix).envs([settings]).output().unwrap().into();
    ran.exits(1).says("the server is 1.33");
    let report: serde_json::Value = serde_json::from_slice(&fs::read(lab.path("report.json")).unwrap()).unwrap();
    let outcomes: Vec<_> = items(&report["runs"]).iter().map(|run| &run["outcome"]).collect();
    assert_eq!(outcomes, ["fail", "pass"]);
}

#[test]
fn exec_gives_the_commands_code_and_only_its_own_cluster() {
    let lab = Lab::new();
    lab.run(&["exec", "--", "no-such-program"]).exits(2).says("cannot run no-such-program");
    let Some(_turn) = common::cluster() else { return };
    let script = r#"echo "$GATELAB_ENVOY_GATEWAY ${KUBE_HOST-unset}"; kubectl get crds -o name; exit 7"#;
    let mut exec = lab.command(&["exec", "--envoy-gateway", "none", "--gateway-api", "1.5", "--", "sh", "-c", script]);
    let ran: Ran = exec.env("KUBE_HOST", "https://127.0.0.1:1").output().unwrap().into();
    ran.exits(7).says("httproutes.gateway.networking.k8s.io");
    assert!(ran.stdout.starts_with("none unset\n") && !ran.stdout.contains("envoyproxy.io"), "{}", ran.stdout);
    assert_eq!(lab.processes(), []);
}

#[test]
fn logs_follow_what_happens_later() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.run(&["up"]).exits(0);
    let mut logs = lab.command(&["logs", "--follow"]).stdout(File::create(lab.path("log")).unwrap()).spawn().unwrap();
    let log = || fs::read_to_string(lab.path("log")).unwrap();
    eventually("the old lines are shown", || !log().is_empty());
    let class = "{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: latecomer},
        spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}}";
    lab.kubectl("default", &["apply", "-f", lab.write("class.yaml", class).to_str().unwrap()]).exits(0);
    eventually("the new line is shown", || log().contains("latecomer"));
    logs.kill().unwrap();
    logs.wait().unwrap();
}
