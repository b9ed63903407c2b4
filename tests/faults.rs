//! What gatelab does when things go wrong around a real run on the local provider. Each fault must end the run with
//! the right exit code and a message that names it, leave nothing running, and cost no report.

#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use crate::common::{self, Lab, Ran, eventually, findings, items};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;

const EDGE: &str = r#"
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec: {gatewayClassName: eg, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: all}
spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: web, port: 80}]}]}
"#;
const REPORTS: [&str; 4] = ["--json", "report.json", "--junit", "junit.xml"];

/// A run that outlasts the tests' patience, so that whatever ends it is the fault. Its first scenario passes.
const ENDLESS: [&str; 7] = ["run", "first.yaml", "second.yaml", "--jobs", "1", "--timeout", "5m"];

fn scenario(name: &str, probe: &str) -> String {
    format!(
        "name: {name}\nbackends: {{web: {{}}}}\nsteps:\n  - apply: edge.yaml\n  - http: GET http://web.test/\n{probe}"
    )
}

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("edge.yaml", EDGE);
    lab.write("first.yaml", scenario("holds at once", "    expect: {backend: web}\n"));
    let never = "    expect: {backend: web}\n  - get: Gateway/edge\n    expect: {metadata.labels.never: here}\n";
    lab.write("second.yaml", scenario("never holds", never));
    lab
}

/// gatelab in a process group of its own, as a shell would start it.
struct Running<'a> {
    lab: &'a Lab,
    child: Child,
}

