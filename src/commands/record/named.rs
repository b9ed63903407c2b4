//! The recording that names its manifests, and so tests them as they are when it runs.

use serde_json::{Value, json};

use super::{CLIENT, Keys, Recording, steps};
use crate::analysis::case::{ClientCertificate, Sending};
use crate::analysis::probes::Probe;
use crate::model::backend::Authorizer;
use crate::model::k8s::field;
use crate::model::secrets::{self, Replacement};
use crate::scenario::backend_names;

impl Recording<'_> {
    /// `manifests` is the value of that key. Returns the scenario and how many probes it lacks, unless it lacks all.
    pub(super) fn naming(&self, manifests: &Value) -> Option<(Value, usize)> {
        let backends = Keys(backend_names(self.desired));
        let repeatable = self.answers.iter().filter(|(probe, _)| is_repeatable(probe));
        let steps: Vec<Value> =
            repeatable.filter_map(|(probe, answer)| without_secrets(steps::step(probe, answer, &backends)?)).collect();
        if steps.is_empty() {
            return None;
        }
        let mut scenario = json!({"name": self.name, "manifests": manifests});
        if steps.iter().any(|step| step["clientCertificate"] == CLIENT) {
            scenario["certificates"] = json!({CLIENT: {"client": true}});
        }
        let left_out = self.answers.len() - steps.len();
        scenario["steps"] = steps.into();
        Some((scenario, left_out))
    }
}

/// The manifests will have their real secrets when the scenario runs, so a made-up value would fail it. A header that
/// holds a secret is only expected to be there, and a step that needs one anywhere else is left out.
fn without_secrets(mut step: Value) -> Option<Value> {
    let holds_secret = |value: &Value| {
        let mut masked = value.clone();
        secrets::mask_document(&mut masked, Replacement::Name);
        masked != *value
    };
    for place in ["expect.headers", "expect.received.headers"] {
        for (name, value) in field::get_mut(&mut step, place).and_then(Value::as_object_mut).into_iter().flatten() {
            if holds_secret(&json!({"headers": {name: value}})) {
                *value = json!({"absent": false});
            }
        }
    }
    (!holds_secret(&step)).then_some(step)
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
        && probe.rule.responders.iter().all(|responder| !responder.is_used_up)
}
