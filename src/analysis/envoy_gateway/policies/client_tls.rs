//! ClientTrafficPolicy `tls`, and the client certificates that it or a Gateway asks for.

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

/// Tries a listener that asks for certificates with none, and with one of an unknown authority.
pub fn client_certificates(is_required: bool, is_verified: bool, context: &Context<'_>, trials: &mut Trials) {
    let with = |certificate| Case { certificate, ..context.case() };
    trials.served_if(!is_required, "no client certificate", with(ClientCertificate::None));
    trials.served_if(!is_verified, "client certificate of another authority", with(ClientCertificate::Untrusted));
}

pub struct ClientTls;

impl Feature for ClientTls {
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
            let mode = validation["mode"].as_str().unwrap_or(if validation["optional"] == true {
                "VerifyIfGiven"
            } else {
                "RequireAndVerify"
            });
            client_certificates(mode.starts_with("Require"), mode.contains("Verify"), context, trials);
        }
        let offering = |version: Option<TlsVersion>, alpn: Option<&str>| {
            let mut case = context.case();
            case.request
                .tls
                .iter_mut()
                .for_each(|tls| (tls.version, tls.alpn) = (version, alpn.map(|name| vec![name.into()])));
            case
        };
        let bound = |key: &str| tls[key].as_str().filter(|version| *version != "Auto");
        for version in [TlsVersion::V1_2, TlsVersion::V1_3]
            .into_iter()
            .filter(|_| bound("minVersion").or(bound("maxVersion")).is_some())
        {
            let text = version.to_string();
            let is_taken =
                (bound("minVersion").unwrap_or("1.2")..=bound("maxVersion").unwrap_or("1.3")).contains(&text.as_str());
            trials.served_if(is_taken, format!("TLS {text}"), offering(Some(version), None));
        }
        if bound("minVersion").is_some_and(|version| version < "1.2") {
            trials.skip("TLS below 1.2", "gatelab's client does not speak it");
        }
        for protocol in
            ["h2", "http/1.1"].into_iter().filter(|_| tls["alpnProtocols"].is_array() && context.method().is_some())
        {
            let want = if tls.items("/alpnProtocols").contains(&protocol.into()) { Want::Is } else { Want::IsNot };
            trials
                .checked(format!("ALPN {protocol}"), offering(None, Some(protocol)))
                .check([Check::Fact("ALPN", want(protocol.into()))]);
        }
        for key in ["ciphers", "ecdhCurves", "signatureAlgorithms"].into_iter().filter(|key| field::has(tls, key)) {
            trials.skip(key, "gatelab's client offers only its own");
        }
    }
}
