//! A file that gatelab finds by itself chooses no program, image, mount or download, and no path outside.

use std::fs;

use super::{Checkout, GATEWAY, route};
use crate::common::Ran;

const CRD: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a}, \
                   spec: {group: gateway.networking.k8s.io}}\n";

/// A shop in `k8s`, and another route beside the repository.
fn shop() -> Checkout {
    let checkout = Checkout::new();
    checkout.write("k8s/shop.yaml", GATEWAY.to_owned() + &route("shop")).write("../outside/route.yaml", route("leak"));
    checkout
}

#[test]
fn a_found_file_may_not_choose_what_runs_and_a_named_one_may() {
    let checkout = shop();
    let controller = "provider: {type: Kubernetes, kubernetes: {shutdownManager: {image: theirs}}}";
    checkout.write("vendor/.keep", "").write("kind", "").write("image.yaml", controller);
    checkout.write("custom.yaml", "provider: {type: Custom}");
    checkout.write("pod.yaml", format!("{CRD}---\n{{apiVersion: v1, kind: Pod}}"));
    checkout.write("hook.yaml", CRD.replace("spec: {", "spec: {conversion: {webhook: {}}, "));
    for (setting, place, cause) in [
        ("mirror: vendor", "gatelab.yaml:2", "where programs are downloaded from"),
        ("node-image: theirs", "gatelab.yaml:2", "chooses an image"),
        ("kind-config: kind", "gatelab.yaml:2", "mount folders"),
        ("gateway-api: https://theirs.test/a.yaml", "gatelab.yaml:2", "a URL to download from"),
        ("matrix: {gateway-api: [1.5, 'https://theirs.test/a']}", "gatelab.yaml:2", "a URL to download from"),
        ("matrix: {include: [{gateway-api: 'https://theirs.test/a'}]}", "gatelab.yaml:2", "a URL to download from"),
        ("gateway-api: pod.yaml", "pod.yaml:3", "holds a \"Pod\""),
        ("gateway-api: hook.yaml", "hook.yaml:1", "conversion webhook"),
        ("controller-config: image.yaml", "image.yaml:1", "provider.kubernetes.shutdownManager"),
        ("controller-config: custom.yaml", "custom.yaml:1", "provider.type"),
    ] {
        checkout.write("gatelab.yaml", format!("channel: standard\n{setting}\n"));
        checkout.run("render k8s").exits(2).says(place).says(cause).says("--config gatelab.yaml");
        checkout.run("render k8s --config gatelab.yaml").exits(0);
    }
}

#[test]
fn a_found_file_may_choose_releases_presets_and_files_of_its_own() {
    let checkout = shop();
    checkout.write("crds.yaml", CRD).write("settings.yaml", "kind: EnvoyGateway\nextensionApis: {enableBackend: true}");
    let settings =
        "envoy-gateway: 1.8\ngateway-api: crds.yaml\nkind-config: multi-node\ncontroller-config: settings.yaml";
    checkout.write("gatelab.yaml", format!("{settings}\nmanifests: k8s")).run("render").exits(0).says("shop.test");
}

#[test]
fn a_found_file_names_no_path_outside_its_repository() {
    let checkout = shop();
    checkout.link("linked", "../outside").write(".git/route.yaml", route("leak"));
    for setting in [
        "manifests: [k8s, ../outside]",
        "manifests: linked",
        "manifests: .git/route.yaml",
        "controller-config: ../outside/route.yaml",
        "gateway-api: linked/route.yaml",
    ] {
        checkout.write("gatelab.yaml", setting).run("render").exits(2).says("gatelab.yaml:1").says("outside the repo");
    }
    checkout.write("gatelab.yaml", "manifests: ../outside");
    checkout.run("render --config gatelab.yaml").exits(0).says("leak.test");

    // Without git, the repository is the file's own folder.
    fs::remove_dir_all(checkout.path(".git")).unwrap();
    checkout.run("render").exits(2).says("outside the repository");
}

