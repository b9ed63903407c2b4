//! Turns a probe and its answer into a step that expects the same again.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::{CLIENT, Keys};
use crate::analysis::case::{Check, ClientCertificate, Expected, Sending, Source, VARIES};
use crate::analysis::envoy_gateway::edit::merged;
use crate::analysis::probes::Probe;
use crate::analysis::snapshot::{Answer, MaskedAnswer, MaskedReply, Status, Verdict, judge};
use crate::model::k8s::reference::is_backend;
use crate::model::message::Exchange;

/// In requests a second. A limit that fills faster would let one more through on a slow machine.
const FASTEST_REFILL: f64 = 0.1;

/// `None` where there was no answer that a scenario could expect.
pub fn step(probe: &Probe, answer: &Answer, backends: &Keys) -> Option<Value> {
    if !matches!(probe.case.sending, Sending::Stable | Sending::Once) {
        return None;
    }
    let mut step = request(probe)?;
    step["expect"] = expectation(probe, answer, backends).filter(|expect| !expect.is_empty())?.into();
    Some(step)
}

/// The requests that a limit allows, and the first that it refuses, if it held and fills up slowly enough.
pub fn burst(probe: &Probe, answer: &Answer) -> Option<Vec<Value>> {
    let allowed = probe.checks.iter().find_map(|check| match *check {
        Check::Limit { allowed, per_second } if per_second < FASTEST_REFILL => Some(allowed),
        _ => None,
    })?;
    let step = request(probe).filter(|step| step.get("http").is_some() && judge(probe, answer) == Verdict::AsAsked)?;
    let status = |is_served: bool| match answer.replies.iter().find(|it| it.backend.is_some() == is_served)?.status {
        Status::Http(status) => Some(status),
        _ => None,
    };
    let with =
        |requests: usize, status: u16| merged(&step, json!({"requests": requests, "expect": {"status": status}}));
    Some(status(true).and_then(|status| with(allowed, status)).into_iter().chain(with(1, status(false)?)).collect())
}

/// A step without its expectation, or `None` for a request that no step can send.
fn request(probe: &Probe) -> Option<Value> {
    if probe.case.body_bytes > 0 || probe.case.certificate == ClientCertificate::Untrusted {
        return None;
    }
    let request = &probe.case.full_request();
    let address = format!("{}:{}", request.host, request.port);
    let mut step = match &request.exchange {
        Exchange::Http { .. } => json!({"http": request.to_string()}),
        Exchange::Grpc { method } => json!({"grpc": format!("{address}/{method}")}),
        Exchange::Tls => json!({"tls": address}),
        Exchange::Tcp => json!({"tcp": address}),
        Exchange::Udp => json!({"udp": address}),
        Exchange::WebSocket { .. } => json!({"websocket": request.to_string()}),
    };
    step["via"] = format!("{}/{}", probe.case.gateway.namespace, probe.case.gateway.name).into();
    if !request.headers.is_empty() {
        step["headers"] = request.headers.iter().cloned().collect();
    }
    if probe.case.certificate == ClientCertificate::Trusted {
        step["clientCertificate"] = CLIENT.into();
    }
    let tls = request.tls.clone().unwrap_or_default();
    let login = probe.case.login.as_ref().map(|login| json!({"claims": login.claims, "path": login.path}));
    let keys =
        json!({"login": login, "proxyProtocol": request.proxy_protocol, "tlsVersion": tls.version, "alpn": tls.alpn});
    merged(&step, keys)
}

fn expectation(probe: &Probe, answer: &Answer, backends: &Keys) -> Option<Map<String, Value>> {
    let verdict = judge(probe, answer);
    let answer = &MaskedAnswer::new(probe, answer);
    if answer.replies.len() == 1 && answer.replies.iter().all(|reply| reply.status == Status::Refused) {
        return Some(Map::from_iter([("refused".into(), true.into())]));
    }
    let mut expect = Map::new();
    expect_status(probe, answer, &mut expect)?;
    expect_backends(probe, &verdict, backends, &mut expect);
    expect_received(probe, answer, &mut expect);
    expect_response(probe, answer, &mut expect);
    Some(expect)
}

/// Returns `None` if some reply is a failure that a scenario cannot expect.
fn expect_status(probe: &Probe, answer: &MaskedAnswer, expect: &mut Map<String, Value>) -> Option<()> {
    let mut statuses = BTreeSet::new();
    let mut codes = BTreeSet::new();
    for reply in &answer.replies {
        match &reply.status {
            Status::Http(status) => {
                statuses.insert(*status);
            }
            Status::Grpc(code) => {
                codes.insert(code);
            }
            Status::Connected => {}
            _ => return None,
        }
    }
    if matches!(probe.case.request.exchange, Exchange::Http { .. } | Exchange::WebSocket { .. }) {
        expect.extend(one_of(statuses).map(|statuses| ("status".into(), statuses)));
    } else if statuses.is_empty() {
        expect.extend(one_of(codes).map(|codes| ("code".into(), codes)));
    }
    Some(())
}

