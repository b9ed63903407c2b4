//! The versions under test, and what goes with what.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A release's version, shown with its `v`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(String);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Channel {
    Standard,
    #[default]
    Experimental,
}

/// A stack as the user asked for it.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub kubernetes: Option<String>,
    pub gateway_api: Option<String>,
    pub channel: Option<Channel>,
    pub envoy_gateway: Option<String>,
    pub controller_config: Option<PathBuf>,
    pub no_controller: bool,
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
    pub controller: bool,
    /// The user's `EnvoyGateway` document.
    pub controller_config: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kubernetes {
    pub version: Version,
    /// Pinned by digest.
    pub node_image: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayApi {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvoyGateway {
    pub version: Version,
    /// The Envoy that it asks for.
    pub envoy: Version,
    pub watches: Vec<Watch>,
}

/// A kind that the controller looks for at start, at one exact version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub required: bool,
}
