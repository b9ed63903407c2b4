//! Where each release manifest is published, and how to tell that a file is the one that it claims to be.

use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Fetcher;
use super::download::Failure;
use super::manifests::ReleaseFile;
use crate::model::error::{Error, Result};
use crate::model::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Object, is_crd};
use crate::model::stack::catalog::{EnvoyGatewayRelease, GatewayApiRelease};
use crate::model::stack::{Channel, Project, Version};

const BUNDLE_VERSION: &str = "/metadata/annotations/gateway.networking.k8s.io~1bundle-version";
const CHANNEL: &str = "/metadata/annotations/gateway.networking.k8s.io~1channel";

/// A manifest that upstream publishes.
#[derive(Clone)]
pub enum ReleaseAsset {
    EnvoyGateway(Version),
    GatewayApi(Version, Channel),
    /// A Gateway API bundle at a URL of the user's.
    Unreleased(String),
}

impl ReleaseAsset {
    pub fn url(&self) -> String {
        match self {
            Self::EnvoyGateway(version) => {
                format!("https://github.com/envoyproxy/gateway/releases/download/{version}/install.yaml")
            }
            Self::GatewayApi(version, channel) => format!(
                "https://github.com/kubernetes-sigs/gateway-api/releases/download/{version}/{channel}-install.yaml"
            ),
            Self::Unreleased(url) => url.clone(),
        }
    }

    /// Its path within the cache.
    pub fn entry(&self) -> String {
        match self {
            Self::EnvoyGateway(version) => format!("manifests/envoy-gateway/{version}/install.yaml"),
            Self::GatewayApi(version, channel) => format!("manifests/gateway-api/{version}/{channel}-install.yaml"),
            Self::Unreleased(url) => {
                format!("manifests/gateway-api/unreleased/{}.yaml", hex::encode(&Sha256::digest(url)[..8]))
            }
        }
    }

    pub fn check(&self, from: &str, manifest: &ReleaseFile) -> Result<()> {
        let objects = manifest.objects().map_err(|error| format!("it is corrupt: {}", error.message));
        let (what, verdict) = match self {
            Self::EnvoyGateway(version) => {
                (format!("Envoy Gateway {version}"), objects.and_then(|objects| check_controller(&objects, version)))
            }
            Self::GatewayApi(version, channel) => (
                format!("Gateway API {version} {channel}"),
                objects.and_then(|objects| check_release(&objects, version, *channel)),
            ),
            Self::Unreleased(_) => ("a Gateway API bundle".into(), objects.and_then(|objects| check_bundle(&objects))),
        };
        verdict.map_err(|cause| Error::environment(format!("{from} is not {what}: {cause}")))
    }
}

fn crds<'a>(objects: &'a [Value], group: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| is_crd(object) && object.text("/spec/group") == group)
}

/// Checks that a file is a bundle at all. Which kinds it lacks is for the preflight to say.
pub fn check_bundle(objects: &[Value]) -> Result<(), String> {
    crds(objects, GATEWAY_GROUP).next().map(drop).ok_or(format!("it holds no CRD of {GATEWAY_GROUP}"))
}

fn check_release(objects: &[Value], version: &Version, channel: Channel) -> Result<(), String> {
    for kind in ["GatewayClass", "Gateway", "HTTPRoute", "ReferenceGrant"] {
        if !crds(objects, GATEWAY_GROUP).any(|crd| crd.text("/spec/names/kind") == kind) {
            return Err(format!("it has no CRD for {kind}, so it may be truncated"));
        }
    }
    for crd in crds(objects, GATEWAY_GROUP) {
        let its_version = crd.text(BUNDLE_VERSION);
        let its_channel = crd.text(CHANNEL);
        if its_version != version.to_string() || its_channel != channel.to_string() {
            return Err(format!("its CRD {} is marked `{its_version}` and `{its_channel}`", crd.name()));
        }
        if !crd.items("/spec/versions").iter().any(|version| version["storage"] == true) {
            return Err(format!("its CRD {} has no storage version, so it may be truncated", crd.name()));
        }
    }
    Ok(())
}

