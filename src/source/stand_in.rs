//! Made-up values for variables that live where gatelab cannot look, such as in SOPS or an external secret.

use itertools::Itertools;
use serde_json::Value;

use super::rendered::Rendered;
use super::run::digest;
use crate::model::finding::{Code, Finding, Location};
use crate::model::k8s::reference::{self, Role, is_route, key_of};
use crate::model::k8s::{Manifest, Object, Resource, field};

#[derive(Clone)]
pub struct StandIn {
    pub name: String,
    pub value: String,
    /// Why the real value is not known, such as "it is encrypted by SOPS".
    pub why: String,
    pub at: Location,
    /// Whether `--var` can give the real value.
    pub is_variable: bool,
}

/// A value that suits the variable's name and the field that it is in. One name gives one value in all places of a
/// kind, so that a listener and a route still agree on a domain.
pub fn value(name: &str, field: &str, text: &str) -> String {
    let words: Vec<String> = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect();
    let label = format!("{:.40}", words.join("-")).trim_end_matches('-').to_owned();
    let number = u16::from_str_radix(&digest([name])[..4], 16).unwrap_or_default();
    let address = format!("198.18.{}.{}", number >> 8, (number & 0xff).clamp(1, 254));

    let mut keys = field.rsplit('.').map(|key| key.split('[').next().unwrap_or_default().to_lowercase());
    let key = keys.next().unwrap_or_default();
    let parent = keys.next().unwrap_or_default();
    // These say whether the variable starts the text, and whether it is all of it.
    let is_first = text.starts_with(['$', '<']);
    let is_whole = is_first && text.find(['}', '>']).is_none_or(|end| end + 1 == text.len());
    let in_field = |ends: &[&str]| ends.iter().any(|end| key.ends_with(end));
    let is_named = |hints: &[&str]| words.iter().any(|word| hints.contains(&word.as_str()));
    let ends_in = |hints: &[&str]| words.last().is_some_and(|word| hints.contains(&word.as_str()));
    let is_range = in_field(&["cidr", "cidrs", "ranges"]) || parent == "sourcecidr";
    let is_port_of_url = text.contains(&format!(":${{{name}}}")) && text.contains("://");
    if (is_whole && in_field(&["port"])) || ends_in(&["port"]) || is_port_of_url {
        (20000 + number % 10000).to_string()
    } else if (is_range && is_whole) || (!is_range && ends_in(&["cidr", "cidrs", "subnet"])) {
        format!("{address}/32")
    } else if is_range
        || (is_whole && (in_field(&["address", "loadbalancerip"]) || parent == "addresses"))
        || ends_in(&["ip", "ipv4", "vip", "addr"])
    {
        address
    } else if is_first
        && (in_field(&["url", "uri", "endpoint", "alloworigins"]) || key == "issuer" || ends_in(&["url", "uri"]))
    {
        format!("https://{label}.test")
    } else if is_whole && (in_field(&["timeout", "interval", "duration", "maxage", "ttl"]) || parent == "timeouts") {
        "30s".into()
    } else if is_whole && in_field(&["weight", "requests", "replicas", "attempts", "retries", "hops", "percent"]) {
        "1".into()
    } else if is_whole && key == "enabled" {
        "true".into()
    } else if is_first && (in_field(&["path", "replaceprefixmatch"]) || (parent == "path" && key == "value")) {
        format!("/{label}")
    } else if is_named(&["domain", "host", "hostname", "fqdn", "zone"]) {
        format!("{label}.test")
    } else {
        label
    }
}

/// Replaces each of a chart's values that SOPS encrypted.
pub fn for_encrypted(values: &mut Resource, out: &mut Rendered) {
    if values.value.get("sops").is_some() {
        field::remove(&mut values.value, "sops");
    }
    let sealed = field::strings(&values.value, "").into_iter().filter(|(_, text)| text.starts_with("ENC[AES"));
    let sealed: Vec<(String, String)> = sealed.map(|(field, text)| (field, text.into())).collect();
    for (field, text) in sealed {
        let made = value(field.rsplit('.').next().unwrap_or_default(), &field, "${}");
        let typed: Value = match text.rsplit_once("type:") {
            Some((_, "bool]")) => true.into(),
            Some((_, "int]" | "float]")) => made.parse::<u16>().unwrap_or(1).into(),
            _ => made.as_str().into(),
        };
        let why = "it is encrypted by SOPS".into();
        let at = values.locate(&field);
        field::visit(&mut values.value, &mut |value| {
            if *value == text {
                *value = typed.clone();
            }
        });
        out.stand_ins.push(StandIn { name: field, value: made, why, at, is_variable: false });
    }
}

