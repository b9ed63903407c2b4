//! ClientTrafficPolicy `tls`, and the client certificates that it or a Gateway asks for.

use serde_json::Value;

use crate::analysis::case::{Case, Check, ClientCertificate, Want};
use crate::analysis::envoy_gateway::caller::Caller;
use crate::analysis::envoy_gateway::edit::{Edit, without};
use crate::analysis::envoy_gateway::feature::Feature;
use crate::analysis::envoy_gateway::setting::Setting;
use crate::analysis::envoy_gateway::term::Term;
use crate::analysis::envoy_gateway::trial::{Context, Trials};
use crate::model::k8s::reference::{Patterns, Role};
use crate::model::k8s::{Object, field};
use crate::model::message::TlsVersion;

pub const TERM: Term = Term::untried("TLS", &["transport_socket"], &["tls", "validation", "backendTLS"]);

/// Connects to a listener that asks for client certificates with none, and with one from an unknown CA.
pub fn client_certificates(is_required: bool, is_verified: bool, context: &Context<'_>, trials: &mut Trials) {
    let with = |certificate| Case { certificate, ..context.case() };
    trials
        .served_if(!is_required, "no client certificate", with(ClientCertificate::None))
        .shows(&["clientValidation.optional", "clientValidation.mode"]);
    trials
        .served_if(!is_verified, "client certificate of another authority", with(ClientCertificate::Untrusted))
        .shows(&["clientValidation.caCertificateRefs"]);
}

pub struct ClientTls;

impl Feature for ClientTls {
    fn summary(&self, setting: &Setting<'_>) -> Option<String> {
        field::has(&setting.value, "clientValidation").then(|| "client certificate (gatelab shows one)".into())
    }

    fn unsteady_headers(&self) -> &'static [&'static str] {
        &["x-forwarded-client-cert"]
    }

    fn references(&self) -> Patterns {
        &[("spec.tls.clientValidation.caCertificateRefs[]", Role::Authority)]
    }

    fn adapt(&self, policy: &mut Edit) {
        for key in ["crl", "spkiHashes", "certificateHashes", "subjectAltNames"] {
            policy.remove(
                &format!("spec.tls.clientValidation.{key}"),
                "removed: the probes' client certificate is a stand-in",
            );
        }
        policy.replace("spec.tls", "the ciphers are left out, as stand-in certificates have ECDSA keys", |tls| {
            let usable = field::texts(tls, "ciphers[]").any(|cipher| cipher.contains("ECDSA"));
            (!usable && tls["maxVersion"] == "1.2").then(|| without(tls, "ciphers"))
        });
    }

    fn admit(&self, setting: &Setting<'_>, _: &Context<'_>, _: &Caller, case: &mut Case) -> bool {
        if case.request.tls.is_some() && field::has(&setting.value, "clientValidation") {
            case.certificate = ClientCertificate::Trusted;
        }
        true
    }

    fn trials(&self, setting: &Setting<'_>, context: &Context<'_>, trials: &mut Trials) {
        let tls = &*setting.value;
        if context.plain.request.tls.is_none() {
            return;
        }
        if let Some(validation) = tls.get("clientValidation") {
            let default_mode = if validation["optional"] == true { "VerifyIfGiven" } else { "RequireAndVerify" };
            let mode = validation["mode"].as_str().unwrap_or(default_mode);
            client_certificates(mode.starts_with("Require"), mode.contains("Verify"), context, trials);
        }
        version_trials(tls, context, trials);
        alpn_trials(tls, context, trials);
        fingerprint_trial(tls, context, trials);
    }
}

/// The match's request, from a client that offers only this version or this protocol.
fn offering(version: Option<TlsVersion>, alpn: Option<&str>, context: &Context<'_>) -> Case {
    let mut case = context.case();
    if let Some(tls) = &mut case.request.tls {
        tls.version = version;
        tls.alpn = alpn.map(|name| vec![name.into()]);
    }
    case
}

fn version_trials(tls: &Value, context: &Context<'_>, trials: &mut Trials) {
    let min = tls["minVersion"].as_str().filter(|version| *version != "Auto");
    let max = tls["maxVersion"].as_str().filter(|version| *version != "Auto");
    if min.is_none() && max.is_none() {
        return;
    }
    let accepted = min.unwrap_or("1.2")..=max.unwrap_or("1.3");
    for version in [TlsVersion::V1_2, TlsVersion::V1_3] {
        let text = version.to_string();
        let is_accepted = accepted.contains(&text.as_str());
        trials
            .served_if(is_accepted, format!("TLS {text}"), offering(Some(version), None, context))
            .shows(&["minVersion", "maxVersion"]);
    }
    if min.is_some_and(|version| version < "1.2") {
        trials.skip("TLS below 1.2", "gatelab's client does not support it");
    }
}

fn alpn_trials(tls: &Value, context: &Context<'_>, trials: &mut Trials) {
    let Some(listed) = tls["alpnProtocols"].as_array() else { return };
    if context.method().is_none() {
        return;
    }
    for protocol in ["h2", "http/1.1"] {
        let want = if listed.contains(&protocol.into()) { Want::Is } else { Want::IsNot };
        trials
            .checked(format!("ALPN {protocol}"), offering(None, Some(protocol), context))
            .check([Check::Fact("ALPN", want(protocol.into()))])
            .shows(&["alpnProtocols"]);
    }
}

/// A fingerprint shows only where a filter puts it into a header.
fn fingerprint_trial(tls: &Value, context: &Context<'_>, trials: &mut Trials) {
    let header_with = |modifier: &str, kind: &str| {
        let modifier = context.matched.rule.filter(modifier);
        let mut headers = field::values(modifier, "set[]").chain(field::values(modifier, "add[]"));
        let header = headers.find(|header| header["value"] == format!("%TLS_{kind}_FINGERPRINT%"))?;
        Some(header.text("/name").to_lowercase())
    };
    let check = |kind: &str| {
        let received = header_with("requestHeaderModifier", kind).map(|name| Check::Received(name, Want::PRESENT));
        let answered = header_with("responseHeaderModifier", kind).map(|name| Check::Header(name, Want::PRESENT));
        received.or(answered).map(Check::hoped)
    };
    let checks: Option<Vec<Check>> = field::texts(tls, "fingerprints[]").map(check).collect();
    if let Some(checks) = checks.filter(|checks| !checks.is_empty() && context.is_proxied()) {
        trials.served("TLS fingerprints", context.case()).check(checks).shows(&["fingerprints"]);
    }
}
