//! The tokens of the stand-in issuer. Its key is fixed and public, so a token is the same in every run and is good for
//! nothing outside a sandbox.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;
use serde_json::{Value, json};

const KEY_ID: &str = "gatelab";
const KEY: &[u8] = b"gatelab's stand-in key, which is no secret";
const OTHER_KEY: &[u8] = b"a key that no key set of gatelab's holds";

/// The JSON Web Key that verifies good tokens.
pub fn key() -> Value {
    json!({"kty": "oct", "alg": "HS256", "kid": KEY_ID, "use": "sig", "k": BASE64.encode(KEY)})
}

pub fn jwks() -> String {
    json!({"keys": [key()]}).to_string()
}

/// A JSON Web Token with exactly these claims. A bad signature is well formed, but made with another key.
pub fn token(claims: &Value, good_signature: bool) -> String {
    let header = json!({"alg": "HS256", "typ": "JWT", "kid": KEY_ID});
    let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
    let key = hmac::Key::new(hmac::HMAC_SHA256, if good_signature { KEY } else { OTHER_KEY });
    format!("{signed}.{}", BASE64.encode(hmac::sign(&key, signed.as_bytes())))
}

/// The code for which the stand-in token endpoint gives tokens with these claims.
pub fn authorization_code(claims: &Value) -> String {
    token(claims, true)
}

/// The claims of a code or token with a good signature.
pub fn claims(text: &str) -> Option<Value> {
    let (signed, signature) = text.rsplit_once('.')?;
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, KEY), signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
    serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_good_signature_gives_the_claims_back() {
        let given = json!({"sub": "ann", "groups": ["staff"]});
        assert_eq!(claims(&token(&given, true)), Some(given.clone()));
        assert_eq!(claims(&token(&given, false)), None);
    }
}
