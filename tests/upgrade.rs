//! `gatelab upgrade` on real programs. Each test takes one cluster through as many stops as it can use.

use crate::common::{self, Lab, findings, items, project};
use serde_json::Value;

/// Rehearses with these fixtures and arguments, expects this exit code, and returns the stops.
#[track_caller]
fn upgrade(lab: &Lab, fixtures: &[&str], args: &str, code: i32) -> Vec<Value> {
    let paths: Vec<String> =
        fixtures.iter().map(|name| project(&format!("tests/fixtures/upgrade/{name}.yaml"))).collect();
    let args = ["upgrade"].into_iter().chain(paths.iter().map(String::as_str)).chain(args.split_whitespace());
    items(&lab.report(&args.collect::<Vec<&str>>(), code)["runs"]).to_vec()
}

/// A stop's findings of one severity, as `code phase object field`, sorted.
fn summary(stop: &Value, severity: &str) -> Vec<String> {
    let line = |finding: &Value| {
        let parts = ["code", "phase", "object", "field"].map(|key| finding[key].as_str().unwrap_or("-"));
        parts.join(" ").replace("CustomResourceDefinition/", "").replace(".gateway.networking.k8s.io", "")
    };
    let mut lines: Vec<String> =
        items(&stop["findings"]).iter().filter(|it| it["severity"] == severity).map(line).collect();
    lines.sort();
    lines
}

/// The first finding of a code, which has to say all of `words`.
#[track_caller]
fn saying<'a>(stop: &'a Value, code: &str, words: &[&str]) -> &'a Value {
    let says = |finding: &&Value| {
        words.iter().all(|word| format!("{} {}", finding["message"], finding["remedy"]).contains(word))
    };
    findings(stop, code)
        .into_iter()
        .find(says)
        .unwrap_or_else(|| panic!("no {code} says {words:?} in {:#}", stop["findings"]))
}

/// The line of the user's file that a finding points at.
fn source(finding: &Value) -> String {
    let text = std::fs::read_to_string(finding["file"].as_str().unwrap()).unwrap();
    text.lines().nth(finding["line"].as_u64().unwrap() as usize - 1).unwrap().trim().into()
}

fn answers(stop: &Value) -> Vec<&str> {
    items(&stop["probes"]).iter().map(|probe| probe["answer"].as_str().unwrap()).collect()
}

const NOTHING: [&str; 0] = [];

#[track_caller]
fn assert_percent_is_caught(stops: &[Value]) {
    assert_eq!((&stops[0]["outcome"], answers(&stops[0])), (&"pass".into(), vec!["200", "200"]));
    assert_eq!(
        summary(&stops[1], "error"),
        [
            "config-rejected controller HTTPRouteFilter/default/notice spec.directResponse.body.inline",
            "response-changed proxies HTTPRoute/default/library spec.rules[0].matches[0]",
            "response-changed proxies HTTPRoute/default/library spec.rules[1]",
        ]
    );
    assert!(source(saying(&stops[1], "config-rejected", &["Incorrect configuration", "%%"])).contains("95% full"));
    saying(&stops[1], "response-changed", &["200 from shelves -> 404", "config-rejected"]);
    assert_eq!(stops[1]["probes"][0]["before"], "200");
    assert_eq!(saying(&stops[1], "requests-dropped", &["(404)", "the first", "the last"])["phase"], "proxies");
}

#[test]
fn a_percent_sign_breaks_a_listener_only_once_its_proxy_restarts() {
    let Some(_turn) = common::cluster() else { return };
    let stops = upgrade(&Lab::new(), &["percent"], "--from envoy-gateway=1.7.1 --to envoy-gateway=1.8.3 --rollback", 1);
    assert_percent_is_caught(&stops);
    let envoys: Vec<&str> = stops.iter().map(|stop| &stop["stack"]["envoy"].as_str().unwrap()[..4]).collect();
    assert_eq!(envoys, ["1.37", "1.38", "1.37"]);
    // The old controller fixes the answers, but the old CRDs are refused.
    assert_eq!(answers(&stops[2]), ["200", "200"]);
    assert_eq!(
        summary(&stops[2], "error"),
        [
            "policy-denied crds ValidatingAdmissionPolicy/safe-upgrades spec.validations",
            "stored-version crds tlsroutes status.storedVersions",
        ]
    );
}

#[test]
#[ignore = "slow"]
fn the_percent_sign_is_caught_on_kind() {
    let Some(_turn) = common::kind() else { return };
    let args = "--provider kind --from envoy-gateway=1.7.1 --to envoy-gateway=1.8.3";
    assert_percent_is_caught(&upgrade(&Lab::new(), &["percent"], args, 1));
}

