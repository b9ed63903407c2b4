//! `gatelab report` and every report format, drawn from a stored report. No cluster is needed.

use std::fs;
use std::process::{Command, Output};

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Later releases must go on reading this file as it stands.
const STORED: &str = include_str!("fixtures/report/schema-1.json");
const EVERY_FORMAT: [&str; 8] = ["--json", "json", "--junit", "xml", "--markdown", "md", "--html", "html"];

fn stored() -> Value {
    serde_json::from_str(STORED).unwrap()
}

fn with_runs(command: &str, runs: Vec<Value>) -> Value {
    json!({"schema": 1, "command": command, "outcome": "skip", "seconds": 1, "runs": runs})
}

fn run(
    envoy_gateway: &str,
    gateway_api: &str,
    outcome: &str,
    reason: Option<&str>,
    findings: &[(&str, &str)],
) -> Value {
    let finding =
        |(code, severity): &(&str, &str)| json!({"code": code, "severity": severity, "message": "m", "remedy": "r"});
    json!({
        "id": format!("{envoy_gateway}-{gateway_api}"), "outcome": outcome, "reason": reason, "seconds": 2.5,
        "requested": {"envoyGateway": envoy_gateway, "gatewayApi": gateway_api}, "phases": [], "scenarios": [],
        "findings": findings.iter().map(finding).collect::<Vec<_>>(),
    })
}

struct Drawn {
    folder: TempDir,
    output: Output,
}

fn command(folder: &TempDir, reports: &[Value], flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gatelab"));
    command.current_dir(folder).env_clear().arg("report").args(flags);
    for (index, report) in reports.iter().enumerate() {
        fs::write(folder.path().join(format!("{index}.json")), report.to_string()).unwrap();
        command.arg(format!("{index}.json"));
    }
    command
}

fn draw(reports: &[Value], flags: &[&str]) -> Drawn {
    let folder = tempfile::tempdir().unwrap();
    Drawn { output: command(&folder, reports, flags).output().unwrap(), folder }
}

impl Drawn {
    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn stdout(&self) -> String {
        String::from_utf8(self.output.stdout.clone()).unwrap()
    }

    fn junit(&self) -> quick_junit::Report {
        quick_junit::Report::deserialize_from_str(&self.file("xml")).unwrap()
    }

    #[track_caller]
    fn ended(&self, code: i32, words: &str) {
        let stderr = String::from_utf8_lossy(&self.output.stderr);
        assert!(self.output.status.code() == Some(code) && stderr.contains(words), "{:?}", self.output);
    }
}

