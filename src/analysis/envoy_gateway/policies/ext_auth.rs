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
use crate::model::k8s::{Manifests, Object, ObjectKey, field};

pub const TERM: Term = Term::tried("external authorization", &["ext_authz"], &["extAuth", "externalAuth"]);

/// What the stand-in authorizer puts into the headers that it adds.
const ADDED: &str = "from-the-authorizer";

/// The headers that an authorizer's answer may add to the request. Over gRPC that is any.
fn added(auth: &Value) -> Vec<String> {
    let named = field::texts(auth, "http.headersToBackend[]").map(str::to_lowercase);
    // These would change the authorizer's own answer.
    let named = named.filter(|name| {
        !["content-length", "content-type", "host", "date", "transfer-encoding"].contains(&name.as_str())
    });
    named.chain(auth.get("grpc").map(|_| "x-gatelab-user".into())).collect()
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
        let stubs = policy.stubs;
        policy.replace("spec.extAuth", "set to fail open, as an echo server cannot answer a gRPC check", |auth| {
            merged(auth, json!({"failOpen": true})).filter(|_| auth.get("grpc").is_some() && !stubs)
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
        let server = auth.get("grpc").or(auth.get("http"));
        Vec::from_iter(server.map(|server| Call { behavior, is_authorizer: true, ..Call::to(policy, server) }))
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["ext_authz"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let (auth, path) = (&*setting.value, context.case().sample().path);
        let told = |authorizer| Case { authorizer, ..context.case() };
        if context.stubs && auth["recomputeRoute"] != true {
            trials.checks.extend(
                added(auth)
                    .iter()
                    .filter(|name| !name.contains("cookie"))
                    .map(|name| Check::Received(name.clone(), Want::Contains(ADDED.into()))),
            );
        }
        trials.denied("the authorizer refuses", told(Authorizer::Deny)).on_every_match();
        // An override replaces the body in which the stand-in tells what it was sent.
        let is_plain =
            context.method().is_some_and(|method| method != "HEAD") && context.traffic("responseOverride").is_null();
        if is_plain {
            let mut case = told(Authorizer::Deny);
            let prefix = auth.text("/http/path").trim_end_matches('/');
            let mut sent =
                vec![Check::Path(Want::Contains(auth["http"]["pathOverride"].as_str().unwrap_or(prefix).into()))];
            sent.extend(auth["http"]["pathOverride"].is_null().then_some(Check::Path(Want::Contains(path))));
            for name in field::texts(auth, "headersToExtAuth[]").map(str::to_lowercase).filter(|name| is_settable(name))
            {
                if case.full_request().headers.iter().all(|(own, _)| *own != name)
                    && name != "authorization"
                    && name != "cookie"
                {
                    case = case.with_header(&name, "gatelab");
                    sent.push(Check::Received(name, Want::IsNot(String::new())));
                }
            }
            trials.denied("what the authorizer is sent", case).check([Check::Status(403)]).check(sent);
            trials
                .denied("the authorizer redirects", told(Authorizer::Redirect))
                .check([Check::Status(302), Check::Location(vec![LOGIN_PAGE.into()])]);
        }
        // A server that is the route's backend too would be down for both.
        let servers: Vec<ObjectKey> =
            self.calls(setting.policy).iter().flat_map(|call| &call.backends).filter_map(context.service_of).collect();
        if context.expected.targets().iter().all(|target| !servers.contains(&target.service)) {
            let status = Check::Status(field::port(&auth["statusOnError"]).unwrap_or(403));
            let is_open = auth["failOpen"] == true;
            trials
                .served_if(is_open, "the authorizer is down", told(Authorizer::Down))
                .check((is_plain && !is_open).then_some(status));
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        added(&setting.value).iter().for_each(|name| mask.forwarded(Some(name)));
    }
}
