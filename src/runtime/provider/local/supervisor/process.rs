//! Starting the sandbox's programs.

use std::fs::File;
use std::process::ExitStatus;

use tokio::process::{Child, Command};

use crate::model::error::{Context, Result};
use crate::runtime::provider::local::folder::Folder;

/// A sandbox's Go programs run for only minutes, so they use more memory and spend less time on garbage collection.
pub const GO_TUNING: [(&str, &str); 2] = [("GOGC", "400"), ("GOMEMLIMIT", "1500MiB")];

/// Starts `command` with its output added to the log of this name.
pub fn spawn(mut command: Command, folder: &Folder, name: &str) -> Result<Child> {
    let doing = format!("cannot start {name}");
    let log = File::options().create(true).append(true).open(folder.log_path(name)).or_environment(&doing)?;
    command.stdout(log.try_clone().or_environment(&doing)?).stderr(log).kill_on_drop(true);
    command.spawn().or_environment(doing)
}

pub fn describe(exit: std::io::Result<ExitStatus>) -> String {
    exit.map_or_else(|error| error.to_string(), |status| status.to_string())
}
