//! Writes a part of Envoy's configuration as paths and values, so that equal behaviour gives equal text.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use super::Settings;
use crate::analysis::envoy_gateway::policies::oidc;
use crate::model::k8s::{Object, field};

/// Keys that only name things, or tell statistics apart.
const LABELS: [&str; 8] =
    ["@type", "metadata", "stat_prefix", "alt_stat_name", "service_name", "decorator", "load_assignment", "domain"];

/// An object with one of these keys has a `name` that only labels it.
const NAMED: [&str; 5] = ["typed_config", "sds_config", "action", "transport_socket", "weight"];

/// Lists in which the order has an effect.
const ORDERED: [&str; 4] = ["alpn_protocols", "cipher_suites", "ecdh_curves", "signature_algorithms"];

/// Envoy's default values, by the end of their path. Writing one out changes nothing, so it is left out.
const DEFAULTS: [(&str, &str); 12] = [
    ("route.timeout", "15s"),
    ("thresholds.max_connections", "1024"),
    ("thresholds.max_pending_requests", "1024"),
    ("thresholds.max_requests", "1024"),
    ("thresholds.max_retries", "1024"),
    ("common_http_protocol_options.idle_timeout", "3600s"),
    ("http.stream_idle_timeout", "300s"),
    ("http.max_request_headers_kb", "60"),
    ("http.xff_num_trusted_hops", "0"),
    ("cluster.lb_policy", "ROUND_ROBIN"),
    ("redirect.response_code", "MOVED_PERMANENTLY"),
    ("cors.allow_credentials", "false"),
];

/// What the manifests say, where Envoy's configuration only has names and addresses.
pub struct Names<'a> {
    /// The namespace and name of every object, with whether a listener's name may follow them.
    pub objects: HashMap<(&'a str, &'a str), bool>,
    /// Every text that the manifests spell out. One that looks like a name of the controller's is still the user's.
    pub written: HashSet<&'a str>,
    /// Gives the backends behind a cluster, with their shares.
    pub backends: &'a dyn Fn(&str) -> Option<String>,
}

pub(super) struct Flattener<'a> {
    pub clusters: HashMap<&'a str, &'a Value>,
    pub names: &'a Names<'a>,
}

pub(super) fn in_a_line(settings: &Settings) -> String {
    let entry =
        |(path, value): (&String, &String)| if path.is_empty() { value.clone() } else { format!("{path}: {value}") };
    settings.iter().map(entry).join(", ")
}

/// Adds a value, unless it is the default. Several values at one path are joined.
fn put(path: &str, text: String, settings: &mut Settings) {
    if !DEFAULTS.iter().any(|(end, value)| path.ends_with(end) && text == *value) {
        settings.entry(path.into()).and_modify(|known| *known += &format!("; {text}")).or_insert(text);
    }
}

/// The last word of a type's or an extension's name.
fn last_word(name: &str) -> &str {
    // The controller puts a slash and the name of a policy after the name of an extension.
    let name = match name.split_once('/') {
        Some((extension, _)) if name.starts_with("envoy.") => extension,
        _ => name,
    };
    name.rsplit('.').next().unwrap_or(name)
}

/// Whether a key of an object only labels it, and has no effect on requests.
fn is_label(path: &str, object: &Value, key: &str) -> bool {
    if key == "name" {
        return NAMED.iter().any(|key| object.get(key).is_some());
    }
    // A cookie's `domain` does have an effect.
    LABELS.contains(&key) && !path.contains("cookie")
}

