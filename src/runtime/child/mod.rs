//! Runs the programs that read a repository: helm, kubectl, git and the commands of `--render`.
//!
//! What they read may be a stranger's, so each has a limit on memory and output, and ends when gatelab does.

mod reaper;
mod scratch;

use std::ffi::OsStr;
use std::process::{ExitStatus, Stdio};

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use crate::model::error::{Context, Error, Result};
use reaper::Job;
pub use reaper::{dismiss_reaper, run_reaper_if_asked};
pub use scratch::{Scratch, remove_abandoned_scratch};

/// For one process. The largest public charts take Helm a few hundred MiB.
const MEMORY_LIMIT_GIB: u64 = 2;
/// For each of standard output and standard error.
const OUTPUT_LIMIT: u64 = 64 << 20;

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// A command that runs `program` under the memory limit. Add its arguments, and pass it to `run`.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    // Go and Java reserve far more address space than they use, so the limit is on data. Setting it fails only where
    // a lower one is in force already.
    let script = format!("ulimit -d {} 2> /dev/null; exec \"$0\" \"$@\"", MEMORY_LIMIT_GIB << 20);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script]).arg(program);
    command
}

/// Runs a command to its end. Dropping the future ends it, along with every process that it started.
pub async fn run(command: &mut Command, name: &str) -> Result<Finished> {
    let running = format!("cannot run {name}");
    let job = Job::mark(command)?;
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().or_environment(&running)?;
    let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(Error::environment(running));
    };
    let (stdout, stderr) = tokio::try_join!(read_limited(stdout, name), read_limited(stderr, name))?;
    let status = child.wait().await.or_environment(&running)?;
    job.finish();
    let stderr = String::from_utf8_lossy(&stderr).into_owned();
    // This is how Go's runtime, and so helm and kubectl, report a failed allocation.
    let is_out_of_memory = |line: &str| line.starts_with("fatal error:") && line.contains("memory");
    if !status.success() && stderr.lines().any(is_out_of_memory) {
        return Err(Error::input(format!("{name} needed more than the limit of {MEMORY_LIMIT_GIB} GiB of memory")));
    }
    Ok(Finished { status, stdout, stderr })
}

async fn read_limited(stream: impl AsyncRead + Unpin, name: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = stream.take(OUTPUT_LIMIT + 1).read_to_end(&mut bytes).await;
    if read.or_environment(format_args!("cannot read the output of {name}"))? as u64 > OUTPUT_LIMIT {
        return Err(Error::input(format!("{name} printed more than the limit of {} MiB", OUTPUT_LIMIT >> 20)));
    }
    Ok(bytes)
}
