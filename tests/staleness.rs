//! A stale or absent configuration must never pass a check. Each scenario here ends in a check that was true a moment
//! earlier, or is true of a Gateway that has no configuration, and has to fail on that very step.

use crate::common::{self, Lab, findings, items, project};

#[test]
fn what_was_true_before_the_last_change_does_not_pass() {
    let Some(_turn) = common::cluster() else { return };
    let file = project("tests/fixtures/staleness/scenarios.yaml");
    let lab = Lab::new();
    lab.run(&["up"]).exits(0);
    // Repeated scenarios each have a proxy of their own, and the others try the shared one first.
    for rounds in [3, 1] {
        let report = lab.report(&["run", &file, "--sandbox", "default", "--repeat", &rounds.to_string()], 1);
        let text = std::fs::read_to_string(&file).unwrap();
        let marked: Vec<usize> =
            (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("# fails")).map(|(n, _)| n).collect();
        let scenarios = items(&report["runs"][0]["scenarios"]);
        assert_eq!(scenarios.len(), marked.len() * rounds);
        for scenario in scenarios {
            let step = items(&scenario["steps"]).last().unwrap();
            assert!(scenario["outcome"] == "fail" && marked.iter().any(|line| step["line"] == *line), "{scenario:#}");
            assert!(step["firstPass"].is_null(), "it held for a moment: {scenario:#}");
        }
        assert_eq!(findings(&report["runs"][0], "config-rejected").len(), rounds);
    }
}

#[test]
fn check_does_not_pass_on_the_configuration_that_an_earlier_check_left() {
    let Some(_turn) = common::cluster() else { return };
    let (lab, refused) = (Lab::new(), project("tests/fixtures/check/percent.yaml"));
    lab.write("good.yaml", std::fs::read_to_string(&refused).unwrap().replace('%', "%%"));
    lab.run(&["check", "good.yaml", "--keep"]).exits(0);
    let report = lab.report(&["check", &refused, "--sandbox", "default"], 1);
    assert_eq!(findings(&report["runs"][0], "config-rejected").len(), 1);
    let report = lab.report(&["diff", "good.yaml", &refused, "--sandbox", "default", "--fail-on", "error"], 1);
    assert_eq!(findings(&report["runs"][0], "config-rejected").len(), 1);
    assert_eq!(findings(&report["runs"][0], "response-changed")[0]["change"], "closed");
}

#[test]
fn scenarios_on_the_shared_proxy_neither_answer_for_one_another_nor_fail_together() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let scenario = |name: &str, path: &str, status: u16| {
        let object =
            |kind: &str| format!("apiVersion: gateway.networking.k8s.io/v1, kind: {kind}, metadata: {{name: edge}}");
        let text = format!(
            "name: {name}
backends: {{web: {{}}}}
steps:
  - apply:
      - {{{}, spec: {{parentRefs: [{{name: edge}}], rules: [{{matches: [{{path: {path}}}], backendRefs: [{{name: web, port: 80}}]}}]}}}}
      - {{{}, spec: {{gatewayClassName: eg, listeners: [{{name: web, protocol: HTTP, port: 80}}]}}}}
  - http: GET http://same.test/a
    expect: {{status: {status}}}",
            object("HTTPRoute"),
            object("Gateway")
        );
        lab.write(&format!("tests/{name}.yaml"), text);
    };
    let results = || {
        let run = lab.report(&["run", "tests", "--sandbox", "default"], 1)["runs"][0].take();
        assert_eq!(run["facts"], serde_json::Value::Null, "{run:#}");
        let result = |it: &serde_json::Value| (it["outcome"].as_str().unwrap().to_owned(), it["sharedProxy"] == true);
        (items(&run["scenarios"]).iter().map(result).collect::<Vec<_>>(), findings(&run, "config-rejected").len())
    };
    lab.run(&["up"]).exits(0);
    scenario("a", "{value: /a}", 200);
    scenario("b", "{value: /b}", 404);
    scenario("c", "{value: /c}", 200);
    assert_eq!(results(), (vec![("pass".into(), true), ("pass".into(), true), ("fail".into(), false)], 0));

    // The controller takes this expression, and Envoy finds it too large. Its 404 is then that of no configuration.
    scenario("c", r"{type: RegularExpression, value: '/\pL{1000}\pL{1000}'}", 404);
    let (outcomes, rejections) = results();
    assert_eq!(outcomes.iter().map(|it| &it.0).collect::<Vec<_>>(), ["pass", "pass", "fail"]);
    assert_eq!(rejections, 1);
}
