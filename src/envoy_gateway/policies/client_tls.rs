//! ClientTrafficPolicy `tls`.

use super::{Feature, Setting};
use crate::case::Case;
use crate::envoy_gateway::edit::{Edit, without};
use crate::k8s::field;
use crate::k8s::reference::{Patterns, Role};

pub struct ClientTls;

impl Feature for ClientTls {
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

    fn admit(&self, setting: &Setting<'_>, case: &mut Case) {
        case.client_certificate |= case.request.tls.is_some() && field::has(&setting.value, "clientValidation");
    }
}
