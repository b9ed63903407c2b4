//! ClientTrafficPolicy's rules for connections and paths, and its health check.

use super::circuit_breaker::{MOST_AT_ONCE, overflow};
use crate::analysis::case::{Case, Check, Want};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, WHOLE};
use crate::analysis::routing::matches::{Path, RequestPart};
use crate::model::k8s::Object;

pub const CONNECTION_TERM: Term =
    Term::untried("a connection limit", &["ConnectionLimit", "max_connections"], &["connection"]);

pub const HTTP_TERM: Term = Term::untried("HTTP handling", &["http."], &["http1", "headers", "path"]);

pub struct Connection;

impl Feature for Connection {
    fn relax(&self, policy: &mut Edit) {
        policy.raise("spec.connection.connectionLimit.value", 1024);
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        if let Some(allowed @ ..=MOST_AT_ONCE) = setting.value["connectionLimit"]["value"].as_u64()
            && context.is_proxied()
            && context.traffic("rateLimit")["local"].is_null()
        {
            overflow("more connections than the limit allows", allowed, context, trials)
                .shows(&["connectionLimit.value"]);
        }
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
            trials
                .checked("health check", case)
                .check([Check::Status(200), Check::fact("answered by", "the gateway")])
                .shows(WHOLE);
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
        trials
            .served("a doubled slash", case(&doubled))
            .check(arrives(if is_kept { &doubled } else { &plain }))
            .shows(&["disableMergeSlashes"]);
        let purpose = "an escaped slash";
        let trial = match setting.value.text("/escapedSlashesAction") {
            "KeepUnchanged" => trials.served(purpose, case(&escaped)).check(arrives(&escaped)),
            "UnescapeAndForward" => trials.served(purpose, case(&escaped)).check(arrives(&plain)),
            "RejectRequest" => trials.denied(purpose, case(&escaped)),
            _ => trials.checked(purpose, case(&escaped)).check([Check::Status(307)]),
        };
        trial.shows(&["escapedSlashesAction"]);
    }
}
