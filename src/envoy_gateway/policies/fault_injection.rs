//! BackendTrafficPolicy `faultInjection`.

use serde_json::{Value, json};

use super::{Feature, Responses, Setting};
use crate::envoy_gateway::edit::Edit;

pub struct FaultInjection;

impl Feature for FaultInjection {
    fn adapt(&self, policy: &mut Edit) {
        policy.replace(
            "spec.faultInjection",
            "delays and partial aborts are removed, so that answers do not vary",
            |faults| {
                let certain =
                    |abort: &&Value| abort["percentage"].as_f64().is_none_or(|percentage| percentage >= 100.0);
                Some(faults.get("abort").filter(certain).map_or(Value::Null, |abort| json!({"abort": abort})))
            },
        );
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::from(&["fault_filter_abort"][..])
    }
}
