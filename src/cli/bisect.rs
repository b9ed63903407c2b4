//! `gatelab bisect`: turns two stacks into the list of releases between them.

use std::sync::Arc;

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::input::InputArgs;
use super::output::ReportArgs;
use super::scenarios;
use super::session::{ProviderArgs, RunArgs, SandboxArgs, Session};
use crate::commands::bisect::{Bisection, Release, Subject};
use crate::commands::bundle::Reduction;
use crate::commands::check::NO_OBJECTS;
use crate::commands::run::Options;
use crate::model::error::{Error, Result};
use crate::model::k8s::Manifests;
use crate::model::outcome::{Outcome, Run};
use crate::model::pair::Pair;
use crate::model::stack::{Catalog, Project, StackRequest};
use crate::project::{self, Target};
use crate::sandbox::Plan;
use crate::scenario;

#[derive(clap::Args)]
#[command(mut_arg("manifests", |argument| argument.value_name("MANIFEST|SCENARIO").help("Manifests, which are bad where they get a new error or another answer; or scenarios, which are bad where one fails")))]
#[group(id = "bisect")]
pub struct Args {
    /// A stack on which it passes, such as gateway-api=1.4.1,channel=standard
    #[arg(long, value_name = "STACK")]
    good: String,
    /// A stack on which it fails, which differs in one version
    #[arg(long, value_name = "STACK")]
    bad: String,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    run: RunArgs,
    #[command(flatten)]
    stack: StackArgs,
    #[command(flatten)]
    provider: ProviderArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    reports: ReportArgs,
    #[command(flatten)]
    bundle: BundleArgs,
    /// Give the bundle's hosts made-up names
    #[arg(long, requires = "bundle", help_heading = "Reports")]
    rename_hosts: bool,
}

/// What to bisect, once it has been read.
struct Loaded {
    session: Session,
    subject: Subject,
    /// The stack that the two ends fill in.
    base: StackRequest,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    args.input.require(&args.source.config()?)?;
    let targets: Vec<String> = args.input.manifests.iter().map(|path| path.display().to_string()).collect();
    let is_of_scenarios = args.input.kubeconfig.is_none() && targets.iter().any(|target| scenario::is_named_by(target));
    let loaded = if is_of_scenarios { args.load_scenarios(&targets).await? } else { args.load_manifests().await? };
    let Some(Loaded { mut session, subject, base }) = loaded else { return Ok(Exit::Interrupted) };

    let requests = between(&session.catalog, &args.good, &args.bad, &base)?;
    let place = session.placement(&args.provider).new_sandbox().await?;
    let mut releases = Vec::new();
    for (name, request) in &requests {
        let stack = project::resolve(&session.catalog, request)?;
        releases.push(Release { name: name.clone(), plan: Plan::new(stack, request.requested(), place.clone()) });
    }
    let mut bundle = args.bundle.open("bisect")?;
    let mut manifests = None;
    match &subject {
        Subject::Scenarios(_) if args.rename_hosts => {
            return Err(Error::input("--rename-hosts is for manifests, and not for a scenario"));
        }
        Subject::Scenarios(scenarios) => bundle.scenarios(None, &targets, scenarios)?,
        Subject::Manifests(own, _) => bundle.manifests(manifests.insert(own.clone())),
    }
    let ends = Pair::new(&requests[0].1, &requests[requests.len() - 1].1);
    bundle.releases(releases.iter_mut().map(|release| &mut release.plan).collect(), ends)?;
    args.run.add_to(&mut bundle, &session.config);

    let options = Options { final_work: true, ..args.run.options(&session.config) };
    let bisection = Bisection { context: &session.context, releases: &releases, options };
    let (runs, ends) = bisection.run(subject).await;
    if let Some(manifests) = manifests.filter(|_| ends.is_ok() || args.rename_hosts) {
        let edge = around_the_first_bad(&releases, &runs);
        let again = Bisection { releases: &edge, ..bisection };
        let rerun = async |manifests: Arc<Manifests>| again.run(Subject::Manifests(manifests, None)).await.0;
        let how = Reduction { shrinks: true, renames_hosts: args.rename_hosts };
        Box::pin(bundle.reduce(how, &session.context, &edge[0].plan.stack, &manifests, &runs, rerun)).await?;
    }
    session.exit = ends.as_ref().err().map(|error| error.kind.into());
    match session.finish_with_bundle(&bundle, runs)? {
        Exit::Interrupted => Ok(Exit::Interrupted),
        exit => ends.map(|()| exit),
    }
}

impl Args {
    async fn load_scenarios(&self, targets: &[String]) -> Result<Option<Loaded>> {
        let mut scenarios = scenario::load(targets, self.run.filter.as_deref())?;
        let session = scenarios::open_session(&scenarios, &self.source, &self.reports)?;
        let is_read = scenarios::read_manifests(&session, &mut scenarios, &self.stack).await?;
        let base = self.stack.request(&session.config);
        Ok(is_read.then_some(Loaded { session, subject: Subject::Scenarios(scenarios), base }))
    }

