//! A stack as the user asked for it, gaps and all.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Channel, NO_ENVOY_GATEWAY};
use crate::model::error::{Error, Result};

const KEYS: [&str; 5] = ["envoy-gateway", "gateway-api", "channel", "kubernetes", "controller-config"];

/// The versions and settings that the user named. The catalog fills the rest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackRequest {
    pub kubernetes: Option<String>,
    pub gateway_api: Option<String>,
    pub channel: Option<Channel>,
    pub envoy_gateway: Option<String>,
    pub controller_config: Option<PathBuf>,
    pub no_controller: bool,
}

impl StackRequest {
    /// Reads a STACK: `KEY=VALUE,...` with the flag names as keys.
    pub fn parse_stack(text: &str) -> Result<Self> {
        let bad = |cause: String| {
            let example = "envoy-gateway=1.8.3,gateway-api=1.5.1,channel=standard";
            Error::input(format!("in the stack `{text}`: {cause}"))
                .help(format!("write it like {example}; the keys are {}", KEYS.join(", ")))
        };
        let mut request = Self::default();
        for pair in text.split(',') {
            let (key, value) = pair.split_once('=').ok_or_else(|| bad(format!("`{pair}` is not KEY=VALUE")))?;
            let (key, value) = (key.trim(), value.trim());
            if value.is_empty() {
                return Err(bad(format!("`{key}` has no value")));
            }
            let repeated = match key {
                "envoy-gateway" => request.envoy_gateway.replace(value.into()).is_some(),
                "gateway-api" => request.gateway_api.replace(value.into()).is_some(),
                "channel" => request.channel.replace(value.parse().map_err(bad)?).is_some(),
                "kubernetes" => request.kubernetes.replace(value.into()).is_some(),
                "controller-config" => request.controller_config.replace(value.into()).is_some(),
                _ => return Err(bad(format!("unknown key `{key}`"))),
            };
            if repeated {
                return Err(bad(format!("`{key}` is given twice")));
            }
        }
        Ok(request)
    }

    pub fn leaves_out_envoy_gateway(&self) -> bool {
        self.envoy_gateway.as_deref() == Some(NO_ENVOY_GATEWAY)
    }

    pub fn wants_controller(&self) -> bool {
        !self.no_controller && !self.leaves_out_envoy_gateway()
    }

    /// This request, with its gaps filled from `base`.
    pub fn over(&self, base: &Self) -> Self {
        Self {
            kubernetes: self.kubernetes.as_ref().or(base.kubernetes.as_ref()).cloned(),
            gateway_api: self.gateway_api.as_ref().or(base.gateway_api.as_ref()).cloned(),
            channel: self.channel.or(base.channel),
            envoy_gateway: self.envoy_gateway.as_ref().or(base.envoy_gateway.as_ref()).cloned(),
            controller_config: self.controller_config.as_ref().or(base.controller_config.as_ref()).cloned(),
            no_controller: self.no_controller || base.no_controller,
        }
    }

    /// What was named, under the keys of a report's `stack`.
    pub fn requested(&self) -> BTreeMap<String, String> {
        let named = [
            ("kubernetes", self.kubernetes.clone()),
            ("gatewayApi", self.gateway_api.clone()),
            ("channel", self.channel.map(|channel| channel.to_string())),
            ("envoyGateway", self.envoy_gateway.clone()),
            ("controllerConfig", self.controller_config.as_ref().map(|path| path.display().to_string())),
        ];
        named.into_iter().filter_map(|(key, value)| Some((key.to_string(), value?))).collect()
    }
}
