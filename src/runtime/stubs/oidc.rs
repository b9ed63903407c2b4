//! The token issuer and OpenID Connect provider. It keeps no state: a code or a refresh token carries its claims.

use http::request::Parts;
use serde_json::json;
use url::Url;

use super::replica::Visit;
use super::web::{StubResponse, add_headers, form_field, host, json_answer, parameter, text};
use crate::model::backend::Behavior;
use crate::model::credentials;

const DISCOVERY: &str = "/.well-known/openid-configuration";

/// In seconds.
const TOKEN_LIFETIME: u32 = 3600;

/// `None` if the request is for none of the provider's endpoints.
pub fn answer(visit: &Visit, behavior: &Behavior, request: &Parts, body: &[u8]) -> Option<StubResponse> {
    let path = request.uri.path();
    let is_among = |paths: &[String]| paths.iter().any(|known| known.split('?').next() == Some(path));
    if is_among(&behavior.jwks_paths) {
        return Some(json_answer(200, credentials::jwks()));
    }
    let token_path = behavior.token_paths.first()?;
    if is_among(&behavior.token_paths) {
        return Some(tokens(body));
    }
    let origin = format!("{}://{}", if visit.tls.is_some() { "https" } else { "http" }, host(request));
    let Some(realm) = path.strip_suffix(DISCOVERY) else { return authorize(request, &origin) };
    let document = json!({
        "issuer": format!("{origin}{realm}"),
        "authorization_endpoint": format!("{origin}{realm}/authorize"),
        "token_endpoint": format!("{origin}{token_path}"),
        "jwks_uri": behavior.jwks_paths.first().map(|path| format!("{origin}{path}")),
        "response_types_supported": ["code"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["HS256"],
    });
    Some(json_answer(200, document.to_string()))
}

/// Sends the browser straight back, as if its user had logged in before.
fn authorize(request: &Parts, issuer: &str) -> Option<StubResponse> {
    if parameter(request, "response_type")? != "code" {
        return None;
    }
    let mut callback = Url::parse(&parameter(request, "redirect_uri")?).ok()?;
    let claims = json!({"iss": issuer, "sub": "gatelab", "aud": parameter(request, "client_id")});
    callback.query_pairs_mut().append_pair("code", &credentials::authorization_code(&claims));
    if let Some(state) = parameter(request, "state") {
        callback.query_pairs_mut().append_pair("state", &state);
    }
    let mut answer = text(302, "");
    add_headers(&mut answer, &[("location".into(), callback.into())]);
    Some(answer)
}

fn tokens(form: &[u8]) -> StubResponse {
    let grant = form_field(form, "code").or_else(|| form_field(form, "refresh_token"));
    let Some(claims) = grant.and_then(|grant| credentials::claims(&grant)) else {
        return json_answer(400, json!({"error": "invalid_grant"}).to_string());
    };
    let token = credentials::token(&claims, true);
    let tokens = json!({
        "token_type": "Bearer", "expires_in": TOKEN_LIFETIME,
        "access_token": token, "id_token": token, "refresh_token": token,
    });
    json_answer(200, tokens.to_string())
}