    /// They are read as for the good end. The releases that they pin count where the two ends name none.
    async fn load_manifests(&self) -> Result<Option<Loaded>> {
        let session = Session::before_loading(self.source.config()?, &self.source, &self.reports)?;
        let ends = StackRequest::parse_stack(&self.good)?.over(&StackRequest::parse_stack(&self.bad)?);
        let named = ends.over(&self.input.stack(&self.stack, &session.config));
        let input = self.input.input(&session.config, named, Some("bisect"))?;
        let place = SandboxArgs { new: self.provider.clone(), ..SandboxArgs::default() };
        let Some(mut targets) = session.load(self.input.has_pipe(), session.project(&place).load(&input)).await? else {
            return Ok(None);
        };
        let Some(Target { manifests, pinned, .. }) = targets.pop().filter(|it| !it.manifests.objects.is_empty()) else {
            return Err(Error::input(NO_OBJECTS).help("`gatelab render` shows what could not be read"));
        };
        let base = pinned.request_to_move(&session.catalog, &manifests);
        Ok(Some(Loaded { session, subject: Subject::Manifests(manifests, None), base }))
    }
}

/// The last good release and the first bad one, or else the two ends.
fn around_the_first_bad(releases: &[Release], runs: &[Run]) -> [Release; 2] {
    let has = |release: &Release, outcome: Outcome| {
        runs.iter().any(|run| run.id == release.plan.stack.id() && run.outcome == outcome)
    };
    let good = releases.iter().rfind(|release| has(release, Outcome::Pass)).unwrap_or(&releases[0]);
    let bad = releases.iter().find(|release| has(release, Outcome::Fail)).unwrap_or(&releases[releases.len() - 1]);
    [good.clone(), bad.clone()]
}

/// The catalog's releases from the good one to the bad one, which may be the older, each with its name.
fn between(catalog: &Catalog, good: &str, bad: &str, base: &StackRequest) -> Result<Vec<(String, StackRequest)>> {
    let named_good = StackRequest::parse_stack(good)?;
    let named_bad = StackRequest::parse_stack(bad)?;
    // What only one side names counts for both.
    let mut good = named_good.over(&named_bad).over(base);
    let mut bad = named_bad.over(&named_good).over(base);
    let mut differing = Vec::new();
    for project in [Project::EnvoyGateway, Project::GatewayApi, Project::Kubernetes] {
        let texts = key(&mut good, project).clone().zip(key(&mut bad, project).clone());
        if let Some((from, to)) = texts.filter(|(from, to)| from != to) {
            let from = catalog.pick(project, &from)?;
            let to = catalog.pick(project, &to)?;
            if from != to {
                differing.push((project, from, to));
            }
        }
    }
    let rest_agrees = good.channel == bad.channel && good.controller_config == bad.controller_config;
    let ([(project, from, to)], true) = (differing.as_slice(), rest_agrees) else {
        return Err(Error::input("--good and --bad must differ in one version, and in nothing else")
            .help("name envoy-gateway, gateway-api or kubernetes in both, as in --good envoy-gateway=1.7.1 --bad envoy-gateway=1.9.0"));
    };
    let mut versions = catalog.versions(*project);
    versions.retain(|version| (from.min(to)..=from.max(to)).contains(&version));
    if from > to {
        versions.reverse();
    }
    let release = |version| {
        let mut request = good.clone();
        *key(&mut request, *project) = Some(format!("{version}"));
        (format!("{} {version}", project.key()), request)
    };
    Ok(versions.into_iter().map(release).collect())
}

fn key(request: &mut StackRequest, project: Project) -> &mut Option<String> {
    match project {
        Project::EnvoyGateway => &mut request.envoy_gateway,
        Project::GatewayApi => &mut request.gateway_api,
        Project::Kubernetes => &mut request.kubernetes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn releases(good: &str, bad: &str) -> Result<Vec<(String, StackRequest)>> {
        between(&Catalog::built_in()?, good, bad, &StackRequest::default())
    }

    #[test]
    fn the_good_release_may_be_the_newer_and_other_keys_hold_for_all() {
        let releases = releases("gateway-api=1.5.0,channel=standard", "gateway-api=1.4.0").unwrap();
        let names: Vec<&str> = releases.iter().map(|(name, _)| name.as_str()).collect();
        assert_eq!(names, ["gateway-api v1.5.0", "gateway-api v1.4.1", "gateway-api v1.4.0"]);
        assert!(releases.iter().all(|(_, request)| request.requested()["channel"] == "standard"));
    }

    #[test]
    fn exactly_one_version_differs() {
        assert!(releases("gateway-api=1.5.1", "gateway-api=v1.5.1").is_err());
        assert!(releases("gateway-api=1.4,envoy-gateway=1.7", "gateway-api=1.5,envoy-gateway=1.8").is_err());
        assert!(releases("gateway-api=1.4,channel=standard", "gateway-api=1.5,channel=experimental").is_err());
    }
}
