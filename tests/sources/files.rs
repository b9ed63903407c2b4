//! Plain files and kustomizations.

use super::{GATEWAY, Repository, has_routes, is_silent, route, sees_a_change};

#[test]
fn no_input_is_dropped_without_a_word() {
    let Some(repository) = Repository::new() else { return };
    let broken = route("a", "a.test").replace("80}", "80");
    for text in
        [format!("# {{{{ .x }}}}\n{broken}"), broken.replace("{name: 'a'}", "{name: a, annotations: {a: '{{ .x }}'}}")]
    {
        repository.write("gateway.yaml", GATEWAY).write("a.yaml", text).render(&[]).exits(2).says("not valid YAML");
    }
    let joined = route("a", "a.test") + &route("b", "b.test");
    repository.write("a.yaml", joined).render(&[]).exits(2).says("a.yaml:9:1: the key `kind` repeats that of line 2");

    let wide: Vec<u8> = route("b", "b.test").encode_utf16().flat_map(u16::to_le_bytes).collect();
    repository.write("a.yaml", route("a", "a.test")).write("wide.yaml", wide).write("values.yaml", b"by: Ren\xe9\n");
    repository
        .write("notes.yaml", "apiVersion: [")
        .write("tsconfig.json", "{")
        .write("template.yaml", "kind: HTTPRoute\nmetadata:\n  name: {{ .Name }}\n{{- end }}");
    let sealed = route("sealed", "ENC[AES256_GCM,data:eA==]") + "sops: {version: 3}\n";
    repository.write("sealed.yaml", sealed).write("on.yaml", "route: {enabled: true, parentRefs: [{name: edge}]}");
    repository.write("off.yaml", "route: {enabled: false, parentRefs: [{name: edge}]}");
    let ran = repository.render(&[]);
    for file in ["wide", "notes", "template", "sealed", "on"] {
        has_routes(&ran, &["default/a a.test"]).says(&format!("./{file}.yaml was not read"));
    }
    assert!(!ran.stderr.contains("off.yaml") && !ran.stderr.contains("tsconfig.json was not read"));
    ran.says("./values.yaml was left out");
}

#[test]
fn diff_stops_for_invalid_yaml_only_if_the_change_brings_or_edits_it() {
    for kustomization in [None, Some("resources: [b.yaml]")] {
        let Some(repository) = Repository::new() else { return };
        let broken = |host| route("b", host) + "  oops: [";
        for (side, text) in [
            ("old", broken("b.test")),
            ("same", broken("b.test")),
            ("edited", broken("c.test")),
            ("without", String::new()),
        ] {
            repository
                .write(&format!("{side}/a.yaml"), route("a", "a.test"))
                .write(&format!("{side}/app/b.yaml"), text);
            if let Some(text) = kustomization {
                repository.write(&format!("{side}/app/kustomization.yaml"), text);
            }
        }
        repository.run(&["diff", "old", "same"]).exits(0).says("1 of 2 routes was not read");
        repository.run(&["diff", "old", "edited"]).exits(2).says("error: edited/app/b.yaml:");
        repository.run(&["diff", "without", "old"]).exits(2).says("error: old/app/b.yaml:");
        repository.run(&["diff", "old", "without"]).exits(1).says("was removed or repaired");
        repository.run(&["render", "old"]).exits(2).says("not valid YAML");
        repository.write("same/copy.yaml", broken("b.test")).run(&["diff", "old", "same"]).exits(2);
    }
}

