//! Runs a command of the user's against a sandbox, for `exec` and for the cells of `matrix`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, PipeReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::model::error::{Context as _, Error, Result};
use crate::model::outcome::{Event, Mismatch, Outcome, Run, ScenarioResult, StepResult};
use crate::model::shell;
use crate::sandbox::{Context, Plan, Sandbox, with_sandbox};

/// How the variables begin that would lead Terraform's providers or Helm to another cluster than `KUBECONFIG` does.
const OTHER_CLUSTERS: [&str; 3] = ["KUBE_", "HELM_KUBE", "KUBERNETES_MASTER"];

const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];

/// For OpenSSL and Go, curl, Python's requests, Node.js and gRPC's C library.
const CA_VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];

/// How much of a cell's output its report keeps.
const KEPT_LINES: usize = 40;

/// After Ctrl-C, which a terminal also sends to the command: how long until it is told to end, and until it is killed.
const GRACE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

/// A program that was found, with its arguments.
pub struct UserCommand(Vec<OsString>);

impl UserCommand {
    pub fn find(words: Vec<OsString>) -> Result<Self> {
        let program = words.first().ok_or_else(|| Error::input("no command follows --"))?;
        which::which(program).or_input(format!("cannot run {}", program.display()))?;
        Ok(Self(words))
    }

    fn line(&self) -> String {
        shell::line(self.0.iter().map(|word| word.to_string_lossy()))
    }

    /// The versions go by the names of gatelab's own variables.
    fn on(&self, sandbox: &Sandbox) -> Result<Command> {
        let dir = sandbox.dir.as_ref().ok_or_else(|| Error::input("a command runs only on a sandbox"))?;
        let stack = sandbox.stack();
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).kill_on_drop(true);
        for (name, _) in std::env::vars_os() {
            if OTHER_CLUSTERS.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command.env("KUBECONFIG", dir.kubeconfig()).env("KUBE_CONFIG_PATH", dir.kubeconfig()).envs([
            ("GATELAB_KUBERNETES", stack.kubernetes.version.to_string()),
            ("GATELAB_GATEWAY_API", stack.gateway_api.to_string()),
            ("GATELAB_CHANNEL", stack.channel.to_string()),
            ("GATELAB_ENVOY_GATEWAY", stack.envoy_gateway_release()),
        ]);
        if let Some(served) = dir.served() {
            command.envs(PROXY_VARIABLES.map(|name| (name, served.url()))).env("NODE_USE_ENV_PROXY", "1");
            command.envs(["NO_PROXY", "no_proxy"].map(|name| (name, "127.0.0.1,localhost,::1")));
            command.envs(CA_VARIABLES.map(|name| (name, dir.ca_file())));
        }
        Ok(command)
    }

    fn start<'c>(&self, mut command: Command, child: &'c mut Option<Child>) -> Result<&'c mut Child> {
        Ok(child.insert(command.spawn().or_input(format!("cannot run {}", self.0[0].display()))?))
    }

    /// Runs it on gatelab's own terminal. Returns the sandbox's run, and the exit code if the command came to its end.
    pub async fn run(&self, context: &Context, plan: &Plan) -> (Vec<Run>, Option<u8>) {
        let mut child = None;
        let mut code = None;
        let work = async |sandbox: &Sandbox| {
            let status = self.start(self.on(sandbox)?, &mut child)?.wait().await;
            code = Some(exit_code(status.or_environment("cannot wait for the command")?));
            sandbox.recorder.update(|run| run.outcome = Outcome::Pass);
            Ok(())
        };
        let runs = with_sandbox(context, plan, work).await;
        stop(child).await;
        (runs, code)
    }

    /// Runs it as a cell's only scenario. Its output goes to the progress lines, and the end of it to the report.
    pub async fn run_as_scenario(&self, context: &Context, plan: &Plan) -> Vec<Run> {
        let mut child = None;
        let work = async |sandbox: &Sandbox| {
            let recorder = &sandbox.recorder;
            let name = self.line();
            let start = recorder.elapsed();
            recorder.emit(Event::ScenarioStarted { suite: "", name: &name });
            let doing = "cannot read the command's output";
            let (reader, writer) = std::io::pipe().or_environment(doing)?;
            let mut command = self.on(sandbox)?;
            command.stdin(Stdio::null()).stdout(writer.try_clone().or_environment(doing)?).stderr(writer);
            let mut last = VecDeque::new();
            let hear = |line: String| {
                recorder.note(&line);
                last.truncate(KEPT_LINES - 1);
                last.push_front(line);
            };
            let code = exit_code(wait_with_lines(self.start(command, &mut child)?, reader, hear).await?);
            recorder.scenario(result(name, code, last.iter().rev().join("\n"), start, recorder.elapsed() - start));
            Ok(())
        };
        let runs = with_sandbox(context, plan, work).await;
        stop(child).await;
        runs
    }
}

/// As a shell gives it.
fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

async fn wait_with_lines(child: &mut Child, output: PipeReader, mut hear: impl FnMut(String)) -> Result<ExitStatus> {
    let (sender, mut lines) = mpsc::channel(KEPT_LINES);
    std::thread::spawn(move || {
        let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
        lines.try_for_each(|line| {
            sender.blocking_send(console::strip_ansi_codes(&String::from_utf8_lossy(&line)).into_owned())
        })
    });
    let status = loop {
        tokio::select! {
            Some(line) = lines.recv() => hear(line),
            status = child.wait() => break status.or_environment("cannot wait for the command")?,
        }
    };
    // A process that the command has left behind may keep the pipe open for ever.
    let rest = async {
        while let Some(line) = lines.recv().await {
            hear(line);
        }
    };
    timeout(GRACE[0], rest).await.ok();
    Ok(status)
}

fn result(name: String, code: u8, output: String, start: f64, seconds: f64) -> ScenarioResult {
    let outcome = if code == 0 { Outcome::Pass } else { Outcome::Fail };
    let mut step = StepResult {
        verb: "exec".into(),
        text: name.clone(),
        outcome,
        seconds,
        expected: json!({"exitCode": 0}),
        actual: json!({"exitCode": code, "output": output}),
        ..StepResult::default()
    };
    if code != 0 {
        step.mismatches.push(Mismatch::new("exit code", 0, code));
    }
    ScenarioResult { name, outcome, start, seconds, steps: vec![step], ..ScenarioResult::default() }
}

/// Ends a command that Ctrl-C or a dead cluster has cut short. Dropping it is what kills it.
async fn stop(child: Option<Child>) {
    let Some(mut child) = child else { return };
    if timeout(GRACE[0], child.wait()).await.is_err()
        && let Some(id) = child.id()
        && kill(Pid::from_raw(id as i32), Signal::SIGTERM).is_ok()
    {
        timeout(GRACE[1], child.wait()).await.ok();
    }
}
