//! Container engines that kind cannot use, and pulls. The engine is a server on the loopback, and `docker` a script.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::User;
use super::server::Reply;
use super::upstream::FETCH;

const STACK: &str = "--envoy-gateway 1.7.1 --kubernetes 1.34.3";

fn with_docker(user: &User, script: &str) {
    fs::create_dir_all(user.path("bin")).unwrap();
    fs::write(user.path("bin/docker"), format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(user.path("bin/docker"), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Has the user's server answer as an engine, and returns its address.
fn serve_engine(user: &User, component: &str) -> String {
    let version = json!({"ApiVersion": "1.41", "Components": [{"Name": component, "Version": "5"}]});
    for path in ["/version", "/v1.41/version"] {
        user.server.serve(path, [Reply::ok(version.to_string())]);
    }
    let facts = json!({"Architecture": std::env::consts::ARCH, "OSType": "linux"});
    for path in ["/info", "/v1.41/info"] {
        user.server.serve(path, [Reply::ok(facts.to_string())]);
    }
    user.server.url().replace("http://", "")
}

#[track_caller]
fn is_named_and_passed_over(user: &User, cause: &str) {
    user.run(&format!("doctor --provider kind {STACK}")).expect(3, &["problem", cause, "--provider local"]);
    user.run(&format!("up --provider kind {STACK}")).expect(3, &[cause]);
    // Offline and with an empty cache, the local provider stops at its first program.
    user.run(&format!("up --offline {STACK}")).expect(3, &["provider: local, as", cause, "etcd v1.34.3 is missing"]);
}

#[test]
fn podman_is_named_and_passed_over_behind_a_socket_and_behind_the_docker_program() {
    let user = User::new();
    with_docker(&user, &format!("echo tcp://{}", serve_engine(&user, "Podman Engine")));
    is_named_and_passed_over(&user, "is Podman");
    with_docker(&user, r#"[ "$1" = --version ] && echo podman version 5.4.2"#);
    is_named_and_passed_over(&user, "Podman in place of Docker");
}

#[test]
fn a_remote_engine_is_named_and_passed_over_without_being_asked() {
    let user = User::new();
    with_docker(&user, &format!("echo ssh://me@{}", serve_engine(&user, "Engine")));
    is_named_and_passed_over(&user, "is remote");
    assert_eq!(user.server.heard("/version"), 0);
}

#[test]
fn a_pull_is_announced_and_tried_three_times() {
    let user = User::new();
    let engine = serve_engine(&user, "Engine");
    let pull = r#"case $5 in */gateway:*) echo >> tries; echo "toomanyrequests" >&2; exit 1;; esac"#;
    with_docker(&user, &format!(r#"[ "$1" = context ] && echo tcp://{engine} && exit; {pull}"#));
    let said = ["pulling docker.io/envoyproxy/gateway:v1.7.1", "toomanyrequests"];
    user.run(&format!("{FETCH} --provider kind")).expect(3, &said);
    assert_eq!(fs::read_to_string(user.path("tries")).unwrap().lines().count(), 3);
}
