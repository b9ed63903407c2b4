//! SecurityPolicy `jwt`.

use serde_json::{Value, json};
use url::Url;

use crate::analysis::case::{Case, Check, Mask};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::edit::{Edit, merged};
use crate::analysis::envoy_gateway::feature::{Call, Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trial, Trials};
use crate::analysis::routing::matches::RequestPart;
use crate::model::backend::Behavior;
use crate::model::credentials;
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Manifests, Object, field};

pub const TERM: Term = Term::tried("the JWT check", &["jwt_authn"], &["jwt"]);

/// The start of the year 2100, so that a token is the same in every run.
const FAR_FUTURE: u64 = 4_102_444_800;

/// A key set with the stand-in issuer's key added.
pub fn with_stand_in_key(jwks: &str) -> Option<String> {
    with_key(jwks, &credentials::key())
}

/// `None` for a key set that is malformed. That stays as it is, for Envoy to refuse.
pub fn with_key(jwks: &str, key: &Value) -> Option<String> {
    let mut own: Value = serde_json::from_str(jwks).ok()?;
    own.get_mut("keys")?.as_array_mut().filter(|keys| !keys.is_empty())?.push(key.clone());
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

/// The claims of a token that the caller's provider accepts. A claim that is copied into a header has the value that
/// the match asks for in that header.
pub(super) fn good_claims(jwt: &Value, context: &Context<'_>, caller: &Caller) -> Value {
    let provider = provider(jwt, caller);
    let sample = context.plain.sample();
    let mut claims = serde_json::Map::from_iter([("sub".into(), "gatelab".into()), ("exp".into(), FAR_FUTURE.into())]);
    for (claim, value) in [("iss", &provider["issuer"]), ("aud", &provider["audiences"][0])] {
        if value.is_string() {
            claims.insert(claim.into(), value.clone());
        }
    }
    for mapping in provider.items("/claimToHeaders") {
        let claim = mapping.text("/claim");
        if !["iss", "aud", "exp", "nbf", "iat"].contains(&claim) {
            let matched = sample.get(&RequestPart::Header(mapping.text("/header").to_lowercase()));
            set_claim(&mut claims, claim, matched.unwrap_or("gatelab").into());
        }
    }

    let mut claims = Value::Object(claims);
    json_patch::merge(&mut claims, &caller.claims.clone().into());
    claims
}

/// Where a provider looks for a token, each with the prefix of the value.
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

/// Whether a request with the provider's token is let past an OIDC login. Envoy looks only at headers for that.
pub(super) fn skips_login(jwt: &Value, oidc: &Value, caller: &Caller) -> bool {
    let provider = provider(jwt, caller);
    !jwt.is_null() && oidc["passThroughAuthHeader"] == true && matches!(sources(provider)[0].0, RequestPart::Header(_))
}

/// Whether a login leaves all that the JWT check asks for.
pub(super) fn is_met_by_login(jwt: &Value, oidc: &Value, caller: &Caller) -> bool {
    jwt.is_null() || comes_from_login(provider(jwt, caller), oidc)
}

fn present(case: &mut Case, (part, prefix): &(RequestPart, &str), claims: &Value, good_signature: bool) {
    case.credentials.push((part.clone(), format!("{prefix}{}", credentials::token(claims, good_signature))));
}

/// The claims of tokens that are wrong in one way each. One that another provider would accept is left out.
fn flawed(jwt: &Value, good: &Value) -> Vec<(&'static str, Value)> {
    let flaws = [
        ("expired token", json!({"exp": 1_000_000_000})),
        ("token of another issuer", json!({"iss": "https://other.gatelab.invalid"})),
        ("token for another audience", json!({"aud": "other.gatelab.invalid"})),
    ];
    let is_accepted = |claims: &Value| {
        claims["exp"] == FAR_FUTURE
            && jwt.items("/providers").iter().any(|it| {
                (it["issuer"].is_null() || it["issuer"] == claims["iss"])
                    && (it.items("/audiences").is_empty() || it.items("/audiences").contains(&claims["aud"]))
            })
    };
    flaws
        .into_iter()
        .filter_map(|(purpose, flaw)| Some((purpose, merged(good, flaw).filter(|claims| !is_accepted(claims))?)))
        .collect()
}

/// Makes the trials with missing, flawed and alternative tokens for one match.
struct TokenTrials<'a> {
    setting: &'a Setting<'a>,
    context: &'a Context<'a>,
    /// Authorization or routing reads claims, and may stop a request that the JWT check lets through.
    needs_claims: bool,
}

