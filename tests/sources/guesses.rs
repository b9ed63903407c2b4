//! What gatelab has to guess about a repository, and that it says so.

use super::flux::{kustomization, release, source};
use super::{GATEWAY, Repository, has_routes, route, sees_a_change};

#[test]
fn a_cluster_called_test_is_no_documentation() {
    let Some(repository) = Repository::new() else { return };
    for name in ["live", "test"] {
        let apps = kustomization("apps", &format!("./apps/{name}"), "targetNamespace: shop");
        repository
            .write(&format!("clusters/{name}/apps.yaml"), apps)
            .write(&format!("apps/{name}/a.yaml"), route("a", &format!("{name}.test")));
    }
    repository.write("examples/a.yaml", route("a", "example.test"));
    has_routes(&repository.render(&[]), &["shop/a live.test", "shop/a test.test"])
        .says("./examples/a.yaml was left out");
}

#[test]
fn clusters_may_be_grouped_in_folders() {
    let Some(repository) = Repository::new() else { return };
    for name in ["live/east", "live/west", "trial"] {
        repository.write(
            &format!("clusters/{name}/apps.yaml"),
            kustomization("apps", &format!("./apps/{name}"), "targetNamespace: shop"),
        );
        repository.write(&format!("apps/{name}/a.yaml"), route("a", &name.replace('/', ".")));
    }
    has_routes(&repository.render(&[]), &["shop/a live.east", "shop/a live.west", "shop/a trial"])
        .says("# Cluster: live/west");
}

#[test]
fn of_several_versions_of_a_chart_the_highest_is_checked() {
    let Some(repository) = Repository::new() else { return };
    for version in ["1.9.0", "1.10.0"] {
        repository.chart(&format!("vendor/{version}/web"), version);
        repository
            .write(&format!("vendor/{version}/web/values.yaml"), format!("route: {{host: v{version}, port: 80}}"));
    }
    has_routes(&repository.render(&[]), &["default/web v1.10.0"]).says("./vendor/1.9.0/web was left out");
}

#[test]
fn a_chart_is_rendered_for_each_of_its_releases() {
    let Some(repository) = Repository::new() else { return };
    repository
        .chart("charts/web", "1.0.0")
        .write("source.yaml", source("HelmRepository", "ours", "url: 'https://charts.invalid'"));
    for (name, version) in [("live", "0.9.0"), ("trial", "1.x")] {
        let spec = format!(
            "  chart: {{spec: {{chart: web, version: {version}, sourceRef: {{kind: HelmRepository, name: ours}}}}}}\n  \
             values: {{route: {{host: {name}.test}}}}"
        );
        repository.write(&format!("envs/{name}/web.yaml"), release(name, &spec));
    }
    has_routes(&repository.render(&[]), &["default/live live.test", "default/trial trial.test"])
        .says("trial: note assumed")
        .says("live: warning assumed: ./envs/live/web.yaml:6: the release live was rendered from this repository's chart web, although");
    repository.render(&["--exclude", "charts/web"]).exits(2).says("the chart web 0.9.0 was not read");
}

#[test]
fn a_chart_is_rendered_with_each_values_file_that_changes_its_routes() {
    let Some(repository) = Repository::new() else { return };
    repository
        .chart("web", "1.0.0")
        .write("web/values-live.yaml", "route: {host: live.test}")
        .write("web/values-big.yaml", "replicas: 9");
    has_routes(&repository.render(&[]), &["default/web default.test", "default/web live.test"])
        .says("# Cluster: defaults")
        .says("./web/values-live.yaml was taken for the values of an environment called live");
    has_routes(&repository.render(&["--cluster", "live"]), &["default/web live.test"]);
    has_routes(&repository.render(&["--set", "route.host=own.test"]), &["default/web own.test"]);
}