#[test]
fn a_generators_file_that_is_no_text_counts_only_if_a_policy_uses_it() {
    let Some(repository) = Repository::new() else { return };
    let icons = "{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: icons}, files: [icon.png]}";
    let kustomization = "resources: [a.yaml, policy.yaml]\ngenerators: [icons.yaml]\n\
                         secretGenerator: [{name: users, files: [.htpasswd=users.txt], options: {disableNameSuffixHash: true}}]";
    for secret in ["other", "users"] {
        let policy = format!(
            "{{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: SecurityPolicy, metadata: {{name: a}}, spec: {{basicAuth: \
             {{users: {{name: {secret}}}}}, targetRefs: [{{group: gateway.networking.k8s.io, kind: HTTPRoute, name: a}}]}}}}"
        );
        for side in ["old", "new"] {
            repository
                .write(&format!("{side}/kustomization.yaml"), kustomization)
                .write(&format!("{side}/a.yaml"), route("a", "a.test"))
                .write(&format!("{side}/policy.yaml"), &policy)
                .write(&format!("{side}/icons.yaml"), icons)
                .write(&format!("{side}/icon.png"), [b"\xff", side.as_bytes()].concat())
                .write(&format!("{side}/users.txt"), format!("\0GITCRYPT\0{side}"));
        }
        let ran = repository.run(&["diff", "old", "new"]);
        if secret == "users" {
            sees_a_change(&ran);
        } else {
            ran.exits(0);
        }
    }
}

