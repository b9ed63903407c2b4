//! What a download does when the way to the server is not smooth.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::server::{Fault, Reply, Server};
use super::upstream::{self, FETCH, bundle, install, install_path, kind_path, program};
use super::{Said, User};

fn fetch_for(provider: &str) -> String {
    format!("{FETCH} --provider {provider}")
}

fn corrupt(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes[100_000] ^= 1;
    bytes
}

#[test]
#[cfg(target_os = "linux")]
fn a_fetched_stack_holds_programs_that_anyone_can_run_and_needs_no_server_again() {
    let user = User::new();
    user.run(&fetch_for("local")).expect(0, &["kube-apiserver v1.34.1", "envoy v1.37.1"]);
    for (name, version) in
        [("etcd", "v1.34.1"), ("kubectl", "v1.34.1"), ("envoy-gateway", "v1.7.1"), ("envoy", "v1.37.1")]
    {
        let path = user.path(&format!("cache/programs/{name}/{version}/{name}"));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o755);
        assert_eq!(std::process::Command::new(path).output().unwrap().stdout, format!("{name}\n").as_bytes());
    }
    assert_eq!(user.server.heard(&upstream::envtest_path()), 1);

    let requests = user.server.heard("GET");
    user.run(&fetch_for("local")).expect(0, &[]);
    user.run(&fetch_for("local --offline")).expect(0, &[]);
    assert_eq!(user.server.heard("GET"), requests);
}

#[test]
fn offline_asks_no_server_and_names_what_is_missing() {
    let user = User::new();
    user.run(&fetch_for("kind --offline")).expect(3, &["install.yaml is not in the cache", "offline"]);
    assert_eq!(user.server.heard("GET"), 0);
}

#[test]
fn a_redirect_to_another_server_is_followed_without_the_mirrors_password() {
    let user = User::new();
    let assets = Server::start();
    assets.serve("/asset", [Reply::ok(program("kind"))]);
    user.server.serve(&kind_path(), [Reply::status(302).header("Location", format!("{}/asset", assets.url()))]);
    let mirror = user.server.url().replace("//", "//me:hunter2@");
    let said = user.run(&fetch_for(&format!("kind -vv --mirror {mirror}"))).expect(0, &["kind/v0.31.0/kind"]);
    assert!(!said.contains("hunter2"), "{said}");
    assert_eq!((assets.heard("/asset"), assets.heard("authorization")), (1, 0));
    assert_eq!(user.server.heard("authorization"), user.server.heard("GET"));
}

#[test]
fn a_passing_fault_is_tried_again() {
    let user = User::new();
    let good = Reply::ok(program("kind"));
    user.server.serve(&kind_path(), [Reply::status(503), good.clone().with(Fault::Close), good]);
    user.run(&fetch_for("kind")).expect(0, &[]);
    assert_eq!(fs::read(user.path("cache/programs/kind/v0.31.0/kind")).unwrap(), program("kind"));
}

