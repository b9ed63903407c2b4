//! `gatelab diff`: which requests will a change answer differently?

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::input::{self, InputArgs};
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session, interrupt};
use super::watch::WatchArgs;
use crate::commands::diff::{Comparison, FileName};
use crate::model::error::{Context, Error, Result};
use crate::model::outcome::Run;
use crate::model::paths;
use crate::model::stack::{Stack, StackRequest};
use crate::project::config::Config;
use crate::project::{self, DiffSettings, Pinned, revisions};
use crate::sandbox::{Plan, SandboxTarget};
use crate::source::{Cluster, Export, Options};

#[derive(clap::Args)]
#[command(
    override_usage = "gatelab diff [OPTIONS] <BEFORE> <AFTER>\n       gatelab diff [OPTIONS] --base <REVISION> [MANIFEST]..."
)]
#[command(mut_arg("manifests", |argument| argument.help("Two files, folders or repositories; with --base, the working tree's [default: `manifests` in gatelab.yaml, else .]")))]
#[command(mut_arg("fail_on", |argument| argument.help("Fail only on errors and on these: opened, closed, rerouted, altered, `warning`, or codes [default: any difference]")))]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running, with the later revision on it")))]
#[command(mut_arg("kubeconfig", |argument| argument.hide(true)), mut_arg("context", |argument| argument.hide(true)))]
#[group(id = "diff")]
pub struct Args {
    /// Compare the working tree with this git revision [default: HEAD, if gatelab.yaml names the manifests]
    #[arg(long, value_name = "REVISION")]
    pub base: Option<String>,
    /// Also send the requests of this file: Envoy's access log, or a list of URLs
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    /// The command line names no input, so gatelab.yaml does. These are the paths for a revision whose file has none.
    #[arg(skip)]
    default_input: Option<Vec<PathBuf>>,
    #[command(flatten)]
    pub input: InputArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    pub sandbox: SandboxArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
    #[command(flatten)]
    verdict: VerdictArgs,
    #[command(flatten)]
    watch: WatchArgs,
}

/// The file of `--requests`, with its name.
pub type Log = (String, File);

pub struct Revisions {
    before: Revision,
    after: Revision,
    pub settings: DiffSettings,
    /// The export of git's that the earlier was read from.
    export: Option<Export>,
}

impl Revisions {
    pub fn clusters(&self) -> [&[Cluster]; 2] {
        [&self.before.clusters, &self.after.clusters]
    }
}

/// The two revisions of one cluster, ready to be compared.
pub struct Pair {
    pub comparison: Comparison,
    pub plan: Plan,
    pub pinned: [Pinned; 2],
}

/// One revision as it was read.
struct Revision {
    named: StackRequest,
    clusters: Vec<Cluster>,
    /// Where the names of its files start.
    directory: PathBuf,
}

impl Args {
    /// `config` is the file that names the revision's stack.
    async fn revision(&self, options: &Options, config: &Config, settings: &DiffSettings) -> Result<Revision> {
        let (named, fetcher) = (self.stack.request(config), self.source.fetcher(&settings.effective())?);
        let clusters = match options.paths.is_empty() && options.commands.is_empty() {
            true => Vec::new(),
            false => project::read(options, &fetcher, &project::catalog()?, &named).await?,
        };
        Ok(Revision { named, clusters, directory: options.directory.clone() })
    }

    /// The settings of both revisions and, with `--base`, the export that has the earlier.
    pub async fn settings(&self, options: &Options) -> Result<(DiffSettings, Option<Export>)> {
        let (own, named) = (self.source.config()?, self.source.config.as_deref());
        let flags = self.stack.request(&Config::default());
        options.refuse_outward_links()?;
        let Some(base) = &self.base else {
            return Ok((DiffSettings::for_inputs(own, named, &flags, two_inputs(&options.paths)?)?, None));
        };
        if options.stdin.is_some() {
            return Err(Error::input("--base cannot give standard input as it was at another revision")
                .help("pass the command that prints it as --render"));
        }
        let export = Export::new(base, options.paths.first().map_or(Path::new("."), |path| path)).await?;
        let settings = DiffSettings::for_export(own, named, &flags, &export).map_err(|error| export.blame(error))?;
        Ok((settings, Some(export)))
    }

