//! Fills a request's gaps from the catalog.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::catalog::Kinds;
use super::{Bundle, Catalog, Channel, EnvoyGateway, GatewayApi, Kubernetes, Minor, Project};
use super::{Stack, StackRequest, Version, Watch};
use crate::model::error::{Error, Result};
use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, GATEWAY_X_GROUP};

const LATEST: &str = "latest";

impl Catalog {
    /// Fills a request's gaps. The controller's settings are a file, which the caller reads into `controller_config`.
    pub fn resolve(&self, request: &StackRequest) -> Result<Stack> {
        let lacks_envoy_gateway = request.leaves_out_envoy_gateway();
        let named = if lacks_envoy_gateway { None } else { request.envoy_gateway.clone() };
        let controller = named.or_else(|| self.default_controller().map(Version::to_string));
        let controller = self.pick(Project::EnvoyGateway, controller.as_deref().unwrap_or(LATEST))?;
        let envoy_gateway = self.envoy_gateway(&controller)?;
        let channel = request.channel.unwrap_or_default();
        let source = match &request.gateway_api {
            None => Bundle::Release(envoy_gateway.gateway_api.clone()),
            Some(text) => match Bundle::unreleased(text) {
                Some(bundle) => bundle,
                None => Bundle::Release(self.pick(Project::GatewayApi, text)?),
            },
        };
        let kubernetes = request.kubernetes.clone().or(self.default_kubernetes.map(String::from));
        Ok(Stack {
            kubernetes: self.kubernetes(self.pick(Project::Kubernetes, kubernetes.as_deref().unwrap_or(LATEST))?),
            gateway_api: self.gateway_api(source, channel),
            channel,
            envoy_gateway,
            lacks_envoy_gateway,
            controller: request.wants_controller(),
            controller_config: None,
        })
    }

    /// The newest release of Envoy Gateway that has been run, or that the user added.
    fn default_controller(&self) -> Option<&Version> {
        let mut releases = self.envoy_gateway.releases.iter();
        releases.rfind(|(version, release)| !release.not_run && !version.is_prerelease()).map(|(version, _)| version)
    }

    /// The release that `text` names. A pre-release is only ever taken by its full name.
    pub fn pick(&self, project: Project, text: &str) -> Result<Version> {
        let known = self.versions(project);
        let exact = text.parse::<Version>().ok();
        let minor = text.parse::<Minor>().ok();
        let fitting = known.iter().filter(|version| match &exact {
            Some(exact) => *version == exact,
            None => !version.is_prerelease() && (text == LATEST || minor == Some(version.series())),
        });
        fitting.max_by_key(|version| (self.is_in_reach(project, version), *version)).cloned().ok_or_else(|| {
            let supported = known.iter().join(", ");
            let error = Error::input(format!("unknown {project} version `{text}`\nsupported: {supported}"));
            let new = exact.map_or("VERSION".into(), |version| version.to_string());
            let add = format!("for another release, run `gatelab versions add {} {new}`", project.key());
            if text.contains(',') { error.help("only `gatelab matrix` takes a list") } else { error.help(add) }
        })
    }

    fn is_in_reach(&self, project: Project, version: &Version) -> bool {
        !self.out_of_reach.iter().any(|(own, it)| (*own, it) == (project, version))
    }

    /// The newest patch of each minor, oldest first.
    pub fn newest_patches(&self, project: Project) -> Vec<Version> {
        let released = self.versions(project).into_iter().filter(|version| !version.is_prerelease());
        let released = released.sorted_by_key(|version| self.is_in_reach(project, version));
        let newest: BTreeMap<Minor, Version> = released.map(|version| (version.series(), version)).collect();
        newest.into_values().collect()
    }

    /// Those of `versions` that come after what the catalog has of their minor. Older gaps are left alone.
    pub fn newer(&self, project: Project, versions: impl Iterator<Item = Version>) -> BTreeSet<Version> {
        let known = self.versions(project);
        let is_newer = |version: &Version| {
            let newest = known.iter().rfind(|known| known.series() <= version.series());
            newest.is_some_and(|newest| version > newest)
        };
        versions.filter(is_newer).collect()
    }

    fn kubernetes(&self, version: Version) -> Kubernetes {
        let release = self.kubernetes[&version].clone();
        Kubernetes {
            version,
            node_image: Some(release.node_image),
            kind: release.kind,
            oldest_kind: release.oldest_kind,
            envtest: release.envtest,
        }
    }

    pub fn gateway_api(&self, source: Bundle, channel: Channel) -> GatewayApi {
        let Bundle::Release(version) = &source else {
            return GatewayApi { source, sha256: None, oldest_kubernetes: None };
        };
        let sha256 = self.gateway_api.releases.get(version).and_then(|release| release.sha256.get(&channel)).cloned();
        let facts = self.gateway_api.minors.range(..=version.series()).next_back();
        let oldest_kubernetes = facts.and_then(|(_, facts)| facts.oldest_kubernetes.get(&channel)).copied();
        GatewayApi { source, sha256, oldest_kubernetes }
    }

    /// The facts about a listed release. Those that the catalog lacks come from the nearest older one that has them.
    pub fn envoy_gateway(&self, version: &Version) -> Result<EnvoyGateway> {
        let catalog = &self.envoy_gateway;
        let too_old = || Error::input(format!("Envoy Gateway {version} is older than any that gatelab can run"));
        let release = &catalog.releases[version];
        let (&minor, facts) = catalog.minors.range(..=version.series()).next_back().ok_or_else(too_old)?;
        let siblings = catalog.releases.iter().filter(|(other, _)| other.series() == version.series());
        let (siblings_before, siblings_after): (Vec<_>, Vec<_>) = siblings.partition(|(other, _)| *other <= version);
        let nearest = siblings_before.into_iter().rev().chain(siblings_after);
        let envoy = nearest.chain(catalog.releases.range(..version).rev()).find_map(|(_, other)| other.envoy.clone());
        let required = watches(&facts.required, GATEWAY_GROUP).map(|watch| Watch { required: true, ..watch });
        let optional = watches(&facts.optional, GATEWAY_GROUP);
        let if_enabled = watches(&facts.if_enabled, GATEWAY_GROUP)
            .map(|watch| Watch { setting: Some("gatewayAPI.enabled".into()), ..watch });
        let own = watches(&catalog.own_kinds, ENVOY_GROUP);
        Ok(EnvoyGateway {
            version: version.clone(),
            envoy: envoy.ok_or_else(too_old)?,
            envoy_is_certain: release.envoy.is_some(),
            gateway_api: release.gateway_api.clone(),
            oldest_kubernetes: facts.oldest_kubernetes,
            newest_kubernetes: facts.newest_kubernetes,
            watches: required.chain(optional).chain(if_enabled).chain(own).collect(),
            sha256: release.sha256.clone(),
            inherited: (minor != version.series()).then_some(minor),
        })
    }
}

/// A watch for each kind. Gateway API keeps the kinds that it prefixes with X in a group of their own.
fn watches(kinds: &Kinds, group: &'static str) -> impl Iterator<Item = Watch> {
    kinds.iter().map(move |(kind, version)| Watch {
        group: if group == GATEWAY_GROUP && kind.starts_with('X') { GATEWAY_X_GROUP } else { group }.into(),
        version: version.clone(),
        kind: kind.clone(),
        required: false,
        setting: None,
    })
}
