//! Values files that only a pipeline gives to a chart.

use super::Repository;

#[test]
fn an_edit_to_values_that_nothing_gives_to_the_chart_is_not_tested_if_it_bears_on_routes() {
    let plain = "route:\n  host: HOST\n";
    let cases = [
        ("envs/live/values.yaml", plain),
        ("envs/live/values.yaml", "route: {host: HOST, parentRefs: [{name: edge}]}\n"),
        ("web/config/live.yaml", plain),
        (".deploy/live.yaml", plain),
        ("envs/example.com/values.yaml", plain),
        ("web/values.yaml.j2", plain),
        ("web/values-live.yaml", "route:\n  host: HOST\n{{ if .big }}\nreplicas: 2\n{{ end }}\n"),
    ];
    for (file, text) in cases {
        let Some(repository) = Repository::new() else { return };
        let write = |side: &str, host: &str, more: &str| {
            repository.write(&format!("{side}/{file}"), text.replace("HOST", host) + more);
        };
        for side in ["old", "new"] {
            repository.chart(&format!("{side}/web"), "1.0.0");
            write(side, "live.test", "");
        }
        let subject = format!("the chart new/web with new/{file}");
        repository.run(&["render", "new"]).says(&format!("{subject} was not read"));
        repository.run(&["diff", "old", "new"]).exits(0);
        write("new", "moved.test", "");
        repository.run(&["diff", "old", "new"]).exits(1).says(&format!("{subject} changes"));
        // Where the file can be rendered, an edit that leaves the routes alone passes.
        write("new", "live.test", "image: {tag: v2}\n");
        repository.run(&["diff", "old", "new"]).exits(i32::from(text.contains("{{")));
    }
}

#[test]
fn values_are_not_taken_for_a_chart_that_another_fits_better() {
    let Some(repository) = Repository::new() else { return };
    repository
        .chart("charts/web", "1.0.0")
        .write("charts/worker/Chart.yaml", "{apiVersion: v2, name: worker, version: 1.0.0}")
        .write("charts/worker/values.yaml", "route: {host: queue.test}")
        .write("envs/live/worker.yaml", "route: {host: live.test}")
        .write("tools/proxy.yaml", "{route: {host: tool.test}, listen: 80, workers: 2}")
        .write("envs/live/web.example.yaml", "route: {host: example.test}");
    assert!(!repository.render(&[]).exits(0).stderr.contains("was not read"));
    repository
        .write("envs/live/web.yaml", "route: {host: live.test}")
        .render(&[])
        .says("with ./envs/live/web.yaml was not");
}

/// Two revisions of the chart `web`, with these files beside it.
fn revisions(files: &[(&str, &str)]) -> Option<Repository> {
    let repository = Repository::new()?;
    for side in ["old", "new"] {
        repository.chart(&format!("{side}/web"), "1.0.0");
        for (file, text) in files {
            repository.write(&format!("{side}/{file}"), text);
        }
    }
    Some(repository)
}

#[track_caller]
fn is_not_tested(repository: &Repository, live: &str) {
    let ran = repository.write("new/envs/live.yaml", live).run(&["diff", "old", "new"]);
    ran.exits(1).says("with new/envs/live.yaml");
}

#[test]
fn an_environment_that_becomes_like_another_has_changed() {
    let [first, second] = ["route: {host: first.test}", "route: {host: second.test}"];
    let files = [("envs/dev.yaml", second), ("envs/live.yaml", first), ("envs/spare.yaml", first)];
    let Some(repository) = revisions(&files) else { return };
    is_not_tested(&repository, second);
}

