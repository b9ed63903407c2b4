//! The controller's settings: the user's over gatelab's over upstream's.

use serde_json::{Value, json};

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

/// Where the settings switch on global rate limits, makes them ask for no service of upstream's and no Redis. Envoy
/// then calls the stand-in, and lets requests pass until that has been started.
pub fn use_stand_in_rate_limits(config: &mut Value) {
    if config.get("rateLimit").is_some() {
        let backend = json!({"type": "Redis", "redis": {"url": "localhost:6379"}});
        // At upstream's timeout of 20 ms, a busy machine would let requests past a limit.
        config["rateLimit"] = json!({"backend": backend, "failClosed": false, "timeout": "3s"});
        json_patch::merge(config, &json!({"provider": {"kubernetes": {"rateLimitDeployment": {"replicas": 0}}}}));
    }
}

/// The name by which GatewayClasses choose this stack's controller.
pub fn controller_name(stack: &Stack) -> &str {
    let named = stack.controller_config.as_ref().and_then(|config| config["gateway"]["controllerName"].as_str());
    named.unwrap_or(CONTROLLER_NAME)
}