impl<'a> Running<'a> {
    fn start(lab: &'a Lab, mut command: Command) -> Self {
        for report in ["report.json", "junit.xml"] {
            lab.write(report, "");
        }
        let stdout = File::create(lab.path("stdout")).unwrap();
        let stderr = File::create(lab.path("stderr")).unwrap();
        let child = command.arg("-v").args(REPORTS).stdout(stdout).stderr(stderr).process_group(0).spawn().unwrap();
        Self { lab, child }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.lab.path(name)).unwrap()
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.child.id().try_into().unwrap())
    }

    /// Waits for a line of progress that starts with `word` and ends with `name`.
    fn reaches(&mut self, word: &str, name: &str) {
        eventually(&format!("progress says {word} {name}"), || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let progress = self.read("stderr");
            let reached = progress.lines().any(|line| line.starts_with(word) && line.ends_with(name));
            assert!(reached || !has_ended, "gatelab ended before {word} {name}:\n{progress}{}", self.read("stdout"));
            reached
        });
    }

    /// The process of this run whose program has this name.
    fn descendant(&self, program: &str) -> Pid {
        let parent = |id: &i32| {
            let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
            stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
        };
        let is_ours = |id| std::iter::successors(Some(id), parent).any(|id| id == self.id().as_raw());
        let processes = self.lab.processes();
        let found =
            processes.iter().find(|(id, line)| is_ours(*id) && line.split(' ').next().unwrap().ends_with(program));
        Pid::from_raw(found.unwrap_or_else(|| panic!("no {program} among {processes:?}")).0)
    }

    fn end(&mut self) -> Ran {
        eventually("gatelab ends", || self.child.try_wait().unwrap().is_some());
        Ran { code: self.child.wait().unwrap().code(), stdout: self.read("stdout"), stderr: self.read("stderr") }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
fn assert_nothing_is_left(lab: &Lab) {
    assert_eq!(lab.processes(), []);
    assert_eq!(fs::read_dir(lab.path(".state/sandboxes")).into_iter().flatten().count(), 0);
}

/// The one run of the JSON report, once both reports are seen to have this outcome.
#[track_caller]
fn reported(lab: &Lab, outcome: &str) -> Value {
    let report: Value = serde_json::from_slice(&fs::read(lab.path("report.json")).unwrap()).unwrap();
    let junit = quick_junit::Report::deserialize_from_str(&fs::read_to_string(lab.path("junit.xml")).unwrap()).unwrap();
    assert_eq!(report["outcome"], outcome, "{report:#}");
    assert_eq!(junit.errors + junit.failures == 0, outcome == "pass");
    report["runs"][0].clone()
}

/// The signal goes to the whole group, as Ctrl-C does, and comes again during the teardown.
#[test]
fn a_signal_in_any_phase_cleans_up_and_reports() {
    let Some(_turn) = common::cluster() else { return };
    // The signals all cancel one token, so each phase needs only one of them.
    for (signal, word, name) in [
        (Signal::SIGINT, "start", "download"),
        (Signal::SIGTERM, "start", "cluster"),
        (Signal::SIGINT, "start", "crds"),
        (Signal::SIGHUP, "start", "controller"),
        (Signal::SIGINT, "pass", "holds at once"),
    ] {
        let lab = lab();
        let mut command = lab.command(&ENDLESS);
        if name == "crds" {
            command.env("GATELAB_CACHE", lab.cache_without_snapshots());
        }
        let mut running = Running::start(&lab, command);
        running.reaches(word, name);
        killpg(running.id(), signal).unwrap();
        running.reaches("start", "teardown");
        if running.child.try_wait().unwrap().is_none() {
            killpg(running.id(), signal).unwrap();
        }
        running.end().exits(130).says("interrupted");
        assert_nothing_is_left(&lab);
        let run = reported(&lab, "error");
        let passed = items(&run["scenarios"]).iter().filter(|scenario| scenario["outcome"] == "pass").count();
        assert!(word == "start" || passed == 1, "what had passed is not reported: {run:#}");
    }
}

#[test]
fn a_first_signal_during_the_teardown_does_not_cut_it_short() {
    let Some(_turn) = common::cluster() else { return };
    let lab = lab();
    let mut running = Running::start(&lab, lab.command(&[&ENDLESS[..6], &["3s"]].concat()));
    running.reaches("start", "scenarios");
    // gatelab's own child only waits for the real supervisor, so stopping it holds up the teardown and nothing else.
    let child = Ran::from(Command::new("pgrep").args(["-P", &running.id().to_string()]).output().unwrap());
    let child = Pid::from_raw(child.exits(0).stdout.trim().parse().unwrap());
    kill(child, Signal::SIGSTOP).unwrap();
    running.reaches("start", "teardown");
    killpg(running.id(), Signal::SIGINT).unwrap();
    eventually("only the stopped process is left", || lab.processes().len() == 1);
    let waited = running.child.try_wait().unwrap().is_none();
    kill(child, Signal::SIGCONT).unwrap();
    running.end().exits(130);
    assert!(waited, "gatelab ended before its sandbox");
    assert_nothing_is_left(&lab);
    reported(&lab, "fail");
}

#[test]
fn after_kill_9_nothing_runs_and_the_next_run_removes_what_is_left() {
    let Some(_turn) = common::cluster() else { return };
    let lab = lab();
    let mut running = Running::start(&lab, lab.command(&ENDLESS));
    running.reaches("pass", "holds at once");
    running.descendant("envoy-gateway");
    // With an empty cache, a run ends just after it has looked for what killed runs left.
    let next_run = || {
        let mut command = lab.command(&["run", "cors"]);
        command.env("GATELAB_CACHE", lab.path("empty")).env_remove("GATELAB_MIRROR");
        Ran::from(command.output().unwrap())
    };
    assert!(!next_run().exits(3).stderr.contains("removed"), "a live run's sandbox was removed");
    running.child.kill().unwrap();
    running.end();
    eventually("the sandbox's processes have ended", || lab.processes().is_empty());
    lab.run(&["status"]).exits(0).says("dead");
    next_run().exits(3).says("removed the sandbox run-");
    assert_nothing_is_left(&lab);
}

#[test]
fn a_program_that_dies_in_mid_run_is_named_with_its_log() {
    let Some(_turn) = common::cluster() else { return };
    for (program, code, outcome) in [("etcd", 3, "error"), ("kube-apiserver", 3, "error"), ("envoy-gateway", 1, "fail")]
    {
        let lab = lab();
        let mut running = Running::start(&lab, lab.command(&ENDLESS));
        running.reaches("pass", "holds at once");
        kill(running.descendant(program), Signal::SIGKILL).unwrap();
        running.end().exits(code).says("SIGKILL").says("log ends");
        assert_nothing_is_left(&lab);
        let run = reported(&lab, outcome);
        match outcome {
            "fail" => assert_eq!(findings(&run, "controller-crashed").len(), 1, "{run:#}"),
            _ => assert!(run["reason"].as_str().unwrap().starts_with(&format!("{program} ended")), "{run:#}"),
        }
    }
}

#[test]
fn a_full_disk_under_the_sandbox_is_named() {
    let Some(_turn) = common::cluster() else { return };
    // The first has no room for gatelab's own files, the second none for etcd's, and the third fills up in mid-run.
    for size in ["8k", "1m", "256m"] {
        let lab = lab();
        let script = r#"mkdir .state && mount -t tmpfs -o "size=$0" full .state && "$@"
                        code=$?; ls -A .state/sandboxes > left; exit $code"#;
        let gatelab = lab.command(&ENDLESS);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script, size]).current_dir(lab.path(""));
        command.arg(gatelab.get_program()).args(gatelab.get_args());
        command.envs(gatelab.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let mut running = Running::start(&lab, command);
        if size == "256m" {
            running.reaches("pass", "holds at once");
            let mut filler = File::create(format!("/proc/{}/cwd/.state/filler", running.id())).unwrap();
            std::io::copy(&mut std::io::repeat(0).take(256 << 20), &mut filler).unwrap_err();
        }
        running.end().exits(3).says("space left on device");
        assert_eq!(lab.processes(), []);
        assert_eq!(running.read("left"), "");
        reported(&lab, "error");
    }
}

