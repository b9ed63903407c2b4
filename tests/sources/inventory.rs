//! Every route and policy of a repository is either checked or listed, once, and an odd one costs only itself.

use super::argo::{OWN, application};
use super::{GATEWAY, Repository, has_routes, is_silent, route};

const POLICY: &str = "{apiVersion: GROUP/v1alpha1, kind: SecurityPolicy, metadata: {name: login}, spec: {targetRefs: [{kind: HTTPRoute, name: a}]}}";

#[test]
fn routes_in_forms_that_gatelab_cannot_read_are_listed() {
    let Some(repository) = Repository::new() else { return };
    let terraform = "manifest = {\n  apiVersion = \"gateway.networking.k8s.io/v1\"\n  kind = \"HTTPRoute\"\n}\n";
    let jsonnet = "{\n  apiVersion: 'gateway.envoyproxy.io/v1alpha1',\n  kind: 'SecurityPolicy',\n\n\n  spec: {targetRefs: [{kind: 'HTTPRoute'}]},\n}";
    let operator = "{apiVersion: charts.test/v1, kind: Dashboard, metadata: {name: charts}, spec: {route: {parentRefs: [{name: edge}]}}}";
    repository
        .write("a.yaml", route("a", "a.test"))
        .write(".gitops/b.yaml", route("b", "b.test"))
        .write("main.tf", terraform);
    repository.write("login.jsonnet", jsonnet).write("helmfile.yaml", "releases: []").write("operator.yaml", operator);
    repository.write("policy.yaml", POLICY.replace("GROUP", "envoyproxy.io"));
    repository
        .write("extra/kustomization.yaml", "kind: Component\nresources: [c.yaml]")
        .write("extra/c.yaml", route("c", "c.test"));
    has_routes(&repository.render(&[]), &["default/a a.test"])
        .says("./.gitops/b.yaml was not read: hidden, and not deployed; 1 route was not checked")
        .says("./main.tf was not read: written in Terraform, which gatelab does not run; 1 route was not checked")
        .says("written in jsonnet, which gatelab does not run; what is guarded by a SecurityPolicy in ./login.jsonnet")
        .says("a component that nothing uses; 1 route was not checked")
        .says("--render 'helmfile template -f ./helmfile.yaml'")
        .says("Dashboard/default/charts was not read: a route that an operator makes")
        .says("SecurityPolicy/default/login was not read: the group envoyproxy.io is not gateway.envoyproxy.io");
}

#[test]
fn other_projects_objects_are_no_alarm_and_a_typo_is_an_error_on_its_object() {
    let Some(repository) = Repository::new() else { return };
    let others = [
        "{apiVersion: aigateway.envoyproxy.io/v1alpha1, kind: AIServiceBackend, metadata: {name: model}, spec: {}}",
        "{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: acme}, spec: {solver: {parentRefs: [{name: edge}]}}}",
        "{apiVersion: policy.linkerd.io/v1, kind: HTTPRoute, metadata: {name: mesh}, spec: {parentRefs: [{kind: Server, name: web}]}}",
    ];
    repository.write("a.yaml", route("a", "a.test")).write("others.yaml", others.join("\n---\n"));
    is_silent(has_routes(&repository.render(&[]), &["default/a a.test"]));
    repository.write("policy.yaml", POLICY.replace("GROUP", "gateway.envoyprox.io"));
    repository
        .render(&[])
        .exits(1)
        .says("a.test")
        .says("./policy.yaml:1: there is no group gateway.envoyprox.io; did you mean");
}

#[test]
fn a_template_that_is_switched_off_is_listed_and_counts_only_without_values() {
    let Some(repository) = Repository::new() else { return };
    let template = format!("{{{{- if .Values.admin }}}}\n{}{{{{- end }}}}", route("admin", "admin.test"));
    repository.chart("web", "1.0.0").write("web/templates/admin.yaml.tpl", template);
    repository
        .render(&[])
        .says("admin.yaml.tpl was not read: switched off by the chart's default values; 1 route")
        .says("--set");
    repository.render(&["--set", "admin=false"]).says("note left-out");
    is_silent(has_routes(
        &repository.render(&["--set", "admin=true"]),
        &["default/admin admin.test", "default/web default.test"],
    ));
}