/// Whether a route's hostname matches a listener's.
fn intersects(listener: &str, host: &str) -> bool {
    let covers = |wildcard: &str, name: &str| wildcard.strip_prefix('*').is_some_and(|suffix| name.ends_with(suffix));
    listener.is_empty() || listener == host || covers(listener, host) || covers(host, listener)
}

/// Changes made-up domains so that routes attach to their listeners. One variable may be a subdomain of another, or of
/// a real domain, and the only sign of that is that its routes would otherwise find no listener.
pub fn fit(objects: &mut [Manifest], ingresses: &mut [Manifest], stand_ins: &mut [StandIn]) {
    let hosts: Vec<String> =
        attachments(objects).into_iter().flat_map(|it| [it.hosts, it.listeners].concat()).collect();
    let domains: Vec<String> = stand_ins.iter().map(|it| it.value.clone()).unique().collect();
    for old in domains.into_iter().filter(|domain| hosts.iter().any(|host| before(host, domain).is_some())) {
        let is_real = |host: &str| stand_ins.iter().all(|other| before(host, &other.value).is_none());
        let Some(new) = better(&old, &attachments(objects), is_real) else { continue };
        for object in objects.iter_mut().chain(&mut *ingresses) {
            replace_domain(&mut object.value["spec"], &old, &new);
        }
        for stand_in in stand_ins.iter_mut().filter(|stand_in| stand_in.value == old) {
            stand_in.value.clone_from(&new);
        }
    }
}

/// Replaces a domain in each `hostname` and `hostnames` field.
fn replace_domain(spec: &mut Value, old: &str, new: &str) {
    field::visit(spec, &mut |value| {
        for (key, names) in value.as_object_mut().into_iter().flatten() {
            if !key.starts_with("host") {
                continue;
            }
            field::visit(names, &mut |name| {
                if let Some(start) = name.as_str().and_then(|name| before(name, old)) {
                    *name = format!("{start}{new}").into();
                }
            });
        }
    });
}

/// The part of a hostname before `domain`, if it is in that domain.
fn before<'a>(host: &'a str, domain: &str) -> Option<&'a str> {
    host.strip_suffix(domain).filter(|start| start.is_empty() || start.ends_with('.'))
}

/// One of a route's `parentRefs`: the route's hostnames, and those of the listeners that it selects.
struct Attachment {
    hosts: Vec<String>,
    listeners: Vec<String>,
}

fn attachments(objects: &[Manifest]) -> Vec<Attachment> {
    let gateways: Vec<_> = objects
        .iter()
        .filter(|object| object.value["spec"]["listeners"].is_array())
        .map(|it| (key_of(&it.value), it))
        .collect();
    let mut attachments = Vec::new();
    for route in objects.iter().map(|object| &object.value).filter(|object| is_route(object.kind())) {
        for parent in reference::with_role(route, Role::Parent) {
            let listeners = gateways
                .iter()
                .filter(|(key, _)| *key == parent.to)
                .flat_map(|(_, gateway)| gateway.value.items("/spec/listeners"))
                .filter(|listener| ["", listener.text("/name")].contains(&parent.value.text("/sectionName")))
                .map(|listener| listener.text("/hostname").into())
                .collect();
            let hosts = field::texts(route, "spec.hostnames[]").map(String::from).collect();
            attachments.push(Attachment { hosts, listeners });
        }
    }
    attachments
}

