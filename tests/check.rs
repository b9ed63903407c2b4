//! `gatelab check` and `gatelab record`, on manifests in the forms that people keep.

use std::fs;

use crate::common::{self, Lab, findings, items, project};
use serde_json::{Value, json};

fn fixture(name: &str) -> String {
    project(&format!("tests/fixtures/check/{name}"))
}

/// The run of `gatelab check`, which must exit with `code`.
#[track_caller]
fn check(lab: &Lab, args: &[&str], code: i32) -> Value {
    lab.report(&[&["check"], args].concat(), code)["runs"][0].take()
}

/// The table's rows, as `request -> answer backend`.
fn rows(run: &Value) -> Vec<String> {
    let text = |probe: &Value, key: &str| probe[key].as_str().unwrap_or("-").to_owned();
    let row = |probe| format!("{} -> {} {}", text(probe, "request"), text(probe, "answer"), text(probe, "backend"));
    items(&run["probes"]).iter().map(row).collect()
}

#[track_caller]
fn has_rows(run: &Value, expected: &[&str]) {
    let rows = rows(run);
    for row in expected {
        assert!(rows.iter().any(|found| found == row), "{row} is not in {rows:#?}");
    }
}

/// Asserts that a finding of this code about this object says `words` somewhere, and returns it.
#[track_caller]
fn finding<'a>(run: &'a Value, code: &str, object: &str, words: &str) -> &'a Value {
    let fits = |finding: &&Value| finding["object"] == object && finding.to_string().contains(words);
    let found = findings(run, code).into_iter().find(fits);
    found.unwrap_or_else(|| panic!("no {code} on {object} with {words:?} in {:#}", run["findings"]))
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let lab = Lab::new();
    lab.run(&["check", "absent.yaml"]).exits(2).says("absent.yaml");
    lab.run(&["check", &fixture("kinds"), "--kubeconfig", "theirs"]).exits(2).says("cannot read theirs");
    lab.write("mine.yaml", "mine");
    lab.run(&["record", &fixture("kinds"), "-o", "mine.yaml"]).exits(2).says("--force");
    assert_eq!(fs::read_to_string(lab.path("mine.yaml")).unwrap(), "mine");

    let run = check(&lab, &[&fixture("helm")], 2);
    let hidden = findings(&run, "not-rendered");
    assert!(hidden.len() == 2 && hidden.iter().all(|finding| finding.to_string().contains("gatelab check -")));
    assert!(run["stack"].is_null());
}

