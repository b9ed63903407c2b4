//! Flux's Kustomizations and HelmReleases.

use super::{GATEWAY, Repository, has_routes, is_silent, objects, route};
use crate::common::{self, findings, items};

/// `spec` is the rest of a flow mapping, on line 6.
pub fn kustomization(name: &str, path: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {{name: {name}, namespace: flux-system}}\n\
         spec: {{sourceRef: {{kind: GitRepository, name: flux-system}}, path: {path},\n  {spec}}}\n"
    )
}

pub fn release(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: {name}}}\nspec:\n{spec}\n"
    )
}

pub fn source(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: source.toolkit.fluxcd.io/v1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

pub const OWN_CHART: &str =
    "  chart: {spec: {chart: ./charts/web, sourceRef: {kind: GitRepository, name: flux-system}}}";

const SEALED: &str = "{apiVersion: v1, kind: Secret, metadata: {name: sealed, namespace: flux-system}, \
    stringData: {DOMAIN: 'ENC[AES256_GCM,data:eA==,type:str]', SHOP_DOMAIN: 'ENC[AES256_GCM,data:eQ==,type:str]'}, sops: {version: '3'}}";

#[test]
fn kustomizations_are_followed_with_all_that_they_add() {
    let Some(repository) = Repository::new() else { return };
    let patch = "patches: [{target: {kind: Kustomization}, patch: '- {op: add, path: /spec/postBuild/substituteFrom, value: [{kind: ConfigMap, name: settings}]}'}]";
    repository.write("flux/root.yaml", kustomization("apps", "./apps", patch));
    repository.write("apps/settings.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: flux-system}, data: {ZONE: lab.test, APP: lost}}");
    let app = |name: &str, more: &str| {
        kustomization(
            name,
            "./app",
            &format!("targetNamespace: {name}, postBuild: {{substitute: {{APP: {name}}}}}, {more}"),
        )
    };
    repository.write("apps/team/ks.yaml", app("shop", "components: [../guard]") + &app("wiki", "namePrefix: my-"));
    repository.write("apps/.sourceignore", "skipped.yaml").write("apps/skipped.yaml", "not: an object");
    repository
        .write("app/kustomization.yaml", "namespace: replaced\nresources: [route.yaml]")
        .write("app/route.yaml", route("${APP}", "${APP}.${ZONE}"));
    let policy =
        "{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: SecurityPolicy, metadata: {name: '${APP}'}, spec: {}}";
    repository
        .write("guard/kustomization.yaml", "kind: Component\nresources: [policy.yaml]")
        .write("guard/policy.yaml", policy);
    repository.write("docs/idea.yaml", route("idea", "${IDEA}"));
    repository.write("tests/hello.yaml", include_str!("../../src/cli/starter/hello.yaml"));
    let ran = repository.render(&[]);
    has_routes(&ran, &["shop/shop shop.lab.test", "wiki/my-wiki wiki.lab.test"]).says("# Source: ./app/route.yaml:1");
    assert!(ran.stderr.lines().count() == 1 && ran.stderr.contains("./docs/idea.yaml was left out"), "{}", ran.stderr);
    let policies: Vec<_> = objects(&ran)
        .into_iter()
        .filter(|it| it["kind"] == "SecurityPolicy")
        .map(|it| it["metadata"].to_string())
        .collect();
    assert_eq!(policies, [r#"{"name":"shop","namespace":"shop"}"#]);

    let set = "{apiVersion: fluxcd.controlplane.io/v1, kind: ResourceSet, metadata: {name: teams}, \
               spec: {resources: [{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease}]}}";
    repository.write("apps/set.yaml", set).render(&[]).says("the ResourceSet teams was not read");
    repository.write(
        "apps/set.yaml",
        kustomization("more", "./more", "").replace("kind: Kustomization", "kind: Kustomisation"),
    );
    repository.render(&[]).exits(1).says("./apps/set.yaml:3").says("did you mean Kustomization?");
    repository.write("apps/set.yaml", "").write("forgotten/route.yaml", route("forgotten", "f.test"));
    repository.render(&[]).says("./forgotten/route.yaml was not read: no Kustomization or Application deploys it");
}

#[test]
fn substitution_is_fluxs_own() {
    let Some(repository) = Repository::new() else { return };
    repository.write("app/route.yaml", route("a", "${A:=a}${B}.test$$"));
    has_routes(
        &repository.write("flux.yaml", kustomization("app", "app", "targetNamespace: default")).render(&[]),
        &["default/a ${A:=a}${B}.test$$"],
    );
    repository.write(
        "flux.yaml",
        kustomization("app", "app", "targetNamespace: default, postBuild: {substituteStrategy: Always}"),
    );
    repository.render(&[]).exits(2).says("at ./app/route.yaml:5, the variable B is not set, which fails the whole");
    repository.write("gotk.yaml", "image: registry.invalid/fluxcd/kustomize-controller:v1.8.2");
    has_routes(&repository.render(&[]), &["default/a a.test$"]);
    repository
        .write("flux.yaml", kustomization("app", "app", "targetNamespace: default, postBuild: {substitute: {C: c}}"));
    has_routes(&repository.render(&[]), &["default/a a.test$"])
        .says("./app/route.yaml:5: the Kustomization app has no variable B");
    repository.write("app/job.yaml", "{apiVersion: batch/v1, kind: Job, metadata: {name: j},\n spec: {run: '${a.b}'}}");
    repository.render(&[]).exits(2).says("./app/job.yaml:2").says("1 route was not checked");
}

#[test]
fn what_is_encrypted_gets_a_stand_in_or_is_named() {
    let Some(repository) = Repository::new() else { return };
    let from = "postBuild: {substituteFrom: [{kind: Secret, name: sealed}]}, \
                patches: [{target: {group: gateway.networking.k8s.io}, patch: '- {op: add, path: /metadata/namespace, value: default}'}]";
    repository.write("flux.yaml", kustomization("app", "app", from)).write("app/sealed.yaml", SEALED);
    repository.write("app/gateway.yaml", GATEWAY.replace("port: 80", "port: 80, hostname: '*.${DOMAIN}'"));
    repository.write("app/routes.yaml", route("a", "a.${DOMAIN}") + "---\n" + &route("b", "${SHOP_DOMAIN}"));
    let policy = "{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: SecurityPolicy, metadata: {name: login, namespace: default}, \
                  spec: {oidc: 'ENC[AES256_GCM,data:eA==,type:str]'}, sops: {version: '3'}}";
    has_routes(
        &repository.write("app/policy.yaml", policy).render(&[]),
        &["default/a a.domain.test", "default/b shop-domain.domain.test"],
    )
    .says("domain.test stands in for the variable DOMAIN, as the Secret sealed is encrypted by SOPS")
    .says("what is guarded by SecurityPolicy/default/login looks open");
    // The value takes the place of a Secret's, so it is shown as its variable.
    has_routes(
        &repository.render(&["--var", "DOMAIN=own.test"]),
        &["default/a a.${DOMAIN}", "default/b shop-domain.${DOMAIN}"],
    );
}

#[test]
fn a_release_gets_its_values_in_fluxs_order_and_its_post_renderers() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("charts/web", "1.0.0").write("flux.yaml", kustomization("app", "app", "targetNamespace: apps"));
    let data = "{apiVersion: v1, kind: ConfigMap, metadata: {name: values}, data: {values.yaml: 'route: {host: map.test, parentRefs: []}', host: path.test}}\n\
                ---\n{apiVersion: v1, kind: Secret, metadata: {name: values}, stringData: {values.yaml: 'password: do-not-show-this'}}";
    let from = "  valuesFrom: [{kind: ConfigMap, name: values}, {kind: Secret, name: values}, {kind: Secret, name: none, optional: true}";
    let patch = "{kustomize: {patches: [{target: {kind: HTTPRoute}, patch: '- {op: replace, path: /spec/hostnames/0, value: post.test}'}]}}";
    let releases = [
        release("a", &format!("{OWN_CHART}\n{from}]")),
        release("b", &format!("{OWN_CHART}\n{from}]\n  values: {{route: {{host: own.test}}}}")),
        release(
            "c",
            &format!(
                "{OWN_CHART}\n{from}, {{kind: ConfigMap, name: values, valuesKey: host, targetPath: route.host}}]\n  values: {{route: {{host: own.test}}}}"
            ),
        ),
        release("d", &format!("{OWN_CHART}\n  targetNamespace: far\n  postRenderers: [{patch}]")),
    ];
    repository.write("app/data.yaml", data).write("app/releases.yaml", releases.concat());
    let ran = repository.render(&[]);
    is_silent(has_routes(&ran, &["apps/a map.test", "apps/b own.test", "apps/c path.test", "far/far-d post.test"]));
    let cached = walkdir::WalkDir::new(repository.lab.path("cache"))
        .into_iter()
        .flatten()
        .filter_map(|file| std::fs::read(file.path()).ok());
    assert!(!cached.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains("do-not-show-this")));
}

#[test]
fn a_chart_that_a_release_uses_is_not_also_rendered_with_its_defaults() {
    let Some(repository) = Repository::new() else { return };
    repository.chart("charts/web", "1.0.0").write("release.yaml", release("shop", OWN_CHART));
    is_silent(has_routes(&repository.render(&[]), &["default/shop default.test"]));
}

#[test]
fn a_missing_chart_costs_only_its_own_routes_and_their_policies() {
    let Some(repository) = Repository::new() else { return };
    let values = "  chartRef: {kind: OCIRepository, name: generic}\n  values: {route: {host: far.test, parentRefs: [{name: edge}]}}";
    let policy = "---\n{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: SecurityPolicy, metadata: {name: far}, \
                  spec: {targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: far}]}}";
    let chart = source("OCIRepository", "generic", "url: 'oci://registry.invalid/charts/web', ref: {tag: 9.0.0}");
    repository
        .write("app.yaml", route("a", "a.test") + &chart + &release("far", values) + policy)
        .chart("../elsewhere/web", "1.0.0");
    let ran = repository.render(&[]);
    has_routes(&ran, &["default/a a.test"]).says("the chart web 9.0.0 was not read").says("1 route was not checked");
    assert!(!ran.stdout.contains("SecurityPolicy"));
    has_routes(&repository.render(&["--chart", "web=../elsewhere/web"]), &["default/a a.test", "default/far far.test"])
        .says("SecurityPolicy");
}

#[test]
fn an_artifact_generator_rearranges_the_repository() {
    let Some(repository) = Repository::new() else { return };
    let generator = "{apiVersion: source.extensions.fluxcd.io/v1beta1, kind: ArtifactGenerator, metadata: {name: all, namespace: flux-system}, spec: {
      sources: [{alias: own, kind: GitRepository, name: flux-system}],
      artifacts: [{name: apps, copy: [{from: '@own/lib/**', to: '@artifact/base/'}, {from: '@own/top.yaml', to: '@artifact/live/kustomization.yaml'}]}]}}\n";
    let apps =
        kustomization("apps", "./live", "").replace("GitRepository, name: flux-system", "ExternalArtifact, name: apps");
    repository
        .write("flux/all.yaml", format!("{generator}{apps}"))
        .write("top.yaml", "namespace: live\nresources: [../base/route.yaml]");
    repository.write("lib/route.yaml", route("a", "a.test"));
    is_silent(has_routes(&repository.render(&[]), &["live/a a.test"]).says("# Source: ./lib/route.yaml:1"));
}

