//! A stale or absent configuration must never pass a check. Each scenario here ends in a check that was true a moment
//! earlier, or is true of a Gateway that has no configuration, and has to fail on that very step.

mod common;

use common::{Lab, findings, items, project};

#[test]
fn what_was_true_before_the_last_change_does_not_pass() {
    let Some(_turn) = common::cluster() else { return };
    let file = project("tests/fixtures/staleness/scenarios.yaml");
    let report = Lab::new().report(&["run", &file, "--repeat", "3"], 1);
    let text = std::fs::read_to_string(&file).unwrap();
    let marked: Vec<usize> =
        (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("# fails")).map(|(n, _)| n).collect();
    let scenarios = items(&report["runs"][0]["scenarios"]);
    assert_eq!(scenarios.len(), marked.len() * 3);
    for scenario in scenarios {
        let step = items(&scenario["steps"]).last().unwrap();
        assert!(scenario["outcome"] == "fail" && marked.iter().any(|line| step["line"] == *line), "{scenario:#}");
        assert!(step["firstPass"].is_null(), "it held for a moment: {scenario:#}");
    }
    assert_eq!(findings(&report["runs"][0], "config-rejected").len(), 3);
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
