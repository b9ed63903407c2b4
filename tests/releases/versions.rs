//! Adding to the catalog. The API's replies follow GitHub's documentation of releases, paging and rate limits.

use std::fs;

use serde_json::{Value, json};

use super::server::{Reply, Server};
use super::upstream::{bundle, bundle_path, install, install_path, sha256};
use super::{Said, User};

const OVERLAY: &str = ".config/gatelab/catalog.yaml";
const CONTROLLERS: &str = "/repos/envoyproxy/gateway/releases?per_page=100";
const BUNDLES: &str = "/repos/kubernetes-sigs/gateway-api/releases?per_page=100";
const TOKEN: &str = "not-a-real-token";

/// The versions are far ahead, so that the built-in catalog never catches up with them.
fn with_new_releases() -> User {
    let user = User::new();
    for tag in ["v1.90.0", "v1.91.0-rc.1"] {
        user.server.serve(&install_path(tag), [Reply::ok(install(tag, "v1.80.0"))]);
    }
    for channel in ["standard", "experimental"] {
        user.server.serve(&bundle_path("v1.80.0", channel), [Reply::ok(bundle("v1.80.0", channel))]);
    }
    user.server.serve(CONTROLLERS, [page(&["v1.90.0"])]);
    user.server.serve(BUNDLES, [page(&["v1.80.0"])]);
    user
}

fn page(tags: &[&str]) -> Reply {
    let release =
        |tag: &&str| json!({"tag_name": tag, "draft": false, "prerelease": tag.contains("-rc"), "assets": []});
    Reply::ok(tags.iter().map(release).collect::<Value>().to_string())
}

fn update(user: &User, flags: &str) -> Said {
    let mut command = user.command(&format!("versions update -vv --api {} {flags}", user.server.url()));
    let said = Said::from(command.env("GITHUB_TOKEN", TOKEN).output().unwrap());
    assert!(!said.text.contains(TOKEN), "{}", said.text);
    said
}

fn catalog(user: &User) -> Value {
    serde_json::from_str(&user.run("versions --json").expect(0, &[])).unwrap()
}

#[test]
fn an_added_release_is_usable_at_once_pinned_and_marked_as_inheriting() {
    let user = with_new_releases();
    let fetch = "cache fetch --provider kind --envoy-gateway 1.90";
    user.run(fetch).expect(2, &["unknown Envoy Gateway version", "v1.7.1", "gatelab versions add"]);
    user.run("versions add envoy-gateway 1.90.0").expect(0, &["added Gateway API v1.80.0", "inherited from", OVERLAY]);
    user.run(fetch).expect(0, &["Gateway API v1.80.0 experimental and Envoy Gateway v1.90.0"]);
    let listed = user.run("versions").expect(0, &[]);
    let row = listed.lines().find(|row| row.starts_with("v1.90.0")).unwrap();
    assert!(row.contains("v1.80.0") && row.contains("added by you") && row.contains("inherited"), "{row}");
    assert!(fs::read_to_string(user.path(OVERLAY)).unwrap().contains(&sha256(install("v1.90.0", "v1.80.0"))));
    assert!(row.contains("default") && listed.contains("not run"), "{listed}");
    user.run("versions add envoy-gateway v1.9.0").expect(0, &["already"]);

    user.run("cache prune").expect(0, &[]);
    user.server.serve(&install_path("v1.90.0"), [Reply::ok(install("v1.90.0", "v1.80.0") + "# changed\n")]);
    user.run(fetch).expect(3, &["wrong checksum"]);
}