#[test]
fn an_environment_whose_values_cannot_be_read_is_not_passed_over() {
    let Some(repository) = Repository::new() else { return };
    for side in ["old", "new"] {
        repository.chart(&format!("{side}/web"), "1.0.0");
    }
    repository.write("old/web/values-live.yaml", "route: {host: live.test}");
    for broken in [&b"route: {host: live.test"[..], b"route: {host: live.test} # Ren\xe9"] {
        repository.write("new/web/values-live.yaml", broken);
        repository.run(&["render", "new"]).says("live: warning not-rendered: new/web/values-live.yaml:1");
        repository.run(&["diff", "old", "new"]).exits(1).says("the change breaks new/web");
    }
    // While the values stay broken, an edit to a template still counts.
    for side in ["old", "new"] {
        repository.write(&format!("{side}/web/values-live.yaml"), "route: {host: live.test");
    }
    repository.run(&["diff", "old", "new"]).exits(0);
    repository.write("new/web/templates/extra.yaml", "{{ if .Values.live }}a: b{{ end }}");
    repository.run(&["diff", "old", "new", "--cluster", "live"]).exits(1).says("new/web changes");
}

#[test]
fn a_service_that_nothing_deploys_with_the_route_does_not_fail_it() {
    let Some(repository) = Repository::new() else { return };
    let service = |port| {
        format!("{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {{ports: [{{port: {port}}}]}}}}")
    };
    repository
        .chart("web", "1.0.0")
        .write("gateway.yaml", GATEWAY)
        .write("tool/kustomization.yaml", "resources: [service.yaml]");
    let ran = repository.write("tool/service.yaml", service(7000)).render(&[]);
    assert!(!ran.says("this Service has no port 80").stdout.contains("kind: Service"));
    repository.write("tool/service.yaml", service(80)).render(&[]).says("kind: Service");
}

#[test]
fn another_repository_is_taken_for_this_one_only_if_nothing_names_this_one() {
    let Some(repository) = Repository::new() else { return };
    let of = |name: &str, url: &str| {
        source("GitRepository", name, &format!("url: '{url}'"))
            .replace("metadata: {", "metadata: {namespace: flux-system, ")
            + &kustomization(name, "./apps", &format!("targetNamespace: {name}"))
                .replace("name: flux-system}", &format!("name: {name}}}"))
    };
    repository
        .write("apps/a.yaml", route("a", "a.test"))
        .write("flux/wiki.yaml", of("wiki", "https://git.test/team/wiki"));
    has_routes(&repository.render(&[]), &["wiki/a a.test"]).says("git.test/team/wiki was taken to be this repository");
    repository.write("flux/shop.yaml", of("shop", "https://git.test/team/fleet"));
    has_routes(&repository.render(&[]), &["shop/a a.test"]).says("the Kustomization wiki was not read");
}

#[test]
fn an_environment_that_loses_its_routes_is_a_difference() {
    let Some(repository) = Repository::new() else { return };
    for side in ["old", "new"] {
        repository.chart(&format!("{side}/web"), "1.0.0").write(&format!("{side}/web/values-live.yaml"), "replicas: 3");
    }
    repository.run(&["diff", "old", "new"]).exits(0).says("PASS");
    sees_a_change(&repository.write("new/web/values-live.yaml", "route: null").run(&["diff", "old", "new"]));
}

#[test]
fn a_promotion_to_the_version_of_the_own_chart_is_not_tested() {
    let Some(repository) = Repository::new() else { return };
    for (side, version) in [("old", "1.0.0"), ("new", "2.0.0")] {
        let source = format!("source: {{repoURL: registry.invalid/charts, chart: web, targetRevision: {version}}}");
        repository
            .chart(&format!("{side}/web"), "2.0.0")
            .write(&format!("{side}/app.yaml"), super::argo::application("shop", &source));
    }
    repository.run(&["diff", "old", "new"]).exits(1).says("Changed, not tested: before the change, the release shop");
}

#[test]
fn an_own_chart_whose_release_cannot_be_read_is_not_passed_over() {
    let Some(repository) = Repository::new() else { return };
    let chart =
        "{repoURL: 'oci://registry.invalid/web', chart: ., targetRevision: 1.0.0, helm: {valueFiles: [$v/web.yaml]}}";
    let sources = format!("sources: [{chart}, {{repoURL: 'https://git.invalid/values', ref: v}}]");
    for side in ["old", "new"] {
        repository
            .chart(&format!("{side}/web"), "1.0.0")
            .write(&format!("{side}/web/files/filter.lua"), side)
            .write(&format!("{side}/app.yaml"), super::argo::application("shop", &sources));
    }
    repository.run(&["diff", "old", "new"]).exits(1).says("no release that could be read");
    repository
        .write("new/web/templates/z.yaml", super::GATEWAY)
        .run(&["diff", "old", "new"])
        .says("templates/z.yaml:1");
}

