//! Following a redirect that leads back to one of the manifests' own Gateways.

use std::collections::HashMap;

use url::{Position, Url};

use crate::analysis::case::Case;
use crate::analysis::routing::Router;
use crate::analysis::routing::topology::{ANY_HOST, patterns_of};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::message::{Exchange, Request};

/// The Gateways that serve each origin.
#[derive(Default)]
pub struct Entrances(HashMap<Origin, Vec<ObjectKey>>);

#[derive(PartialEq, Eq, Hash)]
struct Origin {
    is_https: bool,
    /// It may be a wildcard.
    host: String,
    port: u16,
}

impl Entrances {
    pub(super) fn new(router: &Router<'_>) -> Self {
        let mut entrances = Self::default();
        for attachment in router.routes.iter().flat_map(|route| &route.attachments) {
            let listener = &router.topology.listeners[attachment.listener];
            if !listener.is_http() {
                continue;
            }
            let gateway = key_of(listener.gateway);
            for host in &attachment.hosts {
                let origin =
                    Origin { is_https: listener.protocol() == "HTTPS", host: host.clone(), port: listener.port() };
                let gateways = entrances.0.entry(origin).or_default();
                if !gateways.contains(&gateway) {
                    gateways.push(gateway.clone());
                }
            }
        }
        entrances
    }

    /// The request that a browser sends next. Another host is taken to be served here only if a route names it.
    pub fn follow(&self, case: &Case, location: &str) -> Option<Case> {
        if !matches!(case.request.exchange, Exchange::Http { .. }) {
            return None;
        }
        let url = Url::parse(location).ok()?;
        let host = url.host_str()?;
        let port = url.port_or_known_default()?;
        let is_https = url.scheme() == "https";
        let is_same_host = host == case.request.host;
        let patterns = patterns_of(host).filter(|pattern| pattern != ANY_HOST || is_same_host);
        let gateways: Vec<&ObjectKey> =
            patterns.filter_map(|host| self.0.get(&Origin { is_https, host, port })).flatten().collect();
        let gateway = if gateways.contains(&&case.gateway) {
            &case.gateway
        } else if is_same_host {
            // The host name still resolves to the first Gateway, which does not serve this port or scheme.
            return None;
        } else {
            gateways.first()?
        };

        let mut request = Request::get(host, port, &url[Position::BeforePath..Position::AfterQuery]);
        request.tls = is_https.then(|| case.request.tls.clone().unwrap_or_default());
        request.proxy_protocol = case.request.proxy_protocol;
        // A proxy in front sets these anew.
        let headers = case.request.headers.iter().filter(|(name, _)| !name.starts_with("x-forwarded-"));
        request.headers.extend(headers.cloned());
        Some(Case { gateway: gateway.clone(), request, login: None, ..case.clone() })
    }
}