#[test]
fn an_added_release_takes_its_envoy_from_its_source_if_that_names_a_release() {
    let user = with_new_releases();
    let add = |tag: &str, image: &str| {
        let source = format!(
            "const (\n\t// DefaultEnvoyProxyImage = \"x/envoy:distroless-v1.1.1\"\n\tDefaultEnvoyProxyImage = \"{image}\"\n)\n"
        );
        let path = format!("/raw.githubusercontent.com/envoyproxy/gateway/{tag}/api/v1alpha1/shared_types.go");
        user.server.serve(&path, [Reply::status(503), Reply::ok(source)]);
        let said = user.run(&format!("versions add envoy-gateway {tag}")).expect(0, &["added"]);
        (catalog(&user)["envoyGateway"]["releases"][tag]["envoy"].clone(), said.contains("Envoy inherited"))
    };
    assert_eq!(add("v1.90.0", "docker.io/envoyproxy/envoy:distroless-dev"), (Value::Null, true));
    assert_eq!(add("v1.90.0", "docker.io/envoyproxy/envoy:distroless-v1.95.2@sha256:ab"), (json!("v1.95.2"), false));
    assert_eq!(add("v1.91.0-rc.1", "docker.io/envoyproxy/envoy:distroless-v1.96.0"), (json!("v1.96.0"), false));
}

#[test]
fn a_release_that_is_absent_or_not_what_it_claims_is_not_added() {
    let user = with_new_releases();
    user.server.serve(&install_path("v1.90.1"), [Reply::ok(install("v1.90.0", "v1.80.0"))]);
    user.server.serve(&bundle_path("v1.80.0", "standard"), [Reply::ok(bundle("v1.80.0", "experimental"))]);
    user.run("versions add envoy-gateway 1.90.1").expect(3, &["is not Envoy Gateway v1.90.1", "gateway:v1.90.0"]);
    user.run("versions add gateway-api 1.80.0").expect(3, &["is not Gateway API v1.80.0 standard"]);
    user.run("versions add gateway-api 1.81.0").expect(2, &["no release v1.81.0"]);
    user.run("versions add envoy-gateway 1.0.0").expect(2, &["too old"]);
    assert!(!user.path(OVERLAY).exists());
}

#[test]
fn a_kubernetes_release_is_added_with_its_image() {
    let user = User::new();
    user.run("versions add kubernetes 1.90.2 --node-image node.test/k8s:90").expect(0, &["inherited"]);
    let release = &catalog(&user)["kubernetes"]["v1.90.2"];
    assert_eq!([&release["nodeImage"], &release["envtest"]], ["node.test/k8s:90", "v1.90.0"]);
}

#[test]
fn update_reads_every_page_and_takes_only_what_is_new_and_released() {
    let user = with_new_releases();
    let second = "/repositories/1/releases?per_page=100&page=2";
    let link = format!("<{0}/nowhere>; rel=\"last\", <{0}{second}>; rel=\"next\"", user.server.url());
    user.server.serve(CONTROLLERS, [page(&["latest", "v1.92.0", "v1.91.0-rc.1", "v1.9.0"]).header("Link", link)]);
    user.server.serve(second, [page(&["v1.90.0", "v1.7.2", "v0.6.0"])]);
    let unreleased = json!([
        {"tag_name": "v1.82.0", "draft": true},
        {"tag_name": "v1.81.0", "prerelease": true},
        {"tag_name": "monthly-2026.01"},
        {"tag_name": "v1.80.0"},
    ]);
    user.server.serve(BUNDLES, [Reply::ok(unreleased.to_string())]);

    let new = "new: Gateway API v1.80.0\nnew: Envoy Gateway v1.90.0\nnew: Envoy Gateway v1.92.0\n";
    assert_eq!(update(&user, "--dry-run").expect(0, &[new]).matches("new:").count(), 3);
    update(&user, "--dry-run --prereleases").expect(0, &["v1.91.0-rc.1", "v1.81.0"]);
    assert!(!user.path(OVERLAY).exists());
    update(&user, "").expect(0, &["added Envoy Gateway v1.90.0", "passed over Envoy Gateway v1.92.0"]);
    assert_eq!(catalog(&user)["envoyGateway"]["releases"]["v1.90.0"]["gatewayApi"], "v1.80.0");
}

#[test]
fn writing_the_projects_catalog_only_adds_lines() {
    let user = with_new_releases();
    let before = include_str!("../../catalog.yaml");
    fs::write(user.path("catalog.yaml"), before).unwrap();
    update(&user, "--write catalog.yaml").expect(0, &["added Envoy Gateway v1.90.0"]);
    let after = fs::read_to_string(user.path("catalog.yaml")).unwrap();
    let mut lines = after.lines();
    assert_eq!(before.lines().find(|old| !lines.any(|new| new == *old)), None, "{after}");
    assert!(after.split_once("v1.90.0").unwrap().1.contains("notRun: true") && !user.path(OVERLAY).exists());
    update(&user, "--write catalog.yaml").expect(0, &["up to date"]);
}

