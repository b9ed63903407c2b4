//! `gatelab bisect` over real releases of Gateway API.

use crate::common::{self, Lab, items};

/// The standard channel gained a rule's `name` in v1.4.0.
const UNNAMED: &str = "
name: a rule cannot have a name
steps:
  - reject:
      apiVersion: gateway.networking.k8s.io/v1
      kind: HTTPRoute
      metadata: {name: books}
      spec: {rules: [{name: first}]}
";

#[test]
#[ignore = "slow"]
fn it_finds_the_first_bad_release_and_passes_over_one_that_cannot_run() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write("unnamed.yaml", UNNAMED);
    // No mirror has this release, so it cannot run.
    lab.write(".catalog.yaml", "schema: 1\ngatewayApi:\n  releases:\n    v1.3.99: {}\n");
    let ends = ["--good", "gateway-api=1.3.0,channel=standard", "--bad", "gateway-api=1.4.1"];
    let report = lab.report(&[&["bisect", "unnamed.yaml", "--no-controller"], &ends[..]].concat(), 1);
    let runs = items(&report["runs"]);
    let tried: Vec<String> =
        runs.iter().map(|run| format!("{} {}", run["requested"]["gatewayApi"], run["outcome"])).collect();
    assert_eq!(tried, [r#""v1.3.0" "pass""#, r#""v1.3.99" "skip""#, r#""v1.4.0" "fail""#, r#""v1.4.1" "fail""#]);
    assert_eq!(
        runs[2]["conclusion"],
        "first bad release: gateway-api v1.4.0; last good: gateway-api v1.3.0; between them v1.3.99 could not run, and \
         may be bad too"
    );

    let ends = ["--good", "gateway-api=1.4.1,channel=standard", "--bad", "gateway-api=1.3.0"];
    let swapped = lab.run(&[&["bisect", "unnamed.yaml", "--no-controller"], &ends[..]].concat());
    swapped.exits(2).says("passes at gateway-api v1.3.0, which --bad names");
}

/// Lua is off by default from v1.9. The other objects have nothing to do with that.
const SITES: &str = r#"
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front}
spec: {gatewayClassName: eg, listeners: [{name: web, protocol: HTTP, port: 80, hostname: "*.private-books.org"}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: loans}
spec: {parentRefs: [{name: front}], hostnames: [loans.private-books.org], rules: [{backendRefs: [{name: loans, port: 80}]}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: payroll}
spec: {parentRefs: [{name: front}], hostnames: [pay.private-books.org], rules: [{backendRefs: [{name: payroll, port: 80}]}]}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata: {name: stamp}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: loans}]
  lua: [{type: Inline, inline: 'function envoy_on_response(it) it:headers():add("x-stamp", "on") end'}]
"#;

#[test]
fn it_takes_manifests_and_saves_a_bundle_with_only_what_the_fault_needs() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write("sites.yaml", SITES);
    let bisect = ["bisect", "sites.yaml", "--good", "envoy-gateway=1.7.1", "--bad", "envoy-gateway=1.9.0"];
    let ran = lab.run(&[&bisect[..], &["--bundle", "bug", "--rename-hosts"]].concat());
    ran.exits(1).says("first bad release: envoy-gateway v1.9.0; last good: envoy-gateway v1.8.");
    ran.says("the bundle has 3 of 4 objects, and still shows not-accepted on EnvoyExtensionPolicy/default/stamp");
    let files = walkdir::WalkDir::new(lab.path("bug")).into_iter().flatten().filter(|entry| entry.path().is_file());
    for file in files {
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert!(!text.contains("private-books") && !text.contains("payroll"), "{:?} names too much", file.path());
    }
    let check = ["check", "bug/inputs/manifests.yaml", "--envoy-gateway", "1.8.3"];
    lab.run(&check).exits(0).says(".test/").says("1 of 1 routes");
}
