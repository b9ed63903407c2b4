//! Reads the keys that configure gatelab's stand-in servers, and the options of a request, such as `token` and `alpn`.

use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue};
use serde_json::Value;

use super::scope::{Scope, Written};
use crate::model::backend::{Behavior, Protocol, Steering};
use crate::model::credentials;
use crate::model::error::Result;
use crate::model::message::{Exchange, Request, TlsVersion};
use crate::model::yaml;
use crate::scenario::declared::Backend;
use crate::scenario::format;
use crate::scenario::model::{Action, Script};

const LONGEST_BODY: usize = 16 << 20;

pub fn behavior(written: &format::Behavior) -> Result<Behavior, String> {
    let mut add_headers = Vec::new();
    for (name, value) in &written.add_headers {
        if HeaderName::try_from(name).is_err() || HeaderValue::try_from(&value.0).is_err() {
            return Err(format!("HTTP does not allow the name or value of the header `{name}`"));
        }
        add_headers.push((name.clone(), value.0.clone()));
    }
    let jwks_paths = written.jwks_paths.0.clone();
    let token_paths = written.token_paths.0.clone();
    for path in jwks_paths.iter().chain(&token_paths) {
        check_path(path)?;
    }
    Ok(Behavior { authorizer: written.authorizer, add_headers, jwks_paths, token_paths, health_checks: Vec::new() })
}

fn check_path(path: &str) -> Result<(), String> {
    if !path.starts_with('/') || path.contains('#') || path.parse::<PathAndQuery>().is_err() {
        return Err(format!("`{path}` is not a path that starts with /"));
    }
    Ok(())
}

pub fn tls_version(text: String) -> Result<TlsVersion, String> {
    serde_json::from_value(Value::from(&*text)).map_err(|_| format!("`{text}` is not a TLS version: 1.2 or 1.3"))
}

impl Scope<'_> {
    pub fn configure(&self, step: &Written, name: &str) -> Result<Action> {
        let declared = &self.script.backends;
        let Some(backend) = declared.iter().find(|backend| backend.id.name == name) else {
            let hint = yaml::suggest(name, declared.iter().map(|backend| backend.id.name.as_str()));
            return Err(step.document.error("configure", format!("unknown backend `{name}`; {hint}")));
        };
        let Some(written) = &step.keys.behavior else {
            return Err(step.document.error("configure", "`configure` needs `behavior`"));
        };
        Ok(Action::Configure { backend: backend.id.clone(), behavior: step.at("behavior", behavior(written))? })
    }

    /// Checks the step's `token`, `login`, `respond`, `proxyProtocol` and TLS keys, and adds them to the request.
    pub fn add_options(&self, step: &Written, request: &mut Request) -> Result<()> {
        let keys = &step.keys;
        if let Some(token) = &keys.token {
            add_token(step, token, request)?;
        }
        if let Some(login) = &keys.login {
            self.check_login(step, login)?;
        }
        if let Some(respond) = &keys.respond {
            self.add_steering(step, respond, request)?;
        }
        if let Some(text) = &keys.proxy_protocol {
            let address = text.parse().map_err(|_| format!("`{text}` is not an IP address"));
            request.proxy_protocol = Some(step.at("proxyProtocol", address)?);
        }
        add_tls_options(step, request)
    }

    fn check_login(&self, step: &Written, login: &format::Login) -> Result<()> {
        if let Some(path) = &login.path {
            step.at("login.path", check_path(path))?;
        }
        let has_token_endpoint = self.script.backends.iter().any(|backend| !backend.behavior.token_paths.is_empty());
        let message = "`login` needs a backend that is declared with `behavior: {tokenPaths: [...]}`";
        step.refuse("login", !has_token_endpoint, message)?;
        let is_sample = ["split", "sticky"].iter().any(|key| step.document.value["expect"].get(key).is_some());
        step.refuse("login", is_sample, "`login` does not go with `split` or `sticky`")
    }

    /// Adds the header that tells a stand-in server the size and Content-Type of its response.
    fn add_steering(&self, step: &Written, respond: &format::Respond, request: &mut Request) -> Result<()> {
        let is_slow_or_failing = respond.delay.is_some() || respond.failures().is_some();
        let has_plain_paths = self.script.backends.iter().any(|backend| backend.plain_paths);
        let message = "a backend with `plainPaths` cannot be made slow or failing";
        step.refuse("respond", is_slow_or_failing && has_plain_paths, message)?;
        if !respond.shapes_body() {
            return Ok(());
        }
        step.refuse("respond", is_slow_or_failing, "`bodyBytes` and `contentType` go with no other key of `respond`")?;
        let body_bytes = respond.body_bytes;
        step.refuse("respond.bodyBytes", body_bytes > Some(LONGEST_BODY), "`bodyBytes` goes up to 16 MiB")?;
        let content_type = respond.content_type.clone();
        let is_valid = content_type.as_ref().is_none_or(|name| HeaderValue::try_from(name).is_ok());
        step.refuse("respond.contentType", !is_valid, "HTTP does not allow this header's value")?;
        request.body_limit += body_bytes.unwrap_or_default();
        request.headers.push(Steering { body_bytes, content_type, ..Steering::default() }.header());
        Ok(())
    }
}

