//! What the tasks of `serve` have in common.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc::UnboundedSender;
use uuid::Uuid;

use super::journal::Event;
use super::page::Page;
use crate::analysis::serving::{Destinations, Entrances, Issuers, Users};
use crate::model::error::Result;
use crate::model::signing::SigningKey;
use crate::runtime::provider::Provider;
use crate::runtime::relay::certificates::Certificates;
use crate::sandbox::Sandbox;
use crate::sandbox::proxies::Proxies;
use crate::sandbox::store::SandboxDir;

/// Where requests and connections go in one revision.
#[derive(Default)]
pub struct Routes {
    pub entrances: Entrances,
    pub destinations: Destinations,
    pub issuers: Issuers,
    pub users: Users,
}

impl Routes {
    /// Whether a host is one of the manifests', or of their login provider.
    pub fn has_host(&self, host: &str) -> bool {
        self.entrances.has_host(host) || self.issuers.hosts().any(|own| own == host)
    }
}

pub struct Shared {
    /// Of the proxy and the page.
    pub port: u16,
    pub provider: Arc<dyn Provider>,
    pub proxies: Proxies,
    pub key: SigningKey,
    pub certificates: Certificates,
    routes: Mutex<Arc<Routes>>,
    page: Mutex<Page>,
    events: UnboundedSender<Event>,
    /// Keeps this run's requests apart from the others in a proxy's log.
    run: String,
    requests: AtomicU64,
}

impl Shared {
    pub fn new(sandbox: &Sandbox, dir: &SandboxDir, port: u16, events: UnboundedSender<Event>) -> Result<Self> {
        Ok(Self {
            port,
            provider: sandbox.provider.clone(),
            proxies: Proxies::new(&sandbox.cluster, sandbox.provider.clone()),
            key: dir.signing_key()?,
            certificates: Certificates::new(dir.authority()?)?,
            routes: Mutex::default(),
            page: Mutex::default(),
            events,
            run: format!("{:.8}", Uuid::new_v4().simple().to_string()),
            requests: AtomicU64::new(0),
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn routes(&self) -> Arc<Routes> {
        self.routes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_routes(&self, routes: Routes) {
        *self.routes.lock().unwrap_or_else(PoisonError::into_inner) = routes.into();
    }

    pub fn page(&self) -> MutexGuard<'_, Page> {
        self.page.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn next_id(&self) -> String {
        format!("serve-{}-{}", self.run, self.requests.fetch_add(1, Ordering::Relaxed))
    }

    pub fn tell(&self, event: Event) {
        // Nobody listens once serving has ended.
        let _ = self.events.send(event);
    }
}
