//! SecurityPolicy `oidc`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use url::Url;

use super::jwt;
use crate::analysis::case::{Case, Check, Login, Want};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::edit::{Edit, merged};
use crate::analysis::envoy_gateway::feature::{Call, Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trial, Trials};
use crate::analysis::routing::matches::RequestPart;
use crate::model::backend::Behavior;
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Object, field};
use crate::model::message::Exchange;

pub const TERM: Term = Term::tried("the OIDC login", &["oauth2"], &["oidc"]);

/// Envoy logs this in the response code details of every answer that the login's filter gives.
pub const RESPONSE_DETAIL: &str = "oauth";

/// A regular expression for the names of a login's cookies. Envoy Gateway appends a hash of the policy to each.
pub const COOKIE_NAMES: &str = r"AccessToken|IdToken|RefreshToken|Oauth\w+|CodeVerifier";

/// Whether a cookie is one of those that Envoy names anew for each login.
pub fn is_random_cookie(name: &str) -> bool {
    name.starts_with("OauthNonce") || name.starts_with("CodeVerifier")
}

/// Reduces each of a login's cookies in a `set-cookie` header to the fixed part of its name.
pub fn without_cookie_details(set_cookie: &str) -> String {
    static COOKIE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("({COOKIE_NAMES})-[^,]*")).expect("it is valid"));
    COOKIE.replace_all(set_cookie, "$1").into()
}

pub struct Oidc;

impl Feature for Oidc {
    fn summary(&self, _: &Setting<'_>) -> Option<String> {
        Some("login".into())
    }

    fn references(&self) -> Patterns {
        &[
            ("spec.oidc.clientIDRef", Role::Entry("client-id")),
            ("spec.oidc.clientSecret", Role::Entry("client-secret")),
            ("spec.oidc.provider.backendRef", Role::HttpService),
        ]
    }

    fn adapt(&self, policy: &mut Edit) {
        let why = "OIDC discovery is left out and the endpoints are made up, so that the issuer is not called";
        policy.replace("spec.oidc.provider", why, |provider| {
            let issuer = provider.text("/issuer").trim_end_matches('/');
            let endpoint =
                |key: &str, path: &str| provider[key].as_str().map_or_else(|| format!("{issuer}/{path}"), Into::into);
            let authorization = endpoint("authorizationEndpoint", "authorize");
            let token = endpoint("tokenEndpoint", "token");
            merged(provider, json!({"authorizationEndpoint": authorization, "tokenEndpoint": token}))
        });

        // Envoy only redirects the client to the other endpoint.
        policy.confine_url("spec.oidc.provider.tokenEndpoint");
    }

    fn calls(&self, policy: &Value) -> Vec<Call> {
        let provider = &policy["spec"]["oidc"]["provider"];
        let Ok(url) = Url::parse(provider.text("/tokenEndpoint")) else { return Vec::new() };
        let behavior = Behavior { token_paths: vec![url.path().into()], ..Behavior::default() };
        vec![Call { url: Some(url), behavior, ..Call::to(policy, provider) }]
    }

    fn needs_stubs(&self) -> bool {
        true
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        // Envoy's releases log different details for a callback that has no code.
        Responses { statuses: vec![401], ..Responses::with_details(&[RESPONSE_DETAIL]) }
    }

