//! SecurityPolicy `cors` and `csrf`. A route's CORS filter has the same fields as `cors`, and gets the same trials.

use serde_json::Value;

use crate::analysis::case::{Case, Check, Mask, Want};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Fields, Trials, duration};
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

/// The entries of one of the lists, unless it is empty or has a wildcard.
fn explicit_list<'a>(cors: &'a Value, key: &str) -> Option<Vec<&'a str>> {
    let list: Vec<&str> = field::texts(cors, &format!("{key}[]")).collect();
    if list.is_empty() || list.contains(&"*") { None } else { Some(list) }
}

/// The check that a response header repeats one of the lists.
fn list_check(cors: &Value, key: &str, header: &str) -> Option<Check> {
    explicit_list(cors, key).map(|list| Check::header(header, &list.join(",")))
}

fn methods_check(cors: &Value) -> Option<Check> {
    list_check(cors, "allowMethods", "access-control-allow-methods")
}

fn credentials_check(cors: &Value) -> Option<Check> {
    (cors["allowCredentials"] == true).then(|| Check::header("access-control-allow-credentials", "true"))
}

fn max_age_check(cors: &Value) -> Option<Check> {
    // A route's filter gives seconds, and a policy gives a duration.
    let seconds = cors["maxAge"].as_u64().or(duration(&cors["maxAge"]).map(|age| age.as_secs()))?;
    Some(Check::header("access-control-max-age", &seconds.to_string()))
}

/// A preflight has neither the headers nor the credentials of the request that it asks about.
fn preflight(origin: &str, method: &str, context: &Context<'_>) -> Case {
    let mut case = Case { credentials: Vec::new(), login: None, ..context.case() };
    case.request.headers.retain(|(name, _)| context.plain.request.headers.iter().all(|(own, _)| own != name));
    case.with(RequestPart::Method, "OPTIONS")
        .with_header("origin", origin)
        .with_header("access-control-request-method", method)
}

/// Whether the settings allow the match's request, and a browser would send a preflight before it.
fn needs_preflight(cors: &Value, method: &str, context: &Context<'_>) -> bool {
    let allows_method = field::texts(cors, "allowMethods[]").any(|allowed| allowed == method || allowed == "*");
    let has_headers = context.plain.request.headers.iter().any(|(name, _)| name != "origin" && name != "cookie");
    (!SIMPLE.contains(&method) && allows_method) || (has_headers && explicit_list(cors, "allowHeaders").is_some())
}

/// `shown` has the setting's fields that a plain request shows, and then those that only a preflight does.
pub fn cors_trials(cors: &Value, shown: [Fields; 2], context: &Context<'_>, trials: &mut Trials) {
    let origins: Vec<&str> = field::texts(cors, "allowOrigins[]").collect();
    let (Some(method), Some(first_origin)) = (context.method(), origins.first()) else { return };
    // Envoy adds nothing to a redirect or a direct response, and a match on the origin leaves no choice of origins.
    if !context.is_proxied() || context.matched.tests(&RequestPart::Header("origin".into())) {
        return;
    }
    let origin = cors_origin(first_origin);
    let allowed = Check::header(ALLOW_ORIGIN, &origin);
    let refused = Check::Header(ALLOW_ORIGIN.into(), Want::Absent);
    let exposed = list_check(cors, "exposeHeaders", "access-control-expose-headers");
    trials.expect(shown[0], [allowed.clone()].into_iter().chain(credentials_check(cors)).chain(exposed));

    let own_preflight = preflight(&origin, method, context);
    let takes_preflights = (context.reaches)(&own_preflight);
    if takes_preflights {
        trials
            .checked("preflight", own_preflight)
            .check([Check::Status(200), allowed])
            .check(methods_check(cors))
            .check(list_check(cors, "allowHeaders", "access-control-allow-headers"))
            .check(credentials_check(cors))
            .check(max_age_check(cors))
            .shows(shown[1]);
    } else if needs_preflight(cors, method, context) {
        trials
            .checked("preflight, which a browser sends first", own_preflight)
            .check([Check::Status(200), allowed])
            .on_every_match();
    }

    for other in origins.iter().skip(1).map(|allowed| cors_origin(allowed)) {
        trials
            .served(format!("origin {other}"), context.case().with_header("origin", &other))
            .check([Check::header(ALLOW_ORIGIN, &other)]);
    }
    if !origins.iter().any(|origin| origin.ends_with('*')) && context.security("csrf").is_null() {
        trials.served("unlisted origin", context.case().with_header("origin", UNLISTED)).check([refused.clone()]);
        if takes_preflights {
            trials.checked("preflight from an unlisted origin", preflight(UNLISTED, method, context)).check([refused]);
        }
    }
    if takes_preflights
        && let Some(listed) = explicit_list(cors, "allowMethods")
        && let Some(unlisted) = ["DELETE", "PUT", "PATCH"].into_iter().find(|method| !listed.contains(method))
    {
        let case = preflight(&origin, unlisted, context);
        trials.checked("preflight for an unlisted method", case).check(methods_check(cors));
    }
}

pub struct Cors;

impl Feature for Cors {
    fn summary(&self, _: &Setting<'_>) -> Option<String> {
        Some("CORS".into())
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        // A route's own filter takes the policy's place.
        if !context.matched.rule.has_filter("cors") {
            let shown: [Fields; 2] =
                [&["allowOrigins", "allowCredentials", "exposeHeaders"], &["allowMethods", "allowHeaders", "maxAge"]];
            cors_trials(&setting.value, shown, context, trials);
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
        let shadow = &setting.value["shadowFraction"];
        let is_all_shadow = shadow["numerator"].as_u64() == shadow["denominator"].as_u64().or(Some(100));
        if context.method().is_none() || !(context.reaches)(&post) || (!shadow.is_null() && !is_all_shadow) {
            return;
        }
        let from = |origin: &str| post.clone().with_header("origin", origin);
        trials.served("POST from its own origin", from(&own_origin(&post)));
        trials.served_if(is_all_shadow, "POST from another origin", from(UNLISTED)).shows(&["shadowFraction"]);
        for origin in field::texts(&setting.value, "additionalOrigins[]").map(cors_origin) {
            trials.served(format!("POST from {origin}"), from(&origin)).shows(&["additionalOrigins"]);
        }
    }
}