fn expect_backends(probe: &Probe, verdict: &Verdict, backends: &Keys, expect: &mut Map<String, Value>) {
    let mut weights: BTreeMap<&str, u64> = BTreeMap::new();
    for target in probe.expected.targets() {
        *weights.entry(backends.0.get(&target.key).map_or("", String::as_str)).or_default() += target.weight;
    }
    // To tell a share below one in twenty from none takes minutes of requests.
    let is_sampled = weights.len() > 1
        && weights.values().all(|weight| weight * 20 >= weights.values().sum())
        && probe.purpose.is_none()
        && probe.case.login.is_none();
    match (verdict, &probe.expected) {
        (Verdict::AsAsked, Expected::Backends { pinned: false, .. }) if is_sampled => {
            expect.insert("split".into(), json!(weights));
        }
        (Verdict::AsAsked | Verdict::Unreached(_), Expected::Backends { .. }) => {
            expect.extend(one_of(weights.into_keys()).map(|names| ("backend".into(), names)));
        }
        _ => {}
    }
}

/// Expects what the backend received.
fn expect_received(probe: &Probe, answer: &MaskedAnswer, expect: &mut Map<String, Value>) {
    let mut received = Map::new();
    received.extend(common(answer, |reply| reply.path.as_ref()).map(|path| ("path".into(), path.as_str().into())));
    // A scenario has a Service in a Backend's place, so a host that is rewritten to the Backend's is another.
    let has_backend = probe.rule.targets.iter().any(|target| is_backend(&target.key));
    let host = common(answer, |reply| reply.host.as_ref())
        .filter(|host| !has_backend || **host == probe.case.request.authority());
    received.extend(host.map(|host| ("host".into(), host.as_str().into())));
    if !received.is_empty() && answer.backend().is_some() {
        let headers = headers(answer, &probe.rule.mask.received, |reply| &reply.received);
        if !headers.is_empty() {
            received.insert("headers".into(), headers.into());
        }
        expect.insert("received".into(), received.into());
    }
}

/// Expects the response's headers and body.
fn expect_response(probe: &Probe, answer: &MaskedAnswer, expect: &mut Map<String, Value>) {
    let mut headers = headers(answer, &probe.rule.mask.response, |reply| &reply.headers);
    if let Some(location) = common(answer, |reply| reply.location.as_ref()) {
        headers.insert("location".into(), matcher(location));
    }
    if !headers.is_empty() {
        expect.insert("headers".into(), headers.into());
    }
    let has_body = matches!(&probe.case.request.exchange, Exchange::Http { method, .. } if method != "HEAD");
    if has_body
        && let Some(body) = common(answer, |reply| reply.body.as_ref())
        && body != VARIES
    {
        expect.insert("body".into(), body.as_str().into());
    }
}

fn one_of<T: serde::Serialize>(values: impl IntoIterator<Item = T>) -> Option<Value> {
    match values.into_iter().collect::<Vec<T>>().as_slice() {
        [] => None,
        [only] => Some(json!(only)),
        several => Some(json!({"oneOf": several})),
    }
}

/// What every reply agrees on.
fn common<'a, T: PartialEq>(answer: &'a MaskedAnswer, part: impl Fn(&'a MaskedReply) -> Option<T>) -> Option<T> {
    let first = part(answer.replies.first()?)?;
    answer.replies.iter().all(|reply| part(reply).as_ref() == Some(&first)).then_some(first)
}

fn matcher(value: &str) -> Value {
    match value.split_once(VARIES) {
        None => value.into(),
        Some(("", _)) => json!({"absent": false}),
        Some((fixed, _)) => json!({"contains": fixed}),
    }
}

fn headers(
    answer: &MaskedAnswer,
    masked: &BTreeMap<String, Source>,
    of: fn(&MaskedReply) -> &BTreeMap<String, String>,
) -> Map<String, Value> {
    let expect = |(name, source): (&String, &Source)| match common(answer, |reply| Some(of(reply).get(name)))? {
        Some(value) => Some((name.clone(), matcher(value))),
        None => matches!(source, Source::Removed).then(|| (name.clone(), json!({"absent": true}))),
    };
    masked.iter().filter_map(expect).collect()
}