    fn admit(&self, setting: &Setting<'_>, context: &Context<'_>, caller: &Caller, case: &mut Case) -> bool {
        let oidc = &setting.value;
        let jwt = context.security("jwt");
        if is_own_path(oidc, context) {
            return false;
        }
        if context.method().is_none() || jwt::skips_login(jwt, oidc, caller) {
            return !jwt.is_null();
        }
        log_in(oidc, context, caller, case)
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let oidc = &*setting.value;
        if is_own_path(oidc, context) {
            return;
        }
        let jwt = context.security("jwt");
        if jwt::skips_login(jwt, oidc, &context.caller) {
            trials.shows.push("passThroughAuthHeader");
        }
        let mut anonymous = context.without(setting);
        if oidc["passThroughAuthHeader"] == true {
            anonymous.credentials.clear();
        }
        let trial = trials.denied("not logged in", anonymous.clone()).on_every_match();
        if context.method().is_none() || (field::has(oidc, "denyRedirect") && !anonymous.request.headers.is_empty()) {
            return;
        }
        let provider = oidc.text("/provider/authorizationEndpoint").split('?').next().unwrap_or_default();
        trial.check([Check::Location(vec![provider.into()])]).shows(&["provider.authorizationEndpoint"]);
        let asked = field::texts(oidc, "scopes[]").chain(field::texts(oidc, "resources[]"));
        let words =
            asked.flat_map(|text| text.split(|c: char| !c.is_ascii_alphanumeric())).filter(|word| !word.is_empty());
        let in_location: Vec<Check> =
            words.map(|word| Check::Header("location".into(), Want::Contains(word.into())).hoped()).collect();
        if !in_location.is_empty() {
            trials
                .denied("what the provider is asked for", anonymous.clone())
                .check(in_location)
                .shows(&["scopes", "resources"]);
        }
        for header in oidc.items("/denyRedirect/headers").iter().filter(|header| header["type"] != "RegularExpression")
        {
            let case = anonymous.clone().with_header(header.text("/name"), header.text("/value"));
            trials
                .denied(format!("not logged in, with {}", header.text("/name")), case)
                .check([Check::Status(401)])
                .shows(&["denyRedirect"]);
        }
        let mut session = anonymous;
        if !log_in(oidc, context, &context.caller, &mut session) {
            return trials.skip("login", "its redirectURL is on a host that the route does not name");
        }
        if jwt::is_met_by_login(jwt, oidc, &context.caller) {
            let trial = trials.served("login", session.clone());
            trial.shows(&["clientID", "clientIDRef", "clientSecret", "redirectURL", "provider.issuer"]);
            trial.shows(&["provider.tokenEndpoint", "provider.backendRef", "provider.backendRefs"]);
            if context.is_proxied() {
                forwarded_tokens(oidc, jwt, trial);
            }
        }

        let logout = session
            .with(RequestPart::Method, "GET")
            .with(RequestPart::Path, oidc["logoutPath"].as_str().unwrap_or("/logout"));
        // The default path may lie outside the routes, and nobody be sent there.
        if oidc["logoutPath"].is_string() || (context.reaches)(&logout) {
            let trial = trials.checked("logout", logout);
            trial.check([Check::Status(302), Check::fact("session", "ended")]).shows(&["logoutPath"]);
            if let Some(end) = oidc["provider"]["endSessionEndpoint"].as_str().and_then(|url| url.split('?').next()) {
                trial.check([Check::Location(vec![end.into()]).hoped()]).shows(&["provider.endSessionEndpoint"]);
            }
        }
    }
}

/// Whether the match's request is for the callback or the logout, which the login's filter answers itself.
fn is_own_path(oidc: &Value, context: &Context<'_>) -> bool {
    // The URL may hold Envoy's variables in place of a scheme and a host.
    let after_scheme = oidc.text("/redirectURL").split_once("://");
    let callback = after_scheme.and_then(|(_, rest)| Some(&rest[rest.find('/')?..])).unwrap_or("/oauth2/callback");
    [callback, oidc["logoutPath"].as_str().unwrap_or("/logout")].contains(&context.plain.sample().path.as_str())
}

/// Adds the checks on the tokens that the backend gets after a login.
fn forwarded_tokens(oidc: &Value, jwt: &Value, login: &mut Trial) {
    let has_token = |name: &str| Check::Received(name.to_lowercase(), Want::PRESENT);
    // A JWT check may take the header away again.
    let as_sure_as_it_is = |check: Check| if jwt.is_null() { check } else { check.hoped() };
    if oidc["forwardAccessToken"] == true {
        let bearer = Check::Received("authorization".into(), Want::Contains("Bearer ".into()));
        login.check([as_sure_as_it_is(bearer)]).shows(&["forwardAccessToken"]);
    }
    if let Some(header) = oidc["forwardIDToken"]["header"].as_str() {
        login.check([as_sure_as_it_is(has_token(header))]).shows(&["forwardIDToken"]);
    }
    let names: Vec<_> =
        field::strings(&oidc["cookieNames"], "").into_iter().map(|(_, name)| format!("{name}=")).collect();
    let in_cookies = names.into_iter().map(|name| Check::Received("cookie".into(), Want::Contains(name)).hoped());
    login.check(in_cookies).shows(&["cookieNames"]);
}

/// Has a case log in first, and returns whether it can. The session's cookies are set on the host of `redirectURL`, so
/// a host name that gatelab made up is replaced by that one.
fn log_in(oidc: &Value, context: &Context<'_>, caller: &Caller, case: &mut Case) -> bool {
    let mut claims = jwt::good_claims(context.security("jwt"), context, caller);
    for (claim, value) in [("iss", &oidc["provider"]["issuer"]), ("aud", &oidc["clientID"])] {
        if claims[claim].is_null() && value.is_string() {
            claims[claim] = value.clone();
        }
    }
    let Exchange::Http { path, .. } = &case.request.exchange else { return false };
    case.login = Some(Login { path: path.clone(), claims });
    let callback = Url::parse(oidc.text("/redirectURL")).ok();
    let Some(host) = callback.as_ref().and_then(Url::domain) else { return true };
    // A host with a `%` is one of Envoy's variables, which stands for the request's own.
    if host.contains('%') || !case.request.host.contains("gatelab") {
        return true;
    }

    let mut moved = case.clone();
    moved.request.host = host.into();
    let is_served = (context.reaches)(&moved);
    if is_served {
        *case = moved;
    }
    is_served
}
