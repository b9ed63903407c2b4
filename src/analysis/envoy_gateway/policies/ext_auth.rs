//! SecurityPolicy `extAuth`.

use serde_json::{Value, json};

use super::header_modifiers::is_settable;
use crate::analysis::case::{Case, Check, Mask, Want};
use crate::analysis::envoy_gateway::edit::{Edit, merged};
use crate::analysis::envoy_gateway::feature::{Call, Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::backend::{Authorizer, Behavior, LOGIN_PAGE};
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Manifests, Object, field};

pub const TERM: Term = Term::tried("external authorization", &["ext_authz"], &["extAuth", "externalAuth"]);

/// What the stand-in authorizer puts into the headers that it adds.
const ADDED: &str = "from-the-authorizer";

/// The headers that an authorizer's answer may add to the request. Over gRPC that is any.
fn added(auth: &Value) -> Vec<String> {
    let mut names: Vec<String> = field::texts(auth, "http.headersToBackend[]").map(str::to_lowercase).collect();
    // These would change the authorizer's own answer.
    names.retain(|name| {
        !["content-length", "content-type", "host", "date", "transfer-encoding"].contains(&name.as_str())
    });
    if auth.get("grpc").is_some() {
        names.push("x-gatelab-user".into());
    }
    names
}

/// The match's request, sent while the stand-in authorizer gives this verdict.
fn with_verdict(authorizer: Authorizer, context: &Context<'_>) -> Case {
    Case { authorizer, ..context.case() }
}

/// Checks the path and the headers that the authorizer receives. The stand-in lists them in the body of its refusal.
fn received_trial(auth: &Value, context: &Context<'_>, trials: &mut Trials) {
    let mut case = with_verdict(Authorizer::Deny, context);
    let path_override = &auth["http"]["pathOverride"];
    let prefix = path_override.as_str().unwrap_or(auth.text("/http/path").trim_end_matches('/'));
    let mut checks = vec![Check::Status(403), Check::Path(Want::Contains(prefix.into()))];
    if path_override.is_null() {
        checks.push(Check::Path(Want::Contains(case.sample().path)));
    }
    for name in field::texts(auth, "headersToExtAuth[]").map(str::to_lowercase) {
        let is_in_use = case.full_request().headers.iter().any(|(own, _)| *own == name)
            || ["authorization", "cookie"].contains(&name.as_str());
        if is_settable(&name) && !is_in_use {
            case = case.with_header(&name, "gatelab");
            checks.push(Check::Received(name, Want::IsNot(String::new())));
        }
    }
    trials.denied("what the authorizer is sent", case).check(checks);
}

pub struct ExtAuth;

impl Feature for ExtAuth {
    fn references(&self) -> Patterns {
        &[
            ("spec.extAuth.contextExtensions[].valueRef", Role::Entry("")),
            ("spec.extAuth.grpc.backendRef", Role::GrpcService),
            ("spec.extAuth.http.backendRef", Role::HttpService),
        ]
    }

    fn adapt(&self, policy: &mut Edit) {
        if policy.stubs {
            return;
        }
        policy.replace("spec.extAuth", "set to fail open, as an echo server cannot answer a gRPC check", |auth| {
            if auth.get("grpc").is_some() { merged(auth, json!({"failOpen": true})) } else { None }
        });
    }

    fn relax(&self, policy: &mut Edit) {
        policy.remove("spec.extAuth.timeout", "a busy machine may take longer");
    }

    fn calls(&self, policy: &Value) -> Vec<Call> {
        let auth = &policy["spec"]["extAuth"];
        let behavior = Behavior {
            add_headers: added(auth).into_iter().map(|name| (name, ADDED.into())).collect(),
            ..Behavior::default()
        };
        let Some(server) = auth.get("grpc").or(auth.get("http")) else { return Vec::new() };
        vec![Call { behavior, is_authorizer: true, ..Call::to(policy, server) }]
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["ext_authz"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let auth = &*setting.value;
        if context.stubs && auth["recomputeRoute"] != true {
            for name in added(auth).into_iter().filter(|name| !name.contains("cookie")) {
                trials.checks.push(Check::Received(name, Want::Contains(ADDED.into())));
            }
        }
        trials.denied("the authorizer refuses", with_verdict(Authorizer::Deny, context)).on_every_match();
        // An override would replace the status and the body of a refusal.
        let shows_refusals =
            context.method().is_some_and(|method| method != "HEAD") && context.traffic("responseOverride").is_null();
        if shows_refusals {
            received_trial(auth, context, trials);
            trials
                .denied("the authorizer redirects", with_verdict(Authorizer::Redirect, context))
                .check([Check::Status(302), Check::Location(vec![LOGIN_PAGE.into()])]);
        }
        if !self.calls(setting.policy).iter().any(|call| call.is_backend_too(context)) {
            let fails_open = auth["failOpen"] == true;
            let trial = trials.served_if(fails_open, "the authorizer is down", with_verdict(Authorizer::Down, context));
            if shows_refusals && !fails_open {
                trial.check([Check::Status(field::port(&auth["statusOnError"]).unwrap_or(403))]);
            }
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        for name in added(&setting.value) {
            mask.forwarded(Some(&name));
        }
    }
}
