//! An Ingress's settings: its annotations, and the entries of the controller's ConfigMap that are their defaults.

use std::time::Duration;

use ipnet::IpNet;
use serde_json::Value;

use crate::analysis::envoy_gateway::caller::range;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{Manifest, Manifests};

pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";

/// The annotations that a prediction goes by. Each of the others is reported as not tested.
const PREDICTED: &str = "
    rewrite-target use-regex app-root server-alias upstream-vhost x-forwarded-prefix backend-protocol
    ssl-redirect force-ssl-redirect preserve-trailing-slash from-to-www-redirect
    permanent-redirect permanent-redirect-code temporal-redirect temporal-redirect-code
    auth-url auth-signin auth-response-headers enable-global-auth auth-type auth-secret auth-secret-type auth-realm satisfy
    auth-tls-secret auth-tls-verify-client whitelist-source-range allowlist-source-range denylist-source-range
    enable-cors cors-allow-origin cors-allow-methods cors-allow-headers cors-allow-credentials cors-expose-headers cors-max-age
    canary canary-weight canary-weight-total canary-by-header canary-by-header-value canary-by-header-pattern canary-by-cookie
    affinity session-cookie-name proxy-body-size proxy-read-timeout limit-rps limit-rpm limit-connections";

/// The annotations whose defaults are in the ConfigMap, under the same name.
const WITH_DEFAULT: &str = "
    ssl-redirect force-ssl-redirect preserve-trailing-slash whitelist-source-range denylist-source-range proxy-body-size
    proxy-read-timeout";

/// The other entries of the ConfigMap that a prediction goes by.
const PREDICTED_ENTRIES: &str = "
    global-auth-url global-auth-signin global-auth-response-headers http-redirect-code hsts use-forwarded-headers
    large-client-header-buffers";

fn is_in(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

/// For an annotation's whole name.
pub fn is_predicted(annotation: &str) -> bool {
    annotation.strip_prefix(PREFIX).is_some_and(|name| is_in(PREDICTED, name))
}

pub fn is_predicted_entry(name: &str) -> bool {
    is_in(WITH_DEFAULT, name) || is_in(PREDICTED_ENTRIES, name)
}

pub fn all(manifest: &Manifest) -> impl Iterator<Item = (&String, &Value)> {
    manifest.value["metadata"]["annotations"].as_object().into_iter().flatten()
}

/// A chart's values may have a number or a boolean where the object has its text.
pub fn text(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
        _ => return None,
    };
    (!text.is_empty()).then_some(text)
}

#[derive(Clone, Copy)]
pub struct Ingress<'a> {
    pub manifest: &'a Manifest,
    /// The data of the controller's ConfigMap, or null.
    pub config: &'a Value,
    /// Otherwise no annotation counts.
    pub is_nginx: bool,
}

impl Ingress<'_> {
    /// By an annotation's name without its prefix.
    pub fn get(self, name: &str) -> Option<String> {
        let own = text(&self.manifest.value["metadata"]["annotations"][format!("{PREFIX}{name}")]);
        own.or_else(|| self.entry(name).filter(|_| is_in(WITH_DEFAULT, name))).filter(|_| self.is_nginx)
    }

    /// An entry of the ConfigMap.
    pub fn entry(self, name: &str) -> Option<String> {
        text(&self.config[name])
    }

    pub fn flag(self, name: &str) -> Option<bool> {
        flag(&self.get(name)?)
    }

    pub fn is_on(self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    /// The controller passes over a value that is no number, such as `60s`.
    pub fn number(self, name: &str) -> Option<u64> {
        self.get(name)?.parse().ok()
    }

    pub fn list(self, name: &str) -> Vec<String> {
        list(&self.get(name).unwrap_or_default())
    }

    /// The name under which it has its list of allowed addresses.
    pub fn allow_list(self) -> &'static str {
        if self.get("allowlist-source-range").is_some() { "allowlist-source-range" } else { "whitelist-source-range" }
    }

    pub fn ranges(self, name: &str) -> Vec<IpNet> {
        self.list(name).iter().filter_map(|text| range(text)).collect()
    }

    /// The setting that asks for a login, if any.
    pub fn login(self) -> Option<&'static str> {
        let is_global = self.entry("global-auth-url").is_some() && self.flag("enable-global-auth") != Some(false);
        let own = ["auth-url", "auth-type"].into_iter().find(|name| self.get(name).is_some());
        own.or(is_global.then_some("global-auth-url"))
    }

    /// A setting of its external authorizer, such as `auth-signin`.
    pub fn of_authorizer(self, name: &str) -> Option<String> {
        match self.login()? {
            "auth-url" => self.get(name),
            "global-auth-url" => self.entry(&format!("global-{name}")),
            _ => None,
        }
    }

    /// In bytes. `None` is no limit.
    pub fn body_limit(self) -> Option<usize> {
        let limit = self.get("proxy-body-size").and_then(|text| size(&text)).unwrap_or(1 << 20);
        (limit > 0 && self.is_nginx).then_some(limit)
    }

    pub fn read_timeout(self) -> Duration {
        Duration::from_secs(self.number("proxy-read-timeout").unwrap_or(60))
    }

    /// Why its answers cannot be predicted, with the annotation to point at.
    pub fn doubt(self) -> Option<(&'static str, &'static str)> {
        let has_bad_range = |name: &&str| self.ranges(name).len() < self.list(name).len();
        if let Some(name) = [self.allow_list(), "denylist-source-range"].into_iter().find(has_bad_range) {
            return Some((name, "it has an entry that is no address or range"));
        }
        let has_variable = |name: &&str| self.get(name).is_some_and(|text| super::visit::has_unknown_variable(&text));
        if let Some(name) = ["rewrite-target", "permanent-redirect", "temporal-redirect", "upstream-vhost"]
            .into_iter()
            .find(has_variable)
        {
            return Some((name, "it has a variable of nginx that gatelab does not know"));
        }
        let protocol = self.get("backend-protocol").unwrap_or_default().to_uppercase();
        (protocol == "FCGI").then_some(("backend-protocol", "Envoy does not speak FastCGI"))
    }
}

pub fn flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

pub fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}

/// A size as nginx writes it, such as `8m`.
pub fn size(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "k", "m", "g"].iter().position(|known| unit.eq_ignore_ascii_case(known))?;
    number.parse::<usize>().ok()?.checked_mul(1 << (10 * power))
}

/// A warning for each object of Gateway API that has ingress-nginx's annotations.
pub fn stray_annotations(manifests: &Manifests) -> Vec<Finding> {
    let warning = |manifest: &Manifest| {
        let names: Vec<&str> = all(manifest).filter_map(|(name, _)| name.strip_prefix(PREFIX)).collect();
        let field = format!("metadata.annotations.{PREFIX}{}", names.first()?);
        let message = format!("only ingress-nginx reads {PREFIX}{}, and only on an Ingress", names.join(", "));
        let remedy = "set the same with a filter or a policy, such as a SecurityPolicy, and remove the annotation";
        Some(manifest.located(Finding::new(Code::AnnotationIgnored, message, remedy), &field))
    };
    manifests.objects.iter().filter_map(warning).collect()
}