#[test]
fn a_host_that_the_defaults_leave_empty_is_no_error_unless_values_are_given() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("web", "1.0.0").write("web/values.yaml", "route: {host: 'www.{{ .Values.domain }}', port: 80}");
    repository
        .render(&[])
        .exits(2)
        .says("the chart's default values leave a name, a host or the listeners empty; 1 route was not");
    has_routes(&repository.render(&["--set", "other=1"]), &["default/web www."]);
}

#[test]
fn a_missing_value_is_named() {
    let Some(repository) = Repository::new() else { return };
    repository
        .chart("web", "1.0.0")
        .write("web/values.yaml", "policy: Cluster")
        .write("web/templates/a.yaml", "{{ .Values.cluster.name }}");
    repository.write("web/templates/route.yaml", route("a", "a.test"));
    repository.render(&[]).says("<.Values.cluster.name>").says("--values FILE");
}

#[test]
fn a_values_file_in_a_deployed_folder_counts_once() {
    let Some(repository) = Repository::new() else { return };
    let web = application("web", &format!("source: {{{OWN}, path: web, helm: {{valueFiles: [../site/values.yaml]}}}}"));
    repository.chart("web", "1.0.0").write("site/values.yaml", "route: {parentRefs: [{name: edge}]}");
    repository.write("site/apps.yaml", application("root", &format!("source: {{{OWN}, path: site}}")) + &web);
    is_silent(has_routes(&repository.render(&[]), &["web/web default.test"]));
}

#[test]
fn the_flag_that_is_suggested_for_a_helmfile_renders_its_charts_with_their_values() {
    let Some(repository) = Repository::new() else { return };
    if which::which("helmfile").is_err() {
        return crate::common::skip("helmfile is not set up").unwrap_or_default();
    }
    let release = "apiVersions: [gateway.networking.k8s.io/v1/HTTPRoute]\n\
                   releases: [{name: shop, namespace: live, chart: ./apps/docs, values: [{route: {host: shop.test}}]}]";
    repository.chart("apps/docs", "1.0.0").write("helmfile.yaml", release);
    repository.write("apps/docs/values.yaml", "route: {host: '', port: 80, parentRefs: [{name: edge}]}\n");
    let command = "helmfile template -f ./helmfile.yaml";
    repository.render(&[]).says(&format!("--render '{command}'"));
    let rendered = repository.render(&["--render", command, "-n", "live"]);
    has_routes(&rendered, &["live/shop shop.test"]);
    assert!(!rendered.stderr.contains("if you trust it"), "{}", rendered.stderr);
}

#[test]
fn a_dot_that_someone_typed_is_not_taken_for_a_missing_value() {
    let Some(repository) = Repository::new() else { return };
    let values = |host: &str| format!("route: {{host: '{host}', port: 80, parentRefs: [{{name: edge}}]}}\nzone: ''\n");
    repository.chart("shop", "1.0.0").write("shop/values.yaml", values("shop.test."));
    has_routes(&repository.render(&[]), &["default/shop shop.test."]);
    repository.write("shop/values.yaml", values("shop.{{ .Values.zone }}"));
    repository.render(&[]).says("leave a name, a host or the listeners empty");
}

#[test]
fn a_chart_is_installed_where_its_own_references_work_unless_a_namespace_is_given() {
    let Some(repository) = Repository::new() else { return };
    let fixed = route("fixed", "fixed.test").replace("{name: 'fixed'}", "{name: fixed, namespace: shop}");
    repository.chart("shop", "1.0.0").write("shop/templates/fixed.yaml", fixed);
    repository.write("shop/templates/gateway.yaml", GATEWAY);
    has_routes(&repository.render(&[]), &["shop/fixed fixed.test", "shop/shop default.test"])
        .says("taken to be installed in the namespace shop");
    has_routes(&repository.render(&["-n", "other"]), &["other/shop default.test", "shop/fixed fixed.test"]);
    repository
        .write("shop/templates/gateway.yaml", GATEWAY.replace("{name: edge}", "{name: edge, namespace: default}"));
    has_routes(&repository.render(&[]), &["default/shop default.test", "shop/fixed fixed.test"]);
}