#[test]
fn an_edit_to_a_file_that_is_no_text_does_not_pass_unless_it_is_no_manifest() {
    let latin = |text: &str| [b"# Ren\xe9\n", text.as_bytes()].concat();
    let in_latin = |host: &str| latin(&route("b", host));
    let locked = |host: &str| format!("\0GITCRYPT\0{host}").into_bytes();
    let too_large = |host: &str| (route("b", host) + &"#".repeat(17 << 20)).into_bytes();
    let in_terraform = |host: &str| {
        latin(&format!("resource \"kubectl_manifest\" \"b\" {{ yaml_body = <<END\n{}END\n}}", route("b", host)))
    };
    let no_manifest = |host: &str| latin(&format!("name: {host}"));
    type Content<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let cases: [(&str, &str, Content<'_>, bool); 8] = [
        ("b.yaml", "", &in_latin, true),
        ("b.yaml", "", &locked, true),
        ("b.yaml", "", &too_large, true),
        (".hidden/b.yaml", "", &in_latin, true),
        ("main.tf", "", &in_terraform, true),
        ("app/b.txt", "resources: [b.txt]", &in_latin, true),
        ("app/b.txt", "resources: [../a.yaml]\npatchesStrategicMerge: [b.txt]", &in_latin, true),
        ("names.yaml", "", &no_manifest, false),
    ];
    for (file, kustomization, content, is_seen) in cases {
        let Some(repository) = Repository::new() else { return };
        for (side, host) in [("old", "b.test"), ("new", "c.test")] {
            repository
                .write(&format!("{side}/gateway.yaml"), GATEWAY)
                .write(&format!("{side}/a.yaml"), route("a", "a.test"));
            repository.write(&format!("{side}/{file}"), content(host));
            if !kustomization.is_empty() {
                repository.write(&format!("{side}/app/kustomization.yaml"), kustomization);
            }
        }
        repository.run(&["diff", "old", "old"]).exits(0);
        let ran = repository.run(&["diff", "old", "new"]);
        assert_eq!(ran.exits(is_seen.into()).all().contains("Changed, not tested"), is_seen, "{}", ran.all());
    }
}

#[test]
fn a_folder_that_cannot_be_built_costs_only_itself() {
    let Some(repository) = Repository::new() else { return };
    repository.write("a.yaml", route("a", "a.test"));
    repository
        .write("db/kustomization.yaml", "resources:\n  - b.yaml\n  - all.yaml\n")
        .write("db/b.yaml", route("b", "b.test"));
    repository.write("db/unlisted.yaml", route("c", "c.test"));
    has_routes(&repository.render(&[]), &["default/a a.test"])
        .says("./db/kustomization.yaml:3: ./db was not read: it lists all.yaml, which does not exist; 1 route was not")
        .says("./db/unlisted.yaml was not read: left out by the kustomization");
    is_silent(has_routes(&repository.render(&["--exclude", "db"]), &["default/a a.test"]));
    repository.run(&["render", "db"]).exits(2).says("all.yaml");
}

#[test]
fn a_kustomization_builds_without_the_chart_or_base_that_cannot_be_had() {
    let Some(repository) = Repository::new() else { return };
    let kustomization = "
resources: [a.yaml, 'https://bases.invalid/team/db//base?ref=v1']
helmCharts: [{name: db, repo: 'https://charts.invalid', version: 1.0.0}]
configMapGenerator: [{name: of-the-chart, behavior: merge, literals: [a=b]}]
patches:
  - patch: '{apiVersion: apps/v1, kind: Deployment, metadata: {name: db}, spec: {replicas: 2}}'
  - patch: '{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: a}, spec: {hostnames: [patched.test]}}'
";
    repository.write("kustomization.yaml", kustomization).write("a.yaml", route("a", "a.test"));
    has_routes(&repository.render(&[]), &["default/a patched.test"]).says("db 1.0.0").says("bases.invalid/team/db");
}

#[test]
fn overlays_are_told_apart_and_files_that_disagree_are_not() {
    let Some(repository) = Repository::new() else { return };
    for app in ["shop", "wiki"] {
        repository.write(&format!("{app}/base/kustomization.yaml"), "resources: [route.yaml]");
        repository.write(&format!("{app}/base/route.yaml"), route(app, "base.test"));
        for stage in ["live", "trial"] {
            let patch = format!("- {{op: replace, path: /spec/hostnames/0, value: {app}.{stage}.test}}");
            let overlay = format!("resources: [../base]\npatches: [{{target: {{kind: HTTPRoute}}, patch: '{patch}'}}]");
            repository.write(&format!("{app}/{stage}/kustomization.yaml"), overlay);
        }
    }
    repository.write("everywhere.yaml", route("all", "all.test"));
    let trial = ["default/all all.test", "default/shop shop.trial.test", "default/wiki wiki.trial.test"];
    has_routes(&repository.render(&["--cluster", "trial"]), &trial);
    repository.render(&[]).says("# Cluster: live").says("# Cluster: trial");
    repository.render(&["--cluster", "trail"]).exits(2).says("did you mean `trial`?");
    repository.run(&["record", "."]).exits(2).says("live, trial").says("--cluster");

    repository.write("other/team.yaml", route("all", "other.test"));
    repository.render(&[]).exits(1).says("HTTPRoute/default/all is also defined at");
}

#[test]
fn the_users_command_is_an_input_that_wins_over_files() {
    let Some(repository) = Repository::new() else { return };
    repository.write("a.yaml", route("a", "DOMAIN")).write("b.yaml", route("b", "b.test"));
    let command = "sed s/DOMAIN/a.test/ a.yaml";
    has_routes(&repository.run(&["render", "--render", command]), &["default/a a.test"]);
    has_routes(&repository.render(&["--render", command]), &["default/a a.test", "default/b b.test"]);
    repository.render(&["--render", "exit 7"]).exits(2).says("exit status: 7");
}

#[test]
fn variables_follow_flux_once_one_is_given() {
    let Some(repository) = Repository::new() else { return };
    repository.write("a.yaml", route("a", "$${A}${B:+b}.test$$"));
    has_routes(&repository.render(&[]), &["default/a ${A}b.test$$"]);
    has_routes(&repository.render(&["--var", "C=c"]), &["default/a ${A}b.test$"]);
    repository
        .write("a.yaml", route("a", "${A-b}"))
        .render(&["--var", "C=c"])
        .exits(2)
        .says("a.yaml:5: HTTPRoute/default/a was not read: Flux cannot parse");
    repository.write("a.yaml", route("a", "${1}")).render(&["--var", "C=c"]).exits(2).says("the variable 1 is not set");
}

#[test]
fn the_revision_of_a_remote_base_is_not_taken_for_a_folder_of_that_name() {
    let Some(repository) = Repository::new() else { return };
    repository.write("kustomization.yaml", "resources: ['https://git.test/team/bases//web?ref=main']");
    repository.write("main/kustomization.yaml", "resources: [a.yaml]").write("main/a.yaml", route("a", "a.test"));
    has_routes(&repository.render(&[]), &["default/a a.test"]);
}
