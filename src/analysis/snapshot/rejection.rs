//! Finds the field of the user's that made Envoy refuse its configuration.

use crate::analysis::prepare::Desired;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::{ObjectKey, field};

/// Envoy knows nothing of Kubernetes objects, but it quotes what it refuses. The longest string of the user's that
/// stands in its complaint is taken for the cause.
pub(super) fn trace(finding: Finding, gateway: &ObjectKey, desired: &Desired) -> Finding {
    let specs = desired.manifests.objects.iter().map(|manifest| (manifest, "spec"));
    let maps =
        desired.data.iter().filter_map(|data| desired.manifests.get(&data.key)).map(|manifest| (manifest, "data"));
    let strings = specs.chain(maps).flat_map(|(manifest, part)| {
        field::strings(&manifest.value[part], part).into_iter().map(move |(field, text)| (manifest, field, text.trim()))
    });
    let reason = finding.message.split_once(": ").map_or("", |(_, reason)| reason);
    let quoted = strings.filter(|(_, field, text)| {
        // A long text is cut short in the log, and a plain word could stand there by chance.
        let start = &text[..text.floor_char_boundary(200)];
        let telling = text.len() >= 4 && !text.chars().all(|c| c.is_alphanumeric() || "-.".contains(c));
        telling && !field.ends_with(".type") && reason.contains(start.lines().next().unwrap_or(start))
    });
    match quoted.max_by_key(|(_, _, text)| text.len()).filter(|_| finding.code == Code::ConfigRejected) {
        Some((manifest, field, text)) if text.contains('%') => {
            let remedy = "write each literal % as %%: Envoy reads the text as a format string".into();
            manifest.located(Finding { remedy, ..finding }, &field)
        }
        Some((manifest, field, _)) => manifest.located(finding, &field),
        None => desired.located(finding, gateway, "spec"),
    }
}
