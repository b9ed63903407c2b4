//! BackendTrafficPolicy `faultInjection`.

use serde_json::{Value, json};

use crate::analysis::case::{Case, Check, Sending};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, LONGEST_WAIT, Trials, duration, would_take};
use crate::model::k8s::field;

pub const TERM: Term = Term::tried("fault injection", &["fault"], &["faultInjection"]);

fn is_certain(fault: &Value) -> bool {
    fault["percentage"].as_f64().is_none_or(|percentage| percentage >= 100.0)
}

/// The status with which every request is aborted, if there is one.
pub fn certain_abort(faults: &Value) -> Option<u16> {
    field::port(&faults.get("abort").filter(|abort| is_certain(abort))?["httpStatus"])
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
                trial.shows(&["abort.httpStatus", "abort.percentage"]);
            }
            Some(_) => trials.skip("abort", "it strikes by chance"),
            None => {}
        }
        let delay = &setting.value["delay"];
        match duration(&delay["fixedDelay"]) {
            Some(_) if !is_certain(delay) => trials.skip("delay", "it strikes by chance"),
            Some(wait) if wait > LONGEST_WAIT => trials.skip("delay", would_take(wait)),
            Some(wait) => {
                let mut case = context.case().sent(Sending::Together(1));
                case.request.deadline += wait;
                let is_aborted = setting.value.get("abort").is_some_and(is_certain);
                let trial = if is_aborted { trials.denied("delay", case) } else { trials.checked("delay", case) };
                // Another policy may answer before the delay begins.
                trial.check([Check::TakesAtLeast(wait).hoped()]).shows(&["delay"]);
            }
            None => {}
        }
    }
}
