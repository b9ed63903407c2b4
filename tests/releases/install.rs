//! gatelab's own release: packed by the release workflow's scripts, and installed by each of its consumers.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::server::Reply;
use super::{Said, User};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const VERSION: &str = env!("CARGO_PKG_VERSION");
const RELEASE: &str = concat!("/releases/download/v", env!("CARGO_PKG_VERSION"));
const ARCHIVE: &str = concat!("gatelab-v", env!("CARGO_PKG_VERSION"), "-linux-amd64.tar.gz");

fn shell(user: &User, script: &str) -> Said {
    let mut command = user.environment(Command::new("/bin/sh"));
    command.args(["-ec", script]).env("PATH", "/usr/bin:/bin").env("SERVER", user.server.url());
    command.env("GITHUB_ACTION_PATH", CHECKOUT).env("S", format!("{CHECKOUT}/scripts")).env("RELEASE", RELEASE);
    command.output().unwrap().into()
}

/// Serves a release. Its program is a script that runs the real one, which would take seconds to compress.
fn with_release() -> User {
    let user = User::new();
    fs::write(user.path("gatelab"), format!("#!/bin/sh\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_gatelab"))).unwrap();
    fs::set_permissions(user.path("gatelab"), fs::Permissions::from_mode(0o755)).unwrap();
    let publish = r#""$S/release/archive" ./gatelab linux-amd64 dist
                     echo another > dist/gatelab-v0-darwin-amd64.tar.gz
                     "$S/release/index" dist "$SERVER$RELEASE""#;
    shell(&user, publish).expect(0, &[]);
    for file in fs::read_dir(user.path("dist")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        // GitHub redirects every download to its storage.
        user.server.serve(&format!("{RELEASE}/{name}"), [Reply::status(302).header("Location", format!("/{name}"))]);
        user.server.serve(&format!("/{name}"), [Reply::ok(fs::read(file.path()).unwrap())]);
    }
    user
}

#[test]
fn the_published_script_installs_its_release_and_nothing_that_is_damaged() {
    let user = with_release();
    let install = r#"curl -fsSL "$SERVER$RELEASE/install.sh" | sh"#;
    shell(&user, install).expect(0, &[&format!("installed gatelab {VERSION} in"), ".local/bin to your PATH"]);
    shell(&user, ".local/bin/gatelab versions && rm .local/bin/gatelab").expect(0, &["Envoy Gateway"]);

    user.server.serve(&format!("/{ARCHIVE}"), [Reply::ok("something else")]);
    shell(&user, install).expect(1, &["wrong checksum"]);
    user.server.serve("/SHA256SUMS", [Reply::ok("")]);
    shell(&user, install).expect(1, &["no archive for linux-amd64"]);
    assert!(!user.path(".local/bin/gatelab").exists());
}

#[test]
fn the_action_takes_the_release_only_if_it_is_of_its_own_source() {
    let user = with_release();
    let download = r#"rm -rf temp; : > output
                      RELEASES=$SERVER/releases RUNNER_TEMP=$PWD/temp GITHUB_OUTPUT=$PWD/output "$S/action/download"
                      cat output"#;
    shell(&user, download).expect(0, &["installed=true"]);
    assert!(user.path("temp/gatelab/bin/gatelab").exists());

    user.server.serve(&format!("/{ARCHIVE}"), [Reply::ok("something else")]);
    shell(&user, download).expect(1, &["wrong checksum"]);
    for reply in [Reply::ok("another digest"), Reply::status(404)] {
        user.server.serve("/SOURCE_DIGEST", [reply]);
        assert!(!shell(&user, download).expect(0, &["is built here"]).contains("installed=true"));
    }
}

#[test]
fn binstalls_templates_name_the_archives_that_the_workflow_publishes() {
    let user = with_release();
    let manifest = include_str!("../../Cargo.toml").replace("{ version }", VERSION).replace("{ repo }", "$SERVER");
    let urls: Vec<_> = manifest.lines().filter_map(|line| line.split_once(".pkg-url = ")).collect();
    let workflow = include_str!("../../.github/workflows/release.yml");
    for (_, url) in &urls {
        let platform = url.split_once(&format!("gatelab-v{VERSION}-")).unwrap().1.trim_end_matches(".tar.gz\"");
        assert!(workflow.contains(&format!("platform: {platform},")), "{url}");
    }
    let (_, url) = urls.iter().find(|(target, _)| *target == "x86_64-unknown-linux-gnu").unwrap();
    shell(&user, &format!("curl -fsSL {url} | tar -tzf - gatelab")).expect(0, &["gatelab"]);
}