    pub async fn revisions(&self, options: Options) -> Result<Revisions> {
        let (settings, export) = self.settings(&options).await?;
        let with_paths = |paths: Vec<PathBuf>| Options { paths, ..options.clone() };
        let Some(export) = export else {
            let [before, after] = two_inputs(&options.paths)?.clone().map(|path| {
                let stdin = options.stdin.clone().filter(|_| path == Path::new("-"));
                Options { stdin, ..with_paths(vec![path]) }
            });
            let before = self.revision(&before, &settings.earlier, &settings).await?;
            let after = self.revision(&after, &settings.later, &settings).await?;
            return Ok(Revisions { before, after, settings, export: None });
        };
        let [earlier, later] = match &self.default_input {
            Some(default) => settings.manifests(default).map(with_paths),
            None => [options.clone(), options.clone()],
        };
        let after = self.revision(&later, &settings.later, &settings).await?;
        let earlier = export.options(&earlier).await?;
        let before =
            self.revision(&earlier, &settings.earlier, &settings).await.map_err(|error| export.blame(error))?;
        Ok(Revisions { before, after, settings, export: Some(export) })
    }

    /// The log, which several clusters each read. A pipe is kept in a temporary file for that.
    fn log(&self) -> Result<Option<Log>> {
        let Some(path) = &self.requests else { return Ok(None) };
        let (name, reading) = (path.display().to_string(), format!("cannot read {}", path.display()));
        paths::refuse_outward_links(path)?;
        if path.is_file() {
            return Ok(Some((name, File::open(path).or_input(reading)?)));
        }
        let mut pipe: Box<dyn Read> =
            if name == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path).or_input(&reading)?) };
        let mut copy = tempfile::tempfile().or_environment("cannot make a temporary file")?;
        std::io::copy(&mut pipe, &mut copy).or_input(reading)?;
        Ok(Some((name, copy)))
    }

    pub fn session(&self, settings: &DiffSettings) -> Result<Session> {
        let mut session = Session::open_with(settings.effective(), &self.source, &self.reports)?;
        session.context.rules = self.verdict.rules(&session.config).for_diff().into();
        Ok(session)
    }

    pub async fn pairs(&self, session: &Session, revisions: Revisions, log: Option<&Log>) -> Result<Vec<Pair>> {
        let Revisions { before, after, settings, export } = revisions;
        let earlier_file: FileName =
            Rc::new(move |name| export.as_ref().map_or(name.into(), |export| export.file(name)));
        let mut pairs = Vec::new();
        let mut edited_settings = settings.edits(&*earlier_file);
        for pair in revisions::pairs([before.clusters, after.clusters]) {
            let from = input::stack_for(&pair[0], &before.named, session, &self.sandbox)?;
            let to = input::stack_for(&pair[1], &after.named, session, &self.sandbox)?;
            let plan = session.plan(&self.sandbox, &from.request).await?.for_cluster(&pair[1].name);
            let later = if from.request == to.request {
                plan.stack.clone()
            } else {
                session.plan(&self.sandbox, &to.request).await?.stack
            };
            // Kubernetes cannot be upgraded in a sandbox.
            let mut stacks = [plan.stack.clone(), Stack { kubernetes: plan.stack.kubernetes.clone(), ..later }];
            stacks.iter_mut().zip(&pair).for_each(|(stack, cluster)| cluster.manifests.configure(stack));
            let mut untested =
                if stacks[0].id() == stacks[1].id() { revisions::overridden_pins(&pair) } else { Vec::new() };
            untested.extend(revisions::unrendered(&pair, [&before.directory, &after.directory], &*earlier_file));
            let moved = revisions::stack_move(stacks.each_ref(), &pair, &settings.later)
                .map(|moved| (stacks[1].clone(), moved));
            let is_borrowed = settings.borrows_stack && self.file_chose_stack(session, &plan, &pair[0]);
            let mut comparison =
                Comparison::new(pair.map(|cluster| cluster.manifests), moved, untested, earlier_file.clone());
            comparison.untested.append(&mut edited_settings);
            if is_borrowed {
                comparison.untested.push(settings.borrowed_stack(!comparison.is_equal()));
            }
            if let Some((name, file)) = log {
                comparison.read_requests(name, from_the_start(file)?, &stacks[0])?;
            }
            pairs.push(Pair { comparison, plan, pinned: [from, to] });
        }
        Ok(pairs)
    }

    /// Whether a cluster would have run on another stack if there had been no gatelab.yaml.
    fn file_chose_stack(&self, session: &Session, plan: &Plan, cluster: &Cluster) -> bool {
        let without_file = Pinned::new(&session.catalog, &self.stack.request(&Config::default()), &cluster.pins)
            .and_then(|pinned| project::resolve(&session.catalog, &pinned.request));
        matches!(plan.place, SandboxTarget::New { .. }) && without_file.ok().as_ref() != Some(&plan.stack)
    }
}

