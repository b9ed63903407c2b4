//! The built-in suites on each controller release, and `resources` with no controller.

use crate::common::{self, Lab, items};
use serde_json::Value;

/// The skipped scenarios' files with their reasons. Every other scenario must have passed.
fn skipped(report: &Value, count: impl std::ops::RangeBounds<usize>) -> Vec<(&str, &str)> {
    let scenarios = items(&report["runs"][0]["scenarios"]);
    assert!(count.contains(&scenarios.len()), "{} scenarios", scenarios.len());
    let others = scenarios.iter().filter(|scenario| scenario["outcome"] != "pass");
    others
        .map(|scenario| {
            assert_eq!(scenario["outcome"], "skip", "{scenario:#}");
            let file = scenario["file"].as_str().unwrap();
            (file.trim_start_matches("scenarios/").trim_end_matches(".yaml"), scenario["reason"].as_str().unwrap())
        })
        .collect()
}

#[track_caller]
fn assert_skips(found: &[(&str, &str)], expected: &[(&str, &str)]) {
    let fits =
        |((file, reason), (wanted, cause)): (&(&str, &str), &(&str, &str))| file == wanted && reason.contains(cause);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{found:#?}");
}

fn all_suites_pass(controller: &str, skips: &[(&str, &str)]) {
    let Some(_turn) = common::cluster() else { return };
    let report = Lab::new().report(&["run", "--envoy-gateway", controller], 0);
    assert_skips(&skipped(&report, 60..), skips);
}

#[test]
fn all_pass_on_v1_9() {
    all_suites_pass("1.9.0", &[]);
}

#[test]
#[ignore = "slow"]
fn all_pass_on_v1_8() {
    all_suites_pass("1.8.3", &[]);
}

#[test]
#[ignore = "slow"]
fn on_v1_7_what_came_later_is_skipped() {
    let skips = [
        ("filters/redirect-code", "statusCode=303"),
        ("listeners/listener-set", "has no ListenerSet"),
        ("listeners/listener-set-namespaces", "has no ListenerSet"),
        ("resources/listener-set", "has no ListenerSet"),
        ("tls/client-certificates", "Envoy Gateway v1.7.1 lacks"),
    ];
    all_suites_pass("1.7.1", &skips);
}

fn resources_pass(gateway_api: &str, skips: &[(&str, &str)]) {
    let Some(_turn) = common::cluster() else { return };
    let stack = ["--no-controller", "--channel", "standard", "--gateway-api", gateway_api];
    let report = Lab::new().report(&[&["run", "resources", "grpc/methods"][..], &stack].concat(), 0);
    assert_skips(&skipped(&report, 17..=17), &[skips, &[("grpc/methods", "needs a controller")]].concat());
}

#[test]
fn resources_need_no_controller() {
    resources_pass("1.5.1", &[]);
}

#[test]
#[ignore = "slow"]
fn resources_name_what_an_older_release_lacks() {
    let skips = [
        ("resources/backend-tls-policy", "has no BackendTLSPolicy"),
        ("resources/every-filter", "has no spec.rules.filters.cors"),
        ("resources/listener-set", "has no ListenerSet"),
        ("resources/tls-route", "has no TLSRoute"),
    ];
    resources_pass("1.2.1", &skips);
}
