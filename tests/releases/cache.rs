//! What the cache does with what it holds.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::User;
use super::upstream::{FETCH, program};

const KIND: &str = "cache/programs/kind/v0.31.0/kind";
const INSTALL: &str = "cache/manifests/envoy-gateway/v1.7.1/install.yaml";

fn with_a_filled_cache() -> (User, String) {
    let user = User::new();
    let fetch = format!("{FETCH} --provider kind");
    user.run(&fetch).expect(0, &[]);
    (user, fetch)
}

#[test]
fn a_damaged_entry_is_named_offline_and_fetched_again_online() {
    let (user, fetch) = with_a_filled_cache();
    for entry in [KIND, INSTALL] {
        let good = fs::read(user.path(entry)).unwrap();
        for damaged in [good[..good.len() / 2].to_vec(), good.to_ascii_uppercase()] {
            fs::write(user.path(entry), damaged).unwrap();
            user.run(&format!("{fetch} --offline")).expect(3, &[&format!("{entry} is damaged")]);
            user.run("cache list").expect(0, &["damaged"]);
            user.run(&fetch).expect(0, &[]);
            assert_eq!(fs::read(user.path(entry)).unwrap(), good);
        }
        fs::write(user.path(&format!("{entry}.seal")), "{").unwrap();
        user.run(&format!("{fetch} --offline")).expect(3, &[&format!("{entry} is damaged")]);
        user.run(&fetch).expect(0, &[]);
    }
}

#[test]
fn a_program_from_a_mirror_serves_only_runs_that_name_that_mirror() {
    let (user, fetch) = with_a_filled_cache();
    let mirror = user.server.url();
    user.run("cache list").expect(0, &[&format!("ago from {mirror}")]);
    let offline = |mirror: &str| {
        super::Said::from(user.command(&format!("{fetch} --offline")).env("GATELAB_MIRROR", mirror).output().unwrap())
    };
    offline(&mirror).expect(0, &[]);
    for other in ["", "http://127.0.0.1:1/other"] {
        offline(other).expect(3, &[&format!("came from the mirror {mirror}"), "name that mirror"]);
    }

    // This is the seal of a release that did not record the source.
    let path = user.path(&format!("{KIND}.seal"));
    let mut seal: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    seal["origin"] = "downloaded".into();
    fs::write(&path, seal.to_string()).unwrap();
    offline(&mirror).expect(3, &["programs/kind/v0.31.0/kind came from a source that was not recorded"]);
    user.run(&fetch).expect(0, &[]);
    offline(&mirror).expect(0, &[]);
}

#[test]
fn a_warm_start_reads_no_program_and_prune_reads_them_all() {
    let (user, fetch) = with_a_filled_cache();
    let stored = fs::metadata(user.path(KIND)).unwrap().modified().unwrap();
    fs::write(user.path(KIND), program("KIND")).unwrap();
    fs::File::open(user.path(KIND)).unwrap().set_modified(stored).unwrap();
    user.run(&format!("{fetch} --offline")).expect(0, &[]);
    user.run("cache prune --older-than 30d").expect(0, &["kind (damaged)"]);
    assert!(!user.path(KIND).exists() && user.path(INSTALL).exists());
}

#[test]
fn a_copy_of_the_cache_that_lost_its_times_and_modes_still_serves() {
    let (user, fetch) = with_a_filled_cache();
    fs::remove_file(user.path(KIND)).unwrap();
    fs::write(user.path(KIND), program("kind")).unwrap();
    user.run(&format!("{fetch} --offline")).expect(0, &[]);
    assert_eq!(fs::metadata(user.path(KIND)).unwrap().mode() & 0o777, 0o755);
}

