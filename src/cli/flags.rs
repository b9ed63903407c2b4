//! The flags that several commands share. A flag wins over its `GATELAB_*` variable, and that over `gatelab.yaml`.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::fetch::{Cache, DownloadMirror, Fetcher};
use crate::model::error::Result;
use crate::model::outcome::{FailOn, Rules};
use crate::model::stack::{Channel, StackRequest};
use crate::project::config::{Config, Timeout};

const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Stack")]
pub struct StackArgs {
    /// The controller and its own CRDs, such as 1.9 or 1.8.3; `none` leaves out both [default: the newest that has been run]
    #[arg(long, env = "GATELAB_ENVOY_GATEWAY", value_name = "V")]
    pub envoy_gateway: Option<String>,
    /// Gateway API's CRDs [default: the release that the controller was built for]
    #[arg(long, env = "GATELAB_GATEWAY_API", value_name = "V|FILE|URL")]
    pub gateway_api: Option<String>,
    /// Gateway API's channel [default: experimental]
    #[arg(long, env = "GATELAB_CHANNEL")]
    pub channel: Option<Channel>,
    /// Such as 1.34 or 1.34.3 [default: 1.34]
    #[arg(long, env = "GATELAB_KUBERNETES", value_name = "V")]
    pub kubernetes: Option<String>,
    #[command(flatten)]
    pub controller: ControllerArgs,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ControllerArgs {
    /// An EnvoyGateway document to merge over upstream's defaults
    #[arg(long, env = "GATELAB_CONTROLLER_CONFIG", value_name = "FILE")]
    pub controller_config: Option<PathBuf>,
    /// Install the CRDs only
    #[arg(long, env = "GATELAB_NO_CONTROLLER", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub no_controller: Option<bool>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Sources")]
pub struct SourceArgs {
    /// Defaults for the flags [default: gatelab.yaml, if this folder has one]
    #[arg(long, env = "GATELAB_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Read https://HOST/PATH as MIRROR/HOST/PATH
    #[arg(long, env = "GATELAB_MIRROR", value_name = "DIR|URL", hide_env_values = true)]
    pub mirror: Option<String>,
    /// Use only the cache and a mirror folder
    #[arg(long, env = "GATELAB_OFFLINE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub offline: Option<bool>,
    /// How long a download may go without data [default: 15s]
    #[arg(long, env = "GATELAB_DOWNLOAD_TIMEOUT", value_name = "TIME")]
    pub download_timeout: Option<Timeout>,
    #[arg(skip)]
    pub loaded: OnceLock<Config>,
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct VerdictArgs {
    /// Fail on these findings too: `warning`, or codes such as not-rendered,policy-unattached
    #[arg(long, env = "GATELAB_FAIL_ON", value_name = "LIST", value_delimiter = ',', help_heading = "Reports")]
    pub fail_on: Vec<FailOn>,
}

impl VerdictArgs {
    pub fn rules(&self, config: &Config) -> Rules {
        let fail_on = if self.fail_on.is_empty() { &config.fail_on.0 } else { &self.fail_on };
        Rules { fail_on: fail_on.clone(), allow: config.allow.clone(), ..Rules::default() }
    }
}

impl StackArgs {
    pub fn request(&self, config: &Config) -> StackRequest {
        let named = StackRequest {
            kubernetes: given(&self.kubernetes),
            gateway_api: given(&self.gateway_api),
            channel: self.channel,
            envoy_gateway: given(&self.envoy_gateway),
            ..StackRequest::default()
        };
        named.over(&self.controller.request(config))
    }
}

impl ControllerArgs {
    pub fn request(&self, config: &Config) -> StackRequest {
        let base = config.request();
        StackRequest {
            controller_config: self.controller_config.clone().or(base.controller_config),
            no_controller: self.no_controller.unwrap_or(base.no_controller),
            ..base
        }
    }
}

impl SourceArgs {
    /// The file is read once, since it may be a pipe.
    pub fn config(&self) -> Result<Config> {
        if let Some(config) = self.loaded.get() {
            return Ok(config.clone());
        }
        let config = Config::load(self.config.as_deref())?;
        Ok(self.loaded.get_or_init(|| config).clone())
    }

    pub fn fetcher(&self, config: &Config) -> Result<Fetcher> {
        let mirror = given(&self.mirror).or(config.mirror.clone()).as_deref().map(DownloadMirror::parse).transpose()?;
        let offline = self.offline.or(config.offline).unwrap_or_default();
        let patience = self.download_timeout.or(config.download_timeout).map_or(DOWNLOAD_TIMEOUT, |timeout| timeout.0);
        Ok(Fetcher::new(Cache::locate()?, mirror, offline, patience))
    }
}

/// A script passes a value that was left out as an empty one.
fn given(value: &Option<String>) -> Option<String> {
    value.clone().filter(|value| !value.is_empty())
}
