//! `gatelab upgrade`: turns the flags into a list of stops.

use std::sync::Arc;

use super::bundle::BundleArgs;
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::input::{self, InputArgs};
use super::output::ReportArgs;
use super::session::{RunArgs, SandboxArgs, Session};
use crate::commands::upgrade::{Order, Rehearsal, Stop};
use crate::model::error::{Error, Result};
use crate::model::stack::{Catalog, StackRequest};
use crate::project::Pinned;
use crate::sandbox::SandboxTarget;
use crate::source::Cluster;
use crate::{project, scenario};

#[derive(clap::Args)]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running at the last stop")))]
#[command(mut_arg("sandbox", |argument| argument.help("The name under which --keep leaves it").requires("keep")))]
#[command(mut_arg("kubeconfig", |argument| argument.hide(true)), mut_arg("context", |argument| argument.hide(true)))]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    journey: JourneyArgs,
    #[command(flatten)]
    run: RunArgs,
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
    bundle: BundleArgs,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Upgrade")]
struct JourneyArgs {
    /// The first stop, such as envoy-gateway=1.7.1,gateway-api=1.4.1,channel=standard [default: what the input pins]
    #[arg(long, value_name = "STACK")]
    from: Option<String>,
    /// The next stop; a key that it leaves out keeps its value. Repeat it for more stops
    #[arg(long, value_name = "STACK", required = true)]
    to: Vec<String>,
    /// Which goes first at each stop
    #[arg(long, value_enum, default_value_t)]
    order: Order,
    /// Leave the CRDs as they are, as `helm upgrade` does
    #[arg(long)]
    skip_crds: bool,
    /// After the last stop, go back to the first
    #[arg(long)]
    rollback: bool,
    /// Also run these scenarios at each stop
    #[arg(long, value_name = "SUITE|FILE|DIR")]
    scenario: Vec<String>,
}

pub async fn run(mut args: Args) -> Result<Exit> {
    args.input.default_to(&args.source.config()?)?;
    let Args { journey, .. } = &args;
    if args.sandbox.kubeconfig.is_some() {
        return Err(Error::input("upgrade replaces CRDs, controller and proxies, so it refuses a cluster of your own")
            .help(
                "dump its objects with `kubectl get -A -o yaml` and rehearse with that file; \
                   `gatelab crds install --dry-run` shows what new CRDs would do there",
            ));
    }
    let scenarios = match journey.scenario.as_slice() {
        [] => Vec::new(),
        targets => scenario::load(targets, args.run.filter.as_deref())?,
    };
    scenarios.iter().try_for_each(|scenario| scenario.refuse_manifests("upgrade"))?;
    let config = args.source.config()?;
    let from = journey.from.as_deref().map(StackRequest::parse_stack).transpose()?;
    let named = from.unwrap_or_default().over(&args.stack.request(&config));
    let clusters = match args.input.is_empty() {
        true => vec![Cluster::default()],
        false => args.input.read(&args.source.fetcher(&config)?, &named).await?,
    };
    for (what, _) in
        [("--keep", args.sandbox.keep), ("--bundle", args.bundle.is_wanted())].into_iter().filter(|(_, is_set)| *is_set)
    {
        input::require_one(&clusters, what)?;
    }
    let session = Session::open(&args.source, &args.reports)?.judged_by(&args.verdict);
    let mut journeys = Vec::new();
    for cluster in &clusters {
        let first = Pinned::new(&session.catalog, &named, &cluster.pins)?;
        if journey.from.is_none() && first.request.envoy_gateway.is_none() {
            return Err(Error::input("the input pins no release of Envoy Gateway to start from")
                .help("name the first stop with --from"));
        }
        let mut stops = journey.stops(&session.catalog, &first.request)?;
        let plan = session.plan(&args.sandbox, &first.request).await?.for_cluster(&cluster.name);
        if let SandboxTarget::Kept(name) = &plan.place {
            return Err(Error::input(format!("upgrade needs a new sandbox, and {name} exists"))
                .help("--keep leaves the new one running at its last stop"));
        }
        stops.iter_mut().for_each(|stop| {
            stop.requested.extend(plan.requested.get("cluster").map(|name| ("cluster".into(), name.clone())))
        });
        journeys.push((first, plan, stops));
    }

    let (mut bundle, mut runs) = (args.bundle.open("upgrade")?, Vec::new());
    for (Cluster { manifests, .. }, (first, mut plan, mut stops)) in clusters.into_iter().zip(journeys) {
        for stack in stops.iter_mut().map(|stop| &mut stop.stack).chain([&mut plan.stack]) {
            manifests.configure(stack);
        }

        let manifests = (!args.input.is_empty()).then(|| Arc::new(manifests));
        bundle.plan(&mut plan)?;
        manifests.iter().for_each(|manifests| bundle.manifests(manifests));
        bundle.stack("--from", &plan.stack)?;
        stops[..journey.to.len()].iter().try_for_each(|stop| bundle.stack("--to", &stop.stack))?;
        bundle.switch("--order=controller-first", journey.order == Order::ControllerFirst);
        bundle.switch("--skip-crds", journey.skip_crds);
        bundle.switch("--rollback", journey.rollback);
        bundle.scenarios(Some("--scenario"), &journey.scenario, &scenarios)?;
        bundle.options(&args.run, &session.config);

        let rehearsal = Rehearsal {
            stops: &stops,
            order: journey.order,
            skip_crds: journey.skip_crds,
            manifests,
            scenarios: &scenarios,
            options: args.run.options(&session.config),
        };
        let mut own = rehearsal.run(&session.context, &plan).await;
        first.explain(&mut own);
        runs.extend(own);
        if session.context.interrupt.is_cancelled() {
            break;
        }
    }
    bundle.finish(session, runs)
}

