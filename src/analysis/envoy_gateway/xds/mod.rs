//! Envoy's configuration in a form that can be compared: what holds for each route and each filter chain, with the
//! clusters and filters that it names written out in place, and without the names that the controller made up.

mod flatten;
pub mod terms;

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use crate::model::k8s::Object;
use flatten::Flattener;
pub use flatten::Names;

/// Values by their path, such as `cluster.circuit_breakers.thresholds.max_connections`.
pub type Settings = BTreeMap<String, String>;

#[derive(Default)]
pub struct ProxyConfig {
    pub bootstrap: Settings,
    pub chains: Vec<Chain>,
    /// In the order in which Envoy tries them.
    pub routes: Vec<Route>,
}

/// One filter chain, with the settings of its listener.
pub struct Chain {
    /// The container's port.
    pub port: u16,
    /// Its transport and the server names that it takes.
    pub takes: String,
    pub settings: Settings,
}

pub struct Route {
    /// The container's port.
    pub port: u16,
    pub name: String,
    /// Its host names and its match.
    pub takes: String,
    pub settings: Settings,
}

/// Envoy runs unprivileged, so the controller moves low ports up.
pub fn container_port(port: u16) -> u16 {
    if port < 1024 { port + 10_000 } else { port }
}

impl Chain {
    /// The port as the Gateway has it.
    pub fn listener_port(&self) -> u16 {
        self.port.checked_sub(10_000).filter(|port| (1..1024).contains(port)).unwrap_or(self.port)
    }
}

impl ProxyConfig {
    /// `dump` is what the admin port gives for `/config_dump`.
    pub fn new(dump: &Value, names: &Names<'_>) -> Self {
        let all = |list: &'static str, part: &'static str| {
            dump.items("/configs").iter().flat_map(move |it| it.items(list)).filter_map(move |it| it.pointer(part))
        };
        let by_name = |list, part| all(list, part).map(|it| (it.text("/name"), it)).collect::<HashMap<_, _>>();
        let flattener = Flattener { clusters: by_name("/dynamic_active_clusters", "/cluster"), names };
        let tables = by_name("/dynamic_route_configs", "/route_config");
        let mut config = Self::default();
        for bootstrap in dump.items("/configs").iter().filter_map(|part| part.get("bootstrap")) {
            flattener.add_except("bootstrap", bootstrap, &["node"], &mut config.bootstrap);
        }
        // The controller's own listener, for readiness, is none of the user's business.
        let listeners = all("/dynamic_listeners", "/active_state/listener");
        for listener in listeners.filter(|listener| !listener.text("/name").starts_with("envoy-gateway-proxy-")) {
            let chains = listener.items("/filter_chains").iter().chain(listener.get("default_filter_chain"));
            let mut chains: Vec<&Value> = chains.collect();
            chains.extend(chains.is_empty().then_some(&Value::Null));
            chains.into_iter().for_each(|chain| config.add_chain(&flattener, &tables, listener, chain));
        }
        config
    }

    fn add_chain(&mut self, flat: &Flattener<'_>, tables: &HashMap<&str, &Value>, listener: &Value, chain: &Value) {
        let socket = &listener["address"]["socket_address"];
        let port = socket["port_value"].as_u64().unwrap_or_default() as u16;
        let mut settings = Settings::new();
        let apart = ["name", "address", "filter_chains", "default_filter_chain"];
        flat.add_except("listener", listener, &apart, &mut settings);
        flat.add_except("listener", chain, &["name", "filter_chain_match", "filters"], &mut settings);
        for filter in chain.items("/filters") {
            let manager = &filter["typed_config"];
            let Some(filters) = manager["http_filters"].as_array() else {
                flat.add("listener", filter, &mut settings);
                continue;
            };
            flat.add_except("http", manager, &["http_filters", "rds"], &mut settings);
            let table = tables.get(manager.text("/rds/route_config_name")).copied().unwrap_or(&Value::Null);
            flat.add_except("http", table, &["name", "virtual_hosts", PER_FILTER], &mut settings);
            let mut used = HashSet::new();
            for host in table.items("/virtual_hosts") {
                for route in host.items("/routes") {
                    let mut takes = Settings::new();
                    flat.add("host", &host["domains"], &mut takes);
                    flat.add("match", &route["match"], &mut takes);
                    self.routes.push(Route {
                        port,
                        name: route.text("/name").into(),
                        takes: flatten::in_a_line(&takes),
                        settings: route_settings(flat, filters, [route, host, table], &mut used),
                    });
                }
            }
            let is_for_all = |filter: &&Value| filter["disabled"] != true && !used.contains(filter.text("/name"));
            filters.iter().filter(is_for_all).for_each(|filter| flat.add("http", filter, &mut settings));
        }
        let names = chain.items("/filter_chain_match/server_names").iter().map(|name| name.text(""));
        let takes = Vec::from_iter([socket.text("/protocol")].into_iter().chain(names)).join(" ");
        self.chains.push(Chain { port, takes: takes.trim().into(), settings });
    }
}

const PER_FILTER: &str = "typed_per_filter_config";

/// `levels` are a route, its virtual host and its table. The names of the filters that they set up go into `used`.
fn route_settings<'a>(
    flat: &Flattener<'_>,
    filters: &'a [Value],
    levels: [&Value; 3],
    used: &mut HashSet<&'a str>,
) -> Settings {
    let ([route, host, _], mut settings) = (levels, Settings::new());
    flat.add_except("", route, &["name", "match", PER_FILTER], &mut settings);
    flat.add_except("host", host, &["name", "domains", "routes", PER_FILTER], &mut settings);
    let mut order = Vec::new();
    for filter in filters {
        let name = filter.text("/name");
        let word = name.split('/').next().unwrap_or_default().rsplit('.').next().unwrap_or_default();
        let own = levels.iter().find_map(|level| level[PER_FILTER].get(name));
        let is_limited = word == "ratelimit" && route["route"].get("rate_limits").is_some();
        if own.is_none() && !is_limited {
            continue;
        }
        used.insert(name);
        let (own, shared) = (own.unwrap_or(&Value::Null), &filter["typed_config"]);
        match own["requirement_name"].as_str() {
            // One filter holds the providers of every route.
            Some(requirement) => {
                let mut requirement = shared["requirement_map"][requirement].clone();
                crate::model::k8s::field::visit(&mut requirement, &mut |part| {
                    if let Some(provider) = part["provider_name"].as_str() {
                        *part = shared["providers"][provider].clone();
                    }
                });
                flat.add(word, &requirement, &mut settings);
                flat.add_except(word, shared, &["providers", "requirement_map"], &mut settings);
            }
            None => [shared, own].into_iter().for_each(|part| flat.add(word, part, &mut settings)),
        }
        order.push(word);
    }
    settings.extend((!order.is_empty()).then(|| ("filters".into(), order.join(", "))));
    settings
}
