//! A TLS client that goes on with any certificate, so that a probe can say whose it was and whether it is trusted.

use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::ServerCertVerifier;
use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ProtocolVersion, RootCertStore};
use tokio_rustls::TlsConnector;
use x509_parser::extensions::GeneralName;

use super::any_certificate::AnyCertificate;
use super::failure::Witness;
use crate::model::backend::KeyPair;
use crate::model::message::{Certificate, Exchange, Failure, Request, TlsVersion};
use crate::runtime::stream::Stream;

pub(super) struct Session {
    pub stream: Stream,
    pub negotiated: Negotiated,
}

/// What a handshake showed and settled.
#[derive(Clone, Default)]
pub(super) struct Negotiated {
    pub certificate: Option<Certificate>,
    pub alpn: Option<String>,
    pub version: Option<TlsVersion>,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is far quicker to build than aws-lc")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// For the libraries that build a TLS configuration of their own.
pub fn install_provider() {
    // It fails only if one is installed already.
    let _ = Arc::unwrap_or_clone(provider()).install_default();
}

pub fn identity(pair: &KeyPair) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>), pem::Error> {
    let chain = CertificateDer::pem_slice_iter(pair.certificate.as_bytes()).collect::<Result<_, _>>()?;
    Ok((chain, PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?))
}

pub(super) async fn connect(stream: Stream, request: &Request, witness: &Witness) -> Result<Session, Failure> {
    let name = ServerName::try_from(request.host.trim_matches(['[', ']']).to_owned())
        .map_err(|_| Failure::Broken(format!("{:?} cannot be a TLS server name", request.host)))?;
    let config = config(request).map_err(|error| Failure::Broken(format!("cannot set up TLS: {error}")))?;
    let connecting = TlsConnector::from(Arc::new(config)).connect(name.clone(), stream);
    let stream = connecting.await.map_err(|error| witness.explain_handshake(&error))?;
    let connection = stream.get_ref().1;
    let certificate = connection.peer_certificates().and_then(<[_]>::split_first).map(|(leaf, chain)| Certificate {
        der: leaf.to_vec(),
        names: names(leaf).unwrap_or_default(),
        trusted: request.tls.as_ref().is_some_and(|tls| is_trusted(&tls.ca, leaf, chain, &name)),
    });
    let alpn = connection.alpn_protocol().map(|name| String::from_utf8_lossy(name).into());
    let is_older = connection.protocol_version() == Some(ProtocolVersion::TLSv1_2);
    let version = Some(if is_older { TlsVersion::V1_2 } else { TlsVersion::V1_3 });
    Ok(Session { stream: Box::new(stream), negotiated: Negotiated { certificate, alpn, version } })
}

fn config(request: &Request) -> Result<ClientConfig, Box<dyn Error>> {
    let provider = provider();
    let versions: &[_] = match request.tls.as_ref().and_then(|tls| tls.version) {
        Some(TlsVersion::V1_2) => &[&rustls::version::TLS12],
        Some(TlsVersion::V1_3) => &[&rustls::version::TLS13],
        None => rustls::DEFAULT_VERSIONS,
    };
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(versions)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate(provider)));
    let mut config = match request.tls.as_ref().and_then(|tls| tls.client.as_ref()) {
        Some(pair) => {
            let (chain, key) = identity(pair)?;
            builder.with_client_auth_cert(chain, key)?
        }
        None => builder.with_no_client_auth(),
    };
    // A resumed session would show the certificates of an earlier configuration.
    config.resumption = Resumption::disabled();
    config.alpn_protocols = match request.exchange {
        Exchange::Http { .. } => vec![b"h2".into(), b"http/1.1".into()],
        Exchange::Grpc { .. } => vec![b"h2".into()],
        Exchange::WebSocket { .. } => vec![b"http/1.1".into()],
        Exchange::Tls | Exchange::Tcp | Exchange::Udp => Vec::new(),
    };
    if let Some(offered) = request.tls.as_ref().and_then(|tls| tls.alpn.as_ref()) {
        config.alpn_protocols = offered.iter().map(|name| name.as_bytes().into()).collect();
    }
    Ok(config)
}

fn is_trusted(ca: &str, leaf: &CertificateDer<'_>, chain: &[CertificateDer<'_>], name: &ServerName<'_>) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
    verifier.is_ok_and(|verifier| verifier.verify_server_cert(leaf, chain, name, &[], UnixTime::now()).is_ok())
}

fn names(der: &[u8]) -> Option<Vec<String>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    let names = certificate.subject_alternative_name().ok()??.value.general_names.iter();
    let names = names.filter_map(|name| match *name {
        GeneralName::DNSName(name) | GeneralName::URI(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    });
    Some(names.collect())
}
