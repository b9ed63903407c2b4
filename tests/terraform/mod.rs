//! Plans and states as inputs. Real OpenTofu makes them, except for resources that no released provider has.

use std::fs;

use serde_json::{Value, json};

use crate::common::{self, Lab, Ran, findings, items};

fn plan_of(changes: Value) -> String {
    json!({"format_version": "1.2", "terraform_version": "1.11.5", "planned_values": {}, "resource_changes": changes})
        .to_string()
}

fn created(kind: &str, after: Value, unknown: Value) -> Value {
    let change = json!({"actions": ["create"], "before": null, "after": after, "after_unknown": unknown});
    json!({"address": format!("module.site[\"a.b\"].{kind}.this"), "mode": "managed", "type": kind, "name": "this", "change": change})
}

#[test]
fn what_is_not_a_plan_in_json_is_refused_with_the_command_to_run() {
    let lab = Lab::new();
    let cut_off = &plan_of(json!([]))[..70];
    for (name, content, cause) in [
        ("tf.plan", "PK\x03\x04\x14\0", "zip archive"),
        ("next.json", &plan_of(json!([])).replace("1.2", "2.0"), "format version 2.0"),
        ("terraform.tfstate", r#"{"version": 4, "terraform_version": "1.11.5"}"#, "is not a plan or a state"),
        ("cut.json", cut_off, "cut.json:1"),
    ] {
        lab.write(name, content);
        lab.run(&["diff", "--plan", name]).exits(2).says(cause).says("tofu show -json");
        lab.run(&["render", name]).exits(2).says(cause);
    }
}

#[test]
fn a_typed_resource_becomes_its_object_and_names_its_line() {
    let lab = Lab::new();
    let backend = json!({"name": "shelves", "port": 80, "weight": 0, "group": "", "namespace": null, "filters": []});
    let matched = json!({"path": [{"type": "Exact", "value": "/a"}], "query_params": [{"name": "q", "value": "1"}], "method": ""});
    let spec = json!({"parent_refs": [{"name": "front", "section_name": "web"}], "hostnames": [null],
                      "rules": [{"matches": [matched], "backend_refs": [backend], "timeouts": [{"request": "5s"}]}]});
    let route =
        json!({"metadata": [{"name": "books", "namespace": "library", "labels": {"a_b": "c"}}], "spec": [spec]});
    let unknown = json!({"id": true, "status": true, "metadata": [{"uid": true}], "spec": [{"hostnames": [true]}]});
    let grant = json!({"metadata": [{"name": "all", "namespace": "library"}],
                       "spec": [{"from": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "a"}], "to": [{"group": "", "kind": "Service", "name": ""}]}]});
    let changes = json!([
        created("kubernetes_http_route_v1", route, unknown),
        created("kubernetes_reference_grant_v1", grant, json!({}))
    ]);
    lab.write("plan.json", plan_of(changes));
    lab.write("main.tf", "");
    lab.write(".terraform/modules/modules.json", r#"{"Modules": [{"Key": "site", "Dir": ".terraform/modules/site"}]}"#);
    lab.write(".terraform/modules/site/routes.tf", "\nresource \"kubernetes_http_route_v1\" \"this\" {\n}\n");
    let ran = lab.run(&["render", "plan.json"]);
    ran.exits(0).says(r#"site/routes.tf:2 (module.site["a.b"].kubernetes_http_route_v1.this)"#);
    ran.says("labels: a_b: c").says("parentRefs: - name: front sectionName: web").says("- group: \"\" kind: Service");
    ran.says("- matches: - path: type: Exact value: /a queryParams: - name: q value: \"1\" backendRefs: - name: shelves port: 80 timeouts: request: 5s");
    ran.says(".test stands in for the value of spec.hostnames[0], as it is known only after apply");
}

#[test]
fn a_plan_may_be_larger_than_a_manifest_and_its_crds_give_the_release() {
    let lab = Lab::new();
    let annotations = "gateway.networking.k8s.io/bundle-version: v1.5.1\ngateway.networking.k8s.io/channel: standard\n";
    let crd = json!({"kind": "CustomResourceDefinition", "name": "httproutes.gateway.networking.k8s.io",
                     "yaml_body": format!("{annotations}{}", " ".repeat(17 << 20))});
    let chart = json!({"name": "eg", "repository": "oci://registry.test/envoyproxy", "chart": "gateway-helm", "version": "v1.8.3"});
    lab.write(
        "plan.json",
        plan_of(json!([created("kubectl_manifest", crd, json!({})), created("helm_release", chart, json!({}))])),
    );
    lab.run(&["render", "plan.json"]).says("Envoy Gateway v1.8.3 is pinned").says("Gateway API v1.5.1 is pinned");
}

#[test]
fn an_edit_to_a_file_of_terraform_that_applies_a_route_is_not_tested() {
    let lab = Lab::new();
    let route = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: a}, spec: {parentRefs: [{name: b}]}}";
    for (side, count) in [("old", 1), ("new", 0)] {
        lab.write(&format!("{side}/route.yaml"), route);
        lab.write(
            &format!("{side}/main.tf"),
            format!(
                "resource \"kubectl_manifest\" \"a\" {{\n  count = {count}\n  yaml_body = file(\"route.yaml\")\n}}\n"
            ),
        );
    }
    lab.run(&["diff", "old", "new"])
        .exits(1)
        .says("new/main.tf changes. Changed, not tested")
        .says("gatelab diff --plan");
}