#[test]
fn a_name_in_use_is_refused_and_its_sandbox_left_alone() {
    let Some(_turn) = common::cluster() else { return };
    let lab = lab();
    let up = ["up", "mine", "--no-controller"];
    let mut first = Running::start(&lab, lab.command(&up));
    first.reaches("start", "cluster");
    lab.run(&up).exits(2).says("the sandbox name mine is in use");
    first.end().exits(0);
    lab.run(&up).exits(2).says("gatelab down mine");
    lab.run(&["status", "mine"]).exits(0).says("running");
}

#[test]
fn closed_pipes_cost_neither_the_verdict_nor_the_reports() {
    let Some(_turn) = common::cluster() else { return };
    let lab = lab();
    let (_, pipe) = std::io::pipe().unwrap();
    let mut command = lab.command(&["run", "first.yaml", "-v"]);
    let status = command.args(REPORTS).stdout(pipe.try_clone().unwrap()).stderr(pipe).status().unwrap();
    assert_eq!(status.code(), Some(0));
    assert_nothing_is_left(&lab);
    reported(&lab, "pass");
}

#[test]
fn an_unwritable_report_path_is_found_before_anything_starts() {
    let lab = lab();
    lab.write("report.json", "an older report");
    for (path, cause) in
        [("absent/page.html", "No such file"), ("edge.yaml/page.html", "Not a directory"), (".", "Is a directory")]
    {
        let ran = lab.run(&["run", "first.yaml", "--json", "report.json", "--html", path]);
        ran.exits(2).says(&format!("cannot write the --html report to {path}: {cause}"));
    }
    assert!(!lab.path(".state").exists());
    assert_eq!(fs::read_to_string(lab.path("report.json")).unwrap(), "an older report");
}

#[test]
fn hostile_names_headers_and_bodies_stay_text_from_end_to_end() {
    const MARKUP: &str = "<img src=x> ]]> | `id` $(id) '";
    const CONTROLS: [char; 2] = ['\u{1b}', '\u{202e}'];
    let Some(_turn) = common::cluster() else { return };
    let lab = lab();
    let hostile = format!(r#""{MARKUP} \e[2J \u202e""#);
    let in_body = format!(
        r#"
name: {hostile}
steps:
  - apply: edge.yaml
  - apply:
      - apiVersion: gateway.envoyproxy.io/v1alpha1
        kind: HTTPRouteFilter
        metadata: {{name: say}}
        spec: {{directResponse: {{statusCode: 200, body: {{type: Inline, inline: {hostile}}}}}}}
      - apiVersion: gateway.networking.k8s.io/v1
        kind: HTTPRoute
        metadata: {{name: all}}
        spec:
          parentRefs: [{{name: edge}}]
          rules:
            - filters:
                - {{type: ExtensionRef, extensionRef: {{group: gateway.envoyproxy.io, kind: HTTPRouteFilter, name: say}}}}
  - http: GET http://web.test/
    expect: {{status: 200}}
  - http: GET http://web.test/
    timeout: 3s
    expect: {{body: calm}}
"#
    );
    lab.write("body.yaml", in_body);
    let in_header = format!(
        "    headers: {{X-Echo-Set-Header: \"X-Said:{MARKUP}\"}}\n    expect: {{headers: {{X-Said: \"{MARKUP}\"}}}}\n"
    );
    lab.write("header.yaml", scenario(&format!("\"{MARKUP}\""), &in_header));
    let arguments = ["run", "body.yaml", "header.yaml", "--html", "page.html", "--markdown", "page.md"];
    let ran = lab.run(&[&arguments[..], &REPORTS].concat());
    ran.exits(1).says(&format!(r"{MARKUP} \u{{1b}}[2J \u{{202e}}"));
    let run = reported(&lab, "fail");
    let of = |file: &str| items(&run["scenarios"]).iter().find(|scenario| scenario["file"] == file).unwrap();
    let result = of("body.yaml");
    assert_eq!(of("header.yaml")["outcome"], "pass", "{run:#}");
    assert_eq!(result["steps"][3]["actual"]["body"], result["name"], "{result:#}");
    assert!(result["name"].as_str().unwrap().contains(CONTROLS));
    let [html, markdown, xml] =
        ["page.html", "page.md", "junit.xml"].map(|it| fs::read_to_string(lab.path(it)).unwrap());
    for text in [&ran.all(), &html, &markdown, &xml] {
        assert!(!text.contains(CONTROLS), "{text}");
    }
    assert!(!html.contains("<img") && !xml.contains("<img"));
    let is_html = |event| matches!(event, pulldown_cmark::Event::Html(_) | pulldown_cmark::Event::InlineHtml(_));
    assert!(!pulldown_cmark::Parser::new(&markdown).any(is_html), "{markdown}");
}
