//! Reads a step that sends traffic: what to send, and through which Gateway.

use http::uri::{Authority, PathAndQuery};
use http::{HeaderName, HeaderValue, Method};
use itertools::Itertools;
use serde_json::Value;

use super::scope::{Scope, Written};
use crate::model::error::Result;
use crate::model::k8s::{Object, ObjectRef};
use crate::model::message::{Exchange, Request, Tls};
use crate::model::yaml;
use crate::scenario::declared::Holder;
use crate::scenario::format::Respond;
use crate::scenario::request::RequestStep;

impl Scope<'_> {
    pub fn request(&self, step: &Written) -> Result<RequestStep> {
        let keys = &step.keys;
        let targets = [&keys.http, &keys.grpc, &keys.websocket, &keys.tls, &keys.tcp, &keys.udp];
        let target = targets.into_iter().flatten().next().map_or("", |text| text.trim());
        let (mut request, uses_tls) = step.at(step.verb, parse_target(step.verb, target))?;
        let gateway = self.gateway(step, request.port, &request.host)?;
        let uses_tls = uses_tls.unwrap_or_else(|| match self.applied.protocol(gateway, request.port) {
            Some(protocol) => matches!(protocol, "HTTPS" | "TLS"),
            None => request.port == 443,
        });
        request.tls = uses_tls.then(Tls::default);
        add_headers(step, &mut request)?;
        self.add_options(step, &mut request)?;
        let respond = keys.respond.clone().unwrap_or_default();
        if let Exchange::Http { path, body, .. } = &mut request.exchange {
            *body = keys.body.as_ref().map(|text| text.0.clone()).unwrap_or_default();
            if keys.respond.is_some() {
                step.at("respond", check_respond(&respond))?;
                step.at("respond", self.move_under_retry(&respond, path))?;
            }
        }
        let client = match &keys.client_certificate {
            Some(name) => Some(step.at("clientCertificate", self.client(name, uses_tls))?),
            None => None,
        };
        let expect = self.expect(step, &request)?;
        if let Some(count) = keys.requests {
            step.refuse("requests", !(1..=10_000).contains(&count), "`requests` goes from 1 to 10000")?;
            let is_sample = expect.split.is_some() || expect.sticky.is_some();
            step.refuse("requests", is_sample, "`split` and `sticky` choose their own number of requests")?;
        }
        let is_http = matches!(step.verb, "http" | "grpc" | "websocket");
        let host = if is_http { request.authority() } else { request.host.clone() };
        let mut effects = self.applied.effects.on(&host);
        effects.ejection &= respond.failures().is_some() || respond.delay.is_some();
        Ok(RequestStep {
            requests: keys.requests,
            effects,
            gateway: ObjectRef::of(gateway),
            session: keys.session.clone(),
            login: keys.login.clone(),
            expect,
            request,
            client,
            respond,
        })
    }

    /// The one Gateway that the request goes through.
    fn gateway(&self, step: &Written, port: u16, host: &str) -> Result<&Value> {
        let mut found: Vec<&Value> = self.applied.gateways().collect();
        if found.is_empty() {
            let message = "there is no Gateway to send this through; apply one in an earlier step";
            return Err(step.document.error(step.verb, message));
        }
        if let Some(via) = &step.keys.via {
            step.at("via", self.narrow_by_via(&mut found, via))?;
        }
        self.hosts.narrow(&mut found, step, port, host);
        let names = found.iter().map(|gateway| gateway.name()).join(", ");
        if found.len() > 1 {
            found.retain(|gateway| self.applied.protocol(gateway, port).is_some());
        }
        match found.as_slice() {
            [gateway] => Ok(gateway),
            _ => Err(step
                .document
                .error(step.verb, format!("there are several Gateways ({names}); pick one with `via`"))),
        }
    }

    fn narrow_by_via(&self, gateways: &mut Vec<&Value>, via: &str) -> Result<(), String> {
        let via = self.namespaced(via)?;
        let hint = yaml::suggest(&via.name, gateways.iter().map(|gateway| gateway.name()));
        gateways.retain(|gateway| gateway.name() == via.name);
        if gateways.is_empty() {
            return Err(format!("no Gateway `{}` is applied at this step; {hint}", via.name));
        }
        if via.namespace.is_some() || gateways.len() > 1 {
            let namespace = via.namespace.as_ref().unwrap_or(&self.inventory.namespaces.main);
            gateways.retain(|gateway| gateway.namespace() == namespace);
            if gateways.is_empty() {
                return Err(format!("Gateway {} is in another namespace; write NAMESPACE/NAME", via.name));
            }
        }
        Ok(())
    }

    /// Moves the path of a request that is meant to fail under `/retry/`, the only place where echo-basic can fail on
    /// demand. That is safe as long as no route matches on the path or rewrites it.
    fn move_under_retry(&self, respond: &Respond, path: &mut String) -> Result<(), String> {
        if respond.failures().is_none() || path.starts_with("/retry/") || self.applied.rewrites_to_retry {
            return Ok(());
        }
        let bare = path.split('?').next() == Some("/retry");
        if bare {
            path.insert("/retry".len(), '/');
        } else if self.applied.paths_matter {
            return Err(
                "backends fail on request only under /retry/; use such a path, or have the route rewrite to one".into(),
            );
        } else {
            path.insert_str(0, "/retry");
        }
        Ok(())
    }

    fn client(&self, name: &str, uses_tls: bool) -> Result<Holder, String> {
        let all = &self.script.certificates;
        match all.iter().find(|certificate| certificate.name == name) {
            _ if !uses_tls => Err("a client certificate needs a request over TLS".into()),
            Some(certificate) if certificate.client.is_some() => Ok(Holder::Certificate(name.into())),
            Some(_) => Err(format!("certificate {name} is a server's; give it `client: true`")),
            None => Err(format!(
                "unknown certificate `{name}`; {}",
                yaml::suggest(name, all.iter().map(|one| one.name.as_str()))
            )),
        }
    }
}

