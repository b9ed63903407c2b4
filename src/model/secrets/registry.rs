//! The one list of values that no output may show. It belongs to the process, so that an error message or a log line
//! is masked without its author having to think of it.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use aho_corasick::AhoCorasick;
use itertools::Itertools;
use serde_json::Value;

use super::followed::{Followed, Replacement, parent_domain, pieces};
use super::literal::{Secrets, is_short};
use crate::model::k8s::{FromSecret, field};

/// A shorter credential is a placeholder, as in `?token=1`.
const SHORTEST_CREDENTIAL: usize = 3;

/// Whether an entry of a mapping is a field with a fixed set of values. Masking one would hide the API's own words.
pub fn is_enumerated(key: &str, value: &Value) -> bool {
    value.is_string() && ["apiVersion", "kind", "group", "type", "protocol", "scheme", "method", "from"].contains(&key)
}

#[derive(Default)]
struct Registry {
    followed: Followed,
    /// Credentials that the manifests spell out, and values that equal a Secret's.
    literal: Secrets,
    /// What the manifests have added, with its placeholder.
    of_manifests: BTreeMap<String, String>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Learns what to mask for one cluster's `objects`: the values that were `followed` into them from Secrets, the
/// credentials that they spell out, and those of the cluster's `secret_data` that they repeat.
pub fn hide_manifests(objects: &[&Value], followed: &[FromSecret], secret_data: &[String]) {
    registry().hide_manifests(objects, followed, secret_data);
}

/// Masks the credentials in a request that the user typed: in its `headers`, and in any URL.
pub fn hide_typed(mut request: Value) {
    let mut registry = registry();
    for (name, value) in registry.literal.credentials_in(&mut request) {
        if !is_short(&value) {
            registry.followed.add(&value, "***");
        } else if value.len() >= SHORTEST_CREDENTIAL {
            // A short value is recognised by the name before it.
            registry.followed.add(&format!("{name}={value}"), &format!("{name}=***"));
        }
    }
}

/// What `hide_saved` needs to mask the same manifests in another process. Typed credentials are not part of it.
pub fn saved_values() -> BTreeMap<String, String> {
    registry().of_manifests.clone()
}

pub fn hide_saved(values: &BTreeMap<String, String>) {
    let mut registry = registry();
    for (value, name) in values {
        registry.followed.add(value, name);
    }
}

pub fn mask(text: &str) -> String {
    registry().mask(text, Replacement::Name)
}

/// As `mask`, for a text in which a short word is more likely a name, as in the path of a file.
pub fn mask_long(text: &str) -> String {
    let registry = registry();
    registry.literal.mask(&registry.followed.replace_long(text, Replacement::Name))
}

/// As `mask`, for a field's or a header's value, in which short credentials are masked too.
pub fn mask_traffic(text: &str) -> String {
    let registry = registry();
    registry.literal.mask_traffic(&registry.followed.replace(text, Replacement::Name))
}

/// The start of a text. It is masked first, because half of a value would not be recognised afterwards.
pub fn cut(text: &str, length: usize) -> String {
    mask(text).chars().take(length).collect()
}

/// Masks manifests or a scenario, which stay valid documents.
pub fn mask_document(document: &mut Value, with: Replacement) {
    registry().mask_document(document, with);
}

impl Registry {
    fn hide_manifests(&mut self, objects: &[&Value], followed: &[FromSecret], secret_data: &[String]) {
        let strings: Vec<(String, &str)> = objects.iter().flat_map(|object| field::strings(object, "")).collect();
        let text = strings.iter().map(|(_, text)| *text).join("\n");
        self.follow(followed, &text);

        // A Secret often repeats the name of a database, a namespace or a host, and that makes the name no secret.
        let is_name = |field: &str| {
            let key = field.rsplit('.').next().unwrap_or_default();
            ["name", "namespace", "hostname"].contains(&key) || key.starts_with("hostnames[")
        };
        let names = strings.iter().filter(|(field, _)| is_name(field)).map(|(_, name)| *name).join("\n");
        let names = self.followed.replace(&names, Replacement::Name);
        let public = self.followed.replace(&text, Replacement::Name);
        for value in occurring(secret_data, &public).into_iter().filter(|value| !names.contains(value)) {
            let placeholder = self.hide_literal(value);
            // This gives it a stand-in of its own shape, so that a path stays a path in a file that runs again.
            self.followed.add(value, &placeholder);
        }
        for object in objects {
            self.literal.learn_header_names(&mut (*object).clone());
        }
        for object in objects {
            self.hide_credentials(object, &names);
        }
    }

