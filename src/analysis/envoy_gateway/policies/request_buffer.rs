//! BackendTrafficPolicy `requestBuffer` and `httpUpgrade`, which get in each other's way.

use serde_json::Value;

use crate::analysis::case::{Case, Check, Sending};
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::analysis::routing::matches::RequestPart;
use crate::model::backend::{BODY_BYTES_HEADER, Protocol};
use crate::model::k8s::Object;
use crate::model::message::Exchange;

pub const TERM: Term = Term::untried("a buffer limit", &["buffer"], &["connection", "requestBuffer"]);

/// The largest body that is quick to send.
pub(super) const LARGEST_BODY: usize = 32 << 20;

/// A Kubernetes quantity, in bytes.
pub fn bytes(quantity: &Value) -> Option<usize> {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), Into::into);
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power =
        ["", "k", "m", "g", "t"].iter().position(|known| *known == unit.trim_end_matches('i').to_lowercase())?;
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    Some((number.parse::<f64>().ok()? * base.powi(power as i32)) as usize)
}

/// The match's request as a WebSocket handshake, if it can be one.
pub fn websocket(context: &Context<'_>) -> Option<Case> {
    let mut case = context.case().sent(Sending::Once);
    let Exchange::Http { path, .. } = &case.request.exchange else { return None };
    case.request.exchange = Exchange::WebSocket { path: path.clone() };
    // An upgrade does not carry over to a backend that speaks only HTTP/2.
    let speaks_http1 = context.expected.targets().iter().all(|target| target.protocol != Some(Protocol::H2c));
    (context.is_proxied() && speaks_http1 && (context.reaches)(&case)).then_some(case)
}

/// The match's request with a method that has a body, if the rule takes one.
pub(super) fn with_a_method_for_a_body(context: &Context<'_>) -> Option<Case> {
    let methods = context.method().into_iter().filter(|method| ["PUT", "PATCH"].contains(method)).chain(["POST"]);
    methods.map(|method| context.case().with(RequestPart::Method, method)).find(context.reaches)
}

pub struct RequestBuffer;

impl Feature for RequestBuffer {
    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["payload_too_large"])
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        if context.traffic("httpUpgrade").is_null()
            && let Some(case) = websocket(context)
        {
            trials.checked("WebSocket", case);
        }
        if !context.is_proxied() {
            return;
        }
        let Some(case) = with_a_method_for_a_body(context) else { return };
        match bytes(&setting.value["limit"]) {
            Some(limit @ ..=LARGEST_BODY) => {
                let with_body = |body_bytes| Case { body_bytes, ..case.clone() }.sent(Sending::Once);
                trials
                    .served("a body at the limit", with_body(limit))
                    .check([Check::received(BODY_BYTES_HEADER, &limit.to_string())]);
                trials.denied("a body over the limit", with_body(limit + 1)).shows(&["limit"]);
            }
            Some(_) => trials.skip("a body at the limit", "it is over 32 MiB"),
            None => {}
        }
    }
}

pub struct Upgrades;

impl Feature for Upgrades {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let types: Vec<&str> = setting.value.items("").iter().map(|upgrade| upgrade.text("/type")).collect();
        let is_websocket = |name: &&str| name.eq_ignore_ascii_case("websocket");
        if let Some(case) = websocket(context) {
            trials.served_if(types.iter().any(is_websocket), "WebSocket", case);
        }
        for name in types.into_iter().filter(|name| !is_websocket(name)) {
            trials.skip(name, "gatelab sends no such upgrade");
        }
    }
}
