//! ClientTrafficPolicy's ways of learning a client's address.

use serde_json::json;

use crate::analysis::case::{Case, Check};
use crate::analysis::envoy_gateway::caller::{AddressSource, Caller, SOME_ADDRESS};
use crate::analysis::envoy_gateway::edit::Edit;
use crate::analysis::envoy_gateway::feature::{Feature, Responses};
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials, WHOLE};
use crate::model::k8s::Object;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::Policy;

pub const PROXY_PROTOCOL_TERM: Term =
    Term::untried("the PROXY protocol", &["ProxyProtocol"], &["proxyProtocol", "enableProxyProtocol"]);

pub const DETECTION_TERM: Term =
    Term::untried("the client's address", &["original_ip", "xff_", "use_remote_address"], &["clientIPDetection"]);

pub struct Detection;

impl Feature for Detection {
    fn unsteady_headers(&self) -> &'static [&'static str] {
        &["x-envoy-external-address"]
    }

    fn adapt(&self, policy: &mut Edit) {
        let why = "the loopback is added, since the probes come from there as from a trusted proxy";
        policy.replace("spec.clientIPDetection.xForwardedFor.trustedCIDRs", why, |ranges| {
            let mut ranges = ranges.as_array()?.clone();
            ranges.extend([json!("127.0.0.1/32"), json!("::1/128")]);
            Some(ranges.into())
        });
    }

    fn responses(&self, _: &Setting<'_>) -> Responses {
        Responses::with_details(&["ip_detection"])
    }

    fn admit(&self, setting: &Setting<'_>, context: &Context<'_>, _: &Caller, case: &mut Case) -> bool {
        let header = &setting.value["customHeader"];
        if header["failClosed"] == true && context.is_http() {
            *case = case.clone().with_header(header.text("/name"), &SOME_ADDRESS.to_string());
        }
        true
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        if setting.value["customHeader"]["failClosed"] == true {
            let caller = Caller { address: None, ..context.caller.clone() };
            let (case, _) = context.admitted(&caller, Some(setting));
            trials.denied("no client address", Case { login: None, ..case }).shows(&["customHeader"]);
        }
        let address = context.caller.address.unwrap_or(SOME_ADDRESS);
        let is_free = context.caller.address.is_some() || context.security("authorization").is_null();
        if !is_free || matches!(context.address_source(), AddressSource::Connection) {
            return;
        }
        let case = context.case_of(&Caller { address: Some(address), ..context.caller.clone() });
        // A range of trusted proxies may hold the address, which is then passed over.
        let trial = trials.served("a client behind a proxy", case).check([Check::Client(address).hoped()]);
        trial.shows(&["customHeader", "xForwardedFor.numTrustedHops", "xForwardedFor.trustedCIDRs"]);
        if setting.value["xForwardedFor"]["disableXForwardedForAppend"] == true && context.is_proxied() {
            trials
                .checked("X-Forwarded-For is left alone", context.case().with_header("x-forwarded-for", "gatelab"))
                .check([
                    Check::fact("answered by", "a backend").hoped(),
                    Check::received("x-forwarded-for", "gatelab").hoped(),
                ])
                .shows(&["xForwardedFor.disableXForwardedForAppend"]);
        }
    }
}

/// Whether a setting is in the user's own policy. gatelab adds an optional PROXY protocol header to others.
fn is_written_by_user(setting: &Setting<'_>, context: &Context<'_>) -> bool {
    let written = context.manifests.get(&key_of(setting.policy));
    written.is_some_and(|policy| Policy(&policy.value).setting(setting.key).is_object())
}

/// Whether every connection has to begin with a PROXY protocol header.
fn is_required(setting: &Setting<'_>) -> bool {
    *setting.value == true || (setting.value.is_object() && setting.value["optional"] != true)
}

pub struct ProxyProtocol;

impl Feature for ProxyProtocol {
    fn admit(&self, setting: &Setting<'_>, _: &Context<'_>, _: &Caller, case: &mut Case) -> bool {
        if is_required(setting) {
            case.request.proxy_protocol = Some(SOME_ADDRESS);
        }
        true
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let mut case = context.case();
        if is_required(setting) {
            case.request.proxy_protocol = None;
            trials.denied("no PROXY protocol header", Case { login: None, ..case }).shows(WHOLE);
        } else if setting.value.is_object() && is_written_by_user(setting, context) {
            case.request.proxy_protocol.get_or_insert(SOME_ADDRESS);
            trials.served("with a PROXY protocol header", case).shows(WHOLE);
        }
    }
}
