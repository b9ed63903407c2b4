//! Ends child processes however gatelab ends, even by `kill -9`.
//!
//! Each child gets a mark in its environment, which the processes that it starts inherit. A second gatelab process, the
//! reaper, waits for its standard input to close, which the kernel does when the first one ends. It then kills every
//! process that has the mark. A process group would be simpler, but a command in a group of its own cannot ask for a
//! passphrase on the terminal.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitCode, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use tokio::process::Command;
use uuid::Uuid;

use super::scratch::remove_abandoned_scratch;
use crate::model::error::{Context, Result};

const REAP: &str = "__reap";
const VARIABLE: &str = "GATELAB_JOB";

/// How the marks of this process's children begin.
static RUN: LazyLock<String> = LazyLock::new(|| Uuid::new_v4().simple().to_string());
static REAPER: Mutex<Option<Child>> = Mutex::new(None);

/// One command and the processes that it starts. Dropping it before `finish` kills them.
pub struct Job {
    mark: Option<String>,
}

impl Job {
    pub fn mark(command: &mut Command) -> Result<Self> {
        start_reaper().or_environment("cannot start gatelab again")?;
        let mark = format!("{}-{}", *RUN, Uuid::new_v4().simple());
        command.env(VARIABLE, &mark);
        Ok(Self { mark: Some(mark) })
    }

    /// The command has ended by itself. What it left in the background ends with gatelab.
    pub fn finish(mut self) {
        self.mark = None;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(mark) = &self.mark {
            kill_marked(mark);
        }
    }
}

fn start_reaper() -> io::Result<()> {
    let mut reaper = REAPER.lock().unwrap_or_else(PoisonError::into_inner);
    if reaper.is_none() {
        let mut command = std::process::Command::new(std::env::current_exe()?);
        // In a group of its own, it outlives a signal that is sent to all of gatelab's group.
        command.args([REAP, &RUN]).process_group(0).env_remove(VARIABLE);
        *reaper = Some(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    }
    Ok(())
}

/// Has the reaper do its work now, so that no process is left when gatelab returns.
pub fn dismiss_reaper() {
    if let Some(mut reaper) = REAPER.lock().unwrap_or_else(PoisonError::into_inner).take() {
        // Waiting closes its standard input. If that fails, gatelab's own end will.
        let _ = reaper.wait();
    }
}

/// Does the reaper's work, if this process was started for that.
pub fn run_reaper_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next()? != REAP {
        return None;
    }
    let mark = arguments.next()?;
    // Whatever ends the reading, gatelab is gone.
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    kill_marked(mark.to_str().filter(|mark| !mark.is_empty())?);
    remove_abandoned_scratch();
    Some(ExitCode::SUCCESS)
}

/// Kills the processes whose mark begins with `mark`, until none is left that could have started another.
fn kill_marked(mark: &str) {
    let entry = format!("{VARIABLE}={mark}");
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    let mut killed = Vec::new();
    loop {
        let Ok(mut system) = System::new() else { return };
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let known = killed.len();
        for (id, process) in system.processes() {
            let is_marked = process.environ().iter().any(|own| own.as_encoded_bytes().starts_with(entry.as_bytes()));
            if is_marked && process.status() != ProcessStatus::Zombie && !killed.contains(id) {
                process.kill();
                killed.push(*id);
            }
        }
        if killed.len() == known {
            return;
        }
    }
}