impl Flattener<'_> {
    pub fn add(&self, path: &str, value: &Value, settings: &mut Settings) {
        match value {
            Value::Null => {}
            Value::Object(_) => self.add_except(path, value, &[], settings),
            Value::Array(items) => self.add_list(path, items, settings),
            Value::String(text) if path.ends_with("retry_on") => {
                self.add_list(&format!("{path}[]"), &Vec::from_iter(text.split(',').map(Value::from)), settings)
            }
            Value::String(text) => put(path, self.without_names(text), settings),
            other => put(path, other.to_string(), settings),
        }
    }

    pub fn add_except(&self, path: &str, object: &Value, left_out: &[&str], settings: &mut Settings) {
        for (key, value) in object.as_object().into_iter().flatten() {
            if !left_out.contains(&key.as_str()) && !is_label(path, object, key) {
                self.add_entry(path, key, value, settings);
            }
        }
    }

    /// Adds one key of the object at `parent`.
    fn add_entry(&self, parent: &str, key: &str, value: &Value, settings: &mut Settings) {
        if matches!(key, "cluster" | "cluster_name")
            && let Some(name) = value.as_str()
        {
            self.add_cluster(&field::join(parent, "cluster"), name, settings);
            return;
        }
        let segment = match key {
            "typed_config" => last_word(value.text("/@type")),
            key if key.starts_with("envoy.") => last_word(key),
            key => key,
        };
        if segment == "weighted_clusters" {
            self.add_weighted(parent, value.items("/clusters"), settings);
            return;
        }
        let path = field::join(parent, segment);
        let count_before = settings.len();
        self.add(&path, value, settings);
        // An extension with no settings still does its work.
        if key == "typed_config" && settings.len() == count_before {
            settings.entry(path).or_insert("on".into());
        }
    }

    fn add_cluster(&self, path: &str, name: &str, settings: &mut Settings) {
        if let Some(backends) = (self.names.backends)(name) {
            put(&field::join(path, "backends"), backends, settings);
        }
        if let Some(cluster) = self.clusters.get(name) {
            self.add_except(path, cluster, &["name"], settings);
        }
    }

    /// The controller chooses between one cluster and several by itself, so several read as one wherever they agree.
    fn add_weighted(&self, path: &str, entries: &[Value], settings: &mut Settings) {
        let path = field::join(path, "cluster");
        let mut values = BTreeMap::<String, BTreeSet<String>>::new();
        for entry in entries {
            let mut own = Settings::new();
            self.add_cluster(&path, entry.text("/name"), &mut own);
            self.add_except(&path, entry, &["name", "weight"], &mut own);
            for (path, value) in own {
                values.entry(path).or_default().insert(value);
            }
        }
        for (path, values) in values {
            put(&path, values.iter().join(" | "), settings);
        }
    }

    fn add_list(&self, path: &str, items: &[Value], settings: &mut Settings) {
        // Extensions need no index, since the path of each has its type in it.
        if items.len() == 1 || items.iter().all(|item| item.get("typed_config").is_some()) {
            for item in items {
                self.add(path, item, settings);
            }
            return;
        }
        let line = |item: &Value| {
            let mut own = Settings::new();
            self.add("", item, &mut own);
            if item.is_object() { format!("{{{}}}", in_a_line(&own)) } else { in_a_line(&own) }
        };
        let mut lines: Vec<String> = items.iter().map(line).collect();
        if !ORDERED.iter().any(|key| path.ends_with(key)) {
            // Authorization rules can change places only with those that have the same action.
            let denies = |line: &String| line.contains("Action.action: DENY");
            for same_action in lines.chunk_by_mut(|a, b| denies(a) == denies(b)) {
                same_action.sort();
            }
        }
        put(path, lines.join(", "), settings);
    }

    /// Takes the names of objects and the indices of rules out of a name that the controller generated.
    fn without_names(&self, text: &str) -> String {
        static PLACE: LazyLock<Regex> = LazyLock::new(|| {
            let places = r"/match/-?\d+/[^/]*|[/-](rule|match|backend|tls|mirror)[/-]-?\d+|\brule-\d+";
            let cookie = format!("^(?<cookie>{})-[0-9a-f]+$", oidc::COOKIE_NAMES);
            Regex::new(&format!("{places}|{cookie}")).expect("it is valid")
        });
        if text.starts_with('/') || text.contains(['\n', ' ']) || self.names.written.contains(text) {
            return text.into();
        }
        let parts: Vec<&str> = text.split('/').collect();
        let mut kept = Vec::new();
        let mut index = 0;
        while let Some(&part) = parts.get(index) {
            let object = parts.get(index + 1).and_then(|name| self.names.objects.get(&(part, name)));
            let Some(&has_listeners) = object else {
                kept.push(part);
                index += 1;
                continue;
            };
            // The star replaces the namespace and the name, and a listener's name if that ends the text.
            kept.push("*");
            let ends_with_listener = has_listeners && parts.len() == index + 3;
            index += if ends_with_listener { 3 } else { 2 };
        }
        PLACE.replace_all(&kept.join("/"), "$cookie").into()
    }
}