#[test]
fn values_count_if_another_file_or_the_pipeline_makes_their_template_render() {
    let policy = "apiVersion: gateway.envoyproxy.io/v1alpha1\nkind: SecurityPolicy\nmetadata: {name: staff}\n\
                  spec: {cors: {allowOrigins: ['{{ .Values.cors.origin }}']}}\n";
    let switched = format!("{{{{ if .Values.cors.enabled }}}}\n{policy}{{{{ end }}}}");
    let required = format!("{policy}# {{{{ required \"set the build\" .Values.build }}}}");
    for template in [switched, required] {
        let files = [
            ("web/templates/policy.yaml", template.as_str()),
            ("web/values.yaml", "{route: {host: a.test, port: 80}, cors: {enabled: false, origin: ''}, tag: v0}"),
            ("envs/common.yaml", "cors: {enabled: true}"),
            ("envs/live.yaml", "{cors: {origin: 'https://a.test'}, tag: v1}"),
        ];
        let Some(repository) = revisions(&files) else { return };
        is_not_tested(&repository, "{cors: {origin: '*'}, tag: v1}");
        repository.write("new/envs/live.yaml", "{cors: {origin: 'https://a.test'}, tag: v2}");
        assert!(!repository.run(&["diff", "old", "new"]).stdout.contains("not tested"));
    }
}

#[test]
fn values_that_only_a_config_map_or_a_selected_label_shows_count() {
    let template = "apiVersion: gateway.envoyproxy.io/v1alpha1\nkind: EnvoyExtensionPolicy\n\
                    metadata: {name: script, labels: {team: '{{ .Values.team }}', version: '{{ .Values.tag }}'}}\n\
                    spec: {targetSelectors: [{kind: HTTPRoute, matchLabels: {team: a}}],\n  \
                    lua: [{type: ValueRef, valueRef: {group: '', kind: ConfigMap, name: script}}]}\n---\n\
                    {apiVersion: v1, kind: ConfigMap, metadata: {name: script}, data: {lua: '{{ .Values.lua }}'}}";
    let files = [("web/templates/policy.yaml", template), ("envs/live.yaml", "{team: a, lua: one, tag: v1}")];
    let Some(repository) = revisions(&files) else { return };
    is_not_tested(&repository, "{team: a, lua: two, tag: v1}");
    is_not_tested(&repository, "{team: b, lua: one, tag: v1}");
    repository.write("new/envs/live.yaml", "{team: a, lua: one, tag: v2}").run(&["diff", "old", "new"]).exits(0);
}

#[test]
fn describing_one_environment_leaves_the_others_in_sight() {
    let Some(repository) = Repository::new() else { return };
    repository
        .chart("web", "1.0.0")
        .write("envs/stage.yaml", "route: {host: stage.test}")
        .write("envs/live.yaml", "route: {host: live.test}")
        .write("envs/big.yaml", "route: {port: 80}")
        .write("envs/dev.yaml", "route: {host: dev.test}")
        .write(
            "gatelab.yaml",
            "manifests: [.]\nclusters: {stage: {values: [envs/stage.yaml]}, dev: {values: [envs/dev.yaml]}}",
        );
    let ran = repository.run(&["render"]);
    let mut warnings =
        ran.says("envs/live.yaml was not read").stderr.lines().filter(|line| line.contains("not-rendered"));
    assert!(
        warnings.all(|line| !["big", "dev.yaml", "stage.yaml"].iter().any(|it| line.contains(it))),
        "{}",
        ran.stderr
    );
}

#[test]
fn an_edit_may_open_a_route_only_if_the_chart_has_a_security_policy() {
    let policy = "apiVersion: gateway.envoyproxy.io/v1alpha1\nkind: SecurityPolicy\nmetadata: {name: staff}\n\
                  spec: {authorization: {defaultAction: '{{ .Values.action | default \"Allow\" }}'}}";
    for (template, code) in [(policy, 1), ("# {{ .Values.action }}", 0)] {
        let files =
            [("web/templates/policy.yaml", template), ("envs/live.yaml", "{action: Deny, route: {host: a.test}}")];
        let Some(repository) = revisions(&files) else { return };
        repository.write("new/envs/live.yaml", "{action: Allow, route: {host: b.test}}");
        repository.run(&["diff", "old", "new", "--fail-on", "opened,error"]).exits(code).says("not tested");
    }
}