#[test]
fn real_plans_show_their_changes_and_none_of_their_sensitive_values() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let Some(settings) = lab.tofu_settings() else { return };
    for file in ["main.tf", "chart/Chart.yaml", "chart/templates/route.yaml"] {
        lab.write(file, fs::read(common::project(&format!("tests/terraform/{file}"))).unwrap());
    }
    for release in ["v1.8.3", "v1.9.0"] {
        lab.write(
            &format!("{release}/gateway-helm/Chart.yaml"),
            format!("apiVersion: v2\nname: gateway-helm\nversion: {release}\n"),
        );
    }
    lab.run(&["up", "--no-controller", "--envoy-gateway", "1.8.3"]).exits(0);
    let tofu = |args: &[&str]| {
        let mut command = lab.command(&[&["exec", "--sandbox", "default", "--", "tofu"], args].concat());
        Ran::from(command.envs([settings.clone()]).output().unwrap()).exits(0).stdout.clone()
    };
    let diff = |variables: &[&str], code: i32| {
        tofu(&[&["plan", "-refresh=false", "-out=tf.plan"], variables].concat());
        lab.write("plan.json", tofu(&["show", "-json", "tf.plan"]));
        let ran = lab.run(&["diff", "--plan", "plan.json", "-v", "--json", "report.json"]);
        let report = fs::read_to_string(lab.path("report.json")).unwrap();
        assert!(!(ran.exits(code).all() + &report).to_lowercase().contains("canary"), "{}", ran.all());
        (ran, serde_json::from_str::<Value>(&report).unwrap()["runs"][0].take())
    };
    tofu(&["apply", "-auto-approve"]);

    lab.write("state.json", tofu(&["show", "-json"]));
    let checked = lab.run(&["check", "state.json", "--bundle", "bundle"]);
    checked.exits(0).says("Envoy Gateway v1.8.3").says("2 of 2 routes").says("1 of 1 policies");
    let bundled = fs::read_to_string(lab.path("bundle/inputs/manifests.yaml")).unwrap();
    assert!(!(checked.all() + &bundled).to_lowercase().contains("canary"), "{bundled}");

    diff(&[], 0).0.says("render to the same 4 objects");
    let (ran, run) = diff(&["-var=edited=true", "-var=stamp=canary-of-the-second-apply"], 1);
    ran.says("opened by SecurityPolicy/library/staff").says("main.tf:79 (kubernetes_manifest.staff[0])");
    let closed = findings(&run, "response-changed").into_iter().find(|finding| finding["change"] == "closed").unwrap();
    assert_eq!(closed["address"], "helm_release.news");

    let (ran, run) = diff(&["-var=late=true"], 1);
    ran.says("known only after apply").says("Changed, not tested");
    assert!(findings(&run, "response-changed").is_empty());

    let (_, run) = diff(&["-var=release=v1.9.0", "--target=helm_release.controller"], 0);
    let phases: Vec<_> = items(&run["phases"]).iter().map(|phase| phase["name"].as_str().unwrap()).collect();
    assert!(phases.contains(&"proxies") && run["coverage"]["routes"]["of"] == 2, "{phases:?}");
}
