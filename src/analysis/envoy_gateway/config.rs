//! The controller's settings. gatelab's override upstream's defaults, and the user's override both.

use serde_json::{Value, json};

pub use super::policies::rate_limit::use_stand_in_rate_limits;
use crate::model::error::{Error, Result};
use crate::model::k8s::{Object, SETTINGS_KEY};
use crate::model::stack::Stack;
use crate::model::yaml;

pub const CONTROLLER_NAME: &str = "gateway.envoyproxy.io/gatewayclass-controller";
const CONFIG_MAP: &str = "envoy-gateway-config";

/// Writes the settings into `objects`, which is what the release's `install.yaml` holds besides CRDs, and returns them.
pub fn configure(stack: &Stack, objects: &mut [Value]) -> Result<Value> {
    let missing = || Error::environment(format!("the release's install.yaml has no ConfigMap {CONFIG_MAP}"));
    let map = objects.iter_mut().find(|object| object.kind() == "ConfigMap" && object.name() == CONFIG_MAP);
    let text = &mut map.ok_or_else(missing)?["data"][SETTINGS_KEY];
    let mut config = yaml::values(SETTINGS_KEY, text.as_str().unwrap_or_default())?.pop().ok_or_else(missing)?;
    // At upstream's 50 requests a second, most of a run would be spent waiting for statuses.
    let unthrottled = json!({"provider": {"kubernetes": {"client": {"rateLimit": {"qps": 1000, "burst": 2000}}}}});
    for settings in std::iter::once(&unthrottled).chain(&stack.controller_config) {
        json_patch::merge(&mut config, settings);
    }
    *text = yaml::to_string(&config).into();
    Ok(config)
}

/// The name by which GatewayClasses choose this stack's controller.
pub fn controller_name(stack: &Stack) -> &str {
    let named = stack.controller_config.as_ref().and_then(|config| config["gateway"]["controllerName"].as_str());
    named.unwrap_or(CONTROLLER_NAME)
}
