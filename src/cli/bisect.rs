//! `gatelab bisect`: turns two stacks into the list of releases between them.

use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs};
use super::output::ReportArgs;
use super::scenarios;
use super::session::{ProviderArgs, RunArgs};
use crate::commands::bisect::{Bisection, Release};
use crate::commands::run::Options;
use crate::model::error::{Error, Result};
use crate::model::stack::{Catalog, Project, StackRequest};
use crate::project;
use crate::sandbox::Plan;
use crate::scenario;

#[derive(clap::Args)]
pub struct Args {
    /// The scenario; a suite or a folder counts as bad where any of its scenarios fails
    #[arg(value_name = "FILE", required = true)]
    targets: Vec<String>,
    /// A stack on which it passes, such as gateway-api=1.4.1,channel=standard
    #[arg(long, value_name = "STACK")]
    good: String,
    /// A stack on which it fails, which differs in one version
    #[arg(long, value_name = "STACK")]
    bad: String,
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
}

pub async fn run(args: Args) -> Result<Exit> {
    let mut scenarios = scenario::load(&args.targets, args.run.filter.as_deref())?;
    let mut session = scenarios::open_session(&scenarios, &args.source, &args.reports)?;
    if !scenarios::read_manifests(&session, &mut scenarios, &args.stack).await? {
        return Ok(Exit::Interrupted);
    }
    let requests = between(&session.catalog, &args.good, &args.bad, &args.stack.request(&session.config))?;
    let place = session.placement(&args.provider).new_sandbox().await?;
    let mut releases = Vec::new();
    for (name, request) in requests {
        let stack = project::resolve(&session.catalog, &request)?;
        let plan = Plan::new(stack, request.requested(), place.clone());
        releases.push(Release { name, plan });
    }
    let options = Options { final_work: true, ..args.run.options(&session.config) };
    let (runs, ends) = Bisection { context: &session.context, releases: &releases, options }.run(&scenarios).await;
    session.exit = ends.as_ref().err().map(|error| error.kind.into());
    match session.finish("bisect", runs)? {
        Exit::Interrupted => Ok(Exit::Interrupted),
        exit => ends.map(|()| exit),
    }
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