/// Padding is left out of the comparison.
#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for phrase in phrases {
        assert!(squeezed.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

#[test]
fn every_format_shows_a_stored_reports_failure_and_findings() {
    let drawn = draw(&[stored()], &EVERY_FORMAT);
    drawn.ended(1, "");
    for text in [drawn.stdout(), drawn.file("md"), drawn.file("html"), drawn.file("xml")] {
        assert_says(&text, &["shop/cart.yaml:6", "- http: GET http://shop.test/cart", "status: 200", "status: 500"]);
        assert_says(&text, &["RefNotPermitted", "curl --connect-to", "needs ListenerSet", "Envoy Gateway v1.9.0"]);
        assert_says(&text, &["field-pruned: HTTPRoute/shop/cart", "spec.rules[0].retry", "shop/cart-route.yaml:14"]);
        assert_says(&text, &["after the crds phase", "no longer read back", "stay on the experimental channel"]);
    }
    for text in [drawn.stdout(), drawn.file("md"), drawn.file("html")] {
        assert_says(&text, &["already present", "probed 2 of 3 matches", "200 from cart", "2 Deployment"]);
        assert_says(&text, &["3 scenarios: 1 passed, 1 failed, 1 skipped", "4.2s"]);
    }
    assert_says(&drawn.file("html"), &["an echo server stands in", "content-length", "left:43.87%;width:53.77%"]);
    let junit = drawn.junit();
    assert_eq!((junit.tests, junit.failures, junit.errors), (4, 2, 0));
    let saved: Value = serde_json::from_str(&drawn.file("json")).unwrap();
    assert_eq!(saved["runs"][0]["findings"], stored()["runs"][0]["findings"]);
    assert_eq!(draw(&[saved], &[]).stdout(), drawn.stdout());
}

#[test]
fn merged_reports_make_a_grid_that_keeps_the_outcomes_apart() {
    let cells = [
        run("v1.7.1", "v1.4.1", "pass", None, &[]),
        run("v1.8.3", "v1.4.1", "fail", Some("missing-crd"), &[("missing-crd", "error"), ("version-skew", "note")]),
        run("v1.7.1", "v1.5.1", "skip", Some("nothing was checked"), &[]),
        run("v1.8.3", "v1.5.1", "error", Some("no engine\nhelp: start one"), &[]),
        run("v1.7.1", "v1.4.1", "fail", None, &[]),
    ];
    let reports = cells.map(|cell| with_runs("run", vec![cell]));
    let drawn = draw(&reports, &EVERY_FORMAT);
    drawn.ended(3, "");
    let grid = "Gateway API Envoy Gateway v1.7.1 Envoy Gateway v1.8.3 \
                v1.4.1 pass 2.5s fail 2.5s * missing-crd \
                v1.4.1 fail 2.5s - \
                v1.5.1 skip 2.5s nothing was checked error 2.5s no engine \
                * outside upstream's compatibility table";
    assert_says(
        &drawn.stdout(),
        &[grid, "help start one", "ERROR 5 runs: 1 passed, 2 failed, 1 had an error, 1 skipped"],
    );
    assert_says(&drawn.file("md"), &["| v1.4.1 | ✅ pass 2.5s | ❌ fail 2.5s \\* missing-crd |"]);
    let junit = drawn.junit();
    assert_eq!((junit.tests, junit.failures, junit.errors), (5, 2, 1));
    for (index, code) in [0, 1, 2, 3].into_iter().enumerate() {
        draw(&reports[index..=index], &[]).ended(code, "");
    }
}

#[test]
fn an_upgrade_shows_what_differs_at_each_stop() {
    let stops = vec![
        run("v1.7.1", "v1.4.1", "pass", None, &[]),
        run("v1.7.1", "v1.4.1", "pass", None, &[("stand-in", "note")]),
        stored()["runs"][0].clone(),
        run("v1.9.0", "v1.6.1", "error", Some("etcd died"), &[]),
    ];
    let text = draw(&[with_runs("upgrade", stops)], &[]).stdout();
    assert_says(&text, &["pass 2.5s (first stop) 2 v1.7.1", "pass 2.5s no change 3 v1.9.0", "error 2.5s etcd died"]);
    assert_says(&text, &["fail 21.2s 1 field-pruned, 1 scenario failed", "1 unchanged answer"]);
}

#[test]
fn crds_facts_and_a_conclusion_are_shown() {
    let mut report = stored();
    report["runs"][0]["crds"] = json!([{"name": "tlsroutes", "state": "missing", "detail": "needs v1"}]);
    report["runs"][0]["facts"] = json!(["sent 90 requests"]);
    report["runs"][0]["conclusion"] = "v1.9.0 is the first to fail".into();
    let text = draw(&[report], &[]).stdout();
    assert_says(&text, &["tlsroutes missing needs v1", "sent 90 requests", "FAIL v1.9.0 is the first to fail (21.4s)"]);
}

#[test]
fn a_run_cut_short_after_passes_is_not_green_in_junit() {
    let mut aborted = run("v1.9.0", "v1.6.1", "error", Some("interrupted"), &[]);
    aborted["scenarios"] = json!([stored()["runs"][0]["scenarios"][1]]);
    let junit = draw(&[with_runs("run", vec![aborted])], &EVERY_FORMAT).junit();
    assert_eq!((junit.tests, junit.errors), (2, 1));
}

#[test]
fn rounds_share_a_row_and_many_notes_are_folded() {
    let mut report = stored();
    let scenario = |outcome| json!({"suite": "s", "name": "flaky", "outcome": outcome, "seconds": 1, "steps": []});
    report["runs"][0]["scenarios"] = ["pass", "fail", "pass"].map(scenario).into();
    report["runs"][0]["findings"] = vec![stored()["runs"][0]["findings"][0].clone(); 25].into();
    let probe = |index| json!({"object": "o", "field": "f", "gateway": "g", "request": format!("GET /{index}/"), "answer": if index == 29 { "503" } else { "200" }});
    report["runs"][0]["probes"] = (0..30).map(probe).collect();
    let verbose = draw(&[report.clone()], &["-v"]).stdout();
    let drawn = draw(&[report], &EVERY_FORMAT);
    assert_says(
        &drawn.stdout(),
        &[
            "fail 1.0s s flaky 3 rounds: 2 passed, 1 failed",
            "stand-ins for 25 Service",
            "GET /29/ 503",
            "30 requests; 10 are shown",
        ],
    );
    let counts = |text: String| ["stands in", "GET /"].map(|phrase| text.matches(phrase).count());
    assert_eq!([drawn.stdout(), verbose, drawn.file("html")].map(counts), [[0, 10], [25, 30], [25, 30]]);
}

#[test]
fn the_verdict_says_what_it_covers_and_a_finding_draws_its_line() {
    let mut checked = run("v1.9.0", "v1.6.1", "pass", None, &[("deprecated", "warning"), ("not-accepted", "note")]);
    checked["coverage"] = json!({"routes": {"covered": 12, "of": 71}, "matches": {"covered": 9, "of": 12}});
    let place = json!({"file": "./a/../web.yaml", "line": 7, "field": "spec.port", "source": "{name: web, port: 80}"});
    json_patch::merge(&mut checked["findings"][0], &place);
    checked["findings"][1]["allowed"] = "goes in May".into();
    checked["probes"] = json!([{
        "object": "HTTPRoute/shop/web", "field": "spec.rules[0]", "gateway": "g", "answer": "200", "backend": "web",
        "request": format!("GET http://shop.test/{}", "long/".repeat(30)), "purpose": "valid token", "receivedPath": "/v2",
    }]);
    let drawn = draw(&[with_runs("check", vec![checked])], &EVERY_FORMAT);
    let text = drawn.stdout();
    let end = "coverage: 12 of 71 routes, 9 of 12 matches\nPASS  59 of 71 routes were not read; 1 warning (1.0s)\n";
    assert!(text.ends_with(end) && text.lines().all(|line| line.len() <= 100), "{text}");
    assert_says(&text, &["at web.yaml:7 line 7 | {name: web, port: 80} | ^^^^ cause", "allowed 1 not-accepted", "/v2"]);
    for format in ["md", "html", "xml"] {
        assert_says(&drawn.file(format), &["coverage: 12 of 71 routes", "59 of 71 routes were not read"]);
    }
    assert_says(&drawn.file("html"), &["allowed: goes in May", "(valid token)"]);
}

#[test]
fn up_gives_no_verdict() {
    let text = draw(&[with_runs("up", vec![run("v1.9.0", "v1.6.1", "pass", None, &[])])], &[]).stdout();
    assert!(text.contains("READY") && !text.contains("PASS"), "{text}");
}

#[test]
fn a_large_report_is_drawn_and_exits_as_its_command_did() {
    for code in [2, 3, 130] {
        let mut report = with_runs("check", vec![run("v1.9.0", "v1.6.1", "error", Some("stopped"), &[])]);
        (report["outcome"], report["exitCode"]) = ("error".into(), code.into());
        report["padding"] = "x".repeat(if code == 2 { 17 << 20 } else { 0 }).into();
        let drawn = draw(&[report], &[]);
        drawn.ended(code, "");
        assert_says(&drawn.stdout(), &["stopped"]);
    }
}

#[test]
fn text_mentions_nobody_and_commands_no_ci_system() {
    let stopped = run("v1.9.0", "v1.6.1", "error", Some("ask @ann about #12"), &[]);
    let markdown = draw(&[with_runs("run", vec![stopped])], &EVERY_FORMAT).file("md");
    assert!(markdown.contains("ask `@ann` about `#12`"), "{markdown}");
    let stopped = run("v1.9.0", "v1.6.1", "error", Some("one\n::error::two"), &[]);
    assert_says(&draw(&[with_runs("run", vec![stopped])], &[]).stdout(), &[r"\::error::two"]);
}

#[test]
fn hostile_text_stays_text() {
    const INLINE: &str =
        "<script>x</script> ]]> &amp; \"'| \\| ``` `a` *b* _b_ [c](d) ![e](f) \u{1b}[31m\u{9b}\0\r\u{202e}\u{ffff}";
    fn poison(value: &mut Value, text: &str) {
        const FIXED: [&str; 4] = ["outcome", "code", "severity", "command"];
        match value {
            Value::String(string) => *string = text.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| poison(item, text)),
            Value::Object(map) => {
                map.iter_mut().filter(|(key, _)| !FIXED.contains(&key.as_str())).for_each(|(_, it)| poison(it, text));
            }
            _ => {}
        }
    }
    for (command, text) in
        [("run", INLINE.into()), ("matrix", format!("{INLINE}\n\n# g\n```\n<i>")), ("upgrade", "# g".into())]
    {
        let mut report = stored();
        poison(&mut report, &text);
        report["command"] = command.into();
        let drawn = draw(&[report], &EVERY_FORMAT);
        for text in [drawn.stdout(), drawn.file("md"), drawn.file("html"), drawn.file("xml")] {
            assert!(!text.contains(['\u{1b}', '\u{9b}', '\0', '\r', '\u{202e}', '\u{ffff}']), "{text}");
        }
        assert!(!drawn.file("html").contains("<script") && !drawn.file("html").contains("<i>"));
        let name = drawn.junit().test_suites[0].test_cases[0].name.to_string();
        assert_eq!(name.split('\\').next(), text.split('\\').next());
        let markdown = drawn.file("md");
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            let is_markup = match &event {
                Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. } | Tag::Image { .. }) => true,
                Event::Start(Tag::Heading { level, .. }) => *level == pulldown_cmark::HeadingLevel::H1,
                Event::Code(text) => text.as_ref() == "a",
                Event::Start(Tag::Emphasis) => true,
                _ => false,
            };
            assert!(!is_markup, "{event:?} in:\n{markdown}");
        }
        assert_eq!(serde_json::from_str::<Value>(&drawn.file("json")).unwrap()["runs"][0]["id"], text);
    }
}

