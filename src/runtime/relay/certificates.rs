//! The certificates that `serve` shows its clients. The sandbox's CA issues one for each host name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::ServerConfig;
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;

use crate::model::backend::KeyPair;
use crate::model::error::{Context, Result};
use crate::model::pki::{Authority, Usage};
use crate::runtime::traffic::tls;

pub struct Certificates {
    authority: Authority,
    /// For the listeners that ask for a client certificate.
    pub client: KeyPair,
    by_host: Mutex<HashMap<String, ServerConfig>>,
}

impl Certificates {
    pub fn new(authority: Authority) -> Result<Self> {
        Ok(Self { client: authority.issue("gatelab", &[], Usage::Client)?, authority, by_host: Mutex::default() })
    }

    pub fn acceptor(&self, host: &str, offers_http2: bool) -> Result<TlsAcceptor> {
        let mut by_host = self.by_host.lock().unwrap_or_else(PoisonError::into_inner);
        let mut config = match by_host.get(host) {
            Some(config) => config.clone(),
            None => by_host.entry(host.into()).or_insert(self.issue(host)?).clone(),
        };
        if offers_http2 {
            config.alpn_protocols.push(b"h2".into());
        }
        config.alpn_protocols.push(b"http/1.1".into());
        Ok(Arc::new(config).into())
    }

    /// The chain ends with the CA, because Chromium looks for `authority_fingerprint` only in what a server sends.
    fn issue(&self, host: &str) -> Result<ServerConfig> {
        let doing = format!("cannot use the certificate for {host}");
        let mut pair = self.authority.issue("gatelab serve", &[host.into()], Usage::Server)?;
        pair.certificate += &self.authority.pair().certificate;
        let (chain, key) = tls::identity(&pair).or_environment(&doing)?;
        let builder = ServerConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .or_environment(&doing)?;
        builder.with_no_client_auth().with_single_cert(chain, key).or_environment(&doing)
    }

    /// The SHA-256 of the CA's public key, in base64.
    pub fn authority_fingerprint(&self) -> Result<String> {
        let doing = "cannot read the sandbox's CA";
        let (_, pem) =
            x509_parser::pem::parse_x509_pem(self.authority.pair().certificate.as_bytes()).or_environment(doing)?;
        Ok(BASE64_STANDARD.encode(Sha256::digest(pem.parse_x509().or_environment(doing)?.public_key().raw)))
    }
}