#[test]
#[ignore = "slow"]
fn only_the_policy_that_the_new_release_turns_off_is_blamed() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write("lua.yaml", "extensionApis: {enableLua: true}");
    let args =
        "--from envoy-gateway=1.8.3 --to envoy-gateway=1.8.3 --to envoy-gateway=1.9.0 --to controller-config=lua.yaml";
    let stops = upgrade(&lab, &["healthy", "lua", "ungranted"], args, 1);
    assert_eq!(summary(&stops[0], "error"), ["not-accepted - HTTPRoute/default/loans spec.rules[0].backendRefs[0]"]);
    assert_eq!(findings(&stops[0], "not-accepted")[0]["preexisting"], true);

    assert_eq!((&stops[1]["outcome"], &stops[1]["findings"]), (&"pass".into(), &Value::Array(Vec::new())));
    assert_eq!(
        summary(&stops[2], "error"),
        [
            "not-accepted controller EnvoyExtensionPolicy/default/sign spec.lua",
            "response-changed controller HTTPRoute/default/signed spec.rules[0]",
        ]
    );
    saying(&stops[2], "response-changed", &[" -> 500"]);
    saying(&stops[2], "not-accepted", &["enableLua"]);
    assert_eq!((&stops[3]["outcome"], answers(&stops[3])), (&"pass".into(), answers(&stops[0])), "the remedy failed");
}

#[test]
#[ignore = "slow"]
fn a_controller_that_comes_before_its_crds_is_reported_and_starts_late() {
    let Some(_turn) = common::cluster() else { return };
    let args = "--order controller-first --from envoy-gateway=1.7.1 --to envoy-gateway=1.8.3 --to envoy-gateway=1.9.0";
    let stops = upgrade(&Lab::new(), &["healthy", "tcp"], args, 1);
    assert_eq!(
        summary(&stops[1], "error"),
        [
            "missing-crd controller gateway.networking.k8s.io/v1/ListenerSet -",
            "missing-crd controller gateway.networking.k8s.io/v1/TLSRoute -",
        ]
    );
    assert_eq!(stops[1]["stack"]["envoyGateway"], "v1.8.3");
    // This release starts without TCPRoute v1, and does not notice when it comes.
    saying(&stops[2], "kind-ignored", &["started before TCPRoute v1 was served"]);
    assert_eq!(saying(&stops[2], "response-changed", &["connected from "])["object"], "TCPRoute/default/catalogue");
}

#[test]
fn a_sound_upgrade_passes_with_its_scenarios_and_without_new_crds() {
    let Some(_turn) = common::cluster() else { return };
    let args = "--skip-crds --from envoy-gateway=1.8.3 --to envoy-gateway=1.9.0 --scenario cors --filter preflight";
    let stops = upgrade(&Lab::new(), &["healthy"], args, 0);
    assert_eq!([&stops[1]["stack"]["envoyGateway"], &stops[1]["stack"]["gatewayApi"]], ["v1.9.0", "v1.5.1"]);
    assert_eq!(stops[1]["probed"], serde_json::json!({"matches": 2, "of": 2}));
    assert_eq!(summary(&stops[1], "warning"), NOTHING);
    assert_eq!(findings(&stops[1], "version-skew").len(), 1);
    assert!(stops[1]["facts"][0].as_str().unwrap().starts_with("dropped requests: 0 of "), "{}", stops[1]["facts"]);
    assert!(stops.iter().all(|stop| stop["scenarios"][0]["outcome"] == "pass"));
}

#[test]
#[ignore = "slow"]
fn it_goes_on_past_a_refused_crd_and_the_remedies_work() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let args = "--no-controller --keep --from gateway-api=1.0.0,envoy-gateway=1.2.8 --to gateway-api=1.1.0 --to gateway-api=1.2.1";
    let stops = upgrade(&lab, &["old-grpc"], args, 1);
    let backend_tls = "stored-version crds backendtlspolicies status.storedVersions";
    assert_eq!(summary(&stops[1], "error"), [backend_tls]);
    assert_eq!(summary(&stops[1], "warning"), ["deprecated crds GRPCRoute/default/search apiVersion"]);
    assert_eq!(summary(&stops[2], "error"), [backend_tls, "stored-version crds grpcroutes status.storedVersions"]);
    assert_eq!(stops[2]["stack"]["gatewayApi"], "v1.2.1");

    let kubeconfig = lab.kubeconfig("default");
    for finding in findings(&stops[2], "stored-version") {
        for command in finding["remedy"].as_str().unwrap().split('`').filter(|part| part.starts_with("kubectl")) {
            let mut shell = std::process::Command::new("sh");
            shell.args(["-c", command]).env("KUBECONFIG", &kubeconfig).env("KUBECACHEDIR", lab.path(".kubectl"));
            common::Ran::from(shell.output().unwrap()).exits(0);
        }
    }
    lab.run(&["crds", "install", "--gateway-api", "1.2.1", "--kubeconfig", kubeconfig.to_str().unwrap()]).exits(0);
    lab.kubectl("default", &["get", "grpcroutes.v1.gateway.networking.k8s.io", "search"]).exits(0);
}

