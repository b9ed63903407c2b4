//! echo-basic's HTTP mode: the echo itself, and the paths and parameters that make it slow or failing.

use std::collections::BTreeMap;
use std::io;

use http::header::{CONTENT_TYPE, COOKIE, HOST, LOCATION, TRANSFER_ENCODING, X_CONTENT_TYPE_OPTIONS};
use http::request::Parts;
use http::{HeaderName, Version};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Serializer, Value, json};

use crate::model::backend::Protocol;
use crate::runtime::stubs::ext_auth;
use crate::runtime::stubs::replica::Visit;
use crate::runtime::stubs::web::{
    StubResponse, add_headers, host, json_answer, lossy, name_backend, parameter, target, text,
};

/// An error ends the connection with no answer.
pub async fn answer(visit: &Visit, request: &Parts) -> io::Result<StubResponse> {
    if visit.protocol == Protocol::H2c {
        let is_http2 = request.version == Version::HTTP_2;
        return Ok(if is_http2 { delayed_echo(visit, request).await } else { text(400, "Expected h2c request") });
    }
    let path = request.uri.path().replace("//", "/");
    Ok(match canonical(&path).as_str() {
        other if other != path => redirect(other, request),
        "/health" => text(200, "OK"),
        "/ws" => text(400, "not websocket protocol"),
        path if path.starts_with("/status/") => {
            let code = target(request).strip_prefix("/status/").filter(|code| code.len() == 3);
            text(code.and_then(|code| code.parse().ok()).unwrap_or(400), "")
        }
        path if path.starts_with("/retry/") => retry(visit, request).await?,
        _ => delayed_echo(visit, request).await,
    })
}

/// The path as Go's router cleans it. The router redirects any other spelling to this one.
fn canonical(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => {
                segments.pop();
            }
            segment => segments.push(segment),
        }
    }
    if path.ends_with('/') || segments == ["status"] || segments == ["retry"] {
        segments.push("");
    }
    format!("/{}", segments.join("/"))
}

fn redirect(path: &str, request: &Parts) -> StubResponse {
    let location = request.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    let mut answer = text(307, "");
    if let Ok(location) = location.parse() {
        answer.headers_mut().insert(LOCATION, location);
    }
    answer
}

async fn retry(visit: &Visit, request: &Parts) -> io::Result<StubResponse> {
    let Some(id) = parameter(request, "uuid") else { return Ok(text(400, "uuid is required")) };
    let Some(wanted) = parameter(request, "succeedAfter").and_then(|count| count.parse().ok()) else {
        return Ok(text(400, "succeedAfter is required"));
    };
    let fails = {
        let mut state = visit.replica.state();
        let failures = state.failures.entry(id).or_default();
        let fails = *failures < wanted;
        if fails {
            *failures += 1;
        }
        fails
    };
    if !fails {
        return Ok(delayed_echo(visit, request).await);
    }
    if let Err(error) = delay(request, "delayRetry").await {
        return Ok(failure(&error));
    }
    match parameter(request, "responseCode").and_then(|code| code.parse().ok()) {
        Some(code) => Ok(text(code, "")),
        None if request.version == Version::HTTP_2 => Ok(failure("response writer does not support hijacking")),
        None => Err(io::ErrorKind::ConnectionReset.into()),
    }
}

async fn delayed_echo(visit: &Visit, request: &Parts) -> StubResponse {
    log(visit, request);
    if let Err(error) = delay(request, "delay").await {
        return failure(&error);
    }
    echo(visit, request, 0)
}

pub fn log(visit: &Visit, request: &Parts) {
    let line = format!("Echoing back request made to {} to client ({})", target(request), visit.client);
    visit.replica.print(line, &request.headers);
}

/// Who answers, and the request as it arrived.
pub fn describe(visit: &Visit, request: &Parts) -> Value {
    let replica = &visit.replica;
    let mut facts = json!({
        "path": target(request), "host": host(request), "method": request.method.as_str(),
        "proto": format!("{:?}", request.version), "headers": received_headers(request),
        "httpPort": Protocol::Http.target_port().to_string(),
        "namespace": replica.namespace, "ingress": "", "service": replica.service, "pod": replica.pod,
    });
    if let Some(tls) = &visit.tls {
        facts["tls"] = json!({"version": format!("TLSv{}", tls.version), "serverName": tls.server_name});
        if !tls.alpn.is_empty() {
            facts["tls"]["negotiatedProtocol"] = tls.alpn.as_str().into();
        }
        facts["tls"]["cipherSuite"] = tls.cipher_suite.as_str().into();
    }
    facts
}

/// The echo, padded with spaces to `length` bytes.
pub fn echo(visit: &Visit, request: &Parts, length: usize) -> StubResponse {
    let facts = describe(visit, request);
    let mut body = indented(&facts);
    body += &" ".repeat(length.saturating_sub(body.len()));
    let mut answer = json_answer(200, body);
    name_backend(&mut answer, facts);
    // An authorizer may have a route of its own, whose answers must not change with the policy that calls it.
    if !visit.replica.plain_paths || ext_auth::is_check(request) {
        add_headers(&mut answer, &visit.replica.state().behavior.add_headers);
    }
    for (name, value) in asked_headers(request) {
        if let (Ok(name), Ok(value)) = (name.parse::<HeaderName>(), value.parse())
            && ![CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS].contains(&name)
        {
            answer.headers_mut().append(name, value);
        }
    }
    answer
}

/// The headers as Go shows them: capitalised, sorted, and without those that its server takes for itself.
fn received_headers(request: &Parts) -> BTreeMap<String, Vec<String>> {
    let names = request.headers.keys().filter(|name| ![HOST, TRANSFER_ENCODING].contains(name));
    let headers = names.map(|name| {
        let words = name.as_str().split_inclusive('-').map(|word| word[..1].to_ascii_uppercase() + &word[1..]);
        let values: Vec<String> = request.headers.get_all(name).iter().map(lossy).collect();
        let is_split_cookie = name == COOKIE && request.version == Version::HTTP_2;
        (words.collect(), if is_split_cookie { vec![values.join("; ")] } else { values })
    });
    headers.collect()
}

/// Reads `X-Echo-Set-Header: a:b,c:d`.
fn asked_headers(request: &Parts) -> BTreeMap<String, String> {
    let mut headers = BTreeMap::<String, String>::new();
    for list in request.headers.get_all("x-echo-set-header").iter().map(lossy) {
        for pair in list.split(',').map(str::trim) {
            let (name, value) = pair.split_once(':').unwrap_or((pair, ""));
            let entry = headers.entry(name.into());
            entry.and_modify(|values| *values += &format!(",{}", value.trim())).or_insert(value.into());
        }
    }
    headers
}

/// JSON to the byte as Go writes it, so that a match on the body means the same on every provider.
fn indented(value: &Value) -> String {
    let mut bytes = Vec::new();
    // Writing a `Value` to memory cannot fail.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b" ")));
    String::from_utf8_lossy(&bytes).replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e")
}

async fn delay(request: &Parts, name: &str) -> Result<(), String> {
    if let Some(text) = parameter(request, name) {
        let duration = humantime::parse_duration(&text).map_err(|_| format!("time: invalid duration {text:?}"))?;
        tokio::time::sleep(duration).await;
    }
    Ok(())
}

fn failure(message: &str) -> StubResponse {
    json_answer(500, json!({"message": message}).to_string())
}
