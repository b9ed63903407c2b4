//! The details in which Flux, Argo CD and Helm do not do the obvious.

use super::argo::{OWN, application};
use super::flux::{OWN_CHART, kustomization, release};
use super::{GATEWAY, Repository, has_routes, is_silent, route, sees_a_change};

fn values(host: &str) -> String {
    format!("route: {{host: {host}}}")
}

#[test]
fn argo_cd_takes_values_from_patterns_files_overrides_and_its_environment() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("web", "1.0.0").write("envs/a.yaml", values("a.test")).write("envs/b.yaml", values("b.test"));
    repository.write("web/host.txt", "file.test").write("web/values.schema.json", r#"{"required": ["absent"]}"#);
    let host_is = |helm: &str, host: &str| {
        let source =
            format!("source: {{{OWN}, targetRevision: main, path: web, helm: {{skipSchemaValidation: true, {helm}}}}}");
        let ran = repository.write("app.yaml", application("shop", &source)).render(&[]);
        has_routes(&ran, &[&format!("shop/shop {host}")]);
    };
    host_is("valueFiles: ['../envs/*.yaml']", "b.test");
    host_is("valueFiles: ['../envs/*.yaml', ../envs/a.yaml]", "a.test");
    host_is("fileParameters: [{name: route.host, path: host.txt}]", "file.test");
    host_is("parameters: [{name: route.host, value: '${ARGOCD_APP_SOURCE_TARGET_REVISION}$NONE.$$'}]", "main.$");
    repository.write("web/.argocd-source.yaml", "helm: {values: 'route: {host: all.test}'}");
    host_is("", "all.test");
    repository.write("web/.argocd-source-shop.yaml", "helm: {values: 'route: {host: own.test}'}");
    host_is("", "own.test");

    // A file in a published chart takes its place in the order too.
    let helm = "helm: {skipSchemaValidation: true, valueFiles: [$own/envs/a.yaml, late.yaml]}";
    let sources = format!(
        "sources: [{{repoURL: registry.invalid/charts, chart: far, targetRevision: 1.0.0, {helm}}}, {{{OWN}, ref: own}}]"
    );
    repository.write("app.yaml", application("shop", &sources)).write("web/late.yaml", values("late.test"));
    has_routes(&repository.render(&["--chart", "far=web"]), &["shop/shop late.test"]);
}

#[test]
fn only_a_block_that_sets_something_chooses_argo_cds_tool() {
    let Some(repository) = Repository::new() else { return };
    repository
        .write("shop/kustomization.yaml", "namePrefix: my-\nresources: [a.yaml]")
        .write("shop/a.yaml", route("a", "a.test"));
    repository.write("shop/.old/b.yaml", route("b", "b.test"));
    let render = |block: &str| {
        repository
            .write("app.yaml", application("shop", &format!("source: {{{OWN}, path: shop, {block}}}")))
            .render(&[])
    };
    has_routes(&render("helm: {}, directory: {recurse: false}"), &["shop/my-a a.test"]);
    has_routes(&render("kustomize: {components: [../absent], ignoreMissingComponents: true}"), &["shop/my-a a.test"]);
    has_routes(&render("directory: {include: a.yaml}"), &["shop/a a.test"]);
    has_routes(&render("directory: {recurse: true}"), &["shop/a a.test", "shop/b b.test"]);
    render("helm: {releaseName: own}").says("it sets `helm`, and ./shop has no Chart.yaml");
}

#[test]
fn a_generator_matches_one_level_of_folders_and_knows_argo_cds_own_cluster() {
    let Some(repository) = Repository::new() else { return };
    repository.write("apps/shop/a.yaml", route("a", "a.test")).write("apps/shop/drafts/b.yaml", route("b", "b.test"));
    let set = format!(
        "apiVersion: argoproj.io/v1alpha1\nkind: ApplicationSet\nmetadata: {{name: all}}\nspec:\n  goTemplate: true\n  \
         goTemplateOptions: [missingkey=error]\n  generators: [{{matrix: {{generators: [{{clusters: {{selector: {{matchLabels: {{}}}}}}}}, \
         {{git: {{{OWN}, directories: [{{path: 'apps/**'}}]}}}}]}}}}]\n  \
         template: {{metadata: {{name: '{{{{ .path.basename }}}}{{{{ .project }}}}'}}, spec: {{source: {{{OWN}, path: '{{{{ .path.path }}}}'}}}}}}"
    );
    has_routes(&repository.write("set.yaml", set).render(&[]), &["default/a a.test"])
        .says("drafts/b.yaml was not read");
}

