//! Scenarios are written as text here, so that reading and judging are tested together, as users meet them.

mod answers;
mod objects;
mod properties;
mod reading;
mod refusals;

use super::source::{File, Source};
use super::{Action, RequestStep, Scenario, Script, build};

/// Declarations and a first step, after which the step under test stands on line 9.
const OPENING: &str = "name: a test
backends:
  web: {replicas: 2}
  cart: {namespace: shop}
  vault: {protocol: tls, hostname: vault.test}
certificates: {edge-cert: {hosts: [web.test]}, staff: {client: true, ca: staff-ca}}
steps:
  - apply: {apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge}, spec: {listeners: [{port: 8443, protocol: HTTPS}]}}
";

fn read(text: &str) -> Result<Scenario, String> {
    let source = Source::new(File { path: "suite/s.yaml".into(), text: text.into() }, false);
    build::scenarios(&source).map(|mut all| all.remove(0)).map_err(|error| error.to_string())
}

fn with_step(step: &str) -> Result<Scenario, String> {
    read(&format!("{OPENING}  - {step}\n"))
}

fn script(step: &str) -> Script {
    with_step(step).unwrap_or_else(|error| panic!("{error}")).script("lab").unwrap()
}

fn action(step: &str) -> Action {
    script(step).steps.pop().unwrap().action
}

fn probe(step: &str) -> Box<RequestStep> {
    let Action::Send(probe) = action(step) else { panic!("not a probe: {step}") };
    probe
}

fn keys(mismatches: Vec<crate::model::outcome::Mismatch>) -> Vec<String> {
    mismatches.into_iter().map(|mismatch| mismatch.key).collect()
}