impl TokenTrials<'_> {
    fn add<'t>(&self, is_served: bool, purpose: String, case: Case, trials: &'t mut Trials) -> &'t mut Trial {
        if is_served && self.needs_claims {
            trials.checked(purpose, case)
        } else {
            trials.served_if(is_served, purpose, case)
        }
    }

    /// The match's request with no token. It still logs in where OIDC lets no request through otherwise.
    fn without_token(&self) -> Case {
        let oidc = self.context.security("oidc");
        let mut case = self.context.without(self.setting);
        if oidc.is_null() || skips_login(&self.setting.value, oidc, &self.context.caller) {
            case.login = None;
        }
        case
    }

    /// The match's request with a token in one of the provider's sources, or with a login that yields that token.
    fn with_token(&self, provider: &Value, source: usize, claims: &Value, good_signature: bool) -> Case {
        let mut case = self.without_token();
        match &mut case.login {
            Some(login) if comes_from_login(provider, self.context.security("oidc")) => login.claims = claims.clone(),
            _ => present(&mut case, &sources(provider)[source], claims, good_signature),
        }
        case
    }

    fn add_for_provider(&self, index: usize, provider: &Value, trials: &mut Trials) {
        let context = self.context;
        let jwt = &*self.setting.value;
        let caller = Caller { provider: provider["name"].as_str().map(Into::into), ..context.caller.clone() };
        let good = good_claims(jwt, context, &caller);
        let mut add = |is_served: bool, purpose: &str, case: Case| {
            let purpose = if index == 0 { purpose.into() } else { format!("{purpose} ({})", provider.text("/name")) };
            self.add(is_served, purpose, case, trials)
                .shows(&["failOpen", "providers[].name", "providers[].issuer", "providers[].audiences"])
                .shows(&["providers[].extractFrom", "providers[].localJWKS", "providers[].remoteJWKS.uri"])
                .shows(&["providers[].remoteJWKS.backendRef", "providers[].remoteJWKS.backendRefs"]);
        };

        let fails_open = jwt["failOpen"] == true;
        for (purpose, claims) in flawed(jwt, &good) {
            add(fails_open, purpose, self.with_token(provider, 0, &claims, true));
        }
        if !context.security("oidc").is_null() {
            return;
        }
        add(fails_open, "token with a wrong signature", self.with_token(provider, 0, &good, false));

        let is_authorized = context.caller.provider.is_none() || context.caller.provider == caller.provider;
        if !is_authorized || self.needs_claims || context.method().is_none() {
            return;
        }
        for audience in field::texts(provider, "audiences[]").skip(1) {
            let claims = merged(&good, json!({"aud": audience})).unwrap_or_default();
            add(true, &format!("token for {audience}"), self.with_token(provider, 0, &claims, true));
        }
        // The match's own request already uses the first source of the first provider.
        let first_untried = if index == 0 { 1 } else { 0 };
        for source in first_untried..sources(provider).len() {
            add(
                true,
                &format!("good token from source {}", source + 1),
                self.with_token(provider, source, &good, true),
            );
        }
    }
}

pub struct Jwt;

impl Feature for Jwt {
    fn summary(&self, setting: &Setting<'_>) -> Option<String> {
        Some(if setting.value["optional"] == true { "optional token" } else { "token" }.into())
    }

    fn references(&self) -> Patterns {
        &[
            ("spec.jwt.providers[].localJWKS.valueRef", Role::Entry("jwks")),
            ("spec.jwt.providers[].remoteJWKS.backendRef", Role::HttpService),
        ]
    }

    fn adapt(&self, policy: &mut Edit) {
        policy.confine_url("spec.jwt.providers[].remoteJWKS.uri");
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
        let provider = provider(&setting.value, caller);
        let oidc = context.security("oidc");
        let skips_login = skips_login(&setting.value, oidc, caller);
        if skips_login || !comes_from_login(provider, oidc) {
            present(case, &sources(provider)[0], &good_claims(&setting.value, context, caller), true);
        }
        // A login's filter may take away the header that the token is in.
        oidc.is_null() || skips_login || comes_from_login(provider, oidc)
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let jwt = &*setting.value;
        let good = good_claims(jwt, context, &context.caller);
        for mapping in provider(jwt, &context.caller).items("/claimToHeaders") {
            let pointer = format!("/{}", mapping.text("/claim").replace('.', "/"));
            if let Some(value) = good.pointer(&pointer).and_then(Value::as_str) {
                trials.expect(&["providers[].claimToHeaders"], [Check::received(mapping.text("/header"), value)]);
            }
            // The rule asks for a header that only the token's claim can have set.
            if context.matched.tests(&RequestPart::Header(mapping.text("/header").to_lowercase())) {
                trials.shows.push("providers[].recomputeRoute");
            }
        }
        let recomputes_route = field::values(jwt, "providers[].recomputeRoute").any(|is_on| is_on == true);
        let tokens =
            TokenTrials { setting, context, needs_claims: !context.caller.claims.is_empty() || recomputes_route };
        if context.security("oidc").is_null() {
            let is_served = jwt["optional"] == true || jwt["failOpen"] == true;
            tokens
                .add(is_served, "no token".into(), tokens.without_token(), trials)
                .shows(&["optional"])
                .on_every_match();
        }
        for (index, provider) in jwt.items("/providers").iter().enumerate() {
            tokens.add_for_provider(index, provider, trials);
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        for name in field::texts(&setting.value, "providers[].claimToHeaders[].header") {
            mask.forwarded(Some(name));
        }
    }
}
