//! Upstream's release manifests: fetching them, and taking from them the parts that a sandbox installs.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::cache::State;
use super::download::{Failure, verify};
use super::release::{self, ReleaseAsset};
use super::{Fetcher, blocking};
use crate::model::error::{Error, Result};
use crate::model::k8s::{ENVOY_GROUP, Object, SAFE_UPGRADES, is_crd};
use crate::model::stack::{Bundle, Stack};
use crate::model::yaml;

const LARGEST: u64 = 64 << 20;

/// The files of one stack. They are parsed only on demand, since a sandbox from saved data needs no CRD.
#[derive(Clone)]
pub struct ReleaseFiles {
    /// Differs whenever the CRDs do.
    pub digest: String,
    gateway_api: ReleaseFile,
    envoy_gateway: ReleaseFile,
}

/// The text of one release manifest.
#[derive(Clone)]
pub struct ReleaseFile {
    name: String,
    text: Arc<str>,
    pub sha256: String,
}

impl ReleaseFile {
    fn new(name: &str, bytes: &[u8], sha256: String) -> Self {
        Self { name: name.into(), text: String::from_utf8_lossy(bytes).into(), sha256 }
    }

    pub(super) fn objects(&self) -> Result<Vec<Value>> {
        yaml::values(&self.name, &self.text)
    }

    /// Parses only the documents whose text `wanted` accepts. CRDs are 99% of `install.yaml`.
    fn some_objects(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<Value>> {
        let documents: Vec<&str> = self.text.split("\n---").filter(|document| wanted(document)).collect();
        yaml::values(&self.name, &documents.join("\n---"))
    }
}

fn has_line(document: &str, line: &str) -> bool {
    document.match_indices(line).any(|(at, _)| document[..at].ends_with('\n'))
}

impl ReleaseFiles {
    /// The whole bundle: the CRDs and, from v1.5, the safe-upgrades policy.
    pub fn gateway_api(&self) -> Result<Vec<Value>> {
        self.gateway_api.objects()
    }

    pub fn envoy_gateway_crds(&self) -> Result<Vec<Value>> {
        let mut objects = self.envoy_gateway.some_objects(|text| text.contains(&format!("group: {ENVOY_GROUP}")))?;
        objects.retain(|object| is_crd(object) && object.text("/spec/group") == ENVOY_GROUP);
        Ok(objects)
    }

    /// `install.yaml` without its CRDs and its copy of Gateway API's policy, which is pinned apart.
    pub fn controller_objects(&self) -> Result<Vec<Value>> {
        let mut objects = self.envoy_gateway.some_objects(|text| !has_line(text, "kind: CustomResourceDefinition"))?;
        objects.retain(|object| !is_crd(object) && object.name() != SAFE_UPGRADES);
        Ok(objects)
    }
}

/// A Gateway API bundle in a file of the user's.
pub fn read_bundle(path: &Path) -> Result<ReleaseFile> {
    let name = path.display().to_string();
    let text = yaml::read(path)?;
    let manifest = ReleaseFile::new(&name, text.as_bytes(), hex::encode(Sha256::digest(&text)));
    release::check_bundle(&manifest.objects()?)
        .map_err(|cause| Error::input(format!("{name} is not a Gateway API bundle: {cause}")))?;
    Ok(manifest)
}

impl Fetcher {
    pub async fn manifests(&self, stack: &Stack) -> Result<ReleaseFiles> {
        let controller = &stack.envoy_gateway;
        let asset = ReleaseAsset::EnvoyGateway(controller.version.clone());
        let (gateway_api, envoy_gateway) = tokio::try_join!(self.bundle(stack), async {
            if stack.lacks_envoy_gateway {
                return Ok(ReleaseFile::new("", &[], String::new()));
            }
            Ok(self.release(&asset, controller.sha256.as_deref()).await?)
        })?;
        let digest = hex::encode(Sha256::digest(format!("{} {}", gateway_api.sha256, envoy_gateway.sha256)));
        Ok(ReleaseFiles { digest, gateway_api, envoy_gateway })
    }

    async fn bundle(&self, stack: &Stack) -> Result<ReleaseFile> {
        match &stack.gateway_api.source {
            Bundle::Release(version) => {
                let asset = ReleaseAsset::GatewayApi(version.clone(), stack.channel);
                Ok(self.release(&asset, stack.gateway_api.sha256.as_deref()).await?)
            }
            Bundle::File(path) => read_bundle(path),
            Bundle::Url(url) => {
                let asset = ReleaseAsset::Unreleased(url.clone());
                // What a URL holds may change, so its cached copy serves only where it cannot be asked.
                if self.downloader.check_available(url).is_err() {
                    return Ok(self.release(&asset, None).await?);
                }
                Ok(self.refresh(&asset, None).await?)
            }
        }
    }

    pub(super) async fn release(&self, asset: &ReleaseAsset, pin: Option<&str>) -> Result<ReleaseFile, Failure> {
        let entry = self.cache.entry(asset.entry());
        let cached = || match entry.read()? {
            (_, sha256) if pin.is_some_and(|pin| pin != sha256) => Err(State::Damaged),
            // The catalog's checksum vouches for a file wherever it came from.
            _ if pin.is_none() && !self.downloader.trusts(&entry) => Err(State::Untrusted),
            (bytes, sha256) => Ok(ReleaseFile::new(&entry.path.display().to_string(), &bytes, sha256)),
        };
        if let Ok(manifest) = cached() {
            return Ok(manifest);
        }
        let _lock = if self.cache.is_read_only() { None } else { Some(self.cache.lock(&asset.entry()).await?) };
        match (cached(), self.downloader.check_available(&asset.url())) {
            (Ok(manifest), _) => Ok(manifest),
            (Err(State::Damaged), Err(error)) => Err(entry.damaged(&error).into()),
            (Err(State::Untrusted), Err(error)) => Err(entry.untrusted(&error).into()),
            _ => self.refresh(asset, pin).await,
        }
    }

    /// Downloads a manifest, whatever the cache holds, and stores it if it is what `asset` says.
    pub(super) async fn refresh(&self, asset: &ReleaseAsset, pin: Option<&str>) -> Result<ReleaseFile, Failure> {
        let check = |bytes: Vec<u8>, from: String| async move {
            let manifest = ReleaseFile::new(&from, &bytes, hex::encode(Sha256::digest(&bytes)));
            match pin {
                Some(pin) => verify(&from, "SHA-256", pin, &manifest.sha256)?,
                // With no checksum to go by, a cut or foreign file would otherwise stay in the cache for good.
                None => {
                    let asset = asset.clone();
                    let manifest = manifest.clone();
                    blocking(move || asset.check(&from, &manifest)).await.map_err(Failure::Transient)?;
                }
            }
            Ok((manifest, bytes))
        };
        let (manifest, bytes) = self.downloader.get(&asset.url(), LARGEST, || Ok(Vec::new()), check).await?;
        // A manifest is used from memory, so a cache that belongs to someone else is no obstacle.
        if !self.cache.is_read_only() {
            let mut file = self.cache.scratch()?;
            self.cache.writing(file.write_all(&bytes))?;
            self.cache.entry(asset.entry()).store(file, 0o644, self.downloader.origin_of(&asset.url()))?;
        }
        Ok(manifest)
    }
}