/// Two clusters of one base, which pin Envoy Gateway.
fn fleet(repository: &Repository, version: &str) {
    let controller = source(
        "OCIRepository",
        "eg",
        &format!("url: 'oci://registry.invalid/envoyproxy/gateway-helm', ref: {{semver: '{version}'}}"),
    );
    let values = "  values:\n    route:\n      host: base.test\n      port: 80\n      parentRefs:\n        - name: edge\n          sectionName: web";
    repository
        .chart("charts/web", "1.0.0")
        .write("base/kustomization.yaml", "resources: [gateway.yaml, eg.yaml, web.yaml]");
    repository
        .write("base/gateway.yaml", GATEWAY)
        .write("base/web.yaml", release("web", &format!("{OWN_CHART}\n{values}")));
    repository.write("base/eg.yaml", controller + &release("eg", "  chartRef: {kind: OCIRepository, name: eg}"));
    for name in ["east", "west"] {
        repository.write(
            &format!("clusters/{name}/flux-system/sync.yaml"),
            kustomization("flux-system", &format!("./clusters/{name}"), ""),
        );
        repository.write(
            &format!("clusters/{name}/apps.yaml"),
            kustomization("apps", &format!("./apps/{name}"), "targetNamespace: shop"),
        );
        repository
            .write(&format!("apps/{name}/kustomization.yaml"), "resources: [../../base]\npatches: [{path: web.yaml}]");
        repository.write(
            &format!("apps/{name}/web.yaml"),
            release("web", &format!("  values:\n    route:\n      host: {name}.test")),
        );
    }
}