impl JourneyArgs {
    /// The stops after the first.
    fn stops(&self, catalog: &Catalog, first: &StackRequest) -> Result<Vec<Stop>> {
        let start = project::resolve(catalog, first)?;
        if self.skip_crds && !start.controller {
            return Err(Error::input("with both --skip-crds and --no-controller there is nothing to upgrade"));
        }
        let (mut request, mut stops) = (first.clone(), Vec::new());
        for text in &self.to {
            let named = StackRequest::parse_stack(text)?;
            request = named.over(&request);
            let mut stack = project::resolve(catalog, &request)?;
            if stack.kubernetes != start.kubernetes {
                return Err(Error::input(format!("in the stack `{text}`: kubernetes cannot change between stops"))
                    .help("name it once, in --from; `gatelab matrix` compares versions of Kubernetes"));
            }
            if self.skip_crds {
                if stack.channel != start.channel
                    || (named.gateway_api.is_some() && stack.gateway_api != start.gateway_api)
                {
                    return Err(Error::input(format!(
                        "the stack `{text}` asks for other CRDs, which --skip-crds forbids"
                    )));
                }
                stack.gateway_api = start.gateway_api.clone();
            }
            stops.push(Stop { stack, requested: request.requested() });
        }
        stops.extend(self.rollback.then(|| Stop { stack: start, requested: first.requested() }));
        Ok(stops)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(from: &str, to: &[&str], journey: JourneyArgs) -> Result<Vec<String>> {
        let journey = JourneyArgs { to: to.iter().map(|text| text.to_string()).collect(), ..journey };
        let stops = journey.stops(&Catalog::built_in()?, &StackRequest::parse_stack(from)?)?;
        Ok(stops.iter().map(|stop| stop.stack.id().split("-k8s").next().unwrap().into()).collect())
    }

    #[test]
    fn gateway_api_follows_the_controller_until_a_stop_names_it() {
        let to = ["envoy-gateway=1.8.3", "gateway-api=1.5.0,channel=standard", "envoy-gateway=1.9.0"];
        assert_eq!(
            ids("envoy-gateway=1.7.1", &to, JourneyArgs { rollback: true, ..JourneyArgs::default() }).unwrap(),
            [
                "eg1.8.3-ga1.5.1-experimental",
                "eg1.8.3-ga1.5.0-standard",
                "eg1.9.0-ga1.5.0-standard",
                "eg1.7.1-ga1.4.1-experimental"
            ]
        );
    }

    #[test]
    fn skipped_crds_stay_at_the_first_stops_release() {
        let skip = || JourneyArgs { skip_crds: true, ..JourneyArgs::default() };
        assert_eq!(
            ids("envoy-gateway=1.7.1", &["envoy-gateway=1.8.3"], skip()).unwrap(),
            ["eg1.8.3-ga1.4.1-experimental"]
        );
        assert!(ids("envoy-gateway=1.7.1", &["gateway-api=1.5.1"], skip()).is_err());
    }

    #[test]
    fn kubernetes_cannot_change() {
        let error = ids("kubernetes=1.33", &["kubernetes=1.34"], JourneyArgs::default()).unwrap_err();
        assert!(error.message.contains("kubernetes cannot change"), "{error}");
    }
}