/// Checks `install.yaml`. Its labels say `latest`, so only the image's tag tells the version.
fn check_controller(objects: &[Value], version: &Version) -> Result<(), String> {
    for kind in ["Deployment", "Job"] {
        let workload = objects.iter().find(|object| object.kind() == kind);
        let workload = workload.ok_or(format!("it has no {kind}, so it may be truncated"))?;
        let image = workload.text("/spec/template/spec/containers/0/image");
        if !image.split('@').next().is_some_and(|name| name.ends_with(&format!(":{version}"))) {
            return Err(format!("its {kind} runs the image `{image}`"));
        }
    }
    crds(objects, ENVOY_GROUP).next().map(drop).ok_or(format!("it holds no CRD of {ENVOY_GROUP}"))
}

/// Reading a release for the catalog. `None` means that it has not been published, or not yet with all its files.
impl Fetcher {
    /// Whether a release's manifest is in the cache, or a download of it can be tried.
    pub fn can_get(&self, project: Project, version: &Version) -> bool {
        let assets = match project {
            Project::EnvoyGateway => vec![ReleaseAsset::EnvoyGateway(version.clone())],
            Project::GatewayApi => [Channel::Standard, Channel::Experimental]
                .map(|it| ReleaseAsset::GatewayApi(version.clone(), it))
                .into(),
            Project::Kubernetes => return true,
        };
        let can_get = |asset: &ReleaseAsset| {
            self.cache.entry(asset.entry()).path.exists() || self.downloader.check_available(&asset.url()).is_ok()
        };
        assets.iter().any(can_get)
    }

    pub async fn read_envoy_gateway(&self, version: &Version) -> Result<Option<EnvoyGatewayRelease>> {
        let Some(manifest) = self.published(ReleaseAsset::EnvoyGateway(version.clone())).await? else {
            return Ok(None);
        };
        let objects = manifest.objects()?;
        let bundled = crds(&objects, GATEWAY_GROUP).find_map(|crd| crd.text(BUNDLE_VERSION).parse().ok());
        let gateway_api = bundled.ok_or_else(|| {
            Error::environment(format!("Envoy Gateway {version} does not say which Gateway API it was built for"))
        })?;
        let envoy = self.read_default_envoy(version).await?;
        Ok(Some(EnvoyGatewayRelease { gateway_api, envoy, sha256: Some(manifest.sha256), not_run: false }))
    }

    /// The Envoy that a controller asks for, which only its source tells. `None` if a mirror lacks that file, or if
    /// it names no release, as a release candidate's may not.
    async fn read_default_envoy(&self, version: &Version) -> Result<Option<Version>> {
        let url =
            format!("https://raw.githubusercontent.com/envoyproxy/gateway/{version}/api/v1alpha1/shared_types.go");
        let constant = r#"(?m)^\s*DefaultEnvoyProxyImage\s*=\s*"[^"]*/envoy:distroless-(v[0-9.]+)["@]"#;
        let constant = Regex::new(constant).expect("the pattern is valid");
        match self.downloader.text(&url).await {
            Err(Failure::Missing(_)) => Ok(None),
            Err(_) if self.offline() => Ok(None),
            source => Ok(constant.captures(&source?).and_then(|found| found[1].parse().ok())),
        }
    }

    pub async fn read_gateway_api(&self, version: &Version) -> Result<Option<GatewayApiRelease>> {
        let mut release = GatewayApiRelease::default();
        for channel in [Channel::Standard, Channel::Experimental] {
            let Some(manifest) = self.published(ReleaseAsset::GatewayApi(version.clone(), channel)).await? else {
                return Ok(None);
            };
            release.sha256.insert(channel, manifest.sha256);
        }
        Ok(Some(release))
    }

    async fn published(&self, asset: ReleaseAsset) -> Result<Option<ReleaseFile>> {
        let is_only_cached =
            self.downloader.check_available(&asset.url()).is_err() && self.cache.entry(asset.entry()).path.exists();
        let manifest = if is_only_cached { self.release(&asset, None).await } else { self.refresh(&asset, None).await };
        match manifest {
            Err(Failure::Missing(_)) => Ok(None),
            manifest => Ok(Some(manifest?)),
        }
    }
}
