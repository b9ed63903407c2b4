//! Argo CD's Applications and ApplicationSets.

use super::{Repository, has_routes, is_silent, route};

pub const OWN: &str = "repoURL: 'https://git.test/team/fleet'";

pub fn application(name: &str, source: &str) -> String {
    format!(
        "---\napiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: {name}}}\n\
         spec: {{destination: {{server: 'https://kubernetes.default.svc', namespace: {name}}}, {source}}}\n"
    )
}

fn set(spec: &str) -> String {
    format!("apiVersion: argoproj.io/v1alpha1\nkind: ApplicationSet\nmetadata: {{name: all}}\nspec: {{{spec}}}\n")
}

#[test]
fn an_app_of_apps_leads_to_folders_kustomizations_and_charts() {
    let Some(repository) = Repository::new() else { return };
    let helm =
        "helm: {releaseName: own, valueFiles: [$values/values/web.yaml, absent.yaml], ignoreMissingValueFiles: true}";
    let applications = [
        application("root", &format!("source: {{{OWN}, path: apps}}")),
        application(
            "plain",
            &format!("source: {{{OWN}, path: plain, directory: {{recurse: true, exclude: '{{old/*,x.yaml}}'}}}}"),
        ),
        application("built", &format!("source: {{{OWN}, path: built, kustomize: {{namePrefix: my-}}}}")),
        application(
            "local",
            &format!(
                "source: {{{OWN}, path: web, helm: {{values: 'route: {{host: lost.test}}', parameters: [{{name: route.host, value: $ARGOCD_APP_NAME.test}}]}}}}"
            ),
        ),
        application(
            "far",
            &format!(
                "sources: [{{repoURL: registry.invalid/charts, chart: far, targetRevision: 1.0.0, {helm}}}, {{{OWN}, ref: values}}]"
            ),
        ),
        application(
            "eg",
            "source: {repoURL: registry.invalid/envoyproxy, chart: gateway-helm, targetRevision: v1.8.3}",
        ),
        application(
            "crds",
            "source: {repoURL: 'https://github.com/kubernetes-sigs/gateway-api', path: config/crd, targetRevision: v1.5.1}",
        ),
    ];
    repository
        .write("apps/all.yaml", applications.concat())
        .chart("web", "1.0.0")
        .write("values/web.yaml", "route: {host: ref.test}");
    repository
        .write("plain/deep/a.yaml", route("a", "a.test$$"))
        .write("built/b.yaml", route("b", "b.test"))
        .write("built/kustomization.yaml", "resources: [b.yaml]");
    repository.write("plain/old/a.yaml", "kind: Old");
    let ran = repository.render(&["--chart", "far=web"]);
    is_silent(has_routes(
        &ran,
        &["built/my-b b.test", "far/own ref.test", "local/local local.test", "plain/a a.test$$"],
    ));
    ran.says("Envoy Gateway v1.8.3 is pinned").says("Gateway API 1.5.1 is pinned");
}

#[test]
fn generators_make_applications_for_each_of_their_clusters() {
    let Some(repository) = Repository::new() else { return };
    for name in ["shop", "wiki", "off"] {
        repository.write(&format!("apps/{name}/route.yaml"), route(name, &format!("{name}.test")));
    }
    let folders = format!("{{git: {{{OWN}, directories: [{{path: apps/*}}, {{path: apps/off, exclude: true}}]}}}}");
    let template = |path: &str, name: &str, destination: &str| {
        format!(
            "template: {{metadata: {{name: '{name}'}}, spec: {{source: {{{OWN}, path: '{path}'}}, destination: {{{destination}}}}}}}"
        )
    };
    let plain = template("{{path}}", "{{path.basename}}", "namespace: '{{path[1]}}'");
    repository.write("set.yaml", set(&format!("generators: [{folders}], {plain}")));
    has_routes(&repository.render(&[]), &["shop/shop shop.test", "wiki/wiki wiki.test"]);

    repository
        .write("sites/a.json", r#"{"site": {"name": "east"}}"#)
        .write("sites/b.json", r#"{"site": {"name": "west"}}"#);
    let matrix = format!(
        "{{matrix: {{generators: [{{git: {{{OWN}, files: [{{path: 'sites/*.json'}}]}}}}, {{list: {{elements: [{{app: Shop}}]}}}}]}}}}"
    );
    let go = template(
        "apps/{{ lower .app }}",
        "{{ .site.name }}",
        "name: '{{ .site.name }}', namespace: 'in-{{ .site.name }}'",
    );
    repository
        .write("set.yaml", set(&format!("goTemplate: true, generators: [{matrix}, {{pullRequest: {{}}}}], {go}")));
    has_routes(&repository.render(&[]), &["in-east/shop shop.test", "in-west/shop shop.test"])
        .says("its pullRequest generator");
    has_routes(&repository.render(&["--cluster", "west"]), &["in-west/shop shop.test"]);
}

#[test]
fn a_plugin_gets_stand_ins_and_jsonnet_names_the_flag() {
    let Some(repository) = Repository::new() else { return };
    let applications = application("shop", &format!("source: {{{OWN}, path: shop, plugin: {{name: secrets}}}}"))
        + &application("code", &format!("source: {{{OWN}, path: code}}"));
    repository.write("apps.yaml", applications).write("code/main.jsonnet", "[]");
    repository.write("shop/a.yaml", route("a", "a.${ZONE}") + "---\n" + &route("b", "b.<path:kv/site#domain>"));
    has_routes(&repository.render(&[]), &["shop/a a.zone.test", "shop/b b.domain.test"])
        .says("the plugin secrets is not run")
        .says("--render 'jsonnet ./code/main.jsonnet'");

    repository.write("apps.yaml", application("shop", &format!("source: {{{OWN}, path: shop}}")));
    has_routes(&repository.render(&[]), &["shop/a a.${ZONE}", "shop/b b.domain.test"]);
    repository.write(
        "argo/values.yaml",
        "cmp: {plugins: {fill: {discover: {fileName: a.yaml}, generate: {command: [envsubst]}}}}",
    );
    has_routes(&repository.render(&[]), &["shop/a a.zone.test", "shop/b b.domain.test"]);

    repository
        .write("code/printed.txt", application("made", &format!("source: {{{OWN}, path: made}}")))
        .write("made/c.yaml", route("c", "c.test"));
    has_routes(&repository.run(&["render", "--render", "cat code/printed.txt"]), &["made/c c.test"]);
}