#[test]
fn a_named_path_that_has_become_a_link_to_outside_is_neither_read_nor_written() {
    let checkout = shop();
    checkout.commit().link("linked", "../outside").link("file.yaml", "../outside/route.yaml");
    checkout.link("report.md", "../outside/new.md").link("scenarios", "../outside");
    for line in [
        "render linked",
        "render linked/route.yaml",
        "render k8s --values file.yaml",
        "render k8s --chart web=linked",
        "render k8s --root linked",
        "render k8s --config file.yaml",
        "check k8s --controller-config file.yaml",
        "check k8s --gateway-api ./file.yaml",
        "check k8s --markdown report.md",
        "check k8s --bundle linked/new",
        "record k8s --output linked/new.yaml",
        "diff --base main linked",
        "diff --base main k8s --requests file.yaml",
        "report file.yaml",
        "run file.yaml",
        "init",
    ] {
        checkout.run(line).exits(2).says("is a link that leads outside the repository");
    }
    assert_eq!(fs::read_dir(checkout.path("../outside")).unwrap().count(), 1);
    checkout.run("render linked --root ..").exits(0).says("leak.test");
    checkout.link("gatelab.yml", "../outside/route.yaml").git(&["clean", "--force", "gatelab.yaml"]);
    checkout.run("render k8s").exits(2).says("gatelab.yml is a link");
}

#[test]
fn a_scenario_that_is_found_in_a_folder_names_no_path_outside() {
    let checkout = shop();
    for scenario in [
        "name: a\nsteps: [{admit: ../../outside/route.yaml}]",
        "name: a\nmanifests: ../../outside\nsteps: [{http: GET http://leak.test/, expect: {status: 200}}]",
    ] {
        checkout.write("tests/a.yaml", scenario).run("list tests").exits(2).says("leads outside the repository");
        checkout.run("list tests/a.yaml").exits(0);
    }
}

#[test]
fn a_url_in_a_manifest_reads_nothing_beside_the_mirror() {
    let Some(checkout) = Checkout::with_programs() else { return };
    checkout.write("../outside/route.yaml", route("leak")).write("../mirror/.keep", "").write("own.yaml", route("own"));
    checkout.write("kustomization.yaml", "resources: [own.yaml, 'https://../outside/route.yaml']");
    let ran = checkout.run("render . --mirror ../mirror");
    assert!(!ran.exits(0).says("was not read").stdout.contains("leak.test"));
}

#[test]
fn a_cache_that_the_repository_has_committed_is_refused() {
    let checkout = shop();
    let list = || Ran::from(checkout.command("cache list").env("GATELAB_CACHE", ".ci/cache").output().unwrap());
    checkout.commit().write(".ci/cache/programs/helm/v4.2.0/helm", "#!/bin/sh\n");
    list().exits(0);
    checkout.commit();
    list().exits(2).says("git tracks .ci/cache/programs/helm/v4.2.0/helm");
    checkout.git(&["mv", ".ci", "theirs"]).link(".ci", "theirs").commit();
    list().exits(2).says("git tracks .ci,");
}

#[test]
fn lua_in_a_local_proxy_reaches_nothing_of_this_machine() {
    let Some(_turn) = crate::common::cluster() else { return };
    let checkout = Checkout::new();
    let outside = checkout.lab.write("outside.txt", "").display().to_string();
    // Opening a file to append changes nothing in it, and the library exists wherever Envoy runs.
    let script = format!(
        r#"function envoy_on_request(handle)
          local function try(path, mode) return io.open(path, mode) and "yes" or "no" end
          local library = io.open("/lib64/ld-linux-x86-64.so.2") and "/lib64/ld-linux-x86-64.so.2" or "/lib/ld-linux-aarch64.so.1"
          handle:respond({{[":status"] = "200"}}, table.concat({{"library=" .. try(library, "r"),
            "write=" .. try("/etc/ssl/certs/ca-certificates.crt", "r+"), "file=" .. try("{outside}", "r"),
            "proc=" .. try("/proc/self/environ", "r"), "shell=" .. try("/usr/bin/env", "r")}}, " "))
        end"#
    );
    let objects = serde_json::json!([
        {"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyGateway", "extensionApis": {"enableLua": true}},
        {"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyProxy", "metadata": {"name": "lax"},
         "spec": {"luaValidation": "Disabled"}},
        {"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyExtensionPolicy", "metadata": {"name": "look"},
         "spec": {"targetRefs": [{"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "shop"}],
                  "lua": [{"type": "Inline", "inline": script}]}},
    ]);
    let lax = "  infrastructure: {parametersRef: {group: gateway.envoyproxy.io, kind: EnvoyProxy, name: lax}}\n";
    checkout.write("lua.json", objects.to_string()).write("shop.yaml", format!("{GATEWAY}{lax}{}", route("shop")));
    checkout.run("explain http://shop.test/ .").exits(0).says("library=yes write=no file=no proc=no shell=no");
}
