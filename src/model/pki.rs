//! A throw-away certificate authority for a sandbox. Every key is ECDSA P-256, which Go, BoringSSL, rustls and
//! OpenSSL all take.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyUsagePurpose, SanType,
};
use serde_json::{Value, json};

use crate::model::backend::KeyPair;
use crate::model::error::{Context, Result};

/// The ConfigMap that holds the sandbox's CA certificate, as `ca.crt`.
pub const CA_CONFIG_MAP: &str = "gatelab-ca";

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
    Both,
}

pub struct Authority {
    pair: KeyPair,
    issuer: Issuer<'static, rcgen::KeyPair>,
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let mut params = params(name);
        // Verifiers take a leaf whose subject equals its issuer's for self-signed, so the two must always differ.
        params.distinguished_name.push(DnType::OrganizationName, "gatelab");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).or_environment("cannot make a key")?;
        let certificate = params.self_signed(&key).or_environment("cannot make a certificate authority")?;
        let pair = KeyPair { certificate: certificate.pem(), key: key.serialize_pem() };
        Ok(Self { pair, issuer: Issuer::new(params, key) })
    }

    pub fn load(pair: &KeyPair) -> Result<Self> {
        let issuer = rcgen::KeyPair::from_pem(&pair.key)
            .and_then(|key| Issuer::from_ca_cert_pem(&pair.certificate, key))
            .or_environment("cannot read the sandbox's certificate authority")?;
        Ok(Self { pair: pair.clone(), issuer })
    }

    pub fn pair(&self) -> &KeyPair {
        &self.pair
    }

    /// Each of `sans` is a host name, an IP address or a URI.
    pub fn issue(&self, common_name: &str, sans: &[String], usage: Usage) -> Result<KeyPair> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};

        let mut params = params(common_name);
        params.subject_alt_names = sans.iter().map(|name| alternative_name(name)).collect::<Result<_>>()?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.extended_key_usages = match usage {
            Usage::Server => vec![ServerAuth],
            Usage::Client => vec![ClientAuth],
            Usage::Both => vec![ServerAuth, ClientAuth],
        };
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).or_environment("cannot make a key")?;
        let certificate = params
            .signed_by(&key, &self.issuer)
            .or_environment(format!("cannot sign a certificate for {common_name}"))?;
        Ok(KeyPair { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

pub fn tls_secret(namespace: &str, name: &str, pair: &KeyPair) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls",
        "metadata": {"name": name, "namespace": namespace},
        "data": {"tls.crt": BASE64_STANDARD.encode(&pair.certificate), "tls.key": BASE64_STANDARD.encode(&pair.key)},
    })
}

fn params(common_name: &str) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut params = CertificateParams::default();
    // The clock of a Docker engine in a virtual machine may lag behind the host's.
    params.not_before = now - DAY;
    params.not_after = now + 365 * DAY;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

fn alternative_name(name: &str) -> Result<SanType> {
    if let Ok(address) = name.parse() {
        return Ok(SanType::IpAddress(address));
    }
    let text = name.try_into().or_input(format!("a certificate cannot hold the name {name:?}"))?;
    Ok(if name.contains(':') { SanType::URI(text) } else { SanType::DnsName(text) })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Whether OpenSSL, at its strictest, takes `leaf` as signed by `authority`.
    fn verifies(authority: &Authority, leaf: &KeyPair, arguments: &[&str]) -> bool {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("ca.pem"), &authority.pair().certificate).unwrap();
        std::fs::write(folder.path().join("leaf.pem"), &leaf.certificate).unwrap();
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&folder).args(["verify", "-x509_strict", "-CAfile", "ca.pem"]).args(arguments);
        openssl.arg("leaf.pem").output().expect("this test needs openssl").status.success()
    }

    #[test]
    fn a_loaded_authority_issues_for_the_named_hosts_and_usage_only() {
        let authority = Authority::new("shop.test").unwrap();
        let sans = ["shop.test", "127.0.0.1", "spiffe://test/cart"].map(String::from);
        let leaf = Authority::load(authority.pair()).unwrap().issue("shop.test", &sans, Usage::Server).unwrap();
        assert!(verifies(&authority, &leaf, &["-purpose", "sslserver", "-verify_hostname", "shop.test"]));
        assert!(verifies(&authority, &leaf, &["-verify_ip", "127.0.0.1"]));
        assert!(!verifies(&authority, &leaf, &["-verify_hostname", "other.test"]));
        assert!(!verifies(&authority, &leaf, &["-purpose", "sslclient"]));
        assert!(!verifies(&Authority::new("shop.test").unwrap(), &leaf, &[]));
    }

    #[test]
    fn keys_are_p256_since_envoy_refuses_a_backends_p384_over_tls_1_2() {
        let authority = Authority::new("ca").unwrap();
        for pair in [authority.pair(), &authority.issue("leaf", &[], Usage::Both).unwrap()] {
            assert_eq!(rcgen::KeyPair::from_pem(&pair.key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
        }
    }

    #[test]
    fn a_name_outside_ascii_is_bad_input() {
        let error = Authority::new("ca").unwrap().issue("x", &["bücher.test".into()], Usage::Both).err().unwrap();
        assert_eq!(error.kind, crate::model::error::ErrorKind::Input);
        assert!(error.message.contains("bücher.test"), "{error}");
    }
}
