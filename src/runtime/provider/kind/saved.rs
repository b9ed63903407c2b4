//! Saved CRDs on kind. kubeadm makes every cluster afresh, with credentials of its own; only the CRDs and their policy
//! are then written straight to its etcd, which spares the API server seconds of parsing and validating.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use super::Kind;
use crate::model::backend::KeyPair;
use crate::model::error::{self, Context, Result};
use crate::runtime::cluster::wait::Deadline;
use crate::runtime::cluster::{Cluster, crds};
use crate::runtime::provider::Provider;
use crate::runtime::provider::etcd::Etcd;
use crate::runtime::provider::saved_data::{self, SavedData};
use crate::runtime::traffic::tls;

const PORT: u16 = 2379;
const SAVED: [&str; 3] =
    [saved_data::CRDS, "/registry/validatingadmissionpolicies/", "/registry/validatingadmissionpolicybindings/"];

/// Prints the client's certificate and key, and then the CA's certificate.
const CREDENTIALS: &str =
    "cd /etc/kubernetes/pki/etcd; cat healthcheck-client.crt healthcheck-client.key; echo ==; cat ca.crt";

impl Kind {
    /// Says whether the CRDs came from saved data. A user's own configuration may change what the API server admits or
    /// how it stores it, so only presets have any.
    pub(super) async fn restore_crds(&self, cluster: &Cluster, version: &str, crds: &str) -> Result<bool> {
        if !self.config.is_preset {
            return Ok(false);
        }
        let server = format!("kind-{version}");
        let path: &PathBuf = self.saved_data.get_or_init(|| saved_data::path(self.fetcher.cache(), &server, crds));
        let Some(saved) = SavedData::read(path) else { return Ok(false) };
        let restored = match self.etcd().await {
            Ok(etcd) => saved.restore(&etcd).await,
            Err(error) => Err(error),
        };
        match restored {
            Ok(restored) => crds::discovered(cluster, &restored).await.map(|()| !restored.is_empty()),
            Err(error) => {
                tracing::debug!("the saved CRDs were not used: {error}");
                Ok(false)
            }
        }
    }

    pub(super) async fn save_crds(&self) -> Result<()> {
        match self.saved_data.get() {
            Some(path) => saved_data::save(&self.etcd().await?, &SAVED, path).await,
            None => Ok(()),
        }
    }

    async fn etcd(&self) -> Result<Etcd> {
        let printed = self.engine().await?.shell(&self.control_plane(), CREDENTIALS, stream::empty()).await;
        // The real error is not shown, because it quotes the output, which may hold the key.
        let unreadable = || error::Error::environment("cannot read the credentials for etcd");
        let config = tls_config(&printed.map_err(|_| unreadable())?).map_err(|_| unreadable())?;
        // The kubelet announces etcd's pod only some time after it has started it.
        let deadline = Deadline::new(Duration::from_secs(5));
        let tunnel = loop {
            match self.connect(&self.etcd_pod(), PORT).await {
                Ok(tunnel) => break tunnel,
                Err(error) => deadline.wait_for(format!("a way to etcd ({error})")).await?,
            }
        };
        let name = ServerName::from(std::net::Ipv4Addr::LOCALHOST);
        let stream = TlsConnector::from(Arc::new(config)).connect(name, tunnel).await;
        Etcd::over(Box::new(stream.or_environment("cannot reach etcd")?)).await
    }
}

fn tls_config(printed: &str) -> Result<ClientConfig, Box<dyn Error>> {
    let (client, authority) = printed.split_once("\n==\n").ok_or("no authority")?;
    let (chain, key) = tls::identity(&KeyPair { certificate: client.into(), key: client.into() })?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
    let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(roots).with_client_auth_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}