fn two_inputs(paths: &[PathBuf]) -> Result<&[PathBuf; 2]> {
    let error = Error::input(format!("diff compares two inputs, and got {}", paths.len()));
    paths.try_into().map_err(|_| error.help("run `gatelab diff BEFORE AFTER`, or `gatelab diff --base REVISION .`"))
}

fn from_the_start(mut file: &File) -> Result<impl BufRead> {
    std::io::Seek::rewind(&mut file).or_environment("cannot read the log again")?;
    Ok(BufReader::new(file))
}

pub async fn run(mut args: Args) -> Result<Exit> {
    if args.input.is_empty() {
        args.input.default_to(&args.source.config()?)?;
        // Without --base, the command has no input but the working tree's `manifests`.
        args.default_input = Some(if args.base.is_some() { vec![".".into()] } else { args.input.manifests.clone() });
        args.base = args.base.take().or((!args.input.is_empty()).then(|| "HEAD".into()));
    }
    if args.sandbox.kubeconfig.is_some() {
        return Err(Error::input(
            "manifests go in under their own names, which on a cluster of yours could replace live objects",
        )
        .help("leave out --kubeconfig"));
    }
    let catalog = project::catalog()?;
    let first = catalog.resolve(&args.stack.request(&args.source.config()?))?;
    if !first.controller {
        return Err(Error::input("diff compares answers, and with --no-controller there are none")
            .help("`gatelab check` validates without a controller"));
    }
    if args.base.is_none() {
        two_inputs(&args.input.manifests)?;
    }
    if args.watch.watch {
        return Box::pin(super::watch::diff(&args, &first, args.log()?.as_ref())).await;
    }
    // Pipes are read before signals are caught, so that Ctrl-C still ends a wait for them.
    let (log, reading) = (args.log()?, Box::pin(args.revisions(args.input.options(&first)?)));
    let read =
        if args.input.has_pipe() { Some(reading.await) } else { interrupt()?.run_until_cancelled(reading).await };
    let Some(revisions) = read.transpose()? else { return Ok(Exit::Interrupted) };
    if args.sandbox.keep {
        input::require_one(&revisions.after.clusters, "--keep")?;
    }
    let (session, mut runs) = (args.session(&revisions.settings)?, Vec::<Run>::new());
    let pairs = args.pairs(&session, revisions, log.as_ref()).await?;
    for Pair { comparison, plan, pinned } in pairs.iter().take_while(|_| !session.context.interrupt.is_cancelled()) {
        let mut own = comparison.run(&session.context, plan, args.sandbox.keep).await;
        pinned[1].explain(&mut own);
        runs.extend(own);
    }
    session.finish("diff", runs)
}
