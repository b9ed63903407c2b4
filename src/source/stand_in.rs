//! Made-up values for variables that live where gatelab cannot look, such as in SOPS or an external secret.

use std::collections::HashSet;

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
    let (key, parent) = (keys.next().unwrap_or_default(), keys.next().unwrap_or_default());
    let is_first = text.starts_with(['$', '<']);
    let is_whole = is_first && text.find(['}', '>']).is_none_or(|end| end + 1 == text.len());
    let in_field = |ends: &[&str]| ends.iter().any(|end| key.ends_with(end));
    let is_named = |hints: &[&str]| words.iter().any(|word| hints.contains(&word.as_str()));
    let ends_in = |hints: &[&str]| words.last().is_some_and(|word| hints.contains(&word.as_str()));
    let is_range = in_field(&["cidr", "cidrs", "ranges"]) || parent == "sourcecidr";
    if (is_whole && in_field(&["port"]))
        || ends_in(&["port"])
        || text.contains(&format!(":${{{name}}}")) && text.contains("://")
    {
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
        let (why, at) = ("it is encrypted by SOPS".into(), values.locate(&field));
        field::visit(&mut values.value, &mut |value| {
            if *value == text {
                *value = typed.clone();
            }
        });
        out.stand_ins.push(StandIn { name: field, value: made, why, at, is_variable: false });
    }
}

/// Whether a host name is one that a listener takes.
fn takes(listener: &str, host: &str) -> bool {
    let covers = |wildcard: &str, name: &str| wildcard.strip_prefix('*').is_some_and(|suffix| name.ends_with(suffix));
    listener.is_empty() || listener == host || covers(listener, host) || covers(host, listener)
}

/// Makes the made-up domains fit each other and the real ones. One may stand for a subdomain of another, which nothing
/// says but that its routes would otherwise find no listener.
pub fn fit(objects: &mut [Manifest], stand_ins: &mut [StandIn]) {
    let hosts: Vec<String> =
        attachments(objects).into_iter().flat_map(|(hosts, listeners)| [hosts, listeners].concat()).collect();
    let domains: indexmap::IndexSet<String> = stand_ins.iter().map(|it| it.value.clone()).collect();
    for old in domains.into_iter().filter(|domain| hosts.iter().any(|host| before(host, domain).is_some())) {
        let is_real = |host: &str| stand_ins.iter().all(|other| before(host, &other.value).is_none());
        let Some(new) = better(&old, &attachments(objects), is_real) else { continue };
        for object in objects.iter_mut() {
            field::visit(&mut object.value["spec"], &mut |value| {
                let names = |(key, _): &(&String, &mut Value)| key.starts_with("hostname");
                for (_, names) in value.as_object_mut().into_iter().flatten().filter(names) {
                    field::visit(names, &mut |name| {
                        if let Some(start) = name.as_str().and_then(|name| before(name, &old)) {
                            *name = format!("{start}{new}").into();
                        }
                    });
                }
            });
        }
        stand_ins.iter_mut().filter(|other| other.value == old).for_each(|other| other.value.clone_from(&new));
    }
}

/// What stands before a domain at the end of a host name.
fn before<'a>(host: &'a str, domain: &str) -> Option<&'a str> {
    host.strip_suffix(domain).filter(|start| start.is_empty() || start.ends_with('.'))
}

/// For each parent of each route, the route's host names and those of the listeners that it asks for.
fn attachments(objects: &[Manifest]) -> Vec<(Vec<String>, Vec<String>)> {
    let parents: Vec<_> = objects
        .iter()
        .filter(|object| object.value["spec"]["listeners"].is_array())
        .map(|it| (key_of(&it.value), it))
        .collect();
    let mut attachments = Vec::new();
    for route in objects.iter().map(|object| &object.value).filter(|object| is_route(object.kind())) {
        for parent in reference::with_role(route, Role::Parent) {
            let listeners = parents
                .iter()
                .filter(|(key, _)| *key == parent.to)
                .flat_map(|(_, it)| it.value.items("/spec/listeners"));
            let listeners =
                listeners.filter(|listener| ["", listener.text("/name")].contains(&parent.value.text("/sectionName")));
            let hosts = field::texts(route, "spec.hostnames[]").map(String::from).collect();
            attachments.push((hosts, listeners.map(|listener| listener.text("/hostname").into()).collect()));
        }
    }
    attachments
}

/// Another value for a domain, if with this one nothing that has it attaches anywhere.
fn better(domain: &str, attachments: &[(Vec<String>, Vec<String>)], is_real: impl Fn(&str) -> bool) -> Option<String> {
    let pairs = attachments
        .iter()
        .flat_map(|(hosts, listeners)| hosts.iter().flat_map(move |host| listeners.iter().map(move |it| (host, it))));
    let has = |name: &str| before(name, domain).is_some();
    let mut pairs = pairs.filter(|(host, listener)| has(host) || has(listener));
    if pairs.clone().any(|(host, listener)| takes(listener, host) && has(host)) {
        return None;
    }
    let label = domain.trim_end_matches(".test");
    let for_route =
        pairs.clone().find_map(|(host, listener)| match (before(host, domain)?, listener.strip_prefix("*.")) {
            (_, Some(zone)) if !has(zone) => Some(format!("{label}.{zone}")),
            (start, _) => listener.strip_prefix(start).filter(|_| !has(listener)).map(String::from),
        });
    let for_listener = |(host, listener): (&String, &String)| match before(listener, domain)? {
        "*." => Some(host.split_once('.')?.1.into()),
        start => host.strip_prefix(start).map(String::from),
    };
    // A route's own stand-in is fitted in its turn.
    for_route.or_else(|| pairs.find(|(host, _)| is_real(host)).and_then(for_listener))
}

/// A note for each stand-in that shows in the objects that are checked.
pub fn findings<'a>(stand_ins: &[StandIn], objects: impl Iterator<Item = &'a Manifest>) -> Vec<Finding> {
    let text: String = objects.filter(|_| !stand_ins.is_empty()).map(|object| object.value.to_string()).collect();
    let mut seen = HashSet::new();
    let shown = stand_ins.iter().filter(|it| seen.insert((&it.name, &it.value)) && text.contains(&it.value));
    let note = |StandIn { name, value, why, at, is_variable }: &StandIn| {
        let (what, remedy) = match is_variable {
            true => ("the variable", format!("pass --var {name}=VALUE to check with the real value")),
            false => ("the value of", "nothing is decrypted; to check with the real value, use --render".into()),
        };
        Finding::new(Code::StandIn, format!("{value} stands in for {what} {name}, as {why}"), remedy).at(at)
    };
    shown.map(note).collect()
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
            better("my-zone.test", &[(vec![host.into()], vec![listener.into()])], |host| !host.ends_with(".test"))
        };
        assert_eq!(better("a.my-zone.test", "*.my-zone.test"), None);
        assert_eq!(better("a.my-zone.test", ""), None);
        assert_eq!(better("my-zone.test", "*.my-zone.test"), None);
        assert_eq!(better("a.my-zone.test", "*.lab.example").unwrap(), "my-zone.lab.example");
        assert_eq!(better("a.my-zone.test", "a.lab.example").unwrap(), "lab.example");
        assert_eq!(better("a.lab.example", "*.my-zone.test").unwrap(), "lab.example");
    }
}
