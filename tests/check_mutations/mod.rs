//! Each kind of fault is put into healthy manifests, and `check` has to name it. Every mutant has a namespace and a
//! Gateway of its own, so that one run serves them all.

use crate::common::{self, Lab, items};
use serde_json::{Value, json};

const HEALTHY: &str = include_str!("healthy.yaml");

/// The mutant's namespace, the text to replace, its replacement, and `severity code Kind/name` of what must be found.
const MUTATIONS: [(&str, &str, &str, &str); 15] = [
    (
        "parent",
        "name: quay, sectionName: secure",
        "name: qauy, sectionName: secure",
        "error unknown-reference HTTPRoute/office",
    ),
    ("section", "sectionName: secure", "sectionName: https", "error not-accepted HTTPRoute/office"),
    (
        "service",
        "name: ledger, port: 80, weight",
        "name: legder, port: 80, weight",
        "error unknown-reference HTTPRoute/office",
    ),
    ("port", "port: 80, weight", "port: 81, weight", "error not-accepted HTTPRoute/office"),
    ("grant", "port: 80, weight", "namespace: healthy, port: 80, weight", "error not-accepted HTTPRoute/office"),
    (
        "target",
        "kind: HTTPRoute, name: office",
        "kind: HTTPRoute, name: ofice",
        "error policy-unattached SecurityPolicy/staff",
    ),
    ("field", "weight: 1", "wieght: 1", "error object-rejected HTTPRoute/office"),
    ("stolen", "remove: [x-debug]", "remove: [x-shift]", "error unexpected-answer HTTPRoute/office"),
    ("refused", "name: x-shift", "name: x_shift", "error unexpected-answer HTTPRoute/office"),
    ("loop", "name: quay, sectionName: plain", "name: quay", "error redirect-loop HTTPRoute/upgrade"),
    (
        "growth",
        "{scheme: https}",
        "{path: {type: ReplacePrefixMatch, replacePrefixMatch: /new/}}",
        "error redirect-loop HTTPRoute/upgrade",
    ),
    ("unnamed", "[{port: 80}]", "[{port: 80}, {port: 81}]", "error object-rejected Service/ledger"),
    ("twice", "[{port: 80}]", "[{name: a, port: 80}, {name: b, port: 80}]", "error object-rejected Service/ledger"),
    ("range", "[{port: 80}]", "[{name: a, port: 80}, {name: b, port: 70000}]", "error object-rejected Service/ledger"),
    ("weight", "weight: 1", "weight: 0", "warning no-backend HTTPRoute/office"),
];

/// The warnings and errors in one namespace, as `severity code Kind/name`.
fn said(run: &Value, namespace: &str) -> Vec<String> {
    let line = |finding: &Value| {
        let text = |key: &str| finding[key].as_str().unwrap_or_default();
        let (kind, name) = text("object").split_once(&format!("/{namespace}/"))?;
        (text("severity") != "note").then(|| format!("{} {} {kind}/{name}", text("severity"), text("code")))
    };
    items(&run["findings"]).iter().filter_map(line).collect()
}

#[test]
fn every_fault_is_named_and_the_healthy_copy_is_not() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write("all/healthy.yaml", HEALTHY.replace("NS", "healthy"));
    for (namespace, old, new, _) in MUTATIONS {
        assert!(HEALTHY.contains(old), "{old}");
        lab.write(&format!("all/{namespace}.yaml"), HEALTHY.replacen(old, new, 1).replace("NS", namespace));
    }
    let run = lab.report(&["check", "all"], 1)["runs"][0].take();
    assert_eq!(said(&run, "healthy"), [""; 0]);
    for (namespace, _, _, expected) in MUTATIONS {
        assert!(said(&run, namespace).contains(&expected.into()), "{namespace}: {:?}", said(&run, namespace));
    }
}

#[test]
fn a_verdict_says_what_it_covers_and_what_fails_can_be_chosen() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.run(&["up"]).exits(0);
    lab.write("idle.yaml", HEALTHY.replace("weight: 1", "weight: 0").replace("NS", "port"));
    let check = |args: &[&str], code| {
        lab.report(&[&["check", "idle.yaml", "--sandbox", "default"], args].concat(), code)["runs"][0].take()
    };

    let run = check(&["--fail-on", "no-backend"], 1);
    assert_eq!(said(&run, "port"), ["error no-backend HTTPRoute/office"]);
    assert_eq!(
        [&run["coverage"]["routes"], &run["coverage"]["backends"]],
        [&json!({"covered": 2, "of": 2}), &json!({"covered": 1, "of": 1})]
    );
    let rewritten = items(&run["probes"]).iter().find(|probe| !probe["receivedPath"].is_null()).unwrap();
    assert_eq!([&rewritten["receivedPath"], &rewritten["receivedHost"]], ["/v3", "inner.test"]);

    let entry =
        |name: &str| format!("  - {{code: no-backend, object: HTTPRoute/port/{name}, reason: closed for winter}}\n");
    lab.write("gatelab.yaml", format!("allow:\n{}{}", entry("office"), entry("gone")));
    let run = check(&["--fail-on", "no-backend"], 0);
    assert_eq!(common::findings(&run, "no-backend")[0]["allowed"], "closed for winter");
    assert_eq!(common::findings(&run, "allow-unused")[0]["line"], 3);
}

#[test]
fn settings_from_a_pipe_are_read_once_and_hold() {
    let lab = Lab::new();
    lab.write("a.yaml", HEALTHY.replace("NS", "port"));
    for command in ["check a.yaml", "record a.yaml", "upgrade a.yaml --from channel=standard --to channel=standard"] {
        let line = format!("\"$0\" {command} --offline --provider local --config <(echo 'envoy-gateway: 1.77')");
        let mut shell = std::process::Command::new("bash");
        shell.args(["-c", &line, env!("CARGO_BIN_EXE_gatelab")]).current_dir(lab.path(""));
        common::Ran::from(shell.env("GATELAB_STATE", lab.path(".state")).output().unwrap()).exits(2).says("1.77");
    }
}
