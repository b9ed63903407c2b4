//! Reads what a step that sends traffic expects.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::keys;
use super::objects::Inventory;
use super::scope::{Scope, Written};
use super::stand_ins::tls_version;
use crate::model::error::Result;
use crate::model::message::GRPC_CODES;
use crate::model::message::{Exchange, Request};
use crate::model::yaml;
use crate::scenario::declared::{BackendRef, Holder};
use crate::scenario::format::{ExpectedAnswer, Took};
use crate::scenario::judge::{Expect, MirrorCheck, Split};
use crate::scenario::matcher::Matcher;
use crate::scenario::model::Script;

/// The keys of `expect` that go with every verb.
const ANY: [&str; 4] = ["backend", "refused", "split", "sticky"];
/// The keys that go with both `http` and `grpc`.
const CALLS: [&str; 5] = ["headers", "received", "mirroredTo", "notMirroredTo", "took"];
/// The keys that need a request over TLS.
const TLS: [&str; 3] = ["certificateFrom", "tlsVersion", "alpn"];

fn keys_of(verb: &str) -> Vec<&'static str> {
    match verb {
        "http" => [&["status", "body", "attempts"][..], &ANY, &CALLS, &TLS].concat(),
        "grpc" => [&["code", "message"][..], &ANY, &CALLS, &TLS].concat(),
        "websocket" => [&["status", "headers", "received"][..], &ANY, &TLS].concat(),
        "tls" => [&["received"][..], &ANY, &TLS].concat(),
        _ => ANY.into(),
    }
}

/// The backends that a step can name: the declared ones, followed by the Services that the scenario applies itself.
pub fn backends(script: &Script, inventory: &Inventory<'_>) -> Arc<[BackendRef]> {
    let declared = script.backends.iter().map(|backend| &backend.id);
    let taken: HashSet<&String> = declared.clone().flat_map(|id| [&id.name, &id.service]).collect();
    let own = inventory.of_kind("Service").filter(|service| !taken.contains(&service.name)).map(|service| BackendRef {
        name: service.name.clone(),
        namespace: service.namespace.clone(),
        service: service.name.clone(),
        replicas: 0,
    });
    declared.cloned().chain(own).collect()
}

