//! A running cluster as an input. A kept sandbox plays the user's cluster.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::common::{self, Lab, eventually, findings, items};

const LIBRARY: &str = include_str!("library.yaml");

/// The local provider runs its controller as a process, so this says what a Deployment would.
const CONTROLLER: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: default, labels: {control-plane: envoy-gateway}}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec: {containers: [{name: envoy-gateway, image: 'mirror.test/gateway:v1.8.3'}]}
";

fn apply(lab: &Lab, text: &str) {
    let file = lab.write("applied.yaml", text);
    lab.kubectl("prod", &["apply", "-f", file.to_str().unwrap()]).exits(0);
}

/// Starts the cluster, and writes its administrator's kubeconfig to `prod.yaml`.
fn cluster(lab: &Lab, flags: &[&str]) {
    lab.run(&[&["up", "prod", "--envoy-gateway", "1.8.3"], flags].concat()).exits(0);
    fs::copy(lab.kubeconfig("prod"), lab.path("prod.yaml")).unwrap();
}

fn wait_for_statuses(lab: &Lab) {
    eventually("the controller has written the statuses", || {
        let kinds = "httproutes,securitypolicies,envoyextensionpolicies";
        let listed: Value =
            serde_json::from_str(&lab.kubectl("prod", &["get", kinds, "-n", "library", "-o", "json"]).stdout).unwrap();
        items(&listed["items"]).iter().all(|object| object["status"].to_string().contains("Accepted"))
    });
}

/// Writes a kubeconfig for the same cluster, whose login comes from a credential plugin that runs `script`.
fn with_plugin(lab: &Lab, name: &str, script: &str) {
    let plugin = lab.write(&format!("{name}.sh"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    let mut config: Value =
        serde_json::from_str(&lab.kubectl("prod", &["config", "view", "--raw", "-o", "json"]).stdout).unwrap();
    let env = json!([{"name": "PASSWORD", "value": "canary-of-the-plugin"}]);
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "env": env, "interactiveMode": "Never"});
    config["users"][0]["user"] = json!({"exec": exec});
    lab.write(&format!("{name}.yaml"), config.to_string());
}

fn printing(token: &str) -> String {
    format!(
        "echo '{}'",
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}})
    )
}

#[test]
fn a_cluster_that_cannot_be_read_is_the_environments_fault() {
    let lab = Lab::new();
    let kubeconfig = lab.home().join(".kube/config");
    let kubeconfig = kubeconfig.to_str().unwrap();
    lab.run(&["check", "--kubeconfig", kubeconfig]).exits(3).says("Connection refused");
    lab.run(&["render", "--kubeconfig", kubeconfig, "--context", "play"]).exits(3).says("play");
    lab.run(&["render", "--kubeconfig", "none.yaml"]).exits(2).says("cannot read none.yaml");
}

#[test]
fn a_dump_with_no_policy_gets_a_warning() {
    let lab = Lab::new();
    let dumped = LIBRARY.replace("name: books, ", "uid: a1, name: books, ");
    lab.write("whole.yaml", &dumped);
    lab.write("routes.yaml", dumped.split("apiVersion: gateway.envoyproxy.io").next().unwrap());
    lab.run(&["render", "routes.yaml"]).says("has routes and no policy");
    assert!(!lab.run(&["render", "whole.yaml"]).all().contains("no policy"));
}

#[test]
fn a_diff_shows_what_applying_would_change_and_nothing_that_the_server_filled_in() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    cluster(&lab, &[]);
    apply(&lab, &format!("{LIBRARY}---{CONTROLLER}"));
    wait_for_statuses(&lab);
    let diff = |inputs: &[&str]| lab.run(&[&["diff", "--kubeconfig", "prod.yaml"], inputs].concat());

    lab.write("k8s/library.yaml", LIBRARY);
    diff(&["k8s"]).exits(0).says("both revisions render to the same 6 objects").says("Envoy Gateway v1.8.3");
    lab.write("k8s/library.yaml", LIBRARY.replace("/desk", "/office"));
    diff(&["k8s"]).exits(1).says("under /desk (with credentials) 200 from shelves -> 404").says("k8s/library.yaml:43");
    // Applying does not remove the policy, but its deployer may.
    lab.write("k8s/library.yaml", LIBRARY.rsplit_once("---").unwrap().0);
    diff(&["k8s", "--fail-on", "opened"]).exits(1).says("the input lacks SecurityPolicy/library/staff");
    diff(&["cluster:", "k8s"]).exits(1).says("opened by SecurityPolicy/library/staff");

    let snapshot = lab.run(&["render", "--kubeconfig", "prod.yaml"]);
    snapshot.exits(0).says("kind: SecurityPolicy").says("creationTimestamp");
    assert!(!snapshot.all().contains("canary") && !snapshot.all().contains("Y2FuYXJ5"), "{}", snapshot.stdout);
    lab.write("snapshot.yaml", &snapshot.stdout);
    lab.run(&["render", "snapshot.yaml"])
        .exits(0)
        .says("Envoy Gateway v1.8.3 is pinned")
        .says("Gateway API v1.5.1 is pinned");

    // A Service that the cluster lacks gets no stand-in, and a status that the sandbox does not get is reported.
    apply(&lab, &LIBRARY.replace("/desk}}], backendRefs: [{name: shelves", "/desk}}], backendRefs: [{name: cellar"));
    lab.kubectl("prod", &["delete", "endpointslice", "shelves", "-n", "library"]).exits(0);
    eventually("the route has no endpoints", || {
        lab.kubectl("prod", &["get", "httproute", "books", "-n", "library", "-o", "yaml"])
            .stdout
            .contains("status: \"False\"")
    });
    let report = lab.report(&["check", "--kubeconfig", "prod.yaml"], 1);
    let objects =
        |code| Vec::from_iter(findings(&report["runs"][0], code).iter().map(|it| it["object"].as_str().unwrap()));
    assert_eq!(objects("not-accepted"), ["HTTPRoute/library/staff"]);
    assert!(objects("status-differs").contains(&"HTTPRoute/library/books"), "{:?}", objects("status-differs"));
    assert!(!objects("status-differs").contains(&"HTTPRoute/library/staff"));
}

