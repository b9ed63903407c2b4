//! EnvoyExtensionPolicy `extProc`.

use serde_json::{Value, json};

use crate::analysis::case::{Case, Check, Want};
use crate::analysis::envoy_gateway::edit::{Edit, merged, without};
use crate::analysis::envoy_gateway::feature::{Call, Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::backend::{Authorizer, EXT_PROC_HEADER};
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{ObjectKey, field};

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
        let processors = setting.value.as_array().into_iter().flatten().filter(|it| it["shadowMode"] != true);
        let [requests, responses] = ["request", "response"]
            .map(|phase| Vec::from_iter(processors.clone().filter(|it| it["processingMode"][phase].is_object())));
        if !context.stubs || !context.is_proxied() || (requests.is_empty() && responses.is_empty()) {
            return trials.skip("the processor refuses", "no processor is sent a plain request that it could change");
        }
        let seen = || Want::Contains("seen".into());
        trials.checks.extend((!requests.is_empty()).then(|| Check::Received(EXT_PROC_HEADER.into(), seen())));
        trials.checks.extend((!responses.is_empty()).then(|| Check::Header(EXT_PROC_HEADER.into(), seen())));
        let told = |processor| Case { processor, ..context.case() };
        let servers: Vec<ObjectKey> =
            self.calls(setting.policy).iter().flat_map(|call| &call.backends).filter_map(context.service_of).collect();
        let is_apart = context.expected.targets().iter().all(|target| !servers.contains(&target.service));
        // A server that is the authorizer too would refuse as that first.
        if is_apart && !requests.is_empty() && context.security("extAuth").is_null() {
            trials.denied("the processor refuses", told(Authorizer::Deny));
            let is_open = processors.clone().all(|it| it["failOpen"] == true);
            trials.served_if(is_open, "the processor is down", told(Authorizer::Down));
        }
    }
}
