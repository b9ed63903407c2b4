//! Envoy's configuration in a form that can be compared: what holds for each route and each filter chain, with the
//! clusters and filters that it names written out in place, and without the names that the controller made up.

mod flatten;
pub mod terms;

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use serde_json::Value;

use crate::model::k8s::{Object, field};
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
#[derive(PartialEq)]
pub struct Chain {
    /// The container's port.
    pub port: u16,
    /// Its transport and the server names that it takes.
    pub takes: String,
    pub settings: Settings,
}

#[derive(PartialEq)]
pub struct Route {
    /// The container's port.
    pub port: u16,
    pub name: String,
    /// The first domain of its virtual host.
    pub host: String,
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

/// The key under which a route, a virtual host or a route configuration sets up HTTP filters.
const PER_FILTER: &str = "typed_per_filter_config";

impl ProxyConfig {
    /// `dump` is what the admin port gives for `/config_dump`.
    pub fn new(dump: &Value, names: &Names<'_>) -> Self {
        let clusters = by_name(resources(dump, "/dynamic_active_clusters", "/cluster"));
        let mut reader = Reader {
            flattener: Flattener { clusters, names },
            route_configs: by_name(resources(dump, "/dynamic_route_configs", "/route_config")),
            config: Self::default(),
        };
        for bootstrap in dump.items("/configs").iter().filter_map(|part| part.get("bootstrap")) {
            reader.flattener.add_except("bootstrap", bootstrap, &["node"], &mut reader.config.bootstrap);
        }
        for listener in resources(dump, "/dynamic_listeners", "/active_state/listener") {
            // The controller adds a listener for readiness checks, which no manifest asks for.
            if !listener.text("/name").starts_with("envoy-gateway-proxy-") {
                reader.add_listener(listener);
            }
        }
        reader.config
    }
}

/// The resources of one type. `list` points to their list in a section of the dump, and `resource` into an item of it.
fn resources<'a>(dump: &'a Value, list: &str, resource: &str) -> Vec<&'a Value> {
    let items = dump.items("/configs").iter().flat_map(|section| section.items(list));
    items.filter_map(|item| item.pointer(resource)).collect()
}

fn by_name(resources: Vec<&Value>) -> HashMap<&str, &Value> {
    resources.into_iter().map(|resource| (resource.text("/name"), resource)).collect()
}

/// Builds a `ProxyConfig` from the listeners of a dump.
struct Reader<'a> {
    flattener: Flattener<'a>,
    route_configs: HashMap<&'a str, &'a Value>,
    config: ProxyConfig,
}

impl Reader<'_> {
    fn add_listener(&mut self, listener: &Value) {
        let mut chains: Vec<&Value> = listener.items("/filter_chains").iter().collect();
        chains.extend(listener.get("default_filter_chain"));
        // A UDP listener has no filter chain, but its own settings still count.
        if chains.is_empty() {
            chains.push(&Value::Null);
        }
        for chain in chains {
            self.add_chain(listener, chain);
        }
    }

    fn add_chain(&mut self, listener: &Value, chain: &Value) {
        let socket = &listener["address"]["socket_address"];
        let port = socket["port_value"].as_u64().unwrap_or_default() as u16;
        let mut settings = Settings::new();
        let left_out = ["name", "address", "filter_chains", "default_filter_chain"];
        self.flattener.add_except("listener", listener, &left_out, &mut settings);
        self.flattener.add_except("listener", chain, &["name", "filter_chain_match", "filters"], &mut settings);
        for filter in chain.items("/filters") {
            if filter["typed_config"]["http_filters"].is_array() {
                self.add_connection_manager(port, &filter["typed_config"], &mut settings);
            } else {
                self.flattener.add("listener", filter, &mut settings);
            }
        }
        let server_names = chain.items("/filter_chain_match/server_names").iter().map(|name| name.text(""));
        let takes = [socket.text("/protocol")].into_iter().chain(server_names).join(" ");
        self.config.chains.push(Chain { port, takes: takes.trim().into(), settings });
    }

    /// Adds the routes of an HTTP connection manager. What applies to all of them goes into `chain_settings`.
    fn add_connection_manager(&mut self, port: u16, manager: &Value, chain_settings: &mut Settings) {
        let flattener = &self.flattener;
        let filters = manager.items("/http_filters");
        let route_config = self.route_configs.get(manager.text("/rds/route_config_name")).copied();
        let route_config = route_config.unwrap_or(&Value::Null);
        flattener.add_except("http", manager, &["http_filters", "rds"], chain_settings);
        flattener.add_except("http", route_config, &["name", "virtual_hosts", PER_FILTER], chain_settings);

        let mut per_route_filters = HashSet::new();
        for virtual_host in route_config.items("/virtual_hosts") {
            for route in virtual_host.items("/routes") {
                let dumped = DumpedRoute { route, virtual_host, route_config };
                let own_filters: Vec<&Value> = filters.iter().filter(|filter| dumped.sets_up(filter)).collect();
                per_route_filters.extend(own_filters.iter().map(|filter| filter.text("/name")));
                self.config.routes.push(Route {
                    port,
                    name: route.text("/name").into(),
                    host: virtual_host.text("/domains/0").into(),
                    takes: dumped.takes(flattener),
                    settings: dumped.settings(flattener, &own_filters),
                });
            }
        }
        for filter in filters {
            if filter["disabled"] != true && !per_route_filters.contains(filter.text("/name")) {
                flattener.add("http", filter, chain_settings);
            }
        }
    }
}

