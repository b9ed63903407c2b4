//! Writes a part of Envoy's configuration as paths and values, so that equal behaviour gives equal text.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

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

/// What Envoy does anyway, by the end of the path.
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
    Vec::from_iter(settings.iter().map(entry)).join(", ")
}

fn put(path: &str, text: String, settings: &mut Settings) {
    if !DEFAULTS.iter().any(|(end, value)| path.ends_with(end) && text == *value) {
        settings.entry(path.into()).and_modify(|known| *known += &format!("; {text}")).or_insert(text);
    }
}

/// The last word of a type's or an extension's name.
fn last_word(name: &str) -> &str {
    name.split('/').next().filter(|_| name.starts_with("envoy.")).unwrap_or(name).rsplit('.').next().unwrap_or(name)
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
        let is_labelled = NAMED.iter().any(|key| object.get(key).is_some());
        for (key, value) in object.as_object().into_iter().flatten() {
            if LABELS.contains(&key.as_str()) && !path.contains("cookie")
                || left_out.contains(&key.as_str())
                || (key == "name" && is_labelled)
            {
                continue;
            }
            let cluster = value.as_str().filter(|_| ["cluster", "cluster_name"].contains(&key.as_str()));
            let word = match key.as_str() {
                "typed_config" => last_word(value.text("/@type")),
                key if key.starts_with("envoy.") => last_word(key),
                key => key,
            };
            match (cluster, word) {
                (Some(name), _) => self.add_cluster(&field::join(path, "cluster"), name, settings),
                (_, "weighted_clusters") => self.add_weighted(path, value.items("/clusters"), settings),
                _ => {
                    let (path, known) = (field::join(path, word), settings.len());
                    self.add(&path, value, settings);
                    // An extension with no settings still does its work.
                    if settings.len() == known && key == "typed_config" {
                        settings.entry(path).or_insert("on".into());
                    }
                }
            }
        }
    }

    fn add_cluster(&self, path: &str, name: &str, settings: &mut Settings) {
        (self.names.backends)(name).into_iter().for_each(|it| put(&field::join(path, "backends"), it, settings));
        if let Some(cluster) = self.clusters.get(name) {
            self.add_except(path, cluster, &["name"], settings);
        }
    }

    /// The controller chooses between one cluster and several by itself, so several read as one wherever they agree.
    fn add_weighted(&self, path: &str, entries: &[Value], settings: &mut Settings) {
        let (path, mut values) = (field::join(path, "cluster"), HashMap::<String, HashSet<String>>::new());
        for entry in entries {
            let mut own = Settings::new();
            self.add_cluster(&path, entry.text("/name"), &mut own);
            self.add_except(&path, entry, &["name", "weight"], &mut own);
            own.into_iter().for_each(|(path, value)| _ = values.entry(path).or_default().insert(value));
        }
        for (path, values) in values {
            let mut values = Vec::from_iter(values);
            values.sort();
            put(&path, values.join(" | "), settings);
        }
    }

    fn add_list(&self, path: &str, items: &[Value], settings: &mut Settings) {
        if items.len() == 1 || items.iter().all(|item| item.get("typed_config").is_some()) {
            return items.iter().for_each(|item| self.add(path, item, settings));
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
            lines.chunk_by_mut(|a, b| denies(a) == denies(b)).for_each(<[String]>::sort);
        }
        put(path, lines.join(", "), settings);
    }

    /// Takes out the names of objects, and the places of rules in them.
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
            kept.push(if object.is_some() { "*" } else { part });
            index += object.map_or(1, |&has_listeners| if has_listeners && parts.len() == index + 3 { 3 } else { 2 });
        }
        PLACE.replace_all(&kept.join("/"), "$cookie").into()
    }
}