    /// Registers the values that came from Secrets, and the pieces of them that the manifests do not already make
    /// public. `text` holds every string in the manifests.
    fn follow(&mut self, followed: &[FromSecret], text: &str) {
        // A domain comes before the host names under it, whose stand-ins end in its own.
        let followed = followed.iter().sorted_by_key(|secret| secret.value.len()).collect_vec();
        for FromSecret { value, name } in &followed {
            let is_used_elsewhere = |domain: &&str| text.replace(value.as_str(), "").contains(domain);
            let domain = parent_domain(value).filter(is_used_elsewhere);
            let domain = domain.map(|domain| self.followed.replace(domain, Replacement::StandIn));
            self.followed.add_with_domain(value, name, domain.as_deref());
            self.of_manifests.insert(value.clone(), name.clone());
        }
        let public = self.followed.replace(text, Replacement::Name);
        for (piece, name) in followed.iter().flat_map(|secret| pieces(&secret.value, &secret.name)) {
            if !public.contains(&piece) {
                self.followed.add(&piece, &name);
                self.of_manifests.entry(piece).or_insert(name);
            }
        }
    }

    fn hide_literal(&mut self, value: &str) -> String {
        let placeholder = self.literal.add(value);
        if !is_short(value) {
            self.of_manifests.insert(value.into(), placeholder.clone());
        }
        placeholder
    }

    fn hide_credentials(&mut self, object: &Value, names: &str) {
        for (name, value) in self.literal.credentials_in(&mut object.clone()) {
            let is_followed = self.followed.replace(&value, Replacement::Name) != value;
            if is_followed || value.len() < SHORTEST_CREDENTIAL || (!is_short(&value) && names.contains(&value)) {
                continue;
            }
            let placeholder = self.hide_literal(&value);
            if !is_short(&value) {
                continue;
            }
            // A short value is recognised by the name before it. Near misses change its case, or put an x before it.
            for (before, text) in
                [("", value.clone()), ("", value.to_uppercase()), ("", value.to_lowercase()), ("x", value)]
            {
                let parameter = format!("{name}={before}{text}");
                let masked = format!("{name}={before}{placeholder}");
                self.literal.insert(parameter.clone(), &masked);
                self.of_manifests.insert(parameter, masked);
            }
        }
    }

    fn mask(&self, text: &str, with: Replacement) -> String {
        self.literal.mask(&self.followed.replace(text, with))
    }

    fn mask_document(&self, document: &mut Value, with: Replacement) {
        self.mask_part(document, with);
        self.literal.each_credential(document, |_, text| *text = self.literal.mask_traffic(text));
    }