#[test]
fn flux_applies_hidden_folders_and_refuses_what_kubectl_would_take() {
    let Some(repository) = Repository::new() else { return };
    let ignored = route("c", "c.test").replace("'c'", "c, annotations: {kustomize.toolkit.fluxcd.io/ssa: Ignore}");
    repository
        .write("app/.old/a.yaml", route("a", "a.test"))
        .write("app/c.yaml", ignored)
        .write("app/.sops.yaml", "creation_rules: []");
    let render = |spec: &str| repository.write("flux.yaml", kustomization("app", "app", spec)).render(&[]);
    has_routes(&render("targetNamespace: shop"), &["shop/a a.test"])
        .says("HTTPRoute/shop/c was left out: Flux does not apply");
    render("").exits(1).says("./app/.old/a.yaml:3: Flux fails with \"HTTPRoute/a namespace not specified\"");
    render("postBuild: {substitute: {cluster-name: a}}")
        .exits(2)
        .says("./flux.yaml:6")
        .says("Flux refuses cluster-name");
    repository.write("flux.yaml", kustomization("app", "app", "").replace("spec:", "spec:\n\t"));
    repository.render(&[]).exits(2).says("./flux.yaml:").says("not valid YAML");
}

#[test]
fn a_later_entry_of_values_from_wins_over_a_target_path() {
    let Some(repository) = Repository::new() else { return };
    let data = "{apiVersion: v1, kind: ConfigMap, metadata: {name: it}, data: {values.yaml: 'route: {host: second.test}', host: first.test}}\n";
    let from = "  valuesFrom: [{kind: ConfigMap, name: it, valuesKey: host, targetPath: route.host}, {kind: ConfigMap, name: it}]";
    let spec = format!("{OWN_CHART}\n{from}\n  install: {{disableSchemaValidation: true}}");
    repository.chart("charts/web", "1.0.0").write("charts/web/values.schema.json", r#"{"required": ["absent"]}"#);
    is_silent(has_routes(
        &repository.write("all.yaml", data.to_owned() + &release("a", &spec)).render(&[]),
        &["default/a second.test"],
    ));
}

#[test]
fn a_charts_delete_hooks_and_excluded_templates_are_left_out_and_a_repeated_key_is_named() {
    let Some(repository) = Repository::new() else { return };
    let hook = route("bye", "bye.test").replace("'bye'", "bye, annotations: {helm.sh/hook: pre-delete}");
    repository
        .chart("web", "1.0.0")
        .write("web/templates/bye.yaml", hook)
        .write("web/templates/extra.yaml", route("extra", "extra.test"));
    is_silent(has_routes(&repository.render(&["--exclude", "extra.yaml"]), &["default/web default.test"]));
    repository
        .write("web/templates/extra.yaml", route("extra", "extra.test").replace("metadata:", "metadata:\nmetadata:"));
    repository.render(&[]).exits(0).says("./web/templates/extra.yaml:1: the key `metadata` is given twice");
}

#[test]
fn a_secret_that_a_chart_makes_up_is_no_difference_and_a_fixed_one_is() {
    let Some(repository) = Repository::new() else { return };
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: edge}, stringData: {made: {{ randAlphaNum 20 | quote }}, given: {{ .Values.given }} }}";
    let gateway = GATEWAY.replace("HTTP, port: 80", "HTTPS, port: 443, tls: {certificateRefs: [{name: edge}]}");
    for (side, values) in
        [("old", "{tag: a, given: one}"), ("new", "{tag: b, given: one}"), ("other", "{tag: a, given: two}")]
    {
        repository
            .write(&format!("{side}/Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}")
            .write(&format!("{side}/values.yaml"), values);
        repository.write(&format!("{side}/templates/all.yaml"), format!("{gateway}---\n{secret}"));
    }
    repository.run(&["diff", "old", "new"]).exits(0).says("no difference");
    sees_a_change(&repository.run(&["diff", "old", "other"]));
    assert_eq!(repository.run(&["render", "old"]).stdout, repository.run(&["render", "old"]).stdout);
}

#[test]
fn applications_that_multiply_without_end_are_refused_after_a_few_renderings() {
    let Some(repository) = Repository::new() else { return };
    let source = format!("source: {{{OWN}, path: web}}");
    let copy =
        |suffix| application("x", &source).replace("{name: x}", &format!("{{name: {{{{ .Release.Name }}}}{suffix}}}"));
    repository.chart("web", "1.0.0").write("web/templates/more.yaml", ["a", "b", "c"].map(copy).concat());
    let ran = repository.write("app.yaml", application("x", &source)).render(&["-v"]);
    assert!(ran.says("keep creating more such objects").stderr.matches("running helm").count() < 50);
}
