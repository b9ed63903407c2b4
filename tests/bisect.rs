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