#[test]
fn one_bad_release_does_not_keep_the_others_out() {
    let user = with_new_releases();
    user.server.serve(CONTROLLERS, [page(&["v1.90.0", "v1.89.0"])]);
    user.server.serve(&install_path("v1.89.0"), [Reply::ok("{}")]);
    update(&user, "").expect(3, &["v1.89.0 was not added", "added Envoy Gateway v1.90.0"]);
}

#[test]
fn a_short_rate_limit_is_waited_out_and_a_long_one_is_named() {
    let user = with_new_releases();
    user.server.serve(BUNDLES, [Reply::status(429).header("Retry-After", 1), page(&["v1.80.0"])]);
    update(&user, "--dry-run").expect(0, &["v1.80.0"]);

    let spent = Reply::status(403).header("X-RateLimit-Remaining", 0).header("X-RateLimit-Reset", 4_102_444_800_u64);
    user.server.serve(CONTROLLERS, [spent]);
    let without_token = format!("versions update --api {}", user.server.url());
    user.run(&without_token).expect(3, &["rate limit is used up until 2100-01-01T00:00:00Z", "GITHUB_TOKEN"]);
    assert_eq!(user.server.heard(CONTROLLERS), 2);
    user.server.serve(CONTROLLERS, [Reply::status(401)]);
    update(&user, "").expect(3, &["401", "GITHUB_TOKEN is wrong"]);
}

#[test]
fn the_token_goes_to_the_api_and_nowhere_else() {
    let user = with_new_releases();
    let other = Server::start();
    other.serve("/linked", [page(&["v1.90.0"])]);
    other.serve("/moved", [page(&["v1.80.0"])]);
    user.server.serve(CONTROLLERS, [page(&[]).header("Link", format!("<{}/linked>; rel=\"next\"", other.url()))]);
    user.server.serve(BUNDLES, [Reply::status(301).header("Location", format!("{}/moved", other.url()))]);
    update(&user, "").expect(0, &["added Envoy Gateway v1.90.0"]);
    assert_eq!((user.server.heard(&format!("Bearer {TOKEN}")), user.server.heard("/repos/")), (2, 2));
    assert_eq!((other.heard("GET"), other.heard(TOKEN)), (2, 0));

    for list in [CONTROLLERS, BUNDLES] {
        other.serve(&format!("/api.github.com{list}"), [page(&[])]);
    }
    let mut mirrored = user.command(&format!("versions update --mirror {}", other.url()));
    Said::from(mirrored.env("GITHUB_TOKEN", TOKEN).output().unwrap()).expect(0, &["up to date"]);
    assert_eq!(other.heard(TOKEN), 0);
}

#[test]
fn a_pinned_release_that_the_catalog_lacks_is_taken_for_that_run_only() {
    let user = with_new_releases();
    let controller = "{apiVersion: apps/v1, kind: Deployment, spec: {template: {metadata: {labels: \
                      {control-plane: envoy-gateway}}, spec: {containers: [{image: 'envoyproxy/gateway:v1.90.0'}]}}}}";
    fs::write(user.path("pin.yaml"), controller).unwrap();
    let fetch = format!("cache fetch --provider kind {}", user.path("pin.yaml").display());
    user.run(&fetch).expect(0, &["v1.90.0"]);
    user.run(&format!("{fetch} --offline")).expect(0, &["v1.90.0"]);
    fs::write(user.path("settings.yaml"), "manifests: pin.yaml").unwrap();
    let from_settings = format!("cache fetch --provider kind --config {}", user.path("settings.yaml").display());
    user.run(&from_settings).expect(0, &["v1.90.0"]);
    fs::write(user.path("settings.yaml"), "manifests: made-later").unwrap();
    user.run(&format!("{from_settings} --envoy-gateway 1.7.1")).expect(0, &["made-later does not exist, so no charts"]);
    assert!(!user.path(OVERLAY).exists());
}
