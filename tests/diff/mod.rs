//! `gatelab diff` on git repositories, folders and releases. The verdicts on the table of edits are in `verdicts`.

mod comment;
pub mod table;

use std::process::Command;

use crate::common::{self, Lab, findings, items};
use serde_json::{Value, json};

pub const SHOP: &str = include_str!("shop.yaml");

pub const CORS: &str = "apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: cors, namespace: shop}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: admin}]
  cors:
    allowOrigins: [https://ui.shop.test]
";

fn git(lab: &Lab, args: &[&str]) -> String {
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
    let output = Command::new("git").args(identity).args(args).current_dir(lab.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// A repository whose one commit has the shop in `k8s`.
fn repository() -> Lab {
    let lab = Lab::new();
    lab.write("k8s/shop.yaml", SHOP);
    git(&lab, &["init", "--quiet", "--initial-branch", "main"]);
    git(&lab, &["add", "k8s"]);
    git(&lab, &["commit", "--quiet", "--message", "Open the shop"]);
    lab
}

pub fn paid_elsewhere() -> String {
    SHOP.replace("        - {name: cart", "        - {name: payments")
}

fn changed<'a>(run: &'a Value, change: &str) -> &'a Value {
    let found = findings(run, "response-changed").into_iter().find(|finding| finding["change"] == change);
    found.unwrap_or_else(|| panic!("nothing was {change}: {:#}", run["findings"]))
}

#[test]
fn equal_revisions_and_bad_input_start_no_cluster() {
    let lab = repository();
    lab.write("k8s/shop.yaml", format!("\u{feff}# A comment\n---\n{SHOP}").replace('\n', "\r\n"));
    let run = lab.report(&["diff", "--base", "main", "k8s"], 0)["runs"][0].take();
    assert_eq!((&run["stack"], &run["compared"]), (&Value::Null, &json!(0)));

    let chart = |host: &str| {
        format!(
            "{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {{name: web}}, spec: {{chart: {{spec: {{chart: web}}}}, \
             values: {{route: {{main: {{hostnames: [{host}], parentRefs: [{{name: edge}}]}}}}}}}}}}"
        )
    };
    for (folder, host) in [("old", "a.test"), ("new", "b.test")] {
        lab.write(&format!("{folder}/shop.yaml"), SHOP);
        lab.write(&format!("{folder}/web.yaml"), chart(host));
    }
    lab.run(&["diff", "old", "old"]).exits(0).says("not read");
    lab.run(&["diff", "old", "new"]).exits(1).says("Changed, not tested").says("new/web.yaml");

    lab.run(&["diff", "k8s"]).exits(2).says("two inputs");
    lab.run(&["diff", "--base", "mian", "k8s"]).exits(2).says("has no revision mian");
    lab.write("nginx.log", "10.0.0.1 - - [02/Jan/2026:03:04:05 +0000] \"GET / HTTP/1.1\" 200 612 \"-\" \"curl\"\n");
    lab.run(&["diff", "--base", "main", "k8s", "--requests", "nginx.log"]).exits(2).says("nginx.log:1: no line");
    git(&lab, &["commit", "--quiet", "--all", "--message", "Save it otherwise"]);
    git(&lab, &["clone", "--quiet", "--depth", "1", &format!("file://{}", lab.path("").display()), "shallow"]);
    lab.run(&["diff", "--base", "HEAD~1", "shallow"]).exits(2).says("shallow");
}

#[test]
fn a_working_tree_is_compared_with_a_revision_and_left_as_it_was() {
    let Some(_turn) = common::cluster() else { return };
    let lab = repository();
    lab.run(&["up"]).exits(0);
    let diff = |args: &[&str], code| {
        lab.report(&[&["diff", "--base", "main", "k8s", "--sandbox", "default"], args].concat(), code)["runs"][0].take()
    };
    lab.write("k8s/shop.yaml", paid_elsewhere());
    lab.write("k8s/cors.yaml", CORS);
    let log = (0..3000)
        .map(|n| format!("https://shop.test/cart/{n}\n"))
        .chain((0..1000).map(|n| format!("https://shop.test/pay?card=visa4111x{n}\n")));
    lab.write("urls.txt", log.collect::<String>() + "not a URL\n");
    let state = || (std::fs::read(lab.path(".git/index")).unwrap(), git(&lab, &["for-each-ref"]));
    let before = state();

    let run = diff(&["--requests", "urls.txt"], 1);
    let (opened, rerouted) = (changed(&run, "opened"), changed(&run, "rerouted"));
    assert_eq!((&opened["file"], &opened["line"]), (&json!("k8s/cors.yaml"), &json!(6)));
    assert!(opened["message"].as_str().unwrap().contains("/admin/users (no token): 401 -> 200 from admin"), "{opened}");
    assert_eq!((&rerouted["line"], &rerouted["share"]), (&json!(38), &json!(0.25)), "{rerouted}");
    let facts = run["facts"].to_string();
    assert!(facts.contains("before the change too: 1 error") && facts.contains("1 that could not be read"), "{facts}");
    assert!(!run.to_string().contains("visa4111") && state() == before);
    diff(&["--fail-on", "opened,error"], 1);

    std::fs::remove_file(lab.path("k8s/cors.yaml")).unwrap();
    assert_eq!(changed(&diff(&["--fail-on", "opened,error"], 0), "rerouted")["severity"], "warning");

    let second = "---\napiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {name: till, namespace: shop}\n\
                  spec:\n  parentRefs: [{name: edge}]\n  rules:\n    - matches: [{path: {type: Exact, value: /pay}}]";
    let split = SHOP.replace("    - matches: [{path: {type: Exact, value: /pay}}]", second);
    lab.write(
        "k8s/shop.yaml",
        split.replace("edge", "front").replace("name: staff,", "name: team,").replace("legacy", "old"),
    );
    assert!(diff(&[], 0)["compared"].as_u64() > Some(10));

    lab.write("k8s/shop.yaml", SHOP.replace("value: /cart", "valeu: /cart"));
    let run = diff(&["--fail-on", "opened,error"], 1);
    assert_eq!(findings(&run, "object-rejected")[0]["object"], "HTTPRoute/shop/store");
}

#[test]
fn a_change_of_release_is_rehearsed() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let route = std::fs::read_to_string(common::project("tests/fixtures/check/percent.yaml")).unwrap().replace('%', "");
    for (folder, version) in [("before", "1.8.3"), ("after", "1.9.0")] {
        lab.write(&format!("{folder}/route.yaml"), &route);
        lab.write(&format!("{folder}/gatelab.yaml"), format!("envoy-gateway: {version}\n"));
    }
    let run = lab.report(&["diff", "before", "after", "--fail-on", "opened,error"], 0)["runs"][0].take();
    let phases: Vec<&Value> = items(&run["phases"]).iter().map(|phase| &phase["name"]).collect();
    assert!(["crds", "controller", "proxies"].iter().all(|name| phases.contains(&&json!(name))), "{phases:?}");
    assert_eq!(run["stack"]["envoyGateway"], "v1.9.0");
}
