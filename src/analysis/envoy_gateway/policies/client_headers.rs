//! ClientTrafficPolicy `headers`.

use serde_json::Value;

use super::header_modifiers::listener_header_trials;
use crate::analysis::case::{Case, Check, ClientCertificate, Mask, Want};
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::k8s::{Manifests, Object, field};

const REQUEST_ID: &str = "x-request-id";
const CLIENT_CERTIFICATE: &str = "x-forwarded-client-cert";

/// What the client puts into a header that the gateway may keep or replace.
const OWN: &str = "gatelab-own";

fn underscore_trial(action: &str, context: &Context<'_>, trials: &mut Trials) {
    let name = "x_gatelab";
    let case = context.case().with_header(name, "1");
    let purpose = "a header with an underscore";
    let trial = match action {
        "Allow" => trials.served(purpose, case).check([Check::received(name, "1")]),
        "DropHeader" => trials.served(purpose, case).check([Check::Received(name.into(), Want::Absent)]),
        _ => trials.denied(purpose, Case { login: None, ..case }),
    };
    trial.shows(&["withUnderscoresAction"]);
}

fn request_id_trial(headers: &Value, context: &Context<'_>, trials: &mut Trials) {
    let check = match (headers["preserveXRequestID"].as_bool(), headers.text("/requestID")) {
        (Some(true), _) | (_, "Preserve" | "PreserveOrGenerate") => Check::received(REQUEST_ID, OWN),
        (Some(false), _) | (_, "Generate") => Check::Received(REQUEST_ID.into(), Want::IsNot(OWN.into())).hoped(),
        _ => return,
    };
    let case = context.case().with_header(REQUEST_ID, OWN);
    trials.served("a request id of the client's", case).check([check]).shows(&["preserveXRequestID", "requestID"]);
}

/// The client forges the header. A backend that trusts it relies on the gateway to take that away.
fn client_certificate_trial(forwarding: &Value, context: &Context<'_>, trials: &mut Trials) {
    let forged = format!("By={OWN}");
    let case = context.case().with_header(CLIENT_CERTIFICATE, &forged);
    let received = |want: Want| Check::Received(CLIENT_CERTIFICATE.into(), want);
    let has = |part: &str| received(Want::Contains(part.into()));
    let mut checks = match (forwarding.text("/mode"), case.certificate == ClientCertificate::Trusted) {
        ("AlwaysForwardOnly", _) | ("ForwardOnly", true) => vec![received(Want::Is(forged))],
        ("AppendForward", true) => vec![has(&forged), has("Hash=")],
        ("SanitizeSet", true) => vec![received(Want::IsNot(forged)), has("Hash=")],
        _ => vec![received(Want::Absent)],
    };
    let details: Vec<&str> = field::texts(forwarding, "certDetailsToAdd[]").collect();
    let adds_details = checks.len() > 1;
    if adds_details {
        // The probes' certificate has no names.
        let known = details.iter().filter(|detail| ["Subject", "Cert", "Chain"].contains(detail));
        checks.extend(known.map(|detail| has(&format!("{detail}="))));
    }
    let trial = trials.served("a forged X-Forwarded-Client-Cert", case).check(checks);
    trial.shows(&["xForwardedClientCert.mode"]);
    if adds_details && !details.contains(&"URI") && !details.contains(&"DNS") {
        trial.shows(&["xForwardedClientCert.certDetailsToAdd"]);
    }
}

pub struct Headers;

impl Feature for Headers {
    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let headers = &*setting.value;
        if !context.is_proxied() {
            return;
        }
        let modifiers = [&headers["earlyRequestHeaders"], &headers["lateResponseHeaders"]];
        listener_header_trials(modifiers, &["earlyRequestHeaders", "lateResponseHeaders"], context, trials);
        if let Some(action) = headers["withUnderscoresAction"].as_str() {
            underscore_trial(action, context, trials);
        }
        request_id_trial(headers, context, trials);
        if let Some(forwarding) = headers.get("xForwardedClientCert") {
            client_certificate_trial(forwarding, context, trials);
        }
        if let Some(is_on) = headers["enableEnvoyHeaders"].as_bool() {
            let check =
                Check::Header("x-envoy-upstream-service-time".into(), if is_on { Want::PRESENT } else { Want::Absent });
            trials.served("Envoy's own headers", context.case()).check([check.hoped()]).shows(&["enableEnvoyHeaders"]);
        }
        let case = context.case();
        if headers["host"]["stripTrailingHostDot"] == true && case.login.is_none() {
            let dotted = case.request.authority().replacen(&case.request.host, &format!("{}.", case.request.host), 1);
            trials
                .checked("a host name that ends with a dot", case.with_header("host", &dotted))
                .check([Check::fact("answered by", "a backend")])
                .shows(&["host.stripTrailingHostDot"]);
        }
    }

    fn mask(&self, setting: &Setting<'_>, _: &Manifests, mask: &mut Mask) {
        mask.modifiers(&setting.value["earlyRequestHeaders"], &setting.value["lateResponseHeaders"]);
    }
}
