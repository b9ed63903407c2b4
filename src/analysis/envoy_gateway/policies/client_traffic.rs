//! ClientTrafficPolicy's rules for connections, headers and paths, and its health check.

use super::header_modifiers::header_trial;
use crate::analysis::case::{Case, Check, Mask, Want};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::{Path, RequestPart};
use crate::model::k8s::{Manifests, Object};

pub const CONNECTION_TERM: Term =
    Term::untried("a connection limit", &["ConnectionLimit", "max_connections"], &["connection"]);

pub const HTTP_TERM: Term = Term::untried("HTTP handling", &["http."], &["http1", "headers", "path"]);

pub struct Connection;

impl Feature for Connection {
    fn relax(&self, policy: &mut Edit) {
        policy.raise("spec.connection.connectionLimit.value", 1024);
    }
}

fn underscore_trial(action: &str, context: &Context<'_>, trials: &mut Trials) {
    let name = "x_gatelab";
    let case = context.case().with_header(name, "1");
    let purpose = "a header with an underscore";
    match action {
        "Allow" => trials.served(purpose, case).check([Check::received(name, "1")]),
        "DropHeader" => trials.served(purpose, case).check([Check::Received(name.into(), Want::Absent)]),
        _ => trials.denied(purpose, Case { login: None, ..case }),
    };
}

pub struct Headers;

impl Feature for Headers {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let headers = &*setting.value;
        if !context.is_proxied() {
            return;
        }
        header_trial(
            "early and late headers",
            &headers["earlyRequestHeaders"],
            &headers["lateResponseHeaders"],
            context,
            trials,
        );
        if let Some(action) = headers["withUnderscoresAction"].as_str() {
            underscore_trial(action, context, trials);
        }

        if headers["preserveXRequestID"] == true || headers.text("/requestID").starts_with("Preserve") {
            let case = context.case().with_header("x-request-id", "gatelab-own");
            trials.served("a request id of the client's", case).check([Check::received("x-request-id", "gatelab-own")]);
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.modifiers(&setting.value["earlyRequestHeaders"], &setting.value["lateResponseHeaders"]);
    }
}

pub struct HealthCheck;

impl Feature for HealthCheck {
    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["health_check"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        if context.method().is_some() {
            let case = Case { login: None, credentials: Vec::new(), ..context.case() }.with(RequestPart::Method, "GET");
            let case = case.with(RequestPart::Path, setting.value.text("/path"));
            trials.checked("health check", case).check([Check::Status(200), Check::fact("answered by", "the gateway")]);
        }
    }
}

pub struct Paths;

impl Feature for Paths {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let Path::Prefix(prefix) = &context.matched.path else { return };
        if !context.is_proxied() || context.rewrites_path() {
            return;
        }
        let [doubled, escaped, plain] = ["a//b", "a%2Fb", "a/b"].map(|end| format!("{prefix}/gatelab/{end}"));
        let case = |path: &str| context.case().with(RequestPart::Path, path);
        let arrives = |path: &String| [Check::Path(Want::Is(path.clone()))];
        if !(context.reaches)(&case(&plain)) {
            return;
        }
        let is_kept = setting.value["disableMergeSlashes"] == true;
        trials.served("a doubled slash", case(&doubled)).check(arrives(if is_kept { &doubled } else { &plain }));
        let purpose = "an escaped slash";
        match setting.value.text("/escapedSlashesAction") {
            "KeepUnchanged" => trials.served(purpose, case(&escaped)).check(arrives(&escaped)),
            "UnescapeAndForward" => trials.served(purpose, case(&escaped)).check(arrives(&plain)),
            "RejectRequest" => trials.denied(purpose, case(&escaped)),
            _ => trials.checked(purpose, case(&escaped)).check([Check::Status(307)]),
        };
    }
}
