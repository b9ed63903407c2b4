//! Scenarios on the user's own manifests, and `--watch`.

use std::fs::{self, File};
use std::process::Child;

use crate::common::{self, Lab, eventually, findings, items};

const SITE: &str = r#"
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: front, namespace: library}
spec:
  gatewayClassName: eg
  listeners: [{name: web, protocol: HTTP, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: books, namespace: library}
spec:
  parentRefs: [{name: front}]
  hostnames: [books.test]
  rules:
    - backendRefs: [{name: shelves, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: staff, namespace: library}
spec:
  parentRefs: [{name: front}]
  hostnames: [staff.test]
  rules:
    - backendRefs: [{name: desk, port: 80}]
"#;

const POLICIES: &str = r#"
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: staff, namespace: library}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: staff}]
  jwt:
    providers: [{name: sso, issuer: "https://sso.test", remoteJWKS: {uri: "https://sso.test/keys"}}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: books, namespace: library}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: books}]
  rateLimit: {type: Local, local: {rules: [{limit: {requests: 2, unit: Hour}}]}}
"#;

const STAFF: &str = r#"
name: staff need a token
manifests: ../k8s
steps:
  - http: GET http://staff.test/
    expect: {status: 401}
  - http: GET http://staff.test/
    token: {claims: {iss: "https://sso.test"}}
    expect: {backend: desk}
"#;

const LIMIT: &str = r#"
name: two books an hour
manifests: {paths: [../tests/../k8s]}
steps:
  - http: GET http://books.test/
    requests: 2
    expect: {backend: library/shelves}
  - http: GET http://books.test/
    expect: {status: 429}
"#;

fn library() -> Lab {
    let lab = Lab::new();
    lab.write("k8s/site.yaml", SITE);
    lab.write("k8s/policies.yaml", POLICIES);
    lab.write("tests/staff.yaml", STAFF);
    lab
}

#[test]
fn a_scenario_that_does_not_fit_its_manifests_is_refused_before_a_cluster_starts() {
    let lab = library();
    lab.run(&["list", "tests"]).exits(0).says("staff need a token");
    for (from, to, message) in [
        ("../k8s", "../k9s", "k9s: no such file or folder"),
        ("backend: desk", "backend: dsek", "unknown backend `dsek`"),
        ("steps:", "backends: {desk: {}}\nsteps:", "leave out `backends`"),
        ("steps:", "steps:\n  - delete: HTTPRoute/staff", "`delete` does not go with `manifests`"),
        ("../k8s", "{paths: ../k8s, exclude: '*.yaml'}", "in `manifests`"),
    ] {
        lab.write("tests/staff.yaml", STAFF.replace(from, to));
        lab.run(&["run", "tests"]).exits(2).says("tests/staff.yaml:").says(message);
    }
    lab.run(&["check", "-", "--watch"]).exits(2).says("--watch needs files or folders");
    lab.run(&["diff", "k8s", "--watch"]).exits(2).says("diff compares two inputs");
    assert!(!lab.path(".state").exists());
}

#[test]
fn scenarios_share_the_manifests_as_written_and_their_errors_fail_the_run() {
    let Some(_turn) = common::cluster() else { return };
    let lab = library();
    lab.write("tests/limit.yaml", format!("{LIMIT}---{}", LIMIT.replace("an hour", "again")));
    let stray = SITE.split("---").last().unwrap().replace("staff", "stray");
    lab.write("k8s/stray.yaml", stray.replace("{name: front}", "{name: front, sectionName: gone}"));
    let run = &lab.report(&["run", "tests"], 1)["runs"][0];
    let outcomes: Vec<_> = items(&run["scenarios"]).iter().map(|scenario| &scenario["outcome"]).collect();
    assert_eq!(outcomes, ["pass"; 3], "{run:#}");
    assert_eq!(items(&run["phases"]).iter().filter(|phase| phase["name"] == "manifests").count(), 1);
    let error = items(&run["findings"]).iter().find(|finding| finding["severity"] == "error").unwrap();
    assert_eq!(error["file"], "k8s/stray.yaml");
}

/// A command with `--watch`, whose screen is a file.
struct Watching<'a> {
    lab: &'a Lab,
    child: Child,
    seen: usize,
}

impl<'a> Watching<'a> {
    fn start(lab: &'a Lab, args: &[&str]) -> Self {
        let screen = File::create(lab.path("screen")).unwrap();
        let mut command = lab.command(&[args, &["--watch", "--json", "report"]].concat());
        Self { lab, child: command.stdout(screen.try_clone().unwrap()).stderr(screen).spawn().unwrap(), seen: 0 }
    }

    /// Waits until it waits for a save, and expects these texts since the last time.
    #[track_caller]
    fn shows(&mut self, texts: &[&str]) {
        let screen = || fs::read_to_string(self.lab.path("screen")).unwrap().split_off(self.seen);
        eventually("there is a verdict", || {
            screen().ends_with("to stop)\n") || self.child.try_wait().unwrap().is_some()
        });
        let new = screen();
        assert!(texts.iter().all(|text| new.contains(text)), "{texts:?} are not all in:\n{new}");
        self.seen += new.len();
    }

    fn interrupt(&mut self) -> Option<i32> {
        if self.child.try_wait().unwrap().is_none() {
            std::process::Command::new("kill").args(["-INT", &self.child.id().to_string()]).status().unwrap();
        }
        self.child.wait().unwrap().code()
    }
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        self.interrupt();
    }
}

