//! Charts that are inputs themselves, and those of kustomize's `helmCharts`.

use super::{Repository, has_routes, is_silent};

#[test]
fn a_charts_folder_takes_values_as_helm_does() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("web", "1.0.0").write("live.yaml", "route: {host: live.test}");
    is_silent(
        has_routes(&repository.run(&["render", "web"]), &["default/web default.test"])
            .says("# Source: web/templates/route.yaml:3"),
    );
    has_routes(&repository.run(&["render", "web", "-f", "live.yaml", "-n", "shop"]), &["shop/web live.test"]);
    let set = ["render", "web", "--set", "route.host=set.test", "-f", "live.yaml", "--release-name", "own"];
    has_routes(&repository.run(&set), &["default/own set.test"]);
    repository.run(&["render", "web", "--set", "route=null"]).exits(2).says("helm template failed");
    repository.run(&["render", "live.yaml", "--set", "a=b"]).exits(2).says("the input has none");
}

#[test]
fn a_chart_is_told_the_versions_of_the_stack_that_is_pinned() {
    let Some(repository) = Repository::new() else { return };
    let template = "apiVersion: gateway.networking.k8s.io/\
                    {{ ternary `v1` `v1alpha2` (.Capabilities.APIVersions.Has `gateway.networking.k8s.io/v1/TCPRoute`) }}\n\
                    kind: TCPRoute\nmetadata: {name: db}";
    repository.chart("web", "1.0.0").write("web/templates/route.yaml", template);
    repository.render(&["--gateway-api", "1.6"]).says("k8s.io/v1\n");
    let pin = "dependencies: [{name: gateway-helm, version: v1.7.1, repository: 'oci://registry.invalid/envoyproxy'}]";
    repository
        .write("web/Chart.yaml", format!("apiVersion: v2\nname: web\nversion: 1.0.0\n{pin}"))
        .render(&[])
        .says("k8s.io/v1alpha2\n");
}

#[test]
fn only_a_chart_whose_inputs_changed_is_rendered_again() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("shop", "1.0.0").chart("wiki", "1.0.0");
    let runs =
        |expected: &[&str]| has_routes(&repository.render(&["-v"]), expected).stderr.matches("running helm").count();
    let same = ["default/shop default.test", "default/wiki default.test"];
    assert_eq!([runs(&same), runs(&same)], [2, 0]);
    repository.write("wiki/values.yaml", "route: {host: new.test, port: 80, parentRefs: []}");
    assert_eq!(runs(&["default/shop default.test", "default/wiki new.test"]), 1);
}

#[test]
fn a_dependency_is_taken_from_disk_pins_the_stack_or_is_counted() {
    let Some(repository) = Repository::new() else { return };
    let chart = "apiVersion: v2
name: all
version: 1.0.0
dependencies:
  - {name: web, alias: inner, version: 1.x, repository: 'file://../web'}
  - {name: gateway-helm, version: v1.8.3, repository: 'oci://registry.invalid/envoyproxy'}
  - {name: db, version: 2.0.0, repository: 'https://charts.invalid'}
  - {name: unused, version: 2.0.0, repository: 'https://charts.invalid', condition: unused.enabled}
";
    let values = "inner: {route: {host: inner.test}}\nunused: {enabled: false}\n\
                  gateway-helm: {config: {envoyGateway: {extensionApis: {enableBackend: true}}}}";
    repository.chart("web", "1.0.0").write("all/Chart.yaml", chart).write("all/values.yaml", values);
    let ran = repository.run(&["render", "all"]);
    has_routes(&ran, &["default/all inner.test"]).says("the chart db 2.0.0 was not read").says("enableBackend: true");
    ran.says("Envoy Gateway v1.8.3 is pinned at all/Chart.yaml:6");
    assert!(!ran.stderr.contains("unused") && !ran.stderr.contains("gateway-helm"));
}

#[test]
fn kustomize_patches_what_helm_charts_gives() {
    let Some(repository) = Repository::new() else { return };
    let kustomization = "
namespace: shop
namePrefix: my-
helmCharts:
  - {name: web, releaseName: local, valuesFile: values.yaml}
  - {name: theirs, releaseName: far, repo: 'oci://registry.invalid/charts', version: 9.0.0, valuesInline: {route: {host: far.test}}}
";
    repository.chart("app/charts/web", "1.0.0").write("app/kustomization.yaml", kustomization);
    repository.write("app/values.yaml", "route: {host: file.test}");
    let ran = repository.render(&["--chart", "theirs=app/charts/web"]);
    is_silent(has_routes(&ran, &["shop/my-far far.test", "shop/my-local file.test"]));
}
