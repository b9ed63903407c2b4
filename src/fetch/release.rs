//! Where each release manifest is published, and how to tell that a file is the one that it claims to be.

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Fetcher;
use super::download::Failure;
use super::manifests::Manifest;
use crate::error::{Error, Result};
use crate::k8s::{ENVOY_GROUP, GATEWAY_GROUP, Object, is_crd};
use crate::stack::catalog::{EnvoyGatewayRelease, GatewayApiRelease};
use crate::stack::{Channel, Version};

const BUNDLE_VERSION: &str = "/metadata/annotations/gateway.networking.k8s.io~1bundle-version";
const CHANNEL: &str = "/metadata/annotations/gateway.networking.k8s.io~1channel";

#[derive(Clone)]
pub enum Claim {
    EnvoyGateway(Version),
    GatewayApi(Version, Channel),
    /// A Gateway API bundle at a URL of the user's.
    Unreleased(String),
}

impl Claim {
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

    pub fn check(&self, from: &str, manifest: &Manifest) -> Result<()> {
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

/// Which kinds an unreleased bundle lacks is for the preflight to say.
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
        let (its_version, its_channel) = (crd.text(BUNDLE_VERSION), crd.text(CHANNEL));
        if its_version != version.to_string() || its_channel != channel.to_string() {
            return Err(format!("its CRD {} is marked `{its_version}` and `{its_channel}`", crd.name()));
        }
        if !crd.items("/spec/versions").iter().any(|version| version["storage"] == true) {
            return Err(format!("its CRD {} has no storage version, so it may be truncated", crd.name()));
        }
    }
    Ok(())
}

/// The labels of `install.yaml` say `latest`, so only the image's tag tells the version.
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
    pub async fn read_envoy_gateway(&self, version: &Version) -> Result<Option<EnvoyGatewayRelease>> {
        let Some(manifest) = self.published(Claim::EnvoyGateway(version.clone())).await? else { return Ok(None) };
        let objects = manifest.objects()?;
        let bundled = crds(&objects, GATEWAY_GROUP).find_map(|crd| crd.text(BUNDLE_VERSION).parse().ok());
        let gateway_api = bundled.ok_or_else(|| {
            Error::environment(format!("Envoy Gateway {version} does not say which Gateway API it was built for"))
        })?;
        Ok(Some(EnvoyGatewayRelease { gateway_api, envoy: None, sha256: Some(manifest.sha256) }))
    }

    pub async fn read_gateway_api(&self, version: &Version) -> Result<Option<GatewayApiRelease>> {
        let mut release = GatewayApiRelease::default();
        for channel in [Channel::Standard, Channel::Experimental] {
            let Some(manifest) = self.published(Claim::GatewayApi(version.clone(), channel)).await? else {
                return Ok(None);
            };
            release.sha256.insert(channel, manifest.sha256);
        }
        Ok(Some(release))
    }

    async fn published(&self, claim: Claim) -> Result<Option<Manifest>> {
        match self.refresh(&claim, None).await {
            Err(Failure::Missing(_)) => Ok(None),
            manifest => Ok(Some(manifest?)),
        }
    }
}
