//! Following a redirect that leads back to one of the manifests' own Gateways.

use std::collections::HashMap;

use url::{Position, Url};

use crate::analysis::case::Case;
use crate::analysis::routing::Router;
use crate::analysis::routing::topology::{ANY_HOST, patterns_of};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::message::{Exchange, Request};

/// The Gateways that serve each host name, port and scheme, where `true` is HTTPS.
#[derive(Default)]
pub struct Entrances(HashMap<(String, u16, bool), Vec<ObjectKey>>);

impl Entrances {
    pub(super) fn new(router: &Router<'_>) -> Self {
        let mut entrances = Self::default();
        for attachment in router.routes.iter().flat_map(|route| &route.attachments) {
            let listener = &router.topology.listeners[attachment.listener];
            for host in attachment.hosts.iter().filter(|_| listener.is_http()) {
                let gateways =
                    entrances.0.entry((host.clone(), listener.socket.1, listener.protocol() == "HTTPS")).or_default();
                gateways.extend(Some(key_of(listener.gateway)).filter(|gateway| !gateways.contains(gateway)));
            }
        }
        entrances
    }

    /// The request that a browser sends next. Another host is taken to be served here only if a route names it.
    pub fn follow(&self, case: &Case, location: &str) -> Option<Case> {
        let url = Url::parse(location).ok()?;
        let (host, port, secure) = (url.host_str()?, url.port_or_known_default()?, url.scheme() == "https");
        let patterns = patterns_of(host).filter(|pattern| pattern != ANY_HOST || host == case.request.host);
        let gateways: Vec<&ObjectKey> =
            patterns.filter_map(|pattern| self.0.get(&(pattern, port, secure))).flatten().collect();
        let elsewhere = gateways.first().filter(|_| host != case.request.host);
        let gateway = gateways.iter().find(|gateway| ***gateway == case.gateway).or(elsewhere)?;

        let mut request = Request::get(host, port, &url[Position::BeforePath..Position::AfterQuery]);
        request.tls = secure.then(|| case.request.tls.clone().unwrap_or_default());
        request.proxy_protocol = case.request.proxy_protocol;
        // A proxy in front sets these anew.
        request
            .headers
            .extend(case.request.headers.iter().filter(|(name, _)| !name.starts_with("x-forwarded-")).cloned());
        matches!(case.request.exchange, Exchange::Http { .. }).then(|| Case {
            gateway: (*gateway).clone(),
            request,
            login: None,
            ..case.clone()
        })
    }
}
