//! Reads what a step that sends traffic expects.

use std::collections::HashSet;
use std::sync::Arc;

use super::keys;
use super::objects::Inventory;
use super::scope::{Scope, Written};
use super::stand_ins::tls_version;
use crate::model::error::Result;
use crate::model::message::GRPC_CODES;
use crate::model::message::{Exchange, Request};
use crate::model::yaml;
use crate::scenario::declared::{BackendRef, Holder};
use crate::scenario::format::{Answer, Took};
use crate::scenario::judge::{Expect, MirrorCheck, Split};
use crate::scenario::matcher::Matcher;
use crate::scenario::model::Script;

const ANY: [&str; 4] = ["backend", "refused", "split", "sticky"];
const CALLS: [&str; 5] = ["headers", "received", "mirroredTo", "notMirroredTo", "took"];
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

/// The declared backends, then the Services that the scenario applies for servers of its own.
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
        let mut answer: Answer = step.expectation()?;
        refuse_misfits(step, request, &answer)?;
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
        let split = answer.split.map(|weights| {
            weights
                .keys()
                .try_for_each(|name| step.at(&format!("expect.split.{name}"), self.backend(name)).map(drop))?;
            step.at("expect.split", Split::new(weights.into_iter().collect()))
        });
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

    fn backend(&self, name: &str) -> Result<&BackendRef, String> {
        let hint = || match &*self.backends {
            [] => "declare it under `backends`".into(),
            all => yaml::suggest(name, all.iter().map(|backend| backend.name.as_str())),
        };
        self.backends
            .iter()
            .find(|backend| backend.name == name)
            .ok_or_else(|| format!("unknown backend `{name}`; {}", hint()))
    }

    fn check_backend_names(&self, matcher: &Matcher) -> Result<(), String> {
        match matcher {
            Matcher::Equals(name) => self.backend(name).map(drop),
            Matcher::OneOf(all) | Matcher::All(all) => all.iter().try_for_each(|one| self.check_backend_names(one)),
            _ => Ok(()),
        }
    }

    /// Stickiness shows only among several servers, and each server counts failed tries by itself.
    fn check_servers(&self, step: &Written, answer: &Answer) -> Result<(), String> {
        let possible = || {
            self.backends
                .iter()
                .filter(|one| answer.backend.as_ref().is_none_or(|wanted| wanted.holds(Some(&one.name))))
        };
        if answer.sticky.is_some() && matches!(&*self.backends, [] | [BackendRef { replicas: 1, .. }]) {
            return Err("with one server, every request sticks; give the backend `replicas: 2` or more".into());
        }
        let fails = step.keys.respond.as_ref().is_some_and(|respond| respond.fail_first.is_some());
        if fails && possible().next().is_some() && possible().all(|backend| backend.replicas > 1) {
            return Err("each replica counts failed tries by itself, so `failFirst` needs a backend with one".into());
        }
        Ok(())
    }

    fn mirrors(&self, step: &Written, answer: &Answer) -> Result<Vec<MirrorCheck>> {
        let answers = |name: &str| matches!(&answer.backend, Some(Matcher::Equals(backend)) if backend == name);
        let mut mirrors: Vec<MirrorCheck> = Vec::new();
        let wanted = answer.mirrored_to.iter().flat_map(|names| &names.0).map(|name| ("expect.mirroredTo", name, true));
        for (path, name, wanted) in
            wanted.chain(answer.not_mirrored_to.0.iter().map(|name| ("expect.notMirroredTo", name, false)))
        {
            let backend = step.at(path, self.backend(name))?.clone();
            step.refuse(path, backend.replicas == 0, "a copy can be seen only at a backend declared under `backends`")?;
            step.refuse(path, answers(name), "the backend that answers cannot be told from a mirror")?;
            step.refuse(path, mirrors.iter().any(|other| other.backend == backend), &format!("{name} is named twice"))?;
            mirrors.push(MirrorCheck { backend, wanted });
        }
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

/// Refuses keys that do not go with the request, or with each other.
fn refuse_misfits(step: &Written, request: &Request, answer: &Answer) -> Result<()> {
    let (verb, allowed) = (step.verb, keys_of(step.verb));
    let written = &step.document.value["expect"];
    let refuse = |key: &str, wrong, message: &str| {
        step.refuse(&format!("expect.{key}"), wrong && written.get(key).is_some(), message)
    };
    let head = matches!(&request.exchange, Exchange::Http { method, .. } if method == "HEAD");
    for key in keys(written) {
        refuse(
            key,
            !allowed.contains(&key),
            &format!("`{key}` does not go with `{verb}`, which can expect {}", allowed.join(", ")),
        )?;
        refuse(key, answer.refused == Some(true) && key != "refused", &format!("a refused connection has no `{key}`"))?;
        let from_body = ["body", "attempts"].contains(&key);
        refuse(
            key,
            head && from_body,
            &format!("`{key}` is read from the body, which the reply to HEAD does not have"),
        )?;
        let sampled = ["split", "sticky"].into_iter().find(|other| *other != key && written.get(other).is_some());
        let clashes = ["split", "sticky", "attempts", "mirroredTo", "notMirroredTo"].contains(&key);
        refuse(
            key,
            clashes && sampled.is_some(),
            &format!("`{key}` and `{}` each need a step of their own", sampled.unwrap_or_default()),
        )?;
    }
    for key in TLS {
        refuse(key, request.tls.is_none(), &format!("`{key}` needs a request over TLS"))?;
    }
    refuse(
        "received",
        verb == "tls" && keys(&written["received"]).any(|key| key != "sni"),
        "with `tls`, a backend receives only `sni`",
    )?;
    let fails = step.keys.respond.as_ref().is_some_and(|respond| respond.failures().is_some());
    refuse("attempts", !fails, "`attempts` needs `respond: {failFirst: N}`, or there is nothing to retry")?;
    if let Some(Took { min, max }) = answer.took {
        let (min, max) = (min.map(|time| time.0).unwrap_or_default(), max.map(|time| time.0));
        refuse(
            "took",
            max.map_or(min.is_zero(), |max| max <= min),
            "`took` needs a `min` above zero, or a `max` above `min`",
        )?;
    }
    let names = answer.headers.keys().map(|name| ("headers", name));
    for (key, name) in
        names.chain(answer.received.iter().flat_map(|received| received.headers.keys()).map(|name| ("received", name)))
    {
        refuse(key, http::HeaderName::try_from(name).is_err(), &format!("`{name}` is not a header's name"))?;
    }
    step.refuse("session", step.keys.session.is_some() && answer.sticky.is_none(), "`session` needs `expect.sticky`")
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
    let found = GRPC_CODES
        .iter()
        .enumerate()
        .find(|(number, code)| letters(code) == letters(&text) || number.to_string() == text);
    found
        .map(|(_, code)| (*code).into())
        .ok_or_else(|| format!("unknown gRPC code `{text}`; {}", yaml::suggest(&text, GRPC_CODES)))
}