#[test]
fn a_secret_that_is_kept_out_of_git_costs_no_route() {
    let Some(repository) = Repository::new() else { return };
    repository
        .write("app/route.yaml", route("a", "a.test"))
        .write("app/kustomization.yaml", "resources: [route.yaml]\nsecretGenerator: [{name: keys, envs: [.env]}]");
    has_routes(&repository.render(&[]), &["default/a a.test"]).says(".env does not exist");
    repository.write("flux/app.yaml", kustomization("app", "./app", ""));
    repository.render(&[]).says("the Kustomization app was not read");
}

#[test]
fn a_patch_to_upstreams_manifest_gives_the_controllers_settings() {
    let Some(repository) = Repository::new() else { return };
    let install = "https://github.com/envoyproxy/gateway/releases/download/v1.9.0/install.yaml";
    let patch = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: envoy-gateway-config, namespace: envoy-gateway-system}\n\
                 data: {envoy-gateway.yaml: 'extensionApis: {enableBackend: true}'}";
    repository
        .write("route.yaml", route("a", "a.test"))
        .write("eg/kustomization.yaml", format!("resources: [{install}]"));
    assert!(!repository.render(&[]).exits(0).stdout.contains("EnvoyGateway"));
    repository
        .write("eg/kustomization.yaml", format!("resources: [{install}]\npatches: [{{path: patch.yaml}}]"))
        .write("eg/patch.yaml", patch);
    repository.render(&[]).exits(0).says("enableBackend: true");
}

#[test]
fn installations_that_differ_in_their_gateway_class_are_alternatives() {
    let Some(repository) = Repository::new() else { return };
    for name in ["one", "two"] {
        let class = "apiVersion: gateway.networking.k8s.io/v1\nkind: GatewayClass\nmetadata: {name: eg}\nspec: \
                     {controllerName: gateway.envoyproxy.io/gatewayclass-controller, description: NAME}";
        repository
            .write(
                &format!("{name}/class.yaml"),
                class.replace("NAME", name).replace("eg}", &format!("eg, namespace: {name}}}")),
            )
            .write(&format!("{name}/kustomization.yaml"), "resources: [class.yaml]");
    }
    assert!(!repository.render(&[]).exits(0).says("# Cluster: two").all().contains("defined-twice"));
}

#[test]
fn a_generators_file_that_cannot_be_downloaded_costs_no_route() {
    let Some(repository) = Repository::new() else { return };
    let generator = "configMapGenerator: [{name: boards, files: ['https://files.invalid/board.json']}]";
    repository
        .write("route.yaml", route("a", "a.test"))
        .write("kustomization.yaml", format!("resources: [route.yaml]\n{generator}"));
    has_routes(&repository.render(&[]), &["default/a a.test"]).says("board.json was not read");
}

#[test]
fn a_kustomization_goes_only_to_the_clusters_that_have_its_gateway() {
    let Some(repository) = Repository::new() else { return };
    repository
        .write("envs/live/edge.yaml", super::GATEWAY)
        .write("envs/live-lab/edge.yaml", super::GATEWAY.replace("edge", "other"))
        .write("app/route.yaml", route("a", "a.test"))
        .write("app/kustomization.yaml", "resources: [route.yaml]");
    has_routes(&repository.render(&["--cluster", "live"]), &["default/a a.test"]).says("app was left out of live-lab");
    has_routes(&repository.render(&["--cluster", "live-lab"]), &[]);
}

#[test]
fn an_edit_to_a_gateway_that_was_not_rendered_is_no_pass() {
    let switched_off = format!("{{{{ if .Values.on }}}}\n{}{{{{ end }}}}", super::GATEWAY);
    let cases = [("web/templates/edge.yaml", switched_off.as_str()), ("module/edge.yaml.tpl", super::GATEWAY)];
    for (file, text) in cases {
        let Some(repository) = Repository::new() else { return };
        for (side, port) in [("old", "80"), ("new", "81")] {
            repository
                .chart(&format!("{side}/web"), "1.0.0")
                .write(&format!("{side}/module/Chart.yaml"), "apiVersion: v2\nname: module\nversion: 1.0.0")
                .write(&format!("{side}/{file}"), text.replace("80", port));
        }
        repository.run(&["diff", "old", "new"]).exits(1).says(&format!("new/{file} changes"));
    }
}

