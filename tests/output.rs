//! Snapshots of what gatelab prints. After a deliberate change, run this with `INSTA_UPDATE=always` and read the diff.

use std::fs;

use crate::common::{self, Lab, project};

/// The first release wrote these reports, and every later one must open them as they stand.
#[test]
fn saved_reports_are_drawn_as_before() {
    let lab = Lab::new();
    for command in ["run", "check", "upgrade", "matrix"] {
        let saved = project(&format!("tests/fixtures/report/0.1.0/{command}.json"));
        let ran = lab.run(&["report", &saved, "--markdown", "markdown", "--junit", "junit"]);
        insta::assert_snapshot!(format!("{command}-terminal"), ran.exits(1).stdout);
        for format in ["markdown", "junit"] {
            insta::assert_snapshot!(format!("{command}-{format}"), fs::read_to_string(lab.path(format)).unwrap());
        }
    }
}

#[test]
fn errors_in_scenarios_name_their_place_and_cause() {
    let mut command = Lab::new().command(&["list", "errors"]);
    let ran = common::Ran::from(command.current_dir(project("tests/fixtures")).output().unwrap());
    insta::assert_snapshot!("scenario-errors", ran.exits(2).stderr);
}
