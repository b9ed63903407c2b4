//! `gatelab record`: writes a scenario from what the stack does with the manifests.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::check;
use super::exit::Exit;
use super::output::ReportArgs;
use crate::commands::record;
use crate::model::error::{Context, Error, Result};
use crate::model::paths;
use crate::model::terminal::{print_document, tell};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the scenario [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// Name the manifests in place of copying them, so that the scenario tests them as they are when it runs
    #[arg(long)]
    no_copy: bool,
    #[command(flatten)]
    check: check::Args,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    args.check.input.require(&args.check.source.config()?)?;
    let file = args.output.take().filter(|path| path != Path::new("-"));
    let ReportArgs { json, junit, markdown, html } = &args.check.reports;
    if file.is_none() && [json, junit, markdown, html].into_iter().flatten().any(|report| report == Path::new("-")) {
        return Err(Error::input("the scenario and a report would both go to standard output").help("pass -o FILE"));
    }
    if args.check.stack.request(&args.check.source.config()?).no_controller {
        return Err(Error::input("record writes down what a controller does, so it cannot go with --no-controller"));
    }
    let manifests = if args.no_copy {
        Some(args.check.input.for_scenario(file.as_deref(), &args.check.source.config()?)?)
    } else {
        None
    };
    if let Some(file) = &file {
        check_writable(file, args.force)?;
    }

    let paths = args.check.input.manifests.iter().map(|path| path.display().to_string());
    let cluster = args.check.input.kubeconfig.iter().map(|_| "a cluster".into());
    let sources: Vec<String> =
        paths.chain(args.check.input.commands.iter().map(|_| "a command".into())).chain(cluster).collect();
    let name =
        format!("as recorded from {}", if sources == ["-"] { "standard input".into() } else { sources.join(", ") });
    let mut scenario = None;
    let exit = check::check("record", &args.check, |deployed, checked| {
        scenario = record::scenario(&name, manifests.as_ref(), deployed, checked);
    })
    .await?;
    if !matches!(exit, Exit::Success | Exit::Failed) {
        scenario = None;
    }
    let Some(scenario) = scenario else {
        tell("no scenario was written, because there is no answer that a scenario could check");
        return Ok(if exit == Exit::Success { Exit::Usage } else { exit });
    };
    match file {
        None => print_document(&scenario)?,
        Some(file) => {
            let mut draft = draft(&file)?;
            let doing = format!("cannot write {}", file.display());
            draft.write_all(scenario.as_bytes()).or_environment(&doing)?;
            if args.force { draft.persist(&file) } else { draft.persist_noclobber(&file) }.or_input(&doing)?;
            tell(format!("wrote {}; try it with `gatelab run`", file.display()));
        }
    }
    if exit == Exit::Failed {
        tell("the scenario expects what was seen, the faults above included");
    }
    Ok(exit)
}

/// Runs before the sandbox starts, so that a path that cannot be written costs no time.
fn check_writable(file: &Path, force: bool) -> Result<()> {
    paths::refuse_outward_links(file)?;
    if file.is_dir() {
        return Err(Error::input(format!("{} is a folder", file.display())).help("name a file in it"));
    }
    if file.symlink_metadata().is_ok() && !force {
        return Err(Error::input(format!("{} exists", file.display())).help("name another file, or pass --force"));
    }
    draft(file).map(drop)
}

/// A temporary file beside `file`, which can take its place in one step.
fn draft(file: &Path) -> Result<NamedTempFile> {
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
    draft.or_input(format_args!("cannot write {}", file.display()))
}
