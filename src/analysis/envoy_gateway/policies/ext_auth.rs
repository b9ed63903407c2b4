//! SecurityPolicy `extAuth`.

use serde_json::{Value, json};

use super::header_modifiers::is_settable;
use super::request_buffer;
use super::resilience::slow_server_trials;
use crate::analysis::case::{Case, Check, Mask, Sending, Want};
use crate::analysis::envoy_gateway::edit::{Edit, merged};
use crate::analysis::envoy_gateway::feature::{Call, Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, duration};
use crate::analysis::routing::matches::RequestPart;
use crate::model::backend::{Authorizer, BODY_BYTES_HEADER, Behavior, LOGIN_PAGE};
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Manifests, Object, field};

pub const TERM: Term = Term::tried("external authorization", &["ext_authz"], &["extAuth", "externalAuth"]);

/// What the stand-in authorizer puts into the headers that it adds.
const ADDED: &str = "from-the-authorizer";

/// The headers that an authorizer's answer may add to the request. Over gRPC that is any.
fn added(auth: &Value) -> Vec<String> {
    let mut names: Vec<String> = field::texts(auth, "http.headersToBackend[]").map(str::to_lowercase).collect();
    // These would change the authorizer's own answer, which cannot have a request's pseudo-headers either.
    let own = ["content-length", "content-type", "host", "date", "transfer-encoding"];
    names.retain(|name| !own.contains(&name.as_str()) && !name.starts_with(':'));
    if auth.get("grpc").is_some() {
        names.push("x-gatelab-user".into());
    }
    names
}

/// The headers that `authorization` rules go by. The stand-in authorizer leaves these as the probe has them, and so
/// answers as a real one would for the user whom the probe stands for.
pub fn judged_headers(manifests: &Manifests) -> Vec<String> {
    let names = "spec.authorization.rules[].principal.headers[].name";
    manifests.of_kind("SecurityPolicy").flat_map(|it| field::texts(&it.value, names)).map(str::to_lowercase).collect()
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
    // After a prefix with a query, the request's own path is a part of that query.
    let (path, query) = prefix.split_once('?').unzip();
    let mut checks = vec![Check::Status(403), Check::Path(Want::Contains(path.unwrap_or(prefix).into()))];
    if path_override.is_null() && query.is_none() {
        checks.push(Check::Path(Want::Contains(case.sample().path)));
    }
    for name in field::texts(auth, "contextExtensions[].name") {
        checks.push(Check::Received(format!("(context) {name}"), Want::PRESENT).hoped());
    }
    for name in field::texts(auth, "headersToExtAuth[]").map(str::to_lowercase) {
        let is_in_use = case.full_request().headers.iter().any(|(own, _)| *own == name)
            || ["authorization", "cookie"].contains(&name.as_str());
        if is_settable(&name) && !is_in_use {
            case = case.with_header(&name, "gatelab");
            checks.push(Check::Received(name, Want::PRESENT));
        }
    }
    trials.denied("what the authorizer is sent", case).check(checks).shows(&[
        "http.path",
        "http.pathOverride",
        "headersToExtAuth",
        "contextExtensions",
    ]);
}

fn body_trials(most: usize, context: &Context<'_>, trials: &mut Trials) {
    let Some(case) = request_buffer::with_a_method_for_a_body(context) else { return };
    // The refusal repeats the body, and has to fit into Envoy's buffers.
    let body_bytes = most.min(1000);
    trials
        .denied(
            "the body that the authorizer is sent",
            Case { authorizer: Authorizer::Deny, body_bytes, ..case.clone() },
        )
        .check([Check::Status(403), Check::received(BODY_BYTES_HEADER, &body_bytes.to_string())]);
    if most < request_buffer::LARGEST_BODY {
        let too_long = Case { body_bytes: most + 1, ..case }.sent(Sending::Once);
        trials.denied("a body too long for the authorizer", too_long).shows(&["bodyToExtAuth"]);
    }
}

pub struct ExtAuth;

impl Feature for ExtAuth {
    fn summary(&self, _: &Setting<'_>) -> Option<String> {
        Some("authorizer".into())
    }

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
        Responses::with_details(&["ext_authz", "payload_too_large"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let auth = &*setting.value;
        // Where the added header is one that the match tests, it sends the request to another rule.
        let is_matched = |name: &String| context.matched.tests(&RequestPart::Header(name.clone()));
        if context.stubs && !(auth["recomputeRoute"] == true && added(auth).iter().any(is_matched)) {
            let judged = judged_headers(context.manifests);
            for name in added(auth).into_iter().filter(|name| !name.contains("cookie") && !judged.contains(name)) {
                trials.expect(&["http.headersToBackend"], [Check::Received(name, Want::Contains(ADDED.into()))]);
            }
        }
        trials
            .denied("the authorizer refuses", with_verdict(Authorizer::Deny, context))
            .shows(&["http.backendRef", "http.backendRefs", "grpc.backendRef", "grpc.backendRefs"])
            .on_every_match();
        let fails_open = auth["failOpen"] == true;
        // With `pathOverride`, the authorizer is not sent the query that tells it to wait.
        if let Some(timeout) = duration(&auth["timeout"])
            && !field::has(auth, "http.pathOverride")
        {
            slow_server_trials("an authorizer", timeout, fails_open, &["timeout"], context, trials);
        }
        // An override would replace the status and the body of a refusal.
        let shows_refusals =
            context.method().is_some_and(|method| method != "HEAD") && context.traffic("responseOverride").is_null();
        if shows_refusals {
            received_trial(auth, context, trials);
            if let Some(most) = auth["bodyToExtAuth"]["maxRequestBytes"].as_u64() {
                body_trials(most as usize, context, trials);
            }
            trials
                .denied("the authorizer redirects", with_verdict(Authorizer::Redirect, context))
                .check([Check::Status(302), Check::Location(vec![LOGIN_PAGE.into()])]);
        }
        if !self.calls(setting.policy).iter().any(|call| call.is_backend_too(context)) {
            let trial = trials.served_if(fails_open, "the authorizer is down", with_verdict(Authorizer::Down, context));
            trial.shows(&["failOpen"]);
            if shows_refusals && !fails_open {
                trial
                    .check([Check::Status(field::port(&auth["statusOnError"]).unwrap_or(403))])
                    .shows(&["statusOnError"]);
            }
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        for name in added(&setting.value) {
            mask.forwarded(Some(&name));
        }
    }
}
