//! Runs `kind create cluster`, and can end it at any point.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, Command};

use super::config::Config;
use crate::model::error::{Context, Error, Result};
use crate::runtime::provider::log_end;

/// A running `kind create cluster`.
pub struct Creation {
    child: Child,
    lines: Lines<BufReader<ChildStderr>>,
    printed: String,
    config_name: String,
}

impl Creation {
    pub fn start(kind: &Path, name: &str, kubeconfig: &Path, config: &Config, image: Option<&str>) -> Result<Self> {
        let file = kubeconfig.with_file_name("kind.yaml");
        std::fs::write(&file, &config.text).or_environment(format!("cannot write {}", file.display()))?;
        let mut command = command(kind);
        command
            .args(["create", "cluster", "--name", name])
            .arg("--config")
            .arg(file)
            .arg("--kubeconfig")
            .arg(kubeconfig);
        if let Some(image) = image {
            command.args(["--image", image]);
        }
        // gatelab removes the nodes itself, whichever way the creation ends.
        command.arg("--retain");
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().or_environment(format!("cannot run {}", kind.display()))?;
        let lines = BufReader::new(child.stderr.take().expect("it is piped")).lines();
        Ok(Self { child, lines, printed: String::new(), config_name: config.name.clone() })
    }

    /// Returns once the nodes have booted. A command run in one before that would break its cgroups.
    pub async fn nodes_booted(&mut self) -> Result<()> {
        self.reaches("Writing configuration").await
    }

    /// From here on kind no longer restarts a node's containerd.
    pub async fn nodes_configured(&mut self) -> Result<()> {
        self.reaches("Starting control-plane").await
    }

    /// On a single node the API server can be used from here on, since kind does the rest with kubectl.
    pub async fn control_plane_started(&mut self) -> Result<()> {
        self.reaches("Installing CNI").await
    }

    async fn reaches(&mut self, step: &str) -> Result<()> {
        while let Some(line) = self.next_line().await {
            if line.contains(step) {
                return Ok(());
            }
        }
        self.finished().await
    }

    pub async fn finished(&mut self) -> Result<()> {
        while self.next_line().await.is_some() {}
        if self.child.wait().await.or_environment("cannot wait for kind")?.success() {
            return Ok(());
        }
        let cause = self.printed.split_once("ERROR: ").map_or(self.printed.as_str(), |(_, cause)| cause).trim();
        // kind reads and validates its configuration before it announces the cluster.
        if !self.printed.contains("Creating cluster") && !cause.contains("docker") {
            return Err(Error::input(format!("kind refuses the configuration {}: {cause}", self.config_name)));
        }
        let (summary, output) = cause.split_once('\n').unwrap_or((cause, ""));
        Err(Error::environment(format!("kind could not create the cluster: {summary}\n{}", log_end(output)).trim())
            .help("`gatelab doctor` checks the usual causes"))
    }

    async fn next_line(&mut self) -> Option<String> {
        let line = self.lines.next_line().await.ok()??;
        tracing::debug!("kind: {line}");
        self.printed += &format!("{line}\n");
        Some(line)
    }

    /// Ends kind, and returns the docker commands that it leaves running, if it was still at work.
    pub async fn abort(mut self) -> Option<Helpers> {
        let group = Pid::from_raw(self.child.id()?.cast_signed());
        // This fails only if kind has ended by itself in the meantime.
        let _ = self.child.kill().await;
        Some(Helpers { group, since: Instant::now() })
    }
}

/// kind itself writes a cluster's kubeconfig only at its very end.
pub async fn early_kubeconfig(kind: &Path, name: &str) -> Result<NamedTempFile> {
    let doing = "cannot get the kubeconfig from kind";
    let file = NamedTempFile::new().or_environment(doing)?;
    let mut command = command(kind);
    command
        .args(["get", "kubeconfig", "--name", name])
        .stdout(file.reopen().or_environment(doing)?)
        .stderr(Stdio::null());
    if command.status().await.or_environment(doing)?.success() { Ok(file) } else { Err(Error::environment(doing)) }
}

fn command(kind: &Path) -> Command {
    let mut command = Command::new(kind);
    // Otherwise kind may pick Podman, whose containers the engine would not show.
    command.env("KIND_EXPERIMENTAL_PROVIDER", "docker").stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    command
}

/// The docker commands of a kind that was ended. They are left to finish, because the engine would go on making a
/// node whose `docker run` was killed, and show it only afterwards.
pub struct Helpers {
    group: Pid,
    since: Instant,
}

impl Helpers {
    /// Kills them if they have taken too long.
    pub fn have_ended(&self) -> bool {
        if self.since.elapsed() > Duration::from_secs(20) {
            // This fails only if they have ended already.
            let _ = killpg(self.group, Signal::SIGKILL);
            return true;
        }
        // With no signal, this only checks whether the process group exists.
        killpg(self.group, None).is_err()
    }
}
