//! `gatelab upgrade`: turns the flags into a list of stops.

use std::sync::Arc;

use super::bundle::{BundleArgs, ReductionArgs};
use super::exit::Exit;
use super::flags::{SourceArgs, StackArgs, VerdictArgs};
use super::input::{InputArgs, first_in_use};
use super::output::ReportArgs;
use super::session::{RunArgs, SandboxArgs, Session};
use crate::commands::bundle::Bundle;
use crate::commands::upgrade::{Order, Rehearsal, Stop};
use crate::model::error::{Error, Result};
use crate::model::stack::{Catalog, Stack, StackRequest};
use crate::project::Target;
use crate::{project, scenario};

#[derive(clap::Args)]
#[command(mut_arg("keep", |argument| argument.help("Leave the sandbox running at the last stop")))]
#[command(mut_arg("sandbox", |argument| argument.help("The name under which --keep leaves it").requires("keep")))]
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
    #[command(flatten)]
    reduction: ReductionArgs,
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
    let scenarios = match journey.scenario.as_slice() {
        [] => Vec::new(),
        targets => scenario::load(targets, args.run.filter.as_deref())?,
    };
    scenarios.iter().try_for_each(|scenario| scenario.refuse_manifests("upgrade"))?;
    let session = Session::before_loading(args.source.config()?, &args.source, &args.reports)?.judged_by(&args.verdict);
    let project = session.project(&args.sandbox);
    if let Some(name) = &args.sandbox.sandbox
        && project.placement.running_stack()?.is_some()
    {
        let error = Error::input(format!("upgrade needs a new sandbox, and {name} exists"));
        return Err(error.help("--keep leaves the new one running at its last stop"));
    }
    let from = journey.from.as_deref().map(StackRequest::parse_stack).transpose()?;
    let named = from.unwrap_or_default().over(&args.input.stack(&args.stack, &session.config));
    let needs_one_cluster = first_in_use([("--keep", args.sandbox.keep), ("--bundle", args.bundle.is_wanted())]);
    let input = args.input.input(&session.config, named, needs_one_cluster)?;
    let Some(mut targets) = session.load(args.input.has_pipe(), project.load(&input)).await? else {
        return Ok(Exit::Interrupted);
    };
    let all_stops = targets.iter_mut().map(|target| journey.stops_for(&session.catalog, target));
    let all_stops = all_stops.collect::<Result<Vec<Vec<Stop>>>>()?;

    let mut bundle = args.bundle.open("upgrade")?;
    let mut runs = Vec::new();
    for (Target { manifests, pinned, mut plan }, stops) in targets.into_iter().zip(all_stops) {
        let manifests = (!input.is_empty()).then_some(manifests);
        bundle.plan(&mut plan)?;
        if let Some(manifests) = &manifests {
            bundle.manifests(manifests);
        }
        journey.add_to(&mut bundle, &plan.stack, &stops)?;
        bundle.scenarios(Some("--scenario"), &journey.scenario, &scenarios)?;
        args.run.add_to(&mut bundle, &session.config);

        let rehearsal = Rehearsal {
            stops: &stops,
            order: journey.order,
            skip_crds: journey.skip_crds,
            manifests,
            scenarios: &scenarios,
            options: args.run.options(&session.config),
        };
        let mut own = rehearsal.run(&session.context, &plan).await;
        if let Some(manifests) = &rehearsal.manifests {
            let rerun = async |manifests| {
                Rehearsal { manifests: Some(manifests), ..rehearsal }.run(&session.context, &plan).await
            };
            Box::pin(bundle.reduce(args.reduction.reduction(), &session.context, &plan.stack, manifests, &own, rerun))
                .await?;
        }
        pinned.explain(&mut own);
        runs.extend(own);
        if session.context.interrupt.is_cancelled() {
            break;
        }
    }
    session.finish_with_bundle(&bundle, runs)
}

impl JourneyArgs {
    /// One cluster's stops after the first. All of them, and the first, get the controller settings of its manifests.
    fn stops_for(&self, catalog: &Catalog, target: &mut Target) -> Result<Vec<Stop>> {
        let first = &target.pinned.request_to_move(catalog, &target.manifests);
        if self.from.is_none() && first.envoy_gateway.is_none() {
            let error = Error::input("the input pins no release of Envoy Gateway to start from");
            return Err(error.help("name the first stop with --from"));
        }
        let mut stops = self.stops(target.pinned.catalog.as_ref().unwrap_or(catalog), first)?;
        if let Some(manifests) = Arc::get_mut(&mut target.manifests) {
            manifests.allow_stand_ins_for_absent_services();
        }
        target.manifests.configure(&mut target.plan.stack);
        for stop in &mut stops {
            target.manifests.configure(&mut stop.stack);
            if let Some(name) = target.plan.requested.get("cluster") {
                stop.requested.insert("cluster".into(), name.clone());
            }
        }
        Ok(stops)
    }

    fn add_to(&self, bundle: &mut Bundle, first: &Stack, stops: &[Stop]) -> Result<()> {
        bundle.stack("--from", first)?;
        for stop in &stops[..self.to.len()] {
            bundle.stack("--to", &stop.stack)?;
        }
        for (flag, is_set) in [
            ("--order=controller-first", self.order == Order::ControllerFirst),
            ("--skip-crds", self.skip_crds),
            ("--rollback", self.rollback),
        ] {
            if is_set {
                bundle.flag(flag);
            }
        }
        Ok(())
    }

    /// The stops after the first.
    fn stops(&self, catalog: &Catalog, first: &StackRequest) -> Result<Vec<Stop>> {
        let start = project::resolve(catalog, first)?;
        if self.skip_crds && !start.controller {
            return Err(Error::input("with both --skip-crds and --no-controller there is nothing to upgrade"));
        }
        let mut request = first.clone();
        let mut stops = Vec::new();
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
        if self.rollback {
            stops.push(Stop { stack: start, requested: first.requested() });
        }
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
