//! Starting gatelab again as a sandbox's supervisor, or as one of its helpers.

use std::ffi::OsString;
use std::fs::File;
use std::process::{ExitCode, Stdio};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::folder::{Folder, Ports};
use super::{node, supervisor};
use crate::model::error::{Context, Error, Result};

const SUPERVISE: &str = "__supervise";
const TRY_NAMESPACES: &str = "__try-namespaces";
pub const JAIL: &str = "__jail";
const SUPERVISOR: &str = "supervisor";

/// Runs the internal command that this process was started for, if any. A new user namespace needs a process with a
/// single thread, so call this before anything else.
pub fn run_internal_command() -> Option<ExitCode> {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let (command, rest) = arguments.split_first()?;
    let result = match (command.to_str()?, rest) {
        (SUPERVISE, [folder]) => supervisor::main(Folder(folder.into())),
        (TRY_NAMESPACES, []) => node::enter_namespaces(),
        (JAIL, [root, program, arguments @ ..]) => node::enter_jail(root.as_ref(), program.as_ref(), arguments),
        _ => return None,
    };
    if let Err(error) = result {
        eprintln!("{error}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

fn own_program() -> Result<Command> {
    Ok(Command::new(std::env::current_exe().or_environment("cannot find gatelab's own program")?))
}

/// Says whether this machine allows the namespaces that a local controller needs, and if not, what to do.
pub async fn check_namespaces() -> Result<()> {
    let output = own_program()?.arg(TRY_NAMESPACES).output().await.or_environment("cannot start gatelab again")?;
    if output.status.success() {
        Ok(())
    } else {
        Err(Error::environment(String::from_utf8_lossy(&output.stderr).trim()))
    }
}

/// The supervisor ends when its standard input closes, unless it was told to stay. So it ends however gatelab does.
pub struct Supervisor(Child);

impl Supervisor {
    pub fn spawn(folder: &Folder) -> Result<Self> {
        let log = File::create(folder.log_path(SUPERVISOR)).or_environment("cannot make the supervisor's log")?;
        let mut command = own_program()?;
        command.arg(SUPERVISE).arg(&folder.0).current_dir(&folder.0);
        // In a process group of its own, it does not receive the Ctrl-C that is meant for gatelab.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).process_group(0);
        Ok(Self(command.spawn().or_environment("cannot start the sandbox's supervisor")?))
    }

    pub async fn ports(&mut self, folder: &Folder) -> Result<Ports> {
        let mut line = String::new();
        if let Some(output) = self.0.stdout.take() {
            BufReader::new(output).read_line(&mut line).await.or_environment("cannot read the supervisor's output")?;
        }
        if line.is_empty() {
            self.0.wait().await.or_environment("cannot wait for the supervisor")?;
            return Err(why_gone(folder));
        }
        folder.read_json("ports.json")
    }

    pub async fn let_live(mut self) -> Result<()> {
        match self.0.stdin.take() {
            Some(mut input) => input.write_all(b"stay\n").await.or_environment("the sandbox's supervisor is gone"),
            None => Ok(()),
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        drop(self.0.stdin.take());
        self.0.wait().await.map(drop).or_environment("cannot wait for the supervisor")
    }
}

pub fn why_gone(folder: &Folder) -> Error {
    match folder.log(SUPERVISOR).trim() {
        "" => Error::environment("the sandbox's supervisor was killed, and its processes with it"),
        log => Error::environment(log),
    }
}