fn add_headers(step: &Written, request: &mut Request) -> Result<()> {
    for (name, value) in &step.keys.headers {
        let is_valid = HeaderName::try_from(name).is_ok() && HeaderValue::try_from(&value.0).is_ok();
        step.refuse(&format!("headers.{name}"), !is_valid, "HTTP does not allow this header's name or value")?;
        request.headers.push((name.clone(), value.0.clone()));
    }
    Ok(())
}

fn check_respond(respond: &Respond) -> Result<(), String> {
    if respond.delay.is_none() && respond.failures().is_none() && !respond.shapes_body() {
        return Err("`respond` needs delay, failFirst, status, bodyBytes or contentType".into());
    }
    if respond.status.is_some_and(|status| !(200..600).contains(&status)) {
        return Err("`respond.status` goes from 200 to 599".into());
    }
    Ok(())
}

/// Returns the request, and whether it uses TLS. That is `None` where the listener's protocol has to decide.
fn parse_target(verb: &str, text: &str) -> Result<(Request, Option<bool>), String> {
    let form = match verb {
        "http" => "a method and a URL, such as `GET http://shop.test/cart`",
        "grpc" => "HOST:PORT/package.Service/Method",
        "websocket" => "a URL, such as `ws://shop.test/chat`",
        _ => "HOST:PORT",
    };
    let wrong = || format!("`{verb}` takes {form}, found `{text}`");
    let (method, url) = match text.split_once(char::is_whitespace) {
        Some((method, url)) if verb == "http" => (method.to_uppercase(), url.trim_start()),
        _ => ("GET".into(), text),
    };
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let uses_tls = match (verb, scheme.to_lowercase().as_str()) {
        ("http" | "grpc", "https") | ("grpc", "grpcs") | ("websocket", "wss") | ("tls", "" | "tls") => Some(true),
        ("http" | "grpc", "http") | ("grpc", "grpc") | ("tcp", "" | "tcp") => Some(false),
        ("websocket", "ws") | ("udp", "" | "udp") => Some(false),
        ("grpc", "") => None,
        _ => return Err(wrong()),
    };
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let parsed: Authority = authority.parse().map_err(|_| wrong())?;
    let default_port = if uses_tls == Some(true) { 443 } else { 80 };
    let port = match parsed.port_u16() {
        Some(port) if port > 0 && !authority.contains('@') => port,
        None if authority == parsed.host() && !["tcp", "udp"].contains(&verb) => default_port,
        _ => return Err(wrong()),
    };
    if parsed.host().is_empty()
        || parsed.host().contains(['$', '*'])
        || (uses_tls != Some(false) && rustls::pki_types::ServerName::try_from(parsed.host()).is_err())
    {
        return Err(format!("`{}` is not a host name", parsed.host()));
    }
    let path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    if path.contains('#') || path.parse::<PathAndQuery>().is_err() {
        return Err(format!("`{path}` is not a valid path; percent-encode spaces and `#`"));
    }
    let exchange = match (verb, path[1..].split('/').collect::<Vec<_>>().as_slice()) {
        ("http", _) if method.parse::<Method>().is_ok() => Exchange::Http { method, path, body: String::new() },
        ("grpc", [service, name]) if !service.is_empty() && !name.is_empty() => {
            Exchange::Grpc { method: path[1..].into() }
        }
        ("websocket", _) => Exchange::WebSocket { path },
        ("udp", [""]) => Exchange::Udp,
        ("tls", [""]) => Exchange::Tls,
        ("tcp", [""]) => Exchange::Tcp,
        _ => return Err(wrong()),
    };
    Ok((Request::new(exchange, parsed.host(), port), uses_tls))
}
