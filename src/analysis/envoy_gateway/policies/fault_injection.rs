//! BackendTrafficPolicy `faultInjection`.

use serde_json::{Value, json};

use crate::analysis::case::{Case, Check};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::k8s::field;

pub const TERM: Term = Term::tried("fault injection", &["fault"], &["faultInjection"]);

fn is_certain(abort: &Value) -> bool {
    abort["percentage"].as_f64().is_none_or(|percentage| percentage >= 100.0)
}

pub struct FaultInjection;

impl Feature for FaultInjection {
    /// Only an abort of every request stays.
    fn relax(&self, policy: &mut Edit) {
        policy.replace("spec.faultInjection", "answers would vary", |faults| match faults.get("abort") {
            Some(abort) if is_certain(abort) => Some(json!({"abort": abort})),
            _ => Some(Value::Null),
        });
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["fault_filter_abort"])
    }

    fn admit(&self, setting: &Setting<'_>, _: &Context<'_>, _: &Caller, _: &mut Case) -> bool {
        setting.value.get("abort").is_none_or(|abort| !is_certain(abort))
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        match setting.value.get("abort") {
            Some(abort) if is_certain(abort) => {
                let trial = trials.denied("abort", Case { login: None, ..context.case() });
                if context.method().is_some() && context.traffic("responseOverride").is_null() {
                    trial.check(field::port(&abort["httpStatus"]).map(Check::Status));
                }
            }
            Some(_) => trials.skip("abort", "it strikes by chance"),
            None => {}
        }
        if field::has(&setting.value, "delay") {
            trials.skip("delay", "gatelab does not time answers");
        }
    }
}
