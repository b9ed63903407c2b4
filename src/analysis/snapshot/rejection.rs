//! Finds the field in the manifests that made Envoy reject its configuration.

use crate::analysis::prepare::Desired;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::view::Policy;
use crate::model::k8s::{Manifest, ObjectKey, field};

/// A string in the manifests, and where it is.
struct Written<'a> {
    manifest: &'a Manifest,
    field: String,
    text: &'a str,
}

/// Points a proxy's finding at the field that caused it, or else at the Gateway.
pub(super) fn trace(mut finding: Finding, gateway: &ObjectKey, desired: &Desired) -> Finding {
    let Some(cause) = cause(&finding, desired) else {
        return match named_setting(&finding, gateway, desired) {
            Some((policy, key)) => desired.located(finding, &policy, &Policy::field_of(key)),
            None => desired.located(finding, gateway, "spec"),
        };
    };
    if cause.text.contains('%') {
        finding.remedy = "write each literal % as %%: Envoy reads the text as a format string".into();
    }
    cause.manifest.located(finding, &cause.field)
}

/// Envoy knows nothing of Kubernetes objects, but it quotes what it rejects. The longest string from the manifests
/// that appears in its message is taken to be the cause.
fn cause<'a>(finding: &Finding, desired: &'a Desired) -> Option<Written<'a>> {
    if finding.code != Code::ConfigRejected {
        return None;
    }
    let reason = finding.message.split_once(": ").map_or("", |(_, reason)| reason);
    let specs = desired.manifests.objects.iter().flat_map(|manifest| strings_under(manifest, "spec"));
    let with_data = desired.data.iter().filter_map(|data| desired.manifests.get(&data.key));
    let data = with_data.flat_map(|manifest| strings_under(manifest, "data"));
    specs.chain(data).filter(|written| written.is_quoted_in(reason)).max_by_key(|written| written.text.len())
}

/// The setting, of a policy on the Gateway, for which Envoy's message has a name: `proxy_protocol` for `proxyProtocol`.
fn named_setting<'a>(finding: &Finding, gateway: &ObjectKey, desired: &'a Desired) -> Option<(ObjectKey, &'a str)> {
    if finding.code != Code::ConfigRejected {
        return None;
    }
    let topology = desired.topology();
    let mut attached = Vec::new();
    for listener in topology.listeners_of(gateway) {
        attached
            .extend(["", listener.spec.name()].iter().flat_map(|section| topology.policies(listener.owner, section)));
    }
    let reason = finding.message.split_once(": ")?.1.replace('_', "").replace("quic", "http3").to_lowercase();
    let words: Vec<&str> = reason.split(|c: char| !c.is_alphanumeric()).collect();
    let written = attached.into_iter().filter_map(|policy| desired.manifests.get(&key_of(policy)));
    let settings = written.flat_map(|policy| Policy(&policy.value).keys().map(|key| (key_of(&policy.value), key)));
    let is_named = |key: &str| words.contains(&key.to_lowercase().trim_start_matches("enable"));
    settings.filter(|(_, key)| is_named(key)).max_by_key(|(_, key)| key.len())
}

fn strings_under<'a>(manifest: &'a Manifest, key: &str) -> Vec<Written<'a>> {
    let strings = field::strings(&manifest.value[key], key);
    strings.into_iter().map(|(field, text)| Written { manifest, field, text: text.trim() }).collect()
}

impl Written<'_> {
    fn is_quoted_in(&self, reason: &str) -> bool {
        // A short text, a plain word or the name of a type could be in the message by chance.
        let is_plain_word = self.text.chars().all(|c| c.is_alphanumeric() || "-.".contains(c));
        if self.text.len() < 4 || is_plain_word || self.field.ends_with(".type") {
            return false;
        }
        // Envoy's log has only the start of a long text.
        let start = &self.text[..self.text.floor_char_boundary(200)];
        reason.contains(start.lines().next().unwrap_or(start))
    }
}
