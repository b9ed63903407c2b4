//! The stack that a repository pins, under whatever the user named.

use crate::fetch::Fetcher;
use crate::model::error::{Error, Result};
use crate::model::k8s::Manifests;
use crate::model::outcome::{Outcome, Run};
use crate::model::stack::{Catalog, Project, StackRequest};
use crate::source::{self, Cluster, Options, Pin, Pins, range};

/// Reads the clusters of a repository, with each one's charts told about the Gateway API that it will be checked on.
pub async fn read(
    options: &Options,
    fetcher: &Fetcher,
    catalog: &Catalog,
    named: &StackRequest,
) -> Result<Vec<Cluster>> {
    let api_versions = |pins: &Pins| {
        let stack = catalog.resolve(&Pinned::new(catalog, named, pins).ok()?.request).ok()?;
        Some(source::api_versions(stack.gateway_api.version()))
    };
    source::read(options, fetcher, api_versions).await
}

/// A request with its gaps filled from a repository.
#[derive(Default)]
pub struct Pinned {
    pub request: StackRequest,
    /// Where each version was found, and whether it was taken.
    pub facts: Vec<String>,
    /// The flags that would replace what was taken.
    flags: Vec<String>,
    /// The catalog with the pinned releases, which the usual one may lack.
    pub catalog: Option<Catalog>,
}

impl Pinned {
    /// Fails if the repository pins a release that the catalog lacks, since testing another would mislead.
    pub fn new(catalog: &Catalog, named: &StackRequest, pins: &Pins) -> Result<Self> {
        let mut pinned = Self { request: named.clone(), ..Self::default() };
        if let Some(pin) = &pins.envoy_gateway {
            pinned.request.envoy_gateway =
                Some(pinned.version(catalog, Project::EnvoyGateway, &named.envoy_gateway, pin)?);
        }
        if let Some(pin) = &pins.gateway_api {
            pinned.request.gateway_api = Some(pinned.version(catalog, Project::GatewayApi, &named.gateway_api, pin)?);
        }
        if let Some((channel, at)) = &pins.channel
            && named.channel.is_none()
        {
            pinned.request.channel = Some(*channel);
            pinned.facts.push(format!("Gateway API's {channel} channel is installed at {at}"));
        }
        if let Some(Pin { version, at }) = pins.kubernetes.as_ref().filter(|_| named.kubernetes.is_none()) {
            if catalog.pick(Project::Kubernetes, version).is_ok() {
                pinned.request.kubernetes = Some(version.clone());
                pinned.flags.push("--kubernetes".into());
            } else {
                pinned.facts.push(format!("{at} runs Kubernetes {version}, which is not in gatelab's catalog"));
            }
        }
        Ok(pinned)
    }

    fn version(
        &mut self,
        catalog: &Catalog,
        project: Project,
        named: &Option<String>,
        Pin { version, at }: &Pin,
    ) -> Result<String> {
        let flag = format!("--{}", project.key());
        let asked = if version.is_empty() { "*" } else { version };
        if let Some(named) = named {
            let is_same = range::version(asked).is_some()
                && range::version(asked) == named.rsplit(' ').next().and_then(range::version);
            let instead = if is_same { String::new() } else { format!("; {named} was asked for instead") };
            self.facts.push(format!("{project} {asked} is pinned at {at}{instead}"));
            return Ok(named.clone());
        }
        let known: Vec<String> = catalog.versions(project).iter().map(ToString::to_string).collect();
        // Of a range, the default comes before a newer release that has never been run.
        let default = catalog.resolve(&StackRequest::default())?.envoy_gateway.version.to_string();
        let default = if project == Project::EnvoyGateway { range::highest(asked, [default.as_str()]) } else { None };
        let Some(release) = default.or_else(|| range::highest(asked, known.iter().map(String::as_str))) else {
            let error = Error::input(format!(
                "{at}: the repository pins {project} {asked}, which is not in gatelab's catalog and could not be downloaded"
            ));
            let add = format!(
                "`gatelab versions add {} {}`",
                project.key(),
                range::version(asked).map_or("VERSION".into(), |it| it.to_string())
            );
            return Err(error.help(format!("run {add} while online, or name another release with {flag}")));
        };
        self.facts.push(match range::version(asked) {
            Some(_) => format!("{project} {release} is pinned at {at}"),
            None => format!("{project} {release} was taken from the range {asked}, which is pinned at {at}"),
        });
        self.flags.push(flag);
        Ok(release.into())
    }

    /// The request that an upgrade starts from. Where a cluster has the Gateway API that its controller was built for,
    /// that is not pinned, and moves with the controller.
    pub fn request_to_move(&self, catalog: &Catalog, manifests: &Manifests) -> StackRequest {
        let following = StackRequest { gateway_api: None, ..self.request.clone() };
        let catalog = self.catalog.as_ref().unwrap_or(catalog);
        let is_from_a_cluster =
            !manifests.stored_crds.is_empty() && self.flags.iter().any(|flag| flag == "--gateway-api");
        let is_the_same = catalog.resolve(&following).ok() == catalog.resolve(&self.request).ok();
        if is_from_a_cluster && is_the_same { following } else { self.request.clone() }
    }

    /// Drops what it says of the pins of these projects, where another release had to be taken.
    pub fn forget_facts_of(&mut self, projects: &[Project]) {
        self.facts.retain(|fact| !projects.iter().any(|project| fact.starts_with(&format!("{project} v"))));
    }

    /// Says in a cluster's first run where its stack came from, and how to choose another if it could not be had.
    pub fn explain(&self, runs: &mut [Run]) {
        let Some(run) = runs.first_mut() else { return };
        run.facts.splice(0..0, self.facts.iter().cloned());
        let has_started = run.phases.iter().any(|phase| phase.name == "controller" && phase.outcome == Outcome::Pass);
        if run.outcome == Outcome::Error && !has_started && !self.flags.is_empty() {
            let advice =
                format!("the repository pins this stack; to check on another, pass {}", self.flags.join(" or "));
            run.reason = Some(run.reason.iter().chain([&advice]).cloned().collect::<Vec<_>>().join("\n"));
        }
    }
}
