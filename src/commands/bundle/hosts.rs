//! Gives a bundle's host names made-up ones. Each label is replaced by itself, so that a wildcard covers the same hosts.

use std::cmp::Reverse;
use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::Value;

use crate::analysis::envoy_gateway::secrets;
use crate::model::k8s::{ABSENT_ANNOTATION, Object, field};

/// The fields that hold the name of an API, which looks like a host's.
const API_NAMES: [&str; 3] = ["apiVersion", "group", "controllerName"];

/// The fields that hold a host name or a list of them, by how their keys end.
const HOST_KEYS: [&str; 5] = ["hostname", "hostnames", "host", "domain", "externalname"];

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)[a-z0-9][a-z0-9-]*(?:(?:\\?\.|\[\.\])[a-z0-9][a-z0-9-]*)+").expect("it is valid")
});
static IN_URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://(?:[^/@\s]*@)?([\w.*-]+)").expect("it is valid"));
static DOT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\?\.|\[\.\]").expect("it is valid"));

pub struct Renaming {
    /// The last two labels of each host name. Every name under one of these is renamed, wherever it stands.
    domains: IndexSet<String>,
    labels: IndexMap<String, String>,
}

fn domain(name: &str) -> Option<String> {
    let labels = DOT.split(name).collect_vec();
    let is_inner = ["svc", "local"].contains(labels.last()?) || labels.last()?.parse::<u8>().is_ok();
    (labels.len() > 1 && !is_inner).then(|| labels[labels.len() - 2..].join(".").to_lowercase())
}

impl Renaming {
    pub fn of(documents: &[Value]) -> Self {
        let mut domains = IndexSet::new();
        for (place, text) in documents.iter().flat_map(|document| field::strings(document, "")) {
            let key = field::pattern_of(&place).to_lowercase();
            if HOST_KEYS.iter().any(|end| key.trim_end_matches("[]").ends_with(end)) {
                domains.extend(domain(text.trim_end_matches('.')));
            }
            domains.extend(IN_URL.captures_iter(text).filter_map(|found| domain(&found[1])));
        }
        Self { domains, labels: IndexMap::new() }
    }

    /// It also drops the annotations, which may name anything, and in a Secret stand for its certificate's names.
    pub fn apply(&mut self, document: &mut Value) {
        let is_kept =
            |name: &str| name == ABSENT_ANNOTATION || (name != secrets::ANNOTATION && name.starts_with("gateway."));
        if let Some(Value::Object(annotations)) = field::get_mut(document, "metadata.annotations") {
            annotations.retain(|name, _| is_kept(name));
        }
        if document.kind() != crate::model::k8s::CRD_KIND {
            self.rename_in(document);
        }
    }

    fn rename_in(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.renamed(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.rename_in(item)),
            Value::Object(map) => {
                for (key, mut inner) in std::mem::take(map) {
                    if !API_NAMES.contains(&key.as_str()) {
                        self.rename_in(&mut inner);
                    }
                    map.insert(self.renamed(&key), inner);
                }
            }
            _ => {}
        }
    }

    fn renamed(&mut self, text: &str) -> String {
        let rename = |found: &Captures<'_>| {
            let name = &found[0];
            if !domain(name).is_some_and(|domain| self.domains.contains(&domain)) {
                return name.to_owned();
            }
            // In a regular expression the dots are escaped.
            let dot = DOT.find_iter(name).map(|it| it.as_str()).min_by_key(|it| Reverse(it.len())).unwrap_or(".");
            let mut labels = DOT.split(name).map(|label| {
                let next = format!("n{}", self.labels.len() + 1);
                self.labels.entry(label.to_lowercase()).or_insert(next).clone()
            });
            format!("{}{dot}test", labels.join(dot))
        };
        NAME.replace_all(text, rename).into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_is_the_same_in_a_host_a_wildcard_a_url_and_a_pattern() {
        let mut object = json!({
            "apiVersion": "gateway.envoyproxy.io/v1alpha1",
            "metadata": {"annotations": {"owner": "team@books.org"}},
            "spec": {"hostnames": ["www.books.org", "*.books.org"], "uri": "https://id.envoyproxy.io/keys.json",
                     "pattern": r"^WWW\.books\.org$", "inner": "http://auth.books.svc:80"},
        });
        Renaming::of(std::slice::from_ref(&object)).apply(&mut object);
        let spec = json!({"hostnames": ["n1.n2.n3.test", "*.n2.n3.test"], "uri": "https://n4.n5.n6.test/keys.json",
                          "pattern": r"^n1\.n2\.n3\.test$", "inner": "http://auth.books.svc:80"});
        assert_eq!(
            object,
            json!({"apiVersion": "gateway.envoyproxy.io/v1alpha1", "metadata": {"annotations": {}}, "spec": spec})
        );
    }
}
