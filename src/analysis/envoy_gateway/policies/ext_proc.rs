//! EnvoyExtensionPolicy `extProc`.

use serde_json::{Value, json};

use super::resilience::slow_server_trials;
use crate::analysis::case::{Case, Check, Want};
use crate::analysis::envoy_gateway::edit::{Edit, merged, without};
use crate::analysis::envoy_gateway::feature::{Call, Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, duration};
use crate::model::backend::{Authorizer, EXT_PROC_HEADER};
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Object, field};

pub const TERM: Term = Term::tried("external processing", &["ext_proc"], &["extProc"]);

pub struct ExtProc;

impl Feature for ExtProc {
    fn references(&self) -> Patterns {
        &[("spec.extProc[].backendRef", Role::GrpcService)]
    }

    fn adapt(&self, policy: &mut Edit) {
        if policy.stubs {
            return;
        }
        let why = "set to fail open and to skip bodies, as an echo server cannot process requests";
        policy.replace("spec.extProc[]", why, |processor| {
            let processor = merged(processor, json!({"failOpen": true}))?;
            Some(without(&without(&processor, "processingMode.request.body"), "processingMode.response.body"))
        });
    }

    fn relax(&self, policy: &mut Edit) {
        policy.replace("spec.extProc[]", "a busy machine may take longer", |it| {
            merged(it, json!({"messageTimeout": "4s"}))
        });
    }

    fn calls(&self, policy: &Value) -> Vec<Call> {
        field::values(policy, "spec.extProc[]").map(|it| Call { is_processor: true, ..Call::to(policy, it) }).collect()
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["ext_proc"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let processors: Vec<&Value> = setting.value.items("").iter().filter(|it| it["shadowMode"] != true).collect();
        let sees_requests = processors.iter().any(|it| it["processingMode"]["request"].is_object());
        let sees_responses = processors.iter().any(|it| it["processingMode"]["response"].is_object());
        if !context.stubs || !context.is_proxied() || !(sees_requests || sees_responses) {
            return trials.skip("the processor refuses", "no processor is sent a plain request that it could change");
        }
        if sees_requests {
            let seen = Check::Received(EXT_PROC_HEADER.into(), Want::Contains("seen".into()));
            trials.expect(&["[].backendRef", "[].backendRefs", "[].processingMode.request.headers"], [seen]);
        }
        if sees_responses {
            let seen = Check::Header(EXT_PROC_HEADER.into(), Want::Contains("seen".into()));
            trials.expect(&["[].backendRef", "[].backendRefs", "[].processingMode.response.headers"], [seen]);
        }
        let is_backend_too = self.calls(setting.policy).iter().any(|call| call.is_backend_too(context));
        // A server that is also the authorizer would refuse in that role first.
        if sees_requests && !is_backend_too && context.security("extAuth").is_null() {
            let with_verdict = |processor| Case { processor, ..context.case() };
            trials.denied("the processor refuses", with_verdict(Authorizer::Deny));
            let fails_open = processors.iter().all(|it| it["failOpen"] == true);
            trials
                .served_if(fails_open, "the processor is down", with_verdict(Authorizer::Down))
                .shows(&["[].failOpen"]);
            if let [processor] = processors[..]
                && let Some(timeout) = duration(&processor["messageTimeout"])
            {
                slow_server_trials("a processor", timeout, fails_open, &["[].messageTimeout"], context, trials);
            }
        }
    }
}