#[test]
fn a_pinned_release_that_is_unknown_stops_the_run_and_names_the_flag() {
    let Some(repository) = Repository::new() else { return };
    fleet(&repository, "7.x");
    is_silent(has_routes(&repository.render(&["--cluster", "west"]), &["shop/web west.test"]));
    repository
        .run(&["check", "."])
        .exits(2)
        .says("./base/eg.yaml:5: the repository pins Envoy Gateway 7.x")
        .says("--envoy-gateway");
}

#[test]
fn each_cluster_is_checked_on_its_own_stack_and_findings_point_at_what_was_written() {
    let Some((_turn, repository)) = common::cluster().zip(Repository::new()) else { return };
    fleet(&repository, "1.8.3");
    repository
        .write("apps/west/web.yaml", release("web", "  values:\n    route:\n      host: west.test\n      port: 99999"));
    let patch = "resources: [../../base]\npatches:\n  - path: web.yaml\n  - target: {kind: Gateway}\n    patch: |\n      - op: add\n        \
                 path: /spec/listeners/0/hostname\n        value: Not_A_Host";
    repository.write("apps/west/kustomization.yaml", patch);
    let ran = repository.run_with_sandbox(&["check", ".", "--json", "-"]);
    let report: serde_json::Value = serde_json::from_str(&ran.exits(1).stdout).unwrap();
    let [east, west] = items(&report["runs"]) else { panic!("{report}") };
    assert_eq!(east["requested"]["cluster"], "east", "{east}");
    assert_eq!(east["outcome"], "pass", "{east}");
    assert_eq!(east["stack"]["envoyGateway"], "v1.8.3");
    assert_eq!(east["facts"][0], "Envoy Gateway v1.8.3 is pinned at ./base/eg.yaml:5");
    assert!(east["probes"].to_string().contains("http://east.test/"), "{east}");
    repository
        .write("all.json", &ran.stdout)
        .run(&["report", "all.json"])
        .says("coverage: 2 of 2 routes")
        .says("Cluster east");
    let mut places: Vec<String> = findings(west, "object-rejected")
        .iter()
        .map(|it| format!("{}:{}", it["file"].as_str().unwrap(), it["line"]))
        .collect();
    places.sort();
    assert_eq!(places, ["./apps/west/kustomization.yaml:8", "./apps/west/web.yaml:9"], "{west}");
}