    fn mask_part(&self, part: &mut Value, with: Replacement) {
        match part {
            Value::String(text) => *text = self.mask(text, with),
            Value::Number(number) => {
                let masked = self.followed.replace_long(&number.to_string(), with);
                if masked != number.to_string() {
                    *part = masked.parse().unwrap_or(Value::String(masked));
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.mask_part(item, with);
                }
            }
            Value::Object(map) => {
                for (key, mut value) in std::mem::take(map) {
                    if !is_enumerated(&key, &value) {
                        self.mask_part(&mut value, with);
                    }
                    // A key is more likely to be a field's name than a short value.
                    map.insert(self.literal.mask(&self.followed.replace_long(&key, with)), value);
                }
            }
            _ => {}
        }
    }
}

/// Those of the values that are long enough to recognise, and that the text holds by themselves: not as a piece of a
/// longer word, path or host name.
fn occurring<'v>(values: &'v [String], text: &str) -> Vec<&'v str> {
    let values: Vec<&str> = values.iter().map(|value| value.trim()).filter(|value| !is_short(value)).collect();
    let finder = AhoCorasick::new(&values).expect("the input's limits are far below the finder's");
    let is_word_part = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let mut found = indexmap::IndexSet::new();
    for place in finder.find_overlapping_iter(text) {
        let value = values[place.pattern().as_usize()];
        let before = &text[..place.start()];
        let after = &text[place.end()..];
        let is_start_of_path = value.starts_with('/') && after.starts_with('/');
        if !before.ends_with(is_word_part) && !after.starts_with(is_word_part) && !is_start_of_path {
            found.insert(value);
        }
    }
    Vec::from_iter(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn registry(object: &Value, followed: &[(&str, &str)], secret_data: &[&str]) -> Registry {
        let followed = Vec::from_iter(followed.iter().map(|(value, name)| FromSecret::new(value, name)));
        let mut registry = Registry::default();
        registry.hide_manifests(&[object], &followed, &Vec::from_iter(secret_data.iter().map(|it| it.to_string())));
        registry
    }

    #[test]
    fn the_near_misses_of_a_secret_host_and_path_give_neither_away() {
        let object = json!({"hostnames": ["nas.home.example"], "value": "/hooks/4f1c9a77/run"});
        let registry = registry(&object, &[("nas.home.example", "HOST"), ("/hooks/4f1c9a77/run", "HOOK")], &[]);
        let masked = registry.mask("http://gatelab-other.home.example/hooks/4f1c9a77/", Replacement::Name);
        assert_eq!(masked, "http://gatelab-other.${HOST#*.}${HOOK%/*}/");
    }

    #[test]
    fn a_secret_host_keeps_the_domain_that_its_listener_spells_out() {
        let mut object = json!({"hostname": "*.home.example", "hostnames": ["nas.home.example"]});
        registry(&object, &[("nas.home.example", "HOST")], &[]).mask_document(&mut object, Replacement::StandIn);
        assert_eq!(object, json!({"hostname": "*.home.example", "hostnames": ["secret-1.home.example"]}));
    }

    #[test]
    fn the_apis_own_words_and_ordinary_values_stay_as_they_are() {
        let plain = json!({
            "apiVersion": "gateway.networking.k8s.io/v1",
            "path": {"type": "PathPrefix", "value": "/api/v1/users"},
            "set": [{"name": "Access-Control-Allow-Credentials", "value": "true"}],
        });
        let mut masked = plain.clone();
        registry(&plain, &[("gateway", "APP")], &["/api/v1", "Prefix"]).mask_document(&mut masked, Replacement::Name);
        assert_eq!(masked, plain);
    }

    #[test]
    fn a_path_that_a_secret_repeats_stays_a_path_in_a_file_that_runs_again() {
        let mut object = json!({"value": "/hooks/4f1c9a77"});
        registry(&object, &[], &["/hooks/4f1c9a77"]).mask_document(&mut object, Replacement::StandIn);
        assert_eq!(object["value"], "/secret-1");
    }

    #[test]
    fn a_value_that_a_secret_only_repeats_is_masked_unless_it_is_a_name() {
        let mut object = json!({"namespace": "monitoring", "set": [
            {"name": "X-Verify", "value": "k7-shared-value"},
            {"name": "X-Api-Key", "value": "abc"},
            {"name": "X-User", "value": "ann"},
        ], "uri": "https://ann:pa55word@idp.test/keys?token=xyz"});
        let registry = registry(&object, &[], &["monitoring", "k7-shared-value\n", "ann", "never-used-1"]);
        registry.mask_document(&mut object, Replacement::Name);
        let text = object.to_string();
        assert!(["monitoring", r#""ann""#, "idp.test/keys"].iter().all(|shown| text.contains(shown)), "{text}");
        assert!(["k7-shared", "abc", "pa55word", "xyz"].iter().all(|hidden| !text.contains(hidden)), "{text}");
    }
}
