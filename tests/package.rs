//! An installed gatelab has no checkout, so the package has to hold all that is built into it. `./dev installs` does the
//! whole installation, which takes two release builds.

use std::process::Command;

use crate::common::{Ran, project};

#[test]
fn the_package_holds_every_file_that_is_built_in() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["package", "--list", "--locked", "--offline", "--allow-dirty"]).current_dir(project(""));
    let listed = Ran::from(cargo.output().unwrap());
    let listed: Vec<&str> = listed.exits(0).stdout.lines().collect();
    for root in ["src", "scenarios", "fixtures", "kind-config", "templates", "catalog.yaml", "build.rs", "Cargo.lock"] {
        for file in walkdir::WalkDir::new(project(root)).into_iter().map(Result::unwrap) {
            let name = file.path().strip_prefix(project("")).unwrap().to_str().unwrap();
            assert!(file.file_type().is_dir() || listed.contains(&name), "cargo package leaves out {name}");
        }
    }
}