impl Scope<'_> {
    pub fn expect(&self, step: &Written, request: &Request) -> Result<Expect> {
        let mut answer: ExpectedAnswer = step.expectation()?;
        check_keys(step, request, &answer)?;
        let present = |key: &str, matcher: Option<Matcher>, spell: &dyn Fn(String) -> Result<String, String>| {
            step.at(&format!("expect.{key}"), matcher.map(|matcher| matcher.always_present(&spell)).transpose())
        };
        if let Some(received) = &mut answer.received {
            received.method = present("received.method", received.method.take(), &Ok)?;
            received.path = present("received.path", received.path.take(), &Ok)?;
            received.host = present("received.host", received.host.take(), &Ok)?;
            received.protocol = present("received.protocol", received.protocol.take(), &Ok)?;
        }
        if let Some(backend) = &answer.backend {
            step.at("expect.backend", self.check_backend_names(backend))?;
        }
        step.at("expect.sticky", self.check_servers(step, &answer))?;
        let mirrors = self.mirrors(step, &answer)?;
        let split = answer.split.map(|weights| self.split(step, weights));
        let holder = answer.certificate_from.map(|name| step.at("expect.certificateFrom", self.holder(&name)));
        Ok(Expect {
            split: split.transpose()?,
            sticky: answer.sticky,
            mirrors,
            attempts: present("attempts", answer.attempts, &|text| number(text, 1..=1000, "a number of attempts"))?,
            took: answer.took,
            refused: answer.refused == Some(true),
            status: present("status", answer.status, &|text| number(text, 100..=599, "an HTTP status"))?,
            code: present("code", answer.code, &grpc_code)?,
            message: answer.message,
            headers: answer.headers,
            body: present("body", answer.body, &Ok)?,
            backend: answer.backend,
            received: answer.received,
            tls_version: present("tlsVersion", answer.tls_version, &|text| Ok(tls_version(text)?.to_string()))?,
            alpn: answer.alpn,
            certificate_from: holder.transpose()?,
            backends: self.backends.clone(),
        })
    }

    fn split(&self, step: &Written, weights: IndexMap<String, f64>) -> Result<Split> {
        for name in weights.keys() {
            step.at(&format!("expect.split.{name}"), self.backend(name))?;
        }
        step.at("expect.split", Split::new(weights.into_iter().collect()))
    }

    fn backend(&self, name: &str) -> Result<&BackendRef, String> {
        if let Some(backend) = self.backends.iter().find(|backend| backend.name == name) {
            return Ok(backend);
        }
        let hint = match &*self.backends {
            [] => "declare it under `backends`".into(),
            all => yaml::suggest(name, all.iter().map(|backend| backend.name.as_str())),
        };
        Err(format!("unknown backend `{name}`; {hint}"))
    }

    fn check_backend_names(&self, matcher: &Matcher) -> Result<(), String> {
        match matcher {
            Matcher::Equals(name) => self.backend(name).map(drop),
            Matcher::OneOf(all) | Matcher::All(all) => all.iter().try_for_each(|one| self.check_backend_names(one)),
            _ => Ok(()),
        }
    }

    /// Session affinity can only be observed with several replicas, while `failFirst` only works with a single one.
    fn check_servers(&self, step: &Written, answer: &ExpectedAnswer) -> Result<(), String> {
        if answer.sticky.is_some() && matches!(&*self.backends, [] | [BackendRef { replicas: 1, .. }]) {
            return Err("with one server, every request sticks; give the backend `replicas: 2` or more".into());
        }
        let fails = step.keys.respond.as_ref().is_some_and(|respond| respond.fail_first.is_some());
        let may_answer =
            |backend: &&BackendRef| answer.backend.as_ref().is_none_or(|wanted| wanted.holds(Some(&backend.name)));
        let fewest_replicas = self.backends.iter().filter(may_answer).map(|backend| backend.replicas).min();
        if fails && fewest_replicas.is_some_and(|replicas| replicas > 1) {
            return Err("each replica counts failed tries by itself, so `failFirst` needs a backend with one".into());
        }
        Ok(())
    }

    fn mirrors(&self, step: &Written, answer: &ExpectedAnswer) -> Result<Vec<MirrorCheck>> {
        let answers = |name: &str| matches!(&answer.backend, Some(Matcher::Equals(backend)) if backend == name);
        let mut mirrors: Vec<MirrorCheck> = Vec::new();
        let mirrored = answer.mirrored_to.iter().flat_map(|names| &names.0).map(|name| (name, true));
        let not_mirrored = answer.not_mirrored_to.0.iter().map(|name| (name, false));
        for (name, wanted) in mirrored.chain(not_mirrored) {
            let path = if wanted { "expect.mirroredTo" } else { "expect.notMirroredTo" };
            let backend = step.at(path, self.backend(name))?.clone();
            step.refuse(path, backend.replicas == 0, "a copy can be seen only at a backend declared under `backends`")?;
            step.refuse(path, answers(name), "the backend that answers cannot be told from a mirror")?;
            step.refuse(path, mirrors.iter().any(|other| other.backend == backend), &format!("{name} is named twice"))?;
            mirrors.push(MirrorCheck { backend, wanted });
        }
        // `mirroredTo: []` means that no backend gets a copy, apart from the one that answers.
        if answer.mirrored_to.as_ref().is_some_and(|names| names.0.is_empty()) {
            let others = self.script.backends.iter().filter(|backend| !answers(&backend.id.name));
            mirrors = others.map(|backend| MirrorCheck { backend: backend.id.clone(), wanted: false }).collect();
            let unclear = mirrors.is_empty() || mirrors.len() == self.script.backends.len();
            step.refuse("expect.mirroredTo", unclear, "name the backends that get no copy, with `notMirroredTo`")?;
        }
        Ok(mirrors)
    }

    fn holder(&self, name: &str) -> Result<Holder, String> {
        let backends = self
            .script
            .backends
            .iter()
            .filter(|backend| backend.uses_tls())
            .map(|one| Holder::Backend(one.id.name.clone()));
        let certificates = self.script.certificates.iter().map(|one| Holder::Certificate(one.name.clone()));
        let all: Vec<Holder> = backends.chain(certificates).collect();
        match all.iter().filter(|holder| holder.name() == name).collect::<Vec<_>>().as_slice() {
            [holder] => Ok((*holder).clone()),
            [] => Err(format!(
                "`{name}` is not a certificate or a backend with TLS; {}",
                yaml::suggest(name, all.iter().map(Holder::name))
            )),
            _ => Err(format!("`{name}` is both a backend and a certificate; rename one")),
        }
    }
}

