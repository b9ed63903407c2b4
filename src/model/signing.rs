//! The key pair with which one sandbox signs the tokens of `serve`. Programs verify those themselves, so unlike the
//! key in `credentials` it is secret, and only its public half is published.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, UnparsedPublicKey,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::model::error::{Context, Error, Result};

pub const ALGORITHM: &str = "ES256";

pub struct SigningKey(EcdsaKeyPair);

impl SigningKey {
    /// A new private key, as PEM.
    pub fn generate() -> Result<String> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).or_environment("cannot make a key")?;
        Ok(key.serialize_pem())
    }

    pub fn load(pem: &str) -> Result<Self> {
        let doing = "cannot read the sandbox's signing key";
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).or_environment(doing)?;
        let pair =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der.secret_pkcs8_der(), &SystemRandom::new());
        pair.map(Self).map_err(|error| Error::environment(format!("{doing}: {error}")))
    }

    /// The public key's two coordinates, which follow one byte for the format.
    fn coordinates(&self) -> (&[u8], &[u8]) {
        self.0.public_key().as_ref()[1..].split_at(32)
    }

    /// It differs between sandboxes, so that a program which has cached another's key set fetches the new one.
    fn id(&self) -> String {
        format!("sandbox-{}", hex::encode(&self.coordinates().0[..6]))
    }

    /// The public half, as a JSON Web Key.
    pub fn public(&self) -> Value {
        let (x, y) = self.coordinates();
        let [x, y] = [x, y].map(|coordinate| BASE64.encode(coordinate));
        json!({"kty": "EC", "crv": "P-256", "alg": ALGORITHM, "use": "sig", "kid": self.id(), "x": x, "y": y})
    }

    /// A JSON Web Token with exactly these claims.
    pub fn sign(&self, claims: &Value) -> Result<String> {
        let header = json!({"alg": ALGORITHM, "typ": "JWT", "kid": self.id()});
        let signed = format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let signature = self.0.sign(&SystemRandom::new(), signed.as_bytes());
        Ok(format!("{signed}.{}", BASE64.encode(signature.map_err(|_| Error::environment("cannot sign a token"))?)))
    }

    /// The claims of a token that this key signed, whether it has expired or not.
    pub fn claims(&self, token: &str) -> Option<Value> {
        let (signed, signature) = token.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, self.0.public_key());
        key.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&BASE64.decode(signed.split_once('.')?.1).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_only_for_the_key_that_signed_it() {
        let [own, other] = [(); 2].map(|()| SigningKey::load(&SigningKey::generate().unwrap()).unwrap());
        let token = own.sign(&json!({"sub": "ann"})).unwrap();
        assert_eq!((own.claims(&token), other.claims(&token)), (Some(json!({"sub": "ann"})), None));
        assert_ne!(own.public()["kid"], other.public()["kid"]);
    }
}
