//! A change does not judge itself.

use std::fs;

use serde_json::Value;

use super::{Checkout, GATEWAY, route};
use crate::common::{self, Ran, findings, items};

const LOGIN: &str = "---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: login}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: admin}]
  basicAuth: {users: {name: users}}
";
const ALLOW_UNTESTED: &str = "allow: [{code: config-changed, object: '*', reason: tidy up}]\n";

/// A release whose chart cannot be had. An edit to it is a difference that takes no cluster to find.
fn release(host: &str) -> String {
    format!(
        "{{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {{name: web}}, spec: {{chart: {{spec: \
         {{chart: web}}}}, values: {{route: {{hostnames: [{host}], parentRefs: [{{name: edge}}]}}}}}}}}"
    )
}

/// A commit with `settings` as its gatelab.yaml, and an edit in `apps` after it.
fn edited(settings: &str) -> Checkout {
    let checkout = Checkout::new();
    checkout.write("k8s/admin.yaml", GATEWAY.to_owned() + &route("admin")).write("apps/web.yaml", release("a.test"));
    if !settings.is_empty() {
        checkout.write("gatelab.yaml", settings);
    }
    checkout.commit().write("apps/web.yaml", release("b.test"));
    checkout
}

fn report(ran: &Ran) -> Value {
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["runs"][0].take()
}

#[test]
fn allow_and_fail_on_come_from_the_earlier_revision_and_an_edit_to_them_is_reported() {
    for (before, after, code, edit) in [
        ("", ALLOW_UNTESTED, 1, "adds config-changed on * to `allow`"),
        (ALLOW_UNTESTED, "{}", 0, "removes config-changed on * from `allow`"),
        ("{}", "fail-on: opened", 1, "sets `fail-on` to opened"),
        ("fail-on: [config-changed]", "fail-on: [error]", 1, "changes `fail-on` from config-changed to error"),
        ("{}", "offline: true", 1, "sets `offline` to true"),
    ] {
        let checkout = edited(before);
        checkout.write("gatelab.yaml", after).run("diff --base main .").exits(code).says("settings-changed").says(edit);
        // The same goes for two folders, wherever the command runs.
        checkout.git(&["worktree", "add", "--quiet", "--detach", "../main"]);
        checkout.run("diff ../main .").exits(code).says(edit);
        checkout.lab.run(&["diff", "main", "repo"]).exits(code).says(edit);
        if !before.is_empty() {
            checkout.run("diff --base main . --config gatelab.yaml").exits(code).says(edit);
            checkout.run("diff ../main . --config gatelab.yaml").exits(code).says(edit);
        }
    }
    let checkout = edited("{}");
    checkout.write("../own.yaml", ALLOW_UNTESTED).run("diff --base main . --config ../own.yaml").exits(0);
}

#[test]
fn a_change_cannot_narrow_what_is_read() {
    for (before, line) in
        [("manifests: [k8s, apps]", "diff"), ("manifests: [k8s, apps]", "diff --base main"), ("", "diff --base main")]
    {
        let checkout = edited(before);
        checkout.write("gatelab.yaml", "manifests: k8s").run(line).exits(1).says("apps/web.yaml").says("`manifests`");
    }

    // The earlier revision is read at the path that was named, and not where a new link leads.
    let checkout = edited("");
    checkout.write("copy/web.yaml", release("b.test")).write("apps/web.yaml", release("a.test")).commit();
    fs::remove_dir_all(checkout.path("apps")).unwrap();
    checkout.link("apps", "copy").run("diff --base main k8s apps").exits(1).says("Changed, not tested");

    // A link that the earlier revision has nothing in place of is followed.
    edited("").link("current", "k8s").run("diff --base main current").exits(0).says("the same 2 objects");

    // A folder that has moved is followed.
    let checkout = edited("manifests: k8s");
    checkout.git(&["mv", "k8s", "deploy"]).write("gatelab.yaml", "manifests: deploy");
    checkout.run("diff").exits(0).says("the same 2 objects");
}

#[test]
fn the_change_that_removes_a_refused_setting_can_be_compared() {
    let checkout = edited("mirror: vendor\nnode-image: theirs");
    checkout.write("gatelab.yaml", "").run("diff --base main k8s").exits(0);

    let checkout = edited("gateway-api: https://bundles.test/crds.yaml");
    checkout.write("gatelab.yaml", "").run("diff --base main k8s").exits(2).says("give that setting as a flag");
    checkout.run("diff --base main k8s --gateway-api 1.6").exits(0);
}

#[test]
fn a_first_gatelab_yaml_cannot_choose_the_stack_for_its_own_edits() {
    let checkout = edited("");
    checkout.write("gatelab.yaml", "envoy-gateway: 1.7.1");
    let alone = report(checkout.run("diff --base main k8s --json -").exits(0));
    assert_eq!(findings(&alone, "settings-changed")[0]["severity"], "warning");

    let Some(_turn) = common::cluster() else { return };
    checkout.write("k8s/admin.yaml", GATEWAY.to_owned() + &route("admin") + LOGIN);
    let with_edits = report(checkout.run("diff --base main k8s --fail-on opened,error --json -").exits(1));
    assert_eq!(with_edits["reason"], "settings-changed");
}

#[test]
fn a_removed_login_fails_in_spite_of_its_own_allow_and_is_listed_once_that_is_merged() {
    let Some(_turn) = common::cluster() else { return };
    let (checkout, open) = (Checkout::new(), GATEWAY.to_owned() + &route("admin"));
    checkout.run("up").exits(0);
    let diff = "diff --base main . --fail-on opened,error --sandbox default";
    checkout.write("admin.yaml", open.clone() + LOGIN).commit().write("admin.yaml", &open);
    checkout.write("gatelab.yaml", "allow: [{code: response-changed, object: '*', reason: tidy up}]");
    let run = report(checkout.run(&format!("{diff} --json -")).exits(1));
    let opened = items(&run["findings"]).iter().find(|finding| finding["change"] == "opened").unwrap();
    assert!(opened["allowed"].is_null() && findings(&run, "settings-changed")[0]["line"] == 1, "{run:#}");

    checkout.git(&["add", "gatelab.yaml"]).git(&["commit", "--quiet", "--message", "Allow it"]);
    let ran = checkout.run(&format!("{diff} --markdown ../report.md"));
    ran.exits(0).says("401 -> 200 from admin").says("allowed tidy up");
    let last = ran.stdout.lines().last().unwrap();
    assert!(last.contains("opened") && last.contains("all allowed") && !ran.stdout.contains("no difference"), "{last}");
    assert!(checkout.read("../report.md").contains("401 -> 200 from admin"));
}

#[test]
fn an_allowed_difference_that_no_request_showed_is_listed_too() {
    let ran = edited(ALLOW_UNTESTED).run("diff --base main .");
    assert!(!ran.exits(0).says("Changed, not tested").says("allowed: tidy up").stdout.contains("no difference"));
}
