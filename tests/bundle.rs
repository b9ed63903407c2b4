//! `--bundle`: the folder repeats the run from elsewhere, and holds no Secret's data.

use std::path::Path;

use crate::common::{self, Lab, Ran, items};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const SECRETS: [&str; 4] = ["inline-7Hq2x", "listed-9Zr4k", "applied-3Vt8m", "generated-5Lp6w"];

const ROUTE: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: books}
spec: {rules: [{name: first}]}
";

fn listed() -> String {
    let data = BASE64_STANDARD.encode(SECRETS[1]);
    let applied = format!(
        r#"{{"kubectl.kubernetes.io/last-applied-configuration": '{{"stringData": {{"old": "{}"}}}}'}}"#,
        SECRETS[2]
    );
    let secret = format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: listed, annotations: {applied}}}, data: {{key: {data}}}}}"
    );
    format!("{{apiVersion: v1, kind: List, items: [{secret}]}}")
}

/// Moves the bundle to a lab without the original files, runs its command there, and returns both reports.
#[track_caller]
fn repeat(bundle: &Path, code: i32) -> [Value; 2] {
    for file in walkdir::WalkDir::new(bundle).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let text = std::fs::read_to_string(file.path()).unwrap();
        for secret in SECRETS {
            let shows = text.contains(secret) || text.contains(&BASE64_STANDARD.encode(secret));
            assert!(!shows, "{} holds {secret}", file.path().display());
        }
    }
    let elsewhere = Lab::new();
    let moved = elsewhere.path("moved");
    std::fs::rename(bundle, &moved).unwrap();
    let read = |name| std::fs::read_to_string(moved.join(name)).unwrap();
    let readme = read("README.md");
    let words = shlex::split(readme.lines().find_map(|line| line.strip_prefix("    gatelab ")).unwrap()).unwrap();
    let ran: Ran = elsewhere.command(&[]).args(words).arg("--json=-").current_dir(&moved).output().unwrap().into();
    [&read("report.json"), &ran.exits(code).stdout].map(|text| serde_json::from_str(text).unwrap())
}

/// All of a report but its times and file names.
fn verdicts(report: &Value) -> Vec<Value> {
    let pick = |list: &Value, keys: &[&str]| -> Value {
        items(list).iter().map(|item| keys.iter().map(|key| item[key].clone()).collect::<Value>()).collect()
    };
    let run = |run: &Value| {
        let findings = pick(&run["findings"], &["code", "object", "field"]);
        serde_json::json!([
            run["stack"],
            run["outcome"],
            pick(&run["scenarios"], &["suite", "name", "outcome"]),
            findings
        ])
    };
    items(&report["runs"]).iter().map(run).collect()
}

#[test]
fn a_matrix_of_scenarios_is_repeated_with_the_files_that_they_name() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write("k8s/route.yaml", ROUTE);
    lab.write("k8s/secrets.yaml", listed());
    let inline = format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: inline, namespace: ${{ns}}}}, stringData: {{key: {}}}}}",
        SECRETS[0]
    );
    lab.write(
        "tests/named.yaml",
        format!("name: named\nsteps:\n- apply: [../k8s/secrets.yaml, {inline}]\n- admit: ../k8s/route.yaml\n"),
    );
    let args = "matrix tests --no-controller --envoy-gateway 1.2 --gateway-api 1.3,1.4 --channel standard --bundle out";
    lab.run(&args.split(' ').collect::<Vec<&str>>()).exits(1).says("gatelab matrix inputs/");
    assert_eq!(std::fs::read_dir(lab.path("out/logs")).unwrap().count(), 2);
    let [first, second] = repeat(&lab.path("out"), 1);
    assert_eq!([&first["runs"][0]["outcome"], &first["runs"][1]["outcome"]], ["fail", "pass"]);
    assert_eq!(verdicts(&second), verdicts(&first));
}

#[test]
#[ignore = "slow"]
fn an_upgrade_of_a_kustomization_is_repeated() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.write("k8s/route.yaml", ROUTE.replace("books", "'${NAME}'"));
    lab.write("k8s/secrets.yaml", listed());
    lab.write(
        "k8s/keys.yaml",
        "{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: SecurityPolicy, metadata: {name: keys}, spec: {
          targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: books}],
          apiKeyAuth: {credentialRefs: [{name: listed}, {name: generated}], extractFrom: [{headers: [x-key]}]}}}",
    );
    let generator =
        format!("[{{name: generated, literals: [key={}], options: {{disableNameSuffixHash: true}}}}]", SECRETS[3]);
    lab.write(
        "k8s/kustomization.yaml",
        format!("resources: [route.yaml, secrets.yaml, keys.yaml]\nsecretGenerator: {generator}\n"),
    );
    let args =
        "upgrade k8s --var NAME=books --no-controller --from envoy-gateway=1.4 --to channel=standard --bundle out";
    lab.run(&args.split(' ').collect::<Vec<&str>>()).exits(1);
    assert!(lab.path("out/logs/api-server.log").exists());
    let [first, second] = repeat(&lab.path("out"), 1);
    assert_eq!(common::findings(&first["runs"][1], "field-pruned")[0]["object"], "HTTPRoute/default/books");
    assert_eq!(verdicts(&second), verdicts(&first));
}

#[test]
fn a_folder_in_use_is_refused_before_the_run() {
    let lab = Lab::new();
    lab.write("out/notes.txt", "mine");
    lab.run(&["run", "cors", "--bundle", "out"]).exits(2).says("not empty");
    assert!(!lab.path(".state").exists());
}
