//! `gatelab diff`: which requests will a change answer differently?

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::input::{InputArgs, first_in_use};
use super::output::ReportArgs;
use super::session::{SandboxArgs, Session, unless_interrupted};
use super::watch::WatchArgs;
use crate::commands::diff;
use crate::commands::watch::{Files, Watch};
use crate::model::error::{Context, Error, Result};
use crate::model::pair::Pair;
use crate::model::paths;
use crate::project::{self, DiffInput, RequestLog};
use crate::source::{self, Live, Options, Plan};

#[derive(clap::Args)]
#[command(
    override_usage = "gatelab diff [OPTIONS] <BEFORE> <AFTER>\n       gatelab diff [OPTIONS] --base <REVISION> [MANIFEST]...\n       gatelab diff [OPTIONS] --plan <FILE> [MANIFEST]...\n       gatelab diff [OPTIONS] --kubeconfig <FILE> <MANIFEST>...\n       gatelab diff [OPTIONS] --from-ingress [MANIFEST]..."
)]
#[command(mut_arg("manifests", |argument| argument.help("Two files, folders or repositories; with --base, the working tree's [default: `manifests` in gatelab.yaml, else .]")))]
#[command(mut_arg("fail_on", |argument| argument.help("Fail only on errors and on these: opened, closed, rerouted, altered, `warning`, or codes [default: any difference]")))]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running, with the later revision on it")))]
#[command(mut_arg("kubeconfig", |argument| argument.conflicts_with_all(["base", "plan"]).help("Compare a running cluster, which is never changed, with what applying the manifests would make of it. `cluster:` or `cluster:CONTEXT` then names it as BEFORE or AFTER")))]
#[group(id = "diff")]
pub struct Args {
    /// Compare the working tree with the commit at which the branch left this git revision [default: HEAD, if gatelab.yaml names the manifests]
    #[arg(long, value_name = "REVISION")]
    base: Option<String>,
    /// Compare the two sides of a plan, as `tofu show -json` prints it; - is standard input. Manifests go with both
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Compare the Ingresses of one input with its own routes, as if the Ingresses were removed
    #[arg(long, conflicts_with_all = ["base", "plan"])]
    from_ingress: bool,

    /// Also send the requests of this file: Envoy's or ingress-nginx's access log, or a list of URLs
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    sandbox: SandboxArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
    #[command(flatten)]
    verdict: VerdictArgs,
    #[command(flatten)]
    watch: WatchArgs,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    let default_paths = args.default_to_config()?;
    let files = if args.watch.watch { Some(args.watched_files()?) } else { None };
    // Standard input and the log are read before signals are caught, so that Ctrl-C still ends a wait for them.
    let input = args.diff_input(default_paths)?;
    let log = args.requests.as_deref().map(RequestLog::open).transpose()?;
    let has_pipe = args.input.has_pipe();
    let Some(revisions) = unless_interrupted(has_pipe, input.find_revisions()).await? else {
        return Ok(Exit::Interrupted);
    };
    let mut session = Session::before_loading(revisions.config(), &args.source, &args.reports)?;
    session.context.rules = args.verdict.rules(&session.config).for_diff().into();
    let project = session.project(&args.sandbox);
    if let Some(files) = files {
        drop(revisions);
        let start = async |watch: Watch<'_>| watch.diff(&input, log.as_ref()).await;
        return session.watch("diff", &project, &args.stack.request(&session.config), files, start).await;
    }

    let Some(changes) = session.load(has_pipe, project.load_changes(&revisions, log.as_ref())).await? else {
        return Ok(Exit::Interrupted);
    };
    let mut runs = Vec::new();
    for change in &changes {
        let mut own = diff::run(&session.context, change, args.sandbox.keep).await;
        change.pinned.after.explain(&mut own);
        runs.extend(own);
        if session.context.interrupt.is_cancelled() {
            break;
        }
    }
    session.finish("diff", runs)
}

impl Args {
    /// If the command line names no input, takes that of gatelab.yaml, and returns the paths for a revision that has none.
    fn default_to_config(&mut self) -> Result<Option<Vec<PathBuf>>> {
        if self.from_ingress {
            self.input.default_to(&self.source.config()?)?;
            return Ok(None);
        }
        if self.input.kubeconfig.is_some() && self.input.manifests.is_empty() && self.input.commands.is_empty() {
            self.input.manifests = self.source.config()?.manifests.0;
        }
        if !self.input.is_empty() || (self.plan.is_some() && self.base.is_none()) {
            return Ok(None);
        }
        self.input.default_to(&self.source.config()?)?;
        if self.base.is_some() {
            return Ok(Some(vec![".".into()]));
        }
        // Without --base, the command has no input but the working tree's `manifests`.
        if !self.input.is_empty() {
            self.base = Some("HEAD".into());
        }
        Ok(Some(self.input.manifests.clone()))
    }

