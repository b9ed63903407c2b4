//! What `check`, `diff` and `explain` say about real runs, word for word, and with no cluster.
//!
//! Each case has a recording of all that a sandbox answered, and a snapshot of what gatelab printed. The quick tests
//! judge the recordings. One cluster test runs the cases for real against the same snapshots, so that no recording can
//! drift from what Envoy does. CONTRIBUTING.md says how to add a case, and how to record again.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::Command;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use regex::Regex;

use crate::common::{self, Lab, Ran, project};
use crate::diff::{CORS, SHOP, paid_elsewhere, table};

struct Case {
    /// The name of its recording and of its snapshot.
    name: &'static str,
    /// It runs in a folder with the files of `lab`.
    command: &'static str,
    exit: i32,
}

const EDITS: Case = Case { name: "diff-edits", command: "diff before.yaml after.yaml", exit: 1 };
const SHOP_CHANGE: Case = Case { name: "diff-shop", command: "diff old new", exit: 1 };
const ACCOUNTING: Case =
    Case { name: "diff-accounting", command: "diff accounting.yaml edited.yaml --fail-on opened,error", exit: 1 };
const NO_EFFECT: Case = Case { name: "diff-no-effect", command: "diff accounting.yaml spelt-out.yaml", exit: 0 };
const CASES: [Case; 15] = [
    ACCOUNTING,
    NO_EFFECT,
    Case { name: "check-warnings", command: "check warnings.yaml", exit: 0 },
    Case { name: "check-fields", command: "check fields.yaml", exit: 0 },
    EDITS,
    SHOP_CHANGE,
    Case { name: "diff-stale-status", command: "diff guarded.yaml orphaned.yaml --fail-on warning", exit: 1 },
    Case { name: "diff-younger-rival", command: "diff guarded.yaml rival.yaml", exit: 1 },
    Case { name: "diff-refused-edit", command: "diff guarded.yaml refused.yaml", exit: 1 },
    Case { name: "diff-names", command: "diff names-before.yaml names-after.yaml", exit: 1 },
    Case { name: "check-faults", command: "check check/faults.yaml", exit: 1 },
    Case { name: "check-policies", command: "check policies", exit: 0 },
    Case {
        name: "explain-precedence",
        command: "explain http://shop.test/cart/1 explain -X POST -H X-Beta:yes",
        exit: 0,
    },
    Case { name: "explain-login", command: "explain http://shop.test/admin explain", exit: 0 },
    Case { name: "explain-disagreement", command: "explain http://shop.test//cart explain", exit: 1 },
];

