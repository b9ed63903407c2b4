//! SecurityPolicy `jwt`.

use serde_json::{Value, json};
use url::Url;

use crate::analysis::case::{Case, Check, Mask};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::edit::{Edit, merged};
use crate::analysis::envoy_gateway::feature::{Call, Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::RequestPart;
use crate::model::backend::Behavior;
use crate::model::credentials;
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Manifests, Object, field};

pub const TERM: Term = Term::tried("the JWT check", &["jwt_authn"], &["jwt"]);

/// The start of the year 2100, so that a token is the same in every run.
const FAR_FUTURE: u64 = 4_102_444_800;

/// A key set with the stand-in issuer's key added. One that is malformed stays as it is, for Envoy to refuse.
pub fn with_stand_in_key(jwks: &str) -> Option<String> {
    let [mut own, stand_in]: [Value; 2] =
        [serde_json::from_str(jwks).ok()?, serde_json::from_str(&credentials::jwks()).ok()?];
    own.get_mut("keys")?.as_array_mut().filter(|keys| !keys.is_empty())?.extend_from_slice(stand_in.items("/keys"));
    Some(own.to_string())
}

/// Sets a claim, whose name has a dot for each level.
pub(super) fn set_claim(claims: &mut serde_json::Map<String, Value>, name: &str, value: Value) {
    let mut all = Value::Object(std::mem::take(claims));
    json_patch::merge(&mut all, &name.rsplit('.').fold(value, |inner, key| json!({key: inner})));
    *claims = all.as_object().cloned().unwrap_or_default();
}

fn provider<'a>(jwt: &'a Value, caller: &Caller) -> &'a Value {
    let mut providers = jwt.items("/providers").iter();
    providers.find(|it| it["name"].as_str() == caller.provider.as_deref()).unwrap_or(&jwt["providers"][0])
}

/// The claims of a token that a provider takes. One that goes into a header has the value that the match asks for.
pub(super) fn good_claims(jwt: &Value, context: &Context<'_>, caller: &Caller) -> Value {
    let (provider, sample) = (provider(jwt, caller), context.plain.sample());
    let mut claims = serde_json::Map::from_iter([("sub".into(), "gatelab".into()), ("exp".into(), FAR_FUTURE.into())]);
    for (claim, value) in [("iss", &provider["issuer"]), ("aud", &provider["audiences"][0])] {
        claims.extend(value.is_string().then(|| (claim.into(), value.clone())));
    }
    for mapping in provider
        .items("/claimToHeaders")
        .iter()
        .filter(|it| !["iss", "aud", "exp", "nbf", "iat"].contains(&it.text("/claim")))
    {
        let matched = sample.get(&RequestPart::Header(mapping.text("/header").to_lowercase()));
        set_claim(&mut claims, mapping.text("/claim"), matched.unwrap_or("gatelab").into());
    }
    let mut claims = Value::Object(claims);
    json_patch::merge(&mut claims, &caller.claims.clone().into());
    claims
}

/// Where a provider looks for a token, each with what goes before it.
fn sources(provider: &Value) -> Vec<(RequestPart, &str)> {
    let header = |name: &str| RequestPart::Header(name.to_lowercase());
    let headers =
        provider.items("/extractFrom/headers").iter().map(|it| (header(it.text("/name")), it.text("/valuePrefix")));
    let cookies = field::texts(provider, "extractFrom.cookies[]").map(|name| (RequestPart::Cookie(name.into()), ""));
    let parameters = field::texts(provider, "extractFrom.params[]").map(|name| (RequestPart::Query(name.into()), ""));
    let named: Vec<_> = headers.chain(cookies).chain(parameters).collect();
    if named.is_empty() { vec![(header("authorization"), "Bearer ")] } else { named }
}

/// Whether the token is the one that an OIDC login leaves in a cookie or a header.
fn comes_from_login(provider: &Value, oidc: &Value) -> bool {
    sources(provider).iter().any(|(part, _)| match part {
        RequestPart::Cookie(name) => field::strings(&oidc["cookieNames"], "").iter().any(|(_, own)| own == name),
        RequestPart::Header(name) if name == "authorization" && oidc["forwardAccessToken"] == true => true,
        RequestPart::Header(name) => oidc.text("/forwardIDToken/header").eq_ignore_ascii_case(name),
        _ => false,
    })
}

fn present(case: &mut Case, (part, prefix): &(RequestPart, &str), claims: &Value, good_signature: bool) {
    case.credentials.push((part.clone(), format!("{prefix}{}", credentials::token(claims, good_signature))));
}

/// The tokens that are wrong in one way each. A flaw that another provider would not mind is left out.
fn flawed(jwt: &Value, good: &Value) -> Vec<(&'static str, Value)> {
    let flaws = [
        ("expired token", json!({"exp": 1_000_000_000})),
        ("token of another issuer", json!({"iss": "https://other.gatelab.invalid"})),
        ("token for another audience", json!({"aud": "other.gatelab.invalid"})),
    ];
    let is_taken = |claims: &Value| {
        claims["exp"] == FAR_FUTURE
            && jwt.items("/providers").iter().any(|it| {
                (it["issuer"].is_null() || it["issuer"] == claims["iss"])
                    && (it.items("/audiences").is_empty() || it.items("/audiences").contains(&claims["aud"]))
            })
    };
    flaws
        .into_iter()
        .filter_map(|(purpose, flaw)| Some((purpose, merged(good, flaw).filter(|claims| !is_taken(claims))?)))
        .collect()
}

