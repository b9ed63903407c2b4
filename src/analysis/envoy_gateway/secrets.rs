//! The form of a Secret's data, judged in memory as it is read. What is kept says nothing of the values.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use x509_parser::extensions::GeneralName;

/// The annotation under which a Secret without its data carries its `Form`.
pub const ANNOTATION: &str = "gatelab/form";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    NotBase64,
    /// It does not even look like what it should be, so it may be a placeholder.
    Placeholder,
    Malformed,
    Expired,
    NotYetValid,
    KeyMismatch,
    CarriageReturns,
    /// A password hash of another kind than SHA-1.
    OtherHash,
    BearerPrefix,
    FinalNewline,
    /// Another entry has the same value.
    Duplicate,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Form {
    /// Each with the name of its entry.
    pub flaws: Vec<(String, Flaw)>,
    /// A hash of each name in its certificate, if that could be read.
    names: Option<Vec<String>>,
    /// Equal for equal data within one process, and of no use outside it.
    pub fingerprint: u64,
}

fn hashed(name: &str) -> String {
    hex::encode(&Sha256::digest(name.to_lowercase())[..8])
}

impl Form {
    /// The form that `judge` left on a Secret.
    pub fn of(secret: &Value) -> Self {
        let text = secret["metadata"]["annotations"][ANNOTATION].as_str();
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn judge(secret: &Value) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let (mut form, mut entries) = (Self::default(), BTreeMap::new());
        for part in ["data", "stringData"] {
            for (name, text) in
                secret[part].as_object().into_iter().flatten().filter_map(|(name, it)| Some((name, it.as_str()?)))
            {
                // What is empty, or holds a variable that gatelab made up or could not fill, is not the real value.
                if text.is_empty() || text.contains("gatelab") || text.contains("${") {
                    continue;
                }
                match if part == "data" {
                    BASE64_STANDARD.decode(text.replace(['\n', '\r'], ""))
                } else {
                    Ok(text.into())
                } {
                    Ok(bytes) => _ = entries.insert(name.as_str(), String::from_utf8_lossy(&bytes).into_owned()),
                    Err(_) => form.flaws.push((name.clone(), Flaw::NotBase64)),
                }
            }
        }
        if entries.is_empty() && form.flaws.is_empty() {
            return Self::of(secret);
        }
        let mut values = HashSet::new();
        for (&name, text) in &entries {
            let flaws = match name {
                "tls.crt" => Vec::from_iter(form.certificate(text, entries.get("tls.key"))),
                "ca.crt" => Vec::from_iter(pem(text, certificates(text).is_some())),
                "tls.key" => Vec::from_iter(pem(text, PrivateKeyDer::from_pem_slice(text.as_bytes()).is_ok())),
                ".htpasswd" => htpasswd(text),
                _ => {
                    let tests = [
                        (text.starts_with("Bearer "), Flaw::BearerPrefix),
                        (text.ends_with('\n'), Flaw::FinalNewline),
                        (!values.insert(text), Flaw::Duplicate),
                    ];
                    tests.into_iter().filter_map(|(holds, flaw)| holds.then_some(flaw)).collect()
                }
            };
            form.flaws.extend(flaws.into_iter().map(|flaw| (name.into(), flaw)));
        }
        Self { fingerprint: KEY.hash_one(&entries), ..form }
    }

    pub fn has(&self, flaw: Flaw) -> bool {
        self.flaws.iter().any(|(_, own)| *own == flaw)
    }

    /// Whether its certificate is good for a host name or a wildcard, or `None` if that is not known.
    pub fn covers(&self, host: &str) -> Option<bool> {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        let names = self.names.as_ref()?;
        Some(wildcard.as_deref().into_iter().chain([host]).any(|name| names.contains(&hashed(name))))
    }

    fn certificate(&mut self, text: &str, key: Option<&String>) -> Option<Flaw> {
        let Some(chain) = certificates(text) else { return pem(text, false) };
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).ok()?;
        let alternatives =
            leaf.subject_alternative_name().ok().flatten().into_iter().flat_map(|it| &it.value.general_names);
        self.names = Some(
            alternatives
                .filter_map(|name| if let GeneralName::DNSName(name) = name { Some(hashed(name)) } else { None })
                .collect(),
        );

        let key = key.and_then(|key| PrivateKeyDer::from_pem_slice(key.as_bytes()).ok());
        let signer = key.and_then(|key| rustls::crypto::ring::sign::any_supported_type(&key).ok());
        let mismatch = Err(rustls::InconsistentKeys::KeyMismatch.into());
        let now = jiff::Timestamp::now().as_second();
        let tests = [
            (
                signer.is_some_and(|signer| CertifiedKey::new(chain.clone(), signer).keys_match() == mismatch),
                Flaw::KeyMismatch,
            ),
            (leaf.validity().not_after.timestamp() < now, Flaw::Expired),
            (leaf.validity().not_before.timestamp() > now, Flaw::NotYetValid),
        ];
        tests.into_iter().find_map(|(holds, flaw)| holds.then_some(flaw))
    }
}

fn certificates(text: &str) -> Option<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().ok()?;
    Some(chain)
        .filter(|chain| !chain.is_empty() && chain.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok()))
}

fn pem(text: &str, is_valid: bool) -> Option<Flaw> {
    (!is_valid).then_some(if text.contains("-----BEGIN") { Flaw::Malformed } else { Flaw::Placeholder })
}

fn htpasswd(text: &str) -> Vec<Flaw> {
    let flaw = |line: &str| match line.split_once(':').map(|(_, hash)| (hash, hash.strip_prefix("{SHA}"))) {
        Some((_, Some(sha))) => {
            (!BASE64_STANDARD.decode(sha).is_ok_and(|bytes| bytes.len() == 20)).then_some(Flaw::Placeholder)
        }
        Some((hash, None)) if hash.starts_with('$') => Some(Flaw::OtherHash),
        _ => Some(Flaw::Placeholder),
    };
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.find_map(flaw).into_iter().chain(text.contains('\r').then_some(Flaw::CarriageReturns)).collect()
}