fn lab() -> Lab {
    let lab = Lab::new();
    table::write(&lab);
    lab.write("old/shop.yaml", SHOP);
    lab.write("new/shop.yaml", paid_elsewhere());
    lab.write("new/cors.yaml", CORS);

    // The route goes and its policy stays. The controller does not clear that policy's status.
    let (guarded, route) = include_str!("guarded.yaml").rsplit_once("---\n").unwrap();
    lab.write("guarded.yaml", format!("{guarded}---\n{route}"));
    lab.write("orphaned.yaml", guarded);

    // A new label has the sandbox start again. The older route still wins, and a refused edit removes nothing.
    let labelled = include_str!("guarded.yaml").replace("{name: edge}\nspec", "{name: edge, labels: {team: a}}\nspec");
    let rival = route.replace("name: admin", "name: a-rival");
    lab.write("rival.yaml", format!("{labelled}---\n{rival}"));
    lab.write("refused.yaml", labelled.replace("basicAuth", "basicAuht"));

    // Only Envoy's configuration shows these edits, and each looks like one of the controller's own names.
    let names = include_str!("names.yaml");
    lab.write("names-before.yaml", names);
    lab.write("names-after.yaml", names.replace("rule-1", "rule-2").replace("port: 81", "port: 82"));

    let accounting = include_str!("accounting.yaml");
    let spelt_out = accounting
        .replace("{value: /plain}", "{type: PathPrefix, value: /plain}")
        .replace("quiet, port: 80", "quiet, port: 80, weight: 1");
    let edits = [
        (", method: GET}", "}"),
        ("    - matches: [{path: {value: /api/search}}]\n      backendRefs: [{name: site, port: 80}]\n", ""),
        ("    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: pay}\n", ""),
        ("request: 20s", "request: 30s"),
        (", namespace: abroad", ""),
        ("[Egress]", "[Ingress]"),
    ];
    lab.write("accounting.yaml", accounting);
    lab.write("edited.yaml", edits.iter().fold(spelt_out.clone(), |text, (old, new)| text.replace(old, new)));
    lab.write("spelt-out.yaml", spelt_out);
    lab.write("warnings.yaml", include_str!("warnings.yaml"));
    lab.write("fields.yaml", include_str!("fields.yaml"));

    for name in ["explain/shop.yaml", "check/faults.yaml"] {
        lab.write(name, fs::read(project(&format!("tests/fixtures/{name}"))).unwrap());
    }
    for file in fs::read_dir(project("tests/fixtures/check/policies")).unwrap().flatten() {
        lab.write(&format!("policies/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    lab
}

impl Case {
    fn command(&self, lab: &Lab) -> Command {
        lab.command(&Vec::from_iter(self.command.split(' ')))
    }

    fn recording(&self) -> String {
        project(&format!("tests/verdicts/recordings/{}.jsonl.gz", self.name))
    }

    fn replay(&self, lab: &Lab, flags: &[&str]) -> Ran {
        let mut text = String::new();
        GzDecoder::new(File::open(self.recording()).unwrap()).read_to_string(&mut text).unwrap();
        let file = lab.write(".replay", text);
        self.command(lab).args(flags).env("GATELAB_TEST_REPLAY", file).output().unwrap().into()
    }

    fn run_for_real(&self, lab: &Lab) -> Ran {
        let file = lab.write(".record", "");
        let mut command = self.command(lab);
        let output = command.args(["--sandbox", "default", "-v"]).env("GATELAB_TEST_RECORD", &file).output().unwrap();
        if std::env::var_os("GATELAB_TEST_UPDATE").is_some() {
            let mut packed = GzEncoder::new(File::create(self.recording()).unwrap(), Compression::best());
            packed.write_all(&fs::read(file).unwrap()).unwrap();
            packed.finish().unwrap();
        }
        output.into()
    }

    fn has_its_snapshot(&self, ran: &Ran) {
        // The time that it took, and the shares of a sampled split.
        let varying = Regex::new(r"\(\d+\.\ds\)|\(weights\)  a \d+%.*").unwrap();
        insta::assert_snapshot!(self.name, varying.replace_all(&ran.exits(self.exit).stdout, "(varies)"));
    }
}

#[test]
fn every_recording_is_judged_as_its_snapshot_says() {
    let lab = lab();
    for case in &CASES {
        case.has_its_snapshot(&case.replay(&lab, &["-v"]));
    }
}

#[test]
fn a_real_cluster_gives_the_same_verdicts() {
    let Some(_turn) = common::cluster() else { return };
    let lab = lab();
    lab.run(&["up"]).exits(0);
    for case in &CASES {
        case.has_its_snapshot(&case.run_for_real(&lab));
    }
}

#[test]
fn every_edit_of_the_table_is_caught_and_laid_at_its_own_object() {
    let ran = EDITS.replay(&lab(), &["--json", "-"]);
    table::Table::new().holds(&serde_json::from_str(&ran.exits(1).stdout).unwrap());
}

#[test]
fn the_comment_starts_with_what_opens_and_is_two_lines_without_a_difference() {
    let lab = lab();
    insta::assert_snapshot!("comment", ACCOUNTING.replay(&lab, &["--markdown", "-"]).exits(1).stdout);
    let quiet = NO_EFFECT.replay(&lab, &["--markdown", "-"]);
    assert_eq!(quiet.exits(0).says("no difference").stdout.lines().count(), 2, "{}", quiet.stdout);
}

#[test]
fn a_recording_gives_no_verdict_on_requests_that_it_lacks() {
    let lab = lab();
    lab.write("new/shop.yaml", SHOP.replace("/cart", "/basket"));
    SHOP_CHANGE.replay(&lab, &[]).exits(2).says("the recording lacks an answer to GET");
}
