//! The versions under test, and what goes with what. Nothing here does I/O.

pub mod catalog;
pub mod matrix;
mod request;
mod resolve;
#[cfg(test)]
mod tests;
mod version;

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::finding::{Code, Finding};
use crate::model::k8s::Object;
pub use catalog::{Catalog, Project};
pub use request::StackRequest;
pub use version::{Minor, Version};

/// In place of a release of Envoy Gateway, this asks for neither its controller nor its CRDs.
pub const NO_ENVOY_GATEWAY: &str = "none";

pub const COMPATIBILITY_TABLE: &str = "https://gateway.envoyproxy.io/news/releases/matrix/";

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Standard,
    #[default]
    Experimental,
}

/// A request with every gap filled from the catalog. A sandbox's state holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stack {
    pub kubernetes: Kubernetes,
    pub gateway_api: GatewayApi,
    pub channel: Channel,
    /// Its CRDs are installed even where no controller runs.
    pub envoy_gateway: EnvoyGateway,
    /// Not even the CRDs are installed. `envoy_gateway` then only supplies the other versions' defaults.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_envoy_gateway: bool,
    pub controller: bool,
    /// The user's `EnvoyGateway` document.
    pub controller_config: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubernetes {
    pub version: Version,
    /// Pinned by digest, unless the user added it without one.
    pub node_image: Option<String>,
    /// The release of kind to download for the node image.
    pub kind: Version,
    /// The oldest kind that can work with the node image.
    pub oldest_kind: Version,
    /// The nearest patch for which etcd and kube-apiserver are published.
    pub envtest: Version,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayApi {
    pub source: Bundle,
    /// Of the chosen channel's file.
    pub sha256: Option<String>,
    /// The oldest Kubernetes that takes every CRD of the chosen channel.
    pub oldest_kubernetes: Option<Minor>,
}

/// Where Gateway API's CRDs come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Bundle {
    Release(Version),
    File(PathBuf),
    Url(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvoyGateway {
    pub version: Version,
    /// The Envoy that it asks for.
    pub envoy: Version,
    /// The catalog has that for this very release, and has not taken it from a neighbour.
    #[serde(default)]
    pub envoy_is_certain: bool,
    /// The Gateway API release that it was built for.
    pub gateway_api: Version,
    pub oldest_kubernetes: Minor,
    pub newest_kubernetes: Minor,
    /// Every kind that it can watch. `Stack::watches` has those that it will.
    pub watches: Vec<Watch>,
    /// Of its `install.yaml`.
    pub sha256: Option<String>,
    /// The minor whose watches and Kubernetes range stand in, where the catalog has none for this release's own.
    pub inherited: Option<Minor>,
}

impl EnvoyGateway {
    pub fn envoy_image(&self) -> String {
        format!("docker.io/envoyproxy/envoy:distroless-{}", self.envoy)
    }
}

/// A kind that the controller looks for at start, at one exact version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub required: bool,
    /// The list in the controller's settings that has to name the kind, such as `gatewayAPI.enabled`.
    pub setting: Option<String>,
}

impl Stack {
    /// Names the versions, in characters that suit a file name too.
    pub fn id(&self) -> String {
        let gateway_api = match self.gateway_api.version() {
            Some(version) => format!("ga{}-{}", version.number(), self.channel),
            None => "ga-unreleased".into(),
        };
        let rest = format!("{gateway_api}-k8s{}", self.kubernetes.version.number());
        if self.controller { format!("eg{}-{rest}", self.envoy_gateway.version.number()) } else { rest }
    }

    /// The value of `--envoy-gateway` that asks for this stack.
    pub fn envoy_gateway_release(&self) -> String {
        if self.lacks_envoy_gateway { NO_ENVOY_GATEWAY.into() } else { self.envoy_gateway.version.to_string() }
    }

    /// The kinds that the controller looks for, given its settings.
    pub fn watches(&self) -> Vec<Watch> {
        let enabled = |watch: &Watch, setting: &str| {
            let pointer = format!("/{}", setting.replace('.', "/"));
            let config = self.controller_config.as_ref();
            config.is_some_and(|config| config.items(&pointer).iter().any(|kind| *kind == watch.kind))
        };
        let all = self.envoy_gateway.watches.iter();
        all.filter(|watch| watch.setting.as_ref().is_none_or(|setting| enabled(watch, setting))).cloned().collect()
    }

    /// Whether upstream's table pairs the controller with this Gateway API. It goes by minors.
    pub fn gateway_api_is_supported(&self) -> bool {
        self.gateway_api.version().is_some_and(|version| version.series() == self.envoy_gateway.gateway_api.series())
    }

    pub fn kubernetes_is_supported(&self) -> bool {
        let controller = &self.envoy_gateway;
        (controller.oldest_kubernetes..=controller.newest_kubernetes).contains(&self.kubernetes.version.series())
    }

    /// A note for each pair that is outside upstream's table.
    pub fn skew(&self) -> Vec<Finding> {
        let EnvoyGateway { version, gateway_api, oldest_kubernetes, newest_kubernetes, .. } = &self.envoy_gateway;
        let note = |message: String, flag: String| {
            let remedy = format!("unless you mean to test this pair, use {flag}, which is in {COMPATIBILITY_TABLE}");
            Finding::new(Code::VersionSkew, message, remedy)
        };
        let mut notes = Vec::new();
        if self.controller && !self.gateway_api_is_supported() {
            notes.push(note(
                format!("Envoy Gateway {version} was built for Gateway API {gateway_api}, not {}", self.gateway_api),
                format!("--gateway-api {}", gateway_api.number()),
            ));
        }
        if self.controller && !self.kubernetes_is_supported() {
            let inherited = self.envoy_gateway.inherited.map(|minor| format!(" (inherited from {minor})"));
            notes.push(note(
                format!(
                    "Envoy Gateway {version} supports Kubernetes {oldest_kubernetes} to {newest_kubernetes}{}, not {}",
                    inherited.unwrap_or_default(),
                    self.kubernetes.version
                ),
                format!("--kubernetes {newest_kubernetes}"),
            ));
        }
        notes
    }
}

impl GatewayApi {
    /// `None` for a file or a URL, whose version shows only once it is installed.
    pub fn version(&self) -> Option<&Version> {
        match &self.source {
            Bundle::Release(version) => Some(version),
            Bundle::File(_) | Bundle::Url(_) => None,
        }
    }
}

impl Bundle {
    /// The file or URL that a `--gateway-api` value names; `None` if it is meant as a version.
    pub fn unreleased(text: &str) -> Option<Self> {
        let extension = Path::new(text).extension().and_then(|extension| extension.to_str());
        if text.starts_with("https://") || text.starts_with("http://") {
            Some(Self::Url(text.into()))
        } else if text.contains('/') || matches!(extension, Some("yaml" | "yml" | "json")) {
            Some(Self::File(text.into()))
        } else {
            None
        }
    }
}

impl Display for GatewayApi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Bundle::Release(version) => version.fmt(f),
            Bundle::File(path) => path.display().fmt(f),
            Bundle::Url(url) => url.fmt(f),
        }
    }
}

impl Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Channel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        clap::ValueEnum::from_str(text, false)
            .map_err(|_| format!("unknown channel `{text}`: it is standard or experimental"))
    }
}
