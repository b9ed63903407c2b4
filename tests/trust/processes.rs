//! The programs that read a repository have limits, and nothing is left of them however gatelab ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::{Checkout, route};
use crate::common::{Ran, eventually};

/// The names of the processes that work in or below a folder.
fn working_in(folder: &Path) -> Vec<String> {
    let name = |process: fs::DirEntry| {
        fs::read_link(process.path().join("cwd")).ok().filter(|cwd| cwd.starts_with(folder))?;
        Some(fs::read_to_string(process.path().join("comm")).ok()?.trim().to_owned())
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(name).collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path()).collect()
}

/// Kills gatelab once `program` runs, and waits until nothing is left of it.
fn kill_while_it_runs(checkout: &Checkout, line: &str, program: &str) {
    let (home, temporary) = (checkout.lab.path(""), checkout.lab.path("tmp"));
    fs::create_dir_all(&temporary).unwrap();
    let mut gatelab = checkout.command(line).env("TMPDIR", &temporary).stderr(Stdio::null()).spawn().unwrap();
    eventually("the program runs", || working_in(&home).iter().any(|name| name == program));
    let folders = entries(&temporary);
    assert!(!folders.is_empty());
    assert!(folders.iter().all(|folder| folder.metadata().unwrap().permissions().mode() & 0o777 == 0o700));
    gatelab.kill().unwrap();
    gatelab.wait().unwrap();
    eventually("nothing is left", || working_in(&home).is_empty() && entries(&temporary).is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn helm_and_its_files_go_when_gatelab_is_killed() {
    let Some(checkout) = Checkout::with_programs() else { return };
    checkout.chart("slow", "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}").commit();
    kill_while_it_runs(&checkout, "diff --base main slow", "helm");
}

#[test]
#[cfg(target_os = "linux")]
fn all_that_a_render_command_started_goes_when_gatelab_is_killed() {
    let checkout = Checkout::new();
    checkout.write("shop.yaml", route("shop")).commit();
    kill_while_it_runs(&checkout, "diff --base main --render '(setsid sleep 600 &); sleep 600 | tail'", "tail");
}

#[test]
fn the_next_run_removes_the_folders_of_one_that_was_killed_with_its_reaper() {
    let checkout = Checkout::new();
    let left = checkout.lab.write("tmp/gatelab-scratch-left/values.yaml", "password: a");
    Ran::from(checkout.command("list").env("TMPDIR", checkout.lab.path("tmp")).output().unwrap()).exits(0);
    assert!(!left.parent().unwrap().exists());
}

#[test]
fn a_program_has_a_limit_on_its_output() {
    for command in ["yes", "yes >&2"] {
        Checkout::new().run(&format!("render --render '{command}'")).exits(2).says("more than the limit of 64 MiB");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_has_a_limit_on_its_memory() {
    let Some(checkout) = Checkout::with_programs() else { return };
    checkout.run("render --render 'ulimit -d >&2'").says("2097152");
    checkout.chart("large", &format!("{}# {{{{ repeat 3000000000 \"x\" | len }}}}\n", route("shop")));
    checkout.run("render large").exits(2).says("helm needed more than the limit of 2 GiB of memory");
}
