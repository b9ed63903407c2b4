//! Finds where on the Gateways a host is served.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use super::handler::Gateway;
use crate::analysis::prepare::Desired;
use crate::analysis::routing::Router;
use crate::analysis::routing::topology::{Listener, patterns_of};
use crate::model::k8s::{Object, ObjectKey};

/// A proxy's listeners for one host. Merged Gateways share a proxy, so the two may be of different Gateways.
pub struct Entrance<'r> {
    pub proxy: ObjectKey,
    pub http: Option<Gateway<'r>>,
    pub https: Option<Gateway<'r>>,
}

/// The listeners of one revision.
pub struct Entrances<'r> {
    desired: &'r Desired,
    router: &'r Router<'r>,
    /// By proxy, port and host name.
    listeners: BTreeMap<&'r ObjectKey, BTreeMap<u16, HashMap<&'r str, &'r Listener<'r>>>>,
}

impl<'r> Entrance<'r> {
    pub fn listeners(&self) -> impl DoubleEndedIterator<Item = Gateway<'r>> + use<'r> {
        self.http.into_iter().chain(self.https)
    }
}

impl<'r> Entrances<'r> {
    pub fn new(desired: &'r Desired, router: &'r Router<'r>) -> Self {
        let mut listeners = BTreeMap::<_, BTreeMap<_, HashMap<_, _>>>::new();
        for listener in router.topology.listeners.iter().filter(|it| it.is_http()) {
            let (proxy, port) = &listener.socket;
            listeners
                .entry(proxy)
                .or_default()
                .entry(*port)
                .or_default()
                .entry(listener.hostname())
                .or_insert(listener);
        }
        Self { desired, router, listeners }
    }

    /// For each scheme, a listener that has routes for the host comes first, and then the one on the usual port.
    pub fn of_proxy(&self, proxy: &ObjectKey, host: &str) -> Entrance<'r> {
        let on_port = |by_name: &HashMap<&str, &'r Listener<'r>>| {
            let routed = self.router.virtual_host(&by_name.values().next()?.socket, host).map(|(name, _)| name);
            let listener = routed.into_iter().chain(patterns_of(host)).find_map(|name| by_name.get(name.as_str()))?;
            Some(Gateway { desired: self.desired, router: self.router, listener })
        };
        let all = self.listeners.get(proxy).into_iter().flat_map(BTreeMap::values).filter_map(on_port).collect_vec();
        let best = |protocol: &str, usual: u16| {
            let own = all.iter().copied().filter(|it| it.listener.protocol() == protocol);
            own.max_by_key(|it| (it.has_routes_for(host), it.listener.port() == usual))
        };
        Entrance { proxy: proxy.clone(), http: best("HTTP", 80), https: best("HTTPS", 443) }
    }

    /// Those that serve a host most closely. A redirect for all hosts does not serve it. Of several, those are taken
    /// whose Gateway is named like the Ingress's class.
    pub fn serving(&self, host: &str, class: &str) -> Vec<Entrance<'r>> {
        let closeness = |Gateway { listener, .. }: Gateway<'_>| {
            let (_, pattern) = self.router.virtual_host(&listener.socket, host)?;
            let has_backends =
                || self.router.table(listener, host).iter().any(|it| it.rule.backends().next().is_some());
            let is_named_alike = class.split('-').any(|word| listener.gateway.name().split('-').contains(&word));
            (pattern == host || has_backends()).then_some((pattern == host, pattern.len(), is_named_alike))
        };
        let all = self.listeners.keys().map(|proxy| self.of_proxy(proxy, host));
        let serving = all.filter_map(|it| Some((it.listeners().filter_map(closeness).max()?, it)));
        serving.max_set_by_key(|(closeness, _)| *closeness).into_iter().map(|(_, it)| it).collect()
    }
}