#[test]
fn a_gateway_without_listeners_lacks_its_values() {
    let Some(repository) = Repository::new() else { return };
    let gateway =
        super::GATEWAY.split("  listeners").next().unwrap().to_owned() + "  listeners: {{ .Values.listeners }}";
    repository.chart("web", "1.0.0").write("web/templates/edge.yaml", gateway);
    repository.render(&[]).exits(0).says("or the listeners empty");
}

#[test]
fn a_placeholder_in_a_charts_defaults_is_a_missing_value() {
    let Some(repository) = Repository::new() else { return };
    for host in ["REPLACE_ME.shop.test", "{{ printf \"gw-%s.test\" .Values.id }}"] {
        let values = format!("route: {{host: '{host}', port: 80, parentRefs: [{{name: edge}}]}}");
        repository.chart("web", "1.0.0").write("web/values.yaml", values).render(&[]).says("default values leave");
    }
}

#[test]
fn each_edited_file_of_values_is_named_and_the_first_manifest_is_a_change() {
    let Some(repository) = Repository::new() else { return };
    for (side, name) in itertools::iproduct!(["old", "new"], ["one", "two"]) {
        let values = format!("route: {{enabled: true, parentRefs: [{{name: edge}}], hostnames: [{side}.{name}.test]}}");
        repository.write(&format!("{side}/{name}.yaml"), values);
    }
    repository.run(&["diff", "old", "new"]).exits(1).says("one.yaml changes").says("two.yaml changes");
    repository.write("empty/README.md", "").run(&["diff", "empty", "new"]).exits(1).says("one.yaml changes");
}

#[test]
fn a_template_that_is_switched_off_changes_with_what_it_reads() {
    let Some(repository) = Repository::new() else { return };
    let template = format!("{{{{ if .Values.on }}}}\n{}{{{{ end }}}}", route("off", "{{ include \"host\" . }}"));
    let helpers = "{{ define \"host\" }}{{ .Values.domain }}{{ end }}\n{{/* a */}}{{ define \"other\" }}b{{ end }}";
    let values = "domain: a.test\nimage: one\nroute: {host: default.test, port: 80, parentRefs: [{name: edge}]}";
    let write = |side: &str, helpers: &str, values: &str| {
        repository
            .chart(&format!("{side}/web"), "1.0.0")
            .write(&format!("{side}/web/templates/off.yaml"), &template)
            .write(&format!("{side}/web/templates/_helpers.tpl"), helpers)
            .write(&format!("{side}/web/values.yaml"), values)
    };
    write("old", helpers, values);
    let diff = |helpers: &str, values: &str| write("new", helpers, values).run(&["diff", "old", "new"]);
    diff(&helpers.replace("}}b{{", "}}c{{").replace("/* a", "/* b"), &values.replace("one", "two")).exits(0);
    diff(&helpers.replace("}}{{ .Values", "}}www.{{ .Values"), values).exits(1).says("off.yaml changes");
    diff(helpers, &values.replace("a.test", "b.test")).exits(1).says("off.yaml changes");
}

#[test]
fn an_edit_to_settings_that_are_not_used_is_not_tested() {
    let Some(repository) = Repository::new() else { return };
    let settings = |name: &str, on: bool| {
        format!("apiVersion: gateway.envoyproxy.io/v1alpha1\nkind: EnvoyGateway\nextensionApis: {{{name}: {on}}}\n")
    };
    for (side, on) in [("old", true), ("new", false)] {
        repository
            .write(&format!("{side}/a.yaml"), route("a", "a.test"))
            .write(&format!("{side}/first.yaml"), settings("enableEnvoyPatchPolicy", true))
            .write(&format!("{side}/second.yaml"), settings("enableBackend", on));
    }
    repository.run(&["diff", "old", "old"]).exits(0);
    repository.run(&["diff", "old", "new"]).exits(1).says("a second copy of the controller's settings changes");
}
