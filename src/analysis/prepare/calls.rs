//! Stands in for the servers that policies have Envoy call: token issuers, authorizers and processors.

use std::net::IpAddr;

use super::{Desired, STAND_IN, Service};
use crate::analysis::envoy_gateway::feature::Call;
use crate::analysis::envoy_gateway::policies;
use crate::model::backend::{BackendPort, Protocol};
use crate::model::k8s::{Object, ObjectKey, reference};

impl Desired {
    pub(super) fn stand_in_called_servers(&mut self) {
        if !self.stubs {
            return;
        }
        let mut calls = Vec::new();
        for (cause, policy) in self.values().enumerate() {
            for feature in policies::of_kind(policy.kind()) {
                calls.extend(feature.calls(policy).into_iter().map(|call| (cause, call)));
            }
        }
        let judged = policies::ext_auth::judged_headers(&self.manifests);
        for (cause, mut call) in calls {
            call.behavior.add_headers.retain(|(name, _)| !(call.is_authorizer && judged.contains(name)));
            self.stand_in_called_server(&call, cause);
        }
    }

    fn stand_in_called_server(&mut self, call: &Call, cause: usize) {
        let mut servers = call.backends.clone();
        if servers.is_empty()
            && let Some(url) = &call.url
        {
            servers.extend(self.serve_host(url, cause));
        }
        for key in &servers {
            let Some(service) = self.services.get_mut(key) else { continue };
            let wanted = call.behavior.clone();
            merge(&mut service.behavior.add_headers, wanted.add_headers);
            merge(&mut service.behavior.jwks_paths, wanted.jwks_paths);
            merge(&mut service.behavior.token_paths, wanted.token_paths);
            service.is_authorizer |= call.is_authorizer;
            service.is_processor |= call.is_processor;
        }
    }

    /// Returns the key of the stand-in that the URL's host leads to.
    fn serve_host(&mut self, url: &url::Url, cause: usize) -> Option<ObjectKey> {
        let host = url.host_str().filter(|host| host.parse::<IpAddr>().is_err())?;
        let port = url.port_or_known_default()?;
        let known = self.services.iter().find(|(_, service)| service.hosts.contains(host)).map(|(key, _)| key.clone());

        let key = known.unwrap_or_else(|| {
            let label: String =
                host.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(50).collect();
            let names = (0..).map(|number| reference::key("", "Service", STAND_IN, &format!("host-{label}-{number}")));
            let key = names.into_iter().find(|key| !self.services.contains_key(key)).unwrap_or_default();
            let message = format!("a stand-in server answers for {host}");
            self.findings.push(self.note(cause, "spec", &key, &message, ""));
            key
        });
        self.namespaces.entry(key.namespace.clone()).or_default();
        let new = || Service { namespace: key.namespace.clone(), name: key.name.clone(), ..Service::default() };
        let service = self.services.entry(key.clone()).or_insert_with(new);
        service.hosts.insert(host.into());
        service.names.insert(host.into());
        if service.ports.iter().all(|known| known.port != port) {
            let protocol = if url.scheme() == "https" { Protocol::Https } else { Protocol::Http };
            service.ports.push(BackendPort { name: format!("port-{port}"), port, protocol });
        }
        Some(key)
    }
}

fn merge<T: Ord>(own: &mut Vec<T>, more: Vec<T>) {
    own.extend(more);
    own.sort();
    own.dedup();
}