#[test]
fn a_lasting_fault_is_named_and_stores_nothing() {
    let good = Reply::ok(program("kind"));
    for (reply, cause) in [
        (good.clone().with(Fault::Close), "truncated at 100011 of 200022 bytes"),
        (good.with(Fault::Stall), "stalled"),
        (Reply::ok(corrupt(program("kind"))), "wrong checksum"),
        (Reply::status(404), "404 Not Found"),
        (Reply::status(302).header("Location", kind_path()), "too many redirects"),
    ] {
        let user = User::new();
        user.server.serve(&kind_path(), [reply]);
        user.run(&fetch_for("kind --download-timeout 1s")).expect(3, &[cause, &kind_path()]);
        assert_eq!(user.cached("programs").len() + user.cached("partial").len(), 0, "{cause}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn each_kind_of_checksum_catches_one_changed_bit() {
    for (path, bytes, cause, name) in [
        (upstream::envtest_path(), upstream::envtest(), "its SHA-512 is", "etcd"),
        (upstream::controller_path(), upstream::controller(), "corrupt archive", "envoy-gateway"),
        (upstream::envoy_path(), program("envoy"), "its SHA-256 is", "envoy"),
    ] {
        let user = User::new();
        user.server.serve(&path, [Reply::ok(corrupt(bytes))]);
        user.run(&fetch_for("local")).expect(3, &[cause, &path]);
        assert!(user.cached(&format!("programs/{name}")).is_empty());
    }
}

#[test]
fn a_pinned_manifest_must_be_the_published_one() {
    let user = User::new();
    user.server.serve(&install_path("v1.9.0"), [Reply::ok(install("v1.9.0", "v1.6.1"))]);
    user.run("cache fetch --envoy-gateway 1.9.0 --gateway-api 1.4.1").expect(3, &["wrong checksum", "a83dea73"]);
    assert!(user.cached("manifests/envoy-gateway").is_empty());
}

#[test]
fn a_manifest_with_no_pin_must_at_least_be_what_it_claims() {
    for (body, cause) in [
        ("<html>Sign in to this network</html>".to_string(), "it has no Deployment"),
        (install("v1.7.1", "v1.4.1")[..200].into(), "it is corrupt"),
        (install("v1.7.0", "v1.4.1"), "envoyproxy/gateway:v1.7.0"),
    ] {
        let user = User::new();
        user.server.serve(&install_path("v1.7.1"), [Reply::ok(body)]);
        user.run(&fetch_for("kind")).expect(3, &["is not Envoy Gateway v1.7.1", cause]);
        assert!(user.cached("manifests/envoy-gateway").is_empty());
    }
}

#[test]
fn runs_at_once_on_an_empty_cache_share_each_download() {
    let user = User::new();
    user.server.serve(&install_path("v1.7.1"), [Reply::ok(install("v1.7.1", "v1.4.1")).with(Fault::Pause)]);
    user.server.serve(&kind_path(), [Reply::ok(program("kind")).with(Fault::Pause)]);
    for run in [(); 3].map(|()| user.command(&fetch_for("kind")).spawn().unwrap()) {
        Said::from(run.wait_with_output().unwrap()).expect(0, &["kind/v0.31.0/kind"]);
    }
    assert_eq!(user.server.heard(&install_path("v1.7.1")), 1);
    assert_eq!(user.server.heard(&format!("{} ", kind_path())), 1);
    assert_eq!(fs::read(user.path("cache/programs/kind/v0.31.0/kind")).unwrap(), program("kind"));
}

#[test]
fn a_signal_in_a_download_leaves_nothing_in_the_next_runs_way() {
    for (signal, code) in [(Signal::SIGINT, Some(130)), (Signal::SIGTERM, Some(130)), (Signal::SIGKILL, None)] {
        let user = User::new();
        user.server.serve(&kind_path(), [Reply::ok(program("kind")).with(Fault::Stall), Reply::ok(program("kind"))]);
        let mut run = user.command(&fetch_for("kind")).spawn().unwrap();
        user.server.wait_to_hear(&format!("{} ", kind_path()));
        kill(Pid::from_raw(run.id().try_into().unwrap()), signal).unwrap();
        assert_eq!(run.wait().unwrap().code(), code);
        assert_eq!(user.cached("programs").len(), 0);
        assert_eq!(user.cached("partial").is_empty(), code.is_some());
        user.run(&fetch_for("kind")).expect(0, &[]);
    }
}

#[test]
fn an_unreleased_bundle_is_checked_and_a_url_is_asked_each_time() {
    let user = User::new();
    fs::write(user.path("next.yaml"), bundle("v0.0.0-dev", "standard")).unwrap();
    fs::write(user.path("routes.yaml"), "kind: HTTPRoute\n").unwrap();
    user.run(&fetch_for("kind --gateway-api next.yaml")).expect(0, &["next.yaml"]);
    user.run(&fetch_for("kind --gateway-api routes.yaml")).expect(2, &["routes.yaml is not a Gateway API bundle"]);
    user.run(&fetch_for("kind --gateway-api gone.yaml")).expect(2, &["gone.yaml"]);

    user.server.serve("/nightly", [Reply::ok(bundle("v0.0.0-dev", "standard"))]);
    for flags in ["", "", "--offline"] {
        user.run(&fetch_for(&format!("kind --gateway-api {}/nightly {flags}", user.server.url()))).expect(0, &[]);
    }
    assert_eq!(user.server.heard("/nightly"), 2);
}