#[test]
fn crds_check_names_the_objects_that_a_release_will_ignore_and_an_upgrade_knows_the_stored_versions() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    cluster(&lab, &["--no-controller"]);
    let check = || lab.run(&["crds", "check", "--kubeconfig", "prod.yaml", "--envoy-gateway", "1.9.0"]);
    check().exits(0);
    let route = "{apiVersion: gateway.networking.k8s.io/v1alpha2, kind: TCPRoute, metadata: {name: db},
        spec: {parentRefs: [{name: front}], rules: [{backendRefs: [{name: db, port: 5432}]}]}}";
    apply(&lab, route);
    check().exits(1).says("kind-ignored: TCPRoute/default/db");

    // More than one page of routes.
    let many = (0..260).map(|number| route.replace("name: db}", &format!("name: db-{number}}}")));
    let file = lab.write("many.yaml", Vec::from_iter(many).join("\n---\n"));
    lab.kubectl("prod", &["create", "--validate=false", "-f", file.to_str().unwrap()]).exits(0);
    let stored = r#"{"status": {"storedVersions": ["v1alpha2", "v1"]}}"#;
    lab.kubectl(
        "prod",
        &["patch", "crd", "tlsroutes.gateway.networking.k8s.io", "--subresource=status", "--type=merge", "-p", stored],
    )
    .exits(0);
    let snapshot = lab.run(&["render", "--kubeconfig", "prod.yaml"]);
    assert_eq!(snapshot.stdout.matches("kind: TCPRoute").count(), 261);
    snapshot.says("storedVersions: - v1alpha2 - v1").says("the controller's release and settings are not known");
}

mod kind {
    use super::*;

    #[test]
    fn an_account_with_the_printed_role_finds_what_the_same_manifests_do() {
        let Some(_turn) = common::kind() else { return };
        let lab = Lab::new();
        cluster(&lab, &["--provider", "kind"]);
        apply(&lab, LIBRARY);
        wait_for_statuses(&lab);
        let role = lab.run(&["role"]).exits(0).stdout.clone();
        let verbs = regex::Regex::new(r"verbs:\n +- (\w+)\n(- |$)").unwrap();
        assert_eq!(
            verbs.captures_iter(&role).filter(|it| ["get", "list"].contains(&&it[1])).count(),
            role.matches("verbs").count()
        );
        apply(&lab, &role);
        lab.kubectl("prod", &["create", "serviceaccount", "reader"]).exits(0);
        let binding = [
            "create",
            "clusterrolebinding",
            "reader",
            "--clusterrole=gatelab-reader",
            "--serviceaccount=default:reader",
        ];
        lab.kubectl("prod", &binding).exits(0);
        with_plugin(&lab, "reader", &printing(lab.kubectl("prod", &["create", "token", "reader"]).stdout.trim()));

        let errors = |report: &Value| -> BTreeSet<String> {
            let errors = items(&report["runs"][1]["findings"]).iter().filter(|finding| finding["severity"] == "error");
            errors.map(|finding| format!("{} {}", finding["code"], finding["object"])).collect()
        };
        let live = lab.report(&["upgrade", "--kubeconfig", "reader.yaml", "--to", "envoy-gateway=1.9.0"], 1);
        lab.write("library.yaml", LIBRARY);
        let files =
            lab.report(&["upgrade", "library.yaml", "--from", "envoy-gateway=1.8.3", "--to", "envoy-gateway=1.9.0"], 1);
        assert!(errors(&live).contains(r#""response-changed" "HTTPRoute/library/books""#), "{:?}", errors(&live));
        assert_eq!(errors(&live), errors(&files));
        assert_eq!(live["runs"][0]["stack"]["envoyGateway"], "v1.8.3");
        assert!(live.to_string().contains("the account may not read Secrets") && !live.to_string().contains("canary"));
        assert!(findings(&live["runs"][0], "not-rendered").is_empty());

        apply(&lab, &role.replace("  - gateway.envoyproxy.io\n", ""));
        eventually("the role has changed", || lab.run(&["render", "--kubeconfig", "reader.yaml"]).code == Some(1));
        lab.run(&["check", "--kubeconfig", "reader.yaml"]).exits(1).says("may not list").says("securitypolicies");

        with_plugin(&lab, "expired", &printing("no-longer-good"));
        lab.run(&["check", "--kubeconfig", "expired.yaml"]).exits(3).says("it does not accept the login");
        with_plugin(&lab, "broken", "echo 'the session has ended' >&2; exit 1");
        let ran = lab.run(&["check", "--kubeconfig", "broken.yaml"]);
        assert!(!ran.exits(3).says("the session has ended").all().contains("canary"), "{}", ran.all());
    }
}
