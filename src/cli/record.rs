//! `gatelab record`: writes a scenario from what the stack does with the manifests.

use std::io::Write;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::exit::Exit;
use super::output::ReportArgs;
use super::{check, output};
use crate::commands::record::Recording;
use crate::error::{Context, Error, Result};
use crate::finding::{Code, Finding};
use crate::k8s::condition::Condition;
use crate::k8s::reference::{is_policy, is_route};
use crate::sandbox::Sandbox;
use crate::sandbox::survey::{Deployed, Survey};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the scenario [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    #[command(flatten)]
    check: check::Args,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let file = args.output.take().filter(|path| path != Path::new("-"));
    let ReportArgs { json, junit, markdown, html } = &args.check.reports;
    if file.is_none() && [json, junit, markdown, html].into_iter().flatten().any(|report| report == Path::new("-")) {
        return Err(Error::input("the scenario and a report would both go to standard output").help("pass -o FILE"));
    }
    if args.check.stack.request(&args.check.source.config()?).no_controller {
        return Err(Error::input("record writes down what a controller does, so it cannot go with --no-controller"));
    }
    let draft = file.as_deref().map(|file| draft(file, args.force)).transpose()?;

    let sources: Vec<String> = args.check.input.manifests.iter().map(|path| path.display().to_string()).collect();
    let name =
        format!("as recorded from {}", if sources == ["-"] { "standard input".into() } else { sources.join(", ") });
    let mut scenario = None;
    let (session, bundle, runs) = check::survey("record", &args.check, |sandbox, deployed, survey| {
        scenario = write(&name, sandbox, deployed, survey)
    })
    .await?;
    let exit = bundle.finish(session, runs)?;
    let Some(scenario) = scenario.filter(|_| matches!(exit, Exit::Held | Exit::Failed)) else {
        output::tell("no scenario was written, as there are no answers that could be expected again");
        return Ok(if exit == Exit::Held { Exit::Usage } else { exit });
    };
    match file.zip(draft) {
        None => output::print(&scenario)?,
        Some((file, mut draft)) => {
            let doing = format!("cannot write {}", file.display());
            draft.write_all(scenario.as_bytes()).or_environment(&doing)?;
            if args.force { draft.persist(&file) } else { draft.persist_noclobber(&file) }.or_input(&doing)?;
            output::tell(format!("wrote {}; try it with `gatelab run`", file.display()));
        }
    }
    if exit == Exit::Failed {
        output::tell("the scenario expects what was seen, the faults above included");
    }
    Ok(exit)
}

/// Made before the sandbox, so that a path that cannot be written costs no time.
fn draft(file: &Path, force: bool) -> Result<NamedTempFile> {
    use std::os::unix::fs::PermissionsExt;
    if file.is_dir() {
        return Err(Error::input(format!("{} is a folder", file.display())).help("name a file in it"));
    }
    if file.symlink_metadata().is_ok() && !force {
        return Err(Error::input(format!("{} exists", file.display())).help("name another file, or pass --force"));
    }
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
    draft.or_input(format_args!("cannot write {}", file.display()))
}

fn write(name: &str, sandbox: &Sandbox, deployed: &Deployed<'_>, survey: &Survey) -> Option<String> {
    // `run` sends no request to a proxy that lacks its configuration, and fails on a kind that is ignored.
    let unsteady =
        |finding: &Finding| matches!(finding.code, Code::ConfigRejected | Code::ConfigStalled | Code::KindIgnored);
    if survey.probed.matches == 0 || survey.findings.iter().any(unsteady) {
        return None;
    }
    let accepted = survey.objects.iter().filter(|(id, stored)| {
        let mut verdicts = stored.conditions.iter().filter(|condition| condition.kind == "Accepted").peekable();
        (is_route(&id.kind) || is_policy(&id.kind))
            && verdicts.peek().is_some()
            && verdicts.all(|verdict: &Condition| verdict.holds("Accepted"))
    });
    let stack = sandbox.stack();
    let recording = Recording {
        name,
        setup: &deployed.setup,
        created: &deployed.created,
        controller_config: stack.controller_config.clone(),
        accepted: accepted.map(|(id, _)| id).collect(),
        answers: deployed
            .probes
            .iter()
            .zip(&survey.answers)
            .filter_map(|(probe, answer)| Some((probe, answer.as_ref()?)))
            .collect(),
    };
    Some(format!("# Written by `gatelab record` on {}.\n{}", stack.id(), recording.to_yaml()))
}