    fn watched_files(&self) -> Result<Files> {
        let paths = self.input.paths(&self.source.config()?);
        Files::named("--watch", &if self.input.is_empty() { [vec![".".into()], paths].concat() } else { paths })
    }

    fn diff_input(&self, default_paths: Option<Vec<PathBuf>>) -> Result<DiffInput> {
        let config = self.source.config()?;
        let stack = project::catalog()?.resolve(&self.stack.request(&config))?;
        if !stack.controller {
            let error = Error::input("diff compares answers, and with --no-controller there are none");
            return Err(error.help("`gatelab check` validates without a controller"));
        }
        if self.base.is_none() && self.plan.is_none() && self.input.kubeconfig.is_none() && !self.from_ingress {
            DiffInput::two_paths(&self.input.manifests)?;
        }
        let plan = self.plan.as_deref().map(read_plan).transpose()?;
        let options = self.input.flag_options(&stack)?;
        let sides = match &self.input.kubeconfig {
            _ if self.from_ingress && !options.has_input() => {
                return Err(Error::input("no manifests are named").help("name a file or folder, or pass --kubeconfig"));
            }
            _ if self.from_ingress => Some(Pair::from_fn(|_| options.clone())),
            Some(kubeconfig) => Some(live_sides(kubeconfig, &options)?),
            None => (plan.is_some() && self.base.is_none()).then(|| Pair::from_fn(|_| options.clone())),
        };
        let flags = self.stack.clone();
        Ok(DiffInput {
            options,
            plan,
            sides,
            drops_ingresses: self.from_ingress,
            base: self.base.clone(),
            default_paths,
            config,
            config_file: self.source.config.clone(),
            named: Box::new(move |config| flags.request(config)),
            needs_one_cluster: first_in_use([("--watch", self.watch.watch), ("--keep", self.sandbox.keep)]),
        })
    }
}

fn read_plan(path: &Path) -> Result<Arc<Plan>> {
    let name = if path == Path::new("-") { "<stdin>".into() } else { path.display().to_string() };
    let text = if path == Path::new("-") {
        source::read_text(&name, std::io::stdin().lock())?
    } else {
        paths::refuse_outward_links(path)?;
        source::read_text(&name, File::open(path).or_input(format_args!("cannot read {name}"))?)?
    };
    let plan = Plan::parse(&name, &path.with_file_name("."), &text)?;
    if plan.is_state {
        return Err(Error::input(format!("{name} is a state, which has only one side"))
            .help("name a saved plan, as in `tofu plan -out tf.plan && tofu show -json tf.plan`"));
    }
    Ok(plan.into())
}

/// The cluster and the manifests applied to it or, if one of two inputs is `cluster:`, just those two.
fn live_sides(kubeconfig: &Path, options: &Options) -> Result<Pair<Options>> {
    let context_of = |path: &'_ Path| path.to_str()?.strip_prefix("cluster:").map(String::from);
    let cluster_alone = |context: &str| Options {
        live: if context.is_empty() { options.live.clone() } else { Some(Live::new(kubeconfig, Some(context))) },
        ..options.without_files()
    };
    if options.paths.iter().all(|path| context_of(path).is_none()) {
        if options.paths.is_empty() && options.commands.is_empty() {
            return Err(
                Error::input("no manifests are named to compare the cluster with").help("name a file or folder")
            );
        }
        return Ok(Pair::new(cluster_alone(""), options.clone()));
    }
    let paths = DiffInput::two_paths(&options.paths)?;
    let clusters = paths.map(|path| context_of(path).map(|context| cluster_alone(&context)));
    Ok(Pair::from_fn(|side| {
        clusters[side].clone().unwrap_or_else(|| {
            let other = clusters[side.other()].as_ref().and_then(|it| it.live.clone());
            let live = other.map(|live| Live { is_replaced: true, ..live });
            Options { paths: vec![paths[side].into()], live, ..options.clone() }
        })
    }))
}
