//! `gatelab explain`, the `manifests` of gatelab.yaml, and the map of the HTML report.

use std::fs;

use crate::common::{self, Lab, findings, items, project};
use serde_json::{Value, json};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("k8s/shop.yaml", fs::read(project("tests/fixtures/explain/shop.yaml")).unwrap());
    lab
}

#[test]
fn init_names_the_manifests_and_bare_commands_read_them() {
    let lab = lab();
    lab.run(&["render"]).exits(2).says("`manifests`");
    lab.run(&["explain", "k8s"]).exits(2).says("expected a URL");
    lab.run(&["explain", "http://shop.test", "k8s", "-H", "a b"]).exits(2).says("expected a name");
    lab.run(&["init"]).exits(0).says("gatelab check");
    lab.run(&["render"]).exits(0).says("name: shop");
    lab.write("ci/gatelab.yaml", "manifests: [../k8s]");
    lab.run(&["render", "--config", "ci/gatelab.yaml"]).exits(0).says("name: shop");
    lab.write("gatelab.yaml", "\nmanifests: gone");
    lab.run(&["check"]).exits(2).says("gatelab.yaml:2: gone");
    lab.run(&["render", "k8s"]).exits(0);
}

#[test]
fn a_url_is_explained_by_what_envoy_did() {
    let Some(_turn) = common::cluster() else { return };
    let lab = lab();
    lab.write("gatelab.yaml", "manifests: k8s");
    let checked = lab.report(&["check", "--keep", "--html", "map.html"], 0);
    let access = |entry: &Value| json!([entry["rule"]["text"], entry["access"]]);
    let map: Vec<Value> = items(&checked["runs"][0]["map"]).iter().map(access).collect();
    assert!(map.contains(&json!(["prefix /cart", "open"])), "{map:?}");
    assert!(map.contains(&json!(["prefix /admin", "protected"])), "{map:?}");
    assert!(fs::read_to_string(lab.path("map.html")).unwrap().contains(r#"data-host="shop.test""#));

    let explain = |args: &[&str], code| {
        lab.report(&[&["explain", "--sandbox", "default"], args].concat(), code)["runs"][0].take()
    };
    let deploys = |run: &Value| items(&run["phases"]).iter().any(|phase| phase["name"] == "manifests");
    let run = explain(&["http://shop.test/cart/1", "-X", "POST", "-H", "X-Beta: yes"], 0);
    let it = &run["explanations"][0];
    assert!(!deploys(&run), "{run:#}");
    let seen = json!([it["confirmed"], it["rule"]["line"], it["answer"]["backend"], it["losers"][0]["line"]]);
    assert_eq!(seen, json!([true, 22, "default/beta", 20]), "{it:#}");

    let it = &explain(&["http://shop.test/admin"], 0)["explanations"][0];
    let seen = json!([it["answer"]["status"], it["withCredentials"]["backend"], it["overridden"][0]["object"]]);
    assert_eq!(seen, json!(["401", "default/admin", "SecurityPolicy/default/everywhere"]), "{it:#}");
    lab.run(&["explain", "--sandbox", "default", "http://shop.test/carts"]).exits(0).says("matches whole segments");
    lab.run(&["explain", "--sandbox", "default", "https://shop.test/"]).exits(2).says("HTTP on port 80");

    // Envoy merges the slashes, which the prediction does not.
    let run = explain(&["http://shop.test//cart"], 1);
    assert_eq!((findings(&run, "unexpected-answer").len(), &run["explanations"][0]["rule"]["line"]), (1, &json!(20)));

    lab.kubectl("default", &["delete", "httproute", "shop"]).exits(0);
    let run = explain(&["http://shop.test/cart"], 0);
    assert!(deploys(&run) && run["explanations"][0]["answer"]["backend"] == "default/cart", "{run:#}");
}
