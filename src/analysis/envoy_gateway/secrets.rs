//! Checks that a Secret's data is well formed. This is done in memory as the Secret is read, and the result that is
//! kept reveals nothing of the values.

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

    /// Takes the fingerprint off a Secret that is printed, since it would differ in each run.
    pub fn remove_fingerprint(object: &mut Value) {
        let form = Self { fingerprint: 0, ..Self::of(object) };
        if let Some(text) = object.pointer_mut("/metadata/annotations").and_then(|it| it.get_mut(ANNOTATION)) {
            *text = serde_json::json!(form).to_string().into();
        }
    }

    pub fn judge(secret: &Value) -> Self {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let mut form = Self::default();
        let entries = form.decode(secret);
        if entries.is_empty() && form.flaws.is_empty() {
            return Self::of(secret);
        }
        let mut seen_values = HashSet::new();
        for (&name, text) in &entries {
            let flaws = match name {
                "tls.crt" => Vec::from_iter(form.certificate(text, entries.get("tls.key"))),
                "ca.crt" if certificates(text).is_none() => vec![unreadable_pem(text)],
                "tls.key" if PrivateKeyDer::from_pem_slice(text.as_bytes()).is_err() => vec![unreadable_pem(text)],
                "ca.crt" | "tls.key" => Vec::new(),
                ".htpasswd" => htpasswd_flaws(text),
                _ => credential_flaws(text, !seen_values.insert(text)),
            };
            form.flaws.extend(flaws.into_iter().map(|flaw| (name.into(), flaw)));
        }
        Self { fingerprint: KEY.hash_one(&entries), ..form }
    }

    /// The entries of a Secret as text. One that is not base64 is noted as a flaw instead.
    fn decode<'a>(&mut self, secret: &'a Value) -> BTreeMap<&'a str, String> {
        let mut entries = BTreeMap::new();
        for (name, text) in real_entries(&secret["data"]) {
            match BASE64_STANDARD.decode(text.replace(['\n', '\r'], "")) {
                Ok(bytes) => {
                    entries.insert(name, String::from_utf8_lossy(&bytes).into_owned());
                }
                Err(_) => self.flaws.push((name.into(), Flaw::NotBase64)),
            }
        }
        entries.extend(real_entries(&secret["stringData"]).map(|(name, text)| (name, text.into())));
        entries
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

    /// Notes the names in a certificate, and returns its worst flaw.
    fn certificate(&mut self, text: &str, key: Option<&String>) -> Option<Flaw> {
        let Some(chain) = certificates(text) else { return Some(unreadable_pem(text)) };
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
        if signer.is_some_and(|signer| CertifiedKey::new(chain.clone(), signer).keys_match() == mismatch) {
            Some(Flaw::KeyMismatch)
        } else if leaf.validity().not_after.timestamp() < now {
            Some(Flaw::Expired)
        } else if leaf.validity().not_before.timestamp() > now {
            Some(Flaw::NotYetValid)
        } else {
            None
        }
    }
}

/// An entry that is empty, or holds a variable that gatelab made up or could not fill, is not the real value.
fn real_entries(data: &Value) -> impl Iterator<Item = (&str, &str)> {
    let entries =
        data.as_object().into_iter().flatten().filter_map(|(name, text)| Some((name.as_str(), text.as_str()?)));
    entries.filter(|(_, text)| !text.is_empty() && !text.contains("gatelab") && !text.contains("${"))
}

fn certificates(text: &str) -> Option<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().ok()?;
    let is_valid = !chain.is_empty() && chain.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok());
    is_valid.then_some(chain)
}

fn unreadable_pem(text: &str) -> Flaw {
    if text.contains("-----BEGIN") { Flaw::Malformed } else { Flaw::Placeholder }
}

/// The flaws of an API key, a client secret or the like.
fn credential_flaws(text: &str, is_duplicate: bool) -> Vec<Flaw> {
    let mut flaws = Vec::new();
    if text.starts_with("Bearer ") {
        flaws.push(Flaw::BearerPrefix);
    }
    if text.ends_with('\n') {
        flaws.push(Flaw::FinalNewline);
    }
    if is_duplicate {
        flaws.push(Flaw::Duplicate);
    }
    flaws
}

fn htpasswd_flaws(text: &str) -> Vec<Flaw> {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut flaws = Vec::from_iter(lines.find_map(htpasswd_line_flaw));
    if text.contains('\r') {
        flaws.push(Flaw::CarriageReturns);
    }
    flaws
}

fn htpasswd_line_flaw(line: &str) -> Option<Flaw> {
    let hash = line.split_once(':').map_or("", |(_, hash)| hash);
    match hash.strip_prefix("{SHA}") {
        Some(sha) if BASE64_STANDARD.decode(sha).is_ok_and(|bytes| bytes.len() == 20) => None,
        None if hash.starts_with('$') => Some(Flaw::OtherHash),
        _ => Some(Flaw::Placeholder),
    }
}
