//! Makes the releases that a repository pins runnable: one that the catalog lacks is added for this run, and one that
//! cannot be had gives way to the nearest patch that can.

use crate::fetch::Fetcher;
use crate::model::error::Result;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::stack::{Catalog, Project, StackRequest, Version};
use crate::source::{Pin, Pins, range};

pub struct Releases {
    pub catalog: Catalog,
    pub pins: Pins,
    /// The projects whose pins `fall_back` has changed.
    pub replaced: Vec<Project>,
}

/// The pins that no flag or setting overrides.
fn in_force<'p>(pins: &'p mut Pins, named: &StackRequest) -> Vec<(Project, &'p mut Pin)> {
    let all = [
        (Project::EnvoyGateway, pins.envoy_gateway.as_mut().filter(|_| named.envoy_gateway.is_none())),
        (Project::GatewayApi, pins.gateway_api.as_mut().filter(|_| named.gateway_api.is_none())),
    ];
    all.into_iter().filter_map(|(project, pin)| Some((project, pin?))).collect()
}

/// The release that a pin names, unless it is a range.
fn exact(pin: &Pin) -> Option<Version> {
    range::version(&pin.version)?.to_string().parse().ok()
}

impl Releases {
    pub fn new(catalog: &Catalog, pins: &Pins) -> Self {
        Self { catalog: catalog.clone(), pins: pins.clone(), replaced: Vec::new() }
    }

    pub fn has_pin(&mut self, named: &StackRequest) -> bool {
        !in_force(&mut self.pins, named).is_empty()
    }

    /// Does what `gatelab versions add` would, in memory, for each pinned release that can be had.
    pub async fn add_pinned(&mut self, fetcher: &Fetcher, named: &StackRequest) -> Result<()> {
        for (project, pin) in in_force(&mut self.pins, named) {
            let mut known = self.catalog.versions(project);
            // An entry that lacks its Envoy was written without the release at hand.
            let releases = &self.catalog.envoy_gateway.releases;
            known
                .retain(|it| project != Project::EnvoyGateway || releases[it].envoy.is_some() || !releases[it].not_run);
            let is_new = |version: &Version| {
                !known.contains(version) && known.first().is_some_and(|oldest| oldest.series() <= version.series())
            };
            let Some(version) = exact(pin).filter(|it| is_new(it) && fetcher.can_get(project, it)) else { continue };
            if project == Project::GatewayApi {
                let release = fetcher.read_gateway_api(&version).await?;
                self.catalog.gateway_api.releases.extend(release.map(|release| (version, release)));
            } else if let Some(mut release) = fetcher.read_envoy_gateway(&version).await? {
                release.not_run = true;
                self.catalog.gateway_api.releases.entry(release.gateway_api.clone()).or_default();
                self.catalog.envoy_gateway.releases.insert(version, release);
            }
        }
        Ok(())
    }

    /// Moves each pin that can be neither found in the cache nor downloaded to the nearest patch that can, and returns a
    /// warning for it. `needs_program` says that the controller's own binary is needed too.
    pub fn fall_back(&mut self, fetcher: &Fetcher, named: &StackRequest, needs_program: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (project, pin) in in_force(&mut self.pins, named) {
            let can_run = |version: &Version| {
                fetcher.can_get(project, version)
                    && (project != Project::EnvoyGateway || !needs_program || fetcher.can_get_controller(version))
            };
            let known = self.catalog.versions(project);
            let names: Vec<String> = known.iter().map(ToString::to_string).collect();
            let in_range = || range::highest(&pin.version, names.iter().map(String::as_str))?.parse().ok();
            let Some(wanted) = exact(pin).or_else(in_range).filter(|it| !can_run(it)) else { continue };
            let patches =
                known.iter().filter(|it| it.series() == wanted.series() && !it.is_prerelease() && can_run(it));
            let Some(nearest) = patches.min_by_key(|it| it.distance_from(&wanted)) else {
                continue;
            };
            let message = format!(
                "the repository pins {project} {}, and {wanted} is not in the cache and cannot be downloaded, so \
                 {nearest} was run in its place",
                pin.version
            );
            let remedy = "run `gatelab cache fetch` on the same input while online";
            findings.push(Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning).at(&pin.at));
            pin.version = nearest.to_string();
            self.replaced.push(project);
        }
        findings
    }
}