#[test]
fn check_gives_a_verdict_on_each_save_and_cleans_up() {
    let Some(_turn) = common::cluster() else { return };
    let lab = library();
    // Unlike `library`, the namespace `default` is not removed with all that is in it.
    lab.write(
        "k8s/lobby.yaml",
        SITE.split("\n---")
            .take(2)
            .collect::<Vec<_>>()
            .join("\n---")
            .replace("library", "default")
            .replace("books", "lobby"),
    );
    let mut watching = Watching::start(&lab, &["check", "k8s"]);
    watching.shows(&["PASS"]);
    lab.write("k8s/site.yaml", SITE.replace("[books.test]", "[books.test"));
    watching.shows(&["error", "k8s/site.yaml:"]);
    let report: serde_json::Value = serde_json::from_slice(&fs::read(lab.path("report")).unwrap()).unwrap();
    assert_eq!(report["outcome"], "error");
    // A verdict that left out a new setting could be a false pass.
    lab.write("gatelab.yaml", "# Be strict.\nfail-on: warning\n");
    watching.shows(&["gatelab.yaml:2", "`fail-on` has changed", "no verdict"]);
    fs::remove_file(lab.path("gatelab.yaml")).unwrap();
    watching.shows(&["error", "k8s/site.yaml:"]);
    lab.write("k8s/site.yaml", SITE.replace("shelves", "cellar"));
    watching.shows(&["PASS", "~ GET http://books.test/", "cellar"]);
    // The controller leaves the policy's status as it was when it had its route.
    lab.write("k8s/site.yaml", SITE.replace("name: staff", "name: people"));
    watching.shows(&["+ ", "policy-unattached"]);
    let report: serde_json::Value = serde_json::from_slice(&fs::read(lab.path("report")).unwrap()).unwrap();
    assert_eq!(findings(&report["runs"][0], "policy-unattached").len(), 1);
    assert!(report["runs"][0]["map"].to_string().contains("library/people"), "{report:#}");
    assert_eq!(watching.interrupt(), Some(130));
    assert_eq!(lab.processes(), []);
}

#[test]
fn a_label_that_a_save_takes_off_the_namespace_default_is_gone() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let selector = "port: 80, allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: web}}}}}]\n";
    let site = SITE.replace("library", "default").replacen("port: 80}]\n", selector, 1);
    let labelled = |labels: &str| {
        format!("{site}---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: default, labels: {{{labels}}}}}}}")
    };
    lab.write("k8s/site.yaml", labelled("team: web"));
    let mut watching = Watching::start(&lab, &["check", "k8s"]);
    watching.shows(&["PASS"]);
    lab.write("k8s/site.yaml", labelled(""));
    watching.shows(&["FAIL", "not-accepted"]);
}

#[test]
fn diff_compares_each_save_with_the_earlier_revision() {
    let Some(_turn) = common::cluster() else { return };
    let lab = library();
    lab.write("old/site.yaml", SITE);
    lab.write("old/policies.yaml", POLICIES);
    let mut watching = Watching::start(&lab, &["diff", "old", "k8s"]);
    watching.shows(&["PASS", "the same 5 objects"]);
    let mut save = |file: &str, text: String, expected: &[&str], deploys_before: bool| {
        lab.write(file, text);
        watching.shows(&["since the last verdict"]);
        let report: serde_json::Value = serde_json::from_slice(&fs::read(lab.path("report")).unwrap()).unwrap();
        let run = &report["runs"][0];
        let errors = items(&run["findings"]).iter().filter(|finding| finding["severity"] == "error");
        let mut changes: Vec<_> = errors.map(|it| it["change"].as_str().or(it["code"].as_str()).unwrap()).collect();
        changes.sort();
        changes.dedup();
        assert_eq!(changes, expected, "{run:#}");
        assert_eq!(items(&run["phases"]).iter().any(|phase| phase["name"] == "before"), deploys_before, "{run:#}");
    };
    save("k8s/site.yaml", SITE.replace("desk", "lobby"), &["rerouted"], true);
    save("k8s/site.yaml", SITE.replace("name: staff,", "name: staff, annotations: {a: b},"), &[], false);
    save("k8s/policies.yaml", POLICIES.replace("  jwt:\n", "  jwt:\n    optional: true\n"), &["opened"], false);
    // Only the earlier revision can say what it makes of a host that is new.
    save("k8s/site.yaml", SITE.replace("[books.test]", "[books.test, maps.test]"), &["opened"], true);
    save("k8s/policies.yaml", POLICIES.split("---").last().unwrap().into(), &["opened"], true);
    lab.write("k8s/policies.yaml", POLICIES);
    watching.shows(&["since the last verdict", "- GET http://staff.test/", "opened (401 -> 200"]);
    lab.write("old/site.yaml", SITE.replace("[books.test]", "[books.test, maps.test]"));
    watching.shows(&["PASS", "the same 5 objects"]);
    assert_eq!(watching.interrupt(), Some(130));
    assert_eq!(lab.processes(), []);
}

#[test]
fn a_recording_that_names_its_manifests_fails_at_the_save_that_opens_a_route() {
    let Some(_turn) = common::cluster() else { return };
    let lab = library();
    lab.run(&["record", "k8s", "--no-copy", "-o", "tests/recorded.yaml"]).exits(0);
    assert!(fs::read_to_string(lab.path("tests/recorded.yaml")).unwrap().contains("manifests: ../k8s\n"));
    let mut watching = Watching::start(&lab, &["run", "tests"]);
    watching.shows(&["PASS"]);
    lab.write("k8s/policies.yaml", POLICIES.replace("  jwt:\n", "  jwt:\n    optional: true\n"));
    watching.shows(&["FAIL", "staff need a token: pass -> fail", "as recorded from k8s: pass -> fail"]);
}
