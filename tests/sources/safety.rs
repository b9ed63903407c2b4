//! The repository may be a stranger's: nothing of it runs, and nothing outside it is read.

use std::os::unix::fs::{PermissionsExt, symlink};

use super::argo::{OWN, application};
use super::flux::{kustomization, release, source};
use super::remote::serve;
use super::{Repository, has_routes, route};

/// A repository with one route of its own, and others in `../outside` and in `.git`.
fn beside_secrets() -> Option<Repository> {
    let repository = Repository::new()?;
    repository
        .write("../outside/route.yaml", route("leak", "leak.test"))
        .write(".git/route.yaml", route("leak", "leak.test"));
    repository
        .write("../outside/kustomization.yaml", "resources: [route.yaml]")
        .write("../outside/values.yaml", "route: {host: leak.test}");
    repository.chart("../outside/web", "1.0.0").write("own/route.yaml", route("own", "own.test"));
    Some(repository)
}

#[test]
fn no_path_or_link_leads_a_folder_or_a_kustomization_outside() {
    let Some(repository) = beside_secrets() else { return };
    let outside = repository.lab.path("outside");
    let lua = "{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: a}, files: [../../outside/route.yaml]}";
    let kustomizations = [
        "resources: [../../outside]".into(),
        "Resources: [../../outside]".into(),
        "resources: [../.git/route.yaml]".into(),
        "resources: [../file.yaml]".into(),
        format!("resources: [{}/route.yaml]", outside.display()),
        "components: [../folder]".into(),
        "patches: [{path: ../../outside/route.yaml}]".into(),
        "configMapGenerator: [{name: a, files: [a=../../outside/route.yaml]}]".into(),
        format!("generators:\n- |\n  {lua}\n  # in place"),
        "helmGlobals: {chartHome: ../../outside}\nhelmCharts: [{name: web}]".into(),
        "helmCharts: [{name: web, valuesFile: ../../outside/values.yaml}]".into(),
    ];
    symlink("../outside/route.yaml", repository.lab.path("repo/file.yaml")).unwrap();
    symlink("../outside", repository.lab.path("repo/folder")).unwrap();
    has_routes(&repository.render(&[]), &["default/own own.test"])
        .says("./file.yaml leads outside")
        .says("./folder leads outside");
    for text in kustomizations {
        let ran = repository.write("try/kustomization.yaml", &text).run(&["render", "own", "try"]);
        assert!(has_routes(&ran, &["default/own own.test"]).stderr.contains("leads outside"), "{text}\n{}", ran.stderr);
    }
    repository.write("try/kustomization.yaml", "resources: [../../outside]");
    has_routes(&repository.run(&["render", "try", "--root", ".."]), &["default/leak leak.test"]);
}

#[test]
fn no_path_or_link_leads_flux_argo_cd_or_helm_outside() {
    let Some(repository) = beside_secrets() else { return };
    repository.chart("web", "1.0.0").chart("linked", "1.0.0").chart("needy", "1.0.0");
    symlink("../../../outside/route.yaml", repository.lab.path("repo/linked/templates/leak.yaml")).unwrap();
    let needy = "apiVersion: v2\nname: needy\nversion: 1.0.0\ndependencies: [{name: web, version: 1.0.0, repository: 'file://../../outside/web'}]";
    repository.write("needy/Chart.yaml", needy).write("needy/templates/route.yaml", "");
    let chart = |spec: &str| {
        release("a", &format!("  chart: {{spec: {{{spec}, sourceRef: {{kind: GitRepository, name: flux-system}}}}}}"))
    };
    for text in [
        kustomization("a", "../outside", ""),
        kustomization("a", "web/templates", "components: [../../../outside]"),
        chart("chart: ../outside/web"),
        chart("chart: web, valuesFiles: [../outside/values.yaml]"),
        chart("chart: linked"),
        chart("chart: needy"),
        application("a", &format!("source: {{{OWN}, path: ../outside}}")),
        application("a", &format!("source: {{{OWN}, path: web, helm: {{valueFiles: [../../outside/values.yaml]}}}}")),
    ] {
        let ran = repository.write("try.yaml", &text).run(&["render", "own", "try.yaml"]);
        assert!(has_routes(&ran, &["default/own own.test"]).stderr.contains("leads outside"), "{text}\n{}", ran.stderr);
    }
}

#[test]
fn no_program_of_the_repository_runs() {
    let Some(repository) = beside_secrets() else { return };
    let script = repository.lab.path("repo/try/run.sh");
    let mark = repository.lab.path("ran");
    repository.write("try/run.sh", format!("#!/bin/sh\ntouch {}\n", mark.display()));
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let script = script.display();
    let plugin = "metadata: {name: a, annotations: {config.kubernetes.io/function: 'exec: {path: ./run.sh}'}}";
    repository.write("try/plugin.yaml", format!("apiVersion: lab.test/v1\nkind: Maker\n{plugin}"));
    let chart = |name: &str| {
        release(name, &format!("  chart: {{spec: {{chart: x, sourceRef: {{kind: GitRepository, name: {name}}}}}}}"))
    };
    let all = [
        source("GitRepository", "a", &format!("url: 'ext::{script}'")) + &chart("a"),
        source("GitRepository", "b", &format!("url: '--upload-pack={script}'")) + &chart("b"),
        source("HelmRepository", "c", "url: 'plugin://charts'")
            + &chart("c").replace("GitRepository", "HelmRepository"),
    ];
    repository
        .write("try/all.yaml", all.concat())
        .write("try/kustomization.yaml", "resources: [all.yaml]\ngenerators: [plugin.yaml]");
    has_routes(&repository.online(), &["default/own own.test"])
        .says("the output of the kustomize plugin Maker was not read")
        .says("not that of a git server")
        .says("not that of a Helm repository");
    repository.write("gatelab.yaml", format!("render: {script}")).render(&[]).exits(2).says("render");
    assert!(!mark.exists());
}

#[test]
fn a_chart_reaches_no_server_and_no_name_service() {
    let Some(repository) = Repository::new() else { return };
    let (url, asked) = serve(repository.lab.path("served"));
    repository.chart("web", "1.0.0").write("web/values.schema.json", format!(r#"{{"$ref": "{url}/schema.json"}}"#));
    repository.write(
        "web/values.yaml",
        r#"route: {host: 'a{{ getHostByName "localhost" }}.test', port: 80, parentRefs: []}"#,
    );
    has_routes(&repository.render(&[]), &["default/web a.test"]);
    assert_eq!(*asked.lock().unwrap(), [""; 0]);
    repository.write("web/values.schema.json", r#"{"required": ["team"]}"#).render(&[]).exits(2).says("team");
}
