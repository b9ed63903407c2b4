//! The action's main script, and the examples' own commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use super::{Checkout, route};
use crate::common::{Ran, project};

/// A shell script in the checkout, with a gatelab on its PATH that prints each of its arguments in brackets.
fn shell(checkout: &Checkout, script: &str) -> Command {
    let program = checkout.lab.write("bin/gatelab", "#!/bin/sh\nprintf '[%s]' \"$@\"\nexit \"${STATUS:-0}\"\n");
    fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = Command::new("bash");
    command.args(["-eo", "pipefail", "-c", script]).current_dir(checkout.path("")).env_clear();
    command.env("PATH", format!("{}:/usr/bin:/bin", checkout.lab.path("bin").display()));
    command
}

fn example(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(project(&format!("examples/{name}"))).unwrap()).unwrap()
}

#[test]
fn the_action_takes_an_apostrophe_and_always_sets_its_outputs() {
    let checkout = Checkout::new();
    checkout.link("linked", "..");
    let action = |variables: &[(&str, &str)], code: i32| {
        let output = checkout.lab.write("output", "");
        let mut command = shell(&checkout, &project("scripts/action/run"));
        command.env("RUNNER_TEMP", checkout.lab.path("")).env("GITHUB_OUTPUT", &output);
        command.envs([("INPUT_COMMAND", "diff"), ("INPUT_SUMMARY", "false")]).envs(variables.iter().copied());
        let ran = Ran::from(command.output().unwrap());
        ran.exits(code);
        assert!(fs::read_to_string(output).unwrap().starts_with(&format!("exit-code={code}\nreports=/")));
        ran
    };
    for (args, words) in [
        ("--base origin/ann's-fix .", "[diff][--base][origin/ann's-fix][.][--json]"),
        ("ann's bob's", "[ann's][bob's]"),
        ("--namespace '' x", "[--namespace][][x]"),
        ("--set a='b c' -H'd: e' \"it's so\"\n f\\ g", "[--set][a=b c][-Hd: e][it's so][f g]"),
    ] {
        action(&[("INPUT_ARGS", args)], 0).says(words);
    }
    action(&[("INPUT_ARGS", "'open")], 2).says("not closed");
    action(&[("INPUT_WORKING_DIRECTORY", "absent")], 2);
    action(&[("INPUT_WORKING_DIRECTORY", "linked")], 2).says("outside the workspace");
    action(&[("STATUS", "1")], 1);
    action(&[("STATUS", "137")], 3);
}

#[test]
fn the_examples_take_gatelab_yaml_from_the_target_branch() {
    let github = |name: &str, job: &str| example(name)["jobs"][job]["steps"][1]["run"].clone();
    let gitlab = example("gitlab-ci.yml")["default"]["before_script"][1].clone();
    let terraform = github("github-terraform.yml", "diff");
    for script in [github("github-simple.yml", "gateway"), github("github-matrix.yml", "plan"), terraform, gitlab] {
        for target in [None, Some("fail-on: warning")] {
            let checkout = Checkout::new();
            checkout.write("shop.yaml", route("shop")).git(&["remote", "add", "origin", "."]);
            target.iter().for_each(|text| _ = checkout.write("gatelab.yaml", text));
            checkout.commit().git(&["switch", "--quiet", "--create", "change"]);
            checkout.write("gatelab.yaml", "allow: []").commit();
            let mut command = shell(&checkout, script.as_str().unwrap());
            Ran::from(command.env("CI_DEFAULT_BRANCH", "main").output().unwrap()).exits(0);
            assert_eq!(fs::read_to_string(checkout.path("gatelab.yaml")).ok().as_deref(), target);
        }
    }
}

#[test]
fn the_gitlab_example_compares_with_the_target_and_says_why_it_posted_no_note() {
    let checkout = Checkout::new();
    let steps = example("gitlab-diff.yml")["gateway-diff"]["script"].take();
    let script = format!("work=../bin\n{}{}", steps[3].as_str().unwrap(), steps[4].as_str().unwrap());
    for (target, base) in [("", "fork-point"), ("tip", "tip")] {
        let mut command = shell(&checkout, &script);
        command
            .envs([("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", target), ("CI_MERGE_REQUEST_DIFF_BASE_SHA", "fork-point")]);
        let ran = Ran::from(command.env("STATUS", "1").output().unwrap());
        ran.exits(1).says(&format!("[--base][{base}]")).says("GITLAB_TOKEN is not set");
    }
}