#[test]
fn adding_copies_a_program_once_and_again_when_it_changes() {
    let user = User::new();
    fs::write(user.path("built"), "first").unwrap();
    user.run("cache add kind 0.31.0 built").expect(0, &["added kind v0.31.0"]);
    let inode = fs::metadata(user.path(KIND)).unwrap().ino();
    user.run("cache add kind 0.31.0 built").expect(0, &["already"]);
    assert_eq!(fs::metadata(user.path(KIND)).unwrap().ino(), inode);

    fs::write(user.path("built"), "the second").unwrap();
    user.run("cache add kind 0.31.0 built").expect(0, &["added"]);
    assert_eq!(fs::read(user.path(KIND)).unwrap(), b"the second");
    user.run("cache add kind 0.31.0 gone").expect(2, &["cannot read gone"]);
    user.run("cache add kind 0.31 built").expect(2, &["not a whole version"]);
}

#[test]
#[cfg(target_os = "linux")]
fn offline_a_near_patch_stands_in_for_anything_but_the_controller() {
    let (user, _) = with_a_filled_cache();
    fs::write(user.path("built"), "a program").unwrap();
    for added in
        ["etcd 1.34.2", "kube-apiserver 1.34.3", "envoy 1.37.0", "envoy 1.37.5", "envoy 1.38.1", "envoy-gateway 1.7.0"]
    {
        user.run(&format!("cache add {added} built")).expect(0, &[]);
    }
    let fetch = format!("{FETCH} --provider local --offline");
    user.run(&fetch).expect(3, &["envoy-gateway v1.7.1 is missing", "gatelab cache add envoy-gateway v1.7.1 FILE"]);
    user.run("cache add envoy-gateway 1.7.1 built").expect(0, &[]);
    user.run(&fetch).expect(0, &["etcd v1.34.2", "kube-apiserver v1.34.3", "envoy v1.37.0"]);
}

#[test]
fn prune_keeps_only_what_cannot_be_had_again() {
    let (user, _) = with_a_filled_cache();
    fs::write(user.path("built"), "a program").unwrap();
    user.run("cache add envoy-gateway 1.7.1 built").expect(0, &[]);
    fs::create_dir_all(user.path("cache/snapshots/one/member")).unwrap();
    fs::write(user.path("cache/snapshots/one/member/db"), [0; 2048]).unwrap();
    user.run("cache list").expect(0, &["snapshots/one", "2.00 KiB  saved", "programs/kind/v0.31.0/kind"]);

    user.run("cache prune").expect(0, &["removed snapshots/one", "kept 1"]);
    assert_eq!(user.cached("snapshots").len() + user.cached("manifests").len() + user.cached("programs/kind").len(), 0);
    assert!(user.path("cache/programs/envoy-gateway/v1.7.1/envoy-gateway").exists());
    user.run("cache prune --all").expect(0, &[]);
    assert_eq!(user.cached("programs").len(), 0);
}

/// Runs gatelab after `mounting`, in a mount namespace of its own.
#[cfg(target_os = "linux")]
fn run_after(user: &User, mounting: &str, line: &str) -> super::Said {
    let mut command = user.environment(std::process::Command::new("unshare"));
    let script = format!("{mounting} && PATH=$HOME/bin exec \"$0\" {line}");
    command.env("PATH", "/usr/bin:/bin").args(["-Urm", "sh", "-c", &script, env!("CARGO_BIN_EXE_gatelab")]);
    command.output().unwrap().into()
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_named() {
    let small = "mkdir cache && mount -t tmpfs -o size=64k none cache";
    run_after(&User::new(), small, &format!("{FETCH} --provider kind")).expect(3, &["No space left", "cache"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_read_only_cache_serves_what_it_holds_and_is_named_for_what_it_lacks() {
    let (user, fetch) = with_a_filled_cache();
    let read_only = "mount --bind -o ro cache cache";
    run_after(&user, read_only, &format!("{fetch} --offline")).expect(0, &["kind/v0.31.0/kind"]);
    fs::remove_file(user.path(INSTALL)).unwrap();
    run_after(&user, read_only, &fetch).expect(0, &["kind/v0.31.0/kind"]);
    fs::remove_file(user.path(KIND)).unwrap();
    run_after(&user, read_only, &fetch).expect(3, &["cannot write to the cache", "GATELAB_CACHE"]);
}