#[test]
fn forms_and_faults_on_a_sandbox_that_stays() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.run(&["up"]).exits(0);
    let held = || {
        let kinds = "namespaces,gatewayclasses,gateways,httproutes,envoyproxies,services,secrets,deployments";
        lab.kubectl("default", &["get", kinds, "-A", "-o", "name"]).exits(0).stdout.clone()
    };
    let before = held();
    let on = |args: &[&str], code| check(&lab, &[args, &["--sandbox", "default"]].concat(), code);

    let run = on(&[&fixture("repository"), "--var", "DOMAIN=inn.test"], 0);
    assert_eq!(rows(&run), ["GET https://menu.inn.test/day/1 -> 200 menu"]);
    finding(&run, "stand-in", "Gateway/hall/door", "HTTPS on 443");
    finding(&run, "stand-in", "Service/kitchen/menu", "3100");
    assert_eq!(run["skipped"].as_object().unwrap().len(), 4);

    let run = on(&[&fixture("overlay")], 0);
    assert_eq!(rows(&run), ["GET http://any.gatelab.test/ -> 301 to http://new.test/ -"]);
    assert_eq!(finding(&run, "stand-in", "GatewayClass/eg", "base/door.yaml")["line"], 5);

    let run = on(&[&fixture("helm"), &fixture("overlay/base/door.yaml")], 2);
    assert_eq!((&run["reason"], findings(&run, "not-rendered").len()), (&json!("no route was checked"), 2));

    let run = on(&[&fixture("faults.yaml")], 1);
    assert_eq!(finding(&run, "not-accepted", "HTTPRoute/default/ungranted", "add a ReferenceGrant")["line"], 15);
    finding(&run, "not-accepted", "HTTPRoute/default/stranger", "spec.hostnames");
    finding(&run, "not-accepted", "HTTPRoute/default/outside", "--controller-config");
    assert_eq!(finding(&run, "object-rejected", "HTTPRoute/default/misspelt", "spec.hostname")["line"], 29);
    finding(&run, "unexpected-answer", "HTTPRoute/default/hasty", "503");
    finding(&run, "policy-unattached", "BackendTrafficPolicy/default/astray", "HTTPRoute/default/nowhere");
    assert_eq!(run["probed"], json!({"matches": 3, "of": 5}));

    let run = on(&[&fixture("faults.yaml"), "--no-controller"], 1);
    assert_eq!((findings(&run, "object-rejected").len(), items(&run["findings"]).len()), (1, 2));

    let run = on(&[&fixture("trust-bundle.yaml")], 0);
    assert_eq!(rows(&run)[0], "GET http://vault.test/ -> 200 vault");
    finding(&run, "adapted", "BackendTLSPolicy/default/vault", "does not serve ClusterTrustBundles");

    let run = on(&[&fixture("percent.yaml")], 1);
    assert_eq!(finding(&run, "config-rejected", "HTTPRouteFilter/default/notice", "%%")["line"], 6);
    lab.write("fixed.yaml", fs::read_to_string(fixture("percent.yaml")).unwrap().replace('%', "%%"));
    let recorded = lab.run(&["record", "fixed.yaml", "--sandbox", "default"]);
    assert!(recorded.exits(0).stdout.contains("body: The disk is 93% full"), "{}", recorded.stdout);
    lab.write("percent.scenario.yaml", &recorded.stdout);

    let record = |name: &str, file: &str| {
        lab.report(&["record", &fixture(name), "-o", file, "--sandbox", "default"], 0)["runs"][0].take()
    };
    let run = record("dump.yaml", "dump.scenario.yaml");
    assert_eq!(rows(&run), ["GET http://desk.test/ -> 200 veteran", "GET http://desk.test:81/ -> 200 veteran"]);
    finding(&run, "not-probed", "HTTPRoute/default/a-newcomer", "veteran");
    finding(&run, "adapted", "EnvoyProxy/default/shared", "stay the same");
    assert!(fs::read_to_string(lab.path("dump.scenario.yaml")).unwrap().contains("mergeGateways: true"));

    let run = record("kinds", "kinds.scenario.yaml");
    has_rows(
        &run,
        &[
            "GET https://tickets.ferry.test/gatelab -> 200 canary, stable",
            "GET http://tickets.ferry.test/gatelab (x-deck: upper-11) -> 200 special",
            "DELETE http://tickets.ferry.test/book -> 200 special",
            "GET http://cargo.test:8080/a.png -> 200 store/images",
            "gRPC rpc.ferry.test:443/fleet.v1.Ships/List -> 200 ships",
            "TLS gatelab.safe.test:8443 -> connected safe",
            "TCP any.gatelab.test:5432 -> connected ledger",
        ],
    );
    assert!(rows(&run).iter().any(|row| row.starts_with("UDP") && row.ends_with("connected names")));
    finding(&run, "deprecated", "TCPRoute/crew/ledger", "gateway.networking.k8s.io/v1");
    assert_eq!(run["probed"], json!({"matches": 14, "of": 14}));
    assert_eq!(held(), before);

    let scenarios = ["percent.scenario.yaml", "dump.scenario.yaml", "kinds.scenario.yaml"];
    lab.run(&[&["run", "--sandbox", "default"], &scenarios[..]].concat()).exits(0);
    let other = fs::read_to_string(lab.path("percent.scenario.yaml")).unwrap().replacen("93%%", "94%%", 1);
    lab.write("other.yaml", other);
    lab.run(&["run", "other.yaml", "--sandbox", "default", "--timeout", "2s"]).exits(1).says("94% full");
}

#[test]
fn policies_work_with_no_network_and_the_controllers_own_settings() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let report = lab.report(&["record", &fixture("policies"), "-o", "recorded.yaml"], 0);
    let run = &report["runs"][0];
    let reached = ["outside", "sealed", "asked", "called", "limited", "scripted"];
    for name in reached {
        has_rows(run, &[&format!("GET http://{name}.test/ -> 200 {name}")]);
    }
    has_rows(
        run,
        &[
            "GET https://mutual.test/ -> 200 mutual",
            "GET http://login.test/ -> 302 to https://id.outside.test/authorize -",
            "GET http://token.test/ -> 401 -",
            "GET http://keyed.test/ -> 401 -",
            "GET http://keyed.test/ (x-key: ***) -> 200 keyed",
        ],
    );
    assert!(rows(run).iter().any(|row| row.contains("authorization: ***") && row.ends_with("200 basic")));
    has_rows(run, &["GET http://login.test/ -> 200 login", "GET http://token.test/ (authorization: ***) -> 200 token"]);
    finding(run, "not-exercised", "EnvoyExtensionPolicy/default/scripted", "wasm");

    let scenario = fs::read_to_string(lab.path("recorded.yaml")).unwrap();
    assert!(scenario.contains("x-script: ran") && scenario.contains("x-patched"));
    assert!(!format!("{report}{scenario}").contains("do-not-show-this"));
    lab.run(&["run", "recorded.yaml"]).exits(0);
}