#[test]
fn offline_the_nearest_cached_patch_stands_in_and_a_move_between_two_such_is_not_tested() {
    let Some((_turn, repository)) = common::cluster().zip(Repository::new()) else { return };
    let run = |args: &[&str]| repository.run_with_sandbox(args);
    for (side, version) in [("old", "1.8.90"), ("new", "1.8.91")] {
        let chart = source(
            "OCIRepository",
            "eg",
            &format!("url: 'oci://registry.invalid/envoyproxy/gateway-helm', ref: {{tag: {version}}}"),
        );
        let controller = chart + &release("eg", "  chartRef: {kind: OCIRepository, name: eg}");
        repository.write(&format!("{side}/all.yaml"), route("a", "a.test") + &controller);
    }
    run(&["check", "old"]).exits(0).says("warning assumed").says("pins Envoy Gateway 1.8.90").says("eg1.8.3-");
    run(&["diff", "old", "new"]).exits(1).says("moves from 1.8.90 to 1.8.91. Changed, not tested");
}

#[test]
fn a_flux_instance_patches_its_own_kustomization() {
    let Some(repository) = Repository::new() else { return };
    let patch = "[{op: add, path: /spec/postBuild, value: {substitute: {HOST: a.test}}}]";
    let instance = format!(
        "apiVersion: fluxcd.controlplane.io/v1\nkind: FluxInstance\nmetadata: {{name: flux, namespace: flux-system}}\n\
         spec: {{sync: {{path: cluster}}, kustomize: {{patches: [{{target: {{kind: Kustomization}}, patch: '{patch}'}}]}}}}"
    );
    repository
        .write("cluster/kustomization.yaml", "namespace: flux-system\nresources: [flux.yaml, route.yaml]")
        .write("cluster/flux.yaml", instance)
        .write("cluster/route.yaml", route("a", "${HOST}"));
    is_silent(has_routes(&repository.render(&[]), &["flux-system/a a.test"]));
}

#[test]
fn the_controllers_chart_pins_the_release_and_not_its_crds() {
    let Some(repository) = Repository::new() else { return };
    let crds = "https://github.com/envoyproxy/gateway/releases/download/v1.8.3/envoy-gateway-crds.yaml";
    let chart = source("OCIRepository", "eg", "url: 'oci://registry.invalid/gateway-helm', ref: {tag: 1.9.0}")
        + &release("eg", "  chartRef: {kind: OCIRepository, name: eg}");
    repository
        .write("route.yaml", route("a", "a.test"))
        .write("crds/kustomization.yaml", format!("resources: [{crds}]"));
    repository.render(&[]).says("Envoy Gateway 1.8.3 is pinned");
    repository.write("eg.yaml", chart).render(&[]).says("Envoy Gateway 1.9.0 is pinned");
}