/// Refuses keys of `expect` that do not go with the request, or with each other.
fn check_keys(step: &Written, request: &Request, answer: &ExpectedAnswer) -> Result<()> {
    let written = &step.document.value["expect"];
    for key in keys(written) {
        step.at(&format!("expect.{key}"), check_key(key, step, request, answer))?;
    }
    let refuse_if_written = |key: &str, wrong, message: &str| {
        step.refuse(&format!("expect.{key}"), wrong && written.get(key).is_some(), message)
    };
    for key in TLS {
        refuse_if_written(key, request.tls.is_none(), &format!("`{key}` needs a request over TLS"))?;
    }
    let is_more_than_sni = step.verb == "tls" && keys(&written["received"]).any(|key| key != "sni");
    refuse_if_written("received", is_more_than_sni, "with `tls`, a backend receives only `sni`")?;

    let fails = step.keys.respond.as_ref().is_some_and(|respond| respond.failures().is_some());
    refuse_if_written("attempts", !fails, "`attempts` needs `respond: {failFirst: N}`, or there is nothing to retry")?;

    if let Some(Took { min, max }) = answer.took {
        let min = min.map(|time| time.0).unwrap_or_default();
        let is_useless = max.map_or(min.is_zero(), |max| max.0 <= min);
        refuse_if_written("took", is_useless, "`took` needs a `min` above zero, or a `max` above `min`")?;
    }
    let response_headers = answer.headers.keys().map(|name| ("headers", name));
    let request_headers =
        answer.received.iter().flat_map(|received| received.headers.keys()).map(|name| ("received", name));
    for (key, name) in response_headers.chain(request_headers) {
        refuse_if_written(key, http::HeaderName::try_from(name).is_err(), &format!("`{name}` is not a header's name"))?;
    }
    step.refuse("session", step.keys.session.is_some() && answer.sticky.is_none(), "`session` needs `expect.sticky`")
}

fn check_key(key: &str, step: &Written, request: &Request, answer: &ExpectedAnswer) -> Result<(), String> {
    let allowed = keys_of(step.verb);
    if !allowed.contains(&key) {
        return Err(format!("`{key}` does not go with `{}`, which can expect {}", step.verb, allowed.join(", ")));
    }
    if answer.refused == Some(true) && key != "refused" {
        return Err(format!("a refused connection has no `{key}`"));
    }
    let is_head = matches!(&request.exchange, Exchange::Http { method, .. } if method == "HEAD");
    if is_head && ["body", "attempts"].contains(&key) {
        return Err(format!("`{key}` is read from the body, which the reply to HEAD does not have"));
    }
    if ["split", "sticky", "attempts", "mirroredTo", "notMirroredTo"].contains(&key) {
        for other in ["split", "sticky"] {
            if other != key && step.document.value["expect"].get(other).is_some() {
                return Err(format!("`{key}` and `{other}` each need a step of their own"));
            }
        }
    }
    Ok(())
}

fn number(text: String, range: std::ops::RangeInclusive<u32>, what: &str) -> Result<String, String> {
    match text.parse::<u32>() {
        Ok(number) if range.contains(&number) => Ok(number.to_string()),
        _ => Err(format!("`{text}` is not {what}")),
    }
}

/// Takes `DEADLINE_EXCEEDED`, Go's `DeadlineExceeded`, or the number.
fn grpc_code(text: String) -> Result<String, String> {
    let letters = |code: &str| code.replace('_', "").to_uppercase().replace("CANCELED", "CANCELLED");
    for (number, code) in GRPC_CODES.into_iter().enumerate() {
        if letters(code) == letters(&text) || number.to_string() == text {
            return Ok(code.into());
        }
    }
    Err(format!("unknown gRPC code `{text}`; {}", yaml::suggest(&text, GRPC_CODES)))
}
