//! The OpenID Connect provider of `serve`. It keeps no state: a code or a refresh token is signed, and holds its claims.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::header::{AUTHORIZATION, LOCATION, ORIGIN};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::shared::{Routes, Shared};
use crate::analysis::serving::{Claims, Endpoint, Issuer};
use crate::model::backend::Behavior;
use crate::model::credentials;
use crate::model::error::{Error, Result};
use crate::model::signing::ALGORITHM;
use crate::report::serving;
use crate::runtime::relay::{self, Response};
use crate::runtime::stubs::{form_field, parameter};

/// In bytes.
const LONGEST_FORM: usize = 64 << 10;

/// In seconds.
const CODE_LIFETIME: i64 = 300;
const REFRESH_LIFETIME: i64 = 7 * 24 * 3600;

/// What a code or a refresh token stands for. The claims are nested, so that no policy takes it for a token.
#[derive(Serialize, Deserialize)]
struct Grant {
    claims: Claims,
    client: Option<String>,
    nonce: Option<String>,
    /// The PKCE challenge, for the method S256.
    challenge: Option<String>,
    exp: i64,
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn document(status: StatusCode, value: &Value) -> Response {
    relay::respond(status, "application/json", value.to_string())
}

pub fn key_set(shared: &Shared) -> Response {
    document(StatusCode::OK, &json!({"keys": [shared.key.public()]}))
}

async fn read(request: Request<Incoming>) -> (Parts, Vec<u8>) {
    let (head, body) = request.into_parts();
    let form = Limited::new(body, LONGEST_FORM).collect().await;
    (head, form.map(|form| form.to_bytes().into()).unwrap_or_default())
}

/// For Envoy, which is also told to take the public stand-in key, since `explain` signs its credentials with that.
pub async fn answer_gateway(shared: Arc<Shared>, paths: Behavior, request: Request<Incoming>) -> Response {
    let (head, form) = read(request).await;
    let is_among = |known: &[String]| known.iter().any(|path| path == head.uri.path());
    if is_among(&paths.jwks_paths) {
        return document(StatusCode::OK, &json!({"keys": [shared.key.public(), credentials::key()]}));
    }
    if !is_among(&paths.token_paths) {
        return relay::text(StatusCode::OK, "a stand-in for the login provider");
    }
    match form_field(&form, "code").filter(|code| credentials::claims(code).is_some()) {
        Some(token) => {
            let tokens = json!({"token_type": "Bearer", "expires_in": 3600, "access_token": token, "id_token": token});
            document(StatusCode::OK, &tokens)
        }
        None => tokens(&shared, &form).unwrap_or_else(refusal),
    }
}

/// For a browser or a program, through the proxy.
pub async fn answer_client(
    shared: &Shared,
    routes: &Routes,
    issuer: &Issuer,
    endpoint: Endpoint,
    request: Request<Incoming>,
) -> Response {
    let (head, form) = read(request).await;
    let response = match endpoint {
        _ if head.method == Method::OPTIONS => Ok(relay::respond(StatusCode::NO_CONTENT, "text/plain", "")),
        Endpoint::Discovery => Ok(discovery(issuer)),
        Endpoint::KeySet => Ok(key_set(shared)),
        Endpoint::Authorization => authorize(shared, routes, issuer, &head, &form),
        Endpoint::Token => tokens(shared, &form),
        Endpoint::UserInfo => Ok(user_info(shared, &head)),
        Endpoint::EndSession => match parameter(&head, "post_logout_redirect_uri") {
            Some(url) => own_url(routes, &url).map(|url| redirect(url, &head, &[])),
            None => Ok(relay::text(StatusCode::OK, "you are logged out")),
        },
    };
    let mut response = response.unwrap_or_else(refusal);
    // A single-page application talks to its provider itself. Pages of other origins never get this far.
    if let Some(origin) = head.headers.get(ORIGIN) {
        let headers = response.headers_mut();
        headers.insert("access-control-allow-origin", origin.clone());
        headers.insert("access-control-allow-headers", HeaderValue::from_static("authorization, content-type"));
        headers.insert("access-control-allow-credentials", HeaderValue::from_static("true"));
    }
    response
}

fn refusal(error: Error) -> Response {
    document(StatusCode::BAD_REQUEST, &json!({"error": "invalid_grant", "error_description": error.message}))
}

fn discovery(issuer: &Issuer) -> Response {
    let mut described = json!({
        "issuer": issuer.name,
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token"],
        "subject_types_supported": ["public"],
        "code_challenge_methods_supported": ["S256"],
        "id_token_signing_alg_values_supported": [ALGORITHM],
    });
    for (key, endpoint) in [
        ("authorization_endpoint", Endpoint::Authorization),
        ("token_endpoint", Endpoint::Token),
        ("jwks_uri", Endpoint::KeySet),
        ("userinfo_endpoint", Endpoint::UserInfo),
        ("end_session_endpoint", Endpoint::EndSession),
    ] {
        described[key] = issuer.url(endpoint).into();
    }
    document(StatusCode::OK, &described)
}

/// A code must not be sent to a site that anyone could name.
fn own_url(routes: &Routes, text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| url.domain().is_some_and(|host| routes.entrances.has_host(host)));
    url.ok_or_else(|| Error::input(format!("{text} is not on one of the manifests' hosts")))
}

