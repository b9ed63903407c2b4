//! Reads what a scenario asks of gatelab's stand-in servers, and how its requests present themselves.

use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::scope::{Scope, Written};
use crate::model::backend::{Behavior, Protocol, Steering};
use crate::model::credentials;
use crate::model::error::Result;
use crate::model::message::{Exchange, Request, TlsVersion};
use crate::model::yaml;
use crate::scenario::format;
use crate::scenario::model::{Action, Script};

const LONGEST_BODY: usize = 16 << 20;

pub fn behavior(written: &format::Behavior) -> Result<Behavior, String> {
    let add_headers: Vec<_> = written.add_headers.iter().map(|(name, value)| (name.clone(), value.0.clone())).collect();
    let is_valid =
        |(name, value): &&(String, String)| HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok();
    if let Some((name, _)) = add_headers.iter().find(|header| !is_valid(header)) {
        return Err(format!("HTTP does not allow the name or value of the header `{name}`"));
    }
    let (jwks_paths, token_paths) = (written.jwks_paths.0.clone(), written.token_paths.0.clone());
    jwks_paths.iter().chain(&token_paths).try_for_each(|path| check_path(path))?;
    Ok(Behavior { authorizer: written.authorizer, add_headers, jwks_paths, token_paths })
}

fn check_path(path: &str) -> Result<(), String> {
    match path.starts_with('/') && !path.contains('#') && path.parse::<PathAndQuery>().is_ok() {
        true => Ok(()),
        false => Err(format!("`{path}` is not a path that starts with /")),
    }
}

pub fn tls_version(text: String) -> Result<TlsVersion, String> {
    serde_json::from_value(Value::from(&*text)).map_err(|_| format!("`{text}` is not a TLS version: 1.2 or 1.3"))
}

impl Scope<'_> {
    pub fn configure(&self, step: &Written, name: &str) -> Result<Action> {
        let mut declared = self.script.backends.iter().map(|backend| &backend.id);
        let hint = yaml::suggest(name, declared.clone().map(|backend| backend.name.as_str()));
        let backend = declared.find(|backend| backend.name == name).ok_or(format!("unknown backend `{name}`; {hint}"));
        let written = step.keys.behavior.as_ref().ok_or("`configure` needs `behavior`".into());
        Ok(Action::Configure {
            backend: step.at("configure", backend)?.clone(),
            behavior: step.at("behavior", behavior(step.at("configure", written)?))?,
        })
    }

    /// Adds a request's token, the size of its reply, its client address and what it offers in the TLS handshake.
    pub fn present(&self, step: &Written, request: &mut Request) -> Result<()> {
        let keys = &step.keys;
        if let Some(token) = &keys.token {
            let signed = credentials::token(&token.claims.clone().into(), !token.forged);
            let bearer = ("Authorization".to_owned(), format!("Bearer {signed}"));
            let (name, value) = token.header.clone().map_or(bearer, |name| (name, signed));
            step.refuse(
                "token.header",
                HeaderName::try_from(&name).is_err(),
                "HTTP does not allow this header's name",
            )?;
            let is_taken = request.headers.iter().any(|(other, _)| other.eq_ignore_ascii_case(&name));
            step.refuse("token", is_taken, &format!("the token goes in {name}, which `headers` has too"))?;
            request.headers.push((name, value));
        }
        if let Some(login) = &keys.login {
            step.at("login.path", login.path.as_deref().map_or(Ok(()), check_path))?;
            let has_endpoint = |behavior: &Behavior| !behavior.token_paths.is_empty();
            let message = "`login` needs a backend that is declared with `behavior: {tokenPaths: [...]}`";
            step.refuse("login", !self.script.backends.iter().any(|backend| has_endpoint(&backend.behavior)), message)?;
            let is_sample = ["split", "sticky"].iter().any(|key| step.document.value["expect"].get(key).is_some());
            step.refuse("login", is_sample, "`login` does not go with `split` or `sticky`")?;
        }
        if let Some(respond) = &keys.respond {
            let by_path = respond.delay.is_some() || respond.failures().is_some();
            let message = "a backend with `plainPaths` cannot be made slow or failing";
            step.refuse("respond", by_path && self.script.backends.iter().any(|backend| backend.plain_paths), message)?;
            if respond.shapes_body() {
                step.refuse("respond", by_path, "`bodyBytes` and `contentType` go with no other key of `respond`")?;
                let (body_bytes, content_type) = (respond.body_bytes, respond.content_type.clone());
                step.refuse("respond.bodyBytes", body_bytes > Some(LONGEST_BODY), "`bodyBytes` goes up to 16 MiB")?;
                let is_valid = content_type.as_ref().is_none_or(|name| HeaderValue::try_from(name).is_ok());
                step.refuse("respond.contentType", !is_valid, "HTTP does not allow this header's value")?;
                request.body_limit += body_bytes.unwrap_or_default();
                request.headers.push(Steering { body_bytes, content_type, ..Steering::default() }.header());
            }
        }
        let address = |text: &String| text.parse().map_err(|_| format!("`{text}` is not an IP address"));
        request.proxy_protocol = step.at("proxyProtocol", keys.proxy_protocol.as_ref().map(address).transpose())?;
        for (key, is_given) in [("tlsVersion", keys.tls_version.is_some()), ("alpn", keys.alpn.is_some())] {
            step.refuse(key, is_given && request.tls.is_none(), &format!("`{key}` needs a request over TLS"))?;
        }
        if let Some(tls) = &mut request.tls {
            let version = keys.tls_version.as_ref().map(|text| tls_version(text.0.clone()));
            tls.version = step.at("tlsVersion", version.transpose())?;
            tls.alpn = keys.alpn.as_ref().map(|names| names.0.clone());
            let is_misfit = tls.alpn.iter().flatten().any(|name| !(1..=255).contains(&name.len()));
            step.refuse("alpn", is_misfit, "a protocol's name has from 1 to 255 bytes")?;
        }
        Ok(())
    }
}

impl Script {
    /// Whether it asks more of its backends than upstream's echo-basic can do.
    pub fn needs_stubs(&self) -> bool {
        let backends = self.backends.iter().any(|backend| {
            backend.plain_paths
                || backend.behavior != Behavior::default()
                || backend.ports.iter().any(|port| port.protocol == Protocol::Udp)
        });
        backends
            || self.steps.iter().any(|step| match &step.action {
                Action::Configure { .. } => true,
                Action::Send(sent) => match &sent.request.exchange {
                    Exchange::WebSocket { .. } | Exchange::Udp => true,
                    // With no body, only a stand-in server says who it is.
                    Exchange::Http { method, .. } if method == "HEAD" => sent.expect.needs_echo(),
                    _ => sent.respond.shapes_body(),
                },
                _ => false,
            })
    }
}
