//! The catalog of releases: the format of `catalog.yaml` and of the user's overlay.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{Channel, Minor, Version};
use crate::model::error::{Error, Result};
use crate::model::yaml;

const SCHEMA: u32 = 1;

/// An upstream project whose releases the catalog lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Project {
    EnvoyGateway,
    GatewayApi,
    Kubernetes,
}

/// The releases that gatelab knows, and what goes with each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Catalog {
    schema: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_kubernetes: Option<Minor>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kubernetes: BTreeMap<Version, KubernetesRelease>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gateway_api: GatewayApiReleases,
    #[serde(default, skip_serializing_if = "is_default")]
    pub envoy_gateway: EnvoyGatewayReleases,
    /// The releases that are not in the cache and cannot be downloaded. A minor means its newest patch that can be had.
    #[serde(skip)]
    pub out_of_reach: Vec<(Project, Version)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KubernetesRelease {
    pub node_image: String,
    pub kind: Version,
    pub oldest_kind: Version,
    pub envtest: Version,
    /// The release from which `versions add` copied the facts about kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited_from: Option<Version>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewayApiReleases {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub minors: BTreeMap<Minor, GatewayApiMinor>,
    pub releases: BTreeMap<Version, GatewayApiRelease>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatewayApiMinor {
    pub oldest_kubernetes: BTreeMap<Channel, Minor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewayApiRelease {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sha256: BTreeMap<Channel, String>,
}

/// Kinds, each with the one API version at which the controller looks for it.
pub type Kinds = IndexMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct EnvoyGatewayReleases {
    /// The kinds of its own API group, which are all optional.
    #[serde(skip_serializing_if = "Kinds::is_empty")]
    pub own_kinds: Kinds,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub minors: BTreeMap<Minor, EnvoyGatewayMinor>,
    pub releases: BTreeMap<Version, EnvoyGatewayRelease>,
}

/// What no release file tells: a row of upstream's table, and the kinds that the controller's source watches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EnvoyGatewayMinor {
    pub oldest_kubernetes: Minor,
    pub newest_kubernetes: Minor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_of_life: Option<jiff::civil::Date>,
    pub required: Kinds,
    pub optional: Kinds,
    /// Watched only where the controller's `gatewayAPI.enabled` lists them.
    #[serde(default, skip_serializing_if = "Kinds::is_empty")]
    pub if_enabled: Kinds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EnvoyGatewayRelease {
    pub gateway_api: Version,
    /// The Envoy that it asks for. `None` where `versions add` could not read that from its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envoy: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// gatelab's suites have not been run on it, so it is not the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_run: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Catalog {
    pub fn empty() -> Self {
        Self {
            schema: SCHEMA,
            default_kubernetes: None,
            kubernetes: BTreeMap::new(),
            gateway_api: GatewayApiReleases::default(),
            envoy_gateway: EnvoyGatewayReleases::default(),
            out_of_reach: Vec::new(),
        }
    }

    pub fn built_in() -> Result<Self> {
        Self::parse("catalog.yaml", include_str!("../../../catalog.yaml"))
    }

    pub fn parse(file: &str, text: &str) -> Result<Self> {
        // The number is read first, since a later format would otherwise fail on some unknown key.
        let documents = yaml::values(file, text)?;
        match documents.first().map(|document| document["schema"].as_u64()) {
            None => Ok(Self::empty()),
            Some(Some(schema)) if schema > u64::from(SCHEMA) => {
                let message = format!("{file} has schema {schema}, and this gatelab reads up to {SCHEMA}");
                Err(Error::input(message).help("use a newer gatelab, or move the file away"))
            }
            Some(_) => yaml::from_str(file, text),
        }
    }

    /// Lays another catalog over this one. Its entries win, but do not erase an Envoy version that they lack.
    pub fn merge(&mut self, overlay: Self) {
        self.default_kubernetes = overlay.default_kubernetes.or(self.default_kubernetes);
        self.kubernetes.extend(overlay.kubernetes);
        self.gateway_api.minors.extend(overlay.gateway_api.minors);
        self.gateway_api.releases.extend(overlay.gateway_api.releases);
        self.envoy_gateway.own_kinds.extend(overlay.envoy_gateway.own_kinds);
        self.envoy_gateway.minors.extend(overlay.envoy_gateway.minors);
        for (version, mut release) in overlay.envoy_gateway.releases {
            let known = self.envoy_gateway.releases.remove(&version);
            release.envoy = release.envoy.or(known.and_then(|known| known.envoy));
            self.envoy_gateway.releases.insert(version, release);
        }
    }

    /// A project's releases, oldest first.
    pub fn versions(&self, project: Project) -> Vec<Version> {
        match project {
            Project::EnvoyGateway => self.envoy_gateway.releases.keys().cloned().collect(),
            Project::GatewayApi => self.gateway_api.releases.keys().cloned().collect(),
            Project::Kubernetes => self.kubernetes.keys().cloned().collect(),
        }
    }
}

impl Project {
    /// Its name as a flag and as a key.
    pub fn key(self) -> &'static str {
        match self {
            Self::EnvoyGateway => "envoy-gateway",
            Self::GatewayApi => "gateway-api",
            Self::Kubernetes => "kubernetes",
        }
    }
}

impl Display for Project {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EnvoyGateway => "Envoy Gateway",
            Self::GatewayApi => "Gateway API",
            Self::Kubernetes => "Kubernetes",
        })
    }
}