#[test]
fn a_report_on_standard_output_moves_the_summary_to_standard_error() {
    let drawn = draw(&[stored()], &["--json", "-"]);
    drawn.ended(1, "FAIL  3 scenarios");
    assert_eq!(serde_json::from_str::<Value>(&drawn.stdout()).unwrap()["outcome"], "fail");
    draw(&[stored()], &["--json", "-", "--html", "-"]).ended(2, "--json and --html both name -");
}

#[test]
fn bad_input_is_named_and_leaves_an_older_report_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("xml"), "older").unwrap();
    let output = command(&folder, &[json!({"schema": 2})], &EVERY_FORMAT).output().unwrap();
    let drawn = Drawn { folder, output };
    drawn.ended(2, "0.json is a report of schema 2");
    assert_eq!(drawn.file("xml"), "older");
    assert!(!drawn.folder.path().join("html").exists());
    draw(&[json!({"include": []})], &[]).ended(2, "0.json is not a JSON report of gatelab's: missing field `schema`");
    draw(&[stored()], &["--html", "no/such.html"]).ended(2, "cannot write the --html report to no/such.html");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_under_one_report_does_not_cost_the_others() {
    let drawn = draw(&[stored()], &["--json", "/dev/full", "--junit", "xml"]);
    drawn.ended(3, "cannot write the --json report to /dev/full: No space left");
    assert_eq!(drawn.junit().tests, 4);
    assert_says(&drawn.stdout(), &["FAIL 3 scenarios"]);
}

#[test]
fn a_closed_pipe_costs_only_what_was_sent_to_it() {
    for (flags, code, words) in [(&[][..], 1, "standard output was closed"), (&["--json", "-"], 3, "Broken pipe")] {
        let folder = tempfile::tempdir().unwrap();
        let (_, pipe) = std::io::pipe().unwrap();
        let output = command(&folder, &[stored()], flags).args(["--junit", "xml"]).stdout(pipe).output().unwrap();
        let drawn = Drawn { folder, output };
        drawn.ended(code, words);
        assert_eq!(drawn.junit().tests, 4);
    }
}

#[test]
fn the_manual_and_the_completions_cover_subcommands_and_their_flags() {
    let print = |arguments: &[&str]| {
        let output = Command::new(env!("CARGO_BIN_EXE_gatelab")).args(arguments).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_says(&print(&["man"]), &[".TH gatelab 1", ".SH \"GATELAB CACHE PRUNE\"", r"\-\-junit", "EXIT STATUS"]);
    for shell in ["bash", "zsh", "fish"] {
        assert_says(&print(&["completions", shell]), &["prune", "junit"]);
    }
}
