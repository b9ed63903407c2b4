//! What `diff` says of an edit to something that no sandbox runs. The checked objects stay the same, so none starts.

use serde_json::Value;

use super::{GATEWAY, Repository, route};
use crate::common::{Lab, findings};

const LOGIN: &str = "apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: login}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: shop}]
  basicAuth: {users: {name: users}}
";

const ENCRYPTED: &str = "apiVersion: v1
kind: Secret
metadata: {name: users}
stringData: {.htpasswd: 'ENC[AES256_GCM,data:one,type:str]'}
sops: {version: 3.9.0}
";

const INGRESS: &str = "apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: old}
spec: {rules: [{host: one.test}]}
";

const NETWORK_POLICY: &str = "apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: wall}
spec: {podSelector: {matchLabels: {app: one}}}
";

/// The run of a `diff` in which `one` becomes `two` in one more file.
fn edit(text: &str, flags: &[&str], exit: i32) -> Value {
    let lab = Lab::new();
    for (folder, word) in [("before", "one"), ("after", "two")] {
        lab.write(&format!("{folder}/shop.yaml"), [GATEWAY, &route("shop", "shop.test"), LOGIN].join("---\n"));
        lab.write(&format!("{folder}/more.yaml"), text.replace("one", word));
    }
    lab.report(&[&["diff", "before", "after"], flags].concat(), exit)["runs"][0].take()
}

#[test]
fn an_edit_that_no_sandbox_runs_is_not_tested_and_opened_fails_one_to_access_control() {
    for (text, is_access_control) in [(ENCRYPTED, true), (INGRESS, false), (NETWORK_POLICY, false)] {
        let run = edit(text, &[], 1);
        let [finding] = findings(&run, "config-changed")[..] else { panic!("{run:#}") };
        assert_eq!((&finding["untested"], &finding["file"]), (&true.into(), &"after/more.yaml".into()));
        edit(text, &["--fail-on", "opened,error"], i32::from(is_access_control));
    }
    edit("{apiVersion: v1, kind: ConfigMap, metadata: {name: unused}, data: {key: one}}", &[], 0);
}

#[test]
fn a_change_that_breaks_a_kustomization_is_an_error() {
    let Some(repository) = Repository::new() else { return };
    for (folder, file) in [("before", "route.yaml"), ("after", "renamed.yaml")] {
        repository
            .write(&format!("{folder}/edge/all.yaml"), [GATEWAY, &route("shop", "shop.test")].join("---\n"))
            .write(&format!("{folder}/pay/kustomization.yaml"), "resources: [route.yaml]")
            .write(&format!("{folder}/pay/{file}"), route("pay", "pay.test"));
    }
    repository.run(&["diff", "before", "after", "--fail-on", "error"]).exits(1).says("the change breaks");
}

#[test]
fn an_edit_to_what_no_revision_can_build_is_one_finding_without_a_temporary_path() {
    let Some(repository) = Repository::new() else { return };
    let git = |args: &[&str]| {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
        assert!(repository.program("git").args(identity).args(args).output().unwrap().status.success());
    };
    repository
        .write("edge/all.yaml", [GATEWAY, &route("shop", "shop.test")].join("---\n"))
        .write("pay/kustomization.yaml", "resources: [route.yaml, made-in-ci.yaml]")
        .write("pay/route.yaml", route("pay", "pay.test"));
    for args in [&["init", "--quiet"][..], &["add", "."], &["commit", "--quiet", "--message", "Open the shop"]] {
        git(args);
    }
    repository.write("pay/route.yaml", route("pay", "till.test"));
    let ran = repository.run(&["diff", "--base", "HEAD", ".", "--fail-on", "error"]);
    ran.exits(0).says("1 change not tested");
    assert!(!ran.all().contains("gatelab-scratch"), "{}", ran.all());
}