/// A value for a made-up domain with which a route attaches. `None` if a route in that domain attaches already.
fn better(domain: &str, attachments: &[Attachment], is_real: impl Fn(&str) -> bool) -> Option<String> {
    let is_in_domain = |name: &str| before(name, domain).is_some();
    let pairs: Vec<(&String, &String)> = attachments
        .iter()
        .flat_map(|attachment| attachment.hosts.iter().cartesian_product(&attachment.listeners))
        .filter(|(host, listener)| is_in_domain(host) || is_in_domain(listener))
        .collect();
    if pairs.iter().any(|(host, listener)| intersects(listener, host) && is_in_domain(host)) {
        return None;
    }
    // First, try to move a route's hostname to its listener.
    for (host, listener) in &pairs {
        let Some(start) = before(host, domain) else { continue };
        if let Some(zone) = listener.strip_prefix("*.")
            && !is_in_domain(zone)
        {
            return Some(format!("{}.{zone}", domain.trim_end_matches(".test")));
        }
        if let Some(rest) = listener.strip_prefix(start)
            && !is_in_domain(listener)
        {
            return Some(rest.into());
        }
    }
    // Otherwise move a listener to a route's real hostname. A made-up one is changed when its own turn comes.
    let (host, listener) = pairs.iter().find(|(host, _)| is_real(host))?;
    match before(listener, domain)? {
        "*." => Some(host.split_once('.')?.1.into()),
        start => host.strip_prefix(start).map(String::from),
    }
}

/// The stand-ins that show in the objects that are checked.
pub fn in_use<'a>(stand_ins: &'a [StandIn], objects: &[Manifest]) -> Vec<&'a StandIn> {
    if stand_ins.is_empty() {
        return Vec::new();
    }
    let text: String = objects.iter().map(|object| object.value.to_string()).collect();
    let distinct = stand_ins.iter().unique_by(|&it| (&it.name, &it.value));
    distinct.filter(|it| text.contains(&it.value)).collect()
}

pub fn note(StandIn { name, value, why, at, is_variable }: &StandIn) -> Finding {
    let (what, remedy) = if *is_variable {
        ("the variable", format!("pass --var {name}=VALUE to check with the real value"))
    } else if at.address.is_some() {
        ("the value of", "to check with the real value, apply what it depends on and plan again".into())
    } else {
        ("the value of", "to check with the real value, decrypt it in a command of --render".into())
    };
    Finding::new(Code::StandIn, format!("{value} stands in for {what} {name}, as {why}"), remedy).at(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_fits_its_place() {
        let made =
            |name: &str, field: &str, text: &str| value(name, field, &text.replace('@', &format!("${{{name}}}")));
        assert_eq!(made("SECRET_DOMAIN", "spec.hostnames[0]", "a.@"), "secret-domain.test");
        assert_eq!(made("TEAM", "metadata.namespace", "@"), "team");
        assert_eq!(made("IDP", "spec.oidc.provider.issuer", "@"), "https://idp.test");
        assert_eq!(made("IDP_HOST", "spec.oidc.provider.issuer", "https://@"), "idp-host.test");
        assert_eq!(made("BASE", "spec.rules[0].matches[0].path.value", "@/api"), "/base");
        assert!(made("WEB", "spec.listeners[0].port", "@").parse::<u16>().is_ok());
        assert!(made("LAN", "principal.clientCIDRs[0]", "@").ends_with("/32"));
        for (field, text) in [("principal.clientCIDRs[0]", "@/32"), ("spec.addresses[0].value", "@")] {
            assert!(made("HOME", field, text).parse::<std::net::Ipv4Addr>().is_ok());
        }
    }

    #[test]
    fn a_domain_changes_only_if_nothing_attaches_with_it() {
        let better = |host: &str, listener: &str| {
            let attachment = Attachment { hosts: vec![host.into()], listeners: vec![listener.into()] };
            better("my-zone.test", &[attachment], |host| !host.ends_with(".test"))
        };
        assert_eq!(better("a.my-zone.test", "*.my-zone.test"), None);
        assert_eq!(better("a.my-zone.test", ""), None);
        assert_eq!(better("my-zone.test", "*.my-zone.test"), None);
        assert_eq!(better("a.my-zone.test", "*.lab.example").unwrap(), "my-zone.lab.example");
        assert_eq!(better("a.my-zone.test", "a.lab.example").unwrap(), "lab.example");
        assert_eq!(better("a.lab.example", "*.my-zone.test").unwrap(), "lab.example");
    }
}