fn add_token(step: &Written, token: &format::Token, request: &mut Request) -> Result<()> {
    let signed = credentials::token(&token.claims.clone().into(), !token.forged);
    let (name, value) = match &token.header {
        Some(name) => (name.clone(), signed),
        None => ("Authorization".to_owned(), format!("Bearer {signed}")),
    };
    step.refuse("token.header", HeaderName::try_from(&name).is_err(), "HTTP does not allow this header's name")?;
    let is_taken = request.headers.iter().any(|(other, _)| other.eq_ignore_ascii_case(&name));
    step.refuse("token", is_taken, &format!("the token goes in {name}, which `headers` has too"))?;
    request.headers.push((name, value));
    Ok(())
}

fn add_tls_options(step: &Written, request: &mut Request) -> Result<()> {
    let keys = &step.keys;
    let Some(tls) = &mut request.tls else {
        step.refuse("tlsVersion", keys.tls_version.is_some(), "`tlsVersion` needs a request over TLS")?;
        return step.refuse("alpn", keys.alpn.is_some(), "`alpn` needs a request over TLS");
    };
    if let Some(version) = &keys.tls_version {
        tls.version = Some(step.at("tlsVersion", tls_version(version.0.clone()))?);
    }
    tls.alpn = keys.alpn.as_ref().map(|names| names.0.clone());
    let has_bad_length = tls.alpn.iter().flatten().any(|name| !(1..=255).contains(&name.len()));
    step.refuse("alpn", has_bad_length, "a protocol's name has from 1 to 255 bytes")
}

impl Script {
    /// Whether the scenario needs gatelab's stand-in servers, because upstream's echo-basic cannot do what it asks.
    pub fn needs_stubs(&self) -> bool {
        self.backends.iter().any(backend_needs_stubs) || self.steps.iter().any(|step| action_needs_stubs(&step.action))
    }
}

fn backend_needs_stubs(backend: &Backend) -> bool {
    backend.plain_paths
        || backend.behavior != Behavior::default()
        || backend.ports.iter().any(|port| port.protocol == Protocol::Udp)
}

fn action_needs_stubs(action: &Action) -> bool {
    match action {
        Action::Configure { .. } => true,
        Action::Send(sent) => match &sent.request.exchange {
            Exchange::WebSocket { .. } | Exchange::Udp => true,
            // echo-basic identifies itself in the body, which a response to HEAD does not have.
            Exchange::Http { method, .. } if method == "HEAD" => sent.expect.needs_echo(),
            _ => sent.respond.shapes_body(),
        },
        _ => false,
    }
}
