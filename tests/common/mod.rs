//! What the tests of the real binary share: a private home for gatelab, the one-cluster lock, and reading reports.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// Names a test that cannot run here. Under CI that is a failure.
pub fn skip<T>(why: &str) -> Option<T> {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("CI").is_none_or(|ci| ci.is_empty()), "{test} cannot be skipped under CI: {why}");
    // Written past the test harness, which hides what a passing test prints.
    std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes()).unwrap();
    None
}

/// The right to run a cluster. Two at once would starve each other on a small machine.
pub struct Turn {
    _lock: File,
}

/// For a test that needs the real programs.
pub fn cluster() -> Option<Turn> {
    if std::env::var_os("GATELAB_CACHE").is_none() {
        return skip("the real programs are not set up; run ./dev test");
    }
    let lock = File::create(std::env::temp_dir().join("gatelab-tests.lock")).unwrap();
    lock.lock().unwrap();
    Some(Turn { _lock: lock })
}

/// For a test that also needs a Docker engine.
pub fn kind() -> Option<Turn> {
    // The turn comes first, since the test that has it may have stopped the engine for a moment.
    let turn = cluster()?;
    let docker = Command::new("docker").arg("version").output();
    if docker.is_ok_and(|output| output.status.success()) { Some(turn) } else { skip("no Docker engine answers") }
}

/// For a test that runs a program which `./dev setup` provides. The result is the first of `names` on the `PATH`.
pub fn program(names: &[&str]) -> Option<PathBuf> {
    names.iter().find_map(|name| which::which(name).ok()).or_else(|| skip(&format!("{} is not on the PATH", names[0])))
}

/// A folder to work in, with sandboxes and a catalog overlay of its own. Dropping it removes its sandboxes.
pub struct Lab {
    folder: TempDir,
    home: TempDir,
}

/// Settings that people have in their home folders, none of which may change a result. Nothing listens on port 1.
const LIVED_IN: [(&str, &str); 4] = [
    (
        ".gitconfig",
        "[core]\nautocrlf = input\nquotePath = true\nabbrev = 12\n[color]\nui = always\n[diff]\nnoprefix = true\n\
         [log]\ndecorate = full\n[status]\nshowUntrackedFiles = no\n[tag]\nsort = -creatordate\n[column]\nui = always\n",
    ),
    (
        ".kube/config",
        "{apiVersion: v1, kind: Config, current-context: work, clusters: [{name: work, cluster: {server: 'https://127.0.0.1:1'}}],
          contexts: [{name: work, context: {cluster: work, user: me, namespace: mine}}], users: [{name: me, user: {token: none}}]}",
    ),
    (".config/helm/repositories.yaml", "repositories: [{name: gone, url: 'http://127.0.0.1:1/charts'}]"),
    (".config/helm/registry/config.json", r#"{"auths": {"127.0.0.1:1": {"auth": "bWU6bm9uZQ=="}}}"#),
];

impl Lab {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        for (name, content) in LIVED_IN {
            let path = home.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        Self { folder: tempfile::tempdir().unwrap(), home }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// The shared cache without its saved etcd data, so that the CRDs really are installed.
    pub fn cache_without_snapshots(&self) -> PathBuf {
        let cache = self.path("cache");
        fs::create_dir(&cache).unwrap();
        for entry in fs::read_dir(std::env::var_os("GATELAB_CACHE").unwrap()).unwrap().flatten() {
            if entry.file_name() != "snapshots" {
                std::os::unix::fs::symlink(entry.path(), cache.join(entry.file_name())).unwrap();
            }
        }
        cache
    }

    /// gatelab, offline and on the local provider unless the arguments say otherwise.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gatelab"));
        command.args(args).current_dir(self.folder.path()).stdin(Stdio::null()).env("HOME", self.home());
        command.env("GATELAB_STATE", self.path(".state")).env("GATELAB_CATALOG", self.path(".catalog.yaml"));
        command.env("GATELAB_OFFLINE", "true").env("GATELAB_PROVIDER", "local");
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Runs with `--json`, expects this exit code, and returns the report.
    #[track_caller]
    pub fn report(&self, args: &[&str], code: i32) -> Value {
        let ran = self.run(&[args, &["--json", "-"]].concat());
        ran.exits(code);
        serde_json::from_str(&ran.stdout).unwrap_or_else(|error| panic!("{error}\n{}", ran.all()))
    }

    pub fn kubeconfig(&self, sandbox: &str) -> PathBuf {
        self.run(&["kubeconfig", sandbox]).exits(0).stdout.trim().into()
    }

    /// The real kubectl, on one of this lab's sandboxes.
    pub fn kubectl(&self, sandbox: &str, args: &[&str]) -> Ran {
        let mut command = Command::new("kubectl");
        command.arg("--kubeconfig").arg(self.kubeconfig(sandbox)).arg("--cache-dir").arg(self.path(".kubectl"));
        command.args(args).current_dir(self.folder.path()).output().unwrap().into()
    }

    /// The variable with which OpenTofu uses the providers on the `PATH`, and so needs no registry.
    pub fn tofu_settings(&self) -> Option<(&'static str, PathBuf)> {
        program(&["tofu"])?;
        let provider = program(&["terraform-provider-kubernetes"])?;
        let folder = provider.parent().unwrap();
        let overrides = ["hashicorp/kubernetes", "hashicorp/helm", "alekc/kubectl"]
            .map(|name| format!("{name:?} = {folder:?}"))
            .join("\n");
        let settings = format!("provider_installation {{\n  dev_overrides {{\n    {overrides}\n  }}\n}}\n");
        Some(("TF_CLI_CONFIG_FILE", self.write(".tofurc", settings)))
    }

    /// The ids and command lines of the processes that belong to this lab's local sandboxes.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let state = self.path(".state");
        let process = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok()?;
            let log = fs::read_link(entry.path().join("fd/2")).ok()?;
            let line = fs::read_to_string(entry.path().join("cmdline")).ok()?.replace('\0', " ");
            log.starts_with(&state).then_some((id, line))
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(process).collect()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.path(".state").exists() {
            self.run(&["down", "--all"]);
        }
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    pub fn all(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{:.6000}\n{}", self.stdout, self.stderr);
        self
    }

    /// Padding and the wrapping of lines are left out of the comparison.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(squeezed(&self.all()).contains(&squeezed(text)), "{text:?} is not in:\n{}", self.all());
        self
    }
}

/// A file or folder of the repository.
pub fn project(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).display().to_string()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A run's findings of one code.
pub fn findings<'a>(run: &'a Value, code: &str) -> Vec<&'a Value> {
    items(&run["findings"]).iter().filter(|finding| finding["code"] == code).collect()
}

/// Polls for something that a real program does in its own time. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < 120, "gave up waiting until {what}");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}