/// A route in the dump, with the two levels above it that it inherits from.
struct DumpedRoute<'a> {
    route: &'a Value,
    virtual_host: &'a Value,
    route_config: &'a Value,
}

impl DumpedRoute<'_> {
    fn takes(&self, flattener: &Flattener<'_>) -> String {
        let mut takes = Settings::new();
        flattener.add("host", &self.virtual_host["domains"], &mut takes);
        flattener.add("match", &self.route["match"], &mut takes);
        flatten::in_a_line(&takes)
    }

    /// The route's configuration of an HTTP filter. The most specific level wins.
    fn filter_config(&self, filter: &Value) -> Option<&Value> {
        let levels = [self.route, self.virtual_host, self.route_config];
        levels.into_iter().find_map(|level| level[PER_FILTER].get(filter.text("/name")))
    }

    fn sets_up(&self, filter: &Value) -> bool {
        let is_rate_limited = short_name(filter) == "ratelimit" && self.route["route"].get("rate_limits").is_some();
        is_rate_limited || self.filter_config(filter).is_some()
    }

    /// `filters` are the HTTP filters that the route sets up, in the order in which they run.
    fn settings(&self, flattener: &Flattener<'_>, filters: &[&Value]) -> Settings {
        let mut settings = Settings::new();
        flattener.add_except("", self.route, &["name", "match", PER_FILTER], &mut settings);
        flattener.add_except("host", self.virtual_host, &["name", "domains", "routes", PER_FILTER], &mut settings);
        for filter in filters {
            let path = short_name(filter);
            let shared = &filter["typed_config"];
            let own = self.filter_config(filter).unwrap_or(&Value::Null);
            if let Some(requirement) = own["requirement_name"].as_str() {
                flattener.add(path, &jwt_requirement(shared, requirement), &mut settings);
                flattener.add_except(path, shared, &["providers", "requirement_map"], &mut settings);
            } else {
                flattener.add(path, shared, &mut settings);
                flattener.add(path, own, &mut settings);
            }
        }
        if !filters.is_empty() {
            settings.insert("filters".into(), filters.iter().map(|filter| short_name(filter)).join(", "));
        }
        settings
    }
}

/// Such as `ext_authz` for the filter `envoy.filters.http.ext_authz/securitypolicy/shop/login`.
fn short_name(filter: &Value) -> &str {
    let extension = filter.text("/name").split('/').next().unwrap_or_default();
    extension.rsplit('.').next().unwrap_or_default()
}

/// One JWT filter holds the providers of every route. Returns one requirement, with its providers written out in it.
fn jwt_requirement(filter_config: &Value, name: &str) -> Value {
    let mut requirement = filter_config["requirement_map"][name].clone();
    field::visit(&mut requirement, &mut |part| {
        if let Some(provider) = part["provider_name"].as_str() {
            *part = filter_config["providers"][provider].clone();
        }
    });
    requirement
}