pub struct Jwt;

impl Feature for Jwt {
    fn references(&self) -> Patterns {
        &[
            ("spec.jwt.providers[].localJWKS.valueRef", Role::Entry("jwks")),
            ("spec.jwt.providers[].remoteJWKS.backendRef", Role::HttpService),
        ]
    }

    fn adapt(&self, policy: &mut Edit) {
        policy.url("spec.jwt.providers[].remoteJWKS.uri");
        let why = "the stand-in issuer's key is added, so that tokens can be made";
        policy.replace("spec.jwt.providers[].localJWKS.inline", why, |jwks| {
            Some(with_stand_in_key(jwks.as_str()?)?.into())
        });
    }

    fn calls(&self, policy: &Value) -> Vec<Call> {
        let call = |remote: &Value| {
            let url = Url::parse(remote.text("/uri")).ok()?;
            let behavior = Behavior { jwks_paths: vec![url.path().into()], ..Behavior::default() };
            Some(Call { url: Some(url), behavior, ..Call::to(policy, remote) })
        };
        field::values(policy, "spec.jwt.providers[].remoteJWKS").filter_map(call).collect()
    }

    fn needs_stubs(&self) -> bool {
        true
    }

    fn is_access_control(&self) -> bool {
        true
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["jwt_authn_access_denied"])
    }

    fn admit(&self, setting: &Setting<'_>, context: &Context<'_>, caller: &Caller, case: &mut Case) -> bool {
        let (provider, oidc) = (provider(&setting.value, caller), context.security("oidc"));
        if !comes_from_login(provider, oidc) {
            present(case, &sources(provider)[0], &good_claims(&setting.value, context, caller), true);
        }
        // A login's filter may take away the header that the token is in.
        oidc.is_null() || oidc["passThroughAuthHeader"] == true || comes_from_login(provider, oidc)
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let (jwt, oidc) = (&*setting.value, context.security("oidc"));
        let good = good_claims(jwt, context, &context.caller);
        for mapping in provider(jwt, &context.caller).items("/claimToHeaders") {
            let claim = good.pointer(&format!("/{}", mapping.text("/claim").replace('.', "/"))).and_then(Value::as_str);
            trials.checks.extend(claim.map(|value| Check::received(mapping.text("/header"), value)));
        }
        // Rules that need a claim stop a request that has no token, whatever this setting says.
        let is_lenient = |key: &str| jwt[key] == true || jwt["failOpen"] == true;
        let needs_claims =
            !context.caller.claims.is_empty() || field::values(jwt, "providers[].recomputeRoute").any(|on| on == true);
        let mut expect = |lenient: bool, purpose: String, case: Case, on_every_match: bool| {
            let trial = if lenient && needs_claims {
                trials.checked(purpose, case)
            } else {
                trials.served_if(lenient, purpose, case)
            };
            trial.on_every_match = on_every_match;
        };
        let base = Case { login: None, ..context.without(setting) };
        let passes_login = oidc.is_null() || oidc["passThroughAuthHeader"] == true;
        if oidc.is_null() {
            expect(is_lenient("optional"), "no token".into(), base.clone(), true);
        }
        for (index, provider) in jwt.items("/providers").iter().enumerate() {
            let caller = Caller { provider: provider["name"].as_str().map(Into::into), ..context.caller.clone() };
            let (good, sources) = (good_claims(jwt, context, &caller), sources(provider));
            let name = |purpose: &str| {
                if index == 0 { purpose.into() } else { format!("{purpose} ({})", provider.text("/name")) }
            };
            let with = |source: usize, claims: &Value, good_signature: bool| {
                let mut case = if passes_login { base.clone() } else { context.without(setting) };
                match &mut case.login {
                    Some(login) if comes_from_login(provider, oidc) => login.claims = claims.clone(),
                    _ => present(&mut case, &sources[source], claims, good_signature),
                }
                case
            };
            for (purpose, claims) in flawed(jwt, &good) {
                expect(is_lenient("failOpen"), name(purpose), with(0, &claims, true), false);
            }
            if passes_login && oidc.is_null() {
                expect(is_lenient("failOpen"), name("token with a wrong signature"), with(0, &good, false), false);
                let is_allowed = context.caller.provider.is_none() || context.caller.provider == caller.provider;
                let is_plain = is_allowed && !needs_claims && context.method().is_some();
                for audience in field::texts(provider, "audiences[]").skip(1).filter(|_| is_plain) {
                    let claims = merged(&good, json!({"aud": audience})).unwrap_or_default();
                    expect(true, name(&format!("token for {audience}")), with(0, &claims, true), false);
                }
                for source in (usize::from(index == 0)..sources.len()).filter(|_| is_plain) {
                    expect(
                        true,
                        name(&format!("good token from source {}", source + 1)),
                        with(source, &good, true),
                        false,
                    );
                }
            }
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        field::texts(&setting.value, "providers[].claimToHeaders[].header").for_each(|name| mask.forwarded(Some(name)));
    }
}