#[test]
#[ignore = "slow"]
fn new_defaults_are_warnings_and_a_stricter_schema_is_an_error() {
    let Some(_turn) = common::cluster() else { return };
    let args = "--no-controller --from envoy-gateway=1.4.6,gateway-api=1.1.0,channel=standard --to envoy-gateway=1.5.9 \
                --to envoy-gateway=1.6.0 --to envoy-gateway=1.7.1 --to envoy-gateway=1.8.0";
    let stops = upgrade(&Lab::new(), &["policies"], args, 1);
    let outcomes: Vec<&Value> = stops.iter().map(|stop| &stop["outcome"]).collect();
    assert_eq!(outcomes, ["pass", "pass", "pass", "pass", "fail"]);
    assert_eq!(
        summary(&stops[1], "warning"),
        ["default-added crds EnvoyExtensionPolicy/default/scan spec.extProc[0].failOpen"]
    );
    assert_eq!(
        summary(&stops[2], "warning"),
        ["default-added crds SecurityPolicy/default/members spec.oidc.refreshToken"]
    );
    saying(&stops[2], "default-added", &["refreshToken: true"]);
    assert_eq!(
        summary(&stops[4], "error"),
        ["object-rejected crds BackendTrafficPolicy/default/shut spec.rateLimit.global.rules[0].limit.requests"]
    );
    assert_eq!(source(findings(&stops[4], "object-rejected")[0]), "requests: 0");
}

#[test]
#[ignore = "slow"]
fn a_change_of_release_or_channel_shows_what_it_takes_away() {
    let Some(_turn) = common::cluster() else { return };
    let args = "--no-controller --from gateway-api=1.3.0,envoy-gateway=1.2.8 --to gateway-api=1.4.1 --to gateway-api=1.5.1 \
                --to channel=standard";
    let stops = upgrade(&Lab::new(), &["experimental"], args, 1);
    assert_eq!(saying(&stops[2], "left-behind", &["XListenerSet", "1 object"])["phase"], "crds");
    assert_eq!(stops[2]["outcome"], "pass");
    let pruned = findings(&stops[3], "field-pruned");
    assert_eq!(pruned.iter().map(|finding| source(finding)).collect::<Vec<_>>(), ["retry:", "sessionPersistence:"]);
    assert_eq!(
        saying(&stops[3], "version-not-served", &["served at v1"])["object"],
        "BackendTLSPolicy/default/archive"
    );
    saying(&stops[3], "mixed-channels", &["tcproutes"]);
}

#[test]
#[ignore = "slow"]
fn the_safe_upgrades_policy_bites_as_soon_as_it_is_installed() {
    let Some(_turn) = common::cluster() else { return };
    let args = "--no-controller --from gateway-api=1.5.0,channel=standard,envoy-gateway=1.2.8 --to gateway-api=1.4.1 \
                --to gateway-api=1.6.1 --to gateway-api=1.5.1 --to channel=experimental";
    let stops = upgrade(&Lab::new(), &["healthy"], args, 1);
    saying(&stops[1], "policy-denied", &["HTTPRoute", "before v1.5.0"]);
    assert_eq!([&stops[1]["stack"]["gatewayApi"], &stops[2]["outcome"]], ["v1.5.0", "pass"]);
    // Only the policy that came with the previous stop forbids this one.
    saying(&stops[3], "policy-denied", &["HTTPRoute"]);
    saying(&stops[4], "policy-denied", &["experimental CRDs on top of standard"]);
}

#[test]
#[ignore = "slow"]
fn a_bundle_that_needs_a_newer_kubernetes_names_it() {
    let Some(_turn) = common::cluster() else { return };
    let args = "--no-controller --from kubernetes=1.30,gateway-api=1.4.1,channel=standard,envoy-gateway=1.4.6 --to gateway-api=1.5.0";
    let stops = upgrade(&Lab::new(), &["healthy"], args, 1);
    saying(&stops[1], "kubernetes-too-old", &["TLSRoute", "isIP", "1.31"]);
    assert_eq!(summary(&stops[1], "error").len(), 1);
}

#[test]
fn bad_journeys_are_refused_before_anything_starts() {
    let lab = Lab::new();
    let refused = |args: &str| lab.run(&["upgrade"].into_iter().chain(args.split(' ')).collect::<Vec<&str>>());
    let journey = "--from envoy-gateway=1.7.1 --to envoy-gateway=1.8.3";
    refused(&format!("{journey} --kubeconfig own.yaml")).exits(2).says("cannot read own.yaml");
    refused(&format!("{journey} --to envoy-gateway=0.1.0")).exits(2).says("versions add");
    refused(&format!("{journey} --to kubernetes=1.33")).exits(2).says("kubernetes cannot change");
    refused("--from envoy=1.7.1 --to channel=standard").exits(2).says("unknown key `envoy`");
    assert!(!lab.path(".state").exists());
}
