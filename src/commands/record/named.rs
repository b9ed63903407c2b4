//! The recording that names its manifests, and so tests them as they are when it runs.

use serde_json::{Value, json};

use super::{CLIENT, Keys, Recording, steps};
use crate::backend::Authorizer;
use crate::case::{ClientCertificate, Sending};
use crate::probes::Probe;
use crate::scenario::backend_names;
use crate::yaml;

impl Recording<'_> {
    /// `manifests` is the value of that key. Returns the text and how many probes it lacks, unless it lacks all.
    pub(super) fn naming(&self, manifests: &Value) -> Option<(String, usize)> {
        let backends = Keys(backend_names(self.desired));
        let repeatable = self.answers.iter().filter(|(probe, _)| is_repeatable(probe));
        let steps: Vec<Value> =
            repeatable.filter_map(|(probe, answer)| steps::step(probe, answer, &backends)).collect();
        let mut scenario = json!({"name": self.name, "manifests": manifests});
        if steps.iter().any(|step| step["clientCertificate"] == CLIENT) {
            scenario["certificates"] = json!({CLIENT: {"client": true}});
        }
        let left_out = self.answers.len() - steps.len();
        scenario["steps"] = (!steps.is_empty()).then_some(steps)?.into();
        Some((yaml::to_string(&scenario), left_out))
    }
}

/// Whether a plain step would get the same answer. Probes are sent with rate limits lifted, and a scenario's are not.
fn is_repeatable(probe: &Probe) -> bool {
    let case = &probe.case;
    matches!(case.sending, Sending::Stable)
        && (case.authorizer, case.processor) == (Authorizer::Allow, Authorizer::Allow)
        && case.certificate != ClientCertificate::Untrusted
        && case.login.is_none()
        && case.body_bytes == 0
        && case.request.proxy_protocol.is_none()
        && case.request.tls.as_ref().is_none_or(|tls| tls.version.is_none() && tls.alpn.is_none())
        && probe.rule.responders.iter().all(|responder| responder.subject.field != "spec.rateLimit")
}