/// Adds `parameters`, and the request's `state`.
fn redirect(mut url: Url, request: &Parts, parameters: &[(&str, &str)]) -> Response {
    let state = parameter(request, "state");
    for (name, value) in parameters.iter().copied().chain(state.as_deref().map(|state| ("state", state))) {
        url.query_pairs_mut().append_pair(name, value);
    }
    let mut response = relay::respond(StatusCode::SEE_OTHER, "text/plain", "");
    if let Ok(location) = url.as_str().parse() {
        response.headers_mut().insert(LOCATION, location);
    }
    response
}

/// Shows the page on which to pick a user. Its form is posted to the same URL.
fn authorize(shared: &Shared, routes: &Routes, issuer: &Issuer, request: &Parts, form: &[u8]) -> Result<Response> {
    let callback = parameter(request, "redirect_uri").ok_or_else(|| Error::input("the request has no redirect_uri"))?;
    let callback = own_url(routes, &callback)?;
    if parameter(request, "prompt").as_deref() == Some("none") {
        return Ok(redirect(callback, request, &[("error", "login_required")]));
    }
    let picked = if request.method == Method::POST { form_field(form, "user") } else { None };
    let Some(user) = picked else {
        let in_words = |claims: &Option<Claims>| {
            let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
            claims.iter().flatten().map(|(name, value)| format!("{name}: {}", text(value))).join(", ")
        };
        let users: Vec<_> = routes.users.iter().map(|(name, claims)| (name.as_str(), in_words(claims))).collect();
        let page = serving::login(&issuer.name, callback.host_str().unwrap_or_default(), &users)?;
        return Ok(relay::respond(StatusCode::OK, "text/html; charset=utf-8", page));
    };
    let client = parameter(request, "client_id");
    let mut claims = issuer.claims(user.trim(), &routes.users, now());
    for (name, value) in [("aud", client.clone()), ("scope", parameter(request, "scope"))] {
        if let Some(value) = value {
            claims.entry(name).or_insert(value.into());
        }
    }
    let uses_s256 = parameter(request, "code_challenge_method").as_deref() == Some("S256");
    let challenge = if uses_s256 { parameter(request, "code_challenge") } else { None };
    let grant = Grant { claims, client, nonce: parameter(request, "nonce"), challenge, exp: now() + CODE_LIFETIME };
    Ok(redirect(callback, request, &[("code", &shared.key.sign(&json!(grant))?)]))
}

fn tokens(shared: &Shared, form: &[u8]) -> Result<Response> {
    let given = form_field(form, "code").or_else(|| form_field(form, "refresh_token"));
    let grant = given.and_then(|text| serde_json::from_value::<Grant>(shared.key.claims(&text)?).ok());
    let Some(Grant { mut claims, client, nonce, challenge, .. }) = grant.filter(|grant| grant.exp > now()) else {
        return Err(Error::input("the code or refresh token is missing, expired, or not from this sandbox"));
    };
    let proof =
        form_field(form, "code_verifier").map(|verifier| BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier)));
    if challenge.is_some() && challenge != proof {
        return Err(Error::input("the code_verifier does not fit the code_challenge"));
    }
    Issuer::renew(&mut claims, now());
    let mut identity = claims.clone();
    identity.extend(client.iter().map(|client| ("aud".into(), json!(client))));
    identity.extend(nonce.map(|nonce| ("nonce".into(), json!(nonce))));
    let lifetime = claims["exp"].as_i64().unwrap_or_default() - now();
    let access_token = shared.key.sign(&json!(claims))?;
    let refresh = Grant { claims, client, nonce: None, challenge: None, exp: now() + REFRESH_LIFETIME };
    let tokens = json!({
        "token_type": "Bearer", "expires_in": lifetime, "access_token": access_token,
        "id_token": shared.key.sign(&json!(identity))?, "refresh_token": shared.key.sign(&json!(refresh))?,
    });
    Ok(document(StatusCode::OK, &tokens))
}

fn user_info(shared: &Shared, request: &Parts) -> Response {
    let token = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    match token.and_then(|token| shared.key.claims(token)).filter(|claims| claims["exp"].as_i64() > Some(now())) {
        Some(claims) => document(StatusCode::OK, &claims),
        None => document(StatusCode::UNAUTHORIZED, &json!({"error": "invalid_token"})),
    }
}