#[test]
#[ignore = "slow"]
fn stacks_that_cannot_serve_the_manifests_say_why() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let route = fixture("passthrough.yaml");
    let skewed = [&route, "--envoy-gateway", "1.7.1", "--gateway-api", "1.5.1"];

    let run = check(&lab, &skewed, 0);
    assert_eq!(
        (rows(&run), findings(&run, "version-skew").len()),
        (vec!["TLS safe.test:443 -> connected safe".into()], 1)
    );
    let run = check(&lab, &[&skewed[..], &["--channel", "standard"]].concat(), 1);
    finding(&run, "kind-ignored", "TLSRoute/default/safe", "v1alpha3");

    let run = check(&lab, &[&route, "--envoy-gateway", "1.8.3", "--gateway-api", "1.4.1"], 1);
    let missing = json!(findings(&run, "missing-crd")).to_string();
    assert!(missing.contains("ListenerSet") && missing.contains("TLSRoute"), "{missing}");

    let old = ["--kubernetes", "1.30", "--gateway-api", "1.5.0", "--channel", "standard"];
    let run = check(&lab, &[&[&route, "--no-controller"], &old[..]].concat(), 1);
    assert!(json!(findings(&run, "kubernetes-too-old")).to_string().contains("1.31"));

    let endless =
        fs::read_to_string(fixture("overlay/base/moved.yaml")).unwrap() + "      backendRefs: [{name: a, port: 80}]\n";
    lab.write("both.yaml", endless);
    let run = check(&lab, &[&route, "both.yaml", "--no-controller", "--gateway-api", "1.4.1"], 1);
    finding(&run, "version-not-served", "TLSRoute/default/safe", "v1alpha3");
    finding(&run, "object-rejected", "HTTPRoute/default/moved", "must not be used together with backendRefs");
}

#[test]
fn what_is_doubtful_gets_a_verdict_and_what_is_known_gets_no_stand_in() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let route = |name: &str, parent: &str, backends: &[&str]| {
        let rule = |backend: &&str| {
            format!("{{matches: [{{path: {{value: /{backend}}}}}], backendRefs: [{{name: {backend}, port: 443}}]}}")
        };
        let rules = backends.iter().map(rule).collect::<Vec<_>>().join(", ");
        format!(
            "---\n{{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {{name: {name}}}, \
             spec: {{parentRefs: [{{name: {parent}}}], hostnames: [{name}.test], rules: [{rules}]}}}}\n"
        )
    };
    let others = "---\n{apiVersion: v1, kind: Service, metadata: {name: authn}, spec: {ports: [{port: 443}]}}
---\n{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: eg}, spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}}
---\n{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: EnvoyExtensionPolicy, metadata: {name: tag}, spec: {
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: shop}], lua: [{type: Inline, inline: 'function envoy_on_request(h) end'}]}}\n";
    lab.write(
        "repo/app/all.yaml",
        [crate::sources::GATEWAY, others, &route("shop", "edge", &["authn", "authz", "kubernetes"])].concat(),
    );
    lab.write("repo/app/photos.yaml", route("photos", "retired", &["photos"]));
    let run = check(&lab, &["repo"], 0);
    finding(&run, "assumed", "EnvoyGateway", "extensionApis.enableLua");
    finding(&run, "unknown-reference", "HTTPRoute/default/shop", "warning");
    finding(&run, "adapted", "HTTPRoute/default/shop", "Service/default/kubernetes");
    assert_eq!(run["coverage"]["backends"]["covered"], 4, "{}", run["coverage"]);

    lab.write("repo/flux.yaml", crate::sources::flux::kustomization("app", "app", "targetNamespace: default"));
    finding(
        &check(&lab, &["repo"], 1),
        "unknown-reference",
        "HTTPRoute/default/photos",
        "nothing in it deploys Gateway/default/retired",
    );
}
