//! SecurityPolicy `cors`, with which a route's CORS filter has its fields in common, and `csrf`.

use serde_json::Value;

use crate::analysis::case::{Case, Check, Mask, Want};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, duration};
use crate::analysis::routing::matches::RequestPart;
use crate::model::k8s::{Manifests, field};

pub const TERM: Term = Term::tried("CORS", &["cors"], &["cors"]);

const UNLISTED: &str = "https://unlisted.gatelab.invalid";
const ALLOW_ORIGIN: &str = "access-control-allow-origin";

/// The methods that a browser sends without asking first.
const SIMPLE: [&str; 3] = ["GET", "HEAD", "POST"];

/// An origin that an entry of `allowOrigins` takes.
pub fn cors_origin(allowed: &str) -> String {
    if allowed.contains("://") { allowed.replace('*', "gatelab") } else { "https://gatelab.test".into() }
}

pub fn cors_trials(cors: &Value, context: &Context<'_>, trials: &mut Trials) {
    let origins: Vec<&str> = field::texts(cors, "allowOrigins[]").collect();
    let matches_origin =
        context.matched.conditions.iter().any(|(part, _)| *part == RequestPart::Header("origin".into()));
    // Envoy adds nothing to a redirect or a direct response.
    let (Some(method), Some(first), true) =
        (context.method(), origins.first(), context.is_proxied() && !matches_origin)
    else {
        return;
    };
    let list = |key: &str| {
        Some(field::texts(cors, &format!("{key}[]")).collect::<Vec<&str>>())
            .filter(|list| !list.is_empty() && !list.contains(&"*"))
    };
    let listed = |header: &str, key: &str| list(key).map(|list| Check::header(header, &list.join(",")));
    let credentials =
        (cors["allowCredentials"] == true).then(|| Check::header("access-control-allow-credentials", "true"));
    let (origin, refused) = (cors_origin(first), || [Check::Header(ALLOW_ORIGIN.into(), Want::Absent)]);
    let allowed = Check::header(ALLOW_ORIGIN, &origin);
    trials.checks.extend(
        [allowed.clone()]
            .into_iter()
            .chain(credentials.clone())
            .chain(listed("access-control-expose-headers", "exposeHeaders")),
    );

    // A preflight has neither the headers of the request to come nor its credentials.
    let preflight = |origin: &str, method: &str| {
        let mut case = Case { credentials: Vec::new(), login: None, ..context.case() };
        case.request.headers.retain(|(name, _)| context.plain.request.headers.iter().all(|(own, _)| own != name));
        case.with(RequestPart::Method, "OPTIONS")
            .with_header("origin", origin)
            .with_header("access-control-request-method", method)
    };
    let (own, has_headers) = (
        preflight(&origin, method),
        context.plain.request.headers.iter().any(|(name, _)| !["origin", "cookie"].contains(&name.as_str())),
    );
    let reaches = (context.reaches)(&own);
    if reaches {
        let seconds = cors["maxAge"].as_u64().or(duration(&cors["maxAge"]).map(|age| age.as_secs()));
        let lists = [
            listed("access-control-allow-methods", "allowMethods"),
            listed("access-control-allow-headers", "allowHeaders"),
        ];
        let age = seconds.map(|seconds| Check::header("access-control-max-age", &seconds.to_string()));
        trials
            .checked("preflight", own)
            .check([Check::Status(200), allowed])
            .check(lists.into_iter().flatten().chain(credentials).chain(age));
    } else if !SIMPLE.contains(&method) && field::texts(cors, "allowMethods[]").any(|it| it == method || it == "*")
        || has_headers && list("allowHeaders").is_some()
    {
        trials
            .checked("preflight, which a browser sends first", own)
            .check([Check::Status(200), allowed])
            .on_every_match();
    }
    for other in origins.iter().skip(1).map(|allowed| cors_origin(allowed)) {
        trials
            .served(format!("origin {other}"), context.case().with_header("origin", &other))
            .check([Check::header(ALLOW_ORIGIN, &other)]);
    }
    if !origins.iter().any(|origin| origin.ends_with('*')) && context.security("csrf").is_null() {
        trials.served("unlisted origin", context.case().with_header("origin", UNLISTED)).check(refused());
        if reaches {
            trials.checked("preflight from an unlisted origin", preflight(UNLISTED, method)).check(refused());
        }
    }
    let unlisted = list("allowMethods")
        .and_then(|listed| ["DELETE", "PUT", "PATCH"].into_iter().find(|method| !listed.contains(method)));
    if let Some(method) = unlisted.filter(|_| reaches) {
        trials
            .checked("preflight for an unlisted method", preflight(&origin, method))
            .check(listed("access-control-allow-methods", "allowMethods"));
    }
}

pub struct Cors;

impl Feature for Cors {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        // A route's own filter takes the policy's place.
        if !context.matched.rule.has_filter("cors") {
            cors_trials(&setting.value, context, trials);
        }
    }

    fn mask(&self, _: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.cors();
    }
}

fn own_origin(case: &Case) -> String {
    format!("{}://{}", case.request.scheme(), case.request.authority())
}

pub struct Csrf;

impl Feature for Csrf {
    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["csrf"])
    }

    fn admit(&self, _: &Setting<'_>, context: &Context<'_>, _: &Caller, case: &mut Case) -> bool {
        let is_mutating = !matches!(case.sample().get(&RequestPart::Method), Some("GET" | "HEAD" | "OPTIONS"));
        if is_mutating && case.request.headers.iter().all(|(name, _)| name != "origin") {
            case.request.headers.push(("origin".into(), own_origin(case)));
        }
        context.security("cors").is_null() || !is_mutating
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let post = context.case().with(RequestPart::Method, "POST");
        if context.method().is_some() && (context.reaches)(&post) && !field::has(&setting.value, "shadowFraction") {
            trials.served("POST from its own origin", post.clone().with_header("origin", &own_origin(&post)));
            trials.denied("POST from another origin", post.with_header("origin", UNLISTED));
        }
    }
}
