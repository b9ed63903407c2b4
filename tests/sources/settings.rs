//! The keys of `gatelab.yaml` that say how to read the manifests.

use super::flux::kustomization;
use super::{Repository, has_routes, route, sees_a_change};

#[test]
fn each_input_flag_has_a_key_and_the_flag_wins() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("web", "1.0.0").write("live.yaml", "route: {host: live.test}");
    repository.write("a.yaml", route("a", "a.${ZONE}")).write("drafts/b.yaml", route("b", "b.test"));
    let settings =
        "manifests: .\nnamespace: shop\nexclude: drafts\nvar: {ZONE: 1.10}\nvalues: [live.yaml]\nrelease-name: own\n";
    has_routes(&repository.write("gatelab.yaml", settings).run(&["render"]), &["shop/a a.1.10", "shop/own live.test"]);
    has_routes(&repository.run(&["render", "a.yaml", "-n", "default", "--var", "ZONE=test"]), &["default/a a.test"]);
    repository.write("gatelab.yaml", format!("{settings}set: {{route.host: set.test}}"));
    has_routes(&repository.run(&["render", "web"]), &["shop/own set.test"]);

    for (text, cause) in [
        ("values: [absent.yaml]", "gatelab.yaml:1: absent.yaml does not exist"),
        ("clusters:\n  live: {values: [/etc/hostname]}", "gatelab.yaml:2: `clusters.live.values` names /etc/hostname"),
        ("clusters: {live: {valeus: []}}", "did you mean `values`"),
        ("namespace: Shop", "lower-case"),
    ] {
        repository.write("gatelab.yaml", text).render(&[]).exits(2).says(cause);
    }
}

#[test]
fn a_cluster_has_its_own_values_or_its_own_files() {
    let Some(repository) = Repository::new() else { return };
    repository
        .chart("web", "1.0.0")
        .write("live.yaml", "route: {host: live.test}")
        .write("a.yaml", route("a", "a.test"));
    repository.write(
        "gatelab.yaml",
        "manifests: web\nenvironments:\n  live: {values: live.yaml}\n  trial: {set: {route.host: trial.test}}",
    );
    has_routes(&repository.run(&["render"]), &["default/web live.test", "default/web trial.test"])
        .says("# Cluster: trial");
    has_routes(&repository.run(&["render", "--cluster", "trial"]), &["default/web trial.test"]);
    repository.run(&["render", "--cluster", "trail"]).exits(2).says("did you mean `trial`");
    repository.write("gatelab.yaml", "clusters: {one: {manifests: a.yaml}, two: {manifests: web, namespace: two}}");
    has_routes(&repository.run(&["render"]), &["default/a a.test", "two/web default.test"]);
    repository.write("b.yaml", route("b", "b.test")).render(&[]).says("HTTPRoute/default/b was not read: not among");
    repository.write("gatelab.yaml", "manifests: web\nclusters: {trial: {}, live: {values: live.yaml}}");
    has_routes(&repository.run(&["render"]), &["default/web default.test", "default/web live.test"]);
    repository.write("gatelab.yaml", "clusters: {live: {values: live.yaml}}");
    has_routes(&repository.run(&["render", "web"]), &["default/web live.test"]);
    repository
        .write("live.yaml", "{apiVersion: v1, kind: Secret}")
        .run(&["render", "web"])
        .exits(2)
        .says("this is a Secret");
}

#[test]
fn init_lists_the_clusters_that_it_found_and_each_can_be_given_settings() {
    let Some(repository) = Repository::new() else { return };
    for name in ["east", "west"] {
        let spec =
            format!("targetNamespace: {name}, postBuild: {{substituteFrom: [{{kind: ConfigMap, name: absent}}]}}");
        repository.write(&format!("clusters/{name}/apps.yaml"), kustomization("apps", "./apps", &spec));
    }
    repository.write("apps/a.yaml", route("a", "a.${ZONE}")).write("helmfile.yaml", "").run(&["init"]).exits(0);
    let written = std::fs::read_to_string(repository.lab.path("repo/gatelab.yaml")).unwrap();
    assert!(
        written.contains("  west: {}") && written.contains("# Check this: ./helmfile.yaml was not read"),
        "{written}"
    );
    repository
        .write("gatelab.yaml", written.replace("west: {}", "west: {var: {ZONE: own.test}}\n  north: {var: {A: b}}"));
    has_routes(&repository.run(&["render"]), &["east/a a.zone.test", "west/a a.own.test"])
        .says("has the cluster north");
}

#[test]
fn a_change_cannot_hide_itself_by_editing_them() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("old/web", "1.0.0").chart("new/web", "1.0.0");
    repository
        .write("old/gatelab.yaml", "set: {route.port: 80}")
        .write("new/gatelab.yaml", "set: {route.port: 81}\nexclude: web");
    repository
        .run(&["diff", "old", "new"])
        .exits(0)
        .says("this change edits `set`")
        .says("this change edits `exclude`");
    repository.write("new/web/values.yaml", "route: {host: other.test, parentRefs: [{name: edge}]}");
    repository.write("new/gatelab.yaml", "set: {route.port: 80, route.host: default.test}");
    sees_a_change(&repository.run(&["diff", "old", "new"]));
}

#[test]
fn renaming_one_values_file_does_not_replace_the_others() {
    let Some(repository) = Repository::new() else { return };
    let live = "route: {host: live.test}";
    repository.chart("old/web", "1.0.0").write("old/a.yaml", "").write("old/live.yaml", live);
    repository
        .chart("new/web", "1.0.0")
        .write("new/b.yaml", "")
        .write("new/live.yaml", live)
        .write("new/copy.yaml", live);
    repository
        .write("old/gatelab.yaml", "values: [a.yaml, live.yaml]")
        .write("new/gatelab.yaml", "values: [b.yaml, copy.yaml]");
    repository.run(&["diff", "old", "new"]).exits(0);
    repository.write("new/live.yaml", "route: {host: other.test}");
    sees_a_change(&repository.run(&["diff", "old", "new"]));
}
