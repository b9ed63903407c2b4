//! A browser with a profile of its own, which sends the manifests' hosts to `serve` and trusts the sandbox's CA.
//!
//! Chromium takes both from its command line. Firefox would need the CA in a certificate database.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::error::{Context, Error, Result};

const PROGRAMS: [&str; 9] = [
    "google-chrome",
    "google-chrome-stable",
    "chromium",
    "chromium-browser",
    "microsoft-edge",
    "brave-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
];

/// How long it may take to save its profile and end.
const GRACE: Duration = Duration::from_secs(5);

pub fn find(named: Option<&Path>) -> Result<PathBuf> {
    match named {
        Some(program) => which::which(program).or_input(format!("cannot run the browser {}", program.display())),
        None => PROGRAMS.iter().find_map(|program| which::which(program).ok()).ok_or_else(|| {
            Error::input("--open needs Chrome, Chromium, Edge or Brave, and found none").help("name one with --browser")
        }),
    }
}

pub struct Settings<'a> {
    pub program: &'a Path,
    /// The sandbox's, which gets the profile and the log.
    pub folder: &'a Path,
    /// The URL of the script that says which hosts go to the proxy.
    pub proxy_script: &'a str,
    pub authority_fingerprint: &'a str,
    pub urls: &'a [String],
}

/// Dropping it ends the browser. Without the proxy, the same URLs would lead to the real hosts.
pub struct Browser {
    child: Child,
    pub log: PathBuf,
}

impl Browser {
    pub fn open(settings: &Settings<'_>) -> Result<Self> {
        let doing = format!("cannot run {}", settings.program.display());
        let log = settings.folder.join("browser.log");
        let mut command = Command::new(settings.program);
        command
            .arg(format!("--user-data-dir={}", settings.folder.join("browser").display()))
            .arg(format!("--proxy-pac-url={}", settings.proxy_script))
            .arg(format!("--ignore-certificate-errors-spki-list={}", settings.authority_fingerprint))
            .args(["--no-first-run", "--no-default-browser-check"])
            .args(settings.urls);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log).or_environment(&doing)?);
        Ok(Self { child: command.spawn().or_environment(&doing)?, log })
    }

    pub async fn ended(&mut self) -> ExitStatus {
        loop {
            match self.child.try_wait() {
                Ok(Some(status)) => return status,
                _ => tokio::time::sleep(Duration::from_millis(250)).await,
            }
        }
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let began = Instant::now();
        if self.is_running() && kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM).is_ok() {
            while self.is_running() && began.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(20));
            }
            // It has ended already, unless it hangs.
            let _ = self.child.kill();
        }
    }
}
